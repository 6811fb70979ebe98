"""The only CSV writer. It escapes text that a spreadsheet would run as a formula (CSV injection)."""

import codecs
import os
from collections.abc import Iterable, Iterator

import polars as pl

from glasstree.atomic_write import write_atomically
from glasstree.table.fork_safety import check_polars_usable

# A formula can also start after a semicolon or tab, if the spreadsheet is set to split cells there.
_FORMULA_START_PATTERN = r'(^|[;\t])([\s"\x00-\x1f]*[=+\-@＝＋－＠])'
_SIGNED_NUMBER_PATTERN = r"^[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"

type Frames = pl.DataFrame | Iterable[pl.DataFrame]


def write_csv(frames: Frames, path: str | os.PathLike[str]) -> None:
    """Write a frame, or batches with the same columns, atomically to ``path`` as UTF-8 CSV.

    Text that looks like a formula is prefixed with an apostrophe. Numbers are never changed.
    """
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(iterate_csv_chunks(frames))


def encode_csv(frames: Frames) -> bytes:
    """Return the bytes that ``write_csv`` would write."""
    return b"".join(iterate_csv_chunks(frames))


def iterate_csv_chunks(frames: Frames) -> Iterator[bytes]:
    """Yield the bytes that ``write_csv`` would write, one batch at a time. NaN is written as empty.

    Excel detects UTF-8 only by a byte-order mark, which many other programs mishandle. The mark is
    therefore written only if the header or the first batch has a non-ASCII character.
    """
    check_polars_usable()
    for batch_index, frame in enumerate([frames] if isinstance(frames, pl.DataFrame) else frames):
        text_columns = [column for column in frame if column.dtype in (pl.String, pl.Categorical, pl.Enum)]
        escaped_frame = frame.with_columns(map(_escape_formulas, text_columns)).fill_nan(None)
        try:
            text = escaped_frame.write_csv(include_header=False)
        except OSError as error:  # Polars reports a failed allocation of its buffer as a blank I/O error.
            raise MemoryError from error
        if batch_index == 0:
            header = _escape_formulas(pl.Series("name", frame.columns, pl.String)).to_frame().transpose()
            text = header.write_csv(include_header=False) + text
            if not text.isascii():
                yield codecs.BOM_UTF8
        yield text.encode()


def _escape_formulas(column: pl.Series) -> pl.Series:
    texts = column.cast(pl.String)
    escaped_texts = texts.str.replace_all(_FORMULA_START_PATTERN, "${1}'${2}")
    return texts.zip_with(texts.str.contains(_SIGNED_NUMBER_PATTERN), escaped_texts)
