"""A small synthetic office network, with optional attacks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sklearn_cl import Monitor
from sklearn_cl.datasets import Flows

START_TIME = np.datetime64("2024-05-06T08:00", "us")
# Name: (destination port, median bytes sent, median bytes received). None is a random port.
SERVICES = {"web": (443, 900, 9000), "dns": (53, 60, 140), "mail": (25, 4000, 300)}
ATTACKS = {"port scan": (None, 2, 1), "exfiltration": (8443, 5e7, 200), "beacon": (6667, 400, 20)}


def make_day(day_index, n_benign=1500, attacks=None, network="192.0.2", byte_scale=1):
    """Return a day's labeled flows in time order. `attacks` maps families to flow counts."""
    rng = np.random.default_rng(day_index)
    names = [*rng.choice(list(SERVICES), n_benign)]
    names += [name for name, count in (attacks or {}).items() for _ in range(count)]
    n_flows, y = len(names), np.array([name in ATTACKS for name in names], dtype=int)
    ports, sent, received = zip(*((SERVICES | ATTACKS)[name] for name in names), strict=True)
    X = pd.DataFrame(
        {
            "dst_port": [float(port or rng.integers(1, 9000)) for port in ports],
            "proto": pd.Categorical(["udp" if name == "dns" else "tcp" for name in names]),
            "sent": np.rint(byte_scale * np.array(sent) * rng.lognormal(0, 0.3, n_flows)),
            "received": np.rint(byte_scale * np.array(received) * rng.lognormal(0, 0.3, n_flows)),
        }
    )
    ids = pd.DataFrame(
        {
            "src_ip": np.where(
                y, "203.0.113.9", [f"{network}.{n}" for n in rng.integers(9, 60, n_flows)]
            ),
            "dst_ip": [f"{network}.{n}" for n in np.where(y, 2, rng.integers(1, 9, n_flows))],
        }
    )
    seconds = 86_400 * day_index + np.where(
        y, 7200 + 60 * rng.random(n_flows), 36_000 * rng.random(n_flows)
    )
    time = START_TIME + (seconds * 1e6).astype("timedelta64[us]")
    family = np.where(y, names, "benign").astype(object)
    return Flows(X, y, family, time, ids)[np.argsort(time)]


def strip_labels(flows):
    names = np.full(len(flows), "unlabelled", dtype=object)
    return replace(flows, y=np.full(len(flows), -1), family=names)


@pytest.fixture(scope="session", name="make_day")
def get_make_day():
    return make_day


@pytest.fixture(scope="session", name="strip_labels")
def get_strip_labels():
    return strip_labels


@pytest.fixture
def monitor():
    """A monitor that has learned one unlabeled day of benign traffic."""
    return Monitor(false_alarm_rate=0.01, random_state=0).learn(strip_labels(make_day(0)))
