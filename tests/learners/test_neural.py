import pickle

import numpy as np
import pytest
import torch
from sklearn import config_context
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNet, NeuralNetClassifier
from skorch.callbacks import EarlyStopping, GradientNormClipping, LRScheduler
from skorch.dataset import ValidSplit
from torch import nn
from torch.nn.functional import cross_entropy

from sklearn_cl import CBRSClassifier, ECBRSClassifier, ReplayClassifier
from sklearn_cl._neural import StreamScaler
from sklearn_cl.buffers import ECBRS
from sklearn_cl.estimator_checks._support import assert_same_model, make_rows
from sklearn_cl.learners import MLP, NeuralClassifier, paper_recipe

X, y = make_rows(600)
X = X.astype(np.float32)


class DropoutModule(nn.Sequential):
    def __init__(self, n_features, n_outputs, width=16):
        super().__init__(nn.Linear(n_features, width), nn.Dropout(0.2), nn.Linear(width, n_outputs))


def test_training_matches_torch_adam():
    model = NeuralClassifier(scaling=None, first_passes=1, averaging=0, random_state=0)
    model.fit(X[:1], y[:1])
    module = MLP(5, 2)
    module.load_state_dict(model.backbone_.module_.state_dict())
    optimizer = torch.optim.Adam(module.parameters())
    state = pickle.loads(pickle.dumps(model.backbone_.optimizer_.state_dict()))
    for moments in state["state"].values():
        moments["step"] = moments["step"].clone()
    optimizer.load_state_dict(state)
    for start in range(0, 600, 128):
        rows, labels = X[start : start + 128], y[start : start + 128] != y[0]
        optimizer.zero_grad()
        cross_entropy(module(torch.tensor(rows)), torch.tensor(labels).long()).backward()
        optimizer.step()
    expected = nn.utils.parameters_to_vector(module.parameters())
    torch.testing.assert_close(model.partial_fit(X, y).network_.weights, expected)


@pytest.mark.parametrize(
    ("cls", "stream_weight"), [(ECBRSClassifier, 8 / 40), (CBRSClassifier, 1 / 3)]
)
def test_ecbrs_and_cbrs_weight_stream_loss_as_specified(cls, stream_weight):
    backbone = NeuralNetClassifier(MLP, lr=0.1)
    model = cls(backbone=backbone, scaling=None, first_passes=1, replay_size=32, random_state=0)
    model.fit(X[:100], y[:100], family=np.arange(100) % 2)
    before = pickle.loads(pickle.dumps(model))
    module, (X_stored, label_indices) = before.backbone_.module_, before.buffer_.draw(32)
    stored = X_stored, before.outputs_[label_indices]
    stream = X[100:108], y[100:108]
    losses = [cross_entropy(module(torch.tensor(a)), torch.tensor(b)) for a, b in (stream, stored)]
    gradient = before.network_.backward(stream_weight * losses[0] + (1 - stream_weight) * losses[1])
    model.partial_fit(X[100:108], y[100:108], family=[0] * 8)
    torch.testing.assert_close(model.network_.weights, before.network_.weights - 0.1 * gradient)


def test_zero_buffer_size_matches_fine_tuning():
    baseline = NeuralClassifier(random_state=0).fit(X, y)
    assert_same_model(ReplayClassifier(buffer_size=0, random_state=0).fit(X, y), baseline)


def test_buffer_stores_raw_rows_and_replays_with_current_scaling():
    model = ECBRSClassifier(buffer_size=50, batch_size=20, random_state=0).fit(X * 1e6, y)
    assert set(model.buffer_.X[:, 0]) <= set(X[:, 0] * 1e6)
    for _ in range(2):
        replayed = model.stored_rows(np.arange(50)).X
        torch.testing.assert_close(
            replayed.numpy(), model.scaler_.transform(model.buffer_.X), atol=1e-4, rtol=0
        )
        model.forget("1").partial_fit(X[:60] * 1e6, y[:60])


def test_scaler_whitens_compressed_columns():
    rng = np.random.default_rng(0)
    logs = 10 + rng.normal(size=(500, 3)) @ [[1, 1, 0], [0, 0.5, 0], [0, 0, 2]]
    scaler = StreamScaler((3,))
    for chunk in np.split(np.expm1(logs).astype(np.float32), [100, 300]):
        scaler.update(chunk)
    scaled = scaler.transform(np.expm1(logs).astype(np.float32))
    correlation = np.corrcoef(scaler.compressor.transform(np.expm1(logs).astype(np.float32)).T)
    expected = correlation @ np.linalg.inv(correlation + 0.1 * np.eye(3))
    np.testing.assert_allclose(np.cov(scaled.T, bias=True), expected, atol=1e-3)
    np.testing.assert_allclose(scaled.mean(axis=0), 0, atol=1e-3)


def test_small_call_step_count_is_independent_of_buffer_size():
    for size in (10, 1000):
        model = ECBRSClassifier(buffer_size=size, random_state=0).fit(*make_rows(2000))
        before = model.n_steps_
        assert model.partial_fit(X[:10], y[:10]).n_steps_ == before + 1


def test_model_size_and_history_stay_bounded_over_many_calls():
    model = ECBRSClassifier(buffer_size=20, hidden_layer_sizes=(), replay_size=2, random_state=0)
    sizes = []
    for call in range(10_000):
        model.partial_fit(X[[call % 600]], y[[call % 600]])
        if call in (999, 9999):
            sizes.append(len(pickle.dumps(model)))
    assert sizes[1] < 1.01 * sizes[0]
    assert model.n_steps_ < 10_040
    epochs = model.history_[:, "epoch"]
    assert len(epochs) == 200
    assert epochs[0] == 1
    assert epochs[-50:] == list(range(9951, 10_001))
    assert np.diff(epochs).max() <= 128


def test_adding_output_preserves_existing_logits():
    model = ECBRSClassifier(random_state=0).fit(X, y + 5)
    before = model.decision_function(X)
    model._ensure_outputs(3)
    np.testing.assert_allclose(model.decision_function(X), before, atol=1e-5)


@pytest.mark.parametrize("name", ["learning_rate", "backbone__lr"])
def test_learning_rate_change_applies_and_keeps_optimizer_state(name):
    backbone = NeuralNetClassifier(MLP, optimizer=torch.optim.Adam) if "__" in name else None
    model = ECBRSClassifier(backbone=backbone, random_state=0).fit(X, y)
    weights = model.network_.weights.clone()
    model.set_params(**{name: 1e-12}).partial_fit(X, y)
    torch.testing.assert_close(model.network_.weights, weights)
    assert {int(s["step"]) for s in model.backbone_.optimizer_.state.values()} == {model.n_steps_}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("backbone__module__width", 4),
        ("backbone__optimizer__momentum", 0.5),
        ("buffer_policy__gamma", 0.9),
    ],
)
def test_nested_param_change_mid_stream_raises(name, value):
    model = ReplayClassifier(
        backbone=NeuralNetClassifier(DropoutModule), buffer_policy=ECBRS()
    ).fit(X, y)
    with pytest.raises(ValueError, match=f"{name} changed"):
        model.set_params(**{name: value}).partial_fit(X, y)


@pytest.mark.parametrize(
    ("net_params", "learner_params", "message"),
    [
        ({}, {"learning_rate": 0.1}, "learning_rate.*conflicts"),
        ({}, {"hidden_layer_sizes": (3,)}, "hidden_layer_sizes.*conflicts"),
        ({"max_epochs": 3}, {}, "max_epochs.*n_passes"),
        ({"batch_size": 7}, {}, "batch_size"),
        ({"train_split": ValidSplit(3)}, {}, "train_split"),
        ({"iterator_train__shuffle": True}, {}, "iterator_train__shuffle"),
        ({"callbacks": [EarlyStopping()]}, {}, "EarlyStopping"),
        ({"callbacks": [LRScheduler("StepLR", step_size=1)]}, {}, "LRScheduler.*'batch'"),
        ({"predict_nonlinearity": torch.sigmoid}, {}, "predict_nonlinearity"),
        ({"optimizer": torch.optim.LBFGS}, {}, "LBFGS"),
        ({"module__n_features": 9}, {}, "n_features is 9"),
        ({"module": nn.Linear(9, 2)}, {}, "cannot take.*shape"),
        ({"module": nn.Linear(5, 1)}, {}, "one logit for each class"),
        ({"device": "xla"}, {}, "no device"),
    ],
)
def test_ineffective_backbone_param_raises(net_params, learner_params, message):
    with pytest.raises(ValueError, match=message):
        ECBRSClassifier(
            backbone=NeuralNetClassifier(**{"module": DropoutModule, **net_params}),
            **learner_params,
        ).fit(X, y)


def test_module_instance_is_copied_and_rejects_extra_label():
    module = nn.Linear(5, 2)
    weights = module.weight.clone()
    model = ECBRSClassifier(backbone=NeuralNet(module, nn.CrossEntropyLoss), random_state=0).fit(
        X, y
    )
    assert torch.equal(module.weight, weights)
    with pytest.raises(ValueError, match=r"3 labels.*2 outputs"):
        model.partial_fit(X, y + 1)
    assert model.classes_.tolist() == [0, 1]


def test_dropout_preserves_global_rng_and_gradient_callbacks_run():
    def fit_learner(**net_params):
        return ECBRSClassifier(
            backbone=NeuralNetClassifier(DropoutModule, **net_params), random_state=0
        ).fit(X, y)

    state = torch.get_rng_state()
    assert_same_model(fit_learner(), fit_learner())
    assert torch.equal(state, torch.get_rng_state())
    assert fit_learner(callbacks=[GradientNormClipping(1e-3)]).network_.gradient.norm() < 1.01e-3


def test_grid_search_tunes_backbone_params():
    grid = {"backbone__lr": [1e-9, 0.1], "backbone__module__width": [7]}
    model = ECBRSClassifier(backbone=NeuralNetClassifier(DropoutModule), random_state=0)
    search = GridSearchCV(model, grid, cv=2).fit(X, y)
    assert search.best_params_["backbone__lr"] == 0.1
    assert search.best_estimator_.backbone_.module_[0].out_features == 7


@pytest.mark.parametrize("routing", [False, True])
def test_family_passes_through_sklearn_pipeline(routing):
    model = make_pipeline(StandardScaler(), ECBRSClassifier(random_state=0))
    with config_context(enable_metadata_routing=routing):
        model.fit(X, y, **{"family" if routing else "ecbrsclassifier__family": ["dos"] * 600})
    assert set(model[-1].buffer_contents()["family"]) == {"benign", "dos"}


def test_non_finite_loss_raises_and_keeps_weights_finite():
    model = ECBRSClassifier(backbone=NeuralNetClassifier(DropoutModule, lr=1e-3), scaling=None).fit(
        X, y
    )
    with pytest.raises(ValueError, match="no longer finite"):
        model.partial_fit(X * 1e30, y)
    assert np.isfinite(model.predict_proba(X)).all()


def test_paper_recipe_takes_five_passes_per_chunk():
    model = ReplayClassifier(**paper_recipe(80, step_size=32), random_state=0).fit(X[:120], y[:120])
    assert model.n_steps_ == 2 * 5 * 2
    assert isinstance(model.backbone_.optimizer_, torch.optim.RMSprop)


def test_too_many_distinct_families_raise():
    with pytest.raises(ValueError, match="10,001 distinct families"):
        ECBRSClassifier().fit(np.zeros((10_001, 1)), np.ones(10_001), family=np.arange(10_001))


@pytest.mark.parametrize("layers", [(), (7,), (9, 5, 3)])
@pytest.mark.parametrize("n_rows", [1, 50])
def test_numpy_gradient_matches_autograd(layers, n_rows):
    rows, labels = make_rows(300, 3)
    model = NeuralClassifier(hidden_layer_sizes=layers, first_passes=1, random_state=0)
    batch = model.fit(rows, labels).as_rows(X[:n_rows], np.arange(n_rows) % 3)
    expected = model.network_.backward(model.loss(batch)).clone()
    model.network_.gradient.fill_(np.nan)
    torch.testing.assert_close(model.gradient(batch), expected)


def test_overridden_loss_is_used_for_training():
    class InvertedLabelClassifier(NeuralClassifier):
        def loss(self, rows):
            return super().loss(rows._replace(y=1 - rows.y))

    assert InvertedLabelClassifier(random_state=0).fit(X, y).score(X, y) < 0.05
