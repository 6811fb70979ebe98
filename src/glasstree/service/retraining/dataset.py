"""Combine the labeled decisions, and optionally the original training table, into one dataset."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import msgspec
import numpy as np

from glasstree.array_types import BoolArray, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.formatting import format_count, format_plural
from glasstree.model.alerts import (
    get_non_feature_columns,
    get_positive_class_index,
    get_time_column,
)
from glasstree.model.model import Model
from glasstree.service.monitoring.counts import DailyCounts
from glasstree.service.retraining.labels import LabeledDecision, describe_dropped_labels, iterate_labeled_days
from glasstree.stored_messages import format_message
from glasstree.table.adapters import RawColumn, TimestampColumn, adapt_column
from glasstree.table.encoding import compute_hour_of_day, encode_value
from glasstree.table.files import ReadOptions, read_file
from glasstree.table.frame_encoding import add_new_levels, apply_precision, encode_column
from glasstree.table.schema import Column, Schema
from glasstree.table.table import Table
from glasstree.training.duplicates import hash_rows

MAX_STORED_ROWS = 2_000_000  # Entire days are read, the latest first, until this many rows are reached.


@dataclass(frozen=True)
class RetrainingDataset:
    """Labeled rows, sorted by ``scored_at`` and then by ``event_times``."""

    table: Table  # The champion's features. New category levels follow the champion's levels.
    is_positive: BoolArray
    weights: FloatArray
    scored_at: FloatArray  # Unix time of the decision; -inf for a row of the original table.
    event_times: FloatArray  # The time column of the champion's study; NaN where unknown.
    amounts: FloatArray  # The amount column of the champion's study; NaN where unknown.

    @property
    def row_count(self) -> int:
        return self.table.row_count

    @property
    def is_stored(self) -> BoolArray:
        """True for a stored decision, and False for a row of the original table."""
        return np.isfinite(self.scored_at)

    def take(self, row_indices: IntArray) -> RetrainingDataset:
        return RetrainingDataset(
            table=self.table.take(row_indices),
            is_positive=self.is_positive[row_indices],
            weights=self.weights[row_indices],
            scored_at=self.scored_at[row_indices],
            event_times=self.event_times[row_indices],
            amounts=self.amounts[row_indices],
        )

    def filter_rows(self, mask: BoolArray) -> RetrainingDataset:
        return self.take(np.flatnonzero(mask))


class RawChunk(NamedTuple):
    """One day of decisions, or the original table, before category levels are encoded."""

    columns: dict[str, RawColumn]
    is_positive: BoolArray
    weights: FloatArray
    scored_at: FloatArray

    @property
    def row_count(self) -> int:
        return len(self.scored_at)


def load_retraining_dataset(
    daily_counts: DailyCounts,
    champion: Model,
    max_age_days: int | None,
    original_data_path: str | os.PathLike[str] | None,
    read_options: ReadOptions | None = None,
) -> tuple[RetrainingDataset, list[str]]:
    """Return the dataset, and messages that tell the user which rows it includes and excludes."""
    stored_chunks, messages = _read_stored_chunks(daily_counts, champion, max_age_days)
    if original_data_path is None:
        return _concatenate_chunks(champion, stored_chunks), messages
    original_chunk = read_original_table(champion, original_data_path, read_options)
    dataset = _concatenate_chunks(champion, [original_chunk, *stored_chunks])
    messages.append(
        format_message(
            "{rows} came from {original_data_path}.",
            rows=format_plural(original_chunk.row_count, "row"),
            original_data_path=original_data_path,
        )
    )
    is_duplicate = _find_duplicates_of_stored_rows(dataset)
    if duplicate_count := int(is_duplicate.sum()):
        messages.append(
            format_message(
                "{duplicate_count} of them are stored decisions too, and count once.",
                duplicate_count=format_count(duplicate_count),
            )
        )
        dataset = dataset.filter_rows(~is_duplicate)
    return dataset, messages


def read_original_table(
    champion: Model, path: str | os.PathLike[str], read_options: ReadOptions | None = None
) -> RawChunk:
    """Read the champion's columns from ``path``. Every row must have one of the champion's two classes."""
    target = Column(champion.target, "category", champion.classes)
    file = read_file(
        path, read_options, schema=champion.schema, known=[target, *get_non_feature_columns(champion)]
    )
    class_indices = encode_column(target, adapt_column(file.frame[target.name]))
    invalid_rows = np.flatnonzero(np.isnan(class_indices))
    if len(invalid_rows):
        raise InputError(
            f"{file.place(invalid_rows[0])} has neither {champion.classes[0]!r} nor {champion.classes[1]!r} "
            f"in {target.name!r}; rows affected: {format_count(len(invalid_rows))}. "
            "Label them, or remove them."
        )
    row_count = len(class_indices)
    return RawChunk(
        columns={column.name: adapt_column(file.frame[column.name]) for column in _list_columns(champion)},
        is_positive=class_indices == get_positive_class_index(champion),
        weights=np.ones(row_count),
        scored_at=np.full(row_count, -np.inf),
    )


def _read_stored_chunks(
    daily_counts: DailyCounts, champion: Model, max_age_days: int | None
) -> tuple[list[RawChunk], list[str]]:
    """Return a chunk for each day, the earliest first, and the messages about them."""
    chunks = [_decode_decisions(champion, [])]  # So that an empty store has a chunk to concatenate.
    decision_count = 0
    usable_count = 0
    incomplete_count = 0
    dropped_with_day_count = 0
    dropped_alert_count = 0
    for day in iterate_labeled_days(daily_counts, max_age_days):
        chunk = _decode_decisions(champion, day.labeled_decisions)
        chunks.append(chunk)
        decision_count += day.decision_count
        usable_count += chunk.row_count
        incomplete_count += len(day.labeled_decisions) - chunk.row_count
        dropped_with_day_count += day.dropped_with_day_count
        dropped_alert_count += day.dropped_alert_count
        if usable_count >= MAX_STORED_ROWS:
            break

    messages = [
        format_message(
            "{usable_count} of {decisions} had a usable label.",
            usable_count=format_count(usable_count),
            decisions=format_plural(decision_count, "stored decision"),
        ),
        *describe_dropped_labels(dropped_with_day_count, dropped_alert_count),
    ]
    if label_delay_days := daily_counts.settings.label_delay_days:
        messages.append(
            format_message(
                "Because outcome_days is set, decisions over {days} old that have no label count as "
                "negative.",
                days=format_plural(label_delay_days, "day"),
            )
        )
    if incomplete_count:
        messages.append(
            format_message(
                "Left out {decisions} without all of the columns that the champion requires.",
                decisions=format_plural(incomplete_count, "decision"),
            )
        )
    if usable_count >= MAX_STORED_ROWS:
        messages.append(
            format_message(
                "Earlier days were not read: the limit is {rows}.", rows=format_plural(MAX_STORED_ROWS, "row")
            )
        )
    return chunks[::-1], messages


def _list_columns(champion: Model) -> list[Column]:
    """Return the columns that retraining reads: the required inputs, and the study's time and amount."""
    return [*champion.schema.required_inputs, *get_non_feature_columns(champion)]


def _decode_decisions(champion: Model, labeled_decisions: Sequence[LabeledDecision]) -> RawChunk:
    """Decode the stored features, and skip each decision that lacks a column that ``champion`` requires."""
    required_names = {column.name for column in champion.schema.required_inputs}
    complete_decisions = []
    records = []
    for decision in labeled_decisions:
        record = msgspec.json.decode(decision.features_json)
        if record.keys() >= required_names:
            complete_decisions.append(decision)
            records.append(record)
    return RawChunk(
        columns={
            column.name: _build_raw_column(column, [record.get(column.name) for record in records])
            for column in _list_columns(champion)
        },
        is_positive=np.array([decision.is_positive for decision in complete_decisions], np.bool_),
        weights=np.array([decision.weight for decision in complete_decisions], np.float64),
        scored_at=np.array([decision.created_at for decision in complete_decisions], np.float64),
    )


def _build_raw_column(column: Column, json_values: list[object]) -> RawColumn:
    if column.is_categorical:
        if column.has_only_text_levels:  # Any other type is invalid, and must not block retraining.
            json_values = [value if isinstance(value, str) else None for value in json_values]
        return adapt_column(np.array(json_values, object))
    if column.kind == "number" and column.format.decimal_separator != ",":
        with suppress(ValueError, OverflowError):  # The fast path, for when every value is valid.
            return np.array(json_values, np.float64)
    values = np.array([_encode_or_missing(column, value) for value in json_values], np.float64)
    return TimestampColumn(values, column.time_zone) if column.kind == "time" else values


def _encode_or_missing(column: Column, json_value: object) -> float:
    """Return the encoded value, or NaN if it is invalid.

    A value was validated at scoring time only if the model of that time used its column. An invalid value in
    another column must not block retraining.
    """
    try:
        return encode_value(column, json_value, "")
    except InputError:
        return np.nan


def _concatenate_chunks(champion: Model, chunks: Sequence[RawChunk]) -> RetrainingDataset:
    """Encode ``chunks`` under one schema, and sort their rows by time."""

    def concatenate_column(column: Column) -> FloatArray:
        encoded_chunks = (encode_column(column, chunk.columns[column.name]) for chunk in chunks)
        return np.concatenate([apply_precision(column, values) for values in encoded_chunks])

    required_names = {column.name for column in champion.schema.required_inputs}
    inputs = tuple(
        reduce(add_new_levels, (chunk.columns[column.name] for chunk in chunks), column)
        if column.is_categorical and column.name in required_names
        else column
        for column in champion.schema.inputs
    )
    feature_values = []
    for feature in champion.schema.features:
        values = concatenate_column(inputs[feature.input_index])
        feature_values.append(compute_hour_of_day(values) if feature.is_hour_of_day else values)

    row_count = sum(chunk.row_count for chunk in chunks)
    time_column = get_time_column(champion)
    amount_name = champion.metadata.amount_column
    missing_values = np.full(row_count, np.nan)
    dataset = RetrainingDataset(
        table=Table(Schema(inputs, champion.schema.features), row_count, feature_values),
        is_positive=np.concatenate([chunk.is_positive for chunk in chunks]),
        weights=np.concatenate([chunk.weights for chunk in chunks]),
        scored_at=np.concatenate([chunk.scored_at for chunk in chunks]),
        event_times=concatenate_column(time_column) if time_column else missing_values,
        amounts=concatenate_column(Column(amount_name)) if amount_name else missing_values,
    )
    return dataset.take(np.lexsort((dataset.event_times, dataset.scored_at)))


def _find_duplicates_of_stored_rows(dataset: RetrainingDataset) -> BoolArray:
    """Mark the original rows that have the event time and feature values of a stored decision.

    If both copies were kept, tuning would validate on rows that it had trained on.
    """
    row_hashes = hash_rows([dataset.event_times, *dataset.table.columns], dataset.row_count)
    matches_stored_row = np.isin(row_hashes, row_hashes[dataset.is_stored])
    return np.asarray(~dataset.is_stored & ~np.isnan(dataset.event_times) & matches_stored_row)
