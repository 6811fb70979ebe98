"""The validation report: one HTML page on a model and its performance on labeled rows."""

from collections.abc import Sequence

import numpy as np

from glasstree.array_types import BoolArray, FloatArray
from glasstree.errors import InputError
from glasstree.evaluate.binary_report import evaluate_binary_scores
from glasstree.evaluate.metrics_text import MAX_CLASSES_IN_MATRIX, get_metric_label
from glasstree.evaluate.predictions import LabeledPredictions, predict_labeled_rows
from glasstree.evaluate.thresholds import ThresholdCurve
from glasstree.evaluate.verdicts import describe_rows
from glasstree.formatting import format_plural
from glasstree.inspection.edits import describe_edit
from glasstree.model.decision import ThresholdRule
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.report import charts
from glasstree.report.rendering import render_template
from glasstree.report.sections import build_threshold_slider, build_tree_section
from glasstree.report.validation_sections import build_segment_section, list_limits, list_settings
from glasstree.table.adapters import ColumnLike, TableLike, adapt_column
from glasstree.table.frame_encoding import encode_column
from glasstree.table.schema import Column, Level
from glasstree.training.fingerprint import identify_row_origin
from glasstree.training.stability_text import build_resampling_tables
from glasstree.translation import apply_language_argument, translate

_DEFAULT_THRESHOLD = 0.5


@apply_language_argument
def evaluation_page(
    model: ModelLike,
    X: TableLike,
    y: ColumnLike,
    *,
    positive: Level | None = None,
    amounts: ColumnLike | None = None,
    source: str = "",
    notes: Sequence[str] = (),
    language: str | None = None,
) -> str:
    """Return the validation report of ``model`` as one HTML page that makes no network requests.

    Parameters
    ----------
    model : Model or fitted estimator
    X, y : table and column
        Rows that did not train the model, and their targets.
    positive : label, optional
        The class of interest. The default is the model's positive class.
    amounts : column of numbers, optional
        With two classes, the loss from missing each row if it is positive.
    source : str
        The name of the file that the rows came from.
    notes : sequence of str
        Warnings to show below the headline.
    language : {"en", "zh"}, optional
        The language of the text. English by default.
    """
    model = get_model(model)
    predictions = predict_labeled_rows(model, X, y, positive=positive)
    positive_index = _get_binary_positive_index(predictions)
    if amounts is not None and positive_index is None:
        raise InputError(
            translate(
                "An amount (--amount, or amounts) needs a model of two classes, and rows of both. Omit it."
            )
        )
    report = predictions.build_report(row_origin=identify_row_origin(predictions))
    context: dict[str, object] = {
        "model": model,
        "predictions": predictions,
        "report": report,
        "row_description": describe_rows(report.row_origin, report.row_count),
        "tree_section": build_tree_section(model),
        "segment_section": build_segment_section(model, predictions.table, y, positive),
        "edits": list(map(describe_edit, model.metadata.edits)),
        "settings": list_settings(model),
        "resampling_tables": build_resampling_tables(model),
        "limits": list_limits(model, report),
        "bootstrap_estimates": {},
        "get_metric_label": get_metric_label,
        "charts": charts,
        "source": source,
        "reader_notes": notes,
    }
    if model.is_regression:
        template_name = "regression.html"
    elif positive_index is None:
        template_name = "multiclass.html"
        context["max_classes_in_matrix"] = MAX_CLASSES_IN_MATRIX
    else:
        template_name = "binary.html"
        context |= _build_binary_context(predictions, positive_index, amounts)
    return render_template(template_name, "glasstree.report", **context)


def _get_binary_positive_index(predictions: LabeledPredictions) -> int | None:
    """Return the positive class's index if the binary report applies, and otherwise None.

    It applies to a model of two classes, if the rows include both positives and negatives.
    """
    if predictions.positive_index is None or len(predictions.model.classes) != 2:
        return None
    is_positive = predictions.y_true == predictions.positive_index
    return predictions.positive_index if is_positive.any() and not is_positive.all() else None


def _build_binary_context(
    predictions: LabeledPredictions, positive_index: int, amounts: ColumnLike | None
) -> dict[str, object]:
    """Return the variables that only ``binary.html`` uses."""
    amount_name = str(getattr(amounts, "name", None) or "amount")
    is_positive = predictions.y_true == positive_index
    amount_values = None if amounts is None else _encode_amounts(amounts, amount_name, len(is_positive))
    scores = predictions.values[:, positive_index]
    is_alerted = predictions.y_pred == positive_index
    threshold = _infer_threshold(predictions.model, positive_index, scores, is_alerted)
    binary_report = evaluate_binary_scores(is_positive, scores, threshold, amount_values)
    return {
        "binary_report": binary_report,
        "bootstrap_estimates": vars(binary_report.ranking_metrics),
        "slider": build_threshold_slider(
            {translate("Evaluated rows"): binary_report.threshold_curve}, threshold
        ),
        "amount_name": amount_name,
    }


def _encode_amounts(amounts: ColumnLike, name: str, row_count: int) -> FloatArray:
    values = np.asarray(encode_column(Column(name), adapt_column(amounts)), np.float64)
    if len(values) != row_count:
        raise InputError(
            translate(
                "amounts has {values}, but X has {rows}. Give one amount per row.",
                values=format_plural(len(values), "value"),
                rows=format_plural(row_count, "row"),
            )
        )
    return values


def _infer_threshold(model: Model, positive_index: int, scores: FloatArray, is_alerted: BoolArray) -> float:
    """Return a threshold on ``scores`` that reproduces ``is_alerted``, whatever the model's decision rule."""
    rule = model.decision
    if isinstance(rule, ThresholdRule) and rule.positive == model.classes[positive_index]:
        return rule.threshold
    if np.array_equal(scores >= _DEFAULT_THRESHOLD, is_alerted):
        return _DEFAULT_THRESHOLD
    alerted_score_count = len(np.unique(scores[is_alerted]))
    return ThresholdCurve.from_scores(is_alerted, scores).get_threshold(alerted_score_count)
