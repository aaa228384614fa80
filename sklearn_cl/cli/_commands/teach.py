"""sklearn-cl teach"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from ...exceptions import AmbiguousInputError
from .. import _options as options
from .._saved_model import SavedModel, lock_model_file
from .._terminal import format_list, print_stdout
from .._verdicts import (
    VERDICT_HINT,
    VerdictFile,
    confirm_typo,
    normalize_family_names,
    print_teach_report,
)


@click.command()
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
)
@options.model_option
@click.option(
    "--flows",
    "log_paths",
    metavar="PATH",
    multiple=True,
    help="The logs of the reviewed flows, if not those in the input_file column. Repeatable.",
)
@click.option(
    "--new-family",
    "new_families",
    metavar="NAME",
    multiple=True,
    help="A new family name that resembles another but is not a typo. Repeatable.",
)
def teach(
    files: tuple[Path, ...],
    model_path: Path,
    log_paths: tuple[str, ...],
    new_families: tuple[str, ...],
) -> None:
    """Learn from verdicts.

    FILE is the output of review, incidents or score, with a column named verdict that holds
    benign, an attack's name, withdraw, or nothing. A later verdict replaces an earlier one.
    """
    with lock_model_file(model_path) as model_file:
        saved_model = SavedModel.load(model_path)

        from ...io import family_name

        verdict_files = [VerdictFile.read(name) for name in files]
        verdicts = {
            item_id: verdict
            for verdict_file in verdict_files
            for item_id, verdict in verdict_file.parse_verdicts().items()
        }
        if not any(verdict_file.entries for verdict_file in verdict_files):
            raise ValueError(
                f"{format_list(files)}: the verdict column is empty. Write {VERDICT_HINT} in it, "
                "and save the file as CSV."
            )
        known_families = [*saved_model.families, *map(family_name, new_families)]
        verdicts = normalize_family_names(
            verdicts, known_families, confirm_typo if sys.stdin.isatty() else _reject_typo
        )
        sources = log_paths or [
            name for verdict_file in verdict_files for name in verdict_file.input_files
        ]
        flows = _iter_log_flows(sources, saved_model) if sources else None
        report = saved_model.monitor.teach(verdicts, flows).last_taught_
        is_new_file = saved_model.record_verdict_digests(
            verdict_file.compute_digest() for verdict_file in verdict_files
        )
        if report.n_unchanged == report.n_flows and not is_new_file:
            print_stdout(f"Nothing new: {model_path} is unchanged.")
            return
        saved_model.save(model_file, f"teach {format_list(files, 3)}")
    if family_counts := Counter(filter(None, verdicts.values())).most_common():
        print_stdout(
            f"Verdicts: {format_list((f'{name} ({n:,})' for name, n in family_counts), 50)}."
        )
    print_teach_report(report)
    saved_model.print_undo_hint()


def _iter_log_flows(sources: Sequence[str], saved_model: SavedModel) -> Iterator[Any]:
    """Lazily yield the logs' flows. They are read only if the model lacks a reviewed flow."""
    from .._reading import iter_flows_with_progress, list_input_files

    try:
        files = list_input_files(sources, saved_model.path)
    except FileNotFoundError as error:
        raise ValueError(f"{error} Specify the logs' current path with --flows.") from None
    yield from iter_flows_with_progress(files, saved_model.get_reader_options({}))


def _reject_typo(name: str, similar_name: str) -> str:
    raise AmbiguousInputError(
        f"Does {name!r} mean {similar_name!r}? Correct it, or pass --new-family {name!r} if it is "
        "another attack. Nothing was taught."
    )
