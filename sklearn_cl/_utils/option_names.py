"""Parameter names in error and warning messages: the Python form or the command-line option."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Process-wide rather than a context variable, so that the reader's threads see it too.
_option_names: Mapping[str, str] = {}


def format_option(parameter: str) -> str:
    """Return a parameter's name for a message, given its Python form, such as ``"label="``."""
    return _option_names.get(parameter, parameter)


@contextmanager
def use_option_names(names: Mapping[str, str]) -> Iterator[None]:
    """Make `format_option` return these names, which are keyed by the Python form."""
    global _option_names
    previous_names, _option_names = _option_names, names
    try:
        yield
    finally:
        _option_names = previous_names
