"""Kyoto 2006+, and AnoShift, which is derived from it."""

import re

from ..._utils.fields import to_number
from .format import Format

_FEATURES = """
    duration service source_bytes destination_bytes count same_srv_rate serror_rate
    srv_serror_rate dst_host_count dst_host_srv_count dst_host_same_src_port_rate
    dst_host_serror_rate dst_host_srv_serror_rate flag
"""
_DETECTIONS = "ids_detection malware_detection ashula_detection"
_ENDPOINTS = "source_ip source_port destination_ip destination_port"


def _parse_number(text: str) -> float | None:
    """Parse a number, or an AnoShift bin such as c015 as its lower edge."""
    bin_match = re.fullmatch(r"c[023](\d{1,3})", text.lower())
    return 1.1 ** int(bin_match[1]) - 1 if bin_match else to_number(text)


KYOTO = Format(
    "Kyoto 2006+",
    signatures=("source_bytes destination_bytes same_srv_rate dst_host_count",),
    headerless_layouts=(
        (f"{_FEATURES} {_DETECTIONS} label {_ENDPOINTS} start_time protocol", r"\S* [^\W\d]"),
        # AnoShift as it is published, and as its preparation script writes it.
        (f"{_FEATURES} period_id {_DETECTIONS} label protocol", r".* (1|-1|-2) [a-z]+$"),
        (f"{_FEATURES} {_DETECTIONS} label period_id protocol", r".* (1|-1|-2) \d{4}_"),
    ),
    columns=_FEATURES,
    text_columns="service flag protocol",
    parse_number=_parse_number,
    families={"1": "benign", "-1": "known attack", "-2": "unknown attack"},
    has_standard_benign_label=True,
)
