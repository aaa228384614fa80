"""Convert a packet capture to flows with NFStream."""

import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ..._utils.extras import import_extra
from .._limits import check_compression_ratio
from .line_blocks import BLOCK_BYTES, Source

# NFStream forks, pins its caller to one core and suppresses Ctrl-C, so it runs in a subprocess.
# With one meter, the order of the flows is the same on every machine.
_NFSTREAM_SCRIPT = """
import sys, nfstream
nfstream.NFStreamer(sys.argv[1], statistical_analysis=True, n_meters=1).to_csv(sys.argv[2])
"""
_TRUNCATION_WARNING = (
    "the capture is truncated or corrupt after byte {:,} of {:,}, so the later packets "
    "are missing. If it was still being written or copied, read it again."
)


@contextmanager
def open_capture_flows(capture: Source) -> Iterator[Source]:
    """Yield a source that contains the capture's flows as NFStream's CSV."""
    if find_spec("nfstream") is None:
        import_extra("nfstream", extra="pcap")
    with TemporaryDirectory() as directory:
        capture_path = _ensure_regular_file(capture, Path(directory))
        csv_path = Path(directory, "flows.csv")
        csv_path.touch()
        command: list = [sys.executable, "-P", "-c", _NFSTREAM_SCRIPT, capture_path, csv_path]
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if process.returncode:
            raise OSError(process.stderr.strip().rpartition("\n")[2])
        if not csv_path.stat().st_size:
            raise ValueError("the capture contains no IP packets. Check how it was recorded.")
        end, size = _find_last_record_end(capture_path), capture_path.stat().st_size
        warning_message = _TRUNCATION_WARNING.format(end, size) if end < size else ""
        with csv_path.open("rb") as file:
            yield Source(capture.name, file, warning_message=warning_message)


def _find_last_record_end(path: Path) -> int:
    """Return the offset after the last complete record. NFStream does not report truncation."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(12)
        if head.startswith(b"\n"):  # pcapng: a block's length includes its header
            byte_order = "<" if head[8:] == b"\x4d\x3c\x2b\x1a" else ">"
            header, end, uncounted_bytes = struct.Struct(f"{byte_order}4xI4x"), 0, 0
        else:  # pcap: a packet's length excludes its header
            byte_order = ">" if head.startswith(b"\xa1") else "<"
            header, end, uncounted_bytes = struct.Struct(f"{byte_order}8xI4x"), 24, 16
        while end + header.size <= size:
            file.seek(end)
            length = uncounted_bytes + header.unpack(file.read(header.size))[0]
            if not header.size <= length <= size - end:
                break
            end += length
    return end


def _ensure_regular_file(capture: Source, directory: Path) -> Path:
    """Return an uncompressed regular file. NFStream treats other paths as network interfaces."""
    path = Path(capture.name).resolve()
    if getattr(capture.stream, "raw", None) and capture.stream.seekable() and path.is_file():
        return path
    with (directory / "packets").open("wb") as copy:
        while copy.write(capture.stream.read(BLOCK_BYTES)):
            if capture.get_compressed_size:
                check_compression_ratio(copy.tell(), capture.get_compressed_size())
    return directory / "packets"
