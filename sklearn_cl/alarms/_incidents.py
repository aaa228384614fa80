"""Grouping of alarms into ranked incidents."""

from typing import Self

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from .._utils.formatting import format_list
from ._incident_ids import format_incident_id
from ._incident_reasons import describe_incidents, describe_outlier_features, describe_volumes
from ._incident_records import (
    UNKNOWN,
    AlarmContacts,
    FeatureSamples,
    NonAlarmContacts,
    NonAlarmCounts,
    group_rows,
    normalize_columns,
)

INCIDENT_COLUMNS = [
    *("id", "source", "targets", "first_time", "last_time"),
    *("flows", "family", "severity", "reason"),
]
SAMPLE_KEY_COLUMNS = ["source", "destination", "period", "family"]
MAX_IDLE_TIME = pd.Timedelta(hours=1)  # a longer gap between alarms starts a new incident
MIN_FAN_IN_SOURCES = 50  # sources that form a single incident on their common target
MAJOR_SOURCE_FRACTION = 0.1  # of a target's alarms; such a source keeps its own incident


class IncidentTracker:
    """Group alarms into incidents, chunk by chunk and in bounded memory.

    An incident is the alarms of one source, until they pause for an hour. Fifty sources or more
    whose alarms are mostly on one target form a single incident, as in a distributed flood.
    Without addresses, alarms are grouped by family.

    Above 150,000 distinct contacts with an alarm, the peers of the busiest hosts are merged, so a
    reason may understate their number. If that does not suffice, the alarms with the lowest scores
    form incidents without a host, whose ids cover no flows.

    Examples
    --------
    >>> scan = {"source": "192.0.2.7", "destination_port": range(998), "alarm": True}
    >>> web = {"source": ["192.0.2.1", "192.0.2.2"], "destination_port": 443, "alarm": False}
    >>> scores = pd.concat(map(pd.DataFrame, [scan, web])).assign(destination="203.0.113.5")
    >>> IncidentTracker().add(scores).incidents()["reason"][0]
    'reached 998 ports on 203.0.113.5; usual is under 2'
    """

    def __init__(self) -> None:
        self.n_flows = self.n_alarms = 0
        self._alarms = AlarmContacts()
        self._non_alarm_counts, self._non_alarm_contacts = NonAlarmCounts(), NonAlarmContacts()
        self._alarm_samples, self._non_alarm_samples = FeatureSamples(), FeatureSamples()

    def add(self, scores: pd.DataFrame, X: pd.DataFrame | None = None) -> Self:
        """Add scored flows, in any order.

        Parameters
        ----------
        scores : DataFrame
            A row for each flow, with the column ``alarm`` and any of ``score``, ``family``,
            ``time``, ``source``, ``destination`` and ``destination_port``. Include the flows
            without an alarm, which provide the baseline.
        X : DataFrame, optional
            The same flows' features, for the reasons that host activity does not provide.
        """
        X = pd.DataFrame(index=scores.index) if X is None else X
        if len(X) != len(scores):
            raise ValueError(f"scores has {len(scores):,} rows, but X has {len(X):,} rows.")
        flows, is_alarm = normalize_columns(scores), scores["alarm"].to_numpy(dtype=bool)
        alarms, non_alarms = flows[is_alarm].fillna({"score": 0}), flows[~is_alarm]
        self._alarms.add(alarms)
        self._non_alarm_counts.add(non_alarms)
        self._non_alarm_contacts.add(non_alarms)
        if X.shape[1]:
            self._alarm_samples.add(
                X[is_alarm], alarms[SAMPLE_KEY_COLUMNS], alarms["score"].to_numpy()
            )
            row_indices = self.n_flows + np.flatnonzero(~is_alarm)
            priorities = pd.util.hash_array(row_indices)  # random, and independent of chunking
            self._non_alarm_samples.add(
                X[~is_alarm], pd.DataFrame({"row": row_indices}), priorities
            )
        self.n_flows, self.n_alarms = self.n_flows + len(flows), self.n_alarms + len(alarms)
        return self

    def incidents(self) -> pd.DataFrame:
        """Return the incidents so far, in decreasing order of severity.

        Returns
        -------
        DataFrame
            ``id`` selects the incident's alarms; see :func:`covered_by`. ``source`` is missing if
            many sources share one target. ``targets`` lists the first few, ``flows`` counts the
            alarms, and ``family`` is the most frequent one or "new". ``severity`` is the sort key:
            it grows with the number of alarms beyond the expectation for the host's volume, and
            with their scores. ``reason`` is a statement that can be verified against the log.
        """
        if not self.n_alarms:
            return pd.DataFrame(columns=INCIDENT_COLUMNS)
        alarms = _assign_incidents(self._alarms.get_table())
        incidents = alarms.groupby("incident").agg(
            field=("field", "first"),
            key=("key", "first"),
            first_time=("first", "min"),
            last_time=("last", "max"),
            flows=("flows", "sum"),
        )
        incidents["id"] = _build_incident_ids(incidents, alarms)
        incidents["source"] = incidents["key"].where(incidents["field"] == "source")
        incidents["targets"] = _format_targets(alarms)
        incidents["family"] = _find_dominant_families(alarms)
        incidents["severity"] = self._compute_severities(alarms)
        incidents["reason"] = self._build_reasons(incidents, alarms)
        ranked = incidents.sort_values(["severity", "id"], ascending=[False, True])
        return ranked[INCIDENT_COLUMNS].reset_index(drop=True)

    def _compute_severities(self, alarms: pd.DataFrame) -> pd.Series:
        periods = alarms[["incident", "field", "key", "period"]].drop_duplicates()
        periods = periods.merge(self._non_alarm_counts.get_table(), how="left")
        n_alarms = alarms.groupby("incident")["flows"].sum()
        n_flows = n_alarms + periods.groupby("incident")["size"].sum()
        background_rate = self._estimate_background_rate(alarms)
        alarm_rate = (n_alarms / n_flows).clip(background_rate)
        log_likelihood_ratio = n_flows * (
            rel_entr(alarm_rate, background_rate) + rel_entr(1 - alarm_rate, 1 - background_rate)
        )
        return (np.log2(1 + log_likelihood_ratio) * _compute_score_weights(alarms)).round(2)

    def _estimate_background_rate(self, alarms: pd.DataFrame) -> float:
        """Return the alarm rate, counting at most one alarm for each incident and period."""
        n_incident_periods = len(alarms[["incident", "period"]].drop_duplicates())
        return n_incident_periods / (n_incident_periods + self.n_flows - self.n_alarms + 1)

    def _build_reasons(self, incidents: pd.DataFrame, alarms: pd.DataFrame) -> pd.Series:
        non_alarms = self._non_alarm_contacts.get_table()
        reasons = describe_volumes(alarms, non_alarms).reindex(incidents.index)
        unexplained = incidents[reasons.isna()]
        alarms = alarms[alarms["incident"].isin(unexplained.index)]
        return reasons.fillna(
            describe_incidents(unexplained, alarms, self._describe_top_flows(alarms))
        )

    def _describe_top_flows(self, alarms: pd.DataFrame) -> pd.Series:
        """Describe the most deviating feature of the highest-scoring flow in each incident."""
        if not self._alarm_samples:
            return pd.Series(dtype="str")
        samples = self._alarm_samples.get_table()
        incident_keys = alarms[[*SAMPLE_KEY_COLUMNS, "incident"]].drop_duplicates(
            SAMPLE_KEY_COLUMNS
        )
        top_flows = (
            samples["metadata"].reset_index().merge(incident_keys).drop_duplicates("incident")
        )
        X = samples["X"].loc[top_flows["index"]].set_axis(top_flows["incident"])
        return describe_outlier_features(X, self._non_alarm_samples.get_table()["X"])


def _assign_incidents(alarms: pd.DataFrame) -> pd.DataFrame:
    """Add each row's `incident`, and the `field` whose value `key` that incident's rows share."""
    has_source, is_fan_in = alarms["source"] != UNKNOWN, _is_fan_in(alarms)
    is_by_target = is_fan_in | ~has_source & (alarms["destination"] != UNKNOWN)
    field = np.select([is_by_target, has_source], ["destination", "source"], "family")
    source_or_family = alarms["source"].where(has_source, alarms["family"])
    key = alarms["destination"].where(is_by_target, source_or_family)
    alarms = alarms.assign(field=field, key=key)
    return alarms.assign(incident=_assign_runs(alarms, ["field", "key"]))


def _assign_runs(alarms: pd.DataFrame, keys: list[str]) -> pd.Series:
    """Return a run index for each row. A run shares `keys` and has no gap over `MAX_IDLE_TIME`."""
    ordered = alarms.sort_values([*keys, "first"])
    previous_end = group_rows(ordered, keys)["last"].cummax().shift()
    is_group_start = ~ordered.duplicated(keys)
    is_run_start = is_group_start | (ordered["first"] - previous_end > MAX_IDLE_TIME)
    return is_run_start.cumsum().sort_index()


def _is_fan_in(alarms: pd.DataFrame) -> pd.Series:
    """Return a mask of the alarms of many minor sources that mostly contact the same target."""
    alarms = alarms.assign(run=_assign_runs(alarms, ["destination"]))
    flows_to_target = alarms.groupby(["run", "source"])["flows"].transform("sum")
    run_flows = alarms.groupby("run")["flows"].transform("sum")
    is_minor = flows_to_target < MAJOR_SOURCE_FRACTION * run_flows
    is_main_target = 2 * flows_to_target > alarms.groupby("source")["flows"].transform("sum")
    is_member = is_minor & is_main_target
    n_members = alarms["source"].where(is_member).groupby(alarms["run"]).transform("nunique")
    # Sources that compaction has merged count once for each flow.
    unknown_source_flows = alarms["flows"].where(alarms["source"] == UNKNOWN, 0)
    n_members += unknown_source_flows.groupby(alarms["run"]).transform("sum")
    return is_minor & (n_members >= MIN_FAN_IN_SOURCES) & (alarms["destination"] != UNKNOWN)


def _build_incident_ids(incidents: pd.DataFrame, alarms: pd.DataFrame) -> list[str]:
    has_addresses = (alarms["field"] != "family").any()
    fan_in_targets = incidents.loc[incidents["field"] == "destination", "key"]
    excluded_alarms = alarms[
        (alarms["field"] == "source") & alarms["destination"].isin(fan_in_targets)
    ]
    ids = []
    for incident in incidents.itertuples():
        selection = {incident.field: incident.key}
        if incident.field == "destination":
            on_target = excluded_alarms[excluded_alarms["destination"] == incident.key]
            ends_before = on_target["last"] < incident.first_time
            is_disjoint = ends_before | (on_target["first"] > incident.last_time)
            selection["except"] = sorted(on_target.loc[~is_disjoint, "source"].unique())
        elif incident.field == "family" and has_addresses:
            selection |= {"source": UNKNOWN, "destination": UNKNOWN}
        ids.append(format_incident_id(selection, incident.first_time, incident.last_time))
    return ids


def _count_flows_by(alarms: pd.DataFrame, column: str) -> pd.DataFrame:
    """Count each incident's flows by the values of `column`, in decreasing order."""
    counts = group_rows(alarms, ["incident", column])["flows"].sum()
    return counts.sort_values(["flows", column], ascending=[False, True])


def _format_targets(alarms: pd.DataFrame) -> pd.Series:
    counts = _count_flows_by(alarms[alarms["destination"] != UNKNOWN], "destination")
    names = counts["destination"].astype(object).groupby(counts["incident"]).agg(list)
    return names.map(lambda hosts: format_list(hosts, 3)).astype("str")


def _find_dominant_families(alarms: pd.DataFrame) -> pd.Series:
    return _count_flows_by(alarms, "family").groupby("incident")["family"].first()


def _compute_score_weights(alarms: pd.DataFrame) -> pd.Series:
    """Return a weight from 1 to 2 for each incident, by the percentile rank of its mean score."""
    totals = alarms.groupby("incident")[["score", "flows"]].sum()
    return 1 + (totals["score"] / totals["flows"]).round(9).rank(pct=True)
