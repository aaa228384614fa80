"""A joblib backend configuration for Dask that tolerates worker failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import joblib

from .._utils.extras import import_extra


@contextmanager
def on_dask(client: Any) -> Iterator[None]:
    """Run the searches and comparisons inside the block on a Dask cluster.

    This is ``joblib.parallel_config("dask", n_jobs=-1)``, except that the scheduler keeps a copy
    of the data. joblib by itself stores each array on one worker, and fails if that worker dies.

    Parameters
    ----------
    client : distributed.Client
        The connection to the cluster.

    Examples
    --------
    >>> from distributed import Client
    >>> from joblib import Parallel, delayed
    >>> local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(processes=False, **local) as client, on_dask(client):
    ...     Parallel()(delayed(abs)(n) for n in (-1, -2))
    [1, 2]
    """
    import_extra("distributed", extra="dask")
    large_graph_config = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
    with (
        import_extra("dask", extra="dask").config.set(large_graph_config),
        joblib.parallel_config("dask", n_jobs=-1, client=_FaultTolerantClient(client)),
    ):
        yield


class _FaultTolerantClient:
    """A client proxy that submits data as a task, since Dask recovers tasks but not scatters."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    async def scatter(self, data: Any, **options: Any) -> Any:
        return self._client.submit(_return_unchanged, data, pure=False)


def _return_unchanged(data: Any) -> Any:
    return data
