"""The sliding window of benign traffic that sets a classifier's alarm threshold."""

import math
from collections.abc import Callable

import numpy as np

from .._calibration.label_noise import (
    CONFIDENT_PROBABILITY,
    doubted_labels,
    find_mislabeled_attacks,
)
from .._calibration.thresholds import Threshold
from .._utils.state import declare_state
from .._utils.table import Table

RESCORED_FRACTION = 0.2  # of the window; these rows are stored for rescoring
MAX_THRESHOLD = 0.999  # otherwise many attacks mislabelled as benign could suppress every alarm
DECISION_BOUNDARY = 0.5  # the score at which attack and benign are equally probable
N_REFERENCE_ROWS = 2000  # rows per class against which a benign label is checked
# Benign labels are checked above this quantile of the confident attack scores.
ATTACK_SCORE_QUANTILE = 0.05


@declare_state("past_scores", "rows", "current_scores", "attack_scores", "attacks")
class BenignWindow:
    """The prequential and the current attack probabilities of recent benign rows.

    Attributes
    ----------
    past_scores : ndarray
        The rows' scores before they were learned, oldest first.
    rows, current_scores : ndarray
        The latest of the rows, and their scores when `rescore_rows` was last called.
    attack_scores : ndarray
        The scores of recent attacks before they were learned, for detecting wrong benign labels.
    attacks : Table
        The latest attacks' rows `X`. Those that were labelled `benign` are kept too, so that they
        can form a neighbor majority if they turn out to be a new kind of normal traffic.
    """

    def __init__(self) -> None:
        self.past_scores = self.rows = self.current_scores = self.attack_scores = np.empty(0)
        self.attacks = Table()

    def add_rows(
        self, rows: np.ndarray, is_benign: np.ndarray, scores: np.ndarray | None, window_size: int
    ) -> None:
        """Add labelled rows, with their `scores`, or None if the model could not score them."""
        n_kept, rows = math.ceil(window_size * RESCORED_FRACTION), rows[is_benign]
        if scores is not None:
            self.attack_scores = _append_bounded(self.attack_scores, scores[~is_benign], n_kept)
            all_scores = np.concatenate([self.past_scores, scores[is_benign]])
            # Once learned, a mislabelled row would score too low to be flagged, but high enough to
            # raise the threshold.
            rows = rows[~doubted_labels(all_scores, self.attack_scores)[len(self.past_scores) :]]
            self.past_scores = all_scores[-window_size:].copy()
        self.rows = _append_bounded(self.rows, rows, n_kept)

    def find_label_errors(
        self, X: np.ndarray, is_benign: np.ndarray, scores: np.ndarray, threshold: float
    ) -> np.ndarray:
        """Return a mask of the rows that are labelled benign but are probably attacks."""
        is_candidate = is_benign & (scores > max(threshold, DECISION_BOUNDARY))
        # Analyst verdicts on alarms are never overridden.
        are_alarm_verdicts = 2 * is_candidate.sum() >= is_benign.sum()
        if are_alarm_verdicts or not self._overlaps_attack_scores(
            scores[is_candidate], scores[~is_benign]
        ):
            return np.zeros(len(X), dtype=bool)
        benign_rows = Table(X=self.rows[-N_REFERENCE_ROWS:]).assign(benign=True)
        reference_rows = Table(X=X, benign=is_benign).append(
            *filter(len, [self.attacks, benign_rows])
        )
        query_mask = np.pad(is_candidate, (0, len(reference_rows) - len(X)))
        is_possible_error, is_confident_error = find_mislabeled_attacks(
            reference_rows["X"], reference_rows["benign"], query_mask
        )
        n_previous_errors = self.attacks["benign"].sum() if len(self.attacks) else 0
        has_label_noise = is_confident_error.sum() + n_previous_errors > 1
        return is_confident_error[: len(X)] | (
            has_label_noise & is_possible_error[: len(X)] & (scores >= CONFIDENT_PROBABILITY)
        )

    def add_attacks(self, X: np.ndarray, is_benign: np.ndarray) -> None:
        """Add attack rows. `is_benign` marks those that were mislabelled as benign."""
        previous = self.attacks if len(self.attacks) else Table(X=X[:0], benign=is_benign[:0])
        self.attacks = Table(
            X=_append_bounded(previous["X"], X, N_REFERENCE_ROWS),
            benign=_append_bounded(previous["benign"], is_benign, N_REFERENCE_ROWS),
        )

    def rescore_rows(self, score_rows: Callable[[np.ndarray], np.ndarray]) -> None:
        """Recompute `current_scores` with the current model."""
        if len(self.rows):
            self.current_scores = score_rows(self.rows)

    @property
    def lowest_rate(self) -> float:
        return self._fit_clean_threshold(self.past_scores).lowest_rate

    def compute_threshold(self, rate: float) -> float:
        """Return the lowest threshold that keeps both samples within a false-alarm rate."""
        samples = self.past_scores, self.current_scores
        bounds = [self._compute_bound(scores, rate) for scores in samples if len(scores)]
        if rate < self.lowest_rate:  # too few prequential scores to resolve this rate
            bounds.append(DECISION_BOUNDARY)
        return min(max(bounds), MAX_THRESHOLD)

    def _overlaps_attack_scores(self, scores: np.ndarray, new_attack_scores: np.ndarray) -> bool:
        """Return whether any of `scores` is in the attacks' range: a prefilter for a slow check."""
        if scores.max(initial=0) < CONFIDENT_PROBABILITY:
            return False
        attacks = np.concatenate([self.attack_scores, new_attack_scores])
        confident_scores = attacks[attacks >= CONFIDENT_PROBABILITY]
        n_below = np.sum(confident_scores <= scores.max())
        return n_below > ATTACK_SCORE_QUANTILE * len(confident_scores)

    def _compute_bound(self, scores: np.ndarray, rate: float) -> float:
        bound = Threshold(scores).at(rate)
        if bound <= DECISION_BOUNDARY:
            return bound
        # Flagged labels may be correct, and benign scores are dense below the decision boundary, so
        # excluding them lowers the threshold no further than that.
        return max(self._fit_clean_threshold(scores).at(rate), DECISION_BOUNDARY)

    def _fit_clean_threshold(self, scores: np.ndarray) -> Threshold:
        return Threshold(scores[~doubted_labels(scores, self.attack_scores)])


def _append_bounded(old: np.ndarray, new: np.ndarray, max_length: int) -> np.ndarray:
    new = new[-max_length:]
    n_old = min(max_length - len(new), len(old))
    return np.concatenate([old[-n_old:], new]) if n_old else new.copy()
