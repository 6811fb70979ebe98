"""Helpers for testing generated HTML pages in a browser."""

# Viewport widths in CSS pixels.
LAPTOP_WIDTH = 1280
PHONE_WIDTH = 360
A4_PRINTABLE_WIDTH = 672


def open_page(page, html):
    """Load ``html``, and assert that it makes no request and logs nothing to the console.

    The browser logs Content-Security-Policy violations to the console, so they fail too.
    """
    unexpected_events = []
    page.on("request", lambda request: unexpected_events.append(request.url))
    page.on("console", lambda message: unexpected_events.append(message.text))
    page.set_content(html)
    assert not unexpected_events


def get_cell_texts(page, selector):
    """Return the text of every table body cell under the element that ``selector`` matches."""
    return page.locator(f"{selector} tbody td").all_inner_texts()


def assert_no_horizontal_scroll(page):
    """Assert that the page is no wider than a laptop screen, a phone screen or A4 paper."""
    for media, width in (("screen", LAPTOP_WIDTH), ("screen", PHONE_WIDTH), ("print", A4_PRINTABLE_WIDTH)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (media, width)
