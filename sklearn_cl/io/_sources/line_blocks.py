"""Split a file, a pipe or an archive member into blocks of complete lines."""

import bz2
import gzip
import lzma
import select
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from dataclasses import dataclass
from typing import Any

from .._limits import MAX_LINE_BYTES, RATIO_EXEMPT_BYTES, check_compression_ratio

# Size of one read, which bounds the text that is parsed at a time.
BLOCK_BYTES = 8 * 2**20
# How long lines from a pipe are buffered before they are yielded as a block.
FLUSH_TIMEOUT_SECONDS = 0.2
# Compression ratio above which blocks are buffered unparsed, as a possible decompression bomb.
_DEFERRAL_RATIO = 50
# Decompressed bytes that may be buffered in that way. gzip reads 128 KiB ahead since Python 3.12,
# so a bomb's ratio is measurable only well past RATIO_EXEMPT_BYTES.
_MAX_DEFERRED_BYTES = 8 * RATIO_EXEMPT_BYTES

_DECOMPRESSORS: dict[bytes, Callable] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # a skippable frame, which pzstd writes first
}
# The errors that decompression and parsing raise on a corrupt file.
READ_ERRORS = (
    EOFError,
    OSError,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
    zlib.error,
    NotImplementedError,
)
# Magic numbers of pcap (either byte order, micro- or nanoseconds) and of pcapng.
_CAPTURE_MAGIC_NUMBERS = tuple(
    map(bytes.fromhex, ["d4c3b2a1", "a1b2c3d4", "4d3cb2a1", "a1b23c4d", "0a0d0d0a"])
)


def open_decompressed(stream: Any) -> Any:
    """Wrap `stream` in the decompressor that its magic number indicates, if any."""
    head = stream.peek(8)
    for magic, open_stream in _DECOMPRESSORS.items():
        if head.startswith(magic):
            return open_stream(stream)
    return stream


@dataclass
class Source:
    """The decompressed byte stream of one table."""

    name: str
    stream: Any
    get_compressed_size: Callable[[], int] | None = None  # compressed bytes consumed
    is_live: bool = False  # reads may block on a writer
    warning_message: str = ""  # emitted when the source is read

    @property
    def is_parquet(self) -> bool:
        return self.stream.peek(4).startswith(b"PAR1")

    @property
    def is_capture(self) -> bool:
        head = self.stream.peek(12)[:12]
        is_text = head.startswith(b"\n") and b"\0" not in head  # pcapng begins with newlines
        return head.startswith(_CAPTURE_MAGIC_NUMBERS) and not is_text

    def iter_blocks(self) -> Iterator[bytes]:
        """Yield blocks of complete lines. The last line of the source may lack its newline.

        A live source yields its buffered lines after FLUSH_TIMEOUT_SECONDS, and then an empty
        block.
        """
        n_bytes, deferred_blocks = 0, []
        for block in self._iter_live_blocks() if self.is_live else self._iter_file_blocks():
            _check_line_lengths(block)
            n_bytes += len(block)
            compressed_bytes = self.get_compressed_size() if self.get_compressed_size else n_bytes
            check_compression_ratio(n_bytes, compressed_bytes)
            # Decompression is much faster than parsing, so defer parsing until a possible bomb has
            # passed or failed the ratio check.
            if _DEFERRAL_RATIO * compressed_bytes < n_bytes <= _MAX_DEFERRED_BYTES:
                deferred_blocks.append(zlib.compress(block, level=1))
                continue
            yield from map(zlib.decompress, deferred_blocks)
            deferred_blocks.clear()
            yield block
        yield from map(zlib.decompress, deferred_blocks)

    def skip_leading_nuls(self) -> None:
        """Skip the NUL bytes that begin a log whose writer kept its offset after a truncation."""
        while (head := self.stream.peek(1)).startswith(b"\0\0"):
            self.stream.read(len(head) - len(head.lstrip(b"\0")))
            if self.get_compressed_size:
                check_compression_ratio(self.stream.tell(), self.get_compressed_size())

    def _iter_file_blocks(self) -> Iterator[bytes]:
        self.skip_leading_nuls()
        block = self.stream.read(BLOCK_BYTES)
        # Lines may end in CR alone, and a JSON array of any size may have no newlines at all.
        terminator, replacement = (b"},", b"},\n") if block.startswith(b"[{") else (b"\r", b"\n")
        has_other_terminator = block.find(b"\n", 0, MAX_LINE_BYTES + 1) < 0
        while block:
            if has_other_terminator:
                block = (block + self._read_until(terminator)).replace(terminator, replacement)
            else:
                block += self.stream.readline(MAX_LINE_BYTES + 1)
            yield block
            if not block.endswith(b"\n"):
                return  # if the file grows now, the next bytes only continue that line
            block = self.stream.read(BLOCK_BYTES)

    def _read_until(self, terminator: bytes) -> bytes:
        line = bytearray()
        while len(line) <= MAX_LINE_BYTES and (byte := self.stream.read(1)):
            line += byte
            if line.endswith(terminator):
                break
        return bytes(line)

    def _iter_live_blocks(self) -> Iterator[bytes]:
        pending = bytearray()
        while received := self.stream.read1(BLOCK_BYTES):
            pending += received
            deadline = time.monotonic() + FLUSH_TIMEOUT_SECONDS
            while received and len(pending) < BLOCK_BYTES and self._wait_for_data(deadline):
                received = self.stream.read1(BLOCK_BYTES)
                pending += received
            if not received:
                break
            is_idle, end = len(pending) < BLOCK_BYTES, pending.rfind(b"\n") + 1
            if end:
                yield bytes(pending[:end])
                del pending[:end]
            if is_idle:
                yield b""
            _check_line_lengths(pending)
        if pending:
            yield bytes(pending if b"\n" in pending else pending.replace(b"\r", b"\n"))

    def _wait_for_data(self, deadline: float) -> bool:
        timeout = deadline - time.monotonic()
        try:
            return timeout > 0 and bool(select.select([self.stream], [], [], timeout)[0])
        except OSError:  # Windows cannot select on a pipe
            return False


def _check_line_lengths(block: bytes | bytearray) -> None:
    start = 0
    while len(block) - start > MAX_LINE_BYTES:
        start = block.rfind(b"\n", start, start + MAX_LINE_BYTES + 1) + 1
        if not start:
            raise ValueError(
                f"a line is longer than the limit of {MAX_LINE_BYTES:,} bytes. "
                "Check that this is a flow file, with one flow on each line."
            )
