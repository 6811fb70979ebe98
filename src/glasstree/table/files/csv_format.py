"""Parsing of CSV and other delimited text, including detection of the delimiter.

Polars parses a regular file quickly, but it pads short rows silently and cannot report the line at which it
failed. Its result is therefore verified, and anything irregular is parsed again with the ``csv`` module.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile

import polars as pl

from glasstree.errors import InputError
from glasstree.formatting import format_count, format_plural
from glasstree.table.files import limits
from glasstree.table.files.csv_blocks import CsvBlock, split_at_row_boundaries
from glasstree.table.files.csv_dtypes import (
    PLAIN_FLOATS,
    NumericColumnFilter,
    find_numeric_columns,
    propose_numeric_columns,
)
from glasstree.table.files.header import Header, find_header, get_configured_start_row, is_empty_row
from glasstree.table.files.options import format_option_hint
from glasstree.table.files.raw_table import NumberSyntax, RawTable, ReadContext
from glasstree.table.files.row_filters import drop_non_data_rows
from glasstree.translation import translate

_CANDIDATE_DELIMITERS = ",;\t|"
_EXCEL_DELIMITER_LINE_PATTERN = re.compile(rb'"?sep=([\t -~])"?[\r\n]', re.IGNORECASE)
_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINE_COUNT = 40
_MAX_SAMPLE_LINE_LENGTH = 2000
_MAX_NUL_FRACTION = 0.25  # More NUL bytes than this indicate binary data or UTF-16.
_CELLS_PER_FRAME = 1_000_000  # Bounds the Python objects that the csv module's rows occupy at one time.


@dataclass(frozen=True)
class _CsvLayout:
    """What the first lines of a file determine about all of it."""

    delimiter: str
    header: Header
    numeric_columns: dict[str, NumberSyntax]


def read_csv(block: CsvBlock, context: ReadContext, can_parse_as_number: NumericColumnFilter) -> RawTable:
    """Parse a ``block`` that is a whole file."""
    return _parse_block(block, _detect_layout(block, context, can_parse_as_number), context)


def read_csv_batches(
    chunks: Iterator[bytes], context: ReadContext, can_parse_as_number: NumericColumnFilter
) -> Iterator[RawTable]:
    """Parse UTF-8 ``chunks`` into about one table each. The first chunk must contain the header."""
    first_chunk = next(chunks, b"")
    layout = _detect_layout(CsvBlock(first_chunk), context, can_parse_as_number)
    last_row = context.options.last_row
    for block in split_at_row_boundaries(chain([first_chunk], chunks), layout.delimiter, context):
        if block.is_last or block.last_line >= layout.header.first_data_row:
            yield _parse_block(block, layout, context)
        if last_row is not None and block.last_line >= last_row:
            return


# Layout detection


def _detect_layout(
    block: CsvBlock, context: ReadContext, can_parse_as_number: NumericColumnFilter
) -> _CsvLayout:
    options = context.options
    sample = block.data[:_SAMPLE_BYTES]
    if sample.count(b"\0") > _MAX_NUL_FRACTION * len(sample):
        raise InputError(
            translate(
                "{source_name} is not {encoding} text. Supply a supported format, or for UTF-16 use "
                "{option}.",
                source_name=context.source_name,
                encoding=options.encoding,
                option=format_option_hint("encoding", "utf-16le"),
            )
        )
    delimiter_line = _EXCEL_DELIMITER_LINE_PATTERN.match(sample)
    start_line = get_configured_start_row(options) or (2 if delimiter_line else 1)
    delimiter = options.separator or (delimiter_line and delimiter_line[1].decode())
    delimiter = delimiter or _detect_delimiter(block, start_line)
    header = find_header(block.iter_rows(delimiter, start_line, context, strict=False), context)
    return _CsvLayout(
        delimiter, header, find_numeric_columns(header, delimiter, context, can_parse_as_number)
    )


def _detect_delimiter(block: CsvBlock, start_line: int) -> str:
    non_blank_lines = filter(str.strip, block.iter_lines(start_line))
    sample = "".join(line[:_MAX_SAMPLE_LINE_LENGTH] for line in islice(non_blank_lines, _SAMPLE_LINE_COUNT))
    unquoted_lines = re.sub(r'"[^"]*"', "x", sample).splitlines()
    counts = {key: sum(key in line for line in unquoted_lines) for key in _CANDIDATE_DELIMITERS}
    # The delimiter occurs in the header and in every row, so only titles can put another on more lines.
    candidates = [key for key, count in counts.items() if count and count >= max(counts.values()) / 2]
    # A decimal comma, or a comma within text, is absent from the header.
    header_candidates = [key for key in candidates if key in unquoted_lines[0]]
    if len(header_candidates) == 1 == len({line.count(header_candidates[0]) for line in unquoted_lines}):
        return header_candidates[0]
    if len(candidates) > 1:
        from clevercsv import Detector  # Slow to import, and most files have only one candidate.

        dialect = Detector().detect(sample.replace("\0", ""), delimiters=candidates)
        if dialect is not None and dialect.delimiter in candidates:
            return str(dialect.delimiter)
    if candidates:
        return max(candidates, key=counts.__getitem__)
    # Spaces also occur within values, so every line must have equally many runs, not counting a time's.
    delimiter_counts = {len(re.findall(r" +(?! |\d+:\d\d)", line.strip())) for line in unquoted_lines}
    return " " if len(delimiter_counts) == 1 and delimiter_counts != {0} else ","


# Parsing


def _parse_block(block: CsvBlock, layout: _CsvLayout, context: ReadContext) -> RawTable:
    header = layout.header
    limits.check_shape(context.source_name, block.last_line - block.first_line + 1, len(header.names))
    start_line = max(header.first_data_row, block.first_line)
    table = None
    for columns in propose_numeric_columns(layout.numeric_columns, block, header, layout.delimiter, context):
        candidate = _parse_with_polars(block, start_line, layout, context, columns)
        if candidate and not _needs_text_of_tokens(candidate, header, block):
            table = candidate
            break
    short_rows: dict[int, int] = {}
    if table is None:
        table, short_rows = _parse_with_csv_module(block, start_line, layout, context)
    table.delimiter = layout.delimiter
    for name, syntax in table.syntax_by_name.items():
        if not syntax.is_integer:
            context.update_format(name, decimal_separator="," if syntax.decimal_comma_example else ".")
    drop_non_data_rows(table, header, is_first_batch=block.first_line == 1, is_last_batch=block.is_last)
    # Nothing shows which cell a short row lacks. Only the dropped rows may be short, such as a footnote, and
    # only the dropped columns may be absent, which are the unnamed and empty ones.
    if short_rows and table.frame.width:
        column_count = header.names.index(table.frame.columns[-1]) + 1
        for line_number in table.row_numbers:
            if (cell_count := short_rows.get(line_number, column_count)) < column_count:
                raise _make_row_length_error(context, line_number, cell_count, column_count, layout.delimiter)
    return table


def _needs_text_of_tokens(table: RawTable, header: Header, block: CsvBlock) -> bool:
    """Return whether a row may look empty, or like a footer, only because its tokens were parsed as null."""
    if not any(syntax.missing_token for syntax in table.syntax_by_name.values()):
        return False
    trial = replace(table, context=ReadContext(table.context.source_name, table.options))
    drop_non_data_rows(trial, header, is_first_batch=block.first_line == 1, is_last_batch=block.is_last)
    return trial.frame.height < table.frame.height or bool(trial.context.reported_warnings)


def _parse_with_polars(
    block: CsvBlock,
    start_line: int,
    layout: _CsvLayout,
    context: ReadContext,
    syntax_by_name: dict[str, NumberSyntax],
) -> RawTable | None:
    """Parse ``block`` with Polars, or return None if the result might differ from the ``csv`` module's."""
    delimiter, last_row = layout.delimiter, context.options.last_row
    ends_inside_block = last_row is not None and last_row < block.last_line
    if delimiter == " " or ends_inside_block or block.has_bare_carriage_returns:
        return None
    syntaxes = syntax_by_name.items()
    dtype_by_name = {name: pl.Int64() if syntax.is_integer else pl.Float64() for name, syntax in syntaxes}
    has_decimal_commas = any(syntax.decimal_comma_example for _, syntax in syntaxes)
    has_quotes = block.contains_character('"')
    if has_quotes and block.count_character('"') % 2:  # Polars cannot parse an unpaired quote, and may panic.
        return None
    try:
        frame = pl.read_csv(
            block.path or bytes(block.data),
            glob=False,
            has_header=False,
            skip_lines=start_line - block.first_line,
            separator=delimiter,
            schema=dict.fromkeys(layout.header.names, pl.String()) | dtype_by_name,
            decimal_comma=has_decimal_commas,
            null_values={name: syntax.missing_token for name, syntax in syntaxes if syntax.missing_token}
            or None,
        )
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        return None

    string_names = [name for name in layout.header.names if name not in dtype_by_name]

    def concatenate_strings() -> pl.Series:
        return pl.concat([pl.Series(dtype=pl.String), *map(frame.get_column, string_names)])

    def count_in_rows(character: str) -> int:
        skipped_lines = islice(block.iter_lines(block.first_line), start_line - block.first_line)
        if not block.contains_character(character):
            return 0
        return block.count_character(character) - "".join(skipped_lines).count(character)

    def count_in_strings(character: str) -> int:
        return int(_count_per_cell(concatenate_strings(), character).sum())

    # Unlike the csv module, Polars does not recognize a quote that follows spaces.
    if (
        has_quotes
        and (cells := concatenate_strings()).filter(cells.str.starts_with(" ")).str.contains('^ +"').any()
    ):
        return None
    # Polars rejects rows that are too long, so none is too short if the total number of delimiters is right.
    if frame.to_series(-1).has_nulls():
        delimiter_count = count_in_rows(delimiter) - (count_in_strings(delimiter) if has_quotes else 0)
        trailing_newline_count = bytes(
            takewhile(b"\r\n".__contains__, reversed(memoryview(block.data)))
        ).count(b"\n")
        if delimiter_count != (frame.height - max(trailing_newline_count - 1, 0)) * (frame.width - 1):
            return None
    # Beside decimal commas Polars also accepts a point, which may be a thousands separator.
    if has_decimal_commas and (point_count := count_in_rows(".")) and point_count != count_in_strings("."):
        return None
    # It also accepts NaN, which calls for a warning.
    if not all(
        math.isfinite(frame[name].sum())
        for name, syntax in syntaxes
        if not syntax.is_integer and syntax != PLAIN_FLOATS
    ):
        return None

    line_numbers = pl.int_range(start_line, start_line + frame.height, eager=True)
    if extra_line_count := block.last_line - (start_line + frame.height - 1):  # Quoted cells may span lines.
        newline_counts = sum((_count_per_cell(frame[name], "\n") for name in string_names), line_numbers * 0)
        if newline_counts.sum() != extra_line_count:
            return None
        line_numbers += newline_counts.cum_sum().shift(fill_value=0)
    return RawTable(context, frame, line_numbers, syntax_by_name=syntax_by_name)


def _count_per_cell(strings: pl.Series, character: str) -> pl.Series:
    return strings.str.count_matches(character, literal=True).fill_null(0).cast(pl.Int64)


def _parse_with_csv_module(
    block: CsvBlock, start_line: int, layout: _CsvLayout, context: ReadContext
) -> tuple[RawTable, dict[int, int]]:
    """Parse ``block`` into String columns. Raises InputError for a row with too many non-empty cells.

    Short rows are padded with nulls. The second result maps their line numbers to their cell counts.
    """
    column_count = len(layout.header.names)
    schema = dict.fromkeys(layout.header.names, pl.String)
    rows = block.iter_rows(layout.delimiter, start_line, context, strict=True)
    frames = [pl.DataFrame(schema=schema)]
    line_numbers = []
    short_rows = {}
    while row_batch := list(islice(rows, _CELLS_PER_FRAME // column_count)):
        padded_rows = []
        for line_number, cells in row_batch:
            if not is_empty_row(cells[column_count:]):
                raise _make_row_length_error(context, line_number, len(cells), column_count, layout.delimiter)
            if len(cells) < column_count and not is_empty_row(cells):
                short_rows[line_number] = len(cells)
            line_numbers.append(line_number)
            padding = [None] * (column_count - len(cells))
            padded_rows.append([cell or None for cell in cells[:column_count]] + padding)
        limits.check_shape(context.source_name, len(line_numbers), column_count)
        frames.append(pl.DataFrame(padded_rows, schema=schema, orient="row"))
    return RawTable(context, pl.concat(frames), pl.Series(line_numbers, dtype=pl.Int64)), short_rows


def _make_row_length_error(
    context: ReadContext, line_number: int, cell_count: int, column_count: int, delimiter: str
) -> InputError:
    return InputError(
        translate(
            "The table has {columns}, but {location} has {cell_count}. Give every row one cell "
            "per column, and quote values that contain {delimiter!r}. If that is not the delimiter, "
            "use {delimiter_option}; if the table ends earlier, use {end_option}.",
            columns=format_plural(column_count, "column"),
            location=context.format_location(line_number),
            cell_count=format_count(cell_count),
            delimiter=delimiter,
            delimiter_option=format_option_hint("separator"),
            end_option=format_option_hint("last_row", line_number - 1),
        )
    )
