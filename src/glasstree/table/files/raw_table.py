"""The state that the reader's stages share: the parsed cells, the options and the warnings."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence, Sized
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl

from glasstree.errors import CellError, InputError, format_value_list
from glasstree.formatting import format_count, pluralize_noun
from glasstree.table.column_format import ColumnFormat, DecimalSeparator
from glasstree.table.files import limits
from glasstree.table.files.normalization import resolve_names
from glasstree.table.files.options import ReadOptions
from glasstree.translation import mark_message, translate

_MAX_LISTED_ROWS = 5
_MAX_VALUE_LENGTH = 60
_MIN_ROWS_TO_COMPARE_HASHES = 5000
_MIN_VALUES_FOR_STREAMING = 100_000

type WarningCode = Literal[
    "kind", "parsed", "order", "missing", "kept", "merged", "spaces", "unseen", "total"
]
# What a saved page says in place of each warning, whose own text may quote a cell.
_REDACTED_WARNINGS: dict[WarningCode, str] = {
    "kind": mark_message("inferred its type from values that could have another"),
    "parsed": mark_message("converted formatted text"),
    "order": mark_message("read dates in another order than in training"),
    "missing": mark_message("read some tokens as missing values"),
    "kept": mark_message("kept codes that resemble each other or a missing value"),
    "merged": mark_message("merged spellings of the same category"),
    "spaces": mark_message("normalized whitespace and accents"),
    "unseen": mark_message("has categories that the model does not know"),
    "total": mark_message("kept a row that is labelled like a total"),
}


class NumberSyntax(NamedTuple):
    """How a column was written that the CSV parser reads as numbers."""

    is_integer: bool
    missing_token: str | None = None  # Read as null, like an empty cell.
    decimal_comma_example: str | None = None  # The first cell with a comma. None for decimal points.


def count_per_part(mask: pl.Series, parts: Iterable[Sized]) -> list[int]:
    """Return the number of true values in each part of ``mask``, which spans the concatenated ``parts``.

    A Polars query costs about 0.1 ms, so a wide table's columns are concatenated and checked in one.
    """
    part_ends = np.cumsum([0, *map(len, parts)])
    counts: list[int] = np.diff(np.searchsorted(np.flatnonzero(mask.to_numpy()), part_ends)).tolist()
    return counts


@dataclass
class ReadContext:
    """The state of one read, shared by all batches of the file.

    Attributes
    ----------
    source_name : str
        The file's name in messages. For a workbook it includes the sheet.
    has_missing_codes : bool
        An option or a model sets the missing-value tokens or codes of some column.
    notes : list of str
        The warnings of the current batch. Those about rows are repeated in each batch, with its own rows.
    redacted_notes : dict
        For each note that may quote a cell, a version that does not.
    formats : dict
        What options and the values so far determined for each column, so that all batches are parsed alike.
    training_formats : dict
        The formats of a model's training data, which decide the values that this file leaves ambiguous.
    reported_warnings : dict
        The note that this read has reported for a column's name and a warning code.
    """

    source_name: str
    options: ReadOptions
    row_noun: Literal["line", "row"] = "line"
    has_missing_codes: bool = False
    notes: list[str] = field(default_factory=list)
    redacted_notes: dict[str, str] = field(default_factory=dict)
    formats: dict[str, ColumnFormat] = field(default_factory=dict)
    training_formats: dict[str, ColumnFormat] = field(default_factory=lambda: defaultdict(ColumnFormat))
    reported_warnings: dict[tuple[str, WarningCode], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._default_format = self.options.build_column_format()

    def get_format(self, column_name: str) -> ColumnFormat:
        return self.formats.get(column_name, self._default_format)

    def update_format(self, column_name: str, **changes: Any) -> None:
        column_format = self.get_format(column_name)
        if any(getattr(column_format, key) != value for key, value in changes.items()):
            self.formats[column_name] = replace(column_format, **changes)

    def add_missing_codes(self, column_name: str, codes: Iterable[str]) -> None:
        all_codes = dict.fromkeys([*self.get_format(column_name).missing_codes, *codes])
        self.update_format(column_name, missing_codes=tuple(all_codes))

    def set_training_format(self, name: str, training_format: ColumnFormat) -> None:
        """Store ``training_format``, and apply the parts of it that only an option can override."""
        self.training_formats[name] = training_format
        self.add_missing_codes(name, training_format.missing_codes)
        for key in ("missing_tokens", "match_case", "century_start"):
            if getattr(self._default_format, key) in (None, False):
                self.update_format(name, **{key: getattr(training_format, key)})

    def format_location(self, row_number: int) -> str:
        """Format a row's location: ``line 7 of loans.csv``."""
        if self.row_noun == "line":
            return translate("line {number} of {source}", number=row_number, source=self.source_name)
        return translate("row {number} of {source}", number=row_number, source=self.source_name)

    def format_row_numbers(self, row_numbers: Collection[int] | pl.Series) -> str:
        """Format the first few of ``row_numbers``: ``lines 4, 5``."""
        noun = pluralize_noun(len(row_numbers), "line" if self.row_noun == "line" else "row")
        return translate(
            "{noun} {numbers}", noun=noun, numbers=format_value_list(row_numbers, _MAX_LISTED_ROWS)
        )


@dataclass
class RawTable:
    """A file, or one batch of it, after parsing and before type conversion.

    Attributes
    ----------
    frame : polars.DataFrame
        The cells. A column is String unless the format or the CSV parser has already typed it.
    row_numbers : polars.Series
        The line or row number in the file, counted from 1, of each row of ``frame``.
    has_declared_types : bool
        The format declares column types, as all but CSV and workbooks do, so strings are kept as written.
    decimal_point_columns : frozenset of str
        Columns whose decimal separator is "." by the format's definition, such as a worksheet's floats.
    syntax_by_name : dict
        The columns that the CSV parser read as numbers.
    value_labels : dict
        For each column of codes in a SAS, SPSS or Stata file, the label of each code.
    distinct_values : dict
        The results of ``find_distinct_values`` so far, by column name.
    """

    context: ReadContext
    frame: pl.DataFrame
    row_numbers: pl.Series
    has_declared_types: bool = False
    delimiter: str | None = None  # Of a CSV file.
    decimal_point_columns: frozenset[str] = frozenset()
    syntax_by_name: dict[str, NumberSyntax] = field(default_factory=dict)
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)
    weight_column: str | None = None  # Of an ARFF file.
    detected_decimal_separators: dict[str, DecimalSeparator | None] = field(default_factory=dict)  # A cache.
    distinct_values: dict[str, pl.Series] = field(default_factory=dict)

    @classmethod
    def from_typed_frame(cls, frame: pl.DataFrame, context: ReadContext, first_row_number: int = 1) -> Self:
        """Wrap the rows of a binary format that declares its column types."""
        limits.check_shape(context.source_name, *frame.shape)
        limits.check_column_names(context.source_name, frame.columns)
        context.row_noun = "row"
        row_numbers = pl.int_range(first_row_number, first_row_number + frame.height, eager=True)
        return cls(context, frame, row_numbers, has_declared_types=True)

    @property
    def options(self) -> ReadOptions:
        return self.context.options

    def resolve_names(self, names: Sequence[str]) -> list[str]:
        return resolve_names(
            names, self.frame.columns, translate("column in {source} named", source=self.context.source_name)
        )

    def get_missing_token(self, column_name: str) -> str | None:
        """Return the token that the CSV parser has replaced by null in a column, if any."""
        syntax = self.syntax_by_name.get(column_name)
        return syntax.missing_token if syntax else None

    def drop_rows(self, mask: pl.Series) -> None:
        """Drop the rows for which ``mask`` is true."""
        if mask.any():
            for column in self.frame.filter(mask):
                if column.count():
                    self.distinct_values.pop(column.name, None)
            self.frame, self.row_numbers = self.frame.filter(~mask), self.row_numbers.filter(~mask)

    def find_distinct_values(self, *columns: pl.Series) -> list[pl.Series]:
        """Return the distinct non-null values of each of the String ``columns``, in order of appearance.

        Most checks need only these. They are unnamed and cached, and one query finds all that are not cached.
        """
        if new_columns := [column for column in columns if column.name not in self.distinct_values]:
            frame = pl.DataFrame(new_columns)
            cells = pl.all().drop_nulls() if any(map(pl.Series.has_nulls, new_columns)) else pl.all()
            if frame.height < _MIN_ROWS_TO_COMPARE_HASHES:
                values = cells.unique(maintain_order=True)
            else:  # Comparing 64-bit hashes is several times faster than comparing long strings.
                values = cells.gather(cells.hash().arg_unique())
            for lists in frame.select(values.implode()):
                self.distinct_values[lists.name] = lists[0]
        return [self.distinct_values[column.name] for column in columns]

    def search_columns(self, columns: Sequence[pl.Series], *patterns: str) -> list[pl.Series]:
        """Return those of the String ``columns`` that have a value in which one of ``patterns`` occurs."""
        if not columns:
            return []
        value_lists = self.find_distinct_values(*columns)
        is_match = pl.any_horizontal(pl.first().str.contains(pattern) for pattern in patterns)
        values = pl.concat(value_lists)
        if len(values) < _MIN_VALUES_FOR_STREAMING:
            mask = values.rechunk().to_frame().select(is_match)
        else:  # This engine divides a column among the threads.
            mask = values.to_frame().lazy().select(is_match).collect(engine="streaming")
        match_counts = count_per_part(mask.to_series(), value_lists)
        return list(compress(columns, match_counts))

    def add_warning(self, column_name: str, code: WarningCode, message: str) -> None:
        """Add a warning about a column, unless this read has already reported ``code`` for that column."""
        if (column_name, code) not in self.context.reported_warnings:
            note = translate("Column {column_name!r}: {message}", column_name=column_name, message=message)
            self.context.reported_warnings[column_name, code] = note
            self.context.notes.append(note)
            self.context.redacted_notes[note] = translate(
                "Column {column_name!r}: {redacted_warning}.",
                column_name=column_name,
                redacted_warning=translate(_REDACTED_WARNINGS[code]),
            )

    def make_cell_error(self, column: pl.Series, mask: pl.Series, problem: str, hint: str) -> InputError:
        """Return an error with the value and location of the first cell for which ``mask`` is true.

        ``problem`` is empty or a relative clause, such as "which is not a number". ``hint`` is a sentence.
        """
        indices = mask.arg_true()
        value = column[indices[0]]
        if isinstance(value, str):
            value = repr(value if len(value) <= _MAX_VALUE_LENGTH else f"{value[:_MAX_VALUE_LENGTH]}...")
        state = translate("is empty") if value is None else translate("holds {value}", value=value)
        location = self.context.format_location(self.row_numbers[indices[0]]) + (problem and f", {problem}")
        count_suffix = (
            translate(" ({count} such rows)", count=format_count(len(indices))) if len(indices) > 1 else ""
        )
        message = translate(
            "Column {name!r} {state} at {location}{count_suffix}. {hint}",
            name=column.name,
            state=state,
            location=location,
            count_suffix=count_suffix,
            hint=hint,
        )
        return CellError(message, indices[0], problem)
