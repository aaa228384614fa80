"""Subprocess tests: pipes, signals, full disks and non-Unicode output encodings."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sklearn_cl import load

COMMAND = [sys.executable, "-m", "sklearn_cl"]

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture
def start_score_process(model_path):
    """Return a function that starts `score -`, writes 50 flows to it, and leaves stdin open."""
    processes = []

    def start_process(*options):
        command = [*COMMAND, "score", "-", "--model", "m", *options]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        processes.append(process)
        process.stdin.writelines(Path("new.csv").read_bytes().splitlines(keepends=True)[:51])
        process.stdin.flush()
        return process

    yield start_process
    for process in processes:
        with process:
            process.kill()


def wait_until_written(pattern):
    deadline = time.monotonic() + 120
    while not any(file.stat().st_size for file in Path().glob(pattern)):
        assert time.monotonic() < deadline, f"nothing was written to {pattern}"
        time.sleep(0.05)


def test_score_streams_stdin_and_removes_partial_output_on_sigterm(start_score_process):
    process = start_score_process("--out", "out.csv")
    wait_until_written(".out.csv.*.partial")
    process.send_signal(signal.SIGTERM)
    assert process.wait(120) == 143
    assert sorted(path.name for path in Path().iterdir()) == ["m", "new.csv"]


def test_score_removes_partial_output_of_killed_process(run_command, start_score_process):
    process = start_score_process("--out", "out.csv")
    wait_until_written(".out.csv.*.partial")
    process.kill()
    process.wait()
    run_command("score new.csv --model m --out out.csv")
    assert not list(Path().glob(".*"))


def test_score_reports_truncated_write_when_unbuffered(model_path):
    import resource

    with Path("out.csv").open("wb") as output_file:
        result = subprocess.run(
            [*COMMAND, "score", "new.csv", "--model", "m"],
            stdout=output_file,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(b"Error: ")


def test_commands_escape_names_outside_stdout_encoding(flow_table):
    flow_table[:300].replace("port-scan", "扫描").to_csv("flows.csv", index=False)
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    for command_line in ("learn flows.csv --model m", "inspect m"):
        stdout = subprocess.check_output([*COMMAND, *command_line.split()], env=environment)
        assert rb"\u626b\u63cf" in stdout
    assert "扫描" in load("m").contents().index


def test_score_does_not_import_unused_libraries(model_path):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "score", "new.csv", "--model", "m"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "sklearn.base" in imported
    assert not imported & {"torch", "matplotlib", "river"}
