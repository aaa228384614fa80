"""The output of the parsers: rows, and diagnostics on the input that was skipped."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from ..._utils.option_names import format_option
from .._formats import GENERIC_TABLE
from .._formats.format import Format

# Keys of `Flows.notes`.
TRUNCATED_LAST_LINE = "unfinished last line"
MALFORMED_LINES = "damaged lines"


@dataclass
class ParsedChunk:
    """Consecutive rows of one source, with normalized column names and skip counts."""

    frame: pd.DataFrame = field(default_factory=pd.DataFrame)
    format: Format = GENERIC_TABLE  # set by the schema, from the column names
    decimal: str = "."
    is_sparse: bool = False  # an absent column means missing values, as in JSON
    is_unterminated: bool = False  # the last line had no newline, so it may be truncated
    notes: Counter[str] = field(default_factory=Counter)
    malformed_lines: dict[int, str] = field(default_factory=dict)  # problem by line number
    warning_messages: list[str] = field(default_factory=list)

    def record_malformed_line(self, line_number: int, problem: str) -> None:
        self.notes[MALFORMED_LINES] += 1
        if len(self.malformed_lines) < 10:
            self.malformed_lines[line_number] = problem

    def report_invalid_values(
        self, column: pd.Series, is_invalid: np.ndarray, expected: str, is_fatal: bool
    ) -> None:
        """Raise or record a warning for the first invalid value. `column` has file row indices."""
        if not is_invalid.any():
            return
        first_index = int(np.argmax(is_invalid))
        description = (
            f"data row {column.index[first_index] + 1:,} has "
            f"{str(column.iloc[first_index])[:60]!r} in column {column.name!r}, which is not "
            f"{expected}."
        )
        if is_fatal:
            raise ValueError(
                f"{description} Correct the value, or exclude the column with "
                f"{format_option('drop=')}."
            )
        self.warning_messages.append(
            f"{description} Such values ({is_invalid.sum():,} here) are treated as missing."
        )

    def format_warnings(self) -> list[str]:
        """Return the warnings on malformed lines, then those on invalid values."""
        if not self.malformed_lines:
            return self.warning_messages
        (first_line_number, problem), *others = self.malformed_lines.items()
        message = f"line {first_line_number:,} {problem}, so it was skipped."
        if others:
            n_unlisted = self.notes[MALFORMED_LINES] - len(self.malformed_lines)
            suffix = f" and {n_unlisted:,} more" if n_unlisted else ""
            line_list = ", ".join(f"line {line_number}" for line_number, _ in others)
            message += f" Also malformed: {line_list}{suffix}."
        return [message, *self.warning_messages]


def replace_invalid_utf8(block: bytes) -> bytes:
    """Replace the bytes that are not UTF-8."""
    try:
        if not block.isascii():
            pa.array([block]).cast(pa.string())  # much faster than decoding
    except pa.ArrowInvalid:
        return block.decode(errors="replace").encode()
    return block
