"""The result tables of `profile`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ._subprocess import SubprocessResult
from ._trial import DETECTION_COLUMNS, OPTIMISTIC_COLUMNS

KEY_COLUMNS = ["estimator", "split", "subset"]
TIME_COLUMNS = ["cpu_seconds", "wall_seconds"]
COST_COLUMNS = [
    *TIME_COLUMNS,
    *(f"near_best_{clock}" for clock in TIME_COLUMNS),
    "score_microseconds",
]
METRIC_COLUMNS = [
    *DETECTION_COLUMNS,
    *OPTIMISTIC_COLUMNS,
    "n_rows",
    "n_epochs",
    *COST_COLUMNS,
    "peak_mb",
    "added_mb",
]
NEAR_BEST_F1_RATIO = 0.95  # fraction of a run's best F1 that defines the near_best_* times


@dataclass(frozen=True)
class ProfileResult:
    """The result of :func:`profile`. Each table starts with estimator, split and subset.

    Parameters
    ----------
    runs : DataFrame
        One row per run. ``status`` is "finished", "timed out", "failed" or "died", and ``error``
        gives the cause. The metrics are those of the last epoch, not the best; a run that failed or
        died has only its memory use. ``cpu_seconds`` and ``wall_seconds`` count training alone, and
        ``near_best_cpu_seconds`` and ``near_best_wall_seconds`` count it until F1 first came within
        5% of the run's best. ``score_microseconds`` is CPU time per test row. ``peak_mb`` is
        resident memory, of which ``added_mb`` was allocated after the libraries and rows were
        loaded. ``recall_at_0.01`` and ``recall_at_0.001`` are points on the test rows' ROC curve:
        the recall at 1% and 0.1% false alarms.
        ``oracle_f1`` and ``adjusted_f1`` choose their thresholds on the test labels; see
        :func:`point_adjusted_f1`.
    epochs : DataFrame
        One row per epoch: the cumulative training time, and the metrics.
    memory : DataFrame
        One row per sample: ``resident_mb`` and ``virtual_mb``, by the time since the run began,
        scoring included.

    Examples
    --------
    >>> runs = pd.DataFrame({"estimator": "a", "subset": 1.0, "status": ["finished", "died"]})
    >>> result = ProfileResult(runs.assign(f1=[0.8, np.nan]), pd.DataFrame(), pd.DataFrame())
    >>> result.summary().loc["a"].to_dict()
    {'f1': 0.8, 'status': '1 finished, 1 died'}
    """

    runs: pd.DataFrame
    epochs: pd.DataFrame
    memory: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """Return each estimator's mean over the splits at the largest subset, and status counts."""
        full_size_runs = self.runs[self.runs["subset"] == self.runs["subset"].max()]
        groups = full_size_runs.groupby("estimator", sort=False)
        status = groups["status"].agg(
            lambda statuses: ", ".join(
                f"{n} {status_name}" for status_name, n in statuses.value_counts().items()
            )
        )
        return (
            groups[[name for name in METRIC_COLUMNS if name in full_size_runs]]
            .mean()
            .assign(status=status)
        )

    @classmethod
    def _from_runs(cls, runs: list[tuple[dict[str, Any], SubprocessResult]]) -> Self:
        records, epochs, memory = [], [], []
        for record, run in runs:
            keys = {key: record[key] for key in KEY_COLUMNS}
            records.append(record)
            epochs += [keys | epoch for epoch in run.yielded if "epoch" in epoch]
            for sample in run.memory:
                elapsed = {clock: sample[clock] - run.memory[0][clock] for clock in TIME_COLUMNS}
                memory.append(keys | sample | elapsed)
        return cls(
            pd.DataFrame(records, columns=[*KEY_COLUMNS, "status", *METRIC_COLUMNS, "error"]),
            pd.DataFrame(
                epochs, columns=[*KEY_COLUMNS, "epoch", *TIME_COLUMNS, *DETECTION_COLUMNS]
            ),
            pd.DataFrame(
                memory, columns=[*KEY_COLUMNS, *TIME_COLUMNS, "resident_mb", "virtual_mb"]
            ),
        )


def summarize_run(run: SubprocessResult) -> dict[str, Any]:
    """Return a run's status and metrics, as a row of `ProfileResult.runs`."""
    epochs = [record for record in run.yielded if "epoch" in record]
    metrics: dict[str, Any] = {"status": run.status, "error": run.error, "n_epochs": len(epochs)}
    if run.memory:
        metrics |= {"peak_mb": run.peak_mb, "added_mb": run.peak_mb - run.memory[0]["resident_mb"]}
    if not epochs or run.status in ("failed", "died"):
        return metrics
    metrics |= epochs[-1] | run.yielded[-1]
    del metrics["epoch"]
    if "f1" in metrics:
        f1 = np.array([record["f1"] for record in epochs])
        near_best_epoch = epochs[np.argmax(f1 >= NEAR_BEST_F1_RATIO * f1.max())]
        metrics |= {f"near_best_{clock}": near_best_epoch[clock] for clock in TIME_COLUMNS}
    return metrics
