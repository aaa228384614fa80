"""Incident grouping, ranking, IDs and reasons."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from sklearn_cl.alarms import IncidentTracker, _incident_records, covered_by, is_incident_id

START_TIME = pd.Timestamp("2024-03-01 08:00")


def make_flows(
    flow_count,
    source,
    destination="203.0.113.5",
    port=443,
    *,
    offset_seconds=0,
    duration_seconds=120,
    **columns,
):
    time = START_TIME + pd.to_timedelta(
        offset_seconds + np.linspace(0.25, duration_seconds, flow_count), unit="s"
    )
    defaults = {"alarm": True, "score": 0.9, "family": "new", "bytes": 500.0}
    return pd.DataFrame(
        {"time": time, "source": source, "destination": destination, "destination_port": port}
        | defaults
        | columns
    )


def make_hosts(host_count, network="198.51"):
    return [f"{network}.{i // 256}.{i % 256}" for i in range(host_count)]


def compute_incidents(scores, chunk_size=10**6, use_features=True):
    tracker = IncidentTracker()
    for start in range(0, len(scores), chunk_size):
        chunk = scores[start : start + chunk_size]
        tracker.add(chunk, chunk[["bytes"]] if use_features else None)
    return tracker.incidents()


@pytest.fixture
def scored_flows():
    non_alarm_columns = {"alarm": False, "score": 0.1, "family": "", "duration_seconds": 20_000}
    parts = [
        make_flows(3000, make_hosts(100, "10.0") * 30, **non_alarm_columns),
        make_flows(
            40_000, "10.9.9.9", **non_alarm_columns
        ),  # a busy server, with proportionally many false alarms
        make_flows(60, "10.9.9.9", duration_seconds=20_000),
        make_flows(20, make_hosts(20, "10.0"), "203.0.113.8", duration_seconds=20_000),
        make_flows(998, "192.0.2.7", port=range(998), family="port scan"),
        make_flows(40, "192.0.2.8", make_hosts(40), 3389, offset_seconds=600),
        make_flows(1, "192.0.2.7", offset_seconds=9000, bytes=9e9),
    ]
    return pd.concat(parts).sample(frac=1, random_state=0)


def test_incidents_rank_attacks_above_busy_host_and_scattered_alarms(scored_flows):
    incidents = compute_incidents(scored_flows)
    scan, sweep = incidents.iloc[0], incidents.iloc[1]
    assert scan["id"] == "source=192.0.2.7&from=2024-03-01T08:00:00&until=2024-03-01T08:02:00"
    assert (scan["targets"], scan["flows"], scan["family"]) == ("203.0.113.5", 998, "port scan")
    assert scan["reason"] == (
        "reached 998 ports on 203.0.113.5 in 2 minutes; usual is under 2 in 10 minutes"
    )
    assert (sweep["source"], sweep["family"]) == ("192.0.2.8", "new")
    assert sweep["targets"].endswith(" and 37 more")
    assert sweep["reason"].startswith("reached 40 hosts on port 3389 in 2 minutes")
    assert (
        "1 flow on port 443: bytes is 9000000000; usual is at most 500"
        in incidents["reason"].tolist()
    )
    assert "1 flow on port 443 looked unlike normal traffic" in incidents["reason"].tolist()


def test_incidents_are_independent_of_chunking(scored_flows):
    assert_frame_equal(compute_incidents(scored_flows, 7001), compute_incidents(scored_flows))


@pytest.mark.parametrize(
    "missing_columns",
    [
        [],
        ["time"],
        ["destination_port"],
        ["source"],
        ["destination"],
        ["source", "destination"],
        ["source", "destination", "destination_port", "time", "family", "score"],
    ],
)
def test_incident_ids_partition_alarms_with_missing_columns(scored_flows, missing_columns):
    scores = scored_flows[::5].drop(columns=missing_columns)
    incidents = compute_incidents(scores)
    masks = np.array([covered_by(incident_id, scores) for incident_id in incidents["id"]])
    assert masks.sum(axis=1).tolist() == incidents["flows"].tolist()
    assert masks.sum(axis=0).tolist() == scores["alarm"].tolist()
    assert incidents["reason"].str.len().min() > 10


def test_covered_by_handles_missing_hosts_and_special_characters():
    scores = make_flows(6, ["a&b=c", "a&b=c", None, None, "::1", "=x y"], family="dos & co")
    scores.loc[3, "destination"] = None
    scores["time"] = scores["time"].dt.tz_localize("Asia/Tokyo")
    incidents = compute_incidents(scores, use_features=False)
    assert all(map(is_incident_id, incidents["id"]))
    assert (
        sum(covered_by(incident_id, scores) for incident_id in incidents["id"]).tolist() == [1] * 6
    )
    with pytest.raises(ValueError, match="not the id of an incident"):
        covered_by("from=2024", scores)


def test_fan_in_forms_one_incident_excluding_major_source():
    scores = pd.concat([make_flows(3000, make_hosts(3000)), make_flows(900, "192.0.2.7", port=22)])
    fan_in, major_source = compute_incidents(scores).itertuples()
    assert fan_in.reason == "3,000 sources sent 3,000 flows to 203.0.113.5 in 2 minutes"
    assert pd.isna(fan_in.source)
    assert (major_source.source, covered_by(fan_in.id, scores).sum()) == ("192.0.2.7", 3000)


def test_incidents_rank_small_scan_above_false_alarms_on_busy_target():
    parts = [
        make_flows(30_000, make_hosts(30_000), alarm=False),
        make_flows(60, make_hosts(60)),
        make_flows(60, make_hosts(60, "10.0"), make_hosts(60, "10.1")),
        make_flows(20, "192.0.2.7", "203.0.113.8", range(20)),
    ]
    assert compute_incidents(pd.concat(parts))["source"][0] == "192.0.2.7"


def test_compaction_keeps_counts_exact_and_tables_bounded(monkeypatch):
    table_classes = (
        _incident_records.AlarmContacts,
        _incident_records.NonAlarmCounts,
        _incident_records.NonAlarmContacts,
    )
    for table_class in table_classes:
        monkeypatch.setattr(table_class, "max_rows", 2000)
    tracker = IncidentTracker()
    for subnet in range(8):
        tracker.add(make_flows(2000, make_hosts(2000, f"10.{subnet}")))
        tracker.add(make_flows(1500, "192.0.2.7", make_hosts(1500, f"11.{subnet}")))
        tracker.add(make_flows(2000, make_hosts(2000, f"12.{subnet}"), alarm=False))
    incidents = tracker.incidents()
    assert incidents["flows"].tolist() == [16_000, 12_000]
    assert incidents["reason"][0].startswith("over ")
    tables = [
        value.get_table() for value in vars(tracker).values() if isinstance(value, table_classes)
    ]
    assert max(map(len, tables)) <= 1000


def test_incidents_without_alarms_is_empty(scored_flows):
    assert compute_incidents(scored_flows.assign(alarm=False)).shape == (0, 9)
    assert IncidentTracker().incidents().columns[0] == "id"


def test_reason_treats_port_as_categorical():
    scores = pd.DataFrame({"source": ["a"] + ["b"] * 300, "alarm": [True] + [False] * 300})
    X = pd.DataFrame({"id_resp_p": [1337.0] + [80.0, 443.0] * 150})
    reason = IncidentTracker().add(scores, X).incidents()["reason"][0]
    assert "id_resp_p is 1337; under 1% of quiet flows have that" in reason
