"""The request and response bodies for one transaction or record.

``field(name=...)`` and ``__schema_name__`` declare the JSON keys and OpenAPI names that clients depend on.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from glasstree.service.store.decisions import Action
from glasstree.service.validation import ID_PATTERN

MAX_BATCH_SIZE = 1_000
MAX_ID_LENGTH = 200
ID_FORMAT_DESCRIPTION = "No slash, control character, leading or trailing space, or leading dot."

TransactionId = Annotated[
    str,
    Meta(
        max_length=MAX_ID_LENGTH,
        pattern=ID_PATTERN,
        description=f"Unique to the transaction. {ID_FORMAT_DESCRIPTION}",
    ),
]
Features = Annotated[
    dict[str, Any],
    Meta(
        description=(
            "Every column that the model reads, with null for a missing value. Extra columns are allowed."
        )
    ),
]


class Transaction(Struct, forbid_unknown_fields=True, gc=False):
    """The request body of ``/v1/score``."""

    __schema_name__ = "Transaction"

    id: TransactionId = field(name="id")
    features: Features = field(name="features")


class ScoreResponse(Struct, gc=False):
    """The response body of ``/v1/score``."""

    __schema_name__ = "Answer"

    id: str = field(name="id")
    score: float = field(name="score")
    action: Action = field(name="action")
    reasons: list[str] = field(name="reasons")
    model_version: int = field(name="model_version")
    threshold: float = field(name="threshold")


class PredictRequest(Struct, forbid_unknown_fields=True):
    """The request body of ``/v1/predict``."""

    __schema_name__ = "Record"

    features: Features = field(name="features")


class PredictResponse(Struct):
    """The response body of ``/v1/predict``. ``prediction`` is a class label, or a number for regression."""

    __schema_name__ = "Prediction"

    prediction: Any = field(name="prediction")
    probabilities: dict[str, float] = field(name="probabilities")
    reasons: list[str] = field(name="reasons")
    model_version: int = field(name="model_version")
