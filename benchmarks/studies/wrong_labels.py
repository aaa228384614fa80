"""Measure the effect of a few attacks that are mislabeled as benign.

Each model learns 6,000 random rows, then 2,000 more with some wrong labels, and scores 16,000
others at its default false-alarm rate of 0.1%.

python benchmarks/studies/wrong_labels.py            # from --data or $SKLEARN_CL_DATA
python benchmarks/studies/wrong_labels.py --quick    # a few seconds, on synthetic flows
"""

import argparse
import os
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from sklearn_cl import AlarmClassifier, BufferedForestClassifier, ECBRSClassifier
from sklearn_cl.datasets import Flows, make_flow_stream, read_flows
from sklearn_cl.learners import SemiSupervisedClassifier
from sklearn_cl.preprocessing import FlowEncoder

MODELS = {
    "monitor's model": lambda seed: SemiSupervisedClassifier(random_state=seed),
    "forest": lambda seed: AlarmClassifier(BufferedForestClassifier(random_state=seed)),
    "ECBRS": lambda seed: AlarmClassifier(ECBRSClassifier(random_state=seed)),
}
FILES = {
    "NSL-KDD": "nsl-kdd/KDDTrain+.txt.gz",
    "KDDCUP'99": "kddcup99",
    "CICIDS-2017": "cicids2017-improved",
    "UNSW-NB15": "unsw-nb15",
}


def run_trial(flows: Flows, model_name: str, n_mislabeled: int, seed: int) -> dict:
    rng = np.random.default_rng(seed)
    flows = flows[rng.permutation(len(flows))[:24_000]]
    X, y, family = FlowEncoder().fit(flows.X[:6000]).transform(flows.X), flows.y, flows.family
    mislabeled_indices = rng.permutation(6000 + np.flatnonzero(y[6000:8000]))[:n_mislabeled]
    y[mislabeled_indices], family[mislabeled_indices] = 0, "benign"
    model = MODELS[model_name](seed)
    for part in (slice(6000), slice(6000, 8000)):
        model.partial_fit(X[part], y[part], family=family[part])
    alarm, is_attack = model.attack_scores(X[8000:]) > model.threshold_, y[8000:] == 1
    return {"recall": 100 * alarm[is_attack].mean(), "false alarms": 100 * alarm[~is_attack].mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="one seed, on synthetic flows")
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--wrong", type=int, nargs="+", default=[0, 3, 12, 40])
    args = parser.parse_args()
    if args.quick:
        datasets = {"Synthetic": make_flow_stream(9000, n_families=3, random_state=0)}
        args.seeds, args.wrong = [0], [3]
    elif args.data is None:
        parser.error("pass --data, the directory that contains the datasets, or use --quick")
    else:
        datasets = {name: read_flows(args.data / file) for name, file in FILES.items()}

    trials = pd.DataFrame(
        {"data": name, "model": model, "wrong": n_mislabeled}
        | run_trial(flows, model, n_mislabeled, seed)
        for name, flows in datasets.items()
        for model, n_mislabeled, seed in product(MODELS, args.wrong, args.seeds)
    )
    groups = trials.groupby(["data", "model", "wrong"], sort=False)
    print(groups.agg({"recall": ["mean", "min"], "false alarms": "mean"}).round(2).to_string())


if __name__ == "__main__":
    main()
