"""sklearn-cl profile"""

from pathlib import Path
from typing import Any

import click

from .. import _options as options
from .._methods import METHODS, make_encoded_pipeline, make_estimator
from .._terminal import print_stderr, print_stdout, print_table, show_progress

OMNIANOMALY_METHOD = "omnianomaly"  # requires time-ordered rows, which only this command ensures
METHOD_NAMES = [*METHODS, OMNIANOMALY_METHOD]
TABLE_NAMES = ["runs", "epochs", "memory"]
COLUMNS = {
    "method": ("Method", ""),
    "roc_auc": ("ROC-AUC", ".3f"),
    "ap_attack": ("AP", ".3f"),
    "recall_at_0.01": ("Recall at 1%", ".3f"),
    "recall_at_0.001": ("at 0.1%", ".3f"),
    "f1": ("F1", ".3f"),
    "false_alarm_rate": ("False alarms", ".1%"),
    "{clock}_seconds": ("Fit", ".2f"),
    "near_best_{clock}_seconds": ("Near best", ".2f"),
    "peak_mb": ("Peak MB", ".0f"),
    "status": ("Runs", ""),
}


@click.command(epilog=f"Methods: {', '.join(METHOD_NAMES)}.")
@options.add_reader_options
@click.option(
    "--methods",
    type=options.ListType(click.Choice(METHOD_NAMES, case_sensitive=False)),
    default=f"repen,devnet,sogaal,mogaal,{OMNIANOMALY_METHOD}",
    help="Comma-separated methods to profile in addition to the baselines.",
)
@click.option(
    "--split",
    type=click.Choice(["folds", "time"]),
    default="folds",
    help="Four random folds, or four splits that train on the past.",
)
@click.option(
    "--subsets",
    type=options.ListType(click.IntRange(1, 100)),
    default="20,40,60,80,100",
    help="Percentages of the training rows.",
)
@click.option(
    "--attack-share",
    type=click.FloatRange(0, 1),
    default=0.02,
    help="The maximum fraction of attacks in a detector's training rows.",
)
@click.option(
    "--labelled",
    "n_labeled",
    type=click.IntRange(0),
    default=30,
    metavar="N",
    help="Labelled attacks for devnet.",
)
@click.option(
    "--false-alarm-rate",
    type=options.RATE_TYPE,
    default=0.01,
    help="The fraction of benign training rows that a detector flags.",
)
@click.option("--time-limit", type=float, default=600, metavar="SECONDS", help="Timeout per run.")
@click.option("--cpus", type=options.ListType(click.IntRange(0)), help="Pin runs to these CPUs.")
@click.option("--clock", type=click.Choice(["cpu", "wall"]), default="cpu", help="Time to show.")
@options.seed_option
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default="profile",
    help="The directory for the figures and tables.",
)
def profile(
    files: tuple[str, ...],
    reader_options: dict[str, Any],
    methods: list[str],
    split: str,
    subsets: list[int],
    n_labeled: int,
    clock: str,
    seed: int | None,
    output_directory: Path,
    **profile_params: Any,
) -> None:
    """Measure detection quality against training time and memory.

    Each method is trained in a separate process, and tested after every epoch. The files must
    fit in memory.
    """
    import numpy as np

    from ... import anomaly, evaluation
    from ...io import Flows
    from .._output import check_output_path
    from .._reading import read_labeled_chunks

    for table_name in TABLE_NAMES:  # fail before training
        check_output_path(output_directory / f"{table_name}.csv", files)
    flows = Flows.concat(read_labeled_chunks(files, reader_options))
    if flows.time is not None:
        flows = flows[np.argsort(flows.time, kind="stable")]
    elif split == "time" or OMNIANOMALY_METHOD in methods:
        print_stderr("The rows have no timestamps, so file order is assumed to be time order.")
    output_directory.mkdir(parents=True, exist_ok=True)

    estimators = {
        name: make_encoded_pipeline(
            anomaly.OmniAnomaly() if name == OMNIANOMALY_METHOD else make_estimator(name)
        )
        for name in methods
    }
    with show_progress("Profiling", "runs") as update_progress:
        result = evaluation.profile(
            estimators,
            flows.X,
            flows.y,
            flows.family,
            cv=split,
            subsets=[percentage / 100 for percentage in subsets],
            labelled={"devnet": n_labeled} if "devnet" in methods else None,
            random_state=seed or 0,
            on_result=lambda _: update_progress(advance=1),
            **profile_params,
        )
    print_stdout(f"After the last epoch, as the mean of {result.runs['split'].nunique()} splits:")
    _print_summary(result.summary(), clock)
    _write_results(result, clock, output_directory)
    print_stdout(
        f"Wrote the figures and tables to {output_directory}. "
        f"Start with {output_directory / 'profile.png'}."
    )
    if (is_failed := result.runs["status"].isin(["failed", "died"])).any():
        raise ValueError(
            f"{is_failed.sum()} of {len(is_failed)} runs failed or died. "
            f"See {output_directory / 'runs.csv'}."
        )


def _print_summary(summary: Any, clock: str) -> None:
    columns = {name.format(clock=clock): column for name, column in COLUMNS.items()}
    print_table(summary.reset_index(names="method").to_dict("records"), columns)
    unit = "CPU" if clock == "cpu" else "wall-clock"
    print_stdout(
        f"Fit is {unit} seconds of training; Near best is those until F1 is within 5% of its best."
    )


def _write_results(result: Any, clock: str, output_directory: Path) -> None:
    import matplotlib.pyplot as plt

    from ...evaluation import ProfileDisplay
    from .._output import open_output

    for table_name in TABLE_NAMES:
        with open_output(output_directory / f"{table_name}.csv") as file:
            file.write(getattr(result, table_name).to_csv(index=False).encode())
    for kind in [None, *ProfileDisplay.kinds]:
        profile_figure: Any = ProfileDisplay(result, clock=clock).plot(kind).figure_
        with open_output(output_directory / f"{kind or 'profile'}.png") as file:
            profile_figure.savefig(file, format="png")
        plt.close(profile_figure)
