"""Row selection, and processing of arrays in blocks that fit the CPU cache."""

from collections.abc import Callable
from typing import Any

import numpy as np


def split_blocks(values: np.ndarray, block_size: int) -> list[np.ndarray]:
    """Split `values` along axis 0 into views of at most `block_size` rows."""
    return [values[start : start + block_size] for start in range(0, len(values), block_size)]


def map_blocks(
    function: Callable[[np.ndarray], np.ndarray], values: np.ndarray, block_size: int = 512
) -> np.ndarray:
    """Apply `function` to each block of `values`, and concatenate the results."""
    return np.concatenate([function(block) for block in split_blocks(values, block_size)])


def take_rows(X: Any, indices: slice | np.ndarray) -> Any:
    """Return the rows at the positional `indices` of an array or a pandas object."""
    return getattr(X, "iloc", X)[indices]
