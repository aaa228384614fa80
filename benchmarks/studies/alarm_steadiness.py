"""How well does AlarmClassifier maintain its false-alarm rate on unseen traffic?

Each chunk is scored with the model and threshold from the preceding chunks, and then learned.
KDDCUP'99 in file order is the hard case: attacks come in bursts of up to 200,000 rows, and benign
traffic shifts between them. NSL-KDD, which is shuffled, is the easy one.

python benchmarks/studies/alarm_steadiness.py            # from --data or $SKLEARN_CL_DATA
python benchmarks/studies/alarm_steadiness.py --quick    # a few seconds, on synthetic flows
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_cl import AlarmClassifier, BufferedForestClassifier, ECBRSClassifier
from sklearn_cl.datasets import Flows, make_flow_stream, read_flows
from sklearn_cl.preprocessing import FlowEncoder

LEARNERS = {"ecbrs": ECBRSClassifier, "forest": BufferedForestClassifier}
RATES = (0.005, 0.001)  # target false-alarm rates
MIN_BENIGN_ROWS = 1000  # per chunk; fewer cannot estimate rates this low


def compute_thresholds(model: AlarmClassifier, rate: float) -> dict[str, float]:
    """Return the model's threshold, and the two simpler ones that it is compared with."""
    past_scores = model.window_.past_scores
    return {
        "fixed at 0.5": 0.5,
        "past scores only": np.quantile(past_scores, 1 - rate, method="higher")
        if len(past_scores)
        else 0.5,
        "AlarmClassifier": model.set_params(false_alarm_rate=rate).threshold_,
    }


def evaluate_prequentially(
    flows: Flows, chunk_size: int, learner: str, seed: int
) -> Iterator[dict]:
    """Yield the counts of alarms for each chunk, rate and threshold rule."""
    encoder, model = FlowEncoder(), AlarmClassifier(LEARNERS[learner](random_state=seed))
    for start in range(0, len(flows), chunk_size):
        chunk = flows[start : start + chunk_size]
        X, is_attack = encoder.partial_fit(chunk.X).transform(chunk.X), chunk.y == 1
        if start and model.threshold_ is not None:
            scores = model.attack_scores(X)
            for rate in RATES:
                for rule, threshold in compute_thresholds(model, rate).items():
                    alarm = scores > threshold
                    yield {
                        **{"learner": learner, "seed": seed, "row": start, "rate": rate},
                        "threshold": rule,
                        "benign": (~is_attack).sum(),
                        "false_alarms": alarm[~is_attack].sum(),
                        "attacks": is_attack.sum(),
                        "caught": alarm[is_attack].sum(),
                    }
        if start + chunk_size < len(flows):
            model.partial_fit(X, chunk.y, family=chunk.family)


def summarize_chunks(chunks: pd.DataFrame) -> pd.Series:
    """Return false alarms and recall in percent, over the chunks of all seeds."""
    rates = chunks["false_alarm_rate"][chunks["benign"] >= MIN_BENIGN_ROWS]
    return 100 * pd.Series(
        {
            "false alarms": chunks["false_alarms"].sum() / chunks["benign"].sum(),
            "best chunk": rates.min(),
            "median chunk": rates.median(),
            "worst chunk": rates.max(),
            "recall": chunks["caught"].sum() / chunks["attacks"].sum(),
        }
    )


def plot_false_alarm_rates(chunks: pd.DataFrame, title: str, path: Path) -> None:
    """Draw each chunk's false-alarm rate at the first of the rates, as the mean of the seeds."""
    plotted_chunks = chunks[(chunks["rate"] == RATES[0]) & (chunks["benign"] >= MIN_BENIGN_ROWS)]
    learners = plotted_chunks.groupby("learner")
    figure, axes = plt.subplots(
        1, len(learners), figsize=(8, 3.2), sharey=True, squeeze=False, layout="constrained"
    )
    for ax, (learner, rows) in zip(axes[0], learners, strict=True):
        rates = 100 * rows.pivot_table("false_alarm_rate", "row", "threshold", sort=False)
        rates.rename(lambda row: f"{row // 1000}").plot(ax=ax, marker=".", legend=False)
        ax.axhline(100 * RATES[0], color="black", linestyle=":", label="target")
        ax.set(title=f"{title}: {learner}", xlabel="chunk's first row, thousands")
        ax.set_yscale("symlog", linthresh=0.1)
        ax.yaxis.set_major_formatter("{x:g}%")
    axes[0, 0].set(ylabel="false alarms", ylim=(0, 100))
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="one seed, on synthetic flows")
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default="results")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    args = parser.parse_args()

    if args.quick:
        streams = {"Synthetic": (make_flow_stream(9000, n_families=3, random_state=0), 3000)}
        args.seeds = 1
    elif args.data is None:
        parser.error(
            "pass --data, the directory that contains nsl-kdd/ and kddcup99/, or use --quick"
        )
    else:
        streams = {
            "NSL-KDD": (read_flows(args.data / "nsl-kdd" / "KDDTrain+.txt.gz"), 50_000),
            "KDDCUP'99": (read_flows(args.data / "kddcup99"), 10_000),
        }

    chunks = pd.DataFrame(
        {"data": name, **counts}
        for name, (flows, chunk_size) in streams.items()
        for learner in args.learners
        for seed in range(args.seeds)
        for counts in evaluate_prequentially(flows, chunk_size, learner, seed)
    )
    chunks["false_alarm_rate"] = chunks["false_alarms"] / chunks["benign"]
    groups = chunks.groupby(["data", "learner", "rate", "threshold"], sort=False)
    print(groups.apply(summarize_chunks).round(2).to_string())

    args.out.mkdir(parents=True, exist_ok=True)
    chunks.to_csv(args.out / "alarm_steadiness.csv", index=False)
    hardest = list(streams)[-1]
    plot_false_alarm_rates(
        chunks[chunks["data"] == hardest], hardest, args.out / "alarm_steadiness.png"
    )
    print(f"Wrote alarm_steadiness.csv and .png in {args.out}")


if __name__ == "__main__":
    main()
