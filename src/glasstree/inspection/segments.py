"""The segment table: one row per leaf, with the training rows and other labeled rows side by side."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from glasstree.array_types import FloatArray
from glasstree.errors import InputError
from glasstree.evaluate.drift import compare_leaves, uses_training_weights
from glasstree.evaluate.leaf_statistics import (
    Columns,
    LeafRows,
    compute_accuracy_columns,
    compute_mean_columns,
    compute_positive_columns,
    compute_rank_columns,
    divide_or_nan,
)
from glasstree.inspection.condition_formatter import ConditionFormatter
from glasstree.inspection.display_names import ClassNames, apply_display_names
from glasstree.inspection.encoding import encode_target
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.table.adapters import ColumnLike, TableLike, WeightsLike
from glasstree.table.fork_safety import check_polars_usable
from glasstree.table.schema import Level
from glasstree.table.table import Table
from glasstree.table.target import resolve_positive_index, validate_sample_weight
from glasstree.translation import apply_language_argument, translate

CLASS_ROWS_PREFIX = "rows:"


@apply_language_argument
def build_segment_table(
    model: ModelLike,
    X: TableLike | Table,
    y: ColumnLike,
    *,
    sample_weight: WeightsLike | None = None,
    positive: Level | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: ClassNames | None = None,
    full_conditions: bool = False,
    language: str | None = None,
) -> pl.DataFrame:
    """Return a Polars frame with one row per leaf, in rule order. An undefined statistic is null.

    Columns that start with ``training_`` come from the model, and the other statistics from ``X`` and ``y``.
    With a positive class, the columns include ``rule``, ``condition``, ``rows``, ``positives``,
    ``positive_rate``, ``rate_lower``, ``rate_upper``, ``lift``, ``woe`` and ``psi``. Other classifiers have
    ``accuracy`` and the rows of each class instead, and regression has ``mean`` and ``rmse``.

    Parameters
    ----------
    model : Model or fitted estimator
    X, y : table and column
        Labeled rows.
    sample_weight : column, optional
        Weights every rate and share, and adds the column ``weight``. Row counts stay unweighted.
    positive : label, optional
        The class to compare with all others. The default is the model's positive class.
    feature_names, class_names : optional
        Display names, as in ``extract_rules``.
    full_conditions : bool
        List every category and every route of a missing value in ``condition``.
    language : {"en", "zh"}, optional
        The language of the text. English by default.
    """
    model = get_model(model)
    table = model.encode_table(X)
    weights = validate_sample_weight(sample_weight, table.row_count)
    if not table.row_count or (weights is not None and not weights.any()):
        raise InputError(
            translate("There are no rows to segment. Supply rows that have a target and a weight above 0.")
        )
    y_true = encode_target(model, y, table.row_count)
    positive_index = model.positive_index
    if positive is not None:
        positive_index = resolve_positive_index(model.classes, model.tree.class_weights[0], positive)

    display_model = apply_display_names(model, feature_names, class_names)
    rows = LeafRows.from_table(model, table, weights)
    columns = _compute_columns(display_model, rows, y_true, positive_index, is_weighted=weights is not None)
    leaves = np.flatnonzero(model.tree.is_leaf)
    if model.is_regression:
        predictions = model.tree.value[leaves, 0].tolist()
    else:
        predictions = display_model.labels[model.node_class_indices[leaves]].tolist()
    formatter = ConditionFormatter(display_model, full_conditions=full_conditions, has_footnotes=False)
    check_polars_usable()
    frame = pl.DataFrame(
        {
            "rule": np.arange(1, len(leaves) + 1),
            "condition": list(map(formatter.format_path, leaves.tolist())),
            "prediction": predictions,
            **columns,
        },
        strict=False,
    ).fill_nan(None)
    if weights is None:
        frame = frame.drop("weight", "positive_weight", strict=False)
    # Counts are fractional only where a row reaches several leaves.
    integer_names = [
        name
        for name, values in columns.items()
        if name.startswith(CLASS_ROWS_PREFIX) or name.endswith(("rows", "positives", "rank"))
        if not (values % 1 > 0).any()
    ]
    return frame.cast(dict.fromkeys(integer_names, pl.Int64))


def _compute_columns(
    model: Model, rows: LeafRows, y_true: FloatArray, positive_index: int | None, is_weighted: bool
) -> Columns:
    tree = model.tree
    leaf_weights = rows.sum_by_leaf(rows.weight)
    comparison = compare_leaves(model, leaf_weights, int(rows.row[-1]) + 1, is_weighted)
    sizes: Columns = {
        "rows": rows.sum_by_leaf(rows.fraction),
        "weight": leaf_weights,
        "share": comparison.observed_fractions,
    }
    training: Columns = {
        "training_rows": tree.observed_row_counts[tree.is_leaf],
        "training_share": comparison.expected_fractions,
    }
    psi = {"psi": comparison.psi_terms}
    leaf_values = tree.value[tree.is_leaf]
    if model.is_regression:
        statistics = compute_mean_columns(rows, y_true, leaf_values[:, 0])
        ranked_values = np.where(tree.weight[tree.is_leaf] > 0, leaf_values[:, 0], np.nan)
        return sizes | statistics | training | compute_rank_columns(ranked_values, statistics["mean"]) | psi

    class_counts = tree.observed_class_counts
    if class_counts is None:  # A weighted model of file version 1 did not record them.
        class_counts = np.full(tree.class_weights.shape, np.nan)
    class_totals = tree.class_weights if uses_training_weights(model, is_weighted) else class_counts
    training_rates = divide_or_nan(class_totals, class_totals.sum(axis=1, keepdims=True))[tree.is_leaf]
    if positive_index is not None:
        scores = leaf_values[:, positive_index]
        statistics = compute_positive_columns(rows, y_true == positive_index, scores)
        training["training_positives"] = class_counts[tree.is_leaf, positive_index]
        training["training_positive_rate"] = training_rates[:, positive_index]
        ranks = compute_rank_columns(training["training_positive_rate"], statistics["positive_rate"])
        return {"score": scores} | sizes | statistics | training | ranks | psi

    class_indices = y_true.astype(np.intp)
    leaf_classes = model.node_class_indices[tree.is_leaf]
    training["training_accuracy"] = training_rates[np.arange(tree.leaf_count), leaf_classes]
    # The extra last column receives the labels that the model lacks.
    row_counts = np.zeros((tree.leaf_count, len(model.classes) + 1))
    np.add.at(row_counts, (rows.rule_index, class_indices[rows.row]), rows.fraction)
    class_rows = {f"{CLASS_ROWS_PREFIX}{label}": row_counts[:, i] for i, label in enumerate(model.classes)}
    return sizes | compute_accuracy_columns(rows, class_indices, leaf_classes) | training | psi | class_rows
