import copy
import pickle
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from river import checks, compose, datasets, evaluate, metrics, preprocessing
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier
from torch import nn

from sklearn_cl import AlarmClassifier, ECBRSClassifier, load, save
from sklearn_cl.anomaly import REPEN, OmniAnomaly, PCAReconstruction
from sklearn_cl.compat import to_river
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.evaluation import prequential
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

FLOWS = make_flow_stream(600, n_families=3, attack_share=0.3, random_state=0)
ROWS, LABELS = FLOWS.X.to_dict("records"), np.where(FLOWS.y, "attack", "benign").tolist()
X_NUMERIC = FLOWS.X.select_dtypes("number").replace([np.inf, np.nan], 0).sort_index(axis=1)


def make_learner(**params):
    return ECBRSClassifier(batch_size=64, random_state=0, **params)


def make_encoded_pipeline(*steps):
    return make_stream_pipeline(FlowEncoder(), *steps)


def train_adapter(model, rows=ROWS, n_rows=None):
    for x, y in zip(rows[:n_rows], LABELS, strict=False):
        model.learn_one(x, y)
    return model


def predict_attack_probabilities(model, rows):
    return [model.predict_proba_one(x)["attack"] for x in rows]


@pytest.mark.parametrize(
    "model",
    [
        to_river(make_encoded_pipeline(ECBRSClassifier(first_passes=1))),
        preprocessing.StandardScaler() | to_river(ECBRSClassifier(first_passes=1)),
    ],
    ids=["raw fields", "in river's pipeline"],
)
def test_classifier_passes_river_checks(model):
    checks.check_estimator(model)


def test_detector_passes_river_checks(monkeypatch):
    class Shuttle(datasets.Shuttle):  # bundled with river, which would download CreditCard
        def take(self, k):
            return super().take(k * 3 // 10)

    monkeypatch.setattr(datasets, "CreditCard", Shuttle)
    checks.check_estimator(to_river(PCAReconstruction()))


@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize(
    "estimator",
    [
        make_encoded_pipeline(make_learner(calibrate=False)),
        make_encoded_pipeline(StandardScaler(), make_learner(calibrate=False)),
        AlarmClassifier(make_encoded_pipeline(make_learner(calibrate=False))),
    ],
    ids=["encoder", "two transformers", "wrapped"],
)
def test_progressive_val_scores_match_prequential(estimator, delay):
    stream = zip(ROWS[:330], LABELS, ({"family": name} for name in FLOWS.family), strict=False)
    model, metric = to_river(estimator), metrics.ROCAUC(pos_val="attack")
    steps = evaluate.iter_progressive_val_score(
        stream, model, metric, delay=delay + 1, yield_predictions=True
    )
    scores = [step["Prediction"].get("attack", 0.0) for step in steps]
    result = prequential(
        estimator, FLOWS.X[:330], LABELS[:330], family=FLOWS.family[:330], delay=delay
    )
    assert_allclose(scores[delay + 1 :], result.scores[delay + 1 :], atol=1e-5)
    assert metric.get() == pytest.approx(result.metrics["roc_auc"], abs=1e-4)


def test_classifier_predicts_label_frequencies_before_first_batch():
    model = to_river(make_learner())
    assert model.predict_proba_one({"a": 1}) == {}
    assert model.predict_one({"a": 1}) is None
    for label in ("benign", "benign", "benign", "scan"):
        model.learn_one({"a": 1}, label)
    assert model.predict_proba_one({"a": 1}, family="x") == {"benign": 0.75, "scan": 0.25}


@pytest.mark.parametrize(
    ("estimator", "X"),
    [(make_learner(), X_NUMERIC), (make_encoded_pipeline(make_learner()), FLOWS.X)],
)
def test_dict_predictions_match_frames_regardless_of_key_order(estimator, X):
    rows = [dict(reversed(x.items())) for x in X.to_dict("records")]
    model = train_adapter(to_river(estimator), rows)
    model.flush()
    assert not hasattr(estimator, "classes_")
    fitted_estimator = copy.deepcopy(estimator).fit(X, LABELS)
    expected = fitted_estimator.predict_proba(X)[:, 0]
    for adapter in (model, to_river(fitted_estimator)):
        assert_allclose(predict_attack_probabilities(adapter, rows), expected, atol=1e-5)
    assert_allclose(model.estimator_.predict_proba(X)[:, 0], expected, atol=1e-5)


def test_dict_predictions_match_estimator_fitted_on_lists():
    lists = FLOWS.X.to_numpy().tolist()
    fitted_estimator = make_encoded_pipeline(make_learner()).fit(lists, LABELS)
    scores = predict_attack_probabilities(
        to_river(fitted_estimator), [dict(enumerate(row)) for row in lists[:20]]
    )
    assert_allclose(
        scores, [fitted_estimator.predict_proba([row])[0, 0] for row in lists[:20]], atol=1e-5
    )


BAD_CALLS = [
    ({"a": "tcp"}, "benign", None, "finite numbers only"),
    ({"a": np.nan}, "benign", None, "FlowEncoder"),
    ({"a": 1e300}, "benign", None, "finite numbers only"),
    ({"a": [1]}, "benign", None, "cannot be encoded"),
    ({}, "benign", None, "none of the model's features"),
    ({"a": 1}, None, None, "Pass a label"),
    ({"a": 1}, np.nan, None, "Pass a label"),
    ({"a": 1}, ["benign"], None, "Pass a label"),
    ({"a": 1}, 1, None, "string and number"),
    ({"a": 1}, "attack", ["scan"], "family is"),
    ({"a": 1}, "attack", 0.5, "a weight as w="),
]


@pytest.mark.parametrize("n_rows", [10, 63, 100])
def test_learn_one_rejects_invalid_row_without_changing_state(n_rows):
    rows = [{"a": value} for value in X_NUMERIC.iloc[:, 0]]
    model, reference_model = (
        train_adapter(to_river(make_learner()), rows, n_rows) for _ in range(2)
    )
    for x, y, family, message in BAD_CALLS:
        with pytest.raises(ValueError, match=message):
            model.learn_one(x, y, family)
    scores = [
        predict_attack_probabilities(train_adapter(m, rows, 100), rows[:50])
        for m in (model, reference_model)
    ]
    assert scores[0] == scores[1]


def test_learn_one_rejects_label_beyond_backbone_outputs():
    backbone = NeuralNetClassifier(nn.Linear(1, 2), criterion=nn.CrossEntropyLoss)
    model = train_adapter(to_river(make_learner(backbone=backbone)), [{"a": 1}] * 100)
    with pytest.raises(ValueError, match="2 outputs"):
        model.learn_one({"a": 1}, "worm")
    model.flush()
    assert model.estimator_.n_samples_seen_ == 100


def test_failed_batch_retains_pending_rows():
    model = train_adapter(to_river(make_learner(gamma=-1)), [{"a": 1}] * 63)
    with pytest.raises(ValueError, match="gamma"):
        model.learn_one({"a": 1}, "benign")
    model.estimator_.set_params(gamma=0.3)
    model.flush()
    assert model.estimator_.n_samples_seen_ == 63


def test_mutated_dict_invalidates_row_cache():
    model, x = train_adapter(to_river(make_encoded_pipeline(make_learner())), n_rows=128), {}
    reused = [x.update(row) or model.predict_proba_one(x)["attack"] for row in ROWS[:20]]
    assert reused == predict_attack_probabilities(model, ROWS[:20])
    assert len(set(reused)) > 1


def test_missing_value_representations_score_equally():
    model, key = (
        train_adapter(to_river(make_encoded_pipeline(make_learner())), n_rows=64),
        "duration",
    )
    rows = [ROWS[0] | {key: value} for value in (None, pd.NA, np.nan, "-")]
    rows.append({name: value for name, value in ROWS[0].items() if name != key})
    assert len(set(predict_attack_probabilities(model, rows))) == 1


def test_timestamp_feature_is_rejected_unless_discarded():
    times = pd.date_range(datetime(2017, 7, 3), periods=200, freq="s")
    stream = [(x | {"t": t}, y) for x, y, t in zip(ROWS, LABELS, times, strict=False)]
    adapter = to_river(make_encoded_pipeline(make_learner()))
    with pytest.raises(ValueError, match="Column 't'"):
        adapter.learn_one(*stream[0])
    model, delay = compose.Discard("t") | adapter, pd.Timedelta(seconds=30)
    evaluate.progressive_val_score(stream, model, metrics.Accuracy(), moment="t", delay=delay)
    assert adapter.estimator_[-1].n_samples_seen_ == 192


@pytest.mark.parametrize("n_rows", [10, 100])
def test_save_and_pickle_preserve_pending_rows(tmp_path, n_rows):
    model = train_adapter(to_river(make_encoded_pipeline(make_learner())), n_rows=n_rows)
    model.predict_proba_one(ROWS[0])
    save(model, tmp_path / "model")
    copies = [model, pickle.loads(pickle.dumps(model)), load(tmp_path / "model")]
    scores = [predict_attack_probabilities(train_adapter(m, n_rows=64), ROWS[:20]) for m in copies]
    assert scores[0] == scores[1] == scores[2]


def test_save_supports_non_builtin_value_types(tmp_path):
    model = to_river(make_encoded_pipeline(make_learner()))
    row = {"a": Decimal("1.5"), "b": np.str_("tcp"), "c": pd.NA, "d": np.float32(2), "e": b"udp"}
    train_adapter(model, [row] * 70)
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").predict_proba_one(row) == model.predict_proba_one(row)


def test_predict_one_applies_alarm_threshold():
    model = train_adapter(
        to_river(make_encoded_pipeline(AlarmClassifier(make_learner(), 0.9))), n_rows=256
    )
    labels = [model.predict_one(x) for x in ROWS[:40]]
    assert labels == model.estimator_.predict(FLOWS.X[:40]).tolist()
    assert labels.count("attack") > sum(
        p > 0.5 for p in predict_attack_probabilities(model, ROWS[:40])
    )


def test_sklearn_classifier_accepts_unsorted_classes():
    model = to_river(GaussianNB(), classes=["benign", "attack"])
    for i in range(128):
        model.learn_one({"a": i % 3 + 100 * (i % 2)}, ["benign", "attack"][i % 2])
    assert model.predict_proba_one({"a": 101}) == {"attack": 1, "benign": 0}
    with pytest.raises(ValueError, match="not in classes"):
        model.learn_one({"a": 1}, "worm")
    with pytest.raises(ValueError, match="GaussianNB takes no family"):
        model.learn_one({"a": 1}, "attack", family="worm")


def test_score_one_negates_score_samples():
    model = to_river(make_encoded_pipeline(REPEN(random_state=0)))
    assert model.score_one(ROWS[0]) == 0
    for x in ROWS[:100]:
        model.learn_one(x)
    model.flush()
    scores = [model.score_one(x, family="any") for x in ROWS[:20]]
    assert_allclose(scores, -model.estimator_.score_samples(FLOWS.X[:20]), rtol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LogisticRegression(), "no partial_fit"),
        (SGDClassifier(), "no predict_proba"),
        (StandardScaler(), "classifier or an outlier detector"),
    ],
)
def test_to_river_rejects_unsupported_estimators(estimator, message):
    with pytest.raises(ValueError, match=message):
        to_river(estimator)


def test_sequence_detector_receives_preceding_rows():
    detector = OmniAnomaly(window=5, n_epochs=1, steps_per_epoch=2, batch_size=32, random_state=0)
    model, scores = to_river(make_encoded_pipeline(detector)), []
    for x in ROWS[:60]:
        scores.append(model.score_one(x))
        model.learn_one(x)
    assert_allclose(scores[32:], -model.estimator_.score_samples(FLOWS.X[:60])[32:], rtol=1e-4)


@pytest.mark.parametrize("labels", [[0, 1], ["benign", "scan"]])
@pytest.mark.parametrize("is_third_party", [False, True])
def test_learn_one_skips_unlabeled_rows(labels, is_third_party):
    model = to_river(GaussianNB(), labels) if is_third_party else to_river(make_learner())
    for _ in range(200):
        model.learn_one({"a": 5}, -1)
    assert model.predict_proba_one({"a": 1}) == {}
    for i in range(300):
        model.learn_one({"a": 100 * (i % 3) + i % 7}, [*labels, -1][i % 3])
    assert list(model.predict_proba_one({"a": 1})) == labels
    assert [model.predict_one({"a": value}) for value in (3, 103)] == labels
