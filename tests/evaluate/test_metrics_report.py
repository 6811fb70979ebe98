import json
import math

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from glasstree.errors import InputError
from glasstree.evaluate.metrics_report import MetricWithBaseline
from glasstree.evaluate.report_builders import build_classification_report, build_regression_report

LABELS = np.array([0, 0, 0, 1, 1])
PROBABILITIES = np.array([[0.9, 0.1], [0.9, 0.1], [0.4, 0.6], [0.4, 0.6], [0.2, 0.8]])
TRAINING_CLASS_WEIGHTS = np.array([75.0, 25.0])


def test_build_classification_report_matches_manual_calculation():
    report = build_classification_report(LABELS, PROBABILITIES, ["ok", "fraud"], TRAINING_CLASS_WEIGHTS)

    assert report.baseline_class == "ok"
    assert report.positive_class == "fraud"
    assert report.accuracy == MetricWithBaseline(0.8, 0.6)
    assert report.roc_auc == MetricWithBaseline(5.5 / 6, 0.5)
    assert report.average_precision.baseline == 0.4
    assert report.log_loss.baseline == pytest.approx(-(3 * math.log(0.75) + 2 * math.log(0.25)) / 5)
    assert report.confusion_matrix == ((2, 1), (0, 2))
    assert report.classes[1].precision == MetricWithBaseline(2 / 3, None)
    assert ["Accuracy", "0.8000", "0.6000"] in [line.split()[:3] for line in str(report).splitlines()]


def test_build_classification_report_uses_rarer_class_and_supplied_predictions():
    report = build_classification_report(
        1 - LABELS, PROBABILITIES[:, ::-1], ["fraud", "ok"], TRAINING_CLASS_WEIGHTS[::-1], y_pred=1 - LABELS
    )

    assert report.positive_class == "fraud"
    assert report.accuracy.model == 1


def test_build_classification_report_matches_sklearn_for_many_weighted_classes():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 15, 400)
    weights = rng.random(400)
    probabilities = rng.dirichlet(np.ones(15), 400)
    priors = rng.dirichlet(np.ones(15))
    one_hot_labels = np.eye(15)[labels]

    report = build_classification_report(labels, probabilities, range(15), priors, weights=weights)

    for metric, reference_metric in [
        (report.roc_auc, sklearn_metrics.roc_auc_score),
        (report.average_precision, sklearn_metrics.average_precision_score),
        (report.log_loss, sklearn_metrics.log_loss),
    ]:
        expected_model = reference_metric(one_hot_labels, probabilities, sample_weight=weights)
        expected_baseline = reference_metric(one_hot_labels, np.tile(priors, (400, 1)), sample_weight=weights)
        assert metric.model == pytest.approx(expected_model)
        assert metric.baseline == pytest.approx(expected_baseline)
    assert str(report).count("predicted as") == 10


@pytest.mark.filterwarnings("error")
def test_build_classification_report_leaves_metrics_of_unseen_and_absent_classes_undefined():
    report = build_classification_report(
        np.array([0, 0, 2]), PROBABILITIES[[0, 0, 0]], ["ok", "fraud", "new"], TRAINING_CLASS_WEIGHTS
    )
    _, absent_class, unseen_class = report.classes

    assert report.accuracy.model == 2 / 3
    assert report.roc_auc == absent_class.recall == absent_class.f1 == MetricWithBaseline(None, None)
    assert unseen_class.is_known_to_model is False
    assert unseen_class.recall.model == 0
    assert unseen_class.precision.model is None
    for expected_text in "undefined", "never saw 'new'", "No evaluated row is 'fraud'", "probability 0: 1.":
        assert expected_text in str(report)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["roc_auc"]["model"] is None


def test_build_regression_report_matches_manual_calculation():
    report = build_regression_report(np.array([1.0, 3.0]), np.array([1.5, 2.5]), training_mean=1)

    assert report.rmse == MetricWithBaseline(0.5, 2**0.5)
    assert report.mae == MetricWithBaseline(0.5, 1)
    assert report.r_squared == MetricWithBaseline(0.75, -1)
    assert report.to_dict()["mae"] == {"model": 0.5, "baseline": 1}
    assert "undefined" in str(build_regression_report(np.ones(3), np.ones(3), 1))


def test_classification_report_str_escapes_control_characters():
    report = build_classification_report(
        LABELS, PROBABILITIES, ["a\x1b[2J\n", "\u202eb"], TRAINING_CLASS_WEIGHTS
    )

    assert str(report).replace("\n", "").isprintable()
    assert r"a\x1b[2J\n" in str(report)


@pytest.mark.parametrize(
    ("build_report", "arguments", "message"),
    [
        (
            build_classification_report,
            (LABELS[:0], PROBABILITIES[:0], "ab", TRAINING_CLASS_WEIGHTS),
            "no rows",
        ),
        (
            build_classification_report,
            (LABELS + 1, PROBABILITIES, "ab", TRAINING_CLASS_WEIGHTS),
            "class_names",
        ),
        (build_regression_report, (np.ones(2), np.ones(3), 1), "y_true has 2 rows"),
        (build_regression_report, (np.array([np.nan]), np.ones(1), 1), "row 0 is nan"),
    ],
)
def test_build_report_raises_when_rows_are_invalid(build_report, arguments, message):
    with pytest.raises(InputError, match=message):
        build_report(*arguments)
