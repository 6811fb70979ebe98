"""Copies of a row are no evidence, but rows that are equal by chance are."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from glasstree import AutoTreeClassifier, AutoTreeRegressor, fraud_study, train_model
from glasstree.evaluate.splitters import make_folds, split_holdout
from glasstree.table.dataset import Dataset
from glasstree.table.inference import infer_table
from glasstree.table.target import encode_class_target
from glasstree.training.duplicates import find_duplicates
from tests.tables import load_table


def make_noise(seed, row_count=200):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)).round(3), columns=["a", "b", "c"])
    return frame.assign(label=rng.choice(["no", "yes"], row_count))


def repeat_rows(frame, copy_count):
    return pd.concat([frame] * copy_count).sample(frac=1, random_state=0).reset_index(drop=True)


@pytest.mark.parametrize("copy_count", [2, 5, 20])
def test_train_model_finds_one_leaf_and_chance_accuracy_in_repeated_noise(copy_count):
    result = train_model(repeat_rows(make_noise(copy_count), copy_count), "label")

    assert result.model.tree.leaf_count == 1
    assert result.report.accuracy.model == pytest.approx(0.5, abs=0.1)
    assert any(f"Found {200 * (copy_count - 1):,} duplicate rows" in message for message in result.messages)


@pytest.mark.parametrize("seed", range(4))
def test_auto_tree_finds_one_leaf_in_bootstrapped_and_oversampled_noise(seed):
    noise = make_noise(seed)
    bootstrapped = noise.sample(600, replace=True, random_state=seed)
    rare_rows = noise[noise.label == "yes"][:15]
    oversampled = pd.concat([noise[noise.label == "no"], *[rare_rows] * 7])

    for frame in (bootstrapped, oversampled):
        assert AutoTreeClassifier().fit(frame.drop(columns="label"), frame.label).get_n_leaves() == 1
    assert AutoTreeRegressor().fit(bootstrapped[["a", "b"]], bootstrapped.c).get_n_leaves() == 1


def test_train_model_finds_copies_that_differ_only_in_unused_columns():
    frame = repeat_rows(make_noise(0), 5)
    frame = frame.assign(row_id=[f"id{index}" for index in frame.index], batch=frame.index % 7)

    with pytest.warns(UserWarning, match="Left out 'row_id'"):
        result = train_model(frame, "label", ignore=["batch"])

    assert result.model.tree.leaf_count == 1
    assert result.model.metadata.duplicate_count == 800


def test_train_model_finds_nothing_in_repeated_noise_on_dask():
    frame = dd.from_pandas(repeat_rows(make_noise(0), 5), npartitions=3)

    with dask.config.set(scheduler="synchronous"):
        result = train_model(frame, "label")
        estimator = AutoTreeClassifier().fit(frame.drop(columns="label"), frame.label)

    assert result.model.tree.leaf_count == estimator.get_n_leaves() == 1
    assert result.report.accuracy.model == pytest.approx(0.5, abs=0.15)


def test_fraud_study_finds_nothing_in_repeated_noise():
    assert fraud_study(repeat_rows(make_noise(0), 5), "label", compare=False).model.tree.leaf_count == 1


@pytest.mark.parametrize("table_name", ["credit_g", "vote", "iris"])
@pytest.mark.filterwarnings("ignore:Column .* may leak")
def test_train_model_gives_about_same_tree_and_score_for_table_repeated_twice(table_name):
    X, y = load_table(table_name)
    frame = X.assign(label=y)

    original, doubled = (train_model(rows, "label") for rows in (frame, pd.concat([frame, frame])))

    assert doubled.model.tree.leaf_count == pytest.approx(original.model.tree.leaf_count, abs=2)
    assert doubled.report.accuracy.model == pytest.approx(original.report.accuracy.model, abs=0.03)
    assert (doubled.model.predict(X) == original.model.predict(X)).mean() > 0.95


@pytest.mark.parametrize("noise_rate", [0, 0.1])
def test_train_model_learns_parity_from_table_with_few_possible_rows(noise_rate):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (2000, 4))
    labels = (bits[:, :3].sum(axis=1) + (rng.random(2000) < noise_rate)) % 2
    frame = pd.DataFrame(bits, columns=list("abcd")).assign(label=labels)

    result = train_model(frame, "label")

    assert result.model.metadata.duplicate_count == 0
    assert result.report.accuracy.model == pytest.approx(1 - noise_rate, abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_split_holdout_and_make_folds_never_separate_copies(seed):
    frame = make_noise(seed).sample(500, replace=True, random_state=seed)
    table, target = infer_table(frame.drop(columns="label")), encode_class_target(frame.label, 500)
    dataset = Dataset(table, target, copy_ids=find_duplicates(table, target).original_rows)

    for train, test in [split_holdout(dataset, 0.25, seed), *make_folds(dataset, 5, seed)]:
        assert sorted([*train, *test]) == list(range(500))
        assert not set(frame.index[train]) & set(frame.index[test])


def test_split_holdout_follows_time_order_despite_copies():
    frame = repeat_rows(make_noise(0), 2)
    table, target = infer_table(frame.drop(columns="label")), encode_class_target(frame.label, 400)
    dataset = Dataset(
        table, target, times=np.arange(400), copy_ids=find_duplicates(table, target).original_rows
    )

    assert split_holdout(dataset, 0.25)[1].tolist() == list(range(300, 400))
