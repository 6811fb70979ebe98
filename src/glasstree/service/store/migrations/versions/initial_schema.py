"""Create the initial schema. The names here are SQL names; ``tables.py`` maps them to Python keys."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "models",
        Column("version", Integer, primary_key=True),
        Column("digest", Text, nullable=False, unique=True),
        Column("file", LargeBinary, nullable=False),
        Column("at", Double, nullable=False),
        Column("source", Text, nullable=False),
        Column("trained_through", Double),
        Column("replaced", Integer),
        Column("threshold", Double),
    )
    op.create_table(
        "settings",
        Column("revision", Integer, primary_key=True, autoincrement=False),
        Column("document", Text, nullable=False),
    )
    op.create_table(
        "changes",
        Column("revision", Integer, primary_key=True, autoincrement=False),
        Column("at", Double, nullable=False),
        Column("who", Text, nullable=False),
        Column("why", Text, nullable=False),
        Column("moves", Text, nullable=False),
    )
    op.create_table(
        "retrainings",
        Column("number", Integer, primary_key=True),
        Column("document", Text, nullable=False),
    )
    op.create_table(
        "decisions",
        Column("id", Text, primary_key=True),
        Column("at", Double, nullable=False),
        Column("model_version", Integer, nullable=False),
        Column("threshold", Double, nullable=False),
        Column("score", Double, nullable=False),
        Column("expected_loss", Double, nullable=False),
        Column("draw", Double, nullable=False),
        Column("queue", Text),
        Column("audit_weight", Double),
        Column("verdict", Boolean),
        Column("outcome", Boolean),
        Column("outcome_at", Double),
        Column("reviewer", Text),
        Column("reviewed_at", Double),
        Column("note", Text),
        Column("claimed_by", Text),
        Column("claimed_until", Double),
        Column("reasons", Text, nullable=False),
        Column("features", Text, nullable=False),
    )
    op.create_index("decisions_by_time", "decisions", ["at", "draw", "model_version", "score"])
    is_pending_review = "queue IS NOT NULL AND verdict IS NULL AND outcome IS NULL"
    for name, column_names, where in (
        ("decisions_by_outcome", "outcome at", "outcome IS NOT NULL"),
        ("cases_by_time", "at queue outcome verdict score audit_weight", "queue IS NOT NULL"),
        ("waiting_by_score", "queue score at", is_pending_review),
        ("waiting_by_loss", "queue expected_loss at", is_pending_review),
    ):
        op.create_index(
            name, "decisions", column_names.split(), sqlite_where=text(where), postgresql_where=text(where)
        )
    op.create_table(
        "timings",
        Column("hour", BigInteger, primary_key=True),
        Column("status", Integer, primary_key=True),
        Column("bin", Integer, primary_key=True),
        Column("requests", BigInteger, nullable=False),
        Column("seconds", Double, nullable=False),
    )
    op.create_table(
        "sessions",
        Column("digest", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("until", Double, nullable=False),
    )
