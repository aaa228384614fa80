import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_cl import AlarmClassifier, BufferedForestClassifier, ECBRSClassifier, load, save
from sklearn_cl.datasets import make_flow_stream, read_flows
from sklearn_cl.exceptions import SelectionBiasWarning
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

FLOWS = make_flow_stream(3072, n_families=3, attack_share=0.2, random_state=0)


class ScriptedClassifier(ClassifierMixin, BaseEstimator):
    """Scores a row by its first column, or by its second once it has learned that row's id."""

    def partial_fit(self, X, y, classes):
        self.classes_, self.ids_ = classes, np.r_[getattr(self, "ids_", []), X[:, 2]]
        return self

    def predict_proba(self, X):
        scores = np.where(np.isin(X[:, 2], self.ids_), X[:, 1], X[:, 0]).astype(float)
        return np.c_[1 - scores, scores][:, : len(self.classes_)]


def make_scripted_rows(score_before_fit, score_after_fit=0.0):
    return np.c_[
        score_before_fit,
        np.broadcast_to(score_after_fit, len(score_before_fit)),
        np.arange(len(score_before_fit)),
    ].astype("f4")


@pytest.fixture
def stream():
    """Every tenth row is an attack. Learned rows score 0, as in a model that memorizes."""
    y = (np.arange(6000) % 10 == 0).astype(int)
    return make_scripted_rows(np.random.default_rng(0).uniform(0.6 * y, 0.8 + 0.2 * y)), y


def make_alarm_pipeline(encoder_inside=False):
    learner = ECBRSClassifier(random_state=0)
    if encoder_inside:
        return AlarmClassifier(make_stream_pipeline(FlowEncoder(), learner), 0.01)
    return make_stream_pipeline(FlowEncoder(), AlarmClassifier(learner, 0.01))


@parametrize_with_checks(
    [AlarmClassifier(ECBRSClassifier(random_state=0))],
    expected_failed_checks=lambda _: {
        "check_classifiers_train": "the threshold is not 0.5",
        "check_sample_weight_equivalence_on_dense_data": "the learner is randomised",
        "check_sample_weight_equivalence_on_sparse_data": "the learner is randomised",
    },
    xfail_strict=False,
)
def test_alarm_classifier_passes_sklearn_checks(estimator, check):
    check(estimator)


def test_threshold_uses_prequential_scores_within_one_call(stream):
    X, y = stream
    model = AlarmClassifier(ScriptedClassifier(), 0.01, window=999).fit(X, y)
    recent = np.sort(X[y == 0, 0][-999:])
    assert model.threshold_ == recent[-10]
    assert model.set_params(false_alarm_rate=0.1).threshold_ == recent[-100]
    assert model.set_params(false_alarm_rate=1e-6).threshold_ == recent[-1]
    assert (len(model.window_.past_scores), len(model.window_.rows)) == (999, 200)


def test_threshold_tracks_current_scores_after_model_shift(stream):
    X, y = stream
    X[:, 1] = 0.9375
    assert AlarmClassifier(ScriptedClassifier(), 0.01).fit(X, y).threshold_ == 0.9375


def test_mislabeled_attacks_do_not_suppress_forest_alarms():
    X = FlowEncoder().fit_transform(FLOWS.X)
    forest = BufferedForestClassifier(n_estimators=10, random_state=0)
    model, attacks = AlarmClassifier(forest).fit(X, FLOWS.y), X[FLOWS.y == 1]
    model.partial_fit(np.r_[attacks[:12], X[FLOWS.y == 0][:50]], [0] * 62)
    assert model.threshold_ < 0.999
    assert model.predict(attacks[12:]).mean() > 0.5


@pytest.mark.parametrize(("n_wrong", "expected"), [(0, 0.8), (30, 0.8), (300, 0.999)])
def test_threshold_ignores_few_mislabeled_confident_attacks(stream, n_wrong, expected):
    X, y = stream
    X[y == 1, 0] = 1
    y[np.flatnonzero(y)[len(y[y == 1]) - n_wrong :]] = 0
    model = AlarmClassifier(ScriptedClassifier()).fit(X, y)
    assert model.threshold_ == pytest.approx(expected, abs=0.003)


def test_label_error_exclusion_keeps_threshold_at_decision_boundary(stream):
    X, y = stream
    X[:, 0] = np.where(y, 1, X[:, 0] / 100)
    X[np.flatnonzero(y == 0)[-30:], 0] = 1
    assert AlarmClassifier(ScriptedClassifier()).fit(X, y).threshold_ == 0.5


def test_overconfident_model_meets_false_alarm_rate_on_clean_labels(stream):
    X, y = stream
    X[:, 0] = np.where(y, 0.9999, X[:, 0] * 1.24)  # 4% of benign rows are above 0.95
    model = AlarmClassifier(ScriptedClassifier(), 0.01).fit(X, y)
    assert model.predict(X[y == 0] * [1, 1, -1]).mean() == pytest.approx(0.01, abs=0.002)


def test_selection_bias_warns_and_preserves_threshold_and_rates(stream):
    X, y = stream
    model = AlarmClassifier(ScriptedClassifier(), 0.05).fit(X[:3000], y[:3000])
    before = model.threshold_, model.lifetime_
    selected = 3000 + np.flatnonzero(model.predict(X[3000:]))[:100]
    with pytest.warns(SelectionBiasWarning, match="selection bias"):
        model.partial_fit(X[selected], y[selected])
    assert (model.threshold_, model.lifetime_) == before
    assert (model.last_call_.n_benign, model.n_samples_seen_) == (0, 3100)


def test_lowest_rate_reflects_scored_benign_count(stream):
    X, y = stream
    model = AlarmClassifier(ScriptedClassifier()).fit(X[:100], y[:100])
    assert model.lowest_rate_ == 1
    assert model.partial_fit(X[100:210], y[100:210]).lowest_rate_ == 0.01


def test_fit_skips_unlabeled_and_zero_weight_rows(stream):
    X, y = stream
    is_kept = np.arange(6000) % 3 > 0
    model = AlarmClassifier(ScriptedClassifier(), 0.01)
    expected = model.fit(X[is_kept], y[is_kept]).threshold_, model.lifetime_
    assert (model.fit(X, np.where(is_kept, y, -1)).threshold_, model.lifetime_) == expected
    assert (model.fit(X, y, sample_weight=is_kept).threshold_, model.lifetime_) == expected
    assert model.partial_fit(X, np.full(6000, -1)).n_samples_seen_ == 4000


def test_fit_forwards_sample_weight_to_estimator(stream):
    model = AlarmClassifier(ECBRSClassifier(random_state=0))
    model.fit(stream[0][:99], stream[1][:99], sample_weight=np.full(99, 3))
    assert set(model.estimator_.buffer_.weights) == {3}
    with pytest.raises(ValueError, match="by position"):
        model.fit(stream[0], stream[1], np.ones(6000))


@pytest.mark.parametrize("change", [lambda m: m.regrow(), lambda m: m.forget("scan")])
def test_regrow_and_forget_rescore_window(change):
    forest = BufferedForestClassifier(n_estimators=10, random_state=0)
    X, family = FlowEncoder().fit_transform(FLOWS.X), np.where(FLOWS.y, "scan", None)
    model = AlarmClassifier(forest).fit(X, FLOWS.y, family=family)
    before = model.window_.current_scores
    after = change(model).window_.current_scores
    assert_array_equal(after, model.attack_scores(model.window_.rows))
    assert not np.array_equal(before, after)
    assert not hasattr(AlarmClassifier(ECBRSClassifier()), "regrow")


def test_last_forest_block_respects_large_call(stream):
    forest = BufferedForestClassifier(n_estimators=2, large_call=4000, random_state=0)
    model = AlarmClassifier(forest).fit(stream[0][:1100], stream[1][:1100]).partial_fit(*stream)
    assert len(model.estimator_.recent_) == 6000


def test_score_equal_to_threshold_raises_no_alarm(stream):
    X, y = stream
    X[:, 0] = np.where(y, 0.5, 0.25)
    model = AlarmClassifier(ScriptedClassifier(), 0.01).fit(X, y)
    assert model.predict([[0.25, 0, -1], [0.26, 0, -1]]).tolist() == [0, 1]


def test_alarm_rates_use_prequential_predictions(stream):
    X, y = stream
    family = np.where(np.arange(6000) % 20 == 0, "scan", None)
    model = AlarmClassifier(ScriptedClassifier(), 0.05).fit(
        X[:5000], y[:5000], family=family[:5000]
    )
    first, X, y, family = model.last_call_, X[5000:], y[5000:], family[5000:]
    assert first.n_benign + first.n_attacks == 5000 - 1024  # no threshold for the first block
    alarms = model.predict(X)
    rates = model.partial_fit(X, y, family=family).last_call_
    assert 0 < rates.false_alarm_rate == alarms[y == 0].mean()
    assert 1 > rates.recall == alarms[y == 1].mean()
    n_detected = alarms[family == "scan"].sum()
    assert rates.per_family().loc["scan"].tolist() == [50, n_detected, n_detected / 50]
    assert set(rates.per_family().index) == {"scan", "1"}
    assert model.lifetime_ == first + rates


def test_threshold_is_none_until_first_attack():
    benign, attacks = FLOWS[FLOWS.y == 0], FLOWS[FLOWS.y == 1]
    model = make_alarm_pipeline().partial_fit(benign.X, benign.y, classes=[0, 1])
    assert model[-1].threshold_ is None
    assert not model.predict(FLOWS.X).any()
    assert np.isnan(model[-1].lifetime_.false_alarm_rate)
    model.partial_fit(attacks.X, attacks.y)
    assert model[-1].threshold_ >= 0.5  # no benign row has a prequential score yet
    assert model.predict(benign.X).mean() <= 0.01


def test_predict_returns_most_probable_attack_for_alarms():
    model = make_alarm_pipeline(encoder_inside=True).fit(FLOWS.X, FLOWS.family)
    labels, alarm = model.predict(FLOWS.X), model.attack_scores(FLOWS.X) > model.threshold_
    assert model.benign_label_ == "benign"
    assert_array_equal(labels != "benign", alarm)
    attack = model.classes_ != "benign"
    most_probable = model.classes_[attack][model.predict_proba(FLOWS.X)[:, attack].argmax(axis=1)]
    assert_array_equal(labels[alarm], most_probable[alarm])


def test_alarm_wrapper_preserves_probabilities_for_any_encoder_position():
    baseline = make_stream_pipeline(FlowEncoder(), ECBRSClassifier(random_state=0))
    models = baseline, make_alarm_pipeline(), make_alarm_pipeline(encoder_inside=True)
    scores = [m.fit(FLOWS.X, FLOWS.y, family=FLOWS.family).predict_proba(FLOWS.X) for m in models]
    assert_array_equal(scores[0], scores[1])
    assert_array_equal(scores[0], scores[2])
    assert models[1][-1].threshold_ == models[2].threshold_


def test_forest_is_scored_within_one_call_and_ends_on_large_block(stream):
    forest = BufferedForestClassifier(n_estimators=5, max_rows=2000, random_state=0)
    model = AlarmClassifier(forest).fit(*stream)
    assert model.lifetime_.n_benign + model.lifetime_.n_attacks >= 4000
    recent = model.estimator_.recent_.X[:, 2]  # the rows' indices
    assert len(set(recent)) == 2000
    assert recent.min() >= 3000  # a sample of the last half
    assert recent.max() >= 5990


def test_save_and_resume_equals_uninterrupted_training(tmp_path):
    first, rest = FLOWS[:2048], FLOWS[2048:]
    save(make_alarm_pipeline(encoder_inside=True).fit(first.X, first.y), tmp_path / "model")
    resumed = load(tmp_path / "model").partial_fit(rest.X, rest.y)
    uninterrupted = make_alarm_pipeline(encoder_inside=True).fit(FLOWS.X, FLOWS.y)
    assert (resumed.threshold_, resumed.lifetime_) == (
        uninterrupted.threshold_,
        uninterrupted.lifetime_,
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_invalid_last_row_leaves_model_unchanged(stream, method):
    X, y = stream
    model = AlarmClassifier(ScriptedClassifier()).fit(X, y)
    before = pickle.dumps(model)
    calls = {
        "NaN": (np.r_[X[1:], [[np.nan] * 3]], y, None),
        "y contains NaN": (X, np.r_[y[1:], np.nan], None),
        "family has shape": (X, y, y[1:]),
    }
    for message, (rows, labels, family) in calls.items():
        with pytest.raises(ValueError, match=message):
            getattr(model, method)(rows, labels, family=family)
    assert pickle.dumps(model) == before


def test_invalid_params_raise(stream):
    with pytest.raises(ValueError, match="needs partial_fit"):
        AlarmClassifier(LogisticRegression()).fit(*stream)
    model = AlarmClassifier(ECBRSClassifier(gamma=-1))
    with pytest.raises(ValueError, match="gamma"):
        model.fit(*stream)
    assert not hasattr(model, "estimator_")
    X, y = stream[0][:99], stream[1][:99]
    model.set_params(estimator__gamma=0.3).fit(X, y)
    with pytest.raises(ValueError, match="estimator__gamma changed"):
        model.set_params(estimator__gamma=0.5).partial_fit(X, y)
    with pytest.raises(ValueError, match="false_alarm_rate"):
        model.set_params(false_alarm_rate=5).predict(X)


def test_three_label_errors_preserve_nsl_kdd_accuracy(data_dir):
    flows = read_flows(data_dir / "nsl-kdd" / "KDDTrain+.txt.gz")[:30_000]
    X, y, family = FlowEncoder().fit_transform(flows.X), flows.y, flows.family
    model = AlarmClassifier(BufferedForestClassifier(random_state=0))
    model.fit(X[:6000], y[:6000], family=family[:6000])
    mislabeled = 6000 + np.flatnonzero(family[6000:] == "neptune")[:3]
    y[mislabeled], family[mislabeled] = 0, "benign"
    model.partial_fit(X[6000:8000], y[6000:8000], family=family[6000:8000])
    alarms = model.predict(X[8000:])
    assert model.threshold_ < 0.9
    assert alarms[y[8000:] == 1].mean() > 0.98
    assert alarms[y[8000:] == 0].mean() < 0.002


@pytest.mark.parametrize("learner", [ECBRSClassifier, BufferedForestClassifier])
def test_false_alarm_rate_meets_target_on_nsl_kdd(data_dir, learner):
    flows = read_flows(data_dir / "nsl-kdd" / "KDDTrain+.txt.gz")
    model = make_stream_pipeline(FlowEncoder(), AlarmClassifier(learner(random_state=0), 0.005))
    for part in (flows[:50_000], flows[50_000:100_000]):
        model.partial_fit(part.X, part.y, family=part.family)
    rest = flows[100_000:]
    alarms = model.predict(rest.X)
    assert 0.0025 <= alarms[rest.y == 0].mean() <= 0.01
    assert alarms[rest.y == 1].mean() > 0.97
