"""One log file, read as it grows."""

import time
from pathlib import Path
from typing import Any

from .._flows import Flows
from .._reader import LineParser
from .._sources.line_blocks import READ_ERRORS, open_decompressed
from .checkpoint import HEAD_BYTES, Checkpoint

# Size of one read, which bounds the chunk that is repeated after a crash.
BLOCK_BYTES = 2 * 2**20
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


class Tail:
    """An open log, and the offset of its first unread line.

    It stays open, so that lines written just before a rotation are read wherever the file goes.
    """

    def __init__(
        self, path: Path, size_and_mtime: list[int], checkpoint: Checkpoint, options: dict[str, Any]
    ) -> None:
        self.path, self.is_compressed = path, path.suffix in COMPRESSED_SUFFIXES
        self.size_and_mtime = size_and_mtime  # as of the last directory scan
        self._parser, self._checkpoint = LineParser(str(path), **options), checkpoint
        self.file = path.open("rb", buffering=-1 if self.is_compressed else 0)
        self._stream = open_decompressed(self.file) if self.is_compressed else self.file
        self.offset, self.last_active, self._head = 0, time.monotonic(), b""

    def resume(self, from_end: bool) -> None:
        """Seek to the checkpoint's offset, or to the end, and parse the header again."""
        self._head = self._read_bytes(0, HEAD_BYTES)
        self.offset = self._checkpoint.get_offset(self._head)
        if from_end and not self.is_compressed:
            start = max(self.path.stat().st_size - BLOCK_BYTES, 0)
            self.advance_offset(
                start + len(_trim_partial_line(self._read_bytes(start, BLOCK_BYTES))) - self.offset
            )
        if self.offset:
            self._parser.resume(_trim_partial_line(self._head[: self.offset]))

    @property
    def consumed_head(self) -> bytes:
        """The first bytes of the log, up to `offset`."""
        return self._head[: self.offset]

    def read_lines(self) -> bytes:
        """Return complete lines from `offset` on, excluding a line that is still being written."""
        lines = self._read_lines_at_offset()
        if lines and (stored_offset := self._checkpoint.get_offset(self._head)) > self.offset:
            self.offset = stored_offset  # these lines were read from a copy
            return self._read_lines_at_offset()
        if not lines:  # reading a copy may have moved the stored offset past this log's end
            self._checkpoint.record_offset(self._head, self.offset)
        return lines

    def _read_lines_at_offset(self) -> bytes:
        if self.is_compressed:  # it cannot grow, and seeking back would decompress it again
            return self._read_bytes(self.offset, BLOCK_BYTES) + self._stream.readline(BLOCK_BYTES)
        head = self._read_bytes(0, HEAD_BYTES)
        if not head.startswith(self._head[: self.offset]):  # it was truncated
            self.offset = 0
        self._head = head
        block = self._read_bytes(self.offset, BLOCK_BYTES)
        if self.offset < HEAD_BYTES:  # it may have grown between the two reads
            self._head = (head[: self.offset] + block)[:HEAD_BYTES]
        # A full block without a newline is malformed. Return it so that reading does not stall.
        return _trim_partial_line(block) or (block if len(block) == BLOCK_BYTES else b"")

    def parse(self, lines: bytes) -> Flows | None:
        # A writer that keeps its offset through a truncation leaves NULs before its next line.
        lines = _trim_partial_line(lines.lstrip(b"\0"))
        return self._parser.parse(lines) if lines else None

    def advance_offset(self, n_bytes: int) -> None:
        self._checkpoint.move_offset(self._head, self.offset, self.offset + n_bytes)
        self.offset, self.last_active = self.offset + n_bytes, time.monotonic()

    def _read_bytes(self, start: int, size: int) -> bytes:
        self._stream.seek(start)
        return self._stream.read(size)


def read_head(path: Path) -> bytes:
    """Return a log's first HEAD_BYTES, decompressed, or b"" if it is missing or corrupt."""
    try:
        with path.open("rb") as file:
            return open_decompressed(file).read(HEAD_BYTES)
    except PermissionError:
        raise
    except READ_ERRORS:
        return b""


def _trim_partial_line(block: bytes) -> bytes:
    return block[: block.rfind(b"\n") + 1]
