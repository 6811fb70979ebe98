"""Classification, ranking and regression metrics.

Class labels are integer indices into the columns of ``probabilities``. An integer weight is equivalent to
that many copies of the row. An undefined metric is NaN. Arguments are not validated, because tuning calls
these functions in its inner loop. They do not use ``sklearn.metrics``, which takes a second to import.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray

# scikit-learn's lower bound, which keeps one confident error from making the log-loss infinite.
MIN_PROBABILITY = float(np.finfo(np.float64).eps)

_HARMONIC_NUMBERS = np.append(0.0, np.cumsum(1 / np.arange(1, 256)))


class ClassRates(NamedTuple):
    """Each array has one value per class."""

    precision: FloatArray
    recall: FloatArray
    f1: FloatArray


@dataclass(frozen=True, slots=True)
class ScoreGroups:
    """The distinct scores in descending order, with the total weight of each class at each score."""

    scores: FloatArray
    positive_weights: FloatArray
    negative_weights: FloatArray

    @property
    def weights(self) -> FloatArray:
        return self.positive_weights + self.negative_weights


def compute_accuracy(y_true: IntArray, y_pred: IntArray, weights: FloatArray | None = None) -> float:
    """Return the weighted fraction of rows that are predicted correctly."""
    return _compute_mean(y_true == y_pred, weights)


def compute_balanced_accuracy(y_true: IntArray, y_pred: IntArray, weights: FloatArray | None = None) -> float:
    """Return the mean recall of the classes that occur in ``y_true``."""
    correct_weights = np.bincount(y_true, (y_true == y_pred) * (1.0 if weights is None else weights))
    recalls = _divide_arrays_or_nan(correct_weights, np.bincount(y_true, weights))
    return compute_mean_ignoring_nan(recalls)


def compute_confusion_matrix(
    y_true: IntArray, y_pred: IntArray, class_count: int, weights: FloatArray | None = None
) -> FloatArray:
    """Return the total row weight, indexed by ``[true class, predicted class]``."""
    flat_indices = y_true.astype(np.intp) * class_count + y_pred
    totals = np.bincount(flat_indices, weights, minlength=class_count**2)
    return totals.reshape(class_count, class_count).astype(np.float64)


def compute_precision_recall_f1(
    y_true: IntArray, y_pred: IntArray, class_count: int, weights: FloatArray | None = None
) -> ClassRates:
    """Return each class's precision, recall and F1.

    Precision is NaN for a class that is absent from ``y_pred``, recall for a class that is absent from
    ``y_true``, and F1 for a class that is absent from both.
    """
    is_correct = y_true == y_pred
    correct_weights = np.bincount(y_true, is_correct * (1.0 if weights is None else weights), class_count)
    predicted_weights = np.bincount(y_pred, weights, class_count)
    true_weights = np.bincount(y_true, weights, class_count)
    return ClassRates(
        precision=_divide_arrays_or_nan(correct_weights, predicted_weights),
        recall=_divide_arrays_or_nan(correct_weights, true_weights),
        f1=_divide_arrays_or_nan(2 * correct_weights, predicted_weights + true_weights),
    )


def compute_log_loss(y_true: IntArray, probabilities: FloatArray, weights: FloatArray | None = None) -> float:
    """Return the mean of ``-ln(p)``, where ``p`` is the true class's probability.

    ``p`` is clipped below at ``MIN_PROBABILITY``.
    """
    true_class_probabilities = probabilities[np.arange(len(y_true)), y_true]
    losses = 0.0 - np.log(np.maximum(true_class_probabilities, MIN_PROBABILITY))  # Never -0.0.
    return _compute_mean(losses, weights)


def compute_brier_score(
    y_true: IntArray, probabilities: FloatArray, weights: FloatArray | None = None
) -> float:
    """Return the mean squared distance from the one-hot true class. By convention, halved for two classes."""
    errors = probabilities.astype(np.float64)
    errors[np.arange(len(y_true)), y_true] -= 1
    score = _compute_mean(np.einsum("ij,ij->i", errors, errors), weights)
    return score / 2 if probabilities.shape[1] == 2 else score


def group_by_score(is_positive: Array, scores: FloatArray, weights: FloatArray | None = None) -> ScoreGroups:
    """Sum the weights of positive and negative rows for each distinct score. Rows of weight 0 are ignored."""
    if weights is not None and not weights.all():
        has_weight = weights > 0
        is_positive = is_positive[has_weight]
        scores = scores[has_weight]
        weights = weights[has_weight]
    if not len(scores):
        return ScoreGroups(np.empty(0), np.empty(0), np.empty(0))
    order = np.argsort(scores)[::-1]
    sorted_scores = scores[order]
    group_starts = np.flatnonzero(np.concatenate(([True], sorted_scores[1:] != sorted_scores[:-1])))
    sorted_weights = 1.0 if weights is None else weights[order]
    positive_weights = np.where(is_positive[order], sorted_weights, 0.0)
    return ScoreGroups(
        scores=sorted_scores[group_starts],
        positive_weights=np.add.reduceat(positive_weights, group_starts),
        negative_weights=np.add.reduceat(sorted_weights - positive_weights, group_starts),
    )


def compute_roc_auc(is_positive: Array, scores: FloatArray, weights: FloatArray | None = None) -> float:
    """Return the probability that a positive row scores above a negative row. A tie counts as one half."""
    return compute_grouped_roc_auc(group_by_score(is_positive, scores, weights))


def compute_grouped_roc_auc(groups: ScoreGroups) -> float:
    """Return ``compute_roc_auc`` for rows that are already grouped by score."""
    positives_above = np.cumsum(groups.positive_weights) - groups.positive_weights / 2
    pair_weight = groups.positive_weights.sum() * groups.negative_weights.sum()
    return _divide_or_nan(_sum_products(groups.negative_weights, positives_above), pair_weight)


def compute_roc_auc_one_vs_rest(
    y_true: IntArray, probabilities: FloatArray, weights: FloatArray | None = None
) -> float:
    """Return the macro average of the one-vs-rest ROC AUC, over the classes that occur in ``y_true``."""
    class_aucs = [
        compute_roc_auc(y_true == class_index, scores, weights)
        for class_index, scores in enumerate(probabilities.T)
    ]
    return compute_mean_ignoring_nan(np.array(class_aucs))


def compute_average_precision(
    is_positive: Array, scores: FloatArray, weights: FloatArray | None = None
) -> float:
    """Return scikit-learn's average precision: each tied positive gets the precision at the tie's end."""
    return compute_grouped_average_precision(group_by_score(is_positive, scores, weights))


def compute_grouped_average_precision(groups: ScoreGroups) -> float:
    """Return ``compute_average_precision`` for rows that are already grouped by score."""
    precision = np.cumsum(groups.positive_weights) / np.cumsum(groups.weights)
    return _divide_or_nan(_sum_products(groups.positive_weights, precision), groups.positive_weights.sum())


def compute_tie_neutral_average_precision(
    is_positive: Array, scores: FloatArray, weights: FloatArray | None = None
) -> float:
    """Return the expected average precision when rows with equal scores are ordered at random.

    Breaking ties at random does not raise this metric, so it compares a small tree fairly with a large one.
    Fractional ``weights`` are not row counts; for them, the result is the limit as every row is replicated
    infinitely often.
    """
    has_integer_weights = weights is None or not (weights % 1).any()
    groups = group_by_score(is_positive, scores, weights)
    return compute_grouped_tie_neutral_average_precision(groups, has_integer_weights)


def compute_grouped_tie_neutral_average_precision(
    groups: ScoreGroups, has_integer_weights: bool = True
) -> float:
    """Return ``compute_tie_neutral_average_precision`` for rows that are already grouped by score."""
    positives = groups.positive_weights
    group_sizes = groups.weights
    positives_before = np.cumsum(positives) - positives
    rows_before = np.append(0.0, np.cumsum(group_sizes))[:-1]
    if has_integer_weights:
        # A positive at rank j within its group expects (j - 1) * slope of the group's other positives
        # to precede it. Its expected precision is therefore
        #     (positives_before + 1 + (j - 1) * slope) / (rows_before + j)
        #     = slope + remainder / (rows_before + j),
        # and the sum of the reciprocals over j is a difference of harmonic numbers.
        slope = (positives - 1) / np.maximum(group_sizes - 1, 1)
        remainder = positives_before + 1 - slope * (rows_before + 1)
        rows_through = rows_before + group_sizes
        reciprocal_sum = _compute_harmonic_numbers(rows_through) - _compute_harmonic_numbers(rows_before)
    else:
        # In the limit, the sum becomes an integral. The first group's remainder is 0.
        slope = positives / group_sizes
        remainder = positives_before - slope * rows_before
        reciprocal_sum = np.log1p(group_sizes / np.where(rows_before > 0, rows_before, np.inf))
    expected_precision = slope + remainder * reciprocal_sum / group_sizes
    return _divide_or_nan(_sum_products(positives, expected_precision), positives.sum())


def compute_rmse(y_true: FloatArray, y_pred: FloatArray, weights: FloatArray | None = None) -> float:
    """Return the root mean squared error."""
    return math.sqrt(_compute_mean(np.square(y_true - y_pred), weights))


def compute_mae(y_true: FloatArray, y_pred: FloatArray, weights: FloatArray | None = None) -> float:
    """Return the mean absolute error."""
    return _compute_mean(np.abs(y_true - y_pred), weights)


def compute_r_squared(y_true: FloatArray, y_pred: FloatArray, weights: FloatArray | None = None) -> float:
    """Return the fraction of the variance of ``y_true`` that is explained, or NaN if it is constant."""
    if not len(y_true):
        return math.nan
    # Subtracting one of the targets first gives a constant target a variance of exactly zero.
    offsets = y_true - y_true[0 if weights is None else weights.argmax()]
    variance = _compute_mean(np.square(offsets - _compute_mean(offsets, weights)), weights)
    mean_squared_error = _compute_mean(np.square(y_true - y_pred), weights)
    return 1 - _divide_or_nan(mean_squared_error, variance)


def compute_mean_ignoring_nan(values: FloatArray) -> float:
    """Return the mean of the values that are not NaN, or NaN (without a warning) if there are none."""
    return _compute_mean(values[~np.isnan(values)], None)


def _compute_mean(values: Array, weights: FloatArray | None) -> float:
    if weights is None:
        return _divide_or_nan(values.sum(), len(values))
    return _divide_or_nan(_sum_products(values, weights), weights.sum())


def _sum_products(left: Array, right: Array) -> float:
    return float((left * right).sum())  # The rounding of a BLAS dot product depends on its thread count.


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator > 0 else math.nan


def _divide_arrays_or_nan(numerators: Array, denominators: Array) -> FloatArray:
    return numerators / np.where(denominators > 0, denominators, np.nan)


def _compute_harmonic_numbers(counts: FloatArray) -> FloatArray:
    """Return ``1 + 1/2 + ... + 1/n`` for each integer ``n`` in ``counts``.

    Small ``n`` use a lookup table. Larger ``n`` use an asymptotic series that is exact to rounding error.
    """
    table_size = len(_HARMONIC_NUMBERS)
    n = np.maximum(counts, table_size)
    inverse_square = 1 / (n * n)
    series_values = np.log(n) + np.euler_gamma + 0.5 / n - inverse_square * (1 / 12 - inverse_square / 120)
    table_values = _HARMONIC_NUMBERS[np.minimum(counts, table_size - 1).astype(np.intp)]
    return np.where(counts < table_size, table_values, series_values)
