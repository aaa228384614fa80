"""Compact storage of the scores, labels and families of a prequential run."""

from typing import Any

import numpy as np
import pandas as pd

from .._utils.families import get_family_names, is_missing_label, to_binary_labels
from .._utils.labels import BENIGN, UNLABELED
from ._scorers import Scorers


class ScoreLog:
    """Stores twelve bytes per row: its score, and one code for its label and family."""

    def __init__(self) -> None:
        self._scores: list[np.ndarray] = []
        self._codes: list[np.ndarray] = []
        self._code_by_pair: dict[tuple[Any, Any], int] = {}  # keyed by (label, family)

    def append_rows(self, scores: np.ndarray, y: np.ndarray, family: np.ndarray | None) -> None:
        label_codes, labels = _encode_with_missing(y)
        name_codes, names = (0, [None]) if family is None else _encode_with_missing(family)
        codes, unique_values = pd.factorize(label_codes * len(names) + name_codes)
        pairs = ((labels[pair // len(names)], names[pair % len(names)]) for pair in unique_values)
        pair_codes = [
            self._code_by_pair.setdefault(pair, len(self._code_by_pair)) for pair in pairs
        ]
        self._codes.append(np.array(pair_codes, dtype=np.int32)[codes])
        self._scores.append(scores.copy())

    def get_scores(self) -> np.ndarray:
        return np.concatenate(self._scores)

    def get_labels(self) -> np.ndarray:
        """Return each row's original label."""
        labels = pd.Series([label for label, _ in self._code_by_pair], dtype=object).infer_objects()
        return labels.to_numpy()[np.concatenate(self._codes)]

    def get_labels_and_families(self, scorers: Scorers) -> tuple[np.ndarray, pd.Categorical]:
        """Return each row's label, for intrusion data as 1, 0 or -1, and its family."""
        codes = np.concatenate(self._codes)
        labels, families = np.array(list(self._code_by_pair), dtype=object).T
        names = np.where(
            is_missing_label(labels, scorers.classes), UNLABELED, get_family_names(labels, families)
        )
        if not scorers.is_intrusion:
            return self.get_labels(), pd.Categorical(names)[codes]
        y = to_binary_labels(labels, scorers.benign_label, np.bincount(codes), scorers.classes)
        return y[codes], pd.Categorical(np.where(y == 0, BENIGN, names))[codes]


def _encode_with_missing(values: np.ndarray) -> tuple[np.ndarray, list]:
    """Return codes and unique values, with the code 0 and the value None for missing entries."""
    codes, unique_values = pd.factorize(values)
    return codes + 1, [None, *unique_values.tolist()]
