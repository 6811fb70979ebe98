"""The validated trees of every size, and the rules that select one of them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.learn.smoothing import Smoother
from glasstree.model.levels import drop_unused_levels
from glasstree.model.model import Model
from glasstree.model.tree import Tree
from glasstree.parameter_checks import check_integer
from glasstree.table.schema import Level
from glasstree.tuning.subtrees import Subtrees
from glasstree.tuning.validation_loss import Method, PruningPoint

SELECTION_RULES = ("penalized", "near_best", "one_se", "best")
# "penalized" minimizes cost * leaves ** exponent: twice the leaves must lower the cost by about 1%.
MAX_SIZE_EXPONENT = 0.012
# Where the best tree improves little on a single leaf, the exponent is this fraction of that improvement.
SIZE_EXPONENT_PER_IMPROVEMENT = 0.07
# Losses on few rows are noisy, so this many times 1 / sqrt(rows) is added to the exponent.
SIZE_EXPONENT_PER_NOISE = 0.6
# It never selects a tree smaller than the first within this fraction, plus noise, of the best loss: it would
# rank badly.
MAX_PENALIZED_LOSS_FRACTION = 0.005
# "near_best" accepts a loss within this fraction of the best loss,
NEAR_BEST_LOSS_FRACTION = 0.01
# and gives up at most this fraction of the best tree's improvement over a single leaf.
NEAR_BEST_IMPROVEMENT_FRACTION = 0.1
# For a curve of scores such as average precision: select the smallest tree within this fraction of the best.
NEAR_BEST_SCORE_RULE = "near_best_score"
NEAR_BEST_SCORE_FRACTION = 0.005

# A split is trivial if it sets at most this many rows apart, and no probability differs by this much.
MAX_TRIVIAL_ROWS = 5
MIN_PROBABILITY_DIFFERENCE = 0.1


class Candidate(NamedTuple):
    """A tree that grew on all rows, and one way to prune it."""

    model: Model
    subtrees: Subtrees


@dataclass(frozen=True, eq=False)
class PruningCurve:
    """Unpruned trees and their validation losses, which give a model of any size. It holds no row."""

    candidates: Mapping[Method, Candidate]
    smoother: Smoother
    points: list[PruningPoint]  # One per size, ascending.
    scoring: str
    rule: str
    beats_baseline: bool  # Whether the best size is significantly better than a single leaf.
    observation_count: int  # The training rows, not counting copies.
    is_validated: bool = True  # If False, the rows were too few for the losses to select a size.
    rows_per_observation: int = 1
    common_levels: Sequence[Collection[Level]] = ()  # By feature: the levels to keep for drift monitoring.

    def select_point(self, max_leaf_count: int | None) -> PruningPoint:
        """Apply ``rule`` to the trees that have at most ``max_leaf_count`` leaves and no trivial split."""
        check_integer("n_leaves", max_leaf_count, 1, allow_none=True)
        points = [point for point in self.points if point.n_leaves <= (max_leaf_count or np.inf)]
        if not self.is_validated:
            return points[-1]
        if not self.beats_baseline:
            return points[0]
        while self._has_trivial_split(point := self._apply_rule(points)):
            points.remove(point)
        return point

    def build_model(self, point: PruningPoint) -> Model:
        model = self.candidates[point.method].model
        parameters = {"shrinkage": point.shrinkage}
        if point.method == "greedy":
            # JSON cannot hold a single leaf's infinity.
            parameters["ccp_alpha"] = min(point.ccp_alpha, 1e300)
        model = replace(model, tree=self._build_tree(point)).replace_metadata(
            learner=model.metadata.learner | parameters, method=point.method, is_validated=self.is_validated
        )
        return drop_unused_levels(model, self.common_levels.__getitem__ if self.common_levels else None)

    def _build_tree(self, point: PruningPoint) -> Tree:
        model, subtrees = self.candidates[point.method]
        tree = model.tree.prune_nodes(subtrees.get_leaf_mask(point.n_leaves, point.ccp_alpha))
        return replace(tree, value=self.smoother.compute_values(tree, point.shrinkage))

    def _apply_rule(self, points: list[PruningPoint]) -> PruningPoint:
        baseline, best = points[0], min(points, key=lambda point: point.loss)
        if self.rule == "penalized":
            costs = compute_relative_costs(points)
            noise = self.observation_count**-0.5
            exponent = min(MAX_SIZE_EXPONENT, SIZE_EXPONENT_PER_IMPROVEMENT * (1 - costs.min()))
            exponent += SIZE_EXPONENT_PER_NOISE * noise
            costs = (costs + 1e-9) * np.array([point.n_leaves for point in points]) ** exponent
            # A distilled tree's loss keeps falling slowly with its size, so it does not set this bound.
            min_loss = min(point.loss for point in points if point.method != "distilled")
            max_loss = min_loss * (1 + MAX_PENALIZED_LOSS_FRACTION + noise)
            first_index = next(index for index, point in enumerate(points) if point.loss <= max_loss)
            return points[first_index + int(costs[first_index:].argmin())]
        margin = 0.0
        if self.rule == "near_best":
            improvement = baseline.loss - best.loss
            margin = min(NEAR_BEST_LOSS_FRACTION * best.loss, NEAR_BEST_IMPROVEMENT_FRACTION * improvement)
        elif self.rule == NEAR_BEST_SCORE_RULE:
            margin = NEAR_BEST_SCORE_FRACTION * (1 - best.loss)
        elif self.rule == "one_se":
            margin = float(np.nan_to_num(best.standard_error))
        return next(point for point in points if point.loss <= best.loss + margin + 1e-12 * baseline.loss)

    def _has_trivial_split(self, point: PruningPoint) -> bool:
        if self.candidates[point.method].model.is_regression:
            return False
        tree = self._build_tree(point)
        lefts = np.flatnonzero(~tree.is_leaf) + 1
        rights = tree.subtree_end[lefts]
        is_small = (
            np.minimum(tree.row_count[lefts], tree.row_count[rights])
            <= MAX_TRIVIAL_ROWS * self.rows_per_observation
        )
        left_values, right_values = tree.value[lefts[is_small]], tree.value[rights[is_small]]
        return bool((np.abs(left_values - right_values).max(axis=1) < MIN_PROBABILITY_DIFFERENCE).any())


def compute_relative_costs(points: Sequence[PruningPoint]) -> FloatArray:
    """Return each point's loss, averaged with its error rate where known, relative to the first point's.

    The Brier score varies less between samples, but a tree is read by its labels. Where a class is rare,
    labels hardly improve with size, and the error rate counts in proportion to that improvement.
    """
    losses, error_rates = np.array([(point.loss, point.error_rate) for point in points], np.float64).T
    losses /= losses[0] or 1.0
    if not (error_rates[0] > 0 and losses.min() < 1):
        return np.asarray(losses)
    error_rates /= error_rates[0]
    error_weight = 0.5 * min(1.0, (1 - error_rates.min()) / (1 - losses.min()))
    return np.asarray((1 - error_weight) * losses + error_weight * error_rates)


def merge_points(points: Sequence[PruningPoint], rule: str) -> list[PruningPoint]:
    """Return the best of ``points`` at each size, ascending. The first is a single leaf, and wins ties."""
    costs = (
        compute_relative_costs(points) if rule == "penalized" else np.array([point.loss for point in points])
    )
    best_by_size: dict[int, PruningPoint] = {1: points[0]}
    for index in np.argsort(costs.round(12), kind="stable").tolist():
        best_by_size.setdefault(points[index].n_leaves, points[index])
    return [best_by_size[leaf_count] for leaf_count in sorted(best_by_size)]
