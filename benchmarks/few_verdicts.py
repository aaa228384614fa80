"""Measure Monitor with few verdicts or none. Each line is a mean and deviation over seeds."""

import argparse
import os
import pickle
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import f1_score

from sklearn_cl import BufferedForestClassifier, Monitor
from sklearn_cl.datasets import make_family_tasks
from sklearn_cl.evaluation import analyst_loop, evaluate_tasks, family_recall_score
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

sys.path.append(str(Path(__file__).parent))
from _verdict_streams import STREAMS, TASK_SETS, load_stream, load_task_set, remove_labels


class RandomQueryMonitor(Monitor):
    """Queries flows drawn at random from the last round."""

    def learn(self, flows):
        super().learn(flows).last_flows_ = flows
        return self

    def review(self, n):
        ids = self.score(self.last_flows_)[["id"]]
        return ids.sample(min(n, len(ids)), random_state=self.random_state).drop_duplicates()

    def teach(self, verdicts):
        return super().teach(verdicts, self.last_flows_)


class NoisyVerdictMonitor(Monitor):
    """Receives one verdict in twenty inverted. `truth_` holds the correct ones."""

    def teach(self, verdicts):
        self.truth_, noisy_verdicts = getattr(self, "truth_", {}), {}
        for id_, verdict in verdicts.items():
            rng = np.random.default_rng([self.random_state, self.n_samples_seen_, int(id_[1:], 16)])
            if rng.random() < 0.05:
                self.truth_[id_] = verdict
                verdict = "attack" if verdict == "benign" else "benign"
            noisy_verdicts[id_] = verdict
        return super().teach(noisy_verdicts)


class CorrectedVerdictMonitor(NoisyVerdictMonitor):
    """Receives the same inverted verdicts, and then their corrections."""

    def teach(self, verdicts):
        super().teach(verdicts)
        corrections, self.truth_ = self.truth_, {}
        return Monitor.teach(self, corrections)


VARIANTS = {
    "default": (Monitor, {}),
    "no-context": (Monitor, {"context": False}),
    "no-novelty": (Monitor, {"novelty": False}),
    "random-queue": (RandomQueryMonitor, {}),
    "mistaken": (NoisyVerdictMonitor, {}),
    "corrected": (CorrectedVerdictMonitor, {}),
}


def make_monitor(args, seed):
    monitor_class, settings = VARIANTS[args.variant]
    return monitor_class(false_alarm_rate=args.rate, random_state=seed, **settings)


def compute_family_recall(monitor, flows):
    return family_recall_score(flows.y, monitor.score(flows)["score"], flows.family)


def get_true_families(flows):
    """Return each flow's family by its fingerprint, which is the number in its id."""
    return dict(zip(flows.fingerprints().tolist(), flows.family, strict=True))


def submit_verdicts(monitor, truth, n_verdicts):
    queried_ids = monitor.review(n_verdicts)["id"]
    monitor.teach({id_: truth.get(int(id_[1:], 16)) for id_ in queried_ids})


def measure_loop(name, seed, args):
    """The analyst's loop, with 25 verdicts a round."""
    result = analyst_loop(make_monitor(args, seed), *load_stream(name, args.data))
    return {
        "at_1%": result.metrics["family_recall"],
        "at_0.1%": result.recall_per_family(0.001).mean(),
        "alarms_recall": result.metrics["alarm_family_recall"],
        "false_alarms_%": 100 * result.metrics["false_alarm_rate"],
    }


def measure_without_verdicts(name, seed, args):
    """Learn the benign flows of the first rounds without labels, and score the rest."""
    flows, length = load_stream(name, args.data)
    if args.data is None:
        is_early = np.arange(len(flows)) < 2 * length
    else:
        rounds = pd.factorize((flows.time - flows.time[0]) // pd.Timedelta(length))[0]
        is_early = rounds < {"cicids": 5, "westermo": 2}[name]
    monitor = make_monitor(args, seed).learn(remove_labels(flows[is_early & (flows.y == 0)]))
    return {"at_1%": compute_family_recall(monitor, flows[~is_early])}


def make_tasks(name, seed, args):
    flows, n_tasks = load_task_set(name, args.data)
    rows = flows.X, flows.y, flows.family
    return flows, make_family_tasks(
        *rows, n_tasks=n_tasks, shuffle=name != "nsl-kdd", random_state=seed
    )


def measure_tasks(name, seed, args):
    """The task protocol with 500 verdicts, in two reviews for each task."""
    (flows, tasks), monitor = make_tasks(name, seed, args), make_monitor(args, seed)
    truth = get_true_families(flows[np.concatenate(tasks.train_rows)])
    for rows in tasks.train_rows:
        monitor.learn(remove_labels(flows[rows]))
        for _ in range(2):
            submit_verdicts(monitor, truth, 250 // len(tasks))
    return {"at_1%": compute_family_recall(monitor, flows[np.concatenate(tasks.test_rows)])}


def measure_fully_labeled(name, seed, args):
    """The task protocol with every label, beside the forest alone."""
    (flows, tasks), monitor = make_tasks(name, seed, args), make_monitor(args, seed)
    for rows in tasks.train_rows:
        monitor.learn(flows[rows])
    forest = make_stream_pipeline(FlowEncoder(), BufferedForestClassifier(random_state=seed))
    return {
        "monitor": compute_family_recall(monitor, flows[np.concatenate(tasks.test_rows)]),
        "forest": evaluate_tasks(forest, tasks).metrics["family_recall"],
    }


def measure_ssf_protocol(name, seed, args):
    """SSF's protocol: a fifth of KDDTrain+ with labels, then 50 verdicts for each 5,000 rows."""
    flows, rng = load_task_set(name, args.data)[0], np.random.default_rng(seed)
    n_train, window = (125_973, 5000) if args.data else (900, 300)
    first, rest = np.split(rng.permutation(n_train), [n_train // 5])
    order = np.r_[np.sort(rest), n_train + rng.permutation(len(flows) - n_train)]
    monitor, alarms = make_monitor(args, seed).learn(flows[first]), np.zeros(len(flows), bool)
    truth = get_true_families(flows)
    for rows in np.split(order, range(window, len(order), window)):
        submit_verdicts(monitor.learn(remove_labels(flows[rows])), truth, 50)
        if rows.max() >= n_train:
            alarms[rows] = monitor.score(flows[rows])["alarm"]
    y, alarms = flows.y[n_train:], alarms[n_train:]
    return {"f1": f1_score(y, alarms), "false_alarms_%": 100 * alarms[y == 0].mean()}


def measure_growth(name, seed, args):
    """Learn a stream ten times over, each time a day later, with a review after each."""
    flows, monitor, measurements = load_stream(name, args.data)[0], make_monitor(args, seed), {}
    start_time = time.process_time()
    for day in range(1, 11):
        later = replace(flows, time=flows.time + np.timedelta64(day, "D"))
        submit_verdicts(monitor.learn(remove_labels(later)), get_true_families(later), 25)
        if day in (1, 10):
            measurements[f"cpu_seconds_{day}x"] = time.process_time() - start_time
            measurements[f"state_mib_{day}x"] = len(pickle.dumps(monitor)) / 2**20
            measurements[f"process_mib_{day}x"] = psutil.Process().memory_info().rss / 2**20
    return measurements


CHOICES = {
    "default": ("sklearn_cl.active._query_strategy.EXPLORATION_WEIGHT", 0.02),
    "more exploration": ("sklearn_cl.active._query_strategy.EXPLORATION_WEIGHT", 0.1),
    "less novelty": ("sklearn_cl.learners.semi_supervised._scoring_model.NOVELTY_WEIGHT", 0.2),
    "equal weights": ("sklearn_cl.learners.semi_supervised._refit.PRESUMED_WEIGHT", 1.0),
}


def measure_choices(name, seed, args):
    """For each stream, the recall of the setting that does best on the other four."""
    recalls = {}
    for choice, (constant, value) in CHOICES.items():
        with patch(constant, value):
            recalls[choice] = {other: measure_loop(other, seed, args)["at_1%"] for other in STREAMS}
    table = pd.DataFrame(recalls)
    table["chosen"] = best = [table.drop(other).mean().idxmax() for other in STREAMS]
    print(table.round(3).to_string())
    return {other: table.loc[other, choice] for other, choice in zip(STREAMS, best, strict=True)}


PARTS = {
    "loop": (measure_loop, STREAMS),
    "no-verdicts": (measure_without_verdicts, ("cicids", "westermo")),
    "tasks": (measure_tasks, TASK_SETS),
    "labelled": (measure_fully_labeled, TASK_SETS),
    "ssf": (measure_ssf_protocol, ("nsl-kdd",)),
    "growth": (measure_growth, ("ctu13",)),
    "choices": (measure_choices, ("all",)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--only", nargs="+", metavar="DATASET", help="leave out the others")
    parser.add_argument("--variant", choices=VARIANTS, default="default")
    parser.add_argument("--rate", type=float, default=0.01, help="the monitor's false-alarm rate")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--quick", action="store_true", help="a few seconds on synthetic data")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()}")
    if args.quick:
        print("Every dataset named below is a small synthetic substitute.")
        args.data, args.seeds, args.only = None, [0], ["cicids", "nsl-kdd"]
        args.parts = args.parts or ["loop", "no-verdicts", "ssf"]
    elif args.data is None:
        parser.error("pass --data, the directory that holds the datasets, or --quick")

    warnings.simplefilter("ignore", UserWarning)  # about changes in the alarm rate
    for part in args.parts or PARTS:
        measure, names = PARTS[part]
        for name in (name for name in names if name in (args.only or names)):
            runs = pd.DataFrame([measure(name, seed, args) for seed in args.seeds])
            measurements = (f"{k}={runs[k].mean():.3f}±{runs[k].std(ddof=0):.3f}" for k in runs)
            print(part, args.variant, name, *measurements, sep="  ", flush=True)


if __name__ == "__main__":
    main()
