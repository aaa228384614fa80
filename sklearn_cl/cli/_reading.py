"""Read flow files, and report the excluded columns and skipped lines."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..io import Flows, iter_flows, list_flow_files
from ..persistence import files_of
from ._terminal import escape_unprintable, format_count, format_list, print_stderr, show_progress

MAX_FILES_LISTED_PER_DIRECTORY = 12  # summary lines; more files in one directory share a line


class SkipReport:
    """Reports each excluded column once, and counts skipped lines by source and reason."""

    def __init__(self) -> None:
        self.excluded_columns: dict[str, str] = {}
        self.skipped_lines: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, flows: Flows) -> None:
        self.skipped_lines[flows.source].update(flows.notes)
        new_columns = {
            name: reason
            for name, reason in flows.set_aside.items()
            if name not in self.excluded_columns
        }
        self.excluded_columns |= new_columns
        descriptions = [
            f"{format_list((name for name in new_columns if new_columns[name] == reason), 8)} "
            f"({reason})"
            for reason in dict.fromkeys(new_columns.values())
        ]
        if descriptions:
            print_stderr(f"Set aside: {'; '.join(descriptions)}.")

    def print_skipped_lines(self) -> None:
        for source, counts_by_reason in self.skipped_lines.items():
            if counts_by_reason:
                counts = (
                    f"{format_count(line_count, 'line')} ({reason})"
                    for reason, line_count in counts_by_reason.items()
                )
                print_stderr(f"{source}: skipped {format_list(counts)}.")


def list_input_files(paths: Iterable[str], model_path: Path) -> list[str]:
    """List the input files without duplicates or the model's files, which may be among them."""
    model_files = files_of(model_path)
    input_files = [
        name for name in list_flow_files(paths) if Path(name).resolve() not in model_files
    ]
    if not input_files:
        raise ValueError(f"{model_path} is the model file. Pass the flow files as FILE.")
    return list(dict.fromkeys(input_files))


def make_summary_namer(files: Iterable[str]) -> Callable[[str], str]:
    """Return a function that maps a file name to its name in summaries.

    The files of a large directory, such as hourly logs, all map to the directory's name.
    """
    directories = {name: Path(name).parent for name in files}
    file_counts = Counter(directories.values())
    group_names = {
        name: f"{directory} ({file_counts[directory]:,} files)"
        for name, directory in directories.items()
        if file_counts[directory] > MAX_FILES_LISTED_PER_DIRECTORY
    }
    return lambda name: group_names.get(name, name)


def iter_flows_with_progress(
    files: Iterable[str], reader_options: dict[str, Any], **kwargs: Any
) -> Iterator[Flows]:
    """Yield the files' rows in chunks, and show a progress bar."""
    skip_report = SkipReport()
    with show_progress("Reading", "rows") as update_progress:
        for flows in iter_flows(files, **reader_options, **kwargs):
            skip_report.add(flows)
            update_progress(description=escape_unprintable(Path(flows.source).name))
            yield flows
            update_progress(advance=len(flows))
    skip_report.print_skipped_lines()


def get_file_numbers(chunks: list[Flows]) -> np.ndarray:
    """Return the 1-based number of each row's file."""
    numbers = pd.factorize(np.array([flows.source for flows in chunks]))[0] + 1
    return numbers.repeat([len(flows) for flows in chunks])


def read_labeled_chunks(files: Iterable[str], reader_options: dict[str, Any]) -> list[Flows]:
    """Read all labeled rows, and report the count of unlabeled ones."""
    chunks, n_unlabeled = [], 0
    for flows in iter_flows_with_progress(files, reader_options):
        require_label_column(flows)
        chunks.append(flows.labelled())
        n_unlabeled += len(flows) - len(chunks[-1])
    if n_unlabeled:
        print_stderr(f"Skipped {format_count(n_unlabeled, 'row')} without a label.")
    return chunks


def require_label_column(flows: Flows) -> None:
    if flows.label_column is None:
        raise ValueError(f"{flows.source}: it has no label column. Specify one with --label.")
