"""The training rows that an adapter retains, to retrain its model when late features appear."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from .._utils.arrays import split_blocks
from .._utils.introspection import get_nested_attribute, get_reference_label, is_fitted
from .._utils.labels import BENIGN
from .._utils.state import declare_state
from ._features import FeatureMapping

Target = tuple[Any, Any, float]  # a row's label, family and weight

RETAINED_ROWS = 5000  # rows left after pruning; the history holds up to twice as many
CHUNK_ROWS = 1024  # rows per retraining call; few enough for a detector to exclude contaminants


@declare_state("batches", answers="targets")
class TrainingHistory:
    """The newest rows of each label and family, in order of arrival.

    When it holds twice `RETAINED_ROWS`, the oldest rows of the largest families are evicted, so
    that a rare attack is retained regardless of its age.
    """

    def __init__(self) -> None:
        self.batches: list[np.ndarray] = []
        self.targets: list[Target] = []

    def add_batch(self, values: np.ndarray, targets: Sequence[Target]) -> None:
        """Append a learned batch, and prune the history if it is full."""
        self.batches.append(values if values.dtype == object else np.asarray(values, np.float32))
        self.targets += targets
        if len(self.targets) >= 2 * RETAINED_ROWS:
            group_ids = pd.Series(map(itemgetter(0, 1), self.targets)).factorize()[0]
            ages = pd.Series(group_ids).groupby(group_ids).cumcount(ascending=False).to_numpy()
            retained_indices = np.sort(ages.argsort(kind="stable")[:RETAINED_ROWS])
            self.batches = [np.concatenate(self.batches)[retained_indices]]
            self.targets = [self.targets[index] for index in retained_indices.tolist()]

    def iter_chunks(
        self, features: FeatureMapping, model: Any
    ) -> Iterator[tuple[np.ndarray, list]]:
        """Yield values, padded to `features`, and targets, except those that `model` forgot."""
        if self.targets:
            values = np.concatenate([features.pad_columns(batch) for batch in self.batches])
            retained_indices = np.flatnonzero(~_get_forgotten_mask(self.targets, model))
            # A forest would refit all its trees on each chunk, so it gets a single one.
            chunk_size = 2 * RETAINED_ROWS if get_nested_attribute(model, "blocks") else CHUNK_ROWS
            for indices in split_blocks(retained_indices, chunk_size):
                yield values[indices], [self.targets[index] for index in indices]


def _get_forgotten_mask(targets: list[Target], model: Any) -> np.ndarray:
    """Return a mask of the rows that precede a ``forget`` of their family, which resets counts."""
    is_forgotten = np.zeros(len(targets), dtype=bool)
    if not (
        get_nested_attribute(model, "forget")
        and get_nested_attribute(model, "buffer_contents")
        and is_fitted(model)
    ):
        return is_forgotten
    contents = get_nested_attribute(model, "buffer_contents")()
    remaining_counts = Counter(
        contents.groupby(["label", "family"], sort=False)["seen"].sum().to_dict()
    )
    benign_label, labels = (
        get_nested_attribute(model, "benign_label_"),
        get_nested_attribute(model, "labels_").labels,
    )
    reference_label = get_reference_label(model)
    for index, (label, family, weight) in reversed(list(enumerate(targets))):
        if label in labels and weight > 0:  # the model counts no others
            if pd.isna(family) or family == "":
                family = str(label)
            # Rows that arrived while their label was benign are counted in its unnamed family.
            if label == reference_label and remaining_counts[label, family] <= 0:
                family = BENIGN if label == benign_label else str(label)
            remaining_counts[label, family] -= 1
            is_forgotten[index] = remaining_counts[label, family] < 0
    return is_forgotten
