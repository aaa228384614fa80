"""Splitting flows into chunks of bounded size, and chunks into refit windows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ..io import Flows

MAX_CHUNK_FLOWS = 65_536  # bounds the memory that encoding and scoring need at once
REFIT_INTERVAL = pd.Timedelta(hours=20)  # of flow time; under 24, so that daily logs reach it
MIN_WINDOW_FLOWS = 500  # bounds the number of refits on a sparse log
# A chunk counts as sorted by time if this fraction of its flows is less than MAX_LATENESS older
# than the newest flow before it.
MIN_IN_ORDER_FRACTION = 0.9
MAX_LATENESS = pd.Timedelta(hours=1)


def iter_chunks(flows: Flows | Iterable[Flows]) -> Iterator[Flows]:
    """Yield non-empty chunks of at most `MAX_CHUNK_FLOWS` flows."""
    is_single = isinstance(flows, Flows | str) or hasattr(flows, "shape")
    for part in flows if isinstance(flows, Iterable) and not is_single else [flows]:
        if not isinstance(part, Flows):
            raise ValueError(
                f"Expected Flows, not {type(part).__name__}. Read files with "
                "sklearn_cl.datasets.read_flows, or wrap a DataFrame in Flows."
            )
        part = _normalize_arrays(part)
        for start in range(0, len(part), MAX_CHUNK_FLOWS):
            yield part if len(part) <= MAX_CHUNK_FLOWS else part[start : start + MAX_CHUNK_FLOWS]


def split_by_refit_interval(flows: Flows) -> Iterator[Flows]:
    """Split flows at each `REFIT_INTERVAL`, if they are approximately sorted by time.

    Every part except the last has at least `MIN_WINDOW_FLOWS` flows.
    """
    while flows.time is not None and len(flows) >= 2 * MIN_WINDOW_FLOWS:
        times = pd.Series(flows.time)
        watermark = times.cummax()
        later_indices = np.flatnonzero(watermark >= estimate_start_time(flows) + REFIT_INTERVAL)
        in_order_fraction = np.mean(watermark - times < MAX_LATENESS)
        if not len(later_indices) or in_order_fraction < MIN_IN_ORDER_FRACTION:
            break
        end = max(int(later_indices[0]), MIN_WINDOW_FLOWS)
        yield flows[:end]
        flows = flows[end:]
    yield flows


def estimate_start_time(flows: Flows) -> pd.Timestamp:
    """Return the median time of the first 100 flows, as the first may have lasted for days."""
    return pd.NaT if flows.time is None else pd.Series(flows.time[:100]).median()


def get_endpoints(flows: Flows) -> pd.DataFrame:
    """Return the time, address, port and protocol columns that `flows` has."""
    endpoints = flows.endpoints().reset_index(drop=True)
    if flows.time is not None:
        endpoints.insert(0, "time", flows.time)
    return endpoints


def _normalize_arrays(flows: Flows) -> Flows:
    """Convert `y`, `family` and `time` of user-constructed flows to NumPy arrays, times in UTC."""
    time = flows.time
    if time is not None and not (isinstance(time, np.ndarray) and time.dtype.kind == "M"):
        time = pd.to_datetime(pd.Index(time), utc=True).tz_localize(None).to_numpy()
    return replace(flows, y=np.asarray(flows.y), family=np.asarray(flows.family, object), time=time)
