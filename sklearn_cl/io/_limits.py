"""Input size limits, which bound memory use. Each is far above what flow exporters write."""

MAX_LINE_BYTES = 2**20  # per line or JSON record
MAX_COLUMNS = 2_000  # per table
MAX_LABELS = 10_000  # distinct labels and families per read
MAX_LABEL_LENGTH = 1_000  # characters
MAX_COMPRESSION_RATIO = 500  # decompressed bytes per compressed byte; stops decompression bombs
RATIO_EXEMPT_BYTES = 64 * 2**20  # decompressed size up to which any ratio is accepted


def check_column_count(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"the table has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Export fewer columns, with one flow on each line."
        )


def check_compression_ratio(decompressed_bytes: int, compressed_bytes: int) -> None:
    if decompressed_bytes > max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise ValueError(
            f"the compression ratio exceeds the limit of {MAX_COMPRESSION_RATIO}. If you trust the "
            "file, decompress it and read the result."
        )
