"""Tests of ``read_file`` with a model's ``schema`` or with ``known`` columns."""

import pytest

from glasstree.errors import InputError
from glasstree.table.schema import Column, Feature, Schema

SCHEMA = Schema(
    inputs=(Column("id"), Column("Net Pay"), Column("region", "category", ("NA", "None", "West", "007"))),
    features=(Feature("Net Pay", 1), Feature("region", 2)),
)


def test_read_file_converts_required_columns_and_leaves_others_as_written(read_content):
    content = "REGION ,netpay,id\nNA,007,1.50\nnone,2, x \n west,3,NA\n7,4,4.0\nMars,5,5\nn/a,6,6\n"
    float_content = "region,Net Pay,id\nWest,1.5,1.50\n"

    assert read_content(content, schema=SCHEMA).frame.to_dict(as_series=False) == {
        "region": ["NA", "None", "West", "007", "Mars", None],
        "Net Pay": [7, 2, 3, 4, 5, 6],
        "id": ["1.50", " x ", "NA", "4.0", "5", "6"],
    }
    assert read_content(float_content, schema=SCHEMA).frame.row(0) == ("West", 1.5, "1.50")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("regio,Net Pay\nWest,1\n", "'region'. Did you mean 'regio'"),
        ("region,Net Pay\nWest,low\n", "'low' at line 2"),
        ("region,NET PAY,net pay\nWest,1,2\n", "any of 'NET PAY', 'net pay'"),
    ],
)
def test_read_file_raises_when_file_does_not_match_schema(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content, schema=SCHEMA)


@pytest.mark.parametrize(
    ("levels", "cells"),
    [((0, 1), ["0.0", " 1"]), ((False, True), ["FALSE", "true "]), ((1e-7, 2.5), ["1e-7", "2.50"])],
)
def test_read_file_matches_cells_to_non_string_levels_of_known_column(read_column, levels, cells):
    target_column = Column("x", "category", levels)

    values = read_column(cells, known=[target_column])

    assert [target_column.get_level_code(value) for value in values] == [0, 1]
