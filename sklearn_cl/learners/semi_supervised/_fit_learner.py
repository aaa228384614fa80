"""Fitting the wrapped learner on the rows that are known or presumed to be benign, and attacks."""

import math

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from ..._utils.distances import LogScaler
from ..._utils.seeds import fill_missing_seeds
from ..._utils.table import Table

BENIGN = 0  # the wrapped learner's label for benign rows; an attack's is its label number plus 1
ENOUGH_BENIGN_ROWS = 500
DECOY_COLUMN_SHARE = 0.15
DECOY_SPREADS = (1.5, 5)
NETWORK_ROWS = 20_000  # a network takes few steps on each row, so it gets this many, with repeats


def fit_learner(learner: BaseEstimator, rows: Table, rng: np.random.Generator) -> BaseEstimator:
    """Return a fitted clone of the learner. `rows` holds at least one attack."""
    rows = rows.append(_decoys(rows, rng))
    n_turns = math.ceil(NETWORK_ROWS / len(rows)) if hasattr(learner, "n_passes") else 1
    order = np.concatenate([rng.permutation(len(rows)) for _ in range(n_turns)])
    rows = rows.take(order)

    learner = fill_missing_seeds(clone(learner), lambda: rng.integers(2**31))
    if getattr(learner, "benign_label", None) == "auto":  # benign rows need not be the majority
        learner.set_params(benign_label=BENIGN)
    extras = {"family": rows["family"].astype(str), "sample_weight": rows["weight"]}
    accepted = {name: value for name, value in extras.items() if has_fit_parameter(learner, name)}
    return learner.fit(rows["X"], np.where(rows["benign"], BENIGN, rows["label"] + 1), **accepted)


def _decoys(rows: Table, rng: np.random.Generator) -> Table:
    """Return attacks with some columns moved far off, marked benign, if real benign rows are few.

    A learner that has seen little but attacks would otherwise call everything an attack.
    """
    n_decoys = 2 * max(ENOUGH_BENIGN_ROWS - int(rows["benign"].sum()), 0)
    decoys = rows.take(rng.choice(np.flatnonzero(~rows["benign"]), n_decoys))
    scaler = LogScaler(rows["X"])
    compressed = scaler.compressor.transform(decoys["X"])
    is_moved = rng.random(compressed.shape) < DECOY_COLUMN_SHARE
    is_moved[np.arange(n_decoys), rng.integers(compressed.shape[1], size=n_decoys)] = True
    spreads = rng.choice([-1, 1], compressed.shape) * rng.uniform(*DECOY_SPREADS, compressed.shape)
    moved = (compressed + is_moved * spreads * scaler.std).clip(-80, 80)
    X = scaler.compressor.inverse_transform(moved).astype(np.float32)
    return decoys.assign(X=X, benign=True, weight=np.float32(1))
