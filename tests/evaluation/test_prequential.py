import tracemalloc

import numpy as np
import pandas as pd
import pytest
from river import evaluate, metrics
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_cl import ECBRSClassifier
from sklearn_cl._utils.introspection import get_batch_size
from sklearn_cl.anomaly import OmniAnomaly, PCAReconstruction
from sklearn_cl.compat import to_river
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.evaluation import FamilyRecallScorer, PrequentialRun, prequential
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder


class RecordingClassifier(ClassifierMixin, BaseEstimator):
    """Takes rows of (index, score), and records the last row learned before scoring each."""

    def __init__(self, batch_size=10):
        self.batch_size = batch_size

    def partial_fit(self, X, y, family=None):
        if not hasattr(self, "classes_"):
            self.classes_, self.learned_, self.last_learned_by_row_ = np.array([0, 1]), [], {}
        self.learned_ += X[:, 0].astype(int).tolist()
        return self

    def predict_proba(self, X):
        self.last_learned_by_row_ |= dict.fromkeys(X[:, 0].astype(int).tolist(), self.learned_[-1])
        return np.c_[1 - X[:, 1], X[:, 1]]

    def predict(self, X):
        return (X[:, 1] > 0.5).astype(int)


class StatelessClassifier(RecordingClassifier):
    def partial_fit(self, X, y, family=None):
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, X):
        return np.full((len(X), 2), 0.5)


class MeanDistanceDetector(OutlierMixin, BaseEstimator):
    def partial_fit(self, X, y=None):
        assert y is None
        self.mean_ = np.mean(X, axis=0)
        return self

    def score_samples(self, X):
        return -np.abs(X - self.mean_).sum(axis=1)


def make_indexed_rows(scores):
    return np.c_[np.arange(len(scores)), scores]


@pytest.fixture(scope="module")
def flows():
    return make_flow_stream(700, n_families=3, attack_share=0.4, random_state=0)


def make_ecbrs_pipeline():
    learner = ECBRSClassifier(buffer_size=100, batch_size=64, random_state=0)
    return make_stream_pipeline(FlowEncoder(), learner)


@pytest.mark.parametrize(
    ("delay", "labels", "first"),
    [(0, "numbers", 0), (1, "words", 50), (37, "families", 0), (200, "numbers", 80)],
)
def test_prequential_scores_match_river(flows, delay, labels, first):
    flows = flows[first:]
    words = np.where(flows.y, "attack", "benign")
    y = {"numbers": flows.y, "words": words, "families": flows.family}[labels]
    benign = 0 if labels == "numbers" else "benign"
    model = make_ecbrs_pipeline().set_params(
        ecbrsclassifier__calibrate=False
    )  # as attack_scores is
    result = prequential(model, flows.X, y, family=flows.family, delay=delay)

    rows = zip(flows.X.to_dict("records"), y.tolist(), flows.family, strict=True)
    adapter = to_river(model)
    steps = evaluate.iter_progressive_val_score(
        [(x, label, {"family": family}) for x, label, family in rows],
        adapter,
        metrics.CrossEntropy(),
        delay=delay + 1,
        yield_predictions=True,
    )
    predictions = [step["Prediction"] for step in steps]
    assert [bool(p) for p in predictions] == [row >= result.first_scored for row in range(len(y))]
    expected = [1 - p.get(benign, 0) for p in predictions if p]
    assert np.ptp(expected) > 0.05
    np.testing.assert_allclose(result.scores[result.first_scored :], expected, atol=1e-5)
    adapter.flush()
    np.testing.assert_allclose(
        result.estimator.predict_proba(flows.X),
        adapter.estimator_.predict_proba(flows.X),
        atol=1e-5,
    )


def test_prequential_roc_auc_matches_river_for_sklearn_estimator(flows):
    X = np.log1p(flows.X.select_dtypes("number")).sort_index(axis=1)
    model = make_stream_pipeline(
        StandardScaler(), SGDClassifier("log_loss", alpha=1, shuffle=False)
    )
    rows = zip(X.to_dict("records"), (flows.y == 1).tolist(), strict=True)
    adapter = to_river(model, classes=[False, True])
    expected = evaluate.progressive_val_score(rows, adapter, metrics.ROCAUC(), delay=6).get()
    result = prequential(model, X, flows.y == 1, delay=5)
    assert result.metrics["roc_auc"] == pytest.approx(expected)


@pytest.mark.parametrize("delay", [0, 3, 25, 500])
@pytest.mark.parametrize("chunk", [1, 7, 10, 200])
def test_rows_are_scored_in_order_using_only_arrived_labels(delay, chunk):
    X, y = make_indexed_rows(np.linspace(0, 1, 103)), np.arange(103) % 2
    run, reused = PrequentialRun(RecordingClassifier(), delay=delay), np.empty((chunk, 2))
    for start in range(0, 103, chunk):
        rows = X[start : start + chunk]
        reused[: len(rows)] = rows
        run.update(reused[: len(rows)], y[start : start + chunk])
    result = run.finish()
    assert result.estimator.learned_ == list(range(103))
    assert result.estimator.last_learned_by_row_ == {
        row: (row - delay) // 10 * 10 - 1 for row in range(10 + delay, 103)
    }
    assert len(result.scores) == 103
    np.testing.assert_array_equal(result.scores[10 + delay :], X[10 + delay :, 1])


@pytest.mark.parametrize("budget", [1.0, 0.2])
def test_scores_are_independent_of_chunking_and_later_rows(flows, budget):
    options = {"delay": 20, "label_budget": budget, "random_state": 0}
    expected = prequential(make_ecbrs_pipeline(), flows.X, flows.y, family=flows.family, **options)
    run = PrequentialRun(make_ecbrs_pipeline(), **options)
    for start in range(0, 450, 50):
        chunk = flows[start : start + 50]
        run.update(chunk.X, chunk.y, chunk.family)
    np.testing.assert_allclose(run.finish().scores, expected.scores[:450], atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_update_matches_columns_by_name_in_every_chunk(flows):
    X, model = flows.X.select_dtypes("number"), ECBRSClassifier(batch_size=64, random_state=0)
    run = PrequentialRun(model, delay=20).update(X[:300], flows.y[:300])
    result = run.update(X[300:].iloc[:, ::-1], flows.y[300:]).finish()
    expected = prequential(model, X.to_numpy(), flows.y, delay=20)
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-5)
    assert list(result.estimator.feature_names_in_) == list(X)


def test_uncertainty_selection_queries_least_certain_rows_per_block():
    scores = np.random.default_rng(0).random(200)
    X, y = make_indexed_rows(scores), np.arange(200) % 2
    result = prequential(
        RecordingClassifier(), X, y, label_budget=0.2, selection="uncertainty", random_state=0
    )
    nearest = np.abs(scores - 0.5).reshape(20, 10).argsort()[:, :2] + np.arange(0, 200, 10)[:, None]
    assert result.n_labels == len(result.estimator.learned_) == 40
    assert result.estimator.learned_[2:] == sorted(nearest[1:].ravel())

    at_random = prequential(
        RecordingClassifier(), X, y, label_budget=0.2, selection="random", random_state=0
    )
    assert at_random.n_labels == 40
    assert np.abs(scores[at_random.estimator.learned_] - 0.5).mean() > 0.18


def test_informative_selection_queries_confidently_misclassified_attack():
    X = np.c_[np.zeros(2000), np.full(2000, 0.4), np.zeros((2000, 5))]
    attack_rows = np.arange(520, 2000, 100)
    X[attack_rows, 0], X[attack_rows, 1:] = attack_rows, [0, 1e6, 1e6, 1e6, 1e6, 1e6]

    def get_queried_attacks(**options):
        y = np.isin(np.arange(2000), attack_rows)
        result = prequential(
            RecordingClassifier(100), X, y, label_budget=0.02, random_state=0, **options
        )
        return np.intersect1d(result.estimator.learned_, attack_rows).tolist()

    assert get_queried_attacks()[:1] == [520]
    assert get_queried_attacks(selection="uncertainty") == []


def test_semi_supervised_learner_receives_unqueried_rows_unlabeled():
    class UnlabeledAwareClassifier(StatelessClassifier):
        learns_unlabelled = True

        def partial_fit(self, X, y, family=None):
            self.received_ = [*getattr(self, "received_", []), *zip(y, family, strict=True)]
            return super().partial_fit(X, y)

    family = np.tile(["benign", "scan"], 50)
    result = prequential(
        UnlabeledAwareClassifier(),
        make_indexed_rows(np.zeros(100)),
        family != "benign",
        family=family,
        label_budget=0.2,
    )
    assert len(result.estimator.received_) == 100
    assert result.estimator.received_.count((-1, None)) == 80


def test_fractional_label_budget_accumulates_across_blocks():
    result = prequential(
        RecordingClassifier(),
        make_indexed_rows(np.zeros(400)),
        np.arange(400) % 2,
        label_budget=0.01,
    )
    assert result.n_labels == 4
    assert result.first_scored == 100


def test_unlabeled_rows_are_scored_but_excluded_from_training_and_metrics():
    y = np.tile([0, 1, -1], 40)
    result = prequential(RecordingClassifier(), make_indexed_rows(np.tile([0.1, 0.9, 1.0], 40)), y)
    assert result.estimator.learned_ == np.flatnonzero(y >= 0).tolist()
    assert result.scores[-1] == 1
    assert result.metrics["family_recall"] > 0.9


def test_result_reports_family_detection_delay_and_windowed_rates():
    family = np.array(["benign"] * 500, dtype=object)
    family[100:110], family[300:304], family[495:] = "late", "never", "late"
    scores = np.zeros(500)
    scores[[103, 104, 109, 499]], scores[250] = 0.9, 0.8
    result = prequential(
        RecordingClassifier(), make_indexed_rows(scores), family != "benign", family=family
    )
    assert result.families.to_dict("index") == {
        "late": {"first_row": 100, "rows": 15, "recall": 4 / 15, "missed_before_caught": 3},
        "never": {"first_row": 300, "rows": 4, "recall": 0, "missed_before_caught": None},
    }
    assert result.recall_history.stack().dropna().to_dict() == {
        (110, "late"): 0.3,
        (310, "never"): 0,
        (500, "late"): 0.2,
    }
    assert result.false_alarm_history[lambda rate: rate > 0].to_dict() == {260: 0.1}


def test_persistence_baseline_is_accurate_only_without_delay():
    y = np.arange(10_000) // 250 % 2
    X = make_indexed_rows(np.zeros(len(y)))
    assert prequential(RecordingClassifier(500), X, y).baseline_metrics["roc_auc"] == pytest.approx(
        0.996, abs=2e-4
    )
    assert prequential(RecordingClassifier(500), X, y, delay=249).baseline_metrics["roc_auc"] == 0


def test_drift_marks_locate_error_rate_increase():
    y = np.arange(4000) % 2
    stationary = prequential(RecordingClassifier(500), make_indexed_rows(y), y)
    assert not (stationary.drift_marks() > 1000).any()
    drifted = prequential(
        RecordingClassifier(2), make_indexed_rows(y * (np.arange(4000) < 3000)), y
    )
    assert 3000 < drifted.drift_marks()[0] < 3100


def test_buffer_history_is_bounded_and_ends_with_final_buffer(flows):
    model = make_ecbrs_pipeline().set_params(ecbrsclassifier__batch_size=5)
    result = prequential(model, flows.X, flows.y, family=flows.family)
    history, final = result.buffer_history, result.estimator[-1].buffer_contents()
    assert 20 <= len(history) <= 41
    assert history.index[-1] == len(flows)
    assert history.iloc[-1].to_dict() == final.set_index("family")["stored"].to_dict()
    assert history.sum(axis=1).tolist() == np.minimum(history.index, 100).tolist()
    assert not hasattr(model[-1], "classes_")


def test_outlier_detector_is_trained_without_labels():
    y = np.arange(600) % 20 == 0
    result = prequential(MeanDistanceDetector(), y[:, None] * 5.0, y)
    assert result.first_scored == 128
    assert result.metrics["family_recall"] == 1


@pytest.mark.parametrize(
    "detector",
    [
        PCAReconstruction(random_state=0),
        OmniAnomaly(window=5, batch_size=20, n_epochs=1, steps_per_epoch=1, random_state=0),
    ],
)
def test_prequential_detector_scores_match_river(flows, detector):
    flows, model = (
        flows[: 2 * get_batch_size(detector) + 7],
        make_stream_pipeline(FlowEncoder(), detector),
    )
    adapter, expected = to_river(model), []
    for x in flows.X.to_dict("records"):
        expected.append(adapter.score_one(x))
        adapter.learn_one(x)
    result = prequential(model, flows.X, flows.y)
    assert np.ptp(expected[result.first_scored :]) > 0
    np.testing.assert_allclose(result.scores, expected, rtol=1e-4, atol=1e-6)


def test_prequential_run_does_not_retain_features():
    run, X, y = (
        PrequentialRun(StatelessClassifier(500), delay=100),
        np.zeros((5000, 100)),
        np.arange(5000) % 2,
    )
    run.update(X, y)
    tracemalloc.start()
    for _ in range(10):
        run.update(X.copy(), y)
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated_bytes / 50_000 < 30


@pytest.mark.parametrize("y", [[0], [0] * 300, [1] * 300, [-1] * 300])
def test_single_class_stream_gives_nan_metrics_without_error(y):
    result = prequential(RecordingClassifier(), make_indexed_rows(np.zeros(len(y))), y)
    assert pd.Series(result.metrics | result.baseline_metrics).isna().all()
    assert result.families["recall"].isna().all()
    assert result.recall_history.isna().all(axis=None)
    assert not len(result.drift_marks())


@pytest.mark.parametrize(
    ("estimator", "y", "options", "message"),
    [
        (GaussianNB(), [0, 1, 1], {}, "inconsistent numbers"),
        (GaussianNB(), [-1, 1], {}, "marks unlabelled rows"),
        (GaussianNB(), [0, 1], {"delay": -1}, "delay"),
        (GaussianNB(), [0, 1], {"label_budget": 0}, "label_budget"),
        (GaussianNB(), [0, 1], {"selection": "best"}, "selection"),
        (MeanDistanceDetector(), [0, 1], {"label_budget": 0.5}, "needs a classifier"),
        (DecisionTreeClassifier(), [0, 1], {}, "no partial_fit"),
        (make_pipeline(StandardScaler(), GaussianNB()), [0, 1], {}, "make_stream_pipeline"),
    ],
)
def test_prequential_rejects_invalid_input(estimator, y, options, message):
    with pytest.raises(ValueError, match=message):
        prequential(estimator, [[0], [1]], y, **options)


def test_baseline_metrics_use_baseline_attack_scores():
    y = np.arange(400) % 2
    result = prequential(
        RecordingClassifier(), make_indexed_rows(y), y, scoring=FamilyRecallScorer()
    )
    assert (result.metrics["score"], result.baseline_metrics["score"]) == (1, 0)


def test_ranking_scorer_does_not_saturate_large_detector_scores():
    class PredictingDetector(MeanDistanceDetector):
        def predict(self, X):
            return np.ones(len(X))

    y = np.arange(600) % 20 == 0
    result = prequential(PredictingDetector(), y[:, None] * 1e4, y, scoring="average_precision")
    assert result.metrics["average_precision"] == result.metrics["ap_attack"] == 1


def test_recall_history_is_nan_before_first_labels():
    y = np.arange(100) % 2
    result = prequential(RecordingClassifier(), make_indexed_rows(y), y, delay=15, track=True)
    assert result.by_period.recall_history["attack"].fillna(-1).tolist() == [-1, 1, 1, 1, 1]
