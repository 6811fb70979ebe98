"""The scores that ``split_candidates`` lists, against a textbook and against the fitted tree."""

from itertools import pairwise

import numpy as np
import pytest

from glasstree import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier, split_candidates
from tests.tables import load_table


def test_split_candidates_matches_textbook_gain_and_split_information():
    X, y = load_table("weather_nominal")

    candidates = split_candidates(C45Classifier().fit(X, y), X, y)

    scores = {row.column: np.round([row.gain, row.split_information], 3).tolist() for row in candidates.rows}
    # Witten, Frank and Hall, Data Mining, section 4.3.
    assert scores == {
        "outlook": [0.247, 1.577],
        "humidity": [0.152, 1.0],
        "windy": [0.048, 0.985],
        "temperature": [0.029, 1.557],
    }
    assert [row.is_chosen for row in candidates.rows] == [True, False, False, False]
    assert "entropy 0.9403" in str(candidates)


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("labor", C45Classifier(pruning=None)),
        ("labor", ID3Classifier(max_depth=2)),
        ("labor", CARTClassifier(class_weight={"bad": 3}, min_samples_leaf=0.1)),
        ("cpu_with_vendor", CARTRegressor(max_depth=2)),
    ],
)
def test_split_candidates_marks_fitted_split_of_every_node(name, estimator):
    X, y = load_table(name)
    tree = estimator.fit(X, y).model_.tree

    for node in np.flatnonzero(~tree.is_leaf):
        candidates = split_candidates(estimator, X, y, node)

        rows = candidates.rows
        assert candidates.matches_training
        (selected_row,) = [row for row in rows if row.is_chosen]
        assert selected_row.gain == pytest.approx(tree.gain[node] / tree.weight[node])
        # C4.5's average-gain filter may exclude the highest gain ratio.
        assert isinstance(estimator, C45Classifier) or selected_row is rows[0]


def test_split_candidates_lists_every_threshold_of_one_column():
    X, y = load_table("weather_numeric")

    rows = split_candidates(CARTClassifier().fit(X, y), X, y, column="humidity").rows

    midpoints = {(below + above) / 2 for below, above in pairwise(sorted(set(X["humidity"])))}
    assert {float(row.split.split()[2]) for row in rows} == midpoints


def test_split_candidates_explains_penalty_only_when_it_has_that_column():
    X, y = load_table("weather_numeric")

    assert "log2(candidate thresholds) / rows" in str(split_candidates(C45Classifier().fit(X, y), X, y))
    assert "penalty" not in str(split_candidates(C45Classifier(mdl=False).fit(X, y), X, y))


def test_split_candidates_computes_every_figure_from_supplied_rows():
    X, y = load_table("weather_nominal")
    tree = ID3Classifier().fit(X, y)

    candidates = split_candidates(tree, X[:4], y[:4], "root")

    assert (candidates.weight, candidates.before) == (4, {"entropy": 1.0, "gini": 0.5})  # Two of each class.
    assert "These rows differ" in str(candidates)
    assert "These rows differ" not in str(split_candidates(tree, X, y, "3"))


def test_split_candidates_explains_gain_only_if_values_are_missing():
    X, y = {"a": ["p", "p", "q", "q", None, None]}, [0, 0, 1, 1, 0, 1]

    candidates = split_candidates(ID3Classifier().fit(X, y), X, y)

    assert candidates.rows[0].gain == pytest.approx(4 / 6)
    assert "times their fraction" in str(candidates)
    X, y = load_table("weather_nominal")
    assert "times their fraction" not in str(split_candidates(ID3Classifier().fit(X, y), X, y))
