"""A model's predictions for labeled rows, aligned with their true target values."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from glasstree.array_types import Array, FloatArray
from glasstree.errors import InputError, format_value_list
from glasstree.evaluate.drift import compare_features, compare_leaves
from glasstree.evaluate.leaf_statistics import LeafRows
from glasstree.evaluate.metrics_report import MetricsReport
from glasstree.evaluate.report_builders import build_classification_report, build_regression_report
from glasstree.evaluate.verdicts import RowOrigin
from glasstree.model.model import Model
from glasstree.table.adapters import ColumnLike, TableLike, adapt_frame, warn_if_misaligned
from glasstree.table.frame_encoding import encode_training_table
from glasstree.table.schema import Column, Level
from glasstree.table.table import Table
from glasstree.table.target import encode_class_target, encode_regression_target, resolve_positive_index
from glasstree.translation import translate


@dataclass(frozen=True)
class LabeledPredictions:
    """Predictions and true values for the rows of ``table``.

    Attributes
    ----------
    y_true, y_pred : array
        Target values in regression; otherwise indices into ``classes``.
    values : float[row_count, output_count]
        The result of ``model.predict_values``: class probabilities, or one column of predictions.
    classes : tuple
        The model's classes, followed by any that occur only in these rows. Empty in regression.
    positive_index : int or None
        The index of the class that ranking metrics refer to.
    full_table : Table or None
        The rows with a code for every level, if ``table`` has encoded some as missing. Drift tells them
        apart.
    """

    model: Model
    table: Table
    y_true: Array
    y_pred: Array
    values: FloatArray
    classes: tuple[Level, ...] = ()
    positive_index: int | None = None
    full_table: Table | None = None

    def build_report(
        self, weights: FloatArray | None = None, row_origin: RowOrigin = "unknown"
    ) -> MetricsReport:
        """Compute all metrics. The baseline is the prediction of the tree's root node."""
        model = self.model
        report: MetricsReport
        if model.is_regression:
            report = build_regression_report(
                self.y_true, self.y_pred, model.tree.value[0, 0], weights=weights
            )
        else:
            report = build_classification_report(
                self.y_true,
                self.values,
                self.classes,
                model.tree.class_weights[0],
                y_pred=self.y_pred,
                weights=weights,
                positive_index=self.positive_index,
            )
        rows = LeafRows.from_table(model, model.encode_table(self.table), weights)
        return replace(
            report,
            row_origin=row_origin,
            leaf_drift=compare_leaves(
                model, rows.sum_by_leaf(rows.weight), report.row_count, report.is_weighted
            ),
            feature_drift=compare_features(model, self.full_table or self.table, weights),
        )


def predict_labeled_rows(
    model: Model, X: TableLike, y: ColumnLike, *, positive: Level | None = None
) -> LabeledPredictions:
    """Predict ``X``, and encode ``y`` with the model's classes.

    ``positive`` defaults to the model's positive class. Raises ``InputError`` if ``X`` has no rows, or if no
    label in ``y`` is one of the model's classes.
    """
    warn_if_misaligned(X, y=y)
    frame = adapt_frame(X)
    frame = frame._replace(get_column=cache(frame.get_column))  # The rows are encoded twice, but read once.
    table = model.encode_table(frame)
    if not table.row_count:
        raise InputError(translate("There are no rows to score. Supply rows that have a target."))
    values = model.predict_values(table)
    full_table = encode_training_table(frame, model.schema)
    if model.is_regression:
        if positive is not None:
            raise InputError(
                translate(
                    "The model predicts the continuous target {target!r}, so no class is positive.",
                    target=model.target,
                )
            )
        y_true = encode_regression_target(y, table.row_count).values
        return LabeledPredictions(
            model=model, table=table, y_true=y_true, y_pred=values[:, 0], values=values, full_table=full_table
        )

    target = encode_class_target(y, table.row_count)
    model_classes = Column(model.target, "category", model.classes)
    unseen_labels = tuple(label for label in target.classes if model_classes.get_level_code(label) is None)
    if unseen_labels == target.classes:
        raise InputError(
            translate(
                "The model predicts {classes}, but the rows hold only {unseen_labels}. Check that the "
                "target is the right column.",
                classes=format_value_list(model.classes),
                unseen_labels=format_value_list(unseen_labels),
            )
        )
    all_classes = Column(model.target, "category", model.classes + unseen_labels)
    index_mapping = np.array([all_classes.get_level_code(label) for label in target.classes])
    return LabeledPredictions(
        model=model,
        table=table,
        y_true=index_mapping[target.class_indices],
        y_pred=model.select_classes(values),
        values=values,
        full_table=full_table,
        classes=all_classes.levels,
        positive_index=resolve_positive_index(
            model.classes, model.tree.class_weights[0], model.positive if positive is None else positive
        ),
    )
