"""Follow live logs through growth, rotation and truncation."""

import os
import re
import stat
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._utils.files import (
    get_status,
    is_directory,
    is_existing_path,
    is_regular_file,
    list_directory,
    walk_directory,
)
from ...exceptions import NoRowsError, NotFlowsError, SkippedInputWarning
from .._flows import Flows
from .._reader import LineParser, iter_flows
from .._sources.line_blocks import READ_ERRORS
from .checkpoint import Checkpoint
from .tail import COMPRESSED_SUFFIXES, Tail, read_head
from .zeekctl import DAY_SECONDS, find_archive_root, list_archives

# Minimum sleep between polls when no file has new lines.
POLL_INTERVAL_SECONDS = 0.2
# How long an idle file stays open, in case its writer appends to it after a rotation.
IDLE_TIMEOUT_SECONDS = 300
# Bounds the file descriptors in use. Further files wait until one is closed.
MAX_OPEN_FILES = 64
# How far file modification times may lag the system clock.
MTIME_TOLERANCE_SECONDS = 0.02
_UNREADABLE_FILE_ERRORS = (ValueError, *READ_ERRORS)
_ROTATION_NUMBER = re.compile(r"[._-]\d")  # a counter or a date in a file name

Inode = tuple[int, int]


def follow_flows(
    path: str | os.PathLike,
    *,
    bookmark: str | os.PathLike | None = None,
    from_end: bool = False,
    wait: bool = True,
    until: Callable[[], bool] = lambda: False,
    **options: Any,
) -> Iterator[Flows]:
    """Yield the flows of a live log as they are written.

    Each line is read once, even if its file is renamed, copied and truncated, or compressed.
    Copies that were compressed or rotated before the first run are not read. For zeekctl's
    ``logs/current``, the archives in ``logs/YYYY-MM-DD`` are such copies. A warning names a log
    that was rotated between two runs if no copy of it is found.

    Parameters
    ----------
    path : path
        A log with one flow on each line, a directory of such logs, or ``"-"`` for standard input.
    bookmark : path, optional
        A checkpoint file for the read offsets, from which the next run resumes. It is updated when
        the next chunk is requested, so a crash repeats one chunk at most and loses none.
    from_end : bool, default=False
        Whether the first run skips the existing lines.
    wait : bool, default=True
        Whether to wait for more lines, or stop after the last.
    until : callable, optional
        Called several times a second. Files are followed until it returns True.
    **options : dict
        The options of :func:`read_flows`.

    Yields
    ------
    Flows
        The new rows of one file.

    Raises
    ------
    PermissionError
        If a log or a directory cannot be read, at the start or later.

    Examples
    --------
    >>> import tempfile
    >>> directory = tempfile.TemporaryDirectory()
    >>> log, bookmark = Path(directory.name, "flows.csv"), Path(directory.name, "bookmark")
    >>> for text in ["bytes,packets\\n60,1\\n", "bytes,packets\\n60,1\\n420,5\\n9"]:
    ...     _ = log.write_text(text)
    ...     print([f.X["bytes"].tolist() for f in follow_flows(log, bookmark=bookmark, wait=False)])
    [[60.0]]
    [[420.0]]
    >>> directory.cleanup()
    """
    root = Path(path).expanduser().absolute()
    if path == "-" or (root.exists() and not (root.is_file() or root.is_dir())):  # a pipe
        with suppress(NoRowsError):
            yield from iter_flows(path, **options)
        return
    LineParser(str(path), **options)  # validates the options once, not for each file
    follower = _Follower(root, Checkpoint(bookmark), options)
    try:
        follower.start(from_end)
        while not until():
            start_time, was_idle = time.monotonic(), True
            for flows in follower.read_new_flows():
                was_idle = False
                if flows is not None and len(flows):
                    yield flows
            if was_idle:
                follower.prune_checkpoint()
            follower.checkpoint.save()
            if was_idle and not wait:
                return
            if was_idle:  # scanning a large directory must not saturate a core
                time.sleep(max(POLL_INTERVAL_SECONDS, time.monotonic() - start_time))
    finally:
        follower.close()


class _Follower:
    """Tracks the files below one path, and their offsets in the checkpoint."""

    def __init__(self, root: Path, checkpoint: Checkpoint, options: dict[str, Any]) -> None:
        self.root, self.checkpoint, self.options = root, checkpoint, options
        self.tails: dict[Inode, Tail] = {}
        self.non_flow_paths: set[Path] = set()
        self.archive_root = find_archive_root(root)
        self.reported_log_types: set[str] = set()  # zeekctl's logs without flows, such as dns

    def start(self, from_end: bool) -> None:
        if self.checkpoint.is_new and not is_existing_path(self.root):
            raise FileNotFoundError(f"There is no file or directory {self.root}. Check the path.")
        if self.checkpoint.is_new and from_end:
            while self._open_changed_files(from_end=True):
                self._finish_files(*self.tails)
        self._report_missing_logs()
        self._open_changed_files()  # a PermissionError must not count as the first run
        self.checkpoint.save()

    def read_new_flows(self) -> Iterator[Flows | None]:
        """Yield once for each file that has new lines, then advance its checkpointed offset."""
        self._open_changed_files()
        for inode, tail in list(self.tails.items()):
            try:
                lines = tail.read_lines()
                flows = tail.parse(lines)
            except _UNREADABLE_FILE_ERRORS as error:
                self._handle_read_error(tail.path, error)
                self._finish_files(inode)
                continue
            if lines:
                yield flows
                tail.advance_offset(len(lines))
                self._record_live_log(tail)
                self.checkpoint.save()
                if self._is_zeekctl_archive(tail.path):
                    return  # host context needs this archive's remaining flows before later ones
            elif self._should_close(tail):
                self._finish_files(inode)
                yield None  # another file may be waiting for a free slot

    def close(self) -> None:
        for tail in self.tails.values():
            tail.file.close()

    def prune_checkpoint(self) -> None:
        """Drop the state that is obsolete once every file has been read to its end."""
        checkpoint = self.checkpoint
        for name in [name for name in checkpoint.live_logs if not is_existing_path(Path(name))]:
            del checkpoint.live_logs[name]
        start_of_yesterday = (time.time() // DAY_SECONDS - 1) * DAY_SECONDS
        checkpoint.archive_since = max(checkpoint.archive_since, start_of_yesterday)

    def _record_live_log(self, tail: Tail) -> None:
        is_rotated = tail.path != self.root and _ROTATION_NUMBER.search(tail.path.name)
        if tail.offset and not (is_rotated or tail.is_compressed):
            self.checkpoint.record_live_log(tail.path, tail.consumed_head)

    def _report_missing_logs(self) -> None:
        """Warn about each log of the last run whose content is in none of the followed files."""
        files, checkpoint = self._list_files(), self.checkpoint
        newest_first = sorted(files, key=lambda path: -files[path].st_mtime_ns)
        for name in list(checkpoint.live_logs):
            heads = map(read_head, [Path(name), *newest_first])
            if not any(checkpoint.matches_live_log(name, head) for head in heads):
                del checkpoint.live_logs[name]
                warnings.warn(
                    f"{name} was rotated or deleted after the last run, and no copy of it was "
                    "found. Any flows written between that run and the last rotation are unread. "
                    "Score the rotated files, or follow a directory that contains them.",
                    SkippedInputWarning,
                    stacklevel=1,
                )

    def _is_zeekctl_archive(self, path: Path) -> bool:
        return path.parent.parent == self.archive_root and path.parent.name != "current"

    def _should_close(self, tail: Tail) -> bool:
        is_idle = time.monotonic() - tail.last_active > IDLE_TIMEOUT_SECONDS
        return tail.is_compressed or is_idle or len(self.tails) >= MAX_OPEN_FILES

    def _finish_files(self, *inodes: Inode) -> None:
        for inode in inodes:
            tail = self.tails.pop(inode)
            self.checkpoint.finished[str(tail.path)] = tail.size_and_mtime
            tail.file.close()

    def _open_changed_files(self, from_end: bool = False) -> bool:
        """Open the files that may have unread lines, oldest first. Return whether any opened."""
        files, finished = self._list_files(), self.checkpoint.finished
        n_open_before = len(self.tails)
        for name in finished.keys() - map(str, files):
            del finished[name]
        self.non_flow_paths &= files.keys()
        for path, status in sorted(files.items(), key=lambda item: item[1].st_mtime_ns):
            inode = status.st_dev, status.st_ino
            size_and_mtime = [status.st_size, status.st_mtime_ns]
            if inode in self.tails:
                self.tails[inode].path, self.tails[inode].size_and_mtime = path, size_and_mtime
            elif finished.get(str(path)) != size_and_mtime and self._should_follow(path, status):
                self._open_tail(path, inode, size_and_mtime, from_end)
        return len(self.tails) > n_open_before

    def _should_follow(self, path: Path, status: os.stat_result) -> bool:
        if not status.st_size or path in self.non_flow_paths or len(self.tails) >= MAX_OPEN_FILES:
            return False
        if self._is_zeekctl_archive(path):
            return status.st_mtime >= self.checkpoint.archive_since - MTIME_TOLERANCE_SECONDS
        is_archive = path != self.root and (
            path.suffix in COMPRESSED_SUFFIXES or not self.root.is_dir()
        )
        return not is_archive or status.st_mtime >= self.checkpoint.since - MTIME_TOLERANCE_SECONDS

    def _open_tail(
        self, path: Path, inode: Inode, size_and_mtime: list[int], from_end: bool
    ) -> None:
        try:
            self.tails[inode] = Tail(path, size_and_mtime, self.checkpoint, self.options)
            self.tails[inode].resume(from_end)
            self._record_live_log(self.tails[inode])
        except _UNREADABLE_FILE_ERRORS as error:
            if inode in self.tails:
                self._finish_files(inode)
            self.checkpoint.finished[str(path)] = size_and_mtime
            self._handle_read_error(path, error)

    def _handle_read_error(self, path: Path, error: Exception) -> None:
        """Skip a file until it changes, or permanently if it contains no flows."""
        if isinstance(error, EOFError | FileNotFoundError):  # it is being compressed or rotated
            return
        if path == self.root or isinstance(error, PermissionError):
            raise error
        if isinstance(error, ValueError):
            self.non_flow_paths.add(path)
            self.checkpoint.live_logs.pop(str(path), None)
        if isinstance(error, NotFlowsError) and self._is_zeekctl_archive(path):
            log_type = path.name.partition(".")[0]
            if log_type in self.reported_log_types:
                return
            self.reported_log_types.add(log_type)
        warnings.warn(f"Not following {path}: {error}", SkippedInputWarning, stacklevel=1)

    def _list_files(self) -> dict[Path, os.stat_result]:
        archives = []
        if self.archive_root:
            archives = list_archives(self.archive_root, self.checkpoint.archive_since)
        # zeekctl's symlink dangles briefly while Zeek restarts.
        if self.root.name == "current" and not is_regular_file(self.root):
            paths = _list_files_recursively(self.root) + archives
        elif is_directory(self.root):
            paths = _list_files_recursively(self.root)
        else:  # the log and its rotated copies: eve.json.1, eve-20240301.json.gz
            stem, suffix = re.escape(self.root.stem), re.escape(self.root.suffix)
            rotated_pattern = re.compile(rf"{stem}({suffix}[.-]\d.*|[.-]\d.*{suffix}(\.\w+)?)")
            siblings = list_directory(self.root.parent) + archives
            paths = [
                self.root,
                *(path for path in siblings if rotated_pattern.fullmatch(path.name)),
            ]
        statuses = ((path, get_status(path)) for path in paths)
        return {
            path: status for path, status in statuses if status and stat.S_ISREG(status.st_mode)
        }


def _list_files_recursively(root: Path) -> list[Path]:
    """List non-hidden files recursively. Follow symlinks, since Zeek's ``current`` is one."""
    paths, visited = [], set()
    for directory, subdirectories, names in walk_directory(root):
        if (real_path := os.path.realpath(directory)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        paths += [Path(directory, name) for name in names if not name.startswith(".")]
    return paths
