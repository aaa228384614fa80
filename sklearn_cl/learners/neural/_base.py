"""The base of the neural learners: batching, scaling, growing and predicting."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from skorch import NeuralNet
from skorch.history import History
from torch import Tensor

from ..._calibration.probabilities import UNSEEN_LOGIT, Calibration, compute_softmax
from ..._neural import MLP, ClassifierNetwork, Rows, StreamScaler, limit_threads, seed_torch
from ..._neural._backbone import (
    get_backbone_params,
    get_default_net_params,
    get_module_size_params,
    get_nested_net_params,
)
from ..._neural._outputs import are_output_indices, map_labels_to_outputs
from ..._utils.arrays import map_blocks
from ..._utils.interrupts import defer_interrupts
from ..._utils.labels import IncrementalLabelEncoder
from ..._utils.lifecycle import to_comparable
from ..._utils.params import POSITIVE, POSITIVE_COUNT, Interval, StrOptions, estimator
from ..._utils.state import declare_state
from ..._utils.validation import check_prediction_input
from .._batch import Batch
from .._stream import StreamClassifier

MAX_BLOCK_VALUES = 2**17  # input values in a block of rows that are predicted together


@declare_state("network_", "scaler_", "outputs_", "mean_weight_", "n_steps_", "n_batches_")
@estimator
class NeuralClassifier(StreamClassifier):
    """A network trained on a stream without forgetting mitigation: the base of each method.

    A method overrides :meth:`take_step`, or :meth:`learn_batch` for per-batch work.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=(128, 64)
        Layers of the default network.
    learning_rate : float, default=5e-3
        Adam's learning rate for the default network.
    device : str, default="cpu"
        Where the default network runs, such as "cuda".
    backbone : skorch.NeuralNet, optional
        Your own unfitted net, in place of the three parameters above. Its module may return
        logits, probabilities or their logarithms, alone or first in a tuple. Its outputs follow
        `classes_`; labels 0, 1, 2 and so on take the outputs with those indices. A net
        with class weights or a loss of your own is not calibrated, which would cancel them.
    batch_size : int, default=128
        Stream rows learned together.
    n_passes : int, default=1
        Passes over each batch.
    first_passes : int, default=16
        Passes over the first batch, which speed up initial training. Batch k gets
        ``first_passes // k``, until that is no more than `n_passes`. Replay learners also make
        up to half as many extra passes over a batch with an unusually high error rate. 1 turns both
        off.
    averaging : float, default=0.95
        The decay, per batch, of the moving average of the weights that predictions use.
        0 predicts with the latest weights.
    scaling : "log" or None, default="log"
        "log" compresses each column, then standardizes and whitens the columns by the rows
        received so far. Use None for images and for rows that are already scaled.

    Attributes
    ----------
    backbone_ : skorch.NeuralNet
        The live net. It takes scaled rows. Its output columns, and so its ``predict``, are output
        indices, not labels. The default network's are in order of the labels' first appearance.
    history_ : skorch.history.History
        The net's history, with an epoch for each batch of the stream. It keeps the latest 50, and
        150 spread over the rest. ``history_[:, "train_loss"]`` is the loss curve.
    outputs_ : ndarray of int
        The net's output for each label, with the labels in order of first appearance.
    network_ : ClassifierNetwork
        The same net with its weights and gradient as flat vectors, for use in subclasses.
    n_steps_ : int
        Optimizer steps taken.

    See Also
    --------
    StreamClassifier : The parameters `class_weight`, `benign_label` and `random_state`.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(500, centers=[[0, 0], [9, 9]], random_state=0)
    >>> NeuralClassifier(random_state=0).fit(X, y).score(X, y)
    1.0
    """

    hidden_layer_sizes: tuple[int, ...] = (128, 64)
    learning_rate: float = 5e-3
    device: str = "cpu"
    backbone: NeuralNet | None = None
    batch_size: int = 128
    n_passes: int = 1
    first_passes: int = 16
    averaging: float = 0.95
    scaling: str | None = "log"

    _parameter_constraints = {
        "hidden_layer_sizes": ["array-like", Integral],
        "learning_rate": [POSITIVE],
        "device": [str],
        "backbone": [NeuralNet, None],
        "batch_size": [POSITIVE_COUNT],
        "n_passes": [POSITIVE_COUNT],
        "first_passes": [POSITIVE_COUNT],
        "averaging": [Interval(Real, 0, 1, closed="left")],
        "scaling": [StrOptions({"log"}), None],
    }
    _mutable_params: ClassVar[tuple[str, ...]] = (
        "learning_rate",
        "device",
        "batch_size",
        "n_passes",
        "averaging",
        "backbone__lr",
        "backbone__device",
    )

    @property
    def backbone_(self) -> NeuralNet:
        return self.network_.net

    @property
    def history_(self) -> History:
        return self.backbone_.history

    def start(self) -> None:
        super().start()
        net_params = self._get_net_params()
        net_class = NeuralNet if self.backbone is None else type(self.backbone)
        net_params |= get_module_size_params(net_params, net_class, math.prod(self.row_shape_))
        self.network_ = ClassifierNetwork(net_params, self.rng_, net_class, self.row_shape_)
        self.network_.snapshots["average"] = self.network_.weights.clone()
        self.scaler_ = StreamScaler(self.row_shape_) if self.scaling else None
        self.outputs_ = np.empty(0, dtype=np.int64)
        self.mean_weight_: float | None = None  # until a row has a weight other than 1
        self.n_steps_ = 0
        self.n_batches_ = 0

    def learn_batch(self, batch: Batch) -> None:
        """Learn up to `batch_size` rows from the stream."""
        rows = self.as_rows(batch.X, batch.y, batch.weight)
        for _ in self._iter_passes():
            self.take_step(rows)

    def take_step(self, rows: Rows) -> None:
        """Update the weights once."""
        self.gradient(rows)
        self.apply_gradient()

    def loss(self, rows: Rows) -> Tensor:
        """Return the backbone's loss on some rows.

        An override need not multiply by ``rows.weight``: that is done to the gradient. It turns
        calibration off, which would cancel any class weights that it applies.
        """
        return self.network_.loss(rows)

    def gradient(self, rows: Rows) -> Tensor:
        """Set `network_.gradient` to that of :meth:`loss` on some rows, and return it."""
        network = self.network_
        if self._is_default_network() and network.get_numpy_mlp():
            return network.compute_gradient_numpy(
                rows, 0.0 if network.is_evaluating else self._get_subsampling_threshold()
            )
        if network.has_custom_step and not (network.is_evaluating or self._has_custom_loss()):
            return network.compute_gradient_by_custom_step(rows)
        with network.apply_sample_weights(rows):
            return network.backward(self.loss(rows))

    def apply_gradient(self) -> None:
        """Step the optimizer along `network_.gradient`."""
        self.network_.step()
        self.n_steps_ += 1

    def as_rows(self, X: np.ndarray, y: np.ndarray, weight: np.ndarray | None = None) -> Rows:
        """Scale rows from the stream or a buffer, and move them to the network's device.

        `y` holds label indices, as ``Batch.y`` does. The result's ``y`` holds output indices.
        """
        return self._to_device_rows(self._scale_rows(X), y, weight)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable label, or apply a binary backbone's ``threshold``."""
        probabilities, threshold = self.predict_proba(X), getattr(self.backbone, "threshold", None)
        if threshold is not None and len(self.classes_) == 2:
            return self.classes_[(probabilities[:, 1] > threshold).astype(int)]
        return self.classes_[probabilities.argmax(axis=1)]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return calibrated logits: for two classes, that of class 1 minus that of class 0."""
        logits = self._compute_logits(check_prediction_input(self, X))
        if (calibration := self._get_calibration()) is not None:
            logits = calibration.transform(logits)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def quick_attack_scores(self, X: ArrayLike) -> np.ndarray:
        """Return `attack_scores` faster for a few rows. Rounding depends on the row index."""
        rows, numpy_mlp = check_prediction_input(self, X), self.network_.get_numpy_mlp("average")
        if numpy_mlp is None or self._overrides_predict_proba:
            return self.attack_scores(X)
        with limit_threads(len(self.network_.weights)):
            logits = self._to_class_logits(
                numpy_mlp.compute_logits(self._scale_rows(rows, use_numpy=True))
            )
        return self._compute_attack_scores(compute_softmax(logits))

    def row_predictor(self) -> Callable[[np.ndarray], np.ndarray]:
        if not self.__sklearn_is_fitted__():  # checked first, since check_is_fitted is slow
            check_is_fitted(self)
        numpy_mlp, columns = (
            self.network_.get_numpy_mlp("average"),
            self._get_class_outputs().tolist(),
        )
        if numpy_mlp is None or len(self.row_shape_) > 1:
            return super().row_predictor()
        forward = numpy_mlp.make_row_function()
        calibration = self._get_calibration() or Calibration(1.0, np.zeros(len(columns)))
        to_probabilities = calibration.make_row_function()
        scale: Any = np.asarray if self.scaler_ is None else self.scaler_.transform

        def predict_row(row: np.ndarray) -> np.ndarray:
            outputs = forward(scale(row)).tolist()
            logits = [outputs[column] if column >= 0 else UNSEEN_LOGIT for column in columns]
            return to_probabilities(logits)

        return predict_row

    def _learn_rows(self, rows: Batch) -> None:
        with defer_interrupts() as allow_interrupt, self.network_.configure_training():
            for start in range(0, len(rows.X), self.batch_size):
                batch = rows.take(slice(start, start + self.batch_size))
                self._update_calibrator(batch, self._compute_label_logits)
                self.calibrator_.count_labels(batch.y, batch.weight)
                self._ensure_outputs(int(self.outputs_[batch.y].max()) + 1)
                if self.scaler_ is not None:
                    self.scaler_.update(batch.X)
                self._update_mean_weight(batch.weight)
                network = self.network_
                # Dropout in a custom module, or a callback, may use the global generator.
                uses_torch_rng = type(network.module) is not MLP or network.net.callbacks_
                with (
                    seed_torch(self.rng_, network.device) if uses_torch_rng else nullcontext(),
                    network.record_epoch(partial(self.as_rows, batch.X, batch.y)),
                ):
                    self.learn_batch(self._count_rows(batch))
                self._update_average()
                allow_interrupt()

    @property
    def _is_calibrated(self) -> bool:
        # Calibration would cancel any class weights that the user's own loss applies.
        return self.calibrate and not (self._has_custom_loss() or self.network_.has_custom_loss)

    def _compute_label_logits(self, X: np.ndarray) -> np.ndarray:
        """Return the averaged network's logits, with a column for each label index."""
        network = self.network_
        outputs = network.compute_snapshot_logits(
            network.to_tensor(self._scale_rows(X, use_numpy=True)), "average"
        )
        return outputs.numpy(force=True).take(self.outputs_, axis=1, mode="clip")

    def _iter_passes(self) -> Iterable[int]:
        """Return an iterable with one item for each pass over the current batch."""
        has_single_label = len(self.classes_) == 1 and not self._is_default_network()
        if has_single_label and not are_output_indices(self.classes_, self.network_.n_outputs):
            return ()  # until there is a second label, this one's output is unknown
        return range(max(self.n_passes, self.first_passes // (self.n_batches_ + 1)))

    def _get_subsampling_threshold(self) -> float:
        """Return the error below which the default network subsamples rows; 0 for never."""
        return 0.0

    def _has_custom_loss(self) -> bool:
        return type(self).loss is not NeuralClassifier.loss

    def _is_default_network(self) -> bool:
        return self.backbone is None and not self._has_custom_loss()

    def _update_mean_weight(self, weight: np.ndarray) -> None:
        """Update the stream's mean sample weight, by which all sample weights are normalized."""
        if self.mean_weight_ is not None or (weight != 1).any():
            n_previous = self.n_samples_seen_
            total = n_previous * (self.mean_weight_ or 1.0) + float(weight.sum(dtype=np.float64))
            self.mean_weight_ = total / (n_previous + len(weight))

    def _update_average(self) -> None:
        self.n_batches_ += 1
        # The decay is lower at first, so that the untrained weights leave the average quickly.
        decay = min(self.averaging, (self.n_batches_ - 1) / (self.n_batches_ + 9))
        self.network_.snapshots["average"].lerp_(self.network_.weights, 1 - decay)

    def _ensure_outputs(self, n_outputs: int) -> None:
        if n_outputs > self.network_.n_outputs:
            self.network_ = self.network_.rebuild_network(self.rng_, module__n_outputs=n_outputs)

    def _prepare_for_labels(self, labels: IncrementalLabelEncoder) -> None:
        network, n_labels = self.network_, len(labels.classes)
        if n_labels > network.n_outputs and not network.can_grow:
            raise ValueError(
                f"There are {n_labels} labels, but the backbone has {network.n_outputs} outputs. "
                "Give it more, or pass a module class that takes n_outputs. A binary net, or a "
                "criterion with class weights, cannot add outputs."
            )
        if self._is_default_network():
            # Its outputs are interchangeable, and this order makes training independent of the
            # labels' names.
            self.outputs_ = np.arange(len(labels.labels))
            return
        outputs = map_labels_to_outputs(list(labels.labels), labels.classes, network.n_outputs)
        old_outputs, new_outputs = self.outputs_.tolist(), outputs[: len(self.outputs_)].tolist()
        # A late label sorts before one that has been learned.
        if old_outputs != new_outputs and self.n_steps_:
            self._ensure_outputs(max(old_outputs + new_outputs) + 1)
            self.network_.move_outputs(old_outputs, new_outputs)
        self.outputs_ = outputs

    def _apply_mutable_params(self) -> None:
        net_params = self._get_net_params()
        self.network_ = self.network_.apply_params(lr=net_params["lr"], device=net_params["device"])

    def _get_net_params(self) -> dict[str, Any]:
        if self.backbone is None:
            return get_default_net_params(self.hidden_layer_sizes, self.learning_rate, self.device)
        for name in ("hidden_layer_sizes", "learning_rate", "device"):
            if to_comparable(getattr(self, name)) != to_comparable(getattr(type(self), name)):
                raise ValueError(
                    f"{name} is for the default network, and conflicts with backbone. "
                    "Set it on the backbone instead."
                )
        return get_backbone_params(self.backbone, self.batch_size, self.n_passes)

    def _get_nested_params(self, part: BaseEstimator) -> dict[str, Any]:
        if isinstance(part, NeuralNet):
            return get_nested_net_params(part)
        return super()._get_nested_params(part)

    def _scale_rows(self, X: np.ndarray, *, use_numpy: bool = False) -> np.ndarray:
        return X if self.scaler_ is None else self.scaler_.transform(X, use_numpy=use_numpy)

    def _to_device_rows(self, scaled: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> Rows:
        to_tensor = self.network_.to_tensor
        rows = Rows(to_tensor(scaled), to_tensor(self.outputs_.take(y)))
        if weight is not None and self.mean_weight_ is not None:
            rows.weight = to_tensor((weight / self.mean_weight_).astype(np.float32))
        return rows

    def _get_class_outputs(self) -> np.ndarray:
        """Return the output index of each of `classes_`, or -1 if it has no learned rows."""
        label_indices = self.labels_.get_class_indices()
        return np.where(label_indices < 0, -1, self.outputs_.take(label_indices, mode="clip"))

    def _compute_probabilities(self, X: np.ndarray) -> np.ndarray:
        return compute_softmax(self._compute_logits(X))

    def _compute_logits(self, X: np.ndarray) -> np.ndarray:
        size = max(MAX_BLOCK_VALUES // X[0].size // 64, 1) * 64
        with limit_threads(len(self.network_.weights)), torch.no_grad():
            return self._to_class_logits(map_blocks(self._compute_outputs, X, size))

    def _compute_outputs(self, X: np.ndarray) -> np.ndarray:
        """Run the torch module, since `NumpyMLP`'s rounding depends on a row's index in `X`."""
        network, n_rows = self.network_, len(X)
        if X.ndim == 2 and n_rows % 16:  # a partial block uses a kernel that rounds differently
            X = X.take(np.arange(n_rows + -n_rows % 16), axis=0, mode="clip")
        return network.logits(network.to_tensor(self._scale_rows(X)), "average").numpy(force=True)[
            :n_rows
        ]

    def _to_class_logits(self, outputs: np.ndarray) -> np.ndarray:
        """Return the network's outputs as one logit for each of `classes_`."""
        columns = self._get_class_outputs()
        # Column-major, because NumPy is slow to reduce along a short last axis.
        logits = outputs[:, columns].astype(float, order="F")
        logits[:, columns < 0] = UNSEEN_LOGIT
        return logits
