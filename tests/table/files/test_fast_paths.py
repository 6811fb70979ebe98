"""Each of the reader's fast paths gives the same result as the general code that it bypasses."""

import datetime as dt
import random
from contextlib import suppress

import polars as pl
import pytest

from glasstree.errors import InputError
from glasstree.table.column_format import ColumnFormat
from glasstree.table.files import categories, csv_format, numbers, raw_table, source, type_inference
from glasstree.table.files.normalization import get_variant_mask
from glasstree.table.schema import Column
from tests.table.files.loans import LOANS_CSV, LOANS_DECIMAL_COMMA_CSV

MUTATION_FRAGMENTS = [
    *',;"\n\r\t .-%0\0',
    *("", "\r\n", "NA", "Total", "1/2/2024", "1e999", "é", '""', "9" * 20, "3:04"),
]
NUMBER_LIKE_CELLS = [
    *("7", "-3", "007", "1,5", "1.5", "1,234", "1.234", "2,5e3"),
    *("NA", "NaN", "none", "-", " ", "x", "5%"),
]
# The cells in each group read as one value.
VARIANT_GROUPS = [
    ("Straße", "STRASSE", "STRAẞE"),
    ("οδός", "ΟΔΌΣ"),
    ("ﬁn", "Fin."),
    ("ＡＢ", "ab"),
    ("O’Hare", "o'hare"),
    ("NA",),
    ("an ox", "An\xa0ox", "an  ox", "an\u2028ox", "an\x1fox", "an\u200b ox "),
    ("Caf\xe9", "Cafe\u0301"),
    ("你好，", "你好,"),
    ("한", "\u1112\u1161\u11ab"),
    ("ガ", "ｶﾞ"),
    ("Москва", "МОСКВА"),
    ("to be", "to be.", "TO BE", "to\nbe", " to be", "to be "),
]
# Enough distinct values to enable the prefilter in normalize_categories.
FILLER_LEVELS = [f"w{index}" for index in range(200)]
LATE_ROW_INDEX = 1207


def make_file_with_late_cell(cell, late_cell):
    cells = [cell] * 1600
    cells[LATE_ROW_INDEX] = late_cell
    return "n;v\n" + "".join(f"a;{text}\n" for text in cells)


def get_result_or_error(read_content, content, options):
    """Return the schema, rows and warnings of the file, or the error message."""
    try:
        file = read_content(content, **options)
    except InputError as error:
        return str(error)
    return file.frame.schema, file.frame.rows(), file.notes


def generate_mutated_files(file_count):
    rng = random.Random(0)
    for _ in range(file_count):
        text = rng.choice([LOANS_CSV, LOANS_DECIMAL_COMMA_CSV])
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(len(text) + 1)
            fragment = rng.choice(MUTATION_FRAGMENTS)
            deleted_length = rng.choice([0, 0, 1, 5, 40])
            text = text[:start] + fragment + text[start + deleted_length :]
        yield text


def test_parse_with_polars_matches_csv_module_on_mutated_files(read_content, monkeypatch):
    def read_rows_or_none(text):
        with suppress(InputError):
            file = read_content(text)
            return file.frame.to_dict(as_series=False), file.row_numbers.to_list()

    for text in generate_mutated_files(200):
        fast_result = read_rows_or_none(text)
        with monkeypatch.context() as patch:
            patch.setattr(csv_format, "_parse_with_polars", lambda *_: None)
            assert read_rows_or_none(text) == fast_result, repr(text)


def test_convert_unformatted_numbers_matches_general_conversion(read_content, monkeypatch):
    rng = random.Random(0)
    cases = []
    for _ in range(150):
        cells = [*rng.choices(rng.sample(NUMBER_LIKE_CELLS, rng.randint(1, 3)), k=8), "12"]
        options = rng.choice([{}, {}, {"decimal": ","}, {"decimal": "."}, {"missing": ["x", "-3"]}])
        cases.append(("n;v\n" + "\n".join(f"a;{cell}" for cell in cells), options))
    fast_results = [get_result_or_error(read_content, *case) for case in cases]

    monkeypatch.setattr(numbers, "convert_unformatted_numbers", lambda *_: None)

    for case, fast_result in zip(cases, fast_results, strict=True):
        assert fast_result == get_result_or_error(read_content, *case), case


def test_normalize_categories_merges_accented_variants_in_all_latin_column(read_content):
    content = "n;v\n" + "\n".join(f"1;{cell}" for cell in ["Été", "Été", "ÉTÉ.", "Ete", *FILLER_LEVELS])

    assert read_content(content).frame["v"].to_list() == ["Été", "Été", "Été", "Ete", *FILLER_LEVELS]


def test_normalize_categories_gives_same_result_with_and_without_prefilter(read_content, monkeypatch):
    variants = [variant for group in VARIANT_GROUPS for variant in group]
    content = "n;v\n" + "\n".join(f'1;"{cell}"' for cell in [*variants, *FILLER_LEVELS])
    prefiltered_result = get_result_or_error(read_content, content, {})

    monkeypatch.setattr(categories, "_MAX_VALUES_WITHOUT_PREFILTER", 1000)

    assert prefiltered_result == get_result_or_error(read_content, content, {})
    _, rows, _ = prefiltered_result
    assert len(set(rows)) == len(FILLER_LEVELS) + len(VARIANT_GROUPS)


@pytest.mark.parametrize(
    ("cell", "late_cell", "expected"),
    [
        ("12", "13", (12, 13)),
        ("12", "007", ("12", "007")),
        ("12", " 007", ("12", "007")),
        ("12", '"007"', ("12", "007")),
        ("12", "0.5", (12.0, 0.5)),
        ("12", "NA", (12, None)),
        ("12", "9" * 20, ("12", "9" * 20)),
        ("1,5", "2,25", (1.5, 2.25)),
        ("1,5", "1.234", (1.5, 1234.0)),
        ("1,5", "007", ("1,5", "007")),
        ("1.234", "0.5", (1.234, 0.5)),
        ("1.234", "5,5", (1234.0, 5.5)),
        ("2024-01-31", "2024-2-1", (dt.date(2024, 1, 31), dt.date(2024, 2, 1))),
        ("Rome", "ROME.", ("Rome", "Rome")),
    ],
    ids=str,
)
def test_read_file_reads_cell_that_no_sample_includes(read_content, cell, late_cell, expected):
    column = read_content(make_file_with_late_cell(cell, late_cell)).frame["v"]

    assert (column[0], column[LATE_ROW_INDEX]) == expected
    assert type(column[0]) is type(expected[0])


def test_read_file_warns_about_nan_that_no_sample_includes(read_content):
    notes = read_content(make_file_with_late_cell("1,5", "NaN")).notes

    assert ["'NaN' as missing" in notes[0], "'1,5' as 1.5" in notes[1]] == [True, True]


def test_read_file_skips_late_repetition_of_integer_header(read_content):
    file = read_content("2023,2024\n" + "1,2\n" * 2000 + "2023,2024\n" + "1,2\n" * 10)

    assert file.frame.unique().rows() == [(1, 2)]


def test_propose_numeric_columns_does_not_change_result_on_mutated_files(read_content, monkeypatch):
    for text in generate_mutated_files(100):
        typed_result = get_result_or_error(read_content, text, {})
        with monkeypatch.context() as patch:
            patch.setattr(csv_format, "propose_numeric_columns", lambda *_: [{}])
            assert get_result_or_error(read_content, text, {}) == typed_result, repr(text)


def test_read_file_gives_same_result_with_strategies_for_large_files(read_content, monkeypatch):
    contents = [*generate_mutated_files(60), b"a,b\n1,\xff\n", b"\xef\xbb\xbfa,b\n1,x\n", b"a,b\n1,\xe4\xb8"]
    contents.append("a;b;c\n" + "1,5;Rome;?\n2,5;ROME;1\nNA;Rome;2\n" * 5)
    expected_results = [get_result_or_error(read_content, content, {}) for content in contents]

    monkeypatch.setattr(source, "MIN_DIRECT_BYTES", 1)
    monkeypatch.setattr(type_inference, "_MIN_ROWS_FOR_THREADS", 1)
    monkeypatch.setattr(raw_table, "_MIN_ROWS_TO_COMPARE_HASHES", 1)

    assert [get_result_or_error(read_content, content, {}) for content in contents] == expected_results


@pytest.mark.parametrize("row", [b"1,2.5\n", b"1,ab\n", b'"a\nb",ab\r\n', b"1,NA\n", b"1 ab\n"])
def test_read_file_rejects_an_invalid_byte_anywhere_in_a_mapped_file(read_content, monkeypatch, row):
    monkeypatch.setattr(source, "MIN_DIRECT_BYTES", 1)
    monkeypatch.setattr(source, "_STREAM_CHUNK_BYTES", 1 << 14)
    # Beyond the first chunk and the samples, and before more valid rows than any sample of the end has.
    start = (b"x y\n" if b" " in row else b"x,y\n") + row * 30_000
    for end in (b"", row * 37):
        for index in range(len(row) + 1):
            with pytest.raises(InputError, match="is not utf-8 text"):
                read_content(start + row[:index] + b"\xff" + row[index:] + end)


@pytest.mark.parametrize("variants", [group for group in VARIANT_GROUPS if len(group) > 1], ids=ascii)
def test_get_variant_mask_finds_each_variant_among_plain_values(variants):
    for variant in variants[1:]:
        mask = get_variant_mask(pl.Series([*FILLER_LEVELS, variants[0], variant]))

        assert mask.arg_true().to_list() == [200, 201]


def test_read_file_parses_numbers_among_frequent_missing_tokens(read_content):
    cells = ["NA"] * 30 + ["0.5", "", "?", "2", "0.5"]

    file = read_content("n;v\n" + "".join(f"a;{cell}\n" for cell in cells))

    assert file.frame["v"].to_list() == [None] * 30 + [0.5, None, None, 2.0, 0.5]
    assert "'NA', '?' as missing" in file.notes[0]


@pytest.mark.parametrize("first_cell", ["NA", ""])
def test_read_file_keeps_row_of_missing_tokens(read_content, first_cell):
    file = read_content(f"a,b,c\n1,0.5,7\n2,1.5,8\n{first_cell},NA,NA\n3,2.5,9\n")

    assert file.frame.rows() == [(1, 0.5, 7), (2, 1.5, 8), (None, None, None), (3, 2.5, 9)]
    assert "Column 'c': read 'NA' as missing" in file.notes[-1]


def test_read_file_rejects_default_token_that_model_has_replaced(read_content):
    column = Column("b", format=ColumnFormat(missing_tokens=("-999",)))

    with pytest.raises(InputError, match="'b' holds 'NA'"):
        read_content("a,b\nx,1\ny,NA\nz,2\n", known=[column])


def test_read_file_converts_many_date_columns_in_few_queries(read_content, monkeypatch):
    """Each Polars query takes about 0.1 ms, which made 2,000 columns of 50 dates take seconds."""
    frames = []
    make_lazy = pl.DataFrame.lazy
    monkeypatch.setattr(pl.DataFrame, "lazy", lambda frame: frames.append(frame) or make_lazy(frame))
    header, row = ",".join(f"c{index}" for index in range(300)), ",".join(["2024-01-31"] * 300)

    frame = read_content("\n".join([header, *[row] * 5])).frame

    assert frame.row(4) == (dt.date(2024, 1, 31),) * 300
    assert 0 < len(frames) < 50
