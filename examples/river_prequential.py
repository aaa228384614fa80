"""Evaluate in river's own loop with late labels, beside river's adaptive random forest.

python examples/river_prequential.py            # NSL-KDD, from --data or $SKLEARN_CL_DATA
python examples/river_prequential.py --quick    # a few seconds, on synthetic flows
"""

import argparse
import os
from pathlib import Path
from time import perf_counter

import pandas as pd
from river import evaluate, forest, metrics
from sklearn.base import clone

from sklearn_cl import ECBRSClassifier
from sklearn_cl.compat import to_river
from sklearn_cl.datasets import make_flow_stream, read_flows
from sklearn_cl.evaluation import prequential
from sklearn_cl.preprocessing import FlowEncoder

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--quick", action="store_true", help="a short stream of synthetic flows")
parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
parser.add_argument("--out", type=Path, default="results")
parser.add_argument("--rows", type=int, default=30_000, help="how many rows of NSL-KDD to use")
parser.add_argument("--delay", type=int, default=0, help="how many rows late each label comes")
args = parser.parse_args()

if args.quick:
    title, flows = "Synthetic flows", make_flow_stream(2000, n_families=3, random_state=0)
elif args.data is None:
    parser.error("pass --data, the directory that holds nsl-kdd/, or use --quick")
else:
    title, flows = "NSL-KDD", read_flows(args.data / "nsl-kdd" / "KDDTrain+.txt.gz")[: args.rows]

# Both get the same rows. Ours could take the raw ones, as make_stream_pipeline(FlowEncoder(), ...),
# but river's forest is several times faster on numbers than on text.
X = FlowEncoder().set_output(transform="pandas").fit(flows.X[:128]).transform(flows.X)
rows, labels = X.to_dict("records"), flows.y.astype(bool).tolist()
families = [{"family": name} for name in flows.family]

model = ECBRSClassifier(random_state=0)
clone(model).fit(X[:10], flows.y[:10])  # so that no timing includes torch's start-up
runs = {
    "to_river(ECBRS)": (to_river(model), zip(rows, labels, families, strict=True)),
    "ARFClassifier": (forest.ARFClassifier(seed=0), zip(rows, labels, strict=True)),
}

results = {}
for name, (learner, stream) in runs.items():
    start = perf_counter()
    # river counts the row itself, so its delay of 1 means none.
    delay = args.delay + 1 if args.delay else None
    auc = evaluate.progressive_val_score(stream, learner, metrics.ROCAUC(), delay=delay)
    results[name] = auc.get(), len(flows) / (perf_counter() - start)

result = prequential(model, X.to_numpy(), flows.y, family=flows.family, delay=args.delay)
results["prequential(ECBRS)"] = result.metrics["roc_auc"], len(flows) / result.seconds

table = pd.DataFrame(results, index=["roc_auc", "rows_per_second"]).T
table = table.round({"roc_auc": 4}).astype({"rows_per_second": int})
print(f"{title}, {len(flows):,} rows, labels {args.delay:,} rows late\n{table}")
args.out.mkdir(parents=True, exist_ok=True)
table.to_csv(args.out / "river_prequential.csv")
