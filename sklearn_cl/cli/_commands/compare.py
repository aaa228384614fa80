"""sklearn-cl compare"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from .. import _options as options
from .._methods import METHODS, has_buffer, make_encoded_pipeline, make_estimator
from .._terminal import (
    METRIC_HEADINGS,
    format_count,
    format_number,
    print_stderr,
    print_stdout,
    print_table,
    show_progress,
)

HEADINGS = METRIC_HEADINGS | {"accuracy": "Accuracy", "forgetting": "Forgetting"}


@click.command(epilog=f"Methods: {', '.join(METHODS)}.")
@options.add_reader_options
@click.option(
    "--methods",
    type=options.ListType(click.Choice(METHODS, case_sensitive=False)),
    default="ecbrs,forest,reservoir,plain-net",
    help="Comma-separated methods to compare.",
)
@options.buffer_size_option
@click.option(
    "--tasks-by",
    type=click.Choice(["family", "file", "day", "class"]),
    default="family",
    help="Split the attack families among tasks, or make one task per file or day. With class, "
    "each label is a class to predict, and the tasks have disjoint classes.",
)
@click.option(
    "--metric",
    metavar="NAME",
    help="The metric, also for forgetting: family_recall, roc_auc or any scikit-learn scorer, "
    "such as f1_macro.  [default: family_recall, or accuracy by class]",
)
@click.option(
    "--tasks",
    "n_tasks",
    type=click.IntRange(1),
    metavar="N",
    help="Number of tasks.  [default: 5]",
)
@click.option(
    "--seeds",
    "n_seeds",
    type=click.IntRange(1, 1000),
    default=3,
    metavar="N",
    help="Runs per method.",
)
@click.option(
    "--jobs", "n_jobs", type=click.IntRange(1), metavar="N", help="Parallel runs.  [default: 1]"
)
@options.scheduler_option
@click.option(
    "--cache",
    "cache_directory",
    type=click.Path(file_okay=False),
    help="Cache finished runs in this directory, so that the same command resumes.",
)
@click.option(
    "--out",
    "output_path",
    type=options.FILE_TYPE,
    metavar="OUT.csv",
    help="Also write one row per run.",
)
def compare(
    files: tuple[str, ...],
    reader_options: dict[str, Any],
    methods: list[str],
    buffer_size: int | None,
    tasks_by: str,
    metric: str | None,
    n_tasks: int | None,
    n_seeds: int,
    n_jobs: int | None,
    scheduler: str | None,
    cache_directory: str | None,
    output_path: Path | None,
) -> None:
    """Compare methods by detection quality and forgetting.

    Each method learns the same tasks in order, and is then tested on held-out rows of all tasks.
    The files must fit in memory.
    """
    from ... import evaluation
    from .._cluster import open_dask_client
    from .._output import open_output

    if n_tasks and tasks_by in ("file", "day"):
        raise ValueError(f"--tasks-by {tasks_by} fixes the number of tasks. Omit --tasks.")
    metric = metric or ("accuracy" if tasks_by == "class" else "family_recall")
    buffered_methods = [name for name in methods if has_buffer(name)] or methods
    estimators = {
        name: make_encoded_pipeline(
            make_estimator(name, buffer_size if name in buffered_methods else None)
        )
        for name in methods
    }
    with ExitStack() as stack:
        output = stack.enter_context(open_output(output_path, files))
        if scheduler:
            client = stack.enter_context(open_dask_client(scheduler))
            stack.enter_context(evaluation.on_dask(client))
        make_tasks = _make_task_factory(files, reader_options, tasks_by, n_tasks or 5)
        n_runs = len(methods) * n_seeds
        with show_progress("Comparing", f"of {n_runs} runs", n_runs) as update_progress:
            runs = evaluation.compare(
                estimators,
                make_tasks,
                scoring=metric,
                seeds=n_seeds,
                track=True,
                n_jobs=n_jobs or (-1 if scheduler else 1),
                cache_dir=cache_directory,
                on_result=lambda _: update_progress(advance=1),
            )
        runs = runs.drop(columns="dataset").rename(columns={"estimator": "method"})
        if output:
            output.write(runs.to_csv(index=False).encode())
    _print_summary(runs, metric, len(make_tasks(0)), n_seeds)


def _make_task_factory(
    files: tuple[str, ...], reader_options: dict[str, Any], tasks_by: str, n_tasks: int
) -> Any:
    """Read the labeled rows, and return a function that maps a seed to a TaskStream."""
    from ...datasets import make_class_tasks, make_family_tasks, make_period_tasks
    from ...io import Flows
    from .._reading import get_file_numbers, read_labeled_chunks

    chunks = read_labeled_chunks(files, reader_options)
    flows = Flows.concat(chunks)
    if tasks_by == "class":
        return lambda seed: make_class_tasks(
            flows.X, flows.family, n_tasks=n_tasks, shuffle_classes=True, random_state=seed
        )
    if flows.y.all() or not flows.y.any():
        raise ValueError("A comparison needs benign rows and attacks. Check --label and --benign.")
    arrays = flows.X, flows.y, flows.family

    if tasks_by == "family":
        n_families = len(set(flows.family[flows.y == 1]))
        if n_families < n_tasks:
            print_stderr(f"Only {n_families} of the {n_tasks} tasks can have an attack family.")
        return lambda seed: make_family_tasks(*arrays, n_tasks=n_tasks, random_state=seed)
    if tasks_by == "file":
        period = get_file_numbers(chunks)
    elif flows.time is None:
        raise ValueError("--tasks-by day needs a time column. Specify one with --time.")
    else:
        period = flows.time.astype("datetime64[D]")
    return lambda seed: make_period_tasks(*arrays, period=period, random_state=seed)


def _print_summary(runs: Any, metric: str, n_tasks: int, n_seeds: int) -> None:
    metric_names = ["roc_auc", "family_recall", metric, "forgetting"]
    columns = {name: (HEADINGS.get(name, name), "") for name in metric_names if name in runs}
    aggregations = dict.fromkeys(columns, _format_mean_and_std) | {"train_seconds": "mean"}
    records = (
        runs.groupby("method", sort=False, as_index=False).agg(aggregations).to_dict("records")
    )
    print_stdout(
        f"After {format_count(n_tasks, 'task')}, "
        f"as the mean and deviation of {format_count(n_seeds, 'seed')}:"
    )
    print_table(records, {"method": ("Method", ""), **columns, "train_seconds": ("Seconds", ".1f")})
    if "family_recall" in columns:
        print_stdout("Family recall is at 1% false alarms.")
    print_stdout(
        f"Forgetting is how far the column {columns[metric][0]} fell on the earlier tasks."
    )


def _format_mean_and_std(values: Any) -> str:
    mean, std = format_number(values.mean()), format_number(values.std())
    return mean if std == "-" else f"{mean} ± {std}"
