"""Every view of a fitted tree must agree with the others and with the tree's predictions."""

import csv
import io
import json
import math
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from glasstree import (
    C45Classifier,
    CARTClassifier,
    CARTRegressor,
    Explainer,
    ID3Classifier,
    explain,
    explain_rows,
    export_graphviz,
    export_html,
    export_svg,
    export_text,
    extract_rules,
    plot_tree,
)
from tests.example_trees import get_svg_texts
from tests.requirements import require_program
from tests.tables import load_table
from tests.views.explorer_driver import enter_record, open_explorer


def render_all_views(model, record, page):
    """Return the text of each view by name, with "≤" and non-breaking spaces replaced by ASCII."""
    open_explorer(page, export_html(model, record=record))
    text_by_view = {
        "text": export_text(model),
        "rules": str(extract_rules(model)),
        "svg": "\n".join(get_svg_texts(export_svg(model))),
        "graphviz": export_graphviz(model),
        "explanation": str(explain(model, record)),
        "batch": " ".join(map(str, explain_rows(model, [record]).row(0))),
        "explorer": page.text_content("#drawing") + page.inner_text("aside") + page.inner_text("footer"),
    }
    return {view: text.replace("≤", "<=").replace("\xa0", " ") for view, text in text_by_view.items()}


def list_views_without(text_by_view, phrase):
    return [view for view, text in text_by_view.items() if phrase not in text]


@pytest.mark.parametrize("x", [math.nextafter(1.9, 0), 1.9, math.nextafter(1.9, 2)])
def test_views_route_boundary_value_as_printed_comparison_says(page, x):
    classifier = CARTClassifier().fit({"x": [1.8, 2.0]}, ["low", "high"])
    label, condition, leaf = ("low", "<= 1.9", 1) if x <= 1.9 else ("high", "> 1.9", 2)

    assert list_views_without(render_all_views(classifier, {"x": x}, page), condition) == []
    assert explain(classifier, {"x": x}).prediction == page.inner_text("#prediction") == label
    assert explain_rows(classifier, {"x": [x]})["prediction"].item() == label
    assert f'data-node="{leaf}" class="on-path"' in export_svg(classifier, record={"x": x})


def test_views_print_stored_threshold(page):
    classifier = CARTClassifier().fit({"x": [0.001, 0.003]}, [0, 1])

    assert classifier.model_.tree.conditions.thresholds[0] == 0.002
    assert list_views_without(render_all_views(classifier, {"x": 0.001}, page), "<= 0.002") == []


@pytest.mark.parametrize(
    ("classifier", "y", "repeat_count"),
    [
        (CARTClassifier(), [0, 0, 1, 1], 1),
        (CARTClassifier(missing="surrogate"), [0, 1, 0, 1], 5),
        (C45Classifier(), [0, 1, 0, 1], 5),
    ],
)
def test_views_mention_routing_of_missing_values(page, classifier, y, repeat_count):
    classifier.fit({"x": [1, 2, np.nan, np.nan] * repeat_count}, y * repeat_count)

    text_by_view = render_all_views(classifier, {"x": None}, page)

    assert classifier.get_n_leaves() == 2
    assert list_views_without(text_by_view, "missing") == []


@pytest.mark.parametrize(("low_label", "high_label"), [("ok", "fraud"), (7, 3)])
def test_views_label_and_color_class_regardless_of_row_order_and_frequency(low_label, high_label):
    colors = set()
    for low_count, step in [(7, 1), (7, -1), (3, 1), (3, -1)]:
        x = list(range(10))
        y = [low_label] * low_count + [high_label] * (10 - low_count)
        classifier = CARTClassifier().fit({"x": x[::step]}, y[::step])

        node_element = ElementTree.fromstring(export_svg(classifier)).find("*[@data-node='1']")
        node_texts = [element.text for element in node_element.findall("{*}text")]
        colors.add(node_element.find("{*}rect").get("stroke"))

        assert node_texts[:2] == [str(low_label), f"100% · {low_count} rows"]
        assert [rule.prediction for rule in extract_rules(classifier)] == [low_label, high_label]
        assert explain_rows(classifier, {"x": [0]})[f"p_{low_label}"].item() == 1
    assert len(colors) == 1


@pytest.mark.parametrize("name", ["湿度", 'R&D <"net">', "$x$", "</script><img src=x>"])
def test_views_show_special_characters_in_names_and_levels_literally(page, tmp_path, name):
    levels = ["it's", "a\\b", "=1+1"]
    classifier = ID3Classifier().fit({name: levels}, levels)
    expected_texts = {name, *levels}

    assert expected_texts <= set(get_svg_texts(export_svg(classifier)))

    figure = plot_tree(classifier, path=tmp_path / "tree.svg")
    assert expected_texts <= {text.get_text() for text in figure.axes[0].texts}

    open_explorer(page, export_html(classifier))
    assert expected_texts <= set(page.locator("#drawing text").all_text_contents())
    assert enter_record(page, classifier.model_, {name: "a\\b"})["prediction"] == "a\\b"
    assert page.locator("img").count() == 0

    dot_source = export_graphviz(classifier).encode()
    graph = json.loads(subprocess.check_output([require_program("dot"), "-Tjson"], input=dot_source))
    drawn_texts = {operation.get("text") for node in graph["objects"] for operation in node["_ldraw_"]}
    assert expected_texts <= drawn_texts

    rows = csv.DictReader(io.StringIO(extract_rules(classifier).to_csv()))
    assert {row["prediction"] for row in rows} == {"it's", "a\\b", "'=1+1"}


def test_explain_and_explorer_show_c45_fractional_routing(page):
    classifier = C45Classifier().fit({"kind": ["a"] * 6 + ["b"] * 4}, ["good"] * 6 + ["fraud"] * 4)

    explanation = explain(classifier, {"kind": None})
    open_explorer(page, export_html(classifier, record={"kind": None}))

    assert explanation.probabilities["fraud"] == pytest.approx(0.4)
    assert [(rule.condition, rule.share) for rule in explanation.rules] == [
        ("kind = a", 0.6),
        ("kind = b", 0.4),
    ]
    assert page.inner_text("#details") == "good 60% · fraud 40%"


@pytest.mark.parametrize("estimator_type", [CARTClassifier, C45Classifier, ID3Classifier, CARTRegressor])
@pytest.mark.parametrize(("x", "y"), [([1.0], [1]), ([np.nan] * 2, [0, 1]), ([1, 2], [1, 1])])
def test_views_render_single_leaf_tree(page, estimator_type, x, y):
    text_by_view = render_all_views(estimator_type().fit({"x": x}, y), {"x": 1}, page)

    assert list_views_without(text_by_view, "row") == ["batch"]
    assert "always" in text_by_view["batch"]


@pytest.mark.parametrize(
    ("table_name", "estimator"),
    [
        ("soybean", C45Classifier()),
        ("credit_g", ID3Classifier()),
        ("labor", CARTClassifier(missing="surrogate")),
        ("glass", CARTClassifier(soft_margin=0.2, shrinkage=10, max_depth=5)),
        ("cpu_with_vendor", CARTRegressor(max_depth=5)),
    ],
)
def test_views_agree_with_predictions_on_real_tables(page, table_name, estimator):
    X, y = load_table(table_name)
    estimator.fit(X, y)
    predictions = estimator.predict(X).tolist()
    explainer = Explainer(estimator)

    assert explain_rows(estimator, X)["prediction"].to_list() == predictions
    assert sum(rule.held_out.rows for rule in extract_rules(estimator, X, y)) == pytest.approx(len(X))
    assert set(get_svg_texts(export_svg(estimator, X, y))) & set(X.columns)

    open_explorer(page, export_html(estimator))
    for row_index in range(0, len(X), len(X) // 8):
        record = {name: None if pd.isna(value) else value for name, value in X.iloc[row_index].items()}
        explanation = explainer.explain(record)
        total_contribution = sum(contribution.amount for contribution in explanation.contributions)
        explorer_fractions = dict(enter_record(page, estimator.model_, record)["leaves"])
        counterfactual = explainer.smallest_change(record)

        assert explanation.baseline + total_contribution == pytest.approx(explanation.score)
        assert explorer_fractions == pytest.approx({rule.leaf: rule.share for rule in explanation.rules})
        assert estimator.model_.predict_one(counterfactual.record) != predictions[row_index]
