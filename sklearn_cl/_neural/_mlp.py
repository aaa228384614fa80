"""The default network."""

from collections.abc import Sequence

from torch import Tensor, nn


class MLP(nn.Sequential):
    """A ReLU network that returns logits.

    Parameters
    ----------
    n_features : int
        Number of values in a row.
    n_outputs : int
        Number of logits.
    hidden_layer_sizes : sequence of int, default=(128, 64)
        Width of each hidden layer.
    layer_norm : bool, default=True
        Normalize each hidden layer. Unlike batch normalization, this works on a single row.

    Examples
    --------
    >>> import torch
    >>> MLP(n_features=4, n_outputs=2)(torch.zeros(3, 4)).shape
    torch.Size([3, 2])
    """

    def __init__(
        self,
        n_features: int,
        n_outputs: int,
        hidden_layer_sizes: Sequence[int] = (128, 64),
        layer_norm: bool = True,
    ) -> None:
        super().__init__()
        for width in hidden_layer_sizes:
            self.append(nn.Linear(n_features, width))
            if layer_norm:
                self.append(nn.LayerNorm(width))
            self.append(nn.ReLU(inplace=True))
            n_features = width
        self.append(nn.Linear(n_features, n_outputs))

    def forward(self, X: Tensor) -> Tensor:
        return super().forward(X.flatten(1))
