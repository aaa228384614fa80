"""Holdout calibration, for a model that is trained in one step and has no prequential scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ._batch import Batch
from ._stream import StreamClassifier

HOLDOUT_FRACTION = 0.2  # of each family's rows, so a family of under five rows loses none


def calibrate_on_holdout(
    model: StreamClassifier,
    rows: Batch,
    train: Callable[[StreamClassifier, dict], object] = lambda model, samples: model.fit(**samples),
    **params: Any,
) -> None:
    """Calibrate `model` on each family's last rows, as scored by a clone trained on the others.

    The clone is discarded, so `model` itself loses no rows. The held-out rows are weighted to the
    label frequencies that ``model.calibrator_`` has counted. `params` are set on the clone, and
    `train` is called with it and the arguments of ``fit``.
    """
    calibrator = model.calibrator_
    ranks = pd.Series(rows.families).groupby(rows.families).cumcount(ascending=False).to_numpy()
    is_held_out = ranks + 1 <= HOLDOUT_FRACTION * np.bincount(rows.families)[rows.families]
    labels = np.unique(rows.y)
    has_every_label = len(labels) == len(calibrator.counts) > 1
    if not (model._is_calibrated and has_every_label and is_held_out.any()):
        return

    training, holdout = rows.take(~is_held_out), rows.take(is_held_out)
    holdout_model = clone(model).set_params(
        calibrate=False,
        random_state=0,
        # The clone's labels are indices, and `rows.weight` already includes a dict's weights.
        benign_label=model.labels_.labels.get(model.benign_label_),
        class_weight="balanced" if model.class_weight == "balanced" else None,
        **params,
    )
    samples = {"X": training.X, "y": training.y, "sample_weight": training.weight}
    train(holdout_model, samples | {"family": training.families.astype(str)})
    holdout_weights = np.bincount(holdout.y, holdout.weight)[holdout.y]
    factors = HOLDOUT_FRACTION * calibrator.total_weights[holdout.y] / holdout_weights
    logits = holdout_model._compute_logits(holdout.X)
    calibrator.update(logits, holdout.y, holdout.weight * factors, is_holdout=True)
