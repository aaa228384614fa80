"""Feature attribution for alarms."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from .._utils.formatting import format_value

MAX_ATTRIBUTED_FEATURES = 3  # listed for each alarm
MAX_REFERENCE_ROWS = 1000  # the most recent benign rows, which bounds the neighbor search
MIN_RELATIVE_EFFECT = 0.1  # of the largest effect; a feature with less is not listed

ScoreFunction = Callable[[np.ndarray], np.ndarray]


def alarm_drivers(
    score: ScoreFunction,
    rows: np.ndarray,
    reference: np.ndarray,
    source_columns: np.ndarray,
    X: pd.DataFrame,
) -> list[str]:
    """Return the features that most distinguish each alarm from the nearest benign row.

    A feature's effect is how far the score falls when the alarm takes the benign row's value,
    plus how far it rises when the benign row takes the alarm's.

    Parameters
    ----------
    score : callable
        Maps encoded rows to scores, where higher is more suspicious. Log-odds serve better than
        a network's probabilities, which saturate.
    rows : ndarray of shape (n_alarms, n_encoded)
        The alarms, encoded.
    reference : ndarray of shape (n_benign, n_encoded)
        Encoded benign rows. The last 1,000 are used.
    source_columns : ndarray of int of shape (n_encoded,)
        The index in `X` of each encoded column, such as ``FlowEncoder.source_columns_``.
    X : DataFrame of shape (n_alarms, n_features)
        The alarms before encoding.

    Returns
    -------
    list of str
        For each alarm, up to three features with their values, strongest first.

    Examples
    --------
    >>> X = pd.DataFrame({"packets": [7.0], "bytes": [9e6]})
    >>> benign = np.array([[5.0, 300.0], [9.0, 800.0]])
    >>> alarm_drivers(lambda rows: rows[:, 1], X.to_numpy(), benign, np.arange(2), X)
    ['bytes=9000000']
    """
    if not len(rows):
        return []
    if not len(reference):
        raise ValueError(
            "Explaining alarms needs benign rows, but reference is empty. Learn some first."
        )
    nearest_benign = _find_nearest_benign(score, rows, reference[-MAX_REFERENCE_ROWS:])
    effects = _compute_feature_effects(score, rows, nearest_benign, source_columns, X.shape[1])
    top_features = np.argsort(-effects, axis=1, kind="stable")[:, :MAX_ATTRIBUTED_FEATURES]
    is_relevant = effects > MIN_RELATIVE_EFFECT * effects.max(axis=1, keepdims=True).clip(0)
    names, values = X.columns.tolist(), X.to_numpy(object)
    return [
        " ".join(
            f"{names[i]}={format_value(values[row, i])}" for i in features if is_relevant[row, i]
        )
        for row, features in enumerate(top_features)
    ]


def _find_nearest_benign(
    score: ScoreFunction, rows: np.ndarray, reference: np.ndarray
) -> np.ndarray:
    from sklearn.metrics import pairwise_distances_argmin  # slow to import

    scores = score(reference)
    reference = reference[scores <= np.quantile(scores, 0.9)]  # exclude near-alarms
    transformed = np.arcsinh(reference, dtype=float)
    std = transformed.std(axis=0).clip(0.2)
    return reference[pairwise_distances_argmin(np.arcsinh(rows) / std, transformed / std)]


def _compute_feature_effects(
    score: ScoreFunction,
    rows: np.ndarray,
    benign: np.ndarray,
    source_columns: np.ndarray,
    n_features: int,
) -> np.ndarray:
    alarm_scores, benign_scores = score(rows), score(benign)
    effects = np.zeros((len(rows), n_features))
    for feature in range(n_features):
        column_mask = source_columns == feature
        is_different = (rows[:, column_mask] != benign[:, column_mask]).any(axis=1)
        if is_different.any():
            alarms, references = rows[is_different], benign[is_different]
            decrease = alarm_scores[is_different] - score(np.where(column_mask, references, alarms))
            increase = (
                score(np.where(column_mask, alarms, references)) - benign_scores[is_different]
            )
            effects[is_different, feature] = decrease + increase
    return effects
