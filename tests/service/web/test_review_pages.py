"""Two users, expired logins and failed requests, in a real browser against a server in a thread."""

import socket
import threading
from contextlib import ExitStack

import httpx
import pytest
import uvicorn
from playwright.sync_api import expect

from glasstree.service.store.model_registry import register_model
from glasstree.service.web.app import create_app
from tests.service.helpers import (
    FULL_ACCESS_HEADERS,
    HUGE_PAYMENT,
    ONLINE_PAYMENT,
    SMALL_PAYMENT,
    TOKENS,
    assert_ok,
    make_payment_model,
    post_verdict,
    score_records,
)
from tests.service.processes import wait_until
from tests.service.web.pages import press_verdict_key, wait_for_heading, wait_for_verdict_buttons

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def client(store):
    """A client of a server that has the alerts a, b and c, in that order, and the passed decision p."""
    server = uvicorn.Server(uvicorn.Config(create_app(store, TOKENS, background=False), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        base_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(
                base_url=base_url, headers=FULL_ACCESS_HEADERS, timeout=90, trust_env=False
            ) as client:
                assert_ok(client.patch("/v1/settings", json={"audit_rate": 0}))
                records = {"a": HUGE_PAYMENT, "b": ONLINE_PAYMENT, "c": ONLINE_PAYMENT, "p": SMALL_PAYMENT}
                score_records(client, records)
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def open_page(browser, client):
    """A function that logs a user in with a separate cookie store, and returns a tab that shows ``path``."""
    script_errors = []
    with ExitStack() as stack:

        def log_in_and_open(user_name, path):
            context = stack.enter_context(browser.new_context(base_url=str(client.base_url)))
            context.request.post("/login", data={"name": user_name}, headers=FULL_ACCESS_HEADERS)
            page = context.new_page()
            page.on("pageerror", lambda error: script_errors.append(error))
            page.goto(path)
            page.wait_for_selector("body[data-ready]")
            return page

        yield log_in_and_open
    assert not script_errors


def get_decision(client, decision_id):
    return assert_ok(client.get(f"/v1/decisions/{decision_id}"))


def list_events(client, decision_id):
    return [(event["kind"], event["text"]) for event in get_decision(client, decision_id)["history"]]


def test_case_page_holds_its_case_until_taken_over_left_or_logged_out(client, open_page):
    ana = open_page("Ana", "/review")
    ben = open_page("Ben", "/review")
    ana.get_by_role("link", name="a", exact=True).click()
    wait_for_verdict_buttons(ana)
    ben.keyboard.press("Alt+r")
    wait_for_heading(ben, "Case b")
    wait_for_verdict_buttons(ben)

    ben.goto("/review/a")  # Leaves b without using any control of the page.
    expect(ben.locator("#claim-conflict")).to_contain_text("Ana has claimed this case.")
    expect(ben.locator("[data-verdict=true]")).to_be_disabled()
    wait_until(lambda: get_decision(client, "b")["claimed_by"] is None, "the release of b")

    ben.get_by_role("button", name="Take over").click()
    wait_for_verdict_buttons(ben)
    ana.keyboard.press("Alt+y")
    expect(ana.locator("#error-message")).to_contain_text("Your verdict on a was not saved. Ben has claimed")
    assert get_decision(client, "a")["verdict"] is None

    assert_ok(client.post("/v1/decisions/c/claim?by=Ben"))
    ben.get_by_role("button", name="Log out").click()
    wait_for_heading(ben, "Log in")
    assert [get_decision(client, decision_id)["claimed_by"] for decision_id in "abc"] == [None] * 3


def test_case_page_saves_typing_as_comments_and_undoes_a_verdict(client, open_page):
    sentence = "打过电话 yes, no, buy queen snacks"
    page = open_page("Ana", "/review/a")
    wait_for_verdict_buttons(page)

    page.keyboard.type(f"{sentence}\n")
    page.keyboard.press("Alt+s")
    wait_for_heading(page, "Case b")
    page.locator("h1").click()  # The comment field loses the focus.
    page.keyboard.type("never confirmed")
    page.keyboard.press("Alt+s")
    wait_for_heading(page, "Case c")

    assert list_events(client, "a") == [("comment", sentence)]
    assert list_events(client, "b") == [("comment", "never confirmed")]

    press_verdict_key(page, "Alt+n")
    wait_for_heading(page, "Review queue")
    expect(page.locator("#notice")).to_contain_text("Saved your verdict on c: label = ok.")
    page.keyboard.press("Alt+u")
    wait_for_heading(page, "Case c")

    decision = get_decision(client, "c")
    assert (decision["verdict"], decision["claimed_by"]) == (None, "Ana")


def test_case_page_logs_in_again_without_losing_the_verdict_or_its_note(client, open_page, clock):
    page = open_page("Ana", "/review/a")
    wait_for_verdict_buttons(page)
    page.keyboard.type("Stolen card")
    clock.now += 13 * 3600

    page.keyboard.press("Alt+y")

    expect(page.get_by_role("dialog")).to_contain_text(
        "Your verdict on a was not saved. Your login has expired"
    )
    assert get_decision(client, "a")["verdict"] is None
    page.keyboard.type(f"{TOKENS.full}\n")
    wait_for_heading(page, "Case b")
    verdict = get_decision(client, "a")["verdict"]
    assert (verdict["positive"], verdict["reviewer"], verdict["note"]) == (True, "Ana", "Stolen card")


def test_case_page_says_whether_the_verdict_was_saved_and_retries_it_once(client, open_page):
    page = open_page("Ana", "/review/a")
    error_message = page.locator("#error-message")
    retry_button = page.get_by_role("button", name="Retry")

    def replace_response_with_502(route):
        route.fetch()
        route.fulfill(status=502, content_type="text/html", body="<h1>Bad Gateway</h1>")

    wait_for_verdict_buttons(page)
    page.context.set_offline(True)
    page.keyboard.press("Alt+y")
    expect(error_message).to_contain_text("not known whether your verdict on a was saved. The service")
    assert get_decision(client, "a")["verdict"] is None

    page.context.set_offline(False)
    page.route("**/verdict", replace_response_with_502, times=1)
    retry_button.click()
    expect(error_message).to_contain_text("status 502")
    expect(error_message).to_contain_text("not known whether your verdict on a was saved")
    assert list_events(client, "a") == [("verdict", "")]

    page.route("**/reviews/next", lambda route: route.abort("connectionreset"), times=1)
    retry_button.click()
    expect(error_message).to_contain_text("Could not open the next case.")
    expect(page.locator("#notice")).to_contain_text("Saved your verdict on a")

    retry_button.click()
    wait_for_heading(page, "Case b")
    assert list_events(client, "a") == [("verdict", "")]


def test_judged_and_search_pages_find_cases_whose_outcome_can_be_recorded(client, open_page):
    assert_ok(post_verdict(client, "a", True, "Ana"))
    assert_ok(post_verdict(client, "b", False, "Ben"))
    page = open_page("Ana", "/judged")
    case_links = page.locator(".case-list a")
    expect(case_links).to_have_text(["b", "a"])

    page.get_by_label("Reviewer").select_option("Ben")
    page.get_by_role("button", name="Filter").click()
    expect(case_links).to_have_text(["b"])

    page.get_by_label("Transaction id").fill("p")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="p", exact=True).click()
    wait_for_heading(page, "Case p")
    page.get_by_role("button", name="Record the outcome label = fraud").click()
    expect(page.locator("#outcome")).to_contain_text("label = fraud")
    assert get_decision(client, "p")["outcome"]["positive"] is True


def test_models_and_threshold_pages_reject_a_change_after_a_colleagues_rollback(client, open_page, store):
    for amount_threshold in (50.0, 60.0):
        register_model(store, make_payment_model(amount_threshold), "model.json", "test")
    models_page = open_page("Ana", "/models")
    models_page.on("dialog", lambda dialog: dialog.accept())
    threshold_page = open_page("Cy", "/threshold")
    threshold_page.get_by_label("Move the threshold").fill("0.15")
    expected_settings = assert_ok(client.post("/v1/rollback?by=Ben"))

    for page, button_name in ((models_page, "Roll back to version 2"), (threshold_page, "Apply")):
        page.get_by_role("button", name=button_name).click()
        expect(page.locator("#error-message")).to_contain_text(
            "was not saved. In the meantime Ben changed the model version from 3 to 2"
        )

    assert assert_ok(client.get("/v1/settings")) == expected_settings
