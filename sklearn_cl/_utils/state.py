"""Declaration of the attributes that model files store, under keys that survive renames."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple


class StateDeclaration(NamedTuple):
    attributes: dict[str, str]  # maps each saved key to the current attribute name
    caches: frozenset[str]


def declare_state[T: type](
    *attributes: str, caches: Iterable[str] = (), **renamed: str
) -> Callable[[T], T]:
    """Declare the state that a class adds to that of its bases.

    Constructor parameters need not be listed. Attributes of a user's subclass are saved unchanged.

    Parameters
    ----------
    *attributes : str
        Attributes that are saved under their own names, if they are set.
    caches : iterable of str
        Attributes that are not saved, like every ``cached_property``. The class's optional method
        ``_restore_caches`` rebuilds them and may validate the loaded state.
    **renamed : str
        ``saved_name="attribute"``, for an attribute that is private or has changed its name.

    Examples
    --------
    >>> @declare_state("mean_", count="_n_rows", caches=["_scratch"])
    ... class Average: ...
    >>> to_saved_state(Average, {"mean_": 0.5, "_n_rows": 4, "_scratch": [0, 1]})
    {'mean_': 0.5, 'count': 4}
    """

    def attach_declaration(cls: T) -> T:
        names = {name: name for name in attributes} | renamed
        cls._saved_state = StateDeclaration(names, frozenset(caches))  # type: ignore[attr-defined]
        return cls

    return attach_declaration


def get_declaration(cls: type) -> StateDeclaration:
    """Return the merged declarations of `cls` and all of its bases."""
    declarations = [
        vars(base)["_saved_state"] for base in cls.__mro__ if "_saved_state" in vars(base)
    ]
    attributes = {
        name: attribute for item in declarations for name, attribute in item.attributes.items()
    }
    return StateDeclaration(
        attributes, frozenset(name for item in declarations for name in item.caches)
    )


def to_saved_state(cls: type, attributes: dict[str, Any]) -> dict[str, Any]:
    """Return an object's attributes under their saved names, without its caches."""
    declaration = get_declaration(cls)
    saved_names = {attribute: name for name, attribute in declaration.attributes.items()}
    state = {}
    for attribute, value in attributes.items():
        is_lazy = isinstance(getattr(cls, str(attribute), None), cached_property)
        if is_lazy or attribute in declaration.caches:
            continue
        if attribute in declaration.attributes and attribute not in saved_names:
            raise ValueError(f"{cls.__name__} needs another name for its attribute {attribute}")
        state[saved_names.get(attribute, attribute)] = value
    return state


def from_saved_state(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` with its saved keys replaced by the current attribute names."""
    attributes = get_declaration(cls).attributes
    return {attributes.get(name, name): value for name, value in state.items()}
