"""Open paths as sources: files, directories, pipes, archives and packet captures."""

import csv
import io
import os
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..._utils.files import is_directory, is_existing_path, is_regular_file, walk_directory
from ..._utils.formatting import get_natural_sort_key
from ...exceptions import AmbiguousInputError, NotFlowsError
from .._formats import GENERIC_TABLE
from .._limits import check_compression_ratio
from .capture import open_capture_flows
from .line_blocks import READ_ERRORS, Source, open_decompressed
from .selection import (
    detect_file_format,
    find_non_flow_logs,
    format_skipped_files,
    select_flow_files,
    warn_skipped_files,
)

Paths = str | os.PathLike | Iterable[str | os.PathLike]

STDIN = "-"


def list_flow_files(paths: Paths) -> list[str]:
    """List the files that :func:`read_flows` would read, in its order.

    Parameters
    ----------
    paths : path or list of paths
        Files, directories, or ``"-"`` for standard input. A directory is searched recursively for
        files that contain flows, in natural order (``day2`` before ``day10``), with rotated logs
        before the current one. A warning names the files that are skipped.

    Returns
    -------
    list of str
        The paths of the files.

    Examples
    --------
    >>> list_flow_files("-")
    ['-']
    """
    path_list = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not path_list or not all(isinstance(path, str | os.PathLike) and path for path in path_list):
        raise ValueError("paths must be the path of a flow file or directory, or a list of paths.")
    files = []
    for name in (os.fspath(path) for path in path_list):
        path = Path(name).expanduser()
        if name == STDIN:
            files.append(name)
        elif is_directory(path):
            files += _list_directory_flow_files(path)
        elif is_existing_path(path):
            files.append(str(path))
        else:
            raise FileNotFoundError(f"There is no file or directory {name}. Check the path.")
    return _exclude_non_flow_logs(files) if len(path_list) > 1 else files


def is_rereadable(name: str) -> bool:
    return name != STDIN and Path(name).is_file()


def open_tables(files: list[str]) -> Iterator[Source]:
    """Open each file, pipe or archive member in turn. A capture is converted to a flow table."""
    for file in files:
        with prefix_errors(file):
            for source in _open_sources(file):
                opened = open_capture_flows(source) if source.is_capture else nullcontext(source)
                with opened as table:
                    yield table


@contextmanager
def prefix_errors(name: str) -> Iterator[None]:
    """Prefix ValueError messages with `name`, and convert read errors to ValueError."""
    try:
        yield
    except FileNotFoundError, PermissionError, MemoryError:
        raise
    except (*READ_ERRORS, pa.ArrowException, UnicodeError, csv.Error) as error:
        raise ValueError(
            f"{name}: it is damaged or truncated ({str(error)[:100]!r}). Copy or export it again."
        ) from None
    except ValueError as error:
        preserved_types = (NotFlowsError, AmbiguousInputError)
        error_type = next((cls for cls in preserved_types if isinstance(error, cls)), ValueError)
        raise error_type(f"{name}: {error}") from None


def _open_sources(name: str) -> Iterator[Source]:
    with nullcontext(sys.stdin.buffer) if name == STDIN else Path(name).open("rb") as opened:
        file: Any = opened if hasattr(opened, "peek") else io.BufferedReader(opened)
        name = "standard input" if name == STDIN else name
        if file.peek(4).startswith(b"PK\x03\x04"):
            yield from _open_zip_members(name, file)
        elif file.seekable():
            yield Source(name, open_decompressed(file), file.tell)
        else:
            stream = open_decompressed(file)
            yield Source(name, stream, is_live=stream is file)


def _open_zip_members(name: str, file: Any) -> Iterator[Source]:
    if not file.seekable():
        raise ValueError("a zip archive cannot be read from a pipe. Pass its path.")
    with zipfile.ZipFile(file) as archive:
        members = {member.filename: member for member in archive.infolist() if not member.is_dir()}
        size = file.seek(0, os.SEEK_END)
        check_compression_ratio(sum(member.file_size for member in members.values()), size)
        if any(member.flag_bits & 1 for member in members.values()):
            raise ValueError("the archive is password-protected. Extract it first.")

        def open_member(member: str) -> Iterator[Source]:
            with archive.open(members[member]) as stream:
                yield Source(f"{name}/{member}", open_decompressed(stream), lambda: size)

        selected, skipped = select_flow_files(members, open_member)
        if not selected or "[Content_Types].xml" in members:
            raise NotFlowsError(
                "the archive contains no flow files. If it is a spreadsheet, save it as CSV."
            )
        warn_skipped_files(skipped, f" of {name}")
        for member in selected:
            yield from open_member(member)


def _list_directory_flow_files(directory: Path) -> list[str]:
    candidates, skipped, visited = [], {}, {directory.resolve()}
    for parent, subdirectories, files in walk_directory(directory):
        subdirectories.sort(key=get_natural_sort_key)
        # Of two paths to the same file, prefer the one that is not a symlink.
        for path in sorted(
            (Path(parent, name) for name in subdirectories + files), key=Path.is_symlink
        ):
            name, target = str(path.relative_to(directory)), Path(os.path.realpath(path))
            if not (is_regular_file(path) or is_directory(path)):
                skipped[name] = "a broken link, or not a regular file"
            elif target in visited:
                skipped[name] = "a link to a path that is already listed"
            elif path.is_file():
                candidates.append(name)
            elif path.name.startswith("."):
                skipped[name] = "hidden"
            visited.add(target)
            if name in skipped and path.name in subdirectories:
                subdirectories.remove(path.name)
    selected, unselected = select_flow_files(
        candidates, lambda name: _open_sources(str(directory / name))
    )
    if not selected:
        reasons = (
            f" It contains {format_skipped_files(skipped | unselected)}."
            if skipped or unselected
            else ""
        )
        raise FileNotFoundError(
            f"The directory {directory} contains no flow files.{reasons} Check the path."
        )
    warn_skipped_files(skipped | unselected, f" of {directory}")
    return [str(directory / name) for name in selected]


def _exclude_non_flow_logs(files: list[str]) -> list[str]:
    """Drop a sensor's non-flow logs, so that ``logs/*`` is equivalent to the directory."""
    formats = {
        name: detect_file_format(_open_sources(name)) or GENERIC_TABLE
        for name in filter(is_rereadable, files)
    }
    skipped = find_non_flow_logs(formats)
    if skipped.keys() >= set(files):
        return files  # reading them raises the specific error
    warn_skipped_files(skipped, "")
    return [name for name in files if name not in skipped]
