from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_cl import ECBRSClassifier
from sklearn_cl.datasets import make_family_tasks, make_flow_stream
from sklearn_cl.evaluation import detection_metrics, evaluate_tasks
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder


class RecentTasksClassifier(ClassifierMixin, BaseEstimator):
    """Flags the feature values that were attacks in its last `n_tasks` tasks."""

    def __init__(self, n_tasks=2):
        self.n_tasks = n_tasks

    def partial_fit(self, X, y, classes, family):
        self.classes_ = np.array(classes)
        self.calls_ = [*getattr(self, "calls_", []), set(family)]
        self.attacks_ = [*getattr(self, "attacks_", []), X[y == 1][0]][-self.n_tasks :]
        return self

    def fit(self, X, y):
        raise AssertionError("an estimator that has partial_fit is never refitted")

    def end_task(self):
        self.calls_.append("end")

    def predict_proba(self, X):
        return np.eye(2)[np.isin(X[:, 0], self.attacks_).astype(int)]


@pytest.fixture
def tasks():
    family_index = np.r_[np.zeros(80), np.repeat([1, 2, 3, 4], 8)]
    family = np.array(["benign", *"abcd"])[family_index.astype(int)]
    return make_family_tasks(
        family_index[:, None], family_index > 0, family, n_tasks=4, random_state=0
    )


def test_matrix_and_transfer_match_expected_values(tasks):
    result = evaluate_tasks(RecentTasksClassifier(), tasks, track=True)
    expected_recall = np.eye(4) + np.eye(4, k=-1)
    np.testing.assert_array_equal(result.matrix(), expected_recall)
    np.testing.assert_array_equal(result.matrix("roc_auc"), 0.5 + expected_recall / 2)
    np.testing.assert_array_equal(result.recall_history, expected_recall)
    assert result.transfer("roc_auc") == pytest.approx(
        {"forgetting": 1 / 3, "backward_transfer": -1 / 3, "forward_transfer": 0}
    )
    assert result.metrics["family_recall"] == result.recall_per_family.mean() == 0.5


def test_forgetting_is_relative_to_peak_and_forward_transfer_to_chance(tasks):
    result = evaluate_tasks(RecentTasksClassifier(), tasks, track=True)
    expected_recall = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    result = replace(result, score_history=expected_recall[:, result.task] * result.y)
    assert result.transfer("family_recall") == pytest.approx(
        {"forgetting": 1 / 3, "backward_transfer": 0, "forward_transfer": 1 / 3}
    )


def test_evaluate_tasks_calls_partial_fit_and_end_task_once_per_task(tasks):
    estimator = make_stream_pipeline(StandardScaler(), RecentTasksClassifier())
    calls = evaluate_tasks(estimator, tasks).estimator[-1].calls_
    assert calls == [call for task in range(4) for call in (set(tasks.train(task)[2]), "end")]
    assert not hasattr(estimator[-1], "calls_")


def test_estimator_without_partial_fit_retains_only_last_task(tasks):
    tasks = replace(tasks, X=np.eye(5)[tasks.X[:, 0].astype(int)][:, 1:])
    tree = DecisionTreeClassifier(random_state=0)
    assert evaluate_tasks(tree, tasks).metrics["family_recall"] == 0.25
    assert evaluate_tasks(tree, tasks.merged()).metrics["family_recall"] == 1


@pytest.mark.parametrize(
    "estimator", [SGDClassifier(random_state=0), IsolationForest(n_estimators=10, random_state=0)]
)
def test_evaluate_tasks_supports_estimators_without_predict_proba(tasks, estimator):
    result = evaluate_tasks(estimator, tasks.merged())
    assert result.metrics["roc_auc"] > 0.9
    assert result.buffer_history.columns.empty


def test_replay_buffer_reduces_forgetting_of_synthetic_families():
    flows = make_flow_stream(12_000, random_state=0)
    tasks = make_family_tasks(flows.X, flows.y, flows.family, n_tasks=4, random_state=0)
    no_replay, replay = (
        evaluate_tasks(
            make_stream_pipeline(FlowEncoder(), ECBRSClassifier(buffer_size=size, random_state=0)),
            tasks,
            track=True,
        )
        for size in (0, 1000)
    )
    assert replay.metrics["family_recall"] > no_replay.metrics["family_recall"] + 0.2
    assert no_replay.transfer()["forgetting"] > replay.transfer()["forgetting"] + 0.05
    assert replay.buffer_history.sum(axis=1).tolist() == [1000] * 4
    assert (replay.buffer_history > 0).sum(axis=1).tolist() == [3, 5, 7, 9]
    X, y, family = tasks.test()
    scores = replay.estimator.predict_proba(X)[:, 1]
    assert replay.metrics == pytest.approx(detection_metrics(y, scores, family))


def test_evaluate_tasks_errors_name_the_remedy(tasks):
    with pytest.raises(ValueError, match="make_stream_pipeline"):
        evaluate_tasks(make_pipeline(StandardScaler(), SGDClassifier()), tasks)
    with pytest.raises(ValueError, match="track=True"):
        evaluate_tasks(RecentTasksClassifier(), tasks).matrix()
    with pytest.raises(ValueError, match="metric must be one of"):
        evaluate_tasks(RecentTasksClassifier(), tasks, track=True).matrix("accuracy")
