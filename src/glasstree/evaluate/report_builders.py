"""Compute the reports of ``metrics_report`` from true and predicted values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.errors import InputError, format_value_list
from glasstree.evaluate import metrics
from glasstree.evaluate.discrimination import (
    Proportion,
    WeightedScores,
    compute_decision_proportions,
    estimate_ratio,
    is_better_than_chance,
)
from glasstree.evaluate.intervals import Estimate
from glasstree.evaluate.metrics_report import (
    DECISION_METRICS,
    ClassificationReport,
    ClassMetrics,
    MetricWithBaseline,
    RegressionReport,
    convert_to_optional,
)
from glasstree.evaluate.verdicts import CHANCE_VERDICT, OVERFIT_VERDICT, REGRESSION_VERDICT
from glasstree.formatting import format_count, format_number, format_plural
from glasstree.stored_messages import format_message
from glasstree.table.target import resolve_positive_index
from glasstree.translation import ENGLISH, translate, use_language


@dataclass(frozen=True, kw_only=True)
class _ClassifierMetrics:
    """The metrics of either the model or the baseline. Each array has one value per class."""

    accuracy: float
    balanced_accuracy: float
    log_loss: float
    brier_score: float
    rates: metrics.ClassRates
    roc_auc: FloatArray
    average_precision: FloatArray
    tie_neutral_average_precision: FloatArray
    scores_by_class: list[WeightedScores]
    proportions: dict[str, Proportion]
    positive_estimates: dict[str, Estimate]


def build_classification_report(
    y_true: IntArray,
    probabilities: FloatArray,
    class_names: Sequence[object],
    training_class_weights: FloatArray,
    *,
    y_pred: IntArray | None = None,
    weights: FloatArray | None = None,
    positive_index: int | None = None,
    row_counts: Array | None = None,
    squared_weights: FloatArray | None = None,
) -> ClassificationReport:
    """Evaluate class probabilities.

    Parameters
    ----------
    y_true : int[row_count]
        The true classes, as indices into ``class_names``.
    probabilities : float[row_count, model_class_count]
    class_names : sequence
        The model's classes, followed by any that occur only in these rows.
    training_class_weights : float[model_class_count]
        Each class's weight or frequency in the training rows.
    y_pred : int[row_count]
        The model's predictions. The default is the first class with the highest probability.
    weights : float[row_count]
    positive_index : int
        The class that the ranking metrics refer to. For a binary model, the default is the class that is
        rarer in training.
    row_counts : number[row_count]
        If identical rows have been merged, the number of original rows that each one represents.
    squared_weights : float[row_count]
        If rows have been merged, the sum of their squared weights. The intervals depend on it.
    """
    _check_lengths(y_true, probabilities, weights)
    names = [str(name) for name in class_names]
    class_count = len(names)
    model_class_count = probabilities.shape[1]
    has_consistent_classes = len(training_class_weights) == model_class_count <= class_count
    if not has_consistent_classes or y_true.min() < 0 or y_true.max() >= class_count:
        raise InputError(
            translate(
                "class_names must have an entry for each label in y_true and each column of "
                "probabilities, and training_class_weights must have one for each column of "
                "probabilities."
            )
        )
    if y_pred is None:
        y_pred = probabilities.argmax(axis=1)
    if positive_index is None:
        positive_index = resolve_positive_index(tuple(names[:model_class_count]), training_class_weights)

    unseen_class_count = class_count - model_class_count
    probabilities = np.pad(probabilities, ((0, 0), (0, unseen_class_count)))
    priors = np.pad(training_class_weights / training_class_weights.sum(), (0, unseen_class_count))
    baseline_index = int(priors.argmax())
    class_weights = np.bincount(y_true, weights, class_count).astype(np.float64)

    class_row_counts = np.bincount(y_true, row_counts, class_count)
    if weights is not None and squared_weights is None:
        squared_weights = weights**2

    model = _compute_classifier_metrics(
        y_true, probabilities, y_pred, weights, squared_weights, positive_index
    )
    # The baseline predicts the same for all rows, so one weighted row per class is sufficient.
    baseline = _compute_classifier_metrics(
        y_true=np.arange(class_count),
        probabilities=np.broadcast_to(priors, (class_count, class_count)),
        y_pred=np.full(class_count, baseline_index),
        weights=class_weights,
        squared_weights=class_weights**2,
        positive_index=positive_index,
    )
    classes = tuple(
        ClassMetrics(
            name=names[index],
            row_count=int(class_row_counts[index]),
            weight=float(class_weights[index]),
            is_known_to_model=index < model_class_count,
            precision=_pair_class_values(model.rates.precision, baseline.rates.precision, index),
            recall=_pair_class_values(model.rates.recall, baseline.rates.recall, index),
            f1=_pair_class_values(model.rates.f1, baseline.rates.f1, index),
            roc_auc=_pair_class_values(model.roc_auc, baseline.roc_auc, index),
            average_precision=_pair_class_values(model.average_precision, baseline.average_precision, index),
            tie_neutral_average_precision=_pair_class_values(
                model.tie_neutral_average_precision, baseline.tie_neutral_average_precision, index
            ),
        )
        for index in range(class_count)
    )
    confusion_matrix = metrics.compute_confusion_matrix(y_true, y_pred, class_count, weights)
    has_zero_probability = probabilities[np.arange(len(y_true)), y_true] == 0
    if row_counts is None:
        zero_probability_count = int(has_zero_probability.sum())
    else:
        zero_probability_count = int(row_counts[has_zero_probability].sum())
    beats_baseline = is_better_than_chance(model.scores_by_class)
    verdict = CHANCE_VERDICT if beats_baseline is False else None
    if beats_baseline and model.accuracy <= baseline.accuracy and model.brier_score >= baseline.brier_score:
        beats_baseline, verdict = False, OVERFIT_VERDICT
    roc_auc_interval = (
        None if positive_index is None else model.scores_by_class[positive_index].estimate_roc_auc()
    )
    return ClassificationReport(
        row_count=int(class_row_counts.sum()),
        is_weighted=weights is not None
        and bool(np.any(weights != (1 if row_counts is None else row_counts))),
        beats_baseline=beats_baseline,
        verdict=verdict,
        baseline_class=names[baseline_index],
        positive_class=None if positive_index is None else names[positive_index],
        accuracy=_pair_values(
            model.accuracy, baseline.accuracy, model.proportions["accuracy"].compute_estimate()
        ),
        balanced_accuracy=_pair_values(model.balanced_accuracy, baseline.balanced_accuracy),
        roc_auc=replace(
            _pair_class_values(model.roc_auc, baseline.roc_auc, positive_index), interval=roc_auc_interval
        ),
        average_precision=_pair_class_values(
            model.average_precision, baseline.average_precision, positive_index
        ),
        tie_neutral_average_precision=_pair_class_values(
            model.tie_neutral_average_precision, baseline.tie_neutral_average_precision, positive_index
        ),
        log_loss=_pair_values(model.log_loss, baseline.log_loss),
        brier_score=_pair_values(model.brier_score, baseline.brier_score),
        classes=classes,
        confusion_matrix=tuple(map(tuple, confusion_matrix.tolist())),
        warnings=_collect_warnings(classes, zero_probability_count),
        positive_metrics={
            name: _pair_values(estimate.value, baseline.positive_estimates[name].value, estimate)
            for name, estimate in model.positive_estimates.items()
        },
        gains=() if positive_index is None else model.scores_by_class[positive_index].compute_gains(),
        proportions=model.proportions,
    )


def build_regression_report(
    y_true: FloatArray, y_pred: FloatArray, training_mean: float, *, weights: FloatArray | None = None
) -> RegressionReport:
    """Evaluate regression predictions. Every value of ``y_true`` must be finite."""
    _check_lengths(y_true, y_pred, weights)
    invalid_indices = np.flatnonzero(~np.isfinite(y_true))
    if len(invalid_indices):
        row_index = invalid_indices[0]
        raise InputError(
            translate(
                "The target in row {row_index} is {y_true}. Correct it, or remove the row.",
                row_index=row_index,
                y_true=y_true[row_index],
            )
        )
    baseline_pred = np.full(len(y_true), float(training_mean))

    def evaluate_metric(
        metric: Callable[[FloatArray, FloatArray, FloatArray | None], float],
    ) -> MetricWithBaseline:
        return _pair_values(metric(y_true, y_pred, weights), metric(y_true, baseline_pred, weights))

    rmse = evaluate_metric(metrics.compute_rmse)
    beats_baseline = (rmse.model or 0.0) < (rmse.baseline or 0.0)
    return RegressionReport(
        row_count=len(y_true),
        is_weighted=weights is not None and bool(np.any(weights != 1)),
        beats_baseline=beats_baseline,
        verdict=None if beats_baseline else REGRESSION_VERDICT,
        baseline_value=float(training_mean),
        rmse=rmse,
        mae=evaluate_metric(metrics.compute_mae),
        r_squared=evaluate_metric(metrics.compute_r_squared),
    )


def _check_lengths(y_true: Array, predictions: Array, weights: FloatArray | None) -> None:
    row_count = len(y_true)
    if not row_count or (weights is not None and not weights.any()):
        raise InputError(
            translate("There are no rows to score. Supply rows that have a target and a weight.")
        )
    if len(predictions) != row_count or (weights is not None and len(weights) != row_count):
        raise InputError(
            translate(
                "y_true has {rows}. The predictions and weights must have as many.",
                rows=format_plural(row_count, "row"),
            )
        )


def _compute_classifier_metrics(
    y_true: IntArray,
    probabilities: FloatArray,
    y_pred: IntArray,
    weights: FloatArray | None,
    squared_weights: FloatArray | None,
    positive_index: int | None,
) -> _ClassifierMetrics:
    scores_by_class = [
        WeightedScores.from_rows(y_true == index, scores, weights, squared_weights)
        for index, scores in enumerate(probabilities.T)
    ]
    groups_by_class = [scores.groups for scores in scores_by_class]
    has_integer_weights = weights is None or not (weights % 1).any()
    is_correct = y_true == y_pred
    proportions = {"accuracy": Proportion.from_masks(is_correct, ~is_correct, weights, squared_weights)}
    positive_estimates = {}
    if positive_index is not None:
        proportions |= compute_decision_proportions(
            y_true == positive_index, y_pred == positive_index, weights, squared_weights
        )
        positive_estimates = _estimate_positive_metrics(scores_by_class[positive_index], proportions)
    return _ClassifierMetrics(
        accuracy=metrics.compute_accuracy(y_true, y_pred, weights),
        balanced_accuracy=metrics.compute_balanced_accuracy(y_true, y_pred, weights),
        log_loss=metrics.compute_log_loss(y_true, probabilities, weights),
        brier_score=metrics.compute_brier_score(y_true, probabilities, weights),
        rates=metrics.compute_precision_recall_f1(y_true, y_pred, probabilities.shape[1], weights),
        roc_auc=np.array(list(map(metrics.compute_grouped_roc_auc, groups_by_class))),
        average_precision=np.array(list(map(metrics.compute_grouped_average_precision, groups_by_class))),
        tie_neutral_average_precision=np.array(
            [
                metrics.compute_grouped_tie_neutral_average_precision(groups, has_integer_weights)
                for groups in groups_by_class
            ]
        ),
        scores_by_class=scores_by_class,
        proportions=proportions,
        positive_estimates=positive_estimates,
    )


def _estimate_positive_metrics(
    scores: WeightedScores, proportions: dict[str, Proportion]
) -> dict[str, Estimate]:
    auc = scores.estimate_roc_auc()
    sensitivity, specificity = proportions["sensitivity"], proportions["specificity"]
    return {
        "gini": Estimate(2 * auc.value - 1, 2 * auc.low - 1, 2 * auc.high - 1),
        "ks": scores.estimate_ks(),
        **{name: proportions[name].compute_estimate() for name in DECISION_METRICS},
        "positive_likelihood_ratio": estimate_ratio(sensitivity, specificity.take_complement()),
        "negative_likelihood_ratio": estimate_ratio(sensitivity.take_complement(), specificity),
    }


def _pair_values(
    model_value: float, baseline_value: float, interval: Estimate | None = None
) -> MetricWithBaseline:
    return MetricWithBaseline(convert_to_optional(model_value), convert_to_optional(baseline_value), interval)


def _pair_class_values(
    model_values: FloatArray, baseline_values: FloatArray, class_index: int | None
) -> MetricWithBaseline:
    """Pair the values at ``class_index``, or the macro averages if it is None."""
    if class_index is None:
        return _pair_values(
            metrics.compute_mean_ignoring_nan(model_values),
            metrics.compute_mean_ignoring_nan(baseline_values),
        )
    return _pair_values(model_values[class_index], baseline_values[class_index])


@use_language(ENGLISH)  # The result is stored.
def _collect_warnings(classes: Sequence[ClassMetrics], zero_probability_count: int) -> tuple[str, ...]:
    unseen_names = []
    absent_names = []
    for class_metrics in classes:
        if not class_metrics.weight:
            absent_names.append(class_metrics.name)
        elif not class_metrics.is_known_to_model:
            unseen_names.append(class_metrics.name)

    warnings = []
    if unseen_names:
        warnings.append(
            format_message(
                "The model never saw {unseen_names}, so those rows all count as errors.",
                unseen_names=format_value_list(unseen_names),
            )
        )
    if absent_names:
        warnings.append(
            format_message(
                "No evaluated row is {absent_names}; means over classes exclude such a class.",
                absent_names=format_value_list(absent_names),
            )
        )
    if zero_probability_count:
        warnings.append(
            format_message(
                "Rows whose true class had probability 0: {zero_probability_count}. Log-loss clips that "
                "to {min_probability}, or it would be infinite.",
                zero_probability_count=format_count(zero_probability_count),
                min_probability=format_number(metrics.MIN_PROBABILITY, 1),
            )
        )
    return tuple(warnings)
