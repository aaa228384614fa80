import numpy as np
import pandas as pd
import pytest
import torch

from sklearn_cl.datasets import (
    load_anoshift,
    make_class_tasks,
    make_family_tasks,
    make_period_tasks,
)

FAMILY_SIZES = {"benign": 300, "a": 100, "b": 47, "c": 8, "d": 2, "e": 1}


@pytest.fixture
def rows():
    family = np.random.default_rng(0).permutation(
        np.repeat(list(FAMILY_SIZES), list(FAMILY_SIZES.values()))
    )
    return np.arange(len(family))[:, None], family != "benign", family


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("n_tasks", [1, 2, 7])
def test_make_family_tasks_partitions_rows_and_families(rows, n_tasks, shuffle):
    tasks = make_family_tasks(*rows, n_tasks=n_tasks, shuffle=shuffle, random_state=0)
    assert sorted(np.concatenate(tasks.train_rows + tasks.test_rows)) == list(range(len(rows[0])))
    task_families = [set(tasks.train(task)[2]) - {"benign"} for task in range(n_tasks)]
    assert sum(map(len, task_families)) == 5
    assert np.ptp(list(map(len, task_families))) <= 1
    assert all(
        set(tasks.test(task)[2]) <= {"benign", *task_families[task]} for task in range(n_tasks)
    )
    counts = pd.Series(tasks.test()[2]).value_counts().to_dict()
    assert counts == {"benign": 39 // n_tasks * n_tasks, "a": 25, "b": 11, "c": 2, "d": 1}


def test_make_family_tasks_holds_out_tails_and_shuffles_training_rows(rows):
    _, y, family = rows
    tasks = make_family_tasks(*rows, n_tasks=3, random_state=0)
    X_test, _, family_test = tasks.test()
    assert X_test[family_test == "a", 0].tolist() == np.flatnonzero(family == "a")[-25:].tolist()
    for task, part in enumerate(np.flatnonzero(~y).reshape(3, 100)):
        train, test = tasks.train_rows[task], tasks.test_rows[task]
        assert (sorted(train[~y[train]]), list(test[~y[test]])) == (
            list(part[:87]),
            list(part[87:]),
        )
        assert sorted(train) != list(train)
    shuffled = make_family_tasks(*rows, n_tasks=3, shuffle=True, random_state=0)
    assert set(shuffled.test()[0].flat) != set(X_test.flat)


def test_make_family_tasks_holds_out_at_most_half_of_benign_rows():
    y = np.arange(420) >= 20
    assert np.sum(make_family_tasks(np.zeros((420, 1)), y, n_tasks=2).test()[1] == 0) == 10


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        lambda X: pd.DataFrame(X, index=X[::-1, 0]),
        lambda X: torch.tensor(X).reshape(-1, 1, 1, 1),
    ],
)
def test_make_family_tasks_accepts_lists_frames_and_tensors(rows, convert):
    tasks = make_family_tasks(convert(rows[0]), *rows[1:], random_state=0).reorder([3, 1])
    assert tasks.names == ["4", "2"]
    assert np.ravel(tasks.train(0)[0]).tolist() == tasks.train_rows[0].tolist()


def test_make_period_tasks_makes_one_task_per_day():
    time = np.datetime64("2024-03-01T00:00") + np.arange(3 * 1440)[::-1]
    y = np.arange(len(time)) % 9 == 0
    day = time.astype("datetime64[D]")
    tasks = make_period_tasks(time[:, None], y, period=day, attack_ratio=0.01, random_state=0)
    assert tasks.names == ["2024-03-01", "2024-03-02", "2024-03-03"]
    for task, name in enumerate(tasks.names):
        assert set(day[np.r_[tasks.train_rows[task], tasks.test_rows[task]]].astype(str)) == {name}
        assert np.bincount(tasks.train(task)[1]).tolist() == [960, 10]
        assert np.bincount(tasks.test(task)[1]).tolist() == [320, 40]
    with pytest.raises(ValueError, match="Round times first"):
        make_period_tasks(time[:, None], y, period=time)
    day[0] = np.datetime64("NaT")
    with pytest.raises(ValueError, match="no period"):
        make_period_tasks(time[:, None], y, period=day)


def test_anoshift_tests_each_year_on_its_validation_file(tmp_path):
    fields = ["c00", "dns", "c20", "c30", *"0" * 9, "S0", "2006_11", *"000"]
    columns = {str(index): field for index, field in enumerate(fields)}
    for name, labels in {"": ["1", "1", "-1", "-2"], "_valid": ["1", "-1"]}.items():
        for year in (2007, 2006):
            pd.DataFrame(columns | {"18": labels, "19": "tcp"}).to_parquet(
                tmp_path / f"{year}_subset{name}.parquet"
            )
    tasks = load_anoshift(tmp_path)
    assert tasks.names == ["2006", "2007"]
    assert (sorted(tasks.train(1)[1]), list(tasks.test(1)[1])) == ([0, 0, 1, 1], [0, 1])
    with pytest.raises(FileNotFoundError, match="subset"):
        load_anoshift(tmp_path / "elsewhere")


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, -1, 0], r"flows.labelled\(\)"),
        ([0, 1, 2, 3], "make_class_tasks"),
        ([0, 0, 0, 0], "both 0"),
        ([0, 1], "one entry per row"),
        ([0, 0, 1, 1], "n_tasks must be between 1 and 1"),
    ],
)
def test_make_family_tasks_rejects_invalid_labels(y, message):
    with pytest.raises(ValueError, match=message):
        make_family_tasks(np.zeros((4, 1)), y)


@pytest.mark.parametrize("shuffle_classes", [False, True])
def test_make_class_tasks_partitions_classes(shuffle_classes):
    y = np.tile(list("abcdefg"), 8)
    tasks = make_class_tasks(
        np.arange(56)[:, None], y, n_tasks=3, shuffle_classes=shuffle_classes, random_state=0
    )
    assert sorted(np.concatenate(tasks.train_rows + tasks.test_rows)) == list(range(56))
    assert sorted(tasks.test()[0].flat) == list(range(42, 56))
    for task, name in enumerate(tasks.names):
        assert set(tasks.train(task)[1]) == set(tasks.test(task)[1]) == set(name.split(", "))
    assert (tasks.names == ["a, b, c", "d, e", "f, g"]) != shuffle_classes
    with pytest.raises(ValueError, match="between 1 and 7"):
        make_class_tasks(y[:, None], y, n_tasks=8)
