"""Tests of watch and incidents."""

import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from sklearn_cl.cli._commands import watch
from sklearn_cl.io._following import follow as _follow


def parse_event_ids(lines):
    return [json.loads(line)["event"]["id"] for line in lines.splitlines()]


def get_alarm_ids(run_command, name):
    scores = pd.read_csv(io.StringIO(run_command(f"score {name} --model m").stdout))
    return scores.loc[scores["alarm"] == 1, "id"].tolist()


def test_watch_matches_score_alarms_and_resumes_from_checkpoint(
    run_command, model_path, flow_table
):
    expected = get_alarm_ids(run_command, "new.csv")
    assert parse_event_ids(run_command("watch new.csv --model m --once").stdout) == expected != []
    assert run_command("watch new.csv --model m --once").stdout == ""
    flow_table.query("label != 'benign'")[:20].to_csv(
        "new.csv", mode="a", header=False, index=False
    )
    assert 10 < len(parse_event_ids(run_command("watch new.csv --model m --once").stdout)) <= 20


def test_watch_reads_standard_input(run_command, model_path):
    stdout = run_command("watch - --model m", input=Path("new.csv").read_bytes()).stdout
    assert parse_event_ids(stdout) == get_alarm_ids(run_command, "new.csv")


def test_watch_reloads_valid_model_and_ignores_corrupt_model(
    run_command, model_path, flow_table, monkeypatch
):
    valid_model_bytes = model_path.read_bytes()

    def write_model_and_append_rows(content, rows):
        model_path.write_bytes(content)
        rows.to_csv("new.csv", mode="a", header=False, index=False)

    steps = [
        lambda: write_model_and_append_rows(b"damaged", flow_table[:50]),
        lambda: write_model_and_append_rows(valid_model_bytes, flow_table[50:100]),
        lambda: signal.raise_signal(signal.SIGTERM),
    ]
    monkeypatch.setattr(_follow.time, "sleep", lambda _: steps.pop(0)())
    stderr = run_command("watch new.csv --model m").stderr
    assert stderr.index("keeping the previous model") < stderr.index("Reloaded m")
    assert "in 2,100 flows" in stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_watch_emits_alarms_before_exit_and_checkpoints_on_sigterm(model_path):
    command = [sys.executable, "-m", "sklearn_cl", "watch", "new.csv", "--model", "m"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        first_alarm = json.loads(process.stdout.readline())
        process.terminate()
        process.communicate()
    assert (first_alarm["event"]["kind"], process.returncode) == ("alert", 0)
    assert watch._get_default_checkpoint_path(model_path, "new.csv").exists()


def test_incidents_csv_has_empty_verdict_column(run_command, model_path):
    run_command("incidents new.csv --model m --out found.csv")
    incidents = pd.read_csv("found.csv")
    assert incidents.columns[:3].tolist() == ["id", "verdict", "source"]
    assert incidents["verdict"].isna().all()
    assert incidents["severity"].is_monotonic_decreasing
    assert incidents["flows"].sum() == len(get_alarm_ids(run_command, "new.csv"))
    assert (
        parse_event_ids(run_command("incidents new.csv --model m --format jsonl").stdout)
        == incidents["id"].tolist()
    )


def test_teach_accepts_incident_verdict(run_command, model_path):
    run_command("incidents new.csv --model m --out found.csv")
    incidents = pd.read_csv("found.csv")[:1].assign(verdict="worm")
    incidents.to_csv("found.csv", index=False)
    run_command("teach found.csv --model m")
    assert "worm" in run_command("inspect --model m").stdout


@pytest.mark.parametrize("dropped_columns", [[], ["timestamp"], ["timestamp", "src_ip"]])
def test_incidents_report_escapes_html(run_command, model_path, flow_table, dropped_columns):
    flow_table[4000:].assign(src_ip="<b>host").drop(columns=dropped_columns).to_csv(
        "<i>.csv", index=False
    )
    run_command("incidents <i>.csv --model m --report page.html")
    html = Path("page.html").read_text()
    assert "&lt;i&gt;.csv" in html
    assert "<b>" not in html
    assert ("<h2>Timeline" in html) == (not dropped_columns)


def test_incidents_report_rejects_input_path(run_failing_command, model_path):
    assert "is an input" in run_failing_command("incidents new.csv --model m --report new.csv")
    assert "is an input" in run_failing_command("incidents new.csv --model m --report m")
