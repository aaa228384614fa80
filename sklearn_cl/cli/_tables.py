"""Write DataFrames as CSV or JSON lines. Formatting is vectorized by column, for speed."""

import json
import re
import string
from collections.abc import Callable
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ._ecs import to_ecs_fields
from ._terminal import escape_unprintable

_SAFE_CHARACTERS = string.ascii_letters + string.digits + "_ .:/"
_FORMULA_START = re.compile(r"(^|;)(?=\s*[=+@-])")  # some spreadsheets split fields at semicolons
_NON_FORMULA = re.compile(r"-|[+-]?[\d.]+")


class TableWriter:
    """Writes DataFrames to a binary file as "csv" with one header, or "jsonl" with ECS fields."""

    def __init__(self, file: IO[bytes], output_format: str) -> None:
        self.file, self.output_format = file, output_format
        self._needs_header = output_format == "csv"

    def write(self, frame: pd.DataFrame) -> None:
        if self._needs_header:
            self.file.write(f"{','.join(map(_escape_csv_field, frame.columns))}\n".encode())
            self._needs_header = False
        if len(frame):
            lines = (
                _format_csv_lines(frame)
                if self.output_format == "csv"
                else _format_json_objects(to_ecs_fields(frame))
            )
            joined_lines = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
            self.file.write(joined_lines[0].as_buffer())
            self.file.write(b"\n")
        self.file.flush()


def resolve_format(path: Path, requested_format: str | None = None) -> str:
    """Return "csv" or "jsonl", from `requested_format` or else from the suffix of `path`."""
    if requested_format:
        return "csv" if requested_format == "csv" else "jsonl"
    is_json = path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))
    return "jsonl" if is_json else "csv"


def _format_csv_lines(frame: pd.DataFrame) -> pa.Array:
    fields = [
        _to_string_array(_to_arrow_array(column), _escape_csv_field) for _, column in frame.items()
    ]
    return pc.binary_join_element_wise(*fields, ",", null_handling="replace")


def _escape_csv_field(text: str) -> str:
    """Escape control characters and spreadsheet formulas, and quote the field if needed."""
    if not _NON_FORMULA.fullmatch(text):
        text = _FORMULA_START.sub(r"\1'", escape_unprintable(text))
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


def _format_json_objects(fields: dict) -> pa.Array:
    """Return a JSON object for each row, omitting missing values and empty objects."""
    members = [
        _concatenate_strings(f",{json.dumps(name)}:", _format_json_values(field))
        for name, field in fields.items()
    ]
    body = pc.binary_join_element_wise(*members, "", null_handling="replace")
    without_first_comma = pc.binary_replace_slice(body, 0, 1, "")
    return _concatenate_strings("{", pc.if_else(pc.equal(body, ""), None, without_first_comma), "}")


def _format_json_values(field: object) -> pa.Array | str:
    if isinstance(field, dict):
        return _format_json_objects(field)
    if not isinstance(field, pd.Series):  # a constant for all rows
        return json.dumps(field)
    values = _to_arrow_array(field)
    strings = _to_string_array(values, lambda text: json.dumps(text)[1:-1])
    if pa.types.is_timestamp(values.type):
        return _concatenate_strings('"', strings, 'Z"')
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_finite(values), strings, None)
    if pa.types.is_boolean(values.type):
        return values.cast(pa.string())
    return strings if pa.types.is_integer(values.type) else _concatenate_strings('"', strings, '"')


def _to_arrow_array(column: pd.Series) -> pa.Array:
    if column.name == "score":  # about eight significant digits suffice
        column = column.astype("float32")
    elif column.dtype == object:  # Arrow requires one type per column
        column = column.astype("str")
    values = pa.array(column, from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _to_string_array(values: pa.Array, escape: Callable[[str], str]) -> pa.Array:
    """Convert `values` to strings. Only those with an unsafe character are passed to `escape`."""
    if pa.types.is_dictionary(values.type):
        return _to_string_array(values.dictionary, escape).take(values.indices)
    if pa.types.is_timestamp(values.type):
        utc = values.cast(pa.timestamp("us"), safe=False).cast(pa.string())
        return pc.binary_replace_slice(utc, 10, 11, "T")
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    strings = values.cast(pa.string())
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return strings
    characters = strings.buffers()[2]
    if not (characters and characters.to_pybytes().translate(None, _SAFE_CHARACTERS.encode())):
        return strings
    needs_escape = pc.match_substring_regex(strings, f"[^{_SAFE_CHARACTERS}]").fill_null(False)
    escaped = [escape(text) for text in strings.filter(needs_escape).to_pylist()]
    return pc.replace_with_mask(strings, needs_escape, pa.array(escaped, pa.string()))


def _concatenate_strings(*parts: pa.Array | str) -> pa.Array:
    """Concatenate `parts` element-wise. The result is null where any part is null."""
    return pc.binary_join_element_wise(*parts, "")
