"""Detection quality of the anomaly detectors at their defaults, against simple baselines.

No threshold uses test labels, except in `adjusted_f1`, which is shown to be misleading here.
Finished runs are cached under --out; delete them to measure again.
"""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.ensemble import IsolationForest
from sklearn.model_selection import train_test_split

from sklearn_cl import anomaly, datasets
from sklearn_cl.evaluation import point_adjusted_f1
from sklearn_cl.preprocessing import FlowEncoder

N_LABELED = 30  # anomalies whose labels DevNet receives
FOREST_WITH_COMMANDS = "IsolationForest with commands"
CONTAMINATION = 0.02  # of the training tables, by construction
SERIES_CONTAMINATION = 0.01  # the detectors' default
CHANNEL_EPOCHS = 3  # a spacecraft channel has about a tenth of a server's rows
BASELINES = ["IsolationForest", "PCAReconstruction", "flag everything"]
TABULAR_DETECTORS = ["REPEN", "DevNet", "SOGAAL", "MOGAAL", "NearestNeighborDetector", *BASELINES]
SERVER_DETECTORS = ["OmniAnomaly", *BASELINES, "random scores"]
CHANNEL_DETECTORS = [
    "OmniAnomaly",
    "IsolationForest",
    FOREST_WITH_COMMANDS,
    "flag everything",
    "random scores",
]
# Each dataset's detectors, and the number of seeds
STUDIES = {
    "nsl-kdd": (TABULAR_DETECTORS, 10),
    "thyroid": (TABULAR_DETECTORS, 5),
    "backdoor": (TABULAR_DETECTORS, 5),
    "smd": (SERVER_DETECTORS, 1),
    "msl": (CHANNEL_DETECTORS, 1),
    "smap": (CHANNEL_DETECTORS, 1),
}


class Problem(NamedTuple):
    train: np.ndarray
    labels: np.ndarray | None  # 1 for the labeled anomalies, which only DevNet receives
    test: np.ndarray
    y_test: np.ndarray
    is_channel: bool = False  # its first column is telemetry, and the others are commands


def make_flow_problem(
    train: datasets.Flows, test: datasets.Flows, seed: int, n_benign: int
) -> Problem:
    """Draw benign rows and about 2% attacks, and label a few of the attacks."""
    rng = np.random.default_rng(seed)
    benign, attacks = (rng.permutation(np.flatnonzero(train.y == label)) for label in (0, 1))
    rows = np.r_[attacks[: round(n_benign * 430 / 19_600)], benign[:n_benign]]
    order = rng.permutation(len(rows))
    encoder = FlowEncoder().fit(X := train.X.iloc[rows[order]])
    labels = (order < N_LABELED).astype(int)
    return Problem(encoder.transform(X), labels, encoder.transform(test.X), test.y)


def read_nsl_kdd(data_directory: Path) -> list[datasets.Flows]:
    return [
        datasets.read_flows(data_directory / f"nsl-kdd/KDD{part}+.txt.gz")
        for part in ("Train", "Test")
    ]


def make_synthetic_flows() -> list[datasets.Flows]:
    flows = datasets.make_flow_stream(4000, drift=0, random_state=0)
    return [flows[::2], flows[1::2]]


def make_devnet_problem(table: pd.DataFrame, seed: int) -> Problem:
    """The DevNet paper's protocol, but without copying test rows' features into training rows."""
    X, y = table.iloc[:, :-1].to_numpy(np.float32), table.iloc[:, -1].to_numpy(int)
    train, test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=42)
    rng = np.random.default_rng(seed)
    normal, anomalies = train[y == 0], train[y == 1]
    contaminants, donors = rng.choice(anomalies, (2, int(len(normal) * 0.02 / 0.98)))
    swapped = rng.random(contaminants.shape).argsort(axis=1) < int(0.05 * X.shape[1])
    labeled_anomalies = rng.choice(anomalies, N_LABELED, replace=False)
    train = np.r_[labeled_anomalies, np.where(swapped, donors, contaminants), normal]
    return Problem(train, (np.arange(len(train)) < N_LABELED).astype(int), test, y_test)


def iter_problems(
    name: str, data_directory: Path, n_seeds: int
) -> Iterator[tuple[str, int, Problem]]:
    """Yield each run's name, seed and data. Each server or channel is a separate run."""
    if name in ("nsl-kdd", "synthetic"):
        flows, n_benign = (
            (read_nsl_kdd(data_directory), 19_600)
            if name == "nsl-kdd"
            else (make_synthetic_flows(), 1700)
        )
        yield from (
            (name, seed, make_flow_problem(*flows, seed, n_benign)) for seed in range(n_seeds)
        )
    elif name in ("thyroid", "backdoor"):
        table = pd.read_csv(next(data_directory.glob(f"devnet/*{name}*")))
        yield from ((name, seed, make_devnet_problem(table, seed)) for seed in range(n_seeds))
    else:
        loaders = {"smd": datasets.load_smd, "smap": datasets.load_smap, "msl": datasets.load_msl}
        path = data_directory / ("smd" if name == "smd" else "smap-msl/smap_msl.zip")
        for part, (train, test, y_test) in loaders[name](path).items():
            yield part, 0, Problem(train, None, test, y_test, is_channel=name != "smd")


def run_detector(name: str, problem: Problem, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the attack scores of the test rows, and which of those rows are flagged."""
    train, test = problem.train, problem.test
    rate = SERIES_CONTAMINATION if problem.labels is None else CONTAMINATION
    if problem.is_channel and name != FOREST_WITH_COMMANDS:  # the authors also use telemetry alone
        train, test = train[:, :1], test[:, :1]
    if name == "flag everything":
        return np.ones(len(test)), np.ones(len(test), dtype=bool)
    if name == "random scores":
        scores = np.random.default_rng(seed).random(len(test))
        return scores, scores > 1 - rate
    if name.startswith("IsolationForest"):
        train, test = np.arcsinh(train), np.arcsinh(test)
        model = IsolationForest(contamination=rate, random_state=seed)
    else:
        params = {"n_epochs": CHANNEL_EPOCHS} if problem.is_channel else {}
        model = getattr(anomaly, name)(contamination=rate, random_state=seed, **params)
    model.fit(train, problem.labels if name == "DevNet" else None)
    return -model.score_samples(test), model.predict(test) == -1


def measure_detector(name: str, problem: Problem, seed: int) -> dict[str, float]:
    scores, flagged = run_detector(name, problem, seed)
    y_test, is_series = problem.y_test, problem.labels is None
    return {
        "roc_auc": metrics.roc_auc_score(y_test, scores),
        "ap_attack": metrics.average_precision_score(y_test, scores),
        "f1": metrics.f1_score(y_test, flagged),
        "false_alarms": flagged[y_test == 0].mean(),
        "adjusted_f1": point_adjusted_f1(y_test, scores)["adjusted_f1"] if is_series else np.nan,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default="results")
    parser.add_argument("--datasets", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--only", nargs="+", metavar="DETECTOR", help="omit the others")
    parser.add_argument("--quick", action="store_true", help="one seed, on synthetic flows")
    args = parser.parse_args()
    if not args.quick and args.data is None:
        parser.error("pass --data, set SKLEARN_CL_DATA, or use --quick")
    cache_directory = args.out / "detector_quality"
    cache_directory.mkdir(parents=True, exist_ok=True)

    runs = []
    for name in ["synthetic"] if args.quick else args.datasets:
        detectors, n_seeds = STUDIES.get(name, (TABULAR_DETECTORS, 1))
        detectors = [detector for detector in detectors if detector in (args.only or detectors)]
        for part, seed, problem in iter_problems(name, args.data, n_seeds):
            for detector in detectors:
                path = cache_directory / f"{part}_{detector}_{seed}.json"
                if not path.exists():
                    path.write_text(json.dumps(measure_detector(detector, problem, seed)))
                runs.append({"data": name, "detector": detector, **json.loads(path.read_text())})
    groups = pd.DataFrame(runs).groupby(["data", "detector"], sort=False)
    table = (
        groups.mean().join(groups["roc_auc"].agg(["std", "min"]).add_prefix("roc_auc_")).round(3)
    )
    table.to_csv(args.out / "detector_quality.csv")
    print(table.to_string(na_rep=""))


if __name__ == "__main__":
    main()
