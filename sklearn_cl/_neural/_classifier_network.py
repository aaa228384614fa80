"""The network of a classifier: loss, logits, and the skorch callback events of each step."""

import copy
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from skorch import NeuralNetClassifier
from skorch.utils import TeeGenerator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from .._utils.state import declare_state
from ._backbone import overrides_method
from ._callbacks import get_callback_states, restore_callback_states, start_callbacks
from ._context import seed_torch
from ._mlp import MLP
from ._network import Network, check_finite_loss
from ._numpy_mlp import NumpyMLP
from ._outputs import (
    BINARY_OUTPUT_TYPES,
    OutputType,
    get_primary_output,
    infer_output_type,
    permute_outputs,
    to_logits,
)
from ._rows import Rows
from ._step_log import StepLog

N_PROBE_ROWS = 4  # random rows that are passed to the module to infer its output type


@declare_state("returns", "order", "history", "callbacks")
class ClassifierNetwork(Network):
    """A :class:`Network` for classification, which converts any output type to logits.

    Parameters
    ----------
    net_params, rng, net_class
        As for :class:`Network`.
    row_shape : tuple of int
        The shape of a row.

    Attributes
    ----------
    output_type : str
        What the module returns: "logits", "probabilities", or one "logit" or "probability".
    output_order : list of int
        The permutation of the module's outputs: output ``i`` is its original ``output_order[i]``.
    log : StepLog
        Keeps the net's history, and calls its callbacks.
    """

    _is_weighting = False
    _permutation_hook: Any = None  # the forward hook that applies `output_order`
    _get_incoming_rows: Callable[[], Rows] | None = None  # set during an epoch

    def __init__(
        self,
        net_params: dict[str, Any],
        rng: np.random.Generator,
        net_class: type,
        row_shape: tuple[int, ...],
    ) -> None:
        super().__init__(net_params, rng, net_class)
        try:
            with self.evaluating(), torch.no_grad(), seed_torch(rng):
                output = self.net.infer(torch.rand(N_PROBE_ROWS, *row_shape).to(self.device))
        except RuntimeError as error:
            raise ValueError(
                f"The backbone's module cannot take float32 rows of shape {row_shape} "
                f"({error}). Pass a module of this width, or a class that takes n_features."
            ) from error
        output_type = infer_output_type(self.net, output, N_PROBE_ROWS)
        logits = to_logits(output, output_type)
        _check_nonlinearity(self.net.predict_nonlinearity, get_primary_output(output), logits)
        self._configure_outputs(output_type, list(range(logits.shape[1])))

    @property
    def n_outputs(self) -> int:
        """The number of classes that the module has outputs for."""
        return len(self.output_order)

    @property
    def can_grow(self) -> bool:
        """Whether the network can be rebuilt with more outputs."""
        has_class_weights = getattr(self.net.criterion_, "weight", None) is not None
        is_fixed = self.output_type in BINARY_OUTPUT_TYPES or has_class_weights
        return "module__n_outputs" in self.recipe and not is_fixed

    @property
    def has_custom_loss(self) -> bool:
        """Whether the net weights its classes, or computes its loss in the user's own code."""
        criterion = self.net.criterion_
        is_weighted = any(getattr(criterion, n, None) is not None for n in ("weight", "pos_weight"))
        is_from_torch = type(criterion).__module__.startswith("torch.")
        return is_weighted or not is_from_torch or self._has_custom_get_loss or self.has_custom_step

    def move_outputs(self, old_indices: list[int], new_indices: list[int]) -> None:
        """Permute the outputs so that each of `old_indices` moves to its entry in `new_indices`."""
        sources = dict(zip(new_indices, old_indices, strict=True))
        other_indices = (index for index in range(self.n_outputs) if index not in old_indices)
        permutation = [
            sources[n] if n in sources else next(other_indices) for n in range(self.n_outputs)
        ]
        self._configure_outputs(
            self.output_type, [self.output_order[index] for index in permutation]
        )

    def logits(self, X: Tensor, snapshot: str | None = None) -> Tensor:
        """Return one logit for each class, from the live weights or from a snapshot."""
        with self._forward_lock:
            net = self.net if snapshot is None else self._get_snapshot_net(snapshot)
            output = net.module_(X) if self.can_call_module_directly else net.infer(X)
            return to_logits(output, self.output_type)

    def compute_snapshot_logits(self, X: Tensor, snapshot: str) -> Tensor:
        """Return a snapshot's `logits` without autograd, computed in NumPy if possible."""
        if numpy_mlp := self.get_numpy_mlp(snapshot):
            return torch.from_numpy(numpy_mlp.compute_logits(X.numpy()))
        with torch.no_grad():
            return self.logits(X, snapshot)

    def get_numpy_mlp(self, snapshot: str | None = None) -> NumpyMLP | None:
        """Return a `NumpyMLP` on the live weights or a snapshot, or None if it is unsupported."""
        if self._has_fast_path and snapshot not in self._numpy_mlps:
            weights = self.weights if snapshot is None else self.snapshots[snapshot]
            self._numpy_mlps[snapshot] = NumpyMLP(self._get_array_views(weights))
        return self._numpy_mlps.get(snapshot)

    def loss(self, rows: Rows) -> Tensor:
        """Return the net's loss on `rows`. ``rows.weight`` scales its gradient, not its value."""
        if self.has_custom_step and not self.is_evaluating:
            raise ValueError(
                "The backbone's train_step_single would have no effect, since this learner "
                "computes its own loss. Override get_loss instead."
            )
        batch = self._begin_step(rows)
        with self.apply_sample_weights(rows):
            output = self.net.infer(rows.X)
        loss = self.net.get_loss(
            self._to_criterion_input(output), batch[1], X=rows.X, training=not self.is_evaluating
        )
        self._record_results(loss=loss, y_pred=output)
        return loss

    def backward(self, loss: Tensor) -> Tensor:
        self._record_results(loss=loss)
        return super().backward(loss)

    def compute_gradient_numpy(self, rows: Rows, subsampling_threshold: float) -> Tensor:
        """Set `gradient` to that of the cross-entropy, computed in NumPy."""
        numpy_mlp = self.get_numpy_mlp()
        weight = None if rows.weight is None else rows.weight.numpy()
        assert numpy_mlp is not None
        self._begin_step(rows)
        X, y = rows.X.numpy(force=True), rows.y.numpy()
        loss, errors = numpy_mlp.set_gradient(
            self._gradient_arrays, X, y, weight, subsampling_threshold
        )
        check_finite_loss(loss)
        self._record_results(loss=np.float64(loss), errors=errors)
        return self.gradient

    def compute_gradient_by_custom_step(self, rows: Rows) -> Tensor:
        """Set `gradient` by calling the net's overridden ``train_step_single``."""
        batch = self._begin_step(rows)
        self._bind_parameter_views()
        self.gradient.zero_()
        with self.apply_sample_weights(rows):
            step = self.net.train_step_single(batch)
        check_finite_loss(step["loss"].item())
        self._bind_parameter_views()
        self._record_results(**step)
        return self.gradient

    @contextmanager
    def apply_sample_weights(self, rows: Rows) -> Iterator[None]:
        """Multiply each row's gradient by its weight, at the module's outputs.

        Unlike a weighted loss, this works with any criterion.
        """
        if rows.weight is None or self._is_weighting:
            yield
            return
        self._is_weighting = True
        try:
            with self.module.register_forward_hook(partial(_weight_output_gradients, rows.weight)):
                yield
        finally:
            self._is_weighting = False

    def step(self) -> None:
        """Take an optimizer step along `gradient`, record the loss, and notify the callbacks."""
        net, log = self.net, self.log
        # No step has begun if the learner called the module directly.
        if log.batch is None and self._get_incoming_rows is not None:
            self._begin_step(self._get_incoming_rows())
        if self._has_callbacks and log.batch is not None:
            if "y_pred" not in log.results:
                with self.evaluating(), torch.no_grad():
                    log.results["y_pred"] = net.infer(log.batch[0])
            self._bind_parameter_views()
            named_parameters = TeeGenerator(net.get_all_learnable_params())
            net.notify(
                "on_grad_computed",
                named_parameters=named_parameters,
                batch=log.batch,
                training=True,
            )
        super().step()
        log.end_step()
        if self._has_callbacks:
            self._bind_parameter_views()

    def count_errors(self, rows: Rows) -> int:
        """Count the rows with P(label) < 0.5, reusing the last step's predictions if possible."""
        n_rows, (batch, results) = len(rows.y), self.log.last_step
        batch_starts_with_rows = batch is not None and _has_prefix(batch[0], rows.X)
        if not (batch_starts_with_rows and results.keys() & {"errors", "y_pred"}):
            with self.evaluating(), torch.no_grad():
                results = {"y_pred": self.net.infer(rows.X)}
        if "errors" in results:
            return int(np.count_nonzero(results["errors"][:n_rows] > 0.5))
        logits = to_logits(results["y_pred"], self.output_type).detach()[:n_rows]
        return int((cross_entropy(logits, rows.y, reduction="none") > math.log(2)).sum())

    @contextmanager
    def record_epoch(self, get_incoming_rows: Callable[[], Rows]) -> Iterator[None]:
        """Record the steps on one stream batch as an epoch. Its rows are fetched lazily."""
        self.log.begin_epoch()
        if self._has_validation_callbacks:
            self._run_validation_step(get_incoming_rows())
        self._get_incoming_rows = get_incoming_rows
        try:
            yield
        finally:
            self._get_incoming_rows = None
        self.log.end_epoch()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {
            "returns": self.output_type,
            "order": self.output_order,
            "history": self.net.history.to_list(),
            "callbacks": get_callback_states(self.net, self.parameters),
        }

    def _build_net(
        self, net_params: dict[str, Any], rng: np.random.Generator, net_class: type
    ) -> None:
        super()._build_net(net_params, rng, net_class)
        net = self.net
        log = self.log = StepLog(net)
        with seed_torch(np.random.default_rng(0)):
            start_callbacks(net, lambda: log.n_epochs)
        self.has_custom_step = overrides_method(net_class, "train_step_single")
        module_names = dict(self.module.named_parameters()).keys()
        has_extra_parameters = not self.parameters.keys() <= module_names
        has_custom_infer = overrides_method(net_class, "infer")
        self.can_call_module_directly = not (has_extra_parameters or has_custom_infer)
        # A user's forward pass may write to its module, as recurrent layers and spectral_norm do.
        is_stateless = self.can_call_module_directly and type(self.module) is MLP
        self._forward_lock = nullcontext() if is_stateless else threading.RLock()
        self._has_custom_get_loss = overrides_method(net_class, "get_loss")
        has_custom_hooks = (
            overrides_method(net_class, hook) for hook in ("on_grad_computed", "on_batch_end")
        )
        self._has_callbacks = bool(net.callbacks_) or any(has_custom_hooks)
        self._has_validation_callbacks = any(
            not getattr(c, "on_train", True) for _, c in net.callbacks_
        )

    def _restore_state(self, state: dict[str, Any]) -> None:
        super()._restore_state(state)
        new_outputs = range(len(state["order"]), self.recipe.get("module__n_outputs", 0))
        self._configure_outputs(state["returns"], [*state["order"], *new_outputs])
        self.net.history.extend(copy.deepcopy(state["history"]))
        self.log.n_epochs = state["history"][-1]["epoch"] if state["history"] else 0
        has_same_lr = state["recipe"]["lr"] == self.recipe["lr"]
        restore_callback_states(
            self.net, self.parameters, state["callbacks"], restore_schedulers=has_same_lr
        )

    def _configure_outputs(self, output_type: OutputType, output_order: list[int]) -> None:
        """Configure the net, its criterion and its snapshot copies for an output type and order."""
        net, self.output_type, self.output_order = self.net, output_type, output_order
        criterion = net.criterion_
        if output_type == "logits" and type(criterion) is nn.NLLLoss:
            # On logits, cross-entropy is what skorch's default NLLLoss is on probabilities.
            param_names = ("weight", "ignore_index", "reduction")
            net.criterion_ = nn.CrossEntropyLoss(
                **{name: getattr(criterion, name) for name in param_names}
            )
        if output_type == "probabilities":
            net.predict_nonlinearity = None
        net.classes = np.arange(len(output_order))  # for scorers

        if self._permutation_hook is not None:
            self._permutation_hook.remove()
        is_identity_order = output_order == sorted(output_order)
        if not is_identity_order:
            self._permutation_hook = self.module.register_forward_hook(
                partial(permute_outputs, output_order, output_type)
            )
        self._snapshot_nets.clear()
        self._numpy_mlps: dict[str | None, NumpyMLP] = {}
        self._has_fast_path = (
            is_identity_order
            and output_type == "logits"
            and self.can_call_module_directly
            and NumpyMLP.can_run(self.module)
        )
        self._gradient_arrays = self._get_array_views(self.gradient) if self._has_fast_path else []

    def _get_array_views(self, vector: Tensor) -> list[np.ndarray]:
        return [view.numpy() for view in self.split(vector).values()]

    def _to_criterion_input(self, output: Any) -> Any:
        """Convert `output` for a torch criterion. A custom criterion or loss gets it unchanged."""
        criterion = self.net.criterion_
        if self._has_custom_get_loss or not type(criterion).__module__.startswith("torch."):
            return output
        skorch_takes_log = (
            isinstance(self.net, NeuralNetClassifier) and type(criterion) is nn.NLLLoss
        )
        takes_logits = isinstance(criterion, nn.NLLLoss | nn.CrossEntropyLoss)
        if takes_logits and not skorch_takes_log:
            return to_logits(output, self.output_type)
        values = get_primary_output(output)
        return values.reshape(-1) if self.output_type in BINARY_OUTPUT_TYPES else values

    def _to_skorch_batch(self, rows: Rows) -> tuple[Tensor, Tensor]:
        return rows.X, rows.y.float() if self.output_type in BINARY_OUTPUT_TYPES else rows.y

    def _begin_step(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return `rows` as a skorch batch, and notify the callbacks if a training step begins."""
        batch = self._to_skorch_batch(rows)
        if self._get_incoming_rows is not None and not self.is_evaluating:
            self.log.begin_step(batch)
        return batch

    def _record_results(self, **results: Any) -> None:
        if not self.is_evaluating:
            self.log.record_results(**results)

    def _run_validation_step(self, rows: Rows) -> None:
        """Record a validation step on `rows`, before they are learned."""
        self.log.begin_step(self._to_skorch_batch(rows), training=False)
        with self.evaluating(), torch.no_grad():
            self.log.record_results(self.loss(rows), y_pred=self.net.infer(rows.X))
        self.log.end_step(training=False)


def _has_prefix(X: Tensor, prefix: Tensor) -> bool:
    """Return whether `X` starts with `prefix`. NumPy is several times faster than `torch.equal`."""
    return np.array_equal(X.numpy(force=True)[: len(prefix)], prefix.numpy(force=True))


def _weight_output_gradients(weight: Tensor, module: nn.Module, inputs: Any, output: Any) -> Any:
    if isinstance(output, tuple):
        return tuple(_weight_output_gradients(weight, module, inputs, part) for part in output)
    if isinstance(output, Tensor) and output.requires_grad and output.shape[:1] == weight.shape:
        output = output.clone()  # otherwise an output that another derives from is weighted twice
        output.register_hook(weight.view(-1, *[1] * (output.ndim - 1)).mul)
    return output


def _check_nonlinearity(nonlinearity: Any, output: Tensor, logits: Tensor) -> None:
    if callable(nonlinearity):
        probabilities = nonlinearity(output)
        same_shape = probabilities.shape == logits.shape
        if not (same_shape and torch.allclose(probabilities, logits.softmax(dim=1), atol=1e-5)):
            raise ValueError(
                "backbone__predict_nonlinearity would have no effect. The learner takes the "
                "module's probabilities, or the softmax of its logits."
            )
