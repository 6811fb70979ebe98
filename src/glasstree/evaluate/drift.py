"""The population stability index (PSI) of a model's leaves and features, against its training rows."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from glasstree.array_types import Array, FloatArray
from glasstree.model.conditions import IntervalCondition, format_level
from glasstree.model.metadata import FeatureDistribution
from glasstree.model.model import Model
from glasstree.stored_messages import format_message
from glasstree.table.schema import Column
from glasstree.table.table import Table

PSI_WARNING_THRESHOLD = 0.25  # The conventional threshold for a major shift in credit scoring.
UNSEEN_LEVEL_CODE = -1

_MIN_EXPECTED_BIN_COUNT = 5  # The adjusted PSI pools bins with a smaller expected row count.
_PSEUDOCOUNT = 0.5  # In rows. It keeps the logarithm of an empty bin finite.


@dataclass(frozen=True)
class BinComparison:
    """Each bin's fraction of the training rows, and of ``row_count`` other rows."""

    name: str
    bin_labels: list[str]
    expected_fractions: FloatArray
    observed_fractions: FloatArray
    row_count: float

    @property
    def psi_terms(self) -> FloatArray:
        """Each bin's ``(observed - expected) * ln(observed / expected)``. An empty bin holds half a row."""
        expected, observed = self.expected_fractions, self.observed_fractions
        floor = np.minimum(
            _PSEUDOCOUNT / self.row_count, np.where(expected + observed, expected + observed, 1)
        )
        return _compute_psi_terms(np.where(expected, expected, floor), np.where(observed, observed, floor))

    @property
    def psi(self) -> float:
        return float(self.psi_terms.sum())

    @property
    def adjusted_psi(self) -> float:
        """The PSI with small bins pooled, minus its expected value without drift, and at least 0.

        Few rows in many bins have a high PSI by chance, so warnings are based on this value.
        """
        is_small_bin = self.expected_fractions * self.row_count < _MIN_EXPECTED_BIN_COUNT

        def pool_and_smooth(fractions: FloatArray) -> FloatArray:
            pooled_fractions = np.append(fractions[~is_small_bin], fractions[is_small_bin].sum())
            return pooled_fractions + _PSEUDOCOUNT / self.row_count

        terms = _compute_psi_terms(
            pool_and_smooth(self.expected_fractions), pool_and_smooth(self.observed_fractions)
        )
        sampling_bias = (len(terms) - 1) / self.row_count
        return max(float(terms.sum() - sampling_bias), 0.0)

    @property
    def largest_shift_index(self) -> int:
        """The index of the bin whose fraction changed most."""
        return int(np.abs(self.observed_fractions - self.expected_fractions).argmax())


def uses_training_weights(model: Model, is_weighted: bool) -> bool:
    """Return whether evaluated rows should be compared with the training weights, instead of the row counts.

    Only sample weights describe the population. Class weights, priors and costs distort it.
    """
    reweights_classes = bool(model.metadata.learner.keys() & {"class_weight", "priors", "costs"})
    return is_weighted and not reweights_classes


def compare_leaves(
    model: Model, leaf_weights: Array, row_count: float, is_weighted: bool = False
) -> BinComparison:
    """``leaf_weights`` has the rows in each leaf, in rule order, or their weight if ``is_weighted``."""
    tree = model.tree
    node_sizes = tree.weight if uses_training_weights(model, is_weighted) else tree.observed_row_counts
    training_sizes = node_sizes[tree.is_leaf]
    return BinComparison(
        name="leaves",
        bin_labels=[
            format_message("rule {number}", number=number) for number in range(1, tree.leaf_count + 1)
        ],
        expected_fractions=training_sizes / training_sizes.sum(),
        observed_fractions=leaf_weights / leaf_weights.sum(),
        row_count=row_count,
    )


def compare_features(model: Model, table: Table, weights: FloatArray | None = None) -> list[BinComparison]:
    """Compare each feature that has a stored distribution, in descending order of PSI.

    ``table`` must have a code for every level, including those that the model lacks.
    """
    distributions = model.metadata.distributions
    comparisons = [
        compare_feature(column, values, distributions[column.name], weights)
        for column, values in zip(table.schema.feature_columns, table.columns, strict=True)
        if column.name in distributions
    ]
    return sorted(comparisons, key=lambda comparison: -comparison.psi)


def compare_feature(
    column: Column, values: Array, distribution: FeatureDistribution, weights: FloatArray | None = None
) -> BinComparison:
    """Bin ``values`` as ``distribution`` does. A level code may be ``UNSEEN_LEVEL_CODE``."""
    values = np.ascontiguousarray(values, np.float64)
    is_present = ~np.isnan(values)

    def sum_weights(mask: Array) -> float:
        return float(np.count_nonzero(mask) if weights is None else weights @ mask)

    if distribution.levels is not None:
        bin_labels = [*map(format_level, distribution.levels), format_message("other categories")]
        # The extra last element is the one that UNSEEN_LEVEL_CODE indexes.
        bin_by_level_code = np.full(len(column.levels) + 1, len(bin_labels) - 1)
        for bin_index, level in enumerate(distribution.levels):
            if (level_code := column.get_level_code(level)) is not None:
                bin_by_level_code[level_code] = bin_index
        bin_weights: Array = np.bincount(
            bin_by_level_code[values[is_present].astype(np.intp)],
            None if weights is None else weights[is_present],
            len(bin_labels),
        )
    else:
        assert distribution.edges is not None
        edges = [-np.inf, *distribution.edges, np.inf]
        bin_labels = [str(IntervalCondition(column, low, high)) for low, high in pairwise(edges)]
        # For so few edges, one comparison each is several times faster than a binary search.
        bin_weights = np.diff([sum_weights(values <= edge) for edge in edges[1:]], prepend=0.0)
    bin_weights = np.append(bin_weights, sum_weights(~is_present))
    return BinComparison(
        name=column.name,
        bin_labels=[*bin_labels, format_message("missing")],
        expected_fractions=np.array([*distribution.fractions, distribution.missing_fraction]),
        observed_fractions=bin_weights / bin_weights.sum(),
        row_count=len(values),
    )


def _compute_psi_terms(expected_fractions: FloatArray, observed_fractions: FloatArray) -> FloatArray:
    return (observed_fractions - expected_fractions) * np.log(observed_fractions / expected_fractions)
