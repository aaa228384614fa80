"""Validating, normalizing and removing the labels of flows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .._utils.labels import ATTACK, BENIGN, NO_LABEL, UNLABELED
from ..io import Flows


def normalize_labels(flows: Flows) -> Flows:
    """Validate `y`, and give user-constructed flows the family names that the readers give."""
    if not np.isin(flows.y, [NO_LABEL, 0, 1]).all():
        raise ValueError("y must be 1 for an attack, 0 for benign and -1 for no label.")
    codes, names = pd.factorize(flows.family)
    attack_names = [ATTACK if name in ("", BENIGN, UNLABELED) else str(name) for name in names]
    family = np.array([*attack_names, ATTACK], dtype=object)[codes]  # a missing name has code -1
    family[flows.y == 0] = BENIGN
    family[flows.y == NO_LABEL] = UNLABELED
    return replace(flows, y=flows.y.astype(int), family=family)


def remove_labels(flows: Flows, families: set[str]) -> Flows:
    """Return a copy of `flows` in which those of `families` are unlabeled."""
    is_removed = pd.Index(flows.family).isin(families)
    y = np.where(is_removed, NO_LABEL, flows.y)
    return replace(flows, y=y, family=np.where(is_removed, UNLABELED, flows.family))
