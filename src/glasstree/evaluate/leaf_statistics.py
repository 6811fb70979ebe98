"""Statistics of labeled rows for each leaf. Every array is in rule order, and an undefined value is NaN."""

from dataclasses import dataclass

import numpy as np

from glasstree.array_types import Array, BoolArray, FloatArray, IntArray
from glasstree.evaluate.intervals import compute_effective_counts, compute_t_quantile, compute_wilson_bounds
from glasstree.model.model import Model
from glasstree.table.table import Table

type Columns = dict[str, Array]

_RATE_DECIMALS = 12  # Rates that differ only by the rounding of their sums have one rank.


@dataclass(frozen=True)
class LeafRows:
    """Rows by leaf, with one element for each leaf that a row reaches.

    ``fraction`` is the part of the row that reaches the leaf, and ``weight`` is that times its sample weight.
    """

    leaf_count: int
    row: IntArray
    rule_index: IntArray
    fraction: FloatArray
    weight: FloatArray

    @classmethod
    def from_table(cls, model: Model, table: Table, weights: FloatArray | None = None) -> LeafRows:
        membership = model.predictor.compute_leaf_membership(table)
        return cls(
            leaf_count=model.tree.leaf_count,
            row=membership.row,
            rule_index=(model.tree.is_leaf.cumsum() - 1)[membership.leaf],
            fraction=membership.fraction,
            weight=membership.fraction if weights is None else membership.fraction * weights[membership.row],
        )

    def sum_by_leaf(self, values: Array) -> FloatArray:
        return np.asarray(np.bincount(self.rule_index, values, self.leaf_count), np.float64)

    def estimate_rates(self, is_success: BoolArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each leaf's weighted rate of ``is_success``, and the bounds of its Wilson interval."""
        success_weights = self.weight * is_success
        failure_weights = self.weight - success_weights
        successes, failures = self.sum_by_leaf(success_weights), self.sum_by_leaf(failure_weights)
        rates = divide_or_nan(successes, successes + failures)
        effective_counts = compute_effective_counts(
            successes, failures, self.sum_by_leaf(success_weights**2), self.sum_by_leaf(failure_weights**2)
        )
        return rates, *compute_wilson_bounds(rates, effective_counts)


def compute_positive_columns(rows: LeafRows, is_positive: BoolArray, leaf_scores: FloatArray) -> Columns:
    """Return the statistics of one class against the rest. ``is_positive`` has one element per row."""
    is_positive = is_positive[rows.row]
    positives = rows.sum_by_leaf(rows.weight * is_positive)
    negatives = rows.sum_by_leaf(rows.weight * ~is_positive)
    totals = positives + negatives
    rates, lower_bounds, upper_bounds = rows.estimate_rates(is_positive)

    # Half a row is added to both classes of a pure leaf, whose weight of evidence would be infinite.
    half_row_weight = 0.5 * totals.sum() / rows.fraction.sum()
    pseudocounts = np.where((positives == 0) != (negatives == 0), half_row_weight, 0.0)
    positive_shares = divide_or_nan(positives + pseudocounts, positives.sum())
    negative_shares = divide_or_nan(negatives + pseudocounts, negatives.sum())
    woe = np.log(divide_or_nan(positive_shares, negative_shares))

    # No threshold separates leaves with equal scores, so they are accumulated together.
    score_groups = np.unique(-leaf_scores, return_inverse=True)[1]
    cumulative_positives = np.bincount(score_groups, positives).cumsum()[score_groups]
    cumulative_totals = np.bincount(score_groups, totals).cumsum()[score_groups]
    return {
        "positives": rows.sum_by_leaf(rows.fraction * is_positive),
        "positive_weight": positives,
        "positive_rate": rates,
        "rate_lower": lower_bounds,
        "rate_upper": upper_bounds,
        "lift": divide_or_nan(rates, positives.sum() / totals.sum()),
        "woe": woe,
        "information_value": (positive_shares - negative_shares) * woe,
        "cumulative_recall": divide_or_nan(cumulative_positives, cumulative_positives.max()),
        "cumulative_precision": divide_or_nan(cumulative_positives, cumulative_totals),
    }


def compute_accuracy_columns(rows: LeafRows, y_true: IntArray, leaf_classes: IntArray) -> Columns:
    """Return how often each leaf's predicted class is correct."""
    is_correct = y_true[rows.row] == leaf_classes[rows.rule_index]
    names = ("accuracy", "accuracy_lower", "accuracy_upper")
    return dict(zip(names, rows.estimate_rates(is_correct), strict=True))


def compute_mean_columns(rows: LeafRows, y_true: FloatArray, leaf_predictions: FloatArray) -> Columns:
    """Return each leaf's mean target with its Student's t interval, and the error of its prediction."""
    errors = y_true[rows.row] - leaf_predictions[rows.rule_index]
    totals = rows.sum_by_leaf(rows.weight)
    mean_errors = divide_or_nan(rows.sum_by_leaf(rows.weight * errors), totals)
    deviations = errors - mean_errors[rows.rule_index]
    effective_counts = divide_or_nan(totals**2, rows.sum_by_leaf(rows.weight**2))
    degrees_of_freedom = np.round(effective_counts - 1, _RATE_DECIMALS)
    variances = divide_or_nan(rows.sum_by_leaf((rows.weight * deviations) ** 2), totals**2)
    standard_errors = np.sqrt(variances * divide_or_nan(effective_counts, degrees_of_freedom))
    half_widths = compute_t_quantile(degrees_of_freedom) * standard_errors
    means = leaf_predictions + mean_errors
    return {
        "mean": means,
        "mean_lower": means - half_widths,
        "mean_upper": means + half_widths,
        "rmse": np.sqrt(divide_or_nan(rows.sum_by_leaf(rows.weight * errors**2), totals)),
    }


def compute_rank_columns(training_values: FloatArray, values: FloatArray) -> Columns:
    """Rank the leaves that have both values, from 1 for the highest. Equal values share a rank.

    A leaf's rank has changed if its order with another leaf is reversed. Making or breaking a tie is not.
    """
    is_ranked = ~np.isnan(training_values + values)
    training_ranks, ranks = np.full((2, len(values)), np.nan)
    is_changed = np.zeros(len(values), bool)
    for destination, source in ((training_ranks, training_values), (ranks, values)):
        keys = -source[is_ranked]
        keys = np.round(keys / (np.abs(keys).max(initial=0) or 1), _RATE_DECIMALS)
        destination[is_ranked] = np.searchsorted(np.sort(keys), keys) + 1
    # Within a training tie the new ranks ascend, so any descent in this order is a reversal.
    order = np.lexsort((ranks, training_ranks))[: np.count_nonzero(is_ranked)]
    ordered_ranks = ranks[order]
    is_changed[order] = (ordered_ranks < np.maximum.accumulate(ordered_ranks)) | (
        ordered_ranks > np.minimum.accumulate(ordered_ranks[::-1])[::-1]
    )
    return {"training_rank": training_ranks, "rank": ranks, "rank_changed": is_changed}


def divide_or_nan(numerators: Array, denominators: Array | float) -> FloatArray:
    return np.asarray(numerators / np.where(denominators > 0, denominators, np.nan), np.float64)
