import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics as sklearn_metrics

from glasstree.evaluate.discrimination import (
    Proportion,
    WeightedScores,
    estimate_ratio,
    is_better_than_chance,
)
from glasstree.evaluate.report_builders import build_classification_report, build_regression_report

LEAF_SCORES = np.array([0.04, 0.1, 0.25, 0.45, 0.75])
LEAF_SHARES = np.array([0.37, 0.26, 0.14, 0.15, 0.08])
THRESHOLD = 0.4


def draw_rows(rng, row_count):
    scores = rng.choice(LEAF_SCORES, row_count, p=LEAF_SHARES)
    return rng.random(row_count) < scores, scores


def build_report(is_positive, scores, weights=None):
    return build_classification_report(
        is_positive.astype(int),
        np.column_stack([1 - scores, scores]),
        ["no", "yes"],
        np.array([4.0, 1.0]),
        y_pred=(scores >= THRESHOLD).astype(int),
        weights=weights,
    )


def compute_reference_metrics(is_positive, scores, weights):
    matrix = sklearn_metrics.confusion_matrix(is_positive, scores >= THRESHOLD, sample_weight=weights)
    (true_negatives, false_positives), (false_negatives, true_positives) = matrix
    false_positive_rates, true_positive_rates, _ = sklearn_metrics.roc_curve(
        is_positive, scores, sample_weight=weights
    )
    auc = sklearn_metrics.roc_auc_score(is_positive, scores, sample_weight=weights)
    ratios = sklearn_metrics.class_likelihood_ratios(is_positive, scores >= THRESHOLD, sample_weight=weights)
    return {
        "accuracy": np.trace(matrix) / matrix.sum(),
        "roc_auc": auc,
        "gini": 2 * auc - 1,
        "ks": np.abs(true_positive_rates - false_positive_rates).max(),
        "sensitivity": true_positives / (true_positives + false_negatives),
        "specificity": true_negatives / (true_negatives + false_positives),
        "positive_predictive_value": true_positives / (true_positives + false_positives),
        "negative_predictive_value": true_negatives / (true_negatives + false_negatives),
        "positive_likelihood_ratio": ratios[0],
        "negative_likelihood_ratio": ratios[1],
    }


@pytest.mark.parametrize("is_weighted", [False, True])
def test_build_classification_report_matches_sklearn_with_tied_scores(is_weighted):
    rng = np.random.default_rng(0)
    is_positive, scores = draw_rows(rng, 300)
    weights = rng.choice([0, 0.3, 2.5], 300) if is_weighted else None

    result = build_report(is_positive, scores, weights).to_dict()

    for name, expected in compute_reference_metrics(is_positive, scores, weights).items():
        assert result[name]["model"] == pytest.approx(expected), name
    assert result["weighted"] is is_weighted
    assert [entry["n_rows"] for entry in result["classes"]] == np.bincount(is_positive).tolist()


def test_build_classification_report_matches_scipy_and_ignores_the_scale_of_weights():
    is_positive, scores = draw_rows(np.random.default_rng(1), 200)
    expected_interval = stats.binomtest(
        int((scores[is_positive] >= THRESHOLD).sum()), int(is_positive.sum())
    ).proportion_ci(method="wilson")

    result = build_report(is_positive, scores).to_dict()
    scaled_report = build_report(is_positive, scores, np.full(200, 1000.0))

    assert result["ks"]["model"] == pytest.approx(
        stats.ks_2samp(scores[is_positive], scores[~is_positive]).statistic
    )
    assert (result["sensitivity"]["low"], result["sensitivity"]["high"]) == pytest.approx(expected_interval)
    for name in ("roc_auc", "ks", "sensitivity", "negative_likelihood_ratio"):
        assert scaled_report.to_dict()[name] == pytest.approx(result[name])
    assert "Every metric is weighted" in str(scaled_report)


def test_estimate_roc_auc_matches_pairwise_delong_formula():
    is_positive, scores = draw_rows(np.random.default_rng(2), 120)
    wins = (np.sign(scores[is_positive, None] - scores[~is_positive]) + 1) / 2
    auc = wins.mean()
    standard_error = math.hypot(stats.sem(wins.mean(axis=0)), stats.sem(wins.mean(axis=1)))
    expected_bounds = expit(stats.norm.interval(0.95, logit(auc), standard_error / (auc * (1 - auc))))

    estimate = WeightedScores.from_rows(is_positive, scores).estimate_roc_auc()

    assert [estimate.low, estimate.high] == pytest.approx(expected_bounds)


def test_compute_gains_divides_tied_scores_in_proportion():
    scores = np.repeat([0.9, 0.1], [20, 80])
    is_positive = np.repeat([True, False, True, False], [12, 8, 8, 72])

    gains = {point.fraction: point for point in WeightedScores.from_rows(is_positive, scores).compute_gains()}

    assert [gains[fraction].gain.value for fraction in (0.1, 0.2, 0.6)] == pytest.approx([0.3, 0.6, 0.8])
    assert gains[0.1].lift.value == pytest.approx(3)


def test_estimate_ratio_matches_scipy_and_bounds_zero_cells():
    expected = stats.contingency.relative_risk(18, 20, 15, 80).confidence_interval()

    ratio = estimate_ratio(Proportion(18, 2, 18, 2), Proportion(15, 65, 15, 65))
    zero_ratio = estimate_ratio(Proportion(0, 20, 0, 20), Proportion(15, 65, 15, 65))
    infinite_ratio = estimate_ratio(Proportion(18, 2, 18, 2), Proportion(0, 80, 0, 80))

    assert (ratio.low, ratio.high) == pytest.approx(expected)
    assert zero_ratio.value == zero_ratio.low == 0 < zero_ratio.high
    assert 1 < infinite_ratio.low < infinite_ratio.value == math.inf


@pytest.mark.parametrize("negative_sampling_rate", [1, 0.25])
def test_build_classification_report_intervals_reach_their_coverage(negative_sampling_rate):
    trial_count = 600
    population_weights = np.append(LEAF_SHARES * LEAF_SCORES, LEAF_SHARES * (1 - LEAF_SCORES))
    expected = compute_reference_metrics(
        np.repeat([True, False], 5), np.tile(LEAF_SCORES, 2), population_weights
    )
    expected_gain = (0.08 * 0.75 + 0.12 * 0.45) / (LEAF_SHARES @ LEAF_SCORES)
    rng = np.random.default_rng(0)
    covered_counts = Counter()
    for _ in range(trial_count):
        is_positive, scores = draw_rows(rng, 500)
        is_sampled = is_positive | (rng.random(500) < negative_sampling_rate)
        weights = np.where(is_positive, 1, 1 / negative_sampling_rate)
        report = build_report(is_positive[is_sampled], scores[is_sampled], weights[is_sampled])
        for name, value in expected.items():
            interval = report.listed_metrics[name].interval
            covered_counts[name] += bool(interval.low <= value <= interval.high)
        [gain] = [point.gain for point in report.gains if point.fraction == 0.2]
        covered_counts["gain"] += bool(gain.low <= expected_gain <= gain.high)

    coverage = {name: count / trial_count for name, count in covered_counts.items()}
    # The simulation's own standard error is 0.009.
    assert all(0.925 <= value <= 0.985 for value in coverage.values()), coverage


def test_is_better_than_chance_matches_mann_whitney_test():
    rng = np.random.default_rng(0)
    for _ in range(100):
        scores = rng.choice(LEAF_SCORES, 200)
        is_positive = rng.random(200) < 0.2 + scores / 4
        p_value = stats.mannwhitneyu(scores[is_positive], scores[~is_positive], alternative="greater").pvalue
        if abs(p_value - 0.025) > 0.001:
            assert is_better_than_chance([WeightedScores.from_rows(is_positive, scores)]) == (p_value < 0.025)


def test_is_better_than_chance_rarely_accepts_random_labels_of_many_classes():
    rng = np.random.default_rng(0)
    accepted_count = 0
    for _ in range(300):
        probabilities = rng.dirichlet(np.ones(4), 12)[rng.integers(12, size=200)]
        labels = rng.choice(4, 200, p=[0.5, 0.3, 0.15, 0.05])
        accepted_count += is_better_than_chance(
            [WeightedScores.from_rows(labels == index, probabilities[:, index]) for index in range(4)]
        )
    assert accepted_count <= 15


def test_report_opens_with_a_verdict_only_if_the_tree_does_not_beat_the_baseline():
    rng = np.random.default_rng(0)
    is_positive, scores = draw_rows(rng, 2000)
    overconfident_scores = (scores > 0.05).astype(float)

    assert build_report(is_positive, scores).verdict is None
    assert str(build_report(rng.permutation(is_positive), scores)).startswith("The tree found nothing:")
    assert "overfitted" in str(build_report(is_positive, overconfident_scores)).splitlines()[0]
    assert str(build_regression_report(np.array([1.0, 3]), np.array([3.0, 1]), 2)).startswith(
        "The tree found nothing"
    )
