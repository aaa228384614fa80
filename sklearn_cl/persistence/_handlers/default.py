"""The default handler, which serializes the state that an object's class declares."""

import copyreg
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from ..._utils.state import from_saved_state, to_saved_state
from .._container import MemoryBudget


class Handler(NamedTuple):
    """A pair of functions: from an instance to its state, and from a class and state back."""

    serialize: Callable[[Any], Any]
    deserialize: Callable[[type, Any, MemoryBudget], Any]


def serialize_state(value: Any) -> Any:
    """Return an object's saved state. Raise ValueError if it cannot be rebuilt from state alone."""
    reduced = cast(tuple, value.__reduce_ex__(4))
    constructor, arguments, state, *extra_items = (*reduced, None)
    is_default_reduce = (
        constructor is vars(copyreg)["__newobj__"] and len(arguments) == 1 and not any(extra_items)
    )
    if not is_default_reduce or not (
        isinstance(state, dict | None) or hasattr(value, "__setstate__")
    ):
        raise ValueError(f"instances of {type(value).__name__} are not supported")
    return to_saved_state(type(value), state) if isinstance(state, dict) else state


def deserialize_state(cls: type, state: Any, budget: MemoryBudget) -> Any:
    """Return an instance with this state, without calling its constructor."""
    value: Any = object.__new__(cls)
    if isinstance(state, dict):
        state = from_saved_state(cls, state)
        _add_missing_defaults(cls, state)
    if state is not None:
        getattr(value, "__setstate__", vars(value).update)(state)
    if hasattr(value, "_restore_caches"):
        value._restore_caches()
    return value


def _add_missing_defaults(cls: type, attributes: dict[str, Any]) -> None:
    """Set the defaults of the parameters that were added to `cls` after the file was saved."""
    if hasattr(cls, "get_params"):
        for name, parameter in inspect.signature(cls).parameters.items():
            if parameter.default is not parameter.empty:
                attributes.setdefault(name, parameter.default)
