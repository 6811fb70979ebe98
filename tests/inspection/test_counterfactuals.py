import itertools
import math

import numpy as np
import pytest

from glasstree import Explainer, InputError, explain
from glasstree.model.decision import ThresholdRule
from glasstree.model.metadata import FeatureDistribution, ModelMetadata
from glasstree.table.schema import Column, Schema
from tests.example_trees import LOAN_MODEL, build_stump
from tests.random_models import (
    ConditionSpec,
    NodeSpec,
    build_model,
    make_random_model,
    make_random_records,
    make_varied_models,
)

RECORD = {"age": 40, "region": "f"}


def make_grid_model(rng):
    """Return a full tree of depth 4 over three features, with thresholds 0 to 4 and a rare second class."""
    nodes = []
    pending = [(-1, 0)]
    while pending:
        parent, depth = pending.pop()
        if depth == 4:
            nodes.append(NodeSpec(parent, class_weights=(0, 1) if rng.random() < 0.2 else (1, 0)))
        else:
            pending += [(len(nodes), depth + 1)] * 2
            condition = ConditionSpec(rng.integers(3), [float(rng.integers(5))], [0, 1])
            nodes.append(NodeSpec(parent, (condition,), missing_branch=rng.integers(2)))
    return build_model(Schema.of(tuple(map(Column, "abc"))), nodes, ("no", "yes"))


def compute_feature_scales(grid_model):
    conditions = grid_model.tree.conditions
    scales = []
    for feature in range(3):
        thresholds = conditions.thresholds[::2][conditions.feature == feature]
        scales.append((np.ptp(thresholds) or thresholds[0] or 1) if len(thresholds) else 1)
    return np.array(scales)


def compute_edit_size(old_row, new_row, scales):
    """Return (edited feature count, total distance), which order counterfactuals."""
    is_edited = (new_row != old_row) & ~np.isnan(new_row)
    distances = np.nan_to_num(np.abs(new_row - old_row) / scales, nan=1)
    return is_edited.sum(), distances[is_edited].sum()


def test_smallest_change_keeps_fixed_columns():
    assert str(explain(LOAN_MODEL, RECORD, fixed=["age"]).change) == "changing region from f to a gives good"
    assert explain(LOAN_MODEL, RECORD, fixed=["age", "region"]).change is None


def test_smallest_change_has_no_edits_when_record_has_desired_class():
    assert explain(LOAN_MODEL, RECORD, to="bad").change.edits == ()


def test_smallest_change_stops_within_soft_width():
    condition = ConditionSpec(0, [5], [0, 1], soft_width=2)
    model = build_stump(Schema.of((Column("x"),)), condition, decision=ThresholdRule("poor", 0.25))

    assert explain(model, [0]).change.record["x"] == pytest.approx(4, abs=0.01)


def test_smallest_change_always_alters_prediction():
    counterfactual_count = 0
    for model in make_varied_models(42):
        explainer = Explainer(model)
        fixed_name = model.schema.inputs[0].name
        for record in make_random_records(model, 6):
            counterfactual = explainer.smallest_change(record, fixed=[fixed_name])
            if counterfactual is None:
                continue
            counterfactual_count += 1
            assert model.predict_one(counterfactual.record) == pytest.approx(counterfactual.prediction)
            assert counterfactual.prediction != model.predict_one(record)
            assert counterfactual.record[fixed_name] == record[fixed_name]
    assert counterfactual_count > 100


def test_smallest_change_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    boundary_values = [*range(5), *(math.nextafter(threshold, math.inf) for threshold in range(5))]
    edit_counts = set()
    for _ in range(60):
        model = make_grid_model(rng)
        scales = compute_feature_scales(model)
        row = np.where(rng.random(3) < 0.2, np.nan, rng.uniform(-1, 5, 3))
        candidates = np.array(list(itertools.product(*([value, *boundary_values] for value in row))))
        valid_rows = candidates[model.predict(candidates) != model.predict(row[None])[0]]

        counterfactual = explain(model, row).change

        assert (counterfactual is None) == (len(valid_rows) == 0)
        if counterfactual is not None:
            edit_counts.add(len(counterfactual.edits))
            edited_row = np.array(list(counterfactual.record.values()), float)
            expected_size = min(compute_edit_size(row, valid_row, scales) for valid_row in valid_rows)
            assert compute_edit_size(row, edited_row, scales) == pytest.approx(expected_size)
    assert edit_counts >= {1, 2}


def test_smallest_change_reaches_desired_range_in_regression():
    root = NodeSpec(-1, (ConditionSpec(0, [1, 2], [0, 1, 2]),))
    leaves = [NodeSpec(0, class_weights=(1,), value=value) for value in (10, 20, 30)]
    model = build_model(Schema.of((Column("x"),)), [root, *leaves])

    assert str(explain(model, [3]).change) == "lowering x from 3 to 2 gives 20"
    assert str(explain(model, [3], to=(0, 15)).change) == "lowering x from 3 to 1 gives 10"


@pytest.mark.parametrize(("wide_name", "narrow_name"), ["ab", "ba"])
def test_smallest_change_scales_distance_by_training_distribution(wide_name, narrow_name):
    nodes = [
        NodeSpec(-1, (ConditionSpec(0, [1], [0, 1]),)),
        NodeSpec(0, (ConditionSpec(1, [1], [0, 1]),)),
        NodeSpec(1, class_weights=(1, 0)),
        NodeSpec(1, class_weights=(0, 1)),
        NodeSpec(0, class_weights=(0, 1)),
    ]
    metadata = ModelMetadata(
        distributions={
            name: FeatureDistribution((0.1, 0.8, 0.1), 0.0, edges=(0, upper_edge))
            for name, upper_edge in [(wide_name, 100), (narrow_name, 2)]
        }
    )
    model = build_model(Schema.of((Column("a"), Column("b"))), nodes, ("no", "yes"), metadata=metadata)

    assert [edit.column for edit in explain(model, [0, 0]).change.edits] == [wide_name]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"fixed": ["agee"]}, "Did you mean 'age'"), ({"to": "god"}, "Did you mean 'good'")],
)
def test_smallest_change_suggests_name_for_unknown_column_or_class(options, message):
    with pytest.raises(InputError, match=message):
        explain(LOAN_MODEL, RECORD, **options)


@pytest.mark.parametrize("desired_outcome", [3, "12", (1, 2, 3), (2, 1), (math.nan, 1)])
def test_smallest_change_requires_range_in_regression(desired_outcome):
    model = make_random_model(0, task="regression", numeric_only=True)

    with pytest.raises(InputError, match="range"):
        explain(model, [0] * 8, to=desired_outcome)
