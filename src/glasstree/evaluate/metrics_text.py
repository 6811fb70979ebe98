"""The names of the metrics, and the terminal layout of the reports in ``metrics_report``."""

from functools import partial
from typing import TYPE_CHECKING

from glasstree.evaluate.drift import PSI_WARNING_THRESHOLD
from glasstree.evaluate.verdicts import describe_rows
from glasstree.formatting import (
    escape_control_characters,
    format_count,
    format_interval,
    format_metric,
    format_number,
    format_table,
)
from glasstree.stored_messages import translate_message
from glasstree.translation import mark_message, translate

if TYPE_CHECKING:
    from glasstree.evaluate.metrics_report import ClassificationReport, MetricsReport, RegressionReport

# A wider confusion matrix wraps in a terminal, so its largest errors are listed instead.
MAX_CLASSES_IN_MATRIX = 12

_METRIC_DECIMALS = 4
_MAX_LISTED_SHIFTS = 5
# The one name of each metric, by JSON key.
_LABEL_BY_METRIC = {
    "accuracy": mark_message("Accuracy"),
    "balanced_accuracy": mark_message("Balanced accuracy"),
    "roc_auc": "ROC AUC",
    "gini": mark_message("Gini"),
    "ks": "KS",
    "average_precision": mark_message("Average precision"),
    "tie_neutral_average_precision": mark_message("Average precision, tie-neutral"),
    "log_loss": mark_message("Log-loss"),
    "brier_score": mark_message("Brier score"),
    "sensitivity": mark_message("Sensitivity (recall)"),
    "specificity": mark_message("Specificity"),
    "positive_predictive_value": mark_message("Positive predictive value (precision)"),
    "negative_predictive_value": mark_message("Negative predictive value"),
    "positive_likelihood_ratio": mark_message("Positive likelihood ratio"),
    "negative_likelihood_ratio": mark_message("Negative likelihood ratio"),
    "rmse": "RMSE",
    "mae": "MAE",
    "r_squared": "R²",
}
_SCOPED_METRICS = ("roc_auc", "average_precision")  # Their label names the class that they refer to.


def get_metric_label(name: str) -> str:
    return translate(_LABEL_BY_METRIC.get(name, name))


def format_metric_value(name: str, value: float | None) -> str:
    if value is None:
        return translate("undefined")
    return format_number(value) if name in ("rmse", "mae") else format_metric(value, _METRIC_DECIMALS)


def format_classification_report(report: ClassificationReport) -> str:
    """Format the overall metrics, the per-class metrics, the confusion matrix and the warnings."""
    scope = translate("mean over classes") if report.positive_class is None else report.positive_class
    sections = [
        _format_heading(report, report.baseline_class),
        _format_overall_metrics(report, scope),
        _format_class_metrics(report),
        _format_confusion_matrix(report),
        _format_drift(report),
        "\n".join(escape_control_characters(translate_message(warning)) for warning in report.warnings),
    ]
    return "\n\n".join(filter(None, sections))


def format_regression_report(report: RegressionReport) -> str:
    """Format RMSE, MAE and R² for the model and the baseline."""
    heading = _format_heading(report, format_number(report.baseline_value))
    return "\n\n".join(filter(None, [heading, _format_overall_metrics(report, ""), _format_drift(report)]))


def _format_heading(report: MetricsReport, baseline_prediction: str) -> str:
    prediction = escape_control_characters(baseline_prediction)
    lines = [
        translate_message(report.verdict or ""),
        translate(
            "{row_description} The baseline always predicts {prediction}.",
            row_description=describe_rows(report.row_origin, report.row_count),
            prediction=prediction,
        ),
        translate("Every metric is weighted by the sample weights.") if report.is_weighted else None,
    ]
    return "\n".join(filter(None, lines))


def _format_overall_metrics(report: MetricsReport, scope: str) -> str:
    rows = [["", translate("Model"), translate("Baseline"), translate("95% interval")]]
    for name, metric in report.listed_metrics.items():
        format_value = partial(format_metric_value, name)
        rows.append(
            [
                f"{get_metric_label(name)} ({scope})" if name in _SCOPED_METRICS else get_metric_label(name),
                format_value(metric.model),
                format_value(metric.baseline),
                format_interval(metric.interval, format_value) if metric.interval else "",
            ]
        )
    if not any(row[-1] for row in rows[1:]):
        rows = [row[:-1] for row in rows]
    return "\n".join(line.rstrip() for line in format_table(rows).splitlines())


def _format_class_metrics(report: ClassificationReport) -> str:
    weight_heading = [translate("Weight")] if report.is_weighted else []
    rows = [
        [
            translate("Class"),
            translate("Rows"),
            *weight_heading,
            translate("Precision"),
            translate("Recall"),
            "F1",
            translate("Baseline F1"),
        ]
    ]
    for metrics in report.classes:
        rates = (metrics.precision.model, metrics.recall.model, metrics.f1.model, metrics.f1.baseline)
        rows.append(
            [
                metrics.name,
                format_count(metrics.row_count),
                *([format_number(metrics.weight)] if report.is_weighted else []),
                *(format_metric_value("f1", rate) for rate in rates),
            ]
        )
    return format_table(rows)


def _format_confusion_matrix(report: ClassificationReport) -> str:
    class_names = [class_metrics.name for class_metrics in report.classes]
    if len(class_names) <= MAX_CLASSES_IN_MATRIX:
        rows = [
            [name, *map(format_number, weights)]
            for name, weights in zip(class_names, report.confusion_matrix, strict=True)
        ]
        corner = (
            translate("Weight, true \\ predicted") if report.is_weighted else translate("True \\ predicted")
        )
        return format_table([[corner, *class_names], *rows])
    rows = [[description, format_number(weight)] for description, weight in report.list_frequent_errors()]
    header = [
        translate("Most common errors"),
        translate("Weight") if report.is_weighted else translate("Rows"),
    ]
    return format_table([header, *rows]) if rows else ""


def _format_drift(report: MetricsReport) -> str:
    """Format the PSI of the leaves, and of the features that have shifted."""
    if report.leaf_drift is None:
        return ""
    shifts = [drift for drift in report.feature_drift if drift.adjusted_psi >= PSI_WARNING_THRESHOLD]
    labels = [
        translate("Leaves"),
        *(translate("{name} (major shift)", name=drift.name) for drift in shifts[:_MAX_LISTED_SHIFTS]),
    ]
    rows = [
        [label, format_metric_value("psi", drift.psi), format_metric_value("psi", drift.adjusted_psi)]
        for label, drift in zip(labels, [report.leaf_drift, *shifts], strict=False)
    ]
    return format_table([[translate("Drift from training"), "PSI", translate("Adjusted PSI")], *rows])
