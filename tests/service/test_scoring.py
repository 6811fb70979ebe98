import html
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import pytest

from glasstree import TreeEditor
from glasstree.model.alerts import get_threshold_rule
from glasstree.model.decision import CostMatrixRule
from glasstree.service.store.database import Store
from glasstree.service.store.model_registry import register_model
from glasstree.table.schema import Column, Schema
from tests.random_models import (
    compute_reference_values,
    make_random_model,
    make_random_records,
    predict_reference,
)
from tests.service.helpers import (
    HUGE_PAYMENT,
    LARGE_PAYMENT,
    ONLINE_PAYMENT,
    SMALL_PAYMENT,
    assert_error,
    assert_ok,
    make_payment_model,
    post_score,
    repeat_record,
    score_records,
)


def test_score_returns_score_action_reasons_and_model_version(client):
    decision = assert_ok(post_score(client, "t1", ONLINE_PAYMENT))
    reasons = decision.pop("reasons")
    assert decision == {"id": "t1", "score": 0.6, "action": "review", "model_version": 1, "threshold": 0.5}
    assert "channel = online" in reasons[0]
    assert "amount" in reasons[1]
    assert assert_ok(post_score(client, "t2", LARGE_PAYMENT))["action"] == "pass"


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_score_sends_the_same_headers_and_is_timed_with_a_token_or_a_session(client):
    token_response = post_score(client, "t1", ONLINE_PAYMENT)
    assert_ok(client.post("/login", json={"name": "ana"}))
    del client.headers["Authorization"]
    client.headers["X-CSRF-Token"] = re.search(r'data-csrf-token="(\w+)"', client.get("/models").text)[1]

    session_response = post_score(client, "t2", ONLINE_PAYMENT)

    assert token_response.headers["Cache-Control"] == "no-store"
    assert dict(token_response.headers) == dict(session_response.headers)
    assert "glasstree_score_seconds_count 2.0" in client.get("/metrics").text


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_score_follows_overridden_leaves_instead_of_their_rows(empty_store, create_client):
    records = [SMALL_PAYMENT, LARGE_PAYMENT, ONLINE_PAYMENT, HUGE_PAYMENT]
    fraud_counts = [0, 2, 6, 9]  # Of ten rows each.
    labels = ["fraud" if index < count else "ok" for count in fraud_counts for index in range(10)]
    editor = TreeEditor([record for record in records for _ in range(10)], labels, make_payment_model())
    editor.set_label("1", "fraud")
    register_model(empty_store, editor.set_label("2.2.2", "ok"), "edited.json", "test")
    client = create_client(empty_store)

    decisions = [assert_ok(post_score(client, f"t{index}", record)) for index, record in enumerate(records)]

    assert [decision["score"] for decision in decisions] == pytest.approx([1, 0.2, 0.6, 0])
    assert [decision["action"] for decision in decisions] == ["review", "pass", "review", "pass"]
    assert decisions[0]["reasons"] == ["amount <= 100"]
    assert [case["id"] for case in assert_ok(client.get("/v1/reviews"))["cases"]] == ["t0", "t2"]


def test_score_accepts_the_example_request_on_the_models_page(client):
    request_body = html.unescape(re.search(r"<pre>(.*?)</pre>", client.get("/models").text, re.S)[1])
    assert assert_ok(client.post("/v1/score", content=request_body))["action"] == "pass"


def test_score_stores_the_decision_with_its_features_and_threshold(client):
    features = ONLINE_PAYMENT | {"merchant": "湿度 \0 <b>"}
    score_response = assert_ok(post_score(client, "t1", features))

    stored_decision = assert_ok(client.get("/v1/decisions/t1"))

    assert {key: stored_decision[key] for key in score_response} == score_response
    assert stored_decision["features"] == features
    assert stored_decision["expected_loss"] == 120
    assert stored_decision["at"] == "2027-01-15T08:00:00Z"
    assert_error(client.get("/v1/decisions/t2"), 404)


def test_score_alerts_when_the_score_equals_the_threshold(client):
    assert_ok(client.put("/v1/threshold", json={"threshold": 0.2}))
    assert assert_ok(post_score(client, "t1", LARGE_PAYMENT))["action"] == "review"


def test_score_returns_the_stored_decision_for_a_repeated_id_after_the_model_changes(client, store):
    first_decision = assert_ok(post_score(client, "t1", ONLINE_PAYMENT))
    assert_ok(client.put("/v1/threshold", json={"threshold": 0.95}))
    assert assert_ok(post_score(client, "t1", {"channel": "online", "amount": 200.0})) == first_decision

    model = make_payment_model()
    renamed_schema = Schema.of((Column("sum"), model.schema.inputs[1]))
    register_model(store, replace(model, schema=renamed_schema), "new", "test")
    assert assert_ok(post_score(client, "t1", ONLINE_PAYMENT)) == first_decision
    assert "'sum'" in assert_error(post_score(client, "t2", ONLINE_PAYMENT), 422)


def test_score_returns_409_for_a_repeated_id_with_different_features(client):
    assert_ok(post_score(client, "t1", ONLINE_PAYMENT))
    assert "'amount'" in assert_error(post_score(client, "t1", HUGE_PAYMENT), 409)
    assert assert_ok(client.get("/v1/decisions/t1"))["features"] == ONLINE_PAYMENT


def test_score_batch_stores_all_transactions_or_none(client):
    def post_batch(*items):
        transactions = [{"id": transaction_id, "features": features} for transaction_id, features in items]
        return client.post("/v1/score/batch", json={"transactions": transactions})

    response = post_batch(("b", HUGE_PAYMENT), ("a", SMALL_PAYMENT), ("b", HUGE_PAYMENT))
    ids_and_scores = [(decision["id"], decision["score"]) for decision in assert_ok(response)["decisions"]]
    assert ids_and_scores == [("b", 0.9), ("a", 0.01), ("b", 0.9)]

    conflict_response = post_batch(("c", SMALL_PAYMENT), ("a", HUGE_PAYMENT))
    assert "transactions[1], id 'a'" in assert_error(conflict_response, 409)
    assert "transactions[1]" in assert_error(post_batch(("c", SMALL_PAYMENT), ("d", {"amount": 1})), 422)
    assert_error(client.get("/v1/decisions/c"), 404)

    assert assert_ok(post_batch()) == {"decisions": []}
    assert "1000" in assert_error(post_batch(*repeat_record("e", 1001, SMALL_PAYMENT).items()), 422)


def test_score_stores_one_decision_per_id_under_concurrent_valid_and_invalid_requests(store, create_client):
    clients = [create_client(store), create_client(store)]
    records = [SMALL_PAYMENT, HUGE_PAYMENT, SMALL_PAYMENT, {"amount": "x", "channel": "shop"}]
    requests = [(f"t{index}", features) for index in range(30) for features in records]

    def send_request(request_index):
        return post_score(clients[request_index % len(clients)], *requests[request_index])

    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(send_request, range(len(requests))))

    for (transaction_id, features), response in zip(requests, responses, strict=True):
        stored_features = assert_ok(clients[0].get(f"/v1/decisions/{transaction_id}"))["features"]
        expected_statuses = (200,) if features == stored_features else (409, 422)
        assert response.status_code in expected_statuses


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_score_rejects_an_invalid_body_and_names_the_field(client):
    invalid_ids = (7, "", "a/b", "..", "a\n", "a ", "x" * 201)
    for body, expected_status, expected_pattern in [
        ({"id": "t", "features": {"amuont": 5, "channel": "shop"}}, 422, "'amount'.*'amuont'"),
        ({"id": "t", "features": {"amount": "five", "channel": "shop"}}, 422, "'amount' needs a number"),
        ({"id": "t", "features": {"amount": 10**400, "channel": "shop"}}, 422, "'amount' needs a number"),
        ({"id": "t", "features": SMALL_PAYMENT | {"basket": [1]}}, 422, "'basket'"),
        ({"id": "t", "feature": SMALL_PAYMENT}, 422, "`feature`"),
        ({"features": SMALL_PAYMENT}, 422, "`id`"),
        *(({"id": invalid_id, "features": SMALL_PAYMENT}, 422, r"\$\.id") for invalid_id in invalid_ids),
        (b"{", 400, "not JSON"),
        ({"id": "t", "features": SMALL_PAYMENT | {"amount": float("nan")}}, 400, "write null"),
        (b'{"id": "\xff", "features": {}}', 400, "not JSON"),
        (b'{"id": "t", "features": {"a":' + b"[" * 100_000, 400, "nested"),
        ({"id": "t", "features": SMALL_PAYMENT | {"text": "x" * 300_000}}, 413, "262,144"),
    ]:
        content = body if isinstance(body, bytes) else json.dumps(body)
        message = assert_error(client.post("/v1/score", content=content), expected_status)
        assert re.search(expected_pattern, message)
    assert assert_ok(client.get("/v1/monitor"))["decisions"] == 0


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_bulk_routes_reject_an_empty_or_oversized_body(client):
    assert "empty" in assert_error(client.post("/v1/outcomes"), 400)
    for path in ("/v1/score/batch", "/v1/outcomes"):
        assert_error(client.post(path, content=b" " * (8 * 2**20 + 1)), 413)


def test_score_accepts_missing_values_and_explains_unseen_categories(client):
    decision = assert_ok(post_score(client, "t1", {"amount": 200, "channel": "phone"}))
    assert decision["score"] == 0.2
    assert any("channel" in reason and "seen" in reason for reason in decision["reasons"])
    assert assert_ok(post_score(client, "t2", {"amount": None, "channel": None}))["score"] == 0.01


@pytest.mark.parametrize("seed", range(8))
def test_predict_and_score_match_the_reference_implementation_on_random_models(seed, tmp_path, create_client):
    task, decision = [("regression", None), ("classification", "threshold"), (None, "any")][seed % 3]
    model = make_random_model(seed, task=task, hostile=seed % 2, decision=decision)
    records = make_random_records(model, 40, seed)
    json_records = msgspec.to_builtins(records)
    with Store(tmp_path / "store.db", create=True) as store:
        register_model(store, model, "random", "test")
        client = create_client(store)

        request_body = {"records": [{"features": record} for record in json_records]}
        results = assert_ok(client.post("/v1/predict/batch", json=request_body))["predictions"]
        predictions = [result["prediction"] for result in results]
        expected = [predict_reference(model, record) for record in records]
        assert predictions == (pytest.approx(expected) if model.is_regression else expected)
        assert assert_ok(client.post("/v1/predict", json={"features": json_records[0]})) == results[0]

        if rule := get_threshold_rule(model):
            features_by_id = {f"t{index}": record for index, record in enumerate(json_records)}
            scores = [result["score"] for result in score_records(client, features_by_id)]
            positive_index = model.classes.index(rule.positive)
            expected_scores = [compute_reference_values(model, record)[positive_index] for record in records]
            assert scores == pytest.approx(expected_scores)
            assert client.get("/review/t0").status_code == 200
        else:
            assert "/v1/predict" in assert_error(post_score(client, "t", json_records[0]), 409)
        for path in ("/review", "/threshold", "/monitor", "/models", "/metrics"):
            assert client.get(path).status_code == 200


def test_get_threshold_rule_defaults_to_the_rarer_class_at_the_break_even_probability():
    model = replace(make_payment_model(), decision=None)
    rule = get_threshold_rule(model)
    assert rule.positive == "fraud"
    assert rule.threshold == 0.5
    assert get_threshold_rule(replace(model, decision=CostMatrixRule(((0, 9), (1, 0))))).threshold == 0.1


def test_warm_up_kernels_loads_every_kernel_that_scoring_uses():
    program = f"""
import sys
from unittest.mock import patch

sys.path = {sys.path!r}

import msgspec

from glasstree.kernels.compilation import loader
from glasstree.model.serialization import deserialize_model, serialize_model
from glasstree.service.scoring.scorer import Scorer, warm_up_kernels
from glasstree.service.store.settings import Settings
from tests.random_models import make_random_records, make_varied_models

with patch.object(loader, "load_overloads", wraps=loader.load_overloads) as load_overloads:
    warm_up_kernels()
assert load_overloads.called
loader.load_overloads = None  # Loading another kernel raises TypeError.
for model in make_varied_models(30):
    scorer = Scorer(1, Settings(model_version=1), deserialize_model(serialize_model(model)))
    for record in make_random_records(model, 20):
        scorer.predict(msgspec.to_builtins(record))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
