"""Helpers for the tests that drive the service's pages in a browser."""

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


def wait_for_heading(page, heading):
    """Wait until the page with ``heading`` has attached its listeners."""
    expect(page.locator("body[data-ready] h1")).to_have_text(heading)


def wait_for_verdict_buttons(page):
    """Wait until the case page accepts a verdict, which it does once it holds the case."""
    expect(page.locator("[data-verdict=true]")).to_be_enabled()


def press_verdict_key(page, key):
    wait_for_verdict_buttons(page)
    page.keyboard.press(key)
