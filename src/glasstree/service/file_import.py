"""Importing transactions and outcomes from table files, for ``glasstree score`` and ``glasstree outcomes``.

This module imports Polars, which the serving processes do not need, so they must not import it.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import closing

import msgspec
import polars as pl

from glasstree.errors import GlasstreeError, InputError
from glasstree.formatting import format_plural
from glasstree.model.alerts import get_non_feature_columns, get_threshold_rule, get_time_column
from glasstree.model.model import Model
from glasstree.progress import ProgressCallback
from glasstree.service.scoring.decision_writer import DecisionWriter
from glasstree.service.scoring.schemas import (
    ID_FORMAT_DESCRIPTION,
    MAX_BATCH_SIZE,
    MAX_ID_LENGTH,
    Transaction,
    TransactionId,
)
from glasstree.service.store.database import Store
from glasstree.service.store.model_registry import read_champion
from glasstree.table.files import ReadOptions, TableFile, read_file
from glasstree.table.files.reader import convert_to_records
from glasstree.table.schema import Column, Schema

# Reading with a schema disables type inference, so an id such as "007" is kept exactly as written.
_EMPTY_SCHEMA = Schema((), ())


def read_transactions(
    store: Store,
    path: str | os.PathLike[str],
    id_column: str = "id",
    read_options: ReadOptions | None = None,
) -> tuple[list[str], pl.DataFrame, tuple[str, ...]]:
    """Read and validate a file of transactions. Return their ids, their features and the reader's warnings.

    If the champion has a time column, the rows are sorted by it, because retraining uses the decisions that
    were scored last as its test set.
    """
    model = _load_champion_model(store)
    if get_threshold_rule(model) is None:
        raise InputError(
            "The store's model does not have two classes, so it raises no alerts. Use `glasstree predict`."
        )
    extra_columns = get_non_feature_columns(model)
    file = read_file(path, read_options, schema=model.schema, known=extra_columns)
    required_names = {column.name for column in (*model.schema.required_inputs, *extra_columns)}

    id_name = _resolve_id_column(file, id_column)
    # If the id is also a model input, it has been parsed. Read it again as written, to match the outcomes.
    id_file = read_file(path, read_options, schema=_EMPTY_SCHEMA) if id_name in required_names else file
    transaction_ids = _read_transaction_ids(id_file, id_file.resolve_column_name(id_name))

    for column in file.frame.select(pl.selectors.float()):
        is_valid = ~column.is_infinite().fill_null(False)
        file.check_column_values(column, is_valid, "JSON cannot represent infinity. Correct the value.")

    excluded_names = {id_name}
    if (target_name := _find_target_column(file, model)) is not None:
        excluded_names.add(target_name)  # Reviewers see the stored features, which must not reveal the label.
    features = file.frame.drop(excluded_names - required_names).fill_nan(None)

    if time_column := get_time_column(model):
        order = features.select(pl.arg_sort_by(pl.col(time_column.name), maintain_order=True)).to_series()
        transaction_ids = transaction_ids[order]
        features = features[order]
    return transaction_ids.to_list(), features, file.notes


def score_rows(
    store: Store,
    transaction_ids: Sequence[str],
    features: pl.DataFrame,
    on_progress: ProgressCallback | None = None,
) -> int:
    """Score and store each row as ``/v1/score/batch`` would, and return the number of alerts.

    Each batch is committed separately. Scoring is idempotent, so an interrupted call can be repeated.
    The decisions are marked as imported, so that an alert budget does not take them for live traffic.
    """

    async def score_batches() -> int:
        alert_count = 0
        with closing(DecisionWriter(store, is_import=True)) as writer:
            for start in range(0, len(transaction_ids), MAX_BATCH_SIZE):
                end = start + MAX_BATCH_SIZE
                transactions = _build_transactions(transaction_ids[start:end], features[start:end])
                try:
                    responses = await writer.score_and_store(transactions)
                except GlasstreeError as error:
                    raise type(error)(
                        f"Stopped after {format_plural(start, 'row')}, which are stored. {error}"
                    ) from None
                alert_count += sum(response.action == "review" for response in responses)
                if on_progress is not None:
                    on_progress((start + len(responses)) / len(transaction_ids))
        return alert_count

    return asyncio.run(score_batches())


def read_outcomes(
    store: Store,
    path: str | os.PathLike[str],
    id_column: str = "id",
    label_column: str | None = None,
    *,
    all_positive: bool = False,
    read_options: ReadOptions | None = None,
) -> tuple[dict[str, bool], tuple[str, ...]]:
    """Read a file of ids and class labels. Return whether each id is positive, and the reader's warnings.

    ``label_column`` defaults to the champion's target. With ``all_positive``, as for a list of chargebacks,
    every id is positive and no label column is read.
    """
    model = _load_champion_model(store)
    rule = get_threshold_rule(model)
    if rule is None:
        raise InputError("The store's model does not have two classes, so it has no decisions to label.")
    target_column = Column(label_column or model.target, "category", model.classes)
    file = read_file(path, read_options, schema=_EMPTY_SCHEMA, known=[] if all_positive else [target_column])
    decision_ids = file.frame[file.resolve_column_name(id_column)].cast(str).to_list()
    labels = [rule.positive] * len(decision_ids) if all_positive else file.frame[target_column.name].to_list()

    is_positive_by_id: dict[str, bool] = {}
    for row_index, (decision_id, label) in enumerate(zip(decision_ids, labels, strict=True)):
        class_index = target_column.get_level_code(label)
        if not decision_id or "\0" in decision_id or class_index is None:
            raise InputError(
                f"{file.place(row_index)} must have an id, and the label {model.classes[0]!r} or "
                f"{model.classes[1]!r}. Correct or remove the row. No outcome was recorded."
            )
        is_positive = model.classes[class_index] == rule.positive
        if is_positive_by_id.setdefault(decision_id, is_positive) != is_positive:
            raise InputError(
                f"{file.place(row_index)} contradicts an earlier row for the id {decision_id!r}. "
                "Remove one of the two rows."
            )
    return is_positive_by_id, file.notes


def _load_champion_model(store: Store) -> Model:
    with store.open_connection() as connection:
        _, model = read_champion(connection)
    return model


def _build_transactions(transaction_ids: Sequence[str], features: pl.DataFrame) -> list[Transaction]:
    # The JSON round trip gives each value the type that it has in an HTTP request: a datetime is a string.
    records = msgspec.json.decode(msgspec.json.encode(convert_to_records(features)))
    return [
        Transaction(id=transaction_id, features=record)
        for transaction_id, record in zip(transaction_ids, records, strict=True)
    ]


def _resolve_id_column(file: TableFile, id_column: str) -> str:
    try:
        return file.resolve_column_name(id_column)
    except InputError as error:
        raise InputError(
            f"{error} An id column is required to match outcomes to decisions: name it with --id."
        ) from None


def _find_target_column(file: TableFile, model: Model) -> str | None:
    try:
        return file.resolve_column_name(model.target)
    except InputError:
        return None


def _read_transaction_ids(file: TableFile, column_name: str) -> pl.Series:
    """Return the column as strings. Raises ``InputError`` for an invalid or duplicate id."""
    transaction_ids = file.frame[column_name].cast(str)
    file.check_column_values(
        transaction_ids,
        pl.Series(map(_is_valid_id, transaction_ids)),
        f"An id must have 1 to {MAX_ID_LENGTH} characters. {ID_FORMAT_DESCRIPTION}",
    )
    file.check_column_values(
        transaction_ids,
        transaction_ids.is_first_distinct(),
        "An earlier row has that id. Ids must be unique.",
    )
    return transaction_ids


def _is_valid_id(value: str | None) -> bool:
    try:
        msgspec.convert(value, TransactionId)
    except msgspec.ValidationError:
        return False
    return True
