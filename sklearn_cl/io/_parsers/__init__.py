"""Parse blocks of lines into table chunks. The content determines which parser is used."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress

from ...exceptions import NotFlowsError
from .._formats.format import Layout
from .._limits import MAX_LINE_BYTES
from .chunk import ParsedChunk
from .delimited import DelimitedParser
from .json_rows import JsonParser
from .json_splitters import is_json
from .layout import SAMPLE_LINES, find_layout

Parser = DelimitedParser | JsonParser


class TextParser:
    """Parses blocks of complete lines, buffering them until the layout can be detected.

    `select_numeric_columns` returns the columns of a header that may be parsed directly as numbers,
    which is faster than parsing them as text first. With `allow_short_rows`, a line with too few
    fields is padded instead of skipped.
    """

    def __init__(
        self,
        select_numeric_columns: Callable[[list[str]], set[str]] = lambda names: set(),
        allow_short_rows: bool = False,
    ) -> None:
        self._select_numeric_columns = select_numeric_columns
        self._allow_short_rows = allow_short_rows
        self._parser: Parser | None = None
        self._pending_bytes = b""

    def parse(self, block: bytes) -> Iterator[ParsedChunk]:
        if self._parser is None:
            self._pending_bytes = (self._pending_bytes + block).lstrip(b"\0").removeprefix(BOM_UTF8)
            self._parser = self._try_create_parser(self._pending_bytes)
            if self._parser is None:
                return
            block, self._pending_bytes = self._pending_bytes, b""
        yield from self._parser.parse(block)

    def close(self) -> Iterator[ParsedChunk]:
        if self._parser is None:
            self._parser = self.create_parser(self._pending_bytes)
            yield from self._parser.parse(self._pending_bytes)
        yield from self._parser.close()

    def create_parser(self, head: bytes) -> Parser:
        if is_json(head):
            return JsonParser(head)
        layout = find_layout(head)
        return DelimitedParser(
            layout, self._select_numeric_columns(layout.names), self._allow_short_rows
        )

    def _try_create_parser(self, head: bytes) -> Parser | None:
        """Return None if more input is needed, as when a live source has sent only its header."""
        if len(head) > MAX_LINE_BYTES or head.count(b"\n") > SAMPLE_LINES:
            return self.create_parser(head)
        with suppress(NotFlowsError):
            parser = self.create_parser(head)
            if isinstance(parser, JsonParser) or _has_rows(head, parser.layout):
                return parser
        return None


def _has_rows(head: bytes, layout: Layout) -> bool:
    body_lines = head.splitlines()[layout.first_line :]
    return any(line.strip() and not line.startswith(layout.comment.encode()) for line in body_lines)
