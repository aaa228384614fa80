"""Attack scores from any scikit-learn model.

This package's classifiers, detectors and pipelines implement ``attack_scores(X)``. These functions
compute the equivalent for any other model.
"""

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import is_outlier_detector

from .introspection import get_benign_label_param, get_nested_attribute, get_reference_label
from .labels import find_benign_index


def compute_attack_scores(
    model: Any, X: Any, *, benign_label: Any = "auto", **params: Any
) -> np.ndarray:
    """Score rows with any fitted classifier, outlier detector, pipeline or search.

    Parameters
    ----------
    model : estimator
        A fitted estimator of this package or a third party.
    X : array-like of shape (n_samples, n_features)
        Rows in the model's input format.
    benign_label : label or "auto", default="auto"
        The benign class, for a classifier without ``benign_label_``. Required unless that class is
        0, False, or named benign or normal.
    **params : dict
        Passed to the model's scoring method, such as the ``context`` of a sequence detector.

    Returns
    -------
    ndarray of shape (n_samples,)
        Higher is more suspicious: a classifier's 1 - P(benign), or a detector's negated
        ``score_samples``.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> model = DecisionTreeClassifier().fit([[0], [5], [9]], ["normal", "scan", "worm"])
    >>> compute_attack_scores(model, [[0], [9]])
    array([0., 1.])
    """
    if hasattr(model, "attack_scores"):
        return model.attack_scores(X, **params)
    if is_outlier_detector(model):
        return -model.score_samples(X, **params)
    probabilities = predict_class_probabilities(model, X, **params)
    return sum_attack_probabilities(
        probabilities, model.classes_, _resolve_benign_label(model, benign_label)
    )


def sum_attack_probabilities(
    probabilities: np.ndarray, classes: np.ndarray, benign: Any
) -> np.ndarray:
    """Return 1 - P(benign), given a column for each of `classes`. `benign` is a label or None."""
    is_attack = [label != benign for label in classes.tolist()]
    # Summing the other columns keeps the small scores that 1 - P would round to zero.
    return probabilities[:, is_attack].sum(axis=1)


def check_benign_label_param(setting: Any, operation: str) -> None:
    """Raise ValueError if `setting`, a value of ``benign_label``, is None."""
    if setting is None:
        raise ValueError(
            f"{operation} needs a benign label, but benign_label=None. Set benign_label to the "
            'label of the normal rows, or to "auto".'
        )


def predict_class_probabilities(model: Any, X: Any, **params: Any) -> np.ndarray:
    """Return ``predict_proba``, or else the softmax of ``decision_function``."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X, **params)
    logits = model.decision_function(X, **params)
    return softmax(np.c_[np.zeros_like(logits), logits] if logits.ndim == 1 else logits, axis=1)


def _resolve_benign_label(model: Any, setting: Any) -> Any:
    check_benign_label_param(
        get_benign_label_param(model) if setting == "auto" else setting, "attack_scores"
    )
    classes = model.classes_.tolist()
    index = find_benign_index(classes, setting=setting)
    if index is not None:
        return get_reference_label(model, classes[index])
    label = get_reference_label(model)
    if label is None and len(classes) > 1 and get_nested_attribute(model, "benign_label") is None:
        raise ValueError(f"Cannot infer which of {classes} is benign. Label benign rows 0.")
    return label
