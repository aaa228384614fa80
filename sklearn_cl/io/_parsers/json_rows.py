"""Parse JSON records into rows: flow events only, with one column for each nested value."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ..._utils.fields import normalize_name
from .._formats import FORMATS, GENERIC_TABLE, detect_format
from .._formats.format import EventFilter, Format
from .._limits import check_column_count
from .chunk import TRUNCATED_LAST_LINE, ParsedChunk, replace_invalid_utf8
from .json_splitters import choose_splitter
from .typed_tables import flatten_structs, format_value, to_frame

# Rows times columns per chunk, which bounds memory when records have many distinct keys.
_MAX_FIELDS_PER_CHUNK = 2**22
_KEY = re.compile(r'"[^"]*+" ?:')
# The event-type keys and flow event types that tools without a `Format` commonly use.
_COMMON_EVENT_FILTERS = [
    EventFilter(key, ("flow", "conn", "connection", "netflow"))
    for key in ("event_type", "type", "event", "kind", "log_type", "record_type")
]


class JsonParser:
    """Parses the blocks of one file. Once a key has occurred, it is a column of every chunk."""

    def __init__(self, head: bytes) -> None:
        self.format = _detect_event_format(head)
        self._splitter = choose_splitter(head)
        self._event_filter = self.format.events
        common_filters = [
            event_filter
            for event_filter in _COMMON_EVENT_FILTERS
            if f'"{event_filter.key}"'.encode() in head[:5000]
        ]
        self._candidate_filters = [self._event_filter] if self._event_filter else common_filters
        self._envelope: str | None = None
        self._names: dict[str, None] = {}

    def parse(self, block: bytes) -> Iterator[ParsedChunk]:
        chunk = ParsedChunk(is_sparse=True)
        records = self._splitter.split(replace_invalid_utf8(block), chunk)
        unterminated_line = (
            records["line"][-1].as_py() if chunk.is_unterminated and len(records) else None
        )
        chunk.is_unterminated = False  # a record that parses is complete
        records = self._filter_flows(records, chunk)
        n_rows = _MAX_FIELDS_PER_CHUNK // max(_count_keys(records["text"]), len(self._names), 1)
        for start in range(0, max(len(records), 1), n_rows):
            batch = records[start : start + n_rows]
            table = _try_parse_batch(batch["text"]) or _parse_each_record(
                batch, chunk, unterminated_line
            )
            chunk.frame = self._to_frame(table)
            yield chunk
            chunk = ParsedChunk(is_sparse=True)

    def close(self) -> Iterator[ParsedChunk]:
        if self._splitter.partial_record:
            yield ParsedChunk(notes=Counter([TRUNCATED_LAST_LINE]))

    def _filter_flows(self, records: pa.Table, chunk: ParsedChunk) -> pa.Table:
        """Drop and count non-flow events by matching their text, which is faster than parsing."""
        texts = records["text"]
        is_flow = self._get_flow_mask(texts)
        if self._event_filter is None:
            return records
        non_flows = texts.filter(~is_flow)
        event_types = pc.extract_regex(
            non_flows, f'"{self._event_filter.key}" ?: ?"(?P<kind>[\\w-]{{1,30}})"'
        )
        for type_count in (
            pc.struct_field(event_types.drop_null(), "kind").value_counts().to_pylist()
        ):
            chunk.notes[f"{type_count['values']} events"] += type_count["counts"]
        is_kept = is_flow.copy()
        is_kept[~is_flow] = event_types.is_null().to_numpy()  # a malformed line is counted later
        return records.filter(is_kept)

    def _get_flow_mask(self, texts: pa.ChunkedArray) -> np.ndarray:
        """Return a mask of the flow records. The first flow type to occur is used from then on."""
        for event_filter in self._candidate_filters:
            for event_type in event_filter.flow_types:
                # Inference is case-sensitive, because nfdump's flows have the types FLOW and EVENT.
                type_pattern = f"(?i:{event_type})" if self._event_filter else event_type
                pattern = f'"{event_filter.key}" ?: ?"{type_pattern}"'
                is_flow = pc.match_substring_regex(texts, pattern).to_numpy()
                if is_flow.any():
                    was_inferred = not self._event_filter
                    self._event_filter = replace(event_filter, flow_types=(event_type,))
                    self._candidate_filters = [self._event_filter]
                    return self._get_flow_mask(texts) if was_inferred else is_flow
        if self._event_filter is None and len(texts):
            self._candidate_filters = []  # every record is a flow
        return np.zeros(len(texts), bool)

    def _to_frame(self, table: pa.Table) -> pd.DataFrame:
        if self._envelope is None and len(table):
            self._envelope = _find_envelope(table.column_names)
        columns: dict[str, pa.ChunkedArray] = {}
        for key, column in zip(table.column_names, table.columns, strict=True):
            name = normalize_name(key.removeprefix(self._envelope or "")) or "unnamed"
            if name in columns:  # the same key in a different case
                formatted_columns = (
                    map(format_value, values.to_pylist()) for values in (columns[name], column)
                )
                column = pc.coalesce(
                    *(pa.array(values, pa.string()) for values in formatted_columns)
                )
            columns[name] = column
        self._names |= dict.fromkeys(sorted(columns))
        check_column_count(len(self._names))
        names, null_column = list(self._names), pa.nulls(len(table))
        return to_frame(
            pa.table([columns.get(name, null_column) for name in names], names=names), names
        )


def _detect_event_format(head: bytes) -> Format:
    """Return the format whose event signature occurs in the first lines, or `GENERIC_TABLE`."""
    sample = b"\n".join(line[:5000] for line in head[: 2**16].splitlines()[:20])
    matching_formats = (
        format
        for format in FORMATS
        if format.events and format.events.signature and re.search(format.events.signature, sample)
    )
    return next(matching_formats, GENERIC_TABLE)


def _find_envelope(keys: list[str]) -> str:
    """Return the key prefix under which a log shipper nested records of a known format, or ""."""
    outer_prefixes = {key.split(".")[0] + "." for key in keys if "." in key}
    for prefix in ["", *sorted(outer_prefixes)[:20]]:
        if detect_format(normalize_name(key.removeprefix(prefix)) for key in keys).columns:
            return prefix
    return ""


def _count_keys(texts: pa.ChunkedArray) -> int:
    """Count distinct keys in a sample and check the limit, before Arrow makes each a column."""
    is_long = pc.binary_length(texts).to_numpy() > 2000
    sample = texts.filter(is_long | (np.arange(len(texts)) % 16 == 0))
    n_keys = len(set(_KEY.findall("".join(sample.to_pylist()))))
    check_column_count(n_keys)
    return n_keys


def _try_parse_batch(texts: pa.ChunkedArray) -> pa.Table | None:
    """Parse all records in one call, or return None if one is invalid or a key changes type."""
    list_array = pa.ListArray.from_arrays([0, len(texts)], texts.combine_chunks())
    text = pc.binary_join(list_array, "\n")[0].as_buffer()
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    with suppress(pa.ArrowException):
        table = flatten_structs(pyarrow.json.read_json(pa.BufferReader(text), options))
        if len(table) == len(texts):
            return table
    return None


def _parse_each_record(
    batch: pa.Table, chunk: ParsedChunk, unterminated_line: int | None
) -> pa.Table:
    """Parse each record separately into string columns, and skip the malformed ones."""
    records = []
    for text, line_number in zip(batch["text"].to_pylist(), batch["line"].to_pylist(), strict=True):
        try:
            records.append(dict(_iter_leaves(json.loads(text))))
        except ValueError, AttributeError, RecursionError:
            if line_number == unterminated_line:
                chunk.notes[TRUNCATED_LAST_LINE] += 1
            else:
                chunk.record_malformed_line(line_number, "is not a JSON object")
    keys = sorted(set().union(*records))
    check_column_count(len(keys))
    columns = [[format_value(record.get(key)) for record in records] for key in keys]
    return pa.table([pa.array(values, pa.string()) for values in columns], names=keys)


def _iter_leaves(record: dict, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _iter_leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
