"""sklearn-cl undo"""

from pathlib import Path
from typing import Any

import click

from .. import _options as options
from .._saved_model import lock_model_file
from .._terminal import print_stdout


@click.command()
@options.model_option
@click.option(
    "--steps", type=click.IntRange(1), default=1, metavar="N", help="Number of updates to revert."
)
@click.option("--redo", is_flag=True, help="Reapply reverted updates.")
@click.option("--list", "list_only", is_flag=True, help="Show the updates, and change nothing.")
def undo(model_path: Path, steps: int, redo: bool, list_only: bool) -> None:
    """Revert the last learn, teach or forget.

    Repeated calls revert up to ten updates. Until the next update, --redo reapplies them.
    """
    with lock_model_file(model_path) as model_file:
        versions = model_file.versions()
        if list_only:
            _print_versions(versions, model_path)
        elif redo:
            model_file.redo(steps)
            for version in reversed(model_file.versions()[:steps]):
                print_stdout(f"Reapplied: {_format_version(version)}")
        else:
            model_file.undo(steps)
            for version in versions[:steps]:
                print_stdout(f"Reverted: {_format_version(version)}")
            steps_option = f" --steps {steps}" if steps > 1 else ""
            print_stdout(
                f"To reapply this: sklearn-cl undo --redo{steps_option} --model {model_path}"
            )


def _print_versions(versions: list[Any], model_path: Path) -> None:
    if not versions:
        raise ValueError(f"There is no model file at {model_path}.")
    *updates, oldest = versions
    for steps, version in enumerate(updates, 1):
        print_stdout(f"--steps {steps} reverts {_format_version(version)}")
    print_stdout(f"The oldest version kept is that after {_format_version(oldest)}")


def _format_version(version: Any) -> str:
    return f"{version.note or 'an update'} ({version.time:%Y-%m-%d %H:%M})"
