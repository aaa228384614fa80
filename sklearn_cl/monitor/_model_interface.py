"""The interface through which a monitor trains and queries its model."""

from typing import Protocol

import numpy as np

from .._utils.table import Table


class RowScores(Protocol):
    """The result of `MonitorModel.assess`: three arrays with one value for each row."""

    @property
    def probability(self) -> np.ndarray:
        """The probability of belonging to a known attack family."""

    @property
    def novelty(self) -> np.ndarray:
        """The deviation from normal traffic."""

    @property
    def score(self) -> np.ndarray:
        """The combined score, which is compared with the threshold."""


class MonitorModel(Protocol):
    """A model of encoded flows. `SemiSupervisedClassifier` and `PipelineAdapter` implement it."""

    @property
    def normal_rows_(self) -> np.ndarray:
        """A sample of normal traffic."""

    @property
    def attack_rows_(self) -> Table:
        """The stored attacks, with the encoded rows in the column `X`."""

    @property
    def doubted_keys_(self) -> np.ndarray:
        """The keys of the rows whose labels are suspected errors."""

    @property
    def lowest_rate_(self) -> float:
        """The minimum false-alarm rate that the number of normal rows can resolve."""

    def assess(self, X: np.ndarray) -> RowScores:
        """Return the attack probability, novelty and combined score of each row."""

    def attack_scores(self, X: np.ndarray) -> np.ndarray:
        """Return the combined score of each row."""

    def threshold_at(self, rate: float) -> float | None:
        """Return the threshold for a false-alarm rate, or None if there is too little data."""

    def alarm_share_at(self, rate: float) -> float | None:
        """Return the fraction of learned rows that are alarms at this rate, if it is known."""

    def likely_families(self, X: np.ndarray, probability: np.ndarray, unknown: str) -> np.ndarray:
        """Return the most similar known family for each row, or `unknown`."""

    def choose_rows(
        self, X: np.ndarray, n_rows: int, random_state: np.random.Generator
    ) -> np.ndarray:
        """Return the indices of up to `n_rows` rows whose labels should be queried."""

    def stored_rows(self) -> Table:
        """Return the stored labeled rows, as the columns `X` and `name` (the family)."""

    def store(
        self,
        X: np.ndarray,
        y: np.ndarray,
        classes: list[int],
        family: np.ndarray,
        *,
        keys: np.ndarray,
        times: np.ndarray | None,
        assessment: tuple[np.ndarray, np.ndarray],
    ) -> object:
        """Add rows of the stream. They take effect at the next `refit`, or earlier."""

    def teach(
        self, X: np.ndarray, y: np.ndarray, keys: np.ndarray, family: np.ndarray, *, picked: bool
    ) -> object:
        """Set the labels of earlier rows. `picked` means that they are a biased sample."""

    def refit(self) -> object:
        """Train on the stored rows."""

    def expect_other_traffic(self) -> object:
        """Treat the rows stored before the next `refit` as normal traffic of a new domain."""

    def forget(self, family: str) -> object:
        """Delete the stored rows of an attack family."""
