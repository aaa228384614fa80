"""Weka's ARFF, which declares each column on its own line."""

import re

from ...exceptions import NotFlowsError
from .._limits import check_column_count
from .format import Format, Layout, normalize_header

_RELATION = re.compile(r"\s*@relation\b", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+('[^']*'|"[^"]*"|\S+)""", re.IGNORECASE)


def _find_layout(lines: dict[int, str]) -> Layout | None:
    if not any(map(_RELATION.match, lines.values())):
        return None
    names: list[str] = []
    for line_index, line in lines.items():
        if attribute := _ATTRIBUTE.match(line):
            names.append(attribute[1])
            check_column_count(len(names))
        elif line.strip().lower() == "@data" and names:
            rows = [row for i, row in lines.items() if i > line_index and not row.startswith("%")]
            if any(row.lstrip().startswith("{") for row in rows):
                raise ValueError(
                    "sparse ARFF is not supported. Save the file as dense ARFF, or as CSV."
                )
            quote = '"' if any(re.search('(^|,) *"', row) for row in rows) else "'"
            return Layout(
                normalize_header(names),
                ",",
                line_index + 1,
                quote=quote,
                comment="%",
                padded_columns=range(len(names)),
            )
    raise NotFlowsError(
        "the ARFF header lacks @attribute or @data. Check that the file is complete."
    )


ARFF = Format("ARFF", find_layout=_find_layout)
