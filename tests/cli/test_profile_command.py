from pathlib import Path

import pandas as pd


def test_profile_shows_the_baselines_and_writes_every_figure(run_command, flows):
    result = run_command("profile flows.csv --methods pca --split time --subsets 50,100")
    runs = pd.read_csv("profile/runs.csv")
    assert set(runs.estimator) == {
        "pca",
        "isolation-forest",
        "nearest-neighbour",
        "flag-everything",
    }
    assert runs.status.tolist() == ["finished"] * 20
    baseline_runs = runs.query("estimator == 'flag-everything'")
    assert baseline_runs.n_rows.tolist() == [300, 600, 900, 1200, 600]
    mean = runs.query("estimator == 'pca' and subset == 1").roc_auc.mean()
    assert f"{mean:.3f}" in next(line for line in result.stdout.splitlines() if "pca" in line)
    assert len(list(Path("profile").glob("*.png"))) == 10


def test_profile_rejects_invalid_input_before_training(run_failing_command, flow_table):
    flow_table[:200].to_csv("runs.csv", index=False)
    assert "an input" in run_failing_command("profile runs.csv --out .")
    assert "Cannot pin" in run_failing_command("profile runs.csv --methods pca --cpus 99999")
    assert "range" in run_failing_command("profile runs.csv --subsets 0,100")
    flow_table.query("label == 'benign'")[:200].to_csv("benign.csv", index=False)
    assert "both benign rows and attacks" in run_failing_command("profile benign.csv --methods pca")
