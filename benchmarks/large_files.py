"""How much memory and time `learn` and `score` take on large flow files.

The files are KDDCUP'99's 10% set, repeated up to the requested length. Needs Linux or macOS.
"""

import argparse
import gzip
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from sklearn_cl.datasets import make_flow_stream


def load_source_lines(args):
    """Return a header, which KDDCUP'99 lacks, and the lines to repeat."""
    if args.quick:
        flows = make_flow_stream(1000, random_state=0)
        header, *lines = flows.X.assign(label=flows.family).to_csv(index=False).splitlines(True)
        return [header], lines
    with gzip.open(args.data / "kddcup99" / "kddcup.data_10_percent.gz", "rt") as file:
        return [], file.readlines()


def write_file(path, header, lines, n_rows):
    with path.open("w") as file:
        file.writelines(itertools.chain(header, itertools.islice(itertools.cycle(lines), n_rows)))


def measure_command(*command):
    """Run sklearn-cl in a process of its own, and return its peak memory and CPU time."""
    process = subprocess.Popen([sys.executable, "-m", "sklearn_cl", *map(str, command)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"sklearn-cl {command[0]} failed.")
    mebibyte = 2**20 if sys.platform == "darwin" else 2**10
    return {"peak_mib": usage.ru_maxrss / mebibyte, "cpu_seconds": usage.ru_utime + usage.ru_stime}


def measure_peak_memory(files, method):
    lines = []
    for n_rows, path in files.items():
        model = ["--model", path.with_suffix(".model")]
        options = {"learn": ["--method", method], "score": ["--out", path.with_suffix(".scores")]}
        for command, extra_options in options.items():
            cost = measure_command(command, path, *model, *extra_options)
            lines.append({"command": command, "rows": n_rows, **cost})
    return pd.DataFrame(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small synthetic file")
    parser.add_argument("--method", default="forest", help="as for sklearn-cl learn")
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000])
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    if not (args.quick or args.data):
        parser.error("pass --data, or set SKLEARN_CL_DATA")
    args.out.mkdir(parents=True, exist_ok=True)

    header, lines = load_source_lines(args)
    sizes = [1000] if args.quick else args.rows
    with tempfile.TemporaryDirectory(dir=args.out) as directory:
        files = {n_rows: Path(directory, f"{n_rows}.csv") for n_rows in sizes}
        for n_rows, path in files.items():
            write_file(path, header, lines, n_rows)
        del lines  # a child's peak starts from its parent's size
        table = measure_peak_memory(files, args.method)
    table.to_csv(args.out / "large_files.csv", index=False)
    print(table.round(2).to_string(index=False))


if __name__ == "__main__":
    main()
