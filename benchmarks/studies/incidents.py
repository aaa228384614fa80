"""Measure the number of incidents, and the rank of the attacker among them.

A default Monitor is trained by `analyst_loop` on the earlier rounds, with 25 verdicts after
each. It then lists the incidents of the later flows, and learns nothing more.

python benchmarks/studies/incidents.py            # from --data or $SKLEARN_CL_DATA
python benchmarks/studies/incidents.py --quick    # a few seconds, on synthetic flows
"""

import argparse
import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sklearn_cl import Monitor
from sklearn_cl.datasets import Flows, make_flow_stream, read_flows
from sklearn_cl.evaluation import analyst_loop
from sklearn_cl.exceptions import DriftWarning, InsufficientDataWarning


class Case(NamedTuple):
    train_flows: Flows
    rounds: str | int
    test_flows: dict[str, Flows]
    attacker: str


def sort_by_time(flows: Flows) -> Flows:
    return flows[np.argsort(flows.time, kind="stable")]


def load_cicids_case(data_directory: Path) -> Case:
    flows = sort_by_time(read_flows(data_directory / "cicids2017-improved"))
    is_friday = flows.time >= np.datetime64("2017-07-07")
    return Case(flows[~is_friday], "2h", {"Friday": flows[is_friday]}, "172.16.0.1")


def load_ctu13_case(data_directory: Path) -> Case:
    flows = sort_by_time(read_flows(data_directory / "ctu13-scenario6"))
    is_bot = flows.y == 1  # the background traffic is treated as benign
    flows = replace(flows, y=is_bot.astype(int), family=np.where(is_bot, flows.family, "benign"))
    round_number = 1 + (flows.time - flows.time[0]) // np.timedelta64(10, "m")
    last_five_rounds = np.unique(round_number)[-5:]
    test_flows = {f"round {n}": flows[round_number == n] for n in last_five_rounds}
    test_flows["all five"] = flows[round_number >= last_five_rounds[0]]
    return Case(flows[round_number < last_five_rounds[0]], "10min", test_flows, "147.32.84.165")


def make_synthetic_case(data_directory: Path | None) -> Case:
    flows = make_flow_stream(3000, n_families=2, random_state=0)
    attacker = flows.endpoints()["source"][flows.y == 1].mode()[0]
    return Case(flows[:2000], 1000, {"the rest": flows[2000:]}, attacker)


def measure_incidents(case: Case, seed: int) -> Iterator[dict]:
    monitor = analyst_loop(Monitor(random_state=seed), case.train_flows, case.rounds).monitor
    for name, flows in case.test_flows.items():
        incidents = monitor.incidents(flows)
        attacker_incidents = incidents[incidents["source"] == case.attacker]
        yield {
            "flows": name,
            "seed": seed,
            "alarms": incidents["flows"].sum(),
            "incidents": len(incidents),
            "attacker's place": attacker_incidents.index.min() + 1,
            "reason": next(iter(attacker_incidents["reason"]), ""),
        }


CASES = {"cicids": load_cicids_case, "ctu13": load_ctu13_case}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="one seed, on synthetic flows")
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    if not args.quick and args.data is None:
        parser.error("pass --data, the directory that contains the datasets, or use --quick")

    # Expected: attacks raise the alarm rate, and early rounds cannot resolve the target rate.
    for category in (DriftWarning, InsufficientDataWarning):
        warnings.simplefilter("ignore", category)
    for name in ["synthetic"] if args.quick else args.cases:
        load_case = CASES.get(name, make_synthetic_case)
        case, seeds = load_case(args.data), range(1 if args.quick else args.seeds)
        table = pd.DataFrame(record for seed in seeds for record in measure_incidents(case, seed))
        print(name, table.to_string(index=False), sep="\n", flush=True)


if __name__ == "__main__":
    main()
