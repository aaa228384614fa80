"""Access to the ``random_state`` parameters of an estimator and its nested estimators."""

from collections.abc import Callable
from typing import Any

from sklearn.base import clone


def get_seeds(estimator: Any) -> dict[str, Any]:
    """Return every ``random_state`` parameter of `estimator`, including nested ones, by name."""
    is_instance = hasattr(estimator, "get_params") and not isinstance(estimator, type)
    params = estimator.get_params().items() if is_instance else ()
    return {name: value for name, value in params if name.split("__")[-1] == "random_state"}


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Return a clone in which `seed` has replaced every ``random_state``."""
    return clone(estimator).set_params(**dict.fromkeys(get_seeds(estimator), seed))


def fill_missing_seeds(estimator: Any, draw_seed: Callable[[], Any]) -> Any:
    """Set each ``random_state`` that is None to ``draw_seed()``, and return `estimator`."""
    unseeded_names = [name for name, seed in get_seeds(estimator).items() if seed is None]
    return estimator.set_params(**{name: int(draw_seed()) for name in unseeded_names})
