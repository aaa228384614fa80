"""Parameter declaration and validation. The only importer of scikit-learn's private validation."""

import dataclasses
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, dataclass_transform

import numpy as np
from sklearn.utils._param_validation import (
    Interval,
    StrOptions,
    validate_parameter_constraints,
    validate_params,
)

__all__ = [
    "COUNT",
    "FRACTION",
    "NON_NEGATIVE",
    "POSITIVE",
    "POSITIVE_COUNT",
    "SEED",
    "Interval",
    "Seed",
    "StrOptions",
    "check_params",
    "estimator",
    "make_rng",
    "validate_arguments",
]

COUNT = Interval(Integral, 0, None, closed="left")
POSITIVE_COUNT = Interval(Integral, 1, None, closed="left")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
FRACTION = Interval(Real, 0, 1, closed="neither")
SEED = ["random_state", np.random.Generator]

Seed = int | np.random.RandomState | np.random.Generator | None


@dataclass_transform(kw_only_default=True, eq_default=False)
def estimator[T: type](cls: T) -> T:
    """Turn annotated class attributes, including inherited ones, into scikit-learn parameters.

    The class's `_parameter_constraints` are likewise added to those of its bases.

    Parameters
    ----------
    cls : type
        An estimator class without an ``__init__``.

    Examples
    --------
    >>> from sklearn.base import BaseEstimator
    >>> @estimator
    ... class Shrunk(BaseEstimator):
    ...     strength: float = 1.0
    >>> Shrunk(strength=2.0).get_params()
    {'strength': 2.0}
    """
    constraints: dict[str, list] = {}
    for base in reversed(cls.__mro__):
        constraints |= vars(base).get("_parameter_constraints", {})
    cls._parameter_constraints = constraints  # type: ignore[attr-defined]
    dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)
    return cls


def check_params(model: Any) -> None:
    """Raise ValueError if a parameter violates the estimator's `_parameter_constraints`."""
    params, name = model.get_params(deep=False), type(model).__name__
    validate_parameter_constraints(model._parameter_constraints, params, caller_name=name)


def validate_arguments(**constraints: list) -> Callable:
    """Return a decorator that validates a function's arguments against `constraints`."""
    return validate_params(constraints, prefer_skip_nested_validation=True)


def make_rng(random_state: Seed) -> np.random.Generator:
    """Return a new generator. ``None`` seeds it from OS entropy, never from the global state."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        random_state = int.from_bytes(random_state.bytes(8))
    return np.random.default_rng(random_state)
