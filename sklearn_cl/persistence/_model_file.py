"""Locked updates of a model file, with undo and redo."""

from collections.abc import Iterable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ._files import (
    check_is_model,
    create_lock,
    get_lock_path,
    load_with_metadata,
    update_lock_permissions,
    write_model,
)
from ._history import Version, VersionHistory, get_history_directory, get_previous_path


class ModelFile:
    """Locks a model file from load to save, so that updates are serialized and can be undone.

    Use it in a ``with`` block. Readers need no lock: they get the old model or the new one.

    Parameters
    ----------
    path : str or path-like
        The model file, which need not exist yet.
    timeout : float, optional
        Seconds to wait for the lock before raising TimeoutError. By default, no limit.
    keep : int, default=10
        Number of earlier versions that :meth:`save` retains, in a hidden sibling directory.

    Attributes
    ----------
    path, previous : Path
        The model file, and a copy of its previous version.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_cl import BufferedForestClassifier, load, save
    >>> with TemporaryDirectory() as directory:
    ...     save(BufferedForestClassifier().fit([[0], [9]], [0, 1]), f"{directory}/ids.model")
    ...     with ModelFile(f"{directory}/ids.model") as file:
    ...         model, metadata = file.load()
    ...         file.save(model.partial_fit([[8]], [1]), note="one more row")
    ...     [(load(v.path).n_samples_seen_, v.note) for v in file.versions()]
    [(3, 'one more row'), (2, '')]
    """

    def __init__(
        self, path: str | PathLike, timeout: float | None = None, *, keep: int = 10
    ) -> None:
        _check_count("keep", keep, minimum=0)
        self.path = Path(path).resolve()
        self.previous = get_previous_path(self.path)
        self.timeout, self.keep = timeout, keep
        self._lock = create_lock(self.path)

    def __enter__(self) -> Self:
        try:
            self._lock.acquire(timeout=-1 if self.timeout is None else self.timeout)
        except TimeoutError:
            raise TimeoutError(
                f"Another update of {self.path} is running. Try again when it has finished."
            ) from None
        update_lock_permissions(self.path)
        self._has_saved = False
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def load(self, *, trusted: Iterable[Any] = ()) -> tuple[Any, dict[str, Any]]:
        """Return the model and its metadata, as :func:`load_with_metadata` does."""
        self._check_locked()
        return load_with_metadata(self.path, trusted=trusted)

    def save(self, model: Any, *, metadata: dict[str, Any] | None = None, note: str = "") -> None:
        """Save like :func:`save`, and retain the version from before this ``with`` block.

        `note` describes the new version. Versions that were undone are discarded.
        """
        self._check_locked()
        check_is_model(model)
        add_version = partial(
            VersionHistory(self.path).add_version, note=note, keep=self.keep, amend=self._has_saved
        )
        write_model(model, self.path, metadata, add_version)
        self._has_saved = True

    def versions(self) -> list[Version]:
        """Return the current version, then each earlier one that :meth:`undo` can reach."""
        history = VersionHistory(self.path)
        newest_index = min(history.current_index, len(history.entries) - 1)
        return [history.get_version(index) for index in range(newest_index, -1, -1)]

    def undo(self, steps: int = 1) -> Version:
        """Revert the last `steps` updates, and return the version that is now current.

        Each call goes further back. It raises FileNotFoundError if there are too few versions,
        and ModelFileError if that version's copy is corrupt or has been replaced.
        """
        _check_count("steps", steps, minimum=1)
        return self._move_in_history(-steps, "undo")

    def redo(self, steps: int = 1) -> Version:
        """Reapply `steps` updates that were undone, and return the version that is now current."""
        _check_count("steps", steps, minimum=1)
        return self._move_in_history(steps, "redo")

    def _move_in_history(self, steps: int, action: str) -> Version:
        self._check_locked()
        history = VersionHistory(self.path)
        n_earlier, n_later = history.current_index, len(history.entries) - history.current_index - 1
        max_steps = n_earlier if steps < 0 else n_later
        if max_steps <= 0:
            is_other_model = steps < 0 and history.is_previous_from_other_model
            cause = f": {self.previous.name} holds another model" if is_other_model else ""
            raise FileNotFoundError(f"There is nothing to {action} for {self.path}{cause}.")
        if abs(steps) > max_steps:
            raise FileNotFoundError(
                f"Cannot {action} {abs(steps)} updates of {self.path}: the maximum is {max_steps}."
            )
        history.restore_version(history.current_index + steps)
        self._has_saved = False
        return history.get_version(history.current_index)

    def _check_locked(self) -> None:
        if not self._lock.is_locked:
            raise ValueError("The file is not locked. Use: with ModelFile(path) as file: ...")


def files_of(path: str | PathLike) -> set[Path]:
    """Return the full paths of a model file and its auxiliary files, whether they exist or not.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Examples
    --------
    >>> sorted(file.name for file in files_of("ids.model"))
    ['.ids.model.lock', '.ids.model.versions', 'ids.model', 'ids.model.previous']
    """
    path = Path(path).resolve()
    return {path, get_previous_path(path), get_history_directory(path), get_lock_path(path)}


def _check_count(name: str, value: int, minimum: int) -> None:
    if not hasattr(value, "__index__") or value < minimum:
        raise ValueError(f"{name} must be an integer >= {minimum}; got {value!r}.")
