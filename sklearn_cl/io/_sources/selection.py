"""Select and order the flow files of a directory, an archive or a list of paths."""

import re
import warnings
from codecs import BOM_UTF8
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import PurePath

from ..._utils.formatting import format_list, get_natural_sort_key
from ...exceptions import NotFlowsError, SkippedInputWarning
from .._columns import is_text_column
from .._formats import GENERIC_TABLE, detect_format
from .._formats.format import Format
from .._limits import MAX_LINE_BYTES
from .._parsers import TextParser
from .._parsers.chunk import MALFORMED_LINES
from .line_blocks import READ_ERRORS, Source

_CAPTURE_FORMAT = Format("packet capture")
_DOCUMENT_NAME = re.compile(r".*\.(md|rst|html?|py|ipynb|zeek|ya?ml|toml)", re.IGNORECASE)
_ROTATED_NAME = re.compile(r"(.*\.(?:log|json|csv))(?:\.(\d{1,3})|([-._]\d[\d_T:-]*))?(?:\.\w+)?")


def select_flow_files(
    names: Iterable[str], open_file: Callable
) -> tuple[list[str], dict[str, str]]:
    """Return the files that contain flows, oldest first, and the reason for skipping each other."""
    formats, skipped = {}, {}
    for name in sorted(names, key=_get_rotation_sort_key):
        if any(part.startswith(".") for part in PurePath(name).parts):
            skipped[name] = "hidden"
        elif (
            _DOCUMENT_NAME.fullmatch(name)
            or (format := detect_file_format(open_file(name))) is None
        ):
            skipped[name] = "not a flow table"
        else:
            formats[name] = format
    skipped |= find_non_flow_logs(formats)
    if any(
        format is not _CAPTURE_FORMAT for name, format in formats.items() if name not in skipped
    ):
        captures = (name for name, format in formats.items() if format is _CAPTURE_FORMAT)
        skipped |= dict.fromkeys(captures, "a packet capture beside flow files")
    return [name for name in formats if name not in skipped], skipped


def find_non_flow_logs(formats: dict[str, Format]) -> dict[str, str]:
    """Return a skip reason for each non-flow file, if any file is from a multi-log sensor."""
    if not any(format.has_non_flow_logs for format in formats.values()):
        return {}
    non_flow_names = (
        name
        for name, format in formats.items()
        if format is GENERIC_TABLE or format.rejection_message
    )
    return dict.fromkeys(non_flow_names, "not the sensor's flows")


def detect_file_format(sources: Iterator[Source]) -> Format | None:
    """Detect the format from a file's first lines, or return None if they are not a table."""
    try:
        with closing(sources):  # type: ignore[type-var]
            source = next(sources)
            if source.is_parquet or source.is_capture:
                return _CAPTURE_FORMAT if source.is_capture else GENERIC_TABLE
            source.skip_leading_nuls()
            head = source.stream.read(2**15) + source.stream.readline(MAX_LINE_BYTES)
        head = head.removeprefix(BOM_UTF8)
        lines = head if b"\n" in head else head.replace(b"\r", b"\n")
        parser = TextParser().create_parser(lines)
        if parser.format is not GENERIC_TABLE:
            return parser.format
        chunk = next(parser.parse(lines))
    except NotFlowsError:
        return None
    except PermissionError:
        raise
    except (ValueError, *READ_ERRORS):
        return Format("corrupt")  # reading it raises the specific error
    if (format := detect_format(chunk.frame.columns)) is not GENERIC_TABLE:  # JSON has no header
        return format
    has_numbers = any(is_text_column(column) is False for _, column in chunk.frame.items())
    is_tabular = len(chunk.frame) > chunk.notes[MALFORMED_LINES] and has_numbers
    return GENERIC_TABLE if is_tabular else None


def _get_rotation_sort_key(name: str) -> tuple:
    """Sort by name, with eve.json.2.gz before eve.json.1, and eve.json-20240101 before eve.json."""
    if not (rotated := _ROTATED_NAME.fullmatch(name)):
        return get_natural_sort_key(name)[0], 0, 0, get_natural_sort_key(name)
    stem, rotation_number, date = rotated.groups()
    return (
        get_natural_sort_key(stem)[0],
        not (rotation_number or date),
        -int(rotation_number or 0),
        get_natural_sort_key(name),
    )


def warn_skipped_files(skipped: dict[str, str], location: str) -> None:
    if skipped:
        warnings.warn(
            f"Skipped files{location}: {format_skipped_files(skipped)}.",
            SkippedInputWarning,
            stacklevel=2,
        )


def format_skipped_files(skipped: dict[str, str]) -> str:
    names = defaultdict(list)
    for name, reason in skipped.items():
        names[reason].append(name)
    return "; ".join(f"{_format_file_names(group)} ({reason})" for reason, group in names.items())


def _format_file_names(names: list[str]) -> str:
    """List the names, or count them by stem if there are many, as with rotated logs."""
    if len(names) <= 40:
        return ", ".join(names)
    stems = Counter(PurePath(name).name.split(".")[0] for name in names)
    return format_list((f"{count:,} named {stem}.*" for stem, count in stems.items()), 100)
