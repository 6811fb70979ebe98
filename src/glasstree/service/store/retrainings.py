"""The stored result of each retraining, whether or not it promoted its challenger."""

from datetime import datetime

import msgspec
from msgspec import Struct, field
from sqlalchemy import Connection, insert, select

from glasstree.service.store.database import Store, encode_json
from glasstree.service.store.tables import retrainings


class ModelMetrics(Struct):
    """One model's metrics on the test rows, at its own threshold. ``precision`` is None without alerts."""

    __schema_name__ = "Showing"

    version: int = field(name="version")
    average_precision: float = field(name="average_precision")
    threshold: float = field(name="threshold")
    alert_rate: float = field(name="alert_rate")
    precision: float | None = field(name="precision")
    recall: float = field(name="recall")


class ModelComparison(Struct):
    """The champion and the challenger, evaluated on the same test rows.

    ``improvement`` is the challenger's average precision minus the champion's, followed by the lower and
    upper bounds of its 95% confidence interval.

    ``weighted_test_counts`` is the estimated number of decisions, and of positives, that the test rows
    represent. The metrics refer to those. It is None if each test row represents only itself.
    """

    __schema_name__ = "Contest"

    training_row_count: int = field(name="training_rows")
    test_row_count: int = field(name="test_rows")
    test_positive_count: int = field(name="test_positives")
    test_start_time: datetime = field(name="test_since")
    champion: ModelMetrics = field(name="champion")
    challenger: ModelMetrics = field(name="challenger")
    improvement: tuple[float, float, float] = field(name="gain")
    weighted_test_counts: tuple[int, int] | None = field(default=None, name="test_represents")


class RuleChanges(Struct):
    """How the challenger's alerting rules differ from the champion's. Every dict is keyed by rule text.

    Attributes
    ----------
    added, removed
        The score of each rule that only the challenger, or only the champion, has.
    kept
        The old and new score of each rule that both have.
    changed_alerts
        Retraining changes the text of most rules, so this identifies those that change a decision. For each,
        the number of test rows that it alerts on and the other model passes, and how many are positive.
    is_weighted
        Whether those numbers are sums of sampling weights, which estimate numbers of decisions.
    """

    __schema_name__ = "RuleChanges"

    added: dict[str, float] = field(name="added")
    removed: dict[str, float] = field(name="removed")
    kept: dict[str, tuple[float, float]] = field(name="kept")
    changed_alerts: dict[str, tuple[int, int]] = field(name="moved")
    is_weighted: bool = field(default=False, name="is_weighted")


class RetrainingResult(Struct):
    """One retraining. ``comparison`` and ``rule_changes`` are None if no challenger could be trained."""

    __schema_name__ = "Retraining"

    created_at: datetime = field(name="at")
    actor: str = field(name="who")
    is_promoted: bool = field(name="is_promoted")
    summary: str = field(name="summary")
    warnings: list[str] = field(default_factory=list, name="notes")
    comparison: ModelComparison | None = field(default=None, name="contest")
    rule_changes: RuleChanges | None = field(default=None, name="rules")


def add_retraining(connection: Connection, result: RetrainingResult) -> None:
    connection.execute(insert(retrainings).values(json=encode_json(result)))


def list_retrainings(store: Store, limit: int = 100) -> list[RetrainingResult]:
    """Return the latest ``limit`` results, newest first."""
    query = select(retrainings.c.json).order_by(retrainings.c.number.desc()).limit(limit)
    with store.open_connection() as connection:
        documents = connection.scalars(query).all()
    return [msgspec.json.decode(document, type=RetrainingResult) for document in documents]
