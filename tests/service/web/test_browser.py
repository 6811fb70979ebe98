"""The service's pages in a real browser, against a server process."""

from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from glasstree import save
from tests.service.helpers import (
    HUGE_PAYMENT,
    LARGE_PAYMENT,
    ONLINE_PAYMENT,
    SMALL_PAYMENT,
    TOKENS,
    assert_ok,
    make_payment_model,
    post_verdict,
    repeat_record,
    score_records,
)
from tests.service.processes import ServerProcess
from tests.service.web.pages import press_verdict_key, wait_for_heading

HOSTILE_TEXT = "<img src=x onerror=alert(1)>&#?'\"%25"
USER_NAME = "Ana 李"
PHONE_WIDTH = 375


@pytest.fixture
def server(database_url, tmp_path):
    """A server with 250 decisions. Four are alerts, and the highest score has ``HOSTILE_TEXT`` as its id."""
    model_path = tmp_path / "model.json"
    save(make_payment_model(), model_path)
    with ServerProcess(model_path, "--store", database_url) as server:
        assert_ok(server.client.patch("/v1/settings", json={"audit_rate": 0}))
        alerts = {HOSTILE_TEXT: HUGE_PAYMENT | {HOSTILE_TEXT: HOSTILE_TEXT}} | dict.fromkeys(
            "bcd", ONLINE_PAYMENT
        )
        passed = repeat_record("large", 46, LARGE_PAYMENT) | repeat_record("small", 200, SMALL_PAYMENT)
        score_records(server.client, alerts | passed)
        yield server


def get_verdict(client, decision_id):
    return assert_ok(client.get(f"/v1/decisions/{quote(decision_id)}"))["verdict"]


def check_login_page(page, server):
    page.goto(f"{server.url}/review")
    wait_for_heading(page, "Log in")
    page.get_by_label("Your name").fill(USER_NAME)
    page.get_by_label("Token").fill(TOKENS.scoring)
    page.keyboard.press("Enter")
    expect(page.locator("#login-message")).to_contain_text("only score")
    page.get_by_label("Token").fill(TOKENS.full)
    page.keyboard.press("Enter")
    wait_for_heading(page, "Review queue")


def check_keyboard_review(page, client):
    for key in ("Alt+j", "Alt+j", "Alt+k", "Enter"):
        page.keyboard.press(key)
    wait_for_heading(page, f"Case {HOSTILE_TEXT}")
    assert page.locator("img").count() == 0
    assert page.locator(".record").inner_text().count(HOSTILE_TEXT) == 2
    path_nodes = page.locator("svg .on-path[data-node]").evaluate_all(
        "elements => elements.map(element => Number(element.dataset.node))"
    )
    assert set(path_nodes) == {0, 2, 4, 6}

    page.keyboard.press("Alt+c")
    page.keyboard.type("says no\n")
    press_verdict_key(page, "Alt+y")
    wait_for_heading(page, "Case b")
    expect(page.locator("#notice")).to_contain_text(f"Saved your verdict on {HOSTILE_TEXT}: label = fraud.")
    assert_ok(post_verdict(client, "c", True, reviewer="Ben"))
    page.keyboard.press("Alt+s")
    wait_for_heading(page, "Case d")
    press_verdict_key(page, "Alt+n")
    wait_for_heading(page, "Review queue")

    verdict = get_verdict(client, HOSTILE_TEXT)
    assert (verdict["positive"], verdict["reviewer"], verdict["note"]) == (True, USER_NAME, "says no")
    assert get_verdict(client, "c")["positive"] is True
    assert get_verdict(client, "d")["positive"] is False


def check_threshold_page(page, client):
    page.get_by_role("link", name="Threshold").click()
    wait_for_heading(page, "Threshold")
    page.get_by_label("Move the threshold").fill("0.15")
    expect(page.locator("[data-metric=alerts] td")).to_have_text(["4", "50"])
    expect(page.locator("[data-metric=alert_rate] td")).to_have_text(["1.6%", "20%"])
    assert assert_ok(client.get("/v1/settings"))["threshold"] == 0.5

    page.get_by_label("Reason").fill("Sale week")
    page.get_by_role("button", name="Apply").click()
    latest_entry = page.locator("#audit-log tbody tr").first
    expect(latest_entry).to_contain_text(f"{USER_NAME} threshold: 0.5 → 0.15 Sale week")


def check_monitor_page(page, client):
    page.get_by_role("link", name="Monitor").click()
    wait_for_heading(page, "Monitor")
    expect(page.locator("#volume dd")).to_have_text("250 version 1")
    expect(page.locator("#recall dd")).to_contain_text("unknown")
    assert page.locator("svg.chart").count() == 7

    page.get_by_label("Audit rate").fill("0.05")
    with page.expect_navigation():
        page.get_by_role("button", name="Save").click()
    assert assert_ok(client.get("/v1/changes"))[0]["moves"] == {"audit_rate": [0, 0.05]}


def check_pages_fit_phone(page, server):
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 700})
    for path in ("review", "review/b", "judged", "search?id_prefix=%3C", "threshold", "monitor", "models"):
        page.goto(f"{server.url}/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH, path


def test_pages_support_login_review_threshold_change_and_monitoring(server, page):
    """The steps share one session, because starting a server takes seconds."""
    check_login_page(page, server)
    check_keyboard_review(page, server.client)
    check_threshold_page(page, server.client)
    check_monitor_page(page, server.client)
    check_pages_fit_phone(page, server)

    page.get_by_role("button", name="Log out").click()
    wait_for_heading(page, "Log in")
