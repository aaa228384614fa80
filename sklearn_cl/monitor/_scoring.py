"""Scoring a stream of flows without changing the monitor's state."""

import warnings
from copy import copy

import numpy as np
import pandas as pd

from .._calibration.thresholds import is_alarm
from .._drift.domain_shift import has_unseen_hosts
from .._utils.formatting import format_list
from .._utils.labels import NEW_FAMILY
from ..alarms import JumpWatch, alarm_drivers
from ..exceptions import DriftWarning
from ..io import Flows, format_flow_ids
from ..preprocessing import HostContext
from ._chunks import get_endpoints, iter_chunks
from ._deduplication import DeduplicationIndex
from ._encoding import rollback_context
from ._state import MonitorState

MIN_DRIFT_TEST_FLOWS = 20  # a smaller chunk is not tested for feature drift
# Of a chunk's flows. More alarms of no known family than this trigger the test for feature drift.
MAX_NEW_FAMILY_FRACTION = 0.2


class StreamScorer:
    """Scores consecutive chunks with a `MonitorState`, updating its own copy of the host context.

    `previous_scorer` is the scorer of an earlier state, whose host context this one continues.
    """

    def __init__(
        self,
        state: MonitorState,
        false_alarm_rate: float,
        previous_scorer: StreamScorer | None = None,
    ) -> None:
        self._model, self._inputs = state.model, state.inputs
        self._threshold = state.model.threshold_at(false_alarm_rate)
        self._column_summary, self._review_records = state.column_summary, state.review_pool.flows
        self._context: HostContext | None = copy(state.inputs.context)
        # Needed only for the first chunk, and None after it.
        self._deduplication_index: DeduplicationIndex | None = state.deduplication_index
        self._rate_change_detector = JumpWatch(
            max(false_alarm_rate, min(state.model.lowest_rate_, 0.5)),
            state.model.alarm_share_at(false_alarm_rate),
        )
        self._drift_test_alarm_rate = max(5 * false_alarm_rate, 0.05)
        self._has_tested_drift = False
        if (
            previous_scorer is not None
            and previous_scorer._inputs.context_names == state.inputs.context_names
        ):
            self._context = previous_scorer._context
            self._deduplication_index = previous_scorer._deduplication_index

    def score(self, flows: Flows, *, explain: bool = False) -> pd.DataFrame:
        """Return the table of :meth:`Monitor.score` for the next flows of the stream."""
        tables = [self._score_chunk(chunk, explain) for chunk in iter_chunks(flows)]
        if not tables:
            X = self._inputs.make_empty_rows()
            return self.table(flows.fingerprints(), get_endpoints(flows), X)
        return pd.concat(tables, ignore_index=True)

    def observe(self, flows: Flows) -> None:
        """Add the next flows of the stream to the host context, without scoring them."""
        if self._context is not None:
            for chunk in iter_chunks(flows):
                self._context = self._align_context(self._context, chunk, get_endpoints(chunk))
                self._context.partial_fit(chunk)

    def encode(self, flows: Flows, endpoints: pd.DataFrame) -> np.ndarray:
        """Return the next flows of the stream as model input, and add them to the host context."""
        context_counts = None
        if self._context is not None:
            self._context = self._align_context(self._context, flows, endpoints)
            context_counts = self._context.update(endpoints)
        return self._inputs.encode_flows(flows, context_counts, self._model)[0]

    def table(self, keys: np.ndarray, endpoints: pd.DataFrame, X: np.ndarray) -> pd.DataFrame:
        """Return the ids, endpoints, scores, alarms and families of encoded flows."""
        score, alarm = np.zeros(len(X)), np.zeros(len(X), dtype=bool)
        family_names, family_codes = [""], np.zeros(len(X), dtype=np.intp)
        if len(X):
            scores = self._model.assess(X)
            score = scores.score
            alarm = is_alarm(score, self._threshold)
            if alarm.any():
                probability = scores.probability[alarm]
                families = self._model.likely_families(X[alarm], probability, NEW_FAMILY)
                codes, unique_families = pd.factorize(families)
                family_names, family_codes[alarm] = ["", *unique_families], codes + 1
        family = pd.array(family_names, dtype="str").take(family_codes)
        table = endpoints.assign(score=score, alarm=alarm, family=family)
        table.insert(0, "id", format_flow_ids(keys))
        return table

    def drivers(self, features: pd.DataFrame, X: np.ndarray) -> list[str]:
        """Return, for each flow, the features and context counts that raise its score the most."""
        features = features[self._inputs.encoder.columns_].reset_index(drop=True)
        values = pd.concat([features, self._inputs.extract_context_counts(X)], axis=1)
        model = self._model
        return alarm_drivers(
            model.attack_scores, X, model.normal_rows_, self._inputs.source_columns, values
        )

    def _score_chunk(self, flows: Flows, explain: bool) -> pd.DataFrame:
        endpoints = get_endpoints(flows)
        X = self.encode(flows, endpoints)
        table = self.table(flows.fingerprints(), endpoints, X)
        alarm = table["alarm"].to_numpy()
        if explain:
            table["drivers"] = ""
            table.loc[alarm, "drivers"] = self.drivers(flows.X[alarm], X[alarm])
        self._warn_on_drift(flows, table)
        return table

    def _align_context(
        self, context: HostContext, flows: Flows, endpoints: pd.DataFrame
    ) -> HostContext:
        """Return `context`, rolled back if the stream's first chunk contains learned flows."""
        if self._deduplication_index is None:
            return context
        is_known = self._deduplication_index.contains_flows(flows.fingerprints())
        context = rollback_context(context, endpoints, is_known)
        self._deduplication_index = None
        return context

    def _warn_on_drift(self, flows: Flows, table: pd.DataFrame) -> None:
        """Warn if the alarm rate has risen, and at most once if feature distributions differ."""
        if message := self._rate_change_detector.update(table["alarm"], flows.source):
            warnings.warn(message, DriftWarning, stacklevel=2)
        alarm_rate = table["alarm"].mean()
        if (
            self._has_tested_drift
            or len(table) < MIN_DRIFT_TEST_FLOWS
            or alarm_rate < self._drift_test_alarm_rate
        ):
            return
        has_many_novel_alarms = np.mean(table["family"] == NEW_FAMILY) > MAX_NEW_FAMILY_FRACTION
        if not (has_many_novel_alarms or has_unseen_hosts(table, self._review_records)):
            return
        self._has_tested_drift = True
        if drifted_columns := self._column_summary.moved(flows.X):
            changes = (f"{name} ({change})" for name, change in drifted_columns.items())
            warnings.warn(
                f"{flows.source or 'These flows'}: {alarm_rate:.0%} raise an alarm, and they "
                f"differ from the traffic that the model learned in {format_list(changes, 5)}. If "
                "this is another network and not an attack, learn its logs; they need no labels.",
                DriftWarning,
                stacklevel=2,
            )
