"""Tests of compare, and of the comparison in demo."""

import re
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.image import imread
from sklearn.datasets import load_digits

from sklearn_cl import BufferedForestClassifier
from sklearn_cl.cli._commands import demo
from sklearn_cl.datasets import make_family_tasks
from sklearn_cl.evaluation import evaluate_tasks
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder


def test_compare_matches_evaluate_tasks_and_resumes_from_cache(run_command, flows):
    command_line = (
        "compare flows.csv --methods plain-net,forest --buffer-size 90 --tasks 3 --seeds 2"
    )
    stdout = run_command(f"{command_line} --out runs.csv --cache cache").stdout
    runs = pd.read_csv("runs.csv").set_index(["method", "seed"])
    forest = BufferedForestClassifier(buffer_size=90, random_state=1)
    tasks = make_family_tasks(flows.X, flows.y, flows.family, n_tasks=3, random_state=1)
    expected = evaluate_tasks(make_stream_pipeline(FlowEncoder(), forest), tasks, track=True)
    assert runs["roc_auc"]["forest", 1] == pytest.approx(expected.metrics["roc_auc"])
    forgetting = expected.transfer("family_recall")["forgetting"]
    assert runs["forgetting"]["forest", 1] == pytest.approx(forgetting)
    assert f"{runs['roc_auc']['forest'].mean():.4f} ± " in stdout
    run_command(f"{command_line} --out again.csv --cache cache")
    assert Path("again.csv").read_text() == Path("runs.csv").read_text()  # including the timings


@pytest.mark.parametrize(("tasks_by", "n_tasks"), [("file", 2), ("day", 3)])
def test_compare_makes_one_task_per_file_or_day(run_command, flow_table, tasks_by, n_tasks):
    days = flow_table[:900].assign(timestamp=pd.date_range("2024-03-01", periods=3).repeat(300))
    days[:450].to_csv("a.csv", index=False)
    days[450:].to_csv("b.csv", index=False)
    stdout = run_command(
        f"compare a.csv b.csv --methods pca --seeds 1 --tasks-by {tasks_by}"
    ).stdout
    assert f"After {n_tasks} tasks" in stdout


def test_compare_by_class_reports_forgetting_without_buffer(run_command):
    X, digit = load_digits(return_X_y=True, as_frame=True)
    X.assign(label=digit).to_csv("digits.csv", index=False)
    command_line = (
        "compare digits.csv --methods plain-net,cbrs --seeds 1 --tasks-by class --out runs.csv"
    )
    assert "ROC-AUC" not in run_command(command_line).stdout
    no_buffer_run, replay_run = pd.read_csv("runs.csv").to_dict("records")
    assert no_buffer_run["accuracy"] < 0.5 < no_buffer_run["forgetting"]
    assert replay_run["accuracy"] > no_buffer_run["accuracy"] + 0.3


def test_compare_metric_accepts_sklearn_scorer(run_command, flows):
    stdout = run_command(
        "compare flows.csv --methods forest,pca --seeds 1 --metric f1 --out runs.csv"
    ).stdout
    assert "column f1 fell" in stdout
    forest_f1, detector_f1 = pd.read_csv("runs.csv")["f1"]
    assert forest_f1 > 0.9 > detector_f1 > 0


def test_compare_on_cluster_matches_local_run(run_command, flows, dask_client):
    command_line = "compare flows.csv --methods pca --seeds 2"
    run_command(f"{command_line} --out here.csv")
    run_command(f"{command_line} --out there.csv --scheduler {dask_client.scheduler.address}")
    local_roc_auc, cluster_roc_auc = (
        pd.read_csv(name)["roc_auc"].tolist() for name in ["here.csv", "there.csv"]
    )
    assert cluster_roc_auc == pytest.approx(local_roc_auc)


def test_demo_ecbrs_recall_exceeds_no_buffer_recall(run_command, monkeypatch):
    monkeypatch.setattr(demo, "N_ROWS", 20_000)
    stdout = run_command("demo --out plot.png").stdout
    no_buffer_recall, ecbrs_recall = map(float, re.search(r"mean +(\S+) +(\S+)", stdout).groups())
    assert ecbrs_recall > no_buffer_recall + 0.2
    assert "Synthetic" in stdout
    assert imread("plot.png").std() > 0.1
