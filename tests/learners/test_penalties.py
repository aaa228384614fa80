"""EWC and SI against their definitions, written out with autograd."""

import copy

import numpy as np
import pytest
import torch
from skorch import NeuralNetClassifier
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from sklearn_cl import EWCClassifier, SIClassifier
from sklearn_cl.learners import MLP

LEARNING_RATE = 0.1
BASELINE_PARAMS = {
    "n_passes": 1,
    "first_passes": 1,
    "scaling": None,
    "task_size": None,
    "random_state": 0,
}


def make_case(learner, **params):
    """Return a module, a learner with the same initial weights, and 3 tasks of 3 batches."""
    rng = np.random.default_rng(0)
    module = MLP(3, 2, (4,))
    for parameter in module.parameters():
        parameter.data = torch.tensor(rng.normal(scale=0.5, size=parameter.shape)).float()
    backbone = NeuralNetClassifier(copy.deepcopy(module), lr=LEARNING_RATE)
    X = torch.tensor(rng.normal(size=(3, 24, 3))).float()
    y = torch.stack([X[task, :, task] > 0 for task in range(3)]).long()
    return module, learner(backbone=backbone, batch_size=8, **BASELINE_PARAMS, **params), X, y


def compute_gradient(loss, module):
    return parameters_to_vector(
        torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)
    )


def take_sgd_step(loss, module):
    updated_weights = parameters_to_vector(module.parameters()) - LEARNING_RATE * compute_gradient(
        loss, module
    )
    nn.utils.vector_to_parameters(updated_weights.detach(), module.parameters())


@pytest.mark.parametrize("decay", [1.0, 0.5])
def test_ewc_matches_sum_of_per_task_penalties(decay):
    module, model, tasks, labels = make_case(EWCClassifier, strength=3.0, decay=decay)
    past_tasks = []
    for X, y in zip(tasks, labels, strict=True):
        for X_batch, y_batch in zip(X.split(8), y.split(8), strict=True):
            weights = parameters_to_vector(module.parameters())
            penalty = sum((fisher * (weights - anchor) ** 2).sum() for fisher, anchor in past_tasks)
            take_sgd_step(cross_entropy(module(X_batch), y_batch) + 3.0 / 2 * penalty, module)
        rows = [compute_gradient(cross_entropy(module(X[[i]]), y[[i]]), module) for i in range(24)]
        past_tasks = [(decay * fisher, anchor) for fisher, anchor in past_tasks]
        past_tasks.append(
            (torch.stack(rows).square().mean(0), parameters_to_vector(module.parameters()).detach())
        )
        model.partial_fit(X, y.numpy()).end_task()
        torch.testing.assert_close(model.network_.weights, past_tasks[-1][1])
    assert len(model.sample_) == 0


def test_fisher_is_independent_of_batch_size():
    fishers = []
    for batch_size in (1, 64):
        _, model, X, y = make_case(EWCClassifier, fisher_size=50)
        model.set_params(batch_size=batch_size, backbone__lr=0.0)
        model.fit(X.flatten(0, 1), y.ravel().numpy()).end_task()
        fishers.append(model.network_.vectors["importance"])
    assert fishers[0].max() > 0.01
    torch.testing.assert_close(*fishers)


@pytest.mark.parametrize("decay", [1.0, 0.5])
def test_si_matches_reference_implementation(decay):
    module, model, tasks, labels = make_case(SIClassifier, strength=0.5, damping=0.01, decay=decay)
    anchor = parameters_to_vector(module.parameters()).detach()
    importance = torch.zeros_like(anchor)
    for X, y in zip(tasks, labels, strict=True):
        path = torch.zeros_like(anchor)
        for X_batch, y_batch in zip(X.split(8), y.split(8), strict=True):
            weights, loss = (
                parameters_to_vector(module.parameters()),
                cross_entropy(module(X_batch), y_batch),
            )
            task_gradient = compute_gradient(loss, module)
            take_sgd_step(loss + 0.5 * (importance * (weights - anchor) ** 2).sum(), module)
            path -= task_gradient * (parameters_to_vector(module.parameters()) - weights).detach()
        final_weights = parameters_to_vector(module.parameters()).detach()
        importance = decay * importance + path.clamp(min=0) / ((final_weights - anchor) ** 2 + 0.01)
        anchor = final_weights
        model.partial_fit(X, y.numpy()).end_task()
        torch.testing.assert_close(model.network_.weights, final_weights)
        torch.testing.assert_close(model.network_.vectors["importance"], importance)


def test_si_matches_closed_form_on_two_weights():
    module = nn.Linear(1, 2, bias=False)
    nn.init.zeros_(module.weight)
    backbone = NeuralNetClassifier(module, lr=1.0)
    model = SIClassifier(backbone=backbone, strength=1.0, damping=0.75, **BASELINE_PARAMS)

    # The gradient is -+0.5, so the weights move to +-0.5: 0.25 / (0.5 ** 2 + 0.75).
    model.partial_fit([[1.0]], [0]).end_task()
    np.testing.assert_allclose(model.network_.vectors["importance"], [0.25, 0.25])

    # The row 0 has no gradient of its own, so the step from the penalty must not add to the path.
    model.partial_fit([[1.0]], [0])
    gradient_magnitude = 1 - 1 / (1 + np.exp(-1))
    model.partial_fit([[0.0]], [0])
    np.testing.assert_allclose(model.network_.weights[0], 0.5 + gradient_magnitude / 2, rtol=1e-6)
    np.testing.assert_allclose(
        model.network_.vectors["path"], [gradient_magnitude**2] * 2, rtol=1e-6
    )


def test_si_importances_are_non_negative():
    _, model, X, y = make_case(SIClassifier)
    model.set_params(backbone__optimizer__momentum=0.99)
    model.partial_fit(X[0], y[0].numpy()).end_task().partial_fit(X[0], 1 - y[0].numpy())
    # Momentum has caused steps that increase the loss.
    assert model.network_.vectors["path"].min() < 0
    model.network_.vectors["importance"].zero_()
    assert model.end_task().network_.vectors["importance"].min() == 0
