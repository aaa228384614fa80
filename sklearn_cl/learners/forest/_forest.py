"""A random forest that learns from a stream."""

import math
from collections.abc import Callable
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..._utils.interrupts import defer_interrupts
from ..._utils.params import POSITIVE_COUNT, Interval, StrOptions, estimator
from ..._utils.state import declare_state
from ...buffers import ECBRS, Buffer, BufferPolicy, DriftAudit
from .._batch import Batch, compute_balanced_weights
from .._holdout import calibrate_on_holdout
from .._stream import SMOOTHING, StreamClassifier
from ._ensemble import Ensemble
from ._growing import grow_trees
from ._sampling import concatenate, sample_rows, stored_rows
from ._tree import Tree, flatten_rows

DOUBT = 0.1  # a row whose label had a probability this far below 1 reweighs the leaves
FEWEST_TREES = 4  # grown together, since preparing their rows costs as much as growing two
TREES_PER_SAMPLE = 10
ROWS_PER_TREE = 64  # small calls earn the credit for one new tree with this many rows
ROWS_PER_TREE_IN_A_LOOP = 1000  # and calls of at most batch_size rows with this many
TREES_PER_ERRING_CALL = 0.4  # more credit, as reweighing cannot part rows that share their leaves
SHARE_IN_A_LOOP = 0.36  # of n_estimators, for a forest that such calls have grown
CREDIT_PER_MISS = 0.1  # the share of the credit that a misclassified row spends
YOUNG_SIZES = (4, 16, 128, 1024)  # the trees are outgrown as the stream reaches these
STALE_SHARE = 0.02  # of the stored rows; if more are discarded, the trees are stale too
MAX_HOLDOUT_TREES = 25  # grown only to score held-out rows for calibration; fewer vote too coarsely


@declare_state("ensemble_", "recent_", "audit_", "credit_")
@estimator
class BufferedForestClassifier(StreamClassifier):
    """A random forest, grown on the recent rows together with a buffer of earlier ones.

    The rows of every call take effect at once. A large call replaces the recent rows with its own,
    and regrows every tree; if it has no benign rows, the recent benign ones stay. A small call adds
    to the recent rows, and costs little unless the forest misclassifies them. Then the incorrect
    leaves lose weight in the vote, and new trees replace the oldest. After concept drift, the rows
    of the old concept are evicted (see :class:`~sklearn_cl.buffers.DriftAudit`).

    Parameters
    ----------
    buffer_policy : str or BufferPolicy, default="ecbrs"
        Which rows to keep: "ecbrs", "cbrs", "reservoir", "ring", or an instance.
    buffer_size : int, default=5000
        Earlier rows to keep. With 0 the forest forgets all but the recent rows.
    n_estimators : int, default=100
        Number of trees. A forest that is trained only on mini-batches keeps about a third.
    splitter : {"random", "best"}, default="random"
        "random" draws each candidate split at random, as extremely randomized trees do. "best"
        searches for it on a bootstrap sample, as Breiman's forest does.
    max_features : "sqrt", int or float, default=0.3
        Columns to try at each split, as a count or a fraction.
    max_rows : int, default=20_000
        Maximum number of recent rows. A larger call is subsampled, but its rare families are not.
    large_call : int, default=1000
        Minimum number of rows in a large call.
    batch_size : int, default=32
        Rows that `prequential` and `to_river` gather for each call. Calls of no more rows than
        this count as mini-batches, and replace fewer trees.
    n_jobs : int, optional
        Threads that grow trees, and that score large calls.
    class_weight : dict or "balanced", optional
        A weight for each label. "balanced" weights them inversely to the rows that a tree grows on.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
        Each column's fraction of the splits' total entropy decrease on the stored rows.
    ensemble_ : Ensemble
        Its ``trees``, newest first.
    buffer_, recent_ : Buffer
        The rows on which trees are grown.

    See Also
    --------
    StreamClassifier : The parameters `benign_label` and `random_state`.

    References
    ----------
    Breiman, "Random forests", Machine Learning, 2001.

    Geurts, Ernst and Wehenkel, "Extremely randomized trees", Machine Learning, 2006.

    Freund, Schapire, Singer and Warmuth, "Using and combining predictors that specialize",
    STOC 1997.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs([10, 3000], centers=[[9, 9], [0, 0]], shuffle=False, random_state=0)
    >>> model = BufferedForestClassifier(buffer_size=100, random_state=0)
    >>> model = model.partial_fit(X[:1500], y[:1500]).partial_fit(X[1500:], y[1500:])
    >>> model.predict([[9, 9], [0, 0]])
    array([0, 1])
    """

    buffer_policy: str | BufferPolicy = "ecbrs"
    buffer_size: int = 5000
    n_estimators: int = 100
    splitter: str = "random"
    max_features: str | float = 0.3
    max_rows: int = 20_000
    large_call: int = 1000
    batch_size: int = 32
    n_jobs: int | None = None

    _parameter_constraints = {
        "n_estimators": [POSITIVE_COUNT],
        "splitter": [StrOptions({"random", "best"})],
        "max_features": [
            StrOptions({"sqrt"}),
            POSITIVE_COUNT,
            Interval(Real, 0, 1, closed="right"),
        ],
        "max_rows": [POSITIVE_COUNT],
        "large_call": [POSITIVE_COUNT],
        "batch_size": [POSITIVE_COUNT],
        "n_jobs": [POSITIVE_COUNT, Interval(Integral, None, 0, closed="neither"), None],
    }
    _mutable_params = ("max_features", "large_call", "batch_size", "n_jobs")

    def start(self) -> None:
        super().start()
        self.recent_ = Buffer("ring", self.max_rows, self.rng_)
        self.audit_ = DriftAudit(self.rng_)
        self.credit_ = float(self.n_estimators)  # trees that small calls may replace

    def regrow(self) -> Self:
        """Refit every tree on all stored rows, for example after changing `max_features`."""
        check_is_fitted(self)
        self._apply_param_changes()
        if len(self.recent_) or len(self.buffer_):
            self.ensemble_ = Ensemble(self._grow_trees(self.n_estimators, self._get_stored_rows()))
        return self

    def blocks(self, n_rows: int) -> list[slice]:
        """Split a call into blocks, for a caller that scores each block before it is learned.

        Scores are unreliable unless the forest has learned as many rows as it scores, and each
        large block replaces the recent rows. So the blocks double in size, and the last is large.
        """
        n_seen = self.n_samples_seen_ if self.__sklearn_is_fitted__() else 0
        boundaries, min_size = [n_rows], max(1024, self.large_call)
        while boundaries[0]:
            start = boundaries[0] - max((n_seen + boundaries[0]) // 2, min_size)
            boundaries.insert(0, start if start >= min_size else 0)
        return [slice(start, stop) for start, stop in pairwise(boundaries)]

    def row_predictor(self) -> Callable[[np.ndarray], np.ndarray]:
        if not self.__sklearn_is_fitted__() or len(self.row_shape_) > 1:
            return super().row_predictor()
        predict_row, columns = self.ensemble_.make_row_function(), self.labels_.get_class_indices()
        if (calibration := self._get_calibration()) is not None:
            to_probabilities = calibration.make_row_function()
            return lambda row: to_probabilities(
                [math.log(vote + SMOOTHING) for vote in predict_row(row)[columns].tolist()]
            )
        is_seen = columns >= 0
        if is_seen.all():
            return lambda row: predict_row(row)[columns]
        return lambda row: predict_row(row)[columns] * is_seen

    @property
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        rows = self._apply_class_weights(self._get_stored_rows())
        X, trees = flatten_rows(rows.X), self.ensemble_.trees
        gains = np.sum([tree.compute_importances(X, rows.y, rows.weight) for tree in trees], axis=0)
        return gains / (gains.sum() or 1)

    def _learn_rows(self, rows: Batch) -> None:
        with defer_interrupts():
            batch = self._count_rows(rows)
            weighted = self._apply_balancing_weights(batch)
            self._update_calibrator(weighted, self._compute_label_logits)
            self.calibrator_.count_labels(weighted.y, weighted.weight)
            if len(batch.y) >= self.large_call or not hasattr(self, "ensemble_"):
                if not self.calibrator_.is_fitted:
                    n_trees = min(self.n_estimators, MAX_HOLDOUT_TREES)
                    rows = concatenate(stored_rows(self.buffer_), batch)
                    calibrate_on_holdout(self, rows, n_estimators=n_trees)
                self._learn_large_batch(batch)
            else:
                self._learn_small(batch)

    def _compute_label_logits(self, X: np.ndarray) -> np.ndarray:
        return np.log(self.ensemble_.predict_proba(X, self.n_jobs) + SMOOTHING)

    def _learn_large_batch(self, batch: Batch) -> None:
        n_errors = 0.0
        if hasattr(self, "ensemble_"):
            sample = batch.take(slice(None, None, math.ceil(len(batch.y) / 1000)))
            errors, _ = self.ensemble_.compute_errors(sample.X, sample.y)
            n_errors = np.mean(errors > 0.5) * len(batch.y)
        self.audit_.observe(batch.X, batch.y, n_errors, [self.buffer_, self.recent_])
        self._replace_recent_rows(batch)
        self.ensemble_ = Ensemble(self._grow_trees(self.n_estimators, self._get_stored_rows()))
        self.remember(batch)  # after growing, since this evicts rows from the buffer
        self.credit_ = float(self.n_estimators)

    def _replace_recent_rows(self, batch: Batch) -> None:
        recent, benign = self.recent_, self.labels_.benign_family
        # An attack-only batch must not evict the recent benign rows.
        if benign not in batch.families:
            batch = concatenate(stored_rows(recent, recent.families == benign), batch)
        if len(batch.y) > self.max_rows:
            sample = Buffer(ECBRS(gamma=0.5), self.max_rows, self.rng_)
            sample.add(batch.X, batch.y, batch.families, benign, weight=batch.weight)
            batch = stored_rows(sample)
        self.recent_ = Buffer("ring", self.max_rows, self.rng_)
        self.recent_.add(*batch, weight=batch.weight)

    def _learn_small(self, batch: Batch) -> None:
        errors, n_right = self.ensemble_.compute_errors(batch.X, batch.y)
        n_rows, missed = len(errors), errors > 0.5
        n_missed = int(np.count_nonzero(missed))
        n_stale = self.audit_.observe(batch.X, batch.y, n_missed, [self.buffer_, self.recent_])
        self.recent_.add(*batch, weight=batch.weight, difficulty=errors)
        self.remember(batch, difficulty=errors)

        in_a_loop = n_rows <= self.batch_size
        earned = n_rows / (ROWS_PER_TREE_IN_A_LOOP if in_a_loop else ROWS_PER_TREE)
        earned += TREES_PER_ERRING_CALL * (n_missed > 0)
        self.credit_ = min(self.credit_ + earned, self.n_estimators)
        size = math.ceil(self.n_estimators * SHARE_IN_A_LOOP) if in_a_loop else self.n_estimators
        trees, n_seen = self.ensemble_.trees, self.n_samples_seen_
        if any(n_seen - n_rows < outgrown <= n_seen for outgrown in YOUNG_SIZES):
            n_trees = size
        else:
            size = max(size, len(trees))
            n_trees = self._trees_due(batch.families[missed], n_right[missed], n_stale)
        if n_trees:
            grown = self._grow_on_samples(min(n_trees, size), n_rows)
            self.ensemble_ = Ensemble((grown + trees)[:size])
        if (doubted := errors > DOUBT).any():
            self.ensemble_.reweigh(batch.X[doubted], batch.y[doubted])

    def _trees_due(self, families: np.ndarray, n_right: np.ndarray, n_stale: int) -> int:
        """Return how many trees to grow for a call's missed rows, and spend the credit for them."""
        is_stale = n_stale > STALE_SHARE * (len(self.recent_) + len(self.buffer_))
        if is_stale or self.ensemble_.n_labels < len(self.labels_.labels):
            return self.n_estimators
        if not len(families):
            return 0
        n_trees = 0
        if self.credit_ >= FEWEST_TREES:
            share = min(1, CREDIT_PER_MISS * len(families))
            n_trees = max(FEWEST_TREES, int(share * self.credit_))
            self.credit_ -= n_trees
        # Reweighing needs trees that are right, so those are grown even without credit.
        is_new = np.bincount(families)[families] == np.take(self.buffer_.policy.n_seen_, families)
        if is_new.any() or n_right.min() < FEWEST_TREES - 1:
            n_trees = max(n_trees, FEWEST_TREES)
        return n_trees

    def _grow_on_samples(self, n_trees: int, n_newest: int) -> list[Tree]:
        trees, grown = self.ensemble_.trees, list[Tree]()
        while n_left := n_trees - len(grown):
            rows = sample_rows(self.recent_, self.buffer_, n_newest, trees, self.rng_)
            grown += self._grow_trees(
                min(n_left, TREES_PER_SAMPLE),
                rows,
                min_samples_split=2,  # so that each of the newest rows can take effect
                subsample_text_bits=n_newest <= self.batch_size,
            )
        return grown

    def _grow_trees(self, n_trees: int, rows: Batch, **options: Any) -> list[Tree]:
        return grow_trees(
            self._apply_class_weights(rows),
            n_trees,
            len(self.labels_.labels),
            self.rng_,
            splitter=self.splitter,
            max_features=self.max_features,
            n_jobs=self.n_jobs,
            **options,
        )

    def _get_stored_rows(self) -> Batch:
        return concatenate(stored_rows(self.recent_), stored_rows(self.buffer_))

    def _rebalance_weights(self, rows: Batch) -> Batch:
        return rows  # trees are balanced on their own rows; see _apply_class_weights

    def _apply_class_weights(self, rows: Batch) -> Batch:
        if self.class_weight == "balanced":
            rows.weight = rows.weight * compute_balanced_weights(np.bincount(rows.y))[rows.y]
        return rows

    def _remove_family(self, family_index: int) -> None:
        super()._remove_family(family_index)
        if family_index < len(self.recent_.policy.n_seen_):
            self.recent_.remove(family_index)
        self.regrow()

    def _compute_probabilities(self, X: np.ndarray) -> np.ndarray:
        columns, label_probabilities = (
            self.labels_.get_class_indices(),
            self.ensemble_.predict_proba(X, self.n_jobs),
        )
        return label_probabilities.take(columns, axis=1, mode="clip") * (columns >= 0)
