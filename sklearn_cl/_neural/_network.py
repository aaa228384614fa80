"""A skorch net that is stepped directly, can grow, and is serialized as NumPy arrays."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import ParamMapper
from torch import Tensor, nn

from .._utils.state import declare_state
from ._context import is_device_available, limit_threads, seed_torch
from ._flat_adam import make_step_function
from ._mlp import MLP


@declare_state("recipe", "net_class", "module", "optimizer", "vectors", "snapshots")
class Network:
    """A live skorch net whose trainable weights are views of one vector.

    skorch builds the module, criterion and optimizer. Its fit loop is not used: it loads rows one
    by one, keeps a growing history and swallows Ctrl-C.

    Parameters
    ----------
    net_params : dict
        Arguments for the skorch net: ``module``, ``criterion``, ``lr``, ``module__x`` and so on.
        Loaded on a machine that lacks its ``device``, the network runs on the CPU.
    rng : Generator
        Seeds the initial weights.
    net_class : type, default=NeuralNet
        The skorch class to build.

    Attributes
    ----------
    net : NeuralNet
        The initialized net.
    weights, gradient : Tensor of shape (n_weights,)
        All trainable weights, the criterion's too, and their gradients. Change them in place.
    vectors : dict of Tensor, each of shape (..., n_weights)
        Per-weight values of a learner, such as importances. They are saved and moved with the
        network, and are zero for weights that are added when it grows.
    snapshots : dict of Tensor, each of shape (n_weights,)
        Like `vectors`, for copies of the weights: an added weight starts at its initial value.
    """

    is_evaluating: bool
    gradient: Tensor
    _modules: nn.ModuleList
    # Created at the first step, after any state is restored.
    _step_function: Callable[[], object] | None

    def __init__(
        self, net_params: dict[str, Any], rng: np.random.Generator, net_class: type = NeuralNet
    ) -> None:
        _check_device(net_params.get("device", "cpu"))
        self._build_net(net_params, rng, net_class)

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """Return views of a vector's last axis, shaped and named like the module's parameters."""
        segments = vector.split([p.numel() for p in self.parameters.values()], dim=-1)
        return {
            name: segment.view((*vector.shape[:-1], *parameter.shape))
            for (name, parameter), segment in zip(self.parameters.items(), segments, strict=True)
        }

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return an array as a tensor on the network's device, sharing memory where possible."""
        shareable = array.flags.c_contiguous and array.flags.writeable
        return torch.from_numpy(array if shareable else array.copy()).to(self.device)

    def backward(self, loss: Tensor) -> Tensor:
        """Set `gradient` to that of `loss`, and return it."""
        check_finite_loss(loss.item())
        self._bind_parameter_views()
        self.gradient.zero_()
        loss.backward()
        return self.gradient

    def step(self) -> None:
        """Take an optimizer step along `gradient`."""
        self._bind_parameter_views()
        if self._step_function is None:
            optimizer = self.net.optimizer_
            if self.recipe.get("callbacks"):  # they may freeze weights or wrap optimizer.step
                self._step_function = optimizer.step
            else:
                self._step_function = make_step_function(optimizer, self.weights, self.gradient)
        self._step_function()

    def get_learning_rates(self) -> float | Tensor:
        """Return the optimizer's current learning rate, for each weight if they differ."""
        groups = self.net.optimizer_.param_groups
        if len(groups) == 1:
            return float(groups[0]["lr"])
        rates = {parameter: float(group["lr"]) for group in groups for parameter in group["params"]}
        segments = [p.new_full([p.numel()], rates.get(p, 0.0)) for p in self.parameters.values()]
        return torch.cat(segments)

    def get_snapshot_module(self, snapshot: str) -> nn.Module:
        """Return the module in evaluation mode, running on the weights in a snapshot.

        The copy reflects in-place changes to the snapshot. It shares the module's normalization
        statistics and frozen weights, and never changes them.
        """
        return self._get_snapshot_net(snapshot).module_

    @contextmanager
    def evaluating(self) -> Iterator[nn.Module]:
        """Yield the module with dropout disabled and normalization statistics frozen."""
        # Switching modes is slow, and MLP and CrossEntropyLoss behave the same in both.
        modules = [
            module for module in self._modules if type(module) not in (MLP, nn.CrossEntropyLoss)
        ]
        training_modes = {layer: layer.training for module in modules for layer in module.modules()}
        rnn_dropouts = {
            layer: layer.dropout for layer in training_modes if isinstance(layer, nn.RNNBase)
        }
        was_evaluating, self.is_evaluating = self.is_evaluating, True
        try:
            for module in modules:
                module.eval()
            for rnn in rnn_dropouts:  # cuDNN backpropagates through these in training mode only
                rnn.training, rnn.dropout = True, 0.0
            yield self.module
        finally:
            self.is_evaluating = was_evaluating
            for rnn, dropout in rnn_dropouts.items():
                rnn.dropout = dropout
            for layer, training in training_modes.items():
                layer.training = training

    @contextmanager
    def configure_training(self) -> Iterator[None]:
        """Enable training mode and autograd, and limit the threads for a small network."""
        if not self.module.training:
            self._modules.train()
        with limit_threads(len(self.weights)), torch.enable_grad():
            yield

    def rebuild_network(self, rng: np.random.Generator, **changes: Any) -> Self:
        """Return a network built with `changes` to its parameters, and with this one's state."""
        network = object.__new__(type(self))
        network._build_net(self.recipe | changes, rng, self.net_class)
        network._restore_state(self.__getstate__())
        return network

    def apply_params(self, **params: Any) -> Self:
        """Return this network, rebuilt if any of `params`, such as lr or device, has changed."""
        changes = {name: value for name, value in params.items() if self.recipe[name] != value}
        if not changes:
            return self
        _check_device(changes.get("device", "cpu"))
        # The seed is irrelevant, since the saved weights replace all random ones.
        return self.rebuild_network(np.random.default_rng(0), **changes)

    def __getstate__(self) -> dict[str, Any]:
        moments = self.net.optimizer_.state
        return {
            "recipe": self.recipe,
            "net_class": self.net_class,
            "module": _to_arrays(_get_tensors(self.net)),
            "optimizer": {
                name: _to_arrays(moments[parameter])
                for name, parameter in self.parameters.items()
                if parameter in moments
            },
            "vectors": {key: _to_arrays(self.split(v)) for key, v in self.vectors.items()},
            "snapshots": {key: _to_arrays(self.split(v)) for key, v in self.snapshots.items()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._build_net(state["recipe"], np.random.default_rng(0), state["net_class"])
        self._restore_state(state)

    def _build_net(
        self, net_params: dict[str, Any], rng: np.random.Generator, net_class: type
    ) -> None:
        self.recipe, self.net_class = net_params, net_class
        self.vectors: dict[str, Tensor] = {}
        self.snapshots: dict[str, Tensor] = {}
        self.is_evaluating = False
        self._step_function = None
        self._snapshot_nets: dict[str, tuple[NeuralNet, list]] = {}
        # The deep copy prevents training a module instance of the caller in place.
        params = {"train_split": None, "verbose": 0, **copy.deepcopy(net_params)}
        if not is_device_available(params.get("device", "cpu")):
            params["device"] = "cpu"
        self.net = net_class(**params)
        with seed_torch(rng):
            self.net.initialize()
        self.module: nn.Module = self.net.module_
        self._modules = nn.ModuleList(_get_modules(self.net).values()).train()
        self.parameters = _get_trainable_parameters(self.net)
        self.weights = torch.cat([p.detach().reshape(-1) for p in self.parameters.values()])
        self.gradient = torch.zeros_like(self.weights)
        self.device = self.weights.device
        views = self.parameters, self.split(self.weights), self.split(self.gradient)
        self._views = list(zip(*(named.values() for named in views), strict=True))
        self._bind_parameter_views()

    def _bind_parameter_views(self) -> None:
        """Make the parameters and their gradients views of the flat vectors, keeping their values.

        ``zero_grad``, cuDNN's ``flatten_parameters`` and callbacks can all reallocate them.
        """
        for parameter, weight, gradient in self._views:
            if parameter.data_ptr() != weight.data_ptr():
                parameter.data = weight.copy_(parameter.detach())
            if not parameter.requires_grad:
                parameter.grad = None  # otherwise momentum and weight decay still update it
            elif parameter.grad is not gradient:
                parameter.grad = (
                    gradient if parameter.grad is None else gradient.copy_(parameter.grad)
                )

    def _get_snapshot_net(self, snapshot: str) -> NeuralNet:
        if snapshot not in self._snapshot_nets:
            modules, views = _get_modules(self.net), self.split(self.snapshots[snapshot])
            tensors = [
                t for module in modules.values() for t in (*module.buffers(), *module.parameters())
            ]
            memo: dict[int, Any] = {id(tensor): tensor for tensor in tensors}
            pairs = [(nn.Parameter(view, requires_grad=False), view) for view in views.values()]
            for live_parameter, (parameter, _) in zip(self.parameters.values(), pairs, strict=True):
                memo[id(live_parameter)] = parameter
            copies = {name: copy.deepcopy(module, memo).eval() for name, module in modules.items()}
            net: NeuralNet = object.__new__(self.net_class)
            vars(net).update(vars(self.net) | copies)
            self._snapshot_nets[snapshot] = net, pairs
        net, pairs = self._snapshot_nets[snapshot]
        if type(self.module) is not MLP:
            for parameter, view in pairs:  # see _bind_parameter_views
                if parameter.data_ptr() != view.data_ptr():
                    parameter.data = view
        return net

    def _restore_state(self, state: dict[str, Any]) -> None:
        for name, tensor in _get_tensors(self.net).items():
            if name in state["module"]:  # format 1 left out the criterion
                _copy_to_leading_slice(tensor, state["module"][name])
        for key, arrays in state["vectors"].items():
            name, parameter = next(iter(self.parameters.items()))
            leading_shape = arrays[name].shape[: arrays[name].ndim - parameter.ndim]
            zeros = self.weights.new_zeros(*leading_shape, len(self.weights))
            self.vectors[key] = self._fill_vector(zeros, arrays)
        for key, arrays in state["snapshots"].items():
            self.snapshots[key] = self._fill_vector(self.weights.clone(), arrays)

        optimizer = self.net.optimizer_
        for name, moments in state["optimizer"].items():
            parameter, saved_shape = self.parameters[name], state["module"][name].shape
            for key, value in moments.items():
                if isinstance(value, np.ndarray):
                    if value.shape == saved_shape and key != "step":
                        value = _copy_to_leading_slice(torch.zeros_like(parameter), value)
                    else:
                        value = torch.tensor(value)
                optimizer.state[parameter][key] = value
        optimizer.load_state_dict(optimizer.state_dict())  # moves each value to its device

    def _fill_vector(self, vector: Tensor, arrays: dict[str, np.ndarray]) -> Tensor:
        for name, view in self.split(vector).items():
            if name in arrays:
                _copy_to_leading_slice(view, arrays[name])
        return vector


def check_finite_loss(loss: float) -> None:
    """Raise ValueError if `loss` is NaN or infinite, before a step corrupts the weights."""
    if not math.isfinite(loss):
        raise ValueError(
            "The loss is no longer finite, so training stopped before this step. "
            "Lower the learning rate, or scale the columns."
        )


def _get_modules(net: NeuralNet) -> dict[str, nn.Module]:
    """Return a net's live modules and criteria by attribute name, with `module_` first."""
    modules = {
        name: value
        for name, value in vars(net).items()
        if name.endswith("_") and isinstance(value, nn.Module)
    }
    return {"module_": net.module_} | modules


def _check_device(device: str) -> None:
    if not is_device_available(device):
        raise ValueError(f"This machine has no device {device!r}. Use device='cpu'.")


def _get_prefixed_modules(net: NeuralNet) -> list[tuple[str, nn.Module]]:
    return [
        ("" if name == "module_" else name, module) for name, module in _get_modules(net).items()
    ]


def _get_trainable_parameters(net: NeuralNet) -> dict[str, nn.Parameter]:
    may_unfreeze = any(isinstance(callback, ParamMapper) for _, callback in net.callbacks_)
    names: dict[nn.Parameter, str] = {}
    for prefix, module in _get_prefixed_modules(net):
        for name, parameter in module.named_parameters(prefix):
            if parameter.requires_grad or may_unfreeze:
                names.setdefault(parameter, name)
    return {name: parameter for parameter, name in names.items()}


def _get_tensors(net: NeuralNet) -> dict[str, Tensor]:
    """Return all tensors of a net's modules, including those that ``state_dict`` omits.

    Those are tensor attributes and non-persistent buffers.
    """
    tensors = {}
    for prefix, module in _get_prefixed_modules(net):
        for path, layer in module.named_modules(prefix=prefix):
            attributes = vars(layer) | dict(layer.named_buffers(recurse=False))
            attributes |= dict(layer.named_parameters(recurse=False))
            for name, value in attributes.items():
                if isinstance(value, Tensor):
                    tensors[f"{path}.{name}".lstrip(".")] = value
    return tensors


def _to_arrays(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.numpy(force=True).copy() if isinstance(value, Tensor) else value
        for name, value in values.items()
    }


def _copy_to_leading_slice(target: Tensor, values: np.ndarray) -> Tensor:
    """Copy `values` into the leading slice of each axis of `target`, which may be larger."""
    target.detach()[tuple(slice(size) for size in values.shape)] = torch.tensor(values)
    return target
