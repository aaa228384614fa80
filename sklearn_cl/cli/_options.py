"""Options that several commands share."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ._methods import METHODS, MONITOR_METHOD


class FractionRange(click.FloatRange):
    """A number in (0, `max_value`], or a percentage. Unlike FloatRange, it rejects "nan"."""

    name = "share"

    def __init__(self, max_value: float) -> None:
        super().__init__(0, max_value, min_open=True)

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        if str(value).endswith("%"):
            value = f"{value[:-1].strip()}e-2"
        if math.isnan(fraction := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return fraction


class ListType(click.ParamType):
    """A list of `item_type` values separated by commas or spaces, with duplicates removed."""

    name = "A,B,..."

    def __init__(self, item_type: click.ParamType) -> None:
        self.item_type = item_type

    def convert(self, value: str, param: Any, ctx: Any) -> list:
        items = value.replace(",", " ").split() or [value]
        return list(dict.fromkeys(self.item_type.convert(item, param, ctx) for item in items))


FILE_TYPE = click.Path(dir_okay=False, path_type=Path)
RATE_TYPE = FractionRange(max_value=0.5)  # false-alarm rates
METHODS_EPILOG = f"Methods: {', '.join([MONITOR_METHOD, *METHODS])}."

model_option = click.option(
    "--model", "model_path", type=FILE_TYPE, required=True, help="The model file."
)
output_option = click.option(
    "--out",
    "output_path",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    metavar="FILE",
    help="The output file; - is standard output. A name that ends in .gz is compressed.",
)
output_format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["csv", "jsonl", "json", "ecs"], case_sensitive=False),
    metavar="[csv|jsonl]",
    help="CSV, or JSON lines with Elastic Common Schema names.  [default: by the suffix of --out]",
)
buffer_size_option = click.option(
    "--buffer-size",
    type=click.IntRange(0, 100_000_000),
    metavar="ROWS",
    help="Replay buffer capacity. Overrides the method's default.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="Random seed.  [default: 0]"
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, such as tcp://host:8786."
)

_READER_OPTION_NAMES = ["benign", "dayfirst", "drop", "family", "label", "time"]
_READER_OPTIONS = [
    click.option("--label", metavar="COLUMN", help="The label column, if it is not inferred."),
    click.option("--benign", metavar="VALUE", multiple=True, help="A benign label. Repeatable."),
    click.option("--family", metavar="COLUMN", help="The attack family column."),
    click.option("--time", metavar="COLUMN", help="The flow start time column."),
    click.option(
        "--drop", metavar="COLUMN", multiple=True, help="A column to exclude. Repeatable."
    ),
    click.option(
        "--dayfirst/--monthfirst", default=None, help="How to parse a date like 01/02/2024."
    ),
]


def make_method_option(default: str) -> Callable:
    choices = click.Choice([MONITOR_METHOD, *METHODS], case_sensitive=False)
    help_text = f"The learning method.  [default: {default}]"
    return click.option("--method", type=choices, metavar="NAME", help=help_text)


def make_rate_option(help_text: str) -> Callable:
    return click.option("--false-alarm-rate", type=RATE_TYPE, metavar="SHARE", help=help_text)


def add_reader_options(command: Callable) -> Callable:
    """Add the `files` argument and the reader options to a command.

    The options that were set are passed as `reader_options`, a dict of `iter_flows` arguments.
    """

    @functools.wraps(command)
    def call_command(**params: Any) -> Any:
        options = {name: params.pop(name) for name in _READER_OPTION_NAMES}
        reader_options = {name: value for name, value in options.items() if value not in (None, ())}
        return command(reader_options=reader_options, **params)

    for option in reversed(_READER_OPTIONS):
        call_command = option(call_command)
    return click.argument("files", metavar="FILE...", nargs=-1, required=True)(call_command)
