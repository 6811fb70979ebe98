"""The comparisons that the other tests rely on accept additions and report everything else."""

import pytest

from tests.released.comparison import find_differences, find_structure_differences

RELEASED = {"count": 1, "items": [{"score": 0.5, "message": "old"}]}


def test_find_differences_accepts_new_keys_and_reworded_prose():
    actual = {"count": 1.0, "items": [{"score": 0.5, "message": "new", "added": 1}], "added": 1}

    assert find_differences(actual, RELEASED, ignored_values={"message"}) == []


@pytest.mark.parametrize(
    ("changes", "expected_path"),
    [
        ({"count": True}, "$.count"),
        ({"count": "1"}, "$.count"),
        ({"items": []}, "$.items"),
        ({"items": [{"score": 0.5001, "message": "old"}]}, "$.items[0].score"),
        ({"items": [{"score": 0.5}]}, "$.items[0].message"),
    ],
)
def test_find_differences_reports_changed_or_missing_value(changes, expected_path):
    [difference] = find_differences(RELEASED | changes, RELEASED, ignored_values={"message"})

    assert difference.startswith(f"{expected_path} is ")


def test_find_structure_differences_reports_only_missing_keys_and_changed_types():
    actual = {"count": "many", "items": [{"score": 0.9}, {}]}

    assert find_structure_differences(actual, RELEASED) == [
        "$.count has type str, but had type number",
        "$.items[0].message is missing",
    ]
