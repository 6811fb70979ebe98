import re

import pytest

from glasstree.service.web.language import select_language
from tests.service.helpers import (
    HUGE_PAYMENT,
    SMALL_PAYMENT,
    assert_error,
    assert_ok,
    post_verdict,
    repeat_record,
    score_records,
)
from tests.test_translation import ENGLISH_PATTERN, get_visible_text

CHINESE_HEADERS = {"Accept-Language": "zh-CN,zh;q=0.9,en;q=0.8"}


@pytest.fixture
def database_url(tmp_path):
    return str(tmp_path / "store.db")


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("zh-CN,zh;q=0.9,en;q=0.8", "zh"),
        ("en-US,en;q=0.9,zh;q=0.8", "en"),
        ("fr, en;q=0.2, ZH-Hans;q=0.5", "zh"),
        ("zh;q=0", "en"),
        ("zh;q=high", "en"),
        ("*", "en"),
        ("", "en"),
    ],
)
def test_select_language_returns_highest_ranked_supported_language(header, expected):
    assert select_language(header) == expected


def test_pages_follow_accept_language_and_stored_text_stays_english(client):
    score_records(client, {"a": HUGE_PAYMENT, "b": HUGE_PAYMENT} | repeat_record("s", 5, SMALL_PAYMENT))
    post_verdict(client, "a", True)
    assert_ok(client.put("/v1/threshold", json={"alerts_per_day": 5}, headers=CHINESE_HEADERS))

    for path in [
        "review",
        "review/a",
        "review/b",
        "judged",
        "search?id_prefix=a",
        "threshold",
        "monitor",
        "models",
        "login",
    ]:
        html = client.get(f"/{path}", headers=CHINESE_HEADERS).text
        assert '<html lang="zh-Hans">' in html
        assert ENGLISH_PATTERN.findall(get_visible_text(re.sub(r"<body[^>]*>", "", html))) == [], path

    assert "每天 5 条预警的预算尚未生效" in client.get("/monitor", headers=CHINESE_HEADERS).text
    assert "The budget of 5 alerts a day is not in force yet" in client.get("/monitor").text
    for path in ("/v1/monitor", "/v1/changes", "/v1/decisions/b"):
        assert client.get(path, headers=CHINESE_HEADERS).text.isascii(), path


def test_errors_follow_accept_language(client):
    assert "没有此 ID 的决策" in assert_error(client.get("/v1/decisions/x", headers=CHINESE_HEADERS), 404)
    assert "There is no decision" in assert_error(client.get("/v1/decisions/x"), 404)
