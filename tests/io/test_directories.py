"""A directory's files are selected by content, and a warning names the skipped ones."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from sklearn_cl.datasets import NotFlowsError, list_flow_files, read_flows
from sklearn_cl.exceptions import SkippedInputWarning

TABLE = "bytes,label\n5,benign\n"
COMMON_FIELDS = {"ts": 1.5, "uid": "C1", "id.orig_h": "192.0.2.1", "id.resp_p": 53, "proto": "udp"}
CONN = json.dumps(COMMON_FIELDS | {"conn_state": "SF", "orig_pkts": 1}) + "\n"
DNS = json.dumps(COMMON_FIELDS | {"trans_id": 7, "rtt": 0.1}) + "\n"


def list_relative_paths(directory):
    return [str(Path(name).relative_to(directory)) for name in list_flow_files(directory)]


def test_list_flow_files_selects_by_content(write_file, tmp_path):
    tables = ["_tuesday.csv", "dmz.csv", "license-server.csv", "readme-host.csv"]
    non_flow_files = {
        "README": "Flows of 2024, by day.\nAsk us, if in doubt, about 3 of them.\nThanks.\n",
        "model": b"\x10\0\0\0\0\0\0\0{}",
        "_SUCCESS": "",
        ".dmz.csv.part": TABLE,
        "notes.md": TABLE,
    }
    for name, content in (dict.fromkeys(tables, TABLE) | non_flow_files).items():
        write_file(content, name)
    with pytest.warns(SkippedInputWarning, match="Skipped files") as caught:
        assert list_relative_paths(tmp_path) == tables
    assert all(name in str(caught[0].message) for name in non_flow_files)


def test_list_flow_files_follows_symlinks_once(write_file, tmp_path):
    write_file(TABLE, "elsewhere/b.csv")
    directory = write_file(TABLE, "logs/a.csv").parent
    for name, target in {"far": "../elsewhere", "loop": ".", "gone": "x", "0": "a.csv"}.items():
        (directory / name).symlink_to(target)
    with pytest.warns(SkippedInputWarning, match=r"gone \(a broken link") as caught:
        assert list_relative_paths(directory) == ["a.csv", "far/b.csv"]
    assert "loop" in str(caught[0].message)


def test_list_flow_files_sorts_rotated_logs_oldest_first(write_file, tmp_path):
    expected = ["a.json.10.gz", "a.json.2.gz", "a.json.1", "a.json", "b.log-20240101", "b.log"]
    for name in expected:
        write_file(TABLE, name)
    assert list_relative_paths(tmp_path) == expected


def test_read_flows_skips_non_flow_sensor_logs(write_file, tmp_path):
    directory = write_file(
        gzip.compress(CONN.encode()), "zeek/2024-05-06/conn.09.log.gz"
    ).parent.parent
    write_file(CONN, "zeek/current/conn.log")
    write_file(DNS, "zeek/current/dns.log")
    write_file('{"ts": 1.5, "acks": 30, "gaps": 0}\n', "zeek/current/capture_loss.log")
    archive = shutil.make_archive(tmp_path / "packed", "zip", directory)
    for paths, n_flows in [(directory, 2), (archive, 2), (sorted(directory.glob("current/*")), 1)]:
        with pytest.warns(SkippedInputWarning, match=r"capture_loss\.log, .*dns\.log"):
            assert read_flows(paths).X["orig_pkts"].tolist() == [1] * n_flows
    with pytest.raises(NotFlowsError, match=r"not conn\.log"):
        read_flows(directory / "current/dns.log")


def test_read_flows_raises_for_corrupt_file_in_directory(write_file, tmp_path):
    write_file(TABLE, "a.csv")
    write_file(gzip.compress(TABLE.encode())[:-12], "b.csv.gz")
    with pytest.raises(ValueError, match=r"b\.csv\.gz: it is damaged"):
        read_flows(tmp_path)
