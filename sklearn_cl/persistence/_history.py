"""The version history of a model file, stored in a hidden sibling directory.

The directory holds a copy of each version, named by its SHA-256 digest, and an index of their
order. An update writes a pending index, replaces the model file, and then renames the pending
index. A pending index is valid only if the model file has the digest of its current version. So an
update that is interrupted at any point is either fully applied or not at all, and loses no version.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from .._utils.files import (
    OWNER_ONLY,
    copy_permissions,
    get_status,
    is_existing_path,
    is_regular_file,
    write_durably,
)
from ..exceptions import ModelFileError
from ._container import read_container
from ._decoder import Decoder

INDEX_FILE_NAME = "index.json"
PENDING_INDEX_FILE_NAME = "pending.json"


class Version(NamedTuple):
    """One version of a model file.

    Attributes
    ----------
    path : Path
        A file that holds this version, and that :func:`~sklearn_cl.load` opens.
    time : datetime
        When it was saved.
    note : str
        The description that was passed to :meth:`ModelFile.save`.

    Examples
    --------
    >>> Version(Path("ids.model"), datetime(2024, 5, 7), "learn tuesday.csv").note
    'learn tuesday.csv'
    """

    path: Path
    time: datetime
    note: str


class IndexEntry(NamedTuple):
    """The record of one version in the index file."""

    digest: str
    timestamp: float
    note: str = ""


def get_history_directory(path: Path) -> Path:
    return path.with_name(f".{path.name}.versions")


def get_previous_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.previous")


class VersionHistory:
    """A snapshot of a file's versions, oldest first. Modifying them requires the write lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.directory = get_history_directory(path)
        self.previous_path = get_previous_path(path)
        self.entries: list[IndexEntry] = []
        self.current_index = -1  # len(entries) if the model file is missing
        self._uncopied_sources: dict[str, Path] = {}  # by digest, versions without a stored copy
        self.is_previous_from_other_model = False
        if self._is_pending_index_committed():
            self._read_index(PENDING_INDEX_FILE_NAME)
        elif is_existing_path(self.directory / INDEX_FILE_NAME):
            self._read_index(INDEX_FILE_NAME)
        elif is_regular_file(self.previous_path):  # the only history that release 0.1 kept
            self.is_previous_from_other_model = _has_different_signature(self.previous_path, path)
            if not self.is_previous_from_other_model:
                self._register_version(self.previous_path)
        if is_existing_path(path):
            self._register_version(path)
        else:
            self.entries = self.entries[: self.current_index + 1]
            self.current_index = len(self.entries)

    def get_version(self, index: int) -> Version:
        digest, timestamp, note = self.entries[index]
        path = self.path if index == self.current_index else self._get_copy_path(digest)
        return Version(path, datetime.fromtimestamp(timestamp, UTC).astimezone(), note)

    def add_version(self, data: bytes, note: str, *, keep: int, amend: bool) -> None:
        """Make `data` the current version. With `amend`, it replaces the current one."""
        end = self.current_index if amend else self.current_index + 1
        # A new model at the path of a deleted one does not inherit its versions.
        retained_entries = self.entries[max(end - keep, 0) : end] if self.path.exists() else []
        entry = IndexEntry(_compute_digest(data), datetime.now().timestamp(), note)
        self._commit_update([*retained_entries, entry], len(retained_entries), data)

    def restore_version(self, index: int) -> None:
        """Make the version at `index` the current one, after validating its copy."""
        copy_path = self.get_version(index).path
        try:
            read_container(copy_path)
            data = copy_path.read_bytes()
            if _compute_digest(data) != self.entries[index].digest:
                raise ValueError("it has been replaced by another file")
        except (ValueError, FileNotFoundError) as error:
            cause = error if isinstance(error, ValueError) else "it is missing"
            raise ModelFileError(
                f"Cannot restore the version in {copy_path}: {cause}. {self.path} is unchanged. "
                "Use more steps to skip that version."
            ) from error
        self._commit_update(self.entries, index, data)

    def _commit_update(self, entries: list[IndexEntry], index: int, data: bytes) -> None:
        files = {
            self.directory / name: source.read_bytes()
            for name, source in self._uncopied_sources.items()
        }
        if self.entries:  # save the rollback state, whose pending index or .previous may change
            rollback_index = min(self.current_index, len(self.entries) - 1)
            files[self.directory / INDEX_FILE_NAME] = _encode_index(self.entries, rollback_index)
        files[self.directory / entries[index].digest] = data
        files[self.directory / PENDING_INDEX_FILE_NAME] = _encode_index(entries, index)
        if index and (previous_copy := self._get_copy_path(entries[index - 1].digest)).exists():
            files[self.previous_path] = previous_copy.read_bytes()
        self.directory.mkdir(mode=0o700, exist_ok=True)
        # The history has the model file's permissions. A deleted model gets those of its copy.
        template = get_status(self.path) or get_status(self._get_copy_path(entries[index].digest))
        copy_permissions(template, self.directory, extra_mode=OWNER_ONLY)
        for entry in entries:
            copy_permissions(template, self.directory / entry.digest)
        write_durably(files | {self.path: data}, template=template)
        self.entries, self.current_index, self._uncopied_sources = entries, index, {}

        with suppress(OSError):  # a committed index is valid under either name
            (self.directory / PENDING_INDEX_FILE_NAME).replace(self.directory / INDEX_FILE_NAME)
        referenced_names = {INDEX_FILE_NAME, PENDING_INDEX_FILE_NAME}
        referenced_names.update(entry.digest for entry in self.entries)
        unreferenced_files = [
            file for file in self.directory.iterdir() if file.name not in referenced_names
        ]
        if self.previous_path not in files:
            unreferenced_files.append(self.previous_path)
        for file in unreferenced_files:
            with suppress(OSError):  # the update is committed, and the next one retries
                file.unlink()

    def _get_copy_path(self, digest: str) -> Path:
        return self._uncopied_sources.get(digest, self.directory / digest)

    def _is_pending_index_committed(self) -> bool:
        try:
            index_data = json.loads((self.directory / PENDING_INDEX_FILE_NAME).read_bytes())
            current_entry = IndexEntry(*index_data["versions"][index_data["position"]])
            return current_entry.digest == _compute_digest(self.path.read_bytes())
        except FileNotFoundError, ValueError, LookupError, TypeError:
            return False

    def _read_index(self, file_name: str) -> None:
        try:
            index_data = json.loads((self.directory / file_name).read_bytes())
            self.entries = [IndexEntry(*entry) for entry in index_data["versions"]]
            self.current_index = range(len(self.entries))[index_data["position"]]
            if not all(_is_digest(entry.digest) for entry in self.entries):
                raise ValueError("not a digest")
        except ValueError, LookupError, TypeError:  # corrupt index: only the notes are lost
            copy_paths = [file for file in self.directory.iterdir() if _is_digest(file.name)]
            entries = [IndexEntry(file.name, file.stat().st_mtime) for file in copy_paths]
            self.entries = sorted(entries, key=lambda entry: entry.timestamp)
            self.current_index = len(copy_paths) - 1

    def _register_version(self, file: Path) -> None:
        """Make `file` the current version, adding an entry if its digest is not in the index."""
        digest = _compute_digest(file.read_bytes())
        matches = [i for i, entry in enumerate(self.entries) if entry.digest == digest]
        if matches:
            self.current_index = min(matches, key=lambda i: abs(i - self.current_index))
        else:
            self.entries = [
                *self.entries[: self.current_index + 1],
                IndexEntry(digest, file.stat().st_mtime),
            ]
            self.current_index += 1
        copy_path = self.directory / digest
        if not copy_path.exists() or _compute_digest(copy_path.read_bytes()) != digest:
            self._uncopied_sources[digest] = file


def _encode_index(entries: list[IndexEntry], current_index: int) -> bytes:
    return json.dumps({"position": current_index, "versions": entries}, indent=1).encode()


def _has_different_signature(path: Path, other_path: Path) -> bool:
    try:
        return _read_model_signature(path) != _read_model_signature(other_path)
    except ValueError, FileNotFoundError:
        return (
            False  # a lost model needs its last version, and restore_version rejects a corrupt one
        )


def _read_model_signature(path: Path) -> set[str]:
    """Return the invariants of all versions of a model: estimator classes, seeds, column names."""
    container = read_container(path)
    return set(_iter_signature_items(container.manifest["tree"], Decoder(container, {})))


def _iter_signature_items(node: Any, decoder: Decoder) -> Iterator[str]:
    match node:
        case ["object", str(name), ["dict", items]] if "random_state" in [key for key, _ in items]:
            yield name
            yield from _iter_signature_items(items, decoder)
        case ["random_state", int(seed)]:
            yield f"seed {seed}"
        case ["feature_names_in_", ["items" | "texts", *_] as names]:
            yield repr(decoder.decode(names).tolist())
        case list():
            for child in node:
                yield from _iter_signature_items(child, decoder)


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _is_digest(name: str) -> bool:
    return re.fullmatch("[0-9a-f]{64}", name) is not None
