"""Classify lines of delimited text as rows, comments, headers, footers or malformed lines."""

import codecs
import re
from collections.abc import Iterator

from ..._utils.fields import clean_field
from .._formats.format import Layout
from .._limits import MAX_LINE_BYTES
from .chunk import TRUNCATED_LAST_LINE, ParsedChunk
from .layout import SUMMARY_PATTERN

# A quoted field that spans more lines is treated as an unclosed quote.
_MAX_LINES_PER_FIELD = 100
# Length of the end of a block that is searched for a footer.
_FOOTER_BYTES = 2000
_SUMMARY_BYTES_PATTERN = re.compile(SUMMARY_PATTERN.pattern.encode())


class RowFinder:
    """Scans the blocks of one file line by line."""

    def __init__(self, layout: Layout, allow_short_rows: bool) -> None:
        self.header = layout.rewrite(layout.header.encode())
        self._n_columns = len(layout.names)
        self._separator = layout.separator.encode()
        self._quote = layout.quote.encode()
        self._comment = layout.comment.encode()
        self._allow_short_rows = allow_short_rows  # pad short lines instead of skipping them
        self._n_lines = layout.first_line  # lines consumed
        self._partial_row = b""  # the buffered lines of a row with an open quote
        self._in_summary = False
        empty_lines = rb"(?:[- \t\r\0%b]*+\n)++" % re.escape(self._separator)
        self._line_pattern = re.compile(b"(%b)|.*\\n" % empty_lines)
        field_start = rb"(?:^|(?<=%b)) *%b" % (re.escape(self._separator), self._quote)
        field_remainder = rb"(?:[^q]++|qq)*+q".replace(b"q", self._quote or b'"')
        self._opening_quote = re.compile(field_start)
        self._quoted_field = re.compile(field_start + field_remainder, re.MULTILINE)

    @property
    def has_partial_row(self) -> bool:
        return bool(self._partial_row)

    def record_parsed_rows(self, n_rows: int) -> None:
        """Advance the line count past rows that were parsed on the fast path."""
        self._n_lines += n_rows
        self._in_summary = False

    def find_footer_offset(self, block: bytes) -> int:
        """Return the offset of the last few lines, or the block's length if they look like rows."""
        start = block.rfind(b"\n", 0, max(len(block) - _FOOTER_BYTES, 0)) + 1
        last_line = block[block.rfind(b"\n", 0, -1) + 1 :]
        is_row = (
            last_line.endswith(b"\n")
            and self._has_expected_width(last_line)
            and not self._is_total_row(last_line)
        )
        return len(block) if is_row and not self._has_summary(block[start:]) else start

    def iter_rows(self, block: bytes, chunk: ParsedChunk) -> Iterator[bytes]:
        """Yield the lines that are rows, and count the others."""
        block = self._ensure_final_newline(block, chunk)
        is_nul_padded = block.count(b"\0\n") + block.count(b"\0\r\n") > 3
        for match in self._line_pattern.finditer(block):
            line = match[0].lstrip(b"\0")  # a crash or a rotation leaves NULs before the next line
            n_lines = line.count(b"\n")
            self._n_lines += n_lines
            if (
                self._partial_row
                and self._has_expected_width(line)
                and not line.count(self._quote) % 2
            ):
                self.skip_partial_row(chunk, n_later_lines=n_lines)
            line, self._partial_row = self._partial_row + line, b""

            if match[1] and match[1].endswith(line):
                chunk.notes["empty lines"] += n_lines
            elif line.rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8) == self.header:
                chunk.notes["repeated headers"] += 1
            elif self._is_comment(line):
                self._skip_comment(line, chunk)
            elif self._is_summary(line) or (self._is_total_row(line) and match.end() == len(block)):
                chunk.notes["lines of totals"] += 1
                chunk.is_unterminated = False
            elif self._has_expected_width(line) and (
                is_nul_padded or not line.rstrip().endswith(b"\0\0")
            ):
                yield line
            elif self._allow_short_rows and self._has_expected_width(
                padded_row := self._pad_row(line)
            ):
                yield padded_row
            else:
                self._skip_malformed_line(line, chunk)

    def skip_partial_row(self, chunk: ParsedChunk, n_later_lines: int = 0) -> None:
        line_number = self._n_lines - n_later_lines - self._partial_row.count(b"\n") + 1
        chunk.record_malformed_line(line_number, "opens a quote that is not closed")
        self._partial_row = b""

    def strip_quote_padding(self, rows: bytes) -> bytes:
        return self._quoted_field.sub(lambda field: field[0].lstrip(), rows)

    def _ensure_final_newline(self, block: bytes, chunk: ParsedChunk) -> bytes:
        """Terminate the last line with a newline, or drop it if it is truncated."""
        last_line = block[block.rfind(b"\n") + 1 :]
        if not last_line.strip(b"\0").strip():
            return block.removesuffix(last_line)
        is_footer = last_line.startswith(self._comment) or self._has_summary(block[-_FOOTER_BYTES:])
        masked_line = self._mask_quoted_fields(self._partial_row + last_line)
        is_short = masked_line is None or masked_line.count(self._separator) < self._n_columns - 1
        if last_line.endswith(b"\0") or (is_short and not is_footer and not self._allow_short_rows):
            chunk.notes[TRUNCATED_LAST_LINE] += 1
            return block.removesuffix(last_line)
        chunk.is_unterminated = self._has_expected_width(last_line)
        return block + b"\n"

    def _skip_comment(self, line: bytes, chunk: ParsedChunk) -> None:
        if not self.header.startswith(self._comment):
            chunk.notes["comment lines"] += 1
        elif line.startswith(self.header.split(self._separator)[0] + self._separator):
            raise ValueError(
                f"line {self._n_lines:,} begins a log with different fields. Split the file at "
                "that line."
            )

    def _skip_malformed_line(self, line: bytes, chunk: ParsedChunk) -> None:
        masked_line = self._mask_quoted_fields(line)
        if masked_line is None:
            self._partial_row = line
            if len(line) > MAX_LINE_BYTES or line.count(b"\n") > _MAX_LINES_PER_FIELD:
                self.skip_partial_row(chunk)
        elif (n_fields := masked_line.count(self._separator) + 1) != self._n_columns:
            problem = f"has {n_fields:,} fields, but the table has {self._n_columns:,} columns"
            chunk.record_malformed_line(self._n_lines, problem)
        else:
            chunk.record_malformed_line(self._n_lines, "is truncated")

    def _pad_row(self, line: bytes) -> bytes:
        n_fields = (self._mask_quoted_fields(line) or line).count(self._separator) + 1
        return line.rstrip(b"\r\n") + self._separator * (self._n_columns - n_fields) + b"\n"

    def _is_comment(self, line: bytes) -> bool:
        """A row may begin with "#" in CSV, and with a spreadsheet's #N/A in any format."""
        if not line.startswith(self._comment):
            return False
        first_field = line.partition(self._separator)[0]
        return not (
            self._has_expected_width(line)
            and (self._quote == b'"' or clean_field(first_field) is None)
        )

    def _is_summary(self, line: bytes) -> bool:
        """A summary lasts until the next dense row, since spreadsheets pad lines to full width."""
        if self._in_summary or self._has_summary(line):
            n_filled = sum(map(bool, line.strip().split(self._separator)))
            self._in_summary = not self._has_expected_width(line) or 2 * n_filled <= self._n_columns
        return self._in_summary

    def _has_summary(self, text: bytes) -> bool:
        return any(
            _SUMMARY_BYTES_PATTERN.match(line.strip(self._separator)) for line in text.splitlines()
        )

    def _is_total_row(self, line: bytes) -> bool:
        return line.partition(self._separator)[0].strip(b'"') == b"Total"

    def _has_expected_width(self, line: bytes) -> bool:
        masked_line = self._mask_quoted_fields(line)
        if masked_line is None or b"\r" in masked_line.rstrip():
            return False
        return masked_line.count(self._separator) == self._n_columns - 1

    def _mask_quoted_fields(self, line: bytes) -> bytes | None:
        """Replace each quoted field with a placeholder, or return None if a quote is unclosed."""
        if not self._quote or self._quote not in line:
            return line
        masked_line = self._quoted_field.sub(b"q", line)
        return None if self._opening_quote.search(masked_line) else masked_line
