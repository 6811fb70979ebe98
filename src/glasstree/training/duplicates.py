"""Tell copies of a row from rows that are equal by chance.

A copy, from a bad join, a bootstrap sample or oversampling, is no new evidence, and must stay on the same
side of every split as its original. But where a table has few possible rows, equal rows are independent
observations, and future rows will repeat them too. Keeping those together would validate a tree only on
combinations that it has never seen.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glasstree.array_types import Array, IntArray
from glasstree.table.schema import Column
from glasstree.table.table import Table
from glasstree.table.target import Target

# The distinct rows must have this probability, if features were independent, for the table to count as having
# few possible rows. A one-hot encoded variable reaches at least 1/e.
MIN_COVERED_PROBABILITY = 1 / 3
MAX_DISCRETE_VALUES = 30  # A numeric feature with more values is a measurement, which can take any value.
MIN_ROWS_FOR_REPLICATION = (
    30  # With fewer distinct rows, their counts may share a factor by chance or design.
)
MIN_DESIGN_REPLICATES = 4  # Every possible row, this many times each, is a designed experiment.

_PRECHECK_ROW_COUNT = 1000
_SPLITMIX64_INCREMENT = 0x9E3779B97F4A7C15
_SPLITMIX64_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))  # (shift, multiplier)


class Duplicates(NamedTuple):
    original_rows: IntArray | None  # For each row, the first row that it is a copy of. None without copies.
    copy_count: int  # Rows that are copies of an earlier row.
    chance_count: int  # Other rows that equal an earlier row.


def hash_rows(
    columns: Sequence[Array] | Array, row_count: int, previous_hashes: Array | None = None
) -> Array:
    """Return a 64-bit hash of each row, continuing from the ``previous_hashes`` of earlier columns.

    It uses SplitMix64's mixing function, because Polars' row hash changes between releases.
    """
    hashes = np.zeros(row_count, np.uint64) if previous_hashes is None else previous_hashes.copy()
    for values in columns:
        canonical_values = np.add(values, 0.0, dtype=np.float64)  # Turns -0.0 into 0.0.
        canonical_values[np.isnan(canonical_values)] = np.nan
        hashes += canonical_values.view(np.uint64)
        hashes += np.uint64(_SPLITMIX64_INCREMENT)
        for shift, multiplier in _SPLITMIX64_ROUNDS:
            hashes ^= hashes >> np.uint64(shift)
            hashes *= np.uint64(multiplier)
    return hashes


def find_duplicates(table: Table, target: Target) -> Duplicates:
    """Find the rows that equal an earlier row in every feature, and decide which of them are copies.

    Equal rows are copies, unless their targets differ or the table has few possible rows. Even then, if
    every row occurs a multiple of k times, the table was replicated, and each k equal rows are one.
    """
    rows, hashes = _find_repeated_rows(table)
    if not len(rows) or not len(table.columns):
        return Duplicates(None, 0, 0)
    # Sort into runs of equal features and, within those, of equal targets. Ties keep the order of the rows.
    order = np.lexsort((target.values[rows], hashes))
    rows, hashes = rows[order], hashes[order]
    starts_group = np.append(True, hashes[1:] != hashes[:-1])
    starts_run = starts_group | np.append(True, np.diff(target.values[rows]) != 0)
    group_indices, run_indices = starts_group.cumsum() - 1, starts_run.cumsum() - 1
    run_starts = np.flatnonzero(starts_run)

    is_distinct = np.ones(table.row_count, bool)
    is_distinct[rows[~starts_group]] = False
    covered_probability = _compute_covered_probability(table, np.flatnonzero(is_distinct))
    has_mixed_targets = np.bincount(group_indices[run_starts]) > 1
    is_independent = has_mixed_targets[group_indices] | (covered_probability >= MIN_COVERED_PROBABILITY)
    replicate_count = 1
    if len(rows) == table.row_count and len(run_starts) >= MIN_ROWS_FOR_REPLICATION:
        replicate_count = int(np.gcd.reduce(np.bincount(run_indices)))
        if covered_probability > 1 - 1e-9 and replicate_count >= MIN_DESIGN_REPLICATES:
            replicate_count = 1

    # Copy j of independent row i is element i + j * (rows per replicate) of its run.
    offsets = np.arange(len(rows)) - run_starts[run_indices]
    rows_per_replicate = np.bincount(run_indices)[run_indices] // replicate_count
    original_offsets = np.where(is_independent, offsets % rows_per_replicate, 0)
    original_rows = np.arange(table.row_count)
    original_rows[rows] = rows[run_starts[run_indices] + original_offsets]
    copy_count = int(np.count_nonzero(original_offsets != offsets))
    chance_count = int(np.count_nonzero(~starts_group)) - copy_count
    return Duplicates(original_rows if copy_count else None, copy_count, chance_count)


def _find_repeated_rows(table: Table) -> tuple[IntArray, Array]:
    """Return the rows that equal another row, in ascending order, and their hashes.

    A few columns usually tell most rows apart, so later columns are hashed only for the rows still tied.
    """
    rows = np.arange(table.row_count)
    hashes = np.zeros(table.row_count, np.uint64)
    start = 0
    while start < len(table.columns) and len(rows):
        end = 4 * start + 2
        selection = slice(None) if len(rows) == table.row_count else rows
        hashes = hash_rows([values[selection] for values in table.columns[start:end]], len(rows), hashes)
        order = np.argsort(hashes)
        is_tied = np.diff(hashes[order]) == 0
        is_repeated = np.zeros(len(rows), bool)
        is_repeated[order[1:][is_tied]] = is_repeated[order[:-1][is_tied]] = True
        rows, hashes = rows[is_repeated], hashes[is_repeated]
        start = end
    return rows, hashes


def _compute_covered_probability(table: Table, distinct_rows: IntArray) -> float:
    """Return the chance that values drawn independently from the distinct rows form one of those rows."""
    probabilities = np.ones(len(distinct_rows))
    for column, values in zip(table.schema.feature_columns, table.columns, strict=True):
        if _is_measurement(column, np.unique(values[distinct_rows[:_PRECHECK_ROW_COUNT]])):
            return 0.0
        distinct_values, codes, counts = np.unique(
            values[distinct_rows], return_inverse=True, return_counts=True
        )
        probabilities *= counts[codes] / len(distinct_rows)
        # The sum can only fall.
        if _is_measurement(column, distinct_values) or probabilities.sum() < MIN_COVERED_PROBABILITY:
            return 0.0
    return float(probabilities.sum())


def _is_measurement(column: Column, distinct_values: Array) -> bool:
    return not column.is_categorical and len(distinct_values) > MAX_DISCRETE_VALUES
