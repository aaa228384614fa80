"""The default learner of attacks: a forest that is grown in one go, and keeps no rows."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from ..._utils.params import make_rng
from ..._utils.state import declare_state
from .._batch import Batch
from ..forest._ensemble import Ensemble
from ..forest._growing import grow_trees
from ..forest._tree import Tree


@declare_state("classes_", "ensemble_")
class VerdictForest(BaseEstimator):
    """Extremely randomised trees, grown until their leaves are pure, so that one verdict counts.

    It takes checked rows, and numbers for labels, of which 0 is benign.
    """

    def __init__(self, n_trees: int = 64, random_state: int | None = None) -> None:
        self.n_trees, self.random_state = n_trees, random_state

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        self.classes_, numbers = np.unique(y, return_inverse=True)
        rng = make_rng(self.random_state)
        self.ensemble_ = Ensemble(grow_on(X, numbers, self.n_trees, rng, sample_weight))
        return self

    @classmethod
    def of(cls, trees: list[Tree]) -> Self:
        forest = cls(len(trees))
        forest.ensemble_ = Ensemble(trees)
        forest.classes_ = np.arange(forest.ensemble_.n_labels)
        return forest

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.ensemble_.predict_proba(X)

    def attack_scores(self, X: np.ndarray) -> np.ndarray:
        return self.predict_proba(X)[:, self.classes_ != 0].sum(axis=1)


def grow_on(
    X: np.ndarray,
    y: np.ndarray,
    n_trees: int,
    rng: np.random.Generator,
    weights: np.ndarray | None = None,
) -> list[Tree]:
    return grow_trees(
        Batch(X, y, y, weights),
        n_trees,
        int(y.max()) + 1,
        rng,
        splitter="random",
        max_features=0.3,
        min_samples_split=2,
        n_jobs=None,
    )
