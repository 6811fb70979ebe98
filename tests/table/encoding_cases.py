"""Raw values and their expected encodings, which every input format and export must reproduce."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from math import nan

from glasstree.table.schema import Column

ZONED_DATETIME = datetime(1970, 1, 1, 9, tzinfo=timezone(timedelta(hours=8)))  # 01:00 UTC.
LARGE_INTEGER = 2**53 + 1  # As a float64 it equals LARGE_INTEGER - 1.

# (column, values, expected)
ENCODING_CASES = [
    (Column("v"), [Decimal("0.1"), None], [0.1, nan]),
    (Column("v"), ["1.5", "", " 2 "], [1.5, nan, 2]),
    (Column("v"), [True, False], [1, 0]),
    (Column("v"), [None, None], [nan, nan]),
    (Column("v"), [timedelta(minutes=1), None], [60, nan]),
    (Column("v", "time", time_zone="UTC"), [ZONED_DATETIME, None], [3600, nan]),
    (Column("v", "time"), [date(1970, 1, 2), None], [86_400, nan]),
    (Column("v", "time", time_zone="any"), ["1970-01-01T09:00+08:00", "1970-01-02", ""], [3600, 86_400, nan]),
    (Column("v", "time"), [None, None], [nan, nan]),
    (Column("v", "category", (7, 3)), [3.0, 7.0, 7.5, None], [1, 0, nan, nan]),
    (Column("v", "category", (7, 3)), ["3", "7.0", "07", "70"], [1, 0, 0, nan]),
    (Column("v", "category", ("7", "07")), [7, 8], [0, nan]),
    (Column("v", "category", ("TRUE", "FALSE")), [False, True, None], [1, 0, nan]),
    (Column("v", "category", ("a", "A")), ["A", "a ", "a.", None], [1, 0, nan, nan]),
    (Column("v", "category", ("a",)), [None, None], [nan, nan]),
    (
        Column("v", "category", (LARGE_INTEGER - 1, LARGE_INTEGER)),
        [LARGE_INTEGER, LARGE_INTEGER - 1, None],
        [1, 0, nan],
    ),
]
