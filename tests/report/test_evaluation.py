import re

import numpy as np
import pytest
from sklearn import metrics

from glasstree import CARTClassifier, InputError, evaluation_page
from glasstree.model.decision import CostMatrixRule, ThresholdRule
from glasstree.table.schema import Column, Schema
from tests.pages import A4_PRINTABLE_WIDTH, assert_no_horizontal_scroll, get_cell_texts, open_page
from tests.random_models import ConditionSpec, NodeSpec, build_model, make_random_records, make_varied_models

SCHEMA = Schema.of((Column("x"),))
X = {"x": np.repeat([1, 2, 3], [900, 80, 20])}
Y = np.repeat(["fraud", "ok"] * 3, [10, 890, 20, 60, 18, 2])


def build_three_leaf_model(decision=None):
    """Return a model whose probability of "fraud" is 0.02 for x <= 1, 0.3 for x <= 2, and otherwise 0.9."""
    root = NodeSpec(-1, (ConditionSpec(0, [1.0, 2.0], [0, 1, 2]),), 0)
    leaves = [NodeSpec(0, class_weights=(fraud_count, 100 - fraud_count)) for fraud_count in (2, 30, 90)]
    return build_model(SCHEMA, [root, *leaves], ("fraud", "ok"), target="status", decision=decision)


def test_evaluation_page_reports_alert_counts_and_scikit_learn_metrics(page):
    model = build_three_leaf_model(ThresholdRule("fraud", 0.2))
    open_page(page, evaluation_page(model, X, Y, amounts=10 * X["x"]))

    assert page.inner_text(".headline") == (
        "At a threshold of 0.2, the tree identifies 38 of 48 cases of status = fraud, with 62 false "
        "positives. The identified cases hold 940 of 1,040 in amount."
    )
    assert get_cell_texts(page, ".confusion-matrix") == ["38", "10", "62", "890", "18", "30", "2", "950"]
    scores = model.predict_proba(X)[:, 0]
    ranking_cells = get_cell_texts(page, "#ranking")
    assert ranking_cells[3] == f"{metrics.average_precision_score(Y == 'fraud', scores):.3f}"
    assert ranking_cells[6] == f"{metrics.roc_auc_score(Y == 'fraud', scores):.3f}"
    segment_cells = [row.locator("td").all_inner_texts()[:3] for row in page.locator("#segments tbody").all()]
    assert segment_cells == [["20", "18", "90%"], ["80", "20", "25%"], ["900", "10", "1.1%"]]
    for table_id in ("#ranking", "#baseline"):
        row = page.locator(f"{table_id} tr", has_text="tie-neutral").locator("td").all_inner_texts()
        assert row[-1] == "0.054"  # 47/999 + 952/999 * (the 1,000th harmonic number) / 1,000
    assert not re.search(r"alert|caught|catch|alarm", page.inner_text("main"), re.IGNORECASE)


def test_evaluation_page_prints_the_same_percentage_in_the_plot_and_the_segments(page):
    nodes = [
        NodeSpec(-1, (ConditionSpec(0, [1.0], [0, 1]),), 0),
        NodeSpec(0, class_weights=(1, 999)),
        NodeSpec(0, class_weights=(34, 966)),
    ]
    model = build_model(SCHEMA, nodes, ("fraud", "ok"), decision=ThresholdRule("fraud", 0.02))
    open_page(page, evaluation_page(model, X, Y))

    assert "fraud rate 3.4%" in page.text_content("#tree")
    assert page.inner_text("#segments td[data-label='Training rate']") == "3.4%"


def test_threshold_slider_responds_to_the_keyboard_and_resets(page):
    open_page(page, evaluation_page(build_three_leaf_model(), X, Y))
    steps = []
    for key in ("Home", "ArrowRight", "ArrowRight", "ArrowRight"):
        page.press(".threshold-slider input", key)
        threshold = page.inner_text(".threshold-slider output")
        alerts, true_positives = get_cell_texts(page, ".threshold-slider")[:2]
        steps.append((threshold, alerts, true_positives))
    page.click(".threshold-slider button")

    assert steps == [
        ("above 1", "0 (0%)", "0"),
        ("0.5", "20 (2.0%)", "18"),
        ("0.2", "100 (10%)", "38"),
        ("0", "1,000 (100%)", "48"),
    ]
    assert page.inner_text(".threshold-slider output") == "0.5"


def test_evaluation_page_headline_uses_the_cost_matrix_and_the_positive_class():
    model = build_three_leaf_model(CostMatrixRule(((0, 9), (1, 0))))
    assert "<b>62 false positives</b>" in evaluation_page(model, X, Y)
    assert "<b>890 of 952 cases</b>" in evaluation_page(model, X, Y, positive="ok")


def test_evaluation_page_compares_regression_errors_with_the_baseline(page):
    nodes = [
        NodeSpec(-1, (ConditionSpec(0, [1.0], [0, 1]),), 0),
        NodeSpec(0, value=10, class_weights=(1,)),
        NodeSpec(0, value=30, class_weights=(1,)),
    ]
    open_page(page, evaluation_page(build_model(SCHEMA, nodes), {"x": [0, 0, 5, 5]}, [9, 11, 27, 33]))
    assert get_cell_texts(page, "#baseline")[:4] == ["2.236", "10.25", "2", "10"]


@pytest.mark.parametrize("model", make_varied_models(10))
def test_evaluation_page_escapes_text_and_fits_the_viewport(page, model):
    records = make_random_records(model, 120)
    random_generator = np.random.default_rng(0)
    if model.is_regression:
        y = random_generator.random(120)
    else:
        y = model.labels[random_generator.integers(len(model.classes), size=120)]

    open_page(page, evaluation_page(model, records, y, source="<img src=x>.csv"))

    assert model.target in page.inner_text("h1")
    assert "<img src=x>.csv" in page.inner_text("main")
    assert page.locator("script, img").count() == 1
    assert not re.search(r"\b(nan|None)\b", page.inner_text("main"))
    assert_no_horizontal_scroll(page)


def test_evaluation_page_lists_errors_instead_of_a_matrix_for_many_classes():
    model = build_model(SCHEMA, [NodeSpec(-1, class_weights=(2,) + (1,) * 14)], range(15))
    assert "7 predicted as 0" in evaluation_page(model, {"x": [1] * 3}, [0, 7, 7])


def test_evaluation_page_warns_about_absent_and_unknown_classes():
    model = build_three_leaf_model()
    assert "No evaluated row is &#39;fraud&#39;" in evaluation_page(model, X, ["ok"] * 1000)
    assert "never saw &#39;odd&#39;" in evaluation_page(model, X, ["odd", *Y[1:]])


def test_evaluation_page_raises_when_every_label_is_unknown():
    with pytest.raises(InputError, match="hold only 'odd'"):
        evaluation_page(build_three_leaf_model(), X, ["odd"] * 1000)


def test_evaluation_page_raises_when_amounts_has_the_wrong_length():
    with pytest.raises(InputError, match="amounts has 2 values, but X has 1,000 rows"):
        evaluation_page(build_three_leaf_model(), X, Y, amounts=[1, 2])


def test_evaluation_page_raises_for_amounts_with_many_classes():
    model = build_model(SCHEMA, [NodeSpec(-1, class_weights=(2, 1, 1))], range(3))
    with pytest.raises(InputError, match="needs a model of two classes"):
        evaluation_page(model, {"x": [1] * 3}, [0, 1, 2], amounts=[1, 2, 3])


@pytest.mark.parametrize("class_count", [2, 12])
def test_evaluation_page_prints_whole_with_long_chinese_names(page, class_count):
    rng = np.random.default_rng(0)
    features = {
        f"申请人近二十四个月内在其他金融机构的累计逾期次数{index}": rng.random(3000) for index in range(3)
    }
    class_indices = (sum(features.values()) * 4 + rng.random(3000)).astype(int) % class_count
    y = np.array([f"需要住院治疗并长期随访的第{index}类患者" for index in range(class_count)])[class_indices]
    estimator = CARTClassifier(max_leaf_nodes=120).fit(features, y)

    open_page(page, evaluation_page(estimator, features, y))
    assert_no_horizontal_scroll(page)  # Leaves the page in print media, at the width of A4.

    assert page.locator("#segments tbody").count() == 120
    assert (
        page.evaluate(
            "Math.max(...[...document.querySelectorAll('td')].map(cell => "
            "cell.getBoundingClientRect().right))"
        )
        <= A4_PRINTABLE_WIDTH + 1
    )
    assert page.locator("#segments").bounding_box()["height"] < 120 * 200
    if class_count == 12:
        expected = metrics.average_precision_score(
            y == estimator.classes_[0], estimator.predict_proba(features)[:, 0]
        )
        assert page.inner_text("#classes td[data-label='Average precision']") == f"{expected:.3f}"


def test_evaluation_page_is_deterministic():
    assert evaluation_page(build_three_leaf_model(), X, Y) == evaluation_page(build_three_leaf_model(), X, Y)
