"""Parse CSV, TSV and other delimited text.

Fast path: a block in which every line is a row is passed to Arrow unchanged. Any other block is
first filtered line by line.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from .._columns import try_cast
from .._formats import detect_format
from .._formats.format import Layout
from .._limits import MAX_LINE_BYTES
from .chunk import ParsedChunk, replace_invalid_utf8
from .row_finder import RowFinder

# Missing-value markers that are common enough to be handled by Arrow directly.
_MISSING_MARKERS = ("", "-", "(empty)", "NA", "N/A", "NaN", "nan", "NULL", "null")


class DelimitedParser:
    """Parses the blocks of one file. The first block includes the title and header lines."""

    def __init__(self, layout: Layout, numeric_columns: set[str], allow_short_rows: bool) -> None:
        self.layout = layout
        self.format = detect_format(layout.names)
        self._row_finder = RowFinder(layout, allow_short_rows)
        self._quote = layout.quote.encode()
        self._is_first_block = True
        # The columns that Arrow tries to parse as numbers. The first column stays text, so that it
        # can be searched for comments.
        self._numeric_columns = numeric_columns.intersection(
            layout.names[1:] if layout.decimal == "." else ()
        )

    def parse(self, block: bytes) -> Iterator[ParsedChunk]:
        chunk = ParsedChunk(decimal=self.layout.decimal)
        if self._is_first_block:
            self._is_first_block, n_header_lines = False, self.layout.first_line
            block = b"".join(block.split(b"\n", n_header_lines)[n_header_lines:])
            chunk.notes["lines above the header"] += self.layout.n_title_lines
            self._numeric_columns -= self._find_alphabetic_columns(block[: block.find(b"\n")])
        block = self.layout.rewrite(replace_invalid_utf8(block))
        # Split off the footer, so that it does not force the whole block onto the slow path.
        footer_offset = self._row_finder.find_footer_offset(block)
        table = self._try_parse_block(block[:footer_offset])
        if rows := b"".join(
            self._row_finder.iter_rows(block if table is None else block[footer_offset:], chunk)
        ):
            remaining_table = self._parse_rows(rows)
            if table is None:
                table = remaining_table
            elif table.schema == remaining_table.schema:
                table = pa.concat_tables([table, remaining_table])
            else:  # the last rows showed that a column is not purely numeric
                table = self._parse_rows(block[:footer_offset] + rows)
        if table is not None:
            chunk.frame = table.to_pandas(use_threads=False, split_blocks=True)
        yield chunk

    def close(self) -> Iterator[ParsedChunk]:
        if self._row_finder.has_partial_row:
            chunk = ParsedChunk()
            self._row_finder.skip_partial_row(chunk)
            yield chunk

    def _find_alphabetic_columns(self, row: bytes) -> set[str]:
        fields = zip(self.layout.names, row.split(self.layout.separator.encode()), strict=False)
        return {name for name, field in fields if field.strip(b' "')[:1].isalpha()}

    def _try_parse_block(self, block: bytes) -> pa.Table | None:
        """Parse a block in one call, or return None unless every line is a well-formed row."""
        if not block or self._row_finder.has_partial_row or b"\0" in block:
            return None
        if self._quote and self._quote in block and block.count(self._quote) % 2:
            return None
        if self._row_finder.header and self._row_finder.header in block:
            return None
        try:
            table = self._parse_rows(block)
        except pa.ArrowInvalid:
            return None
        n_lines = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if len(table) != n_lines or self._has_non_row_lines(block, table):
            return None
        self._row_finder.record_parsed_rows(n_lines)
        return table

    def _has_non_row_lines(self, block: bytes, table: pa.Table) -> bool:
        """Return whether `table` may contain comments or empty rows that have a row's width."""
        first_column, comment = table.column(0), self.layout.comment
        if comment.encode() in block and pc.any(pc.starts_with(first_column, comment)).as_py():
            return True
        if not first_column.null_count and 0 not in self.layout.padded_columns:
            return False
        maybe_empty = table.filter(
            pc.is_in(first_column, pa.array(["", "-", None], first_column.type))
        )
        fields = maybe_empty.to_pandas(use_threads=False)
        return bool((fields.isna() | fields.isin(["", "-"])).all(axis=1).any())

    def _parse_rows(self, rows: bytes) -> pa.Table:
        """Parse rows. A column with a non-numeric value is parsed as text from then on."""
        if self._numeric_columns:
            with suppress(pa.ArrowInvalid):
                return self._read_csv(rows, self._numeric_columns)
        table = self._read_csv(rows, numeric_columns=())
        for name in list(self._numeric_columns):
            if (numbers := try_cast(table[name], pa.float64())) is None:
                self._numeric_columns.remove(name)
            else:
                table = table.set_column(self.layout.names.index(name), name, [numbers])
        return table

    def _read_csv(self, rows: bytes, numeric_columns: Collection[str]) -> pa.Table:
        layout = self.layout
        has_quotes = bool(self._quote) and self._quote in rows
        if has_quotes and b" " + self._quote in rows:  # Arrow treats a padded quote as a literal
            rows = self._row_finder.strip_quote_padding(rows)
        table = csv.read_csv(
            pa.BufferReader(rows),
            csv.ReadOptions(column_names=layout.names, block_size=2 * MAX_LINE_BYTES),
            csv.ParseOptions(
                delimiter=layout.separator,
                quote_char=layout.quote if has_quotes else False,
                newlines_in_values=has_quotes,
            ),
            csv.ConvertOptions(
                column_types={
                    name: pa.float64() if name in numeric_columns else pa.large_string()
                    for name in layout.names
                },
                null_values=_MISSING_MARKERS + layout.missing_markers,
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        for index, name in enumerate(layout.names):
            if index in layout.padded_columns and name not in numeric_columns:
                table = table.set_column(index, name, pc.ascii_trim_whitespace(table[name]))
        return table
