"""The validation losses and the significance test, against dense computations over all rows."""

import numpy as np
import pytest

from glasstree import AutoTreeClassifier
from glasstree.evaluate.splitters import make_folds
from glasstree.learn import smoothing
from glasstree.model.serialization import serialize_model
from glasstree.table.dataset import Dataset
from glasstree.table.inference import infer_table
from glasstree.table.target import encode_class_target, encode_regression_target
from glasstree.tuning import cross_validation, validation_loss
from glasstree.tuning.auto import AutoTuner
from glasstree.tuning.folds import fit_folds


def compute_z_score(fold_fits, baseline, point):
    y, weights, squared_weights = (
        np.concatenate([getattr(fit.observations, name) for fit in fold_fits])
        for name in ("y_true", "weights", "squared_weights")
    )
    baseline_values, values = (
        np.concatenate([fit.predict_observations(size) for fit in fold_fits]) for size in (baseline, point)
    )
    targets = y[:, None] if fold_fits[0].model.is_regression else np.eye(values.shape[1])[y]
    deviations, residuals = (
        difference - np.average(difference, axis=0, weights=weights)
        for difference in (values - baseline_values, targets - baseline_values)
    )
    products = deviations @ residuals.T
    return weights @ products.diagonal() / np.sqrt(squared_weights @ products**2 @ weights / weights.sum())


@pytest.mark.parametrize("class_count", [0, 2, 5])
def test_is_significant_improvement_compares_the_dense_z_score(class_count, monkeypatch):
    rng = np.random.default_rng(class_count)
    X = rng.normal(size=(300, 3))
    signal = X[:, 0] + rng.normal(size=300)
    target = encode_regression_target(signal + 1e6, 300)
    if class_count:
        target = encode_class_target(signal.argsort().argsort() * class_count // 300, 300)
    dataset = Dataset(infer_table(X), target, weights=rng.random(300) + 0.5)
    tuner = AutoTuner(growth="greedy")
    learner = tuner.build_learner(dataset)
    result = tuner.compute_curve(fit_folds(learner, dataset, make_folds(dataset, 4, 0)), learner)
    arguments = result.fold_fits["greedy"], result.curve.points[0], result.curve.points[3]
    z_score = compute_z_score(*arguments)

    verdicts = []
    for factor in (0.99999, 1.00001):
        monkeypatch.setattr(validation_loss, "MIN_Z_SCORE", z_score * factor)
        verdicts.append(validation_loss.is_significant_improvement(*arguments))

    assert verdicts == [True, False]


def test_auto_tree_fit_is_identical_with_compressed_fold_trees(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    y = (X[:, 0] + rng.normal(size=600) / 5).argsort().argsort() // 50
    expected = AutoTreeClassifier().fit(X, y)
    for module in (smoothing, validation_loss):
        monkeypatch.setattr(module, "VALUES_PER_BLOCK", 100)
    monkeypatch.setattr(cross_validation, "MAX_DENSE_CLASS_COUNT", 2)

    estimator = AutoTreeClassifier().fit(X, y)

    assert expected.get_n_leaves() > 5
    assert serialize_model(estimator.model_) == serialize_model(expected.model_)
    assert estimator.size_.loss == pytest.approx(expected.size_.loss)
