"""The default network in NumPy, which is faster because torch's overhead dominates its steps."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import saxpy, sdot, sscal
from torch import nn

from ._mlp import MLP

EPSILON = 1e-5  # added to the variance; the default eps of nn.LayerNorm
# Relative to the largest logit; smaller exponentials only slow the CPU down.
MIN_LOGIT = np.float32(-30)

# The gradient of a parameter for row i is outer(left[i], right[i]), or left[i] alone.
GradientFactors = tuple[np.ndarray, np.ndarray | None]


class Layer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    norm_weight: Any = None  # None if the layer has no LayerNorm
    norm_bias: Any = None


# The values that backpropagation needs for each row at a hidden layer: its inputs and, with
# LayerNorm, its normalized pre-activations and their inverse standard deviation.
ActivationCache = tuple[np.ndarray, Any, Any]


class ForwardOps(NamedTuple):
    """The operations of a forward pass that differ between a batch and a single row."""

    add: Callable  # in place, as is `scale`
    scale: Callable
    inverse_std: Callable  # of centered pre-activations


BATCH_OPS = ForwardOps(
    lambda vector, rows: np.add(rows, vector, out=rows),
    lambda factors, rows: np.multiply(rows, factors, out=rows),
    lambda values: (np.vecdot(values, values) / values.shape[1] + EPSILON)[:, None] ** -0.5,
)
# On a single row, a BLAS call takes a third of the time of a NumPy call.
ROW_OPS = ForwardOps(
    saxpy,
    sscal,
    lambda values: (sdot(values, values) / len(values) + EPSILON) ** -0.5,
)


class NumpyMLP:
    """An :class:`MLP` and the gradient of its cross-entropy, in NumPy.

    Parameters
    ----------
    weights : list of ndarray
        Views of the module's parameters, in order, which may be updated in place later.
    """

    def __init__(self, weights: list[np.ndarray]) -> None:
        has_layer_norm = len(weights) > 2 and weights[2].ndim == 1
        n_layer_arrays = 4 if has_layer_norm else 2
        starts = range(0, len(weights) - 2, n_layer_arrays)
        self.hidden_layers = [Layer(*weights[start : start + n_layer_arrays]) for start in starts]
        self.output_layer = Layer(*weights[-2:])

    @staticmethod
    def can_run(module: nn.Module) -> bool:
        """Return whether `module` is an unmodified, fully trainable `MLP` on the CPU."""
        if type(module) is not MLP:
            return False
        layer_types = [type(layer) for layer in module]
        block = (
            [nn.Linear, nn.LayerNorm, nn.ReLU]
            if nn.LayerNorm in layer_types
            else [nn.Linear, nn.ReLU]
        )
        parameters = list(module.parameters())
        return (
            layer_types == block * (len(layer_types) // len(block)) + [nn.Linear]
            and len(parameters) == 2 * (len(layer_types) - layer_types.count(nn.ReLU))
            and all(parameter.requires_grad and parameter.is_cpu for parameter in parameters)
        )

    def compute_logits(self, X: np.ndarray) -> np.ndarray:
        """Return the logits of `X`. Their rounding depends on each row's index in `X`."""
        return self._run_forward(self._get_centered_layers(), X.reshape(len(X), -1))[1].T

    def make_row_function(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from one flat row to its logits, valid until the weights change."""
        layers = self._get_centered_layers()
        return lambda row: self._run_forward(layers, row)[1]

    def set_gradient(
        self,
        gradients: list[np.ndarray],
        X: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray | None,
        subsampling_threshold: float,
    ) -> tuple[float, np.ndarray]:
        """Fill `gradients` with the gradient of the rows' weighted mean loss.

        Return their mean loss, and each row's error, which is 1 - P(label). Rows whose error is
        below `subsampling_threshold` are subsampled for backpropagation.
        """
        with np.errstate(over="ignore", invalid="ignore"):  # the caller checks the loss
            caches, grad_output, loss = self._compute_logit_gradients(X, y)
            errors = -grad_output.min(axis=0)
            if weight is not None:
                grad_output *= weight
            if subsampling_threshold:
                indices, grad_output = _subsample_rows(grad_output, subsampling_threshold)
                caches = [_take_cached_rows(cache_entry, indices) for cache_entry in caches]
            grad_output /= len(y)
            ones = np.ones(grad_output.shape[1], dtype=np.float32)
            for gradient, (left, right) in zip(
                reversed(gradients), self._iter_gradient_factors(caches, grad_output.T), strict=True
            ):
                np.dot(left.T, ones if right is None else right, out=gradient)
        return loss, errors

    def compute_gradient_factors(self, X: np.ndarray, y: np.ndarray) -> list[GradientFactors]:
        """Return the factors of each row's own gradient, for each parameter in order."""
        caches, grad_output, _ = self._compute_logit_gradients(X, y)
        return list(self._iter_gradient_factors(caches, grad_output.T))[::-1]

    def _get_centered_layers(self) -> list[Layer]:
        """Return the hidden layers, with LayerNorm's mean subtraction folded into the weights."""
        layers = []
        for weight, bias, norm_weight, norm_bias in self.hidden_layers:
            if norm_weight is not None:
                mean_vector = _get_mean_vector(len(bias))
                weight, bias = weight - mean_vector.dot(weight), bias - mean_vector.dot(bias)
            layers.append(Layer(weight.T, bias, norm_weight, norm_bias))
        return layers

    def _run_forward(
        self, layers: list[Layer], values: np.ndarray
    ) -> tuple[list[ActivationCache], np.ndarray]:
        """Return the activation caches and the logits, of shape (n_outputs,) or (n_outputs, n)."""
        add, scale, compute_inverse_std = ROW_OPS if values.ndim == 1 else BATCH_OPS
        caches = []
        for weight, bias, norm_weight, norm_bias in layers:
            inputs, values = values, add(bias, values.dot(weight))
            normalized = inverse_std = None
            if norm_weight is not None:
                inverse_std = compute_inverse_std(values)
                normalized = scale(inverse_std, values)
                values = add(norm_bias, normalized * norm_weight)
            np.maximum(values, _get_zero_vector(len(bias)), out=values)
            caches.append((inputs, normalized, inverse_std))
        caches.append((values, None, None))
        # Transposed, because NumPy is slow to reduce along a short last axis.
        logits = self.output_layer.weight.dot(values.T)
        return caches, add(self.output_layer.bias, logits.T).T

    def _compute_logit_gradients(
        self, X: np.ndarray, y: np.ndarray
    ) -> tuple[list[ActivationCache], np.ndarray, float]:
        """Return the caches, the logit gradients of shape (n_outputs, n), and the mean loss."""
        caches, logits = self._run_forward(self._get_centered_layers(), X.reshape(len(X), -1))
        logits -= logits.max(axis=0)
        grad_output = np.exp(np.maximum(logits, MIN_LOGIT))
        totals, label_entries = grad_output.sum(axis=0), (y, np.arange(len(y)))
        grad_output /= totals
        grad_output[label_entries] -= 1
        return caches, grad_output, float((np.log(totals) - logits[label_entries]).sum()) / len(y)

    def _iter_gradient_factors(
        self, caches: list[ActivationCache], grad_output: np.ndarray
    ) -> Iterator[GradientFactors]:
        """Yield the factors of each parameter's gradient, from the last parameter to the first."""
        next_layer, outputs = self.output_layer, caches[-1][0]
        yield from ((grad_output, None), (grad_output, outputs))
        for layer, cache_entry in zip(self.hidden_layers[::-1], caches[-2::-1], strict=True):
            inputs, normalized, inverse_std = cache_entry
            grad_output = grad_output.dot(next_layer.weight)
            grad_output *= outputs > 0
            if layer.norm_weight is not None:
                yield from ((grad_output, None), (grad_output * normalized, None))
                grad_output, width = grad_output * layer.norm_weight, len(layer.norm_weight)
                grad_output -= normalized * (np.vecdot(grad_output, normalized) / width)[:, None]
                grad_output -= grad_output.dot(_get_mean_vector(width))[:, None]
                grad_output *= inverse_std
            yield from ((grad_output, None), (grad_output, inputs))
            next_layer, outputs = layer, inputs


@cache
def _get_mean_vector(width: int) -> np.ndarray:
    """Return the vector whose dot product is the mean, which is faster than ``mean``."""
    return np.full(width, 1 / width, dtype=np.float32)


@cache
def _get_zero_vector(width: int) -> np.ndarray:
    """Return a row of zeros, against which ``maximum`` is twice as fast as against a scalar."""
    return np.zeros(width, dtype=np.float32)


def _subsample_rows(
    grad_output: np.ndarray, subsampling_threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows to backpropagate, and their importance-weighted gradients.

    Nine rows in ten are already classified correctly. Systematic sampling keeps each row with a
    probability proportional to its error, so the gradient remains unbiased.
    """
    probabilities = np.minimum(grad_output.min(axis=0) / -subsampling_threshold, 1)
    cumulative_counts = np.floor(probabilities.cumsum(dtype=np.float64) + 0.5)
    indices = np.flatnonzero(cumulative_counts > np.concatenate([[0], cumulative_counts[:-1]]))
    return indices, grad_output.take(indices, axis=1) / probabilities.take(indices)


def _take_cached_rows(cache_entry: ActivationCache, indices: np.ndarray) -> Any:
    return tuple(None if array is None else array.take(indices, axis=0) for array in cache_entry)
