"""Bounded tables of host activity, from which incidents are built.

Each table grows with every chunk, and is compacted when it exceeds its `max_rows`.
"""

from abc import ABC, abstractmethod

import numpy as np
import pandas as pd

from .._utils.labels import NEW_FAMILY

UNKNOWN, NO_PORT = "", -1  # sentinels for a missing host or family, and for a missing port
MAX_PENDING_CHUNKS = 100  # chunks appended before a compaction, however few rows they have
PERIOD = pd.Timedelta(minutes=10)  # the time bin in which a host's activity is counted
CONTACT_COLUMNS = ["source", "period", "destination", "port"]


def normalize_columns(scores: pd.DataFrame) -> pd.DataFrame:
    """Return `scores` with every column that incidents use, each with a fixed dtype."""
    selected = scores.reset_index(drop=True).reindex(
        columns=["source", "destination", "family", "destination_port", "time", "score"]
    )
    flows = selected[["source", "destination", "family"]].astype("str").fillna(UNKNOWN)
    flows["family"] = flows["family"].replace(UNKNOWN, NEW_FAMILY)
    flows["port"] = pd.to_numeric(selected["destination_port"]).fillna(NO_PORT).astype(int)
    time = pd.to_datetime(selected["time"], utc=True, cache=False)
    flows["time"] = time.dt.tz_localize(None).dt.as_unit("us")
    flows["period"] = flows["time"].dt.floor(PERIOD)
    flows["score"] = selected["score"].astype(float)
    return flows


def group_rows(table: pd.DataFrame, keys: list[str]) -> pd.api.typing.DataFrameGroupBy:
    """Group `table` by `keys`, keeping the groups that have a missing key, such as the time."""
    return table.groupby(keys, dropna=False, sort=False, as_index=False)


class BoundedTable(ABC):
    """A table that holds at most about `max_rows` rows, plus one chunk."""

    max_rows: int

    def __init__(self) -> None:
        self._chunks: list[pd.DataFrame] = []

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def append_rows(self, rows: pd.DataFrame) -> None:
        self._chunks.append(rows)
        if sum(map(len, self._chunks)) > self.max_rows or len(self._chunks) > MAX_PENDING_CHUNKS:
            self.get_table()

    def get_table(self) -> pd.DataFrame:
        """Compact the appended chunks, and return them as one DataFrame."""
        self._chunks = [self._compact_rows(pd.concat(self._chunks, ignore_index=True))]
        return self._chunks[0]

    @abstractmethod
    def _compact_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows` aggregated or sampled to at most about half of `max_rows`."""


class AlarmContacts(BoundedTable):
    """Alarms aggregated by source, period, destination, port and family.

    Above `max_rows`, the peers of the busiest hosts become `UNKNOWN`. Counts and times stay exact.
    """

    max_rows = 300_000

    def add(self, alarms: pd.DataFrame) -> None:
        times = {"first": alarms["time"], "last": alarms["time"]}
        self.append_rows(alarms.drop(columns="time").assign(flows=1, **times))

    def _compact_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows, max_detailed_rows = self._sum_contacts(rows), self.max_rows // 4
        if len(rows) <= 2 * max_detailed_rows:
            return rows
        source_rank = rows.groupby("source").cumcount()
        destination_rank = rows.groupby("destination").cumcount()
        is_excess = (
            np.maximum(source_rank, destination_rank).rank(method="first") > max_detailed_rows
        )
        rows.loc[is_excess, "port"] = NO_PORT
        rows.loc[is_excess & (source_rank >= destination_rank), "destination"] = UNKNOWN
        rows.loc[is_excess & (source_rank < destination_rank), "source"] = UNKNOWN
        rows = self._sum_contacts(rows)
        if len(rows) > 2 * max_detailed_rows:  # very many hosts on both sides
            is_excess = rows["score"].rank(method="first", ascending=False) > max_detailed_rows
            rows.loc[is_excess, ["source", "destination", "port"]] = UNKNOWN, UNKNOWN, NO_PORT
            rows = self._sum_contacts(rows)
        return rows

    @staticmethod
    def _sum_contacts(rows: pd.DataFrame) -> pd.DataFrame:
        aggregations = {"flows": "sum", "score": "sum", "first": "min", "last": "max"}
        return group_rows(rows, [*CONTACT_COLUMNS, "family"]).agg(aggregations)


class NonAlarmCounts(BoundedTable):
    """The number of non-alarm flows by host and period. Compaction keeps the largest counts.

    The column `field` is "source" or "destination", the role of the host in the column `key`.
    """

    max_rows = 400_000

    def add(self, non_alarms: pd.DataFrame) -> None:
        for field in ("source", "destination"):
            counts = group_rows(non_alarms, [field, "period"]).size()
            self.append_rows(counts.rename(columns={field: "key"}).assign(field=field))

    def _compact_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        return (
            group_rows(rows, ["field", "key", "period"]).sum().nlargest(self.max_rows // 2, "size")
        )


class NonAlarmContacts(BoundedTable):
    """The non-alarm flows of a random sample of (source, period) pairs."""

    max_rows = 200_000

    def __init__(self) -> None:
        super().__init__()
        self._sampling_rate = 1.0

    def add(self, non_alarms: pd.DataFrame) -> None:
        self.append_rows(self._sample_rows(non_alarms[CONTACT_COLUMNS].assign(flows=1)))

    def _compact_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = group_rows(rows, CONTACT_COLUMNS).sum()
        while len(rows) > self.max_rows // 2:
            self._sampling_rate /= 2
            rows = self._sample_rows(rows)
        return rows

    def _sample_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        uniform_hashes = (
            pd.util.hash_pandas_object(rows[["source", "period"]], index=False) / 2.0**64
        )
        return rows[uniform_hashes < self._sampling_rate]


class FeatureSamples(BoundedTable):
    """The features of the highest-priority flows, one for each distinct row of `keys`."""

    max_rows = 10_000

    def add(self, X: pd.DataFrame, keys: pd.DataFrame, priority: np.ndarray) -> None:
        metadata = keys.reset_index(drop=True).assign(priority=priority)
        indices = self._select_top_priority(metadata).index
        parts = {"metadata": metadata.loc[indices], "X": X.iloc[indices].set_axis(indices)}
        self.append_rows(pd.concat(parts, axis=1))

    def _compact_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.loc[self._select_top_priority(rows["metadata"]).index].reset_index(drop=True)

    def _select_top_priority(self, metadata: pd.DataFrame) -> pd.DataFrame:
        metadata = metadata.sort_values("priority", ascending=False, kind="stable")
        return metadata.drop_duplicates(metadata.columns.drop("priority")).head(self.max_rows // 2)
