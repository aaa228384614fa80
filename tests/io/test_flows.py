"""Endpoints and fingerprints of directly constructed Flows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sklearn_cl.datasets import Flows


def make_flows(**ids):
    X = pd.DataFrame({"bytes": [60.0, np.nan], "proto": pd.Categorical(["tcp", "udp"])})
    time = np.array(["2024-01-01T09:00", "NaT"], "datetime64[us]")
    return Flows(X, np.array([0, 1]), np.array(["benign", "scan"]), time, pd.DataFrame(ids))


@pytest.mark.parametrize(
    "names",
    [
        "id.orig_h id.orig_p id.resp_h id.resp_p",
        "SrcAddr Sport DstAddr Dport",
        "sa sp da dp",
        "src_ip_zeek src_port_zeek dest_ip_zeek dest_port_zeek",
        "IPV4_SRC_ADDR L4_SRC_PORT IPV4_DST_ADDR L4_DST_PORT",
        "sourceIPv4Address sourceTransportPort destinationIPv4Address destinationTransportPort",
        "source source_port destination destination_port",
    ],
)
def test_endpoints_normalizes_column_names(names):
    values = [["10.0.0.1", "10.0.0.3"], ["5000", "0x0008"], ["10.0.0.2", None], [80, np.nan]]
    endpoints = make_flows(**dict(zip(names.split(), values, strict=True))).endpoints()
    expected = {
        "source": ["10.0.0.1", "10.0.0.3"],
        "source_port": pd.array([5000, 8]),
        "destination": ["10.0.0.2", None],
        "destination_port": pd.array([80, None]),
        "protocol": ["tcp", "udp"],
    }
    pd.testing.assert_frame_equal(endpoints, pd.DataFrame(expected))


def test_endpoints_merges_ipv4_and_ipv6_columns():
    flows = make_flows(src4_addr=["10.0.0.1", "0.0.0.0"], src6_addr=["::", "2001:db8::1"])
    assert flows.endpoints()["source"].tolist() == ["10.0.0.1", "2001:db8::1"]


def test_fingerprints_match_recorded_values():
    flows = make_flows(src_ip=["10.0.0.1", "10.0.0.2"], src_port=["5000", "6000"], uid=["a", "b"])
    assert flows.fingerprints().tolist() == [9726282267929633976, 4311564239962143234]


def test_fingerprints_ignore_labels_order_and_empty_columns():
    flows = make_flows(src_ip=["10.0.0.1", "10.0.0.2"], id=["1", "2"], file=["a", "a"])
    other = replace(
        flows,
        X=flows.X.iloc[:, ::-1]
        .assign(spare=np.nan)
        .assign(proto=["TCP", "udp"], bytes=["60", "-"]),
        y=-np.ones(2),
        ids=flows.ids.assign(id=["8", "9"], file="b"),
    )
    assert other[::-1].fingerprints().tolist() == flows.fingerprints()[::-1].tolist()
    assert flows[1:].fingerprints() == flows.fingerprints()[1]


def test_fingerprints_depend_on_features_time_and_ids():
    ids = {"src_ip": ["a", "a"], "dst_ip": ["b", "b"], "src_port": [1, 1], "uid": ["C", "C"]}
    flows = make_flows(**ids)
    changed = [
        flows,
        replace(flows, X=flows.X.assign(bytes=61.0)),
        replace(flows, time=flows.time + np.timedelta64(1, "us")),
        make_flows(**ids | {"src_ip": ["b", "b"], "dst_ip": ["a", "a"]}),
        make_flows(**ids | {"src_port": [2, 2]}),
        make_flows(**ids | {"uid": ["D", "D"]}),
    ]
    assert len({other.fingerprints()[0] for other in changed}) == len(changed)
