"""The SMAP, MSL and SMD time series."""

import json
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._utils.files import is_regular_file, list_directory
from ._tasks import TaskStream, build_task_stream, check_task_inputs, mask_last_quarter


class Telemetry(NamedTuple):
    """One spacecraft channel or one server: a series to train on, and a labelled one to test on.

    Parameters
    ----------
    train : ndarray of shape (n_train, n_features)
        The earlier series, which has no labels.
    test : ndarray of shape (n_test, n_features)
        The later series.
    test_label : ndarray of shape (n_test,)
        1 at each anomalous step of `test`, 0 elsewhere.

    Examples
    --------
    >>> channel = Telemetry(np.zeros((5, 2)), np.zeros((3, 2)), np.array([0, 1, 0]))
    >>> Telemetry.concat([channel, channel]).test_label
    array([0, 1, 0, 0, 1, 0])
    """

    train: np.ndarray
    test: np.ndarray
    test_label: np.ndarray

    @classmethod
    def concat(cls, parts: Iterable[Telemetry]) -> Telemetry:
        """Concatenate series, as published results on SMAP and MSL do.

        Parameters
        ----------
        parts : iterable of Telemetry
            Series with the same number of features.

        Returns
        -------
        Telemetry
            The concatenated series.
        """
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def load_smap(path: str | PathLike) -> dict[str, Telemetry]:
    """Load the SMAP satellite's channels (Hundman et al., KDD 2018).

    Channel P-2 is excluded, by convention: the labels list it twice, with different anomalies.

    Parameters
    ----------
    path : path
        A directory or zip file with ``labeled_anomalies.csv``, ``data/train/<channel>.npy``
        and ``data/test/<channel>.npy``.

    Returns
    -------
    dict of str to Telemetry
        The channels, in name order.

    Examples
    --------
    >>> smap = Telemetry.concat(load_smap("smap_msl.zip").values())  # doctest: +SKIP
    """
    return _load_spacecraft(Path(path), "SMAP")


def load_msl(path: str | PathLike) -> dict[str, Telemetry]:
    """Load the Curiosity rover's channels (Hundman et al., KDD 2018).

    Parameters
    ----------
    path : path
        The same directory or zip file as for :func:`load_smap`.

    Returns
    -------
    dict of str to Telemetry
        The channels, in name order.

    Examples
    --------
    >>> msl = Telemetry.concat(load_msl("smap_msl.zip").values())  # doctest: +SKIP
    """
    return _load_spacecraft(Path(path), "MSL")


def load_smd(path: str | PathLike) -> dict[str, Telemetry]:
    """Load the Server Machine Dataset (Su et al., KDD 2019).

    Parameters
    ----------
    path : path
        The original directory, with ``<machine>.txt`` in ``train``, ``test`` and ``test_label``;
        or a ``<machine>.npz`` file with arrays of those three names; or a directory of such files.

    Returns
    -------
    dict of str to Telemetry
        The machines, in name order.

    Examples
    --------
    >>> train, test, labels = load_smd("ServerMachineDataset")["machine-1-2"]  # doctest: +SKIP
    """
    path, machines = Path(path), {}
    for file in list_directory(path / "train", "*.txt"):
        text_paths = [path / part / file.name for part in Telemetry._fields]
        machines[file.stem] = _make_telemetry(
            *(np.loadtxt(text_path, delimiter=",") for text_path in text_paths)
        )
    for file in [path] if is_regular_file(path) else list_directory(path, "*.npz"):
        with np.load(file) as arrays:
            if not set(Telemetry._fields) <= set(arrays):
                raise ValueError(f"{file} must contain arrays named train, test and test_label.")
            machines[file.stem] = _make_telemetry(*(arrays[part] for part in Telemetry._fields))
    if not machines:
        raise FileNotFoundError(
            f"No machines at {path}. Pass the directory with train/, test/ and test_label/, "
            "or one with .npz files."
        )
    return machines


def make_telemetry_tasks(
    series: Mapping[str, Telemetry],
    *,
    n_tasks: int | None = None,
    random_state: int | np.random.Generator | None = None,
) -> TaskStream:
    """Assign channels or machines to tasks, for supervised continual learning.

    Only the labelled series are used, one row per step. The anomalies of one channel form a family.
    The last quarter of each channel's normal steps, and of its anomalous ones, is for testing.
    One anomaly may thus lie on both sides of the split, so results cannot be compared with those
    of unsupervised detectors.

    Parameters
    ----------
    series : dict of str to Telemetry
        What :func:`load_smap`, :func:`load_msl` or :func:`load_smd` returned.
    n_tasks : int, default=None
        The number of tasks. By default, each channel is one.
    random_state : int or Generator, default=None
        Seeds the assignment to tasks, and the order of each task's training rows.

    Returns
    -------
    TaskStream
        The tasks.

    Examples
    --------
    >>> channel = Telemetry(np.zeros((5, 2)), np.zeros((40, 2)), np.arange(40) % 2)
    >>> make_telemetry_tasks({"A-1": channel, "A-2": channel})
    <TaskStream: 2 tasks, 60 training rows, 20 test rows>
    """
    n_tasks = len(series) if n_tasks is None else n_tasks
    if not 1 <= n_tasks <= len(series):
        raise ValueError(f"n_tasks must be between 1 and {len(series)}; got {n_tasks}.")
    concatenated = Telemetry.concat(series.values())
    channel = np.repeat(
        np.arange(len(series)), [len(telemetry.test) for telemetry in series.values()]
    )
    X, y, family = check_task_inputs(
        concatenated.test, concatenated.test_label, np.array(list(series))[channel]
    )
    rng = np.random.default_rng(random_state)
    task = rng.permutation(len(series))[channel] % n_tasks
    return build_task_stream(
        X, y, family, task, mask_last_quarter(channel, y), range(1, n_tasks + 1), rng
    )


def _load_spacecraft(path: Path, spacecraft: str) -> dict[str, Telemetry]:
    with ExitStack() as files:
        root: Path | zipfile.Path = path
        has_labels = is_regular_file(path / "labeled_anomalies.csv")
        if is_regular_file(path) and zipfile.is_zipfile(
            archive := files.enter_context(path.open("rb"))
        ):
            root = zipfile.Path(files.enter_context(zipfile.ZipFile(archive)))
            has_labels = (root / "labeled_anomalies.csv").is_file()
        if not has_labels:
            raise FileNotFoundError(
                f"No labeled_anomalies.csv in {path}. Pass the directory or zip file with it."
            )
        table = pd.read_csv(files.enter_context((root / "labeled_anomalies.csv").open("rb")))
        table = table[table["spacecraft"] == spacecraft].drop_duplicates("chan_id", keep=False)
        channels = {}
        for name, anomaly_ranges in sorted(
            zip(table["chan_id"], table["anomaly_sequences"], strict=True)
        ):
            train, test = (
                np.load(files.enter_context((root / "data" / part / f"{name}.npy").open("rb")))
                for part in ("train", "test")
            )
            label = np.zeros(len(test))
            for first, last in json.loads(anomaly_ranges):
                label[first : last + 1] = 1
            channels[name] = _make_telemetry(train, test, label)
    return channels


def _make_telemetry(train: np.ndarray, test: np.ndarray, test_label: np.ndarray) -> Telemetry:
    return Telemetry(train.astype(np.float32), test.astype(np.float32), test_label.astype(int))
