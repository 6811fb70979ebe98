"""The daily volume of live traffic, and the distribution of a model's recent scores."""

from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, func, select

from glasstree.array_types import FloatArray
from glasstree.evaluate.thresholds import ThresholdCurve
from glasstree.service.store.database import SECONDS_PER_DAY, SECONDS_PER_HOUR
from glasstree.service.store.tables import decisions

_TARGET_SAMPLE_SIZE = 200_000
_VOLUME_DAYS = 7
# The busiest day is a burst if it exceeds this multiple of the next. With fewer days of traffic than the
# minimum, it may instead be the only complete day.
_BURST_RATIO = 2
_MIN_DAYS_TO_DETECT_BURST = 4
_MIN_DURATION_SECONDS = SECONDS_PER_HOUR
_EXTRAPOLATION_INTERVAL_COUNT = 12

# Traffic covers a day if enough decisions have an age in this range, which spans a long weekend.
_MIN_EARLIER_AGE_SECONDS = 23 * SECONDS_PER_HOUR
_MAX_EARLIER_AGE_SECONDS = 4 * SECONDS_PER_DAY
_MIN_EARLIER_RATIO = 0.1  # To the last day's count, so that a few earlier test requests are not enough.

_IS_LIVE = decisions.c.is_imported.is_(None)


class DailyVolume(NamedTuple):
    """The number of live decisions in a day, by any model version."""

    typical_count: float
    last_day_count: float
    is_provisional: bool  # The traffic does not yet cover a day, so the counts are extrapolated.


class ScoreDistribution(NamedTuple):
    curve: ThresholdCurve  # Without labels, so only its alert counts are meaningful.
    decision_count: int

    def compute_alert_rates(self, thresholds: FloatArray) -> FloatArray:
        """Return the fraction of the decisions whose score reaches each threshold."""
        steps = np.searchsorted(-self.curve.scores, -thresholds, side="right")
        return self.curve.alerts[steps] / max(self.decision_count, 1)


class RecentScores(NamedTuple):
    live: ScoreDistribution
    live_and_imported: ScoreDistribution


def estimate_daily_volume(connection: Connection, now: float) -> DailyVolume | None:
    """Return the volume, or None with less than an hour of live traffic.

    The typical count is that of the busiest day of the last week, other than a burst. Unlike a mean, it is
    not lowered by weekends or by days on which the service was down.
    """
    daily_counts = _count_live_decisions(connection, now - _VOLUME_DAYS * SECONDS_PER_DAY, now, _VOLUME_DAYS)
    last_day_count = daily_counts[-1]
    highest_count, second_count, *_ = sorted(daily_counts, reverse=True)
    has_enough_days = np.count_nonzero(daily_counts) >= _MIN_DAYS_TO_DETECT_BURST
    is_burst = has_enough_days and highest_count > _BURST_RATIO * second_count
    typical_count = second_count if is_burst else highest_count

    [earlier_count] = _count_live_decisions(
        connection, now - _MAX_EARLIER_AGE_SECONDS, now - _MIN_EARLIER_AGE_SECONDS, interval_count=1
    )
    if earlier_count > _MIN_EARLIER_RATIO * last_day_count:
        return DailyVolume(typical_count, last_day_count, is_provisional=False)

    in_last_day = _build_time_filter(now - SECONDS_PER_DAY, now)
    first_time_query = select(decisions.c.created_at).where(*in_last_day, _IS_LIVE)
    first_time = connection.scalar(first_time_query.order_by(decisions.c.created_at).limit(1))
    if first_time is None or now - first_time < _MIN_DURATION_SECONDS:
        return None
    # The median extrapolates only a sustained rate. A burst counts once.
    interval_counts = _count_live_decisions(connection, first_time, now, _EXTRAPOLATION_INTERVAL_COUNT)
    sustained_rate = median(interval_counts) * len(interval_counts) / (now - first_time)
    projected_count = last_day_count + sustained_rate * (SECONDS_PER_DAY - (now - first_time))
    return DailyVolume(max(typical_count, projected_count), projected_count, is_provisional=True)


def query_recent_scores(
    connection: Connection, model_version: int, now: float, day_count: int
) -> RecentScores:
    """Return the scores of ``model_version`` in the last ``day_count`` days.

    Above ``_TARGET_SAMPLE_SIZE`` decisions a curve uses a random sample, weighted to the full count.
    """
    conditions = (
        *_build_time_filter(now - day_count * SECONDS_PER_DAY, now),
        decisions.c.model_version == model_version,
    )
    count_query = select(func.count(), func.count(decisions.c.is_imported)).where(*conditions)
    decision_count, imported_count = connection.execute(count_query).one()
    live = _sample_scores(connection, (*conditions, _IS_LIVE), decision_count - imported_count)
    return RecentScores(
        live, _sample_scores(connection, conditions, decision_count) if imported_count else live
    )


def _sample_scores(
    connection: Connection, conditions: tuple[ColumnElement[bool], ...], decision_count: int
) -> ScoreDistribution:
    is_sampled = decisions.c.sample_key < _TARGET_SAMPLE_SIZE / max(decision_count, 1)
    query = select(decisions.c.score, func.count()).where(*conditions, is_sampled)
    rows = connection.execute(query.group_by(decisions.c.score))
    scores, sample_counts = np.array(list(map(tuple, rows)), float).reshape(-1, 2).T
    weights = sample_counts * decision_count / max(sample_counts.sum(), 1)
    curve = ThresholdCurve.from_scores(np.zeros(len(scores), bool), scores, weights)
    return ScoreDistribution(curve, decision_count)


def _count_live_decisions(
    connection: Connection, start_time: float, end_time: float, interval_count: int
) -> list[int]:
    """Divide the time range into equal intervals, and return the count of each, oldest first."""
    boundaries = np.linspace(start_time, end_time, interval_count + 1).tolist()
    subqueries = [
        select(func.count()).where(*_build_time_filter(*interval), _IS_LIVE).scalar_subquery()
        for interval in pairwise(boundaries)
    ]
    return list(connection.execute(select(*subqueries)).one())


def _build_time_filter(start_time: float, end_time: float) -> tuple[ColumnElement[bool], ...]:
    return decisions.c.created_at > start_time, decisions.c.created_at <= end_time
