"""Helpers that operate the explorer in a Playwright page."""

from glasstree.model.levels import drop_unused_levels

_ENTER_RECORD_SCRIPT = """(fieldValues) => {
  const form = document.getElementById("record");
  for (const field of form.querySelectorAll("[name]")) field.value = fieldValues[field.name];
  form.dispatchEvent(new Event("input"));
  const { leaves, values } = document.getElementById("result").dataset;
  const prediction = document.getElementById("prediction").textContent;
  return { prediction, leaves: JSON.parse(leaves), values: JSON.parse(values) };
}"""


def open_explorer(page, html):
    """Load ``html``, and wait until the tree is drawn."""
    page.goto("about:blank")
    page.set_content(html)
    page.wait_for_selector("body[aria-busy=false]")
    wait_for_redraw(page)


def wait_for_redraw(page):
    """Wait for two animation frames, so that a pending redraw has finished."""
    page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


def enter_record(page, model, record):
    """Fill in the form with ``record``, and return the page's ``prediction``, ``leaves`` and ``values``."""
    field_values = {
        f"input-{index}": _format_field_value(column, record[column.name])
        for index, column in enumerate(drop_unused_levels(model).schema.inputs)  # As in the page.
    }
    return page.evaluate(_ENTER_RECORD_SCRIPT, field_values)


def _format_field_value(column, value):
    if value is None:
        return ""
    if not column.is_categorical:
        return str(value)
    return str(column.levels.index(value)) if value in column.levels else "unseen"
