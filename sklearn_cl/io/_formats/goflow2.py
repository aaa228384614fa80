"""GoFlow2's JSON, for sFlow, NetFlow and IPFIX. Version 1 has camel-case keys."""

from .format import ADDRESS, TIME, Format

_FEATURES = """
    duration etype proto dst_port bytes packets tcp_flags icmp_type icmp_code ip_tos ip_ttl
    forwarding_status
"""
_ADDRESSES = "sampler_address next_hop next_hop_as bgp_next_hop src_as dst_as src_net dst_net"

VERSION_2 = Format(
    "GoFlow2",
    signatures=("time_flow_start_ns",),
    columns=_FEATURES,
    text_columns="etype proto",
    has_fixed_features=True,
    set_aside={ADDRESS: _ADDRESSES, TIME: "time_flow_end_ns"},
    time="time_flow_start_ns",
    end_time="time_flow_end_ns",
)
VERSION_1 = Format(
    "GoFlow2 version 1",
    signatures=("timeflowstart sampleraddress",),
    columns=_FEATURES.replace("_", ""),
    has_fixed_features=True,
    set_aside={ADDRESS: _ADDRESSES.replace("_", ""), TIME: "timeflowend"},
    time="timeflowstart",
    end_time="timeflowend",
)
