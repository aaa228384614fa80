"""Concurrent prediction returns the same values as prediction in one thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB
from skorch import NeuralNetClassifier
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits
from torch import nn

import sklearn_cl as cl
from sklearn_cl import anomaly
from sklearn_cl._neural import limit_threads
from sklearn_cl._neural._context import SINGLE_THREAD_MAX_WEIGHTS
from sklearn_cl.compat import to_river
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.estimator_checks._support import clone_with_params, make_rows
from sklearn_cl.estimator_checks._threads import (
    THREAD_COUNT,
    assert_thread_safe,
    check_prediction_is_thread_safe,
)
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder, HostContext

TIMEOUT = 60

X, y = make_rows(300)
X[:, :2] = make_rows(300, 1, seed=1)[0][:, :2] + X[:, :2] / 6  # overlap, so that scores vary by row
QUERIES = X[:48].astype(np.float32)
BATCHES = np.split(QUERIES, THREAD_COUNT)
NUMERIC_FRAME = pd.DataFrame(X, columns=list("abcde"))
MIXED_FRAME = NUMERIC_FRAME.assign(service=np.resize(["dns", "http", "ssh"], len(X)))

NETWORK = cl.ECBRSClassifier(random_state=0)
FOREST = cl.BufferedForestClassifier(n_estimators=12, random_state=0)
DETECTORS = [
    clone_with_params(
        getattr(anomaly, name)(), n_epochs=1, steps_per_epoch=2, window=3, random_state=0
    )
    for name in (
        *("DevNet", "MOGAAL", "NearestNeighborDetector", "OmniAnomaly"),
        *("PCAReconstruction", "REPEN", "SOGAAL"),
    )
]


def get_class_name(model):
    return type(model).__name__


def assert_methods_thread_safe(model, names, inputs):
    for name in names:
        assert_thread_safe(model, attrgetter(name), inputs, name)


def assert_tables_thread_safe(model, name, inputs, **arguments):
    def get_function(copy):
        return lambda value: getattr(copy, name)(value, **arguments).to_csv()

    assert_thread_safe(model, get_function, inputs, name)


def split_table(table, row_count=8):
    return [table[index * row_count : (index + 1) * row_count] for index in range(THREAD_COUNT)]


class DropoutModule(nn.Sequential):
    def __init__(self, n_features, n_outputs):
        hidden = nn.Linear(n_features, 8), nn.BatchNorm1d(8), nn.Dropout(0.5)
        super().__init__(*hidden, nn.Linear(8, n_outputs))


class StatefulModule(nn.Module):
    """Stores its hidden state in an attribute, as many recurrent modules do."""

    def __init__(self, n_features, n_outputs):
        super().__init__()
        self.gru, self.head = nn.GRU(n_features, 8), nn.Linear(8, n_outputs)

    def forward(self, X):
        self.state = [self.gru(X[None])[0][0]]
        return self.head(self.state.pop())


class SharedBufferClassifier(cl.ECBRSClassifier):
    def row_predictor(self):
        predict, buffer = super().row_predictor(), np.empty(self.n_features_in_, np.float32)

        def predict_row(row):
            buffer[:] = row
            return predict(buffer)

        return predict_row


def test_check_detects_a_shared_buffer():
    with pytest.raises(AssertionError, match="row_predictor"):
        check_prediction_is_thread_safe(SharedBufferClassifier(random_state=0))


@pytest.mark.parametrize("module", [DropoutModule, StatefulModule])
def test_backbone_is_thread_safe(module):
    check_prediction_is_thread_safe(
        clone_with_params(NETWORK, backbone=NeuralNetClassifier(module))
    )


def test_quick_attack_scores_is_thread_safe():
    assert_methods_thread_safe(clone(NETWORK).fit(X, y), ["quick_attack_scores"], BATCHES)


@pytest.mark.parametrize("learner", [NETWORK, FOREST], ids=get_class_name)
def test_alarm_classifier_is_thread_safe(learner):
    model = cl.AlarmClassifier(learner, false_alarm_rate=0.1).fit(X, y)
    assert_methods_thread_safe(model, ["predict", "predict_proba", "attack_scores"], BATCHES)
    assert_thread_safe(model, lambda copy: copy.row_predictor(), QUERIES, "row_predictor()")


@pytest.mark.parametrize("detector", DETECTORS, ids=get_class_name)
def test_detector_is_thread_safe(detector):
    names = ["predict", "decision_function", "score_samples", "attack_scores", "score_features"]
    model = clone(detector).fit(X, y)
    assert_methods_thread_safe(model, [name for name in names if hasattr(model, name)], BATCHES)


def test_flow_encoder_is_thread_safe():
    encoder, rows = FlowEncoder().fit(MIXED_FRAME), MIXED_FRAME[:48].to_dict("records")
    frames = [*split_table(MIXED_FRAME), *(MIXED_FRAME[start:] for start in range(THREAD_COUNT))]
    assert_methods_thread_safe(encoder, ["transform"], frames)
    assert_thread_safe(encoder, FlowEncoder.row_encoder, rows, "row_encoder()")


@pytest.mark.parametrize("learner", [NETWORK, FOREST], ids=get_class_name)
def test_pipeline_is_thread_safe(learner):
    model = make_stream_pipeline(FlowEncoder(), clone(learner)).fit(MIXED_FRAME, y)
    assert_methods_thread_safe(model, ["predict", "predict_proba"], split_table(MIXED_FRAME))
    rows = MIXED_FRAME[:48].to_dict("records")
    assert_thread_safe(model, lambda copy: copy.row_predictor(), rows, "row_predictor()")


def make_repeated_rows(frame):
    """Return dicts in an order that both hits and misses the adapter's cache of the last row."""
    rows = frame[:4].to_dict("records")
    return [rows[index] for index in np.random.default_rng(0).integers(len(rows), size=64)]


@pytest.mark.parametrize("has_encoder", [False, True])
@pytest.mark.parametrize(
    "learner",
    [NETWORK, FOREST, cl.AlarmClassifier(NETWORK, false_alarm_rate=0.1), GaussianNB()],
    ids=get_class_name,
)
def test_river_classifier_is_thread_safe(learner, has_encoder):
    frame = MIXED_FRAME if has_encoder else NUMERIC_FRAME
    estimator = make_stream_pipeline(FlowEncoder(), learner) if has_encoder else learner
    model = to_river(estimator, classes=[0, 1])
    model.learn_many(frame, y)  # leaves pending rows and empty caches
    rows = make_repeated_rows(frame)
    assert_methods_thread_safe(model, ["predict_proba_one", "predict_one"], rows)
    for name in ("predict_proba_many", "predict_many"):
        assert_tables_thread_safe(model, name, split_table(frame))


@pytest.mark.parametrize("detector", DETECTORS, ids=get_class_name)
def test_river_detector_is_thread_safe(detector):
    model = to_river(detector)
    model.learn_many(NUMERIC_FRAME, y)
    assert_methods_thread_safe(model, ["score_one"], make_repeated_rows(NUMERIC_FRAME)[:16])
    assert_tables_thread_safe(model, "score_many", split_table(NUMERIC_FRAME))


def test_river_row_cache_replaced_during_lookup():
    model = to_river(clone(NETWORK).fit(NUMERIC_FRAME, y))
    row, other_row = NUMERIC_FRAME[:2].to_dict("records")

    class InterruptedRow(dict):
        def __eq__(self, other):
            model.predict_proba_one(other_row)  # as another thread may at this point
            return super().__eq__(other)

    expected = model.predict_proba_one(row)
    assert model.predict_proba_one(InterruptedRow(row)) == expected


def test_host_context_is_thread_safe():
    flows = make_flow_stream(600, random_state=0)
    context = HostContext().fit(flows[:400])
    assert_tables_thread_safe(context, "transform", split_table(flows[400:], 50))


def test_monitor_score_is_thread_safe():
    flows = make_flow_stream(900, random_state=0)
    monitor = cl.Monitor(false_alarm_rate=0.02, random_state=0).learn(flows[:500])
    assert_tables_thread_safe(monitor, "score", split_table(flows[500:], 100))


def get_thread_counts():
    """Return torch's thread count and the set of the BLAS libraries' counts."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return torch.get_num_threads(), {pool["num_threads"] for pool in pools}


@pytest.fixture
def original_counts():
    """Set the thread counts to 2, and leave no thread in control of OpenBLAS."""
    torch_count = torch.get_num_threads()
    torch.set_num_threads(2)
    OpenBLASController.clear_controlling_thread(force=True)
    with threadpool_limits(2, "blas"):
        OpenBLASController.clear_controlling_thread()
        yield get_thread_counts()
    torch.set_num_threads(torch_count)


def test_thread_limit_lasts_until_the_last_thread_exits(original_counts):
    worker_entered, main_exited = threading.Event(), threading.Event()

    def run_worker():
        with limit_threads(1):
            worker_entered.set()
            assert main_exited.wait(TIMEOUT)
            limited_counts = get_thread_counts()
        return limited_counts, get_thread_counts()

    with ThreadPoolExecutor(1) as executor:
        with limit_threads(1):
            future = executor.submit(run_worker)
            assert worker_entered.wait(TIMEOUT)
        main_exited.set()
        (torch_count, blas_counts), restored_counts = future.result()
    assert torch_count == 1
    assert blas_counts <= {1}
    assert restored_counts == get_thread_counts() == original_counts


def test_large_network_in_a_new_thread_does_not_inherit_the_limit(original_counts):
    def get_torch_count():
        with limit_threads(SINGLE_THREAD_MAX_WEIGHTS):
            return torch.get_num_threads()

    with limit_threads(1), ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_torch_count).result() == 2
        assert torch.get_num_threads() == 1


def test_nested_thread_limits(original_counts):
    with limit_threads(1):
        with limit_threads(1):
            pass
        assert torch.get_num_threads() == 1
    assert get_thread_counts() == original_counts


def test_other_threads_can_limit_blas_after_a_prediction(original_counts):
    def get_limited_blas_counts():
        with threadpool_limits(1, "blas"):
            return get_thread_counts()[1]

    clone(NETWORK).fit(X, y).predict(X)
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_limited_blas_counts).result() <= {1}
