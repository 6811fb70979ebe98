"""A tree's rules as data, and as text, Markdown, CSV and a frame. ``extract_rules`` computes them."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import isnan, nan
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, overload

from glasstree.formatting import (
    escape_control_characters,
    escape_markdown,
    format_number,
    format_percent,
    format_plural,
    format_weight,
)
from glasstree.inspection.condition_formatter import ConditionFormatter
from glasstree.inspection.node_figures import NodeFigures, format_lift
from glasstree.inspection.path_conditions import Clause
from glasstree.table.fork_safety import check_polars_usable
from glasstree.table.schema import Level
from glasstree.translation import get_language, mark_message, translate, use_language

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, slots=True)
class HeldOutStatistics:
    """Statistics of the rows of ``X`` that satisfy one rule. An undefined statistic is NaN.

    Attributes
    ----------
    rows : float
        The number of rows. A row that reaches several leaves counts in each by its fraction there.
    counts : tuple of float
        The rows of each class. A label that the model lacks counts only in ``rows``.
    confidence : float
        The fraction of the rows that have the predicted class.
    mean, rmse : float
        In regression, the mean of the target and the root mean squared error of the prediction.
    """

    rows: float
    counts: tuple[float, ...] = ()
    confidence: float = nan
    mean: float = nan
    rmse: float = nan


@dataclass(frozen=True, slots=True)
class Rule:
    """The path to one leaf, and that leaf's prediction. An undefined statistic is NaN.

    Attributes
    ----------
    number : int
        The rule number, from 1, in left-to-right order of the leaves.
    leaf : int
        The node index of the leaf. For a merged rule, ``number`` and ``leaf`` are those of its first leaf.
    condition : str
        ``clauses``, formatted as a conjunction.
    rows, support : float
        The real training rows, and their fraction of the total.
    probability : float
        The model's probability of ``prediction``. Smoothing and weights make it differ from ``confidence``.
    confidence : float
        The fraction of ``rows`` that have the predicted class.
    spread : float
        In regression, the standard deviation of the target in the leaf.
    held_out : HeldOutStatistics or None
        None unless ``extract_rules`` was given ``X``.
    weight, weighted_support, weighted_confidence : float
        ``rows``, ``support`` and ``confidence`` with each training row counted by its weight.
    positive_rate, lift : float
        With two classes, the fraction of ``rows`` that have the positive class, and its ratio to that of all
        training rows.
    merged_numbers : tuple of int
        The rule numbers of all the leaves that this rule covers.
    """

    number: int
    leaf: int
    condition: str
    clauses: tuple[Clause, ...]
    prediction: Level
    rows: float
    support: float
    probability: float
    confidence: float
    spread: float
    held_out: HeldOutStatistics | None
    weight: float
    weighted_support: float
    weighted_confidence: float
    positive_rate: float
    lift: float
    merged_numbers: tuple[int, ...]


class _OutputColumn(NamedTuple):
    """A column of ``Rules.to_frame``, and so of the CSV and Markdown forms."""

    name: str  # Part of the public output format: it must not follow a renamed attribute.
    heading: str  # In Markdown.
    get_value: Callable[[Rule], object]
    format_float: Callable[[float], str] = format_number
    is_left_aligned: bool = False


_COMMON_COLUMNS = (
    _OutputColumn("rule", mark_message("rule"), attrgetter("number")),
    _OutputColumn("condition", mark_message("condition"), attrgetter("condition"), is_left_aligned=True),
    _OutputColumn("prediction", mark_message("prediction"), attrgetter("prediction"), is_left_aligned=True),
    _OutputColumn("rows", mark_message("rows"), attrgetter("rows"), format_weight),
    _OutputColumn("support", mark_message("support"), attrgetter("support"), format_percent),
)
_CLASSIFICATION_COLUMNS = (
    *_COMMON_COLUMNS,
    _OutputColumn("confidence", mark_message("confidence"), attrgetter("confidence"), format_percent),
    _OutputColumn("probability", mark_message("probability"), attrgetter("probability"), format_percent),
)
_REGRESSION_COLUMNS = (
    *_COMMON_COLUMNS,
    _OutputColumn("spread", mark_message("spread"), attrgetter("spread")),
)
_EVENT_RATE_COLUMNS = (
    _OutputColumn(
        "positive_rate", mark_message("positive rate"), attrgetter("positive_rate"), format_percent
    ),
    _OutputColumn("lift", mark_message("lift"), attrgetter("lift"), format_lift),
)
_WEIGHT_COLUMNS = (
    _OutputColumn("weight", mark_message("weight"), attrgetter("weight"), format_weight),
    _OutputColumn(
        "weighted_support", mark_message("weighted support"), attrgetter("weighted_support"), format_percent
    ),
)
_WEIGHTED_CONFIDENCE_COLUMN = _OutputColumn(
    "weighted_confidence",
    mark_message("weighted confidence"),
    attrgetter("weighted_confidence"),
    format_percent,
)
_MERGED_RULES_COLUMN = _OutputColumn(
    "merged_rules",
    mark_message("merged rules"),
    lambda rule: _format_numbers(rule.merged_numbers),
    is_left_aligned=True,
)
_HELD_OUT_ROWS_COLUMN = _OutputColumn(
    "held_out_rows", mark_message("evaluated rows"), attrgetter("held_out.rows"), format_weight
)
_HELD_OUT_CLASSIFICATION_COLUMNS = (
    _HELD_OUT_ROWS_COLUMN,
    _OutputColumn(
        "held_out_confidence",
        mark_message("evaluated confidence"),
        attrgetter("held_out.confidence"),
        format_percent,
    ),
)
_HELD_OUT_REGRESSION_COLUMNS = (
    _HELD_OUT_ROWS_COLUMN,
    _OutputColumn("held_out_mean", mark_message("evaluated mean"), attrgetter("held_out.mean")),
    _OutputColumn("held_out_rmse", mark_message("evaluated rmse"), attrgetter("held_out.rmse")),
)


class Rules(Sequence[Rule]):
    """A tree's rules, in left-to-right order of its leaves. ``str`` gives one line per rule.

    ``footnotes`` lists what applies to every rule, such as the decision threshold.
    """

    def __init__(
        self, figures: NodeFigures, rules: list[Rule], footnotes: list[str], is_merged: bool
    ) -> None:
        self._figures = figures
        self._model = figures.model
        self._rules = rules
        self._is_merged = is_merged
        self._language = get_language()
        self.footnotes = footnotes

    def __len__(self) -> int:
        return len(self._rules)

    @overload
    def __getitem__(self, index: int) -> Rule: ...
    @overload
    def __getitem__(self, index: slice) -> Rules: ...
    def __getitem__(self, index: int | slice) -> Rule | Rules:
        if isinstance(index, slice):
            with use_language(self._language):
                return Rules(self._figures, self._rules[index], self.footnotes, self._is_merged)
        return self._rules[index]

    def __repr__(self) -> str:
        with use_language(self._language):
            return self._format_text()

    def _format_text(self) -> str:
        target = escape_control_characters(self._model.target)
        lines = []
        for rule in self._rules:
            numbers = _format_numbers(rule.merged_numbers)
            if self._model.is_regression:
                prediction = format_number(float(rule.prediction))
            else:
                prediction = escape_control_characters(rule.prediction)
            statistics = ", ".join(self._format_statistics(rule))
            if rule.held_out:  # Nothing says that these rows were not used in training.
                statistics += translate("; evaluated: {held_out}", held_out=_format_held_out(rule.held_out))
            if rule.clauses:
                lines.append(
                    translate(
                        "{numbers}. if {condition} then {target} = {prediction} ({statistics})",
                        numbers=numbers,
                        condition=rule.condition,
                        target=target,
                        prediction=prediction,
                        statistics=statistics,
                    )
                )
            else:
                lines.append(
                    translate(
                        "{numbers}. always {target} = {prediction} ({statistics})",
                        numbers=numbers,
                        target=target,
                        prediction=prediction,
                        statistics=statistics,
                    )
                )
        return "\n".join([*lines, *self.footnotes])

    def to_frame(self) -> pl.DataFrame:
        """Return a Polars frame with one row per rule. An undefined statistic is null.

        A frame has no footnotes, so its last column, ``full_condition``, has every route and category.
        """
        import polars as pl

        values = {column.name: list(map(column.get_value, self._rules)) for column in self._select_columns()}
        formatter = ConditionFormatter(self._model, full_conditions=True)
        with use_language(self._language):
            values["full_condition"] = [formatter.format_rule(rule.clauses) for rule in self._rules]
        check_polars_usable()
        return pl.DataFrame(values, strict=False).fill_nan(None)

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write the frame to ``path`` as CSV with formulas escaped. Without ``path``, return the text."""
        from glasstree.views.spreadsheet import encode_csv, write_csv

        if path is None:
            return encode_csv(self.to_frame()).decode("utf-8-sig")
        write_csv(self.to_frame(), path)
        return None

    def to_markdown(self) -> str:
        """Return the rules as a Markdown table, followed by the footnotes."""
        columns = self._select_columns()
        with use_language(self._language):
            header = [translate(column.heading) for column in columns]
        alignments = [":--" if column.is_left_aligned else "--:" for column in columns]
        body = [[_format_markdown_cell(column, rule) for column in columns] for rule in self._rules]
        table = "".join(f"| {' | '.join(row)} |\n" for row in [header, alignments, *body])
        return table + "".join(f"\n{escape_markdown(footnote)}\n" for footnote in self.footnotes)

    _repr_markdown_ = to_markdown

    def _select_columns(self) -> list[_OutputColumn]:
        is_regression = self._model.is_regression
        columns = list(_REGRESSION_COLUMNS if is_regression else _CLASSIFICATION_COLUMNS)
        if any(rule.held_out for rule in self._rules):
            columns += _HELD_OUT_REGRESSION_COLUMNS if is_regression else _HELD_OUT_CLASSIFICATION_COLUMNS
        if self._figures.shows_event_rate:
            columns += _EVENT_RATE_COLUMNS
        if self._model.tree.is_weighted:
            columns += _WEIGHT_COLUMNS if is_regression else (*_WEIGHT_COLUMNS, _WEIGHTED_CONFIDENCE_COLUMN)
        if self._is_merged:
            columns.append(_MERGED_RULES_COLUMN)
        return columns

    def _format_statistics(self, rule: Rule) -> Iterator[str]:
        is_weighted = self._model.tree.is_weighted
        yield format_plural(rule.rows, "row") if rule.rows else translate("no rows")
        yield translate("support {support}", support=format_percent(rule.support))
        if not isnan(rule.confidence):
            yield translate("confidence {confidence}", confidence=format_percent(rule.confidence))
        if self._figures.shows_event_rate and not isnan(rule.positive_rate):
            yield translate(
                "{event_name} rate {positive_rate}",
                event_name=self._figures.event_name,
                positive_rate=format_percent(rule.positive_rate),
            )
            yield translate("lift {lift}", lift=format_lift(rule.lift))
        if is_weighted:
            yield translate("weight {weight}", weight=format_weight(rule.weight))
        if self._model.is_regression:
            std = format_number(rule.spread, 3)
            yield translate("weighted std {std}", std=std) if is_weighted else translate("std {std}", std=std)
        elif is_weighted:
            yield translate(
                "weighted probability {probability}", probability=format_percent(rule.probability)
            )
        elif format_percent(rule.probability) != format_percent(rule.confidence):
            yield translate("probability {probability}", probability=format_percent(rule.probability))


def _format_numbers(numbers: Sequence[int]) -> str:
    """Format ascending rule numbers, with each run as a range: ``1, 3-5``."""
    if len(numbers) == 1:
        return str(numbers[0])
    runs = [[numbers[0], numbers[0]]]
    for number in numbers[1:]:
        if number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def _format_held_out(statistics: HeldOutStatistics) -> str:
    text = format_plural(statistics.rows, "row")
    if not isnan(statistics.confidence):
        return translate(
            "{text}, confidence {confidence}", text=text, confidence=format_percent(statistics.confidence)
        )
    if not isnan(statistics.rmse):
        return translate(
            "{text}, mean {mean}, RMSE {rmse}",
            text=text,
            mean=format_number(statistics.mean),
            rmse=format_number(statistics.rmse, 3),
        )
    return text


def _format_markdown_cell(column: _OutputColumn, rule: Rule) -> str:
    value = column.get_value(rule)
    if isinstance(value, float):
        return "" if isnan(value) else column.format_float(value)
    return escape_markdown(escape_control_characters(value))
