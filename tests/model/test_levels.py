"""Dropping unused category levels must change no prediction."""

import pytest
from numpy.testing import assert_array_equal

from glasstree.model import levels
from glasstree.model.validation import validate_model
from glasstree.table.category_matching import find_variants, may_have_variants
from tests.random_models import make_random_records, make_varied_models


@pytest.mark.parametrize("max_listed_levels", [1, levels.MAX_FULLY_LISTED_LEVELS])
def test_drop_unused_levels_keeps_predictions_of_random_models(monkeypatch, max_listed_levels):
    monkeypatch.setattr(levels, "MAX_FULLY_LISTED_LEVELS", max_listed_levels)
    dropped_count = 0
    for model in make_varied_models(60):
        records = make_random_records(model, 60)

        reduced = levels.drop_unused_levels(model)

        validate_model(reduced)
        expected = model.predict_values(model.encode_table(records))
        assert_array_equal(reduced.predict_values(reduced.encode_table(records)), expected)
        dropped_count += reduced.schema != model.schema
    assert dropped_count > 5


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("Gift cards", "gift  cards.", True),
        ("ＡＢ", "ab", True),
        ("Straße", " STRASSE", True),
        ("007", "7", True),
        ("a\x01b", "A\x01B", True),
        ("north", "south", False),
        ("北京", "上海", False),
    ],
)
def test_may_have_variants_is_false_only_for_distinct_levels(first, second, expected):
    assert may_have_variants(["other", first, second]) == expected
    assert find_variants([first], [second]) == [expected]
