import numpy as np
import pytest
from sklearn import metrics

from glasstree import InputError, impurity_importance, permutation_importance
from glasstree.inspection.importance import Importances
from glasstree.table.schema import Column, Schema
from tests.example_trees import LOAN_MODEL, SURROGATE_MODEL, get_svg_texts
from tests.random_models import NodeSpec, build_model, make_random_model, make_random_records

REFERENCE_LOSSES = {
    "brier": lambda model, X, y: metrics.brier_score_loss(y, model.predict_proba(X), labels=model.classes),
    "accuracy": lambda model, X, y: -metrics.accuracy_score(y, model.predict(X).tolist()),
    "roc_auc": lambda model, X, y: -metrics.roc_auc_score(y, model.predict_proba(X)[:, 1]),
    "rmse": lambda model, X, y: metrics.root_mean_squared_error(y, model.predict(X)),
}


def compute_weighted_gini(bad_count, good_count):
    return 2 * bad_count * good_count / (bad_count + good_count)


def permute_column(records, name, permutation):
    return [record | {name: records[index][name]} for record, index in zip(records, permutation, strict=True)]


def test_impurity_importance_is_fraction_of_gini_decrease():
    # The leaf with class weights (5, 0) has no impurity.
    region_decrease = compute_weighted_gini(7, 18) - compute_weighted_gini(2, 18)
    leaf_impurity = compute_weighted_gini(8, 2) + compute_weighted_gini(2, 18) + compute_weighted_gini(1, 14)
    region_fraction = region_decrease / (compute_weighted_gini(16, 34) - leaf_impurity)

    importances = impurity_importance(LOAN_MODEL, feature_names=["years", "area"])

    assert importances.to_dict() == pytest.approx({"years": 1 - region_fraction, "area": region_fraction})
    assert importances.to_frame()["column"].to_list() == ["years", "area"]


def test_impurity_importance_credits_surrogate_by_agreement():
    assert impurity_importance(SURROGATE_MODEL).values == pytest.approx((2 / 3, 1 / 3))


@pytest.mark.parametrize("scoring", REFERENCE_LOSSES)
def test_permutation_importance_matches_scoring_of_permuted_records(scoring):
    task = "regression" if scoring == "rmse" else "classification"
    model = make_random_model(4, 40, task=task, decision="threshold")
    records = make_random_records(model, 200)
    y = np.random.default_rng(1).choice([1.0, 9.0] if model.is_regression else model.labels, 200).tolist()
    compute_loss = REFERENCE_LOSSES[scoring]
    baseline_loss = compute_loss(model, records, y)
    rng = np.random.default_rng(7)
    permutations = [rng.permutation(200) for _ in range(3)]

    importances = permutation_importance(model, records, y, scoring=scoring, n_repeats=3, random_state=7)

    assert len(importances.names) == len(model.schema.inputs)
    for name, value, std in zip(importances.names, importances.values, importances.spreads, strict=True):
        loss_increases = [
            compute_loss(model, permute_column(records, name, permutation), y) - baseline_loss
            for permutation in permutations
        ]
        assert (value, std) == pytest.approx((np.mean(loss_increases), np.std(loss_increases)), abs=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scoring": "rmse"}, "no metric for this target"),
        ({"n_repeats": 0}, "n_repeats"),
        ({"scoring": "roc_auc"}, "lack a class"),
    ],
)
def test_permutation_importance_rejects_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        permutation_importance(LOAN_MODEL, [[20, "a"], [50, "f"]], ["bad", "bad"], **options)


def test_importances_chart_shows_top_fifteen_in_svg_and_matplotlib(tmp_path):
    names = tuple(f"$c{index}$" for index in range(20))
    importances = Importances("Gain", names, (*range(18, 0, -1), 0, 0))

    svg_texts = get_svg_texts(importances.to_svg())
    figure = importances.plot(tmp_path / "top.png")

    assert [text for text in svg_texts if text.startswith("$")] == list(names[:15])
    assert svg_texts[-1] == "Not shown: 3 columns with smaller values and 2 columns at 0."
    assert [text.get_text() for text in figure.axes[0].texts] == svg_texts


def test_importances_chart_is_empty_for_single_leaf():
    model = build_model(Schema.of((Column("x"),)), [NodeSpec(-1, class_weights=(3,))], ["only"])

    assert get_svg_texts(impurity_importance(model).to_svg())[-1] == "Not shown: 1 column at 0."
