"""What scores rows: a learner of known attacks, novelty, and the threshold on both together."""

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from ..._calibration.thresholds import Threshold
from ..._utils.scoring import compute_attack_scores
from ..._utils.state import declare_state
from ..._utils.table import Table
from ...alarms import NearestAttackIndex
from ._novelty import Novelty
from ._verdict_forest import VerdictForest

NOVELTY_WEIGHT = 0.4  # the most that novelty alone can score, so that a known attack outranks it
HALF_NOVELTY = 3  # the novelty that earns half of that
CLOSE_COPY = 0.8  # the likeness to a known attack
DISCOUNT = 0.5  # the share of its attack probability that a row loses by lying on a normal one
NEGLIGIBLE = 0.02  # an attack probability that is not worth discounting


class Assessment(NamedTuple):
    """Each row's probability of being a known kind of attack, and its novelty."""

    probability: np.ndarray
    novelty: np.ndarray

    @property
    def strangeness(self) -> np.ndarray:
        """The novelty, from 0 to 1."""
        return self.novelty / (self.novelty + HALF_NOVELTY)

    @property
    def score(self) -> np.ndarray:
        # On any unfamiliar row a few trees vote for an attack by chance: small shares count less.
        known = self.probability**1.25
        return known + (1 - known) * NOVELTY_WEIGHT * self.strangeness


@declare_state(
    "learner",
    "novelty",
    "benign_scores",
    "doubted",
    "references",
    "attacks",
    "verdict_forest",
    "usual_scores",
    "resemblance",
)
class ScoringModel:
    """The learner and the detector, as `refit` made them from the stored rows.

    Attributes
    ----------
    learner : classifier or None
        None while no attack is known.
    verdict_forest : VerdictForest or None
        The trees that decided which unlabelled rows are presumed benign.
    novelty : Novelty or None
        None without a detector, or while too few rows are normal.
    benign_scores : Threshold
        The scores of normal rows that neither has seen.
    usual_scores : ndarray
        The scores of a sample of the stream, attacks included.
    doubted : ndarray of uint64
        The keys of the verdicts and benign labels that those around them contradict.
    references : ndarray
        The normal rows that the detector learned.
    attacks : Table
        Some rows `X` of each attack family, with its `name`.
    """

    def __init__(self, n_columns: int) -> None:
        self.learner: BaseEstimator | None = None
        self.verdict_forest: VerdictForest | None = None
        self.resemblance: NearestAttackIndex | None = None
        self.usual_scores = np.empty(0)
        self.novelty: Novelty | None = None
        self.benign_scores, self.doubted = Threshold(), np.empty(0, dtype=np.uint64)
        self.references = np.empty((0, n_columns), dtype=np.float32)
        self.attacks = Table(X=self.references, name=np.empty(0, dtype=object))

    def __deepcopy__(self, memo: dict) -> ScoringModel:
        return self  # it is replaced, and never changed

    def assess(self, X: np.ndarray) -> Assessment:
        novelty = np.zeros(len(X)) if self.novelty is None else self.novelty.of(X)
        return Assessment(self._probability(X), novelty)

    def repeats_attack(self, X: np.ndarray) -> np.ndarray:
        """Mark the rows that are close copies of a known attack."""
        if self.resemblance is None:
            return np.zeros(len(X), dtype=bool)
        return self.resemblance.find_nearest_attacks(X)[1] >= CLOSE_COPY

    def _probability(self, X: np.ndarray) -> np.ndarray:
        if self.learner is None:
            return np.zeros(len(X))
        probability = compute_attack_scores(self.learner, X).clip(0, 1)
        # A learner is as sure far from its examples as on them, and is more often wrong there.
        if self.resemblance is not None and (in_play := probability > NEGLIGIBLE).any():
            _, likeness = self.resemblance.find_nearest_attacks(X[in_play])
            probability[in_play] *= 1 - DISCOUNT * (1 - likeness)
        return probability

    @property
    def lowest_rate(self) -> float:
        return 1 / ((len(self.benign_scores) or len(self.references)) + 1)

    def threshold(self, rate: float) -> float | None:
        if not len(self.benign_scores):
            return None if self.learner is None else 0.5
        threshold = self.benign_scores.at(rate)
        if rate < self.benign_scores.lowest_rate:  # only novelty's scale reaches that far
            expected = Assessment(np.zeros(1), -np.log10([rate])).score
            return max(threshold, float(expected[0]))
        return threshold
