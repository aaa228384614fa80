"""The reports of `Monitor.learn` and `Monitor.teach`."""

from collections import Counter
from dataclasses import dataclass, field

from .._utils.state import declare_state
from ..alarms import AlarmRates


@declare_state()
@dataclass
class Learned:
    """The report of a call to :meth:`Monitor.learn`.

    Attributes
    ----------
    n_new : int
        Flows that were learned.
    n_unlabelled : int
        Learned flows that had no label.
    n_known : int
        Flows that were skipped as duplicates.
    n_late_labels : int
        Known flows with a new label, which was applied as a verdict.
    new_families : dict
        The number of flows of each new attack family.
    rates : AlarmRates
        Prequential rates: each labelled flow is scored before it is learned.
    by_source : dict
        The report for each source file.

    Examples
    --------
    >>> from sklearn_cl import Monitor
    >>> from sklearn_cl.datasets import make_flow_stream
    >>> flows = make_flow_stream(300, random_state=0)
    >>> learned = Monitor().learn(flows[:200]).learn(flows).last_learned_
    >>> learned.n_new, learned.n_known
    (100, 200)
    """

    n_new: int = 0
    n_unlabelled: int = 0
    n_known: int = 0
    n_late_labels: int = 0
    new_families: dict[str, int] = field(default_factory=dict)
    rates: AlarmRates = field(default_factory=AlarmRates)
    by_source: dict[str, Learned] = field(default_factory=dict)

    def __add__(self, other: Learned) -> Learned:
        return Learned(
            self.n_new + other.n_new,
            self.n_unlabelled + other.n_unlabelled,
            self.n_known + other.n_known,
            self.n_late_labels + other.n_late_labels,
            dict(Counter(self.new_families) + Counter(other.new_families)),
            self.rates + other.rates,
        )


@declare_state()
@dataclass
class Taught:
    """The report of a call to :meth:`Monitor.teach`.

    Attributes
    ----------
    n_new : int
        Flows that received their first verdict.
    n_changed : int
        Flows whose verdict was replaced, or confirmed after being a suspected label error.
    n_withdrawn : int
        Flows whose verdict was withdrawn.
    n_unchanged : int
        Flows that already had the same verdict.

    Examples
    --------
    >>> Taught(n_new=20, n_unchanged=5).n_flows
    25
    """

    n_new: int = 0
    n_changed: int = 0
    n_withdrawn: int = 0
    n_unchanged: int = 0

    @property
    def n_flows(self) -> int:
        """The number of flows that the verdicts applied to."""
        return self.n_new + self.n_changed + self.n_withdrawn + self.n_unchanged
