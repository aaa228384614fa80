"""Data and assertions for the checks."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone


def make_rows(n_rows: int, n_classes: int = 2, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return well-separated classes in random order."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    return rng.normal(size=(n_rows, 5)) + 6 * np.eye(5)[y], y


def clone_with_params(learner: Any, **params: Any) -> Any:
    """Return a clone of `learner` with those of `params` that it supports."""
    supported_params = learner.get_params()
    return clone(learner).set_params(
        **{name: value for name, value in params.items() if name in supported_params}
    )


def assert_same_model(first: Any, second: Any) -> None:
    X, _ = make_rows(50, 3, seed=99)
    np.testing.assert_array_equal(first.classes_, second.classes_)
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


def assert_rejected(call: Callable[[], object], pattern: str) -> None:
    """Assert that `call` raises a ValueError whose message matches the regex `pattern`."""
    with np.testing.assert_raises(
        ValueError, msg=f"No error was raised for {pattern!r}."
    ) as raised:
        call()
    message = str(raised.exception)
    assert re.search(pattern, message), f"{message!r} does not match {pattern!r}."


def flatten_state(value: Any) -> list:
    """Return the leaf values of the pickled state of `value`, recursing into sklearn_cl objects."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in flatten_state(item)]
    if type(value).__module__.startswith("sklearn_cl.") or hasattr(value, "row_predictor"):
        return flatten_state(value.__getstate__())
    return [value]
