"""Decision rules, which turn class probabilities into a predicted class."""

from dataclasses import dataclass

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.table.schema import Level

# Utilities this close are tied, so that the order in which leaf values are summed cannot change a label.
TIE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class ThresholdRule:
    """With two classes: predict ``positive`` when its probability is at least ``threshold``."""

    positive: Level
    threshold: float


@dataclass(frozen=True)
class CostMatrixRule:
    """Predict the class of lowest expected cost. ``matrix[true][predicted]`` follows ``Model.classes``."""

    matrix: tuple[tuple[float, ...], ...]

    def compute_utilities(self) -> FloatArray:
        """Return the negated costs, scaled so that TIE_TOLERANCE does not depend on their unit."""
        costs = np.array(self.matrix, np.float64)
        return -costs / float(costs.max() or 1.0)


type DecisionRule = ThresholdRule | CostMatrixRule | None  # None predicts the most probable class.
