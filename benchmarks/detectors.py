"""Fitting time beside PyOD's, and how time and memory grow with rows and epochs.

PyOD is not a dependency. Install it elsewhere, and add that directory to PYTHONPATH:

    pip install --target ../pyod --no-deps pyod numba llvmlite tqdm

Everything runs on one thread, and times are CPU seconds.
"""

import argparse
import contextlib
import importlib.util
import io
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import MinMaxScaler
from threadpoolctl import threadpool_limits

from sklearn_cl import anomaly

sys.path.insert(0, str(Path(__file__).parent / "studies"))
from detector_quality import Problem, make_flow_problem, make_synthetic_flows, read_nsl_kdd

PYOD = {"DevNet": "devnet.DevNet", "SOGAAL": "so_gaal.SO_GAAL", "MOGAAL": "mo_gaal.MO_GAAL"}
NETWORKS = ["REPEN", "DevNet", "SOGAAL", "MOGAAL", "OmniAnomaly"]


def time_fit(model, name: str, X: np.ndarray, labels: np.ndarray) -> float:
    with contextlib.redirect_stdout(io.StringIO()):  # PyOD prints every epoch
        start = time.process_time()
        model.fit(X, labels if name == "DevNet" else None)
        return time.process_time() - start


def compare_with_pyod(problem: Problem, peers: list[str]) -> pd.DataFrame:
    """Both libraries at their defaults. sklearn_cl gets raw columns, and the peers scaled ones."""
    train, labels, test, y_test, _ = problem
    scaler = MinMaxScaler().fit(np.arcsinh(train))
    scaled_train, scaled_test = (scaler.transform(np.arcsinh(X)) for X in (train, test))
    records = {}
    for name in [*PYOD, "REPEN", "NearestNeighborDetector", "PCAReconstruction", "IsolationForest"]:
        is_ours = name != "IsolationForest"
        model = (getattr(anomaly, name) if is_ours else IsolationForest)(random_state=0)
        seconds = time_fit(model, name, train if is_ours else scaled_train, labels)
        scores = -model.score_samples(test if is_ours else scaled_test)
        record = records[name] = {"seconds": seconds, "roc_auc": roc_auc_score(y_test, scores)}
        if name in peers and importlib.util.find_spec("pyod"):
            module, _, cls = f"pyod.models.{PYOD[name]}".rpartition(".")
            peer = getattr(importlib.import_module(module), cls)()
            record["pyod_seconds"] = time_fit(peer, name, scaled_train, labels)
            record["pyod_roc_auc"] = roc_auc_score(y_test, peer.decision_function(scaled_test))
            record["speed_up"] = record["pyod_seconds"] / seconds
    return pd.DataFrame(records).T


def measure_growth(problem: Problem, size: int, n_epochs: int) -> pd.DataFrame:
    """Time one full pass over `size` rows and ten times as many, and track memory over epochs."""
    rows = np.resize(np.argsort(-problem.labels), 10 * size)  # known anomalies first
    X, labels, records = problem.train[rows], problem.labels[rows], {}
    for name in NETWORKS:
        detector, n = getattr(anomaly, name), size // 10 if name == "OmniAnomaly" else size
        small, large = (
            time_fit(detector(n_epochs=1, steps_per_epoch=None), name, X[:k], labels[:k])
            for k in (n, 10 * n)
        )
        model = detector(n_epochs=10 * n_epochs, steps_per_epoch=2)
        memory = [psutil.Process().memory_info().rss for _ in model.staged_fit(X[:n], labels[:n])]
        records[name] = {
            "rows": n,
            "seconds": small,
            "seconds_10x_rows": large,
            "ratio": large / small,
            "added_mb_10x_epochs": (memory[-1] - memory[n_epochs - 1]) / 1e6,
        }
    return pd.DataFrame(records).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default="results")
    parser.add_argument(
        "--parts", nargs="+", choices=["pyod", "growth"], default=["pyod", "growth"]
    )
    parser.add_argument("--peers", nargs="*", choices=PYOD, default=list(PYOD))
    parser.add_argument("--quick", action="store_true", help="small, synthetic flows")
    args = parser.parse_args()
    if not args.quick and args.data is None:
        parser.error("pass --data, set SKLEARN_CL_DATA, or use --quick")
    flows, n_benign = (
        (make_synthetic_flows(), 1700) if args.quick else (read_nsl_kdd(args.data), 19_600)
    )
    problem = make_flow_problem(*flows, seed=0, n_benign=n_benign)
    args.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)  # threadpoolctl does not reach torch's own pool
    anomaly.REPEN(n_epochs=1).fit(problem.train[:100])  # torch finishes importing on first use
    sizes = (500, 1) if args.quick else (20_000, 10)
    with threadpool_limits(1):
        for part in args.parts:
            table = (
                compare_with_pyod(problem, args.peers)
                if part == "pyod"
                else measure_growth(problem, *sizes)
            )
            table.to_csv(args.out / f"detectors_{part}.csv")
            print(table.round(3).to_string(na_rep=""), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
