import gzip
import os
import shutil
from compression import zstd
from itertools import count

import pytest

from sklearn_cl.datasets import follow_flows
from sklearn_cl.exceptions import SkippedInputWarning
from sklearn_cl.io._following import follow, tail

HEADER = "src_ip,bytes,packets\n"


def format_rows(*byte_counts):
    return "".join(f"192.0.2.1,{byte_count},1\n" for byte_count in byte_counts)


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


def collect_byte_counts(chunks):
    return [int(byte_count) for flows in chunks for byte_count in flows.X["bytes"]]


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    path = tmp_path / "logs" / "flows.csv"
    path.write_text(HEADER + format_rows(1, 2))
    return path


@pytest.fixture(params=["file", "directory"])
def followed_path(request, log):
    return log if request.param == "file" else log.parent


@pytest.fixture
def follow_live(monkeypatch):
    """Follow a path, and run the next step whenever the follower sleeps."""

    def run_steps(path, *steps, **options):
        pending = [*steps, lambda: None]
        monkeypatch.setattr(follow.time, "sleep", lambda _: pending.pop(0)())
        return collect_byte_counts(follow_flows(path, until=lambda: not pending, **options))

    return run_steps


@pytest.fixture
def follow_once(tmp_path):
    return lambda path, **options: collect_byte_counts(
        follow_flows(path, bookmark=tmp_path / "bookmark", wait=False, **options)
    )


def rotate_by_rename(log):
    log.rename(f"{log}.1")
    log.write_text(HEADER + format_rows(5, 6, 7, 8))


def rotate_by_copytruncate(log):
    shutil.copy(log, f"{log}.1")
    log.write_text(HEADER + format_rows(5, 6, 7, 8))


def rotate_with_compression(log, suffix="gz", compress=gzip.compress):
    log.with_name(f"flows-20240301.csv.{suffix}").write_bytes(compress(log.read_bytes()))
    log.unlink()
    log.write_text(HEADER + format_rows(5, 6, 7, 8))


def rotate_with_zstd(log):
    rotate_with_compression(log, "zst", zstd.compress)


@pytest.mark.parametrize(
    "rotate", [rotate_by_rename, rotate_by_copytruncate, rotate_with_compression, rotate_with_zstd]
)
def test_follow_reads_each_line_once_across_rotation(follow_live, log, followed_path, rotate):
    def append_and_rotate():
        append_text(log, format_rows(3, 4))
        rotate(log)

    byte_counts = follow_live(
        followed_path, append_and_rotate, lambda: append_text(log, format_rows(9))
    )
    assert sorted(byte_counts) == list(range(1, 10))


@pytest.mark.parametrize(
    "rotate", [rotate_by_rename, rotate_by_copytruncate, rotate_with_compression, rotate_with_zstd]
)
def test_follow_resumes_after_rotation_between_runs(follow_once, log, followed_path, rotate):
    assert follow_once(followed_path) == [1, 2]
    append_text(log, format_rows(3, 4))
    rotate(log)
    assert sorted(follow_once(followed_path)) == [3, 4, 5, 6, 7, 8]
    assert follow_once(followed_path) == []


def test_follow_reads_lines_appended_to_moved_file(follow_live, log, followed_path, tmp_path):
    moved_path = tmp_path / "away"
    assert follow_live(
        followed_path,
        lambda: log.rename(moved_path),
        lambda: append_text(moved_path, format_rows(3)),
    ) == [1, 2, 3]


def test_follow_skips_copy_of_growing_log(follow_live, follow_once, log, followed_path):
    steps = lambda: shutil.copy(log, f"{log}.1"), lambda: append_text(log, format_rows(3))
    assert follow_live(followed_path, *steps, bookmark=log.parents[1] / "bookmark") == [1, 2, 3]
    assert follow_once(followed_path) == []


@pytest.mark.parametrize("nul_padding", ["", "\0" * 60])
def test_follow_reuses_header_after_truncation(follow_live, log, nul_padding):
    assert follow_live(
        log, lambda: log.write_text(""), lambda: append_text(log, nul_padding + format_rows(3))
    ) == [1, 2, 3]


def test_follow_buffers_partial_line(follow_live, log):
    steps = lambda: append_text(log, "192.0.2.1,3"), lambda: append_text(log, "00,1\n")
    assert follow_live(log, *steps) == [1, 2, 300]


def test_follow_skips_malformed_and_oversized_lines(follow_live, log, monkeypatch):
    monkeypatch.setattr(tail, "BLOCK_BYTES", 1000)
    with pytest.warns(SkippedInputWarning, match="line"):
        byte_counts = follow_live(
            log,
            lambda: append_text(
                log, "192.0\n" + format_rows(3) + "x" * 2500 + "\n" + format_rows(4)
            ),
        )
    assert byte_counts == [1, 2, 3, 4]


def test_follow_repeats_unacknowledged_chunk(follow_once, log, tmp_path):
    next(follow_flows(log, bookmark=tmp_path / "bookmark"))
    assert follow_once(log) == [1, 2]


def test_from_end_applies_to_first_run_only(follow_once, log, followed_path):
    append_text(log, "192.0.2.1,")
    assert follow_once(followed_path, from_end=True) == []
    append_text(log, "3,1\n")
    assert follow_once(followed_path, from_end=True) == [3]


def test_follow_skips_old_archives_and_non_flow_files(follow_once, log):
    old_archive = log.with_name("flows-1.csv.gz")
    old_archive.write_bytes(gzip.compress((HEADER + format_rows(77)).encode()))
    os.utime(old_archive, (0, 0))
    log.with_name("notes").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9)
    with pytest.warns(SkippedInputWarning, match="Not following .*notes"):
        assert follow_once(log.parent) == [1, 2]


@pytest.mark.filterwarnings("error:Not following")
@pytest.mark.parametrize(("codec", "suffix"), [(gzip, "gz"), (zstd, "zst")])
def test_follow_reads_compressed_file_once_complete(follow_live, log, codec, suffix):
    compressed = codec.compress((HEADER + format_rows(3)).encode())
    new_archive = log.with_name(f"new.csv.{suffix}")
    steps = (
        lambda: new_archive.write_bytes(compressed[:-12]),
        lambda: new_archive.write_bytes(compressed),
    )
    assert follow_live(log.parent, *steps) == [1, 2, 3]


def test_follow_reads_more_files_than_max_open_files(follow_once, log, monkeypatch):
    monkeypatch.setattr(follow, "MAX_OPEN_FILES", 2)
    for byte_count, name in zip(count(3), "abcde"):
        log.with_name(name).write_text(HEADER + format_rows(byte_count))
    assert sorted(follow_once(log.parent)) == list(range(1, 8))
    append_text(log.with_name("a"), format_rows(8))
    assert follow_once(log.parent) == [8]


def test_follow_rejects_missing_path_and_invalid_checkpoint(follow_once, log):
    with pytest.raises(FileNotFoundError, match="Check the path"):
        follow_once(log.with_name("absent"))
    with pytest.raises(ValueError, match="is not a bookmark"):
        next(follow_flows(log, bookmark=log))
    assert log.read_text() == HEADER + format_rows(1, 2)


def test_follow_warns_about_non_flow_file_named_truncated(follow_once, log):
    log.with_name("Truncated").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9)
    with pytest.warns(SkippedInputWarning, match="Not following .*Truncated"):
        assert follow_once(log.parent) == [1, 2]
