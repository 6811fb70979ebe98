"""``from_sklearn`` and ``to_sklearn``, checked against the predictions of the object that was converted."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier, plot_tree

import glasstree
from glasstree import C45Classifier, CARTClassifier, InputError, from_sklearn, to_sklearn
from tests.random_models import make_random_model, make_random_records
from tests.requirements import require_module

NUMBERS, CATEGORIES = ["income", "age"], ["city", "grade"]


def make_frame(seed, row_count=400):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "income": rng.normal(50, 20, row_count).round(1),
            "city": rng.choice(
                ["北京", "Paris", "paris", "Oslo", "Rome"], row_count, p=[0.3, 0.3, 0.3, 0.05, 0.05]
            ),
            "age": rng.integers(18, 80, row_count).astype(float),
            "grade": rng.integers(0, 40, row_count),
        }
    )
    score = (frame["income"] - 50) / 20 + (frame["city"] == "Paris") + frame["grade"] % 2
    for name in ("income", "city"):
        frame.loc[rng.random(row_count) < 0.15, name] = np.nan
    return frame, np.where(score + rng.normal(size=row_count) > 1, "bad", "good")


X, Y = make_frame(0)


def list_neighbours(threshold):
    """Return the nearest float32 values, the midpoints between them, and their float64 neighbours."""
    nearest = np.float32(threshold)
    singles = np.array([np.nextafter(nearest, -np.inf), nearest, np.nextafter(nearest, np.inf)], np.float64)
    centers = np.concatenate([[threshold], singles, (singles[1:] + singles[:-1]) / 2])
    return np.concatenate([np.nextafter(centers, -np.inf), centers, np.nextafter(centers, np.inf)])


def make_boundary_rows(model, frame):
    """Return ``frame``, and for each threshold a row that reaches it, with each value on and beside it."""
    tree = model.tree
    leaves = model.apply(frame)
    row_indices, changes = list(range(len(frame))), []
    for node, feature, start in zip(
        tree.conditions.node, tree.conditions.feature, tree.conditions.start, strict=False
    ):
        column, threshold = model.schema.feature_columns[feature], tree.conditions.thresholds[start]
        if not column.is_categorical and np.isfinite(threshold):
            row_index = ((leaves >= node) & (leaves < tree.subtree_end[node])).argmax()
            for value in (*list_neighbours(threshold), np.nan):
                changes.append((column.name, len(row_indices), value))
                row_indices.append(row_index)
    columns = {name: frame[name].to_numpy()[row_indices] for name in frame}
    for name, index, value in changes:
        columns[name][index] = value
    return pd.DataFrame(columns)


def assert_same_predictions(actual, expected, rows):
    assert_array_equal(actual.predict(rows), expected.predict(rows))
    if not isinstance(expected.predict(rows[:1])[0], float):
        assert_allclose(actual.predict_proba(rows), expected.predict_proba(rows), rtol=0, atol=3e-12)


def assert_survives_conversions(estimator, frame):
    model = from_sklearn(estimator)
    rows = make_boundary_rows(model, frame)
    assert_same_predictions(model, estimator, rows)
    converted = to_sklearn(model)
    assert_same_predictions(converted, estimator, rows)
    assert_same_predictions(from_sklearn(converted), estimator, rows)
    return model


@settings(max_examples=30, deadline=None)
@given(
    seed=st.integers(0, 2**31),
    tree_type=st.sampled_from([DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier]),
    scale=st.sampled_from([1e-5, 1.0, 1e7, 1e30]),
    offset=st.sampled_from([0, 1e6]),
    max_leaf_nodes=st.sampled_from([None, 2, 15]),
    is_weighted=st.booleans(),
)
def test_conversions_preserve_random_trees(seed, tree_type, scale, offset, max_leaf_nodes, is_weighted):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(80, 3)).round(seed % 5) + offset) * scale
    values[rng.random(values.shape) < 0.2] = np.nan
    frame = pd.DataFrame(values, columns=list("abc"))
    weights = rng.choice([0.1, 0.2, 0.3], 80) if is_weighted else None
    estimator = tree_type(max_leaf_nodes=max_leaf_nodes, random_state=seed).fit(
        frame, rng.integers(0, 3, 80), weights
    )

    model = assert_survives_conversions(estimator, frame)

    assert type(to_sklearn(model)) is not Pipeline


@pytest.mark.parametrize("tree_type", [DecisionTreeClassifier, ExtraTreeClassifier])
def test_conversions_preserve_native_categories(tree_type):
    estimator = tree_type(categorical_features=CATEGORIES, max_depth=6, random_state=0).fit(X, Y)
    unseen_rows = X.assign(city="PARIS", grade=99)

    model = assert_survives_conversions(estimator, X)

    assert_same_predictions(model, estimator, unseen_rows)


@pytest.mark.parametrize(
    ("encoder", "numeric_step"),
    [
        (OneHotEncoder(), StandardScaler()),
        (OneHotEncoder(drop="first", sparse_output=False), MinMaxScaler(clip=True)),
        (OneHotEncoder(min_frequency=12, sparse_output=False), RobustScaler()),
        (OrdinalEncoder(), MaxAbsScaler()),
        (make_pipeline(OrdinalEncoder(encoded_missing_value=-1), StandardScaler()), "passthrough"),
        (OrdinalEncoder(max_categories=3), SimpleImputer(add_indicator=True)),
        (
            make_pipeline(SimpleImputer(strategy="most_frequent", add_indicator=True), OneHotEncoder()),
            make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
        ),
    ],
)
@pytest.mark.parametrize(
    "tree", [DecisionTreeClassifier(max_depth=7, random_state=0), CARTClassifier(max_depth=7)]
)
def test_conversions_preserve_pipelines(encoder, numeric_step, tree):
    transformer = make_column_transformer((encoder, CATEGORIES), (numeric_step, NUMBERS), sparse_threshold=0)
    pipeline = make_pipeline(transformer, tree).fit(X, Y)

    model = assert_survives_conversions(pipeline, X)

    assert [column.name for column in model.schema.inputs] == list(X)


@pytest.mark.parametrize(
    ("numeric_step", "tree"),
    [
        (StandardScaler(), C45Classifier(pruning=None)),
        (SimpleImputer(), C45Classifier(pruning=None)),
        (SimpleImputer(), CARTClassifier(missing="surrogate", max_depth=5)),
        (MinMaxScaler(), glasstree.ID3Classifier(max_depth=3)),
        ("passthrough", CARTClassifier(soft_margin=0.1, max_depth=4)),
    ],
)
def test_from_sklearn_folds_pipelines_around_every_algorithm(numeric_step, tree):
    transformer = make_column_transformer((numeric_step, NUMBERS), ("passthrough", ["city"]))
    pipeline = make_pipeline(transformer.set_output(transform="pandas"), tree).fit(X, Y)

    model = from_sklearn(pipeline)

    assert_same_predictions(model, pipeline, make_boundary_rows(model, X))


def test_from_sklearn_words_rules_in_the_original_columns():
    frame = pd.DataFrame({"id": list("abcdefgh"), "rate": [0.1, 0.5] * 4, "city": list("AABBCCCC")})
    transformer = make_column_transformer((OneHotEncoder(), ["city"]), ("passthrough", ["rate"]))
    pipeline = make_pipeline(transformer, DecisionTreeClassifier()).fit(frame, [0, 0, 0, 0, 0, 1, 0, 1])

    text = glasstree.export_text(pipeline)

    assert "city = C" in text
    assert "rate <= 0.29999998" in text  # scikit-learn's midpoint is just below float32(0.3).
    assert pipeline.predict(frame.assign(city="C", rate=0.3)).all()


def test_from_sklearn_warns_only_if_unseen_and_missing_categories_differ():
    frame = pd.DataFrame({"city": ["A", "A", "A", "B", "B", np.nan]})
    y = [1, 1, 1, 0, 0, 1]
    steps = [OneHotEncoder(handle_unknown="ignore", drop=["B"]), DecisionTreeClassifier()]
    pipeline = make_pipeline(*steps).fit(frame[:5], y[:5])
    with warnings.catch_warnings(action="error"):
        assert from_sklearn(pipeline).predict_one({"city": "Z"}) == 0

    pipeline = make_pipeline(SimpleImputer(strategy="most_frequent"), *steps).fit(frame, y)
    with pytest.warns(UserWarning, match="unseen category of 'city'"):
        assert from_sklearn(pipeline).predict_one({"city": None}) == 1


def test_from_sklearn_never_imputes_a_training_category():
    def fit_pipeline(level_count):
        cities = ["common"] * 5 + [f"city {index}" for index in range(level_count)] * 2
        y = [city == "common" for city in cities]
        imputer = SimpleImputer(strategy="most_frequent").set_output(transform="pandas")
        frame = pd.DataFrame({"city": [*cities, np.nan]})
        return make_pipeline(imputer, CARTClassifier()).fit(frame, [*y, True]), frame

    pipeline, frame = fit_pipeline(10)
    with pytest.warns(UserWarning, match="unseen category"):
        assert_same_predictions(from_sklearn(pipeline), pipeline, frame)
    with pytest.raises(InputError, match="without the imputer"):
        from_sklearn(fit_pipeline(50)[0])


def test_from_sklearn_keeps_statistics_and_nearly_tied_labels():
    estimator = DecisionTreeClassifier().fit([[0], [0], [0], [1]], [0, 1, 1, 0], [0.3, 0.1, 0.2, 5])
    regressor = DecisionTreeRegressor(max_depth=1).fit([[0], [0], [1]], [1, 3, 10])

    model = from_sklearn(estimator)

    assert model.predict([[0]]).tolist() == estimator.predict([[0]]).tolist() == [1]
    assert_allclose(model.tree.class_weights, [[5.3, 0.3], [0.3, 0.3], [5, 0]])
    assert model.tree.is_weighted
    assert model.tree.row_count.tolist() == [4, 3, 1]
    assert_allclose(from_sklearn(regressor).tree.target_std[1:], [1, 0])


@pytest.mark.parametrize("tree", [DecisionTreeClassifier(random_state=0), CARTClassifier()])
def test_views_and_exports_accept_a_search_around_a_pipeline(tree, tmp_path):
    frame = X[NUMBERS].fillna(0)
    pipeline = Pipeline([("scale", StandardScaler()), ("select", SelectKBest(k=1)), ("tree", tree)])
    search = GridSearchCV(pipeline, {"tree__max_depth": [1, 2]}, cv=2).fit(frame, Y)

    for name in ("text", "graphviz", "svg", "sql", "python", "pmml", "onnx"):
        assert "income" in str(getattr(glasstree, f"export_{name}")(search))
    assert glasstree.export_html(search) == glasstree.export_html(from_sklearn(search))
    assert "income" in str(glasstree.extract_rules(search))
    assert "income" in str(glasstree.split_candidates(search, frame, Y))
    assert "income" in str(glasstree.explain(search, {"income": 3}))
    glasstree.save(search, tmp_path / "model.json")
    assert_same_predictions(glasstree.load(tmp_path / "model.json"), search, frame)


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (DecisionTreeClassifier(), None, "Call fit first"),
        (CARTClassifier(), None, "Call fit first"),
        (GridSearchCV(CARTClassifier(), {}, refit=False, cv=2), Y, "refit"),
        (RandomForestClassifier(1), Y, "Only one decision tree"),
        (DecisionTreeClassifier(), np.column_stack([Y, Y]), "2 outputs"),
        (make_pipeline(PCA(), DecisionTreeClassifier()), Y, "PCA cannot be expressed"),
        (make_pipeline(SimpleImputer(missing_values=0), DecisionTreeClassifier()), Y, "missing_values=0"),
        (make_pipeline(StandardScaler(), OrdinalEncoder(), DecisionTreeClassifier()), Y, "then encoded"),
        (make_pipeline(StandardScaler(), CARTClassifier(soft_margin=0.1)), Y, "soft threshold"),
    ],
)
def test_from_sklearn_rejects_with_the_reason(estimator, y, message):
    if y is not None:
        estimator.fit(X[["age", "grade"]], y)
    with pytest.raises(InputError, match=message):
        from_sklearn(estimator)


@pytest.mark.parametrize("seed", range(20))
def test_to_sklearn_preserves_random_models(seed):
    model = replace(make_random_model(seed, simple=True), decision=None)
    records = make_random_records(model, 200)
    rows = {column.name: [record.get(column.name) for record in records] for column in model.schema.inputs}
    tree = model.tree
    if (np.diff(tree.child_start) > 2).any():
        with pytest.raises(InputError, match="more than two branches"):
            to_sklearn(model)
        model = replace(model, tree=tree.prune_nodes(np.diff(tree.child_start) > 2))

    assert_array_equal(to_sklearn(model).predict(rows), model.predict(rows))


def test_to_sklearn_separates_values_that_float32_cannot():
    frame = pd.DataFrame({"seconds": 1.7e9 + np.arange(40.0)})
    estimator = CARTClassifier().fit(frame, np.arange(40) % 3)

    converted = pickle.loads(pickle.dumps(to_sklearn(estimator)))

    assert_same_predictions(converted, estimator, make_boundary_rows(estimator.model_, frame))


@pytest.mark.filterwarnings("ignore:Column 'shop'")
def test_to_sklearn_applies_missing_codes_and_spellings():
    rows = {
        "amount": [1, 2, -999, 8, 9, 1] * 5,
        "shop": ["web"] * 5 + ["Kiosk"] + ["web"] * 5 + ["KIOSK"] + (["web"] * 5 + ["Kiosk"]) * 3,
    }
    y = [0, 0, 1, 1, 1, 1] * 5
    model = glasstree.train_model(
        rows | {"y": y}, "y", algorithm="cart", missing=["-999"], no_score=True
    ).model

    assert to_sklearn(model).predict(rows).tolist() == y


@pytest.mark.parametrize(
    ("estimator", "columns", "message"),
    [
        (glasstree.ID3Classifier(), ["city"], "more than two branches"),
        (C45Classifier(), NUMBERS, "several branches"),
        (CARTClassifier(soft_margin=0.1), NUMBERS, "soft thresholds"),
        (CARTClassifier(missing="surrogate"), NUMBERS, "surrogate splits"),
        (CARTClassifier(max_depth=2, costs={"bad": {"good": 9}}), NUMBERS, "not the most probable"),
    ],
)
def test_to_sklearn_rejects_with_the_reason(estimator, columns, message):
    with pytest.raises(InputError, match=message):
        to_sklearn(estimator.fit(X[columns], Y))


@pytest.fixture(scope="module", params=["classifier", "regressor"])
def converted_auto_tree(request):
    """Return the self-tuning tree's predictions for X, the scikit-learn tree, its input and its target."""
    if request.param == "classifier":
        frame, y = X, (Y == "good").astype(int)
        estimator = glasstree.AutoTreeClassifier(categorical_features=["grade"]).fit(frame, y)
        converted = to_sklearn(estimator)
        assert isinstance(converted, Pipeline)
        rows = pd.DataFrame(converted[:-1].transform(frame), columns=converted[:-1].get_feature_names_out())
        return estimator.predict_proba(frame), converted[-1], rows, y
    frame, y = X[NUMBERS], X["income"].fillna(90).to_numpy() + X["age"].to_numpy()
    estimator = glasstree.AutoTreeRegressor(max_leaf_nodes=6).fit(frame, y)
    return estimator.predict(frame), to_sklearn(estimator), frame, y


def test_to_sklearn_gives_shap_values_that_sum_to_the_prediction(converted_auto_tree):
    require_module("shap")
    import shap

    expected, tree, rows, _ = converted_auto_tree
    explainer = shap.TreeExplainer(tree)

    assert_allclose(explainer.shap_values(rows).sum(axis=1) + explainer.expected_value, expected, atol=1e-9)


def test_to_sklearn_converts_to_onnx_with_skl2onnx(converted_auto_tree):
    require_module("skl2onnx")
    import onnxruntime
    import skl2onnx

    expected, tree, rows, _ = converted_auto_tree
    matrix = rows.to_numpy(np.float32)
    graph = skl2onnx.to_onnx(tree, matrix[:1], options={"zipmap": False} if expected.ndim == 2 else None)

    outputs = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": matrix})

    assert_allclose(outputs[-1].reshape(expected.shape), expected, rtol=1e-5, atol=1e-6)


def test_to_sklearn_draws_with_plot_tree_and_dtreeviz(converted_auto_tree):
    require_module("dtreeviz")
    import dtreeviz

    _, tree, rows, y = converted_auto_tree
    root_name = rows.columns[tree.tree_.feature[0]]

    annotations = plot_tree(
        tree, feature_names=list(rows), filled=True, ax=FigureCanvasAgg(Figure()).figure.subplots()
    )
    is_complete = rows.notna().all(axis=1).to_numpy()  # dtreeviz rejects missing values.
    visualization = dtreeviz.model(
        tree, rows[is_complete], y[is_complete], feature_names=list(rows), target_name="y"
    )

    assert root_name in annotations[0].get_text()
    assert root_name in visualization.view(fancy=False).dot
