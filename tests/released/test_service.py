"""A released store opens with all its contents and accepts new writes, through the released HTTP API."""

import json
import re
from typing import NamedTuple

import httpx
import pytest

import glasstree
from glasstree.service.store.database import Store
from glasstree.service.store.model_registry import register_model
from glasstree.service.store.settings import load_settings
from tests.commands import run_command, start_server
from tests.released.comparison import find_differences, find_structure_differences
from tests.released.golden_files import read_bytes, read_json
from tests.requirements import create_postgres_database, require_module

# A claim expires after ten minutes, so ``claimed_by`` depends on when the test runs.
TIME_DEPENDENT_KEYS = {"claimed_by"}
OPENAPI_PROSE_KEYS = {"description", "summary", "tags"}


class Service(NamedTuple):
    store: str
    client: httpx.Client
    released_responses: dict
    initial_responses: dict  # By route, before any test wrote to the store.

    def send_request(self, method, route, **body):
        response = self.client.request(method, route, json=body or None)
        assert response.status_code == 200, response.text
        return response.json()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def service(request, release, tmp_path_factory):
    """Serve a copy of the released store. The module's tests share it, and may run in any order."""
    if request.param == "sqlite":
        store = tmp_path_factory.mktemp("store") / "released.db"
        store.write_bytes(read_bytes(release / "store/sqlite.db.gz"))
    else:
        store = create_postgres_database(request.getfixturevalue("postgres_socket_directory"))
        with require_module("psycopg").connect(store) as connection:
            connection.execute(read_bytes(release / "store/postgresql.sql.gz"))
    released_responses = read_json(release / f"store/{request.param}.responses.json.gz")
    with start_server("--store", store) as client:
        initial_responses = {route: client.get(route).json() for route in released_responses["contents"]}
        yield Service(
            store=str(store),
            client=client,
            released_responses=released_responses,
            initial_responses=initial_responses,
        )


def list_stored_decisions(service):
    contents = service.released_responses["contents"]
    return [response for route, response in contents.items() if route.startswith("/v1/decisions/")]


def list_prometheus_series(text):
    """Return each sample's metric name and label names."""
    samples = re.findall(r"^(\w+)(\{.*\})? ", text, re.MULTILINE)
    return {(name, *re.findall(r'(\w+)="', labels)) for name, labels in samples}


def find_openapi_differences(actual, released, path="$"):
    """Describe each part of the ``released`` document that ``actual`` lacks. Lists are treated as sets."""
    if isinstance(released, dict) and isinstance(actual, dict):
        is_property_map = path.endswith(".properties")  # Its keys are field names, such as "summary".
        differences = []
        for key, released_value in released.items():
            if key in OPENAPI_PROSE_KEYS and not is_property_map:
                continue
            if key in actual:
                differences += find_openapi_differences(actual[key], released_value, f"{path}.{key}")
            else:
                differences.append(f"{path}.{key} is missing")
        return differences
    if isinstance(released, list) and isinstance(actual, list):
        return [
            f"{path} lacks {released_item!r}"
            for released_item in released
            if all(find_openapi_differences(item, released_item, path) for item in actual)
        ]
    return find_differences(actual, released, path=path)


def test_store_returns_released_contents(service):
    released_contents = service.released_responses["contents"]

    assert find_differences(service.initial_responses, released_contents, TIME_DEPENDENT_KEYS) == []


def test_migration_starts_history_with_released_verdict(service):
    judged_decisions = [decision for decision in list_stored_decisions(service) if decision["verdict"]]
    assert judged_decisions

    for decision in judged_decisions:
        verdict = decision["verdict"]
        assert service.initial_responses[f"/v1/decisions/{decision['id']}"]["history"] == [
            {
                "at": verdict["at"],
                "who": verdict["reviewer"],
                "kind": "verdict",
                "positive": verdict["positive"],
                "text": verdict["note"],
            }
        ]


def test_stored_models_predict_as_released(service, release, tmp_path):
    transactions = glasstree.read_table(release / "data/new_transactions.csv")

    def predict_probabilities(model_file):
        path = tmp_path / "model.json"
        path.write_text(json.dumps(model_file))
        return glasstree.load(path).predict_proba(transactions).tolist()

    for version, released_file in service.released_responses["model_files"].items():
        model_file = service.send_request("GET", f"/v1/models/{version}")
        assert predict_probabilities(model_file) == predict_probabilities(released_file)


def test_register_model_recognizes_released_model_files(service, tmp_path):
    """Otherwise the first restart after an upgrade would undo every retraining and rollback."""
    path = tmp_path / "model.json"
    with Store(service.store) as store:
        expected_settings = load_settings(store)
        for version, released_file in service.released_responses["model_files"].items():
            path.write_text(json.dumps(released_file))

            result = register_model(store, glasstree.load(path), "model.json", "test")

            assert result == (int(version), expected_settings)


def test_score_returns_stored_decision_for_repeated_id(service):
    for decision in list_stored_decisions(service):
        response = service.send_request("POST", "/v1/score", id=decision["id"], features=decision["features"])

        keys = ("id", "score", "action", "reasons", "model_version", "threshold")
        assert find_differences(response, {key: decision[key] for key in keys}) == []


def test_store_accepts_new_decision_verdict_and_outcome(service):
    champion_version = service.send_request("GET", "/v1/settings")["model_version"]
    alert = next(
        decision
        for decision in list_stored_decisions(service)
        if decision["action"] == "review" and decision["model_version"] == champion_version
    )

    service.send_request("POST", "/v1/score", id="new", features=alert["features"])
    service.send_request("POST", "/v1/decisions/new/verdict?by=carla", positive=True, note="Confirmed.")
    service.send_request("POST", "/v1/outcomes", outcomes=[{"id": "new", "positive": False}])

    expected = {
        "score": alert["score"],
        "expected_loss": alert["expected_loss"],
        "verdict": {"positive": True, "reviewer": "carla", "note": "Confirmed."},
        "outcome": {"positive": False},
    }
    assert find_differences(service.send_request("GET", "/v1/decisions/new"), expected) == []


def test_rollback_and_promote_restore_stored_thresholds(service):
    settings = service.send_request("GET", "/v1/settings")
    [*_, first_change] = service.released_responses["contents"]["/v1/changes"]

    rolled_back = service.send_request("POST", "/v1/rollback?by=carla")
    promoted = service.send_request("POST", f"/v1/models/{settings['model_version']}/promote?by=carla")

    assert rolled_back["model_version"] == first_change["moves"]["model_version"][1]
    assert rolled_back["threshold"] == first_change["moves"]["threshold"][1]
    assert promoted == settings
    assert [change["who"] for change in service.send_request("GET", "/v1/changes")[:2]] == ["carla", "carla"]


def test_retrain_adds_model_from_stored_labels(service):
    released_contents = service.released_responses["contents"]

    run_command("retrain", "--store", service.store, "--no-promote")

    [retraining, *earlier_retrainings] = service.send_request("GET", "/v1/retrainings")
    assert find_differences(earlier_retrainings, released_contents["/v1/retrainings"]) == []
    assert retraining["contest"]["test_positives"] > 0


def test_monitor_and_metrics_keep_released_fields(service):
    # The stored decisions leave the monitor's window as time passes, and drift needs recent ones.
    transactions = [
        {"id": f"{decision['id']}-copy-{copy_index}", "features": decision["features"]}
        for decision in list_stored_decisions(service)
        for copy_index in range(10)
    ]
    service.send_request("POST", "/v1/score/batch", transactions=transactions)

    status = service.send_request("GET", "/v1/monitor?days=2")
    series = list_prometheus_series(service.client.get("/metrics").text)

    released_status = service.released_responses["monitor"]
    assert find_structure_differences(status, released_status) == []
    assert {column["name"] for column in status["drift"]["columns"]} >= {
        column["name"] for column in released_status["drift"]["columns"]
    }
    assert series >= list_prometheus_series(service.released_responses["prometheus"])


def test_openapi_document_contains_released_routes_and_schemas(service, release):
    document = service.send_request("GET", "/openapi.json")
    released_document = read_json(release / "openapi.json.gz")

    for section in ("paths", "components", "security"):
        assert find_openapi_differences(document[section], released_document[section], section) == []
