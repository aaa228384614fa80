import numpy as np
import pytest
import torch
from skorch import NeuralNet
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from sklearn_cl._neural import MLP, ClassifierNetwork, _row_gradients
from sklearn_cl._neural._row_gradients import compute_row_gradients, split_rows
from sklearn_cl.learners import Rows


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(1, 3, batch_first=True), nn.Linear(3, 3)
        self.unused = nn.Parameter(torch.tensor(1.0))

    def forward(self, X):
        return self.head(self.gru(X[..., None])[0][:, -1])


def make_partly_frozen_mlp():
    module = MLP(4, 3, (5,))
    module[0].requires_grad_(False)
    return module


def make_batch_norm_module():
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 3))


MODULES = {
    "mlp": lambda: MLP(4, 3, (6, 5)),
    "mlp without norm": lambda: MLP(4, 3, (6, 5), layer_norm=False),
    "partly frozen": make_partly_frozen_mlp,
    "batch norm": make_batch_norm_module,
    "recurrent": Recurrent,
}


@pytest.mark.parametrize("name", MODULES)
def test_squares_and_cosines_match_per_row_autograd(name, monkeypatch):
    monkeypatch.setattr(_row_gradients, "MAX_BLOCK_VALUES", 200)
    monkeypatch.setattr(_row_gradients, "MLP_BLOCK_ROWS", 4)
    rng = np.random.default_rng(0)
    network = ClassifierNetwork(
        {"module": MODULES[name](), "criterion": nn.CrossEntropyLoss}, rng, NeuralNet, (4,)
    )
    network.weights.copy_(torch.tensor(rng.normal(scale=0.5, size=len(network.weights))))
    rows = Rows(torch.tensor(rng.normal(size=(11, 4))).float(), torch.arange(11) % 3)
    with network.evaluating() as module:
        losses = [cross_entropy(module(x[None]), y[None]) for x, y in zip(*rows, strict=True)]
    expected = torch.stack([network.backward(loss).clone() for loss in losses])

    blocks = [compute_row_gradients(network, block) for block in split_rows(network, rows)]
    assert len(blocks) > 1
    torch.testing.assert_close(
        sum(block.sum_squares() for block in blocks), expected.square().sum(0)
    )
    others = compute_row_gradients(network, Rows(rows.X[:3], rows.y[:3]))
    torch.testing.assert_close(
        torch.cat([block.compute_cosines(others) for block in blocks]),
        normalize(expected) @ normalize(expected[:3]).T,
    )


def test_zero_gradient_has_zero_cosine():
    gradients = _row_gradients.RowGradients([(torch.tensor([[0.0, 0.0], [3.0, 4.0]]), None)])
    assert gradients.compute_cosines(gradients).tolist() == [[0, 0], [0, 1]]
