"""On a cluster of worker processes, results equal the local ones, even if a worker dies."""

import contextlib
import os

import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream
from sklearn.model_selection import GridSearchCV

from sklearn_cl import ECBRSClassifier
from sklearn_cl.datasets import make_family_tasks, make_flow_stream
from sklearn_cl.evaluation import StreamSplit, compare, on_dask
from sklearn_cl.learners import BufferCollector, fit_from_buffer, merge_buffers
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

FLOWS = make_flow_stream(2000, attack_share=0.3, random_state=0)
LEARNER = ECBRSClassifier(hidden_layer_sizes=(8,), buffer_size=100, random_state=0)


@pytest.fixture
def worker_crash(dask_client, tmp_path):
    """Make the worker that starts the first fit exit during it. Fail if no worker did."""

    def install_crash_hook():
        start = ECBRSClassifier.start

        def start_or_exit(self):
            with contextlib.suppress(FileExistsError):
                (tmp_path / "died").mkdir()
                os._exit(1)
            start(self)

        ECBRSClassifier.start = start_or_exit

    dask_client.wait_for_workers(2, timeout=120)
    dask_client.run(install_crash_hook)
    yield
    assert (tmp_path / "died").exists()


def test_compare_on_dask_matches_local_result(dask_client):
    tasks = make_family_tasks(FLOWS.X, FLOWS.y, FLOWS.family, n_tasks=2, random_state=0)

    def run_comparison():
        model = make_stream_pipeline(FlowEncoder(), LEARNER)
        return compare([model], tasks, seeds=4).drop(columns="train_seconds")

    local = run_comparison()
    with on_dask(dask_client), get_task_stream(dask_client) as task_stream:
        pd.testing.assert_frame_equal(run_comparison(), local, check_exact=True)
    assert any("_run" in str(task["key"]) for task in task_stream.data)


def test_shards_are_collected_merged_and_learned_on_workers(dask_client):
    encoder = FlowEncoder().fit(FLOWS.X[:100])

    def collect_shard(sensor):
        flows = make_flow_stream(1000, n_families=2 + sensor, random_state=sensor)
        shard = BufferCollector(buffer_size=100, random_state=sensor)
        return shard.fit(encoder.transform(flows.X), flows.y, family=flows.family)

    def train_from_shards(shards, seed):
        learner = ECBRSClassifier(hidden_layer_sizes=(8,), buffer_size=100, random_state=seed)
        return fit_from_buffer(learner, merge_buffers(shards, random_state=0))

    shards = dask_client.map(collect_shard, range(4))
    remote = dask_client.gather(
        [dask_client.submit(train_from_shards, shards, seed) for seed in (0, 1)]
    )
    X = encoder.transform(FLOWS.X)
    for seed, model in enumerate(remote):
        local = train_from_shards([collect_shard(sensor) for sensor in range(4)], seed)
        assert model.n_samples_seen_ == 4000
        for estimator in (model, local):
            estimator.partial_fit(X, FLOWS.y, family=FLOWS.family)
        np.testing.assert_array_equal(model.predict_proba(X), local.predict_proba(X))


def run_grid_search():
    model = make_stream_pipeline(FlowEncoder(), LEARNER)
    grid = {"ecbrsclassifier__gamma": [0.1, 0.3, 0.6]}
    search = GridSearchCV(model, grid, cv=StreamSplit(2), scoring="neg_log_loss")
    results = pd.DataFrame(search.fit(FLOWS.X, FLOWS.y, family=FLOWS.family).cv_results_)
    return results.filter(like="test_score")


def test_grid_search_on_dask_survives_worker_crash(dask_client, worker_crash):
    local = run_grid_search()
    assert local["mean_test_score"].nunique() == 3
    with on_dask(dask_client):
        pd.testing.assert_frame_equal(run_grid_search(), local, check_exact=True)
