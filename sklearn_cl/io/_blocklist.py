"""Label flows from a list of malicious IP addresses and networks."""

import codecs
import csv
import ipaddress
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._utils.fields import normalize_name
from .._utils.labels import ATTACK, BENIGN
from .._utils.option_names import format_option
from ._flows import Flows
from ._labels import read_verdict

_COMMENT_PATTERN = re.compile(r"(^|\s)(#|;|//).*")
_HEADER_PATTERNS = {
    "address": r"(\w+_)?(ip|ip_?address|addr(ess)?|cidr|network|host|indicator)",
    "from": r"(from|since|start|begin|first)(_\w+)?",
    "until": r"(until|to|end|last|expires)(_\w+)?",
    "family": r"family|name|label|attack|malware|threat|category",
}


class BlocklistEntry(NamedTuple):
    """The validity interval, inclusive and in UTC, and the attack family of one listed network."""

    start: datetime
    end: datetime
    family: str


class Blocklist:
    """Malicious addresses and networks, which label the flows to or from them as attacks.

    Parameters
    ----------
    path : path
        A text file with one line ``address[,from[,until]][,family]`` for each entry, or a table
        with such a header. An address may be a network, such as ``203.0.113.0/24``. Times are
        written as ``2024-03-01 14:30`` or as a whole day, in UTC unless they have an offset.
        Comments begin with ``#``.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn_cl.datasets import read_flows
    >>> directory = tempfile.TemporaryDirectory()
    >>> log, feed = Path(directory.name, "flows.csv"), Path(directory.name, "feed.txt")
    >>> _ = log.write_text("src_ip,bytes\\n192.0.2.1,420\\n203.0.113.9,0\\n")
    >>> _ = feed.write_text("203.0.113.0/24,botnet\\n")
    >>> Blocklist(feed).label(read_flows(log)).family.tolist()
    ['unlabelled', 'botnet']
    >>> directory.cleanup()
    """

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser()
        # Keyed by (IP version, number of host bits), then by network prefix.
        self._entries: dict[tuple[int, int], dict[int, list[BlocklistEntry]]] = defaultdict(dict)
        for line_number, fields in _iter_records(self.path):
            try:
                network, entry = _parse_entry(fields)
            except ValueError as error:
                raise ValueError(
                    f"{path}, line {line_number}: {error}. Expected address,from,until,family, "
                    "such as 203.0.113.9,2024-03-01 14:30,2024-03-02,botnet. Only the address is "
                    "required."
                ) from None
            host_bits = network.max_prefixlen - network.prefixlen
            prefix = int(network.network_address) >> host_bits
            self._entries[network.version, host_bits].setdefault(prefix, []).append(entry)
        if not self._entries:
            raise ValueError(f"{path} lists no addresses. Check that the download finished.")

    def label(self, flows: Flows) -> Flows:
        """Label the unlabelled flows whose source or destination was listed when they began.

        Parameters
        ----------
        flows : Flows
            Flows with addresses.

        Returns
        -------
        Flows
            A copy. All other flows keep their label, or remain unlabelled.
        """
        hosts = flows.endpoints().filter(["source", "destination"])
        if hosts.columns.empty:
            raise ValueError(
                f"{flows.source}: the flows have no addresses to look up in {self.path}."
            )
        y, family = flows.y.copy(), flows.family.astype(object)
        for role in hosts:
            for address, rows in hosts.groupby(role).indices.items():
                for entry in self._find_entries(str(address)):
                    matched_rows = rows[self._match_interval(entry, flows, rows) & (y[rows] == -1)]
                    y[matched_rows], family[matched_rows] = 1, entry.family
        return replace(flows, y=y, family=family)

    def _find_entries(self, text: str) -> Iterator[BlocklistEntry]:
        """Yield the entries whose network contains the address `text`, longest prefix first."""
        try:
            address = ipaddress.ip_address(text)
        except ValueError:  # a hostname or a MAC address
            return
        address = getattr(address, "ipv4_mapped", None) or address
        for version, host_bits in sorted(self._entries):
            if version == address.version:
                yield from self._entries[version, host_bits].get(int(address) >> host_bits, ())

    def _match_interval(
        self, entry: BlocklistEntry, flows: Flows, rows: np.ndarray
    ) -> np.ndarray | bool:
        """Return a mask of the `rows` that began within the entry's validity interval."""
        if (entry.start, entry.end) == (datetime.min, datetime.max):
            return True
        if flows.time is None:
            raise ValueError(
                f"{self.path} has entries with times, but {flows.source} has no time column. "
                f"Specify one with {format_option('time=')}, or remove the times from the "
                "blocklist."
            )
        times = flows.time[rows].astype("datetime64[us]")
        return (times >= np.datetime64(entry.start)) & (times <= np.datetime64(entry.end))


def _iter_records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each entry's line number, and its fields by role."""
    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    columns, is_first_line = None, True
    for line_number, line in enumerate(text.splitlines(), start=1):
        fields = _split_fields(_COMMENT_PATTERN.sub("", line).strip())
        if not any(fields):
            continue
        if is_first_line and "address" in (header_columns := _parse_header(fields)):
            columns = header_columns
        elif columns:
            yield line_number, {role: fields[i] for role, i in columns.items() if i < len(fields)}
        else:
            family = fields.pop() if len(fields) > 1 and fields[-1][:1].isalpha() else ""
            record = dict(zip(_HEADER_PATTERNS, fields[:3], strict=False))
            yield line_number, record | {"family": family}
        is_first_line = False


def _split_fields(line: str) -> list[str]:
    delimiter = next((candidate for candidate in ",;\t" if candidate in line), None)
    if delimiter is None:
        return re.split(r"\s+(?!\d\d?:\d\d)", line)  # a time of day stays with its date
    return [field.strip() for field in next(csv.reader([line], delimiter=delimiter))]


def _parse_header(fields: list[str]) -> dict[str, int]:
    """Return the column index of each role that `fields` names, if it is a header."""
    columns: dict[str, int] = {}
    for index, field in enumerate(fields):
        for role, pattern in _HEADER_PATTERNS.items():
            if re.fullmatch(pattern, normalize_name(field)):
                columns.setdefault(role, index)
    return columns


def _parse_entry(
    fields: dict[str, str],
) -> tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, BlocklistEntry]:
    address = fields.get("address", "").replace("[.]", ".")  # threat reports defang addresses
    network = ipaddress.ip_network(address, strict=False)
    start = _parse_datetime(fields["from"], time.min) if fields.get("from") else datetime.min
    end = _parse_datetime(fields["until"], time.max) if fields.get("until") else datetime.max
    family = read_verdict(fields.get("family", "")) or ATTACK
    if end < start:
        raise ValueError("the end time precedes the start time")
    if family == BENIGN:
        raise ValueError("a blocklist entry cannot have a benign family")
    return network, BlocklistEntry(start, end, family)


def _parse_datetime(text: str, default_time: time) -> datetime:
    """Parse an ISO date or timestamp as naive UTC. A date alone gets `default_time`."""
    if len(text) <= len("2024-03-01"):
        return datetime.combine(date.fromisoformat(text), default_time)
    timestamp = datetime.fromisoformat(text)
    return timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp
