"""Prediction on a Dask frame is lazy, and equals prediction in memory."""

import dask.dataframe as dd
import pytest
from numpy.testing import assert_array_equal

from glasstree import C45Classifier, CARTClassifier, CARTRegressor
from glasstree.errors import InputError
from tests.cluster.helpers import make_payments, to_dask_frame

X, TARGETS = make_payments()


@pytest.mark.parametrize(
    ("estimator", "target", "method_names"),
    [
        (CARTClassifier(max_depth=6), "label", ["predict", "predict_proba", "apply"]),
        (C45Classifier(), "grade", ["predict", "predict_proba"]),
        (CARTRegressor(max_depth=6), "loss", ["predict"]),
    ],
)
def test_predict_on_workers_matches_memory_and_keeps_index(client, estimator, target, method_names):
    fitted = estimator.fit(X[:2000], TARGETS[target][:2000])  # These rows lack the city Oslo.
    reordered = X.set_axis(X.index[::-1])[X.columns[::-1]]

    for method_name in method_names:
        method = getattr(fitted, method_name)
        result = method(to_dask_frame(reordered)).compute()

        assert_array_equal(result.to_numpy(), method(X))
        assert result.index.equals(reordered.index)


def test_predict_reads_no_partition_until_computed(tmp_path):
    fitted = CARTClassifier(max_depth=3).fit(X, TARGETS.label)
    path = tmp_path / "rows.parquet"
    X.to_parquet(path)
    failing_frame = dd.read_parquet(path).map_partitions(lambda _: 1 / 0, meta=X[:0])

    labels = fitted.predict(failing_frame)
    probabilities = fitted.predict_proba(failing_frame)

    assert labels.name == "prediction"
    assert list(probabilities.columns) == ["fraud", "ok"]
    with pytest.raises(ZeroDivisionError):
        labels.compute()


def test_predict_raises_before_compute_when_column_is_missing():
    fitted = CARTClassifier(max_depth=3).fit(X, TARGETS.label)

    with pytest.raises(InputError, match="needs 'amount'"):
        fitted.predict(to_dask_frame(X.drop(columns="amount")))


def test_predict_gives_different_models_distinct_dask_keys():
    frame = to_dask_frame(X)
    shallow = CARTRegressor(max_depth=1).fit(X, TARGETS.loss)
    deep = CARTRegressor(max_depth=4).fit(X, TARGETS.loss)

    difference = shallow.predict(frame) - deep.predict(frame)

    assert_array_equal(difference.compute(), shallow.predict(X) - deep.predict(X))
