"""Scoring and explaining one record with the champion model."""

from dataclasses import replace
from math import isfinite
from pathlib import Path
from random import random

from sqlalchemy import Connection

from glasstree.errors import InputError
from glasstree.inspection.explainer import Explainer
from glasstree.inspection.explanation import Explanation
from glasstree.model.alerts import get_threshold_rule, limit_threshold
from glasstree.model.decision import ThresholdRule
from glasstree.model.model import Model
from glasstree.model.serialization import load
from glasstree.service.errors import ConflictError
from glasstree.service.scoring.schemas import Features, PredictResponse, ScoreResponse, Transaction
from glasstree.service.store.database import encode_json
from glasstree.service.store.decisions import DecisionRow, QueueName, get_action
from glasstree.service.store.model_registry import get_champion_version, read_model
from glasstree.service.store.settings import Settings, read_settings, read_settings_revision
from glasstree.table.encoding import encode_value
from glasstree.table.schema import Column

_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


class Scorer:
    """A snapshot of one revision of the settings, with the champion model that it names."""

    def __init__(self, revision: int, settings: Settings, model: Model) -> None:
        self.revision = revision
        self.settings = settings
        self.model = model
        self.model_version = get_champion_version(settings)
        self._prediction_explainer = Explainer(model)
        self._alert_explainer = None
        if settings.threshold is not None:
            self._alert_explainer = Explainer(replace_threshold(model, settings.threshold))
        amount_name = model.metadata.amount_column
        self._amount_column = Column(amount_name) if amount_name else None

    @classmethod
    def load_current(cls, connection: Connection, cached: Scorer | None = None) -> Scorer:
        """Return a scorer for the stored settings, reusing ``cached``, or its model, if still current."""
        if cached is not None and read_settings_revision(connection) == cached.revision:
            return cached
        revision, settings = read_settings(connection)
        model_version = get_champion_version(settings)
        if cached is not None and cached.model_version == model_version:
            return cls(revision, settings, cached.model)
        return cls(revision, settings, read_model(connection, model_version))

    def score_transaction(
        self, transaction: Transaction, now: float, is_imported: bool = False
    ) -> tuple[DecisionRow, ScoreResponse]:
        """Return the row to store, and the response to send once it is stored.

        Raises ``ConflictError`` if the model is not a binary classifier, and ``InputError`` for invalid
        features.
        """
        threshold = self.settings.threshold
        audit_rate = self.settings.audit_rate
        features = transaction.features
        if self._alert_explainer is None or threshold is None:
            raise ConflictError(
                "This model does not have two classes, so it raises no alerts. Use /v1/predict."
            )
        _check_scalar_features(features)
        explanation = self._alert_explainer.explain(features)
        score = explanation.score
        reasons = _list_reasons(explanation)

        sample_key = random()
        queue: QueueName | None = None
        if score >= limit_threshold(self.model, threshold):
            queue = "alert"
        elif sample_key < audit_rate:
            queue = "audit"

        row = DecisionRow(
            id=transaction.id,
            created_at=now,
            model_version=self.model_version,
            threshold=threshold,
            score=score,
            expected_loss=score * self._get_amount(features),
            sample_key=sample_key,
            queue=queue,
            audit_weight=1 / audit_rate if queue == "audit" else None,
            reasons_json=encode_json(reasons),
            features_json=encode_json(features),
            is_imported=is_imported or None,
        )
        return row, build_score_response(row, reasons)

    def predict(self, features: Features) -> PredictResponse:
        """Predict with the model file's own decision rule, ignoring the service's threshold."""
        _check_scalar_features(features)
        explanation = self._prediction_explainer.explain(features)
        probabilities = {str(label): probability for label, probability in explanation.probabilities.items()}
        return PredictResponse(
            prediction=explanation.prediction,
            probabilities=probabilities,
            reasons=_list_reasons(explanation),
            model_version=self.model_version,
        )

    def _get_amount(self, features: Features) -> float:
        """Return the transaction's amount: 1 if the model has no amount column, and 0 if it is missing."""
        if self._amount_column is None:
            return 1.0
        amount = encode_value(self._amount_column, features.get(self._amount_column.name), "the record")
        return amount if isfinite(amount) else 0.0


def replace_threshold(model: Model, threshold: float) -> Model:
    """Return a copy of the binary classifier ``model`` that alerts at ``threshold``."""
    rule = get_threshold_rule(model)
    assert rule is not None
    return replace(model, decision=ThresholdRule(rule.positive, limit_threshold(model, threshold)))


def build_score_response(row: DecisionRow, reasons: list[str]) -> ScoreResponse:
    """Return the response for ``row``. ``reasons`` is ``row.reasons_json``, already decoded."""
    return ScoreResponse(
        id=row.id,
        score=row.score,
        action=get_action(row.queue),
        reasons=reasons,
        model_version=row.model_version,
        threshold=row.threshold,
    )


def warm_up_kernels() -> None:
    """Load, or if necessary compile, every kernel that scoring can call, so that no request has to."""
    # This one-split tree routes a missing value to both leaves, which exercises fractional routing.
    stump = load(Path(__file__).with_name("stump.json"))
    records: list[Features] = [{"x": 0.0}, {"x": None}]
    for record in records:
        Explainer(stump).explain(record)
    stump.predict_proba(records)


def _list_reasons(explanation: Explanation) -> list[str]:
    conditions = [reason.condition for reason in explanation.reasons]
    return [*conditions, *explanation.fallbacks]


def _check_scalar_features(features: Features) -> None:
    if not _SCALAR_TYPES.issuperset(map(type, features.values())):
        name = next(name for name, value in features.items() if type(value) not in _SCALAR_TYPES)
        raise InputError(
            f"Column {name!r} contains an array or an object. Send a number, a string, a boolean or null."
        )
