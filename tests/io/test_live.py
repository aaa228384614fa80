"""Pipes and growing logs are parsed incrementally."""

import json
import os
import sys

import numpy as np
import pytest

from sklearn_cl.datasets import Flows, LineParser, NotFlowsError, iter_flows, read_flows

LOGS = {
    "csv": "Export\nbytes,proto\n60,tcp\n70,udp\n80,tcp\n",
    "zeek": "#separator \\x09\n#fields\tid.resp_p\tconn_state\n#types\tport\tstring\n"
    "80\tSF\n22\tS0\n53\tSF\n",
    "json": '{"bytes": 60}\n{"bytes": 70}\n{"bytes": 80}\n',
    "indented": json.dumps([{"bytes": size} for size in (60, 70, 80)], indent=1) + "\n",
}


@pytest.mark.parametrize("log_format", LOGS)
def test_line_parser_matches_read_flows(write_file, log_format):
    parser = LineParser("log")
    parts = [parser.parse(line) for line in LOGS[log_format].encode().splitlines(keepends=True)]
    flows = Flows.concat(part for part in parts if part is not None)
    np.testing.assert_array_equal(
        flows.fingerprints(), read_flows(write_file(LOGS[log_format])).fingerprints()
    )


@pytest.mark.parametrize("log_format", ["csv", "zeek", "json"])
@pytest.mark.parametrize("n_read", [0, 2])
def test_line_parser_resume_restores_header(write_file, log_format, n_read):
    lines = LOGS[log_format].encode().splitlines(keepends=True)
    parser = LineParser("log")
    parser.resume(b"".join(lines[: n_read - 3]))
    expected = read_flows(write_file(LOGS[log_format])).fingerprints()[n_read:]
    np.testing.assert_array_equal(
        parser.parse(b"".join(lines[n_read - 3 :])).fingerprints(), expected
    )


def test_line_parser_rejects_log_without_features():
    parser = LineParser("stats.log", features={"bytes": float, "proto": "category"})
    with pytest.raises(NotFlowsError, match=r"stats\.log: it lacks 2"):
        parser.parse(b'{"memory": 5}\n')


def test_iter_flows_yields_rows_from_open_pipe(monkeypatch):
    read_fd, write_fd = os.pipe()
    with os.fdopen(read_fd) as stdin, os.fdopen(write_fd, "wb", buffering=0) as sensor:
        monkeypatch.setattr(sys, "stdin", stdin)
        chunks = iter_flows("-")
        sensor.write(b"bytes,proto\n60,tcp\n70,tcp\n8")
        assert next(chunks).X["bytes"].tolist() == [60, 70]
        sensor.write(b"0,udp\n")
        assert next(chunks).X["bytes"].tolist() == [80]
        sensor.close()
        assert next(chunks, None) is None
