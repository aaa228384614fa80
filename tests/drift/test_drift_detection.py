"""Alarm-rate changes, feature drift and feature attribution."""

import numpy as np
import pandas as pd
import pytest

from sklearn_cl.alarms import ColumnSummary, JumpWatch, alarm_drivers
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.preprocessing import FlowEncoder

FLOWS = make_flow_stream(6000, attack_share=0.1, random_state=0)
BENIGN = FLOWS.X[FLOWS.y == 0]


@pytest.mark.parametrize("chunk_size", [7, 1000, 10**5])
def test_jump_watch_reports_rise_once_for_any_chunk_size(chunk_size):
    alarm = np.random.default_rng(0).random(20_000) < 0.001
    alarm[12_000:14_500] = True
    detector, split_indices = JumpWatch(0.001), range(chunk_size, len(alarm), chunk_size)
    (message,) = filter(
        None, (detector.update(chunk, "a.csv") for chunk in np.split(alarm, split_indices))
    )
    assert message.startswith("a.csv: the share of alarms jumped")
    assert "in rows 12,001 to" in message


def test_jump_watch_reports_rise_across_files_once():
    detector, frequent_alarms, no_alarms = JumpWatch(0.001), np.arange(150) % 2, np.zeros(150)
    files = enumerate(
        [
            frequent_alarms,
            frequent_alarms,
            frequent_alarms,
            no_alarms,
            frequent_alarms,
            frequent_alarms,
        ]
    )
    assert [hour for hour, alarm in files if detector.update(alarm, f"{hour}.log")] == [0, 4]


def test_jump_watch_compares_file_with_baseline_rate():
    alarm = np.arange(3000) % 4 == 0
    assert JumpWatch(0.001, usual=0.2).update(alarm) is None
    assert "to 25.00%, from the model's usual 2.00%" in JumpWatch(0.001, 0.02).update(alarm)
    assert "false-alarm rate of 0.10%" in JumpWatch(0.001).update(alarm)
    assert JumpWatch(0.001).update([]) is None


def test_column_summary_reports_only_drifted_columns():
    summary = ColumnSummary().update(BENIGN[:1000]).update(BENIGN[1000:3000])
    assert summary.moved(BENIGN[3000:]) == summary.moved(BENIGN[-5:]) == {}
    numeric_columns = BENIGN.select_dtypes("number").nunique().nlargest(2).index
    text_column = BENIGN.select_dtypes("category").columns[0]
    changes = {
        numeric_columns[0]: 100 * BENIGN[numeric_columns[0]],
        numeric_columns[1]: np.nan,
        text_column: "sctp",
    }
    drifted = summary.moved(BENIGN.assign(**changes))
    assert drifted.keys() == changes.keys()
    assert drifted[numeric_columns[0]].startswith("typically")
    assert drifted[numeric_columns[1]].startswith("missing in 100% of rows, was ")
    assert drifted[text_column] == "'sctp' in 100% of rows, was 0%"


def test_column_summary_is_bounded_and_adapts_to_new_traffic():
    summary = ColumnSummary().update(pd.DataFrame({"bytes": [5.0] * 200_000}))
    for day in range(4):
        X = pd.DataFrame({"name": [f"n{day}-{i}" for i in range(50_000)], "bytes": 9000.0})
        assert ("bytes" in summary.moved(X)) == (day < 3)
        assert "name" not in summary.moved(X)
        summary.update(X)
    assert len(summary.shares["name"]) == 200


def test_alarm_drivers_lists_features_that_affect_score():
    benign = pd.DataFrame({"bytes": [100.0, 200.0], "service": "http", "packets": 3.0})
    alarms = pd.DataFrame({"bytes": [150.0, 9e6], "service": ["irc", "http"], "packets": 99.0})
    encoder = FlowEncoder().fit(benign)
    reference, rows = encoder.transform(benign), encoder.transform(alarms)

    def compute_scores(rows):
        return 1.0 * (rows[:, 0] > 1e6) + (rows[:, 3:] != reference[0, 3:]).any(axis=1)

    drivers = alarm_drivers(compute_scores, rows, reference, encoder.source_columns_, alarms)
    assert drivers == ["service=irc", "bytes=9000000"]
    with pytest.raises(ValueError, match="needs benign rows"):
        alarm_drivers(compute_scores, rows, reference[:0], encoder.source_columns_, alarms)
