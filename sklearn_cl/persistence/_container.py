"""The container format: a safetensors file with arrays, a JSON manifest and a checksum."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load as deserialize_tensors
from safetensors.numpy import save as serialize_tensors

from . import _migrations

MAX_BYTES = 4 * 2**30  # bounds the file size and the decoded size, and so the memory of a load
MAX_JSON_BYTES = 16 * 2**20  # bounds the header and the manifest, which are parsed as a whole
VERSION_KEY = "sklearn_cl_format"


class Container(NamedTuple):
    """The parsed contents of a model file."""

    manifest: dict[str, Any]
    arrays: dict[str, np.ndarray]
    version: int
    file_size: int


class MemoryBudget:
    """The limit on the memory that decoding a file may use. Reserve bytes before allocating."""

    def __init__(self, file_size: int) -> None:
        self.limit = min(MAX_BYTES, 256 * 2**20 + 8 * file_size)
        self.reserved_bytes = 0

    def reserve(self, n_bytes: int) -> None:
        self.reserved_bytes += max(n_bytes, 0)
        _check_size("its decoded size", self.reserved_bytes, self.limit)


def pack_container(manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> bytes:
    """Return the bytes of a model file."""
    manifest_json = json.dumps(manifest, separators=(",", ":"), allow_nan=False).encode()
    _check_size("its manifest", len(manifest_json), MAX_JSON_BYTES)
    tensors = {**arrays, "manifest": np.frombuffer(manifest_json, np.uint8)}
    tensors["sha256"] = _compute_checksum(tensors)
    data = serialize_tensors(tensors, metadata={VERSION_KEY: str(_migrations.VERSION)})
    _check_size("its header", _parse_header_size(data), MAX_JSON_BYTES)
    _check_size("the file", len(data), MAX_BYTES)
    return data


def read_container(path: Path) -> Container:
    """Parse a model file, and validate its file type, format version, size and checksum."""
    data = _read_file_bytes(path)
    try:
        header = json.loads(data[8 : 8 + _parse_header_size(data)])
        version = int(header["__metadata__"][VERSION_KEY])
        tensors = deserialize_tensors(data) if version <= _migrations.VERSION else {}
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"it is truncated or corrupt ({error!r:.200}). Restore a backup"
        ) from error
    if version > _migrations.VERSION:
        raise ValueError(
            f"it has format {version}, and this release reads up to {_migrations.VERSION}. "
            "Upgrade sklearn_cl"
        )
    checksum = tensors.pop("sha256", np.empty(0))
    if version < 1 or not np.array_equal(checksum, _compute_checksum(tensors)):
        raise ValueError("it is corrupt: its checksum does not match. Restore a backup")
    manifest_json = tensors.pop("manifest")
    _check_size("its manifest", manifest_json.nbytes, MAX_JSON_BYTES)
    return Container(json.loads(manifest_json.tobytes()), tensors, version, len(data))


def _read_file_bytes(path: Path) -> bytes:
    """Read the file through one descriptor, so that a concurrent update cannot mix versions."""
    with path.open("rb") as file:
        prefix = file.read(64)
        if VERSION_KEY.encode() not in prefix:  # safetensors puts the metadata first
            raise ValueError(
                f"it is {'not a model file' if prefix else 'empty'}. "
                "Pass a file written by sklearn_cl.save or by sklearn-cl learn"
            )
        _check_size("the file", os.fstat(file.fileno()).st_size, MAX_BYTES)
        _check_size("its header", _parse_header_size(prefix), MAX_JSON_BYTES)
        file.seek(0)
        return file.read()


def _parse_header_size(data: bytes) -> int:
    return int.from_bytes(data[:8], "little")


def _compute_checksum(tensors: dict[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)


def _check_size(subject: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(
            f"{subject} is {size / 2**20:,.0f} MiB or more, "
            f"over the limit of {limit // 2**20:,} MiB"
        )
