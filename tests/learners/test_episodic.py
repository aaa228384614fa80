"""GEM and A-GEM against their definitions, and the memory that they share."""

import copy

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from skorch import NeuralNetClassifier
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from sklearn_cl import AGEMClassifier, GEMClassifier
from sklearn_cl.buffers import Buffer
from sklearn_cl.learners import MLP
from sklearn_cl.learners.neural._episodic import TaskRings
from sklearn_cl.learners.neural._gem import project_gradient


def solve_primal_projection(gradient, references):
    """Solve GEM's primal problem with a general-purpose solver."""
    g, G = gradient.double().numpy(), references.double().numpy()
    solution = minimize(
        lambda z: ((z - g) @ (z - g) / 2, z - g),
        g,
        jac=True,
        constraints={"type": "ineq", "fun": lambda z: G @ z, "jac": lambda z: G},
        tol=1e-12,
    )
    return torch.tensor(solution.x).float()


@pytest.mark.parametrize("learner", [GEMClassifier(margin=0.0), AGEMClassifier()], ids=str)
def test_gem_training_matches_reference_implementation(learner):
    rng = np.random.default_rng(0)
    module = MLP(3, 2, (4,))
    vector_to_parameters(torch.tensor(rng.normal(scale=0.5, size=34)).float(), module.parameters())
    model = learner.set_params(
        backbone=NeuralNetClassifier(copy.deepcopy(module), lr=0.1),
        batch_size=8,
        n_passes=1,
        first_passes=1,
        scaling=None,
        task_size=24,
        random_state=0,
    )
    X = torch.tensor(rng.normal(size=(96, 3))).float()
    y = ((X[:, 0] > 0) ^ (torch.arange(96) // 24 % 2 == 1)).long()

    def compute_gradient(start, stop):
        loss = cross_entropy(module(X[start:stop]), y[start:stop])
        return parameters_to_vector(torch.autograd.grad(loss, list(module.parameters())))

    n_projected = 0
    for start in range(0, 96, 8):
        step, finished = compute_gradient(start, start + 8), start // 24 * 24
        size = 24 if isinstance(model, GEMClassifier) else max(finished, 1)
        if references := [
            compute_gradient(first, first + size) for first in range(0, finished, size)
        ]:
            n_projected += int((torch.stack(references) @ step).min() < 0)
            step = solve_primal_projection(step, torch.stack(references))
        weights = parameters_to_vector(module.parameters()).detach() - 0.1 * step
        vector_to_parameters(weights, module.parameters())
    assert n_projected >= 3
    torch.testing.assert_close(model.fit(X, y.numpy()).network_.weights, weights)


def test_reference_gradients_equal_per_task_gradients():
    X = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)
    y, tasks = np.arange(30) % 2, np.split(np.arange(30), [4, 20])
    model = GEMClassifier(hidden_layer_sizes=(5,), random_state=0)
    for rows in tasks:
        model.partial_fit(X[rows], y[rows]).end_task()
    losses = [model.loss(model.as_rows(X[rows], y[rows])) for rows in tasks]
    expected = torch.stack([model.network_.backward(loss).clone() for loss in losses])
    torch.testing.assert_close(
        model._compute_reference_gradients(model._get_task_slots()), expected
    )


@pytest.mark.parametrize("scale", [1.0, 1e-6, 1e4])
@pytest.mark.parametrize(
    ("references", "expected"),
    [
        ([[1, 0, 0], [1, 0, 0]], [0, 2, 3]),
        ([[1, 0, 0], [0, 0, 0]], [0, 2, 3]),
        ([[0, 0, 0]], [-1, 2, 3]),
        ([[1, 0, 0], [-1, 0, 0]], [0, 2, 3]),
        ([[1, 0, 0], [-2, 0, 0], [0, -1, 0], [0, 1, 0], [0, 0, -1]], [0, 0, 0]),
    ],
    ids=["duplicate", "zero", "only zero", "opposite", "fully constrained"],
)
def test_project_gradient_handles_degenerate_references(references, expected, scale):
    gradient, references = torch.tensor([-1.0, 2, 3]), scale * torch.tensor(references).float()
    np.testing.assert_allclose(project_gradient(gradient, references, 0.0), expected, atol=1e-4)
    assert project_gradient(gradient, references, 0.5).isfinite().all()


def test_margin_is_minimum_reference_coefficient():
    references = torch.eye(3)
    projected = project_gradient(torch.tensor([-2.0, -0.1, 1.0]), references, margin=0.5)
    np.testing.assert_allclose(projected, [0.0, 0.4, 1.5], atol=1e-5)
    assert project_gradient(torch.ones(3), references, margin=0.5).tolist() == [1, 1, 1]


def fill_task_rings(size, lengths, max_tasks):
    """Return each ring's rows, which are numbered in order of arrival."""
    buffer, start = Buffer(TaskRings(), size, random_state=0), 0
    for length in lengths:
        zeros = np.zeros(length, dtype=int)
        buffer.add(np.arange(start, start := start + length)[:, None], zeros, zeros)
        buffer.policy.end_task(max_tasks)
    return buffer, [buffer.X[ring, 0].tolist() for ring in buffer.policy.rings_[:-1]]


def test_task_rings_keep_newest_rows_with_equal_quotas():
    _, rings = fill_task_rings(6, [10, 10, 10], max_tasks=5)
    assert rings == [[8, 9], [18, 19], [28, 29]]


def test_merged_task_rings_cover_whole_stream():
    buffer, rings = fill_task_rings(400, [100] * 200, max_tasks=8)
    assert len(rings) == 8
    assert sum(buffer.policy.spans_[:-1]) == 200
    assert np.histogram(np.concatenate(rings), bins=4, range=(0, 20_000))[0].min() > 40


@pytest.mark.parametrize("size", [1, 2, 5])
def test_task_rings_handle_more_tasks_than_slots(size):
    buffer, rings = fill_task_rings(size, [3] * 20, max_tasks=8)
    assert sorted(np.concatenate(rings)) == sorted(buffer.X[:, 0])
    assert 59 in rings[-1]


def test_remove_keeps_other_rows_in_their_task_rings():
    buffer = Buffer(TaskRings(), 8, random_state=0)
    for rows in np.arange(8).reshape(2, 4):
        buffer.add(rows[:, None], rows % 2, rows % 2)
        buffer.policy.end_task(5)
    buffer.remove(0)
    assert [buffer.X[ring, 0].tolist() for ring in buffer.policy.rings_] == [[1, 3], [5, 7], []]
