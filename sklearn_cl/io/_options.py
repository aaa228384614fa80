"""The options shared by all readers."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from .._utils.fields import normalize_name
from .._utils.formatting import format_list
from .._utils.option_names import format_option


@dataclass
class ReaderOptions:
    """The keyword parameters of `read_flows`, which documents them."""

    label: str | Literal[False] | None = None
    benign: Any = None
    family: str | None = None
    time: str | None = None
    drop: Any = None
    dayfirst: bool | None = None
    missing_ok: bool | Collection[str] = False
    features: Mapping | pd.Series | None = None
    alerts: bool = False

    def __post_init__(self) -> None:
        self.benign, self.drop = _to_list(self.benign), _to_list(self.drop)

    def get_feature_text_flags(self) -> dict[str, bool]:
        """Return whether each entry of `features` is text, omitting those in `drop`."""
        dtypes = {} if self.features is None else self.features
        dropped = {normalize_name(name) for name in self.drop}
        return {
            normalize_name(name): pd.api.types.pandas_dtype(dtype).kind not in "iufb"
            for name, dtype in dtypes.items()
            if normalize_name(name) not in dropped
        }

    def find_column(self, option: str, requested: Any, names: Collection[str]) -> str | None:
        """Return the normalized `requested` name, or None if it is unset or may be missing."""
        if requested is None or requested is False:
            return None
        if normalize_name(requested) in names:
            return normalize_name(requested)
        optional_names = map(normalize_name, _to_list(self.missing_ok or None))
        if self.missing_ok is True or normalize_name(requested) in optional_names:
            return None
        raise ValueError(
            f"there is no column {requested!r}, which {format_option(option + '=')} names. Choose "
            f"from: {format_list(names, 100)}."
        )


def _to_list(values: object) -> list:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [] if values is None else [values]
