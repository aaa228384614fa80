"""Measure the log loss of the default learners, with and without calibration.

Each model fits the first half of a dataset and predicts the second.

python benchmarks/studies/calibration.py            # from --data or $SKLEARN_CL_DATA
python benchmarks/studies/calibration.py --quick    # a few seconds, on synthetic data
"""

import argparse
import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from sklearn_cl import BufferedForestClassifier, ECBRSClassifier
from sklearn_cl.datasets import read_flows
from sklearn_cl.preprocessing import FlowEncoder

MAX_ROWS = 40_000  # per dataset; bounds the run time
FILES = {
    "GMSC": ("streams/gmsc.arff.xz", {"label": "isFraud"}),
    "Credit card": ("streams/creditcard-day1.csv.xz", {}),
    "Weather": ("streams/weather.csv.xz", {"label": "target"}),
    "Elec2": ("streams/elec2.arff.xz", {"benign": "down"}),
    "NSL-KDD": ("nsl-kdd/KDDTrain+.txt.gz", {}),
}


def load_datasets(data_directory: Path | None) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    row_count = MAX_ROWS if data_directory else 2000
    X, y = make_classification(row_count, n_informative=8, weights=[0.99], random_state=0)
    yield "Synthetic", X, y
    if data_directory:
        for name, (path, options) in FILES.items():
            flows = read_flows(data_directory / path, **options)[:MAX_ROWS]
            yield name, FlowEncoder().fit(flows.X[: len(flows) // 2]).transform(flows.X), flows.y


def measure_log_losses(X: np.ndarray, y: np.ndarray, seed: int) -> dict[str, float]:
    (X_train, X_test), (y_train, y_test) = np.array_split(X, 2), np.array_split(y, 2)
    peer = HistGradientBoostingClassifier(random_state=seed).fit(X_train, y_train)
    losses = {"gradient boosting": log_loss(y_test, peer.predict_proba(X_test))}
    models = {
        "ECBRS": ECBRSClassifier(random_state=seed).fit(X_train, y_train),
        "forest": BufferedForestClassifier(random_state=seed).fit(X_train, y_train),
    }
    for (name, model), calibrate in product(models.items(), (False, True)):
        probabilities = model.set_params(calibrate=calibrate).predict_proba(X_test)
        losses[name if calibrate else f"{name}, uncalibrated"] = log_loss(y_test, probabilities)
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    for name, X, y in load_datasets(None if arguments.quick else arguments.data):
        seeds = range(2 if arguments.quick else 5)
        losses = pd.DataFrame(measure_log_losses(X, y, seed) for seed in seeds)
        print(f"{name}: {y.mean():.2%} positive")
        print(losses.agg(["mean", "std"]).round(4).to_string())


if __name__ == "__main__":
    main()
