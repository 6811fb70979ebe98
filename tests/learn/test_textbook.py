"""examples/textbook.py reproduces the tutorial's printed trees and predictions."""

import pytest

from examples.textbook import EXAMPLES
from glasstree.model.conditions import build_splits

# Each value is a tree in the format of ``convert_to_nested_lists``, and the prediction for the new row.
# Levels are in alphabetical order.
EXPECTED_RESULTS = {
    "id3_tennis": (
        ["Outlook = Overcast", "Yes", ["Windy = Strong", "No", "Yes"], ["Humidity = High", "No", "Yes"]],
        None,
    ),
    "c45_tennis": (
        ["Humidity <= 88", ["WindSpeed <= 9", "Yes", ["Humidity <= 67.5", "Yes", "No"]], "No"],
        "No",
    ),
    "cart_tennis": (
        ["Humidity <= 88", ["WindSpeed <= 9", "Yes", ["Outlook = Overcast", "Yes", "No"]], "No"],
        "No",
    ),
    "cart_house_prices": (
        [
            "房龄 <= 7.5",
            ["房间数 <= 4.5", ["房间数 <= 3.5", 270, ["面积 <= 81.5", 250, 240]], 280],
            [
                "房龄 <= 16.5",
                ["房间数 <= 3.5", ["房间数 <= 2.5", 185, 195], 210],
                ["房间数 <= 1.5", 150, ["面积 <= 79.5", 170, 180]],
            ],
        ],
        195,
    ),
}


def convert_to_nested_lists(model, node=0):
    """Return a leaf's prediction, or a list of the first branch's condition followed by the children."""
    if split := build_splits(model)[node]:
        children = [convert_to_nested_lists(model, child) for child in split.children]
        return [str(split.primary.branch_conditions[0]), *children]
    return model.tree.value[node, 0] if model.is_regression else model.classes[model.node_class_indices[node]]


@pytest.mark.parametrize("name", EXPECTED_RESULTS)
def test_fit_reproduces_textbook_tree_and_prediction(name):
    estimator, X, y, new_row = EXAMPLES[name]
    expected_tree, expected_prediction = EXPECTED_RESULTS[name]

    model = estimator.fit(X, y).model_

    assert convert_to_nested_lists(model) == expected_tree
    assert new_row is None or model.predict_one(dict(zip(X, new_row, strict=True))) == expected_prediction
