"""Seeded cross-validation folds and holdout splits.

Every split is a pair ``(train_indices, test_indices)`` of ascending row indices. Neither array is empty.
"""

from itertools import pairwise

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.formatting import format_count, format_plural
from glasstree.table.dataset import Dataset
from glasstree.table.target import Target

type Fold = tuple[IntArray, IntArray]

# The largest groups determine the balance, so they are assigned one at a time. The remaining groups are
# small enough to be assigned in bulk.
_MAX_GREEDY_GROUPS = 500
_UNASSIGNED = -1


def split_holdout(dataset: Dataset, test_fraction: float, seed: int = 0) -> Fold:
    """Hold out ``test_fraction`` of the rows. Every interface splits its rows here and in ``make_folds``.

    Times decide the split if there are any, and otherwise groups. Without either the split is random and
    stratified by class, and the copies of a row follow it.
    """
    if dataset.times is not None:
        return make_time_holdout(dataset.times, test_fraction)
    strata = _get_strata(dataset.target)
    if dataset.groups is not None:
        return make_grouped_holdout(dataset.groups, test_fraction, labels=strata, seed=seed)
    original_rows = dataset.find_original_rows()
    holdout = make_stratified_holdout(strata[original_rows], test_fraction, seed=seed)
    return _include_copies(dataset, original_rows, holdout)


def make_folds(dataset: Dataset, fold_count: int, seed: int = 0, *, allow_fewer: bool = False) -> list[Fold]:
    """Return cross-validation folds, by the rules of ``split_holdout``.

    Too few rows give fewer folds, or none. Too few times or groups are an error, unless ``allow_fewer``.
    """
    strata = _get_strata(dataset.target)
    if dataset.times is not None:
        if allow_fewer and (time_count := len(np.unique_counts(dataset.times).values)) <= fold_count:
            if time_count <= 2:
                return [make_time_holdout(dataset.times)]
            fold_count = time_count - 1
        return make_time_folds(dataset.times, fold_count)
    if dataset.groups is not None:
        if allow_fewer:
            fold_count = max(2, min(fold_count, _encode_groups(dataset.groups)[1]))
        return make_grouped_folds(dataset.groups, fold_count, labels=strata, seed=seed)
    original_rows = dataset.find_original_rows()
    if len(original_rows) < 2:
        return []
    folds = make_stratified_folds(strata[original_rows], min(fold_count, len(original_rows)), seed=seed)
    return [_include_copies(dataset, original_rows, fold) for fold in folds]


def _get_strata(target: Target) -> IntArray:
    """Return the class indices, or a single stratum in regression."""
    return np.zeros(len(target.values), np.intp) if target.is_regression else target.class_indices


def _include_copies(dataset: Dataset, original_rows: IntArray, fold: Fold) -> Fold:
    """Convert a fold of ``original_rows`` to a fold of all rows."""
    if dataset.copy_ids is None:
        return fold
    is_test_id = np.zeros(dataset.copy_ids.max() + 1, bool)
    is_test_id[dataset.copy_ids[original_rows[fold[1]]]] = True
    return _split_by_mask(is_test_id[dataset.copy_ids])


def make_stratified_folds(labels: IntArray, fold_count: int = 5, *, seed: int = 0) -> list[Fold]:
    """Return random folds that divide each class evenly.

    A class with fewer than ``fold_count`` rows is absent from some test sets.
    """
    row_count = len(labels)
    _check_fold_count(fold_count, row_count, "row")
    row_folds = np.empty(row_count, np.int32)
    row_folds[_shuffle_within_classes(labels, seed)] = np.arange(row_count, dtype=np.int32) % fold_count
    return [_split_by_mask(row_folds == fold_index) for fold_index in range(fold_count)]


def make_grouped_folds(
    groups: Array, fold_count: int = 5, *, labels: IntArray | None = None, seed: int = 0
) -> list[Fold]:
    """Return folds that never divide a group, as balanced in size and in ``labels`` as the groups allow."""
    group_codes, group_count = _encode_groups(groups)
    _check_fold_count(fold_count, group_count, "group")
    row_folds = _assign_groups(group_codes, labels, np.full(fold_count, 1 / fold_count), seed)
    return [_split_by_mask(row_folds == fold_index) for fold_index in range(fold_count)]


def make_time_folds(times: Array, fold_count: int = 5) -> list[Fold]:
    """Return expanding-window folds over ``fold_count + 1`` consecutive periods.

    Each period but the first is a test set, whose training set is all earlier rows. ``times`` need not be
    sorted. Rows with equal times stay in one period.
    """
    _check_fold_count(fold_count, len(times), "row")
    period_starts = _find_period_starts(times, np.arange(1, fold_count + 1) / (fold_count + 1))
    prefix_masks = [times < start for start in period_starts]
    prefix_masks.append(np.ones(len(times), bool))
    return [
        (np.flatnonzero(is_train), np.flatnonzero(is_train_or_test & ~is_train))
        for is_train, is_train_or_test in pairwise(prefix_masks)
    ]


def make_stratified_holdout(labels: IntArray, test_fraction: float = 0.25, *, seed: int = 0) -> Fold:
    """Hold out ``test_fraction`` of each class, to within one row. Every class keeps a training row."""
    _check_test_fraction(test_fraction)
    row_count = len(labels)
    class_counts = np.bincount(labels)
    if class_counts.max(initial=0) < 2:
        raise InputError(f"There are too few rows ({row_count}) to hold any out. Supply more rows.")
    test_ends = np.cumsum(class_counts) - class_counts + compute_test_counts(class_counts, test_fraction)
    is_test = np.empty(row_count, bool)
    is_test[_shuffle_within_classes(labels, seed)] = np.arange(row_count) < np.repeat(test_ends, class_counts)
    return _split_by_mask(is_test)


def compute_test_counts(class_counts: IntArray, test_fraction: float) -> IntArray:
    """Return how many rows of each class a stratified holdout has."""
    # Rounding the cumulative count keeps many small classes from all rounding in the same direction.
    requested_counts = np.diff(np.rint(np.cumsum(class_counts) * test_fraction), prepend=0).astype(np.intp)
    test_counts: IntArray = np.minimum(requested_counts, np.maximum(class_counts - 1, 0))
    if not test_counts.any():
        test_counts[class_counts.argmax()] = 1
    return test_counts


def make_grouped_holdout(
    groups: Array, test_fraction: float = 0.25, *, labels: IntArray | None = None, seed: int = 0
) -> Fold:
    """Hold out entire groups, as close to ``test_fraction`` of each class as the groups allow."""
    _check_test_fraction(test_fraction)
    group_codes, group_count = _encode_groups(groups)
    if group_count < 2:
        raise InputError(
            f"A grouped holdout needs at least two groups, not {group_count}. Group by another column."
        )
    row_subsets = _assign_groups(group_codes, labels, np.array([1 - test_fraction, test_fraction]), seed)
    return _split_by_mask(row_subsets == 1)


def make_time_holdout(times: Array, test_fraction: float = 0.25) -> Fold:
    """Hold out the latest rows, as close to ``test_fraction`` as possible without separating equal times."""
    _check_test_fraction(test_fraction)
    (test_start,) = _find_period_starts(times, np.array([1 - test_fraction]))
    return _split_by_mask(times >= test_start)


def _split_by_mask(is_test: Array) -> Fold:
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def _check_fold_count(fold_count: int, available_count: int, unit: str) -> None:
    if fold_count < 2:
        raise InputError(f"Cross-validation needs at least 2 folds, not {fold_count}.")
    if fold_count > available_count:
        raise InputError(
            f"{format_count(fold_count)} folds need as many {unit}s, but there are "
            f"{format_count(available_count)}. Use fewer folds."
        )


def _check_test_fraction(test_fraction: float) -> None:
    if not 0 < test_fraction < 1:
        raise InputError(
            f"The held-out fraction must lie between 0 and 1, such as 0.25, not {test_fraction}."
        )


def _check_no_missing(is_missing: Array, value_name: str) -> None:
    missing_indices = np.flatnonzero(is_missing)
    if len(missing_indices):
        raise InputError(
            f"Row {missing_indices[0]} has no {value_name}. "
            f"Fill in or remove the {format_plural(len(missing_indices), 'such row')}."
        )


def _shuffle_within_classes(labels: IntArray, seed: int) -> IntArray:
    """Return the row indices sorted by class, in random order within each class."""
    shuffled_indices = np.random.default_rng(seed).permutation(len(labels))
    narrow_labels = labels.astype(np.min_scalar_type(labels.max()))  # NumPy radix-sorts up to 16 bits.
    return shuffled_indices[np.argsort(narrow_labels[shuffled_indices], kind="stable")]


def _find_period_starts(times: Array, quantiles: FloatArray) -> Array:
    """Return one distinct time per quantile, with that fraction of the rows before it, if ties allow."""
    _check_no_missing(times != times, "time")  # Only NaN and NaT differ from themselves.
    sorted_times = np.sort(times)
    boundaries = np.flatnonzero(sorted_times[1:] != sorted_times[:-1]) + 1
    if len(boundaries) < len(quantiles):
        distinct_count = min(len(boundaries) + 1, len(times))
        raise InputError(
            f"Splitting by time needs {len(quantiles) + 1} distinct times, but there are {distinct_count}. "
            "Use fewer folds, or do not split by time."
        )
    nearest_indices = np.searchsorted((boundaries[1:] + boundaries[:-1]) / 2, quantiles * len(times))
    # Ties can map several quantiles to one boundary. Make the indices strictly increasing, and cap each so
    # that enough boundaries remain for the later quantiles.
    offsets = np.arange(len(quantiles))
    max_first_index = len(boundaries) - len(quantiles)
    selected_indices = np.minimum(np.maximum.accumulate(nearest_indices - offsets), max_first_index) + offsets
    return sorted_times[boundaries[selected_indices]]


def _encode_groups(groups: Array) -> tuple[IntArray, int]:
    """Return each row's group code, and the number of groups."""
    is_missing = groups != groups
    if groups.dtype == object:
        is_missing |= groups == np.array(None)
    _check_no_missing(is_missing, "group")
    distinct_groups, group_codes = np.unique(groups, return_inverse=True)
    return group_codes, len(distinct_groups)


def _assign_groups(
    group_codes: IntArray, labels: IntArray | None, subset_fractions: FloatArray, seed: int
) -> IntArray:
    """Return each row's subset index.

    Subset ``i`` gets entire groups, and about ``subset_fractions[i]`` of every class.
    """
    labels = np.zeros(len(group_codes), np.intp) if labels is None else labels.astype(np.intp)
    class_counts = np.bincount(labels)
    row_weights = 1 / class_counts[labels]  # Each class sums to 1, so a row of a rare class weighs more.
    group_count = int(group_codes.max()) + 1
    shuffled_groups = np.random.default_rng(seed).permutation(group_count)
    group_weights = np.bincount(group_codes, row_weights)
    groups_by_weight = shuffled_groups[np.argsort(-group_weights[shuffled_groups], kind="stable")]
    large_groups = groups_by_weight[: max(_MAX_GREEDY_GROUPS, len(subset_fractions))]

    group_ranks = np.full(group_count, _UNASSIGNED)
    group_ranks[large_groups] = np.arange(len(large_groups))
    row_ranks = group_ranks[group_codes]
    row_indices = np.flatnonzero(row_ranks != _UNASSIGNED)
    group_class_weights = np.zeros((len(large_groups), len(class_counts)))
    np.add.at(group_class_weights, (row_ranks[row_indices], labels[row_indices]), row_weights[row_indices])
    group_subsets = np.full(group_count, _UNASSIGNED)
    group_subsets[large_groups] = _assign_greedily(group_class_weights, subset_fractions)

    if len(large_groups) < group_count:
        # The rarest class is assigned first. The rows of other classes in its groups move with it.
        for label in np.argsort(class_counts, kind="stable"):
            group_row_counts = np.bincount(group_codes[labels == label], minlength=group_count)
            _assign_in_bulk(group_subsets, shuffled_groups, group_row_counts, subset_fractions)
    return group_subsets[group_codes]


def _assign_greedily(group_class_weights: FloatArray, subset_fractions: FloatArray) -> IntArray:
    """Assign each group in turn to the subset in which it adds least to the squared imbalance.

    ``group_class_weights[group, class]`` is the fraction of that class's rows that are in the group.
    """
    group_count, class_count = group_class_weights.shape
    subset_class_weights = np.zeros((len(subset_fractions), class_count))
    group_subsets = np.empty(group_count, np.intp)
    for group_index, class_weights in enumerate(group_class_weights):
        subset_weights = subset_class_weights.sum(axis=1)
        costs = (subset_class_weights + class_weights / 2) @ class_weights / subset_fractions
        remaining_group_count = group_count - group_index
        if np.count_nonzero(subset_weights == 0) >= remaining_group_count:  # No subset may stay empty.
            costs[subset_weights > 0] = np.inf
        subset_index = np.lexsort((subset_weights / subset_fractions, costs))[0]
        group_subsets[group_index] = subset_index
        subset_class_weights[subset_index] += class_weights
    return group_subsets


def _assign_in_bulk(
    group_subsets: IntArray,
    shuffled_groups: IntArray,
    group_row_counts: IntArray,
    subset_fractions: FloatArray,
) -> None:
    """Assign the unassigned groups that contain one class, overwriting their entries in ``group_subsets``.

    ``group_row_counts`` counts that class's rows in each group. The groups are divided among the subsets in
    proportion to the number of such rows that each subset still lacks.
    """
    is_assigned = group_subsets != _UNASSIGNED
    is_pending = (group_row_counts > 0) & ~is_assigned
    pending_groups = shuffled_groups[is_pending[shuffled_groups]]
    if not len(pending_groups):
        return
    assigned_counts = np.bincount(
        group_subsets[is_assigned], group_row_counts[is_assigned], minlength=len(subset_fractions)
    )
    deficits = np.maximum(subset_fractions * group_row_counts.sum() - assigned_counts, 0)
    pending_counts = group_row_counts[pending_groups]
    midpoints = (np.cumsum(pending_counts) - pending_counts / 2) / pending_counts.sum()
    group_subsets[pending_groups] = np.searchsorted(np.cumsum(deficits)[:-1] / deficits.sum(), midpoints)
