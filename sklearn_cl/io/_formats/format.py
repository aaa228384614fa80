"""The dataclasses that define a format. Each sibling module defines one tool or dataset."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import pandas as pd

from ..._utils.fields import normalize_name, to_number
from .._columns import NumberParser
from .._limits import check_column_count

# Reasons for excluding a column from the features: the values of `Flows.set_aside`.
LABEL = "the label"
FAMILY = "the attack family"
LABEL_LEAK = "gives the label away"
DROPPED = "dropped on request"
TIME = "a time"
INDEX = "a row number"
COUNTER = "a running counter"
IDENTIFIER = "an identifier"
ADDRESS = "an address"
SOURCE_PORT = "a source port"
METADATA = "no measurement of the flow"


@dataclass(frozen=True)
class Layout:
    """How the lines of a text file are split into rows and fields."""

    names: list[str]
    separator: str
    first_line: int  # the number of lines before the first row
    header: str = ""
    n_title_lines: int = 0
    quote: str = '"'  # empty if quotes are ordinary characters
    comment: str = "#"
    decimal: str = "."
    padded_columns: Collection[int] = ()  # indices of columns whose fields have surrounding spaces
    missing_markers: tuple[str, ...] = ()  # missing-value markers that the file declares
    rewrite: Callable[[bytes], bytes] = bytes  # inserts separators where the tool writes none


@dataclass(frozen=True)
class EventFilter:
    """Selects the flows in a log that mixes several event types."""

    key: str  # the field that contains each record's event type
    flow_types: tuple[str, ...]  # the event types that are flows; only the first to occur is read
    signature: bytes = b""  # a regex that identifies such JSON before its first flow record


@dataclass(frozen=True)
class Format:
    """The detection rules and column definitions of one format.

    Column lists are space-separated, in the form that `normalize_name` returns. Columns that are
    recognized by name in any file (``label``, ``src_ip``, ``timestamp``) need no entry.
    """

    name: str
    signatures: tuple[str, ...] = ()  # a header matches if it has all the names of one signature
    forbidden_columns: str = ""  # a header with any of these names does not match
    # For files without a header: the column names, and a regex for a row joined by spaces.
    headerless_layouts: tuple[tuple[str, str], ...] = ()
    # Takes the first lines, by index.
    find_layout: Callable[[dict[int, str]], Layout | None] | None = None
    events: EventFilter | None = None
    has_non_flow_logs: bool = False  # the tool also writes other logs to the same directory
    rejection_message: str = ""  # if set, files of this format are rejected with this message

    columns: str = ""  # features in published order; numeric unless in `text_columns`
    text_columns: str = ""
    mixed_columns: str = ""  # numeric columns that may contain names or hexadecimal
    has_fixed_features: bool = False  # there are no features other than `columns`
    optional_columns: str = ""  # additional columns that a JSON record may lack
    set_aside: dict[str, str] = field(default_factory=dict)  # columns by reason; * is a wildcard
    prepare: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    parse_number: NumberParser = to_number

    label: str = ""
    family: str = ""
    families: dict[str, str] = field(default_factory=dict)  # for labels that are codes
    has_standard_benign_label: bool = False  # so any other label is an attack

    time: str = ""
    end_time: str = ""  # if set, the feature `duration` is `end_time` minus `time`
    has_times_in_seconds: bool = False  # from any epoch, so never spreadsheet serial dates
    dayfirst: bool | None = None
    # First and last dates of published captures, which use a 12-hour clock without AM or PM.
    capture_periods: tuple[tuple[str, str], ...] = ()

    def matches_header(self, names: set[str]) -> bool:
        has_signature = any(names.issuperset(signature.split()) for signature in self.signatures)
        return has_signature and names.isdisjoint(self.forbidden_columns.split())

    def get_declared_text_flags(self) -> dict[str, bool]:
        """Return whether each declared column is text."""
        numeric_flags = dict.fromkeys(self.columns.split(), False)
        return numeric_flags | dict.fromkeys(self.text_columns.split(), True)


def normalize_header(header: list) -> list[str]:
    """Normalize column names, and number duplicates as pandas does, so that its exports match."""
    check_column_count(len(header))
    names: dict[str, None] = {}
    duplicate_counts: dict[str, int] = {}
    for stem in (normalize_name(name) or "unnamed" for name in header):
        name = stem
        while name in names:
            duplicate_counts[stem] = duplicate_counts.get(stem, 0) + 1
            name = f"{stem}_{duplicate_counts[stem]}"
        names[name] = None
    return list(names)
