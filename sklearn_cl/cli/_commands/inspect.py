"""sklearn-cl inspect"""

from pathlib import Path
from typing import Any

import click

from .. import _options as options
from .._methods import get_primary_estimator
from .._saved_model import SavedModel
from .._terminal import format_count, format_list, format_rates, print_stdout, print_table

FAMILY_COLUMNS = {
    "family": ("Family", ""),
    "seen": ("Seen", ","),
    "caught_on_arrival": ("Caught on arrival", ".1%"),
    "stored": ("In buffer", ","),
    "caught": ("Of those, caught now", ".1%"),
}
FILE_COLUMNS = {
    "name": ("Latest files", ""),
    "when": ("Learned (UTC)", ""),
    "rows": ("Rows", ","),
    "false_alarm_rate": ("False alarms", ".2%"),
    "recall": ("Caught", ".2%"),
}


@click.command()
@click.argument("model_path", metavar="MODEL", type=options.FILE_TYPE)
# accepts "--model MODEL", like the other commands
@click.option("--model", is_flag=True, hidden=True, expose_value=False)
def inspect(model_path: Path) -> None:
    """Show a model's training history, buffer contents and recall."""
    saved_model = SavedModel.load(model_path)
    monitor, families = saved_model.monitor, saved_model.monitor.contents()
    print_stdout(f"Method: {saved_model.method}")
    print_stdout(f"Learned: {format_count(monitor.n_samples_seen_, 'row')}")
    print_stdout(f"Features: {len(monitor.features_)} ({format_list(monitor.features_, 5)})")
    if reader_options := saved_model.metadata.get("reader"):
        print_stdout(f"Reads with: {' '.join(_format_reader_flags(reader_options))}")
    if buffer_size := getattr(get_primary_estimator(monitor), "buffer_size", 0):
        print_stdout(f"Buffer: {_format_buffer_usage(families['stored'].sum(), buffer_size)}")
    print_stdout(f"Target: {saved_model.target_rate_text}")
    if monitor.threshold_ is None:
        print_stdout("Threshold: none yet, so there are no alarms")
    else:
        print_stdout(f"Threshold: {monitor.threshold_:.4g}")
    if rates_text := format_rates(monitor.rates_):
        print_stdout(f"On rows just before it learned them: {rates_text}")
    print_table(families.reset_index().to_dict("records"), FAMILY_COLUMNS)
    if monitor.history_:
        print_table(monitor.history_, FILE_COLUMNS)


def _format_buffer_usage(n_stored: int, buffer_size: int) -> str:
    if n_stored > buffer_size:
        return (
            f"{format_count(n_stored, 'row')} (up to {buffer_size:,}, and a sample of the stream)"
        )
    return f"{n_stored:,} of {format_count(buffer_size, 'row')}"


def _format_reader_flags(reader_options: dict[str, Any]) -> list[str]:
    flags = []
    for name, value in sorted(reader_options.items()):
        if name == "dayfirst":
            flags.append("--dayfirst" if value else "--monthfirst")
        else:
            flags += [f"--{name} {item}" for item in ([value] if isinstance(value, str) else value)]
    return flags
