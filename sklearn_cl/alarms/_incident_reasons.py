"""The ``reason`` of each incident: a statement that can be verified against the log."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._utils.formatting import format_count, format_duration, format_number, format_value
from .._utils.labels import NEW_FAMILY
from ._incident_records import NO_PORT, PERIOD, UNKNOWN, group_rows

BASELINE_QUANTILE = 0.99  # of non-alarm hosts or flows; values up to it are the baseline
SECONDARY_EXCESS_RATIO = 10  # times the baseline, to report a peak beside a larger one
MIN_DEVIATION = 0.2  # powers of ten beyond the baseline, to report a feature
MIN_REPORTED_COUNT = 5  # ports, hosts, sources or flows; a smaller count is not reported


class VolumeMetric(NamedTuple):
    """An aggregation of `column` for each period and value of `keys`, with its reason template."""

    keys: list[str]
    column: str
    aggregation: str
    template: str


# A port scan, a host sweep, and a flood.
VOLUME_METRICS = [
    VolumeMetric(["source", "destination"], "port", "nunique", "reached {n:,} ports on {host}"),
    VolumeMetric(["source", "port"], "destination", "nunique", "reached {n:,} hosts{on_port}"),
    VolumeMetric(
        ["source", "destination", "port"], "flows", "sum", "sent {n:,} flows to {host}{on_port}"
    ),
]


def describe_volumes(alarms: pd.DataFrame, non_alarms: pd.DataFrame) -> pd.Series:
    """Describe the fan-in incidents, and those whose source far exceeds the non-alarm baseline."""
    source_alarms = alarms[alarms["field"] == "source"]
    non_alarms = non_alarms.merge(
        source_alarms[["source", "period"]].drop_duplicates(), "left", indicator=True
    )
    non_alarms = non_alarms[non_alarms["_merge"] == "left_only"]
    peaks = pd.concat(
        [_find_peaks(metric, source_alarms, non_alarms) for metric in VOLUME_METRICS],
        ignore_index=True,
    )
    is_largest = peaks["excess"] == peaks.groupby("incident")["excess"].transform("max")
    reported_peaks = peaks[is_largest | (peaks["excess"] >= SECONDARY_EXCESS_RATIO)]
    reasons = reported_peaks.groupby("incident")["reason"].agg(". Also ".join).astype("str")
    return pd.concat([reasons, _describe_fan_in(alarms[alarms["field"] == "destination"])])


def _find_peaks(
    metric: VolumeMetric, alarms: pd.DataFrame, non_alarms: pd.DataFrame
) -> pd.DataFrame:
    """Return each incident's peak period by `metric`, if it exceeds the baseline."""
    aggregation = (metric.column, metric.aggregation)
    baseline_counts = group_rows(
        _drop_unknown_contacts(non_alarms, metric), ["period", *metric.keys]
    ).agg(n=aggregation)
    source_peaks = group_rows(baseline_counts, ["source", "period"])["n"].max()
    baseline = source_peaks["n"].quantile(BASELINE_QUANTILE)
    baseline_limit = None if pd.isna(baseline) else int(baseline) + 1

    periods = group_rows(
        _drop_unknown_contacts(alarms, metric), ["incident", "period", *metric.keys]
    )
    counts = periods.agg(n=aggregation, first=("first", "min"), last=("last", "max"))
    counts = counts[counts["n"] >= max(MIN_REPORTED_COUNT, baseline_limit or 0)]
    sort_columns = ["n", "period", *metric.keys]
    peaks = counts.sort_values(sort_columns, ascending=[False] + [True] * (len(sort_columns) - 1))
    peaks = peaks.drop_duplicates("incident")
    reasons = [_describe_peak(metric, peak, baseline_limit) for peak in peaks.itertuples()]
    return peaks[["incident"]].assign(
        excess=peaks["n"] / (baseline_limit or 1), reason=pd.array(reasons, dtype="str")
    )


def _drop_unknown_contacts(contacts: pd.DataFrame, metric: VolumeMetric) -> pd.DataFrame:
    """Drop the contacts whose port or destination is unknown, if `metric` counts that column."""
    unknown = {"port": NO_PORT, "destination": UNKNOWN}.get(metric.column)
    return contacts if unknown is None else contacts[contacts[metric.column] != unknown]


def _describe_peak(metric: VolumeMetric, peak: Any, baseline_limit: int | None) -> str:
    host, port = getattr(peak, "destination", UNKNOWN), getattr(peak, "port", NO_PORT)
    text = metric.template.format(n=peak.n, host=host or "other hosts", on_port=_format_port(port))
    text += _format_time_span(peak.first, peak.last)
    if baseline_limit is not None:
        text += f"; usual is under {baseline_limit:,}"
        text += "" if pd.isna(peak.first) else f" in {format_duration(PERIOD)}"
    return text


def _describe_fan_in(alarms: pd.DataFrame) -> pd.Series:
    """Describe the incidents in which many sources contact one target."""
    is_unknown = alarms["source"] == UNKNOWN
    contacts = alarms.assign(source=alarms["source"].mask(is_unknown), is_unknown=is_unknown)
    totals = contacts.groupby("incident").agg(
        sources=("source", "nunique"),
        has_more=("is_unknown", "any"),
        target=("key", "first"),
        flows=("flows", "sum"),
        first=("first", "min"),
        last=("last", "max"),
    )
    reasons = {
        incident.Index: ("over " if incident.has_more else "")
        + f"{incident.sources:,} sources sent {incident.flows:,} flows to {incident.target}"
        + _format_time_span(incident.first, incident.last)
        for incident in totals[totals["sources"] >= MIN_REPORTED_COUNT].itertuples()
    }
    return pd.Series(reasons, dtype="str")


def describe_outlier_features(X: pd.DataFrame, non_alarms: pd.DataFrame) -> pd.Series:
    """Describe the feature of each row of `X` that deviates most from `non_alarms`, if any."""
    if X.empty or non_alarms.empty:
        return pd.Series(dtype="str")
    results = {name: _compute_deviations(X[name], non_alarms[name]) for name in X}
    deviations = pd.DataFrame({name: results[name]["deviation"] for name in results}).fillna(0)
    top_features = deviations.idxmax(axis=1)[deviations.max(axis=1) > MIN_DEVIATION]
    reasons = {
        row: f"{name} is {format_value(X.at[row, name])}; {results[name].at[row, 'baseline']}"
        for row, name in top_features.items()
    }
    return pd.Series(reasons, dtype="str")


def _compute_deviations(values: pd.Series, non_alarms: pd.Series) -> pd.DataFrame:
    """Return each value's approximate log10 deviation, and a description of the baseline."""
    is_port = str(values.name).endswith(("port", "resp_p"))  # categorical, although numeric
    if is_port or values.dtype.kind not in "iuf" or non_alarms.dtype.kind not in "iuf":
        counts = non_alarms.astype(object).value_counts()
        value_counts = values.astype(object).map(counts).astype(float).fillna(0)
        frequency = (value_counts + 1) / len(non_alarms)
        deviations = np.log10((1 - BASELINE_QUANTILE) / frequency).where(values.notna(), 0)
        return pd.DataFrame(
            {"deviation": deviations, "baseline": "under 1% of quiet flows have that"}
        )
    low, high = non_alarms[np.isfinite(non_alarms)].quantile(
        [1 - BASELINE_QUANTILE, BASELINE_QUANTILE]
    )
    above, below = np.arcsinh(values) - np.arcsinh(high), np.arcsinh(low) - np.arcsinh(values)
    bounds = f"usual is at most {format_number(high)}", f"usual is at least {format_number(low)}"
    deviations = np.maximum(above, below) / np.log(10)
    return pd.DataFrame({"deviation": deviations, "baseline": np.where(above > 0, *bounds)})


def describe_incidents(
    incidents: pd.DataFrame, alarms: pd.DataFrame, outlier_features: pd.Series
) -> pd.Series:
    """Describe incidents by flow count, and by an outlier feature or else the predicted family."""
    ports = alarms.groupby("incident")["port"].agg(["min", "max"])
    single_port = ports["min"].where(ports["min"] == ports["max"], NO_PORT)
    reasons = {}
    for incident in incidents.itertuples():
        text = format_count(incident.flows, "flow") + _format_port(single_port[incident.Index])
        if incident.flows > 1:
            text += _format_time_span(incident.first_time, incident.last_time)
        if incident.Index in outlier_features:
            text += ": in the worst, " if incident.flows > 1 else ": "
            text += outlier_features[incident.Index]
        elif incident.family == NEW_FAMILY:
            text += " looked unlike normal traffic"
        else:
            text += f" looked like {incident.family}"
        reasons[incident.Index] = text
    return pd.Series(reasons, dtype="str")


def _format_port(port: int) -> str:
    return "" if port == NO_PORT else f" on port {port}"


def _format_time_span(first: pd.Timestamp, last: pd.Timestamp) -> str:
    return "" if pd.isna(first) else f" in {format_duration(last - first)}"
