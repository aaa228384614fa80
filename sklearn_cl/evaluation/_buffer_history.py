"""Snapshots of the composition of a learner's buffer during an evaluation."""

from collections import Counter
from typing import Any, NamedTuple

import pandas as pd

from .._utils.introspection import count_buffer_rows, get_nested_attribute
from .._utils.labels import BENIGN

# Snapshots kept per run; bounds the time spent counting the buffer's rows.
MAX_SNAPSHOTS = 40


class BufferSnapshot(NamedTuple):
    """The stored row count of each family, and the label of the family "benign" at that time."""

    counts: dict[str, int]
    benign_label: Any


def take_buffer_snapshot(model: Any) -> BufferSnapshot:
    return BufferSnapshot(count_buffer_rows(model), get_nested_attribute(model, "benign_label_"))


def build_buffer_table(
    snapshots: list[BufferSnapshot], index: pd.Index, is_intrusion: bool
) -> pd.DataFrame:
    """Return the number of buffered rows per family, with one row per snapshot."""
    records = []
    for counts, benign_label in snapshots:
        # In non-intrusion data the first label, such as the digit 0, is benign only temporarily.
        names = {} if is_intrusion or benign_label is None else {BENIGN: str(benign_label)}
        record = Counter[str]()
        for family, row_count in counts.items():
            record[names.get(family, family)] += row_count
        records.append(dict(record))
    return pd.DataFrame(records, index).fillna(0).astype(int).rename_axis(columns="family")


class BufferHistory:
    """A bounded number of snapshots of a model's buffer, evenly spaced over the stream."""

    def __init__(self) -> None:
        self._snapshots: dict[int, tuple[int, BufferSnapshot]] = {}  # block index: (row, snapshot)
        self._stride = 1

    def update_stride(self, n_blocks: int) -> None:
        """Widen the stride for `n_blocks` blocks in advance, since snapshots are slow to take."""
        while n_blocks > MAX_SNAPSHOTS * self._stride:
            self._stride *= 2
        self._snapshots = {
            block_index: snapshot
            for block_index, snapshot in self._snapshots.items()
            if block_index % self._stride == 0
        }

    def record_block(self, block_index: int, row: int, model: Any) -> None:
        if block_index % self._stride == 0:
            self._snapshots[block_index] = row, take_buffer_snapshot(model)

    def build_table(self, n_rows: int, model: Any, is_intrusion: bool) -> pd.DataFrame:
        by_row = {row: snapshot for row, snapshot in self._snapshots.values() if row < n_rows}
        by_row[n_rows] = take_buffer_snapshot(model)
        index = pd.Index(list(by_row), name="rows")
        return build_buffer_table(list(by_row.values()), index, is_intrusion)
