"""Sliding-window activity counts for each flow's source, host pair and service."""

from copy import copy
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._utils.lifecycle import StreamEstimator
from .._utils.params import Interval, estimator
from .._utils.state import declare_state
from .._utils.table import Table
from ..io import Flows
from ._host_counts import MAX_FLOWS, FlowGroups

COUNT_NAMES = (
    "source_flows",
    "source_hosts",
    "source_ports",
    "pair_flows",
    "pair_ports",
    "service_flows",
    "service_sources",
    "source_port_hosts",
)
BLOCK_FLOWS = 65_536  # the history is pruned at multiples of this count, regardless of chunking
MAX_LOG_DELAY_SECONDS = 600  # a flow logged up to this late still has its whole window
MICROSECONDS_PER_SECOND = 10**6

# Odd multipliers, which spread 32-bit hashes over 64 bits and distinguish the three key fields.
_SOURCE_MULTIPLIER, _DESTINATION_MULTIPLIER, _PORT_MULTIPLIER = np.array(
    [0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], dtype=np.uint64
)


@declare_state("applies_", "history_", "n_flows_seen_")
@estimator
class HostContext(TransformerMixin, StreamEstimator):
    """Count the recent activity of each flow's source, host pair and service.

    One flow of a scan or a flood looks like any failed connection, but its counts do not.
    They cover the flow itself and those that were logged before it, so they never look ahead and
    do not depend on how the stream is split into calls. Addresses only group the flows: renaming
    every host changes nothing.

    For each window there are eight columns: the source's flows, distinct hosts and distinct ports;
    the pair's flows and distinct ports; the flows and distinct sources of the service, which is a
    destination and port; and the distinct hosts that the source reached on this port.

    Time is divided into slots as long as the window. A count is that of the flow's own slot so far,
    plus that of the previous slot weighted by the window's overlap with it. Flows are assigned to
    slots by start time, regardless of the order in which they are logged.

    The methods take a :class:`~sklearn_cl.datasets.Flows`, or a data frame with the columns
    ``time``, ``source``, ``destination`` and, if known, ``destination_port``. If the first flows
    have no times or no addresses, the output has no columns. Any later flow that lacks them gets
    NaN.

    Parameters
    ----------
    windows : tuple of int, default=(10, 300)
        The windows, in seconds.
    max_flows : int, default=200_000
        Earlier flows to retain, at 20 bytes each. On a link with more flows than this in a
        window, the counts cover less than the window.

    Attributes
    ----------
    applies_ : bool
        Whether the first flows had times and addresses.
    n_flows_seen_ : int
        Flows counted so far.

    Examples
    --------
    >>> scan = pd.DataFrame({"source": "a", "destination": "b", "destination_port": range(1000)})
    >>> scan["time"] = pd.Timestamp("2024-05-06 09:00")
    >>> context = HostContext().fit(scan[:998])
    >>> context.transform(scan[998:])["pair_ports_10s"].tolist()
    [999.0, 1000.0]
    """

    windows: tuple[int, ...] = (10, 300)
    max_flows: int = 200_000

    _parameter_constraints: ClassVar[dict] = {
        "windows": ["array-like"],
        "max_flows": [Interval(Integral, 0, MAX_FLOWS - BLOCK_FLOWS, closed="both")],
    }

    def fit(self, flows: Flows | pd.DataFrame, y: Any = None) -> Self:
        """Reset the state, then record these flows as the start of the stream."""
        self.start(flows)
        return self.partial_fit(flows)

    def partial_fit(self, flows: Flows | pd.DataFrame, y: Any = None) -> Self:
        """Add flows to the history without computing their counts."""
        self._ingest_flows(flows, compute_counts=False)
        return self

    def fit_transform(self, flows: Flows | pd.DataFrame, y: Any = None) -> pd.DataFrame:
        """Reset the state, then call :meth:`update`."""
        self.start(flows)
        return self.update(flows)

    def update(self, flows: Flows | pd.DataFrame) -> pd.DataFrame:
        """Return the counts of the stream's next flows, and add the flows to the history."""
        counts = self._ingest_flows(flows, compute_counts=True)
        return pd.DataFrame(counts, columns=self.get_feature_names_out(), copy=False)

    def transform(self, flows: Flows | pd.DataFrame) -> pd.DataFrame:
        """Return the counts that `update` would return, without modifying the history."""
        check_is_fitted(self)
        return copy(self).update(flows)

    def before(self, time: np.datetime64) -> Self:
        """Return a copy whose history has only the flows that started before `time`, for replay."""
        truncated, cutoff = copy(self), time.astype("datetime64[us]").astype(np.int64)
        truncated.history_ = self.history_.take(self.history_["time"] < cutoff)
        return truncated

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the output column names, such as ``source_ports_10s``."""
        check_is_fitted(self)
        windows = self.windows if self.applies_ else ()
        return np.array([f"{name}_{w}s" for w in windows for name in COUNT_NAMES], dtype=object)

    def start(self, flows: Flows | pd.DataFrame) -> None:
        """Reset the state and detect whether `flows` has times and addresses. Records no flow."""
        with self._reset_state():
            is_valid_window = [
                isinstance(window, Integral) and window > 0 for window in self.windows
            ]
            if not (is_valid_window and all(is_valid_window)):
                raise ValueError(
                    f"windows must be positive integer seconds, like (10, 300); got {self.windows}."
                )
            endpoints, is_complete = _extract_endpoints(flows)
            self.applies_ = bool(is_complete.any())
            self.history_, self.n_flows_seen_ = endpoints.take(slice(0)), 0

    def _ingest_flows(self, flows: Flows | pd.DataFrame, *, compute_counts: bool) -> np.ndarray:
        if not self.__sklearn_is_fitted__():
            self.start(flows)
        self._apply_param_changes()
        shape = len(self.get_feature_names_out()), len(flows)
        counts = np.full(shape, np.nan, dtype=np.float32)
        if not self.applies_:
            return counts.T
        endpoints, is_complete = _extract_endpoints(flows)
        first_boundary = BLOCK_FLOWS - self.n_flows_seen_ % BLOCK_FLOWS
        complete_indices = np.flatnonzero(is_complete)
        for rows in np.split(
            complete_indices, range(first_boundary, len(complete_indices), BLOCK_FLOWS)
        ):
            block = endpoints.take(rows)
            if compute_counts and len(block):
                counts[:, rows] = [
                    column
                    for window in self.windows
                    for column in _count_window_activity(self.history_, block, window)
                ]
            self._append_history(block)
        return counts.T

    def _append_history(self, block: Table) -> None:
        history = self.history_.append(block)
        self.n_flows_seen_ += len(block)
        if len(block) and self.n_flows_seen_ % BLOCK_FLOWS == 0:
            now = np.median(history["time"][-1000:])  # robust to an outlier timestamp
            oldest = now - (2 * max(self.windows) + MAX_LOG_DELAY_SECONDS) * MICROSECONDS_PER_SECOND
            recent = np.flatnonzero(history["time"] >= oldest)
            history = history.take(recent[max(len(recent) - self.max_flows, 0) :])
        self.history_ = history


def _extract_endpoints(flows: Flows | pd.DataFrame) -> tuple[Table, np.ndarray]:
    """Return each flow's time and hashed endpoints, and whether it has a time and addresses."""
    if isinstance(flows, Flows):
        flows = flows.endpoints().assign(time=flows.time)
    if not isinstance(flows, pd.DataFrame):
        raise ValueError("HostContext needs addresses and times. Pass the Flows, not flows.X.")
    table = flows.reindex(columns=["time", "source", "destination", "destination_port"])
    times = pd.to_datetime(table["time"], utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    endpoints = Table(
        time=times.view(np.int64),
        source=_hash_addresses(table["source"]),
        destination=_hash_addresses(table["destination"]),
        port=table["destination_port"].to_numpy(np.int64, na_value=-1).astype(np.uint32),
    )
    has_addresses = table[["source", "destination"]].notna().all(axis=1).to_numpy()
    return endpoints, has_addresses & ~np.isnat(times)


def _hash_addresses(addresses: pd.Series) -> np.ndarray:
    codes, unique_addresses = pd.factorize(addresses, use_na_sentinel=False)
    names = unique_addresses.astype("str").to_numpy(object, na_value="")
    return pd.util.hash_array(names, categorize=False).astype(np.uint32)[codes]


def _count_window_activity(history: Table, block: Table, window_seconds: int) -> list[np.ndarray]:
    """Return the columns of `COUNT_NAMES` for a block of flows, in one window."""
    window = window_seconds * MICROSECONDS_PER_SECOND
    earliest, latest = block["time"].min() - 2 * window, block["time"].max() + window
    flows = history.take((history["time"] > earliest) & (history["time"] < latest)).append(block)
    slots = flows["time"] // window
    overlap = ((slots + 1) * window - flows["time"]).astype(np.float32) / np.float32(window)
    source = flows["source"] * _SOURCE_MULTIPLIER
    destination = flows["destination"] * _DESTINATION_MULTIPLIER
    port = flows["port"] * _PORT_MULTIPLIER

    def group_flows(keys: np.ndarray) -> FlowGroups:
        # The high bits are well mixed.
        return FlowGroups(keys >> np.uint64(20), slots.view(np.uint64))

    pairs, source_ports = group_flows(source + destination), group_flows(source + port)
    is_new_connection = group_flows(source + destination + port).get_first_flow_mask()
    columns = [
        *group_flows(source).count_in_window(
            [None, pairs.get_first_flow_mask(), source_ports.get_first_flow_mask()], overlap
        ),
        *pairs.count_in_window([None, is_new_connection], overlap),
        *group_flows(destination + port).count_in_window([None, is_new_connection], overlap),
        *source_ports.count_in_window([is_new_connection], overlap),
    ]
    return [column[-len(block) :] for column in columns]
