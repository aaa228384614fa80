"""Selection of the serialization handler for a class."""

from .._registry import USER_PREFIX
from .default import Handler, deserialize_state, serialize_state

NETWORK_NAMES = ("sklearn_cl.Network", "sklearn_cl.ClassifierNetwork")


def get_handler(name: str, cls: type) -> Handler:
    """Return the handler for instances of `cls`. Imports torch only if the class needs it."""
    libraries = {base.__module__.partition(".")[0] for base in cls.__mro__}
    if libraries & {"torch", "skorch"} or name in NETWORK_NAMES:
        from .networks import get_handler
    elif hasattr(cls, "__sklearn_tags__"):
        from .estimators import get_handler
    elif name.startswith(("sklearn_cl.", "sklearn.", USER_PREFIX)):
        return Handler(serialize_state, deserialize_state)
    else:
        raise ValueError(f"instances of {name} are not supported")
    return get_handler(name, cls)
