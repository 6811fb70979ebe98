"""Random labels and scores, shared by the tests of metrics, curves and intervals."""

import numpy as np

TREE_ROW_COUNT = 300


def make_tree_predictions(class_count):
    """Return labels, and probabilities with the ties that a tree of twelve leaves produces."""
    rng = np.random.default_rng(class_count)
    leaf_probabilities = rng.dirichlet(np.ones(class_count), 12)
    probabilities = leaf_probabilities[rng.integers(0, 12, TREE_ROW_COUNT)]
    labels = np.array([rng.choice(class_count, p=row) for row in probabilities], np.int8)
    return labels, probabilities


def make_row_weights():
    """Return fractional weights for ``make_tree_predictions``, of which about a tenth are 0."""
    rng = np.random.default_rng(0)
    return rng.random(TREE_ROW_COUNT) * (rng.random(TREE_ROW_COUNT) < 0.9)


def make_calibrated_scores(row_count=1500, decimals=2):
    """Return labels, the true probabilities that they were drawn from, and a noisy copy of those."""
    rng = np.random.default_rng(0)
    scores = (rng.random(row_count) ** 6).round(decimals)
    is_positive = rng.random(row_count) < scores
    noisy_scores = scores + rng.normal(0, 0.1, row_count)
    return is_positive, scores, noisy_scores


WEIGHTS_BY_NAME = {"unweighted": None, "weighted": make_row_weights()}
