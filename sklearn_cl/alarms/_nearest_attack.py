"""Nearest-neighbor search among known attacks, relative to the distance to normal traffic."""

import numpy as np
import pandas as pd

from .._utils.distances import LogScaler, compute_nearest_distances, find_nearest_neighbors
from .._utils.state import declare_state
from .._utils.table import Table

MAX_NORMAL_ROWS = 750  # bounds the size of the index and the cost of a query
MIN_ATTACK_PROBABILITY = 0.4  # a row with a lower probability is assigned no family


@declare_state("scaler", "attacks", "names", "normal")
class NearestAttackIndex:
    """Attack and normal samples with a common scaler.

    `attacks` needs the columns "X" and "name", and at least one row.
    """

    def __init__(self, attacks: Table, normal: np.ndarray) -> None:
        normal = normal[:MAX_NORMAL_ROWS]
        self.scaler = LogScaler(np.concatenate([normal, attacks["X"]]))
        self.attacks, self.names = self.scaler.transform(attacks["X"]), attacks["name"]
        self.normal = self.scaler.transform(normal)

    def find_nearest_attacks(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the family of each row's nearest attack, and the similarity to it.

        The similarity is 1 at that attack, and 0 at a normal sample.
        """
        rows = self.scaler.transform(X)
        distances, neighbors = find_nearest_neighbors(rows, self.attacks)
        attack_distances, normal_distances = (
            distances[:, 0],
            compute_nearest_distances(rows, self.normal),
        )
        return self.names[neighbors[:, 0]], 1 - attack_distances / (
            attack_distances + normal_distances + 1e-9
        )


def predict_families(
    attack_index: NearestAttackIndex | None,
    X: np.ndarray,
    probability: np.ndarray,
    default_family: str,
) -> np.ndarray:
    """Return the family of each row's nearest attack.

    A row gets `default_family` if its attack `probability` is low, or if it is nearer to normal
    traffic.
    """
    families, is_likely = (
        np.full(len(X), default_family, dtype=object),
        probability >= MIN_ATTACK_PROBABILITY,
    )
    if attack_index is not None and is_likely.any():
        # A flood repeats a few rows many times.
        unique_rows, inverse = _factorize_rows(X[is_likely])
        names, similarities = attack_index.find_nearest_attacks(unique_rows)
        families[is_likely] = np.where(similarities >= 0.5, names, default_family)[inverse]
    return families


def _factorize_rows(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unique rows of `X`, and the index of each row among them."""
    as_bytes = np.ascontiguousarray(X).view(f"V{X[0].nbytes}").ravel().astype(object)
    inverse = pd.factorize(as_bytes)[0]
    return X[np.unique(inverse, return_index=True)[1]], inverse
