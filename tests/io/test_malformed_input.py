"""Malformed lines and truncated files lose no other row and create no spurious label."""

import json

import pytest

from sklearn_cl.datasets import read_flows
from sklearn_cl.exceptions import SkippedInputWarning

CSV = [f"{i},tcp,benign" for i in range(40)]
QUOTED = [f'"{i}","tcp","benign"' for i in range(40)]
JSON = [json.dumps({"n": i, "proto": "tcp", "label": "benign"}) for i in range(40)]


@pytest.mark.parametrize("lines", [CSV, QUOTED, JSON], ids=["csv", "quoted", "json"])
@pytest.mark.parametrize("template", ["{start}", "{start}{line}", "{start}\0\0\0"])
def test_malformed_line_is_counted_and_reported(write_file, small_blocks, lines, template):
    header = [] if lines is JSON else ["n,proto,label"]
    malformed_line = template.format(start=lines[20][: len(lines[20]) // 2 - 2], line=lines[20])
    path = write_file("\n".join([*header, *lines[:20], malformed_line, *lines[21:], ""]))
    with pytest.warns(SkippedInputWarning, match=rf"flows\.csv: line {21 + len(header)} .*skipped"):
        flows = read_flows(path)
    assert flows.X["n"].tolist() == [*range(20), *range(21, 40)]
    assert flows.notes == {"damaged lines": 1}


def test_malformed_record_in_indented_json_is_skipped(write_file, small_blocks):
    text = json.dumps([{"n": i, "proto": "tcp"} for i in range(30)], indent=1)
    with pytest.warns(SkippedInputWarning, match="line 30 "):
        flows = read_flows(write_file(text.replace('"n": 7,', '"n": ')[:-20]))
    assert flows.X["n"].tolist() == [*range(7), *range(8, 29)]
    assert flows.notes == {"damaged lines": 1, "unfinished last line": 1}


@pytest.mark.parametrize("n_rows", [2, 40])
@pytest.mark.parametrize("ending", ["PortS", "BEN", "BEN\0\0", "benign\0"])
def test_truncated_last_label_is_skipped(write_file, small_blocks, n_rows, ending):
    flows = read_flows(write_file("\n".join(["n,proto,label", *CSV[:n_rows], f"1,tcp,{ending}"])))
    assert flows.y.tolist() == [0] * n_rows
    assert flows.notes == {"unfinished last line": 1}


def test_truncated_label_is_detected_from_earlier_file(write_file):
    first = write_file("n,label\n1,benign\n2,teardrop\n", "a.csv")
    assert len(read_flows([first, write_file("n,label\n1,benign\n2,tear", "b.csv")])) == 3


@pytest.mark.parametrize(("n_rows", "label"), [(2, "teardrop"), (40, "PortScan"), (40, "benign")])
def test_complete_last_line_needs_no_newline(write_file, n_rows, label):
    flows = read_flows(write_file("\n".join(["n,proto,label", *CSV[:n_rows], f"1,tcp,{label}"])))
    assert (len(flows), flows.notes) == (n_rows + 1, {})


def test_row_after_nul_bytes_is_read(write_file):
    flows = read_flows(write_file("n,proto\n1,tcp\n\0\0\0\0" + "2,udp\n"))
    assert flows.X["n"].tolist() == [1, 2]
