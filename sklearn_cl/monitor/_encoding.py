"""Encoding flows as model input: the encoded features, followed by the host context."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from .._utils.distances import LogScaler, find_nearest_neighbors
from .._utils.formatting import format_list
from .._utils.state import declare_state
from ..exceptions import ColumnMismatchWarning
from ..io import Flows
from ..preprocessing import MISSING_VALUE, FlowEncoder, HostContext, MissingColumn
from ._model_interface import MonitorModel

# Of the stored rows. A column that is missing more often is optional, and is not imputed.
MAX_MISSING_FRACTION = 0.02


@declare_state("encoder", "context")
class InputEncoder:
    """A fitted encoder, and the host context if the model uses one."""

    def __init__(self, encoder: FlowEncoder, context: HostContext | None) -> None:
        self.encoder = encoder
        self.context = context if context is not None and context.applies_ else None

    @property
    def context_names(self) -> list[str]:
        return [] if self.context is None else self.context.get_feature_names_out().tolist()

    @property
    def source_columns(self) -> np.ndarray:
        """For each encoded column, the index of its source in the features, then the context."""
        n_features = self.encoder.n_features_in_
        return np.r_[self.encoder.source_columns_, n_features + np.arange(len(self.context_names))]

    def make_empty_rows(self) -> np.ndarray:
        return np.empty((0, len(self.source_columns)), np.float32)

    def extract_context_counts(self, X: np.ndarray) -> pd.DataFrame:
        """Return the host context columns of encoded rows, as integers."""
        counts = X[:, len(self.encoder.source_columns_) :].round().astype(int)
        return pd.DataFrame(counts, columns=self.context_names)

    def select_features(self, flows: Flows) -> pd.DataFrame:
        """Return the columns of ``flows.X`` that the model uses, in the model's order."""
        names = self.encoder.columns_
        if missing_names := [name for name in names if name not in flows.X]:
            raise ValueError(
                f"{flows.source or 'Flows'}: it lacks {len(missing_names)} of the model's "
                f"{len(names)} features ({format_list(missing_names, 5)}). Pass files with the "
                "columns that the model was trained on."
            )
        if extra_names := flows.X.columns.drop(names).tolist():
            warnings.warn(
                f"The model does not use {format_list(extra_names)}.",
                ColumnMismatchWarning,
                stacklevel=2,
            )
        return flows.X[names]

    def encode_flows(
        self, flows: Flows, context_counts: pd.DataFrame | None, model: MonitorModel | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the encoded rows, and a mask of those with missing values.

        Missing values are imputed from the nearest row that `model` stores.
        """
        features, missing_columns, stored_rows = self.select_features(flows), {}, None
        if model is not None:
            stored_rows = np.concatenate([model.normal_rows_, model.attack_rows_["X"]])
            missing_columns = self._find_missing_columns(features, stored_rows)
        X = self.encoder.encode_rows(features, warn_on_text=False)
        missing_masks = {name: column.rows for name, column in missing_columns.items()}
        if context_counts is not None:
            X = np.concatenate([X, context_counts.to_numpy()], axis=1)
            has_no_context = np.isnan(X[:, -1])
            X[has_no_context, -context_counts.shape[1] :] = 1  # each count includes the flow itself
            if has_no_context.all():
                missing_masks |= dict.fromkeys(self.context_names, has_no_context)
        if missing_masks and stored_rows is not None:
            is_context_missing = len(missing_masks) > len(missing_columns)
            names = [*missing_columns, *(["times or addresses"] if is_context_missing else [])]
            warnings.warn(
                f"These flows lack values that the model uses: {format_list(names)}. They are "
                "scored on their other columns, so some attacks may be missed. Check the export.",
                ColumnMismatchWarning,
                stacklevel=2,
            )
            self._impute_missing_values(X, missing_masks, stored_rows)
        return X, np.any([np.zeros(len(X), dtype=bool), *missing_masks.values()], axis=0)

    def _find_missing_columns(
        self, features: pd.DataFrame, stored_rows: np.ndarray
    ) -> dict[Any, MissingColumn]:
        """Return the missing columns, except optional ones such as Zeek's duration in a scan."""
        missing_columns = {}
        for name, column in self.encoder.lost_columns(features).items():
            is_from_column = self.source_columns == self.encoder.columns_.index(name)
            numeric_values, *text_bits = stored_rows[:, is_from_column].T
            is_missing = (numeric_values == MISSING_VALUE) & ~np.any(text_bits, axis=0)
            if is_missing.sum() <= MAX_MISSING_FRACTION * len(stored_rows):
                missing_columns[name] = column
        return missing_columns

    def _impute_missing_values(
        self, X: np.ndarray, missing_masks: dict[Any, np.ndarray], stored_rows: np.ndarray
    ) -> None:
        """Fill `X` in place from the nearest stored row, measured on the complete columns."""
        names = [*self.encoder.columns_, *self.context_names]
        column_masks = {name: self.source_columns == names.index(name) for name in missing_masks}
        is_complete = ~np.any(list(column_masks.values()), axis=0)
        incomplete_rows = np.flatnonzero(np.any(list(missing_masks.values()), axis=0))
        if not (len(stored_rows) and is_complete.any()):
            return
        scale = LogScaler(stored_rows[:, is_complete]).transform
        _, neighbor_indices = find_nearest_neighbors(
            scale(X[incomplete_rows][:, is_complete]), scale(stored_rows[:, is_complete])
        )
        for name, row_mask in missing_masks.items():
            neighbors = stored_rows[neighbor_indices[row_mask[incomplete_rows], 0]]
            X[np.ix_(row_mask, column_masks[name])] = neighbors[:, column_masks[name]]


def rollback_context(
    context: HostContext, endpoints: pd.DataFrame, is_known: np.ndarray
) -> HostContext:
    """Return `context` as it was before the earliest known flow, so that none counts twice."""
    earliest_time = endpoints["time"][is_known].min() if "time" in endpoints else pd.NaT
    return context if pd.isna(earliest_time) else context.before(earliest_time.to_datetime64())
