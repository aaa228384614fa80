"""Measure the default learners' detection and speed, with the peers beside them.

Each part prints its records one by one and writes a CSV file. Timings need an idle machine.
"""

import argparse
import os
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

PARTS = {
    "tasks": "_detection",
    "unseen": "_detection",
    "choices": "_choices",
    "streams": "_detection",
    "drift": "_detection",
    "new_rule": "_detection",
    "small_calls": "_forest",
    "training": "_speed",
    "prediction": "_speed",
    "two_cores": "_speed",
    "bfloat16": "_speed",
    "forest_scoring": "_forest",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--quick", action="store_true", help="a few seconds on synthetic data")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--learners", nargs="+", help="only these, such as forest ECBRS ARF")
    parser.add_argument("--sets", nargs="+", help="only these datasets, such as nsl-kdd")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()}")
    if args.quick:
        print("Every dataset named below is a small synthetic substitute.")
        args.data, args.seeds = None, 1
        args.parts = args.parts or ["training", "prediction", "drift", "forest_scoring"]
    elif args.data is None:
        parser.error("pass --data, the directory that holds the datasets, or --quick")

    directory = Path(__file__).parent
    sys.path += [str(directory), str(directory / "studies")]
    args.out.mkdir(parents=True, exist_ok=True)
    n_threads = torch.get_num_threads()  # threadpoolctl does not reach this pool
    for part in args.parts or PARTS:
        torch.set_num_threads(n_threads if part == "two_cores" else 1)
        measure, records = getattr(import_module(PARTS[part]), f"measure_{part}"), []
        with threadpool_limits(None if part == "two_cores" else 1):
            for record in measure(args):
                records.append(record)
                fields = (
                    f"{k}={v:.5g}" if isinstance(v, float) else f"{k}={v}"
                    for k, v in record.items()
                )
                print(part, *fields, sep="  ", flush=True)
        pd.DataFrame(records).to_csv(args.out / f"{part}.csv", index=False)


if __name__ == "__main__":
    main()
