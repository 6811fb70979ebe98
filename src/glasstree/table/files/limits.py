"""Size limits, far above normal use, that reject a file before it can exhaust memory."""

from collections.abc import Iterable

from glasstree.errors import InputError
from glasstree.formatting import format_plural

MAX_BYTES = 8 << 30  # After decompression.
MAX_COLUMNS = 50_000
MAX_CELLS = 1_000_000_000
MAX_ROW_BYTES = 64 << 20  # Applies when a file is read in batches.
# A worksheet is loaded as one dense block up to its last cell, and then converted to Python objects.
MAX_SHEET_CELLS = 100_000_000
# Real tables compress about tenfold. Small ones may compress far better and are harmless, so they are exempt.
MAX_COMPRESSION_RATIO = 200
COMPRESSION_RATIO_EXEMPT_BYTES = 256 << 20


def check_shape(source_name: str, row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMNS or row_count * column_count > MAX_CELLS:
        noun, limit = ("column", MAX_COLUMNS) if column_count > MAX_COLUMNS else ("cell", MAX_CELLS)
        raise InputError(f"{source_name} is over the limit of {format_plural(limit, noun)}. Split it.")


def check_column_names(source_name: str, column_names: Iterable[str]) -> None:
    """Reject a name such as ``^a$``, which Polars treats as a regular expression and then cannot find."""
    for name in column_names:
        if name.startswith("^") and name.endswith("$"):
            raise InputError(f"Column {name!r} in {source_name} starts with ^ and ends with $. Rename it.")


def check_size(source_name: str, decompressed_bytes: int, stored_bytes: int) -> None:
    if decompressed_bytes > MAX_BYTES:
        raise InputError(f"{source_name} is over the limit of {format_plural(MAX_BYTES, 'byte')}. Split it.")
    if decompressed_bytes > max(COMPRESSION_RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * stored_bytes):
        raise InputError(
            f"{source_name} decompresses to over {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
            "If you trust the file, save it as uncompressed CSV."
        )
