"""The streams on which learning from few verdicts is measured.

`data` is the directory of the datasets. None gives a small synthetic substitute, for ``--quick``.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from sklearn_cl.datasets import Flows, make_flow_stream, read_flows

STREAMS = ("cicids", "ctu13", "westermo", "zeek", "luflow")
TASK_SETS = {
    "nsl-kdd": (["nsl-kdd/KDDTrain+.txt.gz", "nsl-kdd/KDDTest+.txt.gz"], 5),
    "unsw-nb15": (["unsw-nb15"], 9),
    "cicids": (["cicids2017-improved"], 10),
}


def remove_labels(flows):
    names = np.full(len(flows), "unlabelled", dtype=object)
    return replace(flows, y=np.full(len(flows), -1), family=names)


def drop_identifiers(flows):
    """Return the flows without their addresses and times."""
    return Flows(flows.X, flows.y, flows.family)


def sort_by_time(flows):
    return flows[np.argsort(flows.time, kind="stable")]


@cache
def load_stream(name, data):
    """Return the flows in time order, and the rounds as `analyst_loop` takes them."""
    if data is None:
        return make_flow_stream(1800, n_families=2, random_state=0), 300
    if name == "luflow":  # its addresses leak the label
        days = [drop_identifiers(read_flows(path)) for path in sorted((data / name).iterdir())]
        return Flows.concat(days), np.repeat(range(len(days)), [len(day) for day in days])
    if name == "cicids":
        return sort_by_time(read_flows(data / "cicids2017-improved")), "2h"
    if name == "zeek":
        return sort_by_time(read_flows(data / "zeek-two-days")), "6h"
    if name == "westermo":
        flows = sort_by_time(read_flows(data / name, label="NST_M_Label"))
        return flows[
            [
                "misconf" not in family_name and "good" not in family_name
                for family_name in flows.family
            ]
        ], "10min"
    flows = sort_by_time(read_flows(data / "ctu13-scenario6"))  # Background is taken as benign
    family = np.where(flows.y == 1, flows.family, "benign")
    return replace(flows, y=flows.y.clip(0), family=family), "10min"


@cache
def load_task_set(name, data):
    """Return flows without addresses or times, and the number of tasks to split them into."""
    if data is None:
        return drop_identifiers(make_flow_stream(1200, attack_share=0.3, random_state=0)), 2
    files, n_tasks = TASK_SETS[name]
    return drop_identifiers(read_flows([data / file for file in files])), n_tasks
