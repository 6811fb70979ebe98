"""Apply column roles to a file or a frame: the target, weights, groups, times and input columns."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from glasstree.array_types import Array, BoolArray, FloatArray, IntArray
from glasstree.errors import InputError, format_value_list
from glasstree.formatting import format_count, format_list, format_plural
from glasstree.table.adapters import (
    FactorizedColumn,
    FrameAdapter,
    RawColumn,
    TableLike,
    TimestampColumn,
    adapt_frame,
)
from glasstree.table.column_format import ColumnFormat
from glasstree.table.dataset import Dataset
from glasstree.table.encoding import is_missing
from glasstree.table.files import ReadOptions, TableFile, read_file
from glasstree.table.files.labeled_file import check_class_labels
from glasstree.table.files.normalization import resolve_names
from glasstree.table.frame_encoding import (
    encode_column,
    factorize_numbers,
    find_levels,
    replace_missing_codes,
)
from glasstree.table.inference import infer_table
from glasstree.table.ordering import OrderedFeatures
from glasstree.table.schema import Column
from glasstree.table.target import (
    MAX_MAGNITUDE,
    MAX_NUMERIC_CLASSES,
    Target,
    Task,
    encode_class_target,
    encode_regression_target,
    infer_task,
)
from glasstree.table.text_conversion import convert_text
from glasstree.table.time_zones import ANY_TIME_ZONE
from glasstree.translation import translate

type DataSource = TableLike | str | os.PathLike[str]

_MAX_LISTED_ROWS = 5


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """Column names, by role. ``use`` keeps columns that would be dropped; ``categories`` forces a type."""

    target: str
    weights: str | None = None
    group: str | None = None
    time: str | None = None
    amount: str | None = None
    ignore: Sequence[str] = ()
    use: Sequence[str] = ()
    categories: Sequence[str] = ()
    ordered: OrderedFeatures = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.group is not None and self.time is not None:
            raise InputError(
                translate("Rows are held out by --group or by --time, not both. Omit one of them.")
            )

    @property
    def categorical_columns(self) -> list[str]:
        """The columns that are categorical whatever their values."""
        return [*self.categories, *(name for name, levels in self.ordered.items() if levels is not False)]

    @property
    def role_columns(self) -> list[str]:
        return [
            name
            for name in (self.target, self.weights, self.group, self.time, self.amount)
            if name is not None
        ]

    def resolve_names(self, column_names: Sequence[str]) -> ColumnRoles:
        """Return these roles with each name as the table spells it. Reject unknown and conflicting names."""
        if duplicate_names := [name for name, count in Counter(column_names).items() if count > 1]:
            raise InputError(
                translate(
                    "Several columns are named {duplicate_names}. Give each a unique name.",
                    duplicate_names=format_value_list(duplicate_names),
                )
            )

        def resolve_all(names: Sequence[str]) -> list[str]:
            return list(resolve_names(list(names), list(column_names), "column"))

        def resolve_optional(name: str | None) -> str | None:
            return None if name is None else resolve_all([name])[0]

        roles = ColumnRoles(
            target=resolve_all([self.target])[0],
            weights=resolve_optional(self.weights),
            group=resolve_optional(self.group),
            time=resolve_optional(self.time),
            amount=resolve_optional(self.amount),
            ignore=resolve_all(self.ignore),
            use=resolve_all(self.use),
            categories=resolve_all(self.categories),
            ordered=dict(zip(resolve_all(list(self.ordered)), self.ordered.values(), strict=True)),
        )
        if roles.weights == roles.target:
            raise InputError(
                translate(
                    "Column {target!r} cannot be both the target and the weights. Choose another column.",
                    target=roles.target,
                )
            )
        for name, count in Counter(roles.role_columns).items():
            if count > 1:
                raise InputError(
                    translate(
                        "Column {name!r} is given two roles. Name a different column for each.", name=name
                    )
                )
        if conflicting_names := set(roles.use) & {*roles.ignore, roles.target, roles.weights}:
            raise InputError(
                translate(
                    "--use {conflicting_names!r}: that column is ignored, or is the target or the weights. "
                    "Remove one of the two options.",
                    conflicting_names=min(conflicting_names),
                )
            )
        return roles

    def select_orders(self, input_names: Collection[str]) -> OrderedFeatures:
        """Return ``ordered``, after checking that it names only inputs."""
        for name in self.ordered.keys() - set(input_names):
            raise InputError(
                translate(
                    "Column {name!r} is not an input, so it cannot be given an order. Omit it.", name=name
                )
            )
        return self.ordered

    def select_inputs(
        self, column_names: Sequence[str], retained_names: Collection[str | None] = ()
    ) -> list[str]:
        """Return the input columns. The group and time columns are inputs only if ``use`` names them.

        ``retained_names`` are inputs even if they are ignored, or are the group or time column.
        """
        excluded_names = {self.group, self.time, *self.ignore}.difference(self.use, retained_names)
        input_names = [
            name
            for name in column_names
            if name not in {self.target, self.weights} and name not in excluded_names
        ]
        if not set(input_names).difference(self.ignore):
            raise InputError(
                translate(
                    "No column is left to predict {target!r} from. Ignore fewer columns, or see --separator.",
                    target=self.target,
                )
            )
        return input_names


@dataclass(frozen=True)
class SourceTable:
    """A table with named columns, and the file that it was read from, if any.

    ``formats`` and ``notes`` say how the columns were converted. A frame's are converted on first access.
    """

    frame: FrameAdapter
    column_names: list[str]
    file: TableFile | None = None
    formats: dict[str, ColumnFormat] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def get_column(self, name: str) -> RawColumn:
        if self.file and ((dtype := self.file.frame[name].dtype).is_nested() or dtype == pl.Binary):
            raise InputError(
                translate(
                    "Column {name!r} holds {dtype}, which a tree cannot split on. Ignore it.",
                    name=name,
                    dtype=dtype,
                )
            )
        return self.frame.get_column(self.column_names.index(name))

    def format_rows(self, row_indices: IntArray) -> str:
        if self.file:
            return self.file.format_rows(row_indices.tolist())
        return translate(
            "rows {numbers} (counted from 0)",
            numbers=format_list(list(map(str, row_indices.tolist())), _MAX_LISTED_ROWS),
        )

    def check_values(self, name: str, values: Array, is_invalid: BoolArray, hint: str) -> None:
        """Raise an ``InputError`` that names the column's first invalid row, and ends in ``hint``."""
        invalid_rows = np.flatnonzero(is_invalid)
        if len(invalid_rows):
            row = int(invalid_rows[0])
            problem = (
                translate("is empty")
                if np.isnan(values[row])
                else translate("holds {value!r}", value=values[row].item())
            )
            location = self.file.place(row) if self.file else translate("row {row} (counted from 0)", row=row)
            count_suffix = (
                translate("; rows affected: {count}", count=format_count(len(invalid_rows)))
                if len(invalid_rows) > 1
                else ""
            )
            raise InputError(
                translate(
                    "Column {name!r} {problem} at {location}{count_suffix}. {hint}",
                    name=name,
                    problem=problem,
                    location=location,
                    count_suffix=count_suffix,
                    hint=hint,
                )
            )


class LabeledRows(NamedTuple):
    dataset: Dataset
    row_indices: IntArray  # Each row's index in the source, which may also have rows without a target.


def read_source(
    data: DataSource, roles: ColumnRoles, read_options: ReadOptions, task: Task | None = None
) -> tuple[SourceTable, ColumnRoles]:
    """Read ``data`` if it is a path. Return its table, and ``roles`` with the table's own column names."""
    numeric_columns = [
        name for name in (roles.weights, roles.target if task == "regression" else None) if name
    ]
    read_options = replace(
        read_options, categories=roles.categorical_columns, numbers=(*read_options.numbers, *numeric_columns)
    )
    if not isinstance(data, str | os.PathLike):
        frame = adapt_frame(data)
        if frame.names is None:
            raise InputError(
                translate("Columns are found by name. Pass a data frame, a dict of columns or a path.")
            )
        roles = roles.resolve_names(frame.names)
        return _convert_frame(frame, frame.names, read_options), roles
    # An ignored column is not parsed, so that invalid values in it raise no error.
    unparsed_columns = [name for name in roles.ignore if name not in roles.role_columns]
    file = read_file(Path(data), read_options, unparsed_columns=unparsed_columns)
    roles = replace(roles, weights=roles.weights or file.weight_column).resolve_names(file.frame.columns)
    check_class_labels(file, roles.target)
    file = replace(file, frame=file.frame.rechunk())  # NumPy can then share the numeric columns' memory.
    return SourceTable(
        adapt_frame(file.frame), file.frame.columns, file, file.formats, list(file.notes)
    ), roles


def build_column_formats(column_names: Sequence[str], options: ReadOptions) -> dict[str, ColumnFormat]:
    """Return the format that ``options`` give each column of a frame."""
    codes = options.get_missing_codes()
    codes_by_name = dict(zip(resolve_names(list(codes), column_names, "column"), codes.values(), strict=True))
    return {
        name: replace(options.build_column_format(), missing_codes=codes_by_name.get(name, ()))
        for name in column_names
    }


def _convert_frame(frame: FrameAdapter, names: list[str], options: ReadOptions) -> SourceTable:
    """Read the strings of ``frame`` as a CSV file's cells, and apply missing-value codes to all columns."""
    formats = build_column_formats(names, options)
    notes: list[str] = []
    numeric_names = resolve_names(options.numbers, names, "column")
    categorical_names = resolve_names(options.categories, names, "column")

    @cache
    def convert_column(index: int) -> RawColumn:
        name = names[index]
        raw_column = frame.get_column(index)
        is_numeric = name in numeric_names
        if not (isinstance(raw_column, FactorizedColumn) and raw_column.is_text):
            column = Column(name, format=formats[name])
            return (
                encode_column(column, raw_column) if is_numeric else replace_missing_codes(column, raw_column)
            )
        column_options = replace(
            options,
            column_missing={name: formats[name].missing_codes},
            numbers=[name] if is_numeric else (),
            categories=[name] if name in categorical_names else (),
        )
        converted = convert_text(name, raw_column, options=column_options)
        formats[name] = converted.format
        notes.extend(converted.notes)
        return converted.raw_column

    return SourceTable(frame._replace(get_column=convert_column, matrix=None), names, None, formats, notes)


def encode_labeled_rows(
    source: SourceTable, roles: ColumnRoles, input_names: list[str], task: Task | None
) -> LabeledRows:
    """Encode the rows that have a target. ``task`` is inferred if it is None."""
    raw_target = source.get_column(roles.target)
    has_target = ~_find_missing_values(raw_target)
    row_indices = np.flatnonzero(has_target)
    if not len(row_indices):
        raise InputError(
            translate(
                "No row has a value in the target {target!r}. Check that it is the right column.",
                target=roles.target,
            )
        )
    selection = slice(None) if has_target.all() else row_indices

    def encode_numbers(name: str) -> FloatArray:
        return np.array(encode_column(Column(name), source.get_column(name)), np.float64)

    weights = groups = times = amounts = None
    if roles.weights is not None:
        weights = encode_numbers(roles.weights)
        is_invalid = ~((weights >= 0) & (weights <= MAX_MAGNITUDE)) & has_target
        source.check_values(
            roles.weights, weights, is_invalid, translate("Give every row a finite weight of at least 0.")
        )
    if roles.group is not None:
        groups = encode_groups(source.get_column(roles.group))
        source.check_values(
            roles.group, groups, np.isnan(groups) & has_target, translate("Give every row a group.")
        )
    if roles.time is not None:
        times = encode_times(roles.time, source.get_column(roles.time))[1]
        source.check_values(
            roles.time, times, ~np.isfinite(times) & has_target, translate("Give every row a time.")
        )
    if roles.amount is not None:
        amounts = encode_numbers(roles.amount)

    frame = FrameAdapter(
        input_names, source.frame.row_count, len(input_names), lambda i: source.get_column(input_names[i])
    )
    categorical_names = [name for name in roles.categories if name in input_names]
    table = infer_table(frame, categorical_names, roles.select_orders(input_names), source.formats)
    dataset = Dataset(
        table=table if has_target.all() else table.take(row_indices),
        target=replace(
            _encode_target(source, roles.target, raw_target, row_indices, task), name=roles.target
        ),
        weights=None if weights is None else weights[selection],
        groups=None if groups is None else groups[selection],
        times=None if times is None else times[selection],
        amounts=None if amounts is None else amounts[selection],
    )
    return LabeledRows(dataset, row_indices)


def describe_unlabeled_rows(source: SourceTable, row_indices: IntArray) -> list[str]:
    """Return a message about the rows of ``source`` that are not in ``row_indices``, if there are any."""
    if len(row_indices) == source.frame.row_count:
        return []
    unlabeled_rows = np.setdiff1d(np.arange(source.frame.row_count), row_indices)
    return [
        translate(
            "Left out {rows} without a target: {unlabeled_rows}.",
            rows=format_plural(len(unlabeled_rows), "row"),
            unlabeled_rows=source.format_rows(unlabeled_rows),
        )
    ]


def encode_groups(raw_column: RawColumn) -> Array:
    """Return a number per row that is equal within a group and does not depend on the row order."""
    if isinstance(raw_column, TimestampColumn):
        return raw_column.seconds
    if isinstance(raw_column, FactorizedColumn):
        return encode_column(Column("group", "category", find_levels("group", raw_column)), raw_column)
    return raw_column


def encode_times(name: str, raw_column: RawColumn) -> tuple[Column, Array]:
    """Return the time column's definition, and its values as seconds or as the numbers that it holds."""
    is_timestamp = isinstance(raw_column, TimestampColumn)
    if isinstance(raw_column, FactorizedColumn) and raw_column.values:
        try:  # Text may be timestamps or numbers. One value decides for the entire column.
            float(raw_column.values[len(raw_column.values) // 2])
        except TypeError, ValueError:
            is_timestamp = True
    column = Column(name, "time", time_zone=ANY_TIME_ZONE) if is_timestamp else Column(name)
    try:
        return column, encode_column(column, raw_column)
    except InputError as error:
        raise InputError(
            translate("Splitting by {name!r} requires dates or numbers. {error}", name=name, error=error)
        ) from None


def _find_missing_values(raw_column: RawColumn) -> BoolArray:
    if isinstance(raw_column, FactorizedColumn):
        return np.array([*map(is_missing, raw_column.values), True])[raw_column.codes]  # Code -1 is missing.
    return np.isnan(raw_column.seconds if isinstance(raw_column, TimestampColumn) else raw_column)


def _encode_target(
    source: SourceTable, name: str, raw_column: RawColumn, row_indices: IntArray, task: Task | None
) -> Target:
    if isinstance(raw_column, TimestampColumn):
        raise InputError(
            translate(
                "The target {name!r} holds dates. Choose another column, or convert it to a number of days.",
                name=name,
            )
        )
    row_count = len(row_indices)
    if isinstance(raw_column, FactorizedColumn):
        factorized = raw_column._replace(codes=raw_column.codes[row_indices])
        if task is None and factorized.needs_type_inference:
            task = infer_task([value for value in factorized.values if not is_missing(value)], row_count)
        return (encode_regression_target if task == "regression" else encode_class_target)(
            factorized, row_count
        )

    source.check_values(
        name,
        raw_column,
        np.abs(raw_column) > np.float64(MAX_MAGNITUDE),
        translate("Correct it, or leave it empty."),
    )
    values = raw_column[row_indices]
    if (task or infer_task(np.unique(values)[: MAX_NUMERIC_CLASSES + 1].tolist(), row_count)) == "regression":
        return encode_regression_target(values, row_count)
    labels = factorize_numbers(values)
    if any(isinstance(label, float) for label in labels.values):  # Fractional labels are kept as text.
        labels = labels._replace(values=[repr(float(label)) for label in labels.values])
    return encode_class_target(labels, row_count)
