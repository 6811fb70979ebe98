from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as sklearn_metrics

from glasstree.evaluate import metrics
from glasstree.evaluate.curves import compute_precision_recall_curve
from tests.evaluate.scored_rows import TREE_ROW_COUNT, WEIGHTS_BY_NAME, make_tree_predictions

parametrize_weights = pytest.mark.parametrize("weights", WEIGHTS_BY_NAME.values(), ids=WEIGHTS_BY_NAME)


@parametrize_weights
@pytest.mark.parametrize("class_count", [2, 3, 13])
def test_classification_metrics_match_sklearn(class_count, weights):
    y_true, probabilities = make_tree_predictions(class_count)
    y_pred = probabilities.argmax(axis=1)

    for metric, reference_metric, predictions in [
        (metrics.compute_accuracy, sklearn_metrics.accuracy_score, y_pred),
        (metrics.compute_balanced_accuracy, sklearn_metrics.balanced_accuracy_score, y_pred),
        (metrics.compute_log_loss, sklearn_metrics.log_loss, probabilities),
        (metrics.compute_brier_score, sklearn_metrics.brier_score_loss, probabilities),
    ]:
        expected = reference_metric(y_true, predictions, sample_weight=weights)
        assert_allclose(metric(y_true, predictions, weights), expected)
    assert_allclose(
        metrics.compute_confusion_matrix(y_true, y_pred, class_count, weights),
        sklearn_metrics.confusion_matrix(y_true, y_pred, sample_weight=weights),
    )
    assert_allclose(
        metrics.compute_precision_recall_f1(y_true, y_pred, class_count, weights),
        sklearn_metrics.precision_recall_fscore_support(
            y_true, y_pred, average=None, sample_weight=weights, zero_division=np.nan
        )[:3],
    )
    assert_allclose(
        metrics.compute_roc_auc_one_vs_rest(y_true, probabilities, weights),
        sklearn_metrics.roc_auc_score(np.eye(class_count)[y_true], probabilities, sample_weight=weights),
    )


@parametrize_weights
@pytest.mark.parametrize(
    ("metric", "reference_metric"),
    [
        (metrics.compute_roc_auc, sklearn_metrics.roc_auc_score),
        (metrics.compute_average_precision, sklearn_metrics.average_precision_score),
    ],
)
def test_ranking_metric_matches_sklearn(metric, reference_metric, weights):
    labels, probabilities = make_tree_predictions(2)
    scores = probabilities[:, 1]

    assert_allclose(metric(labels, scores, weights), reference_metric(labels, scores, sample_weight=weights))


@parametrize_weights
@pytest.mark.parametrize(
    ("metric", "reference_metric"),
    [
        (metrics.compute_rmse, sklearn_metrics.root_mean_squared_error),
        (metrics.compute_mae, sklearn_metrics.mean_absolute_error),
        (metrics.compute_r_squared, sklearn_metrics.r2_score),
    ],
)
def test_regression_metric_matches_sklearn(metric, reference_metric, weights):
    signal, noise = np.random.default_rng(1).normal(size=(2, TREE_ROW_COUNT))
    y_true = signal + 1e6
    y_pred = y_true + noise / 2

    assert_allclose(metric(y_true, y_pred, weights), reference_metric(y_true, y_pred, sample_weight=weights))


@pytest.mark.parametrize("seed", range(8))
def test_compute_tie_neutral_average_precision_is_mean_over_all_tie_orders(seed):
    rng = np.random.default_rng(seed)
    is_positive = np.append(True, rng.random(5) < 0.4)
    scores = rng.integers(0, 3, 6).astype(float)
    rankings = [sorted(order, key=lambda row_index: -scores[row_index]) for order in permutations(range(6))]
    ranked_labels = is_positive[rankings]
    precisions = ranked_labels.cumsum(axis=1) / np.arange(1, 7)

    result = metrics.compute_tie_neutral_average_precision(is_positive, scores)

    assert_allclose(result, precisions[ranked_labels].mean())


def test_compute_tie_neutral_average_precision_matches_sklearn_without_ties():
    rng = np.random.default_rng(2)
    is_positive = rng.random(5000) < 0.1
    scores = rng.random(5000)

    result = metrics.compute_tie_neutral_average_precision(is_positive, scores)

    assert_allclose(result, sklearn_metrics.average_precision_score(is_positive, scores), rtol=1e-10)


def test_compute_tie_neutral_average_precision_treats_integer_weights_as_repeated_rows():
    is_positive = np.array([1, 0, 1, 0])
    scores = np.array([0.9, 0.9, 0.1, 0.1])
    row_counts = [7, 3, 20, 900]

    assert_allclose(
        metrics.compute_tie_neutral_average_precision(is_positive, scores, np.array(row_counts, float)),
        metrics.compute_tie_neutral_average_precision(
            is_positive.repeat(row_counts), scores.repeat(row_counts)
        ),
    )


def test_compute_tie_neutral_average_precision_is_area_under_curve_with_fractional_weights():
    labels, probabilities = make_tree_predictions(2)
    scores = probabilities[:, 1]
    weights = np.random.default_rng(3).random(TREE_ROW_COUNT)
    curve = compute_precision_recall_curve(labels, scores, weights, points_per_tie=5000)
    area = np.diff(curve.recall, prepend=0) @ curve.precision

    assert_allclose(metrics.compute_tie_neutral_average_precision(labels, scores, weights), area, rtol=1e-4)


def test_ranking_metrics_are_at_chance_level_for_constant_scores():
    is_positive = np.arange(100) == 0
    scores = np.full(100, 0.5)

    assert metrics.compute_average_precision(is_positive, scores) == 0.01
    assert metrics.compute_roc_auc(is_positive, scores) == 0.5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row_count", [0, 7])
def test_metrics_are_nan_when_undefined(row_count):
    negative_labels = np.zeros(row_count, int)
    constant_values = np.full(row_count, 19.99)

    assert np.isnan(metrics.compute_roc_auc(negative_labels, constant_values))
    assert np.isnan(metrics.compute_average_precision(negative_labels, constant_values))
    assert np.isnan(metrics.compute_tie_neutral_average_precision(negative_labels, constant_values))
    assert np.isnan(metrics.compute_r_squared(constant_values, constant_values + 1))
    assert np.isnan(metrics.compute_accuracy(negative_labels, negative_labels, np.zeros(row_count)))
