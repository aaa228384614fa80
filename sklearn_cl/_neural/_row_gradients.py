"""Per-sample gradients of the cross-entropy, computed in batches."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ._classifier_network import ClassifierNetwork
from ._outputs import to_logits
from ._rows import Rows

MAX_BLOCK_VALUES = 2**24  # gradient values computed at once, which bounds memory
MLP_BLOCK_ROWS = 1024  # rows in a block for the default network, whose gradients are factored


class RowGradients(NamedTuple):
    """Per-sample gradients in factored form, since a linear layer's is an outer product.

    Attributes
    ----------
    factors : list of (Tensor, Tensor or None)
        A pair for each parameter in turn. Row i has the gradient ``outer(left[i], right[i])``,
        or ``left[i]`` where there is no right factor.
    """

    factors: list[tuple[Tensor, Tensor | None]]

    def sum_squares(self, weight: Tensor | None = None) -> Tensor:
        """Return each parameter's squared gradient, summed over the rows with optional `weight`."""
        parts = []
        for left, right in self.factors:
            squares = left.square() if weight is None else left.square() * weight[:, None]
            parts.append(squares.sum(0) if right is None else squares.T @ right.square())
        return torch.cat([part.ravel() for part in parts])

    def compute_norms(self) -> Tensor:
        """Return the L2 norm of each row's gradient."""
        parts = [
            left.norm(dim=1) * (1 if right is None else right.norm(dim=1))
            for left, right in self.factors
        ]
        return torch.stack(parts).norm(dim=0)

    def compute_cosines(self, other: RowGradients) -> Tensor:
        """Return the pairwise cosine similarities with `other`; 0 where either gradient is zero."""
        products = [
            (left @ other_left.T)
            * (1 if right is None or other_right is None else right @ other_right.T)
            for (left, right), (other_left, other_right) in zip(
                self.factors, other.factors, strict=True
            )
        ]
        norm_products = torch.outer(self.compute_norms(), other.compute_norms())
        return (torch.stack(products).sum(0) / norm_products.clamp(min=1e-30)).clamp(-1, 1)


def compute_row_gradients(network: ClassifierNetwork, rows: Rows) -> RowGradients:
    """Return the rows' gradients, with dropout disabled and normalization statistics frozen."""
    if numpy_mlp := network.get_numpy_mlp():
        factors = numpy_mlp.compute_gradient_factors(rows.X.numpy(), rows.y.numpy())
        to_tensor = torch.from_numpy
        return RowGradients(
            [(to_tensor(a), None if b is None else to_tensor(b)) for a, b in factors]
        )
    with network.evaluating():
        gradients = _compute_with_vmap(network, rows) or _compute_with_loop(network, rows)
    return RowGradients([(part.reshape(len(part), -1), None) for part in gradients.values()])


def split_rows(network: ClassifierNetwork, rows: Rows) -> list[Rows]:
    """Split `rows` into blocks that bound the memory of their gradients."""
    n_rows = (
        MLP_BLOCK_ROWS if network.get_numpy_mlp() else MAX_BLOCK_VALUES // len(network.weights) + 1
    )
    return rows.split(n_rows)


def _compute_with_vmap(network: ClassifierNetwork, rows: Rows) -> dict[str, Tensor] | None:
    def compute_loss(weights: dict[str, Tensor], row: Tensor, label: Tensor) -> Tensor:
        output = torch.func.functional_call(network.module, weights, row[None])
        return cross_entropy(to_logits(output, network.output_type), label[None])

    if not network.can_call_module_directly:
        return None
    weights = {name: parameter.detach() for name, parameter in network.parameters.items()}
    try:
        return torch.vmap(torch.func.grad(compute_loss), in_dims=(None, 0, 0))(weights, *rows)
    except RuntimeError:  # vmap does not support recurrent layers or data-dependent branches
        return None


def _compute_with_loop(network: ClassifierNetwork, rows: Rows) -> dict[str, Tensor]:
    gradients = [
        network.backward(cross_entropy(network.logits(row[None]), label[None])).clone()
        for row, label in zip(*rows, strict=True)
    ]
    return network.split(torch.stack(gradients))
