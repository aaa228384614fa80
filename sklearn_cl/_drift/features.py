"""Detection of feature drift: raw columns whose distribution differs from the training data."""

import math
from typing import Self

import numpy as np
import pandas as pd

from .._utils.fields import parse_field
from .._utils.formatting import format_number
from .._utils.state import declare_state
from .._utils.validation import to_pandas

MAX_SAMPLED_ROWS = 2000  # rows sampled from each chunk, which bounds the cost
DECAY_HORIZON_ROWS = 100_000  # older rows decay exponentially once this many have been seen
MAX_CATEGORIES = 200  # per column, which bounds the memory
MIN_DRIFT_DISTANCE = 0.3  # the fraction of rows that must have shifted, beyond sampling error
MISSING_BIN = "?"  # cannot collide with a category, since "?" parses as a missing value

Histogram = dict[float | str, float]  # row fractions by rounded number, category or MISSING_BIN


@declare_state("n_rows", "shares")
class ColumnSummary:
    """A bounded histogram of each raw column, for detecting the columns that have drifted.

    Attributes
    ----------
    n_rows : int
        Rows seen.
    shares : dict
        For each column, the fraction of rows by category or by rounded number. It reflects about
        the last 100,000 rows.

    Examples
    --------
    >>> baseline = pd.DataFrame({"bytes": [1000.0] * 50, "service": "http", "packets": 4.0})
    >>> drifted = baseline.assign(bytes=10.0, service="dns")
    >>> ColumnSummary().update(baseline).moved(drifted)
    {'bytes': 'typically 10, was 1,000', 'service': "'dns' in 100% of rows, was 0%"}
    """

    def __init__(self) -> None:
        self.n_rows = 0
        self.shares: dict[str, Histogram] = {}

    def update(self, X: pd.DataFrame) -> Self:
        """Add more rows of normal traffic to the histograms."""
        if not len(X):
            return self
        weight = len(X) / (min(self.n_rows, DECAY_HORIZON_ROWS) + len(X))
        histograms = {
            name: _merge_histograms(self.shares.get(name, histogram), histogram, weight)
            for name, histogram in _compute_histograms(X).items()
        }
        self.shares, self.n_rows = self.shares | histograms, self.n_rows + len(X)
        return self

    def moved(self, X: pd.DataFrame) -> dict[str, str]:
        """Return a description of each drifted column of `X`, in decreasing order of drift."""
        if not (len(X) and self.n_rows):
            return {}
        # The Kolmogorov-Smirnov critical distance, at a significance level of about 0.001.
        critical_distance = 2 / math.sqrt(min(len(X), self.n_rows, MAX_SAMPLED_ROWS))
        drifts = {
            name: _measure_drift(self.shares[name], current)
            for name, current in _compute_histograms(X).items()
            if name in self.shares
        }
        ranked = sorted(drifts.items(), key=lambda item: -item[1][0])
        return {
            name: description
            for name, (distance, description) in ranked
            if distance > MIN_DRIFT_DISTANCE + critical_distance
        }


def _compute_histograms(X: pd.DataFrame) -> dict[str, Histogram]:
    X = to_pandas(X)
    if len(X) > MAX_SAMPLED_ROWS:
        X = X.sample(MAX_SAMPLED_ROWS, random_state=0)
    return {str(name): _compute_histogram(column) for name, column in X.items()}


def _compute_histogram(column: pd.Series) -> Histogram:
    if column.dtype.kind in "biuf":
        numbers, counts = np.unique(_round_to_bin(column.to_numpy(float)), return_counts=True)
        bins = numbers.tolist()
    else:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        fields, counts = [parse_field(value, column.name) for value in values], np.bincount(codes)
        bins = [
            field if isinstance(field, str) else float(_round_to_bin(field)) for field in fields
        ]
    frequencies: Histogram = {}
    for value, count in zip(bins, counts.tolist(), strict=True):
        key = MISSING_BIN if pd.isna(value) else value
        frequencies[key] = frequencies.get(key, 0) + count / len(column)
    return frequencies


def _round_to_bin(numbers: np.ndarray | float) -> np.ndarray | np.float64:
    """Round to one significant digit."""
    magnitude = np.clip(np.abs(numbers), 1e-6, 1e15)
    unit = 10 ** np.floor(np.log10(magnitude))
    return np.sign(numbers) * np.round(np.round(magnitude / unit) * unit, 6)


def _merge_histograms(old: Histogram, new: Histogram, weight: float) -> Histogram:
    """Return the weighted mean of two histograms, without the rarest categories."""
    merged = {key: (1 - weight) * old.get(key, 0) + weight * new.get(key, 0) for key in old | new}
    categories = [key for key in merged if isinstance(key, str)]
    for category in sorted(categories, key=lambda key: -merged[key])[MAX_CATEGORIES:]:
        del merged[category]
    return merged


def _measure_drift(reference: Histogram, current: Histogram) -> tuple[float, str]:
    """Return the larger of the categorical and numeric distances, with its description."""
    return max(
        _measure_categorical_drift(reference, current), _measure_numeric_drift(reference, current)
    )


def _align_histograms(
    reference: Histogram, current: Histogram, bin_type: type
) -> tuple[list, np.ndarray]:
    """Return the sorted bins of `bin_type`, and a row of their frequencies for each histogram."""
    bins = sorted(key for key in reference | current if isinstance(key, bin_type))
    return bins, np.array(
        [[frequencies.get(key, 0) for key in bins] for frequencies in (reference, current)]
    )


def _measure_categorical_drift(reference: Histogram, current: Histogram) -> tuple[float, str]:
    names, (old, new) = _align_histograms(reference, current, str)
    if not names:
        return 0, ""
    change = new - old
    index = change.argmax() if change.max() >= -change.min() / 2 else change.argmin()
    name = "missing" if names[index] == MISSING_BIN else repr(names[index])
    # Increases are not summed, since every category that was pruned as rare would count as new.
    distance = max(change.max(), -change[change < 0].sum())
    return distance, f"{name} in {new[index]:.0%} of rows, was {old[index]:.0%}"


def _measure_numeric_drift(reference: Histogram, current: Histogram) -> tuple[float, str]:
    bins, frequencies = _align_histograms(reference, current, float)
    if frequencies.sum(axis=1).min() <= MIN_DRIFT_DISTANCE:
        return 0, ""
    old_cdf, new_cdf = frequencies.cumsum(axis=1) / frequencies.sum(axis=1, keepdims=True)
    old_median, new_median = (
        format_number(bins[np.argmax(cdf >= 0.5)]) for cdf in (old_cdf, new_cdf)
    )
    index = np.abs(new_cdf - old_cdf).argmax()
    distance = abs(new_cdf[index] - old_cdf[index])
    if old_median != new_median:
        return distance, f"typically {new_median}, was {old_median}"
    old_tail, new_tail = abs(1 - old_cdf[index]), abs(1 - new_cdf[index])
    cutoff = format_number(bins[index])
    return distance, f"above {cutoff} in {new_tail:.0%} of rows, was {old_tail:.0%}"
