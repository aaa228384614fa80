"""Column scaling that is independent of units and offsets."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from .state import declare_state

CLIP = 10.0  # no scaled value is larger
TAIL_FRACTION = 0.02  # of a column's distinct values, ignored at each end when fitting
INNER_FRACTION = 0.02  # of those values, between an outer quantile and the next
MAX_FIT_ROWS = 1024  # larger inputs are subsampled
SKEW_TOLERANCE = 1.01  # so that rounding does not decide which tail of a symmetric column is longer
RANGE_UNIT_RATIO = 8.0  # RangeScaler has no floor on the deviation, so it can be more linear
CODE_BIT = np.float32(1 / 8)  # the value of a set bit in FlowEncoder's text codes
_MIN_UNIT = 1e-36  # a normal float32
_MAX_FLOAT = float(np.finfo(np.float32).max)
_MAX_RATIO = 1e37  # bounds |x - origin| / unit, so that the quotient cannot overflow float32
_ONE = np.ones((), dtype=np.float32)


@declare_state("origin", "unit")
class Compressor:
    """Map each column to sign(z) log(1 + |z|), where z = (x - origin) / unit.

    This is the first step of every scaling. :meth:`from_rows` is equivariant: replacing a column x
    by a x + b, with a > 0, leaves the output unchanged up to rounding.

    Parameters
    ----------
    origin, unit : float32 ndarray with the shape of a row
        A `unit` of 0 marks a column that has been constant. No scale is known for it, so every
        deviation from `origin` counts as one unit.
    """

    def __init__(self, origin: np.ndarray, unit: np.ndarray) -> None:
        self.origin, self.unit = origin, unit

    @classmethod
    def from_rows(cls, X: np.ndarray, max_unit_ratio: float = 1.0, *, reflect: bool = True) -> Self:
        """Fit a three-parameter log-normal distribution to each column, by matching quantiles.

        `origin` is the outer quantile on the side of the shorter tail. `unit` makes the two outer
        quantiles symmetric about the median after compression. So heavy-tailed columns become
        logarithmic, and symmetric ones stay nearly linear. `unit` is at most `max_unit_ratio`
        times the distance between the outer quantiles. It is at least the distance from `origin`
        to the next quantile, so that noise near `origin` is not magnified. With `reflect=False`,
        `origin` is always the low quantile, and left-skewed columns stay nearly linear.

        Columns of 0 and `CODE_BIT` are the exception, and get unit 1. They are taken for the bits
        of a text code, which have no unit, and whose 20 columns must weigh as much as one number.
        """
        columns = X.reshape(len(X), -1)
        minimum, maximum = columns.min(axis=0), columns.max(axis=0)
        sample = np.vstack([columns[:: math.ceil(len(X) / MAX_FIT_ROWS)], minimum, maximum])
        low, inner_low, median, inner_high, high = _compute_quantiles(sample)
        is_left_skewed = reflect & (median - low > SKEW_TOLERANCE * (high - median))
        short_tail, width = np.where(is_left_skewed, high - median, median - low), high - low
        asymmetry = width - 2 * short_tail
        max_unit = max_unit_ratio * width
        unit = np.divide(short_tail**2, asymmetry, out=max_unit.copy(), where=asymmetry > 0)
        resolution = np.where(is_left_skewed, high - inner_high, inner_low - low)
        unit = unit.clip(resolution, max_unit).clip(_MIN_UNIT, _MAX_FLOAT)
        unit[(minimum == 0) & (maximum == CODE_BIT) & (asymmetry == 0)] = 1
        unit[minimum == maximum] = 0
        origin = np.where(is_left_skewed, high, low)
        return cls(*(values.astype(np.float32).reshape(X.shape[1:]) for values in (origin, unit)))

    def has_new_variation(self, X: np.ndarray) -> bool:
        """Return whether a column that has been constant has another value in `X`."""
        return bool(((self.origin != X) & (self.unit == 0)).any())

    def fit_constant_columns(self, X: np.ndarray) -> Compressor:
        """Return a copy in which the columns that have been constant are fitted to `X`."""
        fitted, is_constant = self.from_rows(np.concatenate([self.origin[None], X])), self.unit == 0
        return Compressor(
            np.where(is_constant, fitted.origin, self.origin),
            np.where(is_constant, fitted.unit, self.unit),
        )

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Return a compressed copy of float32 rows, or of a single row."""
        divisor, max_deviation = self._bounds
        deviation = np.subtract(X, self.origin, order="C")
        magnitude = np.abs(deviation)
        np.minimum(magnitude, max_deviation, out=magnitude)
        magnitude /= divisor
        magnitude += _ONE  # log is vectorized on more processors than log1p or arcsinh
        np.log(magnitude, out=magnitude)
        return np.copysign(magnitude, deviation, out=magnitude)

    def inverse_transform(
        self, values: np.ndarray, columns: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Return raw float64 values. `columns` holds the index of each value's column."""
        ratio = np.copysign(np.expm1(np.abs(values), dtype=np.float64), values)
        raw = self.origin[columns] + self.unit[columns] * ratio
        return raw.clip(-_MAX_FLOAT, _MAX_FLOAT)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The divisor of each column's deviations, and the deviation at which it saturates."""
        divisor = np.maximum(self.unit, np.float32(_MIN_UNIT))
        limit = (self.unit.astype(np.float64) * _MAX_RATIO).clip(divisor, _MAX_FLOAT)
        return divisor, limit.astype(np.float32)


def _compute_quantiles(X: np.ndarray) -> np.ndarray:
    """Return each column's low, inner low, median, inner high and high quantiles, in float64.

    The median is that of the values strictly between low and high, or else their midpoint. The
    others are quantiles of the distinct values, which zero inflation does not move.
    """
    ordered = X.T.copy()
    ordered.sort(axis=1)
    is_first = np.ones(ordered.shape, dtype=bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_first[:, 1:])
    starts, counts = np.flatnonzero(is_first), np.count_nonzero(is_first, axis=1)
    ends, trimmed = counts.cumsum(), (TAIL_FRACTION * counts).astype(np.intp)
    low_run, high_run = ends - counts + trimmed, ends - 1 - trimmed  # runs of equal values
    step = np.maximum((INNER_FRACTION * counts).astype(np.intp), counts > 1)
    runs = [low_run, low_run + step, low_run + (counts > 1), high_run - step, high_run]
    indices = starts[np.array(runs)]  # into the flattened `ordered`
    indices[2] = (indices[2] + indices[4]) // 2
    quantiles = ordered.take(indices).astype(np.float64)
    quantiles[2] = np.where(counts > 2, quantiles[2], (quantiles[0] + quantiles[4]) / 2)
    return quantiles


@declare_state("compressor", "low", "high", "factor")
class RangeScaler:
    """Compress each column, then map the range that it has had so far onto [0, 1]."""

    def __init__(self, X: np.ndarray, earlier: RangeScaler | None = None) -> None:
        extremes = np.stack([X.min(axis=0), X.max(axis=0)])
        if earlier is None:
            self.compressor: Compressor = Compressor.from_rows(X, RANGE_UNIT_RATIO)
            bounds = self.compressor.transform(extremes)
        else:
            # A network has been trained on the earlier compression, so fitted columns keep it.
            previous = earlier.compressor
            self.compressor = previous.fit_constant_columns(X)
            bounds = self.compressor.transform(np.vstack([extremes, previous.origin]))
            earlier_bounds = np.where(previous.unit == 0, bounds[2], [earlier.low, earlier.high])
            bounds = np.vstack([bounds[:2], earlier_bounds])
        self.low: np.ndarray = bounds.min(axis=0)
        self.high: np.ndarray = bounds.max(axis=0)
        self.factor = 1 / np.where(self.high > self.low, self.high - self.low, 1)

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Return a scaled copy of float32 rows."""
        scaled = self.compressor.transform(X)
        scaled -= self.low
        scaled *= self.factor
        return scaled.clip(-CLIP, 1 + CLIP, out=scaled)
