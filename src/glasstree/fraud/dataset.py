"""A study's encoded rows, in an order that is independent of the input's."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from glasstree.array_types import Array, IntArray
from glasstree.errors import InputError
from glasstree.formatting import format_count, format_list, format_plural
from glasstree.table.dataset import Dataset
from glasstree.table.schema import Column
from glasstree.table.table import Table
from glasstree.table.target import Target
from glasstree.training.duplicates import Duplicates, find_duplicates, hash_rows
from glasstree.training.identifiers import find_identifiers
from glasstree.training.loading import ColumnRoles, SourceTable, encode_labeled_rows, encode_times
from glasstree.translation import translate

_MAX_LISTED_CLASSES = 5
_MIN_MONOTONIC_INCREASES = 20
_FINGERPRINT_LENGTH = 16


@dataclass(frozen=True, kw_only=True)
class StudyDataset:
    """The labeled rows of a study, sorted by time, then by row hash, then by label.

    Attributes
    ----------
    rows : Dataset
        Its table has every input column except the target and ignored columns without a role.
    input_row_indices : int[row_count]
        Each row's index in the input.
    row_hashes : uint64[row_count]
        Equal for rows that differ only in the target, identifiers and ignored columns.
    identifiers : dict
        The reason why each column was detected as an identifier, by column name.
    monotonic_columns : tuple of str
        Numeric columns that never decrease in input order, and so may measure time.
    unlabeled_row_count : int
        The number of input rows that were dropped because their target is missing.
    """

    rows: Dataset
    input_row_indices: IntArray
    row_hashes: Array
    duplicates: Duplicates
    identifiers: dict[str, str]
    time_column: Column | None
    monotonic_columns: tuple[str, ...]
    unlabeled_row_count: int

    def compute_fingerprint(self) -> str:
        """Return a hash of the rows that does not depend on their input order or file format."""
        digest = hashlib.sha256(self.row_hashes.tobytes() + self.rows.target.values.tobytes())
        return digest.hexdigest()[:_FINGERPRINT_LENGTH]


def build_study_dataset(source: SourceTable, roles: ColumnRoles) -> StudyDataset:
    """Encode the labeled rows of ``source`` and sort them. The target must have exactly two classes."""
    input_names = roles.select_inputs(source.column_names, retained_names=roles.role_columns)
    rows, row_indices = encode_labeled_rows(source, roles, input_names, "classification")
    _check_binary_target(rows.target)
    table = rows.table
    time_column = None
    if roles.time is not None:
        time_column, _ = encode_times(roles.time, source.get_column(roles.time))
        inferred_column = table.schema.inputs[input_names.index(roles.time)]
        if inferred_column.kind == time_column.kind:  # It has the contract.
            time_column = inferred_column
    elif (time_index := _find_default_time_index(table, roles)) is not None:
        time_column = table.schema.inputs[time_index]
        rows = replace(rows, times=table.columns[time_index])

    reserved_names = {time_column and time_column.name, roles.amount, *roles.use, *roles.ignore}
    deduplicated_rows = replace(rows, copy_ids=find_duplicates(table, rows.target).original_rows)
    identifiers = {
        name: reason
        for name, reason in find_identifiers(deduplicated_rows).items()
        if name not in reserved_names
    }
    hashed_indices = [
        index for index, name in enumerate(input_names) if name not in {*identifiers, *roles.ignore}
    ]
    row_hashes = hash_rows([table.columns[index] for index in hashed_indices], table.row_count)
    monotonic_columns = tuple(
        input_names[index]
        for index in hashed_indices
        if input_names[index] not in reserved_names and _is_monotonic(table, index)
    )

    order = np.lexsort([rows.target.values, row_hashes, *([] if rows.times is None else [rows.times])])
    rows = rows.take(order)
    duplicates = Duplicates(None, 0, 0)
    # Times or groups would decide the split, so duplicate rows would not matter yet.
    if rows.times is None and rows.groups is None:
        feature_indices = [
            index
            for index in hashed_indices
            if table.schema.inputs[index].kind != "time" or input_names[index] in roles.use
        ]
        duplicates = find_duplicates(rows.table.select_features(feature_indices), rows.target)
    return StudyDataset(
        rows=replace(rows, copy_ids=duplicates.original_rows),
        input_row_indices=row_indices[order],
        row_hashes=row_hashes[order],
        duplicates=duplicates,
        identifiers=identifiers,
        time_column=time_column,
        monotonic_columns=monotonic_columns,
        unlabeled_row_count=source.frame.row_count - len(row_indices),
    )


def _check_binary_target(target: Target) -> None:
    class_count = len(target.classes)
    if class_count == 1:
        raise InputError(
            translate(
                "All {rows} have {name} = {label!r}, and a study needs two classes. Add rows of the "
                "other class, or check the target.",
                rows=format_plural(len(target.values), "row"),
                name=target.name,
                label=target.classes[0],
            )
        )
    if class_count > 2:
        row_counts = np.bincount(target.class_indices).tolist()
        descriptions = [
            f"{label!r} ({format_count(row_count)})"
            for label, row_count in zip(target.classes, row_counts, strict=True)
        ]
        raise InputError(
            translate(
                "The target {name!r} has {classes}, and a study needs two: {descriptions}. Merge them "
                "into a positive and a negative class, or use glasstree fit.",
                name=target.name,
                classes=format_plural(class_count, "class"),
                descriptions=format_list(descriptions, _MAX_LISTED_CLASSES),
            )
        )


def _find_default_time_index(table: Table, roles: ColumnRoles) -> int | None:
    """Return the index of the only timestamp column, if it has no missing values and no group is set."""
    time_indices = [
        index
        for index, column in enumerate(table.schema.inputs)
        if column.kind == "time" and column.name not in {*roles.ignore, *roles.use}
    ]
    if roles.group is None and len(time_indices) == 1 and np.isfinite(table.columns[time_indices[0]]).all():
        return time_indices[0]
    return None


def _is_monotonic(table: Table, feature_index: int) -> bool:
    """Return whether a feature is numeric, never decreases, and increases often enough to rule out chance."""
    values = table.columns[feature_index]
    if table.schema.feature_columns[feature_index].kind != "number" or not (values[1:] >= values[:-1]).all():
        return False
    return bool(np.count_nonzero(values[1:] > values[:-1]) >= _MIN_MONOTONIC_INCREASES)
