"""Detection metrics, including ones that are sensitive to rare attack families."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import auc, precision_recall_curve, roc_curve
from sklearn.utils import check_consistent_length, check_scalar, column_or_1d

from .._calibration.thresholds import Threshold
from .._utils.families import get_family_names, to_binary_labels
from .._utils.scoring import check_benign_label_param

# Default fraction of benign rows that may be flagged when recall is computed.
FALSE_ALARM_RATE = 0.01
DETECTION_METRIC_NAMES = ("roc_auc", "ap_attack", "ap_benign", "family_recall")
N_RANDOM_DRAWS = 5  # random score vectors averaged in random_adjusted_f1


def detection_metrics(
    y_true: ArrayLike,
    y_score: ArrayLike,
    family: ArrayLike | None = None,
    *,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    benign_label: Any = "auto",
) -> dict[str, float]:
    """Compute ROC-AUC, the average precision of attacks and of benign rows, and family recall.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        Labels of any type. All but the benign one are attacks, except that the number -1 marks an
        unlabelled row, which is ignored.
    y_score : array-like of shape (n_rows,)
        Attack scores; higher means more likely an attack.
    family : array-like of shape (n_rows,), default=None
        The attack type of each row. Where it is missing, the label is used.
    false_alarm_rate : float, default=0.01
        The maximum fraction of benign rows that may be flagged when recall is computed.
    benign_label : label or "auto", default="auto"
        The benign label; "auto" infers it as the learners do.

    Returns
    -------
    dict
        ``roc_auc``, ``ap_attack``, ``ap_benign`` and ``family_recall``. All are NaN unless there
        are both benign and attack rows.

    Examples
    --------
    >>> detection_metrics([0] * 99 + [1], [0.5] * 100)
    {'roc_auc': 0.5, 'ap_attack': 0.01, 'ap_benign': 0.99, 'family_recall': 0.0}
    """
    return compute_detection_metrics(
        *check_metric_inputs(y_true, y_score, family, benign_label), false_alarm_rate
    )


def recall_per_family(
    y_true: ArrayLike,
    y_score: ArrayLike,
    family: ArrayLike | None = None,
    *,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    benign_label: Any = "auto",
) -> pd.Series:
    """Compute each family's recall at the lowest threshold that meets `false_alarm_rate`.

    A row is flagged only if it scores above the threshold, so a constant score has recall 0.

    Parameters
    ----------
    y_true, y_score, family, false_alarm_rate, benign_label
        As for :func:`detection_metrics`.

    Returns
    -------
    Series
        Recall by family name; NaN if there are no benign rows to set the threshold.

    Examples
    --------
    >>> recall_per_family(["normal", "dos", "dos", "scan"], [0.3, 0.9, 0.8, 0.1]).to_dict()
    {'dos': 1.0, 'scan': 0.0}
    """
    return compute_family_recalls(
        *check_metric_inputs(y_true, y_score, family, benign_label), false_alarm_rate
    )


def family_recall_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    family: ArrayLike | None = None,
    *,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    benign_label: Any = "auto",
) -> float:
    """Compute the macro average of :func:`recall_per_family`, weighting all families equally.

    Parameters
    ----------
    y_true, y_score, family, false_alarm_rate, benign_label
        As for :func:`detection_metrics`.

    Returns
    -------
    float
        Between 0 and 1, or NaN unless there are both benign and attack rows.

    Examples
    --------
    >>> family_recall_score([0, 1, 1, 1], [0.3, 0.9, 0.8, 0.1], [None, "dos", "dos", "scan"])
    0.5
    """
    inputs = check_metric_inputs(y_true, y_score, family, benign_label)
    return float(compute_family_recalls(*inputs, false_alarm_rate).mean())


def point_adjusted_f1(y_true: ArrayLike, y_score: ArrayLike) -> dict[str, float]:
    """Compute point-adjusted F1 at its best threshold, and the same for random scores.

    One flagged row counts for its whole contiguous segment of attacks, so on long segments random
    scores approach 1. The threshold is tuned on the test labels, so the result is
    optimistic. Use it only for comparison with papers that report it.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        Labels in time order, as for :func:`detection_metrics`.
    y_score : array-like of shape (n_rows,)
        Attack scores; higher means more likely an attack.

    Returns
    -------
    dict
        ``adjusted_f1``, and ``random_adjusted_f1`` as the mean of five fixed draws. Both are NaN
        unless there are both benign and attack rows.

    Examples
    --------
    >>> y = np.repeat([0, 1, 0], [900, 200, 900])
    >>> {name: round(f1, 2) for name, f1 in point_adjusted_f1(y, np.zeros(2000)).items()}
    {'adjusted_f1': 0.18, 'random_adjusted_f1': 0.9...}
    """
    y, scores, _ = check_metric_inputs(y_true, y_score, None, "auto")
    y, scores = y[y >= 0], scores[y >= 0]
    segment_ids = np.cumsum(np.diff(y, prepend=0) != 0)

    def compute_adjusted_f1(scores: np.ndarray) -> float:
        segment_max = pd.Series(scores).groupby(segment_ids).transform("max")
        return compute_oracle_f1(y, np.where(y, segment_max, scores))

    rng = np.random.default_rng(0)
    random_f1 = np.mean([compute_adjusted_f1(rng.random(len(y))) for _ in range(N_RANDOM_DRAWS)])
    return {"adjusted_f1": compute_adjusted_f1(scores), "random_adjusted_f1": float(random_f1)}


# In the functions below, y is 1 for an attack, 0 for benign traffic and -1 for an ignored row.


def compute_detection_metrics(
    y: np.ndarray, scores: np.ndarray, family: Any, false_alarm_rate: float = FALSE_ALARM_RATE
) -> dict[str, float]:
    family_recall = compute_family_recalls(y, scores, family, false_alarm_rate).mean()
    if np.isnan(family_recall):
        return dict.fromkeys(DETECTION_METRIC_NAMES, np.nan)
    # One ROC curve gives the other three metrics, whose cost is mostly sorting the scores.
    fpr, tpr, _ = roc_curve(y[y >= 0], scores[y >= 0], drop_intermediate=False)
    benign_above, attacks_above = fpr * np.sum(y == 0), tpr * np.sum(y == 1)
    benign_below = benign_above[-1] - benign_above[::-1]
    attacks_below = attacks_above[-1] - attacks_above[::-1]
    return {
        "roc_auc": float(auc(fpr, tpr)),
        "ap_attack": _compute_average_precision(attacks_above, benign_above),
        "ap_benign": _compute_average_precision(benign_below, attacks_below),
        "family_recall": float(family_recall),
    }


def _compute_average_precision(true_positives: np.ndarray, false_positives: np.ndarray) -> float:
    """Compute it from cumulative counts that start at zero and grow as the threshold loosens."""
    precision = true_positives[1:] / (true_positives[1:] + false_positives[1:])
    return float(precision @ np.diff(true_positives / true_positives[-1]))


def compute_family_recalls(
    y: np.ndarray, scores: np.ndarray, family: Any, false_alarm_rate: float = FALSE_ALARM_RATE
) -> pd.Series:
    flags = flag_scores(scores[y == 1], compute_alarm_threshold(scores[y == 0], false_alarm_rate))
    return compute_mean_by_family(flags, family[y == 1])


def compute_oracle_f1(y: np.ndarray, scores: np.ndarray) -> float:
    """Return the highest F1 that any threshold gives on these labels, which is optimistic."""
    if y.all() or not y.any():
        return np.nan
    precision, recall, _ = precision_recall_curve(y, scores)
    return float(np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12)))


def compute_mean_by_family(values: np.ndarray, family: Any) -> pd.Series:
    return pd.Series(values, name="recall").groupby(family).mean().rename_axis("family")


def flag_scores(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Return 1 for a score above `threshold` and 0 otherwise, or NaN if `threshold` is NaN."""
    return np.heaviside(scores - threshold, 0)


def compute_alarm_threshold(
    benign_scores: np.ndarray, false_alarm_rate: float = FALSE_ALARM_RATE
) -> float:
    """Return the threshold at which recall is measured, or NaN if there are no benign rows."""
    check_scalar(
        false_alarm_rate, "false_alarm_rate", Real, min_val=0, max_val=1, include_boundaries="left"
    )
    return (
        Threshold(benign_scores).at(false_alarm_rate, "quantile") if len(benign_scores) else np.nan
    )


def check_metric_inputs(
    y_true: ArrayLike, y_score: ArrayLike, family: ArrayLike | None, benign_label: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Validate a metric's arguments, and return binary labels, scores and family names."""
    check_consistent_length(y_true, y_score, family)
    labels, scores = column_or_1d(y_true), np.asarray(y_score, dtype=float)
    if scores.ndim != 1 or not np.isfinite(scores).all():
        raise ValueError("y_score must hold one finite number per row, such as 1 - P(benign).")
    check_benign_label_param(benign_label, "A detection metric")
    return to_binary_labels(labels, benign_label), scores, get_family_names(labels, family)
