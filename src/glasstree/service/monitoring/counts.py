"""Counts of the decisions in a time range, by action and label.

A decision's label is its outcome or, if it has none, its verdict. Without either it is unlabeled, until the
labels are mature: once ``Settings.label_delay_days`` have passed, an unlabeled decision counts as negative.
"""

from dataclasses import dataclass, field, fields

from sqlalchemy import ColumnElement, Connection, ScalarSelect, bindparam, false, func, select, true

from glasstree.service.store.database import SECONDS_PER_DAY
from glasstree.service.store.settings import Settings
from glasstree.service.store.tables import decisions

_TIME_TOLERANCE_SECONDS = 1e-3  # Absorbs rounding error when timestamps are subtracted.

_IN_TIME_RANGE = (
    decisions.c.created_at > bindparam("start_time"),
    decisions.c.created_at <= bindparam("end_time"),
)


def _build_count_subquery(*conditions: ColumnElement[bool]) -> ScalarSelect[int]:
    return select(func.count()).where(*_IN_TIME_RANGE, *conditions).scalar_subquery()


# PostgreSQL does not infer this from "outcome = false", and would not use the partial index without it.
_HAS_OUTCOME = decisions.c.outcome.is_not(None)
# A query per time range scans a range of an index, whereas GROUP BY day would sort every row.
_OUTCOME_COUNTS_QUERY = select(
    _build_count_subquery(_HAS_OUTCOME, decisions.c.outcome == true()),
    _build_count_subquery(_HAS_OUTCOME, decisions.c.outcome == false()),
)
_VERSION_RANGE_QUERY = select(
    func.count(), func.min(decisions.c.model_version), func.max(decisions.c.model_version)
).where(*_IN_TIME_RANGE)
_VERSIONS_QUERY = select(decisions.c.model_version).where(*_IN_TIME_RANGE).distinct()
_QUEUED_GROUPS_QUERY = (
    select(
        decisions.c.queue,
        decisions.c.outcome,
        decisions.c.verdict,
        func.count().label("row_count"),
        func.sum(decisions.c.score).label("score_sum"),
        func.sum(decisions.c.audit_weight).label("weight_sum"),
        func.sum(decisions.c.audit_weight * decisions.c.audit_weight).label("squared_weight_sum"),
    )
    .where(*_IN_TIME_RANGE, decisions.c.queue.is_not(None))
    .group_by(decisions.c.queue, decisions.c.outcome, decisions.c.verdict)
)


@dataclass(kw_only=True)
class LabelCounts:
    """The counts for one time range. Adding two instances gives the counts for both ranges."""

    decision_count: int = 0
    model_versions: list[int] = field(default_factory=list)  # That made the decisions, in ascending order.

    alert_count: int = 0
    true_positives: int = 0  # Alerts that are labeled positive.
    unlabeled_alert_count: int = 0
    unlabeled_alert_score_sum: float = 0.0
    labeled_alert_score_sum: float = 0.0

    false_negatives: int = 0  # Passed decisions that are labeled positive.
    unlabeled_passed_count: int = 0

    # Audited decisions that have a verdict but no outcome. They are a random sample of the population that
    # the unlabeled passed decisions belong to. The weights are sampling weights.
    audit_count: int = 0
    audit_weight_sum: float = 0.0
    audit_squared_weight_sum: float = 0.0
    audit_positive_weight_sum: float = 0.0

    # The passed decisions, and the false negatives among them, of time ranges that have unlabeled passed
    # decisions but no such audit.
    unaudited_passed_count: int = 0
    unaudited_false_negatives: int = 0

    @property
    def passed_count(self) -> int:
        return self.decision_count - self.alert_count

    def __add__(self, other: LabelCounts) -> LabelCounts:
        names = [field.name for field in fields(self)]
        total = LabelCounts(**{name: getattr(self, name) + getattr(other, name) for name in names})
        total.model_versions = sorted(set(total.model_versions))
        return total


def query_label_counts(
    connection: Connection, start_time: float, end_time: float, *, is_label_mature: bool
) -> LabelCounts:
    """Count the decisions with ``start_time < created_at <= end_time``.

    If ``is_label_mature``, decisions without a label count as negative, so none is unlabeled.
    """
    time_range = {"start_time": start_time, "end_time": end_time}
    decision_count, min_version, max_version = connection.execute(_VERSION_RANGE_QUERY, time_range).one()
    if decision_count == 0:
        return LabelCounts()
    # DISTINCT is slower, and most time ranges have one version.
    versions = (
        [min_version] if min_version == max_version else connection.scalars(_VERSIONS_QUERY, time_range)
    )
    positive_outcome_count, negative_outcome_count = connection.execute(
        _OUTCOME_COUNTS_QUERY, time_range
    ).one()
    # Start as if every decision had passed and had no verdict, then correct for the queued ones.
    counts = LabelCounts(
        decision_count=decision_count,
        model_versions=sorted(versions),
        false_negatives=positive_outcome_count,
        unlabeled_passed_count=decision_count - positive_outcome_count - negative_outcome_count,
    )
    for group in connection.execute(_QUEUED_GROUPS_QUERY, time_range):
        if group.queue == "alert":
            counts.alert_count += group.row_count
            if group.outcome is None:
                counts.unlabeled_passed_count -= group.row_count
            elif group.outcome:
                counts.false_negatives -= group.row_count

            label = group.verdict if group.outcome is None else group.outcome
            if label:
                counts.true_positives += group.row_count
            if label is None and not is_label_mature:
                counts.unlabeled_alert_count += group.row_count
                counts.unlabeled_alert_score_sum += group.score_sum
            else:
                counts.labeled_alert_score_sum += group.score_sum
        elif group.outcome is None and group.verdict is not None:
            if group.verdict:
                counts.false_negatives += group.row_count
            # A mature audit is not a sample of the unlabeled decisions, whose outcomes are still to come.
            if not is_label_mature:
                counts.unlabeled_passed_count -= group.row_count
                counts.audit_count += group.row_count
                counts.audit_weight_sum += group.weight_sum
                counts.audit_squared_weight_sum += group.squared_weight_sum
                if group.verdict:
                    counts.audit_positive_weight_sum += group.weight_sum

    # Under concurrent writes the queries can see different snapshots, making a difference negative.
    counts.false_negatives = max(counts.false_negatives, 0)
    counts.unlabeled_passed_count = 0 if is_label_mature else max(counts.unlabeled_passed_count, 0)
    if counts.unlabeled_passed_count > 0 and counts.audit_count == 0:
        counts.unaudited_passed_count = counts.passed_count
        counts.unaudited_false_negatives = counts.false_negatives
    return counts


class DailyCounts:
    """Cached ``LabelCounts`` for consecutive 24-hour periods, indexed by ``days_ago``.

    Day 0 ends at ``now``. ``day_count`` is the number of days back to the oldest stored decision. A window
    is ``settings.window_days`` consecutive days, and is indexed by its latest day.
    """

    def __init__(self, connection: Connection, settings: Settings, now: float) -> None:
        self.connection = connection
        self.settings = settings
        self.now = now
        oldest_time = connection.scalar(select(func.min(decisions.c.created_at)))
        self.day_count = 0 if oldest_time is None else int((now - oldest_time) // SECONDS_PER_DAY) + 1
        self._counts_by_day: dict[int, LabelCounts] = {}

    def get_time_range(self, days_ago: int, day_count: int = 1) -> tuple[float, float]:
        """Return the start and end time of the ``day_count`` days that end ``days_ago`` days before now."""
        start_time = self.now - (days_ago + day_count) * SECONDS_PER_DAY
        end_time = self.now - days_ago * SECONDS_PER_DAY
        return start_time, end_time

    def get_window_time_range(self, days_ago: int = 0) -> tuple[float, float]:
        return self.get_time_range(days_ago, self.settings.window_days)

    def is_label_mature(self, days_ago: int) -> bool:
        """Return whether ``label_delay_days`` is set and has elapsed since the end of that day."""
        if self.settings.label_delay_days is None:
            return False
        _, end_time = self.get_time_range(days_ago)
        delay_seconds = self.settings.label_delay_days * SECONDS_PER_DAY
        return self.now - end_time >= delay_seconds - _TIME_TOLERANCE_SECONDS

    def get_day_counts(self, days_ago: int) -> LabelCounts:
        """Return one day's counts, querying the store on first use."""
        if days_ago >= self.day_count:
            return LabelCounts()
        if days_ago not in self._counts_by_day:
            start_time, end_time = self.get_time_range(days_ago)
            self._counts_by_day[days_ago] = query_label_counts(
                self.connection, start_time, end_time, is_label_mature=self.is_label_mature(days_ago)
            )
        return self._counts_by_day[days_ago]

    def get_window_counts(self, days_ago: int = 0) -> LabelCounts:
        day_indices = range(days_ago, days_ago + self.settings.window_days)
        return sum(map(self.get_day_counts, day_indices), LabelCounts())
