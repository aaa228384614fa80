"""Comparison of several estimators on several task streams."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.utils.parallel import Parallel, delayed

from .._utils.introspection import get_nested_attribute
from .._utils.seeds import clone_with_seed
from ..datasets import TaskStream
from ._estimators import assign_estimator_names
from ._scorers import Scoring, check_scoring
from ._tasks import evaluate_tasks

Dataset = TaskStream | Callable[[int], TaskStream]


def compare(
    estimators: Mapping[str, Any] | Iterable[Any],
    datasets: Mapping[str, Dataset] | Dataset,
    *,
    scoring: Scoring = None,
    seeds: int | Iterable[int] = 5,
    track: bool = False,
    n_jobs: int | None = None,
    cache_dir: str | PathLike | None = None,
    on_result: Callable[[dict[str, Any]], Any] | None = None,
) -> pd.DataFrame:
    """Run :func:`evaluate_tasks` for every estimator, dataset and seed.

    Parameters
    ----------
    estimators : dict of str to estimator, or list of estimators
        The estimators in a list are named after the class of their final step. Each run's seed
        replaces every ``random_state`` in the estimator.
    datasets : dict of str to dataset, or one dataset
        A dataset is a `TaskStream`, or a function from a seed to one, so that the task split varies
        with the seed too.
    scoring : str, callable, list or dict, default=None
        The metrics to compute, as for :func:`evaluate_tasks`.
    seeds : int or list of int, default=5
        The seeds, or their number, starting at 0.
    track : bool, default=False
        Whether to add ``forgetting``, ``backward_transfer`` and ``forward_transfer``. They use the
        first metric of `scoring`: by default family recall, or accuracy for non-intrusion data.
    n_jobs : int, default=None
        The number of parallel runs, on joblib's current backend.
    cache_dir : path, default=None
        The directory in which each result is cached on completion, so that an interrupted
        comparison resumes. A result is reused only for the same parameters, rows, split and library
        versions. The cache key omits the code of your own estimator: clear the directory after
        editing it.
    on_result : callable, default=None
        Called with each row of the result, as a dict, when its run completes.

    Returns
    -------
    DataFrame
        One row per run: ``dataset``, ``estimator``, ``seed``, the metrics and ``train_seconds``,
        with ``n_steps`` and ``n_virtual_steps`` for learners that count them.

    Examples
    --------
    >>> from sklearn.naive_bayes import BernoulliNB, GaussianNB
    >>> from sklearn_cl.datasets import make_family_tasks, make_flow_stream
    >>> flows = make_flow_stream(2000, random_state=0)
    >>> tasks = make_family_tasks(flows.X.select_dtypes("number"), flows.y, flows.family)
    >>> table = compare([GaussianNB(), BernoulliNB()], {"synthetic": tasks}, seeds=1)
    >>> table[["dataset", "estimator", "seed"]]
         dataset    estimator  seed
    0  synthetic   GaussianNB     0
    1  synthetic  BernoulliNB     0
    """
    named_estimators = assign_estimator_names(estimators)
    streams = datasets if isinstance(datasets, Mapping) else {"data": datasets}
    seeds = list(seeds if isinstance(seeds, Iterable) else range(seeds))
    if not (named_estimators and streams and seeds):
        raise ValueError(
            "There is nothing to compare: estimators, datasets and seeds must all be non-empty."
        )
    check_scoring(scoring)  # reject an unknown scorer name before any run starts
    if cache_dir is not None:
        Path(cache_dir).mkdir(parents=True, exist_ok=True)

    records: list[dict[str, Any]] = []
    cache_paths, jobs = {}, []

    def record_result(run_index: int, metrics: dict[str, float]) -> None:
        records[run_index] |= metrics
        if on_result:
            on_result(records[run_index])

    for (dataset, stream), seed in product(streams.items(), seeds):
        tasks = stream(seed) if callable(stream) else stream
        if not isinstance(tasks, TaskStream):
            raise ValueError(
                f"Dataset {dataset!r} must be a TaskStream; got {type(tasks).__name__}. "
                "See make_family_tasks."
            )
        fingerprint = None if cache_dir is None else _compute_fingerprint(tasks, scoring)
        for name, estimator in named_estimators.items():
            model, run_index = clone_with_seed(estimator, seed), len(records)
            records.append({"dataset": dataset, "estimator": name, "seed": seed})
            if cache_dir is not None:
                cache_key = joblib.hash((model, fingerprint, seed, track))
                cache_paths[run_index] = Path(cache_dir, f"{cache_key}.json")
            if run_index in cache_paths and (
                cached_metrics := _read_cached_metrics(cache_paths[run_index])
            ):
                record_result(run_index, cached_metrics)
            else:
                jobs.append(delayed(_run_evaluation)(run_index, model, tasks, scoring, track))

    # Only this process writes the cache, so workers need no shared file system.
    for run_index, metrics in Parallel(n_jobs, return_as="generator_unordered", batch_size=1)(jobs):
        if run_index in cache_paths:
            cache_paths[run_index].write_text(json.dumps(metrics))
        record_result(run_index, metrics)
    return pd.DataFrame(records)


def _run_evaluation(
    run_index: int, model: Any, tasks: TaskStream, scoring: Scoring, track: bool
) -> tuple[int, dict[str, float]]:
    result = evaluate_tasks(model, tasks, scoring=scoring, track=track)
    metrics = result.metrics | (result.transfer() if track else {})
    metrics["train_seconds"] = result.train_seconds
    for name in ("n_steps", "n_virtual_steps"):
        if (count := get_nested_attribute(result.estimator, f"{name}_")) is not None:
            metrics[name] = int(count)
    return run_index, metrics


def _compute_fingerprint(tasks: TaskStream, scoring: Scoring) -> str:
    """Hash by value, since the pickles of equal frames and tensors can differ between runs."""
    if isinstance(X := tasks.X, pd.DataFrame):
        X = str(X.dtypes.to_dict()), pd.util.hash_pandas_object(X, index=False).to_numpy()
    elif hasattr(X, "__array__"):
        X = np.asarray(X)
    versions = []
    for name in ("sklearn_cl", "scikit-learn", "torch", "numpy"):
        with suppress(PackageNotFoundError):
            versions.append(version(name))
    label_hashes = [
        pd.util.hash_array(np.asarray(column, dtype=object)) for column in (tasks.y, tasks.family)
    ]
    scorers = joblib.wrap_non_picklable_objects(check_scoring(scoring))  # such as a lambda
    return joblib.hash((X, label_hashes, tasks.train_rows, tasks.test_rows, scorers, versions))


def _read_cached_metrics(path: Path) -> dict[str, float] | None:
    try:
        return json.loads(path.read_text())
    except FileNotFoundError, ValueError:  # not cached, or truncated by an interrupted write
        return None
