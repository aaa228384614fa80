"""Monitors converted from pipelines. tests/cli opens the files of release 0.1 the same way."""

import numpy as np
import pytest

from sklearn_cl import AlarmClassifier, BufferedForestClassifier, Monitor, load, save
from sklearn_cl.anomaly import PCAReconstruction
from sklearn_cl.exceptions import InsufficientDataWarning
from sklearn_cl.persistence import _migrations
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    "final_step", [AlarmClassifier(BufferedForestClassifier(n_estimators=10)), PCAReconstruction()]
)
def test_from_pipeline_preserves_scores_and_continues_learning(final_step, make_day, strip_labels):
    first_day, next_day = (
        make_day(0, attacks={"beacon": 50}),
        make_day(1, attacks={"port scan": 50}),
    )
    pipeline = make_stream_pipeline(FlowEncoder(), final_step).fit(first_day.X, first_day.y)
    monitor, expected = Monitor.from_pipeline(pipeline), pipeline.attack_scores(next_day.X)
    np.testing.assert_array_equal(monitor.score(next_day)["score"], expected)

    flow_id = monitor.learn(strip_labels(next_day)).review(5)["id"][0]
    assert not np.array_equal(
        monitor.teach({flow_id: "scan"}).learn(next_day).score(next_day)["score"], expected
    )
    np.testing.assert_array_equal(pipeline.attack_scores(next_day.X), expected)
    with pytest.raises(ValueError, match="cannot withdraw a verdict"):
        monitor.teach({flow_id: None})


def test_from_pipeline_rejects_pipeline_without_threshold(make_day):
    pipeline = make_stream_pipeline(FlowEncoder(), BufferedForestClassifier(n_estimators=2))
    with pytest.raises(ValueError, match="cannot be converted to a monitor"):
        Monitor.from_pipeline(pipeline.fit(make_day(0).X, make_day(0).y))


def test_from_pipeline_starts_with_empty_review_pool_and_loads_without_one(
    make_day, tmp_path, monkeypatch
):
    pipeline = make_stream_pipeline(FlowEncoder(), PCAReconstruction()).fit(make_day(0).X)
    monitor = Monitor.from_pipeline(pipeline)
    assert monitor.review(5, explain=True).empty
    monitor.state_.review_pool.flows = None  # format 2 allows that
    with monkeypatch.context() as patch:
        patch.setattr(_migrations, "VERSION", 2)
        save(monitor, tmp_path / "model")
    assert len(load(tmp_path / "model").learn(make_day(1)).scorer().score(make_day(2))) == len(
        make_day(2)
    )


def test_from_pipeline_warns_on_unresolvable_false_alarm_rate(make_day):
    first_day, classifier = (
        make_day(0, attacks={"beacon": 50}),
        AlarmClassifier(BufferedForestClassifier(), 1e-5),
    )
    pipeline = make_stream_pipeline(FlowEncoder(), classifier).fit(first_day.X, first_day.y)
    with pytest.warns(InsufficientDataWarning, match="too few normal flows to calibrate"):
        Monitor.from_pipeline(pipeline).learn(make_day(1))
