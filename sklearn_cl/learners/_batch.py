"""Validation, label encoding and weighting of the rows of a call."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._utils.labels import IncrementalLabelEncoder, SkippedRowsReporter
from .._utils.validation import check_labels, check_length, check_weights
from ..exceptions import NothingToLearnError

MINUS_ONE_HINT = (
    "list it in partial_fit's classes=, or for fit set benign_label to None or to a numeric label"
)


@dataclass(init=False, eq=False)
class Batch:
    """Unscaled rows from the stream. A batch unpacks as ``X, y, families``.

    Parameters
    ----------
    X : ndarray of float32
        The rows.
    y, families : ndarray of int
        Each row's label index and family index, in order of first appearance in the stream.
        They are not labels: if the stream starts with the label 1, that label has the index 0.
    weight : ndarray of float32, optional
        Each row's sample weight times its class weight, above zero. By default 1.

    Examples
    --------
    >>> batch = Batch(np.eye(3), np.array([0, 1, 1]), np.array([0, 1, 2])).take(slice(1, 3))
    >>> batch.families, batch.weight
    (array([1, 2]), array([1., 1.], dtype=float32))
    """

    X: np.ndarray
    y: np.ndarray
    families: np.ndarray
    weight: np.ndarray

    def __init__(
        self, X: np.ndarray, y: np.ndarray, families: np.ndarray, weight: np.ndarray | None = None
    ) -> None:
        self.X, self.y, self.families = X, y, families
        self.weight = np.ones(len(y), dtype=np.float32) if weight is None else weight

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.X, self.y, self.families))

    def take(self, rows: slice | np.ndarray) -> Batch:
        """Return the rows that `rows` indexes."""
        return Batch(self.X[rows], self.y[rows], self.families[rows], self.weight[rows])


def check_targets(
    n_rows: int, y: Any, family: Any, sample_weight: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Validate `y`, `family` and `sample_weight`. Return the labels and the weights."""
    y, weight = check_labels(y, n_rows), check_weights(sample_weight, n_rows)
    if family is not None:
        check_length("family", family, n_rows)
    return y, weight


def make_batch(
    encoder: IncrementalLabelEncoder,
    X: np.ndarray,
    y: Any,
    *,
    classes: Any,
    family: Any,
    sample_weight: Any,
    class_weight: dict | str | None,
    reporter: SkippedRowsReporter | None = None,
) -> tuple[IncrementalLabelEncoder, Batch]:
    """Return the encoder extended by the labels in `y`, and the labeled rows with weight > 0."""
    y, weight = check_targets(len(X), y, family, sample_weight)
    is_labeled = ~encoder.find_unlabeled(y, family, classes)
    if isinstance(class_weight, dict):
        weight[is_labeled] *= get_class_weights(class_weight, y[is_labeled])
    is_kept = is_labeled & (weight > 0)
    if reporter is not None:
        reporter.report_rows(~is_labeled & (weight > 0), family)
    if not is_kept.any():
        raise NothingToLearnError(
            "There is nothing to learn: every row has a weight of zero, or has no label (y is -1)."
        )
    if not is_kept.all():
        declared_classes = [] if classes is None else list(classes)
        existing_classes = set(encoder.classes.tolist())
        classes = declared_classes + [
            new for new in pd.unique(y[is_labeled]).tolist() if new not in existing_classes
        ]
        X, y, weight = X[is_kept], y[is_kept], weight[is_kept]
        family = None if family is None else np.asarray(family, dtype=object)[is_kept]
    updated_encoder, label_indices, families = encoder.encode_labels(y, family, classes)
    return updated_encoder, Batch(X, label_indices, families, weight)


def compute_balanced_weights(counts: Any) -> np.ndarray:
    """Return per-label weights that give each label with a nonzero count the same total weight."""
    return sum(counts) / (np.count_nonzero(counts) * np.maximum(counts, 1))


def get_class_weights(class_weight: dict, y: np.ndarray) -> np.ndarray:
    """Return the weight in `class_weight` of each label in `y`, or 1 if it has none."""
    codes, labels = pd.factorize(y)
    for label, weight in class_weight.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise ValueError(f"class_weight[{label!r}] must be finite and >= 0; got {weight!r}.")
        # A key may be a label that is not seen yet, but it must have the labels' type.
        if len(labels) and isinstance(label, str) != isinstance(labels[0], str):
            raise ValueError(
                f"class_weight has the key {label!r}, whose type differs from labels such as "
                f"{labels[:5].tolist()}. Use the labels in y as its keys."
            )
    return np.array([class_weight.get(label, 1) for label in labels.tolist()])[codes]
