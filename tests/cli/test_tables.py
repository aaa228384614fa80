"""Tests of CSV output for spreadsheets, and JSON lines for a SIEM."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_cl.cli._tables import TableWriter, resolve_format

SCORES = pd.DataFrame(
    {
        "id": ["f01", "f02", "f03"],
        "time": pd.to_datetime(["2024-03-01 07:00:00.25", None, "2024-03-01 07:00:02.00"]),
        "source": pd.Categorical(["192.0.2.1", "00:1b:21:3c:4d:5e", None]),
        "destination": ["2001:db8::1", "mail", None],
        "destination_port": [443.0, np.nan, 0.0],
        "protocol": ["tcp", "89", None],
        "score": [1 / 3, 0.0, np.inf],
        "alarm": [True, False, False],
        "family": ["port scan", "", ""],
    }
)


def write_to_string(output_format, *frames):
    writer = TableWriter(io.BytesIO(), output_format)
    for frame in frames:
        writer.write(frame)
    return writer.file.getvalue().decode()


def test_csv_has_one_header_and_unquoted_fields():
    assert write_to_string("csv", SCORES[:0], SCORES[:1], SCORES[1:2]).splitlines() == [
        "id,time,source,destination,destination_port,protocol,score,alarm,family",
        "f01,2024-03-01T07:00:00.250000,192.0.2.1,2001:db8::1,443,tcp,0.33333334,1,port scan",
        "f02,,00:1b:21:3c:4d:5e,mail,,89,0,0,",
    ]


def test_json_uses_ecs_field_names_and_types():
    alert, non_ip_event, empty_event = map(
        json.loads, write_to_string("jsonl", SCORES).splitlines()
    )
    assert alert == {
        "@timestamp": "2024-03-01T07:00:00.250000Z",
        "source": {"ip": "192.0.2.1"},
        "destination": {"ip": "2001:db8::1", "port": 443},
        "network": {"transport": "tcp"},
        "event": {
            "id": "f01",
            "risk_score": 0.33333334,
            "kind": "alert",
            "category": ["network", "intrusion_detection"],
            "type": ["info"],
        },
        "sklearn_cl": {"alarm": True, "family": "port scan"},
        "ecs": {"version": "8.11.0"},
    }
    assert (non_ip_event["source"], non_ip_event["destination"]) == (
        {"address": "00:1b:21:3c:4d:5e"},
        {"address": "mail"},
    )
    assert (non_ip_event["network"], non_ip_event["event"]["kind"]) == (
        {"iana_number": "89"},
        "event",
    )
    assert not {"source", "network"} & empty_event.keys()
    assert "risk_score" not in empty_event["event"]


def test_json_converts_timezone_aware_times_to_utc():
    frame = pd.DataFrame({"time": pd.to_datetime(["2024-03-01 09:00+02:00"])})
    assert (
        json.loads(write_to_string("jsonl", frame))["@timestamp"] == "2024-03-01T07:00:00.000000Z"
    )


@pytest.mark.parametrize(
    ("text", "expected_field"),
    [
        ("=cmd|' /C calc'!A0", "'=cmd|' /C calc'!A0"),
        ("+1+1", "'+1+1"),
        ("-2+3", "'-2+3"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("a;=1+1", "a;'=1+1"),
        ("a\x1b[2J\nb", r"a\x1b[2J\nb"),
        ('say "x", é', 'say "x", é'),
        ("-5", "-5"),
    ],
)
@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_csv_escapes_formulas_in_fields_and_header(text, expected_field, dtype):
    frame = pd.DataFrame({text: ["plain", text]}, dtype=dtype)
    assert list(csv.reader(io.StringIO(write_to_string("csv", frame)))) == [
        [expected_field],
        ["plain"],
        [expected_field],
    ]


@given(st.lists(st.text(min_size=1), min_size=1, max_size=5))
def test_json_round_trips_arbitrary_text(texts):
    lines = write_to_string("jsonl", pd.DataFrame({"a.b": texts})).splitlines()
    assert [json.loads(line)["sklearn_cl"]["a.b"] for line in lines] == texts


def test_resolve_format_uses_suffix_unless_format_is_specified():
    names = ["-", "a.csv", "a.jsonl", "a.NDJSON", "a.json.gz"]
    assert [resolve_format(Path(name), None) for name in names] == ["csv"] * 2 + ["jsonl"] * 3
    assert (resolve_format(Path("a.json"), "csv"), resolve_format(Path("-"), "json")) == (
        "csv",
        "jsonl",
    )
