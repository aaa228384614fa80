"""Search ECBRS's gamma and buffer_size in time order, and draw the result as a heat map.

python examples/grid_search.py            # NSL-KDD, from --data or $SKLEARN_CL_DATA
python examples/grid_search.py --quick    # a few seconds, on synthetic flows
"""

import argparse
import os
from pathlib import Path

import matplotlib.pyplot as plt

from sklearn_cl import ECBRSClassifier
from sklearn_cl.datasets import make_flow_stream, read_flows
from sklearn_cl.evaluation import StreamSplit, grid_search
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--quick", action="store_true", help="a small grid on synthetic flows")
parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
parser.add_argument("--out", type=Path, default="results")
parser.add_argument("--jobs", type=int, default=1, help="how many fits run at once")
args = parser.parse_args()

if args.quick:
    title, flows = "Synthetic flows", make_flow_stream(6000, n_families=4, random_state=0)
    gammas, sizes, cv = [0.1, 0.5], [20, 500], StreamSplit(1)
elif args.data is None:
    parser.error("pass --data, the directory that holds nsl-kdd/, or use --quick")
else:
    title, flows = "NSL-KDD", read_flows(args.data / "nsl-kdd" / "KDDTrain+.txt.gz")
    gammas, sizes, cv = [0.1, 0.5, 0.9], [50, 500, 5000], StreamSplit(3)

search = grid_search(
    make_stream_pipeline(FlowEncoder(), ECBRSClassifier(random_state=0)),
    {"ecbrsclassifier__buffer_size": sizes, "ecbrsclassifier__gamma": gammas},
    flows.X,
    flows.y,
    family=flows.family,
    cv=cv,
    n_jobs=args.jobs,
    refit=False,
)
table = search.summary_.rename(columns=lambda name: name.removeprefix("ecbrsclassifier__"))
print(f"{title}: family recall over three seeds")
print(table.to_string(index=False, float_format="{:.3f}".format), *search.notes_, sep="\n")

recall = table.pivot(index="buffer_size", columns="gamma", values="mean").to_numpy()
figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
color_minimum = min(recall.min(), recall.max() - 0.1)  # a narrower scale would make noise look real
image = ax.imshow(recall, origin="lower", aspect="auto", vmin=color_minimum)
for _, setting in table.iterrows():
    coordinates = gammas.index(setting["gamma"]), sizes.index(setting["buffer_size"])
    text = f"{setting['mean']:.3f} ± {setting['seed_std']:.3f}\n{setting['standing']}"
    color = "black" if image.norm(setting["mean"]) > 0.6 else "white"
    ax.text(*coordinates, text, color=color, ha="center", va="center", size="small")
ax.set_xticks(range(len(gammas)), gammas)
ax.set_yticks(range(len(sizes)), sizes)
ax.set(xlabel="gamma", ylabel="buffer_size", title=title)
figure.colorbar(image, label="family recall at 1% false alarms")
args.out.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out / "grid_search.png")
print(f"Wrote {args.out / 'grid_search.png'}")
