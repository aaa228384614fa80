from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sklearn_cl.datasets import Blocklist, Flows

FLOWS = Flows(
    X=pd.DataFrame({"bytes": np.arange(5.0)}),
    y=np.array([-1, -1, -1, -1, 0]),
    family=np.array(["unlabelled"] * 4 + ["benign"], dtype=object),
    time=np.array([f"2024-03-0{day}T12:00" for day in range(1, 6)], "datetime64[us]"),
    ids=pd.DataFrame(
        {
            "src_ip": ["203.0.113.9", "192.0.2.1", "2001:db8::1", "printer", "203.0.113.9"],
            "dst_ip": ["192.0.2.1", "203.0.113.9", None, "203.0.113.90", "192.0.2.1"],
        }
    ),
)


@pytest.fixture
def make_blocklist(tmp_path):
    def write_blocklist(text, encoding="utf-8"):
        (tmp_path / "bad").write_bytes(text.encode(encoding))
        return Blocklist(tmp_path / "bad")

    return write_blocklist


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("# seen today\n203.0.113.9  # a scanner\n\n", [0, 1]),
        ("; a feed\n203.0.113.0/24 ; SBL1\n", [0, 1, 3]),
        ("2001:DB8:0::/64\n203.0.113[.]90", [2, 3]),
        ("203.0.113.9,2024-03-02", [1]),
        ("203.0.113.9;;2024-03-01\r\n", [0]),
        ("203.0.113.9 2024-03-01 11:00 2024-03-02 11:59", [0]),
        ("203.0.113.9\t2024-03-02T13:30+02:00\t2024-03-02T12:00Z", [1]),
        ('"first_seen_utc","dst_ip","dst_port"\n"2024-03-02 00:00:00","203.0.113.9","443"', [1]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_blocklist_labels_only_matching_unlabeled_flows(make_blocklist, text, rows, encoding):
    labeled = make_blocklist(text, encoding).label(FLOWS)
    assert labeled.y.tolist() == [1 if row in rows else -1 for row in range(4)] + [0]
    assert set(labeled.family[rows]) == {"attack"}
    assert FLOWS.y.max() == 0


def test_blocklist_uses_family_of_longest_prefix(make_blocklist):
    labeled = make_blocklist("203.0.113.0/24,Botnet\n203.0.113.9,2024-03-02,,worm").label(FLOWS)
    assert labeled.family.tolist() == ["botnet", "worm", "unlabelled", "botnet", "benign"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("192.0.2.1\n203.0.113", "line 2: '203.0.113' does not appear"),
        ("192.0.2.1,01/03/2024", "line 1: .*01/03/2024"),
        ("192.0.2.1,2024-03-02,2024-03-01", "end time precedes the start time"),
        ("192.0.2.1,ok", "cannot have a benign family"),
        ("# nothing", "lists no addresses"),
    ],
)
def test_blocklist_rejects_invalid_file(make_blocklist, text, message):
    with pytest.raises(ValueError, match=message):
        make_blocklist(text)


def test_blocklist_label_rejects_flows_without_addresses_or_times(make_blocklist):
    with pytest.raises(ValueError, match="no addresses"):
        make_blocklist("192.0.2.1").label(replace(FLOWS, ids=pd.DataFrame()))
    with pytest.raises(ValueError, match="has entries with times"):
        make_blocklist("192.0.2.1,2024-03-01").label(replace(FLOWS, time=None))
