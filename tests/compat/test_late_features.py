import numpy as np
import pandas as pd
import pytest
from river import preprocessing
from sklearn.naive_bayes import BernoulliNB
from skorch import NeuralNetClassifier
from torch import nn

from sklearn_cl import BufferedForestClassifier, ECBRSClassifier, load, save
from sklearn_cl._utils.introspection import get_nested_attribute
from sklearn_cl.anomaly import PCAReconstruction
from sklearn_cl.compat import _features, _history, to_river
from sklearn_cl.learners import AlarmClassifier, SemiSupervisedClassifier
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

pytestmark = pytest.mark.filterwarnings("error:Ignoring")


def make_network():
    return ECBRSClassifier(batch_size=32, random_state=0)


def make_forest():
    return BufferedForestClassifier(random_state=0)


def learn_services(model, services, n_rows):
    """Services with an odd number are attacks."""
    for service in np.random.default_rng(0).choice(services, n_rows).tolist():
        model.learn_one({"service": f"s{service}"}, service % 2)


def predict_services(model, services):
    return [model.predict_one({"service": f"s{service}"}) for service in services]


@pytest.mark.parametrize("drop_zeros", [False, True])
@pytest.mark.parametrize(
    "adapter",
    [
        to_river(make_network()),
        to_river(make_forest()),
        to_river(make_stream_pipeline(FlowEncoder(), make_network())),
        to_river(BernoulliNB(), classes=[0, 1]),
    ],
    ids=["network", "forest", "behind FlowEncoder", "scikit-learn's"],
)
def test_late_categories_are_learned_and_early_ones_retained(adapter, drop_zeros):
    model = preprocessing.OneHotEncoder(drop_zeros=drop_zeros) | adapter.clone()
    learn_services(model, range(4), 400)
    learn_services(model, range(4, 12), 600)
    learn_services(model, range(12, 44), 2000)  # more than the first reserved columns
    assert predict_services(model, range(44)) == [0, 1] * 22


def test_learn_many_learns_late_columns():
    model = preprocessing.OneHotEncoder() | to_river(make_network())
    for services in (np.arange(400) % 2, 2 + np.arange(800) % 6):
        model.learn_many(pd.DataFrame({"service": services}), pd.Series(services % 2))
    assert model.predict_many(pd.DataFrame({"service": range(8)})).tolist() == [0, 1] * 4


def test_late_text_feature_is_learned_with_flow_encoder():
    model = to_river(make_stream_pipeline(FlowEncoder(), make_forest()))
    for i in range(100):
        model.learn_one({"bytes": 40, "ttl": None if i else 64}, 0)
    for i in range(400):
        model.learn_one({"bytes": 40, "service": ["http", "irc"][i % 2], "unset": None}, i % 2)
    X = pd.DataFrame({"bytes": 40, "ttl": None, "service": ["http", "irc", None]})
    assert model.predict_many(X).tolist() == model.estimator_.predict(X).tolist() == [0, 1, 0]


@pytest.mark.filterwarnings("ignore:.*(normal|earlier) traffic")
def test_detector_learns_late_feature():
    model, rng = to_river(PCAReconstruction()), np.random.default_rng(0)
    for i, size in enumerate(rng.uniform(10, 1000, 1000).tolist()):
        model.learn_one({"sent": size, "got": size} | ({"acked": size} if i > 130 else {}))
    normal_row = {"sent": 500, "got": 500, "acked": 500}
    assert model.score_one(normal_row | {"acked": 1e6}) > 2 * model.score_one(normal_row)


def test_history_pruning_retains_old_rare_family(monkeypatch, tmp_path):
    monkeypatch.setattr(_history, "RETAINED_ROWS", 100)
    model = to_river(make_forest())
    for i in range(1000):
        family = "worm" if i < 6 else ["benign", "flood"][i % 2]
        size = {"worm": 1, "benign": 500, "flood": 1e6}[family]
        model.learn_one({"bytes": size}, family != "benign", family)
    assert len(model._history.targets) < 200
    save(model, tmp_path / "model")
    model = load(tmp_path / "model")
    for _ in range(64):
        model.learn_one({"bytes": 500, "urgent": 1}, True, "nuke")
    rows = [{"bytes": 1}, {"bytes": 500}, {"bytes": 1e6}, {"bytes": 500, "urgent": 1}]
    assert [model.predict_one(x) for x in rows] == [True, False, True, True]


def test_prefitted_estimator_ignores_late_feature():
    model = to_river(make_forest().fit(pd.DataFrame({"a": [0, 9] * 20}), [0, 1] * 20))
    with pytest.warns(UserWarning, match="Ignoring feature 'b': the estimator was fitted"):
        assert model.predict_one({"a": 9, "b": 1}) == 1
    with pytest.raises(ValueError, match="none of the model's features"):
        model.predict_one({"A": 9})


def test_fixed_width_backbone_ignores_late_feature():
    backbone = NeuralNetClassifier(nn.Linear(1, 2), criterion=nn.CrossEntropyLoss)
    model = to_river(ECBRSClassifier(backbone=backbone, batch_size=4))
    model.learn_many(pd.DataFrame({"a": range(4)}), [0, 1, 0, 1])
    with pytest.warns(UserWarning, match="Ignoring feature 'b': the model cannot take more"):
        model.learn_many(pd.DataFrame({"a": range(8), "b": 1}), [0, 1] * 4)
    assert model.estimator_.n_samples_seen_ == 12


def test_late_features_stop_at_max_added_inputs(monkeypatch):
    monkeypatch.setattr(_features, "MAX_ADDED_INPUTS", 50)
    model = to_river(make_forest().set_params(batch_size=16))
    with pytest.warns(UserWarning, match="at most 50 inputs") as warning_records:
        list(map(model.learn_one, ({f"host_{i}": 1} for i in range(160)), [0, 1] * 80, strict=True))
    assert len({str(warning.message) for warning in warning_records}) == 1
    assert model.estimator_.n_features_in_ == 16 + 50
    assert model.estimator_.n_samples_seen_ == 160


def learn_families(model, families, **extra_features):
    for family in families:
        size = {"worm": 1, "flood": 1e6, None: 9e3}.get(family, 500)
        model.learn_one({"bytes": size, **extra_features}, int(size != 500), family)
    model.flush()


@pytest.mark.parametrize("n_relearned", [0, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        make_network(),
        make_forest(),
        make_forest().set_params(buffer_size=0),
        SemiSupervisedClassifier(novelty=False, random_state=0),
        make_stream_pipeline(FlowEncoder(), AlarmClassifier(make_forest())),
    ],
    ids=["network", "forest", "empty buffer", "semi-supervised", "wrapped"],
)
def test_retraining_excludes_forgotten_rows(estimator, n_relearned):
    model = to_river(estimator)
    learn_families(model, ["web", "mail", "worm", "flood", None] * 20)
    get_nested_attribute(model.estimator_, "forget")("worm")
    learn_families(model, ["worm"] * n_relearned)
    learn_families(model, ["web"], urgent=1)
    assert model.estimator_.n_features_in_ > 1
    seen = (
        get_nested_attribute(model.estimator_, "buffer_contents")()
        .set_index("family")["seen"]
        .to_dict()
    )
    assert seen == {"benign": 41, "flood": 20, "1": 20} | (
        {"worm": n_relearned} if n_relearned else {}
    )


def test_predict_one_reflects_forget_immediately():
    model = to_river(make_forest())
    learn_families(model, ["web", "worm", "flood"] * 20)
    assert model.predict_one({"bytes": 1}) == 1
    model.flush()
    model.estimator_.forget("worm")
    assert model.predict_one({"bytes": 1}) == 0


def test_forest_is_retrained_in_one_call_for_late_feature(monkeypatch):
    model = to_river(make_forest().set_params(n_estimators=5))
    model.learn_many(pd.DataFrame({"a": np.arange(3200) % 2}), np.arange(3200) % 2)
    sizes, original_partial_fit = [], BufferedForestClassifier.partial_fit

    def record_batch_size(self, X, y):
        sizes.append(len(y))
        return original_partial_fit(self, X, y)

    monkeypatch.setattr(BufferedForestClassifier, "partial_fit", record_batch_size)
    model.learn_one({"a": 1, "b": 1}, 1)
    model.flush()
    assert sizes == [3200, 1]
