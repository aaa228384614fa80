"""The read offset of each followed log, persisted between runs."""

import hashlib
import json
import os
import time
from pathlib import Path

from ..._utils.files import is_existing_path, write_durably

# Length of the prefix whose digest identifies a log.
HEAD_BYTES = 2**16
# Number of stored offsets, which bounds the size of the checkpoint. The oldest is evicted first.
MAX_LOGS = 1000


class Checkpoint:
    """Read offsets, keyed by a digest of each log's first bytes, which survive rotation.

    Attributes
    ----------
    is_new : bool
        Whether this is the first run.
    since : float
        The Unix time at which the first run began.
    archive_since : float
        The modification time before which zeekctl's archives contain no unread flows.
    live_logs : dict
        The length and digest of the first bytes of each log that may still grow, by path.
    finished : dict
        The size and modification time of each file that was read to its end, by path.
    """

    def __init__(self, path: str | os.PathLike | None) -> None:
        self.path = None if path is None else Path(path).expanduser()
        self.is_new, self.since = True, time.time()
        self.archive_since = self.since
        self.live_logs: dict[str, tuple[int, str]] = {}
        self.finished: dict[str, list[int]] = {}
        self._offsets: dict[str, int] = {}  # keyed by the digest of the log's first bytes
        self._saved_json = ""
        if self.path is not None and is_existing_path(self.path):
            self._load_state(self.path)

    def get_offset(self, head: bytes) -> int:
        """Return the read offset of the log that begins with `head`, or of a copy of it."""
        sizes = {min(offset, HEAD_BYTES) for offset in self._offsets.values()}
        return max(
            (self._offsets.get(_compute_digest(head[:size]), 0) for size in sizes), default=0
        )

    def move_offset(self, head: bytes, old_offset: int, new_offset: int) -> None:
        self._offsets.pop(_compute_digest(head[:old_offset]), None)
        self.record_offset(head, new_offset)

    def record_offset(self, head: bytes, offset: int) -> None:
        """Store `offset` for the log that begins with `head`, unless a larger one is stored."""
        digest = _compute_digest(head[:offset])
        self._offsets[digest] = max(offset, self._offsets.get(digest, 0))
        if len(self._offsets) > MAX_LOGS:
            del self._offsets[next(iter(self._offsets))]

    def record_live_log(self, path: Path, head: bytes) -> None:
        self.live_logs[str(path)] = len(head), _compute_digest(head)

    def matches_live_log(self, name: str, head: bytes) -> bool:
        """Return whether a file that begins with `head` is the log recorded at path `name`."""
        length, digest = self.live_logs[name]
        return _compute_digest(head[:length]) == digest

    def save(self) -> None:
        if self.path is None:
            return
        state = {"since": self.since, "offsets": self._offsets, "finished": self.finished}
        state |= {"archive_since": self.archive_since, "live_logs": self.live_logs}
        text = json.dumps(state)
        if text != self._saved_json:
            write_durably({self.path: text.encode()}, mode=0o666)
            self._saved_json = text

    def _load_state(self, path: Path) -> None:
        try:
            state = json.loads(path.read_bytes())
            self.since, self.finished = float(state["since"]), dict(state["finished"])
            self._offsets = {
                digest: int(n_bytes) for digest, n_bytes in dict(state["offsets"]).items()
            }
            # Release 0.2 wrote neither key, and had read the live logs up to its last save.
            self.archive_since = float(state.get("archive_since", path.stat().st_mtime))
            live_logs = dict(state.get("live_logs", {}))
            self.live_logs = {
                name: (int(n_bytes), digest) for name, (n_bytes, digest) in live_logs.items()
            }
        except ValueError, KeyError, TypeError:
            raise ValueError(
                f"{path} is not a bookmark file. Specify another path, or delete it to start over."
            ) from None
        self.is_new = False


def _compute_digest(head: bytes) -> str:
    return hashlib.sha256(head).hexdigest()[:32]
