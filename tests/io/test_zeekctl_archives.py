"""Following zeekctl's logs/current reads the archives, and reports logs that are missing."""

import gzip
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from sklearn_cl.datasets import follow_flows
from sklearn_cl.exceptions import SkippedInputWarning
from sklearn_cl.io._following import follow, tail

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="file names contain colons"),
    pytest.mark.filterwarnings("error:.*no copy of it"),
]


class Sensor:
    """A directory tree that is written and rotated as zeekctl does."""

    def __init__(self, root: Path) -> None:
        self.spool, self.logs = root / "spool/zeek", root / "logs"
        self.checkpoint_path, self.hour = root / "bookmark", 0
        self.spool.mkdir(parents=True)
        self.logs.mkdir()
        (self.logs / "current").symlink_to(self.spool)

    def write_flows(self, *byte_counts):
        with (self.spool / "conn.log").open("a") as file:
            for byte_count in byte_counts:
                record = {"ts": 1.5, "uid": f"C{byte_count}", "id.orig_h": "192.0.2.1"}
                record |= {"id.resp_p": 53, "conn_state": "SF", "orig_bytes": byte_count}
                print(json.dumps(record), file=file)

    def rotate_log(self, compress=True):
        name = f"2024-05-06/conn.{self.hour:02}:00:00-{self.hour + 1:02}:00:00.log"
        archive = self.logs / (f"{name}.gz" if compress else name)
        archive.parent.mkdir(exist_ok=True)
        content = (self.spool / "conn.log").read_bytes()
        archive.write_bytes(gzip.compress(content) if compress else content)
        self.hour += 1
        os.utime(archive, (time.time(), time.time()))  # the kernel's clock may not have ticked
        (self.spool / "conn.log").unlink()
        return archive

    def read_flows(self, name="current", **options):
        chunks = follow_flows(
            self.logs / name, bookmark=self.checkpoint_path, **{"wait": False} | options
        )
        return [int(value) for flows in chunks for value in flows.X["orig_bytes"]]


@pytest.fixture
def sensor(tmp_path):
    sensor = Sensor(tmp_path)
    sensor.write_flows(1, 2)
    return sensor


@pytest.mark.parametrize("compress", [True, False])
@pytest.mark.parametrize("name", ["current", "current/conn.log"])
def test_archives_of_two_rotations_are_read_once_in_order(sensor, name, compress, monkeypatch):
    monkeypatch.setattr(tail, "BLOCK_BYTES", 150)
    assert sensor.read_flows(name) == [1, 2]
    for byte_counts in (range(3, 8), range(8, 13)):
        sensor.write_flows(*byte_counts)
        sensor.rotate_log(compress)
    sensor.write_flows(13, 14)
    assert sensor.read_flows(name) == list(range(3, 15))
    assert sensor.read_flows(name) == []


@pytest.mark.parametrize("compress", [True, False])
def test_archives_from_before_first_run_are_skipped(sensor, compress):
    os.utime(sensor.rotate_log(compress), (0, time.time() - 60))
    sensor.write_flows(3)
    assert sensor.read_flows() == [3]


def test_rotation_during_run_repeats_no_flow(sensor, monkeypatch):
    def rotate_with_unread_flow():
        sensor.write_flows(3)
        sensor.rotate_log()

    steps = [rotate_with_unread_flow, lambda: sensor.write_flows(4), sensor.rotate_log, list]
    monkeypatch.setattr(follow.time, "sleep", lambda _: steps.pop(0)())
    assert sensor.read_flows(wait=True, until=lambda: not steps) == [1, 2, 3, 4]
    assert sensor.read_flows() == []


def test_archives_are_read_while_symlink_dangles(sensor):
    assert sensor.read_flows(from_end=True) == []
    sensor.write_flows(3)
    sensor.rotate_log()
    shutil.rmtree(sensor.spool)
    assert sensor.read_flows() == [3]


def test_release_0_2_checkpoint_replays_no_archive(sensor):
    os.utime(sensor.rotate_log(), (0, time.time() - 60))
    sensor.checkpoint_path.write_text(json.dumps({"since": 0, "offsets": {}, "finished": {}}))
    sensor.write_flows(3)
    sensor.rotate_log()
    assert sensor.read_flows() == [3]


@pytest.mark.parametrize("from_end", [True, False])
@pytest.mark.parametrize("name", ["current", "current/conn.log", "../spool/zeek"])
def test_missing_archive_is_reported_once(sensor, name, from_end):
    sensor.read_flows(name, from_end=from_end)
    sensor.write_flows(3)
    sensor.rotate_log().unlink()
    sensor.write_flows(4)
    with pytest.warns(SkippedInputWarning, match=r"conn\.log was rotated or deleted"):
        assert sensor.read_flows(name) == [4]
    assert sensor.read_flows(name) == []
