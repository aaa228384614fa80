"""How long `sklearn-cl score` takes, against another checkout such as that of release 0.1.

Each side scores with a model that it made itself, from the first 6,000 rows of KDDTrain+ for the
small file, and from the first 100,000 flows of CTU-13's sixth scenario for the whole scenario.
"""

import argparse
import compileall
import gzip
import itertools
import lzma
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import sklearn_cl
from sklearn_cl.datasets import make_flow_stream

THIS_CHECKOUT = Path(sklearn_cl.__file__).parents[1]


def install_package(checkout, directory):
    """Copy a checkout's package and compile it, as pip does, so that compilation is untimed."""
    compileall.compile_dir(
        shutil.copytree(checkout / "sklearn_cl", directory / "sklearn_cl"), quiet=1
    )
    return directory


def time_command(checkout, *command):
    """Run a checkout's sklearn-cl in a process of its own, and return the wall-clock time."""
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-P", "-m", "sklearn_cl", *map(str, command)],
        env=os.environ | {"PYTHONPATH": str(checkout)},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        sys.exit(process.stderr)
    return time.perf_counter() - start


def iter_cases(args):
    """Yield a name, the lines to learn, the lines to score, and the options of `learn`."""
    if args.quick:
        flows = make_flow_stream(500, attack_share=0.2, random_state=0)
        lines = flows.X.assign(label=flows.family).to_csv(index=False).splitlines(keepends=True)
        yield "synthetic", lines, lines, []
        return
    with gzip.open(args.data / "nsl-kdd" / "KDDTrain+.txt.gz", "rt") as file:
        lines = list(itertools.islice(file, 6100))
    yield "100 rows, default method", lines[:6000], lines[6000:], []
    with lzma.open(args.data / "ctu13-scenario6" / "capture20110816.binetflow.xz", "rt") as file:
        lines = file.readlines()
    yield "CTU-13, forest", lines[:100_001], lines, ["--method", "forest"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small synthetic file, once")
    parser.add_argument("--against", type=Path, help="the directory that holds another sklearn_cl")
    parser.add_argument("--repeats", type=int, default=2, help="runs, of which the fastest counts")
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    args = parser.parse_args()
    if not (args.quick or args.data):
        parser.error("pass --data, or set SKLEARN_CL_DATA")
    checkouts = {"this": THIS_CHECKOUT} | ({"other": args.against} if args.against else {})

    seconds = {side: {} for side in checkouts}
    for name, training_lines, test_lines, options in iter_cases(args):
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            (directory / "past").write_text("".join(training_lines))
            (directory / "new").write_text("".join(test_lines))
            for side, checkout in checkouts.items():
                installed = install_package(checkout, directory / f"{side}-package")
                model = ["--model", directory / side]
                time_command(installed, "learn", directory / "past", *model, *options)
                score = ["score", directory / "new", *model, "--out", directory / "scores.csv"]
                repeats = range(1 if args.quick else args.repeats)
                seconds[side][name] = min(time_command(installed, *score) for _ in repeats)
    table = pd.DataFrame(seconds)
    if args.against:
        table["speed-up"] = table["other"] / table["this"]
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
