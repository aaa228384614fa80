"""The evaluation protocols on non-intrusion labels, and with scikit-learn's scorers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import f1_score, get_scorer_names, log_loss, make_scorer
from sklearn.naive_bayes import GaussianNB, MultinomialNB

from sklearn_cl import CBRSClassifier
from sklearn_cl.anomaly import PCAReconstruction
from sklearn_cl.datasets import TaskStream, make_class_tasks, make_family_tasks, make_period_tasks
from sklearn_cl.evaluation import (
    FamilyRecallScorer,
    PrequentialRun,
    compare,
    evaluate_tasks,
    grid_search,
    prequential,
)

X, DIGIT_LABELS = load_digits(return_X_y=True)
STRING_LABELS = np.array(list("jihgfedcba"))[DIGIT_LABELS]


class LastBatchClassifier(ClassifierMixin, BaseEstimator):
    """Each row holds its own label. Only the labels of the last call are predicted correctly."""

    def __init__(self, batch_size=10):
        self.batch_size = batch_size

    def partial_fit(self, X, y, classes):
        self.classes_, self.known_ = np.array(classes), np.unique(y)
        return self

    def predict(self, X):
        return np.where(np.isin(X[:, 0], self.known_), X[:, 0], self.known_[0])

    def predict_proba(self, X):
        return (self.predict(X)[:, None] == self.classes_).astype(float)


def rebuild_task_stream(tasks):
    return TaskStream(
        X, DIGIT_LABELS, DIGIT_LABELS.astype(str), tasks.train_rows, tasks.test_rows, tasks.names
    )


@pytest.mark.parametrize(
    "tasks",
    [
        make_class_tasks(X, DIGIT_LABELS, random_state=0),
        make_class_tasks(X, STRING_LABELS, random_state=0),
        make_period_tasks(X, DIGIT_LABELS, period=DIGIT_LABELS // 2, random_state=0),
        rebuild_task_stream(make_class_tasks(X, DIGIT_LABELS, random_state=0)),
    ],
)
def test_network_without_buffer_forgets_earlier_classes(tasks):
    result = evaluate_tasks(CBRSClassifier(buffer_size=0, random_state=0), tasks, track=True)
    X_test, y_test, _ = tasks.test()
    assert result.metrics == {"accuracy": result.estimator.score(X_test, y_test)}
    assert result.metrics["accuracy"] < 0.5
    assert result.transfer()["forgetting"] > 0.4
    assert result.recall_history.shape == (5, 10)


def test_buffer_history_does_not_name_class_zero_benign():
    result = evaluate_tasks(
        CBRSClassifier(buffer_size=20), make_class_tasks(X[:200], DIGIT_LABELS[:200])
    )
    assert sorted(result.buffer_history) == list("0123456789")


def test_class_incremental_metrics_match_expected_values():
    y = np.repeat(np.arange(6), 8)
    tasks = make_class_tasks(y[:, None], y, n_tasks=3)
    result = evaluate_tasks(
        LastBatchClassifier(), tasks, scoring=["accuracy", "recall_macro"], track=True
    )
    np.testing.assert_array_equal(result.matrix(), np.eye(3))
    assert result.metrics == pytest.approx({"accuracy": 1 / 3, "recall_macro": 1 / 3})
    assert (result.transfer()["forgetting"], result.transfer()["backward_transfer"]) == (1, -1)
    assert result.recall_per_family.tolist() == [0, 0, 0, 0, 1, 1]


def test_majority_class_in_single_task_is_not_benign():
    y = np.repeat(np.arange(4), [100, 8, 8, 8])
    result = evaluate_tasks(LastBatchClassifier(), make_class_tasks(y[:, None], y, n_tasks=2))
    assert list(result.metrics) == ["accuracy"]


MULTICLASS_SCORERS = [
    name
    for name in get_scorer_names()
    if name.endswith(("_macro", "_micro", "_weighted", "accuracy", "_ovo", "log_loss"))
    and "ovr" not in name
]


def test_matrix_supports_multiclass_scorers_when_task_lacks_classes():
    tasks = make_class_tasks(X[:300], DIGIT_LABELS[:300], n_tasks=2, random_state=0)
    result = evaluate_tasks(MultinomialNB(), tasks, scoring=MULTICLASS_SCORERS, track=True)
    assert all(result.matrix(name).notna().all(axis=None) for name in MULTICLASS_SCORERS)
    X_first, y_first, _ = tasks.test(0)
    expected = -log_loss(y_first, result.estimator.predict_proba(X_first), labels=range(10))
    assert result.matrix("neg_log_loss").iloc[-1, 0] == pytest.approx(expected)


def test_custom_scorer_receives_model_and_rows(tmp_path):
    tasks = make_class_tasks(X, DIGIT_LABELS, random_state=0)
    for weight in (1, 2, 1):
        scorer = lambda model, X, y, weight=weight: weight * model.class_count_.sum() + len(X[0])  # noqa: E731
        table = compare(
            [MultinomialNB()], tasks, scoring=scorer, seeds=1, track=True, cache_dir=tmp_path
        )
        assert table["score"][0] == weight * len(tasks.train()[1]) + 64
    assert len(list(tmp_path.iterdir())) == 2


def test_compare_reports_forgetting_in_requested_metric():
    tasks = make_class_tasks(X, STRING_LABELS, random_state=0)
    model = SGDClassifier(random_state=0)
    [record] = compare([model], tasks, scoring="f1_macro", seeds=1, track=True).to_dict("records")
    matrix = evaluate_tasks(model, tasks, scoring="f1_macro", track=True).matrix().to_numpy()
    assert record["forgetting"] == pytest.approx(np.mean(np.diag(matrix)[:-1] - matrix[-1, :-1]))
    assert record["f1_macro"] < 0.5
    assert "family_recall" not in record


@pytest.mark.parametrize("benign", ["normal", "ok"])
def test_string_attack_labels_are_intrusion_data(benign):
    y = np.repeat([benign, "dos", "scan"], [200, 40, 40])
    rows = np.random.default_rng(0).normal(size=(280, 2)) + 9 * (y != benign)[:, None]
    tasks = make_family_tasks(rows, y, n_tasks=2, random_state=0)
    for model in (CBRSClassifier(random_state=0), PCAReconstruction(random_state=0)):
        result = evaluate_tasks(model, tasks, track=True)
        assert (result.scorers.chosen, result.recall_per_family.index.tolist()) == (
            "family_recall",
            ["dos", "scan"],
        )
    order = np.random.default_rng(0).permutation(280)
    assert prequential(GaussianNB(), rows[order], y[order]).metrics["roc_auc"] > 0.7


def test_evaluate_tasks_scores_detector_outliers_as_attacks():
    y = np.arange(800) % 4 == 0
    rows = np.random.default_rng(0).normal(size=(800, 1)) * [1, 1, 1] + np.outer(y, [9, -9, 0])
    rows += np.random.default_rng(1).normal(size=(800, 3)) / 10
    tasks = make_family_tasks(rows, y, n_tasks=1, random_state=0)
    scoring = {"recall": "recall", "ap": "average_precision", "at 1%": FamilyRecallScorer()}
    metrics = evaluate_tasks(PCAReconstruction(random_state=0), tasks, scoring=scoring).metrics
    assert metrics["recall"] > 0.9
    assert (metrics["ap"], metrics["at 1%"]) == pytest.approx(
        (metrics["ap_attack"], metrics["family_recall"])
    )


def test_family_recall_scorer_does_not_saturate_large_detector_scores():
    class FirstColumnDetector(OutlierMixin, BaseEstimator):
        def fit(self, X, y=None):
            return self

        def score_samples(self, X):
            return -X[:, 0]

    y = np.arange(200) % 4 == 0
    tasks = make_family_tasks(1e4 * (1 + y[:, None]), y, n_tasks=1, random_state=0)
    metrics = evaluate_tasks(FirstColumnDetector(), tasks, scoring=FamilyRecallScorer()).metrics
    assert metrics["score"] == metrics["family_recall"] == 1


@pytest.mark.parametrize("y", [DIGIT_LABELS, STRING_LABELS, DIGIT_LABELS > 4])
def test_prequential_scorers_use_recorded_predictions(y):
    model, predicted, probabilities = MultinomialNB(), [], []
    for start in range(0, len(y), 128):
        block = slice(start, start + 128)
        if start:
            predicted += model.predict(X[block]).tolist()
            probabilities += model.predict_proba(X[block]).tolist()
        model.partial_fit(X[block], y[block], classes=np.unique(y))
    scoring = {"f1": make_scorer(f1_score, average="macro"), "loss": "neg_log_loss"}
    result = prequential(MultinomialNB(), X, y, scoring=scoring)
    assert result.metrics["f1"] == pytest.approx(f1_score(y[128:], predicted, average="macro"))
    assert result.metrics["loss"] == pytest.approx(-log_loss(y[128:], probabilities), rel=1e-3)
    assert result.baseline_metrics["f1"] == pytest.approx(
        f1_score(y[128:], y[127:-1], average="macro")
    )
    if y.dtype != bool:
        default_result = prequential(MultinomialNB(), X, y)
        assert default_result.metrics == {"accuracy": pytest.approx(np.mean(y[128:] == predicted))}
        assert np.average(
            default_result.families["recall"], weights=default_result.families["rows"]
        ) == pytest.approx(default_result.metrics["accuracy"])


def test_prequential_measures_forgetting_between_periods():
    y = np.tile([0, 1], 50) + np.repeat([0, 2, 4, 6, 8], 20)
    result = prequential(LastBatchClassifier(), y[:, None], y, track=True)
    np.testing.assert_array_equal(result.matrix(), np.eye(5))
    assert result.transfer()["forgetting"] == 1
    np.testing.assert_array_equal(
        result.scores, prequential(LastBatchClassifier(), y[:, None], y).scores
    )
    delayed_result = prequential(LastBatchClassifier(), y[:, None], y, delay=15, track=True)
    assert delayed_result.matrix().isna().all(axis=1).tolist() == [True, False, False, False, False]
    with pytest.raises(ValueError, match="track=True"):
        prequential(LastBatchClassifier(), y[:, None], y).transfer()


def test_chunked_run_with_late_classes_reports_accuracy():
    order = np.argsort(DIGIT_LABELS // 2, kind="stable")
    model = CBRSClassifier(batch_size=32, random_state=0)
    run = PrequentialRun(model)
    for rows in np.array_split(order, 9):
        run.update(X[rows], DIGIT_LABELS[rows])
    expected = prequential(model, X[order], DIGIT_LABELS[order], scoring="accuracy")
    assert run.finish().metrics == expected.metrics
    assert expected.metrics["accuracy"] > 0.5


@pytest.mark.parametrize(
    "convert", [sparse.coo_matrix, pl.DataFrame, pd.DataFrame, np.ndarray.tolist]
)
def test_protocols_accept_any_container_and_missing_labels(convert):
    y = np.where(np.arange(400) % 7, DIGIT_LABELS[:400], -1)

    def compute_metrics(rows):
        search = grid_search(MultinomialNB(), {}, rows, y)
        stream = prequential(MultinomialNB(), rows, y, track=True, label_budget=0.5, random_state=0)
        by_task = evaluate_tasks(
            MultinomialNB(), make_class_tasks(rows, DIGIT_LABELS[:400], random_state=0)
        )
        return search.best_score_, stream.metrics, stream.transfer(), by_task.metrics

    assert compute_metrics(convert(X[:400])) == compute_metrics(X[:400])


def test_prequential_run_rejects_unknown_scorer_before_training():
    with pytest.raises(ValueError, match="no scorer called 'acuracy'"):
        PrequentialRun(GaussianNB(), scoring="acuracy")
