"""Size limits for input files. docs/limits.md gives the reasons."""

from malstm.errors import InputError

MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16_000_000  # also applies to an item of a JSON array
MAX_COLUMNS = 4096
MAX_SHEET_ROWS = 1_048_576  # Excel's limit
MAX_SHEET_CELL_CHARACTERS = 32_767  # Excel's limit
CELL_TOO_LONG_MESSAGE = (
    f"a text is over the limit of {MAX_CELL_CHARACTERS:,} characters. Split it into shorter ones"
)

UNCHECKED_DECOMPRESSED_BYTES = 128_000_000  # any compression ratio is accepted up to this size
MAX_COMPRESSION_RATIO = 100  # natural-language text compresses by a factor of 3 to 10


def check_column_count(source_name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{source_name} is over the limit of {MAX_COLUMNS:,} columns. Remove unused columns"
        )


def check_compression_ratio(
    source_name: str, compressed_bytes: int, decompressed_bytes: int
) -> None:
    """Reject a decompression bomb."""
    max_bytes = max(UNCHECKED_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes)
    if decompressed_bytes > max_bytes:
        raise InputError(
            f"{source_name} decompresses to over {UNCHECKED_DECOMPRESSED_BYTES // 10**6} MB and "
            f"over {MAX_COMPRESSION_RATIO} times its size, which is the limit. If the file is "
            "valid, pass its contents uncompressed"
        )
