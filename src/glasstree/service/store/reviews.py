"""The two review queues: "alert", and "audit", a random sample of the transactions that passed.

A queued decision is a case, and is pending until it has a verdict or an outcome. A reviewer's claim on a
pending case excludes other reviewers until it is released, expires or is taken over. Each function that
changes one case locks its row first, so its checks still hold when it commits.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field
from sqlalchemy import ColumnElement, Connection, Select, Update, func, or_, select, update

from glasstree.errors import InputError
from glasstree.service.errors import ConflictError
from glasstree.service.store.database import Store, encode_json, to_datetime
from glasstree.service.store.decisions import (
    CaseEvent,
    CaseEventKind,
    Decision,
    QueueName,
    build_decision,
    read_decision,
)
from glasstree.service.store.tables import decisions
from glasstree.stored_messages import format_message

SortOrder = Literal["score", "loss"]

CLAIM_DURATION_SECONDS = 600

_PENDING_CONDITIONS = (
    decisions.c.queue.is_not(None),
    decisions.c.verdict.is_(None),
    decisions.c.outcome.is_(None),
)


class Claim(Struct):
    """A reviewer's claim on a case. Each renewal has a new id."""

    __schema_name__ = "CaseClaim"

    id: int = field(name="claim_id")
    expires_at: datetime = field(name="expires_at")


def count_pending_reviews(store: Store) -> dict[str, int]:
    """Return the number of pending decisions in each queue, including empty queues."""
    query = select(decisions.c.queue, func.count()).where(*_PENDING_CONDITIONS).group_by(decisions.c.queue)
    pending_counts = {"alert": 0, "audit": 0}
    with store.open_connection() as connection:
        for queue, pending_count in connection.execute(query):
            pending_counts[queue] = pending_count
    return pending_counts


def list_pending_reviews(
    store: Store, queue: QueueName, order: SortOrder, limit: int, offset: int = 0
) -> list[Decision]:
    """Return one page of ``queue``, highest priority first. The audit queue ignores ``order``."""
    page_ids = _select_pending_ids(queue, order).limit(limit).offset(offset)
    query = select(decisions).where(decisions.c.id.in_(page_ids)).order_by(*_get_sort_keys(queue, order))
    with store.open_connection() as connection:
        return [build_decision(row, store.clock()) for row in connection.execute(query)]


def claim_next_review(
    store: Store, reviewer: str, queue: QueueName, order: SortOrder, skipped_ids: Sequence[str] = ()
) -> Decision | None:
    """Claim for ``reviewer`` the first pending decision that no other reviewer has claimed.

    Decisions in ``skipped_ids`` are excluded, and the reviewer's claims on them are released. Returns None
    if no decision is available.
    """
    with store.begin_transaction() as connection:
        now = store.clock()
        connection.execute(_build_release(reviewer).where(decisions.c.id.in_(skipped_ids)))
        is_claimable = or_(
            decisions.c.claim_expires_at.is_(None),
            decisions.c.claim_expires_at <= now,
            decisions.c.claimed_by == reviewer,
        )
        candidate_ids = _select_pending_ids(queue, order).where(
            is_claimable, decisions.c.id.not_in(skipped_ids)
        )
        decision_id = connection.scalar(candidate_ids.limit(1).with_for_update(skip_locked=True))
        if decision_id is None:
            return None
        _write_claim(connection, decision_id, reviewer, now)
        return read_decision(connection, decision_id, now)


def claim_case(store: Store, decision_id: str, reviewer: str, *, take_over: bool = False) -> Claim:
    """Claim a pending case, or renew the reviewer's claim on it.

    Raises ``ConflictError`` if it is not pending or, without ``take_over``, if another reviewer holds it.
    """
    with _lock_case(store, decision_id, reviewer) as case:
        decision = case.decision
        _check_is_queued(decision)
        if decision.verdict:
            raise _make_already_judged_error(decision.verdict.reviewer)
        if decision.outcome:
            raise ConflictError(format_message("This case already has an outcome, so it needs no review."))
        if not take_over:
            _check_is_not_held_by_another(decision, reviewer)
        elif decision.claimed_by not in (None, reviewer):
            case.add_event("take_over", text=decision.claimed_by)
        return _write_claim(case.connection, decision_id, reviewer, case.now)


def release_claim(store: Store, decision_id: str, reviewer: str, claim_id: int | None = None) -> Decision:
    """Release the reviewer's claim on a case, if there is one.

    With ``claim_id``, a claim that has since been renewed is kept. A page that is reloaded releases its claim
    and makes a new one, and the two requests can arrive in either order.
    """
    statement = _build_release(reviewer).where(decisions.c.id == decision_id)
    if claim_id is not None:
        statement = statement.where(decisions.c.claim_id == claim_id)
    with _lock_case(store, decision_id, reviewer) as case:
        case.connection.execute(statement)
        return case.read_current()


def release_all_claims(store: Store, reviewer: str) -> None:
    with store.begin_transaction() as connection:
        connection.execute(_build_release(reviewer))


def record_verdict(store: Store, decision_id: str, positive: bool, reviewer: str, note: str = "") -> Decision:
    """Record a verdict, or amend the same reviewer's earlier one. Repeating a verdict changes nothing.

    Raises ``ConflictError`` if the decision is in no queue, or has another reviewer's claim or verdict.
    """
    with _lock_case(store, decision_id, reviewer) as case:
        decision = case.decision
        _check_is_queued(decision)
        _check_is_not_held_by_another(decision, reviewer)
        if verdict := decision.verdict:
            if verdict.reviewer != reviewer:
                raise _make_already_judged_error(verdict.reviewer)
            if (verdict.positive, verdict.note) == (positive, note):
                return decision
        case.set_columns(
            verdict=positive, reviewer=reviewer, reviewed_at=case.now, note=note, claim_expires_at=None
        )
        is_note_in_history = any((event.actor, event.text) == (reviewer, note) for event in decision.history)
        case.add_event("verdict", positive=positive, text="" if is_note_in_history else note)
        return case.read_current()


def undo_verdict(store: Store, decision_id: str, reviewer: str) -> Decision:
    """Remove the reviewer's verdict, if there is one. The case is then pending, and claimed by the reviewer.

    A case that has an outcome does not become pending. Raises ``ConflictError`` for another's verdict.
    """
    with _lock_case(store, decision_id, reviewer) as case:
        if verdict := case.decision.verdict:
            if verdict.reviewer != reviewer:
                raise _make_already_judged_error(verdict.reviewer)
            case.set_columns(verdict=None, reviewer=None, reviewed_at=None, note=None)
            case.add_event("undo")
            if not case.decision.outcome:
                _write_claim(case.connection, decision_id, reviewer, case.now)
        return case.read_current()


def add_comment(store: Store, decision_id: str, author: str, text: str) -> Decision:
    """Add a comment to any decision, whoever holds it. Repeating one's last comment changes nothing."""
    if not text.strip():
        raise InputError(format_message("The comment is empty."))
    with _lock_case(store, decision_id, author) as case:
        own_events = [event for event in case.decision.history if event.actor == author]
        if not own_events or (own_events[-1].kind, own_events[-1].text) != ("comment", text):
            case.add_event("comment", text=text)
        return case.read_current()


def set_outcome(store: Store, decision_id: str, positive: bool | None, actor: str) -> Decision:
    """Set the outcome of one decision, or remove it if ``positive`` is None, and record who did so."""
    with _lock_case(store, decision_id, actor) as case:
        outcome = case.decision.outcome
        if positive != (outcome.positive if outcome else None):
            recorded_at = None if positive is None else case.now
            case.set_columns(outcome=positive, outcome_recorded_at=recorded_at, claim_expires_at=None)
            case.add_event("outcome", positive=positive)
        return case.read_current()


@dataclass(frozen=True)
class _LockedCase:
    """A decision whose row is locked until the transaction on ``connection`` ends."""

    connection: Connection
    decision: Decision  # As it was when it was locked.
    actor: str
    now: float

    def set_columns(self, **values: object) -> None:
        self.connection.execute(update(decisions).where(decisions.c.id == self.decision.id).values(values))

    def add_event(self, kind: CaseEventKind, *, positive: bool | None = None, text: str = "") -> None:
        event = CaseEvent(to_datetime(self.now), self.actor, kind, positive, text)
        self.set_columns(history_json=encode_json([*self.read_current().history, event]))

    def read_current(self) -> Decision:
        return read_decision(self.connection, self.decision.id, self.now)


@contextmanager
def _lock_case(store: Store, decision_id: str, actor: str) -> Iterator[_LockedCase]:
    with store.begin_transaction() as connection:
        now = store.clock()
        yield _LockedCase(connection, read_decision(connection, decision_id, now, lock=True), actor, now)


def _write_claim(connection: Connection, decision_id: str, reviewer: str, now: float) -> Claim:
    expires_at = now + CLAIM_DURATION_SECONDS
    next_claim_id = func.coalesce(decisions.c.claim_id, 0) + 1
    statement = (
        update(decisions)
        .where(decisions.c.id == decision_id)
        .values(claimed_by=reviewer, claim_expires_at=expires_at, claim_id=next_claim_id)
        .returning(decisions.c.claim_id)
    )
    return Claim(id=connection.execute(statement).scalar_one(), expires_at=to_datetime(expires_at))


def _build_release(reviewer: str) -> Update:
    is_held = (decisions.c.claimed_by == reviewer, decisions.c.claim_expires_at.is_not(None))
    return update(decisions).where(*is_held).values(claim_expires_at=None)


def _check_is_queued(decision: Decision) -> None:
    if decision.queue is None:
        # Manually selected decisions are not a random sample, and would bias the recall estimate.
        raise ConflictError(
            format_message(
                "This decision passed and is in no review queue. Record its label as an outcome instead."
            )
        )


def _check_is_not_held_by_another(decision: Decision, reviewer: str) -> None:
    if decision.claimed_by not in (None, reviewer):
        raise ConflictError(
            format_message(
                "{claimed_by} has claimed this case. Skip it, or take it over.",
                claimed_by=decision.claimed_by,
            )
        )


def _make_already_judged_error(reviewer: str) -> ConflictError:
    return ConflictError(
        format_message(
            "{reviewer} already recorded a verdict on this decision. To override it, record an outcome.",
            reviewer=reviewer,
        )
    )


def _select_pending_ids(queue: QueueName, order: SortOrder) -> Select[Any]:
    return (
        select(decisions.c.id)
        .where(*_PENDING_CONDITIONS, decisions.c.queue == queue)
        .order_by(*_get_sort_keys(queue, order))
    )


def _get_sort_keys(queue: QueueName, order: SortOrder) -> list[ColumnElement[Any]]:
    newest_first: list[ColumnElement[Any]] = [decisions.c.created_at.desc(), decisions.c.id]
    if queue == "audit":  # Never by score: the audits that are reviewed must remain an unbiased sample.
        return newest_first
    priority = decisions.c.score if order == "score" else decisions.c.expected_loss
    return [priority.desc(), *newest_first]
