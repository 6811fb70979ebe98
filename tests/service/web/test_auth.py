"""Tokens, sessions and CSRF protection."""

import logging
import re
from urllib.parse import unquote

import pytest

from glasstree.errors import InputError
from glasstree.service.scoring.scorer import Scorer
from glasstree.service.web.auth import Tokens
from tests.service.helpers import (
    FULL_ACCESS_HEADERS,
    HUGE_PAYMENT,
    SCORING_HEADERS,
    TOKENS,
    assert_error,
    assert_ok,
    post_score,
)

PAGE_PATHS = [
    "/",
    "/review",
    "/review/t1",
    "/judged",
    "/search",
    "/threshold",
    "/monitor",
    "/models",
    "/openapi.json",
]
TRANSACTION = {"id": "t1", "features": HUGE_PAYMENT}


def list_routes(client):
    """Return (method, path) for each route in the OpenAPI document, each page, and logging in and out."""
    operations_by_path = assert_ok(client.get("/openapi.json", headers=FULL_ACCESS_HEADERS))["paths"]
    api_routes = [
        (method.upper(), re.sub("{.*}", "1", path))
        for path, operations in operations_by_path.items()
        for method in operations
    ]
    page_routes = [("GET", path) for path in PAGE_PATHS]
    return [*api_routes, *page_routes, ("POST", "/login"), ("POST", "/logout")]


def log_in(client, user_name="ana"):
    """Switch ``client`` from its bearer token to a new session, and return the session's CSRF token."""
    assert_ok(client.post("/login", json={"name": user_name}, headers=FULL_ACCESS_HEADERS))
    client.headers.pop("Authorization", None)
    return re.search('data-csrf-token="(.+?)"', client.get("/review").text)[1]


def test_authenticate_request_requires_token_for_every_route_but_health(client):
    routes = list_routes(client)
    del client.headers["Authorization"]

    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer "}):
        public_routes = [
            route for route in routes if client.request(*route, headers=headers).status_code != 401
        ]
        assert public_routes == [("GET", "/health")]
    assert len(routes) > 25


def test_authenticate_request_limits_scoring_token_to_scoring_routes(client):
    allowed_paths = {
        path
        for method, path in list_routes(client)
        if client.request(method, path, headers=SCORING_HEADERS).status_code != 403
    }

    assert allowed_paths == {"/health", "/v1/score", "/v1/score/batch", "/v1/predict", "/v1/predict/batch"}
    assert_ok(client.post("/v1/score", json=TRANSACTION, headers=SCORING_HEADERS))


def test_authenticate_request_requires_csrf_token_of_same_session_for_writes(client):
    other_csrf_token = log_in(client, "ben")
    valid_headers = {"X-CSRF-Token": log_in(client, "ana")}

    for headers in ({}, {"X-CSRF-Token": ""}, {"X-CSRF-Token": other_csrf_token}):
        assert_error(client.put("/v1/threshold", json={"threshold": 0.1}, headers=headers), 403)
        assert_error(client.post("/v1/score", json=TRANSACTION, headers=headers), 403)

    assert_ok(client.put("/v1/threshold?by=someone", json={"threshold": 0.1}, headers=valid_headers))
    assert assert_ok(client.post("/v1/score", json=TRANSACTION, headers=valid_headers))["threshold"] == 0.1
    assert assert_ok(client.get("/v1/changes"))[0]["who"] == "ana"


def test_log_in_rejects_session_without_token(client):
    headers = {"X-CSRF-Token": log_in(client)}

    assert_error(client.post("/login", json={"name": "ben"}, headers=headers), 403)


def test_log_in_sets_protected_cookie_without_token(client):
    cookie_header = client.post("/login", json={"name": "ana"}).headers["set-cookie"].lower()

    assert "httponly" in cookie_header
    assert "samesite=strict" in cookie_header
    assert TOKENS.full not in cookie_header


def test_log_out_invalidates_session_cookie(client):
    csrf_token = log_in(client)
    session_cookies = dict(client.cookies)

    assert_ok(client.post("/logout", headers={"X-CSRF-Token": csrf_token}))

    client.cookies = session_cookies
    assert_error(client.get("/v1/settings"), 401)


def test_page_redirects_to_login_after_session_expires(client, clock):
    log_in(client)
    clock.now += 13 * 3600

    response = client.get("/monitor", headers={"Accept": "text/html"}, follow_redirects=False)

    assert response.status_code == 303
    assert response.headers["location"] == "/login?next=/monitor"

    response = client.get("/review/a%3F?order=loss", headers={"Accept": "text/html"}, follow_redirects=False)

    assert unquote(response.headers["location"]) == "/login?next=/review/a%3F?order=loss"


def test_build_error_response_keeps_record_out_of_response_and_log(client, monkeypatch, caplog):
    def raise_with_features(self, transaction, *arguments, **options):
        raise KeyError(transaction.features)

    monkeypatch.setattr(Scorer, "score_transaction", raise_with_features)
    card_number = "4111" * 4

    with caplog.at_level(logging.INFO):
        message = assert_error(post_score(client, "t1", HUGE_PAYMENT | {"card": card_number}), 500)

    assert card_number not in message
    assert "KeyError" in caplog.text
    assert card_number not in caplog.text
    assert TOKENS.full not in caplog.text


@pytest.mark.parametrize(
    ("full", "scoring"), [("same", "same"), ("two words", "b"), ("", "b"), ("密码", "b")]
)
def test_tokens_rejects_equal_or_non_header_values(full, scoring):
    with pytest.raises(InputError, match="GLASSTREE_TOKEN"):
        Tokens(full=full, scoring=scoring)
