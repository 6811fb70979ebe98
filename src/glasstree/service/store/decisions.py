"""Inserting and reading decisions, and recording their outcomes."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import batched, chain
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, field
from sqlalchemy import Connection, Row, select, update

from glasstree.service.errors import NotFoundError
from glasstree.service.store.database import Store, to_datetime
from glasstree.service.store.maintenance import ROWS_PER_TRANSACTION, begin_throttled_transaction
from glasstree.service.store.tables import decisions
from glasstree.stored_messages import format_message

Action = Literal["pass", "review"]
QueueName = Literal["alert", "audit"]
CaseEventKind = Literal["comment", "verdict", "undo", "outcome", "take_over"]

MAX_ROWS_PER_INSERT = 2_500  # SQLite allows 32,766 parameters in a statement.


class DecisionRow(NamedTuple):
    """The columns of ``decisions`` that scoring writes. Each field is named after a column key."""

    id: str  # Must be first: see _build_revision_guard.
    created_at: float
    model_version: int
    threshold: float
    score: float
    expected_loss: float
    sample_key: float
    queue: QueueName | None
    audit_weight: float | None
    reasons_json: str
    features_json: str
    is_imported: Literal[True] | None


_ROW_COLUMNS = [decisions.c[key] for key in DecisionRow._fields]
_INSERT_PREFIX = f"INSERT INTO decisions ({','.join(column.name for column in _ROW_COLUMNS)}) VALUES "


class Verdict(Struct):
    """A reviewer's label for a decision."""

    __schema_name__ = "Verdict"

    positive: bool = field(name="positive")
    reviewer: str = field(name="reviewer")
    created_at: datetime = field(name="at")
    note: str = field(name="note")


class Outcome(Struct):
    """The true label of a decision, reported later, such as a chargeback. It overrides a verdict."""

    __schema_name__ = "Outcome"

    positive: bool = field(name="positive")
    created_at: datetime = field(name="at")


class CaseEvent(Struct):
    """One entry in a decision's history.

    ``positive`` is the label of a verdict or an outcome, and None for an outcome that was removed. ``text``
    is a comment, a verdict's note, or the name of the reviewer from whom the case was taken over.
    """

    __schema_name__ = "CaseEvent"

    created_at: datetime = field(name="at")
    actor: str = field(name="who")
    kind: CaseEventKind = field(name="kind")
    positive: bool | None = field(name="positive")
    text: str = field(name="text")


class Decision(Struct):
    """A stored decision, with its current claim, verdict and outcome."""

    __schema_name__ = "Decision"

    id: str = field(name="id")
    score: float = field(name="score")
    action: Action = field(name="action")
    reasons: list[str] = field(name="reasons")
    model_version: int = field(name="model_version")
    threshold: float = field(name="threshold")
    created_at: datetime = field(name="at")
    expected_loss: float = field(name="expected_loss")
    queue: QueueName | None = field(name="queue")
    claimed_by: str | None = field(name="claimed_by")
    verdict: Verdict | None = field(name="verdict")
    outcome: Outcome | None = field(name="outcome")
    features: dict[str, Any] = field(name="features")
    history: list[CaseEvent] = field(name="history")  # Oldest first.

    @property
    def is_pending(self) -> bool:
        return self.queue is not None and self.verdict is None and self.outcome is None


class OutcomeImportResult(Struct):
    """The number of ids that matched a stored decision, and the ids that did not."""

    __schema_name__ = "Receipt"

    recorded_count: int = field(name="recorded")
    unknown_ids: list[str] = field(name="unknown_ids")


def get_action(queue: QueueName | None) -> Action:
    """Return the action for a decision in ``queue``. An audited transaction passes like an unqueued one."""
    return "review" if queue == "alert" else "pass"


def insert_decisions(connection: Connection, rows: Sequence[DecisionRow], settings_revision: int) -> None:
    """Insert all of ``rows`` in one statement, provided that the settings are at ``settings_revision``.

    Raises SQLAlchemy's ``IntegrityError``, and inserts nothing, if an id already exists or the settings have
    another revision. In both cases the caller must re-read the store and score again.

    The SQL is built as a string because SQLAlchemy Core takes longer to compile it than scoring takes, and
    SQLite's ``executemany`` would reacquire the GIL for every row.
    """
    if not rows:
        return
    placeholder = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    other_placeholders = f",{placeholder}" * (len(_ROW_COLUMNS) - 1)
    first_row_sql = f"({_build_revision_guard(placeholder, settings_revision)}{other_placeholders})"
    other_rows_sql = f",({placeholder}{other_placeholders})" * (len(rows) - 1)
    # Sorted by id, so that two workers that insert the same ids lock them in one order and cannot deadlock.
    parameters = tuple(chain.from_iterable(sorted(rows, key=attrgetter("id"))))
    connection.exec_driver_sql(_INSERT_PREFIX + first_row_sql + other_rows_sql, parameters)


def _build_revision_guard(id_placeholder: str, settings_revision: int) -> str:
    """Return a SQL expression for a row's id that acts as an optimistic lock on the settings.

    A worker scores with cached settings, so its decisions are valid only if the model and the threshold
    have not changed since. This subquery evaluates to the id if the stored revision is ``settings_revision``.
    Otherwise it matches no row and evaluates to NULL, which violates the primary key's NOT NULL constraint
    and aborts the whole INSERT with ``IntegrityError``. Guarding one row therefore guards all of them.

    A separate SELECT would add a round trip to every write, and the settings could change between it and
    the INSERT.
    """
    return f"(SELECT {id_placeholder} FROM settings WHERE revision = {settings_revision:d})"


def find_decision_rows(connection: Connection, decision_ids: Sequence[str]) -> dict[str, DecisionRow]:
    """Return the stored rows among ``decision_ids``, keyed by id. Unknown ids are omitted."""
    query = select(*_ROW_COLUMNS).where(decisions.c.id.in_(decision_ids))
    return {row.id: DecisionRow(*row) for row in connection.execute(query)}


def load_decision(store: Store, decision_id: str) -> Decision:
    """Call ``read_decision`` on a new connection."""
    with store.open_connection() as connection:
        return read_decision(connection, decision_id, store.clock())


def read_decision(connection: Connection, decision_id: str, now: float, *, lock: bool = False) -> Decision:
    """Return the decision with ``decision_id``, or raise ``NotFoundError``.

    With ``lock``, no other transaction can change it until the current one ends.
    """
    query = select(decisions).where(decisions.c.id == decision_id)
    if lock:
        query = query.with_for_update()
    # No stored id contains NUL, and PostgreSQL rejects it in a text parameter.
    row = None if "\0" in decision_id else connection.execute(query).first()
    if row is None:
        raise NotFoundError(
            format_message("There is no decision with that id. It was never scored here, or it has expired.")
        )
    return build_decision(row, now)


def build_decision(row: Row[Any], now: float) -> Decision:
    """Convert a full row of ``decisions``. A claim that has expired by ``now`` is omitted."""
    verdict = None
    if row.verdict is not None:
        verdict = Verdict(
            positive=row.verdict,
            reviewer=row.reviewer,
            created_at=to_datetime(row.reviewed_at),
            note=row.note,
        )
    outcome = None
    if row.outcome is not None:
        outcome = Outcome(positive=row.outcome, created_at=to_datetime(row.outcome_recorded_at))
    is_claimed = row.claim_expires_at is not None and row.claim_expires_at > now
    return Decision(
        id=row.id,
        score=row.score,
        action=get_action(row.queue),
        reasons=msgspec.json.decode(row.reasons_json),
        model_version=row.model_version,
        threshold=row.threshold,
        created_at=to_datetime(row.created_at),
        expected_loss=row.expected_loss,
        queue=row.queue,
        claimed_by=row.claimed_by if is_claimed else None,
        verdict=verdict,
        outcome=outcome,
        features=msgspec.json.decode(row.features_json),
        history=msgspec.json.decode(row.history_json or "[]", type=list[CaseEvent]),
    )


def record_outcomes(store: Store, is_positive_by_id: Mapping[str, bool]) -> OutcomeImportResult:
    """Set the outcome of each decision, replacing any earlier one and ending any claim.

    Each batch is a separate transaction. The call is idempotent: an unchanged outcome keeps its timestamp.
    """
    unknown_ids: list[str] = []
    batches = batched(sorted(is_positive_by_id), ROWS_PER_TRANSACTION, strict=False)
    for batch_index, batch_ids in enumerate(batches):
        with begin_throttled_transaction(store, is_first=batch_index == 0) as connection:
            # Rows are locked in order of id, so that concurrent calls cannot deadlock.
            query = select(decisions.c.id).where(decisions.c.id.in_(batch_ids)).order_by(decisions.c.id)
            stored_ids = set(connection.scalars(query.with_for_update()))
            for outcome in (False, True):
                matching_ids = [
                    decision_id for decision_id in stored_ids if is_positive_by_id[decision_id] == outcome
                ]
                connection.execute(
                    update(decisions)
                    .where(decisions.c.id.in_(matching_ids), decisions.c.outcome.is_distinct_from(outcome))
                    .values(outcome=outcome, outcome_recorded_at=store.clock(), claim_expires_at=None)
                )
        unknown_ids += [decision_id for decision_id in batch_ids if decision_id not in stored_ids]
    return OutcomeImportResult(
        recorded_count=len(is_positive_by_id) - len(unknown_ids), unknown_ids=unknown_ids
    )
