"""Label flows with Suricata's alerts."""

import json
import re

import numpy as np
import pandas as pd

from ..._utils.labels import ATTACK, BENIGN, UNLABELED
from .._columns import to_strings
from .._labels import family_name

_MAX_ALERTS = 1_000_000  # bounds memory; above it, the older half is evicted
_ALERT_PATTERN = re.compile(rb'"event_type" ?: ?"alert"')


class AlertIndex:
    """The most severe alert on each flow."""

    def __init__(self) -> None:
        self._most_severe: dict[tuple, tuple[float, str]] = {}  # severity and family

    def add_alerts(self, block: bytes) -> None:
        """Index the alerts in a block of eve.json lines."""
        for line in filter(_ALERT_PATTERN.search, block.splitlines()):
            try:
                event = json.loads(line.decode(errors="replace").strip("\0"))
                flow_key = _make_flow_key(event["flow_id"], event["src_ip"], event["dest_ip"])
                alert = float(event["alert"].get("severity", 3)), _get_alert_family(event["alert"])
            except ValueError, KeyError, TypeError, AttributeError, RecursionError:
                continue  # a malformed line, or an alert on a packet that belongs to no flow
            self._most_severe[flow_key] = min(self._most_severe.get(flow_key, alert), alert)
            if len(self._most_severe) > _MAX_ALERTS:
                self._most_severe = dict(list(self._most_severe.items())[_MAX_ALERTS // 2 :])

    def get_families(self, frame: pd.DataFrame) -> np.ndarray:
        """Return each flow's family, which is "unlabelled" if it raised no alert."""
        if not {"flow_id", "src_ip", "dest_ip"} <= set(frame):
            raise ValueError(
                "the file has no alerts to join: it lacks flow_id, src_ip or dest_ip. Read "
                "Suricata's eve.json, or disable the alerts option."
            )
        key_columns = (
            to_strings(frame[name]).tolist() for name in ("flow_id", "src_ip", "dest_ip")
        )
        flow_keys = map(_make_flow_key, *key_columns, strict=True)
        return np.array(
            [self._most_severe.get(flow_key, (0, UNLABELED))[1] for flow_key in flow_keys], object
        )


def _make_flow_key(flow_id: object, source: object, destination: object) -> tuple:
    """Flow IDs are reused, so add the addresses, sorted since alerts use the packet's direction."""
    return str(flow_id), *sorted([str(source), str(destination)])


def _get_alert_family(alert: dict) -> str:
    name = family_name(alert.get("category") or alert.get("signature"))
    if name == BENIGN or alert.get("action") == "pass":  # such as "Not Suspicious Traffic"
        return UNLABELED
    return ATTACK if name == UNLABELED else name
