"""The README's three uses and the first two commands, on real data."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from river import evaluate, metrics
from sklearn.metrics import roc_auc_score

from sklearn_cl import ECBRSClassifier
from sklearn_cl.cli import main
from sklearn_cl.compat import to_river
from sklearn_cl.datasets import read_flows
from sklearn_cl.evaluation import grid_search
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

ROW_COUNT = 12_000
# Each dataset's path, reader options, and the ROC-AUC that a working model exceeds.
DATASETS = {
    "nsl-kdd": ("nsl-kdd/KDDTrain+.txt.gz", {}, 0.98),
    "elec2": ("streams/elec2.arff.xz", {"benign": "down"}, 0.75),
}


@pytest.fixture(scope="module", params=DATASETS)
def dataset(request, data_dir):
    path, options, min_roc_auc = DATASETS[request.param]
    return read_flows(data_dir / path, **options)[:ROW_COUNT], min_roc_auc


@pytest.fixture
def model():
    return make_stream_pipeline(FlowEncoder(), ECBRSClassifier(random_state=0))


def test_pipeline_learns_in_several_calls(dataset, model):
    flows, min_roc_auc = dataset
    for day in (flows[:4000], flows[4000:8000]):
        model.partial_fit(day.X, day.y, family=day.family)
    probabilities = model.predict_proba(flows[8000:].X)
    assert roc_auc_score(flows.y[8000:], probabilities[:, 1]) > min_roc_auc


def test_river_evaluates_pipeline_prequentially(dataset, model):
    flows, min_roc_auc = dataset
    rows = zip(flows.X.to_dict("records"), flows.y == 1, strict=True)
    metric = evaluate.progressive_val_score(rows, to_river(model), metrics.ROCAUC())
    assert metric.get() > min_roc_auc


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_grid_search_selects_a_working_model(dataset, model):
    flows, min_roc_auc = dataset
    grid = {"ecbrsclassifier__gamma": [0.1, 0.5], "ecbrsclassifier__buffer_size": [50, 500]}
    search = grid_search(model, grid, flows.X, flows.y, family=flows.family, seeds=1)
    assert len(search.summary_) == 4
    assert roc_auc_score(flows.y, search.predict_proba(flows.X)[:, 1]) > min_roc_auc


def test_learn_then_score_detects_nsl_kdd_attacks(data_dir, tmp_path):
    train, test = (str(data_dir / f"nsl-kdd/KDD{part}+.txt.gz") for part in ("Train", "Test"))
    model_path, scores_path = str(tmp_path / "model"), str(tmp_path / "scores.csv")
    for arguments in (["learn", train], ["score", test, "--out", scores_path]):
        result = CliRunner().invoke(main, [*arguments, "--model", model_path])
        assert result.exit_code == 0, result.output
    alarms, is_attack = pd.read_csv(scores_path)["alarm"].to_numpy(bool), read_flows(test).y == 1
    assert np.mean(alarms[is_attack]) > 0.5
    assert np.mean(alarms[~is_attack]) < 0.05
