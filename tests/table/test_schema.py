"""Tests of ``Column`` and ``Schema``."""

from typing import get_args

from glasstree.table.schema import Column, ColumnKind, Feature, Schema


def test_column_kinds_keep_their_stored_names():
    assert get_args(ColumnKind) == ("number", "category", "time")


def test_is_categorical_is_true_only_for_category_kind():
    assert [Column("x", kind).is_categorical for kind in ("number", "category", "time")] == [
        False,
        True,
        False,
    ]


def test_feature_columns_describes_hour_of_day_as_numeric():
    city = Column("city", "category", ("Oslo",))
    schema = Schema(
        inputs=(Column("id"), Column("time", "time"), city),
        features=(Feature("city", 2), Feature("hour", 1, is_hour_of_day=True)),
    )

    assert schema.feature_columns == (city, Column("hour"))
    assert schema.required_inputs == (Column("time", "time"), city)
