"""How unlike normal traffic a row is, on a scale that means the same from day to day."""

import math

import numpy as np
from sklearn.base import BaseEstimator, clone

from ..._calibration.contamination import Contamination, find_contamination
from ..._calibration.thresholds import Threshold
from ..._utils.scoring import compute_attack_scores
from ..._utils.state import declare_state

TAIL = 0.1  # distances beyond this share of normal rows are taken to thin out exponentially
MIN_TAIL_LENGTH = 0.01
MIN_SURPLUS = 5  # rows, in a chunk no larger than the held-out rows

# Rates vary by the hour, so a burst means little until normal traffic has been watched for long.
SLOT_SECONDS = 600
TRUST_PER_SLOT = 1 / 50
LEAST_TRUST, MOST_TRUST = 0.25, 0.7


@declare_state("detector", "n_columns", "trust", "tail_start", "tail_length")
class NoveltyView:
    """A detector on the first columns, whose scores become -log10 of their chance when normal."""

    def __init__(
        self, detector: BaseEstimator, normal: np.ndarray, n_columns: int, trust: float = 1.0
    ) -> None:
        self.n_columns, self.trust = n_columns, trust
        self.detector = clone(detector).fit(normal[:, :n_columns])
        self.tail_start, self.tail_length = 0.0, 1.0

    def calibrate(self, held_out: np.ndarray) -> np.ndarray:
        """Fit the scale on normal rows that the detector has not seen. Return their novelty."""
        scores = self._scores(held_out)
        self.tail_start = float(np.quantile(scores, 1 - TAIL))
        mean_excess = (scores - self.tail_start).clip(0).mean() / TAIL
        self.tail_length = max(float(mean_excess), MIN_TAIL_LENGTH)
        return self._novelty(scores)

    def novelty(self, X: np.ndarray) -> np.ndarray:
        return self._novelty(self._scores(X))

    def _scores(self, X: np.ndarray) -> np.ndarray:
        return compute_attack_scores(self.detector, X[:, : self.n_columns])

    def _novelty(self, scores: np.ndarray) -> np.ndarray:
        excess = (scores - self.tail_start) / (self.tail_length * math.log(10))
        # Below the tail the line is bent, so that it keeps the order and stays above zero.
        decades = np.where(excess > 0, 1 + excess, 1 / (1 - excess.clip(max=0)))
        return self.trust * decades


@declare_state("views", "usual")
class Novelty:
    """The larger of a row's novelty by itself and with its context.

    A novelty of 2 is reached by about one normal row in a hundred, and 3 by one in a thousand. The
    flow is also judged alone because context that varies much would drown a small change in it.

    Attributes
    ----------
    usual : Threshold
        The novelty of the held-out normal rows.
    """

    def __init__(
        self,
        detector: BaseEstimator,
        normal: np.ndarray,
        held_out: np.ndarray,
        n_context: int,
        times: np.ndarray,
    ) -> None:
        n_columns = normal.shape[1]
        self.views = [NoveltyView(detector, normal, n_columns - n_context)]
        if n_context:
            self.views.append(NoveltyView(detector, normal, n_columns, _trust_in_context(times)))
        self.usual = Threshold(np.max([view.calibrate(held_out) for view in self.views], axis=0))

    def of(self, X: np.ndarray) -> np.ndarray:
        return np.max([view.novelty(X) for view in self.views], axis=0)

    def surplus(self, novelty: np.ndarray) -> Contamination:
        """Find a chunk's novel rows, if it has far more of them than chance would explain."""
        found = find_contamination(novelty, self.usual.scores)
        if found.tail_excess < MIN_SURPLUS * max(len(novelty) / len(self.usual), 1):
            return Contamination(np.zeros(len(novelty), dtype=bool))
        return found


def _trust_in_context(seconds: np.ndarray) -> float:
    known = seconds[~np.isnan(seconds)]
    if not len(known):
        return MOST_TRUST
    _, counts = np.unique(known // SLOT_SECONDS, return_counts=True)
    n_slots = len(known) ** 2 / np.square(counts).sum()  # stray rows in a slot hardly count
    return float(np.clip(n_slots * TRUST_PER_SLOT, LEAST_TRUST, MOST_TRUST))
