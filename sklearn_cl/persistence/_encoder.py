"""Encoding of objects as a JSON tree and the arrays that it references.

The manifest's "tree" is the node of the tuple (model, metadata), and its "trusted" lists the
names of user code. A node is a JSON null, boolean, number or string, or a list with a type tag:

["tuple", nodes], ["list", nodes], ["dict", pairs of nodes]
["float", "nan"], ["bytes", hex], ["slice", node]
["array", key], ["transposed", key]    a tensor, as a row-major or column-major array
["numbers", key]                       a tensor, as a list
["times", dtype, key], ["items", dtype, shape, nodes]    an array of times, or of other values
["text", n], ["texts", dtype, key]     string n; an array of strings, or a list if dtype is null
["scalar", node]                       a NumPy scalar, from a 0-dimensional array
["generator", state, seeds], ["random_state", state]
["name", name], ["object", name, state]    a class or function; an instance
["same", n]    a reference to list, dict, array, generator or object n, from 0 in post-order

The string table is concatenated in the tensor "text", as UTF-8, and "text_lengths" holds each
length in characters. A name is ``sklearn_cl.Class``, ``user.Class``, or a library's public path.
"""

import math
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from ..exceptions import ModelFileError
from . import _migrations
from ._container import Container, pack_container
from ._decoder import Decoder
from ._handlers import get_handler
from ._registry import BIT_GENERATORS, USER_PREFIX, get_saved_name

# Strings and homogeneous lists of at least this length are stored as tensors, because the size of
# the manifest is limited.
MIN_TENSOR_LENGTH = 64


def serialize_model(model: Any, metadata: dict[str, Any]) -> bytes:
    """Return the bytes of a model file, after verifying that they decode."""
    encoder = Encoder()
    try:
        tree = encoder.encode((model, metadata))
        arrays = encoder.arrays | encoder.build_string_table()
        manifest = {"trusted": sorted(encoder.trusted), "tree": tree}
        data = pack_container(manifest, arrays)
        container = Container(manifest, arrays, _migrations.VERSION, len(data))
        Decoder(container, encoder.trusted).decode(tree)
    except RecursionError:
        raise ModelFileError("Cannot save this model: it contains a reference cycle.") from None
    except (ValueError, TypeError) as error:
        location = f" (at {'.'.join(encoder.attribute_path)})" if encoder.attribute_path else ""
        raise ModelFileError(
            f"Cannot save this model: {error}{location}. Change that component, or use "
            "joblib.dump, whose files are unsafe to share and may not load after an upgrade."
        ) from error
    return data


class Encoder:
    """Encodes values as nodes: JSON scalars, or lists that start with a type tag.

    Attributes
    ----------
    arrays : dict
        The arrays that the nodes reference, by key.
    trusted : dict
        The user-defined classes and functions that the nodes reference, by saved name.
    """

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.trusted: dict[str, Any] = {}
        self.attribute_path: list[str] = []  # after an error, the keys that lead to its cause
        self._string_indices: dict[str, int] = {}
        self._memo: dict[int, tuple[int, Any]] = {}  # the reference prevents reuse of the id

    def encode(self, value: Any) -> Any:
        if type(value) is str and len(value) >= MIN_TENSOR_LENGTH:
            return ["text", self._intern_string(value)]
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else ["float", str(value)]
        if type(value) is bytes:
            return ["bytes", value.hex()]
        if type(value) is tuple:
            return ["tuple", [self.encode(item) for item in value]]
        if type(value) is slice:
            return ["slice", self.encode((value.start, value.stop, value.step))]
        if isinstance(value, np.generic):
            return ["scalar", self._encode_array(np.asarray(value))]
        if isinstance(value, type | FunctionType | BuiltinFunctionType | np.ufunc):
            return ["name", self._register_name(value)]
        if id(value) in self._memo:
            return ["same", self._memo[id(value)][0]]
        node = self._encode_mutable(value)
        self._memo[id(value)] = len(self._memo), value
        return node

    def build_string_table(self) -> dict[str, np.ndarray]:
        """Return the string table as tensors: the concatenated strings and their lengths."""
        joined = "".join(self._string_indices).encode(errors="surrogatepass")
        lengths = np.array([len(text) for text in self._string_indices], np.int64)
        return {"text": np.frombuffer(joined, np.uint8), "text_lengths": lengths}

    def _encode_mutable(self, value: Any) -> list:
        if type(value) is list:
            return self._encode_list(value)
        if type(value) is dict:
            return ["dict", [self._encode_item(key, item) for key, item in value.items()]]
        if type(value) in (np.ndarray, np.memmap):
            return self._encode_array(np.asarray(value))
        if type(value) is np.random.Generator:
            return self._encode_generator(value)
        if type(value) is np.random.RandomState:
            return ["random_state", self.encode(value.get_state())]
        name = self._register_name(type(value))
        return ["object", name, self.encode(get_handler(name, type(value)).serialize(value))]

    def _encode_item(self, key: Any, value: Any) -> list:
        self.attribute_path.append(str(key))
        item = [self.encode(key), self.encode(value)]
        self.attribute_path.pop()
        return item

    def _encode_list(self, values: list) -> list:
        item_types = set(map(type, values)) if len(values) >= MIN_TENSOR_LENGTH else set()
        if item_types == {str}:
            return ["texts", None, self._store_array(self._intern_strings(values))]
        if item_types in ({int}, {float}):
            array = np.array(values)
            if array.dtype.kind == ("i" if int in item_types else "f"):
                return ["numbers", self._store_array(array)]
        return ["list", [self.encode(value) for value in values]]

    def _encode_array(self, array: np.ndarray) -> list:
        if array.dtype.kind in "OSU":
            items = array.ravel().tolist()
            if len(items) >= MIN_TENSOR_LENGTH and set(map(type, items)) <= {str, type(None)}:
                indices = self._intern_strings(items).reshape(array.shape)
                return ["texts", array.dtype.str, self._store_array(indices)]
            return ["items", array.dtype.str, list(array.shape), list(map(self.encode, items))]
        if array.dtype.kind in "Mm":
            return ["times", array.dtype.str, self._store_array(array.view(np.int64))]
        if array.dtype.kind not in "biuf" or array.itemsize > 8:
            raise ValueError(f"arrays of dtype {array.dtype} are not supported")
        if array.ndim > 1 and array.strides[0] < array.strides[-1]:  # layout affects rounding
            return ["transposed", self._store_array(array.T)]
        return ["array", self._store_array(array)]

    def _intern_string(self, text: str | None) -> int:
        return (
            -1 if text is None else self._string_indices.setdefault(text, len(self._string_indices))
        )

    def _intern_strings(self, strings: list) -> np.ndarray:
        return np.fromiter(map(self._intern_string, strings), np.int32, len(strings))

    def _store_array(self, array: np.ndarray) -> str:
        key = str(len(self.arrays))
        self.arrays[key] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        return key

    def _encode_generator(self, rng: np.random.Generator) -> list:
        state, seed_sequence = rng.bit_generator.state, rng.bit_generator.seed_seq
        if state["bit_generator"] not in BIT_GENERATORS:
            raise ValueError(f"a saved generator must be one of {BIT_GENERATORS}")
        # The seed sequence determines the generators that `spawn` returns.
        seed_params = [
            getattr(seed_sequence, key) for key in ("entropy", "spawn_key", "n_children_spawned")
        ]
        return ["generator", self.encode(state), self.encode(seed_params)]

    def _register_name(self, definition: Any) -> str:
        name = get_saved_name(definition)
        if (
            name.startswith(USER_PREFIX)
            and self.trusted.setdefault(name, definition) is not definition
        ):
            raise ValueError(f"two of its classes or functions are named {definition.__qualname__}")
        return name
