"""A four-leaf payment model with known scores, and helpers that call the service's HTTP API."""

from itertools import batched

from glasstree.model.decision import ThresholdRule
from glasstree.model.metadata import FeatureDistribution, ModelMetadata
from glasstree.model.tree import NO_BRANCH
from glasstree.service.scoring.schemas import MAX_BATCH_SIZE
from glasstree.service.web.auth import Tokens
from glasstree.table.schema import Column, Schema
from tests.random_models import ConditionSpec, NodeSpec, build_model

SECONDS_PER_DAY = 86_400
TOKENS = Tokens("full-token-for-tests", "scoring-token-for-tests")
FULL_ACCESS_HEADERS = {"Authorization": f"Bearer {TOKENS.full}"}
SCORING_HEADERS = {"Authorization": f"Bearer {TOKENS.scoring}"}

# One record for each leaf. The default alert threshold is 0.5.
SMALL_PAYMENT = {"amount": 20, "channel": "shop"}  # Scores 0.01.
LARGE_PAYMENT = {"amount": 200, "channel": "shop"}  # Scores 0.2.
ONLINE_PAYMENT = {"amount": 200, "channel": "online"}  # Scores 0.6.
HUGE_PAYMENT = {"amount": 2000, "channel": "online"}  # Scores 0.9.

DISTRIBUTIONS = {
    "amount": FeatureDistribution((0.8, 0.19, 0.01), 0.0, edges=(100.0, 1000.0)),
    "channel": FeatureDistribution((0.96, 0.04, 0.0), 0.0, levels=("shop", "online")),
}


def make_payment_model(amount_threshold=100.0, threshold=0.5, **metadata):
    """Return a model that alerts on "fraud" at ``threshold``. Its root splits at ``amount_threshold``."""
    schema = Schema.of((Column("amount"), Column("channel", "category", ("online", "shop"))))
    nodes = [
        NodeSpec(-1, conditions=(ConditionSpec(0, [amount_threshold], [0, 1]),), missing_branch=0),
        NodeSpec(0, class_weights=(8, 792)),
        NodeSpec(0, conditions=(ConditionSpec(1, [0, 1], [1, 0, NO_BRANCH]),), missing_branch=0),
        NodeSpec(2, class_weights=(32, 128)),
        NodeSpec(2, conditions=(ConditionSpec(0, [1000.0], [0, 1]),), missing_branch=0),
        NodeSpec(4, class_weights=(18, 12)),
        NodeSpec(4, class_weights=(9, 1)),
    ]
    default_metadata = {
        "study_settings": {"target": "label", "amount": "amount"},
        "amount_column": "amount",
        "distributions": DISTRIBUTIONS,
    }
    return build_model(
        schema,
        nodes,
        ("fraud", "ok"),
        target="label",
        decision=ThresholdRule("fraud", threshold),
        metadata=ModelMetadata(**default_metadata | metadata),
    )


class FakeClock:
    """A clock for ``Store`` that advances only when a test assigns to ``now``."""

    def __init__(self):
        self.now = 1_800_000_000.0  # 2027-01-15T08:00:00Z

    def __call__(self):
        return self.now


def assert_ok(response):
    """Assert that the status is 200, and return the decoded body."""
    assert response.status_code == 200, response.text
    return response.json()


def assert_error(response, status):
    """Assert that the response has ``status``, and return its error message."""
    assert response.status_code == status, response.text
    return response.json()["error"]


def post_score(client, transaction_id, features):
    return client.post("/v1/score", json={"id": transaction_id, "features": features})


def score_records(client, features_by_id):
    """Score the records in batches, assert that every request succeeds, and return the decisions."""
    transactions = [
        {"id": transaction_id, "features": features} for transaction_id, features in features_by_id.items()
    ]
    decisions = []
    for batch in batched(transactions, MAX_BATCH_SIZE, strict=False):
        decisions += assert_ok(client.post("/v1/score/batch", json={"transactions": batch}))["decisions"]
    return decisions


def repeat_record(id_prefix, count, features):
    """Return a dict that maps ``count`` ids, ``id_prefix`` plus an index, to the same features."""
    return {f"{id_prefix}{index}": features for index in range(count)}


def post_verdict(client, decision_id, positive, reviewer="ana"):
    path = f"/v1/decisions/{decision_id}/verdict"
    return client.post(path, params={"by": reviewer}, json={"positive": positive})


def post_outcomes(client, decision_ids, positive=True):
    """Record the same outcome for every id, assert that the request succeeds, and return its body."""
    outcomes = [{"id": decision_id, "positive": positive} for decision_id in decision_ids]
    return assert_ok(client.post("/v1/outcomes", json={"outcomes": outcomes}))
