"""Checks of the handling of invalid input and parameters."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted as require_fitted

from ._support import assert_rejected, assert_same_model, make_rows


def _make_invalid_calls() -> list[tuple[tuple, dict, str]]:
    """Return the arguments, keywords and expected error pattern of each invalid call."""
    X, y = make_rows(300, 3, seed=1)

    def replace_last_value(value: Any) -> np.ndarray:
        X_invalid = X.astype(object)
        X_invalid[-1, -1] = value
        return X_invalid

    return [
        ((replace_last_value(np.nan), y), {}, "NaN.*FlowEncoder"),
        ((replace_last_value(np.inf), y), {}, "infinity.*FlowEncoder"),
        ((replace_last_value(1e300), y), {}, "too large"),
        ((replace_last_value("tcp"), y), {}, "text.*FlowEncoder"),
        ((X[:0], y[:0]), {}, "0 sample"),
        ((X, y[:-1]), {}, "300 rows.*y"),
        ((X, y), {"family": ["dos"]}, "300 rows.*family"),
        ((X, y), {"sample_weight": [1.0]}, "300 rows.*sample_weight"),
        ((X, y), {"sample_weight": y - 1.0}, "Negative.*sample_weight"),
        ((X, np.where(y == 2, np.nan, y)), {}, "NaN"),
        ((X, y + 0.5), {}, "continuous"),
    ]


def check_invalid_input_preserves_state(learner: Any) -> None:
    X, y = make_rows(300)
    reference = clone(learner).fit(X, y)
    learner.fit(X, y)
    for arguments, keywords, pattern in _make_invalid_calls():
        assert_rejected(partial(learner.partial_fit, *arguments, **keywords), pattern)
        assert_rejected(partial(learner.fit, *arguments, **keywords), pattern)
    assert_rejected(lambda: learner.partial_fit(X[:, :3], y), "3 features.*expecting 5")
    assert_rejected(lambda: learner.partial_fit(X, y.astype(str)), "text and numbers")
    assert_same_model(learner.partial_fit(X, y), reference.partial_fit(X, y))


def check_invalid_first_call_leaves_unfitted(learner: Any) -> None:
    for arguments, keywords, pattern in _make_invalid_calls():
        assert_rejected(partial(learner.partial_fit, *arguments, **keywords), pattern)
        assert_rejected(lambda: require_fitted(learner), "not fitted")
        assert not hasattr(learner, "n_features_in_")


def check_invalid_parameter_named_in_error(learner: Any) -> None:
    X, y = make_rows(30)
    # A parameter that a subclass adds without a constraint is the subclass's own to check.
    for name in sorted(learner.get_params(deep=False).keys() & learner._parameter_constraints):
        invalid_learner = clone(learner).set_params(**{name: object()})
        assert_rejected(partial(invalid_learner.fit, X, y), name)


def check_immutable_parameter_change_raises(learner: Any) -> None:
    X, y = make_rows(300)
    reference = clone(learner).fit(X, y)
    learner.fit(X, y)
    changes = {"random_state": 1, "buffer_size": 7, "gamma": 0.37, "hidden_layer_sizes": (3,)}
    for name in sorted(changes.keys() & learner.get_params()):
        if repr(original := getattr(learner, name)) == repr(changes[name]):
            continue
        assert_rejected(
            partial(learner.set_params(**{name: changes[name]}).partial_fit, X, y), name
        )
        learner.set_params(**{name: original})
    assert_same_model(learner.partial_fit(X, y), reference.partial_fit(X, y))
