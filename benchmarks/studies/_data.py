"""The datasets of the studies and benchmarks, and their task splits.

`data_directory` contains the datasets. None selects small synthetic data, for ``--quick``.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from sklearn_cl import datasets
from sklearn_cl.datasets import Flows, TaskStream, Telemetry
from sklearn_cl.preprocessing import FlowEncoder


@dataclass(frozen=True)
class FlowSet:
    """A labeled flow dataset, whose attack families are split among the tasks."""

    files: tuple[str, ...]
    n_tasks: int
    buffer_size: int
    shuffle: bool = False  # set if the files are sorted by label

    def load_flows(self, data_directory: Path | None) -> Flows:
        """Return the flows in file order."""
        if data_directory is None:
            return datasets.make_flow_stream(1200, attack_share=0.3, random_state=0)
        # A pattern that matches nothing is passed on, for the reader to report.
        paths = [
            path
            for name in self.files
            for path in sorted(data_directory.glob(name)) or [data_directory / name]
        ]
        return datasets.read_flows(paths).labelled()

    def load_flows_by_time(self, data_directory: Path | None) -> Flows:
        """Return the flows by time, or in file order if they have none."""
        flows = self.load_flows(data_directory)
        return flows if flows.time is None else flows[np.argsort(flows.time, kind="stable")]

    def make_tasks(self, data_directory: Path | None, seed: int) -> TaskStream:
        """Return the tasks, with the rows encoded as numbers but not scaled."""
        return datasets.make_family_tasks(
            *_load_encoded_flows(self, data_directory),
            n_tasks=self.n_tasks,
            shuffle=self.shuffle,
            random_state=seed,
        )

    def make_validation_tasks(self, data_directory: Path | None, seed: int) -> TaskStream:
        """Return the same protocol inside the training rows of `tasks`, for tuning."""
        rows = np.sort(np.concatenate(self.make_tasks(data_directory, seed).train_rows))
        columns = (column[rows] for column in _load_encoded_flows(self, data_directory))
        return datasets.make_family_tasks(
            *columns, n_tasks=self.n_tasks, shuffle=self.shuffle, random_state=seed
        )


@dataclass(frozen=True)
class TelemetrySet:
    """A labeled telemetry dataset, whose channels or machines are split among the tasks."""

    loader: str
    path: str
    n_tasks: int
    buffer_size: int = 1333

    def make_tasks(self, data_directory: Path | None, seed: int) -> TaskStream:
        series = _load_telemetry(self, data_directory)
        return datasets.make_telemetry_tasks(series, n_tasks=self.n_tasks, random_state=seed)


@cache
def _load_encoded_flows(
    dataset: FlowSet, data_directory: Path | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    flows = dataset.load_flows(data_directory)
    return FlowEncoder().fit(flows.X[:1000]).transform(flows.X), flows.y, flows.family


@cache
def _load_telemetry(dataset: TelemetrySet, data_directory: Path | None) -> dict[str, Telemetry]:
    if data_directory is not None:
        return getattr(datasets, dataset.loader)(data_directory / dataset.path)
    labels = (np.arange(100) % 10 == 0).astype(int)
    noise = np.random.default_rng(0).normal(size=(dataset.n_tasks, 100, 5))
    return {str(i): Telemetry(X, X + 3 * labels[:, None], labels) for i, X in enumerate(noise)}


FLOWS = {
    "nsl-kdd": FlowSet(("nsl-kdd/KDDTrain+.txt.gz", "nsl-kdd/KDDTest+.txt.gz"), 5, 1333),
    "kddcup99": FlowSet(("kddcup99/kddcup.data_10_percent.gz",), 5, 5333),
    "unsw-nb15": FlowSet(("unsw-nb15/*.csv.gz",), 9, 6666, shuffle=True),
    # The paper keeps 13,333 rows of the full release, which would be a third of this sample.
    "cicids2017": FlowSet(("cicids2017-improved/*.csv.gz",), 10, 1333, shuffle=True),
}
TELEMETRY = {
    "smap": TelemetrySet("load_smap", "smap-msl/smap_msl.zip", 9),
    "msl": TelemetrySet("load_msl", "smap-msl/smap_msl.zip", 9),
    "smd": TelemetrySet("load_smd", "smd", 4),
}
