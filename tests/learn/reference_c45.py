"""A recursive reference C4.5. It shares no code with the engine.

A node is a dict in the format of the stored J48 trees: ``class_weights`` and, in an internal node,
``feature``, ``children`` and, for a numeric feature, ``threshold``.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

TOLERANCE = 1e-6
MIN_LEAF_WEIGHT = 2


class FeatureSplit(NamedTuple):
    gain: float
    gain_ratio: float
    threshold: float | None


class ReferenceC45:
    """A threshold separates only values that differ by more than ``min_value_distance``: 1e-5 in J48."""

    def __init__(self, X, y, min_value_distance=0.0):
        self.level_counts = {name: len(X[name].cat.categories) for name in X if X[name].dtype == "category"}
        self.columns = {
            name: (column.cat.codes.where(column.notna()) if name in self.level_counts else column).to_numpy(
                float
            )
            for name, column in X.items()
        }
        self.one_hot_labels = np.eye(len(y.cat.categories))[y.cat.codes]
        self.min_value_distance = min_value_distance

    def fit(self, weights=None, pruning="error_based", subtree_raising=True):
        """Return the root node."""
        rows = np.arange(len(self.one_hot_labels))
        weights = np.ones(len(rows)) if weights is None else weights
        root = collapse_redundant_subtrees(self.grow_subtree(rows, weights))
        if pruning == "pessimistic":
            return prune_pessimistic(root)
        return self.prune_error_based(root, rows, weights, subtree_raising) if pruning else root

    def find_feature_split(self, name, rows, weights):
        """Return the best split of ``rows`` on the feature ``name``, or None if it has no valid split."""
        total_weight = weights.sum()
        values = self.columns[name][rows]
        order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
        values = values[order]
        row_class_weights = self.one_hot_labels[rows[order]] * weights[order, None]
        known_class_weights = row_class_weights.sum(axis=0)
        known_weight = known_class_weights.sum()

        # ``splits`` holds class weights as [candidate splits, branches, classes].
        if name in self.level_counts:
            codes = range(self.level_counts[name])
            splits = np.array([[row_class_weights[values == code].sum(axis=0) for code in codes]])
            if (splits.sum(axis=2) >= MIN_LEAF_WEIGHT - TOLERANCE).sum() < 2:
                return None
        else:
            scaled_minimum = 0.1 * known_weight / len(known_class_weights)
            is_below_minimum = scaled_minimum <= MIN_LEAF_WEIGHT + TOLERANCE
            min_side_weight = MIN_LEAF_WEIGHT if is_below_minimum else min(scaled_minimum, 25)
            left = row_class_weights.cumsum(axis=0)[:-1]
            right = known_class_weights - left
            has_enough_weight = np.minimum(left.sum(axis=1), right.sum(axis=1)) >= min_side_weight - TOLERANCE
            boundaries = np.flatnonzero(
                has_enough_weight & (values[:-1] + self.min_value_distance < values[1:])
            )
            splits = np.stack([left[boundaries], right[boundaries]], axis=1)
            if not len(splits):
                return None

        branch_weights = splits.sum(axis=2)
        entropy_before = compute_xlogx(known_weight) - compute_xlogx(known_class_weights).sum()
        entropies_after = compute_xlogx(branch_weights).sum(axis=1) - compute_xlogx(splits).sum(axis=(1, 2))
        gains = (entropy_before - entropies_after) / total_weight
        best_index = np.argmax(gains >= gains.max() - TOLERANCE)
        gain = gains[best_index] - np.log2(len(splits)) / total_weight  # The MDL penalty.
        threshold = None
        if name not in self.level_counts:
            if gain <= TOLERANCE:
                return None
            boundary = boundaries[best_index]
            threshold = self.select_threshold(name, values[boundary], values[boundary + 1])
        weights_with_missing = np.append(branch_weights[best_index], total_weight - known_weight)
        split_information = (
            compute_xlogx(total_weight) - compute_xlogx(weights_with_missing).sum()
        ) / total_weight
        return FeatureSplit(gain, gain / split_information, threshold)

    def select_threshold(self, name, below, above):
        """Return the feature's largest training value that does not exceed the midpoint of the two."""
        values = self.columns[name]
        tolerance = self.min_value_distance / 10 or 2 * np.spacing(max(abs(below), abs(above)))
        return values[(values <= (below + above) / 2 + tolerance) & (values < above)].max()

    def grow_subtree(self, rows, weights):
        node = {"class_weights": weights @ self.one_hot_labels[rows]}
        if weights.sum() < 2 * MIN_LEAF_WEIGHT - TOLERANCE or count_errors(node) <= TOLERANCE:
            return node
        splits = {
            name: split for name in self.columns if (split := self.find_feature_split(name, rows, weights))
        }
        # Features with many levels do not count toward the average gain, unless there are no others.
        max_level_count = 0.3 * len(self.one_hot_labels) - TOLERANCE
        excluded_names = {name for name, count in self.level_counts.items() if count >= max_level_count}
        if excluded_names == set(self.columns):
            excluded_names = set()
        gains = [split.gain for name, split in splits.items() if name not in excluded_names]
        gain_ratios = {
            name: split.gain_ratio
            for name, split in splits.items()
            if gains and split.gain >= np.mean(gains) - 1e-3
        }
        best_ratio = max(gain_ratios.values(), default=0)
        if best_ratio <= TOLERANCE:
            return node
        best_name = next(name for name, ratio in gain_ratios.items() if ratio >= best_ratio - TOLERANCE)
        node["feature"] = best_name
        if best_name not in self.level_counts:
            node["threshold"] = splits[best_name].threshold
        return node | {
            "children": [self.grow_subtree(*branch) for branch in self.partition_rows(node, rows, weights)]
        }

    def partition_rows(self, node, rows, weights):
        """Yield each branch's rows and weights. A row with a missing value has a fraction in every branch."""
        values = self.columns[node["feature"]][rows]
        is_missing = np.isnan(values)
        if "threshold" in node:
            masks = [values <= node["threshold"], values > node["threshold"]]
        else:
            masks = [values == code for code in range(self.level_counts[node["feature"]])]
        for mask in masks:
            fractions = mask + is_missing * weights[mask].sum() / weights[~is_missing].sum()
            yield rows[fractions > 0], (weights * fractions)[fractions > 0]

    def refit_class_weights(self, node, rows, weights):
        """Return a copy of the subtree, with the class weights that ``rows`` give it."""
        node = node | {"class_weights": weights @ self.one_hot_labels[rows]}
        if "children" in node:
            branches = zip(node["children"], self.partition_rows(node, rows, weights), strict=True)
            node["children"] = [self.refit_class_weights(child, *branch) for child, branch in branches]
        return node

    def prune_error_based(self, node, rows, weights, subtree_raising):
        if "children" not in node:
            return node
        branches = zip(node["children"], self.partition_rows(node, rows, weights), strict=True)
        children = [self.prune_error_based(child, *branch, subtree_raising) for child, branch in branches]
        node = node | {"children": children}
        child_weights = np.array([child["class_weights"].sum() for child in children])
        heaviest_index = np.flatnonzero(child_weights >= child_weights.max() - TOLERANCE)[-1]
        raised = self.refit_class_weights(children[heaviest_index], rows, weights)
        subtree_errors = sum(map(estimate_errors, list_leaves(node)))
        raised_errors = sum(map(estimate_errors, list_leaves(raised))) if subtree_raising else np.inf
        if estimate_errors(node) <= min(subtree_errors, raised_errors) + 0.1 + TOLERANCE:
            return make_leaf(node)
        if raised_errors <= subtree_errors + 0.1 + TOLERANCE:
            return self.prune_error_based(raised, rows, weights, subtree_raising)
        return node


def collapse_redundant_subtrees(node):
    if sum(map(count_errors, list_leaves(node))) >= count_errors(node) - 1e-3:
        return make_leaf(node)
    return node | {"children": [collapse_redundant_subtrees(child) for child in node["children"]]}


def prune_pessimistic(node):
    weight = node["class_weights"].sum()
    if not weight:
        return make_leaf(node)
    subtree_errors = sum(
        count_errors(leaf) + 0.5 for leaf in list_leaves(node) if leaf["class_weights"].any()
    )
    standard_error = np.sqrt(max(subtree_errors * (weight - subtree_errors), 0) / weight)
    if count_errors(node) + 0.5 <= subtree_errors + standard_error + TOLERANCE:
        return make_leaf(node)
    return node | {"children": [prune_pessimistic(child) for child in node["children"]]}


def compute_xlogx(x):
    return x * np.log2(np.maximum(x, 1e-300))


def make_leaf(node):
    return {"class_weights": node["class_weights"]}


def list_leaves(node):
    return (
        [leaf for child in node["children"] for leaf in list_leaves(child)] if "children" in node else [node]
    )


def count_errors(node):
    """Return the training weight that ``node`` misclassifies as a leaf."""
    return node["class_weights"].sum() - node["class_weights"].max()


def estimate_errors(node):
    """Return the upper confidence bound on ``count_errors``."""
    weight = node["class_weights"].sum()
    errors = count_errors(node)
    return errors + compute_extra_errors(weight, errors) if weight >= TOLERANCE else 0.0


def compute_extra_errors(weight, errors, confidence=0.25):
    if errors < 1:
        zero_error_bound = weight * (1 - confidence ** (1 / weight))
        return zero_error_bound + errors * (compute_extra_errors(weight, 1) - zero_error_bound)
    if errors + 0.5 >= weight:
        return max(weight - errors, 0)
    rate = (errors + 0.5) / weight
    z = NormalDist().inv_cdf(1 - confidence)
    half_width = z * np.sqrt(rate * (1 - rate) / weight + z * z / (4 * weight * weight))
    return weight * (rate + z * z / (2 * weight) + half_width) / (1 + z * z / weight) - errors


def flatten_tree(node):
    """Return each node's feature, threshold and rounded class weights, in preorder."""
    summary = (node.get("feature"), node.get("threshold"), np.round(node["class_weights"], 5).tolist())
    return [summary, *(item for child in node.get("children", []) for item in flatten_tree(child))]
