"""Binary labels and family names, for label arrays that are complete in memory."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .labels import ATTACK, NO_LABEL, contains_minus_one, find_benign_index, is_minus_one
from .labels import has_benign_class as has_benign_class


def is_missing_label(labels: np.ndarray, classes: ArrayLike | None = None) -> np.ndarray:
    """Return a mask of the labels that are missing or -1.

    -1 marks an unlabelled row, as in `Flows` and scikit-learn, unless `classes` contains it.
    """
    is_missing = pd.isna(labels)
    if contains_minus_one(classes):
        return is_missing
    is_missing[~is_missing] = is_minus_one(labels[~is_missing])  # pd.NA cannot be compared
    return is_missing


def to_binary_labels(
    labels: np.ndarray, benign_label: Any, counts: Any = None, classes: ArrayLike | None = None
) -> np.ndarray:
    """Convert labels of any type to 1 (attack), 0 (benign) and -1 (unlabelled).

    `counts`, if passed, is the number of rows that each element of `labels` represents.
    """
    is_labeled = ~is_missing_label(labels, classes)
    y = np.full(len(labels), NO_LABEL, dtype=np.int8)
    if is_labeled.any():
        codes, unique_labels = pd.factorize(labels[is_labeled], sort=True)
        label_counts = np.bincount(codes, None if counts is None else counts[is_labeled])
        benign_index = find_benign_index(
            np.array(unique_labels.tolist()), label_counts, benign_label
        )
        y[is_labeled] = codes != benign_index
    return y


def get_family_names(labels: np.ndarray, family: ArrayLike | None) -> np.ndarray:
    """Return each row's family name as a string.

    A row without a family is named after its label, and the binary label 1 is named "attack".
    """
    names = labels.astype(object)
    if pd.Series(labels[~is_missing_label(labels)]).isin([0, 1, False, True]).all():
        names[pd.Series(labels).isin([1, True])] = ATTACK
    if family is not None:
        families = pd.Series(np.asarray(family, dtype=object), dtype=object)
        names = np.where(families.isna() | (families == ""), names, families)
    codes, unique_names = pd.factorize(names, use_na_sentinel=False)
    return np.array([str(name) for name in unique_names], dtype=object)[codes]
