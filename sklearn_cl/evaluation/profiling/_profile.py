"""Profiling of any estimator's detection quality and computational cost."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import psutil
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, is_outlier_detector
from sklearn.ensemble import IsolationForest
from sklearn.model_selection import StratifiedKFold, TimeSeriesSplit, check_cv
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing, check_consistent_length, column_or_1d

from ..._utils.families import get_family_names, to_binary_labels
from ..._utils.seeds import clone_with_seed
from ...anomaly import NearestNeighborDetector, PCAReconstruction
from ...exceptions import EvaluationWarning
from ...preprocessing import FlowEncoder
from .._estimators import assign_estimator_names
from .._metrics import FALSE_ALARM_RATE
from ._result import ProfileResult, summarize_run
from ._subprocess import run_in_subprocess
from ._trial import Trial, run_trial

N_SPLITS = 4  # splits for cv="folds" and cv="time"; each costs one run per estimator
FLAG_EVERYTHING = "flag-everything"


def profile(
    estimators: Mapping[str, Any] | Iterable[Any],
    X: Any,
    y: ArrayLike,
    family: ArrayLike | None = None,
    *,
    cv: Any = "folds",
    subsets: Sequence[float] = (0.2, 0.4, 0.6, 0.8, 1.0),
    attack_share: float = 0.02,
    labelled: Mapping[str, int] | None = None,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    n_passes: int = 1,
    time_limit: float | None = None,
    cpus: Sequence[int] | None = None,
    baselines: bool = True,
    random_state: int = 0,
    on_result: Callable[[dict[str, Any]], Any] | None = None,
) -> ProfileResult:
    """Measure detection, training time and memory, epoch by epoch and on growing subsets.

    Runs execute sequentially, each in its own subprocess. One that fails, dies or times out is
    reported with that status, and the others continue. An estimator with ``staged_fit`` is tested
    after each epoch, with the training timers stopped; for any other, a fit counts as one epoch.

    Parameters
    ----------
    estimators : dict of str to estimator, or list of estimators
        Outlier detectors or classifiers, bare or in pipelines. A classifier learns every training
        row with its label, as 0 or 1, and flags above a probability of 0.5.
    X : array-like or DataFrame of shape (n_rows, n_features)
        The rows. Their order is kept in training and in testing.
    y : array-like of shape (n_rows,)
        Labels, as for :func:`detection_metrics`. Unlabelled rows are ignored.
    family : array-like of shape (n_rows,), default=None
        The attack type of each row, for classifiers that accept it.
    cv : "folds", "time", splitter or list of (train, test), default="folds"
        Four stratified random folds, or four splits that each test on the rows after those they
        train on, or custom splits. All estimators use the same splits.
    subsets : list of float, default=(0.2, 0.4, 0.6, 0.8, 1.0)
        Fractions of the training rows, sampled at random. The largest runs on every split, and the
        others on the last split only. The test rows stay the same.
    attack_share : float, default=0.02
        Attacks are dropped from a detector's training rows until they are at most this fraction, as
        detectors assume that attacks are rare. 1 keeps them all, as the paper does.
    labelled : dict of str to int, default=None
        The number of those attacks that are labelled for each named detector, such as ``{"DevNet":
        30}``. Other detectors receive no labels.
    false_alarm_rate : float, default=0.01
        A detector's threshold flags this fraction of the benign training rows, or of a sample of
        about 5,000 of them. Its own threshold is not used.
    n_passes : int, default=1
        Above 1, an estimator with ``partial_fit`` but no ``staged_fit`` learns the rows this
        many times, and each pass is an epoch.
    time_limit : float, default=None
        Wall-clock seconds of training and scoring after which a run is killed. It keeps the
        metrics of the epochs that it finished.
    cpus : list of int, default=None
        Pin each run to these CPUs, with as many threads. Not on macOS.
    baselines : bool, default=True
        Add "isolation-forest", "nearest-neighbour", "pca" and "flag-everything", unless you have
        used those names.
    random_state : int, default=0
        Seeds the folds and subsets. With the split's index added, it replaces every
        ``random_state`` in the estimators.
    on_result : callable, default=None
        Called with each row of ``runs``, as a dict, when its run completes.

    Returns
    -------
    ProfileResult
        The tables, which :class:`ProfileDisplay` draws.

    References
    ----------
    Iannucci, Ables, Anderson, Abburi, Cardellini and Banicescu, "A performance-oriented
    comparison of neural network approaches for anomaly-based intrusion detection".

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> y = np.arange(400) % 5 == 0
    >>> X = np.random.default_rng(0).normal(size=(400, 3)) + 9 * y[:, None]
    >>> result = profile([GaussianNB()], X, y, subsets=[1], baselines=False)
    >>> result.summary()[["f1", "status"]]
                 f1      status
    estimator
    GaussianNB  1.0  4 finished
    """
    named_estimators, labelled = assign_estimator_names(estimators), labelled or {}
    if baselines:
        named_estimators |= {
            name: model for name, model in _make_baselines().items() if name not in named_estimators
        }
    _check_arguments(
        named_estimators, subsets, attack_share, labelled, false_alarm_rate, time_limit, cpus
    )
    check_consistent_length(X, y, family)
    labels = column_or_1d(y)
    y = to_binary_labels(labels, "auto")
    if not (np.any(y == 0) and np.any(y == 1)):
        raise ValueError("y must contain both benign rows and attacks. Check the labels.")
    families = get_family_names(labels, family)
    splits = _make_splits(cv, X, y, random_state)
    *smaller_subsets, largest_subset = sorted(set(map(float, subsets)))
    plan = [(n, largest_subset) for n in range(len(splits))] + [
        (len(splits) - 1, s) for s in smaller_subsets
    ]

    runs = []
    for split_index, subset in plan:
        train, test = splits[split_index]
        sampled_rows = np.random.default_rng([random_state, split_index]).permutation(train)
        sampled_rows = sampled_rows[: max(round(subset * len(sampled_rows)), 1)]
        test_data = _safe_indexing(X, test), y[test]
        for name, estimator in named_estimators.items():
            if is_outlier_detector(estimator):
                rows, y_fit = _select_detector_rows(
                    sampled_rows, y, attack_share, labelled.get(name, 0)
                )
                rate = false_alarm_rate
            else:
                rows = np.sort(sampled_rows)
                y_fit, rate = y[rows].astype(int), None
            train_data = _safe_indexing(X, rows), y[rows], y_fit, families[rows]
            trial = Trial(*train_data, *test_data, rate, n_passes)
            model = clone_with_seed(estimator, random_state + split_index)
            run = run_in_subprocess(run_trial, model, trial, time_limit, cpus)
            record = {
                "estimator": name,
                "split": split_index,
                "subset": subset,
                "n_rows": len(rows),
            }
            record |= summarize_run(run)
            runs.append((record, run))
            error_messages = [] if run.status == "finished" else [f"{run.status}. {run.error}"]
            for message in [*dict.fromkeys(run.warnings), *error_messages]:
                warnings.warn(f"{name}: {message}", EvaluationWarning, stacklevel=2)
            if on_result:
                on_result(record)
    return ProfileResult._from_runs(runs)


class FlagEverything(ClassifierMixin, BaseEstimator):
    """A constant classifier: the baseline for F1, time and memory."""

    def fit(self, X: Any, y: Any) -> Self:
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.tile([0.0, 1.0], (np.shape(X)[0], 1))


def _make_baselines() -> dict[str, Any]:
    # First-party detectors rescale heavy-tailed features themselves; a fair forest needs the same.
    arcsinh_transformer = FunctionTransformer(np.arcsinh)
    return {
        "isolation-forest": make_pipeline(FlowEncoder(), arcsinh_transformer, IsolationForest()),
        "nearest-neighbour": make_pipeline(FlowEncoder(), NearestNeighborDetector()),
        "pca": make_pipeline(FlowEncoder(), PCAReconstruction()),
        FLAG_EVERYTHING: FlagEverything(),
    }


def _make_splits(cv: Any, X: Any, y: np.ndarray, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    rows = np.arange(len(y))
    if isinstance(cv, str):
        splitters = {
            "folds": StratifiedKFold(N_SPLITS, shuffle=True, random_state=seed),
            "time": TimeSeriesSplit(N_SPLITS),
        }
        if cv not in splitters:
            raise ValueError(f"cv={cv!r} is unknown. Pass 'folds', 'time' or a splitter.")
        rows = rows[y >= 0]
        pairs = splitters[cv].split(rows, y[rows])
    else:
        pairs = check_cv(cv, y, classifier=True).split(X, y)
    splits = []
    for split_index, pair in enumerate(pairs):
        train, test = (np.sort(rows[indices][y[rows[indices]] >= 0]) for indices in pair)
        if len(np.unique(y[test])) < 2:
            warnings.warn(
                f"Split {split_index} does not test on both benign rows and attacks, so it "
                "shows only costs.",
                EvaluationWarning,
                stacklevel=3,
            )
        splits.append((train, test))
    if not splits:
        raise ValueError("cv yielded no split. Pass at least one pair of train and test indices.")
    return splits


def _select_detector_rows(
    sampled_rows: np.ndarray, y: np.ndarray, attack_share: float, n_labeled: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Subsample the attacks among shuffled rows. Return sorted indices, and labels or None."""
    benign, attacks = sampled_rows[y[sampled_rows] == 0], sampled_rows[y[sampled_rows] == 1]
    if attack_share < 1:
        attacks = attacks[: int(len(benign) * attack_share / (1 - attack_share))]
    rows = np.sort(np.r_[benign, attacks])
    return rows, np.isin(rows, attacks[:n_labeled]).astype(int) if n_labeled else None


def _check_arguments(
    named_estimators: Mapping[str, Any],
    subsets: Sequence[float],
    attack_share: float,
    labelled: Mapping[str, int],
    false_alarm_rate: float,
    time_limit: float | None,
    cpus: Sequence[int] | None,
) -> None:
    if not named_estimators:
        raise ValueError("There is nothing to profile. Pass at least one estimator.")
    if not (len(subsets) and all(0 < fraction <= 1 for fraction in subsets)):
        raise ValueError(f"Subsets must be fractions in (0, 1]; got subsets={subsets}.")
    if not (0 <= attack_share <= 1 and 0 <= false_alarm_rate < 1):
        raise ValueError(
            "attack_share and false_alarm_rate must be fractions, such as 0.01; "
            f"got {attack_share} and {false_alarm_rate}."
        )
    if not all(name in named_estimators and count >= 0 for name, count in labelled.items()):
        raise ValueError(
            f"labelled must map names in {list(named_estimators)} to counts; got {labelled}."
        )
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"The time limit must be above 0 seconds; got {time_limit}.")
    if cpus is not None:
        available_cpus: list[int] = getattr(psutil.Process(), "cpu_affinity", list)()
        if not (len(cpus) and set(cpus) <= set(available_cpus)):
            raise ValueError(f"Cannot pin to CPUs {list(cpus)}; available CPUs: {available_cpus}.")
