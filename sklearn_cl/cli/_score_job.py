"""Score flow files, write the results, and print a summary of each file."""

import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from typing import IO, Any

import numpy as np
import pandas as pd

from ..exceptions import ColumnMismatchWarning, NoRowsError, SkippedInputWarning
from ..io import Flows, iter_flows
from ._reading import SkipReport, make_summary_namer
from ._tables import TableWriter
from ._terminal import escape_unprintable, format_count, format_list, print_stderr, show_progress

CHUNK_ROWS = 65_536  # rows read and scored at a time; bounds memory use
_SERVICE_COLUMNS = ["destination_port", "protocol"]
_RESULT_COLUMNS = ["id", "family", "score", "alarm", "drivers"]
_RESERVED_COLUMNS = ["input_file", "input_row", *_RESULT_COLUMNS]


@dataclass
class ScoredChunk:
    """The output rows of one chunk, and the counts for its summary."""

    table: pd.DataFrame
    n_rows: int
    n_alarms: int
    metadata: Flows  # the chunk with zero rows


@dataclass(frozen=True)
class ScoreJob:
    """Options for reading, scoring and formatting each file. It is pickled for Dask workers."""

    reader_options: dict[str, Any]
    output_format: str
    explain: bool
    alarms_only: bool

    def read_file(self, name: str, path: str, is_only_file: bool = False) -> Iterator[Flows]:
        """Yield the chunks of the file at `path`, with the user-supplied `name` as their source."""
        try:
            for flows in iter_flows(path, chunk_size=CHUNK_ROWS, **self.reader_options):
                yield replace(flows, source=flows.source.replace(path, name, 1))
        except NoRowsError:
            if is_only_file:
                raise
            warnings.warn(f"{name} has no rows.", SkippedInputWarning, stacklevel=1)

    def score_chunks(self, chunks: Iterable[Flows], scorer: Any) -> Iterator[ScoredChunk]:
        for _, file_chunks in groupby(chunks, key=lambda flows: flows.source):
            row_offset = 0
            for flows in file_chunks:
                scores = scorer.score(flows, explain=self.explain)
                table = self._build_table(flows, scores, row_offset)
                row_offset += len(flows)
                n_alarms = int(scores["alarm"].sum())
                yield ScoredChunk(table, len(flows), n_alarms, metadata=flows[np.arange(0)])

    def score_files(self, files: list[str], scorer: Any) -> Iterator[ScoredChunk]:
        for name in files:
            yield from self.score_chunks(
                self.read_file(name, name, is_only_file=len(files) == 1), scorer
            )

    def _build_table(self, flows: Flows, scores: pd.DataFrame, row_offset: int) -> pd.DataFrame:
        file_column = pd.Categorical.from_codes(
            np.zeros(len(flows), int), [escape_unprintable(flows.source)]
        )
        origin = pd.DataFrame(
            {"input_file": file_column, "input_row": row_offset + 1 + np.arange(len(flows))}
        )
        ids = flows.ids.reset_index(drop=True)
        ids = ids.rename(columns={name: f"input_{name}" for name in _RESERVED_COLUMNS})
        results = scores.filter(_RESULT_COLUMNS if self.explain else _RESULT_COLUMNS[:-1])
        if self.output_format == "csv":  # addresses and times keep their input column names
            service_columns = scores.filter([name for name in _SERVICE_COLUMNS if name not in ids])
            parts = [origin, ids, service_columns, results]
        else:
            endpoints = scores.drop(columns=_RESULT_COLUMNS, errors="ignore")
            identifier_columns = [
                name for name in ids if flows.set_aside.get(name) == "an identifier"
            ]
            parts = [endpoints, results, origin, ids[identifier_columns]]
        table = pd.concat(parts, axis=1)
        return table[scores["alarm"].to_numpy(bool)] if self.alarms_only else table


def write_scores(
    job: ScoreJob, chunks: Iterable[ScoredChunk], output: IO[bytes], files: list[str]
) -> None:
    """Write each chunk while the next is scored, and summarize each file on standard error."""
    writer = TableWriter(output, job.output_format)
    get_summary_name = make_summary_namer(files)
    skip_report = SkipReport()
    if job.output_format == "csv":
        chunks = _align_columns(chunks)
    pending_write = None
    with (
        show_progress("Scoring", "rows", enabled=not output.isatty()) as update_progress,
        ThreadPoolExecutor(1) as executor,
    ):
        for name, group_chunks in groupby(
            chunks, key=lambda chunk: get_summary_name(chunk.metadata.source)
        ):
            n_rows = n_alarms = 0
            for chunk in group_chunks:
                if pending_write:
                    pending_write.result()
                pending_write = executor.submit(writer.write, chunk.table)
                skip_report.add(chunk.metadata)
                n_rows += chunk.n_rows
                n_alarms += chunk.n_alarms
                update_progress(advance=chunk.n_rows)
            if pending_write:
                pending_write.result()
            alarm_rate = n_alarms / n_rows
            print_stderr(
                f"{name}: {format_count(n_alarms, 'alarm')} in {format_count(n_rows, 'row')} "
                f"({alarm_rate:.2%})."
            )
    if pending_write is None:
        raise NoRowsError("None of the files has a row. Check that the export finished.")
    skip_report.print_skipped_lines()


def _align_columns(chunks: Iterable[ScoredChunk]) -> Iterator[ScoredChunk]:
    """Reindex every chunk to the columns of the first, since a CSV file has one header."""
    header = None
    for chunk in chunks:
        header = chunk.table.columns if header is None else header
        if extra_columns := format_list(chunk.table.columns.difference(header)):
            warnings.warn(
                f"Columns omitted because the first file lacks them: {extra_columns}.",
                ColumnMismatchWarning,
                stacklevel=1,
            )
        yield replace(chunk, table=chunk.table.reindex(columns=header))
