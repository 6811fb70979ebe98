"""Convert the text in a frame or a record with the file reader's parsers, so that all agree on its value.

The reader needs Polars, which is slow to import, so it is imported only when some text needs it.
"""

import re
from typing import TYPE_CHECKING, NamedTuple

from glasstree.table.adapters import FactorizedColumn, RawColumn, adapt_column
from glasstree.table.column_format import ColumnFormat
from glasstree.table.fork_safety import check_polars_usable
from glasstree.table.schema import Column

if TYPE_CHECKING:
    from glasstree.table.files import ReadOptions

_SAMPLE_SIZE = 64
# Has a digit, and no letters other than those that a number, a date or a time can contain.
_POSSIBLE_NUMBER_OR_TIME_PATTERN = re.compile(
    r"(?=.*\d)(?:[\W\d]|(?<=\d)[etz](?![a-z])|[年月日元円]|[ap]m|utc|gmt|usd|eur|gbp|chf|cny|rmb|jpy|inr|zł|kr"
    r"|[a-z]{1,2}(?=\$)|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})++",
    re.IGNORECASE | re.DOTALL,
)


class ConvertedText(NamedTuple):
    raw_column: RawColumn
    format: ColumnFormat
    notes: tuple[str, ...]  # What was merged or interpreted.


def may_hold_numbers_or_times(factorized: FactorizedColumn) -> bool:
    """Return False, without importing the reader, for text that is clearly categorical."""
    values = factorized.values
    sample = values[:: len(values) // _SAMPLE_SIZE + 1]
    return any(isinstance(text, str) and _POSSIBLE_NUMBER_OR_TIME_PATTERN.fullmatch(text) for text in sample)


def convert_text(
    name: str,
    factorized: FactorizedColumn,
    expected_column: Column | None = None,
    options: ReadOptions | None = None,
) -> ConvertedText:
    """Convert ``factorized`` as a CSV file's column. Its values other than strings count as missing.

    The kind is inferred unless ``expected_column`` is given. Raises ``CellError`` for an invalid value.
    """
    import polars as pl

    from glasstree.table.files import convert_text_column

    check_polars_usable()
    texts = [value if isinstance(value, str) and value else None for value in factorized.values]
    # The missing-value code -1 selects the extra last entry.
    strings = pl.Series(name, [*texts, None], pl.String).gather(factorized.codes.astype("int64"))
    file = convert_text_column(strings, expected_column, options)
    return ConvertedText(adapt_column(file.frame.to_series()), file.formats[name], file.notes)
