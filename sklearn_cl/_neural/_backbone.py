"""Conversion of a learner's parameters, or a user's skorch net, to net constructor arguments."""

import inspect
from functools import cache
from typing import Any

import torch
from skorch import NeuralNet, NeuralNetBinaryClassifier
from skorch.callbacks import Callback
from skorch.dataset import ValidSplit
from torch import nn

from .._utils.validation import check_layer_sizes
from ._mlp import MLP

# Parameters of skorch's fit loop, which does not run, each with a hint for the error message.
_FIT_LOOP_PARAMS = {
    "max_epochs": "Set the learner's n_passes.",
    "batch_size": "Set the learner's batch_size.",
    "train_split": "A stream has no validation split; evaluate it with prequential.",
    "iterator_train": "The learner makes its own batches.",
    "iterator_valid": "The learner makes its own batches.",
    "dataset": "The learner makes its own batches.",
    "classes": "Pass classes to partial_fit.",
}
# Methods of a net that only skorch's own loops call.
_FIT_LOOP_METHODS = (
    *("fit", "partial_fit", "fit_loop", "run_single_epoch", "train_step", "validation_step"),
    *("get_dataset", "get_iterator", "get_split_datasets", "get_train_step_accumulator"),
    *("predict", "predict_proba", "forward", "forward_iter", "evaluation_step", "on_train_end"),
)


def get_default_net_params(
    hidden_layer_sizes: Any, learning_rate: float, device: str
) -> dict[str, Any]:
    """Return the skorch constructor arguments of the default network."""
    return {
        "module": MLP,
        "module__hidden_layer_sizes": check_layer_sizes(hidden_layer_sizes),
        "criterion": nn.CrossEntropyLoss,
        "optimizer": torch.optim.Adam,
        # Low decay rates, since the distribution changes at each step.
        "optimizer__betas": (0.5, 0.99),
        "optimizer__eps": 3e-3,  # large, so that near-zero gradients do not yield full-size steps
        "optimizer__fused": True,
        "lr": learning_rate,
        "device": device,
    }


def get_backbone_params(backbone: NeuralNet, batch_size: int, n_passes: int) -> dict[str, Any]:
    """Return the constructor arguments of `backbone`. Raise ValueError if any would be ignored."""
    if backbone.initialized_:
        raise ValueError(
            "backbone is already initialized, and its weights would be lost. Pass an unfitted "
            "net; to start from trained weights, build it on the trained module instance."
        )
    net_params = {
        "lr": backbone.lr,
        "device": str(backbone.device),
        **get_non_default_params(backbone),
    }
    allowed_values = {
        "max_epochs": (1, n_passes),
        "batch_size": (-1, batch_size),
        "train_split": (None, False),
    }
    for name in list(net_params):
        if name in _FIT_LOOP_PARAMS or name.startswith(("iterator_", "dataset_")):
            value = net_params.pop(name)
            if not any(_is_same_value(value, allowed) for allowed in allowed_values.get(name, ())):
                hint = _FIT_LOOP_PARAMS.get(name, _FIT_LOOP_PARAMS["dataset"])
                raise ValueError(f"backbone__{name} would have no effect. {hint}")
    for name in _FIT_LOOP_METHODS:
        if overrides_method(type(backbone), name):
            raise ValueError(
                f"The backbone's own {name} would never be called, as skorch's loops do not run. "
                "Override infer, get_loss, train_step_single or a method such as on_batch_end."
            )
    if backbone.optimizer is torch.optim.LBFGS:
        raise ValueError(
            "backbone__optimizer=LBFGS must evaluate the same rows repeatedly. "
            "Use another optimizer."
        )
    return net_params


def overrides_method(net_class: type, method: str) -> bool:
    """Return whether `net_class` overrides skorch's implementation of `method`."""
    return getattr(net_class, method).__module__ not in ("skorch.net", "skorch.classifier")


def get_non_default_params(net: NeuralNet) -> dict[str, Any]:
    """Return the parameters of `net` that differ from the defaults of its class."""
    net_class: type = type(net)
    defaults = _get_default_params(net_class)

    def is_default(name: str, value: Any) -> bool:
        default = defaults.get(name, inspect.Parameter.empty)
        if isinstance(value, ValidSplit) and isinstance(default, ValidSplit):
            return vars(value) == vars(default)
        return _is_same_value(value, default)

    return {
        name: value
        for name, value in vars(net).items()
        if not name.startswith("_") and not name.endswith("_") and not is_default(name, value)
    }


def get_nested_net_params(net: NeuralNet) -> dict[str, Any]:
    """Return `get_non_default_params` with tensors and callbacks expanded, for change detection."""
    params = {
        name: value.tolist() if isinstance(value, torch.Tensor) else value
        for name, value in get_non_default_params(net).items()
    }
    for index, entry in enumerate(net.callbacks if isinstance(net.callbacks, list) else []):
        name, callback = entry if isinstance(entry, tuple | list) else (index, entry)
        if isinstance(callback, Callback):
            params |= {f"callbacks__{name}__{k}": v for k, v in callback.get_params().items()}
    return params


def get_module_size_params(
    net_params: dict[str, Any], net_class: type, n_features: int
) -> dict[str, int]:
    """Return ``module__n_features`` and ``module__n_outputs``, if the module class accepts them."""
    if isinstance(net_params["module"], nn.Module):
        return {}
    module_parameters = inspect.signature(net_params["module"]).parameters
    if net_params.get("module__n_features", n_features) != n_features:
        raise ValueError(
            f"backbone__module__n_features is {net_params['module__n_features']}, but X has "
            f"{n_features} features. Omit it: the learner sets it."
        )
    criterion = net_params.get("criterion")
    class_weights = net_params.get("criterion__weight", getattr(criterion, "weight", None))
    n_outputs = 2 if class_weights is None else len(class_weights)
    if issubclass(net_class, NeuralNetBinaryClassifier):
        n_outputs = 1
    sizes = {"n_features": n_features, "n_outputs": net_params.get("module__n_outputs", n_outputs)}
    return {f"module__{name}": size for name, size in sizes.items() if name in module_parameters}


@cache
def _get_default_params(net_class: type) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for cls in reversed(net_class.__mro__):
        if issubclass(cls, NeuralNet):
            parameters = inspect.signature(cls).parameters
            defaults |= {name: parameter.default for name, parameter in parameters.items()}
    return defaults


def _is_same_value(value: Any, other: Any) -> bool:
    return value is other or (isinstance(value, int | float | str) and value == other)
