import os
import random
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def seeded_generators(monkeypatch):
    """Seed all random generators, so that a test's result is independent of the test order.

    Unseeded generators still differ from one another, so a dropped ``random_state`` is detected.
    """
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)
    default_rng, entropy = np.random.default_rng, np.random.SeedSequence(0)

    def make_seeded_rng(seed=None):
        return default_rng(entropy.spawn(1)[0] if seed is None else seed)

    monkeypatch.setattr(np.random, "default_rng", make_seeded_rng)


@pytest.fixture(scope="session")
def data_dir():
    """The directory of public datasets. Tests that need it are skipped if it is not configured."""
    if not os.environ.get("SKLEARN_CL_DATA"):
        pytest.skip("set SKLEARN_CL_DATA to run the tests on real data")
    return Path(os.environ["SKLEARN_CL_DATA"]).resolve()


@pytest.fixture(scope="session")
def dask_client():
    """A client of two worker processes on loopback. It is not Dask's default client."""
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # or its status page takes port 8787
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client
