"""Atomic writes, file ownership, and path queries that raise PermissionError.

``Path.exists``, ``is_file``, ``is_dir``, ``glob`` and ``os.walk`` report an inaccessible path as
missing or empty. Use the functions of this module for paths that the user supplies.
"""

import errno
import glob
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import IO

OWNER_ONLY = 0o600  # file mode: read and write for the owner only
RENAME_TIMEOUT_SECONDS = 10.0  # seconds to retry a rename while a reader has the target open


def get_status(path: Path) -> os.stat_result | None:
    """Return ``path.stat()``, or None if `path` is missing or a broken symbolic link."""
    try:
        return path.stat()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def is_existing_path(path: Path) -> bool:
    return get_status(path) is not None


def is_regular_file(path: Path) -> bool:
    return (status := get_status(path)) is not None and stat.S_ISREG(status.st_mode)


def is_directory(path: Path) -> bool:
    return (status := get_status(path)) is not None and stat.S_ISDIR(status.st_mode)


def list_directory(directory: Path, pattern: str = "*") -> list[Path]:
    """Return the sorted entries that match `pattern`, or none if `directory` is missing."""
    try:
        return sorted(path for path in directory.iterdir() if fnmatch(path.name, pattern))
    except FileNotFoundError, NotADirectoryError:
        return []


def walk_directory(
    root: Path, *, follow_symlinks: bool = True
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Wrap ``os.walk``, raising every error except that of a deleted directory."""

    def raise_unless_missing(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    for parent, directories, files in os.walk(
        root, onerror=raise_unless_missing, followlinks=follow_symlinks
    ):
        if "lost+found" in directories:  # at the root of a file system, and private to root
            directories.remove("lost+found")
        yield parent, directories, files


def copy_permissions(template: os.stat_result | None, path: Path, extra_mode: int = 0) -> None:
    """Give `path` the owner, group and mode of `template`, as far as this process may.

    `extra_mode` is added to the mode. A directory also gets search permission wherever it has read
    permission. Links are skipped, so that root cannot be made to change another file's owner.
    """
    if template is None or os.name != "posix":
        return
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            _set_permissions(descriptor, template, extra_mode)
        finally:
            os.close(descriptor)


def _set_permissions(descriptor: int, template: os.stat_result, extra_mode: int = 0) -> None:
    status, mode = os.fstat(descriptor), template.st_mode & 0o777 | extra_mode
    if stat.S_ISDIR(status.st_mode):
        mode |= (mode & 0o444) >> 2 | status.st_mode & stat.S_ISGID
    elif status.st_nlink > 1:
        return
    for owner_id in (template.st_uid, -1):  # only root may change the owner
        with suppress(OSError):
            os.fchown(descriptor, owner_id, template.st_gid)
            break
    if os.fstat(descriptor).st_gid != template.st_gid:  # another group gets only others' access
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(PermissionError):  # some file systems have no modes
        os.fchmod(descriptor, mode)


@contextmanager
def atomic_write(path: str | os.PathLike, *, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Open a temporary binary file that replaces `path` if the ``with`` block succeeds.

    Parameters
    ----------
    path : str or path-like
        The file to create or replace.
    mode : int, default=0o666
        The permissions of a new file, less the umask. A replaced file keeps its owner, group and
        mode, as far as this process may set them.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory, atomic_write(f"{directory}/alarms.csv") as file:
    ...     file.write(b"id,score"), Path(directory, "alarms.csv").exists()
    (8, False)
    """
    with _open_temporary_file(Path(path), mode, get_status(Path(path))) as file:
        yield file


@contextmanager
def _open_temporary_file(
    path: Path, mode: int, template: os.stat_result | None
) -> Iterator[IO[bytes]]:
    _remove_stale_temporary_files(path)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        temporary_path.unlink(missing_ok=True)  # in a container, every run has the same process id
        with open(
            temporary_path, "xb", opener=partial(os.open, mode=OWNER_ONLY if template else mode)
        ) as file:
            if template and os.name == "posix":
                _set_permissions(file.fileno(), template)
            yield file
        _rename_with_retry(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_durably(
    files: dict[Path, bytes], mode: int = OWNER_ONLY, template: os.stat_result | None = None
) -> None:
    """Replace `files` atomically and in order, after all new contents are synced to disk.

    Each file gets the owner, group and mode of `template`, or else of the file that it replaces.
    With neither, it gets `mode`.
    """
    try:
        with ExitStack() as stack:
            for path, data in reversed(files.items()):  # the stack closes the last one first
                stack.enter_context(
                    _write_synced_file(path, data, mode, template or get_status(path))
                )
    except OSError as error:
        raise OSError(error.errno, error.strerror, str([*files][-1])) from error


@contextmanager
def _write_synced_file(
    path: Path, data: bytes, mode: int, template: os.stat_result | None
) -> Iterator[None]:
    with _open_temporary_file(path, mode, template) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
        yield
    if os.name == "posix":  # Windows cannot open a directory
        directory_descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory_descriptor)
        finally:
            os.close(directory_descriptor)


def _remove_stale_temporary_files(path: Path) -> None:
    """Remove the temporary files of `path` that killed processes left behind."""
    for temporary_path in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        import psutil

        process_id = temporary_path.suffixes[-2][1:]
        if process_id.isdecimal() and not psutil.pid_exists(int(process_id)):
            temporary_path.unlink(missing_ok=True)


def _rename_with_retry(temporary_path: Path, path: Path) -> None:
    """Replace `path`, with retries: Windows denies this while a reader has the file open."""
    deadline = time.monotonic() + RENAME_TIMEOUT_SECONDS
    while True:
        try:
            temporary_path.replace(path)
            return
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
