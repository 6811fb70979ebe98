"""Class weighting, undersampling and SMOTE."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.class_weight import compute_sample_weight

from glasstree.errors import InputError
from glasstree.table.dataset import Dataset
from glasstree.table.inference import infer_table
from glasstree.table.target import encode_class_target, encode_regression_target
from glasstree.tuning import resampling
from glasstree.tuning.resampling import (
    ClassWeightResampler,
    RandomUndersampler,
    SmoteResampler,
    find_nearest_neighbors,
)


def make_dataset(X, y, weights=None):
    return Dataset(infer_table(X), encode_class_target(y, len(y)), weights)


def make_imbalanced_data(class_sizes=(200, 20, 7)):
    y = np.repeat(range(len(class_sizes)), class_sizes)
    return np.random.default_rng(0).normal(size=(len(y), 3)), y


def test_class_weight_resampler_matches_sklearn_balanced_weights():
    X, y = make_imbalanced_data()

    assert_allclose(ClassWeightResampler()(make_dataset(X, y)).weights, compute_sample_weight("balanced", y))


@pytest.mark.parametrize(
    ("resampler", "expected_class_sizes"),
    [
        (RandomUndersampler(), [7, 7, 7]),
        (RandomUndersampler(0.1), [70, 20, 7]),
        (SmoteResampler(), [200, 200, 200]),
        (SmoteResampler(0.05), [200, 20, 10]),
        (SmoteResampler(0.01), [200, 20, 7]),
    ],
)
def test_resampler_gives_class_sizes_that_meet_ratio(resampler, expected_class_sizes):
    resampled = resampler(make_dataset(*make_imbalanced_data()))

    assert np.bincount(resampled.target.class_indices).tolist() == expected_class_sizes
    assert resampled.table.to_row_major().shape == (sum(expected_class_sizes), 3)


def test_undersampling_resampler_keeps_labels_and_weights_aligned_with_rows():
    row_indices = np.arange(100)
    dataset = make_dataset({"x": row_indices}, row_indices % 10 == 0, weights=row_indices * 1.0)

    resampled = RandomUndersampler()(dataset)

    kept_indices = resampled.table.columns[0]
    assert_array_equal(resampled.target.values, kept_indices % 10 == 0)
    assert_array_equal(resampled.weights, kept_indices)
    assert len(resampled.weights) == 18  # Row 0 has weight 0, which leaves 9 positive rows.


def test_find_nearest_neighbors_matches_sklearn_on_standardized_columns():
    X = np.random.default_rng(0).normal(size=(300, 4)) * [1, 1e6, 1e-6, 1e200] + [1e9, 0, 0, 0]
    scaled = X / np.abs(X).max(axis=0)
    standardized = (scaled - scaled.mean(axis=0)) / scaled.std(axis=0)
    expected = NearestNeighbors(n_neighbors=5).fit(standardized).kneighbors(return_distance=False)

    assert_array_equal(find_nearest_neighbors(infer_table(X), 5), np.sort(expected))


def test_find_nearest_neighbors_adds_distance_for_different_category_or_missing_value():
    table = infer_table({"kind": list("abab" * 2), "x": [1.0] * 4 + [np.nan] * 4})

    assert find_nearest_neighbors(table, 1).ravel().tolist() == [2, 3, 0, 1, 6, 7, 4, 5]


@pytest.mark.parametrize("chunk_size", [8, 2000])
def test_smote_resampler_interpolates_between_two_rows_of_same_class(monkeypatch, chunk_size):
    monkeypatch.setattr(resampling, "NEIGHBOR_CHUNK_SIZE", chunk_size)
    X, y = make_imbalanced_data((120, 20))

    rows = SmoteResampler()(make_dataset(X, y)).table.to_row_major()

    assert_array_equal(rows[:140], X)
    minority_rows = X[120:]
    pairwise_distances = np.linalg.norm(minority_rows[:, None] - minority_rows, axis=2)
    for synthetic_row in rows[140:]:
        distances = np.linalg.norm(minority_rows - synthetic_row, axis=1)
        assert distances.min() > 0
        # The triangle inequality is an equality only for a point on the segment.
        assert np.isclose(distances[:, None] + distances, pairwise_distances, rtol=1e-9).any()


@pytest.mark.parametrize("positive_count", [1, 2, 3, 30])
def test_smote_resampler_supports_missing_values_categories_and_few_positives(positive_count):
    rng = np.random.default_rng(0)
    X = {
        "amount": np.where(np.arange(300) % 3 == 1, np.nan, rng.random(300)),
        "kind": rng.choice(np.array(["a", "b", "c", None]), 300),
        "count": np.where(np.arange(300) % 5 == 1, np.inf, rng.integers(0, 9, 300)),
        "byte": rng.integers(0, 255, 300).astype(np.uint8),
        "empty": np.full(300, np.nan),
    }
    dataset = make_dataset(X, np.arange(300) < positive_count)

    resampled = SmoteResampler()(dataset)

    synthetic = dict(zip(X, resampled.table.to_row_major(300).T, strict=True))
    positives = dict(zip(X, dataset.table.to_row_major(0, positive_count).T, strict=True))
    assert resampled.target.values[300:].tolist() == [1] * (300 - 2 * positive_count)
    assert set(np.nan_to_num(synthetic["kind"], nan=-1)) == set(np.nan_to_num(positives["kind"], nan=-1))
    assert np.isnan(synthetic["amount"]).any() == np.isnan(positives["amount"]).any()
    assert_array_equal(synthetic["count"], np.floor(synthetic["count"]))
    assert (
        positives["byte"].min()
        <= synthetic["byte"].min()
        <= synthetic["byte"].max()
        <= positives["byte"].max()
    )


def test_smote_resampler_output_depends_only_on_seed():
    dataset = make_dataset(*make_imbalanced_data())

    rows, same_seed_rows, other_seed_rows = (
        SmoteResampler(seed=seed)(dataset).table.to_row_major() for seed in (1, 1, 2)
    )

    assert_array_equal(rows, same_seed_rows)
    assert not np.array_equal(rows, other_seed_rows)


def test_smote_resampler_raises_when_ratio_exceeds_one():
    with pytest.raises(InputError, match="not 2"):
        SmoteResampler(2)


def test_undersampling_resampler_raises_for_regression_target():
    X, y = make_imbalanced_data()
    dataset = replace(make_dataset(X, y), target=encode_regression_target(y, len(y)))

    with pytest.raises(InputError, match="is a continuous target"):
        RandomUndersampler()(dataset)


def test_smote_resampler_raises_when_output_exceeds_max_synthetic_values(monkeypatch):
    monkeypatch.setattr(resampling, "MAX_SYNTHETIC_VALUES", 1000)

    with pytest.raises(InputError, match="373 rows of 3 columns"):
        SmoteResampler()(make_dataset(*make_imbalanced_data()))
