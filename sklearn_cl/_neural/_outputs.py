"""The output types of a backbone's module, and the mapping from labels to outputs."""

from numbers import Real
from typing import Any, Literal

import numpy as np
import torch
from skorch import NeuralNet, NeuralNetBinaryClassifier
from torch import Tensor, nn

# Log-probabilities count as logits. The singular types are one value per row, for the second class.
OutputType = Literal["logits", "probabilities", "logit", "probability"]
BINARY_OUTPUT_TYPES = ("logit", "probability")


def get_primary_output(output: Any) -> Tensor:
    """Return the predictions: as in skorch, the first element if `output` is a tuple or list."""
    return output[0] if isinstance(output, tuple | list) else output


def infer_output_type(net: NeuralNet, output: Any, n_rows: int) -> OutputType:
    """Infer the output type of a net's module from its `output` for `n_rows` rows."""
    values = get_primary_output(output)
    shape = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
    if shape in ((n_rows,), (n_rows, 1)):
        if isinstance(net.criterion_, nn.BCELoss):
            return "probability"
        if not isinstance(net.criterion_, nn.NLLLoss | nn.CrossEntropyLoss):
            return "logit"
    elif isinstance(values, Tensor) and values.ndim == 2 and len(values) == n_rows:
        sums_to_one = torch.allclose(values.sum(dim=1), values.new_ones(n_rows), atol=1e-4)
        return "probabilities" if sums_to_one and values.min() >= 0 else "logits"
    raise ValueError(
        "The backbone's module must return a probability or one logit for each class, or one "
        f"value in a {NeuralNetBinaryClassifier.__name__}. For {n_rows} rows it returned {shape}."
    )


def to_logits(output: Any, output_type: OutputType) -> Tensor:
    """Return a module's output as one logit for each class."""
    values = get_primary_output(output)
    if output_type in BINARY_OUTPUT_TYPES:
        values = values.reshape(-1)
        first_class_values = (
            1 - values if output_type == "probability" else torch.zeros_like(values)
        )
        values = torch.stack([first_class_values, values], dim=1)
    if output_type in ("probabilities", "probability"):
        return values.clamp(min=torch.finfo(values.dtype).tiny).log()
    return values


def permute_outputs(
    order: list[int], output_type: OutputType, module: nn.Module, inputs: Any, output: Any
) -> Any:
    """Permute a module's outputs. With the first two arguments bound, this is a forward hook."""
    values = get_primary_output(output)
    if output_type in BINARY_OUTPUT_TYPES:
        values = 1 - values if output_type == "probability" else -values
    else:
        values = values[:, order]
    return values if isinstance(output, Tensor) else (values, *output[1:])


def are_output_indices(classes: np.ndarray, n_outputs: int) -> bool:
    """Return whether all `classes` are valid output indices, as skorch expects."""
    indices = range(max(n_outputs, len(classes)))
    return all(isinstance(label, Real) and label in indices for label in classes.tolist())


def map_labels_to_outputs(labels: list, classes: np.ndarray, n_outputs: int) -> np.ndarray:
    """Return each label's output index: the label itself if valid, else its index in `classes`."""
    if are_output_indices(classes, n_outputs):
        return np.array(labels, dtype=np.int64)
    return np.searchsorted(classes, labels)
