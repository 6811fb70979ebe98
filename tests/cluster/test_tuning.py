"""The self-tuning estimators on a Dask frame, where one validation set selects the tree's size."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

from glasstree import AutoTreeClassifier, AutoTreeRegressor, C45Classifier, CARTClassifier, CARTRegressor
from glasstree.errors import InputError
from tests.cluster.helpers import assert_same_tree, fit_on_dask, make_payments, to_dask_frame

X, TARGETS = make_payments()

ROW_COUNT = 6000
INTEGER_FEATURES = pd.DataFrame(
    np.random.default_rng(0).integers(0, 20, (ROW_COUNT, 4)), columns=list("abcd")
)
MATCHES_RULE = (INTEGER_FEATURES.a > 9) & (INTEGER_FEATURES.b > 4)  # A tree of three leaves represents it.


@pytest.mark.parametrize("estimator_class", [AutoTreeClassifier, AutoTreeRegressor])
def test_tune_tree_recovers_noisy_rule_without_extra_leaves(client, estimator_class):
    is_flipped = np.random.default_rng(1).random(ROW_COUNT) < 0.1
    y = (MATCHES_RULE ^ is_flipped).astype(int)

    fitted = fit_on_dask(estimator_class(max_depth=6), INTEGER_FEATURES, y)

    assert fitted.get_n_leaves() == 3
    assert (fitted.predict(INTEGER_FEATURES) > 0.5).tolist() == MATCHES_RULE.tolist()
    assert fitted.model_.tree.row_count[0] == ROW_COUNT


def test_tune_tree_selects_one_leaf_for_random_labels():
    y = np.random.default_rng(2).random(ROW_COUNT) < 0.3

    assert fit_on_dask(AutoTreeClassifier(max_depth=6), INTEGER_FEATURES, y).get_n_leaves() == 1


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("estimator_class", [AutoTreeClassifier, AutoTreeRegressor])
def test_tune_tree_with_times_validates_on_latest_rows(estimator_class, is_weighted):
    y = MATCHES_RULE * 1.0 + INTEGER_FEATURES.c / 20 + np.random.default_rng(3).normal(size=ROW_COUNT)
    if estimator_class is AutoTreeClassifier:
        y = y > 1
    weights = np.random.default_rng(4).lognormal(size=ROW_COUNT) if is_weighted else None
    row_indices = np.arange(ROW_COUNT)

    fitted = fit_on_dask(estimator_class(max_depth=4), INTEGER_FEATURES, y, weights, times=row_indices)

    folds = [(row_indices[:4800], row_indices[4800:])]
    reference = estimator_class(max_depth=4, cv=folds).fit(INTEGER_FEATURES, y, weights)
    assert_allclose(
        [point[:4] for point in fitted.curve_], [point[:4] for point in reference.curve_], rtol=1e-9
    )
    assert_allclose(fitted.predict(INTEGER_FEATURES), reference.predict(INTEGER_FEATURES), rtol=1e-9)


def test_tune_tree_is_invariant_to_partitioning():
    estimator = AutoTreeClassifier(max_depth=5)

    with_four_partitions = fit_on_dask(estimator, X, TARGETS.label)
    with_two_partitions = fit_on_dask(estimator, X, TARGETS.label, boundaries=(0.1,))

    assert_same_tree(with_four_partitions, with_two_partitions)


def test_tune_tree_holds_out_entire_groups():
    """The feature identifies the group, so it predicts the label only if a group is on both sides."""
    groups = np.repeat(np.arange(200), 20)
    rng = np.random.default_rng(5)
    features = pd.DataFrame({"group_value": rng.normal(size=200)[groups] + rng.normal(0, 1e-6, len(groups))})
    y = rng.integers(0, 2, 200)[groups]
    estimator = AutoTreeClassifier(max_depth=8)

    def get_best_brier_score(**options):
        return min(point.loss for point in fit_on_dask(estimator, features, y, **options).curve_)

    assert get_best_brier_score() < 0.2
    # Guessing gives 0.25, and there are 40 held-out groups.
    assert get_best_brier_score(groups=groups) > 0.22


def test_tune_tree_drops_identifier_with_warning():
    with pytest.warns(UserWarning, match="Left out 'id'"):
        fitted = fit_on_dask(AutoTreeClassifier(max_depth=3), X.assign(id=X.index + 5000), TARGETS.label)

    assert list(fitted.left_out_) == ["id"]


@pytest.mark.parametrize(
    ("estimator", "option_name"),
    [
        (C45Classifier(), "C4.5"),
        (CARTClassifier(missing="surrogate"), "missing='surrogate'"),
        (CARTClassifier(soft_margin=0.1), "soft_margin"),
        (CARTRegressor(criterion="absolute_error"), "absolute_error"),
        (AutoTreeClassifier(rule="one_se"), "one_se"),
        (AutoTreeClassifier(cv=KFold()), "splitter in cv"),
        (AutoTreeRegressor(scoring="mae"), "scoring='mae'"),
    ],
    ids=str,
)
def test_fit_rejects_unsupported_option_before_reading_rows(estimator, option_name):
    table = X.assign(y=TARGETS.grade)
    failing_frame = to_dask_frame(table).map_partitions(lambda _: 1 / 0, meta=table[:0])

    with pytest.raises(InputError, match=f"{option_name}.* is not supported on a cluster"):
        estimator.fit(failing_frame[list(X)], failing_frame.y)
