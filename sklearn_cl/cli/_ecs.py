"""Map the columns of scores and incidents to Elastic Common Schema (ECS) fields."""

import socket
from typing import Any

import numpy as np
import pandas as pd

ECS_VERSION = "8.11.0"
CUSTOM_NAMESPACE = "sklearn_cl"  # the parent object of columns that have no ECS field

_ECS_FIELDS_BY_COLUMN = {
    "time": ["@timestamp"],
    "first_time": ["@timestamp", "event.start"],
    "last_time": ["event.end"],
    "id": ["event.id"],
    "score": ["event.risk_score"],
    "reason": ["event.reason"],
    "input_file": ["log.file.path"],
}


def to_ecs_fields(frame: pd.DataFrame) -> dict[str, Any]:
    """Return nested ECS fields. Each leaf is a Series, or a constant for all rows."""
    alarm_codes = (
        frame["alarm"].to_numpy("int8") if "alarm" in frame else np.ones(len(frame), "int8")
    )
    fields: dict[str, Any] = {}
    for name, column in frame.items():
        fields |= _map_column(str(name), column)
    fields |= {
        "event.kind": pd.Series(
            pd.Categorical.from_codes(alarm_codes, pd.Index(["event", "alert"]))
        ),
        "event.category": ["network", "intrusion_detection"],
        "event.type": ["info"],
        "ecs.version": ECS_VERSION,
    }
    return _build_nested_fields(fields)


def _map_column(name: str, column: pd.Series) -> dict[str, pd.Series]:
    if name in ("source", "destination"):
        # Elasticsearch rejects a document whose ip field is a host name or a MAC address.
        addresses = column.astype("category")
        ips = [address for address in addresses.cat.categories.tolist() if _is_ip(str(address))]
        is_ip = addresses.isin(ips)
        return {f"{name}.ip": addresses.where(is_ip), f"{name}.address": addresses.mask(is_ip)}
    if name in ("source_port", "destination_port"):
        return {name.replace("_", "."): pd.to_numeric(column, errors="coerce")}
    if name == "protocol":
        is_number = column.str.isdecimal()  # the reader maps common numbers to names
        return {
            "network.transport": column.mask(is_number),
            "network.iana_number": column.where(is_number),
        }
    if column.dtype.kind == "O":
        column = column.mask(column == "")
    return dict.fromkeys(_ECS_FIELDS_BY_COLUMN.get(name, [f"{CUSTOM_NAMESPACE}.{name}"]), column)


def _is_ip(address: str) -> bool:
    try:
        socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
    except OSError, ValueError:
        return False
    return True


def _build_nested_fields(fields: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for dotted_name, field in fields.items():
        *parents, name = dotted_name.split(
            ".", 1 if dotted_name.startswith(CUSTOM_NAMESPACE) else -1
        )
        parent = nested
        for key in parents:
            parent = parent.setdefault(key, {})
        parent[name] = field
    return nested
