"""The input batch of a network."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(eq=False)
class Rows:
    """Scaled rows on the network's device. They unpack as ``X, y``.

    Parameters
    ----------
    X : Tensor of float32
        The input of the module.
    y : Tensor of int64
        Each row's target, as an output index.
    weight : Tensor of float32, optional
        Each row's loss weight. None means 1 for all.

    Examples
    --------
    >>> X, y = Rows(torch.zeros(3, 4), torch.tensor([0, 1, 1])).take(slice(2))
    >>> y
    tensor([0, 1])
    """

    X: Tensor
    y: Tensor
    weight: Tensor | None = None

    _replace = replace  # as in a named tuple

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.X, self.y))

    def take(self, rows: slice | Tensor) -> Rows:
        """Return the rows that `rows` indexes, with their weights."""
        return Rows(self.X[rows], self.y[rows], None if self.weight is None else self.weight[rows])

    def split(self, size: int) -> list[Rows]:
        """Return the rows in parts of at most `size`."""
        return [self.take(slice(start, start + size)) for start in range(0, len(self.y), size)]


def concatenate_rows(first: Rows, second: Rows, first_loss_fraction: float | None = None) -> Rows:
    """Concatenate two sets of rows, and normalize their weights to a mean of 1.

    `first_loss_fraction` is the fraction of the loss from `first`; by default its fraction of rows.
    """
    X, y = torch.cat([first.X, second.X]), torch.cat([first.y, second.y])
    if first.weight is None and second.weight is None and first_loss_fraction is None:
        return Rows(X, y)
    weights = [
        X.new_ones(len(rows.y)) if rows.weight is None else rows.weight for rows in (first, second)
    ]
    if first_loss_fraction is not None:
        weights[0] = weights[0] * (first_loss_fraction / len(first.y))
        weights[1] = weights[1] * ((1 - first_loss_fraction) / len(second.y))
    weight = torch.cat(weights)
    return Rows(X, y, weight / weight.mean())


def copy_sample_weights(source: Rows, rows: Rows) -> Rows:
    """Return `rows` with the weights of identical rows in `source`, or 1 where there is none."""

    def get_row_keys(batch: Rows) -> list[tuple[bytes, int]]:
        values = (row.tobytes() for row in batch.X.numpy(force=True))
        return list(zip(values, batch.y.tolist(), strict=True))

    assert source.weight is not None
    weight_by_key = dict(zip(get_row_keys(source), source.weight.tolist(), strict=True))
    return Rows(
        rows.X,
        rows.y,
        source.weight.new_tensor([weight_by_key.get(key, 1.0) for key in get_row_keys(rows)]),
    )
