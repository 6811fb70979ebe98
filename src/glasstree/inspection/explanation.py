"""The explanation of one prediction, as plain data.

``to_dict`` spells out every key, because the keys are a public format: ``glasstree explain --json``
prints them, and the scoring service stores and returns them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from glasstree.formatting import (
    escape_control_characters,
    format_metric,
    format_number,
    format_percent,
    format_plural,
    format_score_threshold,
)
from glasstree.inspection.descriptions import format_prediction
from glasstree.model.conditions import format_level
from glasstree.model.decision import ThresholdRule
from glasstree.table.adapters import Record
from glasstree.table.schema import Level
from glasstree.translation import ENGLISH, translate, translate_in_context, use_language

MAX_PRINTED_RULES = 10


class FiredRule(NamedTuple):
    """The rule of a leaf that the record reaches."""

    number: int  # The rule number, as in ``extract_rules``.
    leaf: int  # The node index.
    share: float  # The fraction of the record that reaches this leaf.
    condition: str

    def to_dict(self) -> dict[str, Any]:
        return {"number": self.number, "leaf": self.leaf, "share": self.share, "condition": self.condition}


class Contribution(NamedTuple):
    """What one feature adds to the score."""

    column: str  # The feature's name.
    value: Level | None  # The record's value, JSON-compatible; None if it is missing.
    condition: str
    amount: float

    def to_dict(self) -> dict[str, Any]:
        return {
            "column": self.column,
            "value": self.value,
            "condition": self.condition,
            "amount": self.amount,
        }


class FeatureEdit(NamedTuple):
    """The change of one feature in a counterfactual."""

    column: str  # The feature's name.
    old: Level | None  # None if the value was missing.
    new: Level | None  # The nearest value that gives the prediction. None for any unlisted category.
    text: str

    def to_dict(self) -> dict[str, Any]:
        return {"column": self.column, "old": self.old, "new": self.new, "text": self.text}


class Counterfactual(NamedTuple):
    """``edits`` that together change the prediction to ``prediction``. ``record`` has them applied."""

    edits: tuple[FeatureEdit, ...]
    prediction: Level
    record: Record
    language: str = ENGLISH

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-compatible values. ``record`` is omitted, because it can hold values of any type."""
        return {
            "edits": [edit.to_dict() for edit in self.edits],
            "prediction": self.prediction,
            "text": str(self),
        }

    def __str__(self) -> str:
        with use_language(self.language):
            edits_text = translate_in_context("actions", " and ").join(
                edit.text for edit in self.edits
            ) or translate("no change")
            return translate(
                "{edits_text} gives {prediction}",
                edits_text=edits_text,
                prediction=format_prediction(self.prediction),
            )


@dataclass(frozen=True, slots=True, repr=False)
class Explanation:
    """Why a model gave its prediction for one record.

    Attributes
    ----------
    target : str
        The name of the target column.
    prediction : label or float
    probabilities : dict
        The probability of each class. Empty in regression.
    toward : label or None
        The explained class: the one that was asked for, or the positive class if the model has a decision
        threshold, or else the predicted class. None in regression.
    score : float
        The probability of ``toward`` or, in regression, the prediction. It equals ``baseline`` plus the
        amounts of ``contributions``.
    baseline : float
        The same quantity at the root, over all training rows.
    rules : tuple of FiredRule
        The rule of each leaf that the record reaches, largest fraction first.
    contributions : tuple of Contribution
        The strongest support for ``reasons_for`` comes first.
    fallbacks : tuple of str
        How each missing value or unseen category on the path was routed.
    change : Counterfactual or None
        The smallest change that alters the prediction. None if there is none, or if none was searched for.
    reasons : tuple of Contribution
        Only those ``contributions`` that moved the record toward ``reasons_for``, strongest first.
    reasons_for : label or None
        The class that was asked for, or else the predicted class. None in regression.
    threshold_rule : ThresholdRule or None
        The model's decision threshold.
    training_rows, observed_rate : float or None
        The real training rows in the record's leaf, and the fraction of them that have the class ``toward``.
        None if the record reaches several leaves, or if the figure is undefined.
    is_weighted : bool
        Whether the probabilities and contributions come from weighted training rows.
    language : str
        The language of every text.
    """

    target: str
    prediction: Level
    probabilities: dict[Level, float]
    toward: Level | None
    score: float
    baseline: float
    rules: tuple[FiredRule, ...]
    contributions: tuple[Contribution, ...]
    fallbacks: tuple[str, ...]
    change: Counterfactual | None = None
    reasons: tuple[Contribution, ...] = ()
    reasons_for: Level | None = None
    threshold_rule: ThresholdRule | None = None
    training_rows: float | None = None
    observed_rate: float | None = None
    is_weighted: bool = False
    language: str = ENGLISH

    def to_dict(self) -> dict[str, Any]:
        """Return the explanation as JSON-compatible values."""
        return {
            "target": self.target,
            "prediction": self.prediction,
            "probabilities": {str(label): probability for label, probability in self.probabilities.items()},
            "toward": self.toward,
            "score": self.score,
            "baseline": self.baseline,
            "rules": [rule.to_dict() for rule in self.rules],
            "contributions": [contribution.to_dict() for contribution in self.contributions],
            "fallbacks": list(self.fallbacks),
            "change": None if self.change is None else self.change.to_dict(),
            "reasons": [reason.condition for reason in self.reasons],
            "reasons_for": self.reasons_for,
            "threshold": self.threshold_rule and self.threshold_rule.threshold,
            "training_rows": self.training_rows,
            "observed_rate": self.observed_rate,
            "is_weighted": self.is_weighted,
        }

    def __repr__(self) -> str:
        with use_language(self.language):
            return self._format_text()

    def _format_text(self) -> str:
        lines = [self._format_headline(), *self._format_rules(), *self._format_observed_rate()]
        lines += [*self._format_contributions(), *self._format_reasons()]
        lines += [translate("Note: {fallback}.", fallback=fallback) for fallback in self.fallbacks]
        if self.change is not None:
            lines.append(translate("Smallest change: {change}.", change=self.change))
        return "\n".join(lines)

    def _format_headline(self) -> str:
        decision = f"{escape_control_characters(self.target)} = {format_prediction(self.prediction)}"
        if not self.probabilities:
            return decision
        if self.threshold_rule is None:
            probability = format_percent(self.probabilities[self.prediction])
            if self.is_weighted:
                return translate(
                    "{decision} (weighted probability {probability})",
                    decision=decision,
                    probability=probability,
                )
            return translate(
                "{decision} (probability {probability})", decision=decision, probability=probability
            )
        positive = self.threshold_rule.positive
        name, probability = escape_control_characters(positive), format_percent(self.probabilities[positive])
        threshold = format_score_threshold(self.threshold_rule.threshold)
        if self.prediction == positive:
            return translate(
                "{decision} (the probability of {name}, {probability}, reaches the threshold {threshold})",
                decision=decision,
                name=name,
                probability=probability,
                threshold=threshold,
            )
        return translate(
            "{decision} (the probability of {name}, {probability}, is below the threshold {threshold})",
            decision=decision,
            name=name,
            probability=probability,
            threshold=threshold,
        )

    def _format_observed_rate(self) -> list[str]:
        """Return a line with the leaf's observed rate, if it differs visibly from the probability."""
        if self.observed_rate is None or format_percent(self.observed_rate) == format_percent(self.score):
            return []
        name, rate = escape_control_characters(self.toward), format_percent(self.observed_rate)
        rows = format_plural(self.training_rows or 0, "training row")
        return [
            translate(
                "Observed rate of {name}: {rate} of the rule's {rows}.", name=name, rate=rate, rows=rows
            )
        ]

    def _format_reasons(self) -> list[str]:
        """Return a line with the reasons, unless the contributions already show them as positive terms."""
        if self.threshold_rule is None and self.reasons_for in (None, self.prediction):
            return []
        name = escape_control_characters(self.reasons_for)
        if not self.reasons:
            return [translate("No feature moved this record toward {name}.", name=name)]
        return [
            translate(
                "Reasons for {name}: {reasons}.",
                name=name,
                reasons="; ".join(reason.condition for reason in self.reasons),
            )
        ]

    def _format_rules(self) -> list[str]:
        lines = []
        for rule in self.rules[:MAX_PRINTED_RULES]:
            fraction_text = f" ({format_percent(rule.share)})" if len(self.rules) > 1 else ""
            lines.append(
                translate(
                    "Rule {number}{fraction_text}: {condition}",
                    number=rule.number,
                    fraction_text=fraction_text,
                    condition=rule.condition,
                )
            )
        omitted_count = len(self.rules) - MAX_PRINTED_RULES
        if omitted_count > 0:
            lines.append(
                translate("and {rules} with smaller fractions", rules=format_plural(omitted_count, "rule"))
            )
        return lines

    def _format_contributions(self) -> list[str]:
        """Return a heading, and then the sum from baseline to score with one aligned term per line."""
        name = escape_control_characters(self.toward)
        if not self.probabilities:
            heading = translate("Weighted prediction:") if self.is_weighted else translate("Prediction:")
        else:
            heading = (
                translate("Weighted probability of {name}:", name=name)
                if self.is_weighted
                else translate("Probability of {name}:", name=name)
            )
        terms = [(self._format_score(self.baseline), translate("all training rows"))]
        for contribution in self.contributions:
            amount_text = self._format_score(contribution.amount)
            if not amount_text.startswith("-"):
                amount_text = f"+{amount_text}"
            description = contribution.condition
            value = contribution.value
            if value is not None and not description.startswith(
                f"{escape_control_characters(contribution.column)} = {format_level(value)}"
            ):
                description += f"  [{escape_control_characters(value)}]"
            terms.append((amount_text, description))
        terms.append((self._format_score(self.score), translate("this record")))
        width = max(len(amount_text) for amount_text, _ in terms)
        return [heading, *(f"  {amount_text:>{width}}  {description}" for amount_text, description in terms)]

    def _format_score(self, value: float) -> str:
        return format_metric(value) if self.probabilities else format_number(value)
