"""Distributed learning: collect a buffer on each shard, merge them, and train on the result."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from .._calibration.probabilities import ProbabilityCalibrator
from .._utils.labels import IncrementalLabelEncoder, contains_minus_one
from .._utils.params import Seed, check_params, estimator, make_rng
from ..buffers import (
    Buffer,
    BufferPolicy,
    MergeSource,
    check_mergeable,
    fill_merged_buffer,
    make_policy,
)
from ._batch import Batch, compute_balanced_weights, get_class_weights
from ._holdout import calibrate_on_holdout
from ._stream import StreamClassifier, has_buffer

# A network repeats epochs over a buffer until it has learned this many rows.
MIN_NETWORK_TRAINING_ROWS = 50_000
MAX_EPOCHS = 100  # bounds the passes over a very small buffer


@estimator
class BufferCollector(StreamClassifier):
    """Fill a buffer from one shard of the traffic, and train nothing.

    It accepts the same input as any learner. Its predictions are only the frequencies of the
    labels.

    Parameters
    ----------
    buffer_policy : str or BufferPolicy, default="ecbrs"
        Which rows to keep. "ecbrs", "cbrs" and "reservoir" can be merged.
    buffer_size : int, default=5000
        Rows to keep.

    See Also
    --------
    merge_buffers, fit_from_buffer
    StreamClassifier : The other parameters. Class weights are kept with the rows.

    Examples
    --------
    >>> shard = BufferCollector(buffer_size=10, random_state=0)
    >>> shard.fit(np.ones((100, 1)), [0] * 98 + [1] * 2).buffer_contents()
       label  family  seen  stored  evicted
    0      0  benign    98       8        0
    1      1       1     2       2        0
    """

    buffer_policy: str | BufferPolicy = "ecbrs"
    buffer_size: int = 5000

    def _learn_rows(self, rows: Batch) -> None:
        self.remember(self._count_rows(rows))

    def _compute_probabilities(self, X: np.ndarray) -> np.ndarray:
        counts = np.array([*self.labels_.counts, 0])[self.labels_.get_class_indices()]
        return np.tile(counts / counts.sum(), (len(X), 1))


def merge_buffers(
    shards: Iterable[StreamClassifier], *, random_state: Seed = None
) -> BufferCollector:
    """Merge buffers into one that represents the union of their streams.

    Counts add up, no family loses its last row, and all the rows of a family are
    equally likely to be kept, whichever shard saw them. The shards are not modified.

    Parameters
    ----------
    shards : iterable of BufferCollector, or of fitted learners that have a buffer
        They need the same columns and kind of policy. Labels and families are matched by name.
    random_state : int, RandomState or Generator, optional
        The same value keeps the same rows.

    Returns
    -------
    merged : BufferCollector
        With the first shard's parameters, and the families in order of first appearance. It can
        take more rows, or be merged again.

    Examples
    --------
    >>> X, small = np.ones((100, 1)), {"buffer_size": 10, "random_state": 0}
    >>> east = BufferCollector(**small).fit(X, ["benign"] * 98 + ["worm"] * 2)
    >>> west = BufferCollector(**small).fit(X, ["scan"] + ["benign"] * 99)
    >>> merge_buffers([east, west], random_state=0).buffer_contents()
        label  family  seen  stored  evicted
    0  benign  benign   197       7        0
    1    worm    worm     2       2        0
    2    scan    scan     1       1        0
    """
    shards = list(shards)
    _check_shards(shards)
    first = shards[0]
    merged = BufferCollector(
        buffer_policy=make_policy(first.buffer_.policy),
        buffer_size=first.buffer_size,
        benign_label=first.benign_label,
        random_state=random_state,
    )
    first_sample = _select_samples(first.get_buffer_samples(), np.array([0]))
    _fit_samples(merged, first_sample)  # for the columns only
    merged.labels_ = IncrementalLabelEncoder(first.benign_label)
    _merge_into_model(merged, shards)
    return merged


def fit_from_buffer[Learner: StreamClassifier](
    learner: Learner, source: StreamClassifier
) -> Learner:
    """Reset a learner and train it on a buffer, whose rows and counts it then takes over.

    Parameters
    ----------
    learner : estimator with a buffer
        A forest or a replay network with the same kind of policy. It is fitted in place.
    source : BufferCollector, or a fitted learner that has a buffer
        Usually the result of :func:`merge_buffers`. It is not modified.

    Returns
    -------
    learner : estimator
        Ready to predict, and to continue with `partial_fit`.

    Examples
    --------
    >>> from sklearn_cl import ECBRSClassifier
    >>> east = BufferCollector().fit(np.zeros((500, 1)), ["benign"] * 500)
    >>> west = BufferCollector().fit(np.ones((20, 1)), ["worm"] * 20)
    >>> merged = merge_buffers([east, west], random_state=0)
    >>> model = fit_from_buffer(ECBRSClassifier(random_state=0), merged)
    >>> model.predict([[0], [1]]).tolist(), model.n_samples_seen_
    (['benign', 'worm'], 520)
    """
    _check_shards([source])
    _check_has_buffer(learner)
    check_params(learner)
    check_mergeable([make_policy(learner.policy()), source.buffer_.policy])
    with _set_benign_label_from(source, learner):
        _train_on_samples(learner, source.get_buffer_samples())
    n_learned = len(learner.labels_.labels)
    _merge_into_model(learner, [source])
    if learner.class_weight is not None:
        _apply_class_weights(learner)
    # A label whose rows the buffer has all dropped was not learned, and keeps probability zero.
    counts = learner.labels_.counts
    counts[n_learned:] = [0] * (len(counts) - n_learned)
    _calibrate_to_stream(learner, np.array(counts[:n_learned]))
    return learner


def _train_on_samples(learner: StreamClassifier, samples: dict) -> None:
    """Fit `learner` on a buffer's samples, in random order."""
    n_rows, rng = len(samples["y"]), make_rng(learner.random_state)
    # A forest needs each row once. A network takes few steps on each, so it needs several epochs.
    n_epochs = math.ceil(MIN_NETWORK_TRAINING_ROWS / n_rows) if hasattr(learner, "backbone") else 1
    _fit_samples(learner, _select_samples(samples, rng.permutation(n_rows)))
    for _ in range(min(n_epochs, MAX_EPOCHS) - 1):
        learner.partial_fit(**_select_samples(samples, rng.permutation(n_rows)))


def _calibrate_to_stream(model: StreamClassifier, counts: np.ndarray) -> None:
    """Calibrate to the label counts of the stream, which a buffer's do not match."""
    buffer, previous = model.buffer_, model.calibrator_
    is_balanced = model.class_weight == "balanced"
    weights = (
        compute_balanced_weights(counts)
        if is_balanced
        else previous.total_weights / previous.counts
    )
    model.calibrator_ = ProbabilityCalibrator()
    model.calibrator_.set_label_counts(counts, weights)
    # The clone applies "balanced" itself, so it is taken out of the stored weights.
    row_weights = buffer.weights / weights[buffer.y] if is_balanced else buffer.weights
    rows = Batch(buffer.X, buffer.y, buffer.families, row_weights)
    calibrate_on_holdout(model, rows, _train_on_samples)


def _apply_class_weights(model: StreamClassifier) -> None:
    """Multiply the weights in the merged buffer by the model's class weights."""
    encoder, buffer = model.labels_, model.buffer_
    if isinstance(model.class_weight, dict):
        weights = get_class_weights(model.class_weight, np.array(list(encoder.labels)))
    else:
        weights = compute_balanced_weights(encoder.counts)
    buffer.set_extra("weight", (buffer.weights * weights[buffer.y]).astype(np.float32))


def _check_has_buffer(model: object) -> None:
    if not has_buffer(model):
        raise ValueError(
            f"{type(model).__name__} has no buffer. Pass a BufferCollector, a forest or a replay "
            "network; of a pipeline pass the last step, and give all shards one fitted encoder."
        )


def _check_shards(shards: list[StreamClassifier]) -> None:
    for shard in shards:
        _check_has_buffer(shard)
        check_is_fitted(shard)
    if not shards or not all(len(shard.buffer_) for shard in shards):
        raise ValueError("Pass at least one shard, and only shards whose buffer holds rows.")
    check_mergeable([shard.buffer_.policy for shard in shards])
    if len({(s.row_shape_, *getattr(s, "feature_names_in_", ())) for s in shards}) > 1:
        raise ValueError("The shards have different columns. Use one fitted encoder for all.")
    if len(benign_labels := {shard.benign_label for shard in shards}) > 1:
        raise ValueError(f"The shards differ in benign_label: {benign_labels}. Use one value.")


def _select_samples(samples: dict, indices: np.ndarray) -> dict:
    """Return the entries at `indices` of a result of ``get_buffer_samples``."""
    return {name: _safe_indexing(values, indices) for name, values in samples.items()}


def _fit_samples(model: StreamClassifier, samples: dict) -> None:
    """Fit `model` on stored samples. They all have a label, so -1 among them is a class."""
    labels = np.unique(samples["y"])
    if contains_minus_one(labels):
        model._learn_rows(model._begin_stream(**samples, classes=labels))
    else:
        model.fit(**samples)


@contextmanager
def _set_benign_label_from(source: StreamClassifier, learner: StreamClassifier) -> Iterator[None]:
    """Resolve ``benign_label="auto"`` by the stream's row counts, which a buffer's do not match."""
    if not source.benign_label == learner.benign_label == "auto" or learner._requires_benign:
        yield
        return
    if source.benign_label_ is not None or source.labels_.is_symmetric:
        learner.benign_label = source.benign_label_
    previous_encoder = getattr(learner, "labels_", None)
    try:
        yield
    finally:
        learner.benign_label = "auto"
        if getattr(learner, "labels_", None) is not previous_encoder:
            learner.labels_.benign_setting = learner.settings_["benign_label"] = "auto"


def _merge_into_model(model: StreamClassifier, shards: list[StreamClassifier]) -> None:
    """Replace a fitted model's buffer and counts with the shards', using the model's indices."""
    encoder, encodings = model.labels_, []
    for shard in shards:
        encoder, *encoding = encoder.encode_labels(*shard.labels_.decode_families(), shard.classes_)
        encodings.append(encoding)
    label_maps = [np.array([encoder.labels[label] for label in s.labels_.labels]) for s in shards]
    counts = np.zeros(len(encoder.labels), dtype=np.int64)
    for shard, label_map in zip(shards, label_maps, strict=True):
        counts[label_map] += shard.labels_.counts

    sources = []
    for shard, label_map, (labels, families) in zip(shards, label_maps, encodings, strict=True):
        # count_rows resolves the benign label and merges its families. The counts are offset so
        # that they equal the totals after the call.
        encoder.counts = (counts - np.bincount(labels, minlength=len(counts))).tolist()
        family_map = encoder.count_rows(labels, families, model._requires_benign)
        sources.append(MergeSource(shard.buffer_, label_map, family_map))
    buffer = Buffer(model.policy(), model.buffer_size, model.rng_)
    fill_merged_buffer(buffer, sources, encoder.benign_family)
    if "scaled" in buffer.extras:
        buffer.extras["scaled"].fill(np.nan)  # each network has a scaling of its own
    model.labels_, model.buffer_ = encoder, buffer
