"""Saving and loading a model file."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from weakref import finalize

from .._utils.files import (
    OWNER_ONLY,
    copy_permissions,
    get_status,
    is_directory,
    is_existing_path,
    is_regular_file,
    write_durably,
)
from ..exceptions import ModelFileError
from ._decoder import read_model
from ._encoder import serialize_model


class _Origin(NamedTuple):
    path: Path
    signature: tuple | None
    metadata: dict[str, Any]


# The source file of each loaded model, by id, so that a save can detect a concurrent update.
_ORIGINS: dict[int, _Origin] = {}


def save(model: Any, path: str | PathLike, *, metadata: dict[str, Any] | None = None) -> None:
    """Write a model to one file. A failed write changes nothing.

    Only its owner can read a new file. A replaced file keeps its owner, group and mode.

    Parameters
    ----------
    model : estimator
        A monitor, learner, detector, pipeline or river adapter, fitted or not.
    path : str or path-like
        The file to create or replace.
    metadata : dict, optional
        Built-in values and arrays to store with the model. By default, a model that is saved to
        the file that it was loaded from keeps that file's metadata.

    Raises
    ------
    ModelFileError
        If a component of the model cannot be restored, or if the model was loaded from `path` and
        that file has been updated since.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_cl import ECBRSClassifier
    >>> with TemporaryDirectory() as directory:
    ...     save(ECBRSClassifier().fit([[0], [9]], ["benign", "worm"]), f"{directory}/ids.model")
    ...     load(f"{directory}/ids.model").classes_.tolist()
    ['benign', 'worm']
    """
    check_is_model(model)
    path = Path(path).resolve()
    with create_lock(path):
        update_lock_permissions(path)
        write_model(model, path, metadata, lambda data: write_durably({path: data}))


def load(path: str | PathLike, *, trusted: Iterable[Any] = ()) -> Any:
    """Read a model, ready to predict or to continue learning. No code from the file is executed.

    Parameters
    ----------
    path : str or path-like
        A file written by :func:`save`.
    trusted : list of classes and functions, optional
        User code that the model references, such as the module class of its backbone.

    Raises
    ------
    ModelFileError
        If the file is not a model, is corrupt, too large or from a newer release, or needs code
        that is not in `trusted`.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_cl import ECBRSClassifier
    >>> with TemporaryDirectory() as directory:
    ...     save(ECBRSClassifier(gamma=0.2), f"{directory}/ids.model")
    ...     load(f"{directory}/ids.model")
    ECBRSClassifier(gamma=0.2)
    """
    return load_with_metadata(path, trusted=trusted)[0]


def load_with_metadata(
    path: str | PathLike, *, trusted: Iterable[Any] = ()
) -> tuple[Any, dict[str, Any]]:
    """Read a model and the metadata that was saved with it.

    Parameters
    ----------
    path : str or path-like
        A file written by :func:`save`.
    trusted : list of classes and functions, optional
        As in :func:`load`.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_cl import ECBRSClassifier
    >>> with TemporaryDirectory() as directory:
    ...     save(ECBRSClassifier(), f"{directory}/ids.model", metadata={"sensor": "dmz"})
    ...     load_with_metadata(f"{directory}/ids.model")
    (ECBRSClassifier(), {'sensor': 'dmz'})
    """
    path = Path(path)
    if not is_regular_file(path):
        raise FileNotFoundError(f"There is no model file at {path}.")
    signature = _get_file_signature(path)
    model, metadata = read_model(path, trusted)
    if _is_estimator(model):
        _ORIGINS[id(model)] = _Origin(path.resolve(), signature, metadata)
        finalize(model, _ORIGINS.pop, id(model), None)
    return model, metadata


def write_model(
    model: Any, path: Path, metadata: dict | None, write: Callable[[bytes], None]
) -> None:
    """Pass the serialized model to `write`, unless that would overwrite a concurrent update."""
    origin = _ORIGINS.get(id(model))
    if origin is None or origin.path != path:
        write(serialize_model(model, dict(metadata or {})))
        return
    if _get_file_signature(path) not in (origin.signature, None):
        raise ModelFileError(
            f"{path} was updated after this model was loaded from it, and saving would overwrite "
            "that update. Save to another path, or reload the model. ModelFile locks the file "
            "from load to save."
        )
    metadata = origin.metadata if metadata is None else dict(metadata)
    write(serialize_model(model, metadata))
    _ORIGINS[id(model)] = _Origin(path, _get_file_signature(path), metadata)


def check_is_model(model: Any) -> None:
    if not _is_estimator(model):
        raise ValueError(f"Expected a model and then a path; got model={model!r:.80}.")


def _is_estimator(model: Any) -> bool:
    return hasattr(model, "get_params") or hasattr(model, "learn_one")


def get_lock_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def create_lock(path: Path) -> Any:
    """Return the write lock of `path`. It is released if the process that holds it exits."""
    from filelock import FileLock  # slow to import, and readers take no lock

    if not is_directory(path.parent):
        raise FileNotFoundError(f"Cannot write {path}: the directory {path.parent} does not exist.")
    if is_existing_path(path) and not is_regular_file(path):
        raise ValueError(f"Cannot write a model to {path}: it is not a file. Choose another path.")
    return FileLock(get_lock_path(path), mode=OWNER_ONLY)


def update_lock_permissions(path: Path) -> None:
    """Give the lock file the permissions of the model at `path`, so that its owner can lock it."""
    copy_permissions(get_status(path), get_lock_path(path), extra_mode=OWNER_ONLY)


def _get_file_signature(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes whenever the file is replaced, or None if there is no file."""
    if (status := get_status(path)) is None:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
