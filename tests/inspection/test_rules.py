import csv
import io
from dataclasses import replace
from math import inf, isnan

import numpy as np
import pytest
from markdown_it import MarkdownIt

from glasstree import CARTClassifier, InputError, extract_rules
from glasstree.inspection.path_conditions import CategoricalClause, MissingRouting
from glasstree.table.schema import Column, Schema
from tests.example_trees import LOAN_MODEL, SURROGATE_MODEL, build_stump
from tests.random_models import (
    ConditionSpec,
    NodeSpec,
    build_model,
    compute_reference_leaves,
    make_deep_model,
    make_random_records,
    make_varied_models,
)


def evaluate_clause(clause, value):
    """Return whether an encoded value satisfies ``clause``, or None if the clause alone does not decide."""
    if isnan(value):
        return {MissingRouting.ALWAYS: True, MissingRouting.NEVER: False}.get(clause.missing_routing)
    if isinstance(clause, CategoricalClause):
        level_bit = 1 << int(value)
        if clause.included_mask & level_bit:
            return True
        return None if clause.conditional_mask & level_bit else False
    return (clause.low < value or clause.low == -inf) and value <= clause.high


def test_extract_rules_merges_conditions_on_one_feature():
    assert str(extract_rules(LOAN_MODEL)).splitlines() == [
        "1. if age <= 30 then loan = bad (10 rows, support 20%, confidence 80%)",
        "2. if (30 < age <= 45 or missing) and (region not in {f} or missing) then loan = good "
        "(20 rows, support 40%, confidence 90%)",
        "3. if (30 < age <= 45 or missing) and region = f then loan = bad "
        "(5 rows, support 10%, confidence 100%)",
        "4. if age > 45 then loan = good (15 rows, support 30%, confidence 93%)",
        "A category that a split does not list counts as missing.",
    ]


def test_extract_rules_excludes_unseen_categories_from_complemented_level_list():
    schema = Schema.of((Column("c", "category", tuple("abcdef")),))
    model = build_stump(schema, ConditionSpec(0, range(6), [0, 0, 0, 0, 0, 1, -1]), missing_branch=1)

    assert [rule.condition for rule in extract_rules(model, full_conditions=True)] == [
        "c is any known category but {f}",
        "c = f or unseen or missing",
    ]


def test_extract_rules_mentions_surrogates():
    assert extract_rules(SURROGATE_MODEL)[0].condition == "x <= 5 or missing, by surrogates"


def test_extract_rules_mentions_soft_width_and_fractional_routing():
    model = build_stump(Schema.of((Column("x"),)), ConditionSpec(0, [5], [0, 1], soft_width=0.5))

    text = str(extract_rules(model))

    assert "if x <= 5 [soft ±0.5] then" in text
    assert "follows every branch" in text
    assert "follows both branches" in text


@pytest.mark.parametrize("simple", [True, False])
def test_extract_rules_clauses_hold_for_exactly_the_rows_that_reach_the_leaf(simple):
    for model in make_varied_models(40, simple=simple):
        if model.tree.conditions.soft_width.any():
            continue
        rules = extract_rules(model)
        feature_names = [column.name for column in model.schema.feature_columns]
        for record in make_random_records(model, 30):
            value_by_name = dict(zip(feature_names, model.encode_record(record), strict=True))
            fraction_by_leaf = compute_reference_leaves(model, record)
            for rule in rules:
                results = {
                    evaluate_clause(clause, value_by_name[clause.column.name]) for clause in rule.clauses
                }
                if False in results:
                    assert rule.leaf not in fraction_by_leaf
                elif None not in results:
                    assert fraction_by_leaf == {rule.leaf: 1}
                else:
                    assert not simple


def test_extract_rules_weights_held_out_rows_by_their_fraction_in_each_leaf():
    for model in make_varied_models(14):
        records = make_random_records(model, 60)
        y = np.random.default_rng(0).choice([1.0, 4.0] if model.is_regression else model.labels, 60).tolist()
        memberships = [compute_reference_leaves(model, record) for record in records]
        for rule in extract_rules(model, records, y):
            fractions = np.array([fraction_by_leaf.get(rule.leaf, 0) for fraction_by_leaf in memberships])
            assert rule.held_out.rows == pytest.approx(fractions.sum())
            if not fractions.any():
                continue
            if model.is_regression:
                squared_errors = (np.array(y) - rule.prediction) ** 2
                assert rule.held_out.mean == pytest.approx(np.average(y, weights=fractions))
                assert rule.held_out.rmse**2 == pytest.approx(np.average(squared_errors, weights=fractions))
            else:
                is_correct = [label == rule.prediction for label in y]
                assert rule.held_out.confidence == pytest.approx(np.average(is_correct, weights=fractions))
                assert sum(rule.held_out.counts) == pytest.approx(fractions.sum())


def test_extract_rules_matches_held_out_labels_by_name():
    records = [{"age": 20, "region": "a"}] * 4

    rule = extract_rules(LOAN_MODEL, records, ["good", "good", "good", "new"], class_names=["no", "yes"])[0]

    assert rule.prediction == "no"
    assert rule.held_out.counts == (0, 3)
    assert rule.held_out.confidence == 0


def test_extract_rules_raises_when_y_has_no_known_label():
    with pytest.raises(InputError, match="right column"):
        extract_rules(LOAN_MODEL, [{"age": 20, "region": "a"}] * 4, [1, 2, 1, 2])


def test_extract_rules_raises_when_y_is_given_without_x():
    with pytest.raises(InputError, match="without X"):
        extract_rules(LOAN_MODEL, y=["good"])


def test_extract_rules_gives_one_clause_for_deep_path_on_one_feature():
    assert extract_rules(make_deep_model())[700].condition == "699.5 < x <= 700.5"


def test_extract_rules_gives_one_unconditional_rule_for_single_leaf():
    model = build_model(Schema.of((Column("x"),)), [NodeSpec(-1, class_weights=(3,))], ["only"])

    assert str(extract_rules(model)) == "1. always target = only (3 rows, support 100%, confidence 100%)"


def test_rules_have_same_conditions_in_frame_csv_and_markdown():
    for model in make_varied_models(14):
        rules = extract_rules(model, make_random_records(model, 5))
        conditions = [rule.condition for rule in rules]

        assert rules.to_frame()["condition"].to_list() == conditions

        # The CSV writer escapes formulas with apostrophes.
        csv_rows = csv.DictReader(io.StringIO(rules.to_csv()))
        csv_conditions = [row["condition"].replace("'", "") for row in csv_rows]
        assert csv_conditions == [condition.replace("'", "") for condition in conditions]

        tokens = MarkdownIt("js-default", {"html": True}).parse(rules.to_markdown())
        cell_tokens = [token.children for token in tokens if token.type == "inline"]
        assert {child.type for children in cell_tokens for child in children} == {"text"}
        assert set(conditions) <= {children[0].content for children in cell_tokens if children}


@pytest.mark.parametrize(
    ("classes", "statistic_names"),
    [
        (("no", "yes"), ["confidence", "probability", "held_out_rows", "held_out_confidence"]),
        ((), ["spread", "held_out_rows", "held_out_mean", "held_out_rmse"]),
    ],
)
def test_rules_to_frame_has_documented_columns(classes, statistic_names):
    leaf = NodeSpec(-1, class_weights=(2, 1) if classes else (3,))
    model = build_model(Schema.of((Column("x"),)), [leaf], classes)

    frame = extract_rules(model, [[1.0]], ["no"] if classes else [2.0]).to_frame()

    assert frame.columns == [
        "rule",
        "condition",
        "prediction",
        "rows",
        "support",
        *statistic_names,
        "full_condition",
    ]


@pytest.fixture(scope="module")
def weighted_model():
    labels = ["good"] * 98 + ["bad"] * 2 + ["good"] * 80 + ["bad"] * 20
    return CARTClassifier(class_weight="balanced").fit({"x": [0] * 100 + [1] * 100}, labels).model_


def test_extract_rules_counts_real_rows_and_labels_weighted_figures(weighted_model):
    rules = extract_rules(weighted_model)
    bad_weight, good_weight = 20 * 100 / 22, 80 * 100 / 178

    assert str(rules).splitlines()[1] == (
        "2. if x > 0.5 then target = bad (100 rows, support 50%, confidence 20%, bad rate 20%, lift 1.8, "
        "weight 135.9, weighted probability 67%)"
    )
    row = rules.to_frame().row(1, named=True)
    assert (row["rows"], row["support"], row["confidence"]) == pytest.approx((100, 0.5, 0.2))
    assert row["weight"] == pytest.approx(bad_weight + good_weight)
    assert row["weighted_confidence"] == pytest.approx(bad_weight / (bad_weight + good_weight))


def test_extract_rules_omits_confidence_when_weighted_model_lacks_class_counts(weighted_model):
    rules = extract_rules(replace(weighted_model, tree=replace(weighted_model.tree, class_counts=None)))

    assert "(100 rows, support 50%, weight 135.9, weighted probability 67%)" in str(rules)
    assert rules.to_frame()["confidence"].null_count() == 2


def test_extract_rules_prints_probability_when_it_differs_from_confidence():
    smoothed_tree = replace(LOAN_MODEL.tree, value=0.5 * LOAN_MODEL.tree.value + 0.25)

    assert "confidence 80%, probability 65%)" in str(extract_rules(replace(LOAN_MODEL, tree=smoothed_tree)))


def test_extract_rules_does_not_call_given_rows_held_out():
    rules = extract_rules(LOAN_MODEL, [{"age": 20, "region": "a"}], ["bad"])

    assert "evaluated: 1 row, confidence 100%" in str(rules)
    assert "held" not in str(rules) + rules.to_markdown()


def test_extract_rules_with_merge_joins_adjacent_intervals_of_different_subtrees():
    nodes = [
        NodeSpec(-1, (ConditionSpec(0, [1], [0, 1]),), missing_branch=1),
        NodeSpec(0, class_weights=(9, 1)),
        NodeSpec(0, (ConditionSpec(0, [2], [0, 1]),), missing_branch=1),
        NodeSpec(2, class_weights=(6, 4)),
        NodeSpec(2, (ConditionSpec(0, [3], [0, 1]),), missing_branch=1),
        NodeSpec(4, class_weights=(1, 9)),
        NodeSpec(4, class_weights=(0, 20)),
    ]
    model = build_model(Schema.of((Column("x"),)), nodes, ("no", "yes"))

    rules = extract_rules(model, [[0.0], [1.5], [9.0]], ["no", "yes", "yes"], merge=True)

    assert str(rules).splitlines() == [
        "1-2. if x <= 2 then target = no (20 rows, support 40%, confidence 75%; "
        "evaluated: 2 rows, confidence 50%)",
        "3-4. if x > 2 or missing then target = yes (30 rows, support 60%, confidence 97%; "
        "evaluated: 1 row, confidence 100%)",
    ]
    assert rules.to_frame()["merged_rules"].to_list() == ["1-2", "3-4"]


def test_extract_rules_with_merge_joins_siblings_of_multiway_split():
    schema = Schema.of((Column("c", "category", tuple("abc")),))
    condition = ConditionSpec(0, range(3), [0, 1, 2, -1])
    model = build_stump(schema, condition, class_weights=((5, 0), (0, 5), (4, 1)))

    rules = extract_rules(model, merge=True)

    assert [(rule.merged_numbers, rule.condition) for rule in rules] == [
        ((1, 3), "c in {a, c}"),
        ((2,), "c = b"),
    ]


def test_extract_rules_with_merge_gives_each_row_exactly_one_rule_with_its_prediction():
    saved_rule_count = 0
    for model in make_varied_models(60, simple=True):
        if model.is_regression:
            continue
        rules = extract_rules(model, merge=True)
        saved_rule_count += model.tree.leaf_count - len(rules)
        feature_names = [column.name for column in model.schema.feature_columns]
        for record in make_random_records(model, 30):
            value_by_name = dict(zip(feature_names, model.encode_record(record), strict=True))
            predictions = [
                rule.prediction
                for rule in rules
                if all(evaluate_clause(clause, value_by_name[clause.column.name]) for clause in rule.clauses)
            ]
            assert predictions == [model.predict_one(record)]
    assert saved_rule_count > 0


def test_extract_rules_with_merge_rejects_regression():
    model = build_model(Schema.of((Column("x"),)), [NodeSpec(-1, class_weights=(3,))], ())

    with pytest.raises(InputError, match="regression"):
        extract_rules(model, merge=True)
