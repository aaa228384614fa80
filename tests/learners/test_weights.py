"""Sample and class weights, beyond the common suite."""

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_sample_weight
from skorch import NeuralNetClassifier
from torch.nn.functional import cross_entropy

import sklearn_cl as cl
from sklearn_cl.estimator_checks._support import assert_same_model, make_rows
from sklearn_cl.learners import MLP, BufferCollector, NeuralClassifier, Rows, fit_from_buffer

X, y = make_rows(300)
WEIGHT = np.random.default_rng(0).uniform(0.1, 5, size=300).astype(np.float32)


class CustomLossClassifier(NeuralClassifier):
    def loss(self, rows):
        return cross_entropy(self.network_.module(rows.X), rows.y)


@pytest.mark.parametrize(
    "model",
    [
        NeuralClassifier(),
        NeuralClassifier(backbone=NeuralNetClassifier(MLP)),
        CustomLossClassifier(),
    ],
    ids=["default", "backbone", "custom loss"],
)
def test_gradient_matches_weighted_mean_loss(model):
    model.set_params(first_passes=1, random_state=0).fit(X, y, sample_weight=WEIGHT)
    rows = model.as_rows(X.astype(np.float32), y, WEIGHT)
    losses = cross_entropy(model.network_.module(rows.X), rows.y, reduction="none")
    expected = model.network_.backward(losses @ torch.tensor(WEIGHT / WEIGHT.sum())).clone()
    torch.testing.assert_close(model.gradient(rows), expected)


def test_uniform_weight_scaling_does_not_change_model():
    unweighted = cl.ECBRSClassifier(random_state=0).fit(X, y)
    assert_same_model(
        cl.ECBRSClassifier(random_state=0).fit(X, y, sample_weight=[8] * 300), unweighted
    )


def test_replayed_rows_keep_sample_weights():
    def compute_attack_probability(weight):
        model = cl.ECBRSClassifier(random_state=0)
        model.fit(np.zeros((50, 2)), [1] * 50, sample_weight=[weight] * 50)
        return model.partial_fit(np.zeros((9000, 2)), [0] * 9000).attack_scores([[0, 0]])[0]

    # A step has 64 replayed attack rows beside 192 benign ones.
    assert compute_attack_probability(1) == pytest.approx(1 / 4, abs=0.05)
    assert compute_attack_probability(27) == pytest.approx(9 / 10, abs=0.05)


def test_balanced_weights_track_cumulative_counts():
    labels, model = np.arange(300) % 10 == 0, BufferCollector(class_weight="balanced")
    labels[:100] = False
    for rows in np.split(np.arange(300), [100, 101, 250]):
        model.partial_fit(X[rows], labels[rows], sample_weight=WEIGHT[rows])
    expected = WEIGHT * compute_sample_weight("balanced", labels)
    np.testing.assert_allclose(model.buffer_.weights, expected, rtol=1e-5)


def test_fit_from_buffer_preserves_sample_weights():
    source = BufferCollector().fit(X, y, sample_weight=WEIGHT)
    learner = cl.ECBRSClassifier(class_weight={1: 3}, hidden_layer_sizes=(2,), batch_size=300)
    actual = fit_from_buffer(learner, source).buffer_.weights
    np.testing.assert_allclose(np.sort(actual), np.sort(WEIGHT * (1 + 2 * y)), rtol=1e-6)


@pytest.mark.parametrize("values", [WEIGHT, np.ones(300), y + 1, y.tolist()])
def test_positional_family_rejects_numbers_and_accepts_names(values):
    model = BufferCollector()
    for call in (lambda: model.fit(X, y, values), lambda: model.partial_fit(X, y, None, values)):
        with pytest.raises(ValueError, match=r"sample_weight=.*family="):
            call()
    assert set(model.fit(X, y, ["dos"] * 300).buffer_contents()["family"]) == {"benign", "dos"}


def test_call_without_usable_rows_leaves_model_unchanged():
    model = BufferCollector().partial_fit(X, y, sample_weight=np.zeros(300))
    assert not hasattr(model, "n_features_in_")
    assert model.fit(X, y).partial_fit(X, np.full(300, -1)).n_samples_seen_ == 300
    with pytest.raises(ValueError, match="nothing to learn"):
        model.fit(X, np.full(300, -1))


@pytest.mark.parametrize("class_weight", [{"attack": 2}, {1: -1}, {1: np.nan}, {1: "2"}], ids=str)
def test_invalid_class_weight_raises(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        BufferCollector(class_weight=class_weight).fit(X, y)


def test_custom_retrieve_keeps_sample_weights():
    class CustomRetrievalClassifier(cl.ECBRSClassifier):
        def retrieve(self, rows):
            return Rows(*super().retrieve(rows))

    expected = cl.ECBRSClassifier(random_state=0).fit(X, y, sample_weight=WEIGHT)
    assert_same_model(
        CustomRetrievalClassifier(random_state=0).fit(X, y, sample_weight=WEIGHT), expected
    )
