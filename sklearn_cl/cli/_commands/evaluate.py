"""sklearn-cl evaluate"""

import json
import re
import warnings
from pathlib import Path
from typing import Any

import click

from ...exceptions import InsufficientDataWarning
from .. import _options as options
from .._methods import (
    DETECTORS,
    MONITOR_METHOD,
    make_encoded_pipeline,
    make_estimator,
    make_monitor,
)
from .._terminal import (
    METRIC_HEADINGS,
    format_count,
    format_list,
    format_number,
    print_stdout,
    print_table,
)

CHUNK_ROWS = 8192  # rows per update; small enough for a responsive progress bar
MAX_PRINTED_FAMILIES = 10  # rows of the recall table; those with the lowest recall are printed
METRIC_COLUMNS = {name: (heading, ".4f") for name, heading in METRIC_HEADINGS.items()}
ROUND_COLUMNS = {
    "round": ("Round", ""),
    "flows": ("Flows", ","),
    "attacks": ("Attacks", ","),
    "alarms": ("Alarms", ","),
    "recall": ("Caught", ".2%"),
    "false_alarm_rate": ("False alarms", ".2%"),
}


@click.command(epilog=options.METHODS_EPILOG)
@options.add_reader_options
@options.make_method_option(f"forest, or {MONITOR_METHOD} with --rounds")
@options.buffer_size_option
@click.option(
    "--delay",
    type=click.IntRange(0, 10**9),
    default=0,
    metavar="ROWS",
    help="Labels arrive this many rows late.",
)
@click.option(
    "--label-budget",
    type=options.FractionRange(max_value=1),
    default=1.0,
    metavar="SHARE",
    help="Label only this fraction of the rows: the most informative, and a random baseline.",
)
@click.option(
    "--rounds",
    "round_length",
    metavar="LENGTH",
    help="Simulate an analyst in rounds of this length: a time such as 2h, a number of "
    "flows, or 'file'.",
)
@click.option(
    "--verdicts",
    "n_verdicts",
    type=click.IntRange(0),
    metavar="N",
    help="Verdicts after each round.  [default: 25]",
)
@options.make_rate_option("The target false-alarm rate with --rounds.  [default: 0.001]")
@options.seed_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
@click.option(
    "--report",
    "report_path",
    type=options.FILE_TYPE,
    metavar="OUT.html",
    help="Also write an HTML report.",
)
def evaluate(
    files: tuple[str, ...],
    reader_options: dict[str, Any],
    method: str | None,
    buffer_size: int | None,
    delay: int,
    label_budget: float,
    round_length: str | None,
    n_verdicts: int | None,
    false_alarm_rate: float | None,
    seed: int | None,
    as_json: bool,
    report_path: Path | None,
) -> None:
    """Measure a method on labelled flows.

    Each row is scored before it is learned, in file order. With --rounds, the model gets no labels
    but the verdicts that it queries. FILE may be a directory, or - for standard input.
    """
    if round_length:
        if delay or label_budget < 1 or report_path:
            raise ValueError(
                "--rounds cannot be combined with --delay, --label-budget or --report."
            )
        method = method or MONITOR_METHOD
        monitor = make_monitor(method, buffer_size, seed)
        monitor.set_params(false_alarm_rate=false_alarm_rate or monitor.false_alarm_rate)
        n_verdicts = 25 if n_verdicts is None else n_verdicts
        summary = {"method": method} | _replay_rounds(
            monitor, files, reader_options, round_length, n_verdicts
        )
    elif method == MONITOR_METHOD or n_verdicts is not None or false_alarm_rate:
        raise ValueError(
            "--method monitor, --verdicts and --false-alarm-rate require --rounds, "
            "as in --rounds 2h or --rounds 5000."
        )
    else:
        method = method or "forest"
        if method in DETECTORS and label_budget < 1:
            raise ValueError(f"The detector {method} uses no labels. Omit --label-budget.")
        model = make_encoded_pipeline(make_estimator(method, buffer_size, seed))
        run_params = {"delay": delay, "label_budget": label_budget, "random_state": seed or 0}
        summary = _run_prequential(method, model, run_params, files, reader_options, report_path)

    if as_json:
        click.echo(json.dumps(_replace_nan(summary), allow_nan=False))
    elif round_length:
        _print_rounds_summary(summary)
    else:
        _print_summary(summary, report_path)


def _run_prequential(
    method: str,
    model: Any,
    run_params: dict[str, Any],
    files: tuple[str, ...],
    reader_options: dict[str, Any],
    report_path: Path | None,
) -> dict[str, Any]:
    from ...evaluation import PrequentialRun
    from ...io import list_flow_files
    from .._output import open_output
    from .._reading import iter_flows_with_progress, require_label_column

    label_budget = run_params["label_budget"]
    selections = ["informative", "random"] if label_budget < 1 else ["informative"]
    runs = [PrequentialRun(model, selection=selection, **run_params) for selection in selections]
    input_files = list_flow_files(files)
    with open_output(report_path, files) as report_file:
        for index, flows in enumerate(
            iter_flows_with_progress(input_files, reader_options, chunk_size=CHUNK_ROWS)
        ):
            if index == 0:
                require_label_column(flows)
            for run in runs:
                run.update(flows.X, flows.y, flows.family)
        results = [run.finish() for run in runs]
        summary = {"method": method, "label_budget": label_budget} | _build_summary(*results)
        if report_file:
            from .._reports.evaluation import render_report

            report_file.write(
                render_report(
                    summary, _group_metrics_by_run(summary), results[0], input_files
                ).encode()
            )
    return summary


def _build_summary(result: Any, random_result: Any = None) -> dict[str, Any]:
    row_counts = {name: int((result.y == y).sum()) for name, y in [("benign", 0), ("attack", 1)]}
    if not any(row_counts.values()):
        raise ValueError("No row has a label, so there is nothing to measure. Check --label.")
    if not all(row_counts.values()):
        missing_class = min(row_counts, key=row_counts.__getitem__)
        warnings.warn(
            f"There are no {missing_class} rows, so the metrics are undefined.",
            InsufficientDataWarning,
            stacklevel=1,
        )
    families = result.families
    families["first_row"] += 1  # row numbers are 1-based in the output
    return {
        "rows": len(result.y),
        "benign_rows": row_counts["benign"],
        "attack_rows": row_counts["attack"],
        "unlabelled_rows": len(result.y) - sum(row_counts.values()),
        "labels_used": result.n_labels,
        "delay": result.delay,
        **result.metrics,
        "same_as_last_label": result.baseline_metrics,
        **({"random_labels": random_result.metrics} if random_result else {}),
        "families": families.to_dict("index"),
        "drift_rows": (result.drift_marks() + 1).tolist(),
        "seconds": round(result.seconds, 3),
    }


def _group_metrics_by_run(summary: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Return the metrics of the method and of its baselines, keyed by display name."""
    method = summary["method"]
    runs = {method: summary}
    if "random_labels" in summary:
        runs = {f"{method}, chosen rows": summary}
        runs[f"{method}, random rows"] = summary["random_labels"]
    return runs | {"same as last label": summary["same_as_last_label"]}


def _print_summary(summary: dict[str, Any], report_path: Path | None) -> None:
    class_counts = [(summary[f"{kind}_rows"], kind) for kind in ("benign", "attack", "unlabelled")]
    counts_text = format_list(f"{count:,} {kind}" for count, kind in class_counts if count)
    print_stdout(
        f"{format_count(summary['rows'], 'row')} ({counts_text}) "
        f"in {summary['seconds']:.1f} s, with {format_count(summary['labels_used'], 'label')}"
        + (f" that came {format_count(summary['delay'], 'row')} late." if summary["delay"] else ".")
    )
    records = [
        {"name": name, **metrics} for name, metrics in _group_metrics_by_run(summary).items()
    ]
    print_table(records, {"name": ("", ""), **METRIC_COLUMNS})
    if families := _sort_families_by_recall(summary):
        title = f"Lowest recall of {len(families)}" if families[MAX_PRINTED_FAMILIES:] else "Family"
        columns = {"name": (title, ""), "rows": ("Rows", ","), "recall": ("Recall", ".2f")}
        print_table(families[:MAX_PRINTED_FAMILIES], columns)
        print_stdout("Recall is at 1% false alarms. Family recall is its mean over the families.")
    if drift_rows := summary["drift_rows"]:
        print_stdout(f"Drift: the error rate changed near row {format_list(drift_rows, 6)}.")
    else:
        print_stdout("Drift: none found.")
    if report_path:
        print_stdout(f"Report: {report_path}")


def _replay_rounds(
    monitor: Any,
    files: tuple[str, ...],
    reader_options: dict[str, Any],
    round_length: str,
    n_verdicts: int,
) -> dict[str, Any]:
    """Run `analyst_loop` with the files' labels as the oracle, and return a summary."""
    from ...evaluation import analyst_loop
    from ...io import Flows
    from .._reading import get_file_numbers, iter_flows_with_progress, require_label_column

    rounds = _parse_round_length(round_length)
    chunks = list(iter_flows_with_progress(files, reader_options))
    require_label_column(chunks[0])
    if rounds == "file":
        rounds = get_file_numbers(chunks)
    result = analyst_loop(monitor, Flows.concat(chunks), rounds, n_verdicts)
    by_round = result.rounds.rename(lambda index: index + 1)  # 1-based in the output
    return {
        "rows": len(result.scores),
        "labels_used": len(result.verdicts),
        **result.metrics,
        "families": result.recall_per_family().to_frame("recall").to_dict("index"),
        "rounds": by_round.reset_index().to_dict("records"),
    }


def _parse_round_length(round_length: str) -> Any:
    if round_length == "file":
        return round_length
    if re.fullmatch(r"\d[\d,]*", round_length):
        return int(round_length.replace(",", ""))
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d)", round_length.lower()):
        return match[1] + {"d": "D", "m": "min"}.get(match[2], match[2])
    raise ValueError(
        f"--rounds takes 10min, 2h, 1d, a number of flows or 'file', not {round_length!r}."
    )


def _print_rounds_summary(summary: dict[str, Any]) -> None:
    print_stdout(
        f"{format_count(summary['rows'], 'row')} were scored before they were learned "
        f"without labels, with {format_count(summary['labels_used'], 'verdict')} in all."
    )
    print_table(summary["rounds"], ROUND_COLUMNS)
    if families := _sort_families_by_recall(summary):
        print_table(families, {"name": ("Family", ""), "recall": ("Recall", ".2f")})
    print_stdout(
        f"Family recall is {format_number(summary['family_recall'], '.2f')} at 1% false alarms."
    )
    recall = format_number(summary["alarm_family_recall"], ".2f")
    false_alarm_rate = format_number(summary["false_alarm_rate"], ".2%")
    print_stdout(
        f"At the monitor's own threshold it is {recall}, with {false_alarm_rate} false alarms."
    )


def _sort_families_by_recall(summary: dict[str, Any]) -> list[dict[str, Any]]:
    families = [{"name": name, **metrics} for name, metrics in summary["families"].items()]
    return sorted(families, key=lambda family: family["recall"])


def _replace_nan(value: Any) -> Any:
    """Recursively replace NaN with None, since JSON has no NaN."""
    if isinstance(value, list):
        return [_replace_nan(item) for item in value]
    if isinstance(value, dict):
        return {key: _replace_nan(item) for key, item in value.items()}
    return None if value != value else value
