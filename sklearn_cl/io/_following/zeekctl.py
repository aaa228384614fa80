"""The archive of a Zeek installation that zeekctl manages.

``logs/current`` is a symbolic link to Zeek's working directory in ``spool``. At each rotation,
``conn.log`` moves from there to ``logs/YYYY-MM-DD/conn.HH:MM:SS-HH:MM:SS.log.gz``.
"""

from pathlib import Path

from ..._utils.files import get_status, list_directory

DAY_SECONDS = 86_400
_DATE_PATTERN = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


def find_archive_root(path: Path) -> Path | None:
    """Return ``logs`` if `path` is ``logs/current`` or an entry of it."""
    return next((link.parent for link in (path, path.parent) if link.name == "current"), None)


def list_archives(archive_root: Path, since: float) -> list[Path]:
    """List the files of each dated directory that may have been written at or after `since`."""
    return [
        path
        for directory in list_directory(archive_root, _DATE_PATTERN)
        # A directory's mtime is when its last file was created, before that file was complete.
        if (status := get_status(directory)) and status.st_mtime >= since - DAY_SECONDS
        for path in list_directory(directory, "[!.]*")
    ]
