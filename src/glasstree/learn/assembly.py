"""Convert the grower's output buffers to a ``Tree``: order the nodes, and turn ranks into thresholds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.kernels.engine.buffers import (
    MULTIWAY_BINS,
    UNASSIGNED,
    UNLISTED_CODE,
    ConditionRecord,
    NodeRecord,
    RouteRecord,
    TreeBuffers,
)
from glasstree.kernels.records import RecordArray
from glasstree.learn.grower_config import GrowerConfig
from glasstree.learn.node_statistics import compute_class_probabilities
from glasstree.learn.presort import PreparedFeatures
from glasstree.learn.thresholds import round_thresholds
from glasstree.model.builder import sort_in_preorder
from glasstree.model.tree import NO_BRANCH, ConditionArrays, Tree, compute_offsets, concatenate_ranges
from glasstree.table.float32 import widen_float32
from glasstree.table.time_zones import get_utc_offset


class _Records(NamedTuple):
    nodes: RecordArray[NodeRecord]
    class_weights: FloatArray
    conditions: RecordArray[ConditionRecord]
    routes: RecordArray[RouteRecord]


def assemble_tree(
    features: PreparedFeatures, config: GrowerConfig, thread_outputs: Sequence[TreeBuffers]
) -> Tree:
    """Merge ``thread_outputs``, which are overwritten. The first is the main thread's, and holds the root."""
    records = _concatenate_outputs(thread_outputs)
    nodes = records.nodes
    preorder_indices, order, parent = sort_in_preorder(nodes["parent"].copy(), nodes["branch"])
    class_weights = records.class_weights.take(order, axis=0)
    predictions = nodes["value"].take(order)
    if features.target.is_regression:
        value = predictions[:, None]
    elif config.monotonic_directions is not None and config.monotonic_directions.any():
        # The grower has clipped them to their bounds.
        value = np.column_stack([1 - predictions, predictions])
    else:
        value = compute_class_probabilities(class_weights, parent, out=records.class_weights)
    return Tree(
        conditions=_assemble_conditions(features, config, records, preorder_indices),
        parent=parent,
        missing_branch=nodes["missing_branch"].take(order),
        row_count=nodes["row_count"].take(order),
        weight=nodes["weight"].take(order),
        impurity=nodes["impurity"].take(order),
        gain=nodes["gain"].take(order),
        class_weights=class_weights,
        target_std=nodes["target_std"].take(order),
        value=value,
    )


def _concatenate_outputs(thread_outputs: Sequence[TreeBuffers]) -> _Records:
    parts = []
    node_offset = route_offset = 0
    for output in thread_outputs:
        counters = output.counters[0]
        part = _Records(
            nodes=output.nodes[: counters.node_count],
            class_weights=output.class_weights[: counters.node_count],
            conditions=output.conditions[: counters.condition_count],
            routes=output.routes[: counters.route_count],
        )
        if node_offset:
            part.nodes["parent"] += np.where(part.nodes["is_subtree_root"], 0, node_offset)
            part.conditions["node"] += node_offset
            part.conditions["route_start"] += route_offset
            part.conditions["route_end"] += route_offset
        parts.append(part)
        node_offset += counters.node_count
        route_offset += counters.route_count
    if len(parts) == 1:
        return parts[0]
    return _Records._make(map(_concatenate_as_bytes, zip(*parts, strict=True)))


def _concatenate_as_bytes(arrays: Sequence[Array]) -> Array:
    """Like ``np.concatenate``, which is slow for structured arrays because it copies field by field."""
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)


def _assemble_conditions(
    features: PreparedFeatures, config: GrowerConfig, records: _Records, preorder_indices: IntArray
) -> ConditionArrays:
    nodes = preorder_indices.take(records.conditions["node"])
    node_order = np.argsort(nodes, kind="stable")
    conditions = records.conditions.take(node_order)
    feature_indices = conditions["feature"].copy()
    starts = compute_offsets(conditions["route_end"] - conditions["route_start"])
    routes = records.routes.take(concatenate_ranges(conditions["route_start"], conditions["route_end"]))

    thresholds = np.where(routes["code"] == UNLISTED_CODE, np.inf, routes["code"])
    numeric = np.flatnonzero(conditions["row_below"] != UNASSIGNED)
    thresholds[starts[numeric]] = _compute_thresholds(
        features,
        config,
        feature_indices[numeric],
        conditions["row_below"][numeric],
        conditions["row_above"][numeric],
    )
    if config.numeric_split_kind == MULTIWAY_BINS:
        for feature, edges in features.bin_edges.items():
            indices = np.flatnonzero(feature_indices == feature)
            route_indices = concatenate_ranges(starts[indices], starts[indices + 1] - 1)
            thresholds[route_indices] = edges[routes["code"][route_indices]]
    arrays = ConditionArrays(
        node=nodes[node_order],
        feature=feature_indices,
        soft_width=np.zeros(len(conditions)),
        agreement=conditions["agreement"].copy(),
        start=starts,
        thresholds=thresholds,
        branches=routes["branch"].astype(np.int64),
    )
    columns = features.table.schema.feature_columns
    level_counts = np.array([len(column.levels) * column.is_ordered for column in columns])
    listed_counts = np.zeros(len(conditions), np.int64)
    listed_counts[numeric] = level_counts[feature_indices[numeric]]
    return _list_ordered_levels(arrays, listed_counts) if listed_counts.any() else arrays


def _list_ordered_levels(conditions: ConditionArrays, level_counts: IntArray) -> ConditionArrays:
    """Replace a threshold on level codes with each level's branch, wherever ``level_counts`` is not 0.

    Prediction and the exports then need not tell ordered categories from others.
    """
    old_sizes = np.diff(conditions.start)
    sizes = np.where(level_counts > 0, level_counts + 1, old_sizes)
    starts = compute_offsets(sizes)
    offsets = np.arange(starts[-1]) - np.repeat(starts[:-1], sizes)
    old_starts, repeated_counts = np.repeat(conditions.start[:-1], sizes), np.repeat(level_counts, sizes)
    is_converted = repeated_counts > 0
    is_level = offsets < repeated_counts
    sources = old_starts + np.where(is_converted, offsets > conditions.thresholds[old_starts], offsets)
    return replace(
        conditions,
        start=starts,
        thresholds=np.where(
            is_level, offsets, np.where(is_converted, np.inf, conditions.thresholds[sources])
        ),
        branches=np.where(is_converted & ~is_level, NO_BRANCH, conditions.branches[sources]),
    )


def _compute_thresholds(
    features: PreparedFeatures,
    config: GrowerConfig,
    feature_indices: Array,
    rows_below: Array,
    rows_above: Array,
) -> FloatArray:
    """Return a threshold between the values of each pair of rows. For a binned feature it is a bin edge."""
    feature_order = np.argsort(feature_indices, kind="stable")
    starts = compute_offsets(np.bincount(feature_indices)).tolist()
    indices_by_feature = {
        feature: feature_order[starts[feature] : starts[feature + 1]]
        for feature in range(len(starts) - 1)
        if starts[feature] < starts[feature + 1]
    }
    values = np.empty((2, len(feature_indices)))
    below, above = values
    is_float32 = np.zeros(len(feature_indices), bool)
    for feature, indices in indices_by_feature.items():
        column = features.table.columns[feature]
        below[indices] = column[rows_below[indices]]
        above[indices] = column[rows_above[indices]]
        if column.dtype == np.float32:
            is_float32[indices] = True
    if is_float32.any():
        values[:, is_float32] = widen_float32(values[:, is_float32].astype(np.float32))
    thresholds = config.compute_thresholds(below, above)
    if config.rounds_thresholds:
        columns = features.table.schema.feature_columns
        is_time = np.array([column.kind == "time" for column in columns])[feature_indices]
        offsets = np.zeros(len(thresholds))  # A whole date starts at midnight in the column's own zone.
        for index in np.flatnonzero(is_time).tolist():
            offsets[index] = get_utc_offset(columns[feature_indices[index]].time_zone, thresholds[index])
        rounded = round_thresholds(thresholds + offsets, below + offsets, above + offsets, is_time) - offsets
        thresholds = np.where((below <= rounded) & (rounded < above), rounded, thresholds)
    for feature in indices_by_feature.keys() & features.bin_edges.keys():
        indices = indices_by_feature[feature]
        thresholds[indices] = _select_middle_edges(
            features.bin_edges[feature], below[indices], above[indices]
        )
    return thresholds


def _select_middle_edges(edges: FloatArray, below: FloatArray, above: FloatArray) -> FloatArray:
    """Of the edges that separate each pair, return the most central. It depends only on the pair's bins."""
    first, last = np.searchsorted(edges, below), np.searchsorted(edges, above) - 1
    midpoints = edges[first] / 2 + edges[last] / 2
    return edges[np.clip(np.searchsorted(edges[:-1] / 2 + edges[1:] / 2, midpoints), first, last)]
