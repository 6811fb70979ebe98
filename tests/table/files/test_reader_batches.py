"""``read_batches`` gives the same rows as ``read_file``, wherever the batch boundaries fall."""

import gzip
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from glasstree.errors import InputError
from glasstree.parallel import prefetch_items
from glasstree.table.files import ReadOptions, limits, read_batches, read_file, reader, source
from glasstree.table.schema import Column, Schema

SCHEMA = Schema.of((Column("amount"), Column("city", "category", ("Oslo", "Rome", "北京"))))
CITY_CELLS = ["Oslo", " rome", "北京", "NA"]
MEMO_CELLS = ["plain", '"a, b"', '"two\nlines"', '"say ""hi""\n"', '5" disk', ""]


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 301)


def make_lines(row_count, memo_cells=("plain",), seed=0):
    rng = random.Random(seed)
    rows = (
        f"{index},{rng.choice(memo_cells)},{rng.randrange(9000) / 4},{rng.choice(CITY_CELLS)}"
        for index in range(row_count)
    )
    return ["id,memo,amount,city", *rows]


CSV_TEXT = "\n".join(make_lines(200))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        pytest.param(CSV_TEXT, {}, id="LF"),
        pytest.param("\r\n".join(make_lines(200)) + "\r\n", {}, id="CRLF"),
        pytest.param("\r".join(make_lines(200)), {}, id="CR"),
        pytest.param("\r".join(make_lines(200, ['"北京北京北京"'])), {}, id="CR within multibyte text"),
        pytest.param(CSV_TEXT.encode("utf-8-sig"), {}, id="byte-order mark"),
        pytest.param("\n\n".join(make_lines(200)), {}, id="empty rows"),
        pytest.param(f"Report\n\n{CSV_TEXT}\nTotal,,12.5,\n\nMade today", {}, id="footer"),
        pytest.param("\n".join(make_lines(90) + make_lines(90)), {}, id="concatenated files"),
        pytest.param(CSV_TEXT, {"first_row": 60, "last_row": 150}, id="row range"),
        pytest.param(CSV_TEXT.encode("utf-16"), {}, id="utf-16"),
        pytest.param(CSV_TEXT.encode("gb18030"), {"encoding": "gb18030"}, id="gb18030"),
        pytest.param(gzip.compress(CSV_TEXT.encode()), {}, id="gzip"),
        *(
            pytest.param("\n".join(make_lines(200, MEMO_CELLS, seed)), {}, id=f"quotes {seed}")
            for seed in range(3)
        ),
    ],
)
@pytest.mark.parametrize("min_direct_bytes", [1, source.MIN_DIRECT_BYTES])
def test_read_batches_concatenates_to_read_file_result(
    write_file, monkeypatch, content, options, min_direct_bytes
):
    path = write_file(content)
    expected = read_file(path, ReadOptions(**options), schema=SCHEMA)
    monkeypatch.setattr(source, "MIN_DIRECT_BYTES", min_direct_bytes)

    batches = list(read_batches(path, SCHEMA, ReadOptions(**options)))

    assert len(batches) > 3
    assert_frame_equal(pl.concat([batch.frame for batch in batches], how="vertical_relaxed"), expected.frame)
    assert [number for batch in batches for number in batch.row_numbers] == expected.row_numbers.to_list()
    assert sum("'NA' as missing" in note for batch in batches for note in batch.notes) == 1


@pytest.mark.parametrize("memo_cells", [["plain"], MEMO_CELLS])
def test_read_batches_rejects_an_invalid_byte_anywhere_in_a_large_file(write_file, monkeypatch, memo_cells):
    monkeypatch.setattr(source, "MIN_DIRECT_BYTES", 1)
    content = "\n".join(make_lines(100, memo_cells)).encode()

    for index in [*range(0, len(content), 61), len(content)]:
        with pytest.raises(InputError, match="is not utf-8 text"):
            list(read_batches(write_file(content[:index] + b"\xff" + content[index:]), SCHEMA))


def test_read_batches_reports_column_warning_once_despite_different_examples(write_file):
    path = write_file("amount,city\n" + "".join(f"${index}.50,town {index}\n" for index in range(200)))

    batches = list(read_batches(path, SCHEMA))

    assert len(batches) > 3
    number_note, category_note = [note for batch in batches for note in batch.notes]
    assert "read '$0.50' as 0.5" in number_note
    assert "never seen 'town 0'" in category_note


def test_read_batches_reports_skipped_rows_in_every_batch(write_file):
    batches = list(read_batches(write_file("\n\n".join(make_lines(200))), SCHEMA))

    assert len(batches) > 3
    for batch in batches:
        assert any(note.startswith("Skipped empty line") for note in batch.notes)


def test_read_batches_streams_parquet_with_glob_characters_in_name(tmp_path):
    frame = pl.DataFrame({"amount": [index / 2 for index in range(100)], "city": ["Oslo", None] * 50})
    frame.write_parquet(tmp_path / "t[1].parquet", row_group_size=7)

    batches = list(read_batches(tmp_path / "t[1].parquet", SCHEMA))

    assert len(batches) > 3
    assert_frame_equal(pl.concat(batch.frame for batch in batches), frame)
    assert batches[-1].place(-1) == "row 100 of t[1].parquet"


def test_read_batches_applies_first_decimal_separator_to_later_batches(write_file):
    path = write_file("amount;city\n" + "1,5;Oslo\n" * 20 + "1.250;Rome\n" * 200)

    amounts = pl.concat(batch.frame["amount"].cast(pl.Float64) for batch in read_batches(path, SCHEMA))

    assert amounts.to_list() == [1.5] * 20 + [1250] * 200


def test_read_batches_raises_when_later_batch_changes_decimal_separator(write_file):
    path = write_file("amount;city\n" + "1.5;Oslo\n" * 32 + "1,5;Rome\n" * 200)

    with pytest.raises(InputError, match=r"'1,5' at line 34.*--decimal"):
        list(read_batches(path, SCHEMA))


def test_read_batches_applies_first_date_order_to_later_batches(write_file):
    path = write_file("day,n\n31/01/2024,1\n" + "01/02/2024,1\n" * 200)

    *_, last_batch = read_batches(path, Schema.of((Column("day", "time"),)))

    assert str(last_batch.frame["day"][-1]) == "2024-02-01"


def test_read_batches_raises_when_unclosed_quote_exceeds_row_limit(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 1000)
    path = write_file("\n".join([*make_lines(30), '1,"open,2.5,Oslo', *make_lines(300)[1:]]))

    with pytest.raises(InputError, match=r"line 32 .* over the limit"):
        list(read_batches(path, SCHEMA))


def test_prefetch_items_yields_items_in_order_before_raising_their_error():
    def generate_items():
        yield from range(3)
        raise InputError("item 3")

    received_items = []
    with pytest.raises(InputError, match="item 3"), prefetch_items(generate_items()) as items:
        received_items.extend(items)

    assert received_items == [0, 1, 2]
