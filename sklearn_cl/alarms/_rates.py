"""Counts of true and false alarms."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from .._utils.state import declare_state


@declare_state()
@dataclass(frozen=True)
class AlarmRates:
    """Prequential alarm counts of an `AlarmClassifier`. Combine two with ``+``.

    Parameters
    ----------
    n_benign : int, default=0
        The number of benign rows.
    n_false_alarms : int, default=0
        The number of benign rows that raised an alarm.
    families : dict, optional
        For each attack family, its number of rows and of true positives.

    Examples
    --------
    >>> monday = AlarmRates(1000, 1, {"scan": (10, 9)})
    >>> week = monday + AlarmRates(1000, 3, {"scan": (5, 5), "worm": (5, 1)})
    >>> week.false_alarm_rate, week.recall
    (0.002, 0.75)
    """

    n_benign: int = 0
    n_false_alarms: int = 0
    families: dict[str, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def count(cls, alarm: np.ndarray, benign: np.ndarray, family: np.ndarray) -> AlarmRates:
        """Count the alarms of labelled rows, given which are benign and their families' names."""
        codes, names = pd.factorize(family[~benign])
        n_rows, n_detected = (
            np.bincount(codes),
            np.bincount(codes[alarm[~benign]], minlength=len(names)),
        )
        counts = zip(n_rows.tolist(), n_detected.tolist(), strict=True)
        families = dict(zip(names.tolist(), counts, strict=True))
        return cls(int(benign.sum()), int(alarm[benign].sum()), families)

    @property
    def n_attacks(self) -> int:
        """The number of attack rows."""
        return sum(n_rows for n_rows, _ in self.families.values())

    @property
    def n_caught(self) -> int:
        """The number of attack rows that raised an alarm (true positives)."""
        return sum(n_detected for _, n_detected in self.families.values())

    @property
    def false_alarm_rate(self) -> float:
        """The fraction of benign rows that raised an alarm; NaN if there were none."""
        return self.n_false_alarms / self.n_benign if self.n_benign else math.nan

    @property
    def recall(self) -> float:
        """The fraction of attack rows that raised an alarm; NaN if there were none."""
        return self.n_caught / self.n_attacks if self.n_attacks else math.nan

    def per_family(self) -> pd.DataFrame:
        """Return a table with the columns "rows", "caught" and "recall", indexed by family."""
        index = pd.Index(self.families, name="family")
        table = pd.DataFrame(self.families.values(), index, ["rows", "caught"], dtype=int)
        return table.assign(recall=table["caught"] / table["rows"])

    def __add__(self, other: AlarmRates) -> AlarmRates:
        families = dict(self.families)
        for name, (n_rows, n_detected) in other.families.items():
            previous_rows, previous_detected = families.get(name, (0, 0))
            families[name] = previous_rows + n_rows, previous_detected + n_detected
        return AlarmRates(
            self.n_benign + other.n_benign, self.n_false_alarms + other.n_false_alarms, families
        )
