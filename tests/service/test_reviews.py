from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from glasstree.errors import InputError
from glasstree.service.file_import import read_outcomes
from glasstree.service.store.decisions import record_outcomes
from glasstree.service.store.model_registry import register_model
from glasstree.service.store.search import search_decisions
from tests.service.helpers import (
    HUGE_PAYMENT,
    ONLINE_PAYMENT,
    SECONDS_PER_DAY,
    SMALL_PAYMENT,
    assert_error,
    assert_ok,
    make_payment_model,
    post_outcomes,
    post_score,
    post_verdict,
    repeat_record,
    score_records,
)


def list_pending_ids(client, **query):
    return [decision["id"] for decision in assert_ok(client.get("/v1/reviews", params=query))["cases"]]


def claim_next_id(client, reviewer, **body):
    """Claim a decision and return its id, or None if none is available."""
    decision = assert_ok(client.post("/v1/reviews/next", params={"by": reviewer}, json=body))["case"]
    return None if decision is None else decision["id"]


def test_list_pending_reviews_sorts_by_score_or_expected_loss_and_omits_labeled_decisions(client):
    alerts = {
        "a": HUGE_PAYMENT | {"amount": 1001},  # The expected loss is 0.9 * 1001.
        "b": ONLINE_PAYMENT,  # 0.6 * 200
        "c": ONLINE_PAYMENT | {"amount": 1000},  # 0.6 * 1000
        "d": HUGE_PAYMENT,  # 0.9 * 2000
    }
    score_records(client, alerts)
    assert_ok(post_score(client, "passed", SMALL_PAYMENT))
    assert list_pending_ids(client) == ["a", "d", "b", "c"]
    assert list_pending_ids(client, order="loss") == ["d", "a", "c", "b"]
    assert list_pending_ids(client, order="loss", limit=2, offset=1) == ["a", "c"]

    assert_ok(post_verdict(client, "a", True))
    post_outcomes(client, ["b"])
    assert list_pending_ids(client) == ["d", "c"]
    assert assert_ok(client.get("/v1/reviews"))["total"] == 2


def test_record_verdict_stores_reviewer_and_time_and_only_that_reviewer_can_amend_it(client, clock):
    assert_ok(post_score(client, "a", HUGE_PAYMENT))
    clock.now += 60

    response = client.post("/v1/decisions/a/verdict?by=ana", json={"positive": True, "note": "Called"})

    decision = assert_ok(response)
    assert decision["verdict"] == {
        "positive": True,
        "reviewer": "ana",
        "at": "2027-01-15T08:01:00Z",
        "note": "Called",
    }
    assert "ana already" in assert_error(post_verdict(client, "a", False, reviewer="ben"), 409)
    assert assert_ok(client.get("/v1/decisions/a")) == decision
    assert assert_ok(post_verdict(client, "a", False))["verdict"]["positive"] is False
    assert "by=" in assert_error(client.post("/v1/decisions/a/verdict", json={"positive": True}), 422)
    assert_error(post_verdict(client, "absent", True), 404)


def test_concurrent_reviewers_claim_distinct_decisions_and_only_one_verdict_is_recorded(client):
    reviewers = [f"r{index}" for index in range(8)]
    verdicts = [True, False] * 4
    score_records(client, repeat_record("t", 8, HUGE_PAYMENT))

    def send_verdict(positive, reviewer):
        return post_verdict(client, "t0", positive, reviewer)

    with ThreadPoolExecutor(8) as pool:
        claimed_ids = set(pool.map(lambda reviewer: claim_next_id(client, reviewer), reviewers))
        responses = list(pool.map(send_verdict, verdicts, reviewers))

    assert len(claimed_ids - {None}) == 8
    assert sorted(response.status_code for response in responses) == [200] + [409] * 7
    accepted_response = next(response for response in responses if response.status_code == 200)
    assert assert_ok(client.get("/v1/decisions/t0"))["verdict"] == accepted_response.json()["verdict"]


def test_claim_next_review_releases_a_claim_when_skipped_or_after_ten_minutes(client, clock):
    score_records(client, {"a": HUGE_PAYMENT, "b": ONLINE_PAYMENT})
    assert claim_next_id(client, "ana") == "a"
    assert claim_next_id(client, "ana") == "a"
    assert claim_next_id(client, "ana", skip=["a"]) == "b"
    assert claim_next_id(client, "ben") == "a"
    assert claim_next_id(client, "cy") is None
    clock.now += 601
    assert claim_next_id(client, "cy") == "a"


def post_claim(client, decision_id, reviewer, **query):
    return client.post(f"/v1/decisions/{decision_id}/claim", params={"by": reviewer, **query})


def list_events(client, decision_id):
    history = assert_ok(client.get(f"/v1/decisions/{decision_id}"))["history"]
    return [(event["who"], event["kind"], event["positive"], event["text"]) for event in history]


def test_claim_case_excludes_other_reviewers_until_it_expires_or_is_taken_over(client, clock):
    score_records(client, {"a": HUGE_PAYMENT, "b": ONLINE_PAYMENT})
    assert assert_ok(post_claim(client, "a", "ana"))["expires_at"] == "2027-01-15T08:10:00Z"

    assert claim_next_id(client, "ben") == "b"
    assert "ana has claimed" in assert_error(post_claim(client, "a", "ben"), 409)
    assert "ana has claimed" in assert_error(post_verdict(client, "a", True, "ben"), 409)
    assert assert_ok(client.delete("/v1/decisions/a/claim?by=ben"))["claimed_by"] == "ana"

    assert_ok(post_claim(client, "a", "ben", take_over=True))
    assert "ben has claimed" in assert_error(post_verdict(client, "a", True, "ana"), 409)
    assert list_events(client, "a") == [("ben", "take_over", None, "ana")]

    clock.now += 600
    assert_ok(post_verdict(client, "a", True, "ana"))
    assert "ana already" in assert_error(post_claim(client, "a", "ben", take_over=True), 409)


def test_release_claim_keeps_a_claim_that_was_renewed_after_claim_id(client):
    score_records(client, {"a": HUGE_PAYMENT})
    old_id, new_id = (assert_ok(post_claim(client, "a", "ana"))["claim_id"] for _ in range(2))

    assert assert_ok(client.delete(f"/v1/decisions/a/claim?by=ana&claim_id={old_id}"))["claimed_by"] == "ana"
    assert assert_ok(client.delete(f"/v1/decisions/a/claim?by=ana&claim_id={new_id}"))["claimed_by"] is None


def test_history_keeps_comments_and_notes_through_retries_amendment_and_undo(client):
    score_records(client, {"a": HUGE_PAYMENT})

    for method, resource, reviewer, body in [
        ("POST", "comments", "ben", {"text": "打过电话"}),
        ("POST", "verdict", "ana", {"positive": True, "note": "Stolen card"}),
        ("POST", "verdict", "ana", {"positive": False}),
        ("DELETE", "verdict", "ana", None),
        ("PUT", "outcome", "cy", {"positive": True}),
        ("PUT", "outcome", "cy", {"positive": None}),
    ]:
        for _ in range(2):  # The second request is a retry.
            assert_ok(client.request(method, f"/v1/decisions/a/{resource}?by={reviewer}", json=body))

    assert list_events(client, "a") == [
        ("ben", "comment", None, "打过电话"),
        ("ana", "verdict", True, "Stolen card"),
        ("ana", "verdict", False, ""),
        ("ana", "undo", None, ""),
        ("cy", "outcome", True, ""),
        ("cy", "outcome", None, ""),
    ]
    assert list_pending_ids(client) == ["a"]
    assert "empty" in assert_error(client.post("/v1/decisions/a/comments?by=ana", json={"text": " "}), 422)


def test_search_decisions_matches_a_literal_case_sensitive_prefix(client):
    ids = ["a", "a%1", "a-2", "a1", "a_1", "A1", "ab", "b", "交易1", "交通"]
    score_records(client, dict.fromkeys(ids, SMALL_PAYMENT))

    def search_ids(id_prefix, **query):
        decisions = assert_ok(client.get("/v1/decisions", params={"id_prefix": id_prefix, **query}))
        return [decision["id"] for decision in decisions]

    assert search_ids("a") == ["a", "a%1", "a-2", "a1", "a_1", "ab"]
    assert search_ids("a", limit=2) == ["a", "a%1"]
    assert search_ids("a%") == ["a%1"]
    assert search_ids("a_") == ["a_1"]
    assert search_ids("交易") == ["交易1"]
    assert search_ids("c") == []


def test_search_decisions_ignores_the_collation_of_a_postgresql_database(
    postgres_url, open_store, create_client
):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        database_name = connection.info.dbname
        connection.execute(
            f"CREATE DATABASE {database_name}_en TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'"
        )
    store = open_store(postgres_url.replace(database_name, f"{database_name}_en"), create=True)
    register_model(store, make_payment_model(), "shop.json", "test")
    score_records(create_client(store), dict.fromkeys(["a1", "A1", "a2"], SMALL_PAYMENT))  # English order.

    assert [decision.id for decision in search_decisions(store, "a", limit=2)] == ["a1", "a2"]


def test_list_judged_cases_applies_every_filter_and_sorts_by_newest_verdict(client, clock):
    assert_ok(client.patch("/v1/settings", json={"audit_rate": 1}))
    score_records(client, dict.fromkeys(["a", "b", "c", "pending"], HUGE_PAYMENT) | {"d": SMALL_PAYMENT})
    verdicts = [("a", True, "ana"), ("b", False, "ana"), ("c", True, "ben"), ("d", False, "ben")]
    for decision_id, positive, reviewer in verdicts:  # On 15, 16, 17 and 18 January.
        assert_ok(post_verdict(client, decision_id, positive, reviewer))
        clock.now += SECONDS_PER_DAY
    post_outcomes(client, ["a", "b"], positive=True)
    post_outcomes(client, ["c"], positive=False)

    for query, expected_ids in {
        "": "dcba",
        "reviewer=ana": "ba",
        "verdict=negative": "db",
        "outcome=positive": "ba",
        "outcome=negative": "c",
        "outcome=none": "d",
        "outcome=contradicts": "cb",
        "queue=audit": "d",
        "since=2027-01-16&until=2027-01-17": "cb",
        "reviewer=ben&verdict=positive&queue=alert": "c",
    }.items():
        page = assert_ok(client.get(f"/v1/verdicts?{query}"))
        assert [case["id"] for case in page["cases"]] == list(expected_ids), query
        assert page["total"] == len(expected_ids)
    page = assert_ok(client.get("/v1/verdicts?limit=1&offset=2"))
    assert (page["total"], [case["id"] for case in page["cases"]]) == (4, ["b"])


def test_audit_queue_samples_passed_decisions_at_audit_rate_without_changing_their_action(client):
    assert_ok(client.patch("/v1/settings", json={"audit_rate": 0.2}))
    records = repeat_record("t", 2000, SMALL_PAYMENT)

    assert {decision["action"] for decision in score_records(client, records)} == {"pass"}

    audited_ids = list_pending_ids(client, queue="audit", limit=1000)
    assert 300 < len(audited_ids) < 500
    assert list_pending_ids(client) == []
    assert_ok(post_verdict(client, audited_ids[0], False))
    unaudited_id = min(records.keys() - audited_ids)
    assert "outcome" in assert_error(post_verdict(client, unaudited_id, True), 409)


def test_record_outcomes_labels_any_decision_and_lists_unknown_ids(client):
    records = repeat_record("t", 1200, SMALL_PAYMENT)
    score_records(client, records)

    assert post_outcomes(client, [*records, "zz"]) == {"recorded": 1200, "unknown_ids": ["zz"]}
    post_outcomes(client, ["t1"], positive=False)

    assert assert_ok(client.get("/v1/decisions/t1"))["outcome"]["positive"] is False
    assert assert_ok(client.get("/v1/decisions/t999"))["outcome"]["positive"] is True


def test_read_outcomes_keeps_ids_exactly_as_written(client, store, tmp_path):
    expected = {"007": True, "7": False, "1.50": True, "NA": False, "ab": False, "AB": True}
    score_records(client, dict.fromkeys(expected, SMALL_PAYMENT))
    path = tmp_path / "outcomes.csv"
    path.write_text("ID,Label\n007,fraud\n7,ok\n1.50,fraud\nNA,ok\nab,ok\nAB,fraud\n")

    is_positive_by_id, _ = read_outcomes(store, path)
    assert is_positive_by_id == expected
    assert record_outcomes(store, is_positive_by_id).recorded_count == 6

    path.write_text("id\n007\n7\n")
    is_positive_by_id, _ = read_outcomes(store, path, all_positive=True)
    assert is_positive_by_id == {"007": True, "7": True}


def test_read_outcomes_rejects_an_unknown_contradictory_or_missing_label(store, tmp_path):
    path = tmp_path / "outcomes.csv"
    for rows_text, expected_message in (
        ("7,ok\n8,chargeback\n", "line 3"),
        ("7,ok\n7,fraud\n", "contradicts"),
        ("7,\n", "line 2"),
    ):
        path.write_text(f"id,label\n{rows_text}")
        with pytest.raises(InputError, match=expected_message):
            read_outcomes(store, path)
