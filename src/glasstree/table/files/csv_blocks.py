"""Blocks of CSV text that end at a row boundary, so that each can be parsed independently."""

import csv
import io
import mmap
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from glasstree.array_types import Array
from glasstree.errors import InputError
from glasstree.formatting import format_plural
from glasstree.table.files import limits
from glasstree.table.files.header import Row
from glasstree.table.files.raw_table import ReadContext
from glasstree.translation import mark_message, translate

_SLICE_BYTES = 96 << 10  # Small enough for the CPU cache, and for malloc to reuse the temporary arrays.
_UNCLOSED_QUOTE_HINT = mark_message(
    'Look for a quotation mark that is never closed; one inside a quoted value is written twice ("").'
)


@dataclass(frozen=True)
class CsvBlock:
    """Complete CSV rows in UTF-8, starting at line ``first_line`` of the file. Lines count from 1.

    ``path`` is set if ``data`` is that whole file, mapped into memory.
    """

    data: bytes | mmap.mmap
    first_line: int = 1
    is_last: bool = True
    path: Path | None = None

    @cached_property
    def last_line(self) -> int:
        line_count = self.count_character("\n")
        if self.has_bare_carriage_returns:
            line_count += self.count_character("\r") - bytes(self.data).count(b"\r\n")
        if self.data[-1:] not in (b"\n", b"\r"):
            line_count += 1
        return self.first_line + line_count - 1

    @cached_property
    def has_bare_carriage_returns(self) -> bool:
        """Whether some line ends with CR alone, as on classic Mac OS."""
        return self.contains_character("\r") and (
            self.data[-1:] == b"\r"
            or any(
                ((values[:-1] == ord("\r")) & (values[1:] != ord("\n"))).any()
                for values in self._iter_slices(overlap=1)
            )
        )

    def contains_character(self, character: str) -> bool:
        return self.data.find(character.encode(), 0) >= 0

    def count_character(self, character: str) -> int:
        """Count an ASCII ``character``. NumPy is several times faster than ``bytes.count``."""
        return sum(int(np.count_nonzero(values == ord(character))) for values in self._iter_slices())

    def may_have_leading_zeros(self, delimiter: str) -> bool:
        """Return False if no cell starts with a zero and another digit. True is inconclusive."""
        # The bytes up to the quote include line endings, tabs and spaces. A comma may be a decimal separator.
        last_boundary = "," if delimiter == "," else '"'
        for values in self._iter_slices(overlap=2):
            previous, first, second = values[:-2], values[1:-1], values[2:]
            is_match = previous <= ord(last_boundary)
            if delimiter > last_boundary:
                is_match |= previous == ord(delimiter)
            is_match &= first == ord("0")
            is_match &= second - ord("0") < 10
            if is_match.any():
                return True
        return re.match(rb"0[0-9]", self.data) is not None

    def _iter_slices(self, overlap: int = 0) -> Iterator[Array]:
        """Yield the bytes as uint8 arrays. Each also has the first ``overlap`` bytes of the next."""
        values = np.frombuffer(self.data, np.uint8)
        for start in range(0, len(values), _SLICE_BYTES):
            yield values[start : start + _SLICE_BYTES + overlap]

    def sample_rows(self, delimiter: str, row_count: int) -> list[list[str]]:
        """Return up to ``row_count`` lines, evenly spaced and including the last, split into cells.

        The result is only a hint, because a line is not a row if a quoted cell contains a line break.
        """
        last_offset = len(self.data) - len(b"\r\n") - 1
        starts = {self.data.rfind(b"\n", 0, last_offset * (i + 1) // row_count) + 1 for i in range(row_count)}
        lines = [
            self.data[start : self.data.find(b"\n", start) + 1 or None].decode() for start in starts if start
        ]
        with suppress(csv.Error):
            return [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines]
        return []

    def iter_lines(self, start_line: int) -> Iterator[str]:
        """Iterate over the lines from the file's line ``start_line`` on, with their line endings."""
        file = self.path.open("rb") if self.path else io.BytesIO(self.data)
        with io.TextIOWrapper(file, encoding="utf-8", newline="") as stream:
            yield from islice(stream, start_line - self.first_line, None)

    def iter_rows(
        self, delimiter: str, start_line: int, context: ReadContext, *, strict: bool
    ) -> Iterator[Row]:
        """Parse the rows from ``start_line`` up to the ``last_row`` option with ``csv.reader``.

        If ``strict`` is true, malformed quoting raises InputError.
        """
        lines = self.iter_lines(start_line)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        last_row = context.options.last_row
        line_number = start_line
        try:
            while (last_row is None or line_number <= last_row) and (cells := next(reader, None)) is not None:
                yield Row(line_number, cells)
                line_number = start_line + reader.line_num
        except csv.Error as error:
            raise InputError(
                translate(
                    "Cannot read the row at {line_number}: {error}. {unclosed_quote_hint}",
                    line_number=context.format_location(line_number),
                    error=error,
                    unclosed_quote_hint=translate(_UNCLOSED_QUOTE_HINT),
                )
            ) from error


def split_at_row_boundaries(
    chunks: Iterable[bytes], delimiter: str, context: ReadContext
) -> Iterator[CsvBlock]:
    """Regroup ``chunks`` into blocks of complete rows. Raises InputError for a row over ``MAX_ROW_BYTES``.

    Up to two chunks form a single block. A short last chunk joins the previous one, so that a footer stays
    with the rows above it.
    """
    remainder = b""  # The start of a row that no block has included yet.
    waiting_chunks: deque[bytes] = deque()
    first_line = 1
    for next_chunk in chunks:
        waiting_chunks.append(next_chunk)
        while len(waiting_chunks) > 2 or (
            first_line > 1 and len(waiting_chunks) == 2 and 2 * len(next_chunk) >= len(waiting_chunks[0])
        ):
            chunk = waiting_chunks.popleft()
            # Without quotes, every newline ends a row, and the slower regular expression is not needed.
            if b'"' not in remainder and b'"' not in chunk and (block_end := chunk.rfind(b"\n") + 1):
                data, remainder = remainder + chunk[:block_end], chunk[block_end:]
            else:
                pending = remainder + chunk
                block_end = _find_last_row_end(pending, delimiter)
                data, remainder = pending[:block_end], pending[block_end:]
            if data:
                block = CsvBlock(data, first_line, is_last=False)
                yield block
                first_line = block.last_line + 1
            elif len(remainder) > limits.MAX_ROW_BYTES:
                raise InputError(
                    translate(
                        "The row at {first_line} is over the limit of {bytes}. {unclosed_quote_hint}",
                        first_line=context.format_location(first_line),
                        bytes=format_plural(limits.MAX_ROW_BYTES, "byte"),
                        unclosed_quote_hint=translate(_UNCLOSED_QUOTE_HINT),
                    )
                )
    yield CsvBlock(b"".join(filter(None, [remainder, *waiting_chunks])), first_line)


def _find_last_row_end(data: bytes, delimiter: str) -> int:
    """Return the offset after the last complete row. Polars' regular expressions are faster than Python's."""
    escaped_delimiter = rf"\x{ord(delimiter):02x}"
    boundary = rf"{escaped_delimiter}\r\n"
    # As in the csv module, a quote is special only at the start of a cell, and text may follow the last one.
    cell = rf' *(?:"(?:[^"]|"")*"(?:[^"{boundary}][^{boundary}]*)?|[^ "{boundary}][^{boundary}]*)?'
    rows_pattern = rf"^(?:{cell}(?:{escaped_delimiter}{cell})*(?:\r\n?|\n))*"
    # A CR at the very end may be the first half of a CRLF, so it does not complete a row.
    # The text after the last line ending is omitted too, because it may end within a character.
    lines = data[: max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1]
    try:
        text = pl.Series([lines], dtype=pl.Binary).cast(pl.String)  # Many times faster than bytes.decode.
    except pl.exceptions.PolarsError as error:
        raise UnicodeError from error
    return int(text.str.extract(rows_pattern, 0).str.len_bytes().item())
