"""Compare PAPA with MIR, and both with random retrieval, on NSL-KDD's five tasks.

All three share their network, buffer and number of steps. They alternate on each task, on one
thread, so that a busy machine slows them alike.
"""

import argparse
import os
from pathlib import Path
from time import process_time

import pandas as pd
import torch
from sklearn.preprocessing import minmax_scale
from skorch import NeuralNetClassifier
from torch import nn

from sklearn_cl import MIRClassifier, PAPAClassifier, ReplayClassifier
from sklearn_cl.datasets import make_family_tasks, make_flow_stream, read_flows
from sklearn_cl.evaluation import detection_metrics
from sklearn_cl.learners import MLP, paper_recipe
from sklearn_cl.preprocessing import FlowEncoder

METHODS = {"random": ReplayClassifier, "MIR": MIRClassifier, "PAPA": PAPAClassifier}
BUFFER_SIZE = 1333


class DropoutMLP(MLP):
    """A virtual step has dropout off, so MIR cannot use its gradient again for the real one."""

    def __init__(self, n_features, n_outputs):
        super().__init__(n_features, n_outputs)
        self.insert(len(self) - 1, nn.Dropout(0.1))


def load_flows(data, quick):
    if quick:
        return make_flow_stream(4000, random_state=0)
    return read_flows([data / "nsl-kdd" / f"KDD{part}+.txt.gz" for part in ("Train", "Test")])


def run_methods(tasks, settings, seed):
    models = {name: method(random_state=seed, **settings) for name, method in METHODS.items()}
    seconds = dict.fromkeys(models, 0.0)
    for X, y, family in map(tasks.train, range(len(tasks))):
        for name, model in models.items():
            start = process_time()
            model.partial_fit(X, y, classes=[0, 1], family=family).end_task()
            seconds[name] += process_time() - start
    X, y, family = tasks.test()
    for name, model in models.items():
        yield {
            "method": name,
            "seed": seed,
            "seconds": seconds[name],
            "steps": model.n_steps_,
            "virtual_steps": getattr(model, "n_virtual_steps_", 0),
            **detection_metrics(y, model.predict_proba(X)[:, 1], family),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--quick", action="store_true", help="a few seconds on synthetic data")
    parser.add_argument("--recipe", choices=["small", "dropout", "paper"], default="small")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    if args.data is None and not args.quick:
        parser.error("pass --data, the directory that holds nsl-kdd/, or --quick")
    torch.set_num_threads(1)
    flows, settings = (
        load_flows(args.data, args.quick),
        {"buffer_size": BUFFER_SIZE, "replay_size": 128},
    )
    X = FlowEncoder().fit(flows.X[:1000]).transform(flows.X)
    if args.recipe == "dropout":
        adam = {"optimizer": torch.optim.Adam, "optimizer__fused": True, "lr": 2e-3}
        settings["backbone"] = NeuralNetClassifier(DropoutMLP, **adam)
    if args.recipe == "paper":
        # Scaling by all rows looks ahead. It is part of the configuration being reproduced.
        X, settings = minmax_scale(X), paper_recipe(BUFFER_SIZE, step_size=500)

    ReplayClassifier(**settings).fit(X[:10], flows.y[:10])  # so torch's start-up is not timed
    records = []
    for seed in range(2 if args.quick else args.seeds):
        tasks = make_family_tasks(X, flows.y, flows.family, n_tasks=5, random_state=seed)
        records += run_methods(tasks, settings, seed)
    results = pd.DataFrame(records).set_index(["method", "seed"])
    args.out.mkdir(parents=True, exist_ok=True)
    results.to_csv(args.out / f"papa_{args.recipe}.csv")
    print(results.groupby("method", sort=False).agg(["mean", "std"]).round(4).T.to_string())
    for cost in ("virtual_steps", "seconds"):
        saved = 1 - results[cost]["PAPA"] / results[cost]["MIR"]
        spread = f"{saved.min():.1%} to {saved.max():.1%}"
        print(f"PAPA saves {saved.mean():.1%} of MIR's {cost} ({spread})")


if __name__ == "__main__":
    main()
