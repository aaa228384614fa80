"""The paper's ablations. Each changes one parameter or component from the defaults."""

import numpy as np
import pandas as pd

from sklearn_cl import ECBRSClassifier
from sklearn_cl._neural._row_gradients import compute_row_gradients
from sklearn_cl.buffers import ECBRS
from sklearn_cl.learners import estimator

DEFAULT_DATASETS = ("cicids2017", "nsl-kdd")


def run_parameter_sweep(study, parameter, values, method_names):
    runs = []
    for name in study.select_datasets(*DEFAULT_DATASETS):
        estimators = {
            f"{method}, {value}": model.set_params(**{parameter: value})
            for value in (values[:2] if study.data_directory is None else values)
            for method, model in study.make_estimators(name, method_names).items()
        }
        runs.append(study.compare_estimators(estimators, name))
    study.report_runs(parameter.rpartition("__")[2], pd.concat(runs))


def run_gamma_ablation(study):
    """ECBRS by gamma, the minimum buffer fraction of its most frequent family."""
    run_parameter_sweep(study, "buffer_policy__gamma", [0.05, 0.1, 0.3, 0.5, 0.8], ["ECBRS"])


def run_buffer_size_ablation(study):
    """ECBRS and PAPA by buffer size."""
    run_parameter_sweep(study, "buffer_size", [100, 333, 1333, 5333], ["ECBRS", "PAPA"])


def run_batch_size_ablation(study):
    """ECBRS and PAPA by batch size."""
    run_parameter_sweep(study, "batch_size", [64, 128, 512, 1024], ["ECBRS", "PAPA"])


def run_task_order_ablation(study):
    """PAPA on one task split: in one order for all seeds, and in a random order for each."""
    runs = []
    for name in study.select_datasets(*DEFAULT_DATASETS):
        tasks, papa = study.make_tasks(name, 0), study.make_estimators(name, ["PAPA"])["PAPA"]

        def shuffle_tasks(seed, tasks=tasks):
            return tasks.reorder(np.random.default_rng(seed).permutation(len(tasks)))

        runs.append(study.compare_estimators({"one order": papa}, name, tasks))
        runs.append(study.compare_estimators({"random orders": papa}, name, shuffle_tasks))
    study.report_runs("task_order", pd.concat(runs))


class RankedECBRS(ECBRS):
    """ECBRS that evicts the victim family's row with the lowest value in `priorities_`."""

    def choose_slot(self, family, uniform_sample):
        slot = super().choose_slot(family, uniform_sample)
        if slot is not None:
            slots = self.slots_[self.families_[slot]]
            slot = slots[self.priorities_[slots].argmin()]
            self.priorities_[slot] = np.inf  # the inserted row is ranked with the next batch
        return slot


@estimator
class GradientEvictionClassifier(ECBRSClassifier):
    """ECBRS that evicts the row with the smallest gradient norm or, at `sign` -1, the largest."""

    sign: int = 1

    def policy(self):
        return RankedECBRS(gamma=self.gamma, full_when="largest")

    def remember(self, batch):
        priorities, stored_slots = np.full(self.buffer_size, np.inf), np.arange(len(self.buffer_))
        if len(stored_slots):
            norms = compute_row_gradients(
                self.network_, self.stored_rows(stored_slots)
            ).compute_norms()
            priorities[stored_slots] = self.sign * norms.numpy(force=True)
        self.buffer_.policy.priorities_ = priorities
        return super().remember(batch)


def run_eviction_ablation(study):
    """ECBRS by eviction rule: a random row, or one selected by gradient norm."""
    runs = []
    for name in study.select_datasets(*DEFAULT_DATASETS):
        size = study.get_buffer_size(name)
        estimators = {
            "random": study.make_estimators(name, ["ECBRS"])["ECBRS"],
            "smallest gradient": GradientEvictionClassifier(buffer_size=size),
            "largest gradient": GradientEvictionClassifier(buffer_size=size, sign=-1),
        }
        runs.append(study.compare_estimators(estimators, name))
    study.report_runs("victim", pd.concat(runs))
