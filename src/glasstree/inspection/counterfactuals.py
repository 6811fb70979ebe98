"""Search for a counterfactual: the smallest change to a record that alters its prediction.

Smallest means the fewest edited features, and then the least total distance. A numeric edit's distance
is relative to the feature's scale in training. A different category, or a value in place of a missing
one, has distance 1, except that an ordered category counts its steps as a fraction of the scale. No edit
makes a value missing, but NaN stands for the levels that the model dropped, which take the same route.

The search first tries every edit of a single feature, and then the path conditions of each leaf with the
desired prediction. The model itself scores every candidate, so a reported counterfactual is always valid.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from math import floor, inf, isfinite, isnan, log10, nan, nextafter
from typing import NamedTuple

import numpy as np

from glasstree.array_types import BoolArray, FloatArray
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.inspection.display_names import find_class_index
from glasstree.inspection.encoding import decode_value
from glasstree.inspection.explanation import Counterfactual
from glasstree.inspection.feature_edits import describe_feature_edit
from glasstree.inspection.path_conditions import (
    CategoricalClause,
    Clause,
    MissingRouting,
    NumericClause,
    iterate_set_bits,
)
from glasstree.model.model import Model
from glasstree.model.tree import concatenate_ranges
from glasstree.table.adapters import Record
from glasstree.table.encoding import (
    compute_hour_of_day,
    convert_to_number,
    encode_value,
)
from glasstree.table.schema import Level
from glasstree.table.table import Table
from glasstree.translation import translate

type DesiredOutcome = Level | Sequence[float]  # A class label or, in regression, (low, high).
type Edits = dict[int, float]  # The new encoded value, by feature index.
type OutcomeCheck = Callable[[FloatArray], BoolArray]  # Which rows of ``predict_values`` are desired.

CANDIDATE_BATCH_SIZE = 256
SOFT_SPLIT_STEP_COUNT = 1000  # The resolution of the search within a soft split's transition.
_PREDICTION_TOLERANCE = 1e-12  # Relative. Regression predictions this close count as the same.
_MAX_ROUNDING_DECIMALS = 300  # NumPy rounds by multiplying with 10**decimals, which must be finite.
_HOURS_PER_DAY = 24
_SECONDS_PER_HOUR = 3600


class _Thresholds(NamedTuple):
    """Every threshold on one feature or, for a categorical feature, every level code that a split lists."""

    values: FloatArray
    soft_widths: FloatArray


class _RequiredEdit(NamedTuple):
    """The edit that one clause requires of a row that does not satisfy it."""

    value: float | None  # None if no permitted value satisfies the clause.
    distance: float


class CounterfactualSearch:
    """Finds counterfactuals for one model.

    Parameters
    ----------
    model : Model
    display_model : Model
        The same model under the names that the results show.
    clauses_by_node : list of dict
        The result of ``build_path_clauses`` for the model.
    """

    def __init__(self, model: Model, display_model: Model, clauses_by_node: list[dict[int, Clause]]) -> None:
        self._model = model
        self._display_model = display_model
        self._clauses_by_node = clauses_by_node
        self._features = model.schema.features
        self._columns = model.schema.feature_columns
        self._get_thresholds = cache(self._collect_thresholds)
        self._get_scale = cache(self._compute_scale)

    def find_counterfactual(
        self, record: Record, immutable_names: Collection[str], desired_outcome: DesiredOutcome | None
    ) -> Counterfactual | None:
        """Return the smallest counterfactual found, or None. It has no edits if ``record`` qualifies."""
        row = self._model.encode_record(record)
        immutable_features = self._resolve_immutable_features(immutable_names)
        values = self._predict_values(row[None])
        is_desired = self._make_outcome_check(values, desired_outcome)
        if is_desired(values)[0]:
            return self._build_counterfactual(record, row, {})
        edits = self._search_single_features(row, immutable_features, is_desired)
        if edits is None:
            edits = self._search_leaves(row, immutable_features, is_desired)
            if edits is None:
                return None
            edits = self._minimize_edits(row, edits, is_desired)
        return self._build_counterfactual(record, row, edits)

    def _resolve_immutable_features(self, immutable_names: Collection[str]) -> set[int]:
        """Return every feature derived from a named input. A model's own or display name identifies it."""
        input_index_by_name: dict[str, int] = {}
        for schema in (self._display_model.schema, self._model.schema):
            input_index_by_name |= {column.name: index for index, column in enumerate(schema.inputs)}
            input_index_by_name |= {feature.name: feature.input_index for feature in schema.features}
        input_indices = set()
        for name in [immutable_names] if isinstance(immutable_names, str) else immutable_names:
            if name not in input_index_by_name:
                raise InputError(
                    translate(
                        "fixed: {error}", error=make_unknown_name_error("column", name, input_index_by_name)
                    )
                )
            input_indices.add(input_index_by_name[name])
        return {index for index, feature in enumerate(self._features) if feature.input_index in input_indices}

    def _make_outcome_check(
        self, current_values: FloatArray, desired_outcome: DesiredOutcome | None
    ) -> OutcomeCheck:
        model = self._model
        if model.is_regression:
            if desired_outcome is None:
                current = current_values[0, 0]
                return lambda values: ~np.isclose(values[:, 0], current, rtol=_PREDICTION_TOLERANCE, atol=0)
            low, high = _parse_range(desired_outcome)
            return lambda values: (low <= values[:, 0]) & (values[:, 0] <= high)
        if desired_outcome is None:
            current_class = model.select_classes(current_values)[0]
            return lambda values: np.not_equal(model.select_classes(values), current_class)
        desired_class = find_class_index(model, self._display_model, desired_outcome, "to")
        return lambda values: np.equal(model.select_classes(values), desired_class)

    def _search_single_features(
        self, row: FloatArray, immutable_features: set[int], is_desired: OutcomeCheck
    ) -> Edits | None:
        """Return the nearest valid edit of one feature. Only a feature on the row's paths can matter."""
        tree = self._model.tree
        table = Table(self._model.schema, 1, row[:, None])
        leaves = self._model.predictor.compute_leaf_membership(table, n_jobs=1).leaf
        nodes = tree.conditions.node
        # A node is on a path if its subtree, a range of node indices, contains one of the sorted leaves.
        is_on_path = np.searchsorted(leaves, nodes) < np.searchsorted(leaves, tree.subtree_end[nodes])
        candidates = []
        for feature in np.unique(tree.conditions.feature[is_on_path]).tolist():
            if feature not in immutable_features:
                value = self._find_nearest_valid_value(row, feature, is_desired)
                if value is not None:
                    candidates.append({feature: value})
        return min(candidates, key=lambda edits: self._compute_total_distance(row, edits), default=None)

    def _find_nearest_valid_value(
        self, row: FloatArray, feature: int, is_desired: OutcomeCheck
    ) -> float | None:
        """Return the value of ``feature`` nearest to the row's that gives a desired outcome, or None."""
        candidates = self._list_candidate_values(feature)
        nearest = self._find_first_valid_value(row, feature, candidates, is_desired)
        old_value = row[feature]
        is_soft = self._get_thresholds(feature).soft_widths.any()
        if (
            nearest is None
            or not is_soft
            or not isfinite(old_value)
            or self._features[feature].is_hour_of_day
        ):
            return nearest
        # The prediction varies continuously within a soft split, so search a grid of rounded values
        # between the last invalid candidate and the first valid one.
        is_between = (min(old_value, nearest) < candidates) & (candidates < max(old_value, nearest))
        last_invalid = min([old_value, *candidates[is_between]], key=lambda value: abs(value - nearest))
        step = abs(nearest - last_invalid) / SOFT_SPLIT_STEP_COUNT or 1.0
        decimals = min(-floor(log10(step)), _MAX_ROUNDING_DECIMALS)
        grid = np.linspace(last_invalid, nearest, SOFT_SPLIT_STEP_COUNT + 1)[1:-1].round(decimals)
        return self._find_first_valid_value(row, feature, np.append(nearest, grid), is_desired)

    def _list_candidate_values(self, feature: int) -> FloatArray:
        """Return the values at which the routing of ``feature`` can change."""
        column = self._columns[feature]
        thresholds, soft_widths = self._get_thresholds(feature)
        if column.is_ordered:
            return np.arange(len(column.levels), dtype=np.float64)
        if column.is_categorical:
            # The levels that no split lists are all routed alike, so the first one represents them.
            unlisted_codes = np.setdiff1d(np.arange(min(len(thresholds) + 1, len(column.levels))), thresholds)
            codes = np.union1d(thresholds, unlisted_codes[:1])
            return np.append(codes, nan) if self._has_dropped_levels(feature) else codes
        if self._features[feature].is_hour_of_day:
            return np.arange(_HOURS_PER_DAY, dtype=np.float64)
        if not len(thresholds):  # The splits only separate missing values from all others.
            return np.zeros(1)
        values_above = [self._get_value_above(threshold, feature) for threshold in thresholds.tolist()]
        return np.unique(
            [*thresholds, *values_above, *(thresholds - soft_widths), *(thresholds + soft_widths)]
        )

    def _find_first_valid_value(
        self, row: FloatArray, feature: int, candidates: FloatArray, is_desired: OutcomeCheck
    ) -> float | None:
        """Try ``candidates`` in order of distance, and return the first that gives a desired outcome."""
        distances = self._compute_distances(feature, row[feature], candidates)
        candidates = candidates[np.argsort(distances, kind="stable")]
        for start in range(0, len(candidates), CANDIDATE_BATCH_SIZE):
            values = candidates[start : start + CANDIDATE_BATCH_SIZE]
            rows = np.tile(row, (len(values), 1))
            self._set_feature(rows, feature, values)
            is_valid = is_desired(self._predict_values(rows))
            if is_valid.any():
                return float(values[is_valid.argmax()])
        return None

    def _search_leaves(
        self, row: FloatArray, immutable_features: set[int], is_desired: OutcomeCheck
    ) -> Edits | None:
        """Return the smallest valid edits that satisfy the path conditions of a desired leaf, or None."""
        tree = self._model.tree
        leaves = np.flatnonzero(tree.is_leaf & is_desired(tree.value)).tolist()
        distance_by_edits: dict[tuple[tuple[int, float], ...], float] = {}
        # A missing value that takes a path fractionally or by surrogates may or may not need an edit.
        for min_routing in (MissingRouting.BY_SURROGATES, MissingRouting.ALWAYS):
            distance_by_edits |= self._collect_leaf_edits(row, leaves, immutable_features, min_routing)
        candidates = sorted(distance_by_edits, key=lambda edits: (len(edits), distance_by_edits[edits]))
        for start in range(0, len(candidates), CANDIDATE_BATCH_SIZE):
            batch = [dict(edits) for edits in candidates[start : start + CANDIDATE_BATCH_SIZE]]
            rows = np.array([self._apply_edits(row, edits) for edits in batch])
            is_valid = is_desired(self._predict_values(rows))
            if is_valid.any():
                return batch[is_valid.argmax()]
        return None

    def _collect_leaf_edits(
        self, row: FloatArray, leaves: list[int], immutable_features: set[int], min_routing: MissingRouting
    ) -> dict[tuple[tuple[int, float], ...], float]:
        """Return the (feature, value) edits that each reachable leaf requires, with their total distance."""

        @cache  # Leaves share clauses.
        def find_required_edit(feature: int, clause: Clause) -> _RequiredEdit | None:
            old_value = row.item(feature)
            if feature in immutable_features:
                is_satisfied = _satisfies_clause(old_value, clause, MissingRouting.BY_SURROGATES)
                return None if is_satisfied else _RequiredEdit(None, inf)
            if _satisfies_clause(old_value, clause, min_routing):
                return None
            value = self._find_nearest_satisfying_value(clause, feature, old_value)
            distance = inf if value is None else float(self._compute_distances(feature, old_value, value))
            return _RequiredEdit(value, distance)

        distance_by_edits = {}
        for leaf in leaves:
            edits = []
            total_distance = 0.0
            for feature, clause in self._clauses_by_node[leaf].items():
                required = find_required_edit(feature, clause)
                if required is None:
                    continue
                if required.value is None:
                    break
                edits.append((feature, required.value))
                total_distance += required.distance
            else:
                distance_by_edits[tuple(edits)] = total_distance
        return distance_by_edits

    def _find_nearest_satisfying_value(self, clause: Clause, feature: int, old_value: float) -> float | None:
        """Return the value nearest to ``old_value`` that satisfies ``clause``, given that it does not."""
        if isinstance(clause, CategoricalClause):
            codes = np.array(list(iterate_set_bits(clause.included_mask)), np.float64)
            if len(codes):
                return codes.item(self._compute_distances(feature, old_value, codes).argmin())
            takes_dropped_levels = clause.missing_routing is MissingRouting.ALWAYS
            return nan if takes_dropped_levels and self._has_dropped_levels(feature) else None
        low, high = _get_hard_interval(clause)
        if self._features[feature].is_hour_of_day:
            hours = [float(hour) for hour in range(_HOURS_PER_DAY) if low < hour <= high]
            return min(
                hours, key=lambda hour: float(self._compute_distances(feature, old_value, hour)), default=None
            )
        if low >= high:
            return None
        if old_value > high or low == -inf:
            return high if high < inf else 0.0
        return min(self._get_value_above(low, feature), high)

    def _minimize_edits(self, row: FloatArray, edits: Edits, is_desired: OutcomeCheck) -> Edits:
        """Drop or shorten each of the valid ``edits`` in turn, as far as they stay valid.

        With soft splits or fractional routing, a row need not reach a leaf entirely to get its prediction.
        """
        for feature in list(edits):
            other_edits = {other: value for other, value in edits.items() if other != feature}
            partly_edited_row = self._apply_edits(row, other_edits)
            if is_desired(self._predict_values(partly_edited_row[None]))[0]:
                edits = other_edits
                continue
            value = self._find_nearest_valid_value(partly_edited_row, feature, is_desired)
            if value is None:
                continue
            nearer_edits = {**edits, feature: value}
            if is_desired(self._predict_values(self._apply_edits(row, nearer_edits)[None]))[0]:
                edits = min(edits, nearer_edits, key=lambda option: self._compute_total_distance(row, option))
        return edits

    def _has_dropped_levels(self, feature: int) -> bool:
        return self._columns[feature].name in self._model.metadata.dropped_level_counts

    def _get_value_above(self, threshold: float, feature: int) -> float:
        """Return the next float above ``threshold`` or, for a time, the next whole second."""
        next_float = nextafter(threshold, inf)
        return (
            max(next_float, floor(threshold) + 1.0) if self._columns[feature].kind == "time" else next_float
        )

    def _collect_thresholds(self, feature: int) -> _Thresholds:
        conditions = self._model.tree.conditions
        indices = np.flatnonzero(conditions.feature == feature)
        starts = conditions.start[indices]
        ends = conditions.start[indices + 1] - 1  # A condition's last entry is its catch-all.
        return _Thresholds(
            values=conditions.thresholds[concatenate_ranges(starts, ends)],
            soft_widths=np.repeat(conditions.soft_width[indices], ends - starts),
        )

    def _compute_scale(self, feature: int) -> float:
        """Return the unit of distance: for an ordered feature, the steps from its first to its last level.

        Otherwise it is the first of these that is not 0: the range from the first to the ninth decile in
        training, the range of the thresholds, the magnitude of the first threshold, and 1.
        """
        if self._columns[feature].is_ordered:
            return max(len(self._columns[feature].levels) - 1, 1)
        distribution = self._model.metadata.distributions.get(self._features[feature].name)
        deciles = distribution.edges if distribution else None
        decile_range = deciles[-1] - deciles[0] if deciles else 0.0
        if decile_range > 0:
            return decile_range
        thresholds = self._get_thresholds(feature).values
        if not len(thresholds):
            return 1.0
        return float(np.ptp(thresholds) or abs(thresholds[0])) or 1.0

    def _compute_distances(
        self, feature: int, old_value: float, new_values: FloatArray | float
    ) -> FloatArray:
        """Return the distance of each of ``new_values`` from ``old_value``. Hours of the day wrap around."""
        if not isfinite(old_value) or self._columns[feature].is_nominal:
            return np.ones_like(new_values, np.float64)
        differences = np.subtract(new_values, old_value)
        distances: FloatArray
        if self._features[feature].is_hour_of_day:
            distances = (
                np.minimum(differences % _HOURS_PER_DAY, -differences % _HOURS_PER_DAY) / _HOURS_PER_DAY
            )
        else:
            distances = np.abs(differences) / self._get_scale(feature)
        return distances

    def _compute_total_distance(self, row: FloatArray, edits: Edits) -> float:
        return sum(
            float(self._compute_distances(feature, row[feature], value)) for feature, value in edits.items()
        )

    def _set_feature(self, rows: FloatArray, feature: int, values: FloatArray | float) -> None:
        """Overwrite one feature of ``rows``, keeping a time and its hour-of-day feature consistent."""
        edited = self._features[feature]
        for index, other in enumerate(self._features):
            if other.input_index == edited.input_index and index != feature:
                if edited.is_hour_of_day:
                    rows[:, index] = _replace_hour(rows[:, index], values)
                else:
                    rows[:, index] = compute_hour_of_day(values)
        rows[:, feature] = values

    def _order_edits(self, edits: Edits) -> list[int]:
        """Return the edited features, hours of the day last: editing a time would overwrite its hour."""
        return sorted(edits, key=lambda feature: self._features[feature].is_hour_of_day)

    def _apply_edits(self, row: FloatArray, edits: Edits) -> FloatArray:
        edited_row = row.copy()
        for feature in self._order_edits(edits):
            self._set_feature(edited_row[None], feature, edits[feature])
        return edited_row

    def _predict_values(self, rows: FloatArray) -> FloatArray:
        return self._model.predict_values(Table(self._model.schema, len(rows), rows.T), n_jobs=1)

    def _build_counterfactual(self, record: Record, row: FloatArray, edits: Edits) -> Counterfactual:
        model = self._model
        edited_record = dict(record)
        feature_edits = []
        for feature in self._order_edits(edits):
            input_column = model.schema.inputs[self._features[feature].input_index]
            new_value = edits[feature]
            feature_edits.append(
                describe_feature_edit(
                    self._display_model.schema.feature_columns[feature],
                    record[input_column.name],
                    row.item(feature),
                    new_value,
                    self._get_thresholds(feature).values,
                )
            )
            if self._features[feature].is_hour_of_day:
                seconds = encode_value(
                    input_column, edited_record[input_column.name], translate("the record")
                )
                new_value = float(_replace_hour(seconds, new_value))
            edited_record[input_column.name] = decode_value(new_value, input_column)
        values = self._predict_values(self._apply_edits(row, edits)[None])
        if model.is_regression:
            return Counterfactual(tuple(feature_edits), values.item(), edited_record)
        label = self._display_model.classes[model.select_classes(values)[0]]
        return Counterfactual(tuple(feature_edits), label, edited_record)


def _parse_range(desired_outcome: object) -> tuple[float, float]:
    error = InputError(
        translate(
            "In regression, to must be a range (low, high), not {desired_outcome!r}.",
            desired_outcome=desired_outcome,
        )
    )
    if isinstance(desired_outcome, str) or not isinstance(desired_outcome, Iterable):
        raise error
    try:
        low, high = map(convert_to_number, desired_outcome)
    except TypeError, ValueError:
        raise error from None
    if not low <= high:  # This also rejects NaN.
        raise error
    return low, high


def _get_hard_interval(clause: NumericClause) -> tuple[float, float]:
    """Return the bounds outside the clause's soft transitions, or its own bounds if those overlap."""
    low = clause.low + clause.low_soft_width
    high = clause.high - clause.high_soft_width
    return (clause.low, clause.high) if low >= high else (low, high)


def _satisfies_clause(value: float, clause: Clause, min_routing: MissingRouting) -> bool:
    """Return whether an encoded value satisfies ``clause``. A missing value needs ``min_routing``."""
    if isnan(value):
        return clause.missing_routing >= min_routing
    if isinstance(clause, CategoricalClause):
        allowed_mask = clause.included_mask
        if min_routing is not MissingRouting.ALWAYS:
            allowed_mask |= clause.conditional_mask
        return bool(allowed_mask >> int(value) & 1)
    low, high = _get_hard_interval(clause)
    return (low < value or low == -inf) and value <= high


def _replace_hour(seconds: FloatArray | float, hours: FloatArray | float) -> FloatArray:
    """Move each time to another hour of its day. A missing time becomes that hour of 1 January 1970."""
    finite_seconds = np.where(np.isfinite(seconds), seconds, 0.0)
    shifted: FloatArray = finite_seconds + (hours - compute_hour_of_day(finite_seconds)) * _SECONDS_PER_HOUR
    return shifted
