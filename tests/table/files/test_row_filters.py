"""Tests of how ``read_file`` tells totals, subtotals and empty rows from data."""

import pytest

HEADER = "region,kind,units,price"
NORTH_ROWS = ["North,a,10,1.5", "North,b,20,2.5"]
SOUTH_ROWS = ["South,a,5,1.5", "South,c,7,4.5", "South,b,9,1.5"]


def test_read_file_skips_last_row_labeled_total_only_if_it_is_the_sum(read_content):
    template = "firm,size,kind\nShell,5,oil\nEni,7,oil\nTotal,{},oil\n"

    assert read_content(template.format(9)).frame.height == 3
    assert read_content(template.format(12)).frame.height == 2
    assert read_content(template.format(12), last_row=4).frame.height == 3


def test_read_file_keeps_interior_empty_rows_when_keep_empty_rows_is_set(read_content):
    file = read_content("a,b\n1,x\n,\n2,y\n\n", keep_empty_rows=True)

    assert file.frame["a"].to_list() == [1, None, 2]


@pytest.mark.parametrize(
    ("north_subtotal", "south_subtotal", "footer_rows"),
    [
        ("North Total,,30,", "South Total,,21,", ["Grand Total,,51,"]),
        ("North Total,,30,", "South Total,,21,", ["", "Grand Total,,51,"]),
        ("Subtotal,all,30,4", "Subtotal,all,21,7.5", []),
        (",小计,30,4", ",小计,21,7.5", ["合计,,51,11.5"]),
    ],
)
def test_read_file_skips_subtotals_with_warning(read_content, north_subtotal, south_subtotal, footer_rows):
    expected = read_content("\n".join([HEADER, *NORTH_ROWS, *SOUTH_ROWS])).frame

    file = read_content(
        "\n".join([HEADER, *NORTH_ROWS, north_subtotal, *SOUTH_ROWS, south_subtotal, *footer_rows])
    )

    assert file.frame.equals(expected)
    assert any("lines 4, 8 as subtotals" in note for note in file.notes)


def test_read_file_keeps_category_named_total_that_equals_a_sum_once(read_content):
    file = read_content("brand,units\nShell,1\nEsso,2\nTotal,3\nShell,4\nEsso,4\nTotal,5\nShell,1\n")

    assert file.frame.height == 7


def test_read_file_keeps_subtotal_that_is_not_a_sum_with_warning(read_content):
    file = read_content("kind,units\na,1\nb,2\nSubtotal,9\na,4\n")

    assert file.frame.height == 4
    assert "'Subtotal' as data" in file.notes[0]


@pytest.mark.parametrize(
    ("prices", "last_row", "is_data"),
    [
        (("", "", ""), "average,4,", True),
        (("", "", ""), "average,2,", True),  # The mean of the rooms, by chance.
        (("", "", ""), "average,6,", True),  # Their sum.
        (("", "", ""), "Total,4,", True),
        ((10, 20, 40), "average,4,", True),
        ((10, 20, 40), "Total,4,", True),
        ((10, 20, 40), "average,2,23.3", False),
        ((10, 20, 40), "average,,23.3", False),
        ((10, 20, 40), "Total,,70", False),
    ],
)
def test_read_file_skips_labeled_last_row_only_if_its_numbers_confirm_it(
    read_content, prices, last_row, is_data
):
    content = "rating,rooms,price\ngood,2,{}\npoor,3,{}\ngood,1,{}\n".format(*prices) + last_row

    assert read_content(content).frame.height == 3 + is_data
