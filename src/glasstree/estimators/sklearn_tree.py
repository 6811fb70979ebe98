"""A binary tree under the attribute names of scikit-learn's ``tree_``, for code that traverses it."""

import numpy as np
from scipy.sparse import csr_matrix

from glasstree.array_types import FloatArray, IntArray
from glasstree.model.conditions import SetCondition, build_splits
from glasstree.model.model import Model
from glasstree.model.tree import Tree, compute_offsets
from glasstree.table.adapters import TableLike
from glasstree.table.schema import Level

# scikit-learn's sentinels: a leaf's children, and a leaf's feature and threshold.
TREE_LEAF = -1
TREE_UNDEFINED = -2


def build_decision_path(tree: Tree, nodes: IntArray) -> csr_matrix:
    """Return a [len(nodes), node_count] indicator matrix whose row i marks ``nodes[i]`` and its ancestors."""
    row_count = len(nodes)
    row_offsets = compute_offsets(tree.depth[nodes] + 1)
    path_nodes = np.empty(row_offsets[-1], np.intp)
    # Fill every path from its end, one tree level per iteration. A path is complete at the root, node 0.
    write_indices = row_offsets[1:] - 1
    while len(nodes):
        path_nodes[write_indices] = nodes
        has_parent = nodes > 0
        nodes = tree.parent[nodes[has_parent]]
        write_indices = write_indices[has_parent] - 1
    ones = np.ones(len(path_nodes), np.intp)
    return csr_matrix((ones, path_nodes, row_offsets), shape=(row_count, tree.node_count))


class SklearnTreeView:
    """The attributes and methods of ``sklearn.tree._tree.Tree``, computed from a CART model.

    ``feature`` holds input column indices. At a categorical split ``threshold`` is NaN, and
    ``categories_left`` gives the condition.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        tree = model.tree
        self.node_count = tree.node_count
        self.capacity = tree.node_count
        self.n_leaves = tree.leaf_count
        self.max_depth = int(tree.depth.max())
        self.n_features = len(model.schema.inputs)
        self.n_outputs = 1
        self.max_n_classes: int = tree.value.shape[1]
        self.n_classes: IntArray = np.array([self.max_n_classes])

        # Nodes are in depth-first order: the left child follows its parent, and the right child follows the
        # left child's subtree.
        split_nodes = np.flatnonzero(~tree.is_leaf)
        self.children_left: IntArray = np.full(tree.node_count, TREE_LEAF)
        self.children_left[split_nodes] = split_nodes + 1
        self.children_right: IntArray = np.full(tree.node_count, TREE_LEAF)
        self.children_right[split_nodes] = tree.subtree_end[split_nodes + 1]

        split_features = tree.feature[split_nodes]
        input_indices = np.array([feature.input_index for feature in model.schema.features], np.intp)
        self.feature: IntArray = np.full(tree.node_count, TREE_UNDEFINED)
        self.feature[split_nodes] = input_indices[split_features]

        is_categorical = np.array([column.is_categorical for column in model.schema.feature_columns], bool)
        primary_conditions = tree.condition_start[split_nodes]
        thresholds = tree.conditions.thresholds[tree.conditions.start[primary_conditions]]
        self.threshold: FloatArray = np.full(tree.node_count, float(TREE_UNDEFINED))
        self.threshold[split_nodes] = np.where(is_categorical[split_features], np.nan, thresholds)

        self.missing_go_to_left: IntArray = (tree.missing_branch == 0).astype(np.uint8)
        self.impurity: FloatArray = tree.impurity
        self.value: FloatArray = tree.value[:, np.newaxis, :]  # [nodes, outputs, classes]
        self.n_node_samples: IntArray = tree.row_count
        self.weighted_n_node_samples: FloatArray = tree.weight

    @property
    def categories_left(self) -> dict[int, tuple[Level, ...]]:
        """The levels that go to the left child, for each node with a categorical split."""
        levels_by_node = {}
        for node, split in enumerate(build_splits(self._model)):
            if split and split.primary.column.is_categorical:
                left_condition = split.primary.branch_conditions[0]
                levels_by_node[node] = (
                    left_condition.levels if isinstance(left_condition, SetCondition) else ()
                )
        return levels_by_node

    def apply(self, X: TableLike) -> IntArray:
        """Return the index of each row's leaf."""
        return self._model.apply(X)

    def decision_path(self, X: TableLike) -> csr_matrix:
        """Return a [rows, nodes] indicator matrix of each row's path to its leaf."""
        return build_decision_path(self._model.tree, self.apply(X))

    def predict(self, X: TableLike) -> FloatArray:
        """Return [rows, classes] probabilities, or [rows, 1] predictions in regression."""
        return self._model.predict_values(self._model.encode_table(X))

    def compute_node_depths(self) -> IntArray:
        """Return each node's depth. As in scikit-learn's method, the root has depth 1."""
        return self._model.tree.depth + 1

    def compute_feature_importances(self, normalize: bool = True) -> FloatArray:
        """Return each input column's impurity decrease per unit of weight, or as a fraction of their sum."""
        tree = self._model.tree
        is_split = ~tree.is_leaf
        gains = np.bincount(self.feature[is_split], weights=tree.gain[is_split], minlength=self.n_features)
        importances: FloatArray = gains / tree.weight[0]
        if normalize:
            importances = importances / (importances.sum() or 1.0)
        return importances
