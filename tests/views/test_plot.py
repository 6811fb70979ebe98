import json
import random
import subprocess
from dataclasses import replace
from itertools import pairwise
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from glasstree import InputError, export_graphviz, export_svg, plot_tree
from glasstree.inspection.condition_formatter import ConditionFormatter
from glasstree.model.conditions import build_splits
from glasstree.table.schema import Column, Schema
from glasstree.views.plot import fonts
from glasstree.views.plot.bar_chart import Bar, build_bar_chart
from glasstree.views.plot.histograms import BIN_COUNT, compute_histograms
from glasstree.views.plot.labels import TreeLabels
from glasstree.views.plot.layout import NODE_SPACING, compute_tree_layout
from glasstree.views.plot.shapes import PALETTE
from glasstree.views.plot.svg import render_scene_svg
from glasstree.views.plot.text_metrics import wrap_text
from tests.example_trees import LOAN_MODEL, build_stump, get_svg_texts
from tests.random_models import (
    ConditionSpec,
    NodeSpec,
    build_model,
    compute_reference_leaves,
    make_deep_model,
    make_random_model,
    make_random_records,
    make_varied_models,
)
from tests.requirements import require, require_program

mpl.use("agg")

LONG_NAME_COLUMN = Column(
    "每个客户最近十二个月的平均交易金额" * 5, "category", ("W" * 90, "Щука и ёж " * 30, "晴" * 50)
)
LONG_LABEL_MODEL = build_stump(
    Schema.of((LONG_NAME_COLUMN,)),
    ConditionSpec(0, [0], [0, 1]),
    classes=("a_very_long_label_" * 9, "欺诈交易" * 12),
    target="m" * 300,
)

# Returns the text of each box or line that overlaps another, and of each line that overflows its frame.
FIND_OVERLAPS_SCRIPT = """() => {
  const getBounds = (element) => element.getBoundingClientRect();
  // The bounds of adjacent lines overlap where their glyphs do not, so compare only the middle half.
  const getGlyphBounds = (text) => {
    const { x, y, width, height } = getBounds(text);
    return new DOMRect(x, y + height / 4, width, height / 2);
  };
  const intersects = (a, b) => a.right > b.left && b.right > a.left && a.bottom > b.top && b.bottom > a.top;
  const isInside = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
  const findOverlapping = (elements, measure) =>
    elements.filter((element, index) =>
      elements.slice(0, index).some((earlier) => intersects(measure(element), measure(earlier))));

  const boxes = [...document.querySelectorAll("g:has(> title)")];
  const texts = [...document.querySelectorAll("text")];
  const getFrame = (text) => boxes.includes(text.parentNode)
    ? [...text.parentNode.querySelectorAll("rect[stroke]")].at(-1) : text.ownerSVGElement;
  return [
    ...findOverlapping(boxes, getBounds),
    ...findOverlapping(texts, getGlyphBounds),
    ...texts.filter((text) => !isInside(getBounds(text), getBounds(getFrame(text)))),
  ].map((element) => element.textContent);
}"""


def get_drawn_nodes(svg, xpath_predicate=""):
    groups = ElementTree.fromstring(svg).findall(f"*[@data-node]{xpath_predicate}")
    return {int(group.get("data-node")) for group in groups}


def find_overlaps(page, svg, font_family):
    page.set_content(f"<style>svg {{ font-family: {font_family} }}</style>{svg}")
    return page.evaluate(FIND_OVERLAPS_SCRIPT)


def test_export_svg_labels_the_target_nodes_and_edges():
    expected = {"loan", "age", "50 rows", "≤ 30", "> 45", "or missing", "f", "90% · 20 rows", "18"}
    assert expected <= set(get_svg_texts(export_svg(LOAN_MODEL)))


def test_export_svg_prints_large_targets_without_an_exponent():
    nodes = [
        NodeSpec(-1, (ConditionSpec(0, [1.0], [0, 1]),), 0),
        NodeSpec(0, value=106_652, class_weights=(1,)),
        NodeSpec(0, value=306_652, class_weights=(1,)),
    ]
    text = " ".join(get_svg_texts(export_svg(build_model(Schema.of((Column("x"),)), nodes))))
    assert "206,652 ±" in text
    assert "e+" not in text


def test_export_svg_edge_widths_are_proportional_to_row_counts():
    edges = ElementTree.fromstring(export_svg(LOAN_MODEL)).iterfind(".//{*}path")
    widths = np.array([float(edge.get("stroke-width")) for edge in edges])
    assert widths / widths[0] == pytest.approx(np.array([10, 40, 25, 15, 20, 5]) / 10)


def test_export_svg_counts_the_leaves_collapsed_by_max_depth():
    svg = export_svg(LOAN_MODEL, max_depth=1)
    assert get_drawn_nodes(svg) == {0, 1, 2}
    assert {"3 leaves collapsed", "3 of 4 leaves are collapsed, below depth 1."} <= set(get_svg_texts(svg))


def test_export_svg_expands_the_record_path_below_max_depth():
    assert get_drawn_nodes(export_svg(LOAN_MODEL, max_depth=0, record=[50, "a"])) == {0, 1, 2, 3, 6}


def test_export_svg_highlights_the_path_of_the_reference_implementation():
    for model in make_varied_models(21):
        for record in make_random_records(model, 4):
            expected = set()
            for node in compute_reference_leaves(model, record):
                while node >= 0:
                    expected.add(node)
                    node = model.tree.parent[node]
            assert get_drawn_nodes(export_svg(model, record=record), "[@class='on-path']") == expected


def test_export_svg_raises_when_x_is_given_without_y():
    with pytest.raises(InputError, match="both X and y"):
        export_svg(LOAN_MODEL, {"age": [20], "region": ["a"]})


def test_export_svg_draws_every_node_of_a_deep_tree():
    assert len(get_drawn_nodes(export_svg(make_deep_model()))) == 2999


def test_repr_svg_collapses_only_large_trees():
    assert len(get_drawn_nodes(make_deep_model()._repr_svg_())) == 23
    assert get_drawn_nodes(LOAN_MODEL._repr_svg_()) == set(range(7))


@pytest.mark.parametrize("font_family", ["", "DejaVu Sans"])
def test_export_svg_has_no_overlaps_in_a_browser(page, font_family):
    for model in [LONG_LABEL_MODEL, *make_varied_models(14)]:
        records = make_random_records(model, 30)
        y = np.resize([1.0, 2.0] if model.is_regression else model.labels, 30)
        assert find_overlaps(page, export_svg(model, records, y), font_family) == []
        assert find_overlaps(page, export_svg(model, max_depth=2, record=records[0]), font_family) == []


def test_histograms_and_bar_charts_widen_to_fit_long_numbers(page):
    tree_svg = export_svg(LOAN_MODEL, {"age": [-9e14, 9e14], "region": ["a", "a"]}, ["bad", "good"])
    assert find_overlaps(page, tree_svg, "DejaVu Sans") == []
    chart_svg = render_scene_svg(build_bar_chart("Importance", [Bar("age", 9e14, 0)], []))
    assert find_overlaps(page, chart_svg, "DejaVu Sans") == []


def test_compute_tree_layout_centers_parents_and_packs_subtrees():
    random_generator = random.Random(0)
    for seed in range(30):
        model = make_random_model(seed, 60)
        children = {node: split.children for node, split in enumerate(build_splits(model)) if split}
        widths = {node: random_generator.uniform(10, 300) for node in range(model.tree.node_count)}

        xs = compute_tree_layout(children, widths)

        spacings = [
            xs[right] - xs[left] - (widths[left] + widths[right]) / 2
            for depth in set(model.tree.depth)
            for left, right in pairwise(np.flatnonzero(model.tree.depth == depth))
        ]
        assert min(spacings) == pytest.approx(NODE_SPACING)
        for parent, node_children in children.items():
            assert xs[parent] == pytest.approx((xs[node_children[0]] + xs[node_children[-1]]) / 2)


def test_compute_histograms_puts_a_bin_edge_at_the_threshold():
    ages = np.random.default_rng(0).integers(18, 70, 500)
    X = {"age": ages, "region": ["a"] * 500}
    y = np.where(ages <= 30, "bad", "good")

    histograms = compute_histograms(LOAN_MODEL, TreeLabels(LOAN_MODEL), [0, 2, 3], X, y)

    assert set(histograms) == {0, 2}
    for node, left_row_count, row_count in [
        (0, sum(ages <= 30), 500),
        (2, sum((ages > 30) & (ages <= 45)), sum(ages > 30)),
    ]:
        histogram = histograms[node]
        left_bin_count = round(histogram.threshold_positions[0] * BIN_COUNT)
        assert histogram.weights[:left_bin_count].sum() == left_row_count
        assert histogram.weights.sum() == row_count
    assert histograms[0].weights.sum(axis=0).tolist() == [sum(y == "bad"), sum(y == "good"), 0]


def test_plot_tree_png_has_the_text_and_colors_of_export_svg(tmp_path):
    figure = plot_tree(LOAN_MODEL, path=tmp_path / "tree.png")

    texts = [text.get_text().replace("\N{NO-BREAK SPACE}", " ") for text in figure.axes[0].texts]
    assert texts == get_svg_texts(export_svg(LOAN_MODEL))
    with Image.open(tmp_path / "tree.png") as image:
        colors = {"#" + bytes(color).hex() for _, color in image.convert("RGB").getcolors(10**6)}
    assert set(PALETTE[:2]) <= colors


def test_plot_tree_writes_pdf_and_svg_by_suffix(tmp_path):
    plot_tree(LOAN_MODEL, path=tmp_path / "tree.pdf")
    plot_tree(LOAN_MODEL, path=tmp_path / "tree.svg")
    assert (tmp_path / "tree.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "tree.svg").read_text(encoding="utf-8") == export_svg(LOAN_MODEL)


def test_plot_tree_scales_text_with_the_axes():
    font_sizes = []
    for side_inches in (4, 8):
        figure = plot_tree(LOAN_MODEL, ax=Figure((side_inches, side_inches)).add_subplot())
        figure.draw_without_rendering()
        font_sizes.append(figure.axes[0].texts[0].get_fontsize())
    assert font_sizes[1] == pytest.approx(2 * font_sizes[0])


@pytest.mark.filterwarnings("error")  # Matplotlib warns about each missing glyph.
@pytest.mark.parametrize("file_name", ["tree.png", "tree.pdf"])
def test_plot_tree_finds_an_installed_font_for_chinese(tmp_path, caplog, file_name):
    require(subprocess.check_output([require_program("fc-list"), ":lang=zh"]), "a Chinese font")
    plot_tree(LONG_LABEL_MODEL, path=tmp_path / file_name)
    assert (tmp_path / file_name).stat().st_size
    assert [record.message for record in caplog.records if "findfont" in record.message] == []


def test_plot_tree_names_a_font_to_install_except_for_svg(tmp_path, monkeypatch):
    monkeypatch.setattr(fonts, "_list_system_fonts", list)
    with pytest.raises(InputError, match="Install Noto Sans CJK"):
        plot_tree(LONG_LABEL_MODEL, path=tmp_path / "tree.png")
    assert not list(tmp_path.iterdir())
    plot_tree(LONG_LABEL_MODEL, path=tmp_path / "tree.svg")


def test_plot_tree_raises_above_the_node_limit():
    with pytest.raises(InputError, match="Lower max_depth"):
        plot_tree(make_deep_model(), max_depth=1000)


def test_plot_tree_raises_for_an_unknown_suffix(tmp_path):
    with pytest.raises(InputError, match=r"End the name in \.png"):
        plot_tree(LOAN_MODEL, path=tmp_path / "tree.doc")


def test_export_graphviz_conditions_round_trip_through_dot():
    dot_program = require_program("dot")
    for model in [*make_varied_models(8), replace(LOAN_MODEL, target="x" * 20_000)]:
        dot_text = export_graphviz(model, record=make_random_records(model, 1)[0])

        graph = json.loads(subprocess.check_output([dot_program, "-Tjson"], input=dot_text.encode()))

        label_by_child = {
            int(graph["objects"][edge["head"]]["name"]): edge["_ldraw_"][-1]["text"]
            for edge in graph.get("edges", ())
        }
        formatter = ConditionFormatter(model)
        assert label_by_child == {
            child: formatter.format_branch(split, branch)
            for split in filter(None, formatter.splits)
            for branch, child in enumerate(split.children)
        }


@pytest.mark.parametrize(
    ("text", "expected_lines"),
    [
        ("averageMonthlyBalance", ("average", "Monthly", "Balance")),
        ("debt-to-income/year", ("debt-to-", "income/", "year")),
        ("a creditworthiness score", ("a", "creditworthiness", "score")),
        ("交易金额\N{FULLWIDTH COMMA}单位", ("交易金", "额\N{FULLWIDTH COMMA}单位")),
    ],
)
def test_wrap_text_breaks_only_between_words(text, expected_lines):
    assert wrap_text(text, 48, 10, max_word_width=100) == expected_lines


def test_wrap_text_keeps_the_end_of_an_overlong_text():
    assert wrap_text("a b c d e f g h", 1, 1, max_line_count=5) == ("a", "b", "…", "g", "h")


def test_export_svg_legend_names_every_class_in_full():
    classes = tuple(f"{'经人工复核确认的可疑交易' * 4}{number:02}" for number in range(40))
    model = build_stump(
        Schema.of((Column("x"),)),
        ConditionSpec(0, [1], [0, 1]),
        class_weights=np.eye(40)[:2].tolist(),
        classes=classes,
    )
    legend = "".join(ElementTree.fromstring(export_svg(model)).find("{*}g").itertext())
    assert all(label in legend for label in classes)


@pytest.mark.parametrize(
    ("text", "expected_family"),
    [
        ("交易金额", "Noto Sans CJK SC"),
        ("交易金額與餘額", "Noto Sans CJK TC"),
        ("取引の金額", "Noto Sans CJK JP"),
    ],
)
def test_find_font_families_selects_the_face_of_the_language(text, expected_family):
    require(subprocess.check_output([require_program("fc-list"), "Noto Sans CJK SC"]), "Noto Sans CJK")
    assert fonts.find_font_families(text) == ["DejaVu Sans", expected_family]
