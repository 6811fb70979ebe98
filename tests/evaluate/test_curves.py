import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as sklearn_metrics

from glasstree.evaluate.curves import compute_calibration, compute_precision_recall_curve, compute_roc_curve
from tests.evaluate.scored_rows import WEIGHTS_BY_NAME, make_calibrated_scores, make_tree_predictions

parametrize_weights = pytest.mark.parametrize("weights", WEIGHTS_BY_NAME.values(), ids=WEIGHTS_BY_NAME)


@parametrize_weights
def test_compute_roc_curve_matches_sklearn(weights):
    labels, probabilities = make_tree_predictions(2)
    scores = probabilities[:, 1]

    curve = compute_roc_curve(labels, scores, weights)

    assert_allclose(
        (curve.false_positive_rate, curve.true_positive_rate, curve.thresholds),
        sklearn_metrics.roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False),
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row_count", [0, 7])
def test_compute_roc_curve_is_nan_without_positives(row_count):
    curve = compute_roc_curve(np.zeros(row_count, int), np.full(row_count, 19.99))

    assert np.isnan(curve.true_positive_rate).all()


@parametrize_weights
def test_compute_precision_recall_curve_matches_sklearn(weights):
    labels, probabilities = make_tree_predictions(2)
    scores = probabilities[:, 1]
    precision, recall, thresholds = sklearn_metrics.precision_recall_curve(
        labels, scores, sample_weight=weights
    )

    curve = compute_precision_recall_curve(labels, scores, weights)

    # scikit-learn lists thresholds in ascending order, and appends a point at a recall of 0.
    assert_allclose(
        (curve.precision, curve.recall, curve.thresholds),
        (precision[-2::-1], recall[-2::-1], thresholds[::-1]),
    )


def test_compute_calibration_distinguishes_calibrated_from_inflated_scores():
    is_positive, scores, _ = make_calibrated_scores(100_000, decimals=9)

    calibrated_bins = compute_calibration(is_positive, scores).bins
    inflated_bins = compute_calibration(is_positive, np.sqrt(scores)).bins

    assert len(calibrated_bins) == 10
    assert sum(score_bin.row_count for score_bin in calibrated_bins) == len(scores)
    for score_bin in calibrated_bins:
        assert score_bin.positive_rate.value == pytest.approx(score_bin.mean_score, abs=0.03)
    for score_bin in inflated_bins:
        assert score_bin.positive_rate.high < score_bin.mean_score


@pytest.mark.parametrize("score", [0.0, 0.25])
def test_compute_calibration_keeps_equal_scores_in_one_bin(score):
    (score_bin,) = compute_calibration(np.arange(400) < 100, np.full(400, score)).bins

    assert score_bin.row_count == 400
    assert score_bin.mean_score == score
    assert score_bin.positive_rate.value == 0.25
