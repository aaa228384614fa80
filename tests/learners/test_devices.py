"""Accelerator support. The devices are simulated, so no GPU is needed."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from skorch import NeuralNetClassifier
from torch import nn

import sklearn_cl as cl
from sklearn_cl._neural import seed_torch
from sklearn_cl.anomaly import DevNet
from sklearn_cl.estimator_checks._support import assert_same_model, make_rows

X, y = make_rows(96)


@pytest.mark.parametrize(
    "model", [cl.ECBRSClassifier(), DevNet(n_epochs=1, steps_per_epoch=2)], ids=str
)
def test_model_from_missing_device_resumes_on_cpu(model):
    model.fit(X, y)
    model.device = model.settings_["device"] = model.network_.recipe["device"] = "xla"
    model = pickle.loads(pickle.dumps(model))
    before = model.network_.weights.clone()
    model.set_params(batch_size=7, learning_rate=0.01).partial_fit(X, y)
    assert not torch.equal(model.network_.weights, before)


def test_device_index_out_of_range_raises(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    with pytest.raises(ValueError, match="no device 'cuda:7'"):
        cl.ECBRSClassifier(device="cuda:7").fit(X, y)


def test_seed_torch_seeds_and_restores_other_accelerators(monkeypatch):
    states = ["before"]
    backend = SimpleNamespace(
        get_rng_state=lambda: states[-1], set_rng_state=states.append, manual_seed=states.append
    )
    monkeypatch.setattr(torch, "get_device_module", lambda kind: backend)
    with seed_torch(np.random.default_rng(0), "mps"):
        assert states[-1] == np.random.default_rng(0).integers(2**63)
    assert states[-1] == "before"


class Recurrent(nn.Module):
    """Like cuDNN, may reallocate its weights at each call, and reject autograd in eval mode."""

    def __init__(self, like_cudnn):
        super().__init__()
        self.gru, self.head = nn.GRU(5, 3, 2, batch_first=True, dropout=0.2), nn.Linear(3, 2)
        self.like_cudnn = like_cudnn

    def forward(self, X):
        if self.like_cudnn:
            assert self.gru.training or not torch.is_grad_enabled()
            for parameter in self.gru.parameters():
                if isinstance(parameter, nn.Parameter):
                    parameter.data = parameter.data.clone()
        return self.head(self.gru(X[:, None])[0][:, -1])


@pytest.mark.parametrize(
    "learner",
    [
        cl.PAPAClassifier(warm_up_size=48),
        cl.GEMClassifier(task_size=16),
        cl.AGEMClassifier(task_size=16),
        cl.EWCClassifier(task_size=48, fisher_size=4),
        cl.GSSClassifier(),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_cudnn_like_recurrent_layers_match_cpu_training(learner):
    def fit_learner(like_cudnn):
        net = NeuralNetClassifier(Recurrent, module__like_cudnn=like_cudnn, lr=0.5)
        learner.set_params(backbone=net, batch_size=16, first_passes=1, random_state=0)
        learner.fit(X[:32], y[:32]).predict(X)
        return pickle.loads(pickle.dumps(learner.partial_fit(X[32:], y[32:])))

    assert_same_model(fit_learner(like_cudnn=True), fit_learner(like_cudnn=False))
