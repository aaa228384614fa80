"""sklearn-cl demo"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from .. import _options as options
from .._methods import MONITOR_METHOD, make_encoded_pipeline, make_estimator, make_monitor
from .._terminal import print_stderr, print_stdout, print_table

N_ROWS = 60_000  # synthetic flows in the forgetting demo
N_TASKS = 8  # one attack family per task
BUFFER_SIZE = 1000  # rows in the ECBRS replay buffer
# The active learning demo: rounds, flows per round and verdicts per round.
N_ROUNDS, ROUND_ROWS, N_VERDICTS = 8, 2000, 25


@click.command()
@click.option(
    "--out",
    "output_path",
    type=options.FILE_TYPE,
    default="sklearn-cl-demo.png",
    help="The PNG file for the plot.",
)
@options.seed_option
def demo(output_path: Path, seed: int | None) -> None:
    """Demonstrate forgetting and active learning on synthetic flows."""
    print_stderr(f"Training two networks on {N_ROWS:,} synthetic flows...")
    from ...datasets import make_family_tasks, make_flow_stream
    from ...evaluation import evaluate_tasks
    from .._output import open_output

    with open_output(output_path) as image_file:
        flows = make_flow_stream(N_ROWS, n_families=N_TASKS, random_state=seed or 0)
        tasks = make_family_tasks(
            flows.X, flows.y, flows.family, n_tasks=N_TASKS, random_state=seed or 0
        )
        learners = {
            "No buffer": make_estimator("plain-net", seed=seed),
            "ECBRS": make_estimator("ecbrs", BUFFER_SIZE, seed),
        }
        results = {
            name: evaluate_tasks(make_encoded_pipeline(learner), tasks, track=True)
            for name, learner in learners.items()
        }
        _plot_recall(results).savefig(image_file, format="png", dpi=100)

    print_stdout(
        "Synthetic data: benign traffic drifts, and each attack family comes for one task only."
    )
    print_stdout(
        f"ECBRS keeps {BUFFER_SIZE:,} rows. Recall after the last task, at 1% false alarms:"
    )
    records = [
        {"family": family, "task": task, "rows": f"{(flows.family == family).sum():,}"}
        | {name: result.recall_per_family[family] for name, result in results.items()}
        for task, family in enumerate(results["ECBRS"].recall_history, 1)
    ]
    means = {name: result.metrics["family_recall"] for name, result in results.items()}
    records.append({"family": "mean", "task": "", "rows": "", **means})
    columns = {"family": ("Attack family", ""), "task": ("Task", ""), "rows": ("Rows", "")}
    print_table(records, columns | {name: (name, ".2f") for name in results})
    print_stdout(f"Plot: {output_path}")
    _run_active_learning_demo(seed or 0)
    print_stdout("Next, on your own logs: sklearn-cl learn LOGS --model site.model")
    print_stdout("Or, if they have labels: sklearn-cl evaluate FILE...")


def _run_active_learning_demo(seed: int) -> None:
    import numpy as np

    from ...datasets import make_flow_stream
    from ...evaluation import analyst_loop

    print_stderr(f"Replaying {N_ROUNDS} rounds of unlabelled synthetic flows...")
    flows = make_flow_stream(N_ROUNDS * ROUND_ROWS, n_families=3, drift=0, random_state=seed)
    shuffled = replace(flows[np.random.default_rng(seed).permutation(len(flows))], time=None)
    monitor = make_monitor(MONITOR_METHOD, seed=seed).set_params(false_alarm_rate=0.01)
    baseline_scores = analyst_loop(monitor, shuffled, ROUND_ROWS, n_verdicts=0).scores
    active_scores = analyst_loop(monitor, shuffled, ROUND_ROWS, N_VERDICTS).scores

    families = sorted(set(flows.family) - {"benign"})

    def make_record(verdict_count: object, scores: Any) -> dict[str, Any]:
        alarm_rates = scores.groupby("true_family")["alarm"].mean().reindex([*families, "benign"])
        return {"verdicts": verdict_count, **alarm_rates}

    records = [make_record("none, in any round", baseline_scores)]
    records += [
        make_record(N_VERDICTS * round_index, scores)
        for round_index, scores in active_scores.groupby("round")
    ]
    columns = {"verdicts": ("Verdicts so far", "")} | {name: (name, ".1%") for name in families}
    print_stdout()
    print_stdout(
        "Now no flow has a label, and three attacks go on all the time. In each round, a monitor"
    )
    print_stdout(
        f"learns {ROUND_ROWS:,} flows and asks about {N_VERDICTS}. Recall in the next round:"
    )
    print_table(records, columns | {"benign": ("False alarms", ".1%")})


def _plot_recall(results: dict[str, Any]) -> Any:
    from matplotlib.figure import Figure

    from ...evaluation import FamilyRecallDisplay

    recall_figure = Figure(figsize=(10.5, 3.7), layout="constrained")
    recall_figure.suptitle(
        "Synthetic flows: each attack family is seen in one task, then never again"
    )
    for ax, (name, result) in zip(
        recall_figure.subplots(1, 2, sharey=True), results.items(), strict=True
    ):
        FamilyRecallDisplay.from_result(result, ax=ax)
        ax.set_title(f"{name}: mean recall {result.metrics['family_recall']:.2f} at the end")
    recall_figure.axes[2].remove()  # both axes share one color bar
    return recall_figure
