"""Tests of evaluate and its HTML report."""

import json
import re
from pathlib import Path

import pytest

from sklearn_cl import ECBRSClassifier, Monitor
from sklearn_cl.cli._commands import evaluate
from sklearn_cl.evaluation import analyst_loop, prequential
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder


def test_evaluate_json_matches_prequential_metrics(run_command, flows, monkeypatch):
    monkeypatch.setattr(evaluate, "CHUNK_ROWS", 400)
    options = "--method ecbrs --buffer-size 200 --seed 1 --delay 50 --label-budget 0.5"
    summary = json.loads(run_command(f"evaluate flows.csv {options} --json").stdout)
    pipeline = make_stream_pipeline(FlowEncoder(), ECBRSClassifier(buffer_size=200, random_state=1))
    run_params = {"family": flows.family, "delay": 50, "label_budget": 0.5, "random_state": 1}
    for selection, metrics in [("informative", summary), ("random", summary["random_labels"])]:
        expected = prequential(pipeline, flows.X, flows.y, selection=selection, **run_params)
        assert metrics["roc_auc"] == pytest.approx(expected.metrics["roc_auc"], abs=1e-4)
    assert summary["same_as_last_label"] == expected.baseline_metrics
    assert (summary["rows"], summary["labels_used"]) == (1500, 750)


@pytest.mark.parametrize("method", ["forest", "pca"])
def test_evaluate_table_includes_last_label_baseline(run_command, flow_table, method):
    text = flow_table[:400].to_csv(index=False)
    stdout = run_command(f"evaluate - --method {method}", input=text).stdout
    assert re.search(rf"{method} +0\.\d{{4}}.*\n same as last label +0\.\d{{4}}", stdout)
    assert "Drift" in stdout


def test_evaluate_with_one_class_writes_valid_json_and_report(run_command, flow_table):
    flow_table.query("label == 'benign'")[:300].to_csv("calm.csv", index=False)
    result = run_command("evaluate calm.csv --json --report r.html")
    assert json.loads(result.stdout, parse_constant=pytest.fail)["roc_auc"] is None
    assert "Warning: There are no attack rows" in result.stderr
    assert "Recall per family" not in Path("r.html").read_text()


def test_evaluate_rejects_input_without_labels(run_failing_command, flow_table):
    flow_table[:50].drop(columns="label").to_csv("bare.csv", index=False)
    flow_table[:50].assign(label="unknown").to_csv("unknown.csv", index=False)
    assert "no label column" in run_failing_command("evaluate bare.csv")
    assert "No row has a label" in run_failing_command("evaluate unknown.csv --report r.html")
    assert not Path("r.html").exists()


def test_evaluate_report_is_self_contained_and_escapes_names(run_command, flow_table):
    name = "<script>alert(1)</script>$\\frac$"
    flow_table[:1000].replace("port-scan", name).to_csv("<b>.csv", index=False)
    summary = json.loads(run_command("evaluate '<b>.csv' --report r.html --json").stdout)
    html = Path("r.html").read_text()
    assert f"<dd>{summary['roc_auc']:.4f}</dd>" in html
    assert "&lt;script&gt;alert(1)" in html
    assert not re.search("<script|<b>", html)
    assert re.findall(r'(?:src|href)="(.{10})', html) == ["data:image"] * 3


def test_evaluate_rounds_matches_analyst_loop(run_command, flows):
    command_line = "evaluate flows.csv --rounds 500 --verdicts 10 --false-alarm-rate 1% --json"
    summary = json.loads(run_command(command_line).stdout, parse_constant=pytest.fail)
    expected = analyst_loop(Monitor(false_alarm_rate=0.01, random_state=0), flows, 500, 10)
    assert {name: summary[name] for name in expected.metrics} == expected.metrics
    assert [record["round"] for record in summary["rounds"]] == [2, 3]
    assert (summary["rows"], summary["labels_used"]) == (1000, 30)


@pytest.mark.parametrize("round_length", ["file", "10m"])
def test_evaluate_rounds_accepts_file_or_duration(run_command, flow_table, round_length):
    flow_table[:500].to_csv("a.csv", index=False)
    flow_table[500:1000].to_csv("b.csv", index=False)
    stdout = run_command(f"evaluate a.csv b.csv --rounds {round_length}").stdout
    assert re.search(r"\n 2 +\d+ .*% \n(?! 3)", stdout)
    assert "Family recall is 0." in stdout
