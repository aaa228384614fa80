"""sklearn-cl learn"""

from collections import Counter
from functools import reduce
from itertools import groupby
from operator import add
from pathlib import Path
from typing import Any

import click

from ...exceptions import ParameterChangeError
from .. import _options as options
from .._methods import MONITOR_METHOD, get_primary_estimator, make_monitor
from .._saved_model import SavedModel, lock_model_file
from .._terminal import format_count, format_list, format_rates, print_stdout


@click.command(epilog=options.METHODS_EPILOG)
@options.add_reader_options
@options.model_option
@options.make_rate_option("The fraction of benign rows that may raise an alarm.  [default: 0.001]")
@click.option("--alerts", is_flag=True, help="Label the flows with a Suricata alert as attacks.")
@click.option(
    "--bad-addresses",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Label the flows from or to the addresses in this file as attacks.",
)
@options.make_method_option(MONITOR_METHOD)
@options.buffer_size_option
@options.seed_option
@click.option("--force", is_flag=True, help="Do not skip rows that were already learned.")
def learn(
    files: tuple[str, ...],
    reader_options: dict[str, Any],
    model_path: Path,
    false_alarm_rate: float | None,
    alerts: bool,
    bad_addresses: Path | None,
    force: bool,
    **model_options: Any,
) -> None:
    """Create or update a model from flow files.

    The flows need no labels. The model stores its options, and skips rows that it has already
    learned. FILE may be a directory, or - for standard input.
    """
    with lock_model_file(model_path) as model_file:
        from ...io import Blocklist
        from .._reading import iter_flows_with_progress, list_input_files, make_summary_namer

        input_files = list_input_files(files, model_path)
        is_new = not model_path.exists()
        saved_model = (
            _create_model(model_path, **model_options)
            if is_new
            else _load_model(model_path, model_options)
        )
        chunks = iter_flows_with_progress(
            input_files,
            saved_model.get_reader_options(reader_options, read_labels=True),
            alerts=alerts,
        )
        if bad_addresses:
            chunks = map(Blocklist(bad_addresses).label, chunks)

        monitor = saved_model.monitor
        previous_options = monitor.false_alarm_rate, saved_model.metadata.get("reader", {})
        monitor.set_params(false_alarm_rate=false_alarm_rate or monitor.false_alarm_rate)
        saved_model.store_reader_options(reader_options)
        labels_confirmed = "benign" in map(str.lower, reader_options.get("benign", ()))
        monitor.learn(
            chunks, again=force, trust_labels=labels_confirmed or alerts or bool(bad_addresses)
        )
        reports = monitor.last_learned_.by_source
        updated_reports = {
            name: report for name, report in reports.items() if report.n_new or report.n_late_labels
        }

        current_options = monitor.false_alarm_rate, saved_model.metadata["reader"]
        has_changed = bool(updated_reports) or previous_options != current_options
        if has_changed:
            description = format_list(files, 3) if updated_reports else "with other options"
            saved_model.save(model_file, f"learn {description}")

    # Print only after the model is saved, since printing can fail.
    for name, group in groupby(updated_reports, key=make_summary_namer(updated_reports)):
        _print_file_report(name, reduce(add, (updated_reports[source] for source in group)))
    families = Counter(monitor.last_learned_.new_families).most_common()
    if family_counts := [f"{family} ({n_rows:,})" for family, n_rows in families]:
        noun = "families" if family_counts[1:] else "family"
        print_stdout(f"  New {noun}: {format_list(family_counts, 50)}.")
    # A directory that grows daily has hundreds of already learned files, so they share a line.
    if duplicate_counts := {
        name: report.n_known for name, report in reports.items() if name not in updated_reports
    }:
        summary_names = dict.fromkeys(map(make_summary_namer(duplicate_counts), duplicate_counts))
        print_stdout(
            f"{format_list(summary_names, 3)}: "
            f"skipped {sum(duplicate_counts.values()):,} already learned."
        )
    if not has_changed:
        print_stdout(f"Nothing new: {model_path} is unchanged.")
        return
    print_stdout(
        f"{'Created' if is_new else 'Updated'} {model_path} "
        f"({saved_model.method}, aiming at {saved_model.target_rate_text})."
    )
    if not is_new:
        saved_model.print_undo_hint()


def _create_model(
    model_path: Path, method: str | None, buffer_size: int | None, seed: int | None
) -> SavedModel:
    method = method or MONITOR_METHOD
    return SavedModel(model_path, make_monitor(method, buffer_size, seed), {"method": method})


def _load_model(model_path: Path, model_options: dict[str, Any]) -> SavedModel:
    """Load the model, and reject options that differ from those it was created with."""
    saved_model = SavedModel.load(model_path)
    params = get_primary_estimator(saved_model.monitor).get_params()
    fitted_options = {
        "method": saved_model.method,
        "buffer_size": params.get("buffer_size", 0),
        "seed": params.get("random_state"),
    }
    for name, value in model_options.items():
        if value not in (None, fitted_options[name]):
            flag = f"--{name.replace('_', '-')}"
            raise ParameterChangeError(
                f"{model_path} was created with {flag} {fitted_options[name]}, "
                f"which cannot change. Omit {flag}, or create a model at another path."
            )
    return saved_model


def _print_file_report(name: str, report: Any) -> None:
    parts = [f"learned {format_count(report.n_new, 'row')}"]
    if report.n_unlabelled:
        parts[0] += f" ({report.n_unlabelled:,} without a label)"
    if report.n_known:
        parts.append(f"skipped {report.n_known:,} already learned or repeated")
    if report.n_late_labels:
        parts.append(f"took {format_count(report.n_late_labels, 'new label')} for known rows")
    print_stdout(f"{name}: {', '.join(parts)}.")
    if rates_text := format_rates(report.rates):
        print_stdout(f"  Before learning it: {rates_text}.")
