"""HostContext against a reference implementation, and its streaming invariants."""

import pickle

import numpy as np
import pandas as pd
import pytest

from sklearn_cl.datasets import Flows, make_flow_stream
from sklearn_cl.preprocessing import HostContext, _host_context

START = pd.Timestamp("2024-05-06 09:00")


def make_flows(n_flows, seed=0, max_delay=0.0):
    """Return flows among few hosts and ports, logged up to `max_delay` seconds after they start."""
    rng = np.random.default_rng(seed)
    seconds = np.cumsum(rng.exponential(0.5, n_flows)) - max_delay * rng.random(n_flows)
    return pd.DataFrame(
        {
            "time": START + pd.to_timedelta(seconds, unit="s").round("us"),
            "source": rng.choice(list("abcd"), n_flows),
            "destination": rng.choice(list("abcdef"), n_flows),
            "destination_port": rng.choice([22, 53, 80, 443], n_flows),
        }
    )


def compute_reference_count(flows, row, window, key_columns, distinct_column):
    seconds = (flows["time"] - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    slot, slot_offset = divmod(seconds[row], window)
    earlier_flows = flows[: row + 1]
    earlier_flows = earlier_flows[
        (earlier_flows[key_columns] == flows.loc[row, key_columns]).all(axis=1)
    ]

    def count_in_slot(slot_index):
        rows = earlier_flows[seconds[earlier_flows.index] // window == slot_index]
        return rows[distinct_column].nunique() if distinct_column else len(rows)

    return count_in_slot(slot) + (1 - slot_offset / window) * count_in_slot(slot - 1)


@pytest.mark.parametrize("max_delay", [0, 40], ids=["in order of start", "in order of end"])
@pytest.mark.parametrize(
    ("name", "key_columns", "distinct_column"),
    [
        ("source_flows", ["source"], None),
        ("source_hosts", ["source"], "destination"),
        ("source_ports", ["source"], "destination_port"),
        ("pair_flows", ["source", "destination"], None),
        ("pair_ports", ["source", "destination"], "destination_port"),
        ("service_flows", ["destination", "destination_port"], None),
        ("service_sources", ["destination", "destination_port"], "source"),
        ("source_port_hosts", ["source", "destination_port"], "destination"),
    ],
)
def test_counts_match_reference_implementation(name, key_columns, distinct_column, max_delay):
    flows, rows = make_flows(240, max_delay=max_delay), range(0, 240, 7)
    counts = HostContext(windows=(20,)).fit_transform(flows)[f"{name}_20s"]
    expected = [
        compute_reference_count(flows, row, 20, key_columns, distinct_column) for row in rows
    ]
    np.testing.assert_allclose(counts[rows], expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_counts_are_independent_of_chunking_with_pruned_history(seed, monkeypatch):
    monkeypatch.setattr(_host_context, "BLOCK_FLOWS", 256)
    flows = make_flows(3000, seed, max_delay=100)
    expected = HostContext(max_flows=300).fit_transform(flows)
    context, boundaries = HostContext(max_flows=300), np.random.default_rng(seed).choice(3000, 12)
    parts = [
        context.update(flows.iloc[rows]) for rows in np.split(range(3000), np.sort(boundaries))
    ]
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), expected)


def test_transform_is_causal_and_does_not_mutate_history():
    flows = make_flows(600, max_delay=30)
    expected, context = HostContext().fit_transform(flows), HostContext().fit(flows[:300])
    for _ in range(2):
        np.testing.assert_array_equal(context.transform(flows[300:400]), expected[300:400])


def test_counts_are_invariant_to_host_renaming():
    flows = make_flows(500)
    renamed = flows.assign(source=flows["source"] + "x", destination=flows["destination"] + "x")
    np.testing.assert_array_equal(*(HostContext().fit_transform(f) for f in (flows, renamed)))


def test_history_size_is_bounded_for_a_million_sources():
    context, sizes = HostContext(), []
    for start in range(0, 1_000_000, 250_000):
        sources = np.arange(start, start + 250_000).astype(str)
        context.partial_fit(pd.DataFrame({"time": START, "source": sources, "destination": "a"}))
        sizes.append(len(pickle.dumps(context)))
    assert max(sizes) < 20 * (200_000 + _host_context.BLOCK_FLOWS) + 5000


def test_output_has_no_columns_without_times_or_addresses():
    flows = make_flow_stream(50, random_state=0)
    assert HostContext().fit_transform(flows).shape == (50, 16)
    for incomplete_flows in (
        Flows(flows.X, flows.y, flows.family, flows.time),
        Flows(flows.X, flows.y, flows.family, ids=flows.ids),
    ):
        assert HostContext().fit_transform(incomplete_flows).shape == (50, 0)


def test_flow_without_time_gets_nan_and_is_not_counted():
    flows = make_flows(3).assign(source="a", time=[START, pd.NaT, START])
    counts = HostContext().fit_transform(flows)["source_flows_10s"]
    np.testing.assert_array_equal(counts, [1, np.nan, 2])


@pytest.mark.parametrize("windows", [(), (0,), (1.5,)])
def test_fit_rejects_invalid_windows(windows):
    with pytest.raises(ValueError, match="windows"):
        HostContext(windows=windows).fit(make_flows(3))
