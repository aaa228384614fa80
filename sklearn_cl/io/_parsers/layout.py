"""Detect the separator, the header and the first row of a text file from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice, takewhile, zip_longest

from ...exceptions import NotFlowsError
from .._columns import is_number
from .._formats import FORMATS, infer_headerless_names
from .._formats.format import Layout, normalize_header
from .._limits import MAX_COLUMNS, check_column_count

# Number of non-empty lines from which the layout of a delimited file is inferred.
SAMPLE_LINES = 60
# The start of a footer. From such a line on, lines with a different field count are not malformed.
SUMMARY_PATTERN = re.compile(
    r"Summary(:|[\s,;|]*$)|No match(ing|ed) flows| ?Totalrecords |\(\d+ rows?\)"
)

_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d{4,},\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d+)?")
_DECIMAL_POINT = re.compile(r"-?\d+\.(\d\d?|\d{4,})")


def find_layout(block: bytes) -> Layout:
    declares_columns = b"@attribute" in block[: 2**15].lower()  # ARFF: one line per column
    raw_lines = islice(io.BytesIO(block), 3 * MAX_COLUMNS if declares_columns else 500)
    texts = (line.decode(errors="replace").strip("\r\n") for line in raw_lines)
    lines = {i: line for i, line in enumerate(texts) if line.strip(" \t,;|\0")}
    if not lines:
        raise NotFlowsError("it is empty. Check that the export finished.")
    if next(iter(lines.values())).count("\0") > 1:
        raise NotFlowsError(
            "the file is not UTF-8 text. Save it as CSV in UTF-8, or decompress it first."
        )
    for format in FORMATS:
        if format.find_layout and (layout := format.find_layout(lines)):
            return layout
    first, *others = islice(lines.items(), SAMPLE_LINES)
    above_summary = takewhile(lambda item: not SUMMARY_PATTERN.match(item[1]), others)
    return _infer_delimited_layout(dict([first, *above_summary]))


def _infer_delimited_layout(lines: dict[int, str]) -> Layout:
    separator, n_columns = _detect_separator(lines.values())
    check_column_count(n_columns)
    rows = {i: list(map(str.strip, _split_fields(line, separator))) for i, line in lines.items()}
    dense_indices = [i for i, row in rows.items() if 2 * (len(row) - row.count("")) > n_columns]
    table_indices = dense_indices or [i for i, row in rows.items() if len(row) == n_columns]
    data_indices = [i for i in table_indices if _is_data_row(rows[i])]
    header_candidates = [i for i in table_indices if not data_indices or i < data_indices[0]]
    if header_candidates:
        table_start = max(
            header_candidates, key=lambda i: _score_header_candidate(rows[i], n_columns)
        )
        names, header, first_line = rows[table_start], lines[table_start], table_start + 1
        if data_indices and _is_numbered_header(names):
            names = infer_headerless_names(rows[data_indices[0]]) or names
    else:
        first_full_row = next(
            (i for i in data_indices if len(rows[i]) == n_columns), data_indices[0]
        )
        table_start = next(
            (i for i in rows if i == first_full_row or sum(map(is_number, rows[i])) > 3),
            first_full_row,
        )
        names = infer_headerless_names(rows[first_full_row]) or []
        header, first_line = "", table_start
        if not names:
            raise NotFlowsError(
                f"the file has no header, and no known format matches its rows of {n_columns} "
                "fields. Add a first line that names the columns."
            )
    fields = {field for i in data_indices for field in rows[i]} if separator != "," else set()
    has_decimal_comma = any(map(_DECIMAL_COMMA.fullmatch, fields))
    has_decimal_point = any(map(_DECIMAL_POINT.fullmatch, fields))
    return Layout(
        normalize_header(names),
        separator,
        first_line,
        header,
        n_title_lines=sum(i < table_start for i in rows),
        decimal="," if has_decimal_comma and not has_decimal_point else ".",
        padded_columns=_find_padded_columns(
            [lines[i].split(separator) for i in data_indices], len(names)
        ),
    )


def _find_padded_columns(rows: list[list[str]], n_columns: int) -> set[int]:
    columns = enumerate(islice(zip_longest(*rows, fillvalue=""), n_columns))
    return {index for index, fields in columns if fields != tuple(map(str.strip, fields))}


def _detect_separator(lines: Collection[str]) -> tuple[str, int]:
    """Return the separator and the field count that the most lines agree on."""
    for candidates in (",\t;|", " "):
        votes: Counter[tuple[str, int]] = Counter()
        for separator in candidates:
            widths = (len(_split_fields(line, separator)) for line in lines if separator in line)
            votes.update((separator, n_columns) for n_columns in widths if n_columns > 1)
        # Weighting by width keeps a long title or a run of comments from outranking a short table.
        if votes:
            return max(votes, key=lambda vote: (votes[vote] * min(vote[1], 4), vote[1]))
    raise NotFlowsError(
        "the file has only one column. Separate the fields with commas, tabs, semicolons or pipes."
    )


def _split_fields(line: str, separator: str) -> list[str]:
    if '"' in line:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return line.split(separator, 100 * MAX_COLUMNS)


def _is_data_row(row: list[str]) -> bool:
    return any(map(is_number, row)) and not _is_numbered_header(row) and not _has_label_name(row)


def _score_header_candidate(row: list[str], n_columns: int) -> tuple:
    """Return a sort key. Rows of group names or units have fewer distinct values than a header."""
    return len(row) == n_columns, _has_label_name(row), len(set(row) - {""})


def _has_label_name(row: list[str]) -> bool:
    return not {"label", "class", "target"}.isdisjoint(map(str.lower, row))


def _is_numbered_header(row: list[str]) -> bool:
    """Return whether the fields are 0, 1, 2, ..., the default column names of pandas."""
    return len(row) > 3 and all(field == str(i) for i, field in enumerate(row))
