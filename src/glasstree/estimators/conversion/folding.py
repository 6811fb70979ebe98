"""Rewrite a model of transformed columns as a model of the original columns."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.errors import InputError, format_value_list
from glasstree.estimators.conversion.derived_columns import UNSEEN_CATEGORY, DerivedColumn
from glasstree.model.builder import ConditionSpec, build_condition_arrays
from glasstree.model.model import Model
from glasstree.model.tree import NO_BRANCH
from glasstree.table.column_format import ColumnFormat
from glasstree.table.encoding import convert_to_level, encode_value, is_missing
from glasstree.table.float32 import compute_float32_bounds
from glasstree.table.schema import Column, Feature, Schema

_MAX_FLOAT = float(np.finfo(np.float64).max)
_SIGN_BIT = np.int64(-(2**63))


def infer_original_schema(
    model: Model, derived_columns: Sequence[DerivedColumn], inputs: Sequence[Column]
) -> Schema:
    """Give ``inputs`` the kinds and levels that follow from their use. The tree's inputs become features.

    ``derived_columns`` describes each input of ``model``.
    """
    tested_features = set(model.tree.conditions.feature.tolist())
    uses_by_input: dict[int, list[tuple[DerivedColumn, Column, bool]]] = {}
    for index, feature in enumerate(model.schema.features):
        derived = derived_columns[feature.input_index]
        use = (derived, model.schema.inputs[feature.input_index], index in tested_features)
        uses_by_input.setdefault(derived.input_index, []).append(use)
    inputs = list(inputs)
    for input_index, uses in uses_by_input.items():
        typed_uses = [use for use in uses if not use[0].is_missing_indicator]
        typed_uses = [use for use in typed_uses if use[2]] or typed_uses[:1]
        if typed_uses:
            inputs[input_index] = _infer_column(inputs[input_index], [use[:2] for use in typed_uses])
    features = tuple(Feature(inputs[index].name, index) for index in sorted(uses_by_input))
    return Schema(tuple(inputs), features)


def _infer_column(original: Column, uses: Sequence[tuple[DerivedColumn, Column]]) -> Column:
    """Return the column that serves every pair of a derived column and the tree's column for it."""
    category_lists = {id(derived.categories): derived.categories for derived, _ in uses if derived.categories}
    if not category_lists:
        column = replace(uses[0][1], name=original.name, is_named=original.is_named)
        if not any(derived.is_rescaled for derived, _ in uses):
            return column
        if not any(column.is_categorical for _, column in uses):
            return original
    elif all(derived.categories for derived, _ in uses):
        levels = dict.fromkeys(
            convert_to_level(category)
            for categories in category_lists.values()
            for category in categories
            if not is_missing(category)
        )
        return replace(original, kind="category", levels=tuple(levels), format=ColumnFormat(match_case=True))
    raise InputError(
        f"The pipeline uses {original.name!r} both as a number and as a category, which a model cannot. "
        "Pass pipeline[-1] for rules on the transformed columns."
    )


@dataclass(frozen=True)
class _FeatureMapping:
    """How one feature of the transformed model follows from one feature of the original schema.

    ``level_values`` holds the transformed value of each level of a categorical feature, and is None for a
    numeric one. ``alternative_values`` are those of other inputs that a model treats as missing.
    """

    feature: int
    is_categorical: bool  # The transformed feature.
    missing_value: float
    level_values: FloatArray | None
    alternative_values: FloatArray
    is_identity: bool


def fold_transformations(model: Model, schema: Schema, derived_features: Sequence[DerivedColumn]) -> Model:
    """Return a model of ``schema`` that routes each row as ``model`` routes the transformed row.

    ``derived_features`` describes each feature of ``model``; its ``input_index`` is a feature of ``schema``.
    """
    conditions = model.tree.conditions
    threshold_features = np.repeat(conditions.feature, np.diff(conditions.start))
    bounds = conditions.thresholds.copy()  # In the transformed feature.
    thresholds = conditions.thresholds.copy()  # In the original feature.
    mappings = {}
    for feature in np.unique(conditions.feature).tolist():
        derived, transformed = derived_features[feature], model.schema.feature_columns[feature]
        original = schema.feature_columns[derived.input_index]
        is_imputed = derived.steps and not derived.categories
        if is_imputed and transformed.name in model.metadata.dropped_level_counts:
            # The omitted levels would become unseen categories, and so take the imputed value's branch.
            raise InputError(
                f"The pipeline imputes {original.name!r}, but the tree does not store all of its categories. "
                "Fit the tree without the imputer."
            )
        mappings[feature] = _map_feature(derived, transformed, original)
        is_selected = threshold_features == feature
        if transformed.is_float32:
            bounds[is_selected] = compute_float32_bounds(bounds[is_selected])
        changes_numbers = derived.is_rescaled or derived.is_missing_indicator
        if not original.is_categorical and (changes_numbers or transformed.is_float32 != original.is_float32):
            thresholds[is_selected] = _invert_bounds(derived, bounds[is_selected])

    rewriter = _ConditionRewriter(model, schema, mappings, bounds, thresholds)
    for node, (start, end) in enumerate(pairwise(model.tree.condition_start.tolist())):
        rewriter.fold_node(node, range(start, end))
    if rewriter.ambiguous_names:
        warnings.warn(
            f"The pipeline tells an unseen category of {format_value_list(sorted(rewriter.ambiguous_names))} "
            "from a missing value. The converted model routes both as a missing value.",
            stacklevel=4,
        )
    tree = replace(
        model.tree,
        conditions=build_condition_arrays(rewriter.nodes, rewriter.specs),
        missing_branch=rewriter.missing_branches,
    )
    return replace(model, schema=schema, tree=tree)


def _map_feature(derived: DerivedColumn, transformed: Column, original: Column) -> _FeatureMapping:
    def encode_values(values: Sequence[object]) -> FloatArray:
        outputs = derived.transform_values(
            np.array(values, object if original.is_categorical else np.float64)
        )
        if transformed.is_categorical:
            return np.array(
                [encode_value(transformed, value, "the pipeline") for value in outputs], np.float64
            )
        return outputs.astype(np.float64)

    accepts_unseen = derived.accepts_unseen if derived.categories else transformed.is_categorical
    # An encoder may have a category for None or the empty string, in addition to or instead of one for NaN.
    missing_values = [value for value in derived.categories or () if is_missing(value)][::-1] or [np.nan]
    missing_value, *alternative_values = encode_values(missing_values + [UNSEEN_CATEGORY] * accepts_unseen)
    category_by_level = {convert_to_level(category): category for category in derived.categories or ()}
    categories = [category_by_level.get(level, level) for level in original.levels]
    return _FeatureMapping(
        feature=derived.input_index,
        is_categorical=transformed.is_categorical,
        missing_value=missing_value,
        level_values=encode_values(categories) if original.is_categorical else None,
        alternative_values=np.array(alternative_values),
        is_identity=not derived.steps,
    )


def _invert_bounds(derived: DerivedColumn, bounds: FloatArray) -> FloatArray:
    """Return the largest float64 whose transformed value is at most each bound; infinite if all or none are.

    An algebraic inverse would be off by a rounding error, so this bisects the float64 values.
    """

    def is_within_bound(values: FloatArray) -> Array:
        with np.errstate(over="ignore"):
            return np.less_equal(derived.transform_values(values), bounds)

    lowest, highest = np.full(len(bounds), -_MAX_FLOAT), np.full(len(bounds), _MAX_FLOAT)
    low, high = _swap_negative_order(lowest.view(np.int64)), highest.view(np.int64)
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)  # The sum itself could overflow.
        is_within = is_within_bound(_swap_negative_order(middle).view(np.float64))
        low, high = np.where(is_within, middle, low), np.where(is_within, high, middle)
    thresholds = np.where(is_within_bound(lowest), _swap_negative_order(low).view(np.float64), -np.inf)
    return np.where(is_within_bound(highest), np.inf, thresholds)


def _swap_negative_order(bits: IntArray) -> IntArray:
    """Convert between the bit patterns of floats and integers that have the same order as the floats."""
    return np.where(bits < 0, _SIGN_BIT - bits, bits)


class _ConditionRewriter:
    """Collects the rewritten conditions and missing-value branches, node by node."""

    def __init__(
        self,
        model: Model,
        schema: Schema,
        mappings: dict[int, _FeatureMapping],
        bounds: FloatArray,
        thresholds: FloatArray,
    ) -> None:
        self._conditions = model.tree.conditions
        self._schema = schema
        self._mappings = mappings
        self._bounds = bounds
        self._thresholds = thresholds
        self.nodes: list[int] = []
        self.specs: list[ConditionSpec] = []
        self.missing_branches = model.tree.missing_branch.copy()
        self.ambiguous_names: set[str] = set()

    def fold_node(self, node: int, condition_indices: range) -> None:
        conditions = self._conditions
        for index in condition_indices:
            mapping = self._mappings[conditions.feature[index]]
            name = self._schema.features[mapping.feature].name
            if conditions.soft_width[index] and not mapping.is_identity:
                raise InputError(
                    f"A soft threshold on the transformed column {name!r} cannot be converted. "
                    "Fit the tree on the original column."
                )
            # Where a row goes if this condition does not apply. NO_BRANCH if that is not one fixed branch.
            default_branch = self.missing_branches[node] if index == condition_indices[-1] else NO_BRANCH
            imputed_branch = NO_BRANCH
            if not np.isnan(mapping.missing_value):
                [imputed_branch] = self._route_values(index, np.array([mapping.missing_value]), NO_BRANCH)
            missing_branch = default_branch if imputed_branch == NO_BRANCH else imputed_branch

            if mapping.level_values is None:
                thresholds, branches = self._fold_intervals(index)
            else:
                level_branches = self._route_values(index, mapping.level_values, default_branch)
                codes = np.flatnonzero(level_branches != NO_BRANCH)
                if imputed_branch != NO_BRANCH and len(codes) < len(level_branches):
                    raise InputError(
                        f"The pipeline imputes {name!r}, but the tree routes some of its categories "
                        "fractionally or by surrogate splits. Fit the tree without the imputer."
                    )
                thresholds, branches = (
                    codes.astype(np.float64).tolist(),
                    [*level_branches[codes].tolist(), NO_BRANCH],
                )
                if (
                    self._route_values(index, mapping.alternative_values, default_branch) != missing_branch
                ).any():
                    self.ambiguous_names.add(name)
            self.nodes.append(node)
            self.specs.append(
                ConditionSpec(
                    mapping.feature,
                    thresholds,
                    branches,
                    conditions.soft_width[index],
                    conditions.agreement[index],
                )
            )
            if imputed_branch != NO_BRANCH:  # The condition always applies, so no surrogate is reached.
                self.missing_branches[node] = imputed_branch
                break

    def _route_values(self, index: int, values: FloatArray, default_branch: int) -> IntArray:
        """Return the branch of condition ``index`` for each transformed value."""
        start, end = self._conditions.start[index : index + 2]
        bounds = self._bounds[start:end]
        positions = np.minimum(bounds.searchsorted(values), len(bounds) - 1)
        if self._mappings[self._conditions.feature[index]].is_categorical:
            positions[bounds[positions] != values] = len(bounds) - 1
        branches = self._conditions.branches[start:end][positions]
        return np.where(np.isnan(values) | (branches == NO_BRANCH), default_branch, branches)

    def _fold_intervals(self, index: int) -> tuple[list[float], list[int]]:
        """Return a numeric condition's thresholds and branches, without the intervals that became empty."""
        start, end = self._conditions.start[index : index + 2]
        thresholds, branches = (
            self._thresholds[start:end].tolist(),
            self._conditions.branches[start:end].tolist(),
        )
        kept = [i for i, (low, high) in enumerate(pairwise([-np.inf, *thresholds])) if low < high]
        return [thresholds[i] for i in kept[:-1]], [branches[i] for i in kept]
