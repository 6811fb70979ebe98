from dataclasses import astuple

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, roc_auc_score

from glasstree.evaluate.intervals import (
    bootstrap_paired_difference,
    bootstrap_ranking_metrics,
    compute_wilson_interval,
)
from glasstree.evaluate.metrics import compute_average_precision, compute_tie_neutral_average_precision
from tests.evaluate.scored_rows import make_calibrated_scores

INTERVAL_QUANTILES = [0.025, 0.975]


def bootstrap_reference_average_precision(is_positive, scores):
    """Return the average precision of 1,000 row resamples. Every call uses the same resamples."""
    row_count = len(scores)
    resamples = np.random.default_rng(1).integers(0, row_count, (1000, row_count))
    return np.array(
        [compute_average_precision(is_positive[indices], scores[indices]) for indices in resamples]
    )


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 10), (3, 10), (10, 10), (108, 85443)])
def test_compute_wilson_interval_matches_scipy(success_count, trial_count):
    low, high = binomtest(success_count, trial_count).proportion_ci(method="wilson")

    estimate = compute_wilson_interval(success_count, trial_count)

    assert astuple(estimate) == pytest.approx((success_count / trial_count, low, high))


@pytest.mark.parametrize("decimals", [1, 9])
def test_bootstrap_ranking_metrics_matches_row_resampling(decimals):
    is_positive, scores, _ = make_calibrated_scores(decimals=decimals)
    expected_interval = np.quantile(
        bootstrap_reference_average_precision(is_positive, scores), INTERVAL_QUANTILES
    )

    result = bootstrap_ranking_metrics(is_positive, scores)

    assert result.average_precision.value == pytest.approx(average_precision_score(is_positive, scores))
    assert result.roc_auc.value == pytest.approx(roc_auc_score(is_positive, scores))
    assert result.tie_neutral_average_precision.value == pytest.approx(
        compute_tie_neutral_average_precision(is_positive, scores)
    )
    interval = (result.average_precision.low, result.average_precision.high)
    assert interval == pytest.approx(expected_interval, abs=0.01)


def test_bootstrap_paired_difference_resamples_both_scores_together():
    is_positive, scores, noisy_scores = make_calibrated_scores()
    noisy_values = bootstrap_reference_average_precision(is_positive, noisy_scores)
    reference_values = bootstrap_reference_average_precision(is_positive, scores)
    expected_interval = np.quantile(noisy_values - reference_values, INTERVAL_QUANTILES)

    difference = bootstrap_paired_difference(is_positive, noisy_scores, scores).average_precision

    assert (difference.low, difference.high) == pytest.approx(expected_interval, abs=0.005)
    assert astuple(bootstrap_paired_difference(is_positive, scores, scores / 2).roc_auc) == (0, 0, 0)


def test_bootstrap_ranking_metrics_is_nan_without_positives():
    result = bootstrap_ranking_metrics(np.zeros(5, bool), np.arange(5.0))

    assert np.isnan(astuple(result)).all()
