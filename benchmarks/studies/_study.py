"""Code shared by the parts of paper.py: methods, datasets, cached runs and reports."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import pandas as pd
from _data import FLOWS, TELEMETRY
from _images import IMAGES, extract_features

import sklearn_cl as cl
from sklearn_cl.buffers import ECBRS
from sklearn_cl.datasets import TaskStream
from sklearn_cl.evaluation import compare
from sklearn_cl.learners import NeuralClassifier

DATASETS = FLOWS | TELEMETRY | IMAGES
QUALITY_METRICS = ["ap_attack", "ap_benign", "roc_auc", "family_recall"]


def make_ecbrs_factory(learner):
    """Return a factory for `learner` with ECBRS and the paper's rule for a full family."""
    return lambda buffer_size: learner(
        buffer_policy=ECBRS(full_when="largest"), buffer_size=buffer_size
    )


# Each takes buffer_size, and is otherwise at its defaults.
METHODS = {
    "No memory": lambda buffer_size: NeuralClassifier(),
    "EWC": lambda buffer_size: cl.EWCClassifier(),
    "SI": lambda buffer_size: cl.SIClassifier(),
    "GEM": cl.GEMClassifier,
    "A-GEM": cl.AGEMClassifier,
    "GSS": cl.GSSClassifier,
    "MIR": partial(cl.MIRClassifier, buffer_policy="reservoir"),
    "CBRS": cl.CBRSClassifier,
    "ECBRS": make_ecbrs_factory(cl.ReplayClassifier),
    "MIR + ECBRS": make_ecbrs_factory(cl.MIRClassifier),
    "PAPA": make_ecbrs_factory(cl.PAPAClassifier),
    "Forest + ECBRS": make_ecbrs_factory(cl.BufferedForestClassifier),
}


@dataclass(frozen=True)
class Study:
    """The options of one invocation. Without `data_directory`, the data is small and synthetic."""

    data_directory: Path | None
    output_directory: Path
    n_seeds: int
    selected_datasets: list[str] | None = None

    @property
    def cache_directory(self) -> Path:
        return self.output_directory / "cache"

    def select_datasets(self, *default_datasets: str) -> list[str]:
        """Return the datasets from --datasets, or else the part's `default_datasets`."""
        return self.selected_datasets or list(
            default_datasets[:1] if self.data_directory is None else default_datasets
        )

    def make_tasks(self, dataset: str, seed: int) -> TaskStream:
        if dataset in IMAGES:
            return IMAGES[dataset].make_tasks(
                extract_features(IMAGES[dataset], self.data_directory, self.cache_directory), seed
            )
        tasks = DATASETS[dataset].make_tasks(self.data_directory, seed)
        return tasks.reorder([0, 1]) if self.data_directory is None else tasks

    def get_buffer_size(self, dataset: str) -> int:
        return 100 if self.data_directory is None else DATASETS[dataset].buffer_size

    def make_estimators(self, dataset: str, names) -> dict:
        return {name: METHODS[name](buffer_size=self.get_buffer_size(dataset)) for name in names}

    def compare_estimators(self, estimators: dict, dataset: str, tasks=None) -> pd.DataFrame:
        """Return one row per estimator and seed. `tasks` overrides the dataset's default tasks."""
        for estimator in estimators.values():
            if self.data_directory is None and hasattr(estimator, "n_estimators"):
                estimator.set_params(n_estimators=5)
        streams = {dataset: tasks or partial(self.make_tasks, dataset)}
        runs = compare(estimators, streams, seeds=self.n_seeds, cache_dir=self.cache_directory)
        return runs.drop(columns="train_seconds")  # cached wall times are not comparable

    def cache_function(self, function):
        return joblib.Memory(self.cache_directory, verbose=0).cache(function)

    def report_runs(
        self, name: str, runs: pd.DataFrame, columns=QUALITY_METRICS, by="estimator"
    ) -> None:
        """Save the runs, and print their means and standard deviations over the seeds."""
        runs.to_csv(self.output_directory / f"{name}.csv", index=False)
        groups = runs.groupby(["dataset", by], sort=False)[list(columns)]
        table = groups.mean().map("{:.4f}".format)
        if self.n_seeds > 1:
            table += groups.std().map(" ± {:.4f}".format)
        print(f"\n{name}\n{table.to_string()}", flush=True)

    def save_figure(self, name: str, figure: plt.Figure) -> None:
        if self.data_directory is None:
            figure.suptitle("Synthetic data")
        figure.savefig(self.output_directory / f"{name}.png", dpi=90)
        plt.close(figure)
        print(f"\nWrote {self.output_directory / name}.png", flush=True)


def make_subplots(n_rows: int, n_columns: int, size: tuple[float, float], **options):
    """Return a figure and its grid of axes, each of about `size` inches."""
    figure_size = (size[0] * n_columns, size[1] * n_rows)
    return plt.subplots(
        n_rows, n_columns, figsize=figure_size, layout="constrained", squeeze=False, **options
    )
