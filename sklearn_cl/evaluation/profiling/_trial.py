"""One profiling trial: timed training epochs, each followed by separately timed scoring."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import _safe_indexing

from ..._utils.introspection import get_last_step, get_transformers
from ..._utils.scoring import compute_attack_scores
from .._estimators import get_supported_fit_params
from .._metrics import compute_alarm_threshold, compute_oracle_f1, point_adjusted_f1

RECALL_FALSE_ALARM_RATES = {"recall_at_0.01": 0.01, "recall_at_0.001": 0.001}
DETECTION_COLUMNS = ["roc_auc", "ap_attack", *RECALL_FALSE_ALARM_RATES, "f1", "false_alarm_rate"]
OPTIMISTIC_COLUMNS = ["oracle_f1", "adjusted_f1", "random_adjusted_f1"]
MAX_REFERENCE_ROWS = 5000  # benign training rows that set a detector's threshold; bounds scoring
SEGMENT_ROWS = 250  # contiguous rows per sampled segment, as some detectors use preceding rows


class Trial(NamedTuple):
    """The data and parameters of one run."""

    X: Any
    y: np.ndarray
    y_fit: np.ndarray | None  # the labels passed to the estimator
    family: np.ndarray
    X_test: Any
    y_test: np.ndarray
    false_alarm_rate: float | None  # None flags above a probability of 0.5
    n_passes: int


class Stopwatch:
    """Accumulates the CPU and wall-clock time spent inside `measure_time` blocks."""

    def __init__(self) -> None:
        self.times = {"cpu_seconds": 0.0, "wall_seconds": 0.0}

    @contextmanager
    def measure_time(self) -> Iterator[None]:
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        yield
        self.times["cpu_seconds"] += time.process_time() - cpu_start
        self.times["wall_seconds"] += time.perf_counter() - wall_start


def run_trial(model: Any, trial: Trial) -> Iterator[dict[str, float]]:
    """Yield the metrics of each epoch, then the total training time and optimistic F1 scores."""
    train_timer, transform_timer = Stopwatch(), Stopwatch()
    X, X_test = trial.X, trial.X_test
    if steps := get_transformers(model):
        transformer = make_pipeline(*steps)
        with train_timer.measure_time():
            X = transformer.fit_transform(X, trial.y_fit)
        with transform_timer.measure_time():
            X_test = transformer.transform(X_test)
    model = get_last_step(model)
    X_reference = None if trial.false_alarm_rate is None else _select_reference_rows(X, trial.y)

    epochs, epoch = _iter_training_epochs(model, X, trial), 0
    while True:
        with train_timer.measure_time():
            if next(epochs, StopIteration) is StopIteration:
                break
        epoch += 1
        score_timer = Stopwatch()
        with score_timer.measure_time():
            scores = _compute_finite_scores(model, X_test)
        threshold = 0.5
        if trial.false_alarm_rate is not None:
            threshold = compute_alarm_threshold(
                _compute_finite_scores(model, X_reference), trial.false_alarm_rate
            )
        seconds = transform_timer.times["cpu_seconds"] + score_timer.times["cpu_seconds"]
        costs = train_timer.times | {"score_microseconds": 1e6 * seconds / len(scores)}
        yield {"epoch": epoch} | costs | _compute_metrics(trial.y_test, scores, threshold)
    if not epoch:
        raise ValueError("staged_fit ended without yielding. It must yield after each epoch.")
    oracle_metrics = {"oracle_f1": compute_oracle_f1(trial.y_test, scores)}
    yield train_timer.times | oracle_metrics | point_adjusted_f1(trial.y_test, scores)


def _iter_training_epochs(model: Any, X: Any, trial: Trial) -> Iterator[Any]:
    if hasattr(model, "staged_fit"):
        yield from model.staged_fit(X, trial.y_fit)
        return
    is_multi_pass = trial.n_passes > 1 and hasattr(model, "partial_fit")
    method = "partial_fit" if is_multi_pass else "fit"
    params = get_supported_fit_params(model, method, trial.family)
    for _ in range(trial.n_passes if is_multi_pass else 1):
        yield getattr(model, method)(X, trial.y_fit, **params)


def _select_reference_rows(X: Any, y: np.ndarray) -> Any:
    benign_indices = np.flatnonzero(y == 0)
    if not len(benign_indices):
        raise ValueError("The training rows of this split hold no benign row.")
    stride = math.ceil(len(benign_indices) / MAX_REFERENCE_ROWS)
    return _safe_indexing(
        X, benign_indices[np.arange(len(benign_indices)) // SEGMENT_ROWS % stride == 0]
    )


def _compute_finite_scores(model: Any, X: Any) -> np.ndarray:
    scores = compute_attack_scores(model, X)
    if not np.isfinite(scores).all():
        raise ValueError("The scores are not finite.")
    return scores


def _compute_metrics(y: np.ndarray, scores: np.ndarray, threshold: float) -> dict[str, float]:
    if y.all() or not y.any():
        return {}
    is_flagged = scores > threshold
    benign_scores, attack_scores = scores[y == 0], scores[y == 1]
    metrics = {
        "roc_auc": roc_auc_score(y, scores),
        "ap_attack": average_precision_score(y, scores),
        "f1": f1_score(y, is_flagged),
        "false_alarm_rate": is_flagged[y == 0].mean(),
    }
    for name, rate in RECALL_FALSE_ALARM_RATES.items():
        metrics[name] = np.mean(attack_scores > compute_alarm_threshold(benign_scores, rate))
    return {name: float(value) for name, value in metrics.items()}
