"""The current database schema. The scripts in ``migrations/`` create it.

The first argument of each ``Column`` is its SQL name. Where ``key`` is given, Python code uses that name
instead, as in ``decisions.c.created_at``. Timestamps are Unix times in seconds.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

models = Table(
    "models",
    metadata,
    Column("version", Integer, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),  # SHA-256 of model_json.
    Column("file", LargeBinary, key="model_json", nullable=False),
    Column("at", Double, key="created_at", nullable=False),
    Column("source", Text, nullable=False),
    Column("trained_through", Double),  # created_at of the latest decision in the model's training data.
    Column("replaced", Integer, key="previous_version"),  # The version below it on champion_stack.
    Column("threshold", Double),  # The alert threshold when the model was last the champion.
)

# A promotion pushes a version and a rollback pops one, so the highest position holds the champion.
champion_stack = Table(
    "champion_stack",
    metadata,
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("version", Integer, nullable=False),
)

# A single row. Every update increments the revision, so a worker detects a change by reading that alone.
settings = Table(
    "settings",
    metadata,
    Column("revision", Integer, primary_key=True, autoincrement=False),
    Column("document", Text, key="json", nullable=False),
)

audit_log = Table(
    "changes",
    metadata,
    Column("revision", Integer, primary_key=True, autoincrement=False),
    Column("at", Double, key="created_at", nullable=False),
    Column("who", Text, key="actor", nullable=False),
    Column("why", Text, key="reason", nullable=False),
    Column("moves", Text, key="changes_json", nullable=False),
)

retrainings = Table(
    "retrainings",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("document", Text, key="json", nullable=False),
)


def _make_partial_index(name: str, *column_keys: str, where: str) -> Index:
    return Index(name, *column_keys, sqlite_where=text(where), postgresql_where=text(where))


_IS_PENDING_REVIEW = "queue IS NOT NULL AND verdict IS NULL AND outcome IS NULL"

decisions = Table(
    "decisions",
    metadata,
    # Bytewise order, as in SQLite, so that the ids with a common prefix are adjacent in the index.
    Column("id", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
    Column("at", Double, key="created_at", nullable=False),
    Column("model_version", Integer, nullable=False),
    Column("threshold", Double, nullable=False),
    Column("score", Double, nullable=False),
    Column("expected_loss", Double, nullable=False),
    # Uniform on [0, 1), so "sample_key < fraction" selects a random sample.
    Column("draw", Double, key="sample_key", nullable=False),
    Column("queue", Text),  # "alert", "audit" or NULL.
    Column("audit_weight", Double),  # The sampling weight of an audited row: 1 / audit_rate.
    Column("verdict", Boolean),
    Column("outcome", Boolean),
    Column("outcome_at", Double, key="outcome_recorded_at"),
    Column("reviewer", Text),
    Column("reviewed_at", Double),
    Column("note", Text),
    Column("claimed_by", Text),
    Column("claimed_until", Double, key="claim_expires_at"),
    Column("reasons", Text, key="reasons_json", nullable=False),
    Column("features", Text, key="features_json", nullable=False),
    Column("claim_id", Integer),  # Incremented by each claim or renewal.
    Column("history", Text, key="history_json"),  # A list of CaseEvent. NULL if it is empty.
    # True if scored from a file, and so not part of the live traffic. Otherwise NULL.
    Column("imported", Boolean, key="is_imported"),
    # Covering indexes: monitoring and the review queue count from these without reading the wide rows.
    # Nearly every decision passes and is in no queue, so inserting it updates only the first index.
    Index("decisions_by_time", "created_at", "sample_key", "model_version", "score", "is_imported"),
    _make_partial_index("decisions_by_outcome", "outcome", "created_at", where="outcome IS NOT NULL"),
    _make_partial_index(
        "cases_by_time",
        "created_at",
        "queue",
        "outcome",
        "verdict",
        "score",
        "audit_weight",
        where="queue IS NOT NULL",
    ),
    _make_partial_index("waiting_by_score", "queue", "score", "created_at", where=_IS_PENDING_REVIEW),
    _make_partial_index("waiting_by_loss", "queue", "expected_loss", "created_at", where=_IS_PENDING_REVIEW),
    _make_partial_index(
        "judged_by_time",
        "reviewed_at",
        "id",
        "reviewer",
        "verdict",
        "queue",
        "outcome",
        where="verdict IS NOT NULL",
    ),
    _make_partial_index("claims_by_reviewer", "claimed_by", where="claimed_until IS NOT NULL"),
)

latency_counts = Table(
    "timings",
    metadata,
    Column("hour", BigInteger, key="unix_hour", primary_key=True),
    Column("status", Integer, key="status_code", primary_key=True),
    Column("bin", Integer, key="bin_index", primary_key=True),
    Column("requests", BigInteger, key="request_count", nullable=False),
    Column("seconds", Double, key="total_seconds", nullable=False),
)

alarm_periods = Table(
    "alarms",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("subject", Text, nullable=False),
    Column("level", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("model_version", Integer, nullable=False),
    Column("since", Double, key="start_time", nullable=False),
    Column("until", Double, key="end_time"),  # NULL while the alarm is active.
    Index(
        "active_alarms",
        "subject",
        unique=True,
        sqlite_where=text("until IS NULL"),
        postgresql_where=text("until IS NULL"),
    ),
)

drift_history = Table(
    "drift_history",
    metadata,
    Column("hour", BigInteger, key="unix_hour", primary_key=True, autoincrement=False),
    Column("psi", Double, key="max_psi", nullable=False),  # Over the leaves and all columns.
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", Text, key="user_name", nullable=False),
    Column("until", Double, key="expires_at", nullable=False),
)
