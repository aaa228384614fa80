"""Read flow logs: whole, in chunks, or as they grow.

A file passes through three stages. ``_sources`` finds and decompresses it, and splits it into
blocks of complete lines. ``_parsers`` parses each block into a table, using the format definitions
in ``_formats``. ``_schema`` identifies the label, time and feature columns, and converts them.
"""

from ._blocklist import Blocklist
from ._fingerprints import format_flow_ids as format_flow_ids
from ._fingerprints import parse_flow_id as parse_flow_id
from ._flows import Flows
from ._following.follow import follow_flows
from ._labels import ATTACK_NAME_PATTERN as ATTACK_NAME_PATTERN
from ._labels import family_name, read_verdict
from ._reader import LineParser, iter_flows, read_flows, read_table
from ._sources.files import list_flow_files

# The public names. The others are exported for this project's other packages only.
__all__ = [
    "Blocklist",
    "Flows",
    "LineParser",
    "family_name",
    "follow_flows",
    "iter_flows",
    "list_flow_files",
    "read_flows",
    "read_table",
    "read_verdict",
]
