"""The estimator life cycle: state reset, rollback on error, and parameter changes after fit."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from inspect import signature
from typing import Any, ClassVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from ..exceptions import ParameterChangeError
from .params import check_params
from .state import declare_state


@declare_state("settings_", "n_features_in_", "feature_names_in_", "row_shape_")
class StreamEstimator(BaseEstimator):
    """Base class of the estimators that continue learning after ``fit``.

    The first call runs inside :meth:`_reset_state`. Each later call begins with
    :meth:`_apply_param_changes`, and runs inside `rollback_on_error` if it can fail halfway.

    Attributes
    ----------
    settings_ : dict
        The parameters of the fitted state, including nested ones, as `to_comparable` values.
    """

    _parameter_constraints: ClassVar[dict] = {}
    # Parameters that take effect mid-stream, besides those that base classes list.
    _mutable_params: ClassVar[tuple[str, ...]] = ()

    @contextmanager
    def _reset_state(self) -> Iterator[None]:
        """Validate parameters and delete fitted attributes; roll back if the block raises."""
        check_params(self)
        with rollback_on_error(self):
            for name in list(vars(self)):
                if name.endswith("_") and not name.startswith("__"):
                    delattr(self, name)
            yield
            self.settings_ = self._get_param_snapshot()

    def _apply_param_changes(self) -> None:
        """Apply changed parameters, or raise `ParameterChangeError` for an immutable one."""
        params = self._get_param_snapshot()
        if params != self.settings_:
            check_params(self)
            _check_params_unchanged(
                self._select_immutable_params(self.settings_), self._select_immutable_params(params)
            )
            self._apply_mutable_params()
            self.settings_ = params

    def _apply_mutable_params(self) -> None:
        """Update the fitted state after a parameter in `_mutable_params` has changed."""

    def _get_param_snapshot(self) -> dict[str, Any]:
        params, cls = {}, cast(Hashable, type(self))
        for name in _get_parameter_names(cls):
            value = getattr(self, name)
            params[name] = to_comparable(value)
            if isinstance(value, BaseEstimator):
                for inner_name, inner_value in self._get_nested_params(value).items():
                    params[f"{name}__{inner_name}"] = to_comparable(inner_value)
        return params

    def _get_nested_params(self, estimator: BaseEstimator) -> dict[str, Any]:
        """Return the parameters to track for a nested `estimator`."""
        return estimator.get_params()

    def _select_immutable_params(self, params: dict[str, Any]) -> dict[str, Any]:
        bases = type(self).__mro__
        mutable_names = {name for base in bases for name in vars(base).get("_mutable_params", ())}
        return {name: value for name, value in params.items() if name not in mutable_names}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "settings_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True  # check_rows densifies sparse input
        return tags


@contextmanager
def rollback_on_error(*estimators: Any) -> Iterator[None]:
    """Restore the estimators' attributes and random generator states if the block raises.

    The snapshots are shallow, so the block must rebind attributes instead of mutating them.
    """
    attributes = [(vars(estimator), vars(estimator).copy()) for estimator in estimators]
    generators = [
        (value.bit_generator, value.bit_generator.state)
        for _, snapshot in attributes
        for value in snapshot.values()
        if isinstance(value, np.random.Generator)
    ]
    try:
        yield
    except BaseException:
        for current, snapshot in attributes:
            current.clear()
            current.update(snapshot)
        for generator, state in generators:
            generator.state = state
        raise


def to_comparable(value: Any) -> Any:
    """Convert a parameter value to built-in types that compare equal across processes."""
    if value is None or isinstance(value, (int, float, str)):
        return value
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [to_comparable(item) for item in value]
    if isinstance(value, dict):
        return {key: to_comparable(item) for key, item in value.items()}
    return getattr(value, "__qualname__", type(value).__qualname__)


def _check_params_unchanged(fitted_params: dict[str, Any], current_params: dict[str, Any]) -> None:
    """Raise `ParameterChangeError` if any of `current_params` differs from `fitted_params`."""
    for name in sorted(fitted_params.keys() | current_params.keys()):
        if (old_value := fitted_params.get(name)) != (new_value := current_params.get(name)):
            raise ParameterChangeError(
                f"{name} changed from {old_value!r} to {new_value!r}, which cannot take effect "
                "mid-stream. Restore the old value, or call fit to reset the model."
            )


@cache  # get_params reads the signature at every call, which would slow down small calls
def _get_parameter_names(cls: type) -> list[str]:
    return list(signature(cls).parameters)
