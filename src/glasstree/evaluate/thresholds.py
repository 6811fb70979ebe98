"""Confusion counts at every alert threshold, and selection of the threshold that best meets an objective.

A row raises an alert when ``score >= threshold``. The candidates are every distinct score and a threshold
that raises no alert. Rows with equal scores are indistinguishable: either all of them alert or none does.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glasstree.array_types import Array, FloatArray
from glasstree.errors import InputError
from glasstree.evaluate.metrics import group_by_score
from glasstree.formatting import (
    format_count,
    format_number,
    format_percent,
    format_percent_setting,
    format_plural,
)
from glasstree.stored_messages import format_message
from glasstree.translation import ENGLISH, use_language

NO_ALERT_THRESHOLD = 2.0  # No probability reaches it. Unlike infinity, it can be stored in JSON.

_RELATIVE_TOLERANCE = 1e-12  # So that 7 of 100 meets a target of 0.07, although 0.07 * 100 > 7 in float64.
_MAX_FLOAT_DIGITS = 17  # This many significant digits identify any float64.
_COST_DIGITS = 10


@dataclass(frozen=True)
class ConfusionCounts:
    """The confusion matrix at one threshold. Counts are weighted; a rate with a zero denominator is NaN.

    ``amount_caught`` and ``amount_missed`` are the total amounts of the true positives and false negatives.
    """

    threshold: float
    true_positives: float
    false_positives: float
    false_negatives: float
    true_negatives: float
    amount_caught: float = 0.0
    amount_missed: float = 0.0

    @property
    def alerts(self) -> float:
        return self.true_positives + self.false_positives

    @property
    def positives(self) -> float:
        return self.true_positives + self.false_negatives

    @property
    def row_count(self) -> float:
        return self.alerts + self.false_negatives + self.true_negatives

    @property
    def total_amount(self) -> float:
        return self.amount_caught + self.amount_missed

    @property
    def precision(self) -> float:
        return _divide_or_nan(self.true_positives, self.alerts)

    @property
    def recall(self) -> float:
        return _divide_or_nan(self.true_positives, self.positives)

    @property
    def specificity(self) -> float:
        return _divide_or_nan(self.true_negatives, self.true_negatives + self.false_positives)

    @property
    def f1(self) -> float:
        return _divide_or_nan(2 * self.true_positives, self.alerts + self.positives)

    @property
    def alert_rate(self) -> float:
        return _divide_or_nan(self.alerts, self.row_count)

    @property
    def amount_recall(self) -> float:
        return _divide_or_nan(self.amount_caught, self.total_amount)

    def to_dict(self) -> dict[str, float]:
        """Return the counts and rates under their keys in ``metrics.json``."""
        return {
            "threshold": self.threshold,
            "caught": self.true_positives,
            "false_alarms": self.false_positives,
            "missed": self.false_negatives,
            "passed": self.true_negatives,
            "amount_caught": self.amount_caught,
            "amount_missed": self.amount_missed,
            "alerts": self.alerts,
            "precision": self.precision,
            "recall": self.recall,
            "f1": self.f1,
            "alert_rate": self.alert_rate,
        }


@dataclass(frozen=True)
class ThresholdCurve:
    """Cumulative counts over the distinct ``scores``, which are in descending order.

    The other arrays are indexed by step, and are one longer than ``scores``. Step ``i`` alerts on the ``i``
    highest scores, so step 0 raises no alert and the last step alerts on every row.
    """

    scores: FloatArray
    true_positives: FloatArray
    false_positives: FloatArray
    amount_caught: FloatArray

    @classmethod
    def from_scores(
        cls,
        is_positive: Array,
        scores: FloatArray,
        weights: FloatArray | None = None,
        amounts: FloatArray | None = None,
    ) -> ThresholdCurve:
        """Build the curve from per-row arrays. A missing, infinite or negative amount counts as 0."""
        groups = group_by_score(is_positive, scores, weights)
        group_amounts = np.zeros(len(groups.scores))
        if amounts is not None:
            weighted_amounts = amounts * (1.0 if weights is None else weights)
            row_indices = np.flatnonzero(is_positive & np.isfinite(weighted_amounts) & (weighted_amounts > 0))
            group_indices = np.searchsorted(-groups.scores, -scores[row_indices])
            np.add.at(group_amounts, group_indices, weighted_amounts[row_indices])
        return cls(
            scores=groups.scores,
            true_positives=np.append(0.0, groups.positive_weights.cumsum()),
            false_positives=np.append(0.0, groups.negative_weights.cumsum()),
            amount_caught=np.append(0.0, group_amounts.cumsum()),
        )

    @property
    def alerts(self) -> FloatArray:
        return self.true_positives + self.false_positives

    def get_counts(self, threshold: float) -> ConfusionCounts:
        """Return the confusion counts for ``score >= threshold``."""
        step = np.count_nonzero(self.scores >= threshold)
        return ConfusionCounts(
            threshold=float(threshold),
            true_positives=float(self.true_positives[step]),
            false_positives=float(self.false_positives[step]),
            false_negatives=float(self.true_positives[-1] - self.true_positives[step]),
            true_negatives=float(self.false_positives[-1] - self.false_positives[step]),
            amount_caught=float(self.amount_caught[step]),
            amount_missed=float(self.amount_caught[-1] - self.amount_caught[step]),
        )

    def get_threshold(self, step: int) -> float:
        """Return a threshold that alerts on exactly the ``step`` highest scores.

        It is a number with few digits, near the midpoint of the lowest alerting score and the next score.
        """
        if step == 0:
            return NO_ALERT_THRESHOLD
        if step == len(self.scores):
            return min(0.0, float(self.scores[-1]))
        upper_score = float(self.scores[step - 1])
        lower_score = float(self.scores[step])
        midpoint = upper_score / 2 + lower_score / 2
        max_rounding_error = (upper_score - lower_score) / 4
        for digit_count in range(1, _MAX_FLOAT_DIGITS + 1):
            rounded = float(f"{midpoint:.{digit_count}g}")
            if lower_score < rounded <= upper_score and abs(rounded - midpoint) <= max_rounding_error:
                return rounded
        return upper_score


class ThresholdSelection(NamedTuple):
    """``warning`` is empty unless the objective could not be met exactly."""

    threshold: float
    counts: ConfusionCounts
    warning: str


# Each objective's select_step returns a step of the curve and a warning, which may be empty.
# Its str() completes "The threshold was set for ...", and is the "goal" value in metrics.json.


@dataclass(frozen=True)
class BestF1:
    """Maximize the F1 score."""

    def select_step(self, curve: ThresholdCurve) -> tuple[int, str]:
        half_f1 = curve.true_positives / (curve.alerts + curve.true_positives[-1])
        return int(half_f1.argmax()), ""

    def __str__(self) -> str:
        return format_message("the best F1")


@dataclass(frozen=True)
class RecallTarget:
    """Minimize the number of alerts, subject to a recall of at least ``recall``."""

    recall: float

    def __post_init__(self) -> None:
        _check_fraction("The recall target", self.recall)

    def select_step(self, curve: ThresholdCurve) -> tuple[int, str]:
        min_true_positives = self.recall * curve.true_positives[-1] * (1 - _RELATIVE_TOLERANCE)
        step = int(np.argmax(curve.true_positives >= min_true_positives))
        if step == len(curve.scores):
            return step, format_message("Only alerting on every row reaches the recall target.")
        return step, ""

    def __str__(self) -> str:
        return format_message("a recall of at least {recall}", recall=format_percent_setting(self.recall))


@dataclass(frozen=True)
class SpecificityTarget:
    """Maximize recall, subject to a specificity of at least ``specificity``."""

    specificity: float

    def __post_init__(self) -> None:
        _check_fraction("The specificity target", self.specificity)

    def select_step(self, curve: ThresholdCurve) -> tuple[int, str]:
        max_false_positives = (1 - self.specificity + _RELATIVE_TOLERANCE) * curve.false_positives[-1]
        step = int((curve.true_positives * (curve.false_positives <= max_false_positives)).argmax())
        if step == 0:
            return step, format_message("Only alerting on no row reaches the specificity target.")
        return step, ""

    def __str__(self) -> str:
        return format_message(
            "a specificity of at least {specificity}", specificity=format_percent_setting(self.specificity)
        )


@dataclass(frozen=True)
class PrecisionTarget:
    """Maximize recall, subject to a precision of at least ``precision``.

    If no threshold reaches that precision, the highest attainable precision is used instead.
    """

    precision: float

    def __post_init__(self) -> None:
        _check_fraction("The precision target", self.precision)

    def select_step(self, curve: ThresholdCurve) -> tuple[int, str]:
        precisions = np.append(0.0, curve.true_positives[1:] / curve.alerts[1:])
        max_precision = float(precisions.max())
        is_feasible = precisions >= min(self.precision, max_precision) * (1 - _RELATIVE_TOLERANCE)
        step = int((curve.true_positives * is_feasible).argmax())
        if max_precision >= self.precision * (1 - _RELATIVE_TOLERANCE):
            return step, ""
        return step, (
            format_message(
                "No threshold reaches the precision target. The selected one comes nearest, at "
                "{max_precision}.",
                max_precision=format_percent(max_precision),
            )
        )

    def __str__(self) -> str:
        return format_message(
            "a precision of at least {precision}", precision=format_percent_setting(self.precision)
        )


@dataclass(frozen=True)
class AlertBudget:
    """Maximize the number of alerts, up to the fraction ``alert_rate`` of the rows. Needs no labels."""

    alert_rate: float

    def __post_init__(self) -> None:
        _check_fraction("The alert budget, as a fraction of the rows,", self.alert_rate)

    @use_language(ENGLISH)  # The warning is stored.
    def select_step(self, curve: ThresholdCurve) -> tuple[int, str]:
        alerts = curve.alerts
        max_alerts = self.alert_rate * alerts[-1] * (1 + _RELATIVE_TOLERANCE)
        step = int(np.searchsorted(alerts, max_alerts, side="right")) - 1
        unused_alerts = math.floor(max_alerts - alerts[step])
        if unused_alerts < 1:
            return step, ""
        tied_rows = float(alerts[step + 1] - alerts[step])
        tied_positives = float(curve.true_positives[step + 1] - curve.true_positives[step])
        forgone_positives = unused_alerts * tied_positives / tied_rows
        return step, (
            format_message(
                "{tied_rows} rows share the next score, {score}, and alerting on all of them would "
                "exceed the budget of {alerts}. The tie leaves {unused_alerts} of the budget unused; "
                "assigned at random among the tied rows, those alerts would catch about "
                "{forgone_positives} more positives.",
                tied_rows=format_count(round(tied_rows)),
                score=format_number(curve.scores[step], 3),
                alerts=format_plural(math.floor(max_alerts), "alert"),
                unused_alerts=format_count(unused_alerts),
                forgone_positives=format_count(forgone_positives),
            )
        )

    def __str__(self) -> str:
        # The rate may be derived from a count, so it is rounded.
        return format_message(
            "alerts on at most {alert_rate}% of rows", alert_rate=format_number(100 * self.alert_rate, 4)
        )


@dataclass(frozen=True)
class MinimumCost:
    """Minimize the total cost of alerts and false negatives.

    Each alert costs ``review_cost``. Each false negative costs ``miss_cost``, or its amount if that is None.
    """

    review_cost: float
    miss_cost: float | None = None

    def __post_init__(self) -> None:
        for name, cost in (("review", self.review_cost), ("miss", self.miss_cost)):
            if cost is not None and not 0 <= cost < math.inf:
                raise InputError(f"The {name} cost must be a finite number of at least 0, not {cost}.")

    def select_step(self, curve: ThresholdCurve) -> tuple[int, str]:
        savings = curve.amount_caught if self.miss_cost is None else self.miss_cost * curve.true_positives
        step = int((self.review_cost * curve.alerts - savings).argmin())
        if step == 0:
            return step, format_message(
                "At these costs no alert saves more than its review costs, so none is raised."
            )
        return step, ""

    def compute_cost(self, counts: ConfusionCounts) -> float:
        losses = counts.amount_missed if self.miss_cost is None else self.miss_cost * counts.false_negatives
        return self.review_cost * counts.alerts + losses

    def __str__(self) -> str:
        review_cost = format_number(self.review_cost, _COST_DIGITS)
        miss_cost = (
            format_message("its amount")
            if self.miss_cost is None
            else format_number(self.miss_cost, _COST_DIGITS)
        )
        return format_message(
            "the least cost, when a review costs {review_cost} and a miss {miss_cost}",
            review_cost=review_cost,
            miss_cost=miss_cost,
        )


# Not a ``type`` statement, so that isinstance accepts it.
ThresholdObjective = BestF1 | RecallTarget | SpecificityTarget | PrecisionTarget | AlertBudget | MinimumCost


def select_threshold(curve: ThresholdCurve, objective: ThresholdObjective) -> ThresholdSelection:
    """Return the threshold that best meets ``objective``. Among equally good ones, the highest is chosen.

    Raises ``InputError`` if ``curve`` has no rows, or no positives and ``objective`` needs labels.
    """
    if not len(curve.scores):
        raise InputError("There are no rows to select a threshold on. Supply scored rows.")
    if not curve.true_positives[-1] and not isinstance(objective, AlertBudget):
        raise InputError(
            f"None of the {format_count(round(curve.alerts[-1]))} rows is positive, so no threshold gives "
            f"{objective}. Supply rows with positives, or set an alert budget."
        )
    step, warning = objective.select_step(curve)
    threshold = curve.get_threshold(step)
    return ThresholdSelection(threshold, curve.get_counts(threshold), warning)


def _check_fraction(description: str, fraction: float) -> None:
    if not 0 < fraction <= 1:
        raise InputError(f"{description} must be above 0 and at most 1 (0.8 means 80%), not {fraction}.")


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator > 0 else math.nan
