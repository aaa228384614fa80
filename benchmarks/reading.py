"""Time reading and encoding flow files beside pandas alone, on the same files.

Each public sample is repeated to about 100 MB (Suricata's to 30 MB), so that start-up does not
count. The peer is bare read_csv, and for Suricata json.loads with json_normalize.
"""

import argparse
import gzip
import json
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path
from timeit import repeat

import pandas as pd

from sklearn_cl.datasets import iter_flows, make_flow_stream
from sklearn_cl.preprocessing import FlowEncoder


def normalize_flow_events(path):
    with path.open() as lines:
        events = map(json.loads, lines)
        return pd.json_normalize([event for event in events if event["event_type"] == "flow"])


read_tabs = partial(pd.read_csv, sep="\t")

# The file, its lines before the first row, the megabytes to make of it, and the peer.
SAMPLES = {
    "KDDCUP'99": ("kddcup99/kddcup.data_10_percent.gz", 0, 100, partial(pd.read_csv, header=None)),
    "UNSW-NB15": ("unsw-nb15/UNSW_NB15_82332rows.csv.gz", 1, 100, pd.read_csv),
    "CICIDS-2017": ("cicids2017/sample_12k.csv.gz", 1, 100, pd.read_csv),
    "Zeek": (
        "stratosphere-zeek/008-mixed.conn.log.labeled.gz",
        8,
        100,
        partial(read_tabs, skiprows=7),
    ),
    "Argus": ("stratosphere-binetflow/test5.tabs.binetflow.gz", 1, 100, read_tabs),
    "Suricata": ("suricata/eve.json.gz", 0, 30, normalize_flow_events),
}


def iter_samples(data, quick):
    """Yield a name, the text of a file and the peer that reads it."""
    if quick:
        flows = make_flow_stream(2000, random_state=0)
        text = flows.X.assign(label=flows.family).to_csv(index=False)
        yield "synthetic", text.encode(), pd.read_csv
        return
    for name, (path, n_header_lines, megabytes, peer) in SAMPLES.items():
        *header_lines, rows = gzip.decompress((data / path).read_bytes()).split(
            b"\n", n_header_lines
        )
        rows = rows.rstrip(b"\n") + b"\n"
        yield name, b"\n".join([*header_lines, rows * max(1, megabytes * 10**6 // len(rows))]), peer


def count_rows(path):
    return sum(map(len, iter_flows(path)))


def read_and_encode(path):
    encoder = FlowEncoder()
    for flows in iter_flows(path):
        encoder.partial_fit(flows.X).transform(flows.X)


def compare_with_peer(path, peer):
    jobs = {"peer": peer, "read": count_rows, "read and encode": read_and_encode}
    seconds = {
        name: min(repeat(partial(job, path), number=1, repeat=3)) for name, job in jobs.items()
    }
    return seconds | {"times the peer's": seconds["read and encode"] / seconds["peer"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--quick", action="store_true", help="a small synthetic file")
    args = parser.parse_args()
    if not args.quick and args.data is None:
        parser.error("pass --data, set SKLEARN_CL_DATA, or pass --quick")
    warnings.simplefilter("ignore", pd.errors.DtypeWarning)

    results = {}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "flows.csv")
        for name, text, peer in iter_samples(args.data, args.quick):
            path.write_bytes(text)
            results[name] = compare_with_peer(path, peer)
    table = pd.DataFrame(results).T.round(2)
    print(table.to_string())
    args.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(args.out / "reading.csv")


if __name__ == "__main__":
    main()
