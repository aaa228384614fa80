"""sklearn-cl forget"""

from pathlib import Path

import click

from .. import _options as options
from .._saved_model import SavedModel, lock_model_file
from .._terminal import format_count, format_list, print_stdout


@click.command()
@options.model_option
@click.option(
    "--family", "families", metavar="NAME", multiple=True, required=True, help="Repeatable."
)
def forget(model_path: Path, families: tuple[str, ...]) -> None:
    """Clear an attack family from a model."""
    with lock_model_file(model_path) as model_file:
        saved_model = SavedModel.load(model_path)
        contents_before = saved_model.monitor.contents()
        for name in dict.fromkeys(families):
            saved_model.monitor.forget(name)
        cleared = contents_before.drop(saved_model.monitor.contents().index, errors="ignore")
        saved_model.save(model_file, f"forget {format_list(cleared.index, 3)}")
    for name, n_stored in cleared["stored"].items():
        print_stdout(f"Cleared {format_count(n_stored, 'row')} of {name} from the buffer.")
    if hasattr(saved_model.monitor.estimator, "backbone"):
        print_stdout(
            "The network keeps what it learned from them until further training overwrites it."
        )
    saved_model.print_undo_hint()
