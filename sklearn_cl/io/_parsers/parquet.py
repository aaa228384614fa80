"""Parse Parquet files."""

import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from .._formats import infer_headerless_names
from .._formats.format import normalize_header
from .._limits import check_column_count, check_compression_ratio
from .chunk import ParsedChunk
from .typed_tables import flatten_structs, to_frame

# Rows times columns per chunk, which bounds memory for wide tables.
_MAX_FIELDS_PER_CHUNK = 2**21


def parse_parquet(stream: Any) -> Iterator[ParsedChunk]:
    from pyarrow import parquet  # lazy: rarely needed and slow to import

    if not stream.seekable():
        raise ValueError("Parquet cannot be read from a pipe. Pass the file's path.")
    metadata = parquet.read_metadata(stream)
    check_column_count(metadata.num_columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    decompressed_bytes = sum(group.total_byte_size for group in groups)
    n_fields = metadata.num_rows * metadata.num_columns
    check_compression_ratio(max(decompressed_bytes, 8 * n_fields), stream.seek(0, io.SEEK_END))

    schema = metadata.schema.to_arrow_schema()
    flat_names = [field.name for field in schema if not pa.types.is_nested(field.type)]
    file = parquet.ParquetFile(
        stream, read_dictionary=flat_names, pre_buffer=False, buffer_size=2**20
    )
    names = None
    for batch in file.iter_batches(_MAX_FIELDS_PER_CHUNK // max(metadata.num_columns, 32)):
        if len(batch):
            table = flatten_structs(pa.table(batch).replace_schema_metadata())
            names = names or _infer_column_names(table)
            yield ParsedChunk(to_frame(table, names))


def _infer_column_names(table: pa.Table) -> list[str]:
    """Return normalized names, inferring those of a table saved with numbered columns."""
    numbered_names = [name for name in table.column_names if name.isdigit()]
    first_row = [str(table[name][0].as_py()) for name in numbered_names]
    inferred_names = dict(
        zip(numbered_names, infer_headerless_names(first_row) or numbered_names, strict=True)
    )
    return normalize_header([inferred_names.get(name, name) for name in table.column_names])
