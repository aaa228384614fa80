"""Adapting a pipeline that has its own threshold to the `MonitorModel` interface."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone, is_outlier_detector

from .._utils.introspection import get_nested_attribute
from .._utils.labels import BENIGN, NO_LABEL
from .._utils.state import declare_state
from .._utils.table import Table
from ..active import choose_rows
from ..alarms import AlarmRates, NearestAttackIndex, predict_families
from ..io import Flows

# For each source file, the number of rows read so far and their running SHA-256 hash.
type PrefixHashes = dict[str, tuple[int, Any]]


class PipelineScores(NamedTuple):
    probability: np.ndarray
    novelty: np.ndarray
    score: np.ndarray


@declare_state("estimator")
class PipelineAdapter:
    """Adapts an `AlarmClassifier` or a detector. It uses `partial_fit`, so it cannot unlearn."""

    doubted_keys_ = np.empty(0, dtype=np.uint64)

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @staticmethod
    def get_monitor_params(estimator: Any) -> dict[str, Any]:
        """Return the `Monitor` parameters that correspond to `estimator`."""
        if is_outlier_detector(estimator):
            params = {"novelty": clone(estimator), "false_alarm_rate": estimator.contamination}
        else:
            params = {"estimator": clone(estimator.estimator), "novelty": False}
            params["false_alarm_rate"] = estimator.false_alarm_rate
        return params | {
            "buffer_size": get_nested_attribute(estimator, "buffer_size", 0),
            "random_state": get_nested_attribute(estimator, "random_state"),
        }

    def attack_scores(self, X: np.ndarray) -> np.ndarray:
        return self.estimator.attack_scores(X)

    def assess(self, X: np.ndarray) -> PipelineScores:
        score, zeros = self.attack_scores(X), np.zeros(len(X))
        return PipelineScores(zeros if self._is_detector else score.clip(0, 1), zeros, score)

    def threshold_at(self, rate: float) -> float | None:
        return self.estimator.threshold_at(rate)

    def alarm_share_at(self, rate: float) -> float | None:
        rates = getattr(self.estimator, "lifetime_", AlarmRates())
        n_rows = rates.n_benign + rates.n_attacks
        return (rates.n_false_alarms + rates.n_caught) / n_rows if n_rows else None

    def choose_rows(self, X: np.ndarray, n_rows: int, random_state: Any) -> np.ndarray:
        X_labeled, probability = self.stored_rows()["X"], self.assess(X).probability
        return choose_rows(X, probability, n_rows, known=X_labeled, random_state=random_state)

    def likely_families(self, X: np.ndarray, probability: np.ndarray, unknown: str) -> np.ndarray:
        attacks = self.attack_rows_
        attack_index = NearestAttackIndex(attacks, self.normal_rows_) if len(attacks) else None
        return predict_families(attack_index, X, probability, unknown)

    def store(self, X: np.ndarray, y: np.ndarray, classes: Any, family: Any, **unused: Any) -> None:
        if self._is_detector:
            self.estimator.partial_fit(X, y)
        else:
            self.estimator.partial_fit(X, y, classes, family=family)

    def teach(
        self, X: np.ndarray, y: np.ndarray, keys: np.ndarray, family: np.ndarray, *, picked: bool
    ) -> None:
        if (y == NO_LABEL).any():
            raise ValueError(
                "This model was converted from a pipeline, and cannot withdraw a verdict. Restore "
                "an earlier version of it, or learn your logs into a new model."
            )
        self.store(X, y, [0, 1], family)

    def refit(self) -> None:
        """Do nothing: `store` has already trained on the rows."""

    def expect_other_traffic(self) -> None:
        """Do nothing: a detector handles domain shift itself, and a classifier needs labels."""

    def forget(self, family: str) -> None:
        if not hasattr(self.estimator, "forget"):
            raise ValueError(
                "This model does not store rows by family. Restore an earlier version of it."
            )
        self.estimator.forget(family)

    def stored_rows(self) -> Table:
        """Return the buffer's rows, as the columns `X` and `name` (the family)."""
        buffer = get_nested_attribute(self.estimator, "buffer_")
        get_contents = get_nested_attribute(self.estimator, "buffer_contents")
        if buffer is None or not len(buffer):
            n_features = get_nested_attribute(self.estimator, "n_features_in_")
            X = np.empty((0, n_features), dtype=np.float32)
            return Table(X=X, name=np.empty(0, dtype=object))
        if get_contents is None:
            return Table(X=buffer.X, name=np.array([BENIGN, "attack"], dtype=object)[buffer.y])
        families = get_contents()
        names = families["family"].map(str).repeat(families["stored"]).to_numpy(object)
        return Table(X=buffer.X[buffer.families.argsort(kind="stable")], name=names)

    @property
    def lowest_rate_(self) -> float:
        return getattr(self.estimator, "lowest_rate_", 0.0)

    @property
    def normal_rows_(self) -> np.ndarray:
        if not self._is_detector and len(self.estimator.window_.rows):
            return self.estimator.window_.rows
        stored = self.stored_rows()
        return stored["X"][stored["name"] == BENIGN]

    @property
    def attack_rows_(self) -> Table:
        stored = self.stored_rows()
        return stored.take(stored["name"] != BENIGN)

    @property
    def _is_detector(self) -> bool:
        return is_outlier_detector(self.estimator)


@declare_state(marks="prefixes")
class PrefixIndex:
    """The deduplication index of format 1: a (row count, digest) pair for each learned prefix."""

    def __init__(self, prefixes: np.ndarray) -> None:
        self.prefixes = prefixes

    def match_prefix(self, flows: Flows, X: np.ndarray, hashes: PrefixHashes) -> np.ndarray:
        """Return a mask of the rows of a chunk that are in a learned prefix of their file.

        `X` is the encoding of `flows`. `hashes` covers the call's earlier chunks, and is updated.
        """
        offset, hasher = hashes.get(flows.source, (0, hashlib.sha256()))
        time = np.full(len(flows), "NaT", "datetime64[us]") if flows.time is None else flows.time
        parts = [X, pd.util.hash_array(flows.family)[:, None], time[:, None]]
        row_bytes = np.hstack([np.ascontiguousarray(part).view(np.uint8) for part in parts])
        n_rows = len(row_bytes)
        prefixes = {(length - offset, digest) for length, digest in self.prefixes.tolist()}
        n_known = start = 0
        for stop in sorted({stop for stop, _ in prefixes if 0 < stop < n_rows} | {n_rows}):
            hasher.update(row_bytes[start:stop].data)
            start = stop
            if (stop, int.from_bytes(hasher.digest()[:8])) in prefixes:
                n_known = stop
        hashes[flows.source] = offset + n_rows, hasher
        return np.arange(n_rows) < n_known
