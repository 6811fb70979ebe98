from math import log

import numpy as np
import polars as pl
import pytest
from scipy import stats

from glasstree import (
    C45Classifier,
    CARTClassifier,
    CARTRegressor,
    InputError,
    build_segment_table,
    format_segment_table,
    save,
)
from glasstree.evaluate.leaf_statistics import compute_rank_columns
from tests.commands import run_command


def make_rows(bad_counts, row_counts):
    """Return rows in which x = 0, 1, ... has each of ``bad_counts`` among each of ``row_counts``."""
    x = np.repeat(np.arange(len(row_counts), dtype=float), row_counts)
    y = [
        "bad" if index < bad_count else "good"
        for bad_count, row_count in zip(bad_counts, row_counts, strict=True)
        for index in range(row_count)
    ]
    return pl.DataFrame({"x": x}), pl.Series("status", y)


TRAINING_ROWS = make_rows([5, 10, 20], [100, 50, 50])
NEW_ROWS = make_rows([2, 12, 6], [40, 30, 30])


@pytest.fixture(scope="module")
def model():
    return CARTClassifier().fit(*TRAINING_ROWS).model_


def test_build_segment_table_matches_manual_calculation(model):
    table = build_segment_table(model, *NEW_ROWS).to_dict(as_series=False)

    intervals = [
        stats.binomtest(k, n).proportion_ci(method="wilson") for k, n in [(2, 40), (12, 30), (6, 30)]
    ]
    expected_columns = {
        "rule": [1, 2, 3],
        "rows": [40, 30, 30],
        "positives": [2, 12, 6],
        "positive_rate": [0.05, 0.4, 0.2],
        "rate_lower": [interval.low for interval in intervals],
        "rate_upper": [interval.high for interval in intervals],
        "lift": [0.25, 2, 1],
        "woe": [log(0.1 / (38 / 80)), log(0.6 / (18 / 80)), 0],
        "information_value": [(0.1 - 38 / 80) * log(8 / 38), (0.6 - 18 / 80) * log(48 / 18), 0],
        "cumulative_recall": [1, 0.9, 0.3],
        "cumulative_precision": [0.2, 0.3, 0.2],
        "training_rows": [100, 50, 50],
        "training_positive_rate": [0.05, 0.2, 0.4],
        "training_rank": [3, 2, 1],
        "rank": [3, 1, 2],
        "rank_changed": [False, True, True],
        "psi": [-0.1 * log(0.8), 0.05 * log(1.2), 0.05 * log(1.2)],
    }
    for name, expected in expected_columns.items():
        assert table[name] == pytest.approx(expected), name


def test_build_segment_table_weights_rates_but_not_row_counts(model):
    X, y = NEW_ROWS
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    repeated_rows = np.repeat(np.arange(len(y)), weights)

    weighted = build_segment_table(model, X, y, sample_weight=weights)
    repeated = build_segment_table(model, X[repeated_rows], y[repeated_rows])

    assert weighted["rows"].to_list() == [40, 30, 30]
    assert weighted["weight"].to_list() == repeated["rows"].to_list()
    for name in ("share", "positive_rate", "lift", "woe", "cumulative_recall", "psi"):
        assert weighted[name].to_list() == pytest.approx(repeated[name].to_list())
    assert "weighted" in format_segment_table(weighted)


def test_build_segment_table_reports_real_training_rows_of_class_weighted_model():
    estimator = CARTClassifier(class_weight="balanced").fit(*TRAINING_ROWS)

    table = build_segment_table(estimator, *TRAINING_ROWS)

    assert table["training_rows"].to_list() == [100, 50, 50]
    assert table["training_positive_rate"].to_list() == pytest.approx([0.05, 0.2, 0.4])
    assert table["psi"].sum() == pytest.approx(0)


def test_build_segment_table_accumulates_equal_scores_together():
    estimator = CARTClassifier().fit(*make_rows([20, 2, 20], [50, 50, 50]))

    assert build_segment_table(estimator, *NEW_ROWS)["cumulative_recall"].to_list() == [0.4, 1, 0.4]


@pytest.mark.filterwarnings("error")
def test_build_segment_table_defines_empty_and_pure_segments_and_missing_classes(model):
    pure, _, empty = build_segment_table(model, *make_rows([0, 5], [10, 10])).to_dicts()
    without_positives = build_segment_table(model, *make_rows([0, 0, 0], [5, 5, 5]))

    assert pure["woe"] == pytest.approx(log((0.5 / 5) / (10.5 / 15)))
    assert (empty["rows"], empty["positive_rate"], empty["rate_lower"], empty["rank"]) == (
        0,
        None,
        None,
        None,
    )
    assert empty["psi"] == pytest.approx((0.025 - 0.25) * log(0.1))
    assert without_positives["positive_rate"].to_list() == [0, 0, 0]
    assert without_positives["lift"].null_count() == without_positives["woe"].null_count() == 3


def test_build_segment_table_raises_for_unknown_class_or_no_weight(model):
    with pytest.raises(InputError, match="'awful'"):
        build_segment_table(model, *NEW_ROWS, positive="awful")
    with pytest.raises(InputError, match="no rows to segment"):
        build_segment_table(model, *NEW_ROWS, sample_weight=0)


def test_build_segment_table_divides_fractionally_routed_rows():
    estimator = C45Classifier().fit(*make_rows([0, 25], [75, 25]))

    table = build_segment_table(estimator, pl.DataFrame({"x": [0.0, None]}), ["good", "bad"])

    assert table["rows"].to_list() == [1.75, 0.25]
    assert table["positives"].to_list() == [0.75, 0.25]


def test_build_segment_table_counts_each_of_many_classes():
    X = np.array([[0.0], [0], [1], [1], [2], [2]])
    estimator = CARTClassifier().fit(X, list("aabbcc"))

    table = build_segment_table(estimator, X, list("abbbcz"))

    assert table["accuracy"].to_list() == [0.5, 1, 0.5]
    assert table["rows:b"].to_list() == [1, 2, 0]
    assert build_segment_table(estimator, X, list("abbbcz"), positive="b")["lift"].to_list() == [1, 2, 0]


def test_build_segment_table_matches_scipy_t_interval_in_regression():
    estimator = CARTRegressor().fit(np.array([[0.0], [1]]), [10.0, 20.0])
    values = [8.0, 11, 15, 9]

    first, second = build_segment_table(estimator, np.array([[0.0]] * 4 + [[1]]), [*values, 3]).to_dicts()

    assert (first["mean_lower"], first["mean_upper"]) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert first["rmse"] == pytest.approx((31 / 4) ** 0.5)
    assert (second["mean"], second["mean_lower"], second["rank_changed"]) == (3, None, True)


def test_compute_rank_columns_marks_exactly_the_reversed_pairs():
    rng = np.random.default_rng(0)
    for _ in range(50):
        old, new = rng.choice([0.0, 0.1, 0.2, 0.3, np.nan], (2, 5))
        expected = ((old[:, None] - old) * (new[:, None] - new) < 0).any(axis=1)
        assert compute_rank_columns(old, new)["rank_changed"].tolist() == expected.tolist()


def test_format_segment_table_keeps_user_text_inert(model):
    table = build_segment_table(model, *NEW_ROWS, feature_names=["=a|b"], class_names=["<b>", "\x1b[2J"])

    assert format_segment_table(table).replace("\n", "").isprintable()
    assert r"=a\|b" in format_segment_table(table, "markdown")
    assert "<b>" not in format_segment_table(table.with_columns(prediction=pl.lit("<b>")), "markdown").split()
    assert "'=a|b" in format_segment_table(table, "csv")


def test_show_segments_sorts_and_filters(model, tmp_path):
    X, y = NEW_ROWS
    save(model, tmp_path / "model.json")
    X.with_columns(y).write_csv(tmp_path / "new.csv")
    arguments = ["show", tmp_path / "model.json", "--segments", "--data", tmp_path / "new.csv"]

    lines = run_command(*arguments).stdout.splitlines()
    run_command(*arguments, "--min-rate", "0.2", "--sort", "lift", "--out", tmp_path / "segments.csv")

    assert [line.split()[0] for line in lines[1:4]] == ["3", "2", "1"]
    assert "2* (was 1)" in lines[1]
    assert pl.read_csv(tmp_path / "segments.csv")["rule"].to_list() == [2, 3]
