"""Compatibility of a backbone with skorch's behavior, on a stream."""

import copy
import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import BatchScoring, Callback, Freezer, LRScheduler, Unfreezer
from torch import nn
from torch.nn.functional import cross_entropy

import sklearn_cl as cl
from sklearn_cl.estimator_checks._support import assert_same_model, make_rows
from sklearn_cl.learners import MLP, NeuralClassifier

X, y = make_rows(384)
X = X.astype(np.float32)
BASELINE_PARAMS = {
    "scaling": None,
    "first_passes": 1,
    "averaging": 0,
    "calibrate": False,
    "random_state": 0,
}


def fit_learner(net, learner=NeuralClassifier, labels=y, **params):
    return learner(backbone=net, **BASELINE_PARAMS | params).fit(X, labels)


def make_pretrained_layer(n_outputs=2):
    """Return a layer whose output k is largest on the rows of class k."""
    layer = nn.Linear(5, n_outputs, bias=False)
    layer.weight.data = torch.eye(5)[:n_outputs].clone()
    return layer


def compute_outputs(model, rows=X):
    return model.backbone_.module_(torch.tensor(rows)).detach().numpy()


class TupleOutputModule(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, X):
        return self.inner(X), X


@pytest.mark.parametrize("names", [[0, 1], [False, True], ["attack", "normal"], [3, 8]], ids=str)
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("first", [0, 1])
def test_pretrained_outputs_match_classes_for_any_label_order(names, declared, first):
    labels = np.array(names)[y]
    model = cl.ECBRSClassifier(
        backbone=NeuralNetClassifier(make_pretrained_layer(), lr=1e-6), **BASELINE_PARAMS
    )
    model.partial_fit(X[y == first], labels[y == first], classes=names if declared else None)
    assert model.partial_fit(X[:20], labels[:20]).score(X, labels) == 1


def test_new_label_that_sorts_first_takes_first_output(tmp_path):
    rows, label_indices = make_rows(900, 3)
    rows, labels = rows.astype(np.float32), np.array(["dos", "normal", "worm"])[label_indices]
    model = cl.ECBRSClassifier(backbone=NeuralNetClassifier(MLP, lr=0.1), **BASELINE_PARAMS)
    before = model.fit(rows[label_indices > 0], labels[label_indices > 0]).decision_function(rows)
    frozen_model = (
        copy.deepcopy(model).set_params(backbone__lr=1e-12).partial_fit(rows[:9], labels[:9])
    )
    np.testing.assert_allclose(
        np.diff(frozen_model.decision_function(rows)[:, 1:])[:, 0], before, atol=1e-4
    )
    cl.save(model.partial_fit(rows, labels), tmp_path / "model")
    model = cl.load(tmp_path / "model")
    assert (compute_outputs(model, rows).argmax(axis=1) == label_indices).mean() > 0.98
    assert model.score(rows, labels) > 0.98


def test_custom_loss_receives_labels_as_output_indices():
    class ClassWeightedClassifier(NeuralClassifier):
        def loss(self, rows):
            return cross_entropy(self.network_.module(rows.X), rows.y, torch.tensor([1.0, 50.0]))

    model = ClassWeightedClassifier(random_state=0).fit(
        np.zeros((400, 2)), (np.arange(400) + 1) % 2
    )
    assert model.predict_proba([[0, 0]])[0, 1] > 0.8


@pytest.mark.parametrize("net_class", [NeuralNetClassifier, NeuralNet])
@pytest.mark.parametrize("criterion", [nn.NLLLoss, nn.NLLLoss(), nn.CrossEntropyLoss], ids=str)
@pytest.mark.parametrize("activation", [nn.Identity(), nn.Softmax(-1), nn.LogSoftmax(-1)], ids=str)
@pytest.mark.parametrize("wrap", [nn.Sequential, TupleOutputModule])
def test_output_types_train_and_predict_like_logits(net_class, criterion, activation, wrap):
    layer = nn.Linear(5, 2)
    layer.weight.data *= 0.3
    expected = fit_learner(NeuralNet(layer, nn.CrossEntropyLoss, lr=0.1), cl.MIRClassifier)
    net = net_class(wrap(nn.Sequential(layer, activation)), criterion=criterion, lr=0.1)
    actual = fit_learner(net, cl.MIRClassifier).predict_proba(X)
    np.testing.assert_allclose(actual, expected.predict_proba(X), atol=1e-3)
    assert actual.max() > 0.9


@pytest.mark.parametrize("learner", [cl.CBRSClassifier, cl.EWCClassifier, cl.GSSClassifier])
@pytest.mark.parametrize(
    ("activation", "criterion"), [(nn.Identity(), nn.BCEWithLogitsLoss), (nn.Sigmoid(), nn.BCELoss)]
)
def test_binary_net_matches_skorch_probabilities(learner, activation, criterion):
    module = nn.Sequential(nn.Linear(5, 1), activation)
    net = NeuralNetBinaryClassifier(module, criterion=criterion, lr=0.2, threshold=0.9)
    model = fit_learner(net, learner, n_passes=3).end_task()
    np.testing.assert_allclose(model.predict_proba(X), model.backbone_.predict_proba(X), atol=1e-5)
    np.testing.assert_array_equal(model.predict(X), model.backbone_.predict(X))
    assert (model.predict_proba(X).argmax(axis=1) == y).mean() > 0.98
    with pytest.raises(ValueError, match="3 labels"):
        model.partial_fit(X, y + 1)


def test_binary_net_sizes_module_class_and_round_trips(tmp_path):
    model = fit_learner(NeuralNetBinaryClassifier(MLP, lr=0.1), cl.ECBRSClassifier)
    assert compute_outputs(model).shape == (384, 1)
    cl.save(model, tmp_path / "model")
    assert_same_model(cl.load(tmp_path / "model"), model)


@pytest.mark.parametrize(
    "params",
    [
        {"criterion__weight": torch.tensor([1.0, 9.0])},
        {"criterion": nn.CrossEntropyLoss(weight=torch.tensor([1.0, 9.0]))},
    ],
)
def test_criterion_class_weights_match_class_order(params, tmp_path):
    model = NeuralClassifier(backbone=NeuralNetClassifier(MLP, lr=0.02, **params), random_state=0)
    model.fit(np.zeros((4000, 5)), ["worm", "benign"] * 2000)
    assert model.predict_proba(np.zeros((1, 5)))[0, 1] == pytest.approx(0.9, abs=0.03)
    cl.save(model, tmp_path / "model")
    assert_same_model(
        cl.load(tmp_path / "model").partial_fit(X[:2], ["worm"] * 2),
        model.partial_fit(X[:2], ["worm"] * 2),
    )


@pytest.mark.parametrize(
    "scheduler",
    [
        LRScheduler("StepLR", step_every="batch", step_size=2, gamma=0.5),
        LRScheduler("LambdaLR", step_every="batch", lr_lambda=np.cos),
    ],
    ids=["step", "lambda"],
)
def test_training_matches_skorch_fit_loop(scheduler):
    module = nn.Sequential(MLP(5, 2, (4,)), nn.Softmax(-1))
    callbacks = [scheduler, Freezer("0.0.*"), BatchScoring("accuracy", on_train=True)]
    net = NeuralNetClassifier(
        module,
        callbacks=callbacks,
        optimizer__momentum=0.5,
        optimizer__weight_decay=0.1,
        batch_size=32,
        max_epochs=1,
        train_split=None,
        verbose=0,
    )
    model = NeuralClassifier(backbone=net, batch_size=32, **BASELINE_PARAMS).fit(X[:160], y[:160])
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[160:], y[160:])
    reference = copy.deepcopy(net).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-6)
    assert torch.equal(model.backbone_.module_[0][0].weight, module[0][0].weight)
    for key in ("train_loss", "event_lr", "accuracy"):
        actual = np.ravel(model.history_[:, "batches", :, key])
        np.testing.assert_allclose(actual, reference.history[0, "batches", :, key], atol=1e-6)


def test_callback_state_survives_save_and_new_label(tmp_path):
    scheduler = LRScheduler("ExponentialLR", step_every="batch", gamma=0.5)
    net = NeuralNetClassifier(
        MLP, lr=0.8, callbacks=[scheduler, Freezer("0.*"), BatchScoring("accuracy")]
    )
    cl.save(model := fit_learner(net), tmp_path / "model")
    resumed = cl.load(tmp_path / "model").partial_fit(X[:128], y[:128] + 1)
    assert resumed.history_[-1, "batches", -1, "event_lr"] == 0.1
    assert torch.equal(resumed.backbone_.module_[0].weight, model.backbone_.module_[0].weight)


def test_validation_scoring_runs_before_each_batch_is_learned():
    layer = make_pretrained_layer()
    layer.weight.data *= -0.01
    model = fit_learner(NeuralNetClassifier(layer, lr=1, callbacks=[BatchScoring("accuracy")]))
    assert model.history_[:, "accuracy"] == [0, 1, 1]


def test_unfreezer_fires_at_epoch_beyond_history_limit():
    layer = make_pretrained_layer().requires_grad_(False)
    module = nn.Sequential(layer, nn.Linear(2, 2))
    net = NeuralNetClassifier(module, callbacks=[Unfreezer("0.*", at=210)])
    model = NeuralClassifier(backbone=net, batch_size=1, **BASELINE_PARAMS).fit(X[:209], y[:209])
    assert torch.equal(model.backbone_.module_[0].weight, layer.weight)
    assert not torch.equal(
        model.partial_fit(X[:1], y[:1]).backbone_.module_[0].weight, layer.weight
    )


def test_default_network_records_loss_history():
    model = cl.ECBRSClassifier(random_state=0).fit(*make_rows(1280))
    curve = model.backbone_.history[:, "train_loss"]
    assert len(curve) == 10
    assert curve[-1] < curve[0] / 5
    assert sum(model.history_[:, "train_batch_count"]) == model.n_steps_


def test_overridden_net_methods_are_called():
    calls = []

    class CustomNet(NeuralNetClassifier):
        def infer(self, x):
            return -super().infer(x)

        def train_step_single(self, batch):
            calls.append("step")
            return super().train_step_single(batch)

        def on_batch_end(self, net, batch, training, loss, y_pred):
            calls.append(len(y_pred))

    model = fit_learner(CustomNet(make_pretrained_layer(), lr=1e-6), cl.MIRClassifier)
    assert calls == ["step", 128, "step", 256, "step", 256]
    assert model.score(X, y) == 0


@pytest.mark.parametrize("method", ["train_step", "fit_loop", "predict_proba", "get_iterator"])
def test_overridden_fit_loop_method_raises_with_its_name(method):
    net_class = type("CustomNet", (NeuralNetClassifier,), {method: lambda *arguments: None})
    with pytest.raises(ValueError, match=f"own {method} would never"):
        fit_learner(net_class(MLP))


def test_fused_adam_does_not_update_frozen_layer():
    module = nn.Sequential(make_pretrained_layer().requires_grad_(False), nn.Linear(2, 2))
    net = NeuralNetClassifier(module, optimizer=torch.optim.Adam, optimizer__fused=True, lr=0.1)
    model = fit_learner(net, n_passes=5)
    assert torch.equal(model.backbone_.module_[0].weight, module[0].weight)
    assert model.score(X, y) > 0.98


def test_mir_virtual_step_uses_optimizer_learning_rates():
    groups = [("0.bias", {"lr": 0.5})]
    net = NeuralNetClassifier(nn.Sequential(nn.Linear(5, 2)), optimizer__lr=1e-4)
    for backbone, rate in [
        (net, 1e-4),
        (clone(net).set_params(optimizer__param_groups=groups), 0.5),
    ]:
        model = fit_learner(backbone, cl.MIRClassifier)
        step = model.virtual_step(model.as_rows(X, y))
        rates = torch.tensor([1e-4] * 10 + [rate] * 2)
        torch.testing.assert_close(step, -rates * model.network_.gradient, rtol=1e-5, atol=0)


class TemperatureScaledLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, logits, labels):
        return cross_entropy(logits * self.scale, labels)


def test_criterion_parameters_are_trained_and_pickled():
    net = NeuralNet(
        nn.Linear(5, 2), TemperatureScaledLoss, lr=0.1, max_epochs=1, train_split=None, verbose=0
    )
    model = pickle.loads(pickle.dumps(fit_learner(net))).partial_fit(X, y)
    reference = copy.deepcopy(net).fit(X, y).partial_fit(X, y)
    torch.testing.assert_close(model.backbone_.criterion_.scale, reference.criterion_.scale)
    assert abs(reference.criterion_.scale.item() - 1) > 0.001


def test_gradient_callback_receives_batch():
    sizes = []

    class GradientRecorder(Callback):
        def on_grad_computed(self, net, named_parameters, batch, training):
            sizes.append((len(batch[0]), len(list(named_parameters)), training))

    fit_learner(
        NeuralNetClassifier(nn.Linear(5, 2), callbacks=[GradientRecorder()]), cl.ECBRSClassifier
    )
    assert sizes == [(128, 2, True), (256, 2, True), (256, 2, True)]


def test_callback_param_change_mid_stream_raises():
    scheduler = LRScheduler("StepLR", step_every="batch", step_size=5)
    model = fit_learner(NeuralNetClassifier(MLP, callbacks=[("decay", scheduler)]))
    with pytest.raises(ValueError, match="backbone__callbacks__decay__step_size changed"):
        model.set_params(backbone__callbacks__decay__step_size=2).partial_fit(X, y)
    assert model.fit(X, y).history_[-1, "batches", -1, "event_lr"] == pytest.approx(0.001)
