"""Tests of the validation and the stored forms of ``ReadOptions``."""

from dataclasses import fields

import pytest

from glasstree.errors import InputError
from glasstree.table.files import ReadOptions
from tests.table.files.loans import LOANS_CSV

# Every option under the key that a stored retraining schedule uses, with a value other than its default.
STORED_OPTIONS = {
    "encoding": "gb18030",
    "separator": ";",
    "decimal": ",",
    "sheet": "Data",
    "header_row": 2,
    "first_row": 4,
    "last_row": 9,
    "keep_empty_rows": True,
    "missing": ("-999",),
    "column_missing": ("mass=0,-1",),
    "date_order": "dmy",
    "century_start": 1930,
    "categories": ("zip",),
    "numbers": ("age",),
    "match_case": True,
}


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "::"},
        {"decimal": ";"},
        {"header_row": -1},
        {"encoding": "utf9"},
        {"encoding": "hex"},
        {"numbers": "aeg"},
        {"column_missing": "age"},
        {"column_missing": {"aeg": [0]}},
        {"century_start": 19},
    ],
)
def test_read_file_raises_for_invalid_option(read_content, options):
    with pytest.raises(InputError):
        read_content(LOANS_CSV, **options)


def test_from_stored_and_to_stored_round_trip_every_option():
    assert len(STORED_OPTIONS) == len(fields(ReadOptions))
    assert ReadOptions.from_stored(STORED_OPTIONS).to_stored() == STORED_OPTIONS


def test_to_stored_is_empty_for_defaults():
    assert ReadOptions().to_stored() == {}
