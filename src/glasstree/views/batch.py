"""Predictions for many rows as Polars frames, optionally with each row's rule and top reasons.

The column names are a public format: ``glasstree predict`` writes them as its CSV header.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glasstree.array_types import FloatArray, IntArray
from glasstree.errors import InputError, format_value_list, make_unknown_name_error
from glasstree.inspection.contributions import (
    MIN_REASON_SUPPORT,
    NO_FEATURE,
    NO_STEP,
    PRIMARY_CONDITION,
    ContributionCalculator,
    Fallbacks,
    concatenate_fallbacks,
)
from glasstree.inspection.display_names import ClassNames
from glasstree.inspection.encoding import read_unknown_level
from glasstree.inspection.explainer import Explainer
from glasstree.inspection.explanation_formatter import FallbackCause
from glasstree.kernels.prediction import NO_CONDITION
from glasstree.model.decision import ThresholdRule
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.model.tree import NO_BRANCH
from glasstree.parameter_checks import check_integer
from glasstree.table.adapters import FactorizedColumn, TableLike, adapt_frame
from glasstree.table.encoding import is_missing
from glasstree.table.fork_safety import check_polars_usable
from glasstree.table.schema import Level
from glasstree.table.table import Table
from glasstree.translation import apply_language_argument, use_language

MAX_REASONS = 100
NO_LEVEL = -1


class _RowLevels(NamedTuple):
    """Each row's own category for each categorical feature that the tree uses."""

    levels: list[Level]  # Those of all features.
    causes: IntArray  # Per level, and last for NO_LEVEL: its FallbackCause if a condition cannot route it.
    level_ids: IntArray  # [slots, rows]: indices into ``levels``, or NO_LEVEL.
    slot_by_feature: IntArray  # Other features, and NO_FEATURE, share a last slot that holds NO_LEVEL.

    def get_level_ids(self, rows: IntArray, features: IntArray) -> IntArray:
        return self.level_ids[self.slot_by_feature[features], rows]


class _RankedContributions(NamedTuple):
    """Each row's prediction and its top contributions. The [rows, top] arrays are in rank order."""

    values: FloatArray
    predicted_classes: IntArray
    dominant_leaves: IntArray
    features: IntArray  # [rows, top], padded with NO_FEATURE.
    step_ids: IntArray  # [rows, top], padded with NO_STEP.
    contributions: FloatArray  # [rows, top], padded with NaN.
    fallbacks: Fallbacks  # Ordered by row and then node, without duplicates.


def predict_rows(model: Model, frame: pl.DataFrame, keep: Sequence[str] = ()) -> pl.DataFrame:
    """Return the columns of ``frame`` named in ``keep``, then ``prediction``, then each ``p_<class>``."""
    values = model.predict_values(model.encode_table(frame))
    predicted_classes = np.empty(0, np.intp) if model.is_regression else model.select_classes(values)
    kept_columns = [frame[name] for name in keep]
    return concatenate_columns(kept_columns + _build_prediction_columns(model, values, predicted_classes))


@apply_language_argument
def explain_rows(
    model: ModelLike | Explainer,
    X: TableLike,
    *,
    top: int = 3,
    keep: str | Sequence[str] = (),
    feature_names: Sequence[str] | None = None,
    class_names: ClassNames | None = None,
    reasons_for: Level | None = None,
    full_conditions: bool = False,
    language: str | None = None,
) -> pl.DataFrame:
    """Return a Polars frame with the prediction, rule and top reasons of each row of ``X``.

    Parameters
    ----------
    model : Model, fitted estimator or Explainer
        An ``Explainer`` saves preparing the model again. It supplies the last five parameters itself.
    X : table
    top : int
        The number of reasons per row, from 0 to 100.
    keep : str or sequence of str
        Columns of ``X`` to copy to the result, such as an identifier.
    feature_names, class_names, full_conditions
        As in ``Explainer``.
    reasons_for : label, optional
        List only the features that raised this class's probability. Without it, a model with a decision
        threshold lists only those that support each row's decision, and any other lists all on the path.
    language : {"en", "zh"}, optional
        The language of the text. English by default.

    Returns
    -------
    polars.DataFrame
        The ``keep`` columns; ``prediction``; each ``p_<class>``; ``rule`` and ``condition``, which describe
        the leaf with the largest fraction of the row; ``reason_1``, ``contribution_1`` and so on up to
        ``top``, null where a row has fewer; and ``fallback``.
    """
    check_polars_usable()
    check_integer("top", top, 0, MAX_REASONS)
    if not isinstance(model, Explainer):
        explainer = Explainer(
            model,
            feature_names=feature_names,
            class_names=class_names,
            reasons_for=reasons_for,
            full_conditions=full_conditions,
        )
    elif full_conditions or any(
        option is not None for option in (feature_names, class_names, reasons_for, language)
    ):
        raise InputError(
            "An Explainer has its own feature_names, class_names, reasons_for, full_conditions and language. "
            "Pass them to Explainer(), or pass the model to explain_rows."
        )
    else:
        explainer = model
    if isinstance(X, pl.LazyFrame):
        X = X.collect()
    table = explainer.model.encode_table(X)
    kept_columns = _extract_columns(X, [keep] if isinstance(keep, str) else keep)
    ranked = _rank_contributions(explainer.calculator, table, top)
    row_levels = _find_row_levels(explainer.model, X, table)
    formatter = explainer.formatter
    with use_language(explainer.language):
        return concatenate_columns(
            [
                *kept_columns,
                *_build_prediction_columns(explainer.display_model, ranked.values, ranked.predicted_classes),
                pl.Series("rule", np.take(formatter.rule_numbers, ranked.dominant_leaves)),
                _map_keys_to_text(ranked.dominant_leaves, formatter.format_rule).alias("condition"),
                *_build_reason_columns(explainer, ranked, row_levels),
                _build_fallback_column(explainer, ranked.fallbacks, row_levels, table.row_count),
            ]
        )


def contributions(model: ModelLike, X: TableLike) -> FloatArray:
    """Return float64[rows, features]: what each feature adds to the root's value, as in ``explain``."""
    model = get_model(model)
    table = model.encode_table(X)
    calculator = ContributionCalculator(model)
    result = np.zeros((table.row_count, len(model.schema.features)))
    for row_slice, batch in calculator.iterate_batches(table):
        result[row_slice, calculator.used_features] = batch.contributions
    return result


def concatenate_columns(columns: Sequence[pl.Series]) -> pl.DataFrame:
    """Return a frame of ``columns``. Duplicate names raise an ``InputError``."""
    name_counts = Counter(column.name for column in columns)
    duplicate_names = [name for name, count in name_counts.items() if count > 1]
    if duplicate_names:
        raise InputError(
            f"The result would have several columns named {format_value_list(duplicate_names)}. "
            "Rename the input column."
        )
    return pl.DataFrame(list(columns))


def _build_prediction_columns(
    model: Model, values: FloatArray, predicted_classes: IntArray
) -> list[pl.Series]:
    if model.is_regression:
        return [pl.Series("prediction", values[:, 0])]
    labels = pl.Series("prediction", model.classes, strict=False).gather(predicted_classes)
    probabilities = [pl.Series(f"p_{label}", values[:, index]) for index, label in enumerate(model.classes)]
    return [labels, *probabilities]


def _extract_columns(X: Any, names: Sequence[str]) -> list[pl.Series]:
    """Return the named columns of ``X``, a frame of any library, a dict of columns or a list of records."""
    if not names:
        return []
    available_names = adapt_frame(X).names or []
    for name in names:
        if name not in available_names:
            raise InputError(f"keep: {make_unknown_name_error('column', name, available_names)}")
    if isinstance(X, pl.DataFrame):
        return [X[name] for name in names]
    columns = []
    for name in names:
        values: Any = [record.get(name) for record in X] if isinstance(X, Sequence) else X[name]
        if hasattr(values, "to_pylist"):  # Iterating over an Arrow column would yield Arrow scalars.
            values = values.to_pylist()
        columns.append(
            pl.Series(name, [None if is_missing(value) else value for value in values], strict=False)
        )
    return columns


def _rank_contributions(
    calculator: ContributionCalculator, table: Table, top_count: int
) -> _RankedContributions:
    model = calculator.model
    row_count = table.row_count
    values = np.empty((row_count, model.tree.value.shape[1]))
    predicted_classes = np.empty(row_count, np.int64)
    dominant_leaves = np.empty(row_count, np.int64)
    features = np.full((row_count, top_count), NO_FEATURE)
    step_ids = np.full((row_count, top_count), NO_STEP)
    top_contributions = np.full((row_count, top_count), np.nan)
    # An adverse-action notice or an alert must not cite a feature that argued for the other decision.
    lists_only_support = calculator.reason_class_index is not None or isinstance(
        model.decision, ThresholdRule
    )
    min_support = MIN_REASON_SUPPORT if lists_only_support else -np.inf
    fallback_parts = []
    for row_slice, batch in calculator.iterate_batches(table):
        values[row_slice] = batch.values
        predicted_classes[row_slice] = batch.predicted_classes
        dominant_leaves[row_slice] = batch.dominant_leaves
        ranking = calculator.rank_features(batch, top_count, min_support)
        rows, ranks = (ranking != NO_FEATURE).nonzero()
        used_indices = ranking[rows, ranks]
        features[row_slice][rows, ranks] = calculator.used_features[used_indices]
        step_ids[row_slice][rows, ranks] = batch.step_ids[rows, used_indices]
        top_contributions[row_slice][rows, ranks] = batch.contributions[rows, used_indices]
        fallbacks = _deduplicate_fallbacks(model, batch.fallbacks)
        fallback_parts.append(fallbacks._replace(row=fallbacks.row + row_slice.start))
    return _RankedContributions(
        values=values,
        predicted_classes=predicted_classes,
        dominant_leaves=dominant_leaves,
        features=features,
        step_ids=step_ids,
        contributions=top_contributions,
        fallbacks=concatenate_fallbacks(fallback_parts),
    )


def _deduplicate_fallbacks(model: Model, fallbacks: Fallbacks) -> Fallbacks:
    """Keep the first of a row's fallbacks that have the same text, and order them by row and then node."""
    tree = model.tree
    rows, nodes, condition_indices = fallbacks
    # The text depends on the primary feature and on the routing. A routing id is the surrogate's feature
    # index, or one of two further ids for fractional routing and for the missing-value branch.
    feature_count = len(model.schema.features)
    conditions = tree.condition_start[nodes] + np.maximum(condition_indices, PRIMARY_CONDITION)
    default_routing_ids = np.where(tree.missing_branch[nodes] == NO_BRANCH, feature_count, feature_count + 1)
    routing_ids = np.where(
        condition_indices == NO_CONDITION, default_routing_ids, tree.conditions.feature[conditions]
    )
    text_ids = tree.feature[nodes] * (feature_count + 2) + routing_ids
    text_and_row_ids = text_ids * (rows.max(initial=0) + 1) + rows
    order = np.argsort(rows * tree.node_count + nodes)
    _, first_indices = np.unique(text_and_row_ids[order], return_index=True)
    return fallbacks.select_elements(order[np.sort(first_indices)])


def _find_row_levels(model: Model, X: TableLike, table: Table) -> _RowLevels:
    """``table`` encodes both unknown and missing categories as NaN, so this consults ``X`` for those rows."""
    schema = model.schema
    frame = None if isinstance(X, Table) else adapt_frame(X)
    features = [
        feature
        for feature in model.predictor.used_features.tolist()
        if schema.feature_columns[feature].is_categorical
    ]
    levels: list[Level] = []
    causes: list[FallbackCause] = []
    level_ids = np.full((len(features) + 1, table.row_count), NO_LEVEL)
    slot_by_feature = np.full(len(schema.features) + 1, len(features))
    for slot, feature in enumerate(features):
        slot_by_feature[feature] = slot
        column = schema.feature_columns[feature]
        is_unknown = np.isnan(table.columns[feature])
        level_ids[slot, ~is_unknown] = table.columns[feature][~is_unknown].astype(np.int64) + len(levels)
        levels += column.levels
        causes += [FallbackCause.UNLISTED_LEVEL] * len(column.levels)
        if frame is None or not is_unknown.any():
            continue
        names = frame.names or []
        input_index = (
            names.index(column.name) if column.name in names else schema.features[feature].input_index
        )
        input_column = frame.get_column(input_index)
        if isinstance(input_column, FactorizedColumn):
            input_codes, value_indices = np.unique(input_column.codes[is_unknown], return_inverse=True)
            values = [None if code < 0 else input_column.values[code] for code in input_codes.tolist()]
        else:
            numbers, value_indices = np.unique(np.asarray(input_column)[is_unknown], return_inverse=True)
            values = numbers.tolist()
        value_ids = np.full(len(values), NO_LEVEL)
        for index, value in enumerate(values):
            if (level := read_unknown_level(value, column)) is not None:
                value_ids[index] = len(levels)
                levels.append(level)
                causes.append(FallbackCause.UNKNOWN_LEVEL)
        level_ids[slot, is_unknown] = value_ids[value_indices]
    return _RowLevels(levels, np.array([*causes, FallbackCause.MISSING]), level_ids, slot_by_feature)


def _build_reason_columns(
    explainer: Explainer, ranked: _RankedContributions, row_levels: _RowLevels
) -> list[pl.Series]:
    row_count, top_count = ranked.step_ids.shape
    levels = [None, *row_levels.levels]
    level_indices = row_levels.get_level_ids(np.arange(row_count)[:, None], ranked.features) - NO_LEVEL

    def format_key(key: int) -> str:
        step_id, level_index = divmod(key, len(levels))
        return explainer.formatter.format_step(
            *explainer.calculator.decode_step(step_id), levels[level_index]
        )

    # All ranks are formatted together, so that a step that occurs at several ranks is formatted once.
    reasons = _map_keys_to_text((ranked.step_ids * len(levels) + level_indices).T.ravel(), format_key)
    columns = []
    for rank in range(top_count):
        columns.append(reasons.slice(rank * row_count, row_count).alias(f"reason_{rank + 1}"))
        columns.append(pl.Series(f"contribution_{rank + 1}", ranked.contributions[:, rank], nan_to_null=True))
    return columns


def _build_fallback_column(
    explainer: Explainer, fallbacks: Fallbacks, row_levels: _RowLevels, row_count: int
) -> pl.Series:
    """Return each row's fallback texts joined by semicolons, or null for a row without fallbacks."""
    step_ids = explainer.calculator.encode_steps(fallbacks.node, fallbacks.condition_index)
    level_ids = row_levels.get_level_ids(fallbacks.row, explainer.model.tree.feature[fallbacks.node])

    def format_key(key: int) -> str:
        step_id, cause = divmod(key, len(FallbackCause))
        node, condition_index = explainer.calculator.decode_step(step_id)
        return explainer.formatter.format_fallback(node, condition_index, FallbackCause(cause))

    texts = _map_keys_to_text(step_ids * len(FallbackCause) + row_levels.causes[level_ids], format_key)
    texts_by_row = (
        pl.DataFrame({"row": fallbacks.row, "text": texts})
        .set_sorted("row")
        .group_by("row", maintain_order=True)
        .agg("text")
        .with_columns(pl.col("text").list.join("; "))
    )
    null_index = len(texts_by_row)
    text_indices = np.full(row_count, null_index)
    text_indices[texts_by_row["row"].to_numpy()] = np.arange(len(texts_by_row))
    return texts_by_row["text"].extend_constant(None, 1).gather(text_indices).alias("fallback")


def _map_keys_to_text(keys: IntArray, format_key: Callable[[int], str]) -> pl.Series:
    """Return the text of each key, or null for a negative key. Each distinct key is formatted once."""
    distinct_keys = np.sort(np.unique_values(keys))
    texts = [format_key(key) if key >= 0 else None for key in distinct_keys.tolist()]
    return pl.Series(texts, dtype=pl.String).gather(np.searchsorted(distinct_keys, keys))
