"""Encoding of labels and attack families, and detection of the benign label."""

import warnings
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..exceptions import SkippedInputWarning
from .state import declare_state

NO_LABEL = -1
BENIGN, ATTACK, UNLABELED = "benign", "attack", "unlabelled"  # families with a fixed meaning
NEW_FAMILY = "new"  # the family of an alarm that matches no known family
MAX_LABELS = 1_000  # distinct labels; more suggests a column of identifiers
MAX_FAMILIES = 10_000  # distinct families; more suggests a column of identifiers
LOOKUP_FAST_PATH_MAX_ROWS = 256  # up to this size, a dict lookup per row beats factorizing


def find_benign_index(
    labels: Sequence | np.ndarray,
    counts: Sequence | np.ndarray | None = None,
    setting: Any = "auto",
) -> int | None:
    """Return the index of the benign label in `labels`, or None if it is absent.

    `setting` is a value of ``benign_label``. "auto" selects 0, False, or a label named benign or
    normal. Otherwise it selects the most frequent label, if `counts` has two nonzero entries.
    """
    if setting != "auto":
        return next((i for i, label in enumerate(labels) if label == setting), None)
    for index, label in enumerate(labels):
        if label == 0 or str(label).strip(" .").lower() in {"benign", "normal", "0", "false"}:
            return index
    if counts is None or np.count_nonzero(counts) < 2:
        return None
    return int(np.argmax(counts))


def has_benign_class(labels: Sequence, counts: np.ndarray) -> bool:
    """Return whether `labels` are intrusion labels rather than symmetric classes, such as digits.

    One of the distinct `labels` is benign if there are at most two, if one has a benign name, or if
    the result of `find_benign_index` has the majority of the rows.
    """
    if len(labels) <= 2 or has_benign_name(labels):
        return True
    return 2 * counts[find_benign_index(labels, counts)] > counts.sum()


def has_benign_name(labels: Sequence) -> bool:
    """Return whether any label is a name for benign traffic, such as "normal"."""
    names = [label for label in labels if isinstance(label, str) and not label.isdecimal()]
    return find_benign_index(names) is not None


def contains_minus_one(classes: Any) -> bool:
    """Return whether `classes`, an iterable or None, contains -1 as a number or as a string."""
    return classes is not None and any(label in (NO_LABEL, str(NO_LABEL)) for label in classes)


def is_minus_one(y: np.ndarray) -> np.ndarray:
    """Return a mask of the labels that are -1 or "-1"."""
    mask = y == NO_LABEL
    if y.dtype.kind in "OU":  # NumPy converts -1 to "-1" in a list of strings
        mask |= y == str(NO_LABEL)
    return mask


class SkippedRowsReporter:
    """Emits at most one `SkippedInputWarning`, so that a loop of calls warns once."""

    def __init__(self, remedy: str) -> None:
        self.remedy = remedy
        self.has_warned = False

    def report_rows(self, is_skipped: np.ndarray, family: Any) -> None:
        """Warn of the rows in the mask `is_skipped`, except those of the family "unlabelled"."""
        if self.has_warned or not is_skipped.any():
            return
        codes, names = _factorize_names(family, len(is_skipped))
        if UNLABELED in names:
            is_skipped = is_skipped & (codes != names.index(UNLABELED))
        if row_count := np.count_nonzero(is_skipped):
            warnings.warn(
                f"Skipped {row_count:,} of {len(is_skipped):,} rows, because y=-1 marks a row "
                f"without a label. If -1 is a class, {self.remedy}. Later rows with y=-1 are "
                "skipped without a warning.",
                SkippedInputWarning,
                skip_file_prefixes=(str(Path(__file__).parents[1]),),
            )
            self.has_warned = True


@declare_state("benign_setting", "classes", "labels", "families", "counts", "benign_label")
class IncrementalLabelEncoder:
    """Assigns indices to labels and families in order of first appearance, and counts their rows.

    Unlike sorted order, this order does not depend on how a stream is split into calls.

    Attributes
    ----------
    classes : ndarray
        Every label seen or declared, sorted.
    labels : dict
        The index of each label that has appeared in a row.
    families : dict
        The index of each (label index, family name or None).
    counts : list of int
        The number of learned rows, by label index.
    benign_label : label or None
        The benign label as of the latest `count_rows`, or None if there is none.
    """

    def __init__(self, benign_setting: Any) -> None:
        self.benign_setting = benign_setting
        self.classes = np.empty(0)
        self.labels: dict[Any, int] = {}
        self.families: dict[tuple[int, Any], int] = {}
        self.counts: list[int] = []
        self.benign_label: Any = None

    def find_unlabeled(
        self, y: np.ndarray, family: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> np.ndarray:
        """Return a mask of the rows that are unlabelled because their `y` is -1.

        -1 is a class instead if `classes` lists it, now or in an earlier call; if the labels are
        exactly -1 and 1, as scikit-learn requires; or if they are numeric and `benign_setting` is
        not "auto". These exceptions do not apply if `family` contains "unlabelled", which the
        readers assign to rows without a label.
        """
        mask = is_minus_one(y)
        if not mask.any() or UNLABELED in _factorize_names(family, len(y))[1]:
            return mask
        declared_classes = [] if classes is None else np.asarray(classes).tolist()
        known_classes = {*self.classes.tolist(), *declared_classes}
        labels = {*known_classes, *pd.unique(y).tolist()}
        is_numeric = not any(isinstance(label, str) for label in labels)
        is_class = (
            contains_minus_one(known_classes)
            or labels in ({-1, 1}, {"-1", "1"})
            or (is_numeric and not isinstance(self.benign_setting, str))
        )
        return mask & (not is_class)

    def encode_labels(
        self, y: np.ndarray, family: ArrayLike | None, classes: ArrayLike | None
    ) -> tuple[IncrementalLabelEncoder, np.ndarray, np.ndarray]:
        """Return a copy extended by any new labels and families, and the rows' indices of both."""
        encoder = copy(self)
        encoder.counts = list(self.counts)
        if len(y) <= LOOKUP_FAST_PATH_MAX_ROWS and (
            indices := self._lookup_indices(y, family, classes)
        ):
            return encoder, *indices
        encoder.labels, encoder.families = dict(self.labels), dict(self.families)

        label_codes, labels = pd.factorize(y)
        encoder.classes = _merge_sorted_labels(
            self.classes, labels, [] if classes is None else classes
        )
        _check_limit("labels", len(encoder.classes), MAX_LABELS)
        label_indices = [
            encoder.labels.setdefault(label, len(encoder.labels)) for label in labels.tolist()
        ]
        encoder.counts += [0] * (len(encoder.labels) - len(self.counts))
        encoder._check_benign_setting()

        name_codes, names = _factorize_names(family, len(y))
        if NO_LABEL in encoder.labels:  # a -1 that is only declared in classes is harmless
            is_declared = contains_minus_one(classes) or {-1, 0} <= set(self.classes.tolist())
            encoder._check_minus_one_class(names, is_declared)
        pair_codes, pairs = pd.factorize(label_codes * len(names) + name_codes)
        _check_limit("families", len(pairs), MAX_FAMILIES)
        family_indices = []
        for pair in pairs.tolist():
            label, name = label_indices[pair // len(names)], names[pair % len(names)]
            encoder.families.setdefault((label, None), len(encoder.families))
            family_indices.append(encoder.families.setdefault((label, name), len(encoder.families)))
        _check_limit("families", len(encoder.families) - len(encoder.labels), MAX_FAMILIES)
        return encoder, np.array(label_indices)[label_codes], np.array(family_indices)[pair_codes]

    def count_rows(
        self, labels: np.ndarray, families: np.ndarray, requires_benign: bool = True
    ) -> np.ndarray:
        """Count rows that are about to be learned, and return their family indices.

        All benign rows are merged into one family. With ``requires_benign=False`` there is no
        benign label while `is_symmetric` is true.
        """
        for label, n_rows in enumerate(np.bincount(labels).tolist()):
            self.counts[label] += n_rows
        candidate = self.find_benign_candidate()
        self.benign_label = candidate if requires_benign or not self.is_symmetric else None
        if candidate is None:
            return families
        label_index = self.labels[candidate]
        if self.benign_label is None:
            # The rows that arrived while this label was benign are in its unnamed family, which
            # is listed as str(label). A family of that name must not get a second quota of slots.
            is_merged = families == self.families.get((label_index, str(candidate)), -1)
        else:
            is_merged = labels == label_index
        return np.where(is_merged, self.families[label_index, None], families)

    def find_benign_candidate(self) -> Any:
        """Return the counted label that `find_benign_index` selects, or None."""
        labels, counts = self._get_label_counts()
        index = find_benign_index(labels, counts, self.benign_setting)
        return None if index is None else labels[index]

    @property
    def is_symmetric(self) -> bool:
        """Whether no label is benign, by `benign_setting` or else by `has_benign_class`.

        Labels that are only declared are ignored, so the result depends on the rows alone.
        """
        if self.benign_setting != "auto":
            return self.benign_setting is None
        labels, counts = self._get_label_counts()
        return not has_benign_class(labels, np.array(counts))

    def _get_label_counts(self) -> tuple[list, list[int]]:
        """Return the labels that have counted rows, and their row counts."""
        labels = [label for label, index in self.labels.items() if self.counts[index]]
        return labels, [row_count for row_count in self.counts if row_count]

    @property
    def benign_family(self) -> int | None:
        """The index of the family that contains all benign rows."""
        return (
            None
            if self.benign_label is None
            else self.families[self.labels[self.benign_label], None]
        )

    def get_class_indices(self) -> np.ndarray:
        """Return the label index of each of `classes`, or -1 if it has no learned rows."""
        indices = (self.labels.get(label, -1) for label in self.classes.tolist())
        return np.array([index if index >= 0 and self.counts[index] else -1 for index in indices])

    def decode_families(
        self, families: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `y` and `family` values of the family indices `families`, by default all."""
        labels = np.array(list(self.labels), dtype=self.classes.dtype)
        label_indices = np.array([label_index for label_index, _ in self.families], dtype=np.intp)
        names = np.array([name for _, name in self.families], dtype=object)
        return labels[label_indices[families]], names[families]

    def get_family_names(self) -> np.ndarray:
        """Return the name of each family index. An unnamed family is named after its label."""
        labels = list(self.labels)
        names = [str(labels[index]) if name is None else name for index, name in self.families]
        return np.array(names, dtype=object)

    def _lookup_indices(
        self, y: np.ndarray, family: Any, classes: Any
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the rows' label and family indices, or None if any label or family is new."""
        if classes is not None and not set(classes) <= set(self.classes.tolist()):
            return None
        names = [None] * len(y) if family is None else family
        try:
            labels = [self.labels[label] for label in y.tolist()]
            families = [self.families[pair] for pair in zip(labels, names, strict=True)]
        except KeyError:
            return None
        return np.array(labels, dtype=np.intp), np.array(families, dtype=np.intp)

    def _check_minus_one_class(self, families: list, is_declared: bool) -> None:
        has_flows_labels = not is_declared and {-1, 0} <= set(self.classes.tolist()) <= {-1, 0, 1}
        if (has_flows_labels and self.benign_setting == "auto") or UNLABELED in families:
            raise ValueError(
                "-1 was inferred to be a class because the labels were only -1 and 1, but now it "
                "marks rows without a label. Refit with classes=[0, 1] or flows.labelled(). "
                "If -1 is a class, pass classes=[-1, 0, 1]."
            )

    def _check_benign_setting(self) -> None:
        # The benign label may first appear in a later call, but its type must match the labels'.
        setting = self.benign_setting
        if setting not in ("auto", None) and isinstance(setting, str) != isinstance(
            self.classes[0], str
        ):
            raise ValueError(
                f"benign_label={setting!r} cannot be one of labels such as "
                f"{self.classes[:5].tolist()}. Pass the label that benign rows have in y."
            )


def _factorize_names(family: Any, n_rows: int) -> tuple[np.ndarray, list]:
    if family is None:
        return np.zeros(n_rows, dtype=np.intp), [None]
    if not isinstance(family, pd.Series | pd.Categorical | np.ndarray):
        family = np.asarray(family, dtype=object)
    codes, names = pd.factorize(family)
    if any(isinstance(name, float) and not name.is_integer() for name in names.tolist()):
        raise ValueError(
            "family contains non-integer numbers, but must name each row's attack type. "
            "Pass weights as sample_weight=."
        )
    return codes + 1, [None, *(None if name == "" else name for name in names.tolist())]


def _merge_sorted_labels(*label_arrays: ArrayLike) -> np.ndarray:
    arrays = [array for array in map(np.asarray, label_arrays) if array.size]
    if len({isinstance(array.flat[0], str) for array in arrays}) > 1:
        raise ValueError(
            "Labels mix text and numbers: "
            f"{' and '.join(str(array[:5].tolist()) for array in arrays)}. "
            "Use one type in y and classes, in every call."
        )
    if len(arrays) > 1 and set(np.concatenate(arrays[1:]).tolist()) <= set(arrays[0].tolist()):
        arrays = arrays[:1]  # so that labels 0.0 and 1.0 do not convert integer classes to floats
    return np.unique(np.concatenate(arrays))


def _check_limit(noun: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(
            f"Found {count:,} distinct {noun}, and the limit is {limit:,}. "
            "Check that the column holds attack types, not identifiers."
        )
