"""Terminal output. Text from files is escaped, so it never acts as markup or a control code."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import click

PIPED_TABLE_WIDTH = 200  # characters available to a table when standard output is not a terminal
METRIC_HEADINGS = {
    "roc_auc": "ROC-AUC",
    "ap_attack": "AP attack",
    "ap_benign": "AP benign",
    "family_recall": "Family recall",
}

ColumnSpecs = dict[str, tuple[str, str]]  # record key -> (heading, format spec)


def escape_unprintable(value: object) -> str:
    """Replace control and other unprintable characters with backslash escapes."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_stdout(text: str = "") -> None:
    """Print a line to standard output."""
    print(escape_unprintable(text), flush=True)


def print_stderr(text: str, style: str | None = None) -> None:
    """Print a diagnostic line to standard error."""
    _get_stderr_console().print(escape_unprintable(text), style=style, soft_wrap=True)


def print_table(records: Iterable[Mapping[str, Any]], columns: ColumnSpecs) -> None:
    """Print a table whose first column is left-aligned, and the others right-aligned."""
    from rich import box
    from rich.table import Column, Table

    header = [Column(heading, justify="right", overflow="fold") for heading, _ in columns.values()]
    header[0].justify, header[0].max_width = "left", 60
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for record in records:
        table.add_row(
            *(
                escape_unprintable(format_number(record[key], format_spec))
                for key, (_, format_spec) in columns.items()
            )
        )
    width = None if sys.stdout.isatty() else PIPED_TABLE_WIDTH
    _make_console(width=width).print(table)


@contextmanager
def show_progress(
    description: str, unit: str, total: int | None = None, enabled: bool = True
) -> Iterator[Callable[..., None]]:
    """Show a bar on standard error, if that is a terminal. Yield its `Progress.update`."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn(f"{{task.completed:,.0f}} {unit}"),
        TimeElapsedColumn(),
        console=_get_stderr_console(),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not (enabled and _get_stderr_console().is_terminal),
    ) as bar:
        click.get_current_context().call_on_close(bar.stop)  # a generator may not be exhausted
        yield partial(bar.update, bar.add_task(description, total=total))


@cache
def _get_stderr_console() -> Any:
    """Return the console shared by messages and progress bars, so neither overwrites the other."""
    return _make_console(stderr=True)


def _make_console(**options: Any) -> Any:
    from rich.console import Console  # imported lazily: a third of the run time of --help

    return Console(markup=False, emoji=False, highlight=False, **options)


def format_number(value: Any, format_spec: str = ".4f") -> str:
    """Format `value`, or return "-" if it is NaN."""
    return "-" if value != value else format(value, format_spec)


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_list(items: Iterable[object], limit: int = 12) -> str:
    """Join the first `limit` items with commas, and append the count of the others."""
    texts = list(map(str, items))
    suffix = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + suffix


def format_rates(rates: Any) -> str:
    """Format the false-alarm rate and the recall of an `AlarmRates`."""
    parts = []
    if rates.n_benign:
        percentage = f"{rates.false_alarm_rate:.2%}"
        parts.append(f"{percentage} false alarms ({rates.n_false_alarms:,} of {rates.n_benign:,})")
    if rates.n_attacks:
        percentage = f"{rates.recall:.2%}"
        parts.append(f"{percentage} of attacks caught ({rates.n_caught:,} of {rates.n_attacks:,})")
    return ", ".join(parts)
