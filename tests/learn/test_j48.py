"""C4.5 and ID3 against Weka's stored trees and a reference implementation, node by node."""

import numpy as np
import pandas as pd
import pytest

from glasstree import C45Classifier, ID3Classifier
from glasstree.model.conditions import build_splits
from glasstree.model.validation import validate_model
from tests.learn.brute_force import compute_weighted_impurity
from tests.learn.random_tables import make_wide_table
from tests.learn.reference_c45 import ReferenceC45, flatten_tree
from tests.tables import DATA_DIRECTORY, MANIFEST, load_reference, load_table

PARAMETER_SETS = {
    "default": {},
    "unpruned": {"pruning": None},
    "no_subtree_raising": {"subtree_raising": False},
}
J48_MIN_VALUE_DISTANCE = 1e-5


def list_reference_tables(program):
    """Return the names of the datasets for which ``program`` has stored trees."""
    paths = (DATA_DIRECTORY / "reference" / program).iterdir()
    return sorted(path.name.removesuffix(".json.gz") for path in paths)


def list_tree_differences(model, reference_root, reference_classes):
    """Traverse both trees together, and list the topmost nodes whose split or class weights differ."""
    splits = build_splits(model)
    class_order = [reference_classes.index(label) for label in model.classes]
    differences = []
    pending = [(0, reference_root)]
    while pending:
        node, expected = pending.pop()
        split = splits[node]
        condition = split.primary.branch_conditions[0] if split else None
        expected_class_weights = np.array(expected["class_weights"])[class_order]
        is_equal = (
            np.allclose(model.tree.class_weights[node], expected_class_weights, atol=1e-6)
            and (split.primary.column.name if split else None) == expected.get("feature")
            and (not split or "threshold" not in expected or condition.high == expected["threshold"])
        )
        if not is_equal:
            differences.append((node, str(condition), expected.get("feature"), expected.get("threshold")))
        elif split:
            assert len(split.children) == (2 if "threshold" in expected else len(split.primary.column.levels))
            pending += zip(split.children, expected["children"], strict=True)
    return differences


@pytest.mark.parametrize("parameter_set", PARAMETER_SETS)
@pytest.mark.parametrize("name", list_reference_tables("j48"))
def test_c45_fit_matches_j48(name, parameter_set):
    X, y = load_table(name)
    reference = load_reference("j48", name)[parameter_set]
    classes = MANIFEST[name]["classes"]
    parameters = PARAMETER_SETS[parameter_set]

    model = C45Classifier(**parameters).fit(X, y).model_

    validate_model(model)
    if list_tree_differences(model, reference["tree"], classes):
        # J48 cannot separate values that are very close. Show that this explains every difference.
        limited_root = ReferenceC45(X, y, J48_MIN_VALUE_DISTANCE).fit(**parameters)
        assert flatten_tree(limited_root) == flatten_tree(reference["tree"])
        assert list_tree_differences(model, ReferenceC45(X, y).fit(**parameters), classes) == []
        return
    assert model.tree.leaf_count == reference["leaves"]
    expected = np.array(reference["probabilities"])[:, [classes.index(label) for label in model.classes]]
    np.testing.assert_allclose(model.predict_proba(X[: len(expected)]), expected, atol=1e-6)
    assert model.predict(X).tolist() == reference["predicted"]


@pytest.mark.parametrize("pruning", ["error_based", "pessimistic", None])
@pytest.mark.parametrize("seed", range(15))
def test_c45_fit_matches_reference_with_weights_and_missing_values(seed, pruning):
    rng = np.random.default_rng(seed)
    X, signal = make_wide_table(rng, 400, table_count=2, missing=seed % 3 > 0)
    levels = range(8 + 60 * (seed % 2))
    X = X.apply(lambda column: column.cat.set_categories(levels) if column.dtype == "category" else column)
    class_count = 2 + seed % 2
    y = pd.Series(pd.qcut(2 * signal + rng.random(400) / 9, class_count, labels=False), dtype="category")
    weights = rng.random(400) + 0.6 if seed % 4 else None

    model = C45Classifier(pruning=pruning).fit(X, y, weights).model_

    validate_model(model)
    reference_root = ReferenceC45(X, y).fit(weights, pruning)
    assert list_tree_differences(model, reference_root, list(y.cat.categories)) == []


def parse_id3_text(text):
    """Return Weka's printed tree as nested dicts keyed by (column, level).

    A leaf is its label, or None if it is empty.
    """
    root = {}
    ancestors = [root]
    for line in text.splitlines():
        if " = " in line:
            depth = line.count("|  ")
            condition, separator, label = line[3 * depth :].partition(": ")
            child = (None if label == "null" else label) if separator else {}
            ancestors[depth][tuple(condition.split(" = "))] = child
            ancestors[depth + 1 :] = [child]
    return root


def compute_entropy_after_split(column, y):
    groups = [group.to_numpy(str) for _, group in y.groupby(column, observed=True)]
    return sum(compute_weighted_impurity("entropy", group, np.ones(len(group))) for group in groups)


@pytest.mark.parametrize("name", list_reference_tables("id3"))
def test_id3_fit_matches_weka_except_for_ties(name):
    X, y = load_table(name)
    reference = load_reference("id3", name)["default"]

    model = ID3Classifier().fit(X, y).model_

    splits = build_splits(model)
    compared_count = 0
    pending = [(0, parse_id3_text(reference["text"]), X)]
    while pending:
        node, expected, rows = pending.pop()
        compared_count += 1
        split = splits[node]
        assert (split is not None) == isinstance(expected, dict)
        if split is None:
            assert expected == (model.classes[model.node_class_indices[node]] if len(rows) else None)
            continue
        column = split.primary.column
        expected_name, _ = next(iter(expected))
        if column.name != expected_name:  # In Weka, rounding errors break ties.
            entropy = compute_entropy_after_split(rows[column.name], y[rows.index])
            expected_entropy = compute_entropy_after_split(rows[expected_name], y[rows.index])
            assert entropy == pytest.approx(expected_entropy, abs=1e-9)
            assert list(X).index(column.name) < list(X).index(expected_name)
            continue
        for child, level in zip(split.children, column.levels, strict=True):
            pending.append((child, expected[column.name, level], rows[rows[column.name] == level]))
    assert compared_count > 0.8 * model.tree.node_count
    assert model.predict(X).tolist() == reference["predicted"]


@pytest.mark.parametrize("estimator_type", [ID3Classifier, C45Classifier])
def test_predict_proba_returns_parent_probabilities_for_empty_branch(estimator_type):
    X = pd.DataFrame({"c": pd.Categorical(list("aaaaaabbbb"), list("abc"))})
    estimator = estimator_type().fit(X, ["good"] * 6 + ["fraud"] * 4)

    probabilities = estimator.predict_proba(pd.DataFrame({"c": ["c", None, "never seen"]}))

    np.testing.assert_allclose(probabilities, [[0.4, 0.6]] * 3)
