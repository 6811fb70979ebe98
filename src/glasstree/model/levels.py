"""Remove the category values that a model's predictions do not need.

Models and exports are shared, and a category value may be a name, an email address or a diagnosis.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import compress

import numpy as np
from msgspec import structs

from glasstree.array_types import BoolArray, IntArray
from glasstree.model.metadata import FeatureDistribution
from glasstree.model.model import Model
from glasstree.model.tree import NO_BRANCH, ConditionArrays, compute_offsets
from glasstree.table.category_matching import find_variants, format_level_text, may_have_variants
from glasstree.table.schema import Column, Level, Schema

# A rule on a feature with at most this many levels lists both of its sides, because readers need them.
MAX_FULLY_LISTED_LEVELS = 30


def drop_unused_levels(
    model: Model, get_retained_levels: Callable[[int], Collection[Level]] | None = None
) -> Model:
    """Return a model that makes the same predictions, and treats every other level as unseen.

    ``get_retained_levels(feature_index)`` gives levels to keep regardless, for drift monitoring.
    """
    schema = model.schema
    if not any(column.levels for column in schema.inputs):
        return model
    level_starts = compute_offsets(np.array([len(column.levels) for column in schema.feature_columns], int))
    threshold_levels = _index_threshold_levels(model.tree.conditions, schema, level_starts)
    is_kept = _find_needed_levels(model, threshold_levels, level_starts)
    if is_kept.all() and len(is_kept) == sum(len(column.levels) for column in schema.inputs):
        return model

    used_inputs = {feature.input_index for feature in schema.features}
    inputs = [
        column.replace_levels(()) if column.levels and index not in used_inputs else column
        for index, column in enumerate(schema.inputs)
    ]
    dropped_level_counts = dict(model.metadata.dropped_level_counts)
    kept_counts = np.diff(compute_offsets(is_kept.astype(np.int64))[level_starts])
    for index in np.flatnonzero(kept_counts < np.diff(level_starts)).tolist():
        column = schema.feature_columns[index]
        is_kept_level = is_kept[level_starts[index] : level_starts[index + 1]]
        if get_retained_levels:
            codes = [column.get_level_code(level) for level in get_retained_levels(index)]
            is_kept_level[[code for code in codes if code is not None]] = True
        _keep_variants(column, is_kept_level)
        kept_levels = tuple(compress(column.levels, is_kept_level.tolist()))
        if dropped_count := len(column.levels) - len(kept_levels):
            inputs[schema.features[index].input_index] = column.replace_levels(kept_levels)
            dropped_level_counts[column.name] = dropped_level_counts.get(column.name, 0) + dropped_count
    kept_offsets = compute_offsets(is_kept.astype(np.int64))
    new_codes = kept_offsets[:-1] - np.repeat(kept_offsets[level_starts[:-1]], np.diff(level_starts))

    schema = replace(schema, inputs=tuple(inputs))
    conditions = _recode_conditions(model.tree.conditions, threshold_levels, is_kept, new_codes)
    distributions = restrict_distributions(model.metadata.distributions, schema)
    return replace(
        model,
        schema=schema,
        tree=replace(model.tree, conditions=conditions),
        metadata=structs.replace(
            model.metadata, distributions=distributions, dropped_level_counts=dropped_level_counts
        ),
    )


def _keep_variants(column: Column, is_kept: BoolArray) -> None:
    """Also mark in ``is_kept`` each level that would otherwise match a kept one, as aa would match AA."""
    if is_kept.any() and not is_kept.all() and may_have_variants(column.levels):
        texts = np.array([format_level_text(level) for level in column.levels], object)
        is_kept[~is_kept] = find_variants(texts[~is_kept].tolist(), texts[is_kept].tolist())


def restrict_distributions(
    distributions: Mapping[str, FeatureDistribution], schema: Schema
) -> dict[str, FeatureDistribution]:
    """Return ``distributions`` with the levels that ``schema`` lacks merged into "all other levels"."""
    restricted = dict(distributions)
    for column in schema.feature_columns:
        distribution = distributions.get(column.name)
        if distribution and distribution.levels:
            pairs = zip(distribution.levels, distribution.fractions, strict=False)
            kept = {level: fraction for level, fraction in pairs if column.get_level_code(level) is not None}
            if len(kept) < len(distribution.levels):
                fractions = (*kept.values(), sum(distribution.fractions) - sum(kept.values()))
                restricted[column.name] = structs.replace(
                    distribution, levels=tuple(kept), fractions=fractions
                )
    return restricted


def _index_threshold_levels(conditions: ConditionArrays, schema: Schema, level_starts: IntArray) -> IntArray:
    """For each threshold, return the index of its level among all features' levels, or -1 if it is none."""
    is_categorical = np.array([column.is_categorical for column in schema.feature_columns], bool)
    features = np.repeat(conditions.feature, np.diff(conditions.start))
    is_code = is_categorical[features] & (conditions.thresholds < np.inf)
    return np.where(is_code, level_starts[features] + conditions.thresholds, -1).astype(np.int64)


def _find_needed_levels(model: Model, threshold_levels: IntArray, level_starts: IntArray) -> BoolArray:
    tree = model.tree
    conditions = tree.conditions
    level_counts = np.diff(level_starts)
    is_listed = threshold_levels >= 0
    if level_counts.max(initial=0) > MAX_FULLY_LISTED_LEVELS:
        # In a node's last condition, a level that takes the missing branch is routed as if it were unseen.
        sizes = np.diff(conditions.start)
        is_last = np.arange(len(sizes)) + 1 == tree.condition_start[conditions.node + 1]
        may_omit = is_last & (level_counts[conditions.feature] > MAX_FULLY_LISTED_LEVELS)
        missing_branches = np.repeat(tree.missing_branch[conditions.node], sizes)
        is_listed &= ~(np.repeat(may_omit, sizes) & (conditions.branches == missing_branches))
    is_needed = np.zeros(level_starts[-1], bool)
    is_needed[threshold_levels[is_listed]] = True
    # A branch for "every other level" tells the feature's unlisted levels from unseen ones.
    has_other_branch = (conditions.branches[conditions.start[1:] - 1] != NO_BRANCH) & (
        level_counts[conditions.feature] > 0
    )
    is_ordered = np.array([column.is_ordered for column in model.schema.feature_columns], bool)
    # A condition such as "grade <= C" refers to the entire scale, and an edit may add one.
    for feature in {*conditions.feature[has_other_branch].tolist(), *np.flatnonzero(is_ordered).tolist()}:
        is_needed[level_starts[feature] : level_starts[feature + 1]] = True
    return is_needed


def _recode_conditions(
    conditions: ConditionArrays, threshold_levels: IntArray, is_kept_level: BoolArray, new_codes: IntArray
) -> ConditionArrays:
    is_code = threshold_levels >= 0
    thresholds = conditions.thresholds.copy()
    thresholds[is_code] = new_codes[threshold_levels[is_code]]
    is_kept = ~is_code
    is_kept[is_code] = is_kept_level[threshold_levels[is_code]]
    return replace(
        conditions,
        start=compute_offsets(is_kept.astype(np.int64))[conditions.start],
        thresholds=thresholds[is_kept],
        branches=conditions.branches[is_kept],
    )
