"""Suricata's eve.json: its flow events, or else its one-way netflow events."""

import re
from dataclasses import replace

import pandas as pd

from .._columns import to_numbers, to_strings
from .format import METADATA, TIME, EventFilter, Format

_COMMON_FEATURES = "proto app_proto dest_port icmp_type icmp_code duration"
_TCP_FLAGS = "tcp_syn tcp_fin tcp_rst tcp_psh tcp_ack tcp_urg"
_RULE_METADATA = "metadata_* traffic_* alert_* anomaly_*"
# Every event contains an object that is named after its type.
_EVENTS = EventFilter(
    "event_type", ("flow", "netflow"), signature=rb'"event_type" ?: ?"(\w+)".*"\1" ?: ?\{'
)


def _parse_tcp_flags(frame: pd.DataFrame) -> pd.DataFrame:
    for name in frame.columns.intersection(_TCP_FLAGS.split()):  # only set flags are written
        frame[name] = to_numbers(frame[name])[0] == 1
    for name in filter(re.compile("tcp_tcp_flags").match, frame.columns):  # hexadecimal
        frame[name] = to_numbers("0x" + pd.Series(to_strings(frame[name])))[0]
    return frame


FLOW = Format(
    "Suricata",
    signatures=("flow_pkts_toserver",),
    events=_EVENTS,
    has_non_flow_logs=True,
    columns=f"""
        {_COMMON_FEATURES} flow_pkts_toserver flow_pkts_toclient flow_bytes_toserver
        flow_bytes_toclient flow_age flow_state tcp_state tcp_tcp_flags_ts tcp_tcp_flags_tc
        {_TCP_FLAGS}
    """,
    text_columns="proto app_proto flow_state tcp_state",
    has_fixed_features=True,
    optional_columns="src_port",
    set_aside={TIME: "flow_end", METADATA: _RULE_METADATA},
    prepare=_parse_tcp_flags,
    time="flow_start",
    end_time="flow_end",
)
NETFLOW = replace(
    FLOW,
    name="Suricata netflow",
    signatures=("netflow_pkts netflow_age",),
    columns=f"""
        {_COMMON_FEATURES} netflow_pkts netflow_bytes netflow_age netflow_min_ttl netflow_max_ttl
        {_TCP_FLAGS}
    """,
    text_columns="proto app_proto",
    set_aside={TIME: "netflow_end", METADATA: _RULE_METADATA},
    time="netflow_start",
    end_time="netflow_end",
)
