"""Detection of contamination: unlabelled rows that are more likely attacks than normal traffic."""

from typing import NamedTuple

import numpy as np

from .thresholds import Threshold

MAX_TAIL_PROBABILITY = 0.1  # a contaminant scores above at least 90% of the normal rows
# Above this excess, as a fraction of a chunk, too many attacks go undetected, so all are masked.
MAX_EXCESS_FRACTION = 0.2
NEAR_TOTAL_FRACTION = 0.98  # of a chunk; if more rows are in the tail, `is_near_total` is set


class Contamination(NamedTuple):
    """The result of `find_contamination`."""

    mask: np.ndarray  # the rows to exclude
    tail: float = 0.0  # the fraction of normal rows, those with the top scores, that `mask` removes
    tail_excess: float = 0.0  # the number of rows in the tail, minus twice the expected number
    is_near_total: bool = False


def find_contamination(scores: np.ndarray, normal_scores: np.ndarray) -> Contamination:
    """Find the upper tail of `scores` that has over twice the count that `normal_scores` predict.

    A row in this tail is more likely a contaminant than normal. The cutoff maximizes the count of
    higher scores minus twice its expectation.
    """
    p_values = Threshold(normal_scores).tail_probability(scores)
    cutoffs = np.append(0, np.sort(p_values[p_values <= MAX_TAIL_PROBABILITY]))
    excess_counts = np.arange(len(cutoffs)) - 2 * len(scores) * cutoffs
    cutoff, excess_count = float(cutoffs[excess_counts.argmax()]), float(excess_counts.max())
    mask = p_values <= cutoff
    if excess_count > MAX_EXCESS_FRACTION * len(scores):
        return Contamination(
            np.ones_like(mask), 0.0, excess_count, bool(mask.mean() > NEAR_TOTAL_FRACTION)
        )
    return Contamination(mask, cutoff, excess_count)
