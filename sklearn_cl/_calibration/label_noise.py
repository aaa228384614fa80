"""Detection of label errors, which would distort a threshold or a training set.

`doubted_labels` and `count_contradicted_benign_labels` use a model's scores. The others use
nearest neighbors.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._utils.distances import (
    LogScaler,
    compute_nearest_distances,
    compute_squared_distances,
    find_nearest_neighbors,
)
from .._utils.table import Table

# Tests on a model's scores.
CONFIDENT_PROBABILITY = 0.95  # the lowest attack probability at which a benign label is suspected
KNOWN_ATTACK_PROBABILITY = 0.8  # the lowest attack probability that counts as a known attack
MIN_ERROR_LIMIT = 3  # label errors that are plausible in a sample of any size
MAX_ERROR_FRACTION = 0.02  # of the benign labels; more suspected errors indicate a model error
MIN_LABEL_ROWS = 20  # rows with one label that are needed to test that label as a whole

# find_mislabeled_attacks. Distances are in standard deviations of the scaled features.
MISLABEL_NEIGHBOR_COUNT = 20  # neighbors that vote on each benign label
MAX_BENIGN_NEIGHBORS = 2  # benign votes that a suspected row may have
MIN_BENIGN_DISTANCE_RATIO = 2  # distance to the nearest benign row over mean neighbor distance
MIN_BENIGN_DISTANCE_MARGIN = 0.5  # distance required in addition, since dense classes may overlap
MAX_MISLABELED_FRACTION = 0.05  # of the benign labels; if more are suspected, all are accepted
SCREENING_SAMPLE_SIZE = 1500  # rows for the scaler and the prefilter, which bounds their cost

# find_contradicted_verdicts. Ratios are relative to a mean distance to the nearest neighbors.
VERDICT_NEIGHBOR_COUNT = 3  # neighbors that must all have the opposite verdict
MAX_ISOLATION_RATIO = 2  # a row's mean neighbor distance over that of its neighbors
MIN_AGREEING_DISTANCE_RATIO = 2  # distance to the nearest equal verdict over mean neighbor distance

# is_like_normal_traffic.
MAX_COMPARED_ROWS = 300  # from each side, which bounds the cost of the neighbor search
MIN_NON_ALARM_FRACTION = 0.8  # of the label's rows, which the model must classify as benign
MIN_NORMAL_NEIGHBOR_FRACTION = 0.3  # of nearest neighbors; identical distributions would give 0.5


def doubted_labels(
    scores: ArrayLike,
    attack_scores: ArrayLike | None = None,
    *,
    max_share: float = MAX_ERROR_FRACTION,
) -> np.ndarray:
    """Return a mask of the benign labels that a model's scores identify as probable errors.

    Truly benign rows almost never score as high as the median attack, but half of all mislabelled
    attacks do. The count of rows that reach it therefore estimates the number of errors, and that
    many of the highest scores are flagged. This holds for an overconfident network as for a forest.

    Parameters
    ----------
    scores : array-like of shape (n_samples,)
        The attack probabilities of rows labelled benign, from before the model learned them.
        A score below 0.95 is never flagged.
    attack_scores : array-like of shape (n_attacks,), optional
        The same for rows labelled as attacks. Without them, 0.95 alone decides.
    max_share : float, default=0.02
        If the suspected errors exceed both this fraction of the labels and three, they are
        attributed to the model and no label is flagged.

    Returns
    -------
    ndarray of bool of shape (n_samples,)
        True for the suspected label errors.

    Examples
    --------
    >>> doubted_labels([0.01, 0.97, 1.0, 0.4], attack_scores=[0.99, 1.0, 1.0, 1.0])
    array([False, False,  True, False])
    """
    scores = np.asarray(scores, dtype=float)
    candidates = np.flatnonzero(scores >= CONFIDENT_PROBABILITY)
    if attack_scores is not None and len(candidates):
        n_errors = _estimate_error_count(scores[candidates], np.asarray(attack_scores, dtype=float))
        candidates = candidates[np.argsort(-scores[candidates], kind="stable")[:n_errors]]
    is_error = np.zeros(len(scores), dtype=bool)
    is_error[candidates] = is_within_noise_limit(len(candidates), len(scores), max_share)
    return is_error


def is_within_noise_limit(
    n_errors: int, n_labels: int, max_fraction: float = MAX_ERROR_FRACTION
) -> bool:
    """Return whether `n_errors` among `n_labels` benign labels is plausible as label noise."""
    return n_errors <= max(MIN_ERROR_LIMIT, max_fraction * n_labels)


def _estimate_error_count(scores: np.ndarray, attack_scores: np.ndarray) -> int:
    confident_scores = attack_scores[attack_scores >= CONFIDENT_PROBABILITY]
    if not len(confident_scores):
        return 0
    median = np.median(confident_scores)
    return round(np.sum(scores >= median) / np.mean(confident_scores >= median))


class MislabeledAttacks(NamedTuple):
    """Masks of the rows labelled benign whose nearest neighbors are nearly all attacks."""

    suspected: np.ndarray
    confirmed: np.ndarray  # high confidence: the subset that is also far from all other benign rows


def find_mislabeled_attacks(
    X: np.ndarray, is_benign: np.ndarray, candidate_mask: np.ndarray | None = None
) -> MislabeledAttacks:
    """Find attacks among the rows labelled benign, or only among those in `candidate_mask`.

    A model's scores cannot detect this reliably, because a few wrong labels lower its confidence in
    the attack. A benign outlier is not flagged, since it is far from the attacks too, and neither
    is a new type of benign traffic, whose rows are each other's neighbors.
    """
    masks = MislabeledAttacks(np.zeros(len(X), dtype=bool), np.zeros(len(X), dtype=bool))
    if np.count_nonzero(~is_benign) <= MISLABEL_NEIGHBOR_COUNT:
        return masks
    order = np.random.default_rng(0).permutation(len(X))  # so that row order does not break ties
    rows, is_benign = X.reshape(len(X), -1)[order], is_benign[order]
    rows = LogScaler(rows[:SCREENING_SAMPLE_SIZE]).transform(rows)
    candidates = np.flatnonzero(
        _find_benign_near_attacks(rows, is_benign)
        if candidate_mask is None
        else candidate_mask[order]
    )

    distances, neighbors = find_nearest_neighbors(
        rows[candidates], rows, 1 + MISLABEL_NEIGHBOR_COUNT
    )
    is_suspected = is_benign[neighbors[:, 1:]].sum(axis=1) <= MAX_BENIGN_NEIGHBORS
    suspected, mean_distances = candidates[is_suspected], distances[is_suspected, 1:].mean(axis=1)
    is_supported = is_benign.copy()
    is_supported[suspected] = False
    if len(suspected) and is_supported.any():
        benign_distances = compute_nearest_distances(rows[suspected], rows[is_supported])
        min_distances = MIN_BENIGN_DISTANCE_RATIO * mean_distances + MIN_BENIGN_DISTANCE_MARGIN
        confirmed = suspected[benign_distances > min_distances]
        if is_within_noise_limit(len(confirmed), is_benign.sum(), MAX_MISLABELED_FRACTION):
            masks.suspected[order[suspected]] = masks.confirmed[order[confirmed]] = True
    return masks


def _find_benign_near_attacks(rows: np.ndarray, is_benign: np.ndarray) -> np.ndarray:
    """Return a mask of the benign rows with an attack among their two nearest in a subsample."""
    _, neighbors = find_nearest_neighbors(rows[is_benign], rows[:SCREENING_SAMPLE_SIZE], 2)
    is_near = np.zeros(len(rows), dtype=bool)
    is_near[is_benign] = ~is_benign[neighbors].all(axis=1)
    return is_near


def find_contradicted_verdicts(
    X: np.ndarray, is_benign: np.ndarray, scaler: LogScaler
) -> np.ndarray:
    """Return a mask of the verdicts whose nearest neighbors all have the opposite verdict.

    Outliers are exempt: the first verdict on a new attack type also has only benign neighbors, but
    is far from them.
    """
    if len(X) <= 2 * VERDICT_NEIGHBOR_COUNT:
        return np.zeros(len(X), dtype=bool)
    rows = scaler.transform(X)
    distances = np.sqrt(compute_squared_distances(rows, rows))
    np.fill_diagonal(distances, np.inf)
    order = np.argpartition(distances, VERDICT_NEIGHBOR_COUNT, axis=1)
    neighbors = order[:, :VERDICT_NEIGHBOR_COUNT]
    mean_distances = np.take_along_axis(distances, neighbors, axis=1).mean(axis=1)
    agreeing_distances = np.where(is_benign[:, None] == is_benign, distances, np.inf).min(axis=1)

    all_disagree = (is_benign[neighbors] != is_benign[:, None]).all(axis=1)
    is_inlier = mean_distances <= MAX_ISOLATION_RATIO * mean_distances[neighbors].mean(axis=1)
    is_unsupported = np.isfinite(agreeing_distances) & (
        agreeing_distances > MIN_AGREEING_DISTANCE_RATIO * mean_distances
    )
    return all_disagree & is_inlier & is_unsupported


def is_like_normal_traffic(rows: Table, X_normal: np.ndarray, n_other_rows: int) -> bool:
    """Return whether the `rows` of a new label resemble normal traffic, not an undetected attack.

    The model classifies many new attacks as benign, so low scores are not sufficient. An attack's
    rows are also nearer to each other than to `X_normal`, and are no more than `n_other_rows`.
    """
    X = rows["X"]
    if min(len(X), len(X_normal)) < MIN_LABEL_ROWS:
        return False
    if np.mean(~rows["alarm"] & (rows["probability"] < 0.5)) < MIN_NON_ALARM_FRACTION:
        return False
    sample_size = min(len(X), len(X_normal), MAX_COMPARED_ROWS)
    scale = LogScaler(X_normal).transform
    sample = scale(X[np.linspace(0, len(X) - 1, sample_size).astype(int)])
    same_label_distances = find_nearest_neighbors(sample, sample, 2)[0][:, 1]
    normal_distances = find_nearest_neighbors(sample, scale(X_normal[-sample_size:]))[0][:, 0]
    return bool(
        len(X) > n_other_rows
        or np.mean(normal_distances <= same_label_distances) >= MIN_NORMAL_NEIGHBOR_FRACTION
    )


def count_contradicted_benign_labels(benign_rows: Table) -> int:
    """Count the `benign_rows` that the model classifies as known attacks, or 0 if there are few."""
    is_known_attack = benign_rows["probability"] >= KNOWN_ATTACK_PROBABILITY
    count = int(np.sum(benign_rows["alarm"] & is_known_attack))
    return 0 if count < MIN_LABEL_ROWS or is_within_noise_limit(count, len(benign_rows)) else count
