"""Detection of domain shift: logs from another network, as opposed to an attack on this one."""

import numpy as np
import pandas as pd

from .._utils.distances import LogScaler
from .._utils.table import Table

MIN_FLOWS = 50  # a smaller chunk is not tested
MIN_HOSTS = 3  # distinct hosts; traffic between fewer is not considered a network
MAX_SAMPLED_FLOWS = 2000  # flows whose hosts are looked up, which bounds the cost
MIN_UNSEEN_FRACTION = 0.7  # of the flows, which must be between two unseen hosts
MIN_VARIANCE_RATIO = 0.25  # total feature variance, relative to that of normal traffic


def has_domain_shift(
    endpoints: pd.DataFrame, X: np.ndarray, recent_flows: Table, X_normal: np.ndarray
) -> bool:
    """Return whether most flows are between unseen hosts, with the variance of normal traffic.

    An attack involves a known host, as its victim or its source, and a scan or flood has low
    variance. `X` must exclude the host context features, which vary most in a scan.
    """
    if len(X) < MIN_FLOWS or not len(X_normal) or not has_unseen_hosts(endpoints, recent_flows):
        return False
    if pd.concat([endpoints["source"], endpoints["destination"]]).nunique() < MIN_HOSTS:
        return False
    scale = LogScaler(X_normal).transform
    variance, baseline_variance = (scale(rows).var(axis=0).sum() for rows in (X, X_normal))
    return bool(variance >= MIN_VARIANCE_RATIO * baseline_variance)


def has_unseen_hosts(endpoints: pd.DataFrame, recent_flows: Table) -> bool:
    """Return whether most flows are between two hosts that are absent from `recent_flows`."""
    known_hosts = {*recent_flows["source"].tolist(), *recent_flows["destination"].tolist()} - {None}
    sample = endpoints[:: len(endpoints) // MAX_SAMPLED_FLOWS + 1]
    hosts = (
        sample.reindex(columns=["source", "destination"]).astype("str").dropna().to_numpy(object)
    )
    n_unseen = sum(known_hosts.isdisjoint(pair) for pair in hosts.tolist())
    return bool(known_hosts) and n_unseen >= MIN_UNSEEN_FRACTION * len(sample)
