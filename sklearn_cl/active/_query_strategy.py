"""Selection of rows that are uncertain, diverse, and far from the labelled rows."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from .._utils.distances import (
    LogScaler,
    compute_squared_distances,
    compute_squared_norms,
    find_nearest_neighbors,
)
from .._utils.params import COUNT, SEED, Seed, make_rng, validate_arguments
from .._utils.validation import check_length

EXPLORATION_WEIGHT = 0.02  # exploration: the base weight of every row; maximal uncertainty adds 1
NOVELTY_WEIGHT = 0.2  # the largest weight that novelty adds
N_LOCAL_TRIALS = 8  # candidates sampled for each query, as in greedy k-means++
GROUP_QUERY_FRACTION = 0.2  # of the queries, reserved for alarm groups, and again for others
DISCRETE_STEP = 0.125  # a column whose values are all multiples of this is discrete
MIN_ALARM_GROUP_FRACTION = 0.002  # of the candidates, for a group of alarms to be queried
MIN_NON_ALARM_GROUP_FRACTION = 0.01  # of the candidates, for any other group to be queried
MIN_GROUP_ROWS = 20  # the smallest group or dense region that is queried
DENSITY_MIN_LABELS = 1000  # labelled rows from which dense regions are queried too
MIN_DENSITY_RATIO = 5  # candidates nearest to one labelled row, relative to the mean
MAX_LABELED_ROWS = 4000  # the most recent ones are used, which bounds the neighbor search


@validate_arguments(n_rows=[COUNT], random_state=SEED)
def choose_rows(
    X: ArrayLike,
    attack_probability: ArrayLike | None,
    n_rows: int,
    *,
    known: ArrayLike | None = None,
    novelty: ArrayLike | None = None,
    random_state: Seed = None,
) -> np.ndarray:
    """Select the rows whose labels would be most informative to a model.

    Pure uncertainty sampling spends every query on one type of traffic, and never finds an attack
    that the model confidently classifies as benign. So rows are selected as greedy k-means++
    selects centers: far from labelled rows and earlier selections, and in dense regions. Uncertain
    rows have fifty times the weight of the rest.

    Before those, up to 40% of the queries go to the largest groups of rows that are equal in every
    discrete column, where one misclassification would cause many errors.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The candidates, as finite numbers that need no scaling.
    attack_probability : array-like of shape (n_samples,) or None
        The model's prediction for each, from 0 to 1. None if there is no model yet.
    n_rows : int
        The maximum number of rows to select.
    known : array-like of shape (n_known, n_features), optional
        Rows that have a label already. The last 4,000 are used.
    novelty : array-like of shape (n_samples,), optional
        Each candidate's novelty score, from 0 to 1. Novel rows have more weight.
    random_state : int, RandomState or Generator, optional
        The same value gives the same rows.

    Returns
    -------
    ndarray of int
        Distinct indices into `X`, in order of selection.

    References
    ----------
    Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", SODA 2007.

    Examples
    --------
    >>> X = np.array([[60.0]] * 500 + [[1500.0]] * 500 + [[9e6]])
    >>> sorted(X[choose_rows(X, None, 2, known=[[60.0]], random_state=0), 0].tolist())
    [1500.0, 9000000.0]
    """
    candidates = check_array(X, dtype=np.float32, ensure_min_samples=0, input_name="X")
    probability = _check_unit_interval("attack_probability", attack_probability, len(candidates))
    weights = _compute_query_weights(
        probability, _check_unit_interval("novelty", novelty, len(candidates))
    )
    if not (n_rows and len(candidates)):
        return np.empty(0, dtype=np.intp)
    X_labeled = _check_labeled_rows(known, candidates)
    rows, squared_distances, neighbors = _find_nearest_labeled(candidates, X_labeled)

    is_alarm, n_groups = probability >= 0.5, int(GROUP_QUERY_FRACTION * n_rows)
    representatives = _find_largest_groups(candidates, X_labeled, is_alarm, n_groups)
    if len(X_labeled) >= DENSITY_MIN_LABELS:
        dense_regions = _find_dense_regions(neighbors, squared_distances, ~is_alarm, len(X_labeled))
        representatives = pd.unique(np.r_[dense_regions[:n_groups], representatives])

    rng, selected = make_rng(random_state), list[int]()
    for query_index in range(min(n_rows, len(candidates))):
        if query_index < len(representatives):
            trials = representatives[[query_index]]
        else:
            sampling_weights = (weights * squared_distances).astype(float) + 1e-12
            sampling_weights[selected] = 0
            trials = rng.choice(
                len(candidates), N_LOCAL_TRIALS, p=sampling_weights / sampling_weights.sum()
            )
        trial_distances = np.minimum(
            compute_squared_distances(rows[trials], rows), squared_distances
        )
        best_trial = (trial_distances @ weights).argmin()
        squared_distances = trial_distances[best_trial]
        selected.append(trials[best_trial])
    return np.array(selected)


def _compute_query_weights(probability: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    uncertainty = (4 * probability * (1 - probability)) ** 2
    return uncertainty + NOVELTY_WEIGHT * (1 - probability) * novelty**2 + EXPLORATION_WEIGHT


def _check_unit_interval(name: str, values: ArrayLike | None, n_rows: int) -> np.ndarray:
    array = np.zeros(n_rows, np.float32) if values is None else np.asarray(values, np.float32)
    check_length(name, array, n_rows)
    if not ((array >= 0) & (array <= 1)).all():
        raise ValueError(f"{name} must be from 0 to 1. Pass None if it is unavailable.")
    return array


def _check_labeled_rows(known: ArrayLike | None, X: np.ndarray) -> np.ndarray:
    if known is None or not np.size(known):
        return X[:0]
    X_labeled = check_array(known, dtype=np.float32, input_name="known")[-MAX_LABELED_ROWS:]
    if X_labeled.shape[1] != X.shape[1]:
        raise ValueError(f"known has {X_labeled.shape[1]} columns, but X has {X.shape[1]}.")
    return X_labeled


def _find_nearest_labeled(X: np.ndarray, X_labeled: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return scaled `X`, and the squared distance and index of each row's nearest labelled row."""
    scaler = LogScaler(np.concatenate([X, X_labeled]))
    rows = scaler.transform(X)
    if not len(X_labeled):
        return rows, compute_squared_norms(rows), np.zeros(len(X), dtype=np.intp)
    distances, neighbors = find_nearest_neighbors(rows, scaler.transform(X_labeled))
    return rows, distances[:, 0] ** 2, neighbors[:, 0]


def _find_dense_regions(
    neighbors: np.ndarray, squared_distances: np.ndarray, is_non_alarm: np.ndarray, n_labeled: int
) -> np.ndarray:
    """Return the median candidate around each labelled row that attracts far more than the mean.

    With many labels, every candidate is near one, so a new attack shows only as a dense region.
    """
    candidates = pd.DataFrame({"neighbor": neighbors, "distance": squared_distances})
    non_alarms = candidates[is_non_alarm].sort_values("distance")
    regions = non_alarms.groupby("neighbor")["distance"]
    region_size = regions.transform("size")
    is_median = regions.cumcount() == region_size // 2
    is_dense = region_size >= max(
        MIN_DENSITY_RATIO * len(squared_distances) / n_labeled, MIN_GROUP_ROWS
    )
    weight = (region_size * np.sqrt(non_alarms["distance"]))[is_median & is_dense]
    return weight.sort_values(ascending=False).index.to_numpy()


def _find_largest_groups(
    X: np.ndarray, X_labeled: np.ndarray, is_alarm: np.ndarray, n_groups: int
) -> np.ndarray:
    """Return one index from each of the largest unlabelled groups with equal discrete columns."""
    table = np.concatenate([X_labeled, X])
    # Selects counts, ports and category code bits, but not durations, which are rarely equal.
    is_discrete = (table == np.rint(table / DISCRETE_STEP) * DISCRETE_STEP).all(axis=0)
    if not is_discrete.any():
        return np.empty(0, dtype=np.intp)
    discrete = np.ascontiguousarray(table[:, is_discrete])
    signatures = discrete.view(f"V{discrete.shape[1] * discrete.itemsize}").ravel()
    _, first_indices, sizes = np.unique(signatures, return_index=True, return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    first_indices, sizes = first_indices[order], sizes[order]
    is_eligible = (first_indices >= len(X_labeled)) & (sizes >= MIN_GROUP_ROWS)
    indices, fractions = first_indices[is_eligible] - len(X_labeled), sizes[is_eligible] / len(X)
    alarms = indices[is_alarm[indices] & (fractions >= MIN_ALARM_GROUP_FRACTION)]
    is_large_non_alarm = ~is_alarm[indices] & (fractions >= MIN_NON_ALARM_GROUP_FRACTION)
    non_alarms = indices[is_large_non_alarm][:n_groups]
    return np.concatenate([alarms[: 2 * n_groups - len(non_alarms)], non_alarms])
