"""Preconditions, rollbacks, and a seeded state-machine test of two users on two workers."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from copy import deepcopy
from itertools import product
from typing import NamedTuple

import pytest
from alembic.command import upgrade
from alembic.config import Config
from sqlalchemy import NullPool, create_engine, select, update

from glasstree.service.store.database import Store
from glasstree.service.store.model_registry import register_model
from glasstree.service.store.settings import update_settings
from glasstree.service.store.tables import champion_stack, decisions
from tests.service.helpers import HUGE_PAYMENT, assert_error, assert_ok, make_payment_model, score_records
from tests.service.processes import ServerProcess

REVIEWERS = ("ana", "ben")
CASE_IDS = ("a", "b", "c")  # In the order of the queue.
THRESHOLD_BY_VERSION = {1: 0.5, 2: 0.6, 3: 0.7}
SEED = 0
ROUND_COUNT = 200
TICK_SECONDS = 301
CLAIM_TICKS = 2  # A claim lasts 600 seconds.
CASE_ACTIONS = ("next", "claim", "take_over", "release", "verdict", "undo")
SETTINGS_ACTIONS = ("promote", "rollback", "threshold")


@pytest.fixture
def store(store):
    """A store in which versions 1, 2 and 3 were installed in turn."""
    for version in (2, 3):
        model = make_payment_model(10.0 * version, THRESHOLD_BY_VERSION[version])
        register_model(store, model, "model.json", "test")
    return store


def get_revision(client):
    return int(client.get("/v1/settings").headers["Settings-Revision"])


def test_roll_back_model_goes_further_back_after_an_old_version_is_promoted(client):
    assert_ok(client.post("/v1/models/2/promote"))

    for expected_version in (3, 2, 1):
        champion = next(model for model in assert_ok(client.get("/v1/models")) if model["is_champion"])
        assert champion["replaced"] == expected_version
        assert assert_ok(client.post("/v1/rollback"))["model_version"] == expected_version
    assert "none to roll back" in assert_error(client.post("/v1/rollback"), 409)


def test_migration_rebuilds_champion_stack_from_change_log(tmp_path):
    path = tmp_path / "store.db"
    changes = [(1, "Installed a"), (2, "Installed b"), (3, "Installed c"), (2, "Rolled back from version 3")]
    changes += [(4, "Installed d"), (2, "Promoted version 2")]
    with create_engine(f"sqlite:///{path}", poolclass=NullPool).begin() as connection:
        alembic_config = Config(attributes={"connection": connection})
        alembic_config.set_main_option("script_location", "glasstree.service.store:migrations")
        upgrade(alembic_config, "1")
        for revision, (version, reason) in enumerate(changes, start=1):
            row = (revision, reason, json.dumps({"model_version": [None, version]}))
            connection.exec_driver_sql("INSERT INTO changes VALUES (?, 0, 'ana', ?, ?)", row)

    with Store(path) as store, store.open_connection() as connection:
        query = select(champion_stack.c.version).order_by(champion_stack.c.position)
        assert connection.scalars(query).all() == [1, 2, 4, 2]


def test_check_precondition_conflicts_only_with_changes_to_the_same_settings(client):
    url = f"/v1/settings?expected_revision={get_revision(client)}"
    assert_ok(client.patch("/v1/settings?by=ben", json={"audit_rate": 0.5}))

    assert "ben changed the audit rate from 0.01 to 0.5" in assert_error(
        client.patch(url, json={"audit_rate": 0.2}), 409
    )
    assert assert_ok(client.patch(url, json={"window_days": 3}))["audit_rate"] == 0.5
    assert "latest is" in assert_error(client.post("/v1/rollback?expected_revision=99"), 409)


def test_check_precondition_ignores_adjustments_of_the_threshold_to_a_budget(client, store):
    assert_ok(client.put("/v1/threshold", json={"alerts_per_day": 100}))
    url = f"/v1/threshold?expected_revision={get_revision(client)}"
    update_settings(store, "glasstree", threshold=0.8)

    assert_ok(client.put(url, json={"alerts_per_day": 200}))
    assert "alerts per day" in assert_error(client.put(url, json={"threshold": 0.3}), 409)


class Request(NamedTuple):
    user: str
    action: str
    case_id: str
    value: object  # A verdict, a version or a threshold.
    precondition: dict


class ReferenceService:
    """What the documentation promises, for one request at a time."""

    def __init__(self):
        self.claims = {}  # The holder and the remaining ticks, by case id.
        self.verdicts = {}  # The reviewer and the label, by case id.
        self.champion_stack = [1, 2, 3]
        self.threshold_by_version = dict(THRESHOLD_BY_VERSION)
        self.revision = 3
        self.model_revision = 3  # The revision that last changed the champion.

    def advance_time(self):
        self.claims = {
            case_id: (holder, ticks - 1) for case_id, (holder, ticks) in self.claims.items() if ticks > 1
        }

    def get_state(self):
        version = self.champion_stack[-1]
        holders = {case_id: holder for case_id, (holder, _) in self.claims.items()}
        return holders, self.verdicts, version, self.threshold_by_version[version], self.revision

    def apply_request(self, request, locked_id):
        """Return the expected summary of the response."""
        if request.action in SETTINGS_ACTIONS:
            return self._change_settings(request)
        if request.action == "next":
            return self._claim_next(request.user, locked_id)
        return self._change_case(request)

    def _is_held_by_another(self, case_id, user):
        return case_id in self.claims and self.claims[case_id][0] != user

    def _claim_next(self, user, locked_id):
        for case_id in CASE_IDS:
            if not (
                case_id == locked_id or case_id in self.verdicts or self._is_held_by_another(case_id, user)
            ):
                self.claims[case_id] = (user, CLAIM_TICKS)
                return case_id
        return None

    def _change_case(self, request):
        user, action, case_id, positive, _ = request
        reviewer, _ = self.verdicts.get(case_id, (None, None))
        is_held_by_another = self._is_held_by_another(case_id, user)
        if action == "release":
            if not is_held_by_another:
                self.claims.pop(case_id, None)
        elif action in ("claim", "take_over"):
            if reviewer or (is_held_by_another and action == "claim"):
                return 409
            self.claims[case_id] = (user, CLAIM_TICKS)
        elif reviewer not in (None, user) or (is_held_by_another and action == "verdict"):
            return 409
        elif action == "verdict":
            self.verdicts[case_id] = (user, positive)
            self.claims.pop(case_id, None)
        elif reviewer:  # An undo.
            del self.verdicts[case_id]
            self.claims[case_id] = (user, CLAIM_TICKS)
        return 200

    def _change_settings(self, request):
        version = self.champion_stack[-1]
        required_revision = self.revision if request.action == "threshold" else self.model_revision
        if (
            request.precondition.get("expected_version", version) != version
            or request.precondition.get("expected_revision", required_revision) < required_revision
            or (request.action == "rollback" and len(self.champion_stack) == 1)
        ):
            return 409
        if request.action == "threshold":
            self.revision += request.value != self.threshold_by_version[version]
            self.threshold_by_version[version] = request.value
        elif request.action == "rollback" or request.value != version:
            if request.action == "rollback":
                self.champion_stack.pop()
            else:
                self.champion_stack.append(request.value)
            self.revision += 1
            self.model_revision = self.revision
        return self.champion_stack[-1], self.threshold_by_version[self.champion_stack[-1]]


def generate_request(rng, user, actions, case_id, seen_state):
    action = rng.choice(actions)
    values = {"promote": (1, 2, 3), "threshold": (0.1, 0.2, 0.3, 0.4)}.get(action, (True, False))
    *_, version, _, revision = seen_state
    precondition = rng.choice([{"expected_version": version}, {"expected_revision": revision}])
    return Request(user, action, case_id, rng.choice(values), precondition)


def send_request(client, request):
    """Return a summary of the response: a status, a claimed id, or the new version and threshold."""
    case_path = f"/v1/decisions/{request.case_id}"
    method, path, query, body = {
        "next": ("POST", "/v1/reviews/next", {}, {}),
        "claim": ("POST", f"{case_path}/claim", {}, None),
        "take_over": ("POST", f"{case_path}/claim", {"take_over": True}, None),
        "release": ("DELETE", f"{case_path}/claim", {}, None),
        "verdict": ("POST", f"{case_path}/verdict", {}, {"positive": request.value}),
        "undo": ("DELETE", f"{case_path}/verdict", {}, None),
        "promote": ("POST", f"/v1/models/{request.value}/promote", request.precondition, None),
        "rollback": ("POST", "/v1/rollback", request.precondition, None),
        "threshold": ("PUT", "/v1/threshold", request.precondition, {"threshold": request.value}),
    }[request.action]
    response = client.request(method, path, params={"by": request.user, **query}, json=body)
    if response.status_code != 200:
        return response.status_code
    if request.action in SETTINGS_ACTIONS:
        return response.json()["model_version"], response.json()["threshold"]
    if request.action == "next":
        return (response.json()["case"] or {}).get("id")
    return 200


def read_state(client):
    cases = assert_ok(client.get("/v1/decisions?id_prefix="))
    holders = {case["id"]: case["claimed_by"] for case in cases if case["claimed_by"]}
    verdicts = {
        case["id"]: (verdict["reviewer"], verdict["positive"])
        for case in cases
        if (verdict := case["verdict"])
    }
    response = client.get("/v1/settings")
    settings = assert_ok(response)
    revision = int(response.headers["Settings-Revision"])
    return holders, verdicts, settings["model_version"], settings["threshold"], revision


def find_serial_execution(reference, requests, results, state):
    """Return ``reference`` after an order of the two requests that gives ``results`` and ``state``, or None.

    On PostgreSQL, "next" passes over a case whose row the other request has locked at that moment.
    """
    for order, skips_locked_row in product([(0, 1), (1, 0)], [False, True]):
        candidate = deepcopy(reference)
        expected_results = [None, None]
        for index in order:
            other_request = requests[1 - index]
            locked_id = results[1 - index] if other_request.action == "next" else other_request.case_id
            expected_results[index] = candidate.apply_request(requests[index], skips_locked_row and locked_id)
        if expected_results == results and candidate.get_state() == state:
            return candidate
    return None


@pytest.fixture
def workers(store, open_store, create_client):
    """Clients of two workers: server processes on PostgreSQL, and in-process applications on SQLite."""
    if store.sqlite_path:
        yield [create_client(open_store(store.database_url)) for _ in range(2)]
    else:
        with ExitStack() as stack:
            yield [stack.enter_context(ServerProcess("--store", store.database_url)).client for _ in range(2)]


def test_simultaneous_requests_to_two_workers_match_a_serial_execution(store, workers):
    """So no case has two holders, and no change applies to a version other than the one that it states."""
    rng = random.Random(SEED)
    score_records(workers[0], dict.fromkeys(CASE_IDS, HUGE_PAYMENT))
    reference = ReferenceService()
    states = [read_state(workers[0])]
    result_counts = Counter()

    with ThreadPoolExecutor(2) as pool:
        for round_index in range(ROUND_COUNT):
            if rng.random() < 0.1:
                reference.advance_time()
                with store.begin_transaction() as connection:  # The workers use the system clock.
                    earlier_expiry = decisions.c.claim_expires_at - TICK_SECONDS
                    connection.execute(update(decisions).values(claim_expires_at=earlier_expiry))
            # Both users act on the same thing at once, each from a page that may be out of date.
            actions = rng.choice([CASE_ACTIONS, CASE_ACTIONS, SETTINGS_ACTIONS])
            case_id = rng.choice(CASE_IDS)
            requests = [
                generate_request(rng, user, actions, case_id, rng.choice(states[-4:])) for user in REVIEWERS
            ]

            results = list(pool.map(send_request, rng.sample(workers, 2), requests))

            states.append(read_state(rng.choice(workers)))
            reference = find_serial_execution(reference, requests, results, states[-1])
            assert reference, f"Round {round_index}: {requests} gave {results}, from and to {states[-2:]}"
            for request, result in zip(requests, results, strict=True):
                result_counts[request.action, result == 409] += 1

    for action in ("claim", "take_over", "verdict", "undo", *SETTINGS_ACTIONS):
        assert result_counts[action, False], f"No {action} succeeded."
        assert result_counts[action, True], f"No {action} conflicted."
