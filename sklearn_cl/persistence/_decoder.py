"""Decoding of a JSON tree and its arrays into objects. The tree is untrusted input."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..exceptions import ModelFileError
from ._container import Container, MemoryBudget, read_container
from ._handlers import get_handler
from ._migrations import is_removed_class, migrate_state, update_param_snapshot
from ._registry import BIT_GENERATORS, USER_PREFIX, find_class

VALUE_BYTES = 48  # approximate size of a Python number plus the pointer to it
MERSENNE_WORDS = 624  # length of the MT19937 state vector, and so its largest valid position


def read_model(path: Path, trusted: Iterable[Any]) -> tuple[Any, dict[str, Any]]:
    """Return the model and the metadata in a file."""
    trusted_by_name = {
        USER_PREFIX + _get_qualified_name(definition): definition for definition in trusted
    }
    try:
        container = read_container(path)
        if untrusted_names := [
            name for name in container.manifest["trusted"] if name not in trusted_by_name
        ]:
            names = [name.removeprefix(USER_PREFIX)[:100] for name in untrusted_names[:20]]
            raise ValueError(
                f"it references user code: {names}. If you trust the file to use that code, "
                "import it and pass the classes or functions themselves in trusted=[...]"
            )
        model, metadata = Decoder(container, trusted_by_name).decode(container.manifest["tree"])
        return model, dict(metadata)
    except OSError:
        raise
    except ValueError as error:
        raise ModelFileError(f"Cannot load {path}: {error}.") from error
    except MemoryError as error:
        raise ModelFileError(f"Cannot load {path}: there is not enough memory for it.") from error
    except Exception as error:  # a well-formed file can still describe an invalid object
        raise ModelFileError(
            f"Cannot load {path}: it does not describe a valid model ({error!r:.200})."
        ) from error


def _get_qualified_name(definition: Any) -> str:
    if not hasattr(definition, "__qualname__"):
        raise ValueError(f"trusted must contain classes and functions; got {definition!r}.")
    return definition.__qualname__


class Decoder:
    """Inverse of :class:`Encoder`, limited to the memory budget for the file's size."""

    def __init__(self, container: Container, trusted: dict[str, Any]) -> None:
        self._arrays, self._version = dict(container.arrays), container.version
        self._trusted = trusted
        self._budget = MemoryBudget(container.file_size)
        self._memo: list[tuple[Any, int]] = []  # each mutable value and its size in bytes
        self._strings = self._read_string_table() if "text" in self._arrays else np.empty(0, object)

    def decode(self, node: Any) -> Any:
        reserved_before = self._budget.reserved_bytes
        self._budget.reserve(VALUE_BYTES)
        match node:
            case None | bool() | int() | float() | str():
                return node
            case ["float", str(text)]:
                return float(text)
            case ["text", int(index)]:
                return self._strings[index]
            case ["bytes", str(text)]:
                return bytes.fromhex(text)
            case ["tuple", list(items)]:
                return tuple(self.decode(item) for item in items)
            case ["slice", bounds]:
                return slice(*self.decode(bounds))
            case ["scalar", array]:
                return self._decode_array(array)[()]
            case ["name", str(name)]:
                return self._resolve_name(name)
            case ["same", int(index)]:
                value, size = self._memo[index]
                self._budget.reserve(size)  # nested references can expand exponentially
                return value
        value = self._decode_mutable(node)
        self._memo.append((value, self._budget.reserved_bytes - reserved_before))
        return value

    def _decode_mutable(self, node: Any) -> Any:
        match node:
            case ["list", list(items)]:
                return [self.decode(item) for item in items]
            case ["numbers", str(key)]:
                numbers = self._pop_array(key).ravel()
                self._budget.reserve(numbers.size * VALUE_BYTES)
                return numbers.tolist()
            case ["texts", None, str(key)]:
                return self._decode_array(["texts", "O", key]).ravel().tolist()
            case ["dict", list(items)]:
                return {self.decode(key): self.decode(value) for key, value in items}
            case ["generator", state, seed_params]:
                return _build_generator(self.decode(state), *self.decode(seed_params))
            case ["random_state", state]:
                return _build_random_state(self.decode(state))
            case ["object", str(name), state]:
                return self._decode_object(name, state)
        return self._decode_array(node)

    def _decode_object(self, name: str, node: Any) -> Any:
        if is_removed_class(name, self._version):
            return self.decode(node)
        cls, state = self._resolve_name(name), self.decode(node)
        migrate_state(cls, state, self._version)
        value = get_handler(name, cls).deserialize(cls, state, self._budget)
        update_param_snapshot(value, self._version)
        return value

    def _decode_array(self, node: Any) -> np.ndarray:
        match node:
            case ["array", str(key)]:
                return self._pop_array(key)
            case ["transposed", str(key)]:
                return self._pop_array(key).T
            case ["times", str(dtype), str(key)] if np.dtype(dtype).kind in "Mm":
                return self._pop_array(key).view(dtype)
            case ["texts", str(dtype), str(key)] if np.dtype(dtype).kind in "OU":
                indices = self._pop_array(key)
                strings = self._strings[indices]
                self._budget.reserve(indices.size * np.dtype(dtype).itemsize)
                return np.fromiter(strings.flat, dtype, strings.size).reshape(strings.shape)
            case ["items", str(dtype), list(shape), list(items)] if np.dtype(dtype).kind in "OSU":
                self._budget.reserve(len(items) * np.dtype(dtype).itemsize)
                return np.fromiter(map(self.decode, items), dtype, len(items)).reshape(shape)
        raise ValueError("its manifest has a node of an unknown type")

    def _read_string_table(self) -> np.ndarray:
        """Return the file's string table. Index -1 is None."""
        joined = self._pop_array("text").tobytes().decode(errors="surrogatepass")
        lengths = self._pop_array("text_lengths")
        if (lengths < 0).any() or (lengths > len(joined)).any():
            raise ValueError("its string table has an invalid length")
        self._budget.reserve(lengths.size * VALUE_BYTES)
        bounds = pairwise([0, *lengths.cumsum().tolist()])
        return np.array([*(joined[start:end] for start, end in bounds), None], object)

    def _pop_array(self, key: str) -> np.ndarray:
        array = self._arrays.pop(key)
        self._budget.reserve(array.nbytes)
        return array

    def _resolve_name(self, name: str) -> Any:
        return self._trusted[name] if name.startswith(USER_PREFIX) else find_class(name)


def _build_generator(
    state: dict, entropy: Any, spawn_key: tuple, n_spawned: int
) -> np.random.Generator:
    if state["bit_generator"] not in BIT_GENERATORS:
        raise ValueError("it references an unknown bit generator")
    seed_sequence = np.random.SeedSequence(
        entropy, spawn_key=spawn_key, n_children_spawned=n_spawned
    )
    bit_generator = getattr(np.random, state["bit_generator"])(seed_sequence)
    bit_generator.state = state
    return np.random.Generator(bit_generator)


def _build_random_state(state: tuple) -> np.random.RandomState:
    if not isinstance(state, tuple) or not 0 <= state[2] <= MERSENNE_WORDS:  # NumPy does not check
        raise ValueError("it contains an invalid random state")
    rng = np.random.RandomState(0)
    rng.set_state(state)
    return rng
