"""The cost of retrieval: Tables 1, 4 and 5, and the paper's training configuration."""

from dataclasses import replace
from time import process_time

import numpy as np
import pandas as pd
from _data import FLOWS
from _images import IMAGES
from _study import QUALITY_METRICS, make_ecbrs_factory
from sklearn.preprocessing import minmax_scale

from sklearn_cl import CBRSClassifier, MIRClassifier, PAPAClassifier, ReplayClassifier
from sklearn_cl.buffers import ECBRS
from sklearn_cl.evaluation import evaluate_tasks
from sklearn_cl.learners import paper_recipe

STEP_COUNTERS = ["n_virtual_steps", "n_steps"]


class TimedMIR(MIRClassifier):
    """MIR that accumulates the CPU time of its virtual steps and of its whole retrieval."""

    def start(self):
        super().start()
        self.seconds_ = {"virtual_seconds": 0.0, "retrieval_seconds": 0.0}

    def virtual_step(self, rows):
        return self._time_call("virtual_seconds", super().virtual_step, rows)

    def retrieve(self, rows):
        return self._time_call("retrieval_seconds", super().retrieve, rows)

    def _time_call(self, name, method, rows):
        start = process_time()
        result = method(rows)
        self.seconds_[name] += process_time() - start
        return result


def time_run(estimator, tasks):
    """Return the metrics, the steps, and the CPU time of learning and then scoring once."""
    ReplayClassifier().fit(np.eye(2), [0, 1])  # so that torch's start-up is not timed
    start = process_time()
    result = evaluate_tasks(estimator, tasks)
    seconds, model = process_time() - start, result.estimator
    steps = {name: getattr(model, f"{name}_", 0) for name in STEP_COUNTERS}
    return result.metrics | steps | getattr(model, "seconds_", {}) | {"cpu_seconds": seconds}


def time_runs(study, estimators, dataset, preprocess=lambda tasks: tasks):
    records = []
    for seed in range(study.n_seeds):
        tasks = preprocess(study.make_tasks(dataset, seed))
        for name, estimator in estimators.items():
            measurements = study.cache_function(time_run)(
                estimator.set_params(random_state=seed), tasks
            )
            records.append({"dataset": dataset, "estimator": name, "seed": seed, **measurements})
    return pd.DataFrame(records)


def time_mir_and_papa(study):
    runs = []
    for name in study.select_datasets(*FLOWS, *IMAGES):
        mir = make_ecbrs_factory(TimedMIR)(study.get_buffer_size(name))
        runs.append(
            time_runs(study, {"MIR + ECBRS": mir} | study.make_estimators(name, ["PAPA"]), name)
        )
    return pd.concat(runs, ignore_index=True)


def run_table1(study):
    """The fraction of MIR's time spent in virtual steps."""
    runs = time_mir_and_papa(study).query("estimator != 'PAPA'")
    fractions = {
        f"{part}_share": runs[f"{part}_seconds"] / runs["cpu_seconds"]
        for part in ("virtual", "retrieval")
    }
    study.report_runs(
        "table1", runs.assign(**fractions), ["virtual_seconds", "cpu_seconds", *fractions]
    )


def run_table4(study):
    """Detection quality and CPU time of PAPA and MIR."""
    study.report_runs("table4", time_mir_and_papa(study), [*QUALITY_METRICS, "cpu_seconds"])


def run_table5(study):
    """Virtual and real step counts of PAPA and MIR."""
    study.report_runs("table5", time_mir_and_papa(study), STEP_COUNTERS)


def scale_min_max(tasks):
    """Scale by the range of all rows. This leaks test data, but follows the paper."""
    return replace(tasks, X=minmax_scale(tasks.X))


def make_paper_estimators(buffer_size):
    params = paper_recipe(buffer_size)
    policy = ECBRS(gamma=0.1, replay="weighted", full_when="largest")
    return {
        "CBRS": CBRSClassifier(**params),
        "ECBRS": ReplayClassifier(buffer_policy=policy, **params),
        "MIR + ECBRS": TimedMIR(buffer_policy=policy, **params),
        "PAPA": PAPAClassifier(buffer_policy=policy, **params),
    }


def run_paper_recipe(study):
    """The replay methods with the paper's wide network, scaling and five passes."""
    runs = pd.concat(
        time_runs(study, make_paper_estimators(study.get_buffer_size(name)), name, scale_min_max)
        for name in study.select_datasets("nsl-kdd")
    )
    study.report_runs("recipe", runs, [*QUALITY_METRICS, *STEP_COUNTERS, "cpu_seconds"])
