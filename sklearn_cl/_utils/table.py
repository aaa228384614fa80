"""A table of NumPy columns. Unlike a DataFrame, it supports 2-D columns and can be saved."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from .state import declare_state


@declare_state("columns")
class Table:
    """An immutable set of named arrays of equal length. Row lookups use the column "key"."""

    def __init__(self, **columns: np.ndarray) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __deepcopy__(self, memo: dict) -> Table:
        return self

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def take(self, rows: Any) -> Table:
        return Table(**{name: column[rows] for name, column in self.columns.items()})

    def select(self, *names: str) -> Table:
        return Table(**{name: self[name] for name in names})

    def assign(self, **columns: Any) -> Table:
        """Return a table with added or replaced columns. A scalar is broadcast to every row."""
        return Table(
            **self.columns
            | {name: self._broadcast_column(values) for name, values in columns.items()}
        )

    def append(self, *others: Table) -> Table:
        """Return the rows of this table followed by those of `others`, in this table's columns."""
        tables = [self, *others]
        return Table(
            **{name: np.concatenate([table[name] for table in tables]) for name in self.columns}
        )

    def drop_keys(self, keys: np.ndarray) -> Table:
        is_retained = ~is_member(self["key"], keys)
        return self if is_retained.all() else self.take(is_retained)

    def drop_duplicates(self, keep: Literal["first", "last"] = "first") -> Table:
        return self.take(~is_duplicate(self["key"], keep))

    def lookup_values(self, keys: np.ndarray, name: str, default: Any) -> np.ndarray:
        """Return the value of column `name` for each of `keys`, or `default` for an absent key."""
        return np.append(self[name], default)[find_indices(keys, self["key"])]

    def merge_columns(self, other: Table, *names: str) -> Table:
        """Return a copy with the columns `names` updated from `other`, matching rows by key."""
        indices = find_indices(self["key"], other["key"])
        is_matched, columns = indices >= 0, {name: self[name].copy() for name in names}
        for name, column in columns.items():
            column[is_matched] = other[name][indices[is_matched]]
        return self.assign(**columns)

    def _broadcast_column(self, values: Any) -> np.ndarray:
        if isinstance(values, np.ndarray):
            return values
        return np.full(len(self), values, dtype=object if isinstance(values, str) else None)


def is_duplicate(keys: np.ndarray, keep: Literal["first", "last", False] = "first") -> np.ndarray:
    """Return a mask of repeated keys, except for the occurrence that `keep` selects."""
    return pd.Index(keys).duplicated(keep)


def is_member(keys: np.ndarray, reference_keys: np.ndarray) -> np.ndarray:
    """Return ``np.isin(keys, reference_keys)``, hashing only `keys`, which may be far shorter."""
    matches = reference_keys[pd.Index(reference_keys).isin(keys)]
    return pd.Index(keys).isin(matches)


def find_indices(keys: np.ndarray, reference_keys: np.ndarray) -> np.ndarray:
    """Return the first index of each of `keys` in `reference_keys`, or -1 if it is absent."""
    first_indices = np.flatnonzero(~is_duplicate(reference_keys))
    return np.append(first_indices, -1)[pd.Index(reference_keys[first_indices]).get_indexer(keys)]


def compute_sampling_priority(
    keys: np.ndarray, positions: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return priorities whose top k form a weighted random sample, independently of chunking.

    This is the Gumbel top-k trick. The noise is a hash of each row's key and, since keys may
    repeat, its position.
    """
    hashes = pd.util.hash_array(keys + positions.astype(np.uint64))
    uniform = ((hashes >> np.uint64(11)) + 0.5) / 2.0**53
    return np.log(weights) - np.log(-np.log(uniform))
