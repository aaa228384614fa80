"""Simulation of an analyst's workflow: score flows, learn them unlabelled, label a few."""

import warnings
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from .._utils.labels import NO_LABEL, UNLABELED
from .._utils.validation import check_length
from ..alarms import AlarmRates
from ..io import Flows, format_flow_ids
from ..monitor import Monitor
from ._metrics import FALSE_ALARM_RATE, detection_metrics, recall_per_family


@dataclass(frozen=True, eq=False)
class AnalystResult:
    """The result of :func:`analyst_loop`.

    Attributes
    ----------
    scores : DataFrame
        The output of `Monitor.score` for every flow after the first round, with its `round`, its
        true label `y` and its `true_family`.
    verdicts : DataFrame
        The `round`, `id` and `verdict` of each queried flow that has a true label.
    monitor : Monitor
        The monitor after the last round.

    Examples
    --------
    >>> from sklearn_cl.datasets import make_flow_stream
    >>> result = analyst_loop(Monitor(), make_flow_stream(900, random_state=0), rounds=300)
    >>> result.rounds[["flows", "verdicts"]].to_numpy().tolist()
    [[300, 25], [300, 25]]
    """

    scores: pd.DataFrame
    verdicts: pd.DataFrame
    monitor: Monitor

    @property
    def metrics(self) -> dict[str, float]:
        """`detection_metrics` over all rounds, with the alarms' family recall and error rate."""
        rates = _compute_alarm_rates(self.scores)
        return detection_metrics(*self._metric_inputs) | {
            "alarm_family_recall": rates.per_family()["recall"].mean(),
            "false_alarm_rate": rates.false_alarm_rate,
        }

    @property
    def rounds(self) -> pd.DataFrame:
        """One row per scored round, with the number of `verdicts` applied after it."""
        records = {}
        for round_index, scores in self.scores.groupby("round"):
            rates = _compute_alarm_rates(scores)
            records[round_index] = {
                "flows": len(scores),
                "attacks": rates.n_attacks,
                "alarms": scores["alarm"].sum(),
                "recall": rates.recall,
                "false_alarm_rate": rates.false_alarm_rate,
                "verdicts": (self.verdicts["round"] == round_index).sum(),
            }
        return pd.DataFrame.from_dict(records, orient="index").rename_axis("round")

    def recall_per_family(self, false_alarm_rate: float = FALSE_ALARM_RATE) -> pd.Series:
        """Return each family's recall at the single threshold that meets `false_alarm_rate`."""
        return recall_per_family(*self._metric_inputs, false_alarm_rate=false_alarm_rate)

    @property
    def _metric_inputs(self) -> tuple[np.ndarray, ...]:
        return tuple(self.scores[name].to_numpy() for name in ("y", "score", "true_family"))


def analyst_loop(
    monitor: Monitor, flows: Flows, rounds: str | int | ArrayLike, n_verdicts: int = 25
) -> AnalystResult:
    """Evaluate a monitor in a simulated deployment, with the true labels as analyst verdicts.

    The flows are sorted by time and split into rounds. Each round but the first is scored, and
    every round is then learned without its labels. The flows that `review` selects get their true
    labels as verdicts; unlabelled ones get no verdict.

    Parameters
    ----------
    monitor : Monitor
        The monitor to evaluate. It is cloned.
    flows : Flows
        Flows with labels.
    rounds : str, int or array-like of shape (n_flows,)
        The length of a round, as a duration such as "2h" or a flow count, or each flow's round.
    n_verdicts : int, default=25
        The number of flows to query after each round.

    Returns
    -------
    AnalystResult
        The scores, the verdicts and the metrics.

    Examples
    --------
    >>> from sklearn_cl.datasets import make_flow_stream
    >>> flows = make_flow_stream(6000, n_families=2, random_state=0)  # synthetic
    >>> result = analyst_loop(Monitor(random_state=0), flows, rounds=1500)
    >>> result.recall_per_family().index.tolist(), len(result.verdicts)
    (['password-guessing', 'port-scan'], 100)
    """
    round_flows = _split_into_rounds(flows, rounds)
    family_by_id = dict(zip(format_flow_ids(flows.fingerprints()), flows.family, strict=True))
    monitor, scores, verdict_records = clone(monitor), [], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the metrics show changes in the alarm rate
        for round_index, batch in enumerate(round_flows):
            if round_index:
                ground_truth = {"round": round_index, "y": batch.y, "true_family": batch.family}
                scores.append(monitor.score(batch).assign(**ground_truth))
            unlabeled_families = np.full(len(batch), UNLABELED, dtype=object)
            monitor.learn(
                replace(batch, y=np.full(len(batch), NO_LABEL), family=unlabeled_families)
            )
            queried_ids = monitor.review(n_verdicts)["id"]
            verdicts = {
                id_: family_by_id[id_] for id_ in queried_ids if family_by_id[id_] != UNLABELED
            }
            monitor.teach(verdicts)
            verdict_records += [(round_index, *verdict_item) for verdict_item in verdicts.items()]
    verdict_table = pd.DataFrame(verdict_records, columns=["round", "id", "verdict"])
    return AnalystResult(pd.concat(scores, ignore_index=True), verdict_table, monitor)


def _split_into_rounds(flows: Flows, rounds: str | int | ArrayLike) -> list[Flows]:
    order = np.arange(len(flows)) if flows.time is None else np.argsort(flows.time, kind="stable")
    if isinstance(rounds, str):
        if flows.time is None or np.isnat(flows.time).any():
            raise ValueError(
                f"rounds={rounds!r} needs a timestamp for every flow, but some have no time. "
                "Pass rounds as a number of flows."
            )
        if not (duration := pd.Timedelta(rounds)) > pd.Timedelta(0):
            raise ValueError(f"rounds must be a positive duration, such as '2h'; got {rounds!r}.")
        round_indices = (flows.time[order] - flows.time.min()) // duration.to_timedelta64()
    elif isinstance(rounds, Integral):
        if int(rounds) < 1:
            raise ValueError(f"rounds must be at least one flow; got {rounds}.")
        round_indices = np.arange(len(flows)) // int(rounds)
    else:
        check_length("rounds", rounds, len(flows))
        round_indices = np.asarray(rounds)[order]
    round_flows = [flows[rows.to_numpy()] for _, rows in pd.Series(order).groupby(round_indices)]
    if len(round_flows) < 2:
        raise ValueError("The flows span only one round, so none is scored. Use shorter rounds.")
    return round_flows


def _compute_alarm_rates(scores: pd.DataFrame) -> AlarmRates:
    labeled_scores = scores[scores["y"] != NO_LABEL]
    is_benign = labeled_scores["y"].to_numpy() == 0
    return AlarmRates.count(
        labeled_scores["alarm"].to_numpy(), is_benign, labeled_scores["true_family"].to_numpy()
    )
