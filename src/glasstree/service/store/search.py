"""Finding decisions by id, and judged cases by their verdict."""

from datetime import UTC, date, datetime, time
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, case, false, func, select, true

from glasstree.service.store.database import SECONDS_PER_DAY, Store
from glasstree.service.store.decisions import Decision, QueueName, build_decision
from glasstree.service.store.tables import decisions

VerdictChoice = Literal["positive", "negative"]
OutcomeChoice = Literal["positive", "negative", "none", "contradicts"]

_IS_JUDGED = decisions.c.verdict.is_not(None)
_NEWEST_VERDICT_FIRST = (decisions.c.reviewed_at.desc(), decisions.c.id.desc())


class VerdictFilter(NamedTuple):
    """Conditions on judged cases. None matches all. The dates are those of the verdicts in UTC, inclusive."""

    reviewer: str | None = None
    verdict: VerdictChoice | None = None
    outcome: OutcomeChoice | None = None
    queue: QueueName | None = None
    first_date: date | None = None
    last_date: date | None = None


def search_decisions(store: Store, id_prefix: str, limit: int) -> list[Decision]:
    """Return the first ``limit`` decisions whose id begins with ``id_prefix``, in order of id."""
    # A range uses the primary key's index on both databases, which LIKE does not.
    query = select(decisions).where(decisions.c.id >= id_prefix).order_by(decisions.c.id).limit(limit)
    with store.open_connection() as connection:
        rows = connection.execute(query).all()
    return [build_decision(row, store.clock()) for row in rows if row.id.startswith(id_prefix)]


def list_judged_cases(
    store: Store, verdict_filter: VerdictFilter, limit: int, offset: int = 0
) -> tuple[int, list[Decision]]:
    """Return the number of matching cases, and one page of them, newest verdict first."""
    conditions = _build_conditions(verdict_filter)
    page_ids = select(decisions.c.id).where(*conditions).order_by(*_NEWEST_VERDICT_FIRST)
    page = select(decisions).where(decisions.c.id.in_(page_ids.limit(limit).offset(offset)))
    with store.open_connection() as connection:
        total_count = connection.execute(select(func.count()).where(*conditions)).scalar_one()
        rows = connection.execute(page.order_by(*_NEWEST_VERDICT_FIRST)).all()
    return total_count, [build_decision(row, store.clock()) for row in rows]


def list_reviewers(store: Store) -> list[str]:
    """Return the sorted names of those who have a stored verdict."""
    with store.open_connection() as connection:
        return sorted(connection.scalars(select(decisions.c.reviewer).where(_IS_JUDGED).distinct()))


def _build_conditions(verdict_filter: VerdictFilter) -> list[ColumnElement[bool]]:
    """Return conditions that the index ``judged_by_time`` answers alone.

    Unlike ``=``, IS NOT DISTINCT FROM does not imply that a column is not NULL. That keeps SQLite from
    choosing the partial indexes on ``outcome`` and ``queue``, which can be far larger.
    """
    reviewer, verdict, outcome, queue, first_date, last_date = verdict_filter
    conditions: list[ColumnElement[bool]] = [_IS_JUDGED]
    if reviewer:
        conditions.append(decisions.c.reviewer == reviewer)
    if verdict:
        conditions.append(decisions.c.verdict == (verdict == "positive"))
    if outcome:
        opposite_of_verdict = case((decisions.c.verdict, false()), else_=true())
        values = {"positive": True, "negative": False, "none": None, "contradicts": opposite_of_verdict}
        conditions.append(decisions.c.outcome.is_not_distinct_from(values[outcome]))
    if queue:
        conditions.append(decisions.c.queue.is_not_distinct_from(queue))
    if first_date:
        conditions.append(decisions.c.reviewed_at >= _get_start_time(first_date))
    if last_date:
        conditions.append(decisions.c.reviewed_at < _get_start_time(last_date) + SECONDS_PER_DAY)
    return conditions


def _get_start_time(day: date) -> float:
    return datetime.combine(day, time.min, UTC).timestamp()
