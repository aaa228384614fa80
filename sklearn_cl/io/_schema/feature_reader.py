"""Select the feature columns, infer whether each is numeric or text, and parse their values."""

import re
from functools import lru_cache
from itertools import filterfalse

import numpy as np
import pandas as pd

from ..._utils.fields import normalize_name, to_number
from ..._utils.formatting import format_list, get_natural_sort_key
from ..._utils.option_names import format_option
from ...exceptions import NotFlowsError
from .._columns import NumberParser, is_text_column, to_categories, to_numbers
from .._endpoints import find_endpoint_columns
from .._formats import detect_format
from .._formats.format import LABEL_LEAK
from .._options import ReaderOptions
from .._parsers.chunk import ParsedChunk
from .._protocols import parse_port
from .non_features import is_label_copy, list_feature_candidates

# These columns are text even if the first rows have no value for them.
_TEXT_COLUMN_NAMES = re.compile("proto(col)?(_type)?|service|flag|(conn_)?state|dir|history")


class FeatureReader:
    """The features and their types, as determined by `features` or by the first file."""

    def __init__(self, options: ReaderOptions) -> None:
        self.is_predefined = options.features is not None
        # Keyed by feature name. None until the feature has had a value.
        self.is_text: dict[str, bool | None] = dict(options.get_feature_text_flags())
        self._role_columns = {
            normalize_name(name) for name in (options.label, options.family, options.time)
        }
        self._exclusion_reasons: dict[str, str] = {}  # reasons inferred from the first rows

    def select_numeric_columns(self, names: list[str]) -> set[str]:
        """Return the columns that may be parsed directly as floats, losing their original text."""
        format = detect_format(names)
        if self.is_text:
            numeric_names = {name for name, is_text in self.is_text.items() if is_text is False}
        else:
            numeric_names = set(
                filterfalse(_TEXT_COLUMN_NAMES.fullmatch, list_feature_candidates(names, format))
            )
        return numeric_names.difference(
            self._role_columns, format.text_columns.split(), format.mixed_columns.split()
        )

    def check_header(self, chunk: ParsedChunk) -> None:
        """Raise NotFlowsError if the chunk lacks more than half of the features."""
        missing_names = [name for name in self.is_text if name not in chunk.frame]
        if 2 * len(missing_names) > len(self.is_text):
            raise NotFlowsError(self._describe_missing_features(missing_names))
        if self.is_predefined:  # a model has local_orig as text if it was empty in training
            declared_text_flags = chunk.format.get_declared_text_flags()
            self.is_text |= {
                name: declared_text_flags[name]
                for name in self.is_text.keys() & declared_text_flags
            }

    def select_features(self, chunk: ParsedChunk, set_aside: dict[str, str], y: np.ndarray) -> None:
        """Select the features from the first chunk."""
        frame, published_names = chunk.frame, chunk.format.columns.split()
        declared_text_flags = chunk.format.get_declared_text_flags()
        for name in published_names + sorted(
            set(frame) - set(published_names), key=get_natural_sort_key
        ):
            if name not in frame or name in set_aside:
                continue
            if name in declared_text_flags:
                self.is_text[name] = declared_text_flags[name]
            elif chunk.is_sparse and published_names and frame[name].hasnans:
                self._exclusion_reasons[name] = "not in every record"
            elif is_label_copy(name, frame[name], y):
                self._exclusion_reasons[name] = LABEL_LEAK
            else:
                self.is_text[name] = None
        self._exclusion_reasons |= set_aside
        if not self.is_text:
            raise NotFlowsError(
                f"none of its columns ({format_list(frame.columns, 10)}) can be a feature. "
                "Also export flow measurements, such as bytes and packets."
            )

    def get_exclusion_reason(self, name: str) -> str:
        default_reason = (
            "not among the model's features" if self.is_predefined else "not in the first file"
        )
        return self._exclusion_reasons.get(name, default_reason)

    def add_missing_columns(self, chunk: ParsedChunk) -> None:
        """Add an empty column for each missing feature of a sparse chunk. Raise for a dense one."""
        if missing_names := [name for name in self.is_text if name not in chunk.frame]:
            if not chunk.is_sparse:
                raise ValueError(self._describe_missing_features(missing_names))
            chunk.frame = chunk.frame.reindex(columns=[*chunk.frame, *missing_names])

    def read_features(self, chunk: ParsedChunk) -> pd.DataFrame:
        columns = dict(chunk.frame.items())  # faster than indexing the frame for each name
        parsers = {
            name: _get_number_parser(name, chunk.format.parse_number) for name in self.is_text
        }
        for name in [name for name, is_text in self.is_text.items() if is_text is None]:
            is_text = is_text_column(columns[name], parsers[name])
            has_text_name = is_text is None and _TEXT_COLUMN_NAMES.fullmatch(name)
            self.is_text[name] = True if has_text_name else is_text

        numeric_names = [name for name, is_text in self.is_text.items() if not is_text]
        numbers = np.empty((len(numeric_names), len(chunk.frame)))
        for row, name in zip(numbers, numeric_names, strict=True):
            values, is_invalid = to_numbers(columns[name], parsers[name], chunk.decimal)
            np.add(values, 0.0, out=row)  # adding zero turns -0.0 into 0.0
            if parsers[name] is parse_port:  # service names vary between machines
                chunk.report_invalid_values(columns[name], is_invalid, "a port", is_fatal=False)
            else:
                expected = "a plain number like the rest of that column"
                chunk.report_invalid_values(
                    columns[name], is_invalid, expected, is_fatal=not self.is_predefined
                )
        X = pd.DataFrame(numbers.T, columns=pd.Index(numeric_names, dtype="str"), copy=False)
        for index, (name, is_text) in enumerate(self.is_text.items()):
            if is_text:
                X.insert(index, name, to_categories(columns[name], name))
        return X

    def _describe_missing_features(self, missing_names: list[str]) -> str:
        if self.is_predefined:
            return (
                f"it lacks {len(missing_names)} of the model's {len(self.is_text)} features "
                f"({format_list(missing_names, 5)}). Pass files in the format that the model was "
                "trained on."
            )
        return (
            f"it lacks {len(missing_names)} of the first file's features "
            f"({format_list(missing_names, 5)}). Read files of different formats separately, or "
            f"exclude those columns with {format_option('drop=')}."
        )


@lru_cache(maxsize=4096)
def _get_number_parser(name: str, default_parser: NumberParser) -> NumberParser:
    if "destination_port" in find_endpoint_columns((name,)):
        return parse_port
    return _parse_duration if "dur" in name and default_parser is to_number else default_parser


def _parse_duration(text: str) -> float | None:
    return to_number(f"0 days {text}" if re.match(r"\d+:", text) else text)
