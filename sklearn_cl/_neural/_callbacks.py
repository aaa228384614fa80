"""Validation, initialization and state serialization of skorch callbacks on a stream."""

from collections.abc import Callable
from typing import Any

import numpy as np
from skorch import NeuralNet
from skorch.callbacks import (
    BatchScoring,
    Callback,
    GradientNormClipping,
    LRScheduler,
    ParamMapper,
    PassthroughScoring,
)
from torch import nn

_DEFAULT_CALLBACK_NAMES = ("epoch_timer", "train_loss", "valid_loss", "valid_acc", "print_log")
_SUPPORTED_CALLBACKS = (
    BatchScoring,
    GradientNormClipping,
    LRScheduler,
    ParamMapper,
    PassthroughScoring,
)


def start_callbacks(net: NeuralNet, get_current_epoch: Callable[[], int]) -> None:
    """Remove skorch's default callbacks, reject unsupported ones, and call ``on_train_begin``."""
    net.callbacks_ = [entry for entry in net.callbacks_ if entry[0] not in _DEFAULT_CALLBACK_NAMES]
    for _, callback in net.callbacks_:
        _check_callback(callback)
        if isinstance(callback, ParamMapper) and "epoch" in getattr(callback.at, "keywords", {}):
            # skorch infers the epoch from len(history), which is bounded here.
            callback.at = lambda net, at=callback.at.keywords["epoch"]: get_current_epoch() == at
    net.notify("on_train_begin", X=None, y=None)


def get_callback_states(net: NeuralNet, parameters: dict[str, nn.Parameter]) -> dict[str, Any]:
    """Return the state of the callbacks, schedulers, parameter groups and frozen layers."""
    schedulers = _get_schedulers(net)
    return {
        "own": {name: _filter_serializable(vars(callback)) for name, callback in net.callbacks_},
        "schedulers": {
            name: _filter_serializable(vars(scheduler)) for name, scheduler in schedulers.items()
        },
        "groups": [
            _filter_serializable(group) for group in net.optimizer_.param_groups if net.callbacks_
        ],
        "frozen": [name for name, parameter in parameters.items() if not parameter.requires_grad],
    }


def restore_callback_states(
    net: NeuralNet,
    parameters: dict[str, nn.Parameter],
    states: dict[str, Any],
    *,
    restore_schedulers: bool,
) -> None:
    """Restore the result of `get_callback_states`.

    If `restore_schedulers` is False, the schedulers restart from the net's own learning rate.
    """
    for name, callback in net.callbacks_:
        vars(callback).update(states["own"].get(name, {}))
    for name, parameter in parameters.items():
        parameter.requires_grad_(name not in states["frozen"])
    if restore_schedulers:
        for name, scheduler in _get_schedulers(net).items():
            vars(scheduler).update(states["schedulers"][name])
        for group, group_state in zip(net.optimizer_.param_groups, states["groups"], strict=False):
            group.update(group_state)


def _check_callback(callback: Callback) -> None:
    cls = type(callback)
    base = next((base for base in cls.__mro__ if base.__module__.startswith("skorch.")), Callback)
    is_unsupported = base is not Callback and not issubclass(base, _SUPPORTED_CALLBACKS)
    if is_unsupported or cls.on_train_end is not Callback.on_train_end:
        raise ValueError(
            f"The backbone's callback {cls.__name__} cannot run: a stream has no end, and no "
            "passes over a whole dataset. Use callbacks that act on batches or gradients."
        )
    if isinstance(callback, LRScheduler) and callback.step_every != "batch":
        raise ValueError(
            "The backbone's LRScheduler steps by epochs, but a stream has no passes over a whole "
            "dataset. Set step_every='batch'."
        )


def _get_schedulers(net: NeuralNet) -> dict[str, Any]:
    return {
        name: callback.lr_scheduler_
        for name, callback in net.callbacks_
        if isinstance(callback, LRScheduler)
    }


def _filter_serializable(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if _is_serializable(value)}


def _is_serializable(value: Any) -> bool:
    if type(value) is dict:
        return _is_serializable(list(value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_serializable, value))
    return value is None or isinstance(value, int | float | str | np.number | np.ndarray)
