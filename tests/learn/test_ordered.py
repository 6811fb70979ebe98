"""An ordered categorical feature must give the tree that its ranks give as numbers."""

from dataclasses import replace

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glasstree.cluster.dataset import load_distributed_dataset
from glasstree.cluster.grower import grow_tree
from glasstree.cluster.partitions import PartitionedFrame
from glasstree.learn.cart import CartLearner
from glasstree.learn.id3_c45 import C45Learner, ID3Learner
from glasstree.model.conditions import SetCondition
from glasstree.model.serialization import deserialize_model, serialize_model
from glasstree.table.dataset import Dataset
from glasstree.table.schema import Column, Schema
from glasstree.table.table import Table
from glasstree.table.target import encode_class_target


def make_datasets(level_count, seed=0):
    """Return the same rows with an ordered feature, and with its ranks as numbers."""
    rng = np.random.default_rng(seed)
    ranks = rng.integers(0, level_count, 900).astype(float)
    other = ranks / level_count + rng.normal(0, 0.3, 900)
    y = np.sin(ranks / level_count * 5) + other + rng.normal(0, 0.5, 900) > 0.5
    ranks[rng.random(900) < 0.1] = np.nan
    other[rng.random(900) < 0.1] = np.nan
    ordered = Column("grade", "category", tuple(f"g{rank}" for rank in range(level_count)), is_ordered=True)
    return [
        Dataset(Table(Schema.of((column, Column("other"))), 900, [ranks, other]), encode_class_target(y, 900))
        for column in (ordered, Column("grade"))
    ]


@pytest.mark.parametrize("level_count", [2, 7, 300])
@pytest.mark.parametrize(
    "learner",
    [
        CartLearner(),
        CartLearner(missing="surrogate", max_depth=6),
        CartLearner(monotonic_cst={"grade": -1}),
        CartLearner(category_splits="single", max_leaf_nodes=20),
        C45Learner(cuts="midpoint"),
    ],
)
def test_fit_splits_ordered_feature_like_its_ranks(learner, level_count):
    ordered, numeric = make_datasets(level_count)

    model = deserialize_model(serialize_model(learner.fit(ordered)))

    expected = learner.fit(numeric)
    assert model.schema == ordered.table.schema
    assert model.tree.feature.tolist() == expected.tree.feature.tolist()
    assert_allclose(model.predict_values(ordered.table), expected.predict_values(numeric.table))


def test_grow_tree_on_dask_splits_ordered_feature_as_in_memory():
    dataset = make_datasets(7)[0]
    dataset = replace(dataset, table=dataset.table.select_features([0]))
    schema = Schema.of(dataset.table.schema.feature_columns)
    codes = np.nan_to_num(dataset.table.columns[0], nan=-1).astype(int)
    frame = pd.DataFrame(
        {"grade": pd.Categorical.from_codes(codes, schema.inputs[0].levels), "y": dataset.target.values}
    )
    frame = dd.from_pandas(frame, npartitions=2)
    learner = CartLearner(max_depth=2)

    with dask.config.set(scheduler="synchronous"):
        distributed = load_distributed_dataset(PartitionedFrame(frame[["grade"]], frame.y), None, True)
        reader = replace(distributed._reader, summary=replace(distributed.summary, schema=schema))
        tree = grow_tree(learner, replace(distributed, _reader=reader).select_features(schema), 1).tree

    assert tree.conditions.branches.tolist() == learner.fit(dataset).tree.conditions.branches.tolist()


def test_id3_fit_gives_each_ordered_level_a_branch():
    dataset = make_datasets(7)[0]

    model = ID3Learner().fit(replace(dataset, table=dataset.table.select_features([0])))

    assert model.tree.leaf_count == 7


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ((0, 1, 2), "grade <= C"),
        ((2, 3), "grade > B"),
        ((1, 2), "A < grade <= C"),
        ((1,), "grade = B"),
        ((0, 2), "grade in {A, C}"),
    ],
)
def test_set_condition_shows_range_of_ordered_levels_by_label(codes, expected):
    assert str(SetCondition(Column("grade", "category", tuple("ABCD"), is_ordered=True), codes)) == expected
