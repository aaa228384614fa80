"""Feed raw flow files to one scikit-learn pipeline, a chunk at a time, and raise alarms.

python examples/pipeline.py            # NSL-KDD, from --data or $SKLEARN_CL_DATA
python examples/pipeline.py --quick    # a few seconds, on synthetic flows
"""

import argparse
import os
from pathlib import Path

from sklearn_cl import AlarmClassifier, ECBRSClassifier, load, save
from sklearn_cl.datasets import iter_flows, make_flow_stream
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--quick", action="store_true", help="a short stream of synthetic flows")
parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
parser.add_argument("--out", type=Path, default="results")
args = parser.parse_args()

if args.quick:
    title, stream = "Synthetic flows", make_flow_stream(9000, n_families=3, random_state=0)
    chunks = (stream[start : start + 3000] for start in range(0, len(stream), 3000))
elif args.data is None:
    parser.error("pass --data, the directory that holds nsl-kdd/, or use --quick")
else:
    files = [args.data / "nsl-kdd" / f"KDD{part}+.txt.gz" for part in ("Train", "Test")]
    title, chunks = "NSL-KDD, train then test", iter_flows(files)

alarm = AlarmClassifier(ECBRSClassifier(random_state=0), false_alarm_rate=0.005)
model = make_stream_pipeline(FlowEncoder(), alarm)

print(f"{title}. Each row is scored before it is learned.")
for flows in chunks:
    labeled = flows.labelled()
    model.partial_fit(labeled.X, labeled.y, family=labeled.family)
    rates = alarm.last_call_
    print(
        f"{alarm.n_samples_seen_:>8,} rows: {rates.false_alarm_rate:.2%} false alarms, "
        f"{rates.recall:.1%} of attacks caught"
    )
print(alarm.lifetime_.per_family().sort_values("rows", ascending=False).round(3).to_string())

args.out.mkdir(parents=True, exist_ok=True)
path = args.out / "pipeline.model"
save(model, path)
print(f"Wrote {path}. Reloaded, it flags {load(path).predict(flows.X).sum():,} of the last chunk.")
