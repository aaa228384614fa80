"""AnoShift: ten years of Kyoto University's honeypot traffic."""

from os import PathLike
from pathlib import Path

import numpy as np

from .._utils.files import list_directory
from ..io import Flows, read_flows
from ._tasks import TaskStream, make_period_tasks


def load_anoshift(
    folder: str | PathLike, *, random_state: int | np.random.Generator | None = None
) -> TaskStream:
    """Load AnoShift with one task per year.

    Parameters
    ----------
    folder : path
        The directory with ``<year>_subset.parquet`` for training and
        ``<year>_subset_valid.parquet`` for testing. Without the latter, the last quarter of each
        year is the test set.
    random_state : int or Generator, default=None
        Seeds the order of each task's training rows.

    Returns
    -------
    TaskStream
        The tasks, named after their years.

    References
    ----------
    Dragoi et al., "AnoShift: a distribution shift benchmark for unsupervised anomaly detection",
    NeurIPS 2022.

    Examples
    --------
    >>> tasks = load_anoshift("Kyoto-2016_AnoShift/subset")  # doctest: +SKIP
    """
    files = list_directory(Path(folder), "[0-9][0-9][0-9][0-9]_subset*.parquet")
    if not files:
        raise FileNotFoundError(f"No <year>_subset.parquet in {folder}. Pass their directory.")
    parts = [read_flows(file).labelled() for file in files]
    flows, sizes = Flows.concat(parts), [len(part) for part in parts]
    is_test = np.repeat([file.stem.endswith("_valid") for file in files], sizes)
    return make_period_tasks(
        flows.X,
        flows.y,
        flows.family,
        period=np.repeat([int(file.name[:4]) for file in files], sizes),
        is_test=is_test if is_test.any() else None,
        random_state=random_state,
    )
