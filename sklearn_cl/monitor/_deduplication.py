"""Deduplication of flows and their labels, so that each is learned once."""

import numpy as np
import pandas as pd
from pandas.util import hash_array

from .._utils.state import declare_state
from .._utils.table import is_duplicate, is_member

MAX_KEYS = 500_000  # exact keys retained, at 8 bytes each
MAX_RUNS = 250_000  # run checksums retained, at 8 bytes each
MEAN_RUN_LENGTH = 512  # flows for each checksum
MIN_DUPLICATE_FRACTION = 0.02  # of a chunk's rows; from here on, equal rows may be distinct flows
MIN_REPLAY_ROWS = 200  # consecutive known rows that identify a replay in such a chunk


@declare_state("keys", runs="run_checksums", times_forgotten="forget_counts")
class DeduplicationIndex:
    """A bounded deduplication index: the latest keys exactly, and many more by run checksum.

    Runs are content-defined: one starts at each flow whose fingerprint is a multiple of
    `MEAN_RUN_LENGTH`, so a log has the same run boundaries wherever it starts. The checksum of a
    run is the sum of its keys.
    """

    def __init__(self) -> None:
        self.keys = self.run_checksums = np.empty(0, dtype=np.uint64)
        self.forget_counts: dict[str, int] = {}

    def contains_flows(self, fingerprints: np.ndarray) -> np.ndarray:
        """Return a mask of the flows of a chunk that have been recorded."""
        run_starts = _find_run_starts(fingerprints)
        return self._contains_keys(fingerprints, run_starts, infer_partial_runs=True)

    def contains_labels(self, fingerprints: np.ndarray, family: np.ndarray) -> np.ndarray:
        """Return a mask of the (flow, label) pairs that are recorded or repeat within the chunk."""
        keys, run_starts = self._hash_labels(fingerprints, family), _find_run_starts(fingerprints)
        return self._contains_keys(keys, run_starts, infer_partial_runs=False) | is_duplicate(keys)

    def record_flows(self, fingerprints: np.ndarray, is_new: np.ndarray) -> None:
        self._record_keys(fingerprints, _find_run_starts(fingerprints), is_new)

    def record_labels(
        self, fingerprints: np.ndarray, family: np.ndarray, is_new: np.ndarray
    ) -> None:
        keys = self._hash_labels(fingerprints, family)
        self._record_keys(keys, _find_run_starts(fingerprints), is_new)

    def invalidate_labels(self, family: str) -> None:
        """Make all recorded labels of `family` count as new, by changing their hash salt."""
        self.forget_counts[family] = self.forget_counts.get(family, 0) + 1

    def _hash_labels(self, fingerprints: np.ndarray, family: np.ndarray) -> np.ndarray:
        """Return a key for each (flow, label) pair, salted with the family's forget count."""
        codes, names = pd.factorize(family)
        salted_names = [f"{name} {self.forget_counts.get(name, 0)}" for name in names]
        return hash_array(fingerprints ^ hash_array(np.array(salted_names, object))[codes])

    def _contains_keys(
        self, keys: np.ndarray, run_starts: np.ndarray, *, infer_partial_runs: bool
    ) -> np.ndarray:
        is_recent = is_member(keys, self.keys)
        is_known_run = is_member(np.add.reduceat(keys, run_starts), self.run_checksums)
        if infer_partial_runs and len(run_starts) > 2:
            # The first and last run of a chunk are truncated, so their checksums cannot match.
            # Next to an old run their flows are old too, although their labels may be new.
            is_old_run = is_known_run & ~np.logical_or.reduceat(is_recent, run_starts)
            is_known_run[[0, -1]] |= is_old_run[[1, -2]]
        return is_recent | is_known_run.repeat(np.diff(run_starts, append=len(keys)))

    def _record_keys(self, keys: np.ndarray, run_starts: np.ndarray, is_new: np.ndarray) -> None:
        checksums = np.add.reduceat(keys, run_starts)
        new_checksums = checksums[~is_member(checksums, self.run_checksums)]
        self.keys = np.concatenate([self.keys, keys[is_new]])[-MAX_KEYS:]
        self.run_checksums = np.concatenate([self.run_checksums, new_checksums])[-MAX_RUNS:]


def find_false_duplicates(keys: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Return a mask of the rows with a known key that are new flows, in a log without times.

    Without times, many distinct flows are equal in every column, and their frequency should be
    learned. So in a log with many equal rows, only a long sequence of known rows is a replay.
    """
    if is_duplicate(keys).mean() < MIN_DUPLICATE_FRACTION:
        return np.zeros(len(keys), dtype=bool)
    sequence_ids = np.cumsum(~is_known)
    is_short_sequence = np.bincount(sequence_ids)[sequence_ids] <= MIN_REPLAY_ROWS
    return is_known & is_short_sequence & (sequence_ids > 0)


def _find_run_starts(fingerprints: np.ndarray) -> np.ndarray:
    return np.union1d([0], np.flatnonzero(fingerprints % np.uint64(MEAN_RUN_LENGTH) == 0))
