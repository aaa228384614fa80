"""Map a file's labels to benign or attack families, and detect an ambiguous benign label."""

import re

import numpy as np
import pandas as pd

from ..._utils.formatting import format_list
from ..._utils.labels import ATTACK, BENIGN, UNLABELED
from ..._utils.option_names import format_option
from .._columns import factorize_fields
from .._formats.format import Format
from .._labels import APPROVAL_PATTERN, ATTACK_NAME_PATTERN, BINARY_LABELS, clean_label, family_name
from .._limits import MAX_LABEL_LENGTH, MAX_LABELS


class LabelReader:
    """Converts label columns, and caches the family of each label seen so far."""

    def __init__(self, benign: list) -> None:
        self.benign = {clean_label(value) for value in benign}
        # benign=1 makes 0 an attack, whereas benign="normal" leaves the binary codes unchanged.
        self._overrides_codes = any(
            name in BINARY_LABELS or name.lstrip("-").isdigit() for name in self.benign
        )
        self._is_benign_resolved = False
        self._column_name: object = None
        self._families: dict[str | None, str] = {}
        # Family by cleaned label, collected until the benign label is resolved.
        self._unresolved_labels: dict[str, str] = {}

    @property
    def seen_labels(self) -> set[str]:
        return {label for label in self._families if label}

    def read_labels(
        self, labels: pd.Series, families: pd.Series | None, format: Format
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `y` and `family`."""
        if families is not None and families.name == labels.name:
            # In an attack-type column, "none" means benign.
            labels = labels.astype("str")
            labels = labels.mask(labels.isin(["none", "None", "NONE"]), BENIGN)
        codes, values, family_names = self._factorize_labels(labels, format)
        y = np.select([family_names == BENIGN, family_names == UNLABELED], [0, -1], 1)[codes]
        if not self._is_benign_resolved:
            self._column_name = labels.name
            for label in set(map(clean_label, values)) - self._unresolved_labels.keys():
                self._unresolved_labels[label] = self._resolve_family(label)
            benign = (clean_label(value) for value in values[family_names == BENIGN])
            is_unambiguous = (
                label in self.benign or not re.fullmatch(APPROVAL_PATTERN, label)
                for label in benign
            )
            self._is_benign_resolved = format.has_standard_benign_label or any(is_unambiguous)
        family = family_names[codes]
        if families is not None:
            codes, _, family_names = self._factorize_labels(families, format)
            is_specific = ~np.isin(family_names, [BENIGN, UNLABELED, ATTACK])
            has_specific_family = is_specific[codes] & (y == 1)
            family[has_specific_family] = family_names[codes[has_specific_family]]
        return y, family

    def _factorize_labels(self, column: pd.Series, format: Format) -> tuple[np.ndarray, ...]:
        """Return each row's code, and the label and the family of each code."""
        codes, values = factorize_fields(column, limit=MAX_LABELS + 1)
        for value in values:
            if value and len(value) > MAX_LABEL_LENGTH:
                raise ValueError(
                    f"column {column.name!r} has a label of over {MAX_LABEL_LENGTH:,} characters, "
                    "which is the limit. Specify the correct columns with "
                    f"{format_option('label=')} and {format_option('family=')}."
                )
            if value not in self._families:
                self._families[value] = self._resolve_family(value)
        if len(self._families) > MAX_LABELS + 1:  # one entry is for missing values
            raise ValueError(
                f"column {column.name!r} has over {MAX_LABELS:,} distinct labels, which is the "
                f"limit. Specify the correct columns with {format_option('label=')} and "
                f"{format_option('family=')}."
            )
        code_families = {} if self._overrides_codes else format.families
        family_names = [code_families.get(value) or self._families[value] for value in values]
        return codes, values, np.array(family_names, dtype=object)

    def _resolve_family(self, label: str | None) -> str:
        cleaned = clean_label(label)
        if cleaned in self.benign:
            return BENIGN
        if self._overrides_codes and (
            cleaned in BINARY_LABELS or (cleaned == "-1" and "0" not in self.benign)
        ):
            return ATTACK
        if self.benign and cleaned == "outlier":  # such as with benign="inlier"
            return cleaned
        return BINARY_LABELS.get(cleaned) or family_name(label)

    def describe_ambiguity(self) -> str | None:
        """Return an error message if no label is benign and some are not clearly attacks."""
        if self._is_benign_resolved:
            return None
        family_names = self._unresolved_labels
        attacks = sorted(label for label, name in family_names.items() if name != UNLABELED)
        ambiguous_labels = [
            label for label in attacks if not ATTACK_NAME_PATTERN.search(family_names[label])
        ]
        # Either of two codes could be the benign one.
        if {"1", "0" if self._overrides_codes else "-1"} <= family_names.keys():
            attacks = ambiguous_labels = sorted(family_names.keys() - {""})
        if not ambiguous_labels or (self.benign and len(attacks) == 1) or BENIGN in self.benign:
            return None
        label_list = format_list((repr(label[:40]) for label in attacks), 10)
        return (
            f"which label is benign? The labels are {label_list}. Name the benign one with "
            f"{format_option('benign=')}, or pass 'benign' there if all are attacks. If "
            f"{self._column_name!r} is not a label, exclude it with {format_option('drop=')}."
        )
