"""Previewing and setting the alert threshold, and adjusting it to an alert budget or a recall target.

The adjustment fails safe: it never selects a threshold that no score can reach, and ``check_threshold``
reports every state in which an objective is not met.
"""

from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct, field
from sqlalchemy import null, select, true

from glasstree.array_types import FloatArray
from glasstree.errors import InputError
from glasstree.evaluate.thresholds import NO_ALERT_THRESHOLD, RecallTarget, ThresholdCurve
from glasstree.formatting import format_number, format_percent_setting, format_plural
from glasstree.model.alerts import get_positive_class_index, get_threshold_rule
from glasstree.model.model import Model
from glasstree.service.errors import ConflictError
from glasstree.service.monitoring.counts import DailyCounts
from glasstree.service.monitoring.estimates import estimate_latest_recall
from glasstree.service.monitoring.traffic import (
    DailyVolume,
    RecentScores,
    estimate_daily_volume,
    query_recent_scores,
)
from glasstree.service.store.alarms import Alarm
from glasstree.service.store.database import Store
from glasstree.service.store.model_registry import get_champion_version, read_champion, read_model
from glasstree.service.store.settings import (
    NO_PRECONDITION,
    AlertsPerDay,
    Precondition,
    Settings,
    begin_settings_transaction,
    read_settings,
)
from glasstree.service.store.tables import decisions
from glasstree.stored_messages import format_message

_MIN_DECISION_COUNT = 100  # Live decisions of the champion, for an alert budget.
_MIN_POSITIVE_COUNT = 20  # For a recall target.
_MIN_BUDGET_UTILIZATION = 0.1  # Tied scores that leave less than this in use raise a warning.
_RELATIVE_TOLERANCE = 1e-9  # So that rounding cannot push a count that equals the budget above it.
_AUTOMATIC_ACTOR = "glasstree"


class ThresholdRequest(Struct, forbid_unknown_fields=True, kw_only=True):
    """A fixed threshold, or an objective to adjust the threshold to. Exactly one field must be set."""

    __schema_name__ = "Aim"

    threshold: Annotated[float, Meta(ge=0, le=NO_ALERT_THRESHOLD)] | None = field(
        default=None, name="threshold"
    )
    alerts_per_day: AlertsPerDay | None = field(default=None, name="alerts_per_day")
    recall_target: Annotated[float, Meta(gt=0, le=1)] | None = field(default=None, name="recall_target")

    def __post_init__(self) -> None:
        values = (self.threshold, self.alerts_per_day, self.recall_target)
        if sum(value is not None for value in values) != 1:
            raise InputError(format_message("Set exactly one of threshold, alerts_per_day and recall_target"))


class ThresholdImpact(Struct):
    """The result of applying ``threshold`` to the champion's recent decisions. None means unknown."""

    __schema_name__ = "Effect"

    threshold: float = field(name="threshold")
    alert_count: int = field(name="alerts")
    alert_rate: float | None = field(name="alert_rate")
    alerts_per_day: float | None = field(name="alerts_per_day")
    recall: float | None = field(name="recall")


class ThresholdPreview(Struct):
    """The current and the proposed threshold. ``note`` explains a proposal that comes from an objective."""

    __schema_name__ = "Preview"

    decision_count: int = field(name="decisions")
    current: ThresholdImpact = field(name="current")
    proposed: ThresholdImpact = field(name="proposed")
    note: str = field(name="note")


class _Proposal(NamedTuple):
    threshold: float
    note: str  # For the preview and the audit log.
    warning: str = ""  # Empty if the objective is fully in force.


class _Controller:
    """Proposes and evaluates thresholds for the champion. Each statistic is queried on first use."""

    def __init__(self, daily_counts: DailyCounts, model: Model) -> None:
        self._daily_counts = daily_counts
        self._settings = daily_counts.settings
        rule = get_threshold_rule(model)
        if rule is None or self._settings.threshold is None:
            raise ConflictError(
                format_message("This model does not have two classes, so it has no threshold.")
            )
        self.current_threshold = self._settings.threshold
        self.max_score = float(model.tree.value[:, get_positive_class_index(model)].max())
        self.can_alert = self.current_threshold <= self.max_score
        self._model_threshold = min(rule.threshold, self.max_score)
        # The threshold to use while there is too little data for the objective.
        self._fallback_threshold = self.current_threshold if self.can_alert else self._model_threshold

    def propose_threshold(self, request: ThresholdRequest) -> _Proposal:
        if request.alerts_per_day is not None:
            return self._propose_for_budget(request.alerts_per_day)
        if request.recall_target is not None:
            return self._propose_for_recall(request.recall_target)
        assert request.threshold is not None
        is_reachable = request.threshold <= self.max_score
        return _Proposal(
            request.threshold, "" if is_reachable else format_message("No transaction can raise an alert.")
        )

    def count_alerts(self, threshold: float) -> int:
        """Return the number of the champion's decisions in the window whose score reaches ``threshold``."""
        return round(self._window_scores.live_and_imported.curve.get_counts(threshold).alerts)

    def build_preview(self, request: ThresholdRequest) -> ThresholdPreview:
        proposal = self.propose_threshold(request)
        return ThresholdPreview(
            decision_count=self._window_scores.live_and_imported.decision_count,
            current=self._compute_impact(self.current_threshold),
            proposed=self._compute_impact(proposal.threshold),
            note=f"{proposal.note} {proposal.warning}".strip(),
        )

    @cached_property
    def _window_scores(self) -> RecentScores:
        return self._query_scores(self._settings.window_days)

    @cached_property
    def _volume(self) -> DailyVolume | None:
        """None if there is too little live traffic to estimate a daily number of alerts."""
        if self._window_scores.live.decision_count < _MIN_DECISION_COUNT:
            return None
        return estimate_daily_volume(self._daily_counts.connection, self._daily_counts.now)

    @cached_property
    def _positive_curve(self) -> ThresholdCurve | None:
        return _query_positive_scores(self._daily_counts)

    def _query_scores(self, day_count: int) -> RecentScores:
        model_version = get_champion_version(self._settings)
        return query_recent_scores(
            self._daily_counts.connection, model_version, self._daily_counts.now, day_count
        )

    def _compute_impact(self, threshold: float) -> ThresholdImpact:
        alert_count = self.count_alerts(threshold)
        decision_count = self._window_scores.live_and_imported.decision_count
        [live_alert_rate] = self._window_scores.live.compute_alert_rates(np.array([threshold])).tolist()
        return ThresholdImpact(
            threshold=threshold,
            alert_count=alert_count,
            alert_rate=alert_count / decision_count if decision_count else None,
            alerts_per_day=None if self._volume is None else live_alert_rate * self._volume.typical_count,
            recall=None
            if self._positive_curve is None
            else self._positive_curve.get_counts(threshold).recall,
        )

    def _propose_for_budget(self, budget: float) -> _Proposal:
        """Propose the lowest threshold that meets ``budget`` both on a typical day and on the last day."""
        objective = format_message("budget of {alerts} a day", alerts=format_plural(budget, "alert"))
        if self._volume is None:
            requirement = format_message(
                "an hour of live traffic, with {min_decision_count} decisions by this model",
                min_decision_count=_MIN_DECISION_COUNT,
            )
            return self._propose_fallback(objective, requirement)
        curve = self._window_scores.live.curve
        daily_alerts = self._estimate_daily_alerts(self._volume, curve.scores)
        step = int(np.count_nonzero(daily_alerts <= budget * (1 + _RELATIVE_TOLERANCE)))
        threshold = curve.get_threshold(step)
        note = format_message("Adjusted to a {objective}.", objective=objective)
        warning = ""
        if step == 0 and curve.scores[0] < self._model_threshold:
            # The model itself would pass every recent decision. It must still alert on a riskier one.
            threshold = self._model_threshold
        elif step == 0:
            threshold = _round_threshold_down(float(curve.scores[0]), curve)
            warning = format_message(
                "The {objective} cannot be met: the decisions tied at the highest score exceed it. They "
                "still raise alerts.",
                objective=objective,
            )
        elif step < len(curve.scores):
            note += " " + format_message(
                "Including the decisions tied at the next lower score would exceed it."
            )
            if daily_alerts[step - 1] < _MIN_BUDGET_UTILIZATION * budget:
                warning = format_message(
                    "Less than {min_budget_utilization} of the {objective} is in use, because the decisions "
                    "tied at the next lower score would exceed it.",
                    min_budget_utilization=format_percent_setting(_MIN_BUDGET_UTILIZATION),
                    objective=objective,
                )
        if self._volume.is_provisional:
            # The traffic so far may be a quiet night.
            threshold = max(threshold, min(self.current_threshold, self._model_threshold))
            warning = warning or (
                format_message(
                    "The {objective} is not yet fully in force. Until there is a day of live traffic, it is "
                    "based on a projection, and does not lower the threshold below the model's own.",
                    objective=objective,
                )
            )
        return _Proposal(threshold, note, warning)

    def _estimate_daily_alerts(self, volume: DailyVolume, thresholds: FloatArray) -> FloatArray:
        """Return the higher of the typical day's and the last day's alert count. The latter shows a surge."""
        daily_alerts = volume.typical_count * self._window_scores.live.compute_alert_rates(thresholds)
        last_day_scores = self._query_scores(day_count=1).live
        if last_day_scores.decision_count < _MIN_DECISION_COUNT:
            return daily_alerts
        return np.maximum(
            daily_alerts, volume.last_day_count * last_day_scores.compute_alert_rates(thresholds)
        )

    def _propose_for_recall(self, recall_target: float) -> _Proposal:
        """Propose the threshold with the fewest alerts that reaches ``recall_target``."""
        objective = format_message(
            "recall target of {recall_target}", recall_target=format_percent_setting(recall_target)
        )
        if self._positive_curve is None:
            requirement = format_message(
                "a known recall for this model, from at least {min_positive_count} positives",
                min_positive_count=_MIN_POSITIVE_COUNT,
            )
            return self._propose_fallback(objective, requirement)
        step, _ = RecallTarget(recall_target).select_step(self._positive_curve)
        lowest_alert_score = float(self._positive_curve.scores[step - 1])
        threshold = _round_threshold_down(lowest_alert_score, self._window_scores.live_and_imported.curve)
        return _Proposal(threshold, format_message("Adjusted to a {objective}.", objective=objective))

    def _propose_fallback(self, objective: str, requirement: str) -> _Proposal:
        note = (
            format_message("Unchanged for now.")
            if self.can_alert
            else format_message("Reset, so that transactions can raise alerts.")
        )
        warning = format_message(
            "The {objective} is not in force yet. It requires {requirement}.",
            objective=objective,
            requirement=requirement,
        )
        return _Proposal(self._fallback_threshold, note, warning)


def preview_threshold(store: Store, request: ThresholdRequest) -> ThresholdPreview:
    """Return the impact that ``request`` would have, without changing the settings."""
    with store.open_connection() as connection:
        settings, model = read_champion(connection)
        return _Controller(DailyCounts(connection, settings, store.clock()), model).build_preview(request)


def set_threshold(
    store: Store,
    request: ThresholdRequest,
    actor: str,
    reason: str = "",
    precondition: Precondition = NO_PRECONDITION,
) -> Settings:
    """Store ``request``, replacing any earlier objective, and return the new settings.

    An objective changes the threshold immediately if there is enough traffic, and ``adjust_threshold``
    maintains it afterwards. Raises ``ConflictError`` if the champion changes during the call.
    """
    with store.open_connection() as connection:
        initial_settings, model = read_champion(connection)
        controller = _Controller(DailyCounts(connection, initial_settings, store.clock()), model)
        proposal = controller.propose_threshold(request)
    with begin_settings_transaction(store, actor, reason or proposal.note) as transaction:
        transaction.check_precondition(precondition, ("threshold", "alerts_per_day", "recall_target"))
        if transaction.settings.model_version != initial_settings.model_version:
            raise ConflictError(
                format_message(
                    "The champion model changed during this request, and its scores differ. Preview the "
                    "threshold again."
                )
            )
        transaction.set_values(
            threshold=proposal.threshold,
            alerts_per_day=request.alerts_per_day,
            recall_target=request.recall_target,
        )
    return transaction.settings


def adjust_threshold(store: Store) -> None:
    """Recompute the threshold from the stored objective, and apply it if that changes which scores alert."""
    with store.open_connection() as connection:
        revision, settings = read_settings(connection)
        if (objective := _get_objective(settings)) is None:
            return
        model = read_model(connection, get_champion_version(settings))
        controller = _Controller(DailyCounts(connection, settings, store.clock()), model)
        proposal = controller.propose_threshold(objective)
        current_alert_count = controller.count_alerts(controller.current_threshold)
        if controller.can_alert and controller.count_alerts(proposal.threshold) == current_alert_count:
            return
    with begin_settings_transaction(store, _AUTOMATIC_ACTOR, proposal.note) as transaction:
        if transaction.revision == revision:  # Any concurrent change takes precedence.
            transaction.set_values(threshold=proposal.threshold)


def check_threshold(daily_counts: DailyCounts, model: Model) -> Alarm | None:
    """Return an alarm if the champion, ``model``, cannot alert, or a warning if its objective is not met."""
    if daily_counts.settings.threshold is None:
        return None
    controller = _Controller(daily_counts, model)
    if not controller.can_alert:
        message = format_message(
            "No transaction can raise an alert: the threshold is {current_threshold}, and this "
            "model's highest score is {max_score}.",
            current_threshold=format_number(controller.current_threshold),
            max_score=format_number(controller.max_score),
        )
        return Alarm(subject="threshold", level="alarm", message=message)
    objective = _get_objective(daily_counts.settings)
    if objective is not None and (warning := controller.propose_threshold(objective).warning):
        return Alarm(subject="threshold", level="warning", message=warning)
    return None


def _get_objective(settings: Settings) -> ThresholdRequest | None:
    """Return the stored alert budget or recall target, or None if the threshold is fixed."""
    if settings.alerts_per_day is None and settings.recall_target is None:
        return None
    return ThresholdRequest(alerts_per_day=settings.alerts_per_day, recall_target=settings.recall_target)


def _round_threshold_down(score: float, curve: ThresholdCurve) -> float:
    """Return a threshold with few digits that alerts on ``score`` and on no lower score in ``curve``."""
    step = int(np.count_nonzero(curve.scores >= score))
    return min(score, curve.get_threshold(step)) if 0 < step < len(curve.scores) else score


def _query_positive_scores(daily_counts: DailyCounts) -> ThresholdCurve | None:
    """Return the champion's scores for the positives of the latest window whose recall is known.

    Returns None if there is no such window, or if it has fewer than ``_MIN_POSITIVE_COUNT`` positives.
    """
    days_ago, recall = estimate_latest_recall(daily_counts)
    if recall.value is None:
        return None
    start_time, end_time = daily_counts.get_window_time_range(days_ago)
    conditions = (
        decisions.c.created_at > start_time,
        decisions.c.created_at <= end_time,
        decisions.c.model_version == daily_counts.settings.model_version,
    )
    positive_outcomes = select(decisions.c.score, null()).where(*conditions, decisions.c.outcome == true())
    positive_verdicts = select(decisions.c.score, decisions.c.audit_weight).where(
        *conditions, decisions.c.queue.is_not(None), decisions.c.outcome.is_(None), decisions.c.verdict
    )
    rows = daily_counts.connection.execute(positive_outcomes.union_all(positive_verdicts)).all()
    if len(rows) < _MIN_POSITIVE_COUNT:
        return None
    scores, audit_weights = np.array(list(map(tuple, rows)), float).T  # NULL becomes NaN.

    # An audited positive also represents a proportional part of the unlabeled passed decisions.
    counts = daily_counts.get_window_counts(days_ago)
    weights = 1 + np.nan_to_num(audit_weights) * counts.unlabeled_passed_count / (
        counts.audit_weight_sum or 1
    )
    return ThresholdCurve.from_scores(np.ones(len(scores), bool), scores, weights)
