import json
from dataclasses import replace
from importlib.resources import files
from xml.etree import ElementTree

import numpy as np
import pytest

from glasstree import export_html, export_svg
from glasstree.formatting import (
    escape_control_characters,
    format_count,
    format_list,
    format_number,
    format_percent,
)
from glasstree.table.schema import Column, Schema
from glasstree.views.explorer.canvas import CANVAS_SCRIPT_NAMES, read_static_files, serialize_tree
from glasstree.views.explorer.messages import build_messages
from glasstree.views.plot.labels import TreeLabels
from tests.example_trees import LOAN_MODEL, build_stump
from tests.pages import A4_PRINTABLE_WIDTH, PHONE_WIDTH, assert_no_horizontal_scroll
from tests.random_models import (
    ConditionSpec,
    compute_reference_leaves,
    compute_reference_values,
    make_deep_model,
    make_random_model,
    make_random_records,
    make_varied_models,
    predict_reference,
)
from tests.views.explorer_driver import enter_record, open_explorer, wait_for_redraw

PATH_NODES = "[data-node].on-path"
WIDE_MODEL = make_random_model(1, 2000, simple=True)
LONG_LEVELS = tuple(
    f"中国工商银行股份有限公司北京市海淀区中关村科技园区第{number}支行" for number in range(12)
)
LONG_NAME_MODEL = build_stump(
    Schema.of((Column("客户最近十二个月办理业务次数最多的营业网点", "category", LONG_LEVELS),)),
    ConditionSpec(0, list(range(11)), list(range(12))),
    class_weights=(5 * np.eye(12)).tolist(),
    classes=tuple(f"经人工复核确认属于第{number:02}类的可疑交易且需要上报监管机构" for number in range(12)),
)


def get_min_font_size(page, selector="#canvas text"):
    """Return the smallest rendered font size, in CSS pixels, of the SVG texts matching ``selector``."""
    wait_for_redraw(page)
    script = "texts => texts.map(text => text.getAttribute('font-size') * text.getScreenCTM().a)"
    return min(page.locator(selector).evaluate_all(script))


def get_drawing_scale(page):
    wait_for_redraw(page)
    return page.evaluate("document.getElementById('drawing').getScreenCTM().a")


def assert_node_is_in_viewport(page, node):
    wait_for_redraw(page)
    box, canvas = (page.locator(selector).bounding_box() for selector in (f"[data-node='{node}']", "#canvas"))
    for start, size in (("x", "width"), ("y", "height")):
        assert canvas[start] <= box[start] <= canvas[start] + canvas[size] - box[size]


def get_drawn_nodes(page, selector="[data-node]"):
    wait_for_redraw(page)
    script = "elements => elements.map(element => Number(element.dataset.node))"
    return sorted(page.locator(selector).evaluate_all(script))


def get_root_box(page):
    """Return the center's x and y and the width of the root's box, in screen pixels."""
    wait_for_redraw(page)
    box = page.locator("[data-node='0'] > rect").first.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, box["width"]


def compute_offsets_from_root(transform_by_node):
    xs = {
        int(node): float(transform.removeprefix("translate(").split()[0])
        for node, transform in transform_by_node.items()
    }
    return {node: x - xs[0] for node, x in xs.items()}


def apply_javascript_formatter(page, function_name, argument_lists):
    source = files("glasstree.views.explorer").joinpath("static", "formatting.js").read_text(encoding="utf-8")
    script = f"json => {{ {source}\n return JSON.parse(json).map(values => {function_name}(...values)); }}"
    return page.evaluate(script, json.dumps(argument_lists))


def test_export_html_predicts_like_the_reference_implementation(page):
    for model in make_varied_models(14):
        open_explorer(page, export_html(model))
        for record in make_random_records(model, 12):
            result = enter_record(page, model, record)
            assert dict(result["leaves"]) == pytest.approx(compute_reference_leaves(model, record), abs=1e-12)
            assert result["values"] == pytest.approx(compute_reference_values(model, record), abs=1e-9)
            if model.is_regression:
                assert result["prediction"] == format_number(result["values"][0])
            else:
                assert result["prediction"] == escape_control_characters(predict_reference(model, record))


def test_export_html_traces_the_given_record_on_load(page):
    for model in make_varied_models(7):
        (record,) = make_random_records(model, 1)
        open_explorer(page, export_html(model, record=record))
        fraction_by_leaf = dict(json.loads(page.get_attribute("#result", "data-leaves")))
        assert fraction_by_leaf == pytest.approx(compute_reference_leaves(model, record))


def test_export_html_works_from_a_file_without_other_requests(page, tmp_path):
    path = tmp_path / "tree.html"
    path.write_text(export_html(LOAN_MODEL, max_depth=1), encoding="utf-8")
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(path.as_uri())

    page.get_by_label("age").fill("40")
    page.get_by_label("region").select_option(label="f")
    assert page.inner_text("#prediction") == "bad"
    assert page.locator("#steps li").all_inner_texts()[-1] == "region = f"
    assert get_drawn_nodes(page, PATH_NODES) == [0, 2, 3, 5]

    page.get_by_label("age").fill("4,0")
    assert "age must be a number" in page.inner_text("#result")
    assert get_drawn_nodes(page, PATH_NODES) == []

    page.get_by_role("button", name="Clear").click()
    assert page.inner_text("#result").strip() == ""
    assert requested_urls == [path.as_uri()]


def test_export_html_shows_markup_in_class_names_as_text(page):
    class_names = ["<img src=x>", "</script>{{ 1 }}"]
    open_explorer(page, export_html(LOAN_MODEL, class_names=class_names))
    assert page.locator("#legend li").all_inner_texts() == class_names
    assert page.locator("img").count() == 0


def test_explorer_toggles_nodes_by_mouse_keyboard_and_buttons(page):
    open_explorer(page, export_html(LOAN_MODEL))
    assert get_drawn_nodes(page) == list(range(7))
    page.click("[data-node='2']")
    assert get_drawn_nodes(page) == [0, 1, 2]
    assert "+ 3 leaves" in page.text_content("[data-node='2']")
    page.press("[data-node='2']", "Enter")
    assert get_drawn_nodes(page) == list(range(7))
    page.click("#decrease-depth")
    assert get_drawn_nodes(page) == [0, 1, 2, 3, 6]
    page.click("#increase-depth")
    assert get_drawn_nodes(page) == list(range(7))


def test_explorer_zooms_around_the_pointer_and_pans_by_dragging(page):
    open_explorer(page, export_html(LOAN_MODEL))
    x, y, width = get_root_box(page)

    page.mouse.move(x, y)
    page.mouse.wheel(0, -200)
    wait_for_redraw(page)
    zoomed_x, zoomed_y, zoomed_width = get_root_box(page)
    assert (zoomed_x, zoomed_y) == pytest.approx((x, y), abs=1.5)
    assert zoomed_width > 1.5 * width

    page.mouse.down()
    page.mouse.move(x + 90, y + 40, steps=3)
    page.mouse.up()
    assert get_root_box(page)[:2] == pytest.approx((x + 90, y + 40), abs=1.5)
    assert page.get_attribute("[data-node='0']", "aria-expanded") == "true"


def test_explorer_layout_matches_export_svg(page):
    model = make_random_model(3, 25)
    svg_groups = ElementTree.fromstring(export_svg(model)).findall("*[@data-node]")
    expected = compute_offsets_from_root(
        {group.get("data-node"): group.get("transform") for group in svg_groups}
    )

    page.set_viewport_size({"width": 4000, "height": 2000})
    open_explorer(page, export_html(model, max_depth=99))
    script = "groups => groups.map(group => [group.dataset.node, group.getAttribute('transform')])"
    transform_by_node = dict(page.locator("[data-node]").evaluate_all(script))

    assert compute_offsets_from_root(transform_by_node) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("model", [WIDE_MODEL, make_deep_model()], ids=["wide", "deep"])
def test_explorer_draws_only_the_viewport_of_a_large_tree(page, model):
    open_explorer(page, export_html(model))
    page.click("#expand-all")
    wait_for_redraw(page)
    leaf_count = model.tree.leaf_count
    assert f"{leaf_count:,} of {leaf_count:,} leaves" in page.inner_text("#visible-leaves")
    page.click("#zoom-to-fit")
    assert get_min_font_size(page) == 12
    assert page.locator("#drawing *").count() < 300

    page.click("#canvas")
    (record,) = make_random_records(model, 1)
    ((leaf, _),) = enter_record(page, model, record)["leaves"]
    assert leaf in compute_reference_leaves(model, record)
    assert leaf in get_drawn_nodes(page, PATH_NODES)
    assert len(get_drawn_nodes(page)) < 200


def test_explorer_keeps_the_zoom_and_legible_text_when_nodes_open(page):
    open_explorer(page, export_html(WIDE_MODEL))
    assert get_min_font_size(page) >= 8.99
    page.click("#zoom-in")
    scale = get_drawing_scale(page)

    for button in ["#increase-depth"] * 3 + ["#expand-all", "#decrease-depth"]:
        page.click(button)
        assert get_drawing_scale(page) == scale
        assert get_drawn_nodes(page)
    for record in make_random_records(WIDE_MODEL, 3):
        ((leaf, _),) = enter_record(page, WIDE_MODEL, record)["leaves"]
        assert get_drawing_scale(page) == scale
        assert_node_is_in_viewport(page, leaf)


def test_explorer_search_finds_features_categories_and_rule_numbers(page):
    open_explorer(page, export_html(LOAN_MODEL, max_depth=0))
    for query, expected_matches, expected_node in [
        ("AGE", ["age (node root)", "age (node 2)"], 0),
        ("f", ["region = f (node 2.1.2)"], 5),
        ("rule 4", ["Rule 4: good"], 6),
        ("\N{FULLWIDTH DIGIT ONE}", ["Rule 1: bad"], 1),
    ]:
        page.fill("#search", query)
        assert page.locator("#matches li").all_inner_texts() == expected_matches
        page.press("#search", "Enter")
        assert get_drawn_nodes(page, "[data-node][aria-current=true]") == [expected_node]
        assert_node_is_in_viewport(page, expected_node)
    page.fill("#search", "income")
    assert page.inner_text("#match-count") == "Nothing in this tree matches."


def test_explorer_is_legible_and_zooms_by_pinching_on_a_phone(page):
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 740})
    open_explorer(page, export_html(WIDE_MODEL))
    assert get_min_font_size(page) >= 8.99
    assert_node_is_in_viewport(page, 0)
    scale = get_drawing_scale(page)

    session = page.context.new_cdp_session(page)
    for event_type, xs in [("touchStart", (140, 220)), ("touchMove", (100, 260)), ("touchEnd", ())]:
        points = [{"x": x, "y": 400, "id": index} for index, x in enumerate(xs)]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})

    assert get_drawing_scale(page) == pytest.approx(2 * scale)


def test_explorer_shows_long_names_in_full(page):
    open_explorer(page, export_html(LONG_NAME_MODEL))
    page.locator("#fields select").select_option(label=LONG_LEVELS[11])
    assert page.locator("#legend li").all_inner_texts() == list(LONG_NAME_MODEL.classes)
    script = "box => box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight"
    assert page.locator("#legend").evaluate(script)
    assert page.locator("#fields select").evaluate(script)
    assert page.locator("#fields select").bounding_box()["height"] > 40  # Two lines.
    assert_no_horizontal_scroll(page)


@pytest.mark.parametrize("model", [make_random_model(2, 60), LONG_NAME_MODEL], ids=["binary", "multiway"])
def test_explorer_prints_every_expanded_node_legibly(page, model):
    open_explorer(page, export_html(model, max_depth=99))
    page.set_viewport_size({"width": A4_PRINTABLE_WIDTH, "height": 900})
    page.emulate_media(media="print")

    assert get_min_font_size(page, "#print-parts text") >= 8  # 6 pt.
    script = (
        "groups => groups.map(group => [Number(group.dataset.printedNode), group.getBoundingClientRect()])"
    )
    printed_boxes = page.locator("[data-printed-node]").evaluate_all(script)
    assert {node for node, _ in printed_boxes} == set(range(model.tree.node_count))
    assert all(0 <= box["left"] < box["right"] <= A4_PRINTABLE_WIDTH for _, box in printed_boxes)


def test_tree_canvas_keeps_the_view_and_selection_when_the_tree_changes(page):
    pruned_model = replace(LOAN_MODEL, tree=LOAN_MODEL.tree.prune_nodes(np.arange(7) == 3))
    page.set_content('<svg id="canvas" width="900" height="700"></svg>')
    page.add_script_tag(content=str(read_static_files(*CANVAS_SCRIPT_NAMES)))
    page.evaluate(
        """tree => {
          window.selectedPaths = [];
          const onSelect = node => selectedPaths.push(node.path);
          window.treeCanvas = new TreeCanvas(document.getElementById("canvas"), { onSelect });
          treeCanvas.setTree(tree);
        }""",
        serialize_tree(TreeLabels(pruned_model)),
    )
    page.click("[data-path='1']")
    for key in ("ArrowRight", "ArrowDown", "Enter"):
        wait_for_redraw(page)
        page.keyboard.press(key)
    wait_for_redraw(page)
    assert page.evaluate("selectedPaths") == ["1", "2.1"]
    position_script = "node => [node.getScreenCTM().a, node.getScreenCTM().e, node.getScreenCTM().f]"
    position = page.locator("[data-path='2.1']").evaluate(position_script)

    page.evaluate("tree => treeCanvas.setTree(tree)", serialize_tree(TreeLabels(LOAN_MODEL)))

    assert get_drawn_nodes(page) == list(range(7))
    assert page.locator("[aria-current=true]").evaluate(position_script) == pytest.approx(position, abs=0.01)


def test_javascript_format_percent_matches_python(page):
    distances = np.geomspace(1e-14, 0.5, 2000)
    # Multiples of 1/1600 include exact ties, such as 12.5% and 6.25%.
    fractions = np.concatenate([distances, 1 - distances, np.arange(1601) / 1600, [1 + 1e-15]]).tolist()
    texts = apply_javascript_formatter(page, "formatPercent", [[fraction] for fraction in fractions])
    assert texts == [format_percent(fraction) for fraction in fractions]


def test_javascript_format_number_matches_python(page):
    random_generator = np.random.default_rng(0)
    random_values = random_generator.normal(size=3000) * 10.0 ** random_generator.integers(-20, 25, 3000)
    exact_ties = [100_000.5, 100_001.5, 1_234_568.5, 1024.125, 1024.375, 2.0**-10, 1.000_005e15, 1.000_015e15]
    boundaries = [0.0, -0.0, 1e-4, 9.999_999e-5, 999_999.7, 1e15 - 0.125, 1e15, 1e300, 5e-324]
    values = [*random_values.tolist(), *exact_ties, *boundaries]
    texts = apply_javascript_formatter(page, "formatNumber", [[value] for value in values])
    assert texts == [format_number(value) for value in values]


def test_javascript_format_count_and_format_list_match_python(page):
    counts = [0, 999, 1000, 1_234_567]
    count_texts = apply_javascript_formatter(page, "formatCount", [[count] for count in counts])
    assert count_texts == [format_count(count) for count in counts]

    argument_lists = [[["a"] * item_count, 2] for item_count in (0, 2, 3, 1500)]
    template = build_messages()["shortenedList"]
    list_texts = apply_javascript_formatter(
        page, "formatList", [[*arguments, template] for arguments in argument_lists]
    )
    assert list_texts == [format_list(*arguments) for arguments in argument_lists]
