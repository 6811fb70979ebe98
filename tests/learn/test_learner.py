"""Validation and conversion of the learners' hyperparameters."""

import numpy as np
import pytest

from glasstree import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier, InputError
from glasstree.model.serialization import serialize_model
from tests.learn.random_tables import make_random_table


@pytest.mark.parametrize("integer_type", [np.int8, np.uint8, np.int64])
@pytest.mark.parametrize("estimator_type", [CARTClassifier, C45Classifier, ID3Classifier])
def test_fit_treats_numpy_integer_parameters_as_python_integers(estimator_type, integer_type):
    X, signal = make_random_table(np.random.default_rng(0), 3000)
    y = signal > 0.5
    parameters = {"max_depth": 9, "min_samples_leaf": 100}
    numpy_parameters = {name: integer_type(value) for name, value in parameters.items()}

    model = estimator_type(**numpy_parameters).fit(X, y).model_

    assert model.tree.leaf_count > 1
    assert serialize_model(model) == serialize_model(estimator_type(**parameters).fit(X, y).model_)


@pytest.mark.parametrize(
    ("estimator", "parameter_name"),
    [
        (CARTClassifier(max_depth=0), "max_depth"),
        (CARTClassifier(max_depth=2.5), "max_depth"),
        (CARTClassifier(criterion="poisson"), "criterion"),
        (CARTRegressor(criterion="gini"), "criterion"),
        (CARTClassifier(splitter="random"), "splitter"),
        (CARTClassifier(min_samples_leaf=0), "min_samples_leaf"),
        (CARTClassifier(min_samples_split=1), "min_samples_split"),
        (CARTClassifier(max_features="auto"), "max_features"),
        (CARTClassifier(ccp_alpha=np.nan), "ccp_alpha"),
        (CARTClassifier(max_bins=8), "max_bins"),
        (CARTClassifier(max_surrogates=2), "max_surrogates"),
        (CARTClassifier(class_weight={"typo": 2}), "class_weight"),
        (CARTClassifier(priors=[0.9, 0.9]), "priors"),
        (CARTClassifier(costs=[[1, 1], [1, 1]]), "costs"),
        (CARTClassifier(monotonic_cst=[1, 1]), "monotonic_cst"),
        (CARTClassifier(binning={"x9": [1]}), "binning"),
        (CARTClassifier(n_jobs=0), "n_jobs"),
        (C45Classifier(pruning="pessimistic", confidence=0.1), "confidence"),
        (C45Classifier(pruning=None, subtree_raising=False), "subtree_raising"),
        (C45Classifier(confidence=0.9), "confidence"),
        (ID3Classifier(binning=None), "binning"),
    ],
    ids=str,
)
def test_fit_raises_with_name_of_invalid_or_ignored_parameter(estimator, parameter_name):
    with pytest.raises(InputError, match=parameter_name):
        estimator.fit(np.array([[1.0], [2.0]]), [0, 1])
