"""The implementation of `Monitor.teach`: resolve ids to flows, and apply their verdicts."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._utils.formatting import format_list
from .._utils.labels import BENIGN, NO_LABEL, UNLABELED
from .._utils.option_names import format_option
from .._utils.table import Table, find_indices
from ..alarms import covered_by, is_incident_id
from ..io import Flows, parse_flow_id, read_verdict
from ._chunks import get_endpoints, iter_chunks
from ._reports import Taught
from ._review_pool import build_review_records, extract_endpoints
from ._scoring import StreamScorer
from ._state import MonitorState

MAX_FLOWS_PER_INCIDENT = 100  # bounds the number of labels that one verdict on an incident adds


def resolve_verdicts(
    state: MonitorState,
    false_alarm_rate: float,
    verdicts: Mapping[str, Any],
    flows: Flows | Iterable[Flows] | None,
) -> Table:
    """Return the review records of the flows that `verdicts` identifies, with their `verdict`.

    Ids are looked up in the review pool, then in `flows`. The verdict on a flow takes precedence
    over the verdict on its incident.
    """
    family_by_id = {
        str(id_).strip(): _parse_verdict(verdict, state.family_counts)
        for id_, verdict in verdicts.items()
    }
    scorer = StreamScorer(state, false_alarm_rate)
    records_by_id = _find_records(list(family_by_id), state.review_pool.flows, scorer)
    if missing_ids := [id_ for id_ in family_by_id if id_ not in records_by_id]:
        for chunk in iter_chunks([] if flows is None else flows):
            endpoints = get_endpoints(chunk)
            rows = Table(key=chunk.fingerprints(), X=scorer.encode(chunk, endpoints))
            chunk_records = build_review_records(rows, chunk.X, endpoints, state.inputs)
            for id_, matches in _find_records(missing_ids, chunk_records, scorer).items():
                if id_ in records_by_id:
                    matches = _sample_incident_records(records_by_id[id_].append(matches))
                records_by_id[id_] = matches
    if missing_ids := [id_ for id_ in family_by_id if id_ not in records_by_id]:
        option = format_option("flows=")
        hint = f"They are not in {option} either" if flows else f"Pass their log as {option}"
        raise ValueError(
            f"These ids are not in the review pool: {format_list(missing_ids, 3)}. Their flows "
            f"were never learned, or were evicted by later ones. {hint}."
        )
    first, *others = (
        records_by_id[id_].assign(
            verdict=family_by_id[id_], incident=id_ if is_incident_id(id_) else None
        )
        for id_ in sorted(family_by_id, key=is_incident_id)
    )
    records = first.append(*others).drop_duplicates()
    return records.assign(taught=records["verdict"] != UNLABELED)


def apply_verdicts(state: MonitorState, records: Table, *, is_queried: bool = True) -> Taught:
    """Apply the verdicts in `records` that change a label. The caller refits the model.

    `is_queried` means that the flows were selected for labeling, and so are a biased sample.
    """
    records, pool_records = records.drop_duplicates(keep="last"), state.review_pool.flows
    keys, X = records["key"], records.merge_columns(pool_records, "X")["X"]
    old_labels = pool_records.lookup_values(keys, "verdict", UNLABELED)
    new_labels = records["verdict"]
    is_suspected_error = np.isin(keys, state.model.doubted_keys_)
    # A flow that is not in the pool may have had a verdict, so a withdrawal has to be applied.
    is_updated = (
        (new_labels != old_labels) | is_suspected_error | ~np.isin(keys, pool_records["key"])
    )

    if is_updated.any():
        added, removed = new_labels[is_updated], old_labels[is_updated]
        y = np.select([added == BENIGN, added == UNLABELED], [0, NO_LABEL], 1)
        state.model.teach(X[is_updated], y, keys[is_updated], added, picked=is_queried)
        state.review_pool.record_verdicts(records.take(is_updated))
        state.family_counts = dict(Counter(state.family_counts) + Counter(added) - Counter(removed))
    has_label = is_updated & (new_labels != UNLABELED)
    had_label = is_updated & (old_labels != UNLABELED)
    return Taught(
        n_new=int(np.sum(has_label & ~had_label)),
        n_changed=int(np.sum(has_label & had_label)),
        n_withdrawn=int(np.sum(is_updated & ~has_label)),
        n_unchanged=int(np.sum(~is_updated)),
    )


def _parse_verdict(verdict: Any, known_families: Iterable[str]) -> str:
    """Return a verdict's family, spelled as a known one if it matches: "Port Scan", "portscan"."""
    name = read_verdict(verdict) or UNLABELED
    normalized = _normalize_name(name)
    return next((known for known in known_families if _normalize_name(known) == normalized), name)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _find_records(ids: list[str], records: Table, scorer: StreamScorer) -> dict[str, Table]:
    """Return the matching records for each flow id or incident id that has any."""
    incident_ids = [id_ for id_ in ids if is_incident_id(id_)]
    flow_ids = [id_ for id_ in ids if not is_incident_id(id_)]
    keys = np.array([parse_flow_id(id_) for id_ in flow_ids], dtype=np.uint64)
    indices = find_indices(keys, records["key"])
    matches = {
        id_: records.take([index])
        for id_, index in zip(flow_ids, indices, strict=True)
        if index >= 0
    }
    if incident_ids:
        scores = scorer.table(records["key"], extract_endpoints(records), records["X"])
        scores["alarm"] |= records["alarm"]  # a later verdict may have cleared the original alarms
        for id_ in incident_ids:
            if (is_match := covered_by(id_, scores) | (records["incident"] == id_)).any():
                matches[id_] = _sample_incident_records(records.take(is_match))
    return matches


def _sample_incident_records(records: Table) -> Table:
    """Return all analyst-labeled records, filled up with a sample that their keys determine."""
    order = np.lexsort([records["key"], ~records["taught"]])
    return records.take(order[: max(MAX_FLOWS_PER_INCIDENT, records["taught"].sum())])
