"""Checks of the API contract of stream learners, for use on custom learners too."""

from collections.abc import Callable
from typing import Any

from sklearn.base import clone

from . import _input_validation, _labels, _probabilities, _streaming, _threads

__all__ = ["LEARNER_CHECKS", "check_learner"]

LEARNER_CHECKS: list[Callable[[Any], None]] = [
    check
    for module in (_streaming, _labels, _probabilities, _input_validation, _threads)
    for name, check in vars(module).items()
    if name.startswith("check_")
]


def check_learner(learner: Any) -> None:
    """Run all `LEARNER_CHECKS` on `learner`, and raise AssertionError at the first failure.

    It complements :func:`sklearn.utils.estimator_checks.check_estimator`. For one test per check,
    parametrize over ``LEARNER_CHECKS``, whose functions each take an unfitted, seeded learner.

    Parameters
    ----------
    learner : StreamClassifier
        The learner to check. It is not modified.

    Examples
    --------
    >>> from sklearn_cl import ReplayClassifier
    >>> check_learner(ReplayClassifier(buffer_policy="cbrs"))  # doctest: +SKIP
    """
    for check in LEARNER_CHECKS:
        check(clone(learner).set_params(random_state=0))
