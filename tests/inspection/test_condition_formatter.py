"""The wording that ``ConditionFormatter`` gives to the text tree, rules and reasons."""

import numpy as np
import pytest

from glasstree import CARTClassifier, explain, explain_rows, export_text, extract_rules, load, save
from glasstree.table.schema import Column, Schema
from tests.example_trees import LOAN_MODEL, build_stump
from tests.random_models import ConditionSpec, NodeSpec, build_model

LATE_AIRPORTS = [f"L{index:02}" for index in range(40)]
PUNCTUAL_AIRPORTS = [f"P{index:02}" for index in range(60)]
GRADE_MODEL = build_model(
    Schema.of((Column("grade", "category", tuple("ABCDEFGH"), is_ordered=True),)),
    [
        NodeSpec(-1, (ConditionSpec(0, range(8), [0, 0, 1, 1, 1, 1, 1, 1, -1]),), missing_branch=1),
        NodeSpec(0, class_weights=(10, 0, 0)),
        NodeSpec(0, (ConditionSpec(0, range(8), [0, 0, 0, 0, 0, 0, 0, 1, -1]),), missing_branch=0),
        NodeSpec(2, class_weights=(0, 25, 0)),
        NodeSpec(2, class_weights=(0, 0, 5)),
    ],
    tuple("xyz"),
).replace_metadata(features_with_missing=())


@pytest.fixture(scope="module")
def airport_model(tmp_path_factory):
    """A reloaded stump that has dropped the punctual airports, which take its branch for missing values."""
    X = {"dest": (LATE_AIRPORTS + PUNCTUAL_AIRPORTS) * 3}
    path = tmp_path_factory.mktemp("models") / "airports.json"
    save(CARTClassifier().fit(X, (["late"] * 40 + ["punctual"] * 60) * 3), path)
    return load(path)


def test_export_text_mentions_missing_only_for_feature_that_had_missing_values():
    X = {"age": [1, 1, 1, 1, 1, 9, 9], "income": [1, 1, 5, 5, np.nan, 5, 5]}
    classifier = CARTClassifier().fit(X, list("aabbbcc"))

    lines = export_text(classifier, feature_names=["years", "pay"]).splitlines()

    assert [line.split("-- ")[1].split(":")[0] for line in lines[1:5]] == [
        "years <= 5",
        "pay <= 3",
        "pay > 3 or missing",
        "years > 5",
    ]
    assert lines[5:] == ["Unless stated, a missing value takes the branch with the most training rows."]
    assert extract_rules(classifier)[1].condition == "age <= 5 and (income > 3 or missing)"
    assert explain(classifier, {"age": None, "income": 5}).fallbacks[0].startswith("age is missing")


def test_full_conditions_print_every_route():
    model = LOAN_MODEL.replace_metadata(features_with_missing=())
    expected = "(30 < age <= 45 or missing) and (region not in {f} or missing)"

    assert extract_rules(model)[1].condition == "30 < age <= 45 and region not in {f}"
    assert extract_rules(model, full_conditions=True)[1].condition == expected
    assert extract_rules(model).to_frame()["full_condition"][1] == expected
    assert explain_rows(model, [[40, "a"]], full_conditions=True)["condition"].item() == expected
    assert "region in {a, b, c, d, e}, other or missing" in export_text(model, full_conditions=True)


@pytest.mark.parametrize(
    ("class_weights", "missing_branch", "expected_ending"),
    [
        (((6, 0), (0, 4)), 0, "the most training rows."),
        (((4, 0), (0, 4)), 0, "or the first if tied."),
        (((4, 0), (0, 4)), 1, "or the last if tied."),
        (((6, 0), (0, 4)), 1, "which the full conditions show."),
    ],
)
def test_footnote_describes_the_actual_branch_for_missing_values(
    class_weights, missing_branch, expected_ending
):
    schema, condition = Schema.of((Column("x"),)), ConditionSpec(0, [5], [0, 1])
    model = build_stump(schema, condition, missing_branch=missing_branch, class_weights=class_weights)

    (footnote,) = extract_rules(model.replace_metadata(features_with_missing=())).footnotes

    assert footnote.endswith(expected_ending)


def test_text_and_rules_summarize_long_list_and_print_it_in_full_once(airport_model):
    for text in (export_text(airport_model), str(extract_rules(airport_model))):
        assert "dest in {L00, L01, L02 and 37 more: list 1}" in text
        assert "dest not in {L00, L01, L02 and 37 more: list 1}" in text
        assert text.count("L39") == 1
        assert text.splitlines()[-1] == f"List 1, of dest: {', '.join(LATE_AIRPORTS)}"


def test_reason_names_own_category_and_does_not_call_dropped_level_unseen(airport_model):
    records = [{"dest": "L39"}, {"dest": "P07"}, {"dest": None}]

    frame = explain_rows(airport_model, records, top=1)

    assert frame["reason_1"].to_list() == ["dest = L39", "dest = P07", "dest is missing"]
    assert frame["condition"][0] == "dest in {L00, L01, L02 and 37 more}"
    assert frame["fallback"][1].startswith("dest is a category that the split does not list")
    assert "unseen" not in str(explain(airport_model, records[1]))


def test_counterfactual_proposes_dropped_levels(airport_model):
    change = explain(airport_model, {"dest": "L39"}).change

    assert str(change) == "changing dest to a category that the tree does not list gives punctual"
    assert airport_model.predict_one(change.record) == "punctual"


def test_extract_rules_merges_ordered_conditions_into_range():
    conditions = [rule.condition for rule in extract_rules(GRADE_MODEL)]

    assert conditions == ["grade <= B", "B < grade <= G", "grade = H"]


def test_counterfactual_changes_ordered_feature_to_nearest_level():
    assert str(explain(GRADE_MODEL, {"grade": "F"}).change) == "changing grade from F to H gives z"
    assert explain(GRADE_MODEL, {"grade": "F"}, to="x").change.record == {"grade": "B"}
