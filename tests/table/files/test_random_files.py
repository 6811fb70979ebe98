"""Property tests of ``read_file`` on randomly generated CSV files."""

import datetime as dt
import random

from glasstree.errors import InputError
from glasstree.table.inference import infer_table

COLUMN_NAMES = ["age", "net income", "湿度", "R&D", "a, b", "é"]
LEVELS = ["Rome", "New York", "São Paulo", "北京", "it's", 'a "b"', "x, y", "p;q", "=1+1"]
MUTATION_FRAGMENTS = [
    *"0123456789.,-+ %$€()eE/:１，−",
    *("inf", "NA", "000", "Jan", "T", "Z", "年", "pm", "2024", "9" * 19, "x"),
]


def make_random_column(rng, row_count, decimal_separator):
    """Return a column's values, and a function that formats one of them as a cell."""
    thousands_separator = rng.choice(["," if decimal_separator == "." else ".", " ", ""])
    separator_table = str.maketrans({".": decimal_separator, ",": thousands_separator})
    match rng.choice(["integer", "money", "percentage", "date", "code", "level"]):
        case "integer":
            return [rng.randrange(-99, 999) for _ in range(row_count)], str
        case "money":
            template = rng.choice(["{:,.2f}", "${:,.2f}", "{:,.2f} €"])
            amounts = [rng.randrange(10**8) / 100 for _ in range(row_count)]
            return amounts, lambda amount: template.format(amount).translate(separator_table)
        case "percentage":
            fractions = [rng.randrange(1000) / 1000 for _ in range(row_count)]
            return fractions, lambda fraction: f"{fraction:.1%}".translate(separator_table)
        case "date":
            date_format = rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%Y年%m月%d日"])
            day_offsets = [rng.randrange(900) for _ in range(row_count)]
            day_offsets[0] = 0  # January 31 makes the order of day and month unambiguous.
            dates = [dt.date(2020, 1, 31) + dt.timedelta(offset) for offset in day_offsets]
            return dates, lambda date: date.strftime(date_format)
        case "code":
            return [f"{rng.randrange(50):03}" for _ in range(row_count)], str
    return rng.choices(LEVELS, k=row_count), lambda level: level + " " * rng.randrange(2)


def make_random_file(seed):
    """Return a random table as lists by column name, and as CSV bytes in a random dialect and encoding."""
    rng = random.Random(seed)
    row_count = rng.randint(6, 25)
    decimal_separator = rng.choice(".,")
    delimiter = rng.choice(",;\t|")
    values_by_name = {}
    cell_columns = []
    for column_index, name in enumerate(rng.sample(COLUMN_NAMES, rng.randint(3, 6))):
        values, format_value = make_random_column(rng, row_count, decimal_separator)
        missing_token = rng.choice(["", "NA", "N/A", "?", "#N/A", "NULL"])
        values = [
            None if column_index > 1 and row_index > 2 and rng.random() < 0.2 else value
            for row_index, value in enumerate(values)
        ]
        values_by_name[name] = values
        cell_columns.append(
            [name, *(missing_token if value is None else format_value(value) for value in values)]
        )

    rows = [list(row) for row in zip(*cell_columns, strict=True)]
    non_data_rows = [rows[0], [""] * len(cell_columns), []]
    for non_data_row in rng.sample(non_data_rows, rng.randrange(3)):
        rows.insert(rng.randint(3, len(rows)), non_data_row)
    title_rows = rng.choice([[], [["Quarterly report"], []]])
    quote_all = rng.random() < 0.3
    trailing_cells = rng.choice([[], [""]])

    def quote_cell(cell):
        return '"' + cell.replace('"', '""') + '"' if quote_all or delimiter in cell or '"' in cell else cell

    newline = rng.choice(["\n", "\r\n"])
    text = newline.join(delimiter.join(map(quote_cell, row + trailing_cells)) for row in title_rows + rows)
    return values_by_name, text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


def test_read_file_recovers_values_from_any_dialect(read_content):
    for seed in range(150):
        expected, content = make_random_file(seed)

        assert read_content(content).frame.to_dict(as_series=False) == expected, seed


def test_read_file_returns_every_row_or_raises_input_error_for_mutated_cells(read_content):
    rng = random.Random(0)
    row_count = 12
    success_count = 0
    for _ in range(250):
        valid_cell = rng.choice(["12", "1,5", "2024-01-31", "1/2/2024 3:04", "13:45", "5%", "word"])
        cells = [valid_cell] * row_count
        for row_index in rng.sample(range(row_count), rng.choice([1, 3, row_count])):
            offset = rng.randint(0, len(valid_cell))
            fragment = "".join(rng.choices(MUTATION_FRAGMENTS, k=rng.randint(1, 3)))
            cells[row_index] = valid_cell[:offset] + fragment + valid_cell[offset + 1 :]
        options = rng.choice([{}, {}, {"numbers": "x"}, {"decimal": ","}, {"date_order": "dmy"}])
        content = "n;x\n" + "\n".join(f"{index};{cell}" for index, cell in enumerate(cells))
        try:
            frame = read_content(content, **options).frame
        except InputError:
            continue
        assert infer_table(frame).row_count == row_count, cells
        success_count += 1
    assert success_count > 50
