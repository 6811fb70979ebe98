"""Matplotlib charts of model performance, rendered in one style as inline SVG."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from glasstree.array_types import FloatArray
from glasstree.evaluate.binary_report import BinaryReport
from glasstree.evaluate.curves import (
    Calibration,
    compute_calibration,
    compute_precision_recall_curve,
    compute_roc_curve,
)
from glasstree.evaluate.predictions import LabeledPredictions
from glasstree.formatting import format_count, format_number, format_percent_setting
from glasstree.report.chart_colors import BLUE, GRAY, GREEN, GRID_COLOR, ORANGE, TEXT_COLOR
from glasstree.translation import translate

# The keys are Any because Matplotlib types them as a private Literal.
_RC_PARAMS: dict[Any, object] = {
    "axes.edgecolor": GRAY,
    "axes.grid": True,
    "axes.labelcolor": TEXT_COLOR,
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, GREEN, GRAY]})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "grid.color": GRID_COLOR,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # Write text elements, so that the browser finds a font for any script.
    "svg.hashsalt": "glasstree",  # Makes the element ids reproducible.
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "xtick.color": TEXT_COLOR,
    "ytick.color": TEXT_COLOR,
}
_RC_PARAMS_LOCK = threading.Lock()  # rcParams is global.
_EMPTY_SVG_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
# Group ids repeat from chart to chart, and a style sheet would apply to the whole page.
_GROUP_ID_OR_STYLE_PATTERN = re.compile(r'(?<=<g) id="[^"]*"|<style.*?</style>', re.DOTALL)

_CURVE_POINT_COUNT = 4_000
_MAX_CURVE_MARKERS = 30
_MAX_SCATTER_POINTS = 1_500
_ERROR_BIN_COUNT = 41  # Odd, so that one bin is centered on zero.
_MAX_RARE_CLASS_RATE = 0.1


def render_svg_chart(
    description: str, draw: Callable[[Axes], object], size: tuple[float, float] = (4.2, 3.3)
) -> Markup:
    """Call ``draw`` on new axes, and return the figure as an ``<svg>`` element. Thread-safe.

    ``description`` is the alternative text. ``size`` is in inches; the default is legible on a phone.
    """
    buffer = io.StringIO()
    with _RC_PARAMS_LOCK, matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_RC_PARAMS)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(size, layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(buffer, format="svg", metadata=_EMPTY_SVG_METADATA)
    _, _, after_tag_name = buffer.getvalue().partition("<svg")
    opening = Markup('<svg class="chart" role="img" aria-label="{}"').format(description)
    return opening + Markup(_GROUP_ID_OR_STYLE_PATTERN.sub("", after_tag_name))


def render_precision_recall_chart(report: BinaryReport) -> Markup:
    """Plot precision against recall.

    Between two thresholds the curve is the expected precision with tied rows in random order. A straight
    line would overstate it.
    """
    points_per_tie = max(1, _CURVE_POINT_COUNT // len(report.threshold_curve.scores))
    curve = compute_precision_recall_curve(report.is_positive, report.scores, points_per_tie=points_per_tie)
    recall = np.append(0, curve.recall)
    precision = np.append(curve.precision[0], curve.precision)

    def draw_chart(axes: Axes) -> None:
        axes.plot(recall, precision, label=translate("This tree"))
        axes.axhline(
            report.calibration.positive_rate, color=GRAY, linestyle=":", label=translate("Overall rate")
        )
        _draw_marker(
            axes, report.at_threshold.recall, report.at_threshold.precision, translate("At the threshold")
        )
        _configure_percent_axes(
            axes,
            x_label=translate("Sensitivity (recall)"),
            y_label=translate("Positive predictive value (precision)"),
        )

    return render_svg_chart(translate("Precision against recall"), draw_chart)


def render_roc_chart(report: BinaryReport) -> Markup:
    """Plot the ROC curve, with a marker at the report's threshold."""
    curve = compute_roc_curve(report.is_positive, report.scores)
    counts = report.at_threshold
    false_positive_rate = counts.false_positives / (counts.row_count - counts.positives)

    def draw_chart(axes: Axes) -> None:
        axes.plot(curve.false_positive_rate, curve.true_positive_rate, label=translate("This tree"))
        axes.plot([0, 1], [0, 1], color=GRAY, linestyle=":", label=translate("Chance"))
        _draw_marker(axes, false_positive_rate, counts.recall, translate("At the threshold"))
        _configure_percent_axes(
            axes, x_label=translate("1 − specificity"), y_label=translate("Sensitivity (recall)")
        )

    return render_svg_chart(translate("ROC curve"), draw_chart)


def render_gains_chart(report: BinaryReport) -> Markup:
    """Plot the fraction of the positives that the highest-scoring rows hold."""
    curve = report.threshold_curve

    def draw_chart(axes: Axes) -> None:
        axes.plot(
            curve.alerts / curve.alerts[-1],
            curve.true_positives / curve.true_positives[-1],
            label=translate("This tree"),
        )
        axes.plot([0, 1], [0, 1], color=GRAY, linestyle=":", label=translate("Chance"))
        _configure_percent_axes(
            axes, x_label=translate("Rows, from the highest score"), y_label=translate("Cases among them")
        )

    return render_svg_chart(translate("Cumulative gains"), draw_chart)


def render_calibration_chart(calibration: Calibration, y_label: str | None = None) -> Markup:
    """Plot each bin's positive rate against its mean score.

    For a rare class both axes are logarithmic, because the bins would otherwise crowd into one corner.
    """
    scores = np.array([score_bin.mean_score for score_bin in calibration.bins])
    estimates = [score_bin.positive_rate for score_bin in calibration.bins]
    rates = np.array([estimate.value for estimate in estimates])
    use_log_scale = 0 < calibration.positive_rate < _MAX_RARE_CLASS_RATE and scores.min() > 0
    axis_min = min(scores.min(), rates[rates > 0].min()) / 2 if use_log_scale else 0.0
    rates = np.maximum(rates, axis_min)
    lower_errors = rates - np.maximum([estimate.low for estimate in estimates], axis_min)
    upper_errors = np.maximum(np.array([estimate.high for estimate in estimates]) - rates, 0)

    def draw_chart(axes: Axes) -> None:
        axes.plot([axis_min, 1], [axis_min, 1], color=GRAY, linestyle=":", label=translate("Perfect"))
        errors = [lower_errors, upper_errors]
        axes.errorbar(
            scores,
            rates,
            errors,
            fmt="o",
            markersize=4,
            color=BLUE,
            label=translate("Rows, with 95% interval"),
        )
        _configure_percent_axes(axes, x_label=translate("Mean score"), y_label=y_label)
        if use_log_scale:
            axes.set(xlim=(axis_min, 1.3), ylim=(axis_min, 1.3), xscale="log", yscale="log")
            _set_percent_ticks(axes)  # Changing the scale resets the formatters.

    return render_svg_chart(translate("Observed rate against score"), draw_chart)


def render_confidence_chart(predictions: LabeledPredictions) -> Markup:
    """Plot the calibration of the predicted class's probability, for any number of classes."""
    confidences = predictions.values[np.arange(len(predictions.y_pred)), predictions.y_pred]
    calibration = compute_calibration(predictions.y_pred == predictions.y_true, confidences)
    return render_calibration_chart(calibration, y_label=translate("Observed accuracy"))


def render_pruning_curve_chart(
    leaf_counts: Sequence[float], scores: Sequence[float], selected_index: int, metric_name: str
) -> Markup:
    """Plot validation ``scores`` against ``leaf_counts``, with a marker at ``selected_index``."""
    if not (np.diff(leaf_counts) > 0).all():
        line_format = "."  # The candidates of a grid search are unordered, so they are not connected.
    elif len(leaf_counts) > _MAX_CURVE_MARKERS:
        line_format = "-"
    else:
        line_format = ".-"

    def draw_chart(axes: Axes) -> None:
        axes.plot(leaf_counts, scores, line_format, label=translate("Validation rows"))
        _draw_marker(axes, leaf_counts[selected_index], scores[selected_index], translate("Selected"))
        axes.set(xlabel=translate("Leaves"), ylabel=metric_name)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_locator(LogLocator(base=2, numticks=8))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda tick, _: format_count(tick) if tick >= 1 else ""))
        _draw_legend(axes)

    return render_svg_chart(
        translate("{metric_name} against the number of leaves", metric_name=metric_name), draw_chart
    )


def render_prediction_chart(y_true: FloatArray, y_pred: FloatArray) -> Markup:
    """Plot true against predicted values, for a reproducible sample of the rows."""
    row_count = len(y_true)
    row_indices = np.random.default_rng(0).choice(
        row_count, min(row_count, _MAX_SCATTER_POINTS), replace=False
    )
    prediction_range = [y_pred.min(), y_pred.max()]

    def draw_chart(axes: Axes) -> None:
        axes.plot(
            y_pred[row_indices], y_true[row_indices], ".", markersize=4, alpha=0.4, label=translate("A row")
        )
        axes.plot(prediction_range, prediction_range, color=ORANGE, label=translate("Perfect"))
        axes.set(xlabel=translate("Predicted"), ylabel=translate("True"))
        _set_number_ticks(axes)
        _draw_legend(axes)

    return render_svg_chart(translate("True against predicted values"), draw_chart)


def render_error_histogram(y_true: FloatArray, y_pred: FloatArray) -> Markup:
    """Plot a histogram of ``y_pred - y_true``, on an axis that is symmetric about zero."""
    errors = y_pred - y_true
    max_error = float(np.abs(errors).max()) or 1.0
    row_counts, bin_edges = np.histogram(errors, _ERROR_BIN_COUNT, (-max_error, max_error))

    def draw_chart(axes: Axes) -> None:
        axes.stairs(row_counts, bin_edges, fill=True, zorder=2)
        axes.set(xlabel=translate("Predicted minus true"), ylabel=translate("Rows"))
        _set_number_ticks(axes)

    return render_svg_chart(translate("Histogram of errors"), draw_chart)


def _draw_marker(axes: Axes, x: float, y: float, label: str) -> None:
    """Mark the point ``(x, y)``, unless ``y`` is undefined."""
    if not np.isnan(y):
        axes.plot(x, y, "o", color=ORANGE, label=label, clip_on=False)


def _configure_percent_axes(axes: Axes, x_label: str, y_label: str | None) -> None:
    """Make both axes run from 0% to 100%, and add the labels and the legend."""
    axes.set(
        xlim=(-0.02, 1.02),
        ylim=(-0.02, 1.02),
        xlabel=x_label,
        ylabel=y_label or translate("Observed rate of cases"),
    )
    _set_percent_ticks(axes)
    _draw_legend(axes)


def _set_number_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(4))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda tick, _: format_number(tick)))


def _set_percent_ticks(axes: Axes) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda tick, _: format_percent_setting(tick)))
        axis.set_minor_formatter(NullFormatter())


def _draw_legend(axes: Axes) -> None:
    """Draw the legend above the axes, where it covers no data."""
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0, columnspacing=1)
