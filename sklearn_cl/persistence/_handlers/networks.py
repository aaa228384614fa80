"""Handlers for networks, which save none of skorch's or torch's private state."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..._neural import Network, seed_torch
from ..._neural._backbone import get_non_default_params
from .._container import MemoryBudget
from .default import Handler, deserialize_state, serialize_state

# Bytes reserved for the layer that owns each tensor, which bounds the number of tiny layers.
TENSOR_OVERHEAD_BYTES = 2**15
ALLOCATORS: set[Callable] = {torch.empty, torch.zeros, torch.ones, torch.randn, Tensor.new_zeros}
RNN_ARGUMENTS = (
    *("input_size", "hidden_size", "num_layers"),
    *("bias", "batch_first", "dropout", "bidirectional"),
)
USE_CLASS_HINT = "so pass the backbone's module as a class, not as an instance"


def get_handler(name: str, cls: type) -> Handler:
    if issubclass(cls, Network):
        return Handler(serialize_state, _deserialize_network)
    if issubclass(cls, NeuralNet):
        return Handler(_serialize_skorch_net, _deserialize_skorch_net)
    if issubclass(cls, nn.Module):
        if name.startswith("torch."):
            return Handler(_serialize_builtin_module, _deserialize_builtin_module)
        return Handler(_serialize_custom_module, _deserialize_custom_module)
    if cls in (Tensor, nn.Parameter):
        return Handler(_serialize_tensor, _deserialize_tensor)
    if cls is torch.device:
        return Handler(str, lambda cls, text, budget: cls(text))
    return Handler(serialize_state, deserialize_state)  # callbacks, whose state is their parameters


class _MemoryBudgetMode(TorchFunctionMode):
    """Reserves each tensor's bytes before allocation, since a small file can request any shape."""

    def __init__(self, budget: MemoryBudget) -> None:
        super().__init__()
        self.budget = budget

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in ALLOCATORS:
            self.budget.reserve(
                TENSOR_OVERHEAD_BYTES + func(*args, **kwargs | {"device": "meta"}).nbytes
            )
        return func(*args, **kwargs)


@contextmanager
def _limit_memory_and_seed(budget: MemoryBudget) -> Iterator[None]:
    with seed_torch(np.random.default_rng(0)), _MemoryBudgetMode(budget):
        yield


def _reject_compile_options(net_params: dict[str, Any]) -> None:
    if any("compile__" in name for name in net_params):
        raise ValueError("the backbone's compile__ options could name a program to run")


def _deserialize_network(cls: type, state: dict[str, Any], budget: MemoryBudget) -> Network:
    _reject_compile_options(state["recipe"])
    with _limit_memory_and_seed(budget):
        return deserialize_state(cls, state, budget)


def _serialize_skorch_net(net: NeuralNet) -> dict[str, Any]:
    if net.initialized_:
        raise ValueError("a skorch net is supported only as a learner's unfitted backbone")
    return get_non_default_params(net)


def _deserialize_skorch_net(
    cls: type, net_params: dict[str, Any], budget: MemoryBudget
) -> NeuralNet:
    _reject_compile_options(net_params)
    return cls(**net_params)


def _serialize_tensor(tensor: Tensor) -> dict[str, Any]:
    return {"values": tensor.numpy(force=True), "requires_grad": tensor.requires_grad}


def _deserialize_tensor(cls: type, state: dict[str, Any], budget: MemoryBudget) -> Tensor:
    tensor = torch.from_numpy(np.array(state["values"]))
    return (tensor if cls is Tensor else cls(tensor, False)).requires_grad_(state["requires_grad"])


def _serialize_builtin_module(layer: nn.Module) -> dict[str, Any]:
    """Serialize a built-in torch module by its constructor arguments, and verify they suffice."""
    parameters = inspect.signature(type(layer)).parameters
    arguments = {
        name: getattr(layer, name)
        for name in (RNN_ARGUMENTS if isinstance(layer, nn.RNNBase) else parameters)
        if name in vars(layer) or name == "bias"
    }
    if "bias" in arguments:
        arguments["bias"] = arguments["bias"] is not None and arguments["bias"] is not False
    with torch.device("meta"):
        reconstructed = type(layer)(**arguments)
    if _format_public_attributes(reconstructed) != _format_public_attributes(layer):
        raise ValueError(f"this {type(layer).__name__} cannot be reconstructed, {USE_CLASS_HINT}")
    return {"arguments": arguments, **_get_module_members(layer)}


def _format_public_attributes(layer: nn.Module) -> dict[str, str]:
    return {k: repr(v) for k, v in _get_custom_attributes(layer).items() if not k.startswith("_")}


def _deserialize_builtin_module(
    cls: type, state: dict[str, Any], budget: MemoryBudget
) -> nn.Module:
    with _limit_memory_and_seed(budget):
        return _register_module_members(cls(**state["arguments"]), state)


def _serialize_custom_module(module: nn.Module) -> dict[str, Any]:
    return {"attributes": _get_custom_attributes(module), **_get_module_members(module)}


def _deserialize_custom_module(cls: type, state: dict[str, Any], budget: MemoryBudget) -> nn.Module:
    module: nn.Module = object.__new__(cls)
    nn.Module.__init__(module)
    vars(module).update(state["attributes"])
    return _register_module_members(module, state)


def _get_custom_attributes(module: nn.Module) -> dict[str, Any]:
    base_attributes = vars(nn.Module())
    return {name: value for name, value in vars(module).items() if name not in base_attributes}


def _get_module_members(module: nn.Module) -> dict[str, Any]:
    if any(value for name, value in vars(module).items() if name.endswith("_hooks")):
        raise ValueError(f"this {type(module).__name__} has hooks, {USE_CLASS_HINT}")
    # The public iterators skip a member that is None or is registered twice.
    return {
        "training": module.training,
        "parameters": dict(module._parameters),
        "buffers": dict(module._buffers),
        "transient": sorted(module._non_persistent_buffers_set),
        "children": dict(module._modules),
    }


def _register_module_members(module: nn.Module, state: dict[str, Any]) -> nn.Module:
    module.training = state["training"]
    for name, parameter in state["parameters"].items():
        module.register_parameter(name, parameter)
    for name, buffer in state["buffers"].items():
        module.register_buffer(name, buffer, persistent=name not in state["transient"])
    for name, child in state["children"].items():
        module.add_module(name, child)
    return module
