import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from sklearn_cl.datasets import make_family_tasks, make_flow_stream
from sklearn_cl.evaluation import evaluate_tasks


@pytest.fixture(scope="module")
def flows():
    return make_flow_stream(random_state=0)


def test_make_flow_stream_is_reproducible(flows):
    repeated = make_flow_stream(random_state=0)
    pd.testing.assert_frame_equal(repeated.X.join(repeated.ids), flows.X.join(flows.ids))
    assert (repeated.family == flows.family).all()
    assert not make_flow_stream(random_state=1).X.equals(flows.X)


@pytest.mark.parametrize(
    ("n_rows", "n_families", "attack_fraction"), [(10, 1, 0.5), (9000, 40, 0.2)]
)
def test_make_flow_stream_has_requested_counts(n_rows, n_families, attack_fraction):
    flows = make_flow_stream(
        n_rows, n_families=n_families, attack_share=attack_fraction, random_state=0
    )
    assert (len(flows), flows.y.sum()) == (n_rows, attack_fraction * n_rows)
    assert len(set(flows.family[flows.y == 1])) == n_families
    assert ((flows.family == "benign") == (flows.y == 0)).all()
    assert (np.diff(flows.time) > np.timedelta64(0, "s")).all()


def test_families_are_imbalanced_and_intermittent(flows):
    rows = pd.Series(np.flatnonzero(flows.y)).groupby(flows.family[flows.y == 1])
    assert rows.min().min() > 0.05 * len(flows)
    assert (rows.quantile(0.75) - rows.min() < 0.15 * len(flows)).all()
    assert (rows.max() - rows.min() > 0.25 * len(flows)).any()
    assert rows.size().max() > 10 * rows.size().min()


def test_drift_parameter_controls_benign_shift():
    def measure_max_shift(drift):
        X = make_flow_stream(attack_share=0, drift=drift, random_state=0).X
        log_features = np.log(
            X.loc[X["service"] == "https", ["duration", "src_bytes", "recent_flows"]]
        )
        return np.ptp(log_features.groupby(log_features.index // 5000).mean(), axis=0).max()

    assert measure_max_shift(0) < 0.1 < 0.4 < measure_max_shift(1)


def test_families_are_learnable_but_not_from_one_column(flows):
    X = pd.get_dummies(flows.X)
    assert max(abs(roc_auc_score(flows.y, X[name]) - 0.5) for name in X) < 0.3
    tasks = make_family_tasks(X, flows.y, flows.family, random_state=0).merged()
    result = evaluate_tasks(RandomForestClassifier(15, random_state=0), tasks)
    assert 0.75 < result.metrics["family_recall"] < 1


@pytest.mark.parametrize(
    "invalid_params", [{"n_rows": 0}, {"attack_share": 0.9}, {"drift": np.nan}]
)
def test_make_flow_stream_rejects_invalid_parameters(invalid_params):
    with pytest.raises(ValueError, match=next(iter(invalid_params))):
        make_flow_stream(**invalid_params)
