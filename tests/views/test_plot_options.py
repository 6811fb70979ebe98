"""The options of the tree plots: scikit-learn's arguments, print options, and the figures in each box."""

import inspect
import io
import json
import re
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib as mpl
import pytest
import sklearn.tree
from matplotlib import pyplot as plt
from PIL import Image

from glasstree import (
    CARTClassifier,
    CARTRegressor,
    InputError,
    export_graphviz,
    export_html,
    export_svg,
    plot_tree,
)
from glasstree.table.schema import Column, Schema
from tests.example_trees import LOAN_MODEL, build_stump, get_svg_texts
from tests.random_models import ConditionSpec
from tests.requirements import require, require_program
from tests.views.explorer_driver import open_explorer

mpl.use("agg")

# Two leaves of 100 rows, with 2 and 20 bad ones: 11% overall.
RARE_X = {"x": [0] * 100 + [1] * 100}
RARE_Y = ["good"] * 98 + ["bad"] * 2 + ["good"] * 80 + ["bad"] * 20


@pytest.fixture(autouse=True)
def close_figures():
    plt.close("all")
    yield
    plt.close("all")


def find_node(svg, node):
    return ElementTree.fromstring(svg).find(f"*[@data-node='{node}']")


def get_node_texts(svg, node):
    """Return the texts of the box of ``node``, with each figure apart."""
    return [part for text in find_node(svg, node).findall("{*}text") for part in text.text.split(" · ")]


def get_frame_attribute(svg, node, name):
    return find_node(svg, node).find("{*}rect").get(name)


def get_font_size(figure, text):
    figure.draw_without_rendering()
    return next(artist.get_fontsize() for artist in figure.axes[0].texts if artist.get_text() == text)


@pytest.mark.filterwarnings("error")  # Matplotlib warns about each missing glyph.
def test_plot_tree_draws_a_titled_tree_in_the_empty_current_figure():
    require(subprocess.check_output([require_program("fc-list"), ":lang=zh"]), "a Chinese font")
    tree = CARTClassifier().fit([[0], [1], [2], [3]], [0, 0, 0, 1])
    figure = plt.figure(figsize=(20, 12))

    result = plot_tree(
        tree,
        max_depth=3,
        feature_names=["金额"],
        class_names=["正常", "欺诈"],
        filled=True,
        rounded=True,
        proportion=True,
    )
    plt.title("欺诈检测")
    figure.draw_without_rendering()

    assert result is figure
    assert len(plt.get_fignums()) == 1
    assert figure.get_size_inches().tolist() == [20, 12]
    [axes] = figure.axes
    assert {"金额", "正常", "欺诈", "100% · 25% of rows"} <= {text.get_text() for text in axes.texts}
    assert axes.title.get_window_extent().y1 <= figure.bbox.y1


def test_plot_tree_leaves_a_figure_with_content_unchanged():
    [line] = plt.plot([0, 1])
    figure = plot_tree(LOAN_MODEL)
    title = plt.title("Loans")
    figure.draw_without_rendering()

    assert figure is not line.figure
    assert not line.axes.texts
    assert title.figure is figure
    assert title.get_window_extent().y1 <= figure.bbox.y1


@pytest.mark.parametrize("function", [plot_tree, export_graphviz])
def test_plot_functions_accept_every_scikit_learn_argument(function):
    parameters = inspect.signature(getattr(sklearn.tree, function.__name__)).parameters
    arguments = {name: parameter.default for name, parameter in parameters.items()}
    result = function(**arguments | {"decision_tree": LOAN_MODEL})
    text = result if isinstance(result, str) else " ".join(text.get_text() for text in result.axes[0].texts)
    assert "impurity" in text


def test_export_svg_prints_the_impurity_and_index_that_scikit_learn_computes():
    X, y = [[0], [1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1, 1]
    impurities = sklearn.tree.DecisionTreeClassifier(max_depth=1).fit(X, y).tree_.impurity
    tree = CARTClassifier(max_depth=1).fit(X, y)

    svg = export_svg(
        tree, impurity=True, node_ids=True, leaf_numbers=True, precision=2, label="root", class_names=True
    )

    assert get_node_texts(svg, 0) == ["x0", "7 rows", "3", "4", f"impurity {impurities[0]:.2f}", "node #0"]
    assert get_node_texts(svg, 1) == ["y[0]", "75%", "4", "3", "1", f"{impurities[1]:.2f}", "#1", "rule 1"]


def test_export_svg_precision_rounds_thresholds_and_values_and_says_so():
    tree = CARTRegressor().fit({"x": [0.111, 0.137]}, [1.23456, 2.0])
    texts = get_svg_texts(export_svg(tree, precision=2))
    assert {"≤ 0.12", "1.23"} <= set(texts)
    assert "Thresholds are rounded" in " ".join(texts)
    assert "rounded" not in export_svg(tree, precision=5)


def test_export_svg_filled_rounded_and_fill_colors_set_the_frames():
    plain_svg = export_svg(LOAN_MODEL, filled=False, rounded=False)
    assert {get_frame_attribute(plain_svg, node, "fill") for node in range(7)} == {"#ffffff"}
    assert get_frame_attribute(plain_svg, 0, "rx") is None

    svg = export_svg(LOAN_MODEL, filled=True, fill_colors=["red", (0, 0, 1)])
    assert get_frame_attribute(svg, 5, "fill") == "#ff9999"  # Pure, so 40% red.
    assert get_frame_attribute(svg, 2, "fill") == "#c2c2ff"  # 80% good, so 0.6 * 40% blue.


def test_export_graphviz_writes_out_file_with_the_layout_options(tmp_path):
    options = {"rotate": True, "leaves_parallel": True, "special_characters": True, "fontname": 'My "Font"'}
    stream = io.StringIO()
    assert export_graphviz(LOAN_MODEL, stream, **options) is None
    export_graphviz(LOAN_MODEL, out_file=str(tmp_path / "tree.dot"), **options)
    assert (tmp_path / "tree.dot").read_text(encoding="utf-8") == stream.getvalue()

    graph = json.loads(subprocess.check_output([require_program("dot"), "-Tjson", tmp_path / "tree.dot"]))

    x_by_node = {
        int(node["name"]): float(node["pos"].split(",")[0]) for node in graph["objects"] if "pos" in node
    }
    assert x_by_node[0] < x_by_node[1] == x_by_node[4] == x_by_node[6]
    assert graph["edges"][0]["label"] == "age ≤ 30"
    assert graph["fontname"] == 'My "Font"'


@pytest.mark.parametrize("function", [export_svg, export_graphviz])
def test_grayscale_plots_have_a_title_and_only_grays(function):
    for model in (LOAN_MODEL, CARTClassifier().fit(RARE_X, RARE_Y), CARTRegressor().fit([[0], [1]], [0, 1])):
        text = function(model, grayscale=True, filled=True, title="Figure 2")
        colors = set(re.findall(r'"#([0-9a-f]{6})"', text))
        assert "Figure 2" in text
        assert len(colors) > 3
        assert all(color == color[:2] * 3 for color in colors)


def test_plot_tree_fontsize_and_dpi_set_the_image_size(tmp_path):
    root = ElementTree.fromstring(export_svg(LOAN_MODEL))
    width_inches = float(root.get("width")) / 96

    figure = plot_tree(LOAN_MODEL, path=tmp_path / "tree.tiff", fontsize=18, dpi=50)

    assert get_font_size(figure, "f") == pytest.approx(18)
    with Image.open(tmp_path / "tree.tiff") as image:
        assert image.format == "TIFF"
        assert image.width == pytest.approx(2 * width_inches * 50, abs=1)
    assert float(ElementTree.fromstring(export_svg(LOAN_MODEL, fontsize=18)).get("width")) == pytest.approx(
        2 * 96 * width_inches
    )


def test_plot_tree_fontsize_applies_in_existing_axes_or_warns():
    plt.figure(figsize=(20, 20))
    assert get_font_size(plot_tree(LOAN_MODEL, fontsize=11), "f") == pytest.approx(11)
    plt.figure(figsize=(3, 3))
    with pytest.warns(UserWarning, match="does not fit in the axes at fontsize=11"):
        plot_tree(LOAN_MODEL, fontsize=11)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "leaves"}, "'label'"),
        ({"precision": -1}, "'precision'"),
        ({"fontsize": 0}, "'fontsize'"),
        ({"dpi": 1e6}, "Lower dpi"),
        ({"fill_colors": ["red"]}, "a list of length 2"),
        ({"fill_colors": ["red", "bleu"]}, "'bleu'"),
        ({"decision_tree": LOAN_MODEL}, "Pass the tree once"),
    ],
)
def test_plot_tree_raises_for_an_invalid_option(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        plot_tree(LOAN_MODEL, path=tmp_path / "tree.png", **options)
    assert not list(tmp_path.iterdir())


def test_export_svg_prints_real_counts_and_labels_weighted_figures():
    tree = CARTClassifier(class_weight="balanced").fit(RARE_X, RARE_Y)
    svg = export_svg(tree, event_rate=False)

    assert get_node_texts(svg, 2) == [
        "bad",
        "weighted probability 67%",
        "observed 20%",
        "100 rows",
        "weight 135.9",
        "20",
        "80",
    ]
    assert len({edge.get("stroke-width") for edge in ElementTree.fromstring(svg).iterfind(".//{*}path")}) == 1
    assert "observed 20% · 100 rows · weight 135.9" in export_graphviz(tree, event_rate=False)


def test_export_svg_prints_a_smoothed_probability_beside_the_observed_rate():
    value = LOAN_MODEL.tree.value.copy()
    value[5] = [0.85, 0.15]
    svg = export_svg(replace(LOAN_MODEL, tree=replace(LOAN_MODEL.tree, value=value)))
    assert get_node_texts(svg, 5)[:3] == ["bad", "probability 85%", "observed 100%"]


def test_plots_show_and_color_by_event_rate_if_a_class_is_rare(page):
    tree = CARTClassifier().fit(RARE_X, RARE_Y)
    svg = export_svg(tree)

    assert [get_node_texts(svg, node)[1:3] for node in range(3)] == [
        ["bad rate 11%", "lift 1"],
        ["bad rate 2.0%", "lift 0.18"],
        ["bad rate 20%", "lift 1.8"],
    ]
    low_red, _, low_blue = bytes.fromhex(get_frame_attribute(svg, 1, "fill")[1:])
    high_red, _, high_blue = bytes.fromhex(get_frame_attribute(svg, 2, "fill")[1:])
    assert low_blue > low_red
    assert high_red > high_blue
    assert "lift 1.8" in export_graphviz(tree)
    open_explorer(page, export_html(tree))
    assert "lift 1.8" in page.text_content("#drawing")
    assert "lift" not in export_svg(tree, event_rate=False)


def test_export_svg_mentions_missing_values_only_if_training_had_some():
    tree = CARTClassifier().fit(RARE_X, RARE_Y)
    assert "or missing" not in get_svg_texts(export_svg(tree))
    assert "a missing value takes the branch" in " ".join(get_svg_texts(export_svg(tree)))
    assert "or missing" in get_svg_texts(export_svg(tree, full_conditions=True))


def test_export_svg_summarizes_a_long_category_list_and_prints_it_once():
    levels = tuple(f"L{number}" for number in range(40))
    model = build_stump(
        Schema.of((Column("city", "category", levels),)),
        ConditionSpec(0, list(range(12)), [0] * 12 + [1]),
        missing_branch=1,
    )
    full_list = ", ".join(levels[:12])

    text = " ".join(get_svg_texts(export_svg(model)))

    assert "not in {L0, L1, L2 and 9 more: list 1}" in text
    assert text.count(full_list) == 1
    assert " ".join(get_svg_texts(export_svg(model, full_conditions=True))).count(full_list) == 2


def test_export_svg_labels_a_range_of_ordered_levels_with_its_bounds():
    column = Column("grade", "category", tuple("ABCDE"), is_ordered=True)
    model = build_stump(Schema.of((column,)), ConditionSpec(0, [0, 1], [0, 0, 1]), missing_branch=1)
    assert {"≤ B", "> B"} <= set(get_svg_texts(export_svg(model)))
