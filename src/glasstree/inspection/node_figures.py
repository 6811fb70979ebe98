"""The figures that views print for each node: real rows, weights, observed rates and probabilities."""

from functools import cached_property
from math import isnan, nan

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.errors import InputError
from glasstree.formatting import (
    escape_control_characters,
    format_number,
    format_percent,
    format_plural,
    format_weight,
)
from glasstree.model.model import Model
from glasstree.table.schema import parse_scalar
from glasstree.translation import translate

# Views show event rates by default if one of two classes has less than this fraction of the training rows.
RARE_CLASS_FRACTION = 0.2


class NodeFigures:
    """Each node's training figures, as arrays by node and as text. An undefined rate is NaN.

    The *event* is the model's positive class.

    Parameters
    ----------
    model : Model
    event_rate : bool or None
        Whether the view shows the event rate and lift, which requires two classes. None shows them if one
        class is rare.

    Attributes
    ----------
    shows_event_rate : bool
    row_counts : float64[nodes]
        Real training rows. A fractionally routed row counts as its fraction.
    weights : float64[nodes] or None
        None unless the rows were weighted.
    are_rates_weighted : bool
        True only for a weighted model whose file lacks the real class counts.
    """

    def __init__(self, model: Model, event_rate: bool | None = None) -> None:
        tree = model.tree
        self.model = model
        self.row_counts = tree.observed_row_counts
        self.weights = tree.weight if tree.is_weighted else None
        class_counts = tree.observed_class_counts
        self.are_rates_weighted = class_counts is None and not model.is_regression
        self._class_counts = tree.class_weights if class_counts is None else class_counts
        has_two_classes = len(model.classes) == 2
        if event_rate and not has_two_classes:
            raise InputError(
                translate(
                    "Event rates require two classes, but the model of {target!r} has {count}. Omit the "
                    "option.",
                    target=model.target,
                    count=len(model.classes),
                )
            )
        if event_rate is None:
            event_rate = has_two_classes and self.class_rates[0].min() < RARE_CLASS_FRACTION
        self.shows_event_rate = bool(event_rate)

    @cached_property
    def class_rates(self) -> FloatArray:
        """[nodes, classes]: each class's fraction of the node's rows."""
        totals = self._class_counts.sum(axis=1, keepdims=True)
        rates: FloatArray = self._class_counts / np.where(totals > 0, totals, nan)
        return rates

    @cached_property
    def observed_rates(self) -> FloatArray:
        """The fraction of each node's rows that have its predicted class."""
        return self.class_rates[np.arange(self.model.tree.node_count), self.model.node_class_indices]

    @cached_property
    def probabilities(self) -> FloatArray:
        """The model's probability of each node's predicted class, after any smoothing and weighting."""
        return self.model.tree.value[np.arange(self.model.tree.node_count), self.model.node_class_indices]

    @cached_property
    def event_rates(self) -> FloatArray:
        """The fraction of each node's rows that have the positive class."""
        return self.class_rates[:, self._positive_index]

    @cached_property
    def event_probabilities(self) -> FloatArray:
        """The model's probability of the positive class in each node."""
        return self.model.tree.value[:, self._positive_index]

    @cached_property
    def lifts(self) -> FloatArray:
        """Each node's event rate divided by the root's."""
        return self.event_rates / (self.event_rates.item(0) or nan)

    @cached_property
    def event_name(self) -> str:
        """The positive class, as ``bad`` or, if the label alone would read as a figure, ``default=1``."""
        label = self.model.classes[self._positive_index]
        is_word = isinstance(label, str) and isinstance(parse_scalar(label), str)
        name = label if is_word else translate("{target}={label}", target=self.model.target, label=label)
        return escape_control_characters(name)

    def format_size(self, node: int) -> list[str]:
        """Return ``["100 rows"]`` or, if the rows were weighted, ``["100 rows", "weight 135.9"]``."""
        row_count = self.row_counts.item(node)
        if not row_count:
            return [translate("no rows")]
        rows = format_plural(row_count, "row")
        return (
            [rows]
            if self.weights is None
            else [rows, translate("weight {weight}", weight=format_weight(self.weights.item(node)))]
        )

    def format_rates(self, node: int) -> list[str]:
        """Return the node's labeled rates, in the view that ``shows_event_rate`` selects. None in regression.

        Examples are ``["80%"]``, ``["probability 74%", "observed 80%"]`` and ``["bad rate 12%", "lift
        2.4"]``.
        """
        if self.model.is_regression:
            return []
        if self.shows_event_rate:
            return self._format_event_rates(node)
        probability = format_percent(self.probabilities.item(node))
        rate = self.observed_rates.item(node)
        is_known = not (isnan(rate) or self.are_rates_weighted)
        observed = [translate("observed {rate}", rate=format_percent(rate))] if is_known else []
        if self.weights is not None:
            return [translate("weighted probability {probability}", probability=probability), *observed]
        if is_known and format_percent(rate) != probability:
            return [translate("probability {probability}", probability=probability), *observed]
        return [probability]

    def build_footnotes(self) -> list[str]:
        """Return the definition of the event rate and lift, if the view shows them."""
        if not self.shows_event_rate:
            return []
        name, overall_rate = self.event_name, format_percent(self.event_rates.item(0))
        if self.are_rates_weighted:
            return [
                translate(
                    "Lift is the weighted {name} rate divided by that of all training rows, {overall_rate}.",
                    name=name,
                    overall_rate=overall_rate,
                )
            ]
        return [
            translate(
                "Lift is the {name} rate divided by that of all training rows, {overall_rate}.",
                name=name,
                overall_rate=overall_rate,
            )
        ]

    @property
    def _positive_index(self) -> int:
        assert self.model.positive_index is not None  # It is always set with two classes.
        return self.model.positive_index

    def _format_event_rates(self, node: int) -> list[str]:
        name = self.event_name
        rate = format_percent(self.event_rates.item(node))
        probability = format_percent(self.event_probabilities.item(node))
        texts = []
        if not isnan(self.event_rates.item(node)):
            texts.append(
                translate("weighted {name} rate {rate}", name=name, rate=rate)
                if self.are_rates_weighted
                else translate("{name} rate {rate}", name=name, rate=rate)
            )
            texts.append(translate("lift {lift}", lift=format_lift(self.lifts.item(node))))
        if probability != rate:
            is_weighted = self.weights is not None
            texts.append(
                translate("weighted {name} probability {probability}", name=name, probability=probability)
                if is_weighted
                else translate("{name} probability {probability}", name=name, probability=probability)
            )
        return texts


def format_lift(lift: float) -> str:
    """Format a lift to two significant digits, or as an integer: ``0.18``, ``2.4``, ``312``."""
    return format_number(lift, 2)
