"""Removal of rows that are not data: repeated headers, subtotals, footers and empty rows.

A label alone never identifies a total, because a product may be called Total. The row's numbers must
confirm it.
"""

import math
import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
import polars as pl

from glasstree.errors import format_value_list
from glasstree.table.category_matching import normalize_case
from glasstree.table.files.header import Header, is_empty_row
from glasstree.table.files.normalization import PADDING_CHARACTERS
from glasstree.table.files.numbers import DECIMAL_SEPARATORS, parse_numbers
from glasstree.table.files.options import format_option_hint
from glasstree.table.files.raw_table import RawTable

_MAX_FOOTER_ROWS = 10
_MIN_ROWS_ABOVE_TOTAL = 2
_MIN_ROWS_ABOVE_UNLABELED_TOTAL = 5
_SAMPLE_ROW_COUNT = 100
_MAX_EXAMPLE_LENGTH = 40
_SUM_RELATIVE_TOLERANCE = 1e-3  # The file may show each term of a sum rounded.
_MEAN_RELATIVE_TOLERANCE = 1e-2  # A mean is often shown with only three digits.

_LETTER_PATTERN = re.compile(r"[^\W\d]")
_FOOTER_LABEL_PATTERN = re.compile(
    r"((grand )?totals?|sum|summe|gesamt|totale|totaal|合计|总计|合計|總計|итого"
    r"|(?P<mean>average|mean|平均值?)) ?:?"
)
_TOTAL_WORD_PATTERN = "(?:sub-? ?)?totals?|summe|ergebnis|итого?|小计|小計|合计|合計|总计|總計|汇总|集計"
# A cell that starts or ends with such a word, as in "North Total".
_TOTAL_LABEL_PATTERN = rf"(?i)^\W*(?:{_TOTAL_WORD_PATTERN})\b|(?:{_TOTAL_WORD_PATTERN})\W*$"
# These match every such cell, and are much faster because each is anchored at one end.
_TOTAL_LABEL_PREFILTERS = (rf"(?i)^\W*(?:{_TOTAL_WORD_PATTERN})", rf"(?i)(?:{_TOTAL_WORD_PATTERN})\W*$")
_EXPLICIT_SUBTOTAL_PATTERN = r"(?i)sub-? ?total|sous-total|zwischensumme|小计|小計"


def drop_non_data_rows(
    table: RawTable, header: Header, *, is_first_batch: bool = True, is_last_batch: bool = True
) -> None:
    """Drop the rows of ``table`` that are not data, and its unnamed empty columns, in place.

    Every dropped row is reported in a warning, except for empty rows at the end of the file. If ``last_row``
    is set, no row is treated as a total or a footnote.
    """
    options = table.options
    detect_totals = options.last_row is None
    text_columns = _find_text_columns(table)
    table.find_distinct_values(*text_columns)
    if not is_empty_row(header.cells) and (is_header := _find_matching_rows(table, header.cells)).any():
        _drop_rows(table, is_header, "the repeated header at {}")
        text_columns = _find_text_columns(table)
    if detect_totals:
        _drop_subtotals(table, text_columns, is_first_batch)

    is_empty = _find_matching_rows(table, [""] * table.frame.width)
    if is_last_batch:
        row_count = _count_rows_to_last_value(is_empty)
        if detect_totals and (
            footer_indices := _find_footer_rows(table, is_empty.head(row_count), is_first_batch)
        ):
            row_numbers = table.row_numbers.gather(footer_indices)
            table.context.notes.append(
                f"Skipped {table.context.format_row_numbers(row_numbers)} as totals or footnotes. "
                f"If that is data, use {format_option_hint('last_row', row_numbers[-1])}."
            )
            row_count = _count_rows_to_last_value(is_empty.head(footer_indices[0]))
        if row_count < table.frame.height:
            table.drop_rows(pl.int_range(table.frame.height, eager=True) >= row_count)
        is_empty = is_empty.head(row_count)
    if is_empty.any() and not options.keep_empty_rows:
        hint = f"To read such rows as missing values, use {format_option_hint('keep_empty_rows', True)}."
        _drop_rows(table, is_empty, "empty {}", hint)

    # Only the complete table can show that a column is empty.
    if is_first_batch and is_last_batch and options.header_row != 0:
        _drop_unnamed_empty_columns(table, header)


def _find_text_columns(table: RawTable) -> list[pl.Series]:
    """Return the String columns that have letters in their first rows, and the first column if it is one."""
    frame = table.frame

    def has_letters(name: str, first_cell: str | None) -> bool:
        if first_cell and _LETTER_PATTERN.search(first_cell):
            return True
        text = "".join(filter(None, frame[name].slice(0, _SAMPLE_ROW_COUNT).to_list()))
        return _LETTER_PATTERN.search(text.strip("0123456789+-.,:/ ")) is not None  # Stripping is faster.

    columns = zip(frame.columns, frame.dtypes, frame.row(0) if frame.height else (), strict=False)
    return [
        frame[name]
        for index, (name, dtype, first_cell) in enumerate(columns)
        if dtype == pl.String and (index == 0 or has_letters(name, first_cell))
    ]


# Repeated headers, empty rows and empty columns


def _drop_rows(table: RawTable, mask: pl.Series, description: str, hint: str = "") -> None:
    """Drop the rows in ``mask``, with a warning. Their numbers replace ``{}`` in ``description``."""
    rows = table.context.format_row_numbers(table.row_numbers.filter(mask))
    table.context.notes.append(f"Skipped {description.format(rows)}. {hint}".strip())
    table.drop_rows(mask)


def _drop_unnamed_empty_columns(table: RawTable, header: Header) -> None:
    names = [name for name, cell in zip(header.names, header.cells, strict=True) if is_empty_row([cell])]
    if empty_names := [name for name in names if _match_cells(table.frame[name].cast(pl.String), "").all()]:
        table.frame = table.frame.drop(pl.selectors.by_name(empty_names))
    if kept_names := format_value_list(name for name in names if name not in empty_names):
        table.context.notes.append(f"Columns without a name in the header are called {kept_names}.")


def _find_matching_rows(table: RawTable, expected_cells: Sequence[str]) -> pl.Series:
    """Return a mask of the rows that equal ``expected_cells``, apart from case and padding.

    The first column or two exclude nearly all rows, and the others are compared only in the remaining ones.
    """
    frame = table.frame
    is_match = pl.Series(np.ones(frame.height, bool))
    text_by_name = {}
    # Numeric columns are the fastest to compare, because only their nulls can equal any text.
    for name, dtype, cell in zip(frame.columns, frame.dtypes, expected_cells, strict=True):
        text = cell.strip(PADDING_CHARACTERS)
        if not dtype.is_numeric():
            text_by_name[name] = text
        elif text or not frame[name].has_nulls() or not (is_match := is_match & frame[name].is_null()).any():
            return pl.Series(np.zeros(frame.height, bool))

    for name, text in islice(text_by_name.items(), 1):
        values = table.distinct_values.get(name)
        if (
            values is not None
            and (text or not frame[name].has_nulls())
            and not _match_cells(values, text).any()
        ):
            return pl.Series(np.zeros(frame.height, bool))

    row_indices = np.flatnonzero(is_match.to_numpy())
    for name, text in text_by_name.items():
        if not len(row_indices):
            break
        cells = frame[name] if len(row_indices) == frame.height else frame[name].gather(row_indices)
        row_indices = row_indices[_match_cells(cells, text).to_numpy()]
    return pl.Series(np.bincount(row_indices, minlength=len(is_match)) > 0)


def _match_cells(cells: pl.Series, text: str) -> pl.Series:
    """Return a mask of the String ``cells`` that equal ``text``, apart from case and padding."""
    strings = pl.first().str.strip_chars(PADDING_CHARACTERS)
    if text:  # Lowercasing is slow, and never shortens a string.
        strings = pl.when(strings.str.len_chars() <= len(text.lower())).then(strings).str.to_lowercase()
    return cells.to_frame().lazy().select((strings == text.lower()).fill_null(not text)).collect().to_series()


def _count_rows_to_last_value(is_empty: pl.Series) -> int:
    """Return the number of rows up to and including the last non-empty one."""
    return len(np.trim_zeros(~is_empty.to_numpy(), "b")) if is_empty.any() else len(is_empty)


# Totals and footnotes at the end of the table


def _find_footer_rows(table: RawTable, is_empty: pl.Series, is_complete: bool) -> list[int]:
    """Return the ascending indices of the totals and footnotes that end the table.

    ``is_complete`` is false if earlier batches hold some of the rows, so that sums cannot be checked.
    """
    frame = table.frame
    candidate_indices = np.flatnonzero(~is_empty.to_numpy())[-_MAX_FOOTER_ROWS:].tolist()
    footer_indices: list[int] = []
    for row_index in reversed(candidate_indices):
        texts = ("" if cell is None else str(cell).strip() for cell in frame.row(row_index))
        text_by_index = {index: text for index, text in enumerate(texts) if text}
        first_index = candidate_indices[0]
        follows_empty_row = row_index > first_index and is_empty[first_index:row_index].any()
        is_footnote = follows_empty_row and _is_footnote(frame, row_index, text_by_index)
        if not (is_footnote or _is_total(table, row_index, text_by_index, is_complete)):
            break
        footer_indices.insert(0, row_index)
    return footer_indices


def _is_footnote(frame: pl.DataFrame, row_index: int, text_by_index: dict[int, str]) -> bool:
    """Return whether the row fills only one of three or more columns, with words that are new there."""
    if frame.width <= 2 or len(text_by_index) != 1:
        return False
    [(column_index, text)] = text_by_index.items()
    return any(map(str.isalpha, text)) and _is_first_occurrence(frame.to_series(column_index), row_index)


def _is_total(table: RawTable, row_index: int, text_by_index: dict[int, str], is_complete: bool) -> bool:
    """Return whether the row summarizes those above it. ``text_by_index`` has its non-empty cells."""
    if not text_by_index or row_index < _MIN_ROWS_ABOVE_TOTAL:
        return False
    frame = table.frame
    number_indices = [index for index, text in text_by_index.items() if any(map(str.isdigit, text))]
    numeric_columns = (frame.to_series(index).head(row_index + 1) for index in number_indices)
    label_index = min(text_by_index)
    label_column = frame.to_series(label_index)
    label_match = _FOOTER_LABEL_PATTERN.fullmatch(normalize_case(text_by_index[label_index]))
    if not (label_match and _is_first_occurrence(label_column, row_index)):
        return (
            1 < len(number_indices) == len(text_by_index) < frame.width
            and row_index >= _MIN_ROWS_ABOVE_UNLABELED_TOTAL
            and all(map(_ends_with_summary, numeric_columns))
        )
    if label_column.head(row_index).str.contains(r"^[\d\s./-]*$").all():
        return True
    # The label is the row's only word, and the row leaves a cell empty that most other rows fill.
    has_summary_layout = len(number_indices) == len(text_by_index) - 1 and any(
        index not in text_by_index
        and (table.get_missing_token(column.name) or column.head(row_index).count() > row_index / 2)
        for index, column in enumerate(frame)
    )
    if label_match["mean"]:
        # "Average" is a common category, and one small integer may be the mean by chance.
        is_total = len(number_indices) + has_summary_layout > 1 and all(
            _ends_with_summary(column, is_mean=True) for column in numeric_columns
        )
    else:
        is_uncheckable = not (is_complete and number_indices)
        is_total = (has_summary_layout and is_uncheckable) or any(map(_ends_with_summary, numeric_columns))
    if has_summary_layout and not is_total:
        _warn_total_label_kept(label_column.name, text_by_index[label_index], table)
    return is_total


def _is_first_occurrence(column: pl.Series, row_index: int) -> bool:
    """Return whether ``column`` is a String column in which no earlier row has this row's value."""
    return column.dtype == pl.String and column[row_index] not in column.head(row_index)


def _ends_with_summary(column: pl.Series, *, is_mean: bool = False) -> bool:
    """Return whether the last value is nonzero and the sum or mean of several nonzero values above it."""
    tolerance = _MEAN_RELATIVE_TOLERANCE if is_mean else _SUM_RELATIVE_TOLERANCE
    for decimal_separator in DECIMAL_SEPARATORS:
        numbers = parse_numbers(column, decimal_separator)
        terms = numbers.head(-1).fill_nan(None)
        if numbers[-1] and (terms != 0).sum() > 1:
            summary = float(terms.sum()) / (terms.count() if is_mean else 1)
            if math.isclose(summary, numbers[-1], rel_tol=tolerance):
                return True
    return False


# Subtotals between data rows, as a spreadsheet's outline or a pivot table writes them


def _drop_subtotals(table: RawTable, text_columns: list[pl.Series], is_first_batch: bool) -> None:
    """Drop the rows with a total label, if each holds the sum of the rows since the previous one."""
    frame = table.frame
    for label_column in table.search_columns(text_columns, *_TOTAL_LABEL_PREFILTERS):
        labeled_indices = label_column.str.contains(_TOTAL_LABEL_PATTERN).arg_true()
        # A total directly below another, or a single total in the last row, is left to the footer detection.
        follows_total = (labeled_indices.diff() == 1).fill_null(False)
        labeled_indices = labeled_indices.filter(~follows_total)
        if labeled_indices.is_empty() or labeled_indices[0] == frame.height - 1:
            continue
        if subtotal_indices := _find_subtotal_rows(frame, label_column, labeled_indices, is_first_batch):
            is_subtotal = pl.repeat(False, frame.height, eager=True).scatter(subtotal_indices, True)
            hint = f"If that is data, give the table's last row with {format_option_hint('last_row')}."
            _drop_rows(table, is_subtotal, "{} as subtotals", hint)
            return
        labels = label_column.gather(labeled_indices)
        for label in labels.filter(labels.str.contains(_EXPLICIT_SUBTOTAL_PATTERN)).head(1):
            _warn_total_label_kept(label_column.name, label, table)


def _warn_total_label_kept(column_name: str, label: str, table: RawTable) -> None:
    table.add_warning(
        column_name, "total", f"kept {label[:_MAX_EXAMPLE_LENGTH]!r} as data, as it is no total."
    )


def _find_subtotal_rows(
    frame: pl.DataFrame, label_column: pl.Series, labeled_indices: pl.Series, is_first_batch: bool
) -> list[int]:
    """Return the ``labeled_indices`` that are subtotals if any column confirms them, else an empty list."""
    labeled_rows = frame[labeled_indices]
    is_empty_cell = pl.all().cast(pl.String).fill_null("") == ""
    all_have_empty_cells = labeled_rows.select(pl.any_horizontal(is_empty_cell).all()).item()
    # A full row may equal the sum of a few others by chance, but hardly twice.
    if not (
        all_have_empty_cells
        or len(labeled_indices) > 1
        or label_column.gather(labeled_indices).str.contains(_EXPLICIT_SUBTOTAL_PATTERN).all()
    ):
        return []
    signed_indices = labeled_indices.cast(pl.Int64)
    group_sizes = signed_indices - signed_indices.shift(fill_value=-1) - 1
    if (group_sizes < _MIN_ROWS_ABOVE_TOTAL).all():
        return []

    for column in frame:
        sample = labeled_rows[column.name].head(_SAMPLE_ROW_COUNT)
        if sample.cast(pl.String).str.contains("^[^0-9]*$").any():
            continue
        for decimal_separator in DECIMAL_SEPARATORS:
            if parse_numbers(sample, decimal_separator).has_nulls():
                continue
            numbers = parse_numbers(column.head(labeled_indices[-1] + 1), decimal_separator)
            if subtotal_indices := _match_group_sums(numbers, labeled_indices, is_first_batch):
                return subtotal_indices
    return []


def _match_group_sums(numbers: pl.Series, labeled_indices: pl.Series, is_first_batch: bool) -> list[int]:
    """Return ``labeled_indices``, less a grand total, if each holds its group's sum; else an empty list."""
    numbers = numbers.fill_nan(None).fill_null(0)
    totals = numbers.gather(labeled_indices)
    cumulative_sums = numbers.cum_sum().gather(labeled_indices)
    group_sums = cumulative_sums - totals - cumulative_sums.shift(fill_value=0)
    is_sum = (group_sums - totals).abs() <= _SUM_RELATIVE_TOLERANCE * totals.abs()
    # A grand total that is separated from the last subtotal by empty rows has no group of its own.
    if len(labeled_indices) > 2 and group_sums[-1] == 0 and totals[-1] != 0:
        is_sum = is_sum.head(-1)
    # The group of a later batch's first subtotal may start in the previous batch.
    first_checked_index = 0 if is_first_batch else 1
    if (totals != 0).any() and is_sum.any() and is_sum.slice(first_checked_index).all():
        return labeled_indices.head(len(is_sum)).to_list()
    return []
