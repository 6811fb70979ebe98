"""The time-series charts of the Monitor page, as inline SVG."""

from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from math import inf
from operator import attrgetter

from markupsafe import Markup

from glasstree.evaluate.drift import PSI_WARNING_THRESHOLD
from glasstree.formatting import format_number, format_percent_setting
from glasstree.report.chart_colors import ORANGE
from glasstree.service.monitoring.estimates import Estimate
from glasstree.service.monitoring.status import MonitorStatus
from glasstree.service.store.database import SECONDS_PER_DAY, SECONDS_PER_HOUR
from glasstree.service.web.time_chart import TimeChart
from glasstree.translation import mark_message, translate

_MAX_TIME_TICKS = 5
_MIN_VERSION_LABEL_SPACING = 0.07  # As a fraction of the time range.
_COLOR_BY_ALARM_LEVEL = {"warning": "#fcecc8", "alarm": "#f3c1bd"}  # As in the key, in service.css.
CHART_TITLES = {
    "recall": mark_message("Recall"),
    "precision": mark_message("Precision"),
    "drift": mark_message("Drift"),
    "threshold": mark_message("Threshold"),
    "alert rate": mark_message("Alert rate"),
    "decisions": mark_message("Decisions"),
    "latency": mark_message("Latency"),
}


def render_monitor_charts(status: MonitorStatus, is_hourly: bool) -> dict[str, Markup]:
    """Return the charts in page order, keyed by name. Return none if the history has no decision."""
    if not any(point.decision_count for point in status.history):
        return {}
    plotter = _HistoryPlotter(status, is_hourly)
    charts = {
        "recall": plotter.draw_recall(),
        "precision": plotter.draw_precision(),
        "drift": plotter.draw_drift(),
        "threshold": plotter.draw_threshold(),
        "alert rate": plotter.draw_alert_rate(),
        "decisions": plotter.draw_volume(),
        "latency": plotter.draw_latency(),
    }
    return {name: plotter.render_chart(name, chart) for name, chart in charts.items()}


class _HistoryPlotter:
    """Draws a status's history against Unix time. A point is drawn at the end of its hour or day."""

    def __init__(self, status: MonitorStatus, is_hourly: bool) -> None:
        self._status = status
        self._history = status.history
        self._time_format = "%H:%M" if is_hourly else translate("%d %b")
        self._times = [point.end_time.timestamp() for point in status.history]
        self._start_time = self._times[0] - (SECONDS_PER_HOUR if is_hourly else SECONDS_PER_DAY)
        self._end_time = self._times[-1]
        # A new store's history starts later than its settings periods.
        ended_count = sum(
            period.start_time.timestamp() <= self._start_time for period in status.settings_periods[1:]
        )
        self._periods = status.settings_periods[ended_count:]
        self._period_edges = [*(period.start_time.timestamp() for period in self._periods), self._end_time]

    def render_chart(self, name: str, chart: TimeChart) -> Markup:
        """Add what all charts share, and return the SVG. The alarms whose subject is ``name`` are shaded."""
        for period in self._status.alarm_periods:
            end_time = (period.end_time or self._status.created_at).timestamp()
            if period.subject == name and end_time > self._start_time:
                chart.shade_span(period.start_time.timestamp(), end_time, _COLOR_BY_ALARM_LEVEL[period.level])
        self._mark_changes(chart)
        tick_step = len(self._history) // _MAX_TIME_TICKS + 1
        tick_times = [point.end_time for point in self._history[::-tick_step]]  # The latest point has a tick.
        return chart.render_svg(
            translate("{title} over time", title=translate(CHART_TITLES[name])),
            {time.timestamp(): time.strftime(self._time_format) for time in tick_times},
        )

    def draw_recall(self) -> TimeChart:
        floors = [period.min_recall for period in self._periods]
        return self._draw_estimates([point.recall for point in self._history], floors)

    def draw_precision(self) -> TimeChart:
        floors = [period.min_precision for period in self._periods]
        return self._draw_estimates([point.precision for point in self._history], floors)

    def draw_drift(self) -> TimeChart:
        values = [point.max_psi for point in self._history]
        chart = self._create_chart([*values, PSI_WARNING_THRESHOLD])
        chart.draw_line(self._times, values, label=translate("Highest adjusted PSI"))
        chart.draw_steps([self._start_time, self._end_time], [PSI_WARNING_THRESHOLD], translate("Large"))
        _mark_if_unknown(chart, values)
        return chart

    def draw_threshold(self) -> TimeChart:
        thresholds = [period.threshold for period in self._periods]
        chart = self._create_chart(thresholds)
        chart.draw_steps(self._period_edges, thresholds)
        return chart

    def draw_alert_rate(self) -> TimeChart:
        rates = [
            point.alert_count / point.decision_count if point.decision_count else None
            for point in self._history
        ]
        chart = self._create_chart(rates, format_percent_setting)
        chart.draw_line(self._times, rates)
        return chart

    def draw_volume(self) -> TimeChart:
        counts = [point.decision_count for point in self._history]
        chart = self._create_chart(counts, _format_short_count)
        chart.draw_bars([self._start_time, *self._times], counts)
        return chart

    def draw_latency(self) -> TimeChart:
        medians = [point.median_seconds for point in self._history]
        percentiles = [point.p99_seconds for point in self._history]
        # Decisions scored from a file have no latency.
        chart = self._create_chart(
            percentiles, lambda seconds: format_number(1000 * seconds) if any(percentiles) else ""
        )
        chart.draw_line(self._times, medians, label=translate("Median"))
        chart.draw_line(self._times, percentiles, ORANGE, translate("99th percentile"))
        _mark_if_unknown(chart, percentiles)
        return chart

    def _create_chart(
        self, values: Sequence[float | None], format_tick: Callable[[float], str] = format_number
    ) -> TimeChart:
        return TimeChart(self._start_time, self._end_time, max(filter(None, values), default=0), format_tick)

    def _draw_estimates(self, estimates: Sequence[Estimate], floors: Sequence[float | None]) -> TimeChart:
        """Draw precision or recall with its interval, and the floor of each settings period."""
        values = [estimate.value for estimate in estimates]
        chart = self._create_chart([1], format_percent_setting)
        chart.draw_line(self._times, values, label=translate("Estimate"))
        chart.draw_band(
            self._times,
            [None if estimate.value is None else estimate.low for estimate in estimates],
            [None if estimate.value is None else estimate.high for estimate in estimates],
            translate("95% interval"),
        )
        mixed_values = [
            value if len(point.model_versions) > 1 else None
            for point, value in zip(self._history, values, strict=True)
        ]
        chart.draw_rings(self._times, mixed_values)
        if any(floors):
            chart.draw_steps(self._period_edges, floors, translate("Floor"))
        _mark_if_unknown(chart, values)
        return chart

    def _mark_changes(self, chart: TimeChart) -> None:
        """Draw a labeled line for each change of model, and a marker for each change of threshold."""
        first_periods = [next(periods) for _, periods in groupby(self._periods, attrgetter("model_version"))]
        start_times = [max(period.start_time.timestamp(), self._start_time) for period in first_periods]
        for start_time in start_times[1:]:
            chart.draw_vertical_line(start_time)
        min_label_spacing = _MIN_VERSION_LABEL_SPACING * (self._end_time - self._start_time)
        for period, (start_time, end_time) in zip(first_periods, pairwise([*start_times, inf]), strict=True):
            if end_time - start_time >= min_label_spacing:
                chart.draw_top_label(start_time, f"v{period.model_version}")
        for previous, period in pairwise(self._periods):
            if period.model_version == previous.model_version and period.threshold != previous.threshold:
                chart.draw_axis_marker(period.start_time.timestamp())


def _mark_if_unknown(chart: TimeChart, values: Sequence[float | None]) -> None:
    if all(value is None for value in values):
        chart.draw_placeholder(translate("unknown"))


def _format_short_count(count: float) -> str:
    """Format a count as ``250``, ``2.5k`` or ``4M``."""
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if count >= unit:
            return f"{format_number(count / unit)}{suffix}"
    return format_number(count)
