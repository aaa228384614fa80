"""Split JSON text into records: JSON Lines, or an array with any indentation."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._limits import MAX_LINE_BYTES
from .chunk import ParsedChunk

_JSON_LINES_START = re.compile(rb'(?m)^\s{0,9}\{ *"')
_INDENTED = re.compile(rb"\A\s*\[\s*(\{|\]|No match|\Z)|(\A|\n)[ \t]*\{\s*\n")
_RECORD_LIST_START = re.compile(
    r'"(records|flows|data|events|results|items|rows)"\s*:\s*\[(?=\s*\{)'
)
# An object that wraps the list of records. If it were a record itself, an IP address would precede
# the list.
_WRAPPER = re.compile(
    rb"\s*\{((?!\d+\.\d+\.\d+\.|\n\{).){0,500}?%b(?!.*\n\{)" % _RECORD_LIST_START.pattern.encode(),
    re.DOTALL,
)
_RECORD_LINE_START = re.compile(r"\n\s*\{")


def is_json(head: bytes) -> bool:
    return bool(_INDENTED.search(head[:1000]) or _JSON_LINES_START.search(head[:1000]))


def choose_splitter(head: bytes) -> LineSplitter | ArraySplitter:
    is_wrapped = bool(_WRAPPER.match(head[: 2**16]))
    if is_wrapped or _INDENTED.search(head[:1000]):
        return ArraySplitter(is_wrapped)
    return LineSplitter()


def _build_record_table(
    texts: pa.Array | list[str], line_numbers: np.ndarray | list[int]
) -> pa.Table:
    return pa.table(
        {"text": pa.array(texts, pa.string()), "line": pa.array(line_numbers, pa.int64())}
    )


class LineSplitter:
    """Splits JSON Lines: one record per line."""

    partial_record = ""

    def __init__(self) -> None:
        self._n_lines = 0

    def split(self, block: bytes, chunk: ParsedChunk) -> pa.Table:
        """Return the text of each record, and its line number."""
        starts = np.flatnonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n")) + 1
        offsets = pa.py_buffer(np.r_[0, starts, len(block)].astype(np.int32))
        lines = pa.StringArray.from_buffers(len(starts) + 1, offsets, pa.py_buffer(block))
        lines = pc.ascii_trim(lines, "\0 \t\r\n,")
        first_line_number, self._n_lines = self._n_lines + 1, self._n_lines + len(lines)
        records = _build_record_table(lines, np.arange(first_line_number, self._n_lines + 1))
        is_empty = pc.equal(lines, "")
        chunk.notes["empty lines"] += is_empty.true_count
        chunk.is_unterminated = not block.endswith(b"\n")
        return records.filter(pc.invert(is_empty)) if is_empty.true_count else records


class ArraySplitter:
    """Splits concatenated records, skipping the brackets and commas between them."""

    def __init__(self, is_wrapped: bool) -> None:
        self.partial_record = ""  # the buffered lines of an incomplete record
        self._n_lines = 0
        self._is_wrapped = is_wrapped
        self._is_in_record_list = not is_wrapped

    def split(self, block: bytes, chunk: ParsedChunk) -> pa.Table:
        """Return the text of each record, and the number of its first line."""
        text, self.partial_record = self.partial_record + block.decode(), ""
        decode, end_of_text = json.JSONDecoder(strict=False).raw_decode, len(text.rstrip())
        texts: list[str] = []
        line_numbers: list[int] = []
        counted_offset = offset = 0
        while (start := self._find_next_record(text, offset)) >= 0:
            self._n_lines += text.count("\n", counted_offset, start)
            counted_offset = start
            try:
                offset = decode(text, start)[1]
            except (ValueError, RecursionError) as error:
                is_incomplete = (
                    getattr(error, "pos", 0) >= end_of_text or text.find("\n", start) < 0
                )
                if is_incomplete and len(text) - start < MAX_LINE_BYTES:
                    self.partial_record = text[start:]
                    return _build_record_table(texts, line_numbers)
                chunk.record_malformed_line(
                    self._n_lines + 1, "does not begin a complete JSON object"
                )
                next_record = _RECORD_LINE_START.search(text, start)
                offset = next_record.start() if next_record else len(text)
            else:
                texts.append(text[start:offset].replace("\n", " "))
                line_numbers.append(self._n_lines + 1)
        self._n_lines += text.count("\n", counted_offset)
        return _build_record_table(texts, line_numbers)

    def _find_next_record(self, text: str, offset: int) -> int:
        """Return the offset of the next record, or -1, skipping a wrapper's metadata."""
        start = text.find("{", offset)
        if self._is_wrapped and "]" in text[offset : start if start >= 0 else None]:
            self._is_in_record_list = False
        if self._is_in_record_list:
            return start
        list_start = _RECORD_LIST_START.search(text, offset)
        self._is_in_record_list = bool(list_start)
        return text.find("{", list_start.end()) if list_start else -1
