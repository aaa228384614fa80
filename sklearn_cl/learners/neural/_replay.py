"""Experience replay, and its CBRS and ECBRS presets."""

import math
from typing import ClassVar

import numpy as np

from ..._neural._rows import Rows, concatenate_rows, copy_sample_weights
from ..._utils.params import FRACTION, NON_NEGATIVE, POSITIVE_COUNT, estimator
from ..._utils.state import declare_state
from ...buffers import CBRS, ECBRS, BufferPolicy, DriftAudit
from .._batch import Batch
from ._base import NeuralClassifier

SUBSAMPLING_ERROR_THRESHOLD = 0.1  # rows with a smaller 1 - P(label), the majority, are subsampled
ERROR_EMA_ROWS = 2500  # the span, in rows, of the moving average of the error rate
# Each extra pass moves the averaged weights this fraction towards the latest.
EXTRA_PASS_AVERAGING_RATE = 0.3
FULL_JITTER_COLUMNS = 32  # with fewer columns, rows are closer together, so jitter is scaled down


@declare_state("scaled_at_", "audit_", usual_error_="error_ema_", caches=["_latest_slots"])
@estimator
class BaseReplayClassifier(NeuralClassifier):
    """Base of the learners that train on stream rows and buffer rows together.

    A method overrides :meth:`retrieve` to choose the rows, or :meth:`replay_step` for its loss.

    A batch with more than twice the average error rate, as after a new attack, gets up to
    ``first_passes // 2`` extra passes, each of which also updates the averaged weights.

    Parameters
    ----------
    buffer_size : int, default=5000
        Rows to keep. 0 is fine-tuning without replay.
    replay_size : int, default=128
        Buffer rows in each step.
    step_size : int, optional
        Stream rows in each step. By default the whole batch.
    redraw : bool, default=True
        Draw new buffer rows for each pass over a batch, instead of once.
    jitter : float, default=0.35
        The standard deviation of the noise added to half of the replayed attack rows, after
        scaling. Rows of under 32 columns get proportionally less, and with ``scaling=None`` they
        get none. Without a benign label, the rows of every class get it.
    drift_audit : bool, default=True
        Let a CBRS or ECBRS buffer discard rows that newer labels keep contradicting. See
        :class:`~sklearn_cl.buffers.DriftAudit`.

    See Also
    --------
    NeuralClassifier : The parameters of the network and its training.

    Examples
    --------
    >>> class ReplayOnly(BaseReplayClassifier):
    ...     def replay_step(self, rows, replayed):
    ...         self.take_step(replayed)
    >>> ReplayOnly(batch_size=2, random_state=0).fit([[0], [9]] * 9, [0, 1] * 9).predict([[9]])
    array([1])
    """

    buffer_size: int = 5000
    replay_size: int = 128
    step_size: int | None = None
    redraw: bool = True
    jitter: float = 0.35
    drift_audit: bool = True

    _parameter_constraints = {
        "replay_size": [POSITIVE_COUNT],
        "step_size": [POSITIVE_COUNT, None],
        "redraw": ["boolean"],
        "jitter": [NON_NEGATIVE],
        "drift_audit": ["boolean"],
    }
    _mutable_params: ClassVar[tuple[str, ...]] = (
        "replay_size",
        "step_size",
        "redraw",
        "jitter",
        "drift_audit",
    )

    def start(self) -> None:
        super().start()
        self.scaled_at_ = 0  # scaler_.n_rows_applied when buffer_.extras["scaled"] was last reset
        self.error_ema_ = 0.0
        self.audit_ = DriftAudit(self.rng_.spawn(1)[0])

    def learn_batch(self, batch: Batch) -> None:
        incoming = self.as_rows(batch.X, batch.y, batch.weight)
        sub_batches = [incoming] if self.step_size is None else incoming.split(self.step_size)
        replayed: dict[int, Rows] = {}
        n_errors = [self._run_pass(sub_batches, replayed) for _ in self._iter_passes()]
        if n_errors and len(self.buffer_):
            self._run_extra_passes(sub_batches, replayed, n_errors[-1])
            if self.drift_audit and isinstance(self.buffer_.policy, CBRS):
                self.audit_.observe(batch.X, batch.y, n_errors[0], [self.buffer_])
        self.remember(batch)

    def retrieve(self, rows: Rows) -> Rows:
        """Return the buffer rows to learn together with the incoming `rows`."""
        return self.stored_rows(self.buffer_.policy.draw(self.replay_size))

    def replay_step(self, rows: Rows, replayed: Rows) -> None:
        """Update the weights once, with one loss over both kinds of row."""
        self.take_step(concatenate_rows(rows, replayed))

    def stored_rows(self, slots: np.ndarray) -> Rows:
        """Return the rows in some slots of the buffer, ready for the network."""
        self._latest_slots = slots
        weight = None if self.mean_weight_ is None else self.buffer_.weights.take(slots)
        return self._to_device_rows(
            self._get_scaled_rows(slots), self.buffer_.y.take(slots), weight
        )

    def _run_pass(self, sub_batches: list[Rows], replayed: dict[int, Rows]) -> int:
        """Take a step on each sub-batch. Return the error count before the steps."""
        n_errors = 0
        for index, rows in enumerate(sub_batches):
            if not len(self.buffer_):
                self.take_step(rows)
                continue
            if self.redraw or index not in replayed:
                replayed[index] = self._add_jitter(self._restore_weights(self.retrieve(rows)))
            self.replay_step(rows, replayed[index])
            n_errors += self.network_.count_errors(rows)
        return n_errors

    def _run_extra_passes(
        self, sub_batches: list[Rows], replayed: dict[int, Rows], n_errors: int
    ) -> None:
        """Repeat passes over a batch while its error rate is far above the moving average."""
        n_rows = sum(len(rows.y) for rows in sub_batches)
        max_errors = 2 * self.error_ema_ * n_rows + 0.5
        if n_errors > max_errors + 1:  # a single excess error is not significant
            for _ in range(self.first_passes // 2):
                n_errors = self._run_pass(sub_batches, replayed)
                self.network_.snapshots["average"].lerp_(
                    self.network_.weights, EXTRA_PASS_AVERAGING_RATE
                )
                if n_errors <= max_errors:
                    break
        ema_rate = min(n_rows / min(self.n_samples_seen_, ERROR_EMA_ROWS), 1)
        self.error_ema_ += ema_rate * (n_errors / n_rows - self.error_ema_)

    def _restore_weights(self, rows: Rows) -> Rows:
        """Restore the sample weights of `rows`, if an override of `retrieve` has dropped them."""
        if rows.weight is None and self.mean_weight_ is not None and hasattr(self, "_latest_slots"):
            return copy_sample_weights(self.stored_rows(self._latest_slots), rows)
        return rows

    def _add_jitter(self, rows: Rows) -> Rows:
        """Add Gaussian noise to half of the attack rows, so that small families generalize."""
        benign_index = self.labels_.labels.get(self.labels_.benign_label)
        if not self.jitter or self.scaler_ is None:
            return rows
        # There is a benign label, but none of its rows has been seen.
        if benign_index is None and not self.labels_.is_symmetric:
            return rows
        X, y = rows.X.numpy(force=True).copy(), rows.y.numpy(force=True)
        is_eligible = True if benign_index is None else y != self.outputs_[benign_index]
        indices = np.flatnonzero(is_eligible & (self.rng_.random(len(y)) < 0.5))
        std = self.jitter * min(math.prod(self.row_shape_) / FULL_JITTER_COLUMNS, 1)
        X[indices] += std * self.rng_.standard_normal((len(indices), *X.shape[1:]), np.float32)
        return Rows(self.network_.to_tensor(X), rows.y, rows.weight)

    def _get_scaled_rows(self, slots: np.ndarray) -> np.ndarray:
        """Return the scaled rows in `slots`, cached in the extra "scaled", where NaN is stale."""
        buffer, scaler = self.buffer_, self.scaler_
        if scaler is None:
            return buffer.X.take(slots, axis=0)
        if self.scaled_at_ != scaler.n_rows_applied or "scaled" not in buffer.extras:
            self.scaled_at_ = scaler.n_rows_applied
            buffer.set_extra("scaled", np.full_like(buffer.X, np.nan))
        scaled = buffer.extras["scaled"]
        first_values = scaled.reshape(len(scaled), -1)[:, 0]
        stale_slots = np.asarray(slots)[np.isnan(first_values[slots])]
        if len(stale_slots):
            scaled[stale_slots] = scaler.transform(buffer.X.take(stale_slots, axis=0))
        return scaled.take(slots, axis=0)

    def _get_subsampling_threshold(self) -> float:
        return SUBSAMPLING_ERROR_THRESHOLD if len(self.buffer_) else 0.0


@estimator
class ReplayClassifier(BaseReplayClassifier):
    """Experience replay: a network that learns each batch together with rows from a buffer.

    Parameters
    ----------
    buffer_policy : str or BufferPolicy, default="ecbrs"
        Which rows to keep and draw: "ecbrs", "cbrs", "reservoir", "ring", or an instance.
        Searching ``buffer_policy__gamma`` needs an instance.
    buffer_size : int, default=5000
        Rows to keep. 0 is fine-tuning without replay.

    See Also
    --------
    sklearn_cl.learners.BaseReplayClassifier : The other parameters of replay.
    sklearn_cl.learners.NeuralClassifier : The parameters of the network and its training.

    References
    ----------
    Chaudhry et al., "On tiny episodic memories in continual learning", 2019.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(6000, centers=[[0, 0], [9, 0], [0, 9]], shuffle=False, random_state=0)
    >>> model = ReplayClassifier(buffer_policy="reservoir", buffer_size=100, random_state=0)
    >>> model.fit(X, y).score(X, y) > 0.95
    True
    """

    buffer_policy: str | BufferPolicy = "ecbrs"


@estimator
class ECBRSClassifier(BaseReplayClassifier):
    """Replay from an :class:`~sklearn_cl.buffers.ECBRS` buffer, which protects rare attacks.

    Parameters
    ----------
    buffer_size : int, default=5000
        Rows to keep.
    gamma : float, default=0.5
        The fraction of the buffer below which the most frequent family, usually benign, is not
        evicted. It has no effect until there are enough attack rows to fill the rest.

    See Also
    --------
    sklearn_cl.learners.BaseReplayClassifier : The other parameters of replay.
    sklearn_cl.learners.NeuralClassifier : The parameters of the network and its training.

    References
    ----------
    Amalapuram, Channappayya and Tamma, "Augmented memory replay-based continual learning
    approaches for network intrusion detection", NeurIPS 2023.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, kind = make_blobs([10, 3000], centers=[[9, 9], [0, 0]], shuffle=False, random_state=0)
    >>> model = ECBRSClassifier(buffer_size=100, random_state=0)
    >>> model = model.fit(X, kind == 0, family=np.where(kind == 0, "worm", None))
    >>> model.predict([[9, 9], [0, 0]])
    array([ True, False])
    >>> model.buffer_contents()
       label  family  seen  stored  evicted
    0   True    worm    10      10        0
    1  False  benign  3000      90        0
    """

    gamma: float = 0.5

    _parameter_constraints = {"gamma": [FRACTION]}

    def policy(self) -> BufferPolicy:
        return ECBRS(gamma=self.gamma)


@declare_state("stream_weight_")
class CBRSClassifier(BaseReplayClassifier):
    """Replay from a :class:`~sklearn_cl.buffers.CBRS` buffer, with that paper's two-term loss.

    The stream's loss has weight 1 / (families seen), and the replayed rows' loss has the rest.

    Parameters
    ----------
    buffer_size : int, default=5000
        Rows to keep.

    See Also
    --------
    sklearn_cl.learners.BaseReplayClassifier : The other parameters of replay.
    sklearn_cl.learners.NeuralClassifier : The parameters of the network and its training.

    References
    ----------
    Chrysakis and Moens, "Online continual learning from imbalanced data", ICML 2020.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs([10, 3000], centers=[[9, 9], [0, 0]], shuffle=False, random_state=0)
    >>> CBRSClassifier(buffer_size=100, random_state=0).fit(X, y).predict([[9, 9], [0, 0]])
    array([0, 1])
    """

    def policy(self) -> BufferPolicy:
        return CBRS()

    def learn_batch(self, batch: Batch) -> None:
        seen_families = np.flatnonzero(self.buffer_.policy.n_seen_)
        self.stream_weight_ = 1 / len(np.union1d(seen_families, batch.families))
        super().learn_batch(batch)

    def replay_step(self, rows: Rows, replayed: Rows) -> None:
        self.take_step(concatenate_rows(rows, replayed, self.stream_weight_))
