"""Detection of the header row among the first rows of a CSV file or a worksheet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count, islice, zip_longest
from operator import eq
from typing import NamedTuple

from glasstree.errors import InputError, format_value_list
from glasstree.table.category_matching import normalize_case, normalize_whitespace
from glasstree.table.column_format import MISSING_PUNCTUATION, NUMERIC_MISSING_TOKENS
from glasstree.table.files import limits
from glasstree.table.files.options import ReadOptions, format_option_hint
from glasstree.table.files.raw_table import ReadContext
from glasstree.translation import translate

_SAMPLE_ROW_COUNT = 100
_NUMERIC_SAMPLE_ROW_COUNT = 20
_MIN_WIDE_SAMPLE_ROW_COUNT = 25
_MAX_SAMPLE_CELLS = 100_000
_MAX_LISTED_CELLS = 4
_MAX_COLUMN_NUMBER_DIGITS = 9
# A loose match for numbers, dates and times alike.
_NUMERIC_TEXT_PATTERN = re.compile(r"[-+$€£¥]?[.,]?\d[\d.,:/ -]*([eE][-+]?\d+)?%?")
# The words in the two rows that Orange's .tab format has below the header.
_ORANGE_TYPES = frozenset(("", "d", "c", "s", "t", "discrete", "continuous", "string", "text", "time"))
_ORANGE_ROLES = frozenset(("", "class", "meta", "ignore", "weight", "c", "m", "i", "w"))


class Row(NamedTuple):
    """The cells of a row as text, and its line or row number in the file, counted from 1."""

    number: int
    cells: Sequence[str]


@dataclass(frozen=True)
class Header:
    """A table's header: its cells as written, a unique name per column, and the first rows of data."""

    cells: Sequence[str]
    names: list[str]
    first_data_row: int
    sample_rows: list[Sequence[str]]


def is_empty_row(cells: Sequence[str]) -> bool:
    """Return whether ``cells`` hold nothing but whitespace and invisible characters."""
    return not any(map(normalize_whitespace, cells))


def get_configured_start_row(options: ReadOptions) -> int | None:
    """Return the number of the table's first row, header included, if ``options`` determine it."""
    return options.first_row if options.header_row == 0 else options.header_row


def find_header(rows: Iterable[Row], context: ReadContext) -> Header:
    """Find the header in the first of ``rows``, which start at the configured start row if there is one.

    Raises InputError if there are no rows, or, unless an option resolves it, if the header looks like data or
    is followed by a row of units.
    """
    options = context.options
    leading_rows = _take_leading_rows(rows)
    if options.header_row and (not leading_rows or leading_rows[0].number != options.header_row):
        location = context.format_location(options.header_row)
        raise InputError(
            translate(
                "There is nothing at {location}. Check {option}.",
                location=location,
                option=format_option_hint("header_row"),
            )
        )
    if not leading_rows:
        raise InputError(
            translate("{source_name} is empty. Export it again.", source_name=context.source_name)
        )
    limits.check_shape(context.source_name, 1, max(len(row.cells) for row in leading_rows))
    if options.header_row == 0:
        leading_rows.insert(0, Row(0, [""] * len(leading_rows[0].cells)))
    header_index = _infer_header_index(leading_rows) if options.header_row is None else 0
    header_row, *data_rows = leading_rows[header_index:]
    if header_index > 0:
        context.notes.append(
            translate(
                "Took {location} as the header and skipped the text above it. To choose another, use "
                "{option}.",
                location=context.format_row_numbers([header_row.number]),
                option=format_option_hint("header_row"),
            )
        )
    if options.header_row is None and _looks_like_data(header_row, data_rows):
        raise InputError(
            translate(
                "There are values ({cells}) at {number}, where column names are expected. If the table "
                "has no header, use {option}; otherwise give the header's row number with that option.",
                cells=format_value_list(header_row.cells, _MAX_LISTED_CELLS),
                number=context.format_location(header_row.number),
                option=format_option_hint("header_row", 0),
            )
        )
    first_data_row = max(options.first_row or 0, header_row.number + 1)
    may_have_subheader = options.first_row is None and options.header_row != 0
    if may_have_subheader and (row_numbers := _find_orange_rows(header_row, data_rows)):
        hint = translate("If that is data, use {option}.", option=format_option_hint("first_row"))
        context.notes.append(
            translate(
                "Skipped {row_numbers} as Orange's header. {hint}",
                row_numbers=context.format_row_numbers(row_numbers),
                hint=hint,
            )
        )
        first_data_row += 2
    elif may_have_subheader and _starts_with_units_row(data_rows):
        units_row, next_row = data_rows[:2]
        raise InputError(
            translate(
                "There is text ({text}) above columns of numbers at {location}. If these are units or "
                "more headings, skip them with {option}; if they are data, give {row_number} "
                "instead.",
                text=format_value_list(filter(None, units_row.cells), _MAX_LISTED_CELLS),
                location=context.format_location(units_row.number),
                option=format_option_hint("first_row", next_row.number),
                row_number=units_row.number,
            )
        )
    sample_rows = [row.cells for row in data_rows if row.number >= first_data_row]
    return Header(
        header_row.cells, _make_unique_names(header_row.cells, context), first_data_row, sample_rows
    )


def _take_leading_rows(rows: Iterable[Row]) -> list[Row]:
    """Return the first non-empty rows: fewer of a table with thousands of columns."""
    leading_rows = []
    cell_count = 0
    for row in islice((row for row in rows if not is_empty_row(row.cells)), _SAMPLE_ROW_COUNT):
        leading_rows.append(row)
        cell_count += len(row.cells) - row.cells.count("")
        if cell_count > _MAX_SAMPLE_CELLS and len(leading_rows) >= _MIN_WIDE_SAMPLE_ROW_COUNT:
            break
    return leading_rows


def _infer_header_index(rows: Sequence[Row]) -> int:
    """Return the index of the header in ``rows``.

    Titles and export details fill fewer cells than the table has columns. Group headings above the header
    may fill them all, but with fewer distinct names.
    """
    filled_counts = [len(list(filter(str.strip, row.cells))) for row in rows]
    column_count = max(filled_counts)

    def is_table_row(row: Row, filled_count: int) -> bool:
        # pandas leaves the first name blank, above its index.
        is_pandas_header = len(row.cells) == column_count == filled_count + 1 and not row.cells[0].strip()
        return filled_count > column_count / 2 or is_pandas_header

    first_index = next(index for index, row in enumerate(rows) if is_table_row(row, filled_counts[index]))
    for index in range(first_index, len(rows) - 1):
        cells = rows[index].cells
        distinct_name_count = len({normalize_case(cell) for cell in cells if _is_label_text(cell)})
        follows_blank_line = rows[index].number > rows[index - 1].number + 1
        precedes_numbers = any(map(_is_numeric_text, rows[index + 1].cells))
        if distinct_name_count == column_count and (
            index == first_index or follows_blank_line or precedes_numbers
        ):
            return index
        if len({cell for cell in cells if cell.strip()}) == column_count:
            break  # A full row of distinct cells is not a group heading, so the header is not below it.
    return first_index


def _looks_like_data(header_row: Row, data_rows: Sequence[Row]) -> bool:
    """Return whether ``header_row`` has numbers above numeric columns, or values that recur below it."""
    header_cells = header_row.cells
    name_keys = list(map(normalize_case, header_cells))
    rows = [  # Without repetitions of the header.
        row for row in data_rows if not all(map(eq, map(normalize_case, row.cells), name_keys, strict=False))
    ]
    names = []
    for index in _find_numeric_columns(rows[:_NUMERIC_SAMPLE_ROW_COUNT], len(header_cells)):
        if _is_label_text(header_cells[index]):
            return False
        names.append(header_cells[index])
    if names:
        return any(map(_is_numeric_text, names)) and not _are_consecutive_integers(names)
    recurring_indices = {
        index
        for row in rows
        for index in compress(count(), map(eq, row.cells, header_cells, strict=False))
        if header_cells[index]
    }
    return len(recurring_indices) > len(header_cells) / 2


def _are_consecutive_integers(names: Sequence[str]) -> bool:
    """Return whether the integers among ``names`` count upward, as in the headers 0, 1, 2 or 2023, 2024."""
    integers = [int(name) for name in names if name.isdecimal() and len(name) <= _MAX_COLUMN_NUMBER_DIGITS]
    return len(integers) > 1 and integers == list(range(integers[0], integers[0] + len(integers)))


def _find_orange_rows(header_row: Row, rows: Sequence[Row]) -> list[int]:
    """Return the numbers of the rows with types and roles that follow the header of an Orange file."""
    cells_by_number = dict(rows)
    types, roles = (cells_by_number.pop(header_row.number + offset, ()) for offset in (1, 2))
    # A categorical column may list its levels, separated by spaces, instead of a type.
    has_types = (words := {cell for cell in types if " " not in cell}) - {""} and words <= _ORANGE_TYPES
    if not (has_types and _ORANGE_ROLES.issuperset(roles) and set(map(len, roles)) != {1}):
        return []
    # Data may consist of such letters too, but then they recur in the same columns.
    recurs = any(2 * sum(map(eq, row, types, strict=False)) >= len(types) for row in cells_by_number.values())
    return [] if recurs else [header_row.number + 1, header_row.number + 2]


def _starts_with_units_row(rows: Sequence[Row]) -> bool:
    """Return whether the first of ``rows`` has no numbers, and has text or dashes above numeric columns."""
    if len(rows) < 3 or any(map(_is_numeric_text, rows[0].cells)):
        return False
    cells = rows[0].cells
    is_all_dashes = all(cell.strip() in ("", *MISSING_PUNCTUATION) for cell in cells)  # A dash means no unit.
    numeric_indices = _find_numeric_columns(rows[1:], len(cells))
    return any(is_all_dashes or _is_label_text(cells[index]) for index in numeric_indices)


def _find_numeric_columns(rows: Sequence[Row], column_count: int) -> Iterator[int]:
    """Yield the indices of the columns that have numbers or dates and no labels.

    The last of several rows is ignored, because it may be a total.
    """
    rows = rows[:-1] or rows
    columns = enumerate(islice(zip_longest(*(row.cells for row in rows), fillvalue=""), column_count))
    for index, cells in columns:
        if not any(map(_is_label_text, cells)) and any(map(_is_numeric_text, cells)):
            yield index


def _is_numeric_text(cell: str) -> bool:
    return _NUMERIC_TEXT_PATTERN.fullmatch(cell.strip()) is not None


def _is_label_text(cell: str) -> bool:
    """Return whether ``cell`` is neither empty, numeric nor a missing token."""
    text = cell.strip()
    return text != "" and not _is_numeric_text(text) and text.lower() not in NUMERIC_MISSING_TOKENS


def _make_unique_names(cells: Sequence[str], context: ReadContext) -> list[str]:
    """Name each column after its cell: ``column 3`` if that is blank, ``age (2)`` if it is a duplicate."""
    normalized_cells = [normalize_whitespace(cell) for cell in cells]
    limits.check_column_names(context.source_name, normalized_cells)
    reserved_names = set(normalized_cells)
    last_suffix_by_base_name: dict[str, int] = {}
    names = []
    renamed_duplicates = []
    for column_number, cell in enumerate(normalized_cells, start=1):
        base_name = cell or f"column {column_number}"
        name = base_name
        if base_name in last_suffix_by_base_name or (not cell and base_name in reserved_names):
            while name in reserved_names:
                suffix = last_suffix_by_base_name.get(base_name, 1) + 1
                last_suffix_by_base_name[base_name] = suffix
                name = f"{base_name} ({suffix})"
            renamed_duplicates.append(name)
        last_suffix_by_base_name.setdefault(base_name, 1)
        reserved_names.add(name)
        names.append(name)
    if renamed_duplicates:
        context.notes.append(
            translate(
                "The header repeats names. Renamed to {renamed_duplicates}.",
                renamed_duplicates=format_value_list(renamed_duplicates),
            )
        )
    return names
