"""The registry of scorers, under scikit-learn's names. A higher score is always better."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glasstree.array_types import Array, FloatArray
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.evaluate import metrics
from glasstree.stored_messages import format_message


class Predictions(NamedTuple):
    """The input of a scorer. One weighted row may represent many identical rows."""

    values: FloatArray  # [row_count, class_count] probabilities, or [row_count, 1] regression predictions.
    y_pred: Array  # Class indices, or regression predictions.
    y_true: Array
    weights: FloatArray | None
    positive_index: int = 1  # For the binary scorers. The default is scikit-learn's.


type Scorer = Callable[[Predictions], float]
type _Metric = Callable[[Array, Array, FloatArray | None], float]


def _make_prediction_scorer(metric: _Metric) -> Scorer:
    return lambda predictions: metric(predictions.y_true, predictions.y_pred, predictions.weights)


def _make_probability_scorer(metric: _Metric) -> Scorer:
    return lambda predictions: metric(predictions.y_true, predictions.values, predictions.weights)


def _make_ranking_scorer(metric: _Metric) -> Scorer:
    return lambda predictions: metric(
        predictions.y_true == predictions.positive_index,
        predictions.values[:, predictions.positive_index],
        predictions.weights,
    )


def _negate_scorer(loss: Scorer) -> Scorer:
    return lambda predictions: -loss(predictions)


def _compute_class_rates(predictions: Predictions) -> metrics.ClassRates:
    class_count = predictions.values.shape[1]
    return metrics.compute_precision_recall_f1(
        predictions.y_true, predictions.y_pred, class_count, predictions.weights
    )


def _make_rate_scorer(select_rates: Callable[[metrics.ClassRates], FloatArray]) -> Scorer:
    """Return a scorer of one rate of the positive class. An undefined rate counts as 0."""
    return lambda predictions: float(
        np.nan_to_num(select_rates(_compute_class_rates(predictions))[predictions.positive_index])
    )


def _compute_mse(predictions: Predictions) -> float:
    return metrics.compute_rmse(predictions.y_true, predictions.y_pred, predictions.weights) ** 2


BINARY_SCORERS: dict[str, Scorer] = {
    "roc_auc": _make_ranking_scorer(metrics.compute_roc_auc),
    "average_precision": _make_ranking_scorer(metrics.compute_average_precision),
    "tie_neutral_average_precision": _make_ranking_scorer(metrics.compute_tie_neutral_average_precision),
    "precision": _make_rate_scorer(lambda rates: rates.precision),
    "recall": _make_rate_scorer(lambda rates: rates.recall),
    "f1": _make_rate_scorer(lambda rates: rates.f1),
}
CLASSIFICATION_SCORERS: dict[str, Scorer] = {
    "accuracy": _make_prediction_scorer(metrics.compute_accuracy),
    "balanced_accuracy": _make_prediction_scorer(metrics.compute_balanced_accuracy),
    "f1_macro": lambda predictions: metrics.compute_mean_ignoring_nan(_compute_class_rates(predictions).f1),
    "roc_auc_ovr": _make_probability_scorer(metrics.compute_roc_auc_one_vs_rest),
    "neg_log_loss": _negate_scorer(_make_probability_scorer(metrics.compute_log_loss)),
    "neg_brier_score": _negate_scorer(_make_probability_scorer(metrics.compute_brier_score)),
}
REGRESSION_SCORERS: dict[str, Scorer] = {
    "r2": _make_prediction_scorer(metrics.compute_r_squared),
    "neg_mean_squared_error": _negate_scorer(_compute_mse),
    "neg_root_mean_squared_error": _negate_scorer(_make_prediction_scorer(metrics.compute_rmse)),
    "neg_mean_absolute_error": _negate_scorer(_make_prediction_scorer(metrics.compute_mae)),
}
# How each scorer's metric is named within a sentence.
SCORER_LABELS = {
    "roc_auc": "ROC AUC",
    "average_precision": format_message("average precision"),
    "tie_neutral_average_precision": format_message("tie-neutral average precision"),
    "precision": format_message("precision"),
    "recall": format_message("recall"),
    "f1": "F1",
    "accuracy": format_message("accuracy"),
    "balanced_accuracy": format_message("balanced accuracy"),
    "f1_macro": format_message("mean F1 over classes"),
    "roc_auc_ovr": format_message("mean ROC AUC over classes"),
    "neg_log_loss": format_message("log-loss"),
    "neg_brier_score": format_message("Brier score"),
    "r2": "R²",
    "neg_mean_squared_error": format_message("mean squared error"),
    "neg_root_mean_squared_error": "RMSE",
    "neg_mean_absolute_error": "MAE",
}
SCORER_ALIASES = {
    "brier": "neg_brier_score",
    "log_loss": "neg_log_loss",
    "mse": "neg_mean_squared_error",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
}


def get_scorers(class_count: int) -> dict[str, Scorer]:
    """Return the scorers that apply to a target with ``class_count`` classes, which is 0 in regression."""
    if class_count == 0:
        return REGRESSION_SCORERS
    if class_count == 2:
        return CLASSIFICATION_SCORERS | BINARY_SCORERS
    return CLASSIFICATION_SCORERS


def resolve_scorer_name(name: str, class_count: int) -> str:
    """Return the key of ``get_scorers(class_count)`` for ``name``, which may be an alias.

    Raises ``InputError`` if no such scorer applies to the target.
    """
    scorers = get_scorers(class_count)
    full_name = SCORER_ALIASES.get(name, name)
    if full_name in BINARY_SCORERS and class_count > 2:
        raise InputError(
            f"scoring={name!r} needs two classes, not {class_count}. Try 'roc_auc_ovr' or 'f1_macro'."
        )
    if full_name not in scorers:
        aliases = [alias for alias, aliased_name in SCORER_ALIASES.items() if aliased_name in scorers]
        error = make_unknown_name_error("metric for this target named", name, [*aliases, *scorers])
        raise InputError(f"scoring: {error}")
    return full_name
