"""``TreeSearchCV`` with joblib's Dask backend."""

import os

import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from glasstree import C45Classifier, CARTClassifier, CARTRegressor, TreeSearchCV
from glasstree.errors import InputError
from glasstree.estimators.search_scoring import SearchData
from tests.cluster.helpers import make_payments, to_dask_frame

X, TARGETS = make_payments(1000)
GRID = {"criterion": ["gini", "entropy"], "max_depth": [2, 4], "min_samples_leaf": [1, 20]}


@pytest.mark.parametrize(
    ("estimator", "grid", "target", "scoring"),
    [
        (CARTClassifier(), GRID, "label", "roc_auc"),
        (CARTRegressor(), {"max_depth": [2, 5]}, "loss", "neg_median_absolute_error"),
        (C45Classifier(), {"confidence": [0.05, 0.25]}, "grade", None),
    ],
)
def test_tree_search_on_cluster_matches_grid_search_cv(client, estimator, grid, target, scoring):
    reference = GridSearchCV(estimator, grid, scoring=scoring, cv=3).fit(X, TARGETS[target])

    with parallel_config("dask", client=client):
        search = TreeSearchCV(estimator, grid, scoring=scoring, cv=3).fit(X, TARGETS[target])

    assert_allclose(
        search.cv_results_["mean_test_score"], reference.cv_results_["mean_test_score"], rtol=1e-9
    )
    assert_array_equal(search.predict(X), reference.predict(X))


def test_tree_search_fits_on_workers_and_serializes_data_once(client, monkeypatch):
    serialized_objects = []

    def record_serialization(self):
        serialized_objects.append(self)
        return vars(self)

    monkeypatch.setattr(SearchData, "__getstate__", record_serialization, raising=False)

    with parallel_config("dask", client=client):
        search = TreeSearchCV(CARTClassifier(), GRID, scoring=lambda *_: os.getpid()).fit(X, TARGETS.label)

    process_ids = {score for fold in range(5) for score in search.cv_results_[f"split{fold}_test_score"]}
    assert process_ids <= set(client.run(os.getpid).values())
    assert len(serialized_objects) == 1


def test_tree_search_rejects_dask_frame():
    frame = to_dask_frame(X.assign(y=TARGETS.label))

    with pytest.raises(InputError, match="TreeSearchCV needs its rows in memory"):
        TreeSearchCV(CARTClassifier(), GRID).fit(frame[list(X)], frame.y)
