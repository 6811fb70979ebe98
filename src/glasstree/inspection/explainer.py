"""Explain one prediction: the rules that fired, each feature's contribution, and a counterfactual."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from math import isnan
from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray, IntArray
from glasstree.inspection.contributions import (
    MIN_REASON_SUPPORT,
    NO_STEP,
    ContributionBatch,
    ContributionCalculator,
)
from glasstree.inspection.counterfactuals import CounterfactualSearch, DesiredOutcome
from glasstree.inspection.display_names import ClassNames, apply_display_names, find_class_index
from glasstree.inspection.encoding import as_record, decode_value, read_unknown_level
from glasstree.inspection.explanation import Contribution, Counterfactual, Explanation, FiredRule
from glasstree.inspection.explanation_formatter import ExplanationFormatter, FallbackCause
from glasstree.inspection.node_figures import NodeFigures
from glasstree.kernels.prediction import MULTIPLE_LEAVES, find_applied_conditions, find_leaf
from glasstree.model.decision import ThresholdRule
from glasstree.model.model import ModelLike, get_model
from glasstree.table.adapters import Record, RecordLike
from glasstree.table.schema import Level
from glasstree.table.table import Table
from glasstree.translation import apply_language_argument, get_language, use_language

MAX_CACHED_PATHS = 20_000
# Row fractions that are equal to this many decimals are tied, and keep the left-to-right order of leaves.
_FRACTION_DECIMALS = 12


# Rows that take the same path may have different categories, so a path stores steps and not only text.
class _Step(NamedTuple):
    feature: int
    amount: float
    child: int
    condition_index: int
    text: str  # Empty for a categorical feature.
    contribution_by_code: dict[float, Contribution]  # A cache, for the levels of a categorical feature.


class _Fallback(NamedTuple):
    feature: int
    text_by_cause: tuple[str, ...]


class _PathSummary(NamedTuple):
    """The parts of an ``Explanation`` that depend only on the path, not on the record's values."""

    prediction: Level
    probabilities: dict[Level, float]
    explained_class: Level | None
    reason_class: Level | None
    score: float
    baseline: float
    rules: tuple[FiredRule, ...]
    steps: list[_Step]  # One per contributing feature, by descending support.
    reason_count: int  # How many of ``steps`` have positive support.
    fallbacks: list[_Fallback]
    training_rows: float | None
    observed_rate: float | None


class Explainer:
    """A model prepared for explaining many records, one at a time. It is thread-safe.

    Parameters
    ----------
    model : Model or fitted estimator
    feature_names : sequence of str, optional
        Display names of the input columns, in order. Records still use the model's own names.
    class_names : sequence or mapping, optional
        Display names of the sorted classes, or a mapping from label to name.
    reasons_for : label, optional
        The class to explain in every record, such as the adverse outcome. By default it is the decision.
    full_conditions : bool
        Print every route of missing and unseen values, and every category, in the rules.
    language : {"en", "zh"}, optional
        The language of the text. English by default.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        feature_names: Sequence[str] | None = None,
        class_names: ClassNames | None = None,
        reasons_for: Level | None = None,
        full_conditions: bool = False,
        language: str | None = None,
    ) -> None:
        with use_language(language):
            self.language = get_language()  # It is fixed, because texts are cached.
        self.model = get_model(model)
        self.display_model = apply_display_names(self.model, feature_names, class_names)
        self.formatter = ExplanationFormatter(self.display_model, full_conditions=full_conditions)
        reason_class_index = None
        if reasons_for is not None:
            reason_class_index = find_class_index(self.model, self.display_model, reasons_for, "reasons_for")
        self.calculator = ContributionCalculator(self.model, reason_class_index)
        self._figures = NodeFigures(self.model)
        decision = self.display_model.decision
        self._threshold_rule = decision if isinstance(decision, ThresholdRule) else None
        schema = self.model.schema
        self._input_name_by_feature = [schema.inputs[feature.input_index].name for feature in schema.features]
        # Keyed by a leaf and the condition index that was applied at each of its ancestors.
        self._path_summaries: dict[tuple[int, bytes], _PathSummary] = {}
        self._get_ancestors = lru_cache(MAX_CACHED_PATHS)(self._find_ancestors)

    def explain(self, record: RecordLike) -> Explanation:
        """Return the rules, contributions and fallbacks of ``record``. The result's ``change`` is None."""
        if get_language() != self.language:  # Checking is faster than entering the context for every record.
            with use_language(self.language):
                return self.explain(record)
        record = as_record(record, self.model.schema)
        row = self.model.encode_record(record)
        path = self._get_path_summary(row)
        columns = self.display_model.schema.feature_columns
        contributions = []
        for feature, amount, child, condition_index, text, contribution_by_code in path.steps:
            encoded_value = row.item(feature)
            contribution = contribution_by_code.get(encoded_value)
            if contribution is None:
                column = columns[feature]
                value = decode_value(encoded_value, column)
                if column.is_categorical:
                    level = self._read_unknown_level(record, feature) if value is None else value
                    text = self.formatter.format_step(child, condition_index, level)
                    contribution = Contribution(column.name, level, text, amount)
                    if value is not None:
                        contribution_by_code[encoded_value] = contribution
                else:
                    contribution = Contribution(column.name, value, text, amount)
            contributions.append(contribution)
        distinct_fallbacks = dict.fromkeys(
            text_by_cause[self._find_fallback_cause(record, row, feature)]
            for feature, text_by_cause in path.fallbacks
        )
        return Explanation(
            target=self.model.target,
            prediction=path.prediction,
            probabilities=dict(path.probabilities),
            toward=path.explained_class,
            score=path.score,
            baseline=path.baseline,
            rules=path.rules,
            contributions=tuple(contributions),
            fallbacks=tuple(distinct_fallbacks),
            reasons=tuple(contributions[: path.reason_count]),
            reasons_for=path.reason_class,
            threshold_rule=self._threshold_rule,
            training_rows=path.training_rows,
            observed_rate=path.observed_rate,
            is_weighted=self.model.tree.is_weighted,
            language=self.language,
        )

    def smallest_change(
        self, record: RecordLike, *, fixed: Collection[str] = (), to: DesiredOutcome | None = None
    ) -> Counterfactual | None:
        """Return the counterfactual that edits the fewest features and, among those, is nearest.

        The result is None if the search finds no counterfactual.

        Parameters
        ----------
        record : dict, pandas Series, one-row frame, or sequence of the inputs in order
        fixed : collection of str
            The names of immutable columns, which keep their values.
        to : label or (low, high), optional
            The desired class or, in regression, the desired range, bounds included. By default any
            different prediction qualifies.
        """
        with use_language(self.language):
            change = self._counterfactual_search.find_counterfactual(
                as_record(record, self.model.schema), immutable_names=fixed, desired_outcome=to
            )
        return None if change is None else change._replace(language=self.language)

    @cached_property
    def _counterfactual_search(self) -> CounterfactualSearch:
        return CounterfactualSearch(self.model, self.display_model, self.formatter.clauses_by_node)

    def _read_unknown_level(self, record: Record, feature: int) -> Level | None:
        column = self.model.schema.feature_columns[feature]
        return read_unknown_level(record[self._input_name_by_feature[feature]], column)

    def _find_fallback_cause(self, record: Record, row: FloatArray, feature: int) -> FallbackCause:
        if not isnan(row.item(feature)):
            return FallbackCause.UNLISTED_LEVEL
        is_missing = self._read_unknown_level(record, feature) is None
        return FallbackCause.MISSING if is_missing else FallbackCause.UNKNOWN_LEVEL

    def _get_path_summary(self, row: FloatArray) -> _PathSummary:
        """Return the summary for an encoded row, from the cache if the row reaches a single leaf."""
        kernel_arrays = self.model.predictor.kernel_arrays
        leaf = find_leaf(*kernel_arrays, row)
        if leaf == MULTIPLE_LEAVES:
            return self._summarize_path(row)
        ancestors, row_indices = self._get_ancestors(leaf)
        condition_indices = np.empty(len(ancestors), np.int64)
        find_applied_conditions(*kernel_arrays, row[None], row_indices, ancestors, condition_indices)
        key = (leaf, condition_indices.tobytes())
        summary = self._path_summaries.get(key)
        if summary is None:
            if len(self._path_summaries) >= MAX_CACHED_PATHS:
                self._path_summaries.clear()
            summary = self._summarize_path(row)
            self._path_summaries[key] = summary
        return summary

    def _find_ancestors(self, node: int) -> tuple[IntArray, IntArray]:
        """Return the ancestors of ``node``, and a row index of 0 for each, as the kernel takes them."""
        ancestors = []
        while node != 0:
            node = self.model.tree.parent.item(node)
            ancestors.append(node)
        return np.array(ancestors, np.int64), np.zeros(len(ancestors), np.int64)

    def _summarize_path(self, row: FloatArray) -> _PathSummary:
        model = self.display_model
        batch = self.calculator.compute_contributions(row[None])
        values = batch.values[0].tolist()
        explained_index = batch.explained_classes.item()
        predicted_index = batch.predicted_classes.item()
        reason_index = predicted_index if self.calculator.reason_class_index is None else explained_index
        rules = self._find_fired_rules(row)
        training_rows = observed_rate = None
        if len(rules) == 1:
            training_rows = self._figures.row_counts.item(rules[0].leaf)
            if training_rows and not (model.is_regression or self._figures.are_rates_weighted):
                observed_rate = self._figures.class_rates.item(rules[0].leaf, explained_index)
        return _PathSummary(
            prediction=values[0] if model.is_regression else model.classes[predicted_index],
            probabilities={} if model.is_regression else dict(zip(model.classes, values, strict=True)),
            explained_class=None if model.is_regression else model.classes[explained_index],
            reason_class=None if model.is_regression else model.classes[reason_index],
            score=values[explained_index],
            baseline=model.tree.value.item(0, explained_index),
            rules=rules,
            steps=self._build_steps(batch),
            reason_count=int((self.calculator.compute_support(batch) > MIN_REASON_SUPPORT).sum()),
            fallbacks=self._build_fallbacks(batch),
            training_rows=training_rows,
            observed_rate=observed_rate,
        )

    def _find_fired_rules(self, row: FloatArray) -> tuple[FiredRule, ...]:
        table = Table(self.model.schema, 1, row[:, None])
        membership = self.model.predictor.compute_leaf_membership(table, n_jobs=1)
        rules = [
            FiredRule(self.formatter.rule_numbers[leaf], leaf, fraction, self.formatter.format_rule(leaf))
            for leaf, fraction in zip(membership.leaf.tolist(), membership.fraction.tolist(), strict=True)
        ]
        rules.sort(key=lambda rule: -round(rule.share, _FRACTION_DECIMALS))
        return tuple(rules)

    def _build_steps(self, batch: ContributionBatch) -> list[_Step]:
        calculator = self.calculator
        contributing_count = int((batch.step_ids != NO_STEP).sum())
        steps = []
        for used_index in calculator.rank_features(batch, contributing_count)[0].tolist():
            child, condition_index = calculator.decode_step(batch.step_ids.item(0, used_index))
            feature = calculator.used_features.item(used_index)
            is_categorical = self.model.schema.feature_columns[feature].is_categorical
            text = "" if is_categorical else self.formatter.format_step(child, condition_index)
            steps.append(
                _Step(feature, batch.contributions.item(0, used_index), child, condition_index, text, {})
            )
        return steps

    def _build_fallbacks(self, batch: ContributionBatch) -> list[_Fallback]:
        """Return the distinct fallbacks of a one-row batch, in node order."""
        fallbacks = batch.fallbacks
        pairs = set(zip(fallbacks.node.tolist(), fallbacks.condition_index.tolist(), strict=True))
        distinct_fallbacks = dict.fromkeys(
            _Fallback(
                self.model.tree.feature.item(node),
                tuple(
                    self.formatter.format_fallback(node, condition_index, cause) for cause in FallbackCause
                ),
            )
            for node, condition_index in sorted(pairs)
        )
        return list(distinct_fallbacks)


@apply_language_argument
def explain(
    model: ModelLike,
    record: RecordLike,
    *,
    fixed: Collection[str] = (),
    to: DesiredOutcome | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: ClassNames | None = None,
    reasons_for: Level | None = None,
    full_conditions: bool = False,
    language: str | None = None,
) -> Explanation:
    """Return the rules that fired, each feature's contribution, any fallbacks, and a counterfactual.

    This prepares the model at each call. To explain many records, create one ``Explainer`` instead.

    Parameters
    ----------
    model : Model or fitted estimator
    record : dict, pandas Series, one-row frame, or sequence of the inputs in order
    fixed, to
        Constraints on the counterfactual, as in ``Explainer.smallest_change``.
    feature_names, class_names, reasons_for, full_conditions
        As in ``Explainer``.
    language : {"en", "zh"}, optional
        The language of the text. English by default.
    """
    explainer = Explainer(
        model,
        feature_names=feature_names,
        class_names=class_names,
        reasons_for=reasons_for,
        full_conditions=full_conditions,
    )
    explanation = explainer.explain(record)
    return replace(explanation, change=explainer.smallest_change(record, fixed=fixed, to=to))
