"""The supported formats. To add one, define it in its own module and list it in `FORMATS`."""

import re
from collections.abc import Iterable

from . import (
    arff,
    argus,
    aws,
    cic,
    goflow2,
    kdd,
    kyoto,
    luflow,
    netflow,
    nfdump,
    nfstream,
    suricata,
    unsw,
    zeek,
)
from .format import Format

FORMATS = (
    kdd.KDD,
    unsw.UNSW,
    netflow.NETFLOW,
    argus.ARGUS,
    kyoto.KYOTO,
    zeek.CONN,
    cic.CIC,
    luflow.LUFLOW,
    suricata.FLOW,
    suricata.NETFLOW,
    nfdump.CSV,
    nfdump.JSON,
    nfdump.TEXT,
    nfstream.NFSTREAM,
    goflow2.VERSION_2,
    goflow2.VERSION_1,
    aws.VPC,
    arff.ARFF,
    zeek.NON_FLOW_LOG,
)
GENERIC_TABLE = Format("table")


def detect_format(names: Iterable[str]) -> Format:
    """Return the first format that matches the column names, or `GENERIC_TABLE`."""
    name_set = set(names)
    return next((format for format in FORMATS if format.matches_header(name_set)), GENERIC_TABLE)


def infer_headerless_names(row: list[str]) -> list[str] | None:
    """Return the column names of a headerless file from its first row, or None if unknown."""
    for format in FORMATS:
        for names, pattern in format.headerless_layouts:
            if len(names.split()) == len(row) and re.match(pattern, " ".join(row)):
                return names.split()
    if len(row) > 1 and row[-2] and not row[-1]:  # a trailing separator
        leading_names = infer_headerless_names(row[:-1])
        return leading_names and [*leading_names, ""]
    return None
