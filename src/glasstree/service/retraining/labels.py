"""Select the stored decisions that have a usable label, and compute their sampling weights.

A decision's label is its outcome, else its verdict, else negative once the label delay (the setting
``outcome_days``) has passed. An unlabeled decision is never assumed to be negative. Dropping it is not enough
either, because chargebacks label only positives, so the remaining rows would be biased. Reviewed decisions of
the same stratum are weighted up to represent it. If a stratum has no reviewed decision, it is dropped for
that day. The strata are the passed decisions, and the alerts of each score.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Row, or_, select

from glasstree.formatting import format_percent_setting, format_plural
from glasstree.service.monitoring.counts import DailyCounts
from glasstree.service.store.tables import decisions
from glasstree.stored_messages import format_message

NEGLIGIBLE_UNLABELED_FRACTION = 0.01  # Up to this fraction of unlabeled rows needs no reweighting.

type _DecisionRow = Row[*tuple[Any, ...]]  # The columns that _query_decisions selects.


class LabeledDecision(NamedTuple):
    created_at: float
    is_positive: bool
    weight: float
    features_json: str


class LabeledDay(NamedTuple):
    decision_count: int  # Including the decisions without a usable label.
    labeled_decisions: list[LabeledDecision]  # In order of time.
    # Decisions that have a label, but are dropped with their stratum.
    dropped_with_day_count: int = 0  # No audit represents the day's unlabeled passed decisions.
    dropped_alert_count: int = 0  # No verdict represents the unlabeled alerts with the same score.


@dataclass
class _AlertCounts:
    """The number of alerts with one score, by the source of their label."""

    with_outcome: int = 0
    with_verdict_only: int = 0
    unlabeled: int = 0


def iterate_labeled_days(daily_counts: DailyCounts, max_age_days: int | None = None) -> Iterator[LabeledDay]:
    """Yield each of the latest ``max_age_days`` days (all days if None), the latest first."""
    day_count = min(daily_counts.day_count, max_age_days or daily_counts.day_count)
    for days_ago in range(day_count):
        yield _read_labeled_day(daily_counts, days_ago)


def _read_labeled_day(daily_counts: DailyCounts, days_ago: int) -> LabeledDay:
    counts = daily_counts.get_day_counts(days_ago)
    max_negligible_count = NEGLIGIBLE_UNLABELED_FRACTION * counts.decision_count
    are_passed_rows_represented = counts.audit_count or counts.unlabeled_passed_count <= max_negligible_count
    # A day's alerts without its passed rows would hide the champion's false negatives.
    if not counts.decision_count or not are_passed_rows_represented:
        labeled_count = counts.decision_count - counts.unlabeled_passed_count - counts.unlabeled_alert_count
        return LabeledDay(counts.decision_count, [], dropped_with_day_count=labeled_count)

    is_label_mature = daily_counts.is_label_mature(days_ago)
    rows = _query_decisions(daily_counts, days_ago, is_label_mature)
    alert_weight_by_score = {} if is_label_mature else _compute_alert_weights(rows)
    unlabeled_per_audit_weight = counts.unlabeled_passed_count / (counts.audit_weight_sum or 1)
    labeled_decisions = []
    dropped_alert_count = 0
    for created_at, score, queue, audit_weight, verdict, outcome, features_json in rows:
        if queue == "alert":
            weight = alert_weight_by_score.get(score, 1.0)
        else:
            weight = 1 + (audit_weight or 0) * unlabeled_per_audit_weight
        if not weight:
            dropped_alert_count += outcome is not None
        elif outcome is not None:  # Outcomes are not a random sample, so each represents only itself.
            labeled_decisions.append(LabeledDecision(created_at, outcome, 1.0, features_json))
        elif verdict is not None or is_label_mature:
            labeled_decisions.append(LabeledDecision(created_at, bool(verdict), weight, features_json))
    return LabeledDay(counts.decision_count, labeled_decisions, dropped_alert_count=dropped_alert_count)


def describe_dropped_labels(dropped_with_day_count: int, dropped_alert_count: int) -> list[str]:
    """Return a message for each nonzero total of the ``LabeledDay`` field with the same name."""
    max_fraction = format_percent_setting(NEGLIGIBLE_UNLABELED_FRACTION)
    messages = []
    if dropped_with_day_count:
        messages.append(
            format_message(
                "Left out {decisions} from days on which over {max_fraction} of the decisions passed "
                "without a label and no audit was reviewed, because they would be a biased sample. To "
                "use them, review those days' audit, send the missing outcomes, or set outcome_days.",
                decisions=format_plural(dropped_with_day_count, "labeled decision"),
                max_fraction=max_fraction,
            )
        )
    if dropped_alert_count:
        messages.append(
            format_message(
                "Left out {alerts}, because other alerts of the same day and score have no label, and "
                "none of those was reviewed. To use them, review some of those.",
                alerts=format_plural(dropped_alert_count, "labeled alert"),
            )
        )
    return messages


def _query_decisions(
    daily_counts: DailyCounts, days_ago: int, is_label_mature: bool
) -> Sequence[_DecisionRow]:
    """Return the day's decisions in order of time. Before labels mature, skip those that can have none."""
    columns = decisions.c
    start_time, end_time = daily_counts.get_time_range(days_ago)
    query = (
        select(
            columns.created_at,
            columns.score,
            columns.queue,
            columns.audit_weight,
            columns.verdict,
            columns.outcome,
            columns.features_json,
        )
        .where(columns.created_at > start_time, columns.created_at <= end_time)
        .order_by(columns.created_at, columns.id)
    )
    if not is_label_mature:
        query = query.where(or_(columns.outcome.is_not(None), columns.queue.is_not(None)))
    return daily_counts.connection.execute(query).all()


def _compute_alert_weights(rows: Sequence[_DecisionRow]) -> dict[float, float]:
    """Return, by score, the number of alerts that one reviewed alert represents.

    The weight is 0, which drops all alerts with that score, if none was reviewed and the unlabeled ones are
    not negligible.
    """
    counts_by_score: defaultdict[float, _AlertCounts] = defaultdict(_AlertCounts)
    for row in rows:
        if row.queue != "alert":
            continue
        counts = counts_by_score[row.score]
        if row.outcome is not None:
            counts.with_outcome += 1
        elif row.verdict is not None:
            counts.with_verdict_only += 1
        else:
            counts.unlabeled += 1

    weight_by_score = {}
    for score, counts in counts_by_score.items():
        if counts.with_verdict_only:
            weight_by_score[score] = 1 + counts.unlabeled / counts.with_verdict_only
        elif counts.unlabeled <= NEGLIGIBLE_UNLABELED_FRACTION * counts.with_outcome:
            weight_by_score[score] = 1.0
        else:
            weight_by_score[score] = 0.0
    return weight_by_score
