"""Resolution of the ``scoring=`` parameter for all evaluation protocols."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.metrics import get_scorer, get_scorer_names

from .._utils.families import has_benign_class, is_missing_label
from .._utils.introspection import get_benign_label_param, get_reference_label
from .._utils.labels import find_benign_index
from .._utils.scoring import check_benign_label_param, compute_attack_scores
from ._metrics import DETECTION_METRIC_NAMES

Scoring = str | Callable | Sequence[str] | Mapping[str, str | Callable] | None


@dataclass(frozen=True)
class Scorers:
    """The metrics that a run computes, and how it interprets the labels."""

    chosen: str  # the metric in which forgetting is reported
    is_intrusion: bool  # whether a label is benign, so that the detection metrics apply
    benign_label: Any  # that label, or "auto" if no row has it, or None if there is none
    functions: dict[str, Callable]  # scikit-learn scorers, by name
    classes: tuple = ()  # the declared labels; -1 is a class only if it is among them

    def compute_scores(self, model: Any, X: Any, y: np.ndarray, family: Any) -> dict[str, float]:
        if not len(y):
            return dict.fromkeys(self.functions, np.nan)
        model = wrap_as_classifier(model)
        return {
            name: _call_scorer(scorer, model, X, y, family)
            for name, scorer in self.functions.items()
        }


def check_scoring(scoring: Scoring) -> dict[str, Callable | None]:
    """Return a scorer for each name in `scoring`, or None for a built-in detection metric."""
    if scoring is None:
        return {}
    if callable(scoring):
        return {"score": scoring}
    if isinstance(scoring, str):
        scoring = [scoring]
    named_scorers = scoring if isinstance(scoring, Mapping) else {name: name for name in scoring}
    scorers: dict[str, Callable | None] = {}
    for name, scorer in named_scorers.items():
        if not isinstance(name, str):
            raise ValueError("To use several callable scorers, pass scoring as a dict with names.")
        if name == scorer and name in DETECTION_METRIC_NAMES:
            scorers[name] = None
        elif callable(scorer) or scorer in get_scorer_names():
            scorers[name] = get_scorer(scorer)
        else:
            raise ValueError(
                f"There is no scorer called {scorer!r}. Use one of "
                f"{', '.join(DETECTION_METRIC_NAMES)} under its own name, or one of "
                "sklearn.metrics.get_scorer_names(), such as accuracy."
            )
    return scorers


def choose_scorers(
    scoring: Scoring,
    model: Any,
    y: np.ndarray,
    *,
    benign_label: Any = "auto",
    may_be_benign: bool = True,
    classes: tuple = (),
) -> Scorers:
    """Resolve `scoring` and the benign label for a model and all its labels `y`."""
    requested = check_scoring(scoring)
    label_counts = pd.Series(y).value_counts()
    label_counts = label_counts[~is_missing_label(label_counts.index.to_numpy(), classes)]
    labels, counts = label_counts.index.tolist(), label_counts.to_numpy()
    benign_setting = get_benign_label_param(model) if benign_label == "auto" else benign_label
    is_detector = not is_classifier(model)
    if None in requested.values() or is_detector:
        check_benign_label_param(benign_setting, "A detection metric")
    is_intrusion = benign_setting is not None and (
        None in requested.values()
        or is_detector
        or benign_setting != "auto"
        or (may_be_benign and has_benign_class(labels, counts))
    )
    benign_index = find_benign_index(labels, counts, get_reference_label(model, benign_setting))
    requested = requested or check_scoring("family_recall" if is_intrusion else "accuracy")
    functions = {name: scorer for name, scorer in requested.items() if scorer is not None}
    if functions and is_detector and not set(labels) <= {0, 1}:
        raise ValueError(
            "scikit-learn scorers need binary labels to score an outlier detector. Label benign "
            "rows 0 and attacks 1."
        )
    resolved_benign_label = benign_setting if benign_index is None else labels[benign_index]
    return Scorers(
        next(iter(requested)), bool(is_intrusion), resolved_benign_label, functions, classes
    )


def wrap_as_classifier(model: Any) -> Any:
    """Return a classifier unchanged, or wrap a detector so that its outliers are class 1."""
    return model if is_classifier(model) else _DetectorAsClassifier(model)


class _DetectorAsClassifier(ClassifierMixin, BaseEstimator):
    classes_ = np.array([0, 1])

    def __init__(self, detector: Any) -> None:
        self.detector = detector

    def predict(self, X: Any) -> np.ndarray:
        return (self.detector.predict(X) == -1).astype(int)

    def decision_function(self, X: Any) -> np.ndarray:
        return compute_attack_scores(self.detector, X)

    attack_scores = decision_function


def has_family_parameter(scorer: Callable) -> bool:
    return "family" in signature(scorer).parameters


def _call_scorer(scorer: Callable, model: Any, X: Any, y: np.ndarray, family: Any) -> float:
    params = {"family": family} if has_family_parameter(scorer) else {}
    try:
        return float(scorer(model, X, y, **params))
    except ValueError as error:
        # If y lacks some classes, scorers such as log loss require labels= to list them all.
        with suppress(TypeError), config_context(enable_metadata_routing=True):
            return float(scorer(model, X, y, labels=model.classes_))
        raise error
