"""Splitting of labeled rows into a sequence of tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils.arrays import take_rows
from .._utils.families import get_family_names, has_benign_class
from .._utils.formatting import format_list
from .._utils.labels import ATTACK, BENIGN, NO_LABEL, find_benign_index

MAX_PERIODS = 1000  # bounds the task count, which rejects unrounded timestamps as periods


@dataclass(frozen=True, eq=False, repr=False)
class TaskStream:
    """A dataset with the training and test indices of each task.

    ``len(tasks)`` is the number of tasks. ``dataclasses.replace(tasks, X=...)`` keeps the split
    and swaps the features.

    Parameters
    ----------
    X : DataFrame, array or tensor of shape (n_rows, ...)
        All the rows.
    y : ndarray of shape (n_rows,)
        The labels: 1 for an attack and 0 for a benign row, or any classes.
    family : ndarray of shape (n_rows,)
        The attack type of each row, or ``"benign"``. Without benign rows, the name of its class.
    train_rows : list of ndarray
        Indices of each task's training rows, in the order in which they are learned.
    test_rows : list of ndarray
        Indices of each task's test rows.
    names : list of str
        A name for each task.

    Examples
    --------
    >>> y = np.arange(80) % 2
    >>> tasks = make_family_tasks(np.zeros((80, 3)), y, n_tasks=2, random_state=0)
    >>> tasks
    <TaskStream: 2 tasks, 60 training rows, 20 test rows>
    >>> X, y, family = tasks.train(0)
    """

    X: Any
    y: np.ndarray
    family: np.ndarray
    train_rows: list[np.ndarray]
    test_rows: list[np.ndarray]
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        n_train, n_test = (sum(map(len, rows)) for rows in (self.train_rows, self.test_rows))
        return f"<TaskStream: {len(self)} tasks, {n_train:,} training rows, {n_test:,} test rows>"

    def train(self, task: int | None = None) -> tuple[Any, np.ndarray, np.ndarray]:
        """Return `X`, `y` and `family` to train on, for the index `task` or else for all tasks."""
        return self._take_split(self.train_rows, task)

    def test(self, task: int | None = None) -> tuple[Any, np.ndarray, np.ndarray]:
        """Return `X`, `y` and `family` to test on, for the index `task` or else for all tasks."""
        return self._take_split(self.test_rows, task)

    def reorder(self, order: Sequence[int]) -> TaskStream:
        """Return the tasks at the indices in `order`, which may be a permutation or a subset."""
        return replace(
            self,
            train_rows=[self.train_rows[task] for task in order],
            test_rows=[self.test_rows[task] for task in order],
            names=[self.names[task] for task in order],
        )

    def merged(self) -> TaskStream:
        """Concatenate all tasks into one, for joint training."""
        train, test = np.concatenate(self.train_rows), np.concatenate(self.test_rows)
        return replace(self, train_rows=[train], test_rows=[test], names=["all"])

    def _take_split(
        self, rows: list[np.ndarray], task: int | None
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        indices = np.concatenate(rows) if task is None else rows[task]
        return take_rows(self.X, indices), self.y[indices], self.family[indices]


def make_family_tasks(
    X: Any,
    y: ArrayLike,
    family: ArrayLike | None = None,
    *,
    n_tasks: int = 5,
    shuffle: bool = False,
    random_state: int | np.random.Generator | None = None,
) -> TaskStream:
    """Assign attack families to tasks, so that each family occurs in only one task.

    The families are shuffled and assigned round-robin, and the last quarter of each (at least one
    row, but never its only one) is held out for testing. The benign rows are split into consecutive
    parts. The tail of each part is held out: the number of attack test rows divided by `n_tasks`,
    and at most half the part. Each task's training rows are then shuffled.

    Parameters
    ----------
    X : DataFrame, array or tensor of shape (n_rows, ...)
        The rows.
    y : array-like of shape (n_rows,)
        1 for an attack and 0 for a benign row, or names among which is "benign" or "normal".
    family : array-like of shape (n_rows,), default=None
        The attack type of each row. Without it, the labels are the families.
    n_tasks : int, default=5
        The number of tasks. Tasks without a family contain only benign rows.
    shuffle : bool, default=False
        Whether "last" and "consecutive" refer to a random order and not to the input order.
        Use it for files that come sorted by label.
    random_state : int or Generator, default=None
        Seeds the assignment to tasks and the shuffles.

    Returns
    -------
    TaskStream
        The tasks.

    References
    ----------
    Amalapuram, Channappayya and Tamma, "Augmented memory replay-based continual learning
    approaches for network intrusion detection", NeurIPS 2023.

    Examples
    --------
    >>> from sklearn_cl.datasets import make_flow_stream
    >>> flows = make_flow_stream(4000, n_families=6, random_state=0)
    >>> tasks = make_family_tasks(flows.X, flows.y, flows.family, n_tasks=3, random_state=0)
    >>> len(set(tasks.train(0)[2]) - {"benign"})
    2
    """
    X, y, family = check_task_inputs(X, y, family)
    rng = np.random.default_rng(random_state)
    order = rng.permutation(len(y)) if shuffle else np.arange(len(y))
    is_benign = family[order] == BENIGN
    benign_rows, attack_rows = order[is_benign], order[~is_benign]
    if not len(benign_rows):
        raise ValueError(
            'y has no benign label. Name that label "benign", or use make_class_tasks.'
        )
    if not 1 <= n_tasks <= len(benign_rows) // 2:
        raise ValueError(
            f"n_tasks must be between 1 and {len(benign_rows) // 2}, since every task needs two of "
            f"the {len(benign_rows)} benign rows. Got {n_tasks}."
        )
    task, is_test = np.empty(len(y), dtype=int), np.zeros(len(y), dtype=bool)
    codes, names = pd.factorize(family[attack_rows], sort=True)
    task[attack_rows] = rng.permutation(len(names))[codes] % n_tasks
    is_test[attack_rows] = mask_last_quarter(codes)

    n_benign_test_rows = max(1, int(is_test.sum()) // n_tasks)
    for task_index, part in enumerate(np.array_split(benign_rows, n_tasks)):
        task[part] = task_index
        is_test[part[-min(n_benign_test_rows, len(part) // 2) :]] = True
    return build_task_stream(X, y, family, task, is_test, range(1, n_tasks + 1), rng)


def make_class_tasks(
    X: Any,
    y: ArrayLike,
    *,
    n_tasks: int = 5,
    shuffle_classes: bool = False,
    is_test: ArrayLike | None = None,
    random_state: int | np.random.Generator | None = None,
) -> TaskStream:
    """Give each task its own classes, for class-incremental learning.

    The model never receives a row's task, so it has to choose among all the classes.

    Parameters
    ----------
    X : DataFrame, array or tensor of shape (n_rows, ...)
        The rows.
    y : array-like of shape (n_rows,)
        Labels of any type.
    n_tasks : int, default=5
        The classes are split into this many groups, as equal as possible.
    shuffle_classes : bool, default=False
        Whether the classes come in a random order. By default they come sorted.
    is_test : array-like of bool of shape (n_rows,), default=None
        The test rows. By default, the last quarter of each class.
    random_state : int or Generator, default=None
        Seeds the order of the classes, and that of each task's training rows.

    Returns
    -------
    TaskStream
        The tasks, named after their classes.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> make_class_tasks(*load_digits(return_X_y=True)).names
    ['0, 1', '2, 3', '4, 5', '6, 7', '8, 9']
    """
    X, y, family = check_task_inputs(X, y, None, is_test=is_test)
    codes, classes = pd.factorize(y, sort=True)
    if not 1 <= n_tasks <= len(classes):
        raise ValueError(
            f"n_tasks must be between 1 and {len(classes)}, the number of classes. Got {n_tasks}."
        )
    rng = np.random.default_rng(random_state)
    order = rng.permutation(len(classes)) if shuffle_classes else np.arange(len(classes))
    task_of_class, names = np.empty(len(classes), dtype=int), []
    for task_index, group in enumerate(np.array_split(order, n_tasks)):
        task_of_class[group] = task_index
        names.append(format_list(classes[np.sort(group)], limit=4))
    test_mask = mask_last_quarter(codes) if is_test is None else np.asarray(is_test, dtype=bool)
    return build_task_stream(X, y, family, task_of_class[codes], test_mask, names, rng)


def make_period_tasks(
    X: Any,
    y: ArrayLike,
    family: ArrayLike | None = None,
    *,
    period: ArrayLike,
    is_test: ArrayLike | None = None,
    attack_ratio: float | None = None,
    random_state: int | np.random.Generator | None = None,
) -> TaskStream:
    """Make one task of each period: a day of traffic, a year of AnoShift, a bucket of CLEAR.

    Parameters
    ----------
    X : DataFrame, array or tensor of shape (n_rows, ...)
        The rows, oldest first within each period.
    y : array-like of shape (n_rows,)
        1 for an attack and 0 for a benign row, or any classes.
    family : array-like of shape (n_rows,), default=None
        The attack type of each row. Without it, the labels are the families.
    period : array-like of shape (n_rows,)
        The period of each row; tasks follow the sorted values, of which there may be 1,000.
        ``flows.time.astype("datetime64[D]")`` gives one task per day.
    is_test : array-like of bool of shape (n_rows,), default=None
        The test rows. By default, the last quarter of each family in each period, the benign
        rows included.
    attack_ratio : float, default=None
        Subsamples each task's training attacks to this many per benign row, keeping at least one.
    random_state : int or Generator, default=None
        Seeds the subsampling, and the order of each task's training rows.

    Returns
    -------
    TaskStream
        The tasks, named after their periods.

    Examples
    --------
    >>> y, year = np.arange(80) % 2, np.repeat([2006, 2007], 40)
    >>> make_period_tasks(np.zeros((80, 3)), y, period=year).names
    ['2006', '2007']
    """
    X, y, family = check_task_inputs(X, y, family, period=period, is_test=is_test)
    if pd.isna(np.asarray(period)).any():
        raise ValueError("Some rows have no period. Fill in period, or drop those rows.")
    names, task = np.unique(np.asarray(period), return_inverse=True)
    if len(names) > MAX_PERIODS:
        raise ValueError(
            f"period has {len(names):,} values, and the limit is {MAX_PERIODS:,}. "
            'Round times first, as in time.astype("datetime64[D]").'
        )
    test_mask = (
        mask_last_quarter(task, family) if is_test is None else np.asarray(is_test, dtype=bool)
    )
    rng = np.random.default_rng(random_state)
    return build_task_stream(X, y, family, task, test_mask, names, rng, attack_ratio)


def check_task_inputs(
    X: Any, y: ArrayLike, family: ArrayLike | None, **row_arrays: Any
) -> tuple[Any, np.ndarray, np.ndarray]:
    """Validate the inputs. Return indexable rows, their labels, and their family names."""
    if hasattr(X, "tocsr"):  # other sparse formats lack row indexing
        X = X.tocsr()
    elif not hasattr(X, "shape"):
        X = np.asarray(X)
    arrays = {"y": y, "family": family, **row_arrays}
    lengths = {"X": X.shape[0]} | {
        name: len(array) for name, array in arrays.items() if array is not None
    }
    if len(set(lengths.values())) > 1:
        raise ValueError(f"Every argument needs one entry per row, but the lengths are {lengths}.")
    labels = np.asarray(y)
    if labels.ndim != 1 or pd.isna(labels).any() or NO_LABEL in set(pd.unique(labels)):
        raise ValueError("y must contain one label for each row. Use flows.labelled() to drop -1.")
    codes, classes = pd.factorize(labels, sort=True)
    if len(classes) < 2:
        raise ValueError("y must contain both 0 (benign) and 1 (attack), or two or more classes.")

    if set(classes) == {0, 1}:
        labels = labels.astype(int)
    names = get_family_names(labels, None if family is None else pd.Series(family, dtype="str"))
    counts = np.bincount(codes)
    if has_benign_class(classes.tolist(), counts):
        is_benign = codes == find_benign_index(classes, counts)
        names[names == BENIGN] = ATTACK  # y takes precedence over family
        names[is_benign] = BENIGN
    return X, labels, names


def mask_last_quarter(*keys: np.ndarray) -> np.ndarray:
    """Return a mask of the last quarter of each group: at least one row, unless it has only one."""
    groups = pd.Series(keys[0]).groupby(list(keys))
    n_preceding = groups.cumcount().to_numpy()
    n_following = groups.cumcount(ascending=False).to_numpy()
    return (n_following < np.maximum(1, (n_preceding + n_following + 1) // 4)) & (n_preceding > 0)


def build_task_stream(
    X: Any,
    y: np.ndarray,
    family: np.ndarray,
    task: np.ndarray,
    is_test: np.ndarray,
    names: Any,
    rng: np.random.Generator,
    attack_ratio: float | None = None,
) -> TaskStream:
    """Build the stream from each row's task (-1 for none) and whether it is a test row."""
    if attack_ratio is not None and not attack_ratio > 0:
        raise ValueError(f"attack_ratio must be positive, such as 0.01. Got {attack_ratio}.")
    if attack_ratio is not None and BENIGN not in family:
        raise ValueError("attack_ratio needs benign rows, and these labels have none.")
    train_rows, test_rows = [], []
    for task_index, name in enumerate(names):
        rows = np.flatnonzero(task == task_index)
        train = rows[~is_test[rows]]
        if not len(train):
            raise ValueError(f"Task {name} has no training rows. Use fewer, larger tasks.")
        if attack_ratio is not None:
            is_benign = family[train] == BENIGN
            benign_rows, attack_rows = train[is_benign], rng.permutation(train[~is_benign])
            n_attacks = max(1, round(attack_ratio * len(benign_rows)))
            train = np.r_[benign_rows, attack_rows[:n_attacks]]
        train_rows.append(rng.permutation(train))
        test_rows.append(rows[is_test[rows]])
    return TaskStream(X, y, family, train_rows, test_rows, [str(name) for name in names])
