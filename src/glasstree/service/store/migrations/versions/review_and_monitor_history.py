"""Add case history, review indexes, the champion stack and monitor history. The names here are SQL names."""

import json
from datetime import UTC, datetime

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    _add_case_history()
    _add_review_indexes()
    _add_champion_stack()
    _add_import_flag()
    _add_monitor_history()


def _add_case_history() -> None:
    """Start each judged case's history with its verdict, so that the note survives an undo."""
    op.add_column("decisions", Column("claim_id", Integer))
    op.add_column("decisions", Column("history", Text))
    connection = op.get_bind()
    query = "SELECT id, verdict, reviewer, reviewed_at, note FROM decisions WHERE verdict IS NOT NULL"
    for row in connection.execute(text(query)).all():
        event = {
            "at": datetime.fromtimestamp(row.reviewed_at, UTC).isoformat(),
            "who": row.reviewer,
            "kind": "verdict",
            "positive": bool(row.verdict),
            "text": row.note,
        }
        connection.execute(
            text("UPDATE decisions SET history = :history WHERE id = :id"),
            {"history": json.dumps([event]), "id": row.id},
        )


def _add_review_indexes() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.alter_column("decisions", "id", type_=Text(collation="C"))
    for name, column_names, where in (
        ("judged_by_time", "reviewed_at id reviewer verdict queue outcome", "verdict IS NOT NULL"),
        ("claims_by_reviewer", "claimed_by", "claimed_until IS NOT NULL"),
    ):
        op.create_index(
            name, "decisions", column_names.split(), sqlite_where=text(where), postgresql_where=text(where)
        )


def _add_champion_stack() -> None:
    """Rebuild the stack by replaying the change log."""
    table = op.create_table(
        "champion_stack",
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("version", Integer, nullable=False),
    )
    connection = op.get_bind()
    versions: list[int] = []
    for reason, changes_json in connection.execute(text("SELECT why, moves FROM changes ORDER BY revision")):
        if change := json.loads(changes_json).get("model_version"):
            _, new_version = change
            if reason.startswith("Rolled back from version") and versions[-2:-1] == [new_version]:
                versions.pop()
            else:
                versions.append(new_version)
    if versions:
        op.bulk_insert(table, [{"position": index, "version": value} for index, value in enumerate(versions)])
        connection.execute(
            text("UPDATE models SET replaced = :replaced WHERE version = :version"),
            {"replaced": versions[-2] if len(versions) > 1 else None, "version": versions[-1]},
        )


def _add_import_flag() -> None:
    op.add_column("decisions", Column("imported", Boolean))
    op.drop_index("decisions_by_time")
    op.create_index("decisions_by_time", "decisions", ["at", "draw", "model_version", "score", "imported"])


def _add_monitor_history() -> None:
    op.create_table(
        "alarms",
        Column("number", Integer, primary_key=True),
        Column("subject", Text, nullable=False),
        Column("level", Text, nullable=False),
        Column("message", Text, nullable=False),
        Column("model_version", Integer, nullable=False),
        Column("since", Double, nullable=False),
        Column("until", Double),
    )
    is_active = text("until IS NULL")
    op.create_index(
        "active_alarms",
        "alarms",
        ["subject"],
        unique=True,
        sqlite_where=is_active,
        postgresql_where=is_active,
    )
    op.create_table(
        "drift_history",
        Column("hour", BigInteger, primary_key=True, autoincrement=False),
        Column("psi", Double, nullable=False),
    )
