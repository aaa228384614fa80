"""Time the learners beside Avalanche's, and check that their memory stays flat.

Both sides get the same network, optimiser, scaled rows, batches and steps, on one thread.
Avalanche is no dependency of this project. Install it in an environment of its own:

    pip install avalanche-lib quadprog torchvision -e .
"""

import argparse
import importlib.util
import os
import pickle
import warnings
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import psutil
import torch
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import sklearn_cl as cl
from sklearn_cl.datasets import make_family_tasks, make_flow_stream, read_flows
from sklearn_cl.evaluation import evaluate_tasks
from sklearn_cl.learners import MLP
from sklearn_cl.preprocessing import FlowEncoder

N_TASKS, BATCH_SIZE, LEARNING_RATE, HIDDEN_LAYER_SIZES = 5, 256, 3e-3, (128, 64)
BUFFER_SIZE = N_TASKS * BATCH_SIZE


def load_tasks(data, quick):
    if quick:
        flows = make_flow_stream(2000, random_state=0)
    else:
        flows = read_flows([data / "nsl-kdd" / f"KDD{part}+.txt.gz" for part in ("Train", "Test")])
    X = np.arcsinh(FlowEncoder().fit(flows.X[:1000]).transform(flows.X))
    tasks = make_family_tasks(X, flows.y, flows.family, n_tasks=N_TASKS, random_state=0)
    return replace(tasks, X=StandardScaler().fit(tasks.train(0)[0]).transform(X).clip(-10, 10))


def make_learners(tasks):
    shared_params = {
        "hidden_layer_sizes": HIDDEN_LAYER_SIZES,
        "learning_rate": LEARNING_RATE,
        "batch_size": BATCH_SIZE,
        "n_passes": 1,
        "first_passes": 1,
        "averaging": 0.0,
        "scaling": None,
        "random_state": 0,
    }
    replay_params = {"buffer_size": BUFFER_SIZE, "replay_size": BATCH_SIZE, **shared_params}
    max_task_size = max(map(len, tasks.train_rows))
    return {
        "Replay": cl.ReplayClassifier(buffer_policy="reservoir", **replay_params),
        "EWC": cl.EWCClassifier(
            strength=1.0, fisher_size=max_task_size, task_size=None, **shared_params
        ),
        "SI": cl.SIClassifier(strength=1.0, task_size=None, **shared_params),
        "GEM": cl.GEMClassifier(margin=0.5, task_size=None, **replay_params),
        "A-GEM": cl.AGEMClassifier(task_size=None, **replay_params),
        "GSS": cl.GSSClassifier(n_references=10, **replay_params),
    }


def run_learner(learner, tasks):
    result = evaluate_tasks(learner, tasks)
    return result.train_seconds, result.estimator.n_steps_, result.metrics["roc_auc"]


def run_avalanche(method, tasks):
    from avalanche import training
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset
    from avalanche.training.plugins import EvaluationPlugin

    n_features = tasks.X.shape[1]
    strategy_class, settings = {
        "Replay": (training.Replay, {"mem_size": BUFFER_SIZE}),
        "EWC": (training.EWC, {"ewc_lambda": 0.5}),
        "SI": (training.SynapticIntelligence, {"si_lambda": 1.0, "eps": 0.1}),
        "GEM": (training.GEM, {"patterns_per_exp": BATCH_SIZE, "memory_strength": 0.5}),
        "A-GEM": (training.AGEM, {"patterns_per_exp": BATCH_SIZE, "sample_size": BATCH_SIZE}),
        "GSS": (
            training.GSS_greedy,
            {"mem_size": BUFFER_SIZE, "mem_strength": 1, "input_size": [n_features]},
        ),
    }[method]
    torch.manual_seed(0)
    model = MLP(n_features, 2, HIDDEN_LAYER_SIZES)
    strategy = strategy_class(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), lr=LEARNING_RATE, fused=True),
        criterion=torch.nn.CrossEntropyLoss(),
        train_mb_size=BATCH_SIZE,
        evaluator=EvaluationPlugin(loggers=[]),
        **settings,
    )
    datasets = [
        _make_taskaware_tensor_classification_dataset(
            torch.from_numpy(X), torch.from_numpy(y).long(), task_labels=0
        )
        for X, y, _ in map(tasks.train, range(len(tasks)))
    ]
    experiences = list(benchmark_from_datasets(train=datasets).train_stream)
    start = perf_counter()
    for experience in experiences:
        strategy.train(experience)
    seconds = perf_counter() - start
    X, y, _ = tasks.test()
    logits = model.eval()(torch.from_numpy(X)).detach()
    return seconds, strategy.clock.train_iterations, roc_auc_score(y, logits[:, 1] - logits[:, 0])


def measure_speed(tasks, methods, repeats):
    has_peer = importlib.util.find_spec("avalanche") is not None
    if not has_peer:
        print("Avalanche is not installed, so only our side is timed.")
    cl.ReplayClassifier().fit(*tasks.train(0))  # so that torch's start-up is not timed
    n_rows, records = sum(map(len, tasks.train_rows)), {}
    for method, learner in make_learners(tasks).items():
        if methods and method not in methods:
            continue
        runs = {"ours": [], "avalanche": []} if has_peer else {"ours": []}
        for _ in range(repeats):
            runs["ours"].append(run_learner(learner, tasks))
            if has_peer:
                runs["avalanche"].append(run_avalanche(method, tasks))
        record = records[method] = {}
        for side, results in runs.items():
            seconds, record[f"{side}_steps"], record[f"{side}_roc_auc"] = min(results)
            record[f"{side}_rows_per_s"] = round(n_rows / seconds)
        if has_peer:
            record["speed_up"] = record["ours_rows_per_s"] / record["avalanche_rows_per_s"]
    return pd.DataFrame.from_dict(records, orient="index")


def measure_memory(tasks, n_rows):
    """Saved and resident size under default settings, after `n_rows` and ten times as many."""
    X, y, family = tasks.train()
    names = ["Replay", "ECBRS", "CBRS", "MIR", "PAPA", "EWC", "SI", "GEM", "AGEM", "GSS"]
    rng, records = np.random.default_rng(0), {}
    for name in names:
        model = getattr(cl, f"{name}Classifier")(random_state=0)
        record = records[name] = {}
        for length in range(1, 11):
            rows = rng.integers(len(y), size=n_rows)
            model.partial_fit(X[rows], y[rows], family=family[rows]).end_task()
            if length in (1, 10):
                record[f"saved_mb_{length}x"] = len(pickle.dumps(model)) / 1e6
                record[f"resident_mb_{length}x"] = psutil.Process().memory_info().rss / 1e6
    return pd.DataFrame.from_dict(records, orient="index")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--quick", action="store_true", help="a few seconds on synthetic data")
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--methods", nargs="+", help="time only these, such as Replay A-GEM")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest run of each counts")
    args = parser.parse_args()
    if args.data is None and not args.quick:
        parser.error("pass --data, the directory that holds nsl-kdd/, or --quick")
    warnings.simplefilter("ignore", DeprecationWarning)  # Avalanche gives many
    torch.set_num_threads(1)
    tasks = load_tasks(args.data, args.quick)
    tables = {
        "speed": lambda: measure_speed(tasks, args.methods, 1 if args.quick else args.repeats),
        "memory": lambda: measure_memory(tasks, 100 if args.quick else 12_800),
    }
    args.out.mkdir(parents=True, exist_ok=True)
    for name in [args.only] if args.only else tables:
        table = tables[name]()
        table.to_csv(args.out / f"methods_{name}.csv")
        print(table.round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
