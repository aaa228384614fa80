"""Training on a CUDA device, then loading the saved model in a process that has none."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.metrics import roc_auc_score
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import GradientNormClipping, LRScheduler
from torch import nn

import sklearn_cl as cl
from sklearn_cl.anomaly import MOGAAL, REPEN, SOGAAL, DevNet, OmniAnomaly
from sklearn_cl.compat import to_river
from sklearn_cl.estimator_checks import LEARNER_CHECKS
from sklearn_cl.estimator_checks._support import clone_with_params, make_rows
from sklearn_cl.learners import NeuralClassifier

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

DEVICE = "cuda"
FLOAT32_TOLERANCE = 1e-4
TF32_TOLERANCE = 1e-2  # cuDNN's convolutions and recurrent layers default to a 10-bit mantissa

# Short tasks reach each method's own code, and a weak penalty lets EWC and SI learn a late class.
LEARNER_PARAMS = {"batch_size": 32, "task_size": 128, "warm_up_size": 128, "fisher_size": 32}
LEARNERS = [
    clone_with_params(cls(), **LEARNER_PARAMS, strength=1.0, random_state=0)
    for cls in (
        NeuralClassifier,
        cl.AGEMClassifier,
        cl.CBRSClassifier,
        cl.ECBRSClassifier,
        cl.EWCClassifier,
        cl.GEMClassifier,
        cl.GSSClassifier,
        cl.MIRClassifier,
        cl.PAPAClassifier,
        cl.ReplayClassifier,
        cl.SIClassifier,
    )
]
DETECTORS = [
    cls(n_epochs=5, steps_per_epoch=20, random_state=0)
    for cls in (DevNet, MOGAAL, OmniAnomaly, REPEN, SOGAAL)
]


def get_class_name(model):
    return type(model).__name__


parametrize_learner = pytest.mark.parametrize("learner", LEARNERS, ids=get_class_name)
parametrize_detector = pytest.mark.parametrize("detector", DETECTORS, ids=get_class_name)


class DropoutModule(nn.Sequential):
    def __init__(self, n_features, n_outputs):
        hidden = nn.Linear(n_features, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1)
        super().__init__(*hidden, nn.Linear(32, n_outputs))


class RecurrentModule(nn.Module):
    def __init__(self, n_features, n_outputs):
        super().__init__()
        self.gru = nn.GRU(n_features, 16, num_layers=2, batch_first=True, dropout=0.1)
        self.head = nn.Linear(16, n_outputs)

    def forward(self, X):
        return self.head(self.gru(X[:, None])[0][:, -1])


USER_MODULES = [DropoutModule, RecurrentModule]


def make_backbone(module, net_class=NeuralNetClassifier, **params):
    return net_class(module, optimizer=torch.optim.Adam, lr=0.02, device=DEVICE, **params)


def make_anomalies(row_count, seed):
    """Return correlated rows, of which every 50th is an anomaly."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 1)) + 0.3 * rng.normal(size=(row_count, 5))
    y = (np.arange(row_count) % 50 == 49).astype(int)
    X[y == 1] += [9, -9, 9, -9, 9]
    return X, y


def compute_scores(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.score_samples(X)


def get_device_type(model):
    return model.network_.weights.device.type


def assert_accurate(model, X, y):
    if is_classifier(model):
        assert model.score(X, y) > 0.9
    else:
        assert roc_auc_score(y, model.attack_scores(X)) > 0.9


def resume_on_cpu(directory):
    """Compare the saved model with its scores on the GPU, train it further, and save it again."""
    assert not torch.cuda.is_available()
    model = cl.load(directory / "gpu.model", trusted=USER_MODULES)
    assert get_device_type(model) == "cpu"
    with np.load(directory / "expected.npz") as expected:
        X, y, scores, tolerance = (expected[key] for key in ("X", "y", "scores", "tolerance"))
    np.testing.assert_allclose(compute_scores(model, X), scores, rtol=tolerance, atol=tolerance)
    step_count = model.n_steps_
    model.partial_fit(X, y)
    assert model.n_steps_ > step_count
    assert_accurate(model, X, y)
    cl.save(model, directory / "cpu.model")


def assert_round_trip(model, X, y, directory, tolerance=FLOAT32_TOLERANCE):
    """Check a model that was trained on the GPU: there, on the CPU, and on the GPU again."""
    assert get_device_type(model) == DEVICE
    assert_accurate(model, X, y)
    scores = compute_scores(model, X)
    cl.save(model, directory / "gpu.model")
    reloaded = cl.load(directory / "gpu.model", trusted=USER_MODULES)
    np.testing.assert_array_equal(compute_scores(reloaded, X), scores)

    np.savez(directory / "expected.npz", X=X, y=y, scores=scores, tolerance=tolerance)
    process = subprocess.run(
        [sys.executable, __file__, directory],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr

    resumed = cl.load(directory / "cpu.model", trusted=USER_MODULES).partial_fit(X, y)
    assert get_device_type(resumed) == DEVICE
    assert_accurate(resumed, X, y)


def train_with_weights_and_late_class(learner):
    """Return `learner` trained on the labels 1 and 2, then with sample weights on 0 too."""
    X, y = make_rows(512, 2)
    learner.partial_fit(X[:, [2, 0, 1, 3, 4]], y + 1).predict(X)
    X, y = make_rows(1024, 3, seed=1)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    return learner.partial_fit(X, y, sample_weight=weights)


@parametrize_learner
def test_default_network_round_trip(learner, tmp_path):
    model = train_with_weights_and_late_class(clone_with_params(learner, device=DEVICE))
    X, y = make_rows(256, 3, seed=2)
    row = X[0].astype(np.float32)
    expected = model.predict_proba(X)[0]
    np.testing.assert_allclose(model.row_predictor()(row), expected, atol=FLOAT32_TOLERANCE)
    np.testing.assert_allclose(
        model.quick_attack_scores(X), model.attack_scores(X), atol=FLOAT32_TOLERANCE
    )
    assert_round_trip(model, X, y, tmp_path)


@parametrize_learner
@pytest.mark.parametrize(
    ("module", "tolerance"), [(DropoutModule, FLOAT32_TOLERANCE), (RecurrentModule, TF32_TOLERANCE)]
)
def test_backbone_round_trip(learner, module, tolerance, tmp_path):
    model = train_with_weights_and_late_class(
        clone_with_params(learner, backbone=make_backbone(module))
    )
    assert_round_trip(model, *make_rows(256, 3, seed=2), tmp_path, tolerance)


@pytest.mark.parametrize(
    "backbone",
    [
        make_backbone(DropoutModule, NeuralNetBinaryClassifier),
        make_backbone(DropoutModule, criterion__weight=torch.tensor([1.0, 2.0])),
        make_backbone(nn.Sequential(nn.Linear(5, 2), nn.Softmax(dim=1))),
        make_backbone(
            DropoutModule,
            callbacks=[
                GradientNormClipping(1.0),
                LRScheduler(torch.optim.lr_scheduler.StepLR, step_size=100, step_every="batch"),
            ],
        ),
    ],
    ids=["binary", "criterion_weight", "module_instance", "callbacks"],
)
def test_backbone_params_round_trip(backbone, tmp_path):
    model = cl.ECBRSClassifier(backbone=backbone, class_weight="balanced", random_state=0)
    assert_round_trip(model.fit(*make_rows(1024)), *make_rows(256, seed=1), tmp_path)


def test_module_instance_on_the_gpu_round_trip(tmp_path):
    backbone = make_backbone(nn.Sequential(nn.Linear(5, 2)).to(DEVICE))
    model = cl.ECBRSClassifier(backbone=backbone, random_state=0).fit(*make_rows(1024))
    assert_round_trip(model, *make_rows(256, seed=1), tmp_path)


@parametrize_detector
def test_detector_round_trip(detector, tmp_path):
    model = clone_with_params(detector, device=DEVICE).fit(*make_anomalies(1000, seed=0))
    model.partial_fit(*make_anomalies(500, seed=1))
    tolerance = TF32_TOLERANCE if isinstance(model, OmniAnomaly) else FLOAT32_TOLERANCE
    assert_round_trip(model, *make_anomalies(500, seed=2), tmp_path, tolerance)


@parametrize_learner
def test_learner_in_river_loop(learner, tmp_path):
    model, correct = to_river(clone_with_params(learner, device=DEVICE)), []
    X, y = make_rows(512, 3)
    for row, label in zip(X.tolist(), y.tolist(), strict=True):
        features = dict(enumerate(row))
        correct.append(model.predict_one(features) == label)
        model.learn_one(features, label)
    assert get_device_type(model.estimator_) == DEVICE
    assert np.mean(correct[256:]) > 0.9
    cl.save(model, tmp_path / "river.model")
    reloaded = cl.load(tmp_path / "river.model")
    assert reloaded.predict_proba_one(features) == model.predict_proba_one(features)


@parametrize_detector
def test_detector_in_river_loop(detector):
    model, scores = to_river(clone_with_params(detector, device=DEVICE)), []
    X, y = make_anomalies(1000, seed=0)
    for row, label in zip(X.tolist(), y.tolist(), strict=True):
        features = dict(enumerate(row))
        scores.append(model.score_one(features))
        model.learn_one(features, label)
    assert get_device_type(model.estimator_) == DEVICE
    assert roc_auc_score(y[500:], scores[500:]) > 0.9


@pytest.mark.parametrize("model", [*LEARNERS, *DETECTORS], ids=get_class_name)
def test_device_can_change_between_calls(model):
    X, y = make_rows(512) if is_classifier(model) else make_anomalies(500, seed=0)
    model = clone(model).fit(X, y)
    for device in (DEVICE, "cpu"):
        model.set_params(device=device).partial_fit(X, y)
        assert get_device_type(model) == device
        assert_accurate(model, X, y)


@pytest.mark.parametrize(
    "model",
    [
        cl.ECBRSClassifier(device=DEVICE),
        *(cl.ECBRSClassifier(backbone=make_backbone(module)) for module in USER_MODULES),
        *(clone_with_params(detector, device=DEVICE) for detector in DETECTORS),
    ],
    ids=get_class_name,
)
def test_results_depend_only_on_random_state(model):
    X, y = make_anomalies(500, seed=0)
    generator_state = torch.cuda.get_rng_state()
    expected = compute_scores(clone_with_params(model, random_state=0).fit(X, y), X)
    assert torch.equal(torch.cuda.get_rng_state(), generator_state)

    torch.cuda.manual_seed(1)
    fitted = clone_with_params(model, random_state=0).fit(X, y)
    with ThreadPoolExecutor(8) as executor:
        for scores in executor.map(compute_scores, [fitted] * 32, [X] * 32):
            np.testing.assert_array_equal(scores, expected)


@pytest.mark.parametrize("check", LEARNER_CHECKS, ids=lambda check: check.__name__)
def test_learner_checks(check):
    check(cl.ECBRSClassifier(device=DEVICE, random_state=0))


if __name__ == "__main__":
    resume_on_cpu(Path(sys.argv[1]))
