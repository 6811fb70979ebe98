from dataclasses import replace

import numpy as np
import pytest

from glasstree import CARTClassifier, CARTRegressor, InputError, export_text
from tests.example_trees import LOAN_MODEL
from tests.random_models import make_deep_model


def test_export_text_prints_tree_of_depth_1499():
    assert len(export_text(make_deep_model()).splitlines()) == 2 * 1499 + 1


def test_export_text_collapses_subtrees_at_max_depth():
    assert export_text(LOAN_MODEL, max_depth=1, feature_names=["years", "area"]).splitlines() == [
        "loan: good (68%, 50 rows)",
        "|-- years <= 30: bad (80%, 10 rows)",
        "`-- years > 30 or missing: good (80%, 40 rows) [3 leaves collapsed]",
        "A category that a split does not list counts as missing.",
    ]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_depth", -1),
        ("feature_names", ["a"]),
        ("feature_names", "ab"),
        ("class_names", ["a", "a"]),
        ("class_names", ["good", "poor"]),
        ("spacing", 0),
        ("decimals", -1),
        ("decision_tree", LOAN_MODEL),
    ],
)
def test_export_text_rejects_invalid_display_option(name, value):
    with pytest.raises(InputError, match=name):
        export_text(LOAN_MODEL, **{name: value})


RARE_X = {"x": [0] * 120 + [1] * 80}
RARE_Y = ["good"] * 118 + ["bad"] * 2 + ["good"] * 72 + ["bad"] * 8


def test_export_text_shows_event_rate_and_lift_by_default_when_one_class_is_rare():
    classifier = CARTClassifier().fit(RARE_X, RARE_Y)

    assert export_text(classifier).splitlines()[:4] == [
        "target: good (bad rate 5.0%, lift 1, 200 rows)",
        "|-- x <= 0.5: good (bad rate 1.7%, lift 0.33, 120 rows)",
        "`-- x > 0.5: good (bad rate 10%, lift 2, 80 rows)",
        "Lift is the bad rate divided by that of all training rows, 5.0%.",
    ]
    assert "x > 0.5: good (90%, 80 rows)" in export_text(classifier, event_rate=False)


def test_export_text_rejects_event_rate_without_two_classes():
    with pytest.raises(InputError, match="two classes"):
        export_text(CARTClassifier().fit({"x": [1, 2, 3]}, list("abc")), event_rate=True)


def test_export_text_counts_real_rows_and_labels_weighted_figures():
    classifier = CARTClassifier(class_weight={"bad": 27}).fit(RARE_X, RARE_Y)

    assert "x > 0.5: bad (weighted probability 75%, observed 10%, 80 rows, weight 288)" in export_text(
        classifier, event_rate=False
    )


def test_export_text_shows_smoothed_probability_and_observed_rate_when_they_differ():
    model = replace(LOAN_MODEL, tree=replace(LOAN_MODEL.tree, value=0.5 * LOAN_MODEL.tree.value + 0.25))

    assert "age <= 30: bad (probability 65%, observed 80%, 10 rows)" in export_text(model)
    assert "age <= 30: bad (bad rate 80%, lift 2.5, bad probability 65%," in export_text(
        model, event_rate=True
    )


def test_export_text_marks_tree_that_is_not_validated():
    assert "not validated" in export_text(LOAN_MODEL.replace_metadata(is_validated=False))
    assert "not validated" not in export_text(LOAN_MODEL)


def test_export_text_matches_class_names_by_value_when_they_are_the_labels():
    classifier = CARTClassifier().fit({"x": [1, 2, 3, 4]}, ["safe", "safe", "poison", "poison"])

    assert "x > 2.5: poison" in export_text(classifier, class_names=["safe", "poison"])


def test_export_text_accepts_sklearn_arguments():
    text = export_text(
        decision_tree=LOAN_MODEL,
        feature_names=np.array(["years", "area"]),
        class_names=np.array(["no", "yes"]),
        max_depth=10,
        spacing=5,
        decimals=1,
        show_weights=True,
    )

    assert "|---- years <= 30: no (80%, 10 rows, class rows [8.0; 2.0])" in text.splitlines()
    assert "      |---- years <= 45 or missing" in text.splitlines()


def test_export_text_with_decimals_rounds_predictions_but_not_thresholds():
    regressor = CARTRegressor().fit({"x": [0.125, 0.25]}, [1.2345, 2.0])

    assert "x <= 0.188: 1.23 (1 row)" in export_text(regressor, decimals=2)


def test_export_text_mentions_missing_values_only_where_they_can_arrive():
    X = {"x": [1, 1, 1, None, None, 5, 5, 9]}

    text = export_text(CARTClassifier().fit(X, list("aaaaabbc")))

    assert "x <= 3 or missing" in text
    assert "x <= 7: b" in text and "x > 7: c" in text
