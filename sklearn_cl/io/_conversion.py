"""The reading pipeline: from a source, through a parser, to `Flows` with one schema."""

import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import pandas as pd

from .._utils.formatting import format_list
from ..exceptions import AmbiguousInputError, NoRowsError, SkippedInputWarning
from ._flows import Flows
from ._options import ReaderOptions
from ._parsers import TextParser
from ._parsers.chunk import MALFORMED_LINES, ParsedChunk
from ._parsers.parquet import parse_parquet
from ._schema.alerts import AlertIndex
from ._schema.schema import Schema
from ._sources.files import is_rereadable, open_tables, prefix_errors
from ._sources.line_blocks import Source


class ChunkConverter:
    """Converts a source's chunks to `Flows`, and accumulates skip counts and warnings."""

    def __init__(self, schema: Schema, name: str = "") -> None:
        self.schema = schema
        self.notes: Counter[str] = Counter()
        self.warning_messages: list[str] = []
        self.start_source(name)

    def start_source(self, name: str, display_name: str = "") -> None:
        """Reset the row counts. `display_name` replaces `name` in warnings."""
        self.name, self._display_name = name, display_name or name
        self._n_rows = self._n_malformed = 0

    def convert_chunk(self, chunk: ParsedChunk) -> Flows | None:
        chunk.frame.index = pd.RangeIndex(self._n_rows, self._n_rows + len(chunk.frame))
        self._n_rows += len(chunk.frame)
        self._n_malformed += chunk.notes[MALFORMED_LINES]
        if (
            chunk.malformed_lines
            and self._n_malformed > self._n_rows
            and not self.schema.features.is_predefined
        ):
            line_number, problem = next(iter(chunk.malformed_lines.items()))
            raise ValueError(
                f"line {line_number:,} {problem}, and most lines are malformed. Export the file "
                "again."
            )
        flows = self.schema.convert_chunk(chunk, self.name)
        self.notes += chunk.notes
        self.warning_messages += [
            f"{self._display_name}: {message}" for message in chunk.format_warnings()
        ]
        return None if flows is None else self.attach_notes(flows)

    def attach_notes(self, flows: Flows) -> Flows:
        """Return `flows` with the accumulated skip counts as its notes, and reset the counts."""
        notes, self.notes = dict(self.notes), Counter()
        return replace(flows, notes=notes)

    def emit_diagnostics(self) -> None:
        """Raise if the benign label is ambiguous, and otherwise emit the pending warnings."""
        if ambiguity := self.schema.labels.describe_ambiguity():
            raise AmbiguousInputError(f"{self.name}: {ambiguity}")
        while self.warning_messages:
            warnings.warn(self.warning_messages.pop(0), SkippedInputWarning, stacklevel=3)


def read_files(files: list[str], options: ReaderOptions) -> Iterator[Flows | None]:
    """Yield flows as they are parsed, and None at the end of a file or when a pipe is idle."""
    schema, n_rows = Schema(options), 0
    converter = ChunkConverter(schema)
    # A pipe can be read only once, and a thread that is blocked on it cannot be stopped.
    can_look_ahead = all(map(is_rereadable, files))
    if can_look_ahead and schema.alerts:
        _collect_alerts(files, schema.alerts)
    for flows in _convert_files(files, converter, prefetch=can_look_ahead):
        if can_look_ahead and flows is not None:
            if not n_rows and not schema.is_resolved:
                _resolve_schema(files, schema)
                # Convert the first chunk again, with the resolved types.
                reconverted = _convert_files(files, ChunkConverter(schema))
                flows = next(part for part in reconverted if part is not None)
            elif schema.labels.describe_ambiguity():
                _resolve_schema(files, schema)
        converter.emit_diagnostics()
        n_rows += 0 if flows is None else len(flows)
        yield flows
    if not n_rows:
        skip_counts = format_list(
            f"{count:,} {reason}" for reason, count in converter.notes.items()
        )
        detail = f", only {skip_counts}" if skip_counts else ""
        raise NoRowsError(
            f"{format_list(files, 5)}: there are no rows{detail}. "
            "Check that the export finished, and that it includes flows."
        )


def _collect_alerts(files: list[str], alerts: AlertIndex) -> None:
    """Index all alerts in advance, since one may be logged after its flow or in another file."""
    for source in open_tables(files):
        with prefix_errors(source.name):
            for block in () if source.is_parquet else source.iter_blocks():
                alerts.add_alerts(block)


def _resolve_schema(files: list[str], schema: Schema) -> None:
    """Read ahead until each feature's type and the benign label are inferred."""
    for _ in _convert_files(files, ChunkConverter(schema)):
        if schema.is_resolved:
            return


def _convert_files(
    files: list[str], converter: ChunkConverter, prefetch: bool = False
) -> Iterator[Flows | None]:
    for source in open_tables(files):
        converter.start_source(source.name)
        if source.warning_message:
            converter.warning_messages.append(f"{source.name}: {source.warning_message}")
        parser, last_flows = TextParser(converter.schema.features.select_numeric_columns), None
        chunks = parse_source(source, parser, converter.schema.alerts)
        with prefix_errors(source.name):
            for chunk in _prefetch_chunks(chunks) if prefetch else chunks:
                if chunk is None:
                    yield None
                elif (flows := converter.convert_chunk(chunk)) is not None:
                    last_flows = flows
                    yield flows
        if last_flows is not None and converter.notes:  # lines were skipped after the last row
            yield converter.attach_notes(last_flows[:0])
        yield None


def parse_source(
    source: Source, parser: TextParser, alerts: AlertIndex | None = None
) -> Iterator[ParsedChunk | None]:
    """Yield the chunks of a source, and None whenever a live source is idle."""
    if source.is_parquet:
        yield from parse_parquet(source.stream)
        return
    for block in source.iter_blocks():
        if alerts:
            alerts.add_alerts(block)
        yield from parser.parse(block) if block else [None]
    yield from parser.close()


def _prefetch_chunks(chunks: Iterator[ParsedChunk | None]) -> Iterator[ParsedChunk | None]:
    """Parse the next chunk in a thread while the caller uses this one. Arrow releases the GIL."""
    sentinel: Any = object()
    pool = ThreadPoolExecutor(1)
    try:
        future = pool.submit(next, chunks, sentinel)
        while (chunk := future.result()) is not sentinel:
            future = pool.submit(next, chunks, sentinel)
            yield chunk
    finally:
        pool.shutdown(wait=False)
