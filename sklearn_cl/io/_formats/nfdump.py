"""nfdump's CSV, JSON and plain text. The CSV of its newer releases is an ordinary table."""

import re

from .format import ADDRESS, TIME, Format, Layout

_CSV_FIELDS = """
    ts te td sa da sp dp pr flg fwd stos ipkt ibyt opkt obyt in out sas das smk dmk dtos dir nh nhb
    svln dvln ismc odmc idmc osmc mpls1 mpls2 mpls3 mpls4 mpls5 mpls6 mpls7 mpls8 mpls9 mpls10
    cl sl al ra eng exid tr
"""
_TEXT_HEADER = re.compile(
    r"Date (?:first seen|flow start) +Duration +Proto +Src IP Addr:Port +Dst IP Addr:Port +(.*)"
)
_TEXT_LEADING_FIELDS = "first_seen duration proto src_addr src_port dst_addr dst_port"
# A port follows an IPv4 address after a colon, and an IPv6 address after a dot.
_ENDPOINT = re.compile(rb"([\d.]+):([\d.]+)|(.*:[\da-f]*(?:\.\d+){3}|.*:[\da-f]*)\.([\d.]+)")


def _find_layout(lines: dict[int, str]) -> Layout | None:
    line_index, header = next(iter(lines.items()))
    if not (match := _TEXT_HEADER.match(header)):
        return None
    return Layout(
        _TEXT_LEADING_FIELDS.split() + match[1].lower().split(),
        ",",
        first_line=line_index + 1,
        header=header,
        quote="",
        rewrite=lambda text: re.sub(rb"(?m)^\d.*->.*", _insert_separators, text),
    )


def _insert_separators(line: re.Match) -> bytes:
    """Join a line's fields with commas. A date with its time is one field, and so is "2.1 M"."""
    fields: list[bytes] = []
    for field in re.findall(rb"^\S+ \S+|[\d.]+ [KMGT]\b|\S+", line[0].replace(b"->", b"")):
        endpoint = _ENDPOINT.fullmatch(field) if len(fields) in (3, 5) else None
        fields += filter(None, endpoint.groups()) if endpoint else [field]
    return b",".join(fields)


CSV = Format(
    "nfdump CSV",
    signatures=("ts td sa da pr ipkt ibyt",),
    headerless_layouts=((_CSV_FIELDS, r"\d{4}-\S+ \S+ \d{4}-"),),
    columns="td dp pr flg stos ipkt ibyt opkt obyt",
    text_columns="pr flg",
    has_fixed_features=True,
    set_aside={ADDRESS: "sas das nh nhb ra ismc odmc idmc osmc", TIME: "tr"},
    time="ts",
)
JSON = Format(
    "nfdump JSON",
    signatures=("export_sysid in_packets",),
    columns="""
        duration proto dst_port icmp_type icmp_code tcp_flags src_tos in_packets in_bytes
        out_packets out_bytes
    """,
    text_columns="tcp_flags",
    has_fixed_features=True,
    optional_columns="src_port",
    set_aside={ADDRESS: "src_as dst_as", TIME: "last received t_received"},
    prepare=lambda frame: frame.rename(columns={"t_first": "first", "t_last": "last"}),  # 1.6
    time="first",
    end_time="last",
)
TEXT = Format("nfdump text", find_layout=_find_layout)
