"""Which rows a model of unlabelled traffic should ask about."""

import numpy as np

from ...active import choose_rows
from ._scoring_model import ScoringModel

PLAIN_SHARE = 0.4  # of the picks ignore the context, whose variety hides small differences


def rows_to_ask(
    model: ScoringModel,
    X: np.ndarray,
    known: np.ndarray,
    n_rows: int,
    n_context: int,
    rng: np.random.Generator,
) -> np.ndarray:
    assessed = model.assess(X)
    probability = assessed.probability
    if model.verdict_forest is not None:  # the learner is sure of all that it was told to presume
        probability = (probability + model.verdict_forest.attack_scores(X).clip(0, 1)) / 2

    n_plain = int(PLAIN_SHARE * n_rows) if n_context else 0
    chosen = np.empty(0, dtype=np.intp)
    for count, columns in [(n_plain, slice(-n_context)), (n_rows - n_plain, slice(None))]:
        if count:
            left = np.setdiff1d(np.arange(len(X)), chosen)
            picks = choose_rows(
                X[left, columns],
                probability[left],
                count,
                known=np.concatenate([known, X[chosen]])[:, columns],
                novelty=assessed.strangeness[left],
                random_state=rng,
            )
            chosen = np.concatenate([chosen, left[picks]])
    return chosen
