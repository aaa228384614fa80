"""Convert the typed and nested columns of JSON and Parquet to flat, scalar ones."""

import pandas as pd
import pyarrow as pa

from ..._utils.fields import clean_field


def flatten_structs(table: pa.Table) -> pa.Table:
    """Expand structs into columns: ``flow.bytes`` for ``{"flow": {"bytes": 60}}``."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def to_frame(table: pa.Table, names: list[str]) -> pd.DataFrame:
    """Convert a flat table to columns of numbers, times or text."""
    scalar_table = pa.table([_to_scalar_column(column) for column in table.columns], names=names)
    # With nulls, pandas would convert integers to floats, which cannot represent every flow ID.
    return scalar_table.to_pandas(
        date_as_object=False, types_mapper={pa.int64(): pd.Int64Dtype()}.get, use_threads=False
    )


def _to_scalar_column(column: pa.ChunkedArray) -> pa.Array:
    arrow_type = column.type
    if pa.types.is_duration(arrow_type):
        units_per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[arrow_type.unit]
        return pa.array(column.cast(pa.int64()).to_numpy() / units_per_second)
    if (
        pa.types.is_boolean(arrow_type)
        or pa.types.is_null(arrow_type)
        or pa.types.is_decimal(arrow_type)
    ):
        return column.cast(pa.float64())
    if pa.types.is_nested(arrow_type):
        return pa.array(map(format_value, column.to_pylist()), pa.string())
    return column


def format_value(value: object) -> str | None:
    """Convert any value to a string. A list is comma-separated, like a set in Zeek's TSV."""
    if isinstance(value, list):
        return ",".join(map(str, value)) or None
    if isinstance(value, str):
        # Encoding replaces lone surrogates.
        return value if value.isascii() else value.encode(errors="replace").decode()
    return None if value is None else clean_field(int(value) if isinstance(value, bool) else value)
