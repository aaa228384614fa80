"""Contracts of MIR, PAPA, EWC, SI, GEM, A-GEM and GSS beyond the common suite."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from skorch import NeuralNetClassifier
from torch import nn

import sklearn_cl as cl
from sklearn_cl.datasets import make_family_tasks, read_flows
from sklearn_cl.learners import MLP, Batch, NeuralClassifier
from sklearn_cl.preprocessing import FlowEncoder

# Schedules this short make every method act within a few batches.
METHODS = [
    cl.MIRClassifier(buffer_size=40, replay_size=8),
    cl.PAPAClassifier(buffer_size=40, replay_size=8, warm_up_size=48),
    cl.EWCClassifier(task_size=32, fisher_size=20),
    cl.SIClassifier(task_size=32),
    cl.GEMClassifier(task_size=32, buffer_size=40, replay_size=8, max_tasks=2),
    cl.AGEMClassifier(task_size=32, buffer_size=40, replay_size=8, max_tasks=2),
    cl.GSSClassifier(buffer_size=40, replay_size=8, n_references=2),
]
parametrize_methods = pytest.mark.parametrize(
    "method", METHODS, ids=lambda method: type(method).__name__
)


class ConvNet(nn.Sequential):
    def __init__(self, n_outputs):
        super().__init__(
            nn.Conv2d(1, 4, 3),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Flatten(),
            nn.Linear(4 * 4 * 4, n_outputs),
        )


def make_image_learner(learner, **params):
    backbone = NeuralNetClassifier(ConvNet, optimizer=torch.optim.Adam, lr=0.02)
    return clone(learner).set_params(
        backbone=backbone, scaling=None, batch_size=16, random_state=0, **params
    )


def make_images(n_rows=320):
    """Return images of stripes whose position is the label. The third label appears late."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n_rows)
    y[:112] %= 2
    X = rng.normal(scale=0.3, size=(n_rows, 1, 6, 6)).astype(np.float32)
    X[np.arange(n_rows), 0, 2 * y] += 1
    return torch.from_numpy(X), y


def make_rows(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 4))
    return X, X[:, 0] * X[:, 1] > 0


@pytest.fixture(scope="module")
def nsl_kdd_tasks(data_dir):
    flows = read_flows(data_dir / "nsl-kdd" / "KDDTrain+.txt.gz")[:20_000]
    X = FlowEncoder().fit(flows.X[:1000]).transform(flows.X)
    return [make_family_tasks(X, flows.y, flows.family, random_state=seed) for seed in range(3)]


@parametrize_methods
def test_conv_net_chunked_training_with_reloads_matches_single_fit(method):
    X, y = make_images()
    single_call, chunked = make_image_learner(method).fit(X, y), make_image_learner(method)
    for rows in np.split(np.arange(len(y)), [32, 48, 112, 208]):
        chunked = pickle.loads(pickle.dumps(chunked.partial_fit(X[rows], y[rows])))
    np.testing.assert_array_equal(chunked.predict_proba(X), single_call.predict_proba(X))
    assert single_call.score(X, y) > 0.9


@parametrize_methods
def test_new_label_during_first_task_is_learned(method):
    X, y = make_images()
    y[16:32], X[16:32] = y[-16:], X[-16:]
    assert make_image_learner(method).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize(
    ("method", "disabling_params"),
    [
        (cl.EWCClassifier(task_size=32), {"strength": 0}),
        (cl.SIClassifier(task_size=32), {"strength": 0}),
        *((method, {"buffer_size": 0}) for method in METHODS if hasattr(method, "buffer_size")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_disabled_method_matches_baseline_including_dropout(method, disabling_params):
    X, y = make_images(160)
    np.testing.assert_array_equal(
        make_image_learner(method, **disabling_params).fit(X, y).predict_proba(X),
        make_image_learner(NeuralClassifier()).fit(X, y).predict_proba(X),
    )


@parametrize_methods
def test_defaults_differ_from_baseline_without_task_boundaries(method):
    X, y = make_rows(1536)
    y[1024:] ^= True  # a conflict, without which GEM and A-GEM have nothing to do
    baseline_scores = NeuralClassifier(random_state=0).fit(X, y).attack_scores(X)
    assert (
        np.abs(type(method)(random_state=0).fit(X, y).attack_scores(X) - baseline_scores).max()
        > 0.01
    )


@parametrize_methods
def test_defaults_forget_less_than_baseline_on_nsl_kdd(method, nsl_kdd_tasks, request):
    if isinstance(method, cl.EWCClassifier):
        request.applymarker(pytest.mark.xfail(reason="EWC gains nothing on a stream this short."))

    def iter_auc_errors(learner):  # over several orders, since the order decides what is forgotten
        for tasks in nsl_kdd_tasks:
            X, y, _ = tasks.test()
            model = learner(random_state=0).fit(*tasks.train())
            yield 1 - roc_auc_score(y, model.decision_function(X))

    assert sum(iter_auc_errors(type(method))) < 0.8 * sum(iter_auc_errors(NeuralClassifier))


@parametrize_methods
def test_gradient_probes_preserve_weights_moments_and_batch_statistics(method):
    X, y = make_images(112)
    model = make_image_learner(
        method, **({"task_size": None} if hasattr(method, "task_size") else {})
    )
    model.fit(X[:32], y[:32])

    def get_state():
        saved = model.network_.__getstate__()
        return saved["module"], saved["optimizer"]

    before, rows = get_state(), model.as_rows(X.numpy(), y)
    if hasattr(model, "virtual_step"):
        model.retrieve(rows)
    if hasattr(model, "n_references"):
        model.remember(Batch(X.numpy(), y, y))
    model.end_task()
    if hasattr(model, "_get_task_slots"):
        model._compute_reference_gradients(model._get_task_slots())
    np.testing.assert_equal(get_state(), before)
    assert all(layer.training for layer in model.backbone_.module_.modules())


@pytest.mark.parametrize("method", METHODS[2:6], ids=lambda method: type(method).__name__)
def test_task_size_matches_explicit_end_task_calls(method):
    X, y = make_images(160)
    explicit = make_image_learner(method, task_size=None)
    for rows in np.split(np.arange(160), 5):
        explicit.partial_fit(X[rows], y[rows]).end_task().end_task()
    scheduled = make_image_learner(method).fit(X, y)
    assert explicit.n_tasks_ == scheduled.n_tasks_ == 5
    np.testing.assert_array_equal(explicit.predict_proba(X), scheduled.predict_proba(X))


@pytest.mark.parametrize("method", METHODS[4:], ids=lambda method: type(method).__name__)
def test_forget_removes_family_and_training_continues(method):
    X, y = make_images()
    model = make_image_learner(method).fit(X, y)
    remaining_rows = model.buffer_.X[model.buffer_.y != model.labels_.labels[1]]
    assert 0 < len(remaining_rows) < 40
    np.testing.assert_array_equal(model.forget("1").buffer_.X, remaining_rows)
    model.partial_fit(X[y != 1], y[y != 1])
    assert model.buffer_contents()["stored"].sum() == 40
    assert model.labels_.labels[1] not in model.buffer_.y


@pytest.mark.parametrize(
    ("method", "n_virtual_steps"), [(cl.MIRClassifier(), 6), (cl.PAPAClassifier(), 2)]
)
def test_retrieval_works_with_paper_configuration(method, n_virtual_steps):
    X, y = make_rows(800)
    backbone = NeuralNetClassifier(
        MLP,
        module__hidden_layer_sizes=(100, 250, 50),
        module__layer_norm=False,
        optimizer=torch.optim.RMSprop,
        lr=1e-3,
    )
    model = clone(method).set_params(
        backbone=backbone, batch_size=200, step_size=100, replay_size=100, n_passes=5, redraw=False
    )
    model.set_params(first_passes=1, random_state=0)
    model.fit(X[:400], y[:400]).end_task().partial_fit(X[400:], y[400:])
    assert (model.n_steps_, model.n_virtual_steps_) == (40, n_virtual_steps)
    assert model.score(X, y) > 0.9
