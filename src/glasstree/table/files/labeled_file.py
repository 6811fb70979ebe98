"""Reading of a file with a target column."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from glasstree.array_types import FloatArray
from glasstree.errors import InputError
from glasstree.formatting import format_plural
from glasstree.table.files.options import ReadOptions, format_column_missing_hint, format_option_hint
from glasstree.table.files.reader import TableFile, read_file
from glasstree.table.schema import Column, Level, Schema
from glasstree.table.target import MAX_MAGNITUDE
from glasstree.translation import translate


@dataclass(frozen=True)
class LabeledFile:
    """The rows of a file that have a target value, with that column and the validated sample weights."""

    file: TableFile
    y: pl.Series
    weights: FloatArray | None


def read_evaluation_file(
    path: str | os.PathLike[str],
    options: ReadOptions,
    schema: Schema,
    target: str,
    classes: tuple[Level, ...],
    *,
    weights: str | None = None,
    numeric_columns: Sequence[str] = (),
) -> LabeledFile:
    """Read evaluation data with a model's ``schema`` and ``classes``, which are empty for regression.

    ``numeric_columns`` names further columns to read as numbers, such as an amount.
    """
    target_column = Column(target, "category" if classes else "number", classes)
    options = replace(options, numbers=(*options.numbers, *numeric_columns, *([weights] if weights else [])))
    file = read_file(path, options, schema=schema, known=[target_column])
    target = file.resolve_column_name(target)
    weights = file.resolve_column_name(weights) if weights else file.weight_column
    if target == weights:
        raise InputError(
            translate(
                "Column {target!r} cannot be both the target and the weights. Choose another column.",
                target=target,
            )
        )
    has_target = file.frame[target].is_not_null()
    if not has_target.any():
        raise InputError(
            translate(
                "No row has a value in the target {target!r}. Check that it is the right column.",
                target=target,
            )
        )
    if row_indices := (~has_target).arg_true().to_list():
        row_count = format_plural(len(row_indices), "row")
        note = translate(
            "Left out {row_count} without a target: {row_indices}.",
            row_count=row_count,
            row_indices=file.format_rows(row_indices),
        )
        frame, row_numbers = file.frame.filter(has_target), file.row_numbers.filter(has_target)
        file = replace(file, frame=frame, row_numbers=row_numbers, notes=(*file.notes, note))
    y = file.frame[target]
    if y.dtype.is_float():
        file.check_column_values(y, y.abs() <= MAX_MAGNITUDE, translate("Correct it, or leave it empty."))
    if not weights:
        return LabeledFile(file, y, None)
    values = file.frame[weights].cast(pl.Float64)
    is_valid = values.is_between(0, MAX_MAGNITUDE)
    file.check_column_values(values, is_valid, translate("Give every row a finite weight of at least 0."))
    return LabeledFile(file, y, values.to_numpy(writable=True))


def check_class_labels(file: TableFile, target: str) -> None:
    """Raise InputError if a word that could be a class was read as missing only by default."""
    spellings = file.formats[target].level_by_spelling
    for word in (spelling.strip() for spelling, level in spellings.items() if level is None):
        if word.lower() in ("na", "null") and file.formats[target].missing_tokens is None:
            raise InputError(
                translate(
                    "The target {target!r} holds {word!r}, which could be a class or a missing value. To "
                    "keep the class, use {keep_option}; to leave those rows out, use {omit_option}.",
                    target=target,
                    word=word,
                    keep_option=format_option_hint("missing", [""]),
                    omit_option=format_column_missing_hint(target, word),
                )
            )
