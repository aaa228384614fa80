"""torch's fused Adam step on the flat weight vector, instead of on each parameter."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.adam import adam

_ADAM_PARAMS = (
    "lr",
    "weight_decay",
    "eps",
    "amsgrad",
    "maximize",
    "decoupled_weight_decay",
    "fused",
)


def make_step_function(
    optimizer: torch.optim.Optimizer, weights: Tensor, gradient: Tensor
) -> Callable[[], object]:
    """Return the optimizer's step function; for fused Adam, one without per-parameter overhead.

    That overhead is a tenth of a small network's step. The optimizer's state becomes views of the
    flat moment vectors, so it can still be read and saved.
    """
    group, *other_groups = optimizer.param_groups
    if (
        type(optimizer) is not torch.optim.Adam
        or other_groups
        or not group["fused"]
        or group["amsgrad"]
    ):
        return optimizer.step
    if sum(parameter.numel() for parameter in group["params"]) != len(weights):
        return optimizer.step  # it also holds frozen weights
    step_count = weights.new_zeros(())
    moments = {"exp_avg": torch.zeros_like(weights), "exp_avg_sq": torch.zeros_like(weights)}
    for parameter in group["params"]:
        state, start = optimizer.state[parameter], parameter.storage_offset()
        state["step"] = step_count.copy_(state.get("step", step_count))
        for name, flat_moment in moments.items():
            view = flat_moment[start : start + parameter.numel()].view_as(parameter)
            state[name] = view.copy_(state.get(name, view))
    exp_avg, exp_avg_sq = moments.values()

    def take_step() -> None:
        beta1, beta2 = group["betas"]
        params = {name: group[name] for name in _ADAM_PARAMS} | {"beta1": beta1, "beta2": beta2}
        adam([weights], [gradient], [exp_avg], [exp_avg_sq], [], [step_count], **params)

    return take_step
