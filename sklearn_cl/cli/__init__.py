"""The ``sklearn-cl`` command."""

from importlib import import_module
from pkgutil import iter_modules

import click

from . import _commands
from ._errors import ErrorHandlingGroup

__all__ = ["main"]


@click.group(
    "sklearn-cl",
    cls=ErrorHandlingGroup,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="sklearn_cl")
def main() -> None:
    """Intrusion detection that keeps learning from flow files without forgetting rare attacks."""


for command_name in (module.name for module in iter_modules(_commands.__path__)):
    main.add_command(getattr(import_module(f"._commands.{command_name}", __name__), command_name))
