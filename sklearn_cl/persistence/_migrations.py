"""The version of the file format, and the migrations from older versions.

When the saved state of a class changes, increment `VERSION`, and add a function to `MIGRATIONS`
under the version that it upgrades from and the current ``__name__`` of the class. The function
mutates the state in place. It also runs for subclasses, including user-defined ones, base classes
first. The objects nested in the state have already been migrated and built.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._calibration.probabilities import ProbabilityCalibrator
from .._utils.scaling import Compressor
from .._utils.table import Table
from ._registry import FIRST_PARTY_PREFIX, find_class

VERSION = 3
# Each removed class, and the last format version that had it. An instance loads as its state dict,
# which the migration of the containing object converts.
REMOVED_CLASSES = {"Grove": 1, "PlainTree": 1, "ScaledRows": 1}

State = dict[str, Any]


def is_removed_class(name: str, version: int) -> bool:
    """Return whether `name`, in a file of `version`, refers to a class that has been removed."""
    return version <= REMOVED_CLASSES.get(name.removeprefix(FIRST_PARTY_PREFIX), 0)


def migrate_state(cls: type, state: State, version: int) -> None:
    """Upgrade the state of a `cls` instance from format `version` to `VERSION`, in place."""
    base_names = [
        base.__name__
        for base in reversed(cls.__mro__)
        if base.__module__.startswith(FIRST_PARTY_PREFIX)
    ]
    for source_version in range(version, VERSION):
        for base_name in base_names:
            if base_name in MIGRATIONS[source_version]:
                MIGRATIONS[source_version][base_name](state)


def update_param_snapshot(value: Any, version: int) -> None:
    """Add parameters newer than the file to `settings_`, so they are not reported as changed."""
    if version < VERSION and hasattr(value, "_get_param_snapshot") and hasattr(value, "settings_"):
        value.settings_ = value._get_param_snapshot() | value.settings_


def _migrate_benign_window(state: State) -> None:
    state["attack_scores"] = np.empty(0)  # flags no label error, so the threshold is unchanged


def _migrate_detector(state: State) -> None:
    if "buffer_" in state:
        state["n_samples_seen_"] = state["buffer_"].policy.n_rows_
        state["n_suspects_"] = state["n_strange_rows_"] = 0


def _migrate_ecbrs(state: State) -> None:
    if seen_counts := state.get("n_seen_"):
        state["busiest_low_"] = len(state["slots_"][seen_counts.index(max(seen_counts))])


def _migrate_forest(state: State) -> None:
    """Convert format 1's trees, which were stored oldest first and weighted by their losses."""
    from ..buffers import DriftAudit

    Ensemble, Tree = (find_class(FIRST_PARTY_PREFIX + name) for name in ("Ensemble", "Tree"))
    if (old_forest := state.pop("grove_", None)) is None:
        return
    weights = np.exp(-0.5 * (old_forest["losses"] - old_forest["losses"].min()))
    for tree in old_forest["trees"]:  # these are built here, so `migrate_state` never sees them
        _convert_thresholds(tree)
    trees = [
        Tree(**tree | {"votes": tree["votes"] * weight})
        for tree, weight in zip(old_forest["trees"], weights, strict=True)
    ]
    del state["errors_"]
    state |= {"ensemble_": Ensemble(trees[::-1]), "audit_": DriftAudit(state["rng_"])}


def _migrate_neural_classifier(state: State) -> None:
    from .._neural import ClassifierNetwork  # it imports torch

    if "network_" not in state:
        return
    # Format 1 treated every output as a logit, and assigned outputs to labels in order of arrival.
    new_state = {
        "returns": "logits",
        "order": list(range(state.pop("n_outputs_"))),
        "history": [],
        "callbacks": {"own": {}, "schedulers": {}, "groups": [], "frozen": []},
    }
    network = object.__new__(ClassifierNetwork)
    network.__setstate__(state["network_"].__getstate__() | new_state)
    outputs = np.arange(len(state["labels_"].labels))
    state |= {"network_": network, "outputs_": outputs, "mean_weight_": None}


def _migrate_replay_classifier(state: State) -> None:
    from ..buffers import DriftAudit

    if state.pop("scaled_", None) is not None:  # the buffer now caches scaled rows on demand
        state |= {"scaled_at_": 0, "usual_error_": 0.0, "audit_": DriftAudit(random_state=0)}


def _migrate_flow_encoder(state: State) -> None:
    if "is_text_" in state:
        state["names"], state["vocabulary"] = state.pop("_names"), 1
        # The filled fractions were not recorded. Only a text column can have been empty.
        state["filled_share_"] = np.where(state["is_text_"], 0.0, 0.5)


def _migrate_river_adapter(state: State) -> None:
    from ..compat import make_feature_mapping  # imported lazily: only these files need river

    model = state["estimator_"]
    features = make_feature_mapping(model)

    def read_row(row: dict | np.ndarray) -> tuple:
        if isinstance(row, dict):
            return features.read(row)
        return features.read(_decode_row(model[0], row)) if features.takes_text else (row, {})

    state["fitted"] = state.pop("_columns") is not None
    state["batch_size"] = state.pop("_batch_size")
    state["features"] = features
    state["history"] = find_class(f"{FIRST_PARTY_PREFIX}RiverHistory")()
    state["pending"] = [
        (read_row(row), (y, family, 1.0)) for row, y, family in state.pop("_pending")
    ]
    if "_earlier" in state:
        # Format 1 stored the label 0 for a detector's unlabeled rows.
        state["pending"] = [(row, (y or -1, None, 1.0)) for row, (y, _, _) in state["pending"]]
        state["n_earlier"] = state.pop("_n_earlier")
        state["earlier"] = [read_row(row) for row in state.pop("_earlier")]
    else:
        state["labels"] = state.pop("_labels")
        del state["_takes_family"]


def _decode_row(encoder: Any, row: np.ndarray) -> dict:
    """Return fields that `encoder` maps to `row`. Format 1 stored pending rows encoded."""
    from ..preprocessing import CODE_PREFIX

    fields = {}
    for column_index, key in enumerate(encoder.columns_):
        number, *bits = row[encoder.source_columns_ == column_index].tolist()
        code = sum(2**bit_index for bit_index, bit in enumerate(bits) if bit)
        fields[key] = f"{CODE_PREFIX}{code}" if code else number
    return fields


def _make_fixed_compressor(shape: tuple[int, ...]) -> Compressor:
    """Return sign(x) log(1 + |x|), which formats 1 and 2 applied to every column."""
    return Compressor(np.zeros(shape, np.float32), np.ones(shape, np.float32))


def _add_stream_compressor(state: State) -> None:
    state.update(compressor=_make_fixed_compressor(state["bias"].shape), warmup_rows=None)


def _convert_thresholds(state: State) -> None:
    """Replace each compressed threshold by the largest raw float32 value that does not exceed it.

    The inverse function would be off by rounding, so this bisects over the float32 bit patterns.
    """

    def decode_floats(ordinals: np.ndarray) -> np.ndarray:
        return np.copysign(np.abs(ordinals).astype(np.int32).view(np.float32), ordinals, dtype="f4")

    threshold = state["threshold"]
    compressor = _make_fixed_compressor(())
    high = np.full(threshold.shape, np.float32(np.inf).view(np.int32), dtype=np.int64)
    low = -high
    for _ in range(32):
        middle = (low + high) // 2
        goes_left = compressor.transform(decode_floats(middle)) <= threshold
        low, high = np.where(goes_left, middle, low), np.where(goes_left, high, middle)
    state["threshold"] = decode_floats(low).astype(np.float64)


def _add_calibrator(state: State) -> None:
    """Add an unfitted calibrator, which is the identity until the model learns more rows."""
    if "labels_" in state:
        state["calibrator_"] = ProbabilityCalibrator()
        state["calibrator_"].set_label_counts(np.array(state["labels_"].counts, dtype=np.int64))


def _initialize_review_pool(state: State) -> None:
    """Replace the None that format 2 stored for a review pool that had never received a flow."""
    if "recent_" in state and (pool := state["recent_"]).flows is None:
        pool.flows = type(pool)(state["inputs_"]).flows


MIGRATIONS: dict[int, dict[str, Callable[[State], None]]] = {
    1: {
        "Adapter": _migrate_river_adapter,
        "BaseReplayClassifier": _migrate_replay_classifier,
        "BenignWindow": _migrate_benign_window,
        "BufferedForestClassifier": _migrate_forest,
        "Detector": _migrate_detector,
        "DevNet": lambda state: state.update(n_outputs=1),
        "ECBRS": _migrate_ecbrs,
        "FlowEncoder": _migrate_flow_encoder,
        "MIRClassifier": lambda state: state.pop("_holds_stream_gradient", None),
        "NeuralClassifier": _migrate_neural_classifier,
        "OmniAnomaly": lambda state: state.update(patience=None),
    },
    2: {
        "BenignWindow": lambda state: state.setdefault("attacks", Table()),
        "Buffer": lambda state: state.setdefault("_extras", {}),
        "DriftAudit": lambda state: state.update(eviction_counts={}),
        "LogScaler": lambda state: state.update(
            compressor=_make_fixed_compressor(state["mean"].shape)
        ),
        "Monitor": _initialize_review_pool,
        "RangeScaler": lambda state: state.update(
            compressor=_make_fixed_compressor(state["low"].shape)
        ),
        "StreamClassifier": _add_calibrator,
        "StreamScaler": _add_stream_compressor,
        "Tree": _convert_thresholds,
    },
}
