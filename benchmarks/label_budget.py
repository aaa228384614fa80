"""Compare the query strategies of `prequential` under a small label budget."""

import argparse
import os
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from sklearn_cl import BufferedForestClassifier, ECBRSClassifier
from sklearn_cl.datasets import make_flow_stream, read_flows
from sklearn_cl.evaluation import prequential
from sklearn_cl.preprocessing import FlowEncoder

FILES = {"NSL-KDD": "nsl-kdd/KDDTrain+.txt.gz", "CICIDS-2017": "cicids2017-improved/*.csv.gz"}
LEARNERS = {"ECBRS": ECBRSClassifier, "forest": BufferedForestClassifier}
SELECTIONS = ("informative", "random", "uncertainty")
MAX_ROWS = 50_000


def load_streams(args):
    if args.quick:
        yield "synthetic", make_flow_stream(600, attack_share=0.3, random_state=0)
        return
    for name, pattern in FILES.items():
        flows = read_flows(sorted(args.data.glob(pattern))).labelled()
        if flows.time is None:
            yield name, flows[:MAX_ROWS]
        else:
            yield name, flows[np.argsort(flows.time, kind="stable")]


def iter_results(args):
    for stream, flows in load_streams(args):
        X = FlowEncoder().fit(flows.X[:1000]).transform(flows.X)
        for learner, selection, seed in product(args.learners, SELECTIONS, range(args.seeds)):
            result = prequential(
                LEARNERS[learner](batch_size=128, random_state=seed),
                X,
                flows.y,
                family=flows.family,
                label_budget=args.budget,
                selection=selection,
                random_state=seed,
            )
            yield {"stream": stream, "learner": learner, "selection": selection} | result.metrics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--quick", action="store_true", help="a few seconds on synthetic flows")
    parser.add_argument("--budget", type=float, default=0.02, help="the fraction of rows labelled")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if args.data is None and not args.quick:
        parser.error("pass --data, the directory that holds nsl-kdd/, or use --quick")
    by_setting = pd.DataFrame(iter_results(args)).groupby(
        ["stream", "learner", "selection"], sort=False
    )
    print(by_setting[["family_recall", "roc_auc"]].agg(["mean", "std"]).round(3).to_string())


if __name__ == "__main__":
    main()
