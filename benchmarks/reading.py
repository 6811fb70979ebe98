"""Time reading real CSV files, and generated ones of extreme shape, against pandas, which does no cleaning.

python -m benchmarks reading [FILE DESCRIPTIONS]
"""

import gzip
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.harness import print_header, print_row, time_interleaved
from glasstree.table.files import ReadOptions, read_file
from tests.tables import MANIFEST, get_table_path

REAL_DATASETS = ("credit_g", "adult", "bank_marketing")
SENTENCE_TEMPLATE = 'Café no. {}, said to be "late" again; see the note.'

rng = np.random.default_rng(0)


class CsvFile(NamedTuple):
    column_count: int
    column_factories: list[Callable]  # Used in rotation.
    separator: str = ","
    decimal: str = "."
    missing_token: str = ""
    encoding: str = "utf-8"
    quote_style: str = "necessary"
    date_format: str = "%Y-%m-%d"


def make_float_column(row_count):
    return pl.Series(rng.normal(50, 20, row_count).round(4))


def make_text_column(row_count, level_count, template="level {}"):
    levels = pl.Series([template.format(index) for index in range(level_count)])
    return levels.gather(rng.integers(level_count, size=row_count))


def make_date_column(row_count):
    return pl.Series(rng.integers(15_000, 19_000, row_count)).cast(pl.Date)


def make_datetime_column(row_count):
    return pl.Series(rng.integers(1_300_000_000, 1_700_000_000, row_count) * 10**6).cast(pl.Datetime("us"))


def make_mixed_factories(row_count, template="level {}"):
    return [
        lambda: make_text_column(row_count, 12, template),
        lambda: rng.poisson(30, row_count),
        lambda: make_float_column(row_count),
        lambda: make_text_column(row_count, 300, template),
    ]


def make_mostly_missing(column):
    return column.set(pl.Series(rng.random(len(column)) < 0.95), None)


CSV_FILES = {
    "1,000 rows of 20 columns": CsvFile(
        20, [lambda: rng.poisson(30, 1000), lambda: make_text_column(1000, 5)]
    ),
    "clean numbers": CsvFile(30, [lambda: make_float_column(200_000)]),
    "2,000 columns of 50 dates": CsvFile(2000, [lambda: make_date_column(50)]),
    "5,000 columns of floats": CsvFile(5000, [lambda: make_float_column(2000)]),
    "5,000 columns of counts": CsvFile(5000, [lambda: rng.poisson(3, 2000)]),
    "5,000 columns of categories": CsvFile(5000, [lambda: make_text_column(2000, 5)]),
    "100,000 levels": CsvFile(4, [lambda: make_text_column(500_000, 100_000)]),
    "mostly missing": CsvFile(
        200,
        [
            lambda: make_mostly_missing(make_float_column(100_000)),
            lambda: make_mostly_missing(make_text_column(100_000, 9)),
        ],
    ),
    "mostly NA": CsvFile(100, [lambda: make_mostly_missing(make_float_column(100_000))], missing_token="NA"),
    "sentences": CsvFile(6, [lambda: make_text_column(100_000, 50_000, SENTENCE_TEMPLATE)]),
    "decimal commas": CsvFile(30, [lambda: make_float_column(100_000)], separator=";", decimal=","),
    "dates and times": CsvFile(6, [lambda: make_date_column(200_000), lambda: make_datetime_column(200_000)]),
    "day-first dates": CsvFile(6, [lambda: make_date_column(200_000)], date_format="%d/%m/%Y"),
    "Chinese in GBK": CsvFile(12, make_mixed_factories(200_000, "第{}号营业部"), encoding="gbk"),
    "every cell quoted": CsvFile(12, make_mixed_factories(200_000), quote_style="always"),
    "2,000,000 rows": CsvFile(12, make_mixed_factories(2_000_000)),
}


def write_generated_file(csv_file, path):
    """Write a table of that shape to ``path``, and return the frame that reading it must give."""
    factories = csv_file.column_factories
    table = pl.DataFrame(
        {f"c{index}": factories[index % len(factories)]() for index in range(csv_file.column_count)}
    )
    text = table.write_csv(
        separator=csv_file.separator,
        decimal_comma=csv_file.decimal == ",",
        null_value=csv_file.missing_token,
        quote_style=csv_file.quote_style,
        date_format=csv_file.date_format,
        datetime_format="%Y-%m-%d %H:%M:%S",
    )
    path.write_bytes(text.encode(csv_file.encoding))
    # Without a token, a row of missing values is an empty row, which the reader skips.
    return table if csv_file.missing_token else table.filter(~pl.all_horizontal(pl.all().is_null()))


def compare_with_pandas(name, path, separator=",", decimal=".", encoding="utf-8"):
    """Print a row of timings, and return the speed-up and each reader's frame."""
    # glasstree detects the separators; pandas is told them.
    seconds, frames = time_interleaved(
        {
            "glasstree": lambda: read_file(path, ReadOptions(encoding=encoding)).frame,
            "pandas": lambda: pd.read_csv(
                path, low_memory=False, sep=separator, decimal=decimal, encoding=encoding
            ),
        }
    )
    speed_up = seconds["pandas"] / seconds["glasstree"]
    print_row(
        name,
        f"{path.stat().st_size / 1e6:.1f}",
        f"{seconds['glasstree']:.4f}",
        f"{seconds['pandas']:.4f}",
        f"{speed_up:.2f}x",
    )
    return speed_up, frames


def benchmark_file(name, path):
    if name in REAL_DATASETS:
        source_path = get_table_path(name)
        content = source_path.read_bytes()
        path.write_bytes(gzip.decompress(content) if source_path.suffix == ".gz" else content)
        speed_up, frames = compare_with_pandas(name, path)
        assert frames["glasstree"].shape == frames["pandas"].shape
    else:
        csv_file = CSV_FILES[name]
        table = write_generated_file(csv_file, path)
        speed_up, frames = compare_with_pandas(
            name, path, csv_file.separator, csv_file.decimal, csv_file.encoding
        )
        assert frames["glasstree"].equals(table)
    return speed_up


def main():
    names = sys.argv[1:] or [*(name for name in REAL_DATASETS if name in MANIFEST), *CSV_FILES]
    print_header("CSV file", "MB", "glasstree, s", "pandas, s", "Speed-up")
    with TemporaryDirectory() as directory:
        speed_ups = [benchmark_file(name, Path(directory) / "table.csv") for name in names]
    print(f"\nGeometric mean: {geometric_mean(speed_ups):.2f}x")


if __name__ == "__main__":
    main()
