"""The implementation of `Monitor.learn`: deduplicate, encode, score, check labels and store."""

import warnings
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from .._calibration.label_noise import count_contradicted_benign_labels, is_like_normal_traffic
from .._calibration.selection_bias import has_queried_labels
from .._calibration.thresholds import is_alarm
from .._drift.domain_shift import has_domain_shift
from .._utils.labels import BENIGN, NO_LABEL, UNLABELED
from .._utils.option_names import format_option
from .._utils.table import Table, is_duplicate, is_member
from ..alarms import AlarmRates
from ..exceptions import DriftWarning, LabelNoiseWarning
from ..io import ATTACK_NAME_PATTERN, Flows
from ._chunks import REFIT_INTERVAL, estimate_start_time, get_endpoints, split_by_refit_interval
from ._deduplication import find_false_duplicates
from ._encoding import rollback_context
from ._label_checks import normalize_labels, remove_labels
from ._labeling import apply_verdicts
from ._model_interface import MonitorModel
from ._pipeline_adapter import PrefixHashes
from ._reports import Learned
from ._review_pool import build_review_records
from ._state import MonitorState

# New labels on fewer known flows than this count as selected, and not as a sample of the stream.
MIN_UNBIASED_LABELS = 100


@dataclass
class EncodedChunk:
    """Flows, their endpoints, and a table of their keys, encoded rows and scores."""

    flows: Flows
    endpoints: pd.DataFrame
    rows: Table

    def take_rows(self, selection: np.ndarray) -> EncodedChunk:
        """Return the flows that a boolean mask or an index array selects."""
        if selection.dtype == bool and selection.all():
            return self
        return EncodedChunk(
            self.flows[selection], self.endpoints.iloc[selection], self.rows.take(selection)
        )


@dataclass
class RefitWindow:
    """About one day of traffic, and the model snapshot from before it, which scores all of it.

    A model that was refitted on the morning alone would score the afternoon as anomalous.
    """

    model: MonitorModel | None
    threshold: float | None
    start_time: pd.Timestamp
    has_new_samples: bool = False
    has_imputed_values: bool = False
    has_domain_shift: bool = False


class FlowIngester:
    """Updates a `MonitorState` in place with the chunks of one call to `Monitor.learn`.

    `previous_model` is the model from before the call, or None in the first call. `force` disables
    deduplication against earlier calls, and implies `trust_labels`.
    """

    def __init__(
        self,
        state: MonitorState,
        previous_model: MonitorModel | None,
        false_alarm_rate: float,
        *,
        force: bool,
        trust_labels: bool,
    ) -> None:
        self.state, self.false_alarm_rate = state, false_alarm_rate
        self.force, self.trust_labels = force, trust_labels or force
        self.reports_by_source: dict[str, Learned] = {}
        self.rejected_labels: set[str] = set()
        self.warned_sources: set[str] = set()
        self.prefix_hashes: PrefixHashes = {}
        self._begin_window(previous_model, pd.NaT)

    def ingest_chunks(self, chunks: Iterable[Flows]) -> Learned:
        """Learn all chunks, refit after each window, and return the report of the whole call."""
        families_before_call = families_before_source = set(self.state.family_counts)
        for chunk in chunks:
            for flows in split_by_refit_interval(normalize_labels(chunk)):
                if self._is_new_window(flows):
                    self._end_window()
                    self._begin_window(deepcopy(self.state.model), estimate_start_time(flows))
                if flows.source not in self.reports_by_source:
                    self.reports_by_source[flows.source] = Learned()
                    families_before_source = set(self.state.family_counts)
                self.report = self.reports_by_source[flows.source]
                if len(flows := self._drop_learned_prefix(flows)):
                    self._ingest_chunk(flows)
                self.report.new_families = self._count_new_families(families_before_source)
        if self.window.has_new_samples:
            self._end_window()
        total = sum(self.reports_by_source.values(), Learned())
        new_families = self._count_new_families(families_before_call)
        return replace(total, new_families=new_families, by_source=self.reports_by_source)

    def _ingest_chunk(self, flows: Flows) -> None:
        index, keys = self.state.deduplication_index, flows.fingerprints()
        is_indexed, is_repeated = index.contains_flows(keys), is_duplicate(keys)
        is_known = is_indexed | is_repeated
        is_new = ~is_repeated if self.force else ~is_known
        if flows.time is None:
            is_new |= find_false_duplicates(keys, is_known)
        has_new_label = self._find_new_labels(flows, keys)
        if not (is_new | has_new_label).any():
            self.report.n_known += len(flows)
            return

        endpoints = get_endpoints(flows)
        context_counts = self._update_host_context(endpoints, is_indexed, is_known)
        chunk = EncodedChunk(flows, endpoints, self._encode_and_score(flows, keys, context_counts))
        if rejected_labels := self._reject_benign_looking_labels(chunk):
            chunk.flows = flows = remove_labels(flows, rejected_labels)
            has_new_label = self._find_new_labels(flows, keys)

        is_late_label = has_new_label & ~is_new
        overrides_verdict = self.state.review_pool.flows.lookup_values(keys, "taught", False)
        if self.force and self.window.model is not None:
            overrides_verdict |= is_member(keys, self.window.model.doubted_keys_)
        self._apply_labels_as_verdicts(chunk, has_new_label & is_new & overrides_verdict)
        if is_new.any():
            self._learn_new_flows(chunk.take_rows(is_new))
        self._apply_labels_as_verdicts(chunk, is_late_label)

        index.record_flows(keys, ~is_known)
        if has_new_label.any():
            index.record_labels(keys, flows.family, has_new_label)
        self._update_counts(flows, is_new, is_late_label)

    def _learn_new_flows(self, chunk: EncodedChunk) -> None:
        flows, alarm = chunk.flows, chunk.rows["alarm"]
        has_label = flows.y != NO_LABEL
        if self.window.threshold is not None and not has_queried_labels(flows.y, alarm):
            y, family = flows.y[has_label], flows.family[has_label]
            self.report.rates += AlarmRates.count(alarm[has_label], y == 0, family)
            self._warn_on_mislabeled_attacks(chunk)

        self.window.has_imputed_values |= bool(chunk.rows["is_imputed"].any())
        if self._detect_domain_shift(chunk):
            alarm = np.zeros(len(flows), dtype=bool)
            self._store_rows(chunk)
        else:
            self._store_rows(chunk.take_rows(~self._find_excluded_imputed_rows(chunk)))
        self.state.column_summary.update(flows.X[np.where(has_label, flows.y == 0, ~alarm)])
        self._add_to_review_pool(chunk, alarm)

    def _update_host_context(
        self, endpoints: pd.DataFrame, is_indexed: np.ndarray, is_known: np.ndarray
    ) -> pd.DataFrame | None:
        """Add the new flows to the host context, and return the counts of all flows."""
        context = self.state.inputs.context
        if context is None:
            return None
        if not is_known.any():
            return context.update(endpoints)
        counts = rollback_context(context, endpoints, is_indexed).transform(endpoints)
        context.partial_fit(endpoints[~is_known])
        return counts

    def _encode_and_score(
        self, flows: Flows, keys: np.ndarray, context_counts: pd.DataFrame | None
    ) -> Table:
        model, threshold = self.window.model, self.window.threshold
        X, is_imputed = self.state.inputs.encode_flows(flows, context_counts, model)
        rows = Table(key=keys, X=X, is_imputed=is_imputed)
        if model is None or threshold is None:
            return rows.assign(probability=0.0, novelty=0.0, alarm=False)
        scores = model.assess(X)
        alarm = is_alarm(scores.score, threshold)
        return rows.assign(probability=scores.probability, novelty=scores.novelty, alarm=alarm)

    def _find_new_labels(self, flows: Flows, keys: np.ndarray) -> np.ndarray:
        """Return a mask of the flows whose label has not been learned for them."""
        has_label, records = flows.y != NO_LABEL, self.state.review_pool.flows
        if self.force or not has_label.any():
            return has_label
        is_new = ~self.state.deduplication_index.contains_labels(keys, flows.family)
        if flows.time is not None:  # without times, equal rows may be flows of different classes
            current_labels = records.lookup_values(keys, "verdict", UNLABELED)
            is_changed = (current_labels != UNLABELED) & (current_labels != flows.family)
            is_analyst_labeled = records.lookup_values(keys, "taught", False)
            is_new |= is_changed & ~is_analyst_labeled & ~is_duplicate(keys, keep=False)
        return has_label & is_new

    def _reject_benign_looking_labels(self, chunk: EncodedChunk) -> set[str]:
        """Return the call's new attack labels whose flows resemble normal traffic.

        Each such label causes one warning.
        """
        flows, model = chunk.flows, self.window.model
        if model is None or self.window.threshold is None or self.trust_labels:
            return set()
        attack_labels = set(pd.unique(flows.family[flows.y == 1]))
        n_other_flows = int(np.sum(flows.y != 1))
        for label in sorted(attack_labels - self.state.family_counts.keys() - self.rejected_labels):
            if ATTACK_NAME_PATTERN.search(label):
                continue
            rows = chunk.rows.take(flows.family == label)
            if is_like_normal_traffic(rows, model.normal_rows_, n_other_flows):
                self.rejected_labels.add(label)
                warnings.warn(
                    f"Is the new label {label!r} an attack? Its flows resemble normal traffic, so "
                    "they were learned as unlabelled. If it means benign, pass it as "
                    f"{format_option('benign=')} and learn them again. If it is an attack, learn "
                    f"them with {format_option('trust_labels=True')}.",
                    LabelNoiseWarning,
                    stacklevel=2,
                )
        return self.rejected_labels

    def _warn_on_mislabeled_attacks(self, chunk: EncodedChunk) -> None:
        """Warn, once for each source file, if it labels known attacks as benign."""
        flows, is_benign = chunk.flows, chunk.flows.y == 0
        benign_rows = chunk.rows.select("alarm", "probability").take(is_benign)
        n_attacks = count_contradicted_benign_labels(benign_rows)
        if n_attacks and flows.source not in self.warned_sources:
            self.warned_sources.add(flows.source)
            warnings.warn(
                f"{flows.source or 'These flows'}: {n_attacks:,} of {is_benign.sum():,} flows that "
                "are labelled benign match known attacks, which may no longer be detected. If "
                "the labels are wrong, learn the flows again with corrected labels.",
                LabelNoiseWarning,
                stacklevel=2,
            )

    def _apply_labels_as_verdicts(self, chunk: EncodedChunk, mask: np.ndarray) -> None:
        if mask.any():
            labeled_fraction = np.mean(chunk.flows.y != NO_LABEL)
            is_queried = bool(labeled_fraction < 0.5 or mask.sum() < MIN_UNBIASED_LABELS)
            apply_verdicts(self.state, self._build_records(chunk, mask), is_queried=is_queried)

    def _find_excluded_imputed_rows(self, chunk: EncodedChunk) -> np.ndarray:
        """Return a mask of the imputed rows that must not define normal traffic or a threshold."""
        is_excluded = chunk.rows["is_imputed"] & (chunk.flows.y != 1)
        # The columns may be missing permanently, in which case learning has to continue.
        if self.state.had_imputed_values:
            is_excluded &= chunk.rows["probability"] >= 0.5
        return is_excluded

    def _detect_domain_shift(self, chunk: EncodedChunk) -> bool:
        """Return whether the window is from another network, and notify the model when detected."""
        state, window = self.state, self.window
        if window.has_domain_shift:
            return True
        if window.model is None or chunk.rows["alarm"].mean() <= 3 * self.false_alarm_rate:
            return False
        feature_columns = slice(len(state.inputs.encoder.source_columns_))
        X = chunk.rows["X"][:, feature_columns]
        X_normal = window.model.normal_rows_[:, feature_columns]
        if has_domain_shift(chunk.endpoints, X, state.review_pool.flows, X_normal):
            window.has_domain_shift = True
            state.model.expect_other_traffic()
            warnings.warn(
                "These flows are between hosts that the model has never seen, so they were "
                "learned as the normal traffic of another network.",
                DriftWarning,
                stacklevel=2,
            )
        return window.has_domain_shift

    def _store_rows(self, chunk: EncodedChunk) -> None:
        flows, rows = chunk.flows, chunk.rows
        if len(rows):
            self.state.model.store(
                rows["X"],
                flows.y,
                classes=[0, 1],
                family=flows.family,
                keys=rows["key"],
                times=flows.time,
                assessment=(rows["probability"], rows["novelty"]),
            )

    def _add_to_review_pool(self, chunk: EncodedChunk, alarm: np.ndarray) -> None:
        candidates = chunk.rows.select("key").assign(verdict=chunk.flows.family, alarm=alarm)
        build_records = partial(self._build_records, chunk)
        self.state.review_pool.add_candidates(candidates, chunk.endpoints, build_records)

    def _build_records(self, chunk: EncodedChunk, selection: np.ndarray) -> Table:
        """Return the review records of the selected flows, with their labels as verdicts."""
        chunk, inputs = chunk.take_rows(selection), self.state.inputs
        records = build_review_records(chunk.rows, chunk.flows.X, chunk.endpoints, inputs)
        return records.assign(verdict=chunk.flows.family)

    def _update_counts(self, flows: Flows, is_new: np.ndarray, is_late_label: np.ndarray) -> None:
        report, family_counts = self.report, self.state.family_counts
        report.n_new += int(is_new.sum())
        report.n_unlabelled += int(np.sum(is_new & (flows.y == NO_LABEL)))
        report.n_late_labels += int(is_late_label.sum())
        report.n_known += int(np.sum(~is_new & ~is_late_label))
        for name, n_flows in pd.Series(flows.family[is_new]).value_counts().items():
            family_counts[str(name)] = family_counts.get(str(name), 0) + n_flows
        self.window.has_new_samples |= bool(is_new.any() or is_late_label.any())

    def _count_new_families(self, known_families: set[str]) -> dict[str, int]:
        """Return the flow count of each attack family that is not in `known_families`."""
        excluded = {*known_families, BENIGN, UNLABELED}
        return {name: n for name, n in self.state.family_counts.items() if name not in excluded}

    def _drop_learned_prefix(self, flows: Flows) -> Flows:
        """Drop the rows that a pipeline of release 0.1 learned before it became a monitor."""
        prefix_index, inputs = self.state.prefix_index, self.state.inputs
        if prefix_index is None or self.force:
            return flows
        X = inputs.encoder.transform(inputs.select_features(flows))
        is_known = prefix_index.match_prefix(flows, X, self.prefix_hashes)
        self.report.n_known += int(is_known.sum())
        return flows[~is_known]

    def _is_new_window(self, flows: Flows) -> bool:
        """Return whether `flows` start a refit window. Without times, each file is one window."""
        window, start_time = self.window, estimate_start_time(flows)
        if pd.isna(start_time):
            return window.has_new_samples and flows.source not in self.reports_by_source
        if pd.isna(window.start_time) or not window.has_new_samples:
            window.start_time = start_time
        return abs(start_time - window.start_time) >= REFIT_INTERVAL

    def _begin_window(self, model: MonitorModel | None, start_time: pd.Timestamp) -> None:
        threshold = None if model is None else model.threshold_at(self.false_alarm_rate)
        self.window = RefitWindow(model, threshold, start_time)

    def _end_window(self) -> None:
        self.state.model.refit()
        self.state.had_imputed_values = self.window.has_imputed_values
