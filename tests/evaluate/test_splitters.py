import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glasstree.errors import InputError
from glasstree.evaluate.splitters import (
    make_grouped_folds,
    make_grouped_holdout,
    make_stratified_folds,
    make_stratified_holdout,
    make_time_folds,
    make_time_holdout,
)

LABELS = np.random.default_rng(0).permutation(np.repeat([0, 1, 3], [200, 41, 2]))
GROUPS = np.random.default_rng(1).integers(0, 60, len(LABELS))
RANDOM_FOLD_FACTORIES = {
    "make_stratified_folds": lambda seed: make_stratified_folds(LABELS, 5, seed=seed),
    "make_grouped_folds": lambda seed: make_grouped_folds(GROUPS, 5, labels=LABELS, seed=seed),
}


@pytest.mark.parametrize("make_folds", RANDOM_FOLD_FACTORIES.values(), ids=RANDOM_FOLD_FACTORIES)
def test_make_folds_tests_each_row_once_and_trains_on_the_rest(make_folds):
    folds = make_folds(0)

    assert sorted(np.concatenate([test_indices for _, test_indices in folds])) == list(range(len(LABELS)))
    for train_indices, test_indices in folds:
        assert_array_equal(train_indices, np.setdiff1d(np.arange(len(LABELS)), test_indices))


@pytest.mark.parametrize("make_folds", RANDOM_FOLD_FACTORIES.values(), ids=RANDOM_FOLD_FACTORIES)
def test_make_folds_depends_only_on_seed(make_folds):
    def list_test_sets(seed):
        return [test_indices.tolist() for _, test_indices in make_folds(seed)]

    assert list_test_sets(1) == list_test_sets(1) != list_test_sets(2)


def test_make_stratified_folds_balances_sizes_and_classes_within_one_row():
    folds = make_stratified_folds(LABELS)
    class_counts = np.array([np.bincount(LABELS[test_indices], minlength=4) for _, test_indices in folds])

    assert np.ptp(class_counts, axis=0).max() == 1
    assert np.ptp(class_counts.sum(axis=1)) == 1


@pytest.mark.parametrize("group_count", [100, 5000])
def test_make_grouped_folds_and_holdout_keep_groups_together_and_balance_rare_class(group_count):
    rng = np.random.default_rng(2)
    groups = rng.integers(0, group_count, 20_000)
    labels = (rng.random(20_000) < 0.01).astype(np.int8)

    folds = make_grouped_folds(groups, 5, labels=labels)
    holdout = make_grouped_holdout(groups, 0.2, labels=labels)

    for train_indices, test_indices in [*folds, holdout]:
        assert not set(groups[train_indices]) & set(groups[test_indices])
        assert len(test_indices) == pytest.approx(4000, rel=0.06)
        assert labels[test_indices].sum() == pytest.approx(labels.sum() / 5, abs=3)


def test_make_grouped_folds_and_holdout_are_nonempty_with_uneven_groups():
    groups = np.array(["a"] * 50 + ["b", "c"], dtype=object)

    assert sorted(len(test_indices) for _, test_indices in make_grouped_folds(groups, 3)) == [1, 1, 50]
    assert len(make_grouped_holdout(groups, 0.01)[1]) == 1


def test_make_time_folds_trains_on_all_earlier_rows_when_times_are_unsorted():
    times = np.random.default_rng(3).permutation(np.repeat(np.arange(6.0), 10))

    for period, (train_indices, test_indices) in enumerate(make_time_folds(times, 5), start=1):
        assert_array_equal(train_indices, np.flatnonzero(times < period))
        assert_array_equal(test_indices, np.flatnonzero(times == period))


@pytest.mark.parametrize("row_counts", [[97, 1, 1, 1], [1, 97, 1, 1], [1, 1, 1, 97]])
def test_make_time_folds_is_nonempty_when_one_time_dominates(row_counts):
    times = np.repeat(np.arange(4), row_counts)

    assert [set(times[test_indices]) for _, test_indices in make_time_folds(times, 3)] == [{1}, {2}, {3}]


def test_make_time_holdout_splits_at_nearest_change_of_time():
    times = np.array([5, 1, 2, 3, 3, 3, 3, 4, 4, 0], dtype="datetime64[D]")

    _, test_indices = make_time_holdout(times, 0.4)

    assert test_indices.tolist() == [0, 7, 8]


def test_make_stratified_holdout_takes_fraction_and_keeps_every_class_in_training():
    labels = np.repeat([0, 1, 2], [80, 20, 1])

    assert np.bincount(labels[make_stratified_holdout(labels, 0.25)[1]]).tolist() == [20, 5]
    assert set(labels[make_stratified_holdout(labels, 0.99)[0]]) == {0, 1, 2}
    assert [len(indices) for indices in make_stratified_holdout(np.zeros(3, int), 0.01)] == [2, 1]


@pytest.mark.parametrize(
    ("make_split", "arguments", "message"),
    [
        (make_stratified_folds, (np.zeros(3, int), 5), "5 folds need as many rows, but there are 3"),
        (make_stratified_folds, (np.zeros(9, int), 1), "at least 2 folds"),
        (make_stratified_holdout, (np.zeros(1, int),), "too few rows"),
        (make_stratified_holdout, (np.zeros(9, int), 25), "between 0 and 1"),
        (make_grouped_folds, (np.array([1, 1, 2]), 3), "as many groups, but there are 2"),
        (make_grouped_folds, (np.array(["a", None, "b"]), 2), "Row 1 has no group"),
        (make_grouped_holdout, (np.ones(4),), "two groups"),
        (make_time_holdout, (np.ones(4),), "2 distinct times, but there are 1"),
        (make_time_folds, (np.array([1, 2, np.nan]), 2), "Row 2 has no time"),
    ],
)
def test_splitter_raises_when_split_is_impossible(make_split, arguments, message):
    with pytest.raises(InputError, match=message):
        make_split(*arguments)
