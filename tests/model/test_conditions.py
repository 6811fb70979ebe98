"""Split conditions as objects and as text."""

import pytest

from glasstree.model.conditions import SetCondition, build_splits, format_level, format_threshold
from glasstree.table.schema import Column
from tests.random_models import make_random_model, make_random_records


def is_satisfied(condition, record):
    if condition is None or (value := record[condition.column.name]) is None:
        return False
    if isinstance(condition, SetCondition):
        return value in condition.levels
    return condition.low < value <= condition.high


@pytest.mark.parametrize("seed", range(15))
def test_read_splits_conditions_route_records_to_same_leaf_as_apply(seed):
    model = make_random_model(seed, 25, simple=True, times=False)
    records = make_random_records(model, 50)

    splits = build_splits(model)

    for record, expected_leaf in zip(records, model.apply(records), strict=True):
        node = 0
        while split := splits[node]:
            conditions = enumerate(split.primary.branch_conditions)
            matching_branches = [
                branch for branch, condition in conditions if is_satisfied(condition, record)
            ]
            (branch,) = matching_branches or [split.missing_branch]
            node = split.children[branch]
        assert node == expected_leaf


@pytest.mark.parametrize("threshold", [0.002, 1.9, 1e-9, 0.1 + 0.2, 1700000015.0])
def test_format_threshold_round_trips_number(threshold):
    assert float(format_threshold(threshold, Column("x"))) == threshold


def test_format_threshold_keeps_fractional_seconds_of_time():
    assert format_threshold(86_400.5, Column("t", "time")) == "1970-01-02 00:00:00.500000"


@pytest.mark.parametrize(
    ("level", "expected"), [("a, b", '"a, b"'), ("missing", '"missing"'), ("x\ny", '"x\\ny"'), (3, "3")]
)
def test_format_level_quotes_only_ambiguous_levels(level, expected):
    assert format_level(level) == expected
