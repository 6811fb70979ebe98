"""Pruning methods. Each returns a new tree, or a mask of the nodes that become leaves."""

from dataclasses import replace
from heapq import heappop, heappush
from statistics import NormalDist

import numpy as np

from glasstree.array_types import BoolArray, FloatArray, IntArray
from glasstree.kernels import error_based_pruning, tree_traversal
from glasstree.kernels.engine.grower import GAIN_QUANTUM_ULPS
from glasstree.kernels.error_based_pruning import J48_TOLERANCE, PruningNode, PruningProblem, PruningState
from glasstree.kernels.records import allocate_records
from glasstree.learn.node_statistics import (
    compute_class_impurity,
    compute_class_probabilities,
    compute_class_weights,
    compute_gains,
    compute_subtree_sums,
)
from glasstree.learn.subtree_grower import ensure_capacity
from glasstree.model.predictor import TreePredictor
from glasstree.model.tree import NO_PARENT, Tree
from glasstree.table.dataset import Dataset

COLLAPSE_TOLERANCE = 1e-3  # As in J48.
ALPHA_TOLERANCE = 1e-12  # So that an alpha read from a pruning path selects its own subtree.


class PruningPath:
    """Breiman's cost-complexity sequence of subtrees, given each node's total ``risk`` as a leaf.

    Nodes in ``leaf_mask`` count as leaves from the start. Alphas and risks are per unit of the root's weight.
    """

    def __init__(self, tree: Tree, risk: FloatArray, leaf_mask: BoolArray | None = None) -> None:
        is_internal = ~tree.is_leaf if leaf_mask is None else ~(tree.is_leaf | leaf_mask)
        self._tree = tree
        self._risk = risk / tree.weight[0]
        self._risk_decrease = self._risk - tree.sum_children(self._risk)
        self._risk_decrease[self._risk_decrease < ALPHA_TOLERANCE * self._risk] = 0.0
        self._added_leaves = np.diff(tree.child_start) - 1.0
        self._is_step = is_internal.copy()
        heaps = np.full((3, tree.node_count), tree_traversal.EMPTY_HEAP)
        tree_traversal.compute_pruning_alphas(
            tree.parent, self._risk_decrease, self._added_leaves, heaps, self._is_step
        )
        # The alpha from which each node is a leaf, unless an ancestor is pruned first.
        self.node_alphas: FloatArray = np.where(
            is_internal, self._risk_decrease / self._added_leaves / (1 + ALPHA_TOLERANCE), -np.inf
        )

    @classmethod
    def from_impurity(cls, tree: Tree, leaf_mask: BoolArray | None = None) -> PruningPath:
        return cls(tree, tree.weight * tree.impurity, leaf_mask)

    def get_leaf_mask(self, alpha: float) -> BoolArray:
        return self.node_alphas <= alpha

    def compute_steps(self) -> tuple[FloatArray, FloatArray, IntArray]:
        """Return the alpha, risk and leaf count of each subtree, from the unpruned tree to the root alone."""
        nodes = np.flatnonzero(self._is_step)[::-1]
        nodes = nodes[np.argsort(self.node_alphas[nodes], kind="stable")]
        risk_increases, removed_leaves = self._risk_decrease[nodes], self._added_leaves[nodes]
        risks = self._risk[self._tree.is_leaf].sum() + np.append(0.0, risk_increases.cumsum())
        leaf_counts = self._tree.leaf_count - np.append(0, removed_leaves.cumsum()).astype(np.int64)
        return np.append(0.0, risk_increases / removed_leaves), risks, leaf_counts


def compute_best_first_mask(tree: Tree, leaf_mask: BoolArray, max_leaf_count: int) -> BoolArray:
    """Return where best-first growth of a binary tree would stop. Nodes in ``leaf_mask`` are never split."""
    quantized_gains = (tree.gain.view(np.int64) + GAIN_QUANTUM_ULPS // 2) // GAIN_QUANTUM_ULPS
    may_split = ~(leaf_mask | tree.is_leaf)
    is_leaf = np.ones(tree.node_count, bool)
    heap = [(-quantized_gains[0], 0)] if may_split[0] else []
    for _ in range(max_leaf_count - 1):
        if not heap:
            break
        _, node = heappop(heap)
        is_leaf[node] = False
        for child in (node + 1, tree.subtree_end[node + 1]):
            if may_split[child]:
                heappush(heap, (-quantized_gains[child], child))
    return is_leaf


def compute_leaf_errors(tree: Tree) -> FloatArray:
    """Return the training weight that each node would misclassify as a leaf."""
    return tree.weight - tree.class_weights.max(axis=1)


def collapse_redundant_subtrees(tree: Tree) -> Tree:
    """Prune the subtrees that correct no training error."""
    leaf_errors = compute_leaf_errors(tree)
    subtree_errors = compute_subtree_sums(tree, leaf_errors * tree.is_leaf)
    return tree.prune_nodes(subtree_errors >= leaf_errors - COLLAPSE_TOLERANCE)


def prune_pessimistic(tree: Tree) -> Tree:
    """Keep a subtree only if it beats a leaf by a standard error (Quinlan, 1987). Empty leaves are free."""
    leaf_errors = compute_leaf_errors(tree) + 0.5
    subtree_errors = compute_subtree_sums(tree, leaf_errors * (tree.is_leaf & (tree.weight > 0)))
    variance = (
        subtree_errors
        * np.maximum(tree.weight - subtree_errors, 0.0)
        / np.maximum(tree.weight, J48_TOLERANCE)
    )
    return tree.prune_nodes(leaf_errors <= subtree_errors + np.sqrt(variance) + J48_TOLERANCE)


def prune_reduced_error(tree: Tree, node_classes: IntArray, pruning_set: Dataset) -> Tree:
    """Keep a subtree only if it makes fewer errors on ``pruning_set`` than a leaf that predicts its class."""
    class_weights = compute_class_weights(tree, pruning_set)
    leaf_errors = class_weights.sum(axis=1) - class_weights[np.arange(tree.node_count), node_classes]
    leaf_mask = tree.is_leaf.copy()
    tree_traversal.mark_pruned_nodes(
        tree.parent, leaf_errors, J48_TOLERANCE, np.zeros(tree.node_count), leaf_mask
    )
    return tree.prune_nodes(leaf_mask)


def prune_error_based(tree: Tree, training_set: Dataset, confidence: float, subtree_raising: bool) -> Tree:
    """Apply C4.5's error-based pruning. ``training_set`` holds the rows that grew the tree, with weights."""
    if tree.node_count == 1:
        return tree
    table = training_set.table
    predictor = TreePredictor(tree, table.schema)
    packed_nodes, conditions, routes = predictor.kernel_arrays
    conditions["feature"] = np.searchsorted(predictor.used_features, conditions["feature"])
    confidence = float(np.float32(confidence))  # J48 stores it as a float32.
    problem = PruningProblem(
        nodes=packed_nodes,
        conditions=conditions,
        routes=routes,
        values=np.array([table.columns[feature] for feature in predictor.used_features.tolist()], np.float64),
        labels=training_set.target.class_indices,
        confidence=confidence,
        z_score=NormalDist().inv_cdf(1 - confidence),
        subtree_raising=bool(subtree_raising),
    )
    state = _create_pruning_state(tree, training_set)
    while (
        status := error_based_pruning.run_pruning_steps(problem, state)
    ) != error_based_pruning.PRUNING_COMPLETE:
        if status == error_based_pruning.ROW_BUFFERS_FULL:
            required_size = 2 * len(state.row_indices) + 1
            state = state._replace(
                row_indices=ensure_capacity(state.row_indices, required_size),
                row_weights=ensure_capacity(state.row_weights, required_size),
            )
    return _rebuild_after_raising(tree, state)


def _create_pruning_state(tree: Tree, training_set: Dataset) -> PruningState:
    assert training_set.weights is not None
    row_indices = np.flatnonzero(training_set.weights)
    class_count = len(training_set.target.classes)
    nodes = allocate_records(PruningNode, tree.node_count)
    nodes["occupant"] = np.arange(tree.node_count)
    nodes["parent"] = tree.parent
    nodes["is_leaf"] = tree.is_leaf
    stack = allocate_records(error_based_pruning.StackFrame, tree.depth.max() + 3)
    root_frame = stack[0]
    root_frame.mode = error_based_pruning.PRUNE_SUBTREE
    root_frame.stage = error_based_pruning.ENTER_NODE
    root_frame.row_end = root_frame.free_start = len(row_indices)
    return PruningState(
        nodes=nodes,
        class_weights=np.zeros((tree.node_count, class_count)),
        stack=stack,
        stack_size=np.ones(1, np.int64),
        row_indices=row_indices,
        row_weights=training_set.weights[row_indices],
        row_children=np.empty(len(row_indices), np.int64),
        node_class_weights=np.zeros(class_count),
        missing_class_weights=np.empty((len(stack), class_count)),
    )


def _rebuild_after_raising(tree: Tree, state: PruningState) -> Tree:
    """Return the tree that the pruning kernel's final ``state`` describes."""
    occupant, parent, is_leaf = state.nodes["occupant"], state.nodes["parent"], state.nodes["is_leaf"]
    # ``kernels/error_based_pruning.py`` defines slots.
    # A node stays if it occupies a slot under its current parent, as does every ancestor, and none is a leaf.
    has_slot = np.zeros(tree.node_count, bool)
    has_slot[occupant[parent[occupant] == tree.parent]] = True
    is_detached = ~has_slot | ((parent != NO_PARENT) & is_leaf[parent])
    detached_counts = is_detached.astype(np.float64)[:, None]
    root = occupant[0]
    detached_counts[:root] = detached_counts[tree.subtree_end[root] :] = 1.0
    tree_traversal.accumulate_path_sums(np.maximum(parent[root:] - root, 0), detached_counts[root:])
    kept_mask = detached_counts[:, 0] == 0
    pruned = tree.select_nodes(kept_mask, is_leaf, parent)

    class_weights = state.class_weights[kept_mask]
    weight = state.nodes["training_weight"][kept_mask]
    probabilities = compute_class_probabilities(class_weights, pruned.parent)
    impurity = compute_class_impurity(probabilities, "entropy") * (weight > 0)
    # A node that has the same rows keeps the grower's gain, which accounts for missing values.
    has_same_rows = np.isclose(weight, pruned.weight, rtol=1e-9, atol=0)
    return replace(
        pruned,
        row_count=state.nodes["training_row_count"][kept_mask],
        weight=weight,
        impurity=impurity,
        gain=np.where(has_same_rows, pruned.gain, compute_gains(pruned, impurity * weight)),
        class_weights=class_weights,
        value=probabilities,
    )
