"""Derive the largest child's code sums from its parent's, so that only the other child's rows are read."""

from glasstree.array_types import FloatArray
from glasstree.kernels.array_ops import add_scaled
from glasstree.kernels.engine.buffers import (
    FeatureInfo,
    GrowerParameters,
    NodeBuffers,
    NodeState,
    NodeTask,
    RowBuffers,
    ThreadBuffers,
)
from glasstree.kernels.engine.histogram import compute_code_sums, get_cached_sums, get_code_sum_width
from glasstree.kernels.jit import jit_inline

# Subtracting regression sums leaves the ancestor's rounding errors, so a much purer node sums its own rows.
MIN_CACHED_IMPURITY_FRACTION = 1e-3


@jit_inline
def plan_cache_use(parameters: GrowerParameters, state: NodeState, task: NodeTask) -> None:
    """Decide whether the node reads its slot, fills it, or does neither."""
    task.is_cached &= state.weighted_impurity >= MIN_CACHED_IMPURITY_FRACTION * task.cache_impurity
    state.fills_cache = not task.is_cached and state.row_count >= parameters.min_cached_rows
    if not task.is_cached:
        task.cache_offset = state.target_offset
        task.cache_impurity = 0.0 if parameters.class_count else state.weighted_impurity


@jit_inline
def store_subtracted_targets(targets: FloatArray, target_offset: float, current: NodeBuffers) -> None:
    """Overwrite the node's per-row arrays, which it no longer needs, with those of its smaller child."""
    if len(current.weighted_targets):
        for i in range(len(targets)):
            current.weighted_targets[i] = targets[i] - target_offset
    else:
        for i in range(len(targets)):
            current.compact_classes[i] = targets[i] > 0


@jit_inline
def subtract_code_sums(
    parameters: GrowerParameters,
    feature: FeatureInfo,
    task: NodeTask,
    rows: RowBuffers,
    current: NodeBuffers,
    scratch: ThreadBuffers,
) -> None:
    """Cache the smaller child's code sums, and reduce the node's own to those of its largest child."""
    state = current.state[0]
    end = state.row_start + state.row_count
    words = rows.packed_codes[feature.word_index, end - state.subtracted_count : end]
    compact_classes = current.compact_classes[: len(words) if parameters.class_count else 0]
    width = get_code_sum_width(parameters.class_count > 0, state.bin_width, True)
    child_sums = get_cached_sums(current.cached_sums, task.cache_slot + 1, feature, width)
    compute_code_sums(
        feature, words, rows.weights, current.weighted_targets, compact_classes, True, width,
        scratch.histogram, child_sums,
    )  # fmt: skip
    add_scaled(get_cached_sums(current.cached_sums, task.cache_slot, feature, width), child_sums, -1.0)
