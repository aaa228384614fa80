"""The sample of learned flows that can be reviewed, or labeled by id without their log."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from .._utils.labels import UNLABELED
from .._utils.state import declare_state
from .._utils.table import Table, compute_sampling_priority, is_duplicate
from ..preprocessing import MISSING_VALUE
from ._encoding import InputEncoder

MAX_FLOWS = 20_000  # the pool's capacity, which bounds the size of a model file
# Flows reserved for the latest call. The rest of the capacity is mostly for earlier calls' alarms.
MAX_LATEST_CALL_FLOWS = 15_000
# Quota for the latest call's alarms, and for all earlier ones. The excess is evicted first.
MAX_ALARMS = 5000
MAX_ANALYST_LABELED = 2000  # flows with an analyst's verdict, which sampling never evicts
# Sampling weight that is divided among a source's alarms, so that a flood evicts no other host's.
ALARM_WEIGHT = 2000
ENDPOINT_COLUMNS = ("time", "source", "source_port", "destination", "destination_port", "protocol")
PORT_COLUMNS = ("source_port", "destination_port")


def build_review_records(
    rows: Table, features: pd.DataFrame, endpoints: pd.DataFrame, inputs: InputEncoder
) -> Table:
    """Return unlabeled records: each row's `key` and `X`, its text features and its endpoints."""
    text_features = features[inputs.encoder.columns_].loc[:, inputs.encoder.is_text_]
    endpoints = endpoints.reindex(columns=list(ENDPOINT_COLUMNS))
    text_columns = ("source", "destination", "protocol")
    return rows.select("key", "X").assign(
        texts=_to_string_array(text_features),
        time=endpoints["time"].astype("datetime64[us]").to_numpy(),
        **{name: endpoints[name].to_numpy(np.float32, na_value=np.nan) for name in PORT_COLUMNS},
        **{name: _to_string_array(endpoints[name]) for name in text_columns},
        verdict=UNLABELED,
        taught=False,
        incident=None,
        alarm=False,
        call=0,
        priority=0.0,
    )


def _to_string_array(values: pd.DataFrame | pd.Series) -> np.ndarray:
    return values.astype("str").to_numpy(object, na_value=None)


def extract_endpoints(records: Table) -> pd.DataFrame:
    """Return the times and endpoints of review records, without the empty columns."""
    dtypes = {name: "Int64" if name in PORT_COLUMNS else "str" for name in ENDPOINT_COLUMNS[1:]}
    endpoints = pd.DataFrame({name: records[name] for name in ENDPOINT_COLUMNS}).astype(dtypes)
    return endpoints.dropna(axis=1, how="all")


def extract_features(records: Table, inputs: InputEncoder) -> pd.DataFrame:
    """Return the decoded features of review records. Numbers have the precision of float32."""
    encoder, text_columns = inputs.encoder, iter(records["texts"].T)
    columns = {}
    for index, name in enumerate(encoder.columns_):
        values = records["X"][:, np.argmax(encoder.source_columns_ == index)]
        values = np.where(values == MISSING_VALUE, np.nan, values).astype("str").astype(float)
        is_text = encoder.is_text_[index]
        columns[name] = pd.array(next(text_columns), dtype="str") if is_text else values
    return pd.DataFrame(columns)


@declare_state("flows", "n_calls")
class ReviewPool:
    """A bounded priority sample of the learned flows, weighted toward recent calls and alarms.

    Attributes
    ----------
    flows : Table
        Records from `build_review_records`. `verdict` is the flow's label. `taught` is True if an
        analyst assigned it, and `incident` is the incident id through which it was assigned.
    n_calls : int
        The number of calls to `Monitor.learn` that added flows or labels.
    """

    def __init__(self, inputs: InputEncoder) -> None:
        empty_rows = Table(key=np.empty(0, np.uint64), X=inputs.make_empty_rows())
        empty_features = pd.DataFrame(columns=inputs.encoder.columns_)
        self.flows = build_review_records(empty_rows, empty_features, pd.DataFrame(), inputs)
        self.n_calls = 0

    def add_candidates(
        self, rows: Table, endpoints: pd.DataFrame, build_records: Callable[[np.ndarray], Table]
    ) -> None:
        """Sample flows of the current call, from their `key`, `verdict` and `alarm`.

        Building records is slow, so `build_records` gets only the indices of the admitted rows.
        An unlabeled flow that already has an analyst's verdict keeps it.
        """
        priority = self._compute_priorities(rows, endpoints)
        rows = rows.assign(priority=priority, index=np.arange(len(rows)))
        # A candidate replaces the records with its key, so drop those that cannot be admitted.
        rank = pd.Series(rows["priority"]).groupby(rows["alarm"]).rank(ascending=False)
        rows = rows.take(rank.to_numpy() <= MAX_FLOWS)
        is_analyst_labeled = self.flows.lookup_values(rows["key"], "taught", False)
        rows = rows.take(~is_analyst_labeled | (rows["verdict"] != UNLABELED))
        rows = rows.assign(call=self.n_calls, taught=False)
        existing = self.flows.drop_keys(rows["key"])

        candidates = existing.select("priority", "call", "taught", "alarm").append(rows)
        is_retained = _select_retained(candidates, is_latest=candidates["call"] == self.n_calls)
        admitted = rows.take(is_retained[len(existing) :])
        new_records = build_records(admitted["index"]).assign(**admitted.columns)
        self.flows = existing.take(is_retained[: len(existing)]).append(new_records)

    def record_verdicts(self, updates: Table) -> None:
        """Copy `verdict`, `taught` and `incident` from records, adding analyst-labeled new ones."""
        new_records = updates.take(updates["taught"]).drop_keys(self.flows["key"])
        records = self.flows.append(new_records)
        records = records.merge_columns(updates, "verdict", "taught", "incident")
        # Analyst-labeled records stay in the order of labeling, so that the oldest is evicted.
        is_just_labeled = records["taught"] & np.isin(records["key"], updates["key"])
        records = records.take(np.argsort(is_just_labeled, kind="stable"))
        records = records.take(~(records["taught"] & is_duplicate(records["key"])))
        is_recent = np.cumsum(records["taught"][::-1])[::-1] <= MAX_ANALYST_LABELED
        self.flows = records.take(is_recent | ~records["taught"])

    def remove_family(self, family: str) -> None:
        self.flows = self.flows.take(self.flows["verdict"] != family)

    def _compute_priorities(self, rows: Table, endpoints: pd.DataFrame) -> np.ndarray:
        sources, alarm = endpoints.reindex(columns=["source"])["source"], rows["alarm"]
        source_codes = pd.factorize(sources[alarm], use_na_sentinel=False)[0]
        weights = np.ones(len(rows))
        weights[alarm] += ALARM_WEIGHT / np.bincount(source_codes)[source_codes]
        weights *= (self.n_calls + 1.0) ** 3
        return compute_sampling_priority(rows["key"], np.arange(len(rows)), weights)


def _select_retained(candidates: Table, is_latest: np.ndarray) -> np.ndarray:
    """Return a mask of up to `MAX_FLOWS`: analyst-labeled first, then latest call, then earlier."""
    priority_order = np.argsort(-candidates["priority"], kind="stable")
    is_latest = is_latest[priority_order]
    is_analyst_labeled = candidates["taught"][priority_order]
    alarm = candidates["alarm"][priority_order]
    is_over_quota = np.zeros(len(candidates), dtype=bool)
    for is_in_group in (is_latest, ~is_latest):
        is_group_alarm = is_in_group & alarm & ~is_analyst_labeled
        is_over_quota |= is_group_alarm & (np.cumsum(is_group_alarm) > MAX_ALARMS)

    latest_indices = np.flatnonzero(is_latest)
    latest_order = np.argsort(is_over_quota[latest_indices], kind="stable")
    is_reserved = np.zeros(len(candidates), dtype=bool)
    is_reserved[latest_indices[latest_order[:MAX_LATEST_CALL_FLOWS]]] = True
    retained = np.lexsort([is_over_quota, ~is_reserved, ~is_analyst_labeled])[:MAX_FLOWS]
    return np.isin(np.arange(len(candidates)), priority_order[retained])
