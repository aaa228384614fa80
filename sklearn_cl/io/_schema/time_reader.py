"""Parse a time column in any supported notation to datetime64 in UTC."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from ..._utils.fields import clean_field
from ..._utils.option_names import format_option
from ...exceptions import AmbiguousInputError
from .._columns import factorize_fields, is_text_column, to_numbers, try_cast, try_cast_to_float
from .._formats.format import Format

_TIME_DTYPE = "datetime64[us]"
_YEAR_FIRST = re.compile(r" *\d{4}[-/]")
_UTC_OFFSET = re.compile(r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$")
_DAY_AND_MONTH = re.compile(r" *(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)\b(.*)")
_TIME_OF_DAY = re.compile(r"[ T,]*(\d\d?):(\d\d)(:\d\d(?:\.\d+)?)? *([ap]m)?(.*)", re.IGNORECASE)
_UNSIGNED_NUMBER = r"[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?"
_SERIAL_DATE_RANGE = (36_526, 55_154)  # serial dates of the years 2000 to 2050
_UNIX_EPOCH_SERIAL_DATE = 25_569


def is_date_column(column: pd.Series) -> bool:
    """Return whether a column's first values are unambiguously dates."""
    if column.dtype.kind == "M":
        return True
    if (head := column.head(200).dropna()).empty:
        return False
    if (numbers := try_cast_to_float(head)) is None:
        return bool(_YEAR_FIRST.match(str(head.iloc[0])))
    numbers = numbers[numbers > 0]  # zero stands for "never"
    return numbers.size > 0 and numbers.min() > 9e8  # seconds since 1970, or smaller units


class TimeReader:
    """Parses time columns, and retains the date order and unit inferred from earlier chunks."""

    def __init__(self, dayfirst: bool | None) -> None:
        self._dayfirst_option = self._dayfirst = dayfirst
        self._uses_serial_dates = False

    def read_times(self, column: pd.Series, format: Format, decimal: str) -> tuple[np.ndarray, ...]:
        """Return the times, and a mask of the values that are neither times nor missing."""
        none_invalid = np.zeros(len(column), bool)
        if column.dtype.kind == "M":
            return _parse_datetimes(column, "ISO8601"), none_invalid
        if (times := _try_cast_iso_dates(column)) is not None:
            return times, none_invalid
        if not is_text_column(column.iloc[:100]):
            numbers, is_invalid = to_numbers(column, decimal=decimal)
            if not is_invalid.any():
                is_first_chunk = column.index[0] == 0
                return self._convert_numbers(numbers, format, is_first_chunk), none_invalid
        return self._parse_strings(column.astype("str"), format)

    def _convert_numbers(
        self, numbers: np.ndarray, format: Format, is_first_chunk: bool
    ) -> np.ndarray:
        if is_first_chunk:  # decided once for each file
            first, last = _SERIAL_DATE_RANGE
            present = numbers[~np.isnan(numbers)]
            are_serial_dates = present.size > 0 and first <= present.min() and present.max() < last
            self._uses_serial_dates = are_serial_dates and not format.has_times_in_seconds
        if self._uses_serial_dates:
            numbers = np.round((numbers - _UNIX_EPOCH_SERIAL_DATE) * 86_400.0, 3)
        return _convert_unix_times(numbers)

    def _parse_strings(self, texts: pd.Series, format: Format) -> tuple[np.ndarray, ...]:
        times = np.full(len(texts), "NaT", _TIME_DTYPE)
        if _YEAR_FIRST.match(str(texts.iloc[0])):
            times = _parse_datetimes(texts, "ISO8601")  # usually all distinct, and fast to parse
        is_invalid = np.isnat(times) & texts.notna().to_numpy()
        if is_invalid.any():
            codes, values = factorize_fields(texts[is_invalid])
            strings = [value or "" for value in values]
            if self._dayfirst_option is None:
                self._dayfirst = self._infer_dayfirst(strings, format, texts.name)
            times[is_invalid] = _parse_non_iso_times(strings, bool(self._dayfirst), format)[codes]
            is_invalid[is_invalid] = np.isnat(times[is_invalid]) & values.astype(bool)[codes]
        return times, is_invalid

    def _infer_dayfirst(self, strings: list[str], format: Format, name: object) -> bool | None:
        """Return whether the day precedes the month, from the first unambiguous date."""
        ambiguous_date = None
        for date in filter(None, map(_DAY_AND_MONTH.match, strings)):
            if date[2] == "." or max(int(date[1]), int(date[3])) > 12:
                return int(date[3]) <= 12
            if int(date[1]) != int(date[3]):
                ambiguous_date = date
        if ambiguous_date is None:
            return self._dayfirst
        for dayfirst in (True, False):  # published captures have known dates
            if any(
                first <= _format_iso_date(ambiguous_date, dayfirst) <= last
                for first, last in format.capture_periods
            ):
                return dayfirst
        if self._dayfirst is not None:
            return self._dayfirst
        # Tools zero-pad days and months. A spreadsheet does not, and may change their order.
        if format.dayfirst is not None and len(ambiguous_date[1] + ambiguous_date[3]) == 4:
            return format.dayfirst
        raise AmbiguousInputError(
            f"does {ambiguous_date[0][:60]!r} in column {name!r} begin with the day or the month? "
            f"Specify the order with {format_option('dayfirst=')}."
        )


def _try_cast_iso_dates(column: pd.Series) -> np.ndarray | None:
    """Parse year-first dates of one notation in a single call, or return None."""
    first = clean_field(column.iloc[0]) or ""
    if column.dtype != "str" or not _YEAR_FIRST.match(first):
        return None
    strings = pa.array(column.array)
    if "/" in first:
        strings = pa.chunked_array(map(_replace_slashes, pa.chunked_array(strings).chunks))
    return try_cast(strings, pa.timestamp("us", "UTC" if _UTC_OFFSET.search(first) else None))


def _replace_slashes(dates: pa.Array) -> pa.Array:
    """Replace slashes in the whole data buffer, which Arrow would do value by value."""
    validity, offsets, text = dates.buffers()
    codes = np.frombuffer(text, np.uint8)
    dashed = codes - (codes == ord("/")) * np.uint8(ord("/") - ord("-"))
    buffers = [validity, offsets, pa.py_buffer(dashed)]
    return pa.Array.from_buffers(dates.type, len(dates), buffers, offset=dates.offset)


def _parse_non_iso_times(strings: list[str], dayfirst: bool, format: Format) -> np.ndarray:
    """Parse day-and-month dates, times of day, Unix times and dates with month names."""
    texts = pd.Series(strings, dtype="str")
    twelve_hour_years = {first[:4] for first, _ in format.capture_periods}
    iso_strings = [_to_iso_timestamp(string, dayfirst, twelve_hour_years) for string in strings]
    times = _parse_datetimes(pd.Series(iso_strings, dtype="str"), "ISO8601")
    is_numeric = texts.str.fullmatch(_UNSIGNED_NUMBER).to_numpy(dtype=bool)
    times[is_numeric] = _convert_unix_times(texts[is_numeric].to_numpy(dtype=object).astype(float))
    # Require a year, because the general parser would default to the current one.
    has_year = (texts.str.len() < 50) & texts.str.contains(r"^\d{4}\D|[A-Za-z]{3}.*\d{4}")
    is_unparsed_date = np.isnat(times) & has_year
    times[is_unparsed_date] = _parse_datetimes(texts[is_unparsed_date], "mixed")
    return times


def _parse_datetimes(texts: pd.Series, format: str) -> np.ndarray:
    times = pd.to_datetime(texts, format=format, utc=True, errors="coerce", cache=False)
    return times.dt.tz_localize(None).to_numpy().astype(_TIME_DTYPE)


def _convert_unix_times(numbers: np.ndarray) -> np.ndarray:
    """Convert Unix times, inferring seconds, milli-, micro- or nanoseconds from the magnitude."""
    magnitude = np.abs(numbers)
    scale = np.select(
        [magnitude < 1e11, magnitude < 1e14, magnitude < 1e17, magnitude < 1e20],
        [1e6, 1e3, 1, 1e-3],
        np.nan,
    )
    return np.round(numbers * scale).astype(_TIME_DTYPE)


def _format_iso_date(date: re.Match, dayfirst: bool) -> str:
    day, month = (date[1], date[3]) if dayfirst else (date[3], date[1])
    year = date[4] if len(date[4]) == 4 else f"20{date[4]}"
    return f"{year}-{month:0>2}-{day:0>2}"


def _to_iso_timestamp(text: str, dayfirst: bool, twelve_hour_years: set[str]) -> str | None:
    """Convert a day-and-month date, or a time of day alone, to ISO 8601."""
    day = "1970-01-01"
    if date := _DAY_AND_MONTH.match(text):
        day, text = _format_iso_date(date, dayfirst), date[5] or "0:00"
    time_match = _TIME_OF_DAY.fullmatch(text)
    if not time_match:
        return None
    hour = int(time_match[1])
    if time_match[4]:
        hour = hour % 12 + (12 if time_match[4].lower() == "pm" else 0)
    elif day[:4] in twelve_hour_years and 1 <= hour <= 7:
        hour += 12  # those captures ran from about 08:00 until the evening
    return f"{day} {hour:02}:{time_match[2]}{time_match[3] or ':00'}{time_match[5]}"
