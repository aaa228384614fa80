"""Time the default learners in river's loop, and prequential, beside river's ARFClassifier.

Every side gets the same rows: FlowEncoder's output, as dicts of floats or as an array, with no
families. Labels come at once, by river's plain loop, since any `delay` makes it deep-copy each
dict. The sides alternate, a block of rows at a time. The line "raw rows" is the one exception: it
starts from the file's own columns, and its time includes encoding them.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import torch
from river import evaluate, metrics
from river.forest import ARFClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from sklearn_cl import BufferedForestClassifier, ECBRSClassifier
from sklearn_cl.compat import to_river
from sklearn_cl.datasets import make_flow_stream, read_flows
from sklearn_cl.evaluation import PrequentialRun, family_recall_score
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

BLOCK_ROWS = 10_000  # all of KDDTrain+ as dicts would take a gigabyte
DEEP_RIVER_ROWS = 2200


class Recorder(metrics.ROCAUC):
    """A metric that keeps the scores. The first row, which comes before any label, has none."""

    def __init__(self):
        super().__init__()
        self.scores = [0.5]

    def update(self, y_true, y_pred, w=1.0):
        self.scores.append(y_pred.get(True, 0.0))


def time_models(flows, encoded, seed):
    """Return each side's seconds and scores."""
    network = ECBRSClassifier(random_state=seed)
    river_models = {
        "ARFClassifier": ARFClassifier(seed=seed),
        "to_river(ECBRS)": to_river(network),
        "to_river(ECBRS), raw rows": to_river(make_stream_pipeline(FlowEncoder(), network)),
        "to_river(forest)": to_river(BufferedForestClassifier(random_state=seed)),
    }
    recorders = {name: Recorder() for name in river_models}
    run, seconds = PrequentialRun(network), dict.fromkeys(river_models, 0.0)
    for start in range(0, len(flows), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        labels = (flows.y[block] == 1).tolist()
        numbers, raw = encoded[block].to_dict("records"), flows.X[block].to_dict("records")
        for name, model in river_models.items():
            stream = zip(raw if "raw" in name else numbers, labels, strict=True)
            start_time = perf_counter()
            evaluate.progressive_val_score(stream, model, recorders[name])
            seconds[name] += perf_counter() - start_time
        run.update(encoded[block].to_numpy(), labels)

    result = run.finish()
    scores = {name: recorder.scores for name, recorder in recorders.items()}
    seconds["prequential(ECBRS)"], scores["prequential(ECBRS)"] = result.seconds, result.scores
    return seconds, scores


def measure_deep_river_speed(directory, encoded, y):
    """Return deep-river's rows a second, on rows that are scaled for it in advance."""
    table = np.arcsinh(encoded[:DEEP_RIVER_ROWS]).assign(label=y[:DEEP_RIVER_ROWS])
    command = [sys.executable, Path(__file__).with_name("_deep_river.py")]
    environment = os.environ | {"PYTHONPATH": str(directory)}
    csv = table.to_csv(index=False)
    return float(subprocess.check_output(command, input=csv, text=True, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--quick", action="store_true", help="a short stream of synthetic flows")
    parser.add_argument("--rows", type=int, help="use only the first rows of KDDTrain+")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--deep-river", type=Path, help="a directory that holds it and its own river"
    )
    args = parser.parse_args()
    if args.quick:
        title, flows = "Synthetic flows", make_flow_stream(1000, n_families=3, random_state=0)
    elif args.data is None:
        parser.error("pass --data, the directory that holds nsl-kdd/, or --quick")
    else:
        title, flows = "KDDTrain+", read_flows(args.data / "nsl-kdd/KDDTrain+.txt.gz")[: args.rows]

    encoded = FlowEncoder().set_output(transform="pandas").fit(flows.X[:128]).transform(flows.X)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for learner in (ECBRSClassifier(), BufferedForestClassifier()):
            learner.fit(encoded[:50], flows.y[:50])  # so that no timing includes an import
        seconds, scores = time_models(flows, encoded, args.seed)

    records = {
        name: {
            "rows_per_s": round(len(flows) / seconds[name]),
            "times_ARF": round(seconds["ARFClassifier"] / seconds[name], 2),
            "roc_auc": round(roc_auc_score(flows.y, scores[name]), 5),
            "family_recall": round(family_recall_score(flows.y, scores[name], flows.family), 3),
        }
        for name in seconds
    }
    print(f"{title}, {len(flows):,} rows of {encoded.shape[1]} numbers, one thread")
    print(pd.DataFrame.from_dict(records, orient="index").to_string())
    if args.deep_river:
        speed = measure_deep_river_speed(args.deep_river, encoded, flows.y)
        print(f"deep-river: {speed:,.0f} rows a second")


if __name__ == "__main__":
    main()
