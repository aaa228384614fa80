"""Score thresholds for a false-alarm rate: conformal, quantile, extreme-value and adaptive."""

import math
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils.params import FRACTION, validate_arguments
from .._utils.state import declare_state

MIN_DISTINCT_EXCESSES = 10  # scores in the tail that a generalized Pareto fit requires


@declare_state("scores")
class Threshold:
    """The scores of recent benign rows, which give a threshold for any false-alarm rate.

    A score above the threshold is an alarm, and one equal to it is not.

    Parameters
    ----------
    scores : array-like of shape (n_samples,), default=()
        Scores of rows that are known or assumed benign, oldest first. Higher is more suspicious.
        The rate holds for new rows only if the model had not learned these when it scored them.
    window : int, optional
        How many of the latest scores to keep. By default all are kept.

    Examples
    --------
    >>> threshold = Threshold(window=999).add(np.arange(5000))
    >>> threshold.at(0.01), threshold.lowest_rate
    (4990.0, 0.001)
    """

    def __init__(self, scores: ArrayLike = (), window: int | None = None) -> None:
        self.window = window
        self.scores = np.empty(0)
        self.add(scores)

    def __len__(self) -> int:
        return len(self.scores)

    def add(self, scores: ArrayLike) -> Self:
        """Append the scores of more benign rows, and drop those that leave the window."""
        new_scores = np.asarray(scores, dtype=float)
        if new_scores.ndim != 1 or np.isnan(new_scores).any():
            raise ValueError("scores must be a one-dimensional array of numbers, without NaN.")
        all_scores = np.concatenate([self.scores, new_scores])
        self.scores = all_scores if self.window is None else all_scores[-self.window :].copy()
        return self

    @property
    def lowest_rate(self) -> float:
        """The lowest false-alarm rate that the number of stored scores can resolve."""
        return 1 / (len(self) + 1)

    def at(self, rate: float, method: str = "conformal") -> float:
        """Return the threshold for a false-alarm rate, or infinity if there are no scores.

        Parameters
        ----------
        rate : float
            The fraction of benign rows that may raise an alarm.
        method : {"conformal", "quantile", "pot"}, default="conformal"
            "conformal" guarantees the rate for new rows; below `lowest_rate` it gives the highest
            score. "quantile" guarantees it for the stored scores. "pot" extrapolates below
            `lowest_rate` with :func:`peaks_over_threshold`.
        """
        if method not in ("conformal", "quantile", "pot"):
            raise ValueError(f'method must be "conformal", "quantile" or "pot", not {method!r}.')
        if not 0 <= rate < 1:
            raise ValueError(f"rate must be in the range [0, 1), such as 0.001, not {rate}.")
        if not len(self):
            return math.inf
        if method == "pot":
            return peaks_over_threshold(self.scores, rate)
        if method == "quantile":
            rank = _compute_tail_count(len(self), rate) + 1
        else:  # a new score is above the k-th highest of n with probability k / (n + 1)
            rank = max(_compute_tail_count(len(self) + 1, rate), 1)
        return float(np.partition(self.scores, -rank)[-rank])

    def tail_probability(self, scores: ArrayLike) -> np.ndarray:
        """Return the probability that a benign row scores at least as high as each of `scores`."""
        n_lower = np.searchsorted(np.sort(self.scores), np.asarray(scores, dtype=float))
        return (len(self) - n_lower + 1) / (len(self) + 1)


@validate_arguments(scores=["array-like"], rate=[FRACTION], tail=[FRACTION])
def peaks_over_threshold(scores: ArrayLike, rate: float, *, tail: float = 0.02) -> float:
    """Return the score that is exceeded at `rate`, by a generalized Pareto fit to the tail.

    Parameters
    ----------
    scores : array-like of shape (n_samples,)
        Scores of normal rows. Here higher is more anomalous.
    rate : float
        The probability that a normal row exceeds the result. It may be below ``1 / n_samples``.
    tail : float, default=0.02
        The fraction of the highest scores to fit.

    Returns
    -------
    float
        The threshold. It is the empirical quantile when `rate` lies outside the tail, or when the
        tail has fewer than ten distinct scores to fit.

    References
    ----------
    Siffer, Fouque, Termier and Largouët, "Anomaly detection in streams with extreme value
    theory", KDD 2017.

    Examples
    --------
    >>> scores = np.random.default_rng(0).exponential(size=500_000)
    >>> round(peaks_over_threshold(scores, rate=1e-4)), round(-np.log(1e-4))
    (9, 9)
    """
    values = np.asarray(scores, dtype=float)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise ValueError("scores must be a non-empty, one-dimensional array of finite numbers.")
    tail_start = np.quantile(values, 1 - tail)
    excesses = values[values > tail_start] - tail_start
    tail_fraction = len(excesses) / len(values)
    if rate >= tail_fraction or len(np.unique(excesses)) < MIN_DISTINCT_EXCESSES:
        return float(np.quantile(values, 1 - rate))
    from scipy.stats import genpareto  # slow to import, and seldom needed

    median_excess = np.median(excesses)  # SciPy's optimiser has absolute tolerances
    shape, _, scale = genpareto.fit(excesses / median_excess, 0.1, floc=0, scale=1)
    return float(
        tail_start + median_excess * genpareto.isf(rate / tail_fraction, shape, scale=scale)
    )


def compute_adaptive_thresholds(
    scores: np.ndarray, normal_scores: np.ndarray, threshold: float, half_window: int
) -> np.ndarray:
    """Return a threshold for each of the attack `scores`, computed from the preceding scores only.

    It equals `threshold` unless the median of the last ``2 * half_window`` scores exceeds that.
    After such a level shift, it exceeds this median by as much as `threshold` exceeds the median of
    `normal_scores`, scaled up if the dispersion has grown. Dispersion is measured on the lower
    half of the scores, which anomalies do not affect.
    """
    baseline_decile, baseline_median = np.quantile(normal_scores, [0.1, 0.5])
    previous_scores = pd.Series(np.append(np.full(2 * half_window, baseline_median), scores[:-1]))
    window = previous_scores.rolling(2 * half_window)
    medians = window.median().to_numpy()[-len(scores) :]
    deciles = window.quantile(0.1).to_numpy()[-len(scores) :]
    baseline_dispersion = baseline_median - baseline_decile
    scale = (
        np.maximum((medians - deciles) / baseline_dispersion, 1) if baseline_dispersion > 0 else 1
    )
    return np.where(medians > threshold, medians + scale * (threshold - baseline_median), threshold)


def is_alarm(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    """Return a mask of the `scores` above `threshold`. A threshold of None gives no alarms."""
    return scores > (math.inf if threshold is None else threshold)


def _compute_tail_count(n_scores: int, rate: float) -> int:
    return int(rate * n_scores * (1 + 1e-12))  # 0.29 * 100 is slightly below 29 in floating point
