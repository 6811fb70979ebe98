"""What a learner asks of the grower."""

from dataclasses import dataclass

from glasstree.array_types import BoolArray, FloatArray, IntArray
from glasstree.kernels.engine.buffers import (
    CATEGORY_SUBSET,
    NUMERIC_THRESHOLD,
    SQUARED_ERROR,
    GrowerInputs,
    GrowerParameters,
)
from glasstree.kernels.records import allocate_records
from glasstree.learn.presort import PreparedFeatures
from glasstree.learn.thresholds import ThresholdFunction, compute_rounded_midpoints
from glasstree.table.schema import Column
from glasstree.table.target import are_unit_weights

UNLIMITED = 2**62
MIN_CACHED_ROWS = 64


@dataclass(frozen=True, kw_only=True)
class GrowerConfig:
    """The constants named here are defined in ``kernels/engine/buffers.py``."""

    criterion: int
    missing_strategy: int
    weights: FloatArray | None = None  # By row of the prepared table. Rows of weight 0 are left out.
    has_per_class_weights: bool = False  # Weights depend only on the class or, in regression, are all 1.

    # How features are split.
    numeric_split_kind: int = NUMERIC_THRESHOLD
    categorical_split_kind: int = CATEGORY_SUBSET
    compute_thresholds: ThresholdFunction = compute_rounded_midpoints
    rounds_thresholds: bool = False  # Whether to prefer the roundest number between two values.
    monotonic_directions: IntArray | None = None  # By feature: -1, 0 or 1.
    max_surrogate_count: int = 0
    max_feature_count: int | None = None  # Features sampled at each node; None means all.
    seed: int = 0

    # When to stop.
    max_depth: int | None = None
    max_leaf_count: int | None = None  # If set, growth is best-first.
    min_split_rows: int = 2
    min_leaf_rows: int = 1
    min_split_weight: float = 0.0
    min_leaf_weight: float = 0.0
    min_mean_row_weight: float = 0.0  # See MIN_ROW_COPIES_FOR_CUTOFF in ``kernels/engine/task_queue.py``.
    min_side_fraction: float = 0.0  # Of the node's weight, on each side of a threshold, as in C4.5.
    min_gain: float = 0.0
    min_gain_per_weight: float = 0.0

    # How features are compared.
    comparison_tolerance: float = 0.0  # ID3's and C4.5's absolute tolerance for scores and weights.
    level_penalty_bits: float = 0.0  # The penalty of a category subset, per level beyond the second.
    uses_gain_ratio: bool = False
    uses_mdl_penalty: bool = False
    uses_average_gain_filter: bool = False
    # The features that count toward the average gain; None for all.
    average_gain_mask: BoolArray | None = None
    scores_every_feature: bool = False  # Find each feature's best split, even where it cannot win.

    def has_thresholds(self, column: Column) -> bool:
        """Return whether ``column`` is split like a number. ID3 gives ordered levels a branch each anyway."""
        return not column.is_categorical or (
            column.is_ordered and self.numeric_split_kind == NUMERIC_THRESHOLD
        )

    def build_inputs(self, features: PreparedFeatures) -> GrowerInputs:
        """Return this configuration in the kernels' format."""
        feature_info = features.feature_info.copy()
        feature_info["split_kind"] = [
            self.numeric_split_kind if self.has_thresholds(column) else self.categorical_split_kind
            for column in features.table.schema.feature_columns
        ]
        feature_info["is_in_average_gain"] = (
            True if self.average_gain_mask is None else self.average_gain_mask
        )
        if self.monotonic_directions is not None:
            feature_info["monotonic_direction"] = self.monotonic_directions

        # Every other parameter is a field of this class, with the same name and value.
        values = vars(self) | {
            "class_count": len(features.target.classes),
            "max_level_count": feature_info["level_count"].max(),
            "max_depth": min(self.max_depth or UNLIMITED, UNLIMITED),
            "max_split_count": min(self.max_leaf_count or UNLIMITED, UNLIMITED) - 1,
            "max_feature_count": self.max_feature_count or len(feature_info),
            "is_best_first": self.max_leaf_count is not None,
            "has_unit_weights": self.has_per_class_weights and are_unit_weights(self.weights),
            "min_cached_rows": self._compute_min_cached_rows(features),
        }
        parameters = allocate_records(GrowerParameters, 1)
        parameters[0] = tuple(values[name] for name in GrowerParameters.__annotations__)
        return GrowerInputs(parameters, feature_info, features.coarse_values, features.level_values)

    def _compute_min_cached_rows(self, features: PreparedFeatures) -> int:
        """Return the rows at which subtracting a node's code sums is faster than adding up its rows.

        Only counts and moderate sums can be subtracted safely, and children must follow their parent.
        """
        feature_info = features.feature_info
        level_counts = feature_info["level_count"][feature_info["uses_histogram"]]
        can_subtract = (
            self.has_per_class_weights
            and (len(features.target.classes) == 2 or self.criterion == SQUARED_ERROR)
            and self.max_leaf_count is None
            and self.max_feature_count in (None, len(feature_info))
        )
        if not (can_subtract and len(level_counts)):
            return UNLIMITED
        return max(MIN_CACHED_ROWS, int(level_counts.sum()) // len(level_counts))
