import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from glasstree.errors import InputError
from glasstree.evaluate.thresholds import (
    AlertBudget,
    BestF1,
    MinimumCost,
    PrecisionTarget,
    RecallTarget,
    ThresholdCurve,
    select_threshold,
)


def make_scored_rows(seed, row_count=200):
    """Return labels, scores and amounts. The seed also determines how many scores are tied."""
    rng = np.random.default_rng(seed)
    scores = rng.random(row_count).round(seed % 3 + 1)
    is_positive = rng.random(row_count) < scores**2
    amounts = rng.lognormal(3, 1, row_count)
    return is_positive, scores, amounts


def list_alert_masks(scores):
    """Return the rows that alert at every possible threshold, in descending order of threshold."""
    return [scores >= threshold for threshold in [np.inf, *np.unique(scores)[::-1]]]


@pytest.mark.parametrize("seed", range(12))
def test_select_threshold_matches_exhaustive_search(seed):
    y, scores, amounts = make_scored_rows(seed)
    masks = list_alert_masks(scores)
    precise_masks = [mask for mask in masks if mask.any() and (mask & y).sum() >= 0.6 * mask.sum()]
    expected_masks = {
        BestF1(): max(masks, key=lambda mask: 2 * (mask & y).sum() / (mask.sum() + y.sum())),
        RecallTarget(0.7): next(mask for mask in masks if 10 * (mask & y).sum() >= 7 * y.sum()),
        PrecisionTarget(0.6): max(precise_masks, key=lambda mask: (mask & y).sum()),
        AlertBudget(0.2): [mask for mask in masks if mask.sum() <= 40][-1],
        MinimumCost(9): min(masks, key=lambda mask: 9 * mask.sum() + amounts[y & ~mask].sum()),
        MinimumCost(1, miss_cost=3): min(masks, key=lambda mask: mask.sum() + 3 * (y & ~mask).sum()),
    }

    curve = ThresholdCurve.from_scores(y, scores, amounts=amounts)

    for objective, expected_mask in expected_masks.items():
        assert np.array_equal(scores >= select_threshold(curve, objective).threshold, expected_mask), (
            objective
        )


@pytest.mark.parametrize("seed", range(3))
def test_get_counts_matches_sklearn(seed):
    y, scores, amounts = make_scored_rows(seed)
    weights = np.random.default_rng(seed).integers(0, 4, len(y)).astype(float)
    is_alert = scores >= 0.5
    expected_matrix = sklearn_metrics.confusion_matrix(y, is_alert, sample_weight=weights)
    expected_rates = sklearn_metrics.precision_recall_fscore_support(
        y, is_alert, average="binary", sample_weight=weights
    )

    counts = ThresholdCurve.from_scores(y, scores, weights, amounts).get_counts(0.5)

    assert [counts.true_negatives, counts.false_positives] == expected_matrix[0].tolist()
    assert [counts.false_negatives, counts.true_positives] == expected_matrix[1].tolist()
    assert (counts.precision, counts.recall, counts.f1) == pytest.approx(expected_rates[:3])
    assert counts.amount_caught == pytest.approx((amounts * weights)[y & is_alert].sum())


def test_select_threshold_stays_within_budget_at_tie_and_warns():
    scores = np.repeat([0.9, 0.1, 0.01], [20, 400, 580])
    y = (np.arange(1000) < 60) & (np.arange(1000) > 1)

    selection = select_threshold(ThresholdCurve.from_scores(y, scores), AlertBudget(50 / 1000))

    assert (scores >= selection.threshold).sum() == 20
    for expected_text in ("400 rows", "budget of 50", "leaves 30", "about 3 more"):
        assert expected_text in selection.warning


def test_select_threshold_raises_no_alert_when_that_minimizes_cost():
    objective = MinimumCost(review_cost=1, miss_cost=5)
    curve = ThresholdCurve.from_scores(np.arange(100) < 10, np.full(100, 0.1))

    selection = select_threshold(curve, objective)

    assert objective.compute_cost(selection.counts) == 50
    assert selection.threshold > 1


@pytest.mark.parametrize("positive_score", [0.50002, np.nextafter(0.50001, 1)])
def test_select_threshold_separates_nearly_equal_scores(positive_score):
    y = np.arange(100) < 10
    curve = ThresholdCurve.from_scores(y, np.where(y, positive_score, 0.50001))

    assert select_threshold(curve, BestF1()).counts.f1 == 1


def test_select_threshold_accepts_recall_exactly_at_target():
    curve = ThresholdCurve.from_scores(np.ones(100, bool), np.linspace(0, 1, 100))

    assert select_threshold(curve, RecallTarget(0.07)).counts.alerts == 7


def test_select_threshold_uses_best_precision_and_warns_when_target_is_unreachable():
    y = np.array([1, 0, 1, 0, 0, 0], bool)
    scores = np.array([0.9, 0.9, 0.5, 0.5, 0.1, 0.1])

    selection = select_threshold(ThresholdCurve.from_scores(y, scores), PrecisionTarget(0.9))

    assert selection.counts.alerts == 4
    assert "nearest, at 50%" in selection.warning


def test_from_scores_counts_invalid_amounts_as_zero():
    amounts = np.array([5, np.nan, -3, np.inf])

    curve = ThresholdCurve.from_scores(np.ones(4, bool), np.full(4, 0.5), amounts=amounts)

    assert curve.get_counts(0).amount_caught == 5


@pytest.mark.parametrize(
    ("objective_class", "value"),
    [(RecallTarget, 80), (PrecisionTarget, 0), (AlertBudget, np.nan), (MinimumCost, -1)],
)
def test_objective_raises_when_value_is_out_of_range(objective_class, value):
    with pytest.raises(InputError, match=f"not {value}"):
        objective_class(value)


def test_select_threshold_raises_without_positives():
    curve = ThresholdCurve.from_scores(np.zeros(3, bool), np.zeros(3))

    with pytest.raises(InputError, match="None of the 3 rows"):
        select_threshold(curve, BestF1())
