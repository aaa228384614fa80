"""LUFlow, whose times are microseconds with the trailing zeros dropped."""

import numpy as np
import pandas as pd

from .._columns import try_cast_to_float
from .format import Format


def _restore_trailing_zeros(frame: pd.DataFrame) -> pd.DataFrame:
    for name in frame.columns.intersection(["time_start", "time_end"]):
        if (numbers := try_cast_to_float(frame[name])) is not None:
            n_digits = np.floor(np.log10(np.maximum(numbers, 1))) + 1
            frame[name] = numbers * 10.0 ** (16 - n_digits)
    return frame


LUFLOW = Format(
    "LUFlow",
    signatures=("avg_ipt total_entropy",),
    prepare=_restore_trailing_zeros,
    time="time_start",
)
