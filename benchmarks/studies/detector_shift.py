"""A detector on a stream whose benign traffic shifts twice: frozen, fine-tuned, and with replay.

The rows are labelled benign, except in a fourth run with replay, which has no labels for them.

The rows are real and the order is synthetic: NSL-KDD's benign TCP web traffic, then its UDP and
ICMP traffic, then its other TCP traffic. After each chunk, held-out rows of all three kinds are
scored.
"""

import argparse
import os
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from sklearn_cl import anomaly, datasets
from sklearn_cl.exceptions import ContaminationWarning, DriftWarning
from sklearn_cl.preprocessing import FlowEncoder

PERIODS = ["web", "UDP and ICMP", "other TCP"]
UPDATE_MODES = ["frozen", "fine-tuned", "replay", "unlabelled"]
N_LABELED = 30  # attacks whose labels DevNet receives


def make_stream(flows: datasets.Flows, chunk_size: int, n_chunks: int, seed: int) -> tuple:
    """Return the encoded chunks, held-out benign rows by period, and attacks."""
    rng = np.random.default_rng(seed)
    protocol = flows.X.filter(like="protocol").iloc[:, 0]
    is_web = flows.X["service"].astype(str).str.startswith("http")
    period = np.where(flows.y == 1, 3, np.where(protocol != "tcp", 1, np.where(is_web, 0, 2)))
    rows = [
        rng.permutation(np.flatnonzero(period == p))[: (n_chunks + 2) * chunk_size]
        for p in range(4)
    ]
    encoder = FlowEncoder().fit(flows.X.iloc[rows[0][2 * chunk_size : 3 * chunk_size]])
    *benign, attacks = (encoder.transform(flows.X.iloc[part]) for part in rows)
    chunks = [chunk for X in benign for chunk in np.array_split(X[2 * chunk_size :], n_chunks)]
    return chunks, [X[: 2 * chunk_size] for X in benign], attacks


def evaluate_stream(detector_name: str, update_mode: str, stream: tuple, seed: int) -> list[dict]:
    chunks, held_out, attacks = stream
    labeled_attacks, attacks = (
        attacks[:N_LABELED],
        attacks[N_LABELED : N_LABELED + len(held_out[0])],
    )
    model = getattr(anomaly, detector_name)(
        buffer_size=0 if update_mode == "fine-tuned" else 5000, random_state=seed
    )
    records = []
    for chunk_number, chunk in enumerate(chunks, 1):
        if chunk_number == 1 or update_mode != "frozen":
            X = np.r_[chunk, labeled_attacks] if detector_name == "DevNet" else chunk
            is_labeled_attack = np.arange(len(X)) >= len(chunk)
            model.partial_fit(
                X, np.where(is_labeled_attack, 1, -1 if update_mode == "unlabelled" else 0)
            )
            *benign_scores, attack_scores = (
                model.decision_function(X) for X in (*held_out, attacks)
            )
            scores = np.concatenate([*benign_scores, attack_scores])
            result = {
                period: np.mean(s < 0) for period, s in zip(PERIODS, benign_scores, strict=True)
            }
            result["recall"] = np.mean(attack_scores < 0)
            result["roc_auc"] = roc_auc_score(
                np.arange(len(scores)) >= sum(map(len, benign_scores)), -scores
            )
        records.append(
            {"detector": detector_name, "way": update_mode, "chunk": chunk_number, **result}
        )
    return records


def plot_false_alarm_rates(
    curves: pd.DataFrame, detector_name: str, n_chunks: int, path: Path
) -> None:
    figure, axes = plt.subplots(1, 3, figsize=(9, 2.8), sharey=True, layout="constrained")
    for period_index, (ax, period) in enumerate(zip(axes, PERIODS, strict=True)):
        for update_mode, style in zip(UPDATE_MODES, [":", "--", "-", "-."], strict=True):
            ax.plot(100 * curves.loc[detector_name, update_mode][period], style, label=update_mode)
        ax.axvspan(period_index * n_chunks + 0.5, (period_index + 1) * n_chunks + 0.5, color="0.92")
        ax.set(title=f"Benign {period}", xlabel="chunks learned (shaded: this kind)")
    axes[0].set_ylabel(f"false alarms of {detector_name} (%)")
    axes[0].legend(loc="upper left")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default="results")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="one detector, on synthetic flows")
    args = parser.parse_args()
    if args.quick:
        flows, chunk_size, n_chunks = datasets.make_flow_stream(6000, random_state=0), 200, 2
        names, args.seeds = ["REPEN"], 1
    elif args.data is None:
        parser.error("pass --data, set SKLEARN_CL_DATA, or use --quick")
    else:
        flows, chunk_size, n_chunks = (
            datasets.read_flows(args.data / "nsl-kdd/KDDTrain+.txt.gz"),
            1000,
            5,
        )
        names = ["REPEN", "DevNet", "MOGAAL", "NearestNeighborDetector", "PCAReconstruction"]

    for category in (ContaminationWarning, DriftWarning):  # expected, since the traffic shifts
        warnings.simplefilter("ignore", category)
    records = []
    for seed in range(args.seeds):
        stream = make_stream(flows, chunk_size, n_chunks, seed)
        records += [
            r
            for name in names
            for update_mode in UPDATE_MODES
            for r in evaluate_stream(name, update_mode, stream, seed)
        ]
    curves = pd.DataFrame(records).groupby(["detector", "way", "chunk"]).mean()
    args.out.mkdir(parents=True, exist_ok=True)
    curves.to_csv(args.out / "detector_shift.csv")
    plot_false_alarm_rates(curves, "REPEN", n_chunks, args.out / "detector_shift.png")
    print("At the end: false alarms on each kind of benign traffic, and detection of attacks")
    print(curves.xs(3 * n_chunks, level="chunk").round(3).to_string())


if __name__ == "__main__":
    main()
