"""Detection against cost: the study of Iannucci et al., with the same protocol for every detector.

Every estimator but one control is at its defaults. Tables and figures are written under --out.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from sklearn_cl import anomaly, datasets, evaluation
from sklearn_cl.learners import ECBRSClassifier
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

DETECTORS = ["REPEN", "DevNet", "SOGAAL", "MOGAAL", "OmniAnomaly"]
N_LABELED = 30  # attacks whose labels DevNet receives
N_TEST_ROWS = 8000  # sampled from each NSL-KDD fold, which is scored after every epoch
CICIDS_ATTACK_FRACTION = 0.197  # in the whole dataset


def load_nsl_kdd(data_directory: Path) -> tuple[datasets.Flows, dict[str, Any]]:
    """Both files in four random folds, as in the paper. The rows have no times."""
    flows = datasets.read_flows(
        [data_directory / f"nsl-kdd/KDD{part}+.txt.gz" for part in ("Train", "Test")]
    )
    rng = np.random.default_rng(0)
    folds = StratifiedKFold(4, shuffle=True, random_state=0).split(flows.X, flows.y)
    return flows, {"cv": [(train, rng.permutation(test)[:N_TEST_ROWS]) for train, test in folds]}


def load_cicids_2017(data_directory: Path) -> tuple[datasets.Flows, dict[str, Any]]:
    """Test on Wednesday, Thursday and Friday, each after training on the days before it.

    The sample is 84% attacks, where flagging everything has an F1 of 0.91. Attacks are dropped at
    random until they are as common as in the whole dataset.
    """
    flows = datasets.read_flows(data_directory / "cicids2017-improved")
    benign, attacks = (np.flatnonzero(flows.y == label) for label in (0, 1))
    n_attacks = round(len(benign) * CICIDS_ATTACK_FRACTION / (1 - CICIDS_ATTACK_FRACTION))
    flows = flows[np.r_[benign, np.random.default_rng(0).permutation(attacks)[:n_attacks]]]
    flows = flows[np.argsort(flows.time, kind="stable")]
    day = np.unique(flows.time.astype("datetime64[D]"), return_inverse=True)[1]
    cv = [(np.flatnonzero(day < n), np.flatnonzero(day == n)) for n in (2, 3, 4)]
    return flows, {"cv": cv, "subsets": [1]}  # too few rows to show how costs scale


def make_synthetic_flows(_: Path) -> tuple[datasets.Flows, dict[str, Any]]:
    flows = datasets.make_flow_stream(2000, drift=0, random_state=0)
    return flows, {"cv": [(np.arange(0, 2000, 2), np.arange(1, 2000, 2))], "subsets": [1]}


def make_estimators(has_timestamps: bool, **params: int) -> dict[str, Any]:
    """Return the detectors, and a fully supervised learner that measures the value of labels."""
    models = {name: getattr(anomaly, name)(**params) for name in DETECTORS}
    models["ECBRS, all labels"] = ECBRSClassifier()
    if has_timestamps:  # the control for the claim that OmniAnomaly benefits from preceding rows
        models["OmniAnomaly, window 1"] = anomaly.OmniAnomaly(window=1, **params)
    return {name: make_stream_pipeline(FlowEncoder(), model) for name, model in models.items()}


def write_report(result: evaluation.ProfileResult, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for table in ("runs", "epochs", "memory"):
        getattr(result, table).to_csv(output_directory / f"{table}.csv", index=False)
    evaluation.ProfileDisplay(result).plot().figure_.savefig(
        output_directory / "profile.png", dpi=85
    )
    summary = result.summary()
    summary.to_csv(output_directory / "summary.csv")
    with pd.option_context("display.max_columns", None, "display.width", 120):
        print(output_directory.name, summary.round(3), sep="\n", flush=True)


def main() -> None:
    loaders = {"nsl-kdd": load_nsl_kdd, "cicids-2017": load_cicids_2017}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default="results")
    parser.add_argument("--datasets", nargs="+", choices=list(loaders), default=list(loaders))
    parser.add_argument("--full-size", action="store_true", help="omit the smaller subsets")
    parser.add_argument("--quick", action="store_true", help="a few steps, on synthetic flows")
    args = parser.parse_args()
    if not args.quick and args.data is None:
        parser.error("pass --data, set SKLEARN_CL_DATA, or use --quick")

    quick_params = {"n_epochs": 2, "steps_per_epoch": 3} if args.quick else {}
    for name in ["synthetic"] if args.quick else args.datasets:
        flows, profile_params = loaders.get(name, make_synthetic_flows)(args.data)
        if args.full_size:
            profile_params["subsets"] = [1]
        result = evaluation.profile(
            make_estimators(flows.time is not None, **quick_params),
            flows.X,
            flows.y,
            flows.family,
            labelled={"DevNet": N_LABELED},
            on_result=lambda run: print(*list(run.values())[:5], flush=True),
            **profile_params,
        )
        write_report(result, args.out / "detector_costs" / name)


if __name__ == "__main__":
    main()
