"""The names that clients see are the declared HTTP names, not Python names."""

import pytest

from tests.service.helpers import assert_error, assert_ok

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.mark.parametrize(
    ("method", "url", "parameter_name"),
    [
        ("GET", "/v1/monitor?days=91", "days"),
        ("GET", "/monitor?days=91", "days"),
        ("GET", "/v1/reviews?queue=other", "queue"),
        ("GET", "/v1/reviews?order=other", "order"),
        ("GET", "/v1/reviews?limit=0", "limit"),
        ("GET", "/v1/changes?offset=-1", "offset"),
        ("GET", "/v1/decisions?id_prefix=%00", "id_prefix"),
        ("GET", "/v1/verdicts?outcome=other", "outcome"),
        ("PUT", "/v1/threshold?expected_revision=x", "expected_revision"),
        ("GET", "/v1/models/0", "version"),
        ("PUT", "/v1/threshold?by=%20ana", "by"),
        ("PUT", "/v1/threshold?why=%00", "why"),
    ],
)
def test_validation_error_names_http_parameter(client, method, url, parameter_name):
    body = {"threshold": 0.3} if method == "PUT" else None

    message = assert_error(client.request(method, url, json=body), 422)

    assert message.startswith(f"{parameter_name}: ")


@pytest.mark.parametrize(
    ("method", "url", "body", "expected_message"),
    [
        ("PUT", "/v1/threshold", {"threshold": 3}, "threshold: must be at most 2."),
        ("PUT", "/v1/threshold", {"recall_target": 0}, "recall_target: must be greater than 0."),
        ("PATCH", "/v1/settings", {"window_days": 1.5}, "window_days: must be an integer."),
        ("POST", "/v1/decisions/a/verdict?by=ana", {}, "the field `positive` is required."),
        ("POST", "/v1/decisions/a/comments?by=ana", {"text": "x" * 2001}, "at most 2000 characters."),
        ("POST", "/v1/decisions/a/comments?by=ana", {"text": "\0"}, "must not contain the NUL character."),
        ("POST", "/v1/score", {"id": "a/b", "features": {}}, "contain a slash or a control character."),
        ("POST", "/login", {"name": " "}, "begin with a space or contain a control character."),
        ("POST", "/v1/rollback?by=%20", None, "begin with a space or contain a control character."),
        ("GET", "/v1/verdicts?since=today", None, "since: must be a date such as 2025-01-31."),
        ("GET", "/v1/reviews?queue=x", None, "'x' is not one of the choices, which /openapi.json lists."),
    ],
)
def test_format_validation_error_states_requirement_in_words(client, method, url, body, expected_message):
    assert assert_error(client.request(method, url, json=body), 422).endswith(expected_message)


def test_openapi_document_references_components_by_declared_schema_name(client):
    document = assert_ok(client.get("/openapi.json"))

    schemas = document["components"]["schemas"]
    assert all(name == schema["title"] for name, schema in schemas.items())
    score_response = document["paths"]["/v1/score"]["post"]["responses"]["200"]
    assert score_response["content"]["application/json"]["schema"] == {"$ref": "#/components/schemas/Answer"}
    assert assert_ok(client.get("/openapi.json")) == document  # Rendering does not modify Litestar's cache.
