"""Argus, as its client ra prints it, and the CTU-13 dataset."""

import re
from itertools import pairwise

from .format import COUNTER, IDENTIFIER, Format, Layout, normalize_header

_DEFAULT_FIELDS = "starttime flgs proto srcaddr sport dir dstaddr dport totpkts totbytes state"


def _find_layout(lines: dict[int, str]) -> Layout | None:
    """Detect ra's fixed-width output (without -c), where each field ends with its header name."""
    line_index, header = next(iter(lines.items()))
    if not re.fullmatch(r"[\w ]*  SrcAddr [\w ]*", header):
        return None
    field_ends = [word.end() for word in re.finditer(r"\S+", header)]
    field_slices = [slice(start, end) for start, end in pairwise([0, *field_ends[:-1], None])]

    def insert_separators(line: bytes) -> bytes:
        if len(line) < field_ends[-2] or line.startswith(b" Totalrecords"):
            return line
        return b"\t".join(
            line[field_slice].strip().removeprefix(b".") for field_slice in field_slices
        )

    return Layout(
        normalize_header(header.split()),
        "\t",
        first_line=line_index + 1,
        header="\t".join(header.split()),
        quote="",
        rewrite=lambda text: b"\n".join(map(insert_separators, text.split(b"\n"))),
    )


ARGUS = Format(
    "Argus",
    signatures=("dur proto totpkts totbytes", "srcaddr dport proto totpkts"),
    headerless_layouts=((_DEFAULT_FIELDS, r"[\d:./ -]+ .* (<?[-?]>?|who) "),),
    find_layout=_find_layout,
    columns="dur proto dir dport state stos dtos totpkts totbytes srcbytes",
    text_columns="proto dir state",
    mixed_columns="dport",
    set_aside={COUNTER: "rank", IDENTIFIER: "srcid sipid dipid srctcpbase dsttcpbase"},
)
