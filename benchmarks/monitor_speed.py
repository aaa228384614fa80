"""Time Monitor on CTU-13, beside a baseline script of scikit-learn's forest and nearest neighbours.

The baseline script gets rows that are encoded already. Run this on an idle machine.
"""

import argparse
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from sklearn_cl import Monitor
from sklearn_cl.preprocessing import FlowEncoder

sys.path.append(str(Path(__file__).parent))
from _verdict_streams import load_stream, remove_labels

STORED_ROWS = 5000


def time_call(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def fit_baseline(X, y):
    """Return a function that scores encoded rows with models of 5,000 stored rows each."""
    stored = np.random.default_rng(0).permutation(len(X))[:STORED_ROWS]
    scaler = StandardScaler().fit(np.arcsinh(X[stored]))
    rows = scaler.transform(np.arcsinh(X[stored]))
    forest = ExtraTreesClassifier(random_state=0).fit(rows, y[stored])
    neighbors = NearestNeighbors(n_neighbors=3).fit(rows)

    def score_rows(X):
        rows = scaler.transform(np.arcsinh(X))
        return forest.predict_proba(rows)[:, -1], neighbors.kneighbors(rows)[0].mean(axis=1)

    return score_rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--quick", action="store_true", help="a few seconds on synthetic data")
    args = parser.parse_args()
    if not (args.quick or args.data):
        parser.error("pass --data, the directory that holds the datasets, or --quick")
    warnings.simplefilter("ignore", UserWarning)

    flows = load_stream("ctu13", None if args.quick else args.data)[0]
    first, rest = flows[: len(flows) // 6], remove_labels(flows[len(flows) // 6 :])
    truth = dict(zip(flows.fingerprints().tolist(), flows.family, strict=True))

    def get_verdicts(queue):
        return {id_: truth[int(id_[1:], 16)] for id_ in queue["id"]}

    monitor = Monitor(random_state=0).learn(remove_labels(first))
    monitor.teach(get_verdicts(monitor.review(25)))
    encoder = FlowEncoder().fit(first.X)
    baseline, encoded = fit_baseline(encoder.transform(first.X), first.y), encoder.transform(rest.X)
    print(f"{len(rest):,} {'synthetic ' * args.quick}flows, on one thread")
    with threadpool_limits(1):
        baseline_seconds, score_seconds = (
            time_call(baseline, encoded),
            time_call(monitor.score, rest),
        )
        speedup = baseline_seconds / score_seconds
        print(f"score {score_seconds:.2f} s, plain script {baseline_seconds:.2f} s: {speedup:.1f}x")
        for n_flows in (1, 1000):
            print(f"score of {n_flows} flows {time_call(monitor.score, rest[:n_flows]):.3f} s")
        learn_seconds = time_call(monitor.learn, rest)
        print(
            f"learn {learn_seconds:.2f} s: {learn_seconds / score_seconds:.1f} times score's time"
        )
        print(f"review {time_call(monitor.review, 25):.2f} s")
        print(f"teach {time_call(monitor.teach, get_verdicts(monitor.review(25))):.2f} s")


if __name__ == "__main__":
    main()
