"""A generated loan table, and a recount of a tree in plain Python."""

from collections import defaultdict

import numpy as np
import polars as pl

from glasstree.model.conditions import SetCondition, build_splits
from glasstree.model.node_paths import list_node_paths

REGIONS = ["east", "north", "south", "west", 'o\'brien "北"']


def make_loans(row_count=400, seed=0, missing_fraction=0.0):
    """Return ``(X, y, loss)``. The risk falls with income, and is higher with the flag and in the south."""
    rng = np.random.default_rng(seed)
    income = rng.uniform(500, 6000, row_count).round()
    region = rng.choice(REGIONS, row_count)
    flag = rng.choice(["no", "yes"], row_count, p=[0.7, 0.3])
    log_odds = (2000 - income) / 1200 + 1.5 * (flag == "yes") + (region == "south") - 0.8
    X = pl.DataFrame(
        {"income": income, "age": rng.integers(20, 70, row_count), "region": region, "flag": flag}
    )
    X = pl.DataFrame(
        [column.scatter(np.flatnonzero(rng.random(row_count) < missing_fraction), None) for column in X]
    )
    is_bad = rng.random(row_count) < 1 / (1 + np.exp(-log_odds))
    return (
        X,
        pl.Series("outcome", np.where(is_bad, "bad", "good")),
        pl.Series("loss", log_odds + rng.normal(size=row_count)),
    )


def find_branch(split, record):
    for split_condition in split.conditions:
        value = record[split_condition.column.name]
        for branch, condition in enumerate(split_condition.branch_conditions):
            if value is None or condition is None:
                continue
            if (
                value in condition.levels
                if isinstance(condition, SetCondition)
                else condition.low < value <= condition.high
            ):
                return branch
    return split.missing_branch


def recount_nodes(model, X, weights):
    """Return [nodes, rows]: each row's fraction in each node. It reads no statistic of ``model``."""
    records = X.to_dicts()
    fractions = np.zeros((model.tree.node_count, len(records)))
    fractions[0] = weights > 0
    for node, split in enumerate(build_splits(model)):
        if split is None:
            continue
        rows_by_branch = defaultdict(list)
        for row in np.flatnonzero(fractions[node]):
            rows_by_branch[find_branch(split, records[row])].append(row)
        totals = np.array(
            [(fractions[node] * weights)[rows_by_branch[b]].sum() for b in range(len(split.children))]
        )
        shares = totals / totals.sum() if totals.any() else np.full(len(totals), 1 / len(totals))
        for branch, child in enumerate(split.children):
            fractions[child, rows_by_branch[branch]] = fractions[node, rows_by_branch[branch]]
            fractions[child, rows_by_branch[None]] = fractions[node, rows_by_branch[None]] * shares[branch]
    return fractions


def assert_counts_match_recount(model, X, y, sample_weight=None):
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    fractions = recount_nodes(model, X, weights)
    tree = model.tree
    np.testing.assert_array_equal(tree.row_count, (fractions > 0).sum(axis=1))
    np.testing.assert_allclose(tree.weight, fractions @ weights, atol=1e-9)
    if model.is_regression:
        expected = (fractions @ (weights * y.to_numpy()) / np.maximum(tree.weight, 1e-300))[:, None]
    else:
        is_class = y.to_numpy()[:, None] == np.array(model.classes)
        np.testing.assert_allclose(tree.observed_class_counts, fractions @ is_class, atol=1e-9)
        np.testing.assert_allclose(tree.class_weights, (fractions * weights) @ is_class, atol=1e-9)
        expected = (fractions * weights) @ is_class / np.maximum(tree.weight, 1e-300)[:, None]
    overrides = model.metadata.overridden_leaves
    is_estimated = (tree.weight > 0) & [path not in overrides for path in list_node_paths(tree)]
    np.testing.assert_allclose(tree.value[is_estimated], expected[is_estimated], atol=1e-9)
