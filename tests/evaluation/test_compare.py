from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeClassifier

from sklearn_cl.datasets import make_family_tasks, make_flow_stream
from sklearn_cl.evaluation import _compare, compare, evaluate_tasks


def make_tasks(seed):
    flows = make_flow_stream(600, attack_share=0.3, random_state=0)
    X = flows.X.select_dtypes("number")
    return make_family_tasks(X, flows.y, flows.family, n_tasks=2, random_state=seed)


def drop_timing(table):
    return table.drop(columns="train_seconds")


@pytest.fixture
def evaluated_models(monkeypatch):
    """The estimators that were trained, as opposed to read from the cache."""
    trained = []

    def record_evaluation(model, tasks, **options):
        trained.append(model)
        return evaluate_tasks(model, tasks, **options)

    monkeypatch.setattr(_compare, "evaluate_tasks", record_evaluation)
    return trained


def test_compare_returns_one_seeded_run_per_row_for_any_n_jobs():
    tree = make_pipeline(StandardScaler(), ExtraTreeClassifier())
    arguments = (
        [GaussianNB(), tree, ExtraTreeClassifier()],
        {"dealt": make_tasks, "fixed": make_tasks(9)},
    )
    table = compare(*arguments, seeds=[3, 4], track=True)
    pd.testing.assert_frame_equal(
        drop_timing(table), drop_timing(compare(*arguments, seeds=[3, 4], track=True, n_jobs=2))
    )
    assert len(table) == 12
    record = table.set_index(["dataset", "estimator", "seed"]).loc[
        "dealt", "ExtraTreeClassifier-1", 4
    ]
    expected = evaluate_tasks(
        tree.set_params(extratreeclassifier__random_state=4), make_tasks(4), track=True
    )
    assert record.drop("train_seconds").to_dict() == expected.metrics | expected.transfer()


def test_compare_resumes_from_cache_after_interrupt(tmp_path, evaluated_models):
    def raise_interrupt(record):
        if record["seed"] == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare([GaussianNB()], make_tasks, seeds=4, cache_dir=tmp_path, on_result=raise_interrupt)
    assert len(evaluated_models) == 2
    reported = []
    resumed = compare(
        [GaussianNB()], make_tasks, seeds=4, cache_dir=tmp_path, on_result=reported.append
    )
    assert len(evaluated_models) == len(reported) == 4
    pd.testing.assert_frame_equal(
        drop_timing(resumed), drop_timing(compare([GaussianNB()], make_tasks, seeds=4))
    )


def test_compare_recomputes_truncated_cache_entry(tmp_path, evaluated_models):
    compare([GaussianNB()], make_tasks, seeds=1, cache_dir=tmp_path)
    [file] = tmp_path.iterdir()
    file.write_text(file.read_text()[:-3])
    assert compare([GaussianNB()], make_tasks, seeds=1, cache_dir=tmp_path).notna().all(axis=None)
    assert len(evaluated_models) == 2


def test_cache_is_invalidated_by_parameter_or_data_change(tmp_path, evaluated_models):
    tasks = make_tasks(0)
    edited, renamed, relabeled = tasks.X.copy(), tasks.family.copy(), tasks.y.copy()
    edited.iloc[300, 2] += 1
    renamed[np.flatnonzero(tasks.y)[0]] = "new"
    relabeled[0] = 1
    changes = [
        (GaussianNB(), tasks),
        (GaussianNB(var_smoothing=1e-3), tasks),
        (GaussianNB(), replace(tasks, X=edited)),
        (GaussianNB(), replace(tasks, X=edited.to_numpy())),
        (GaussianNB(), replace(tasks, X=tasks.X.to_numpy())),
        (GaussianNB(), replace(tasks, y=relabeled)),
        (GaussianNB(), replace(tasks, family=renamed)),
        (GaussianNB(), tasks.reorder([1, 0])),
    ]
    for estimator, data in changes * 2:
        compare({"same name": estimator}, data, seeds=1, cache_dir=tmp_path)
    assert len(evaluated_models) == len(changes)


@pytest.mark.parametrize("upgraded", ["sklearn_cl", "scikit-learn", "torch"])
def test_cache_is_invalidated_by_library_upgrade(tmp_path, evaluated_models, monkeypatch, upgraded):
    for release in ("1.0", "1.0", "1.1"):
        monkeypatch.setattr(_compare, "version", {upgraded: release}.get)
        compare([GaussianNB()], make_tasks, seeds=1, cache_dir=tmp_path)
    assert len(evaluated_models) == 2


def test_compare_rejects_invalid_input():
    with pytest.raises(ValueError, match="nothing to compare"):
        compare([], make_tasks)
    with pytest.raises(ValueError, match="make_family_tasks"):
        compare([GaussianNB()], {"raw": make_flow_stream(10)})
