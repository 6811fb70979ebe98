"""The conventions with which a column's values were written."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

DecimalSeparator = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
Unit = Literal["date", "duration", "time_of_day"]

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")

# Missing in a column of any kind. Matched case-sensitively in a categorical column.
MISSING_TOKENS = frozenset(
    ("NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "<NA>", r"\N", "?", *_SPREADSHEET_ERRORS)
)
MISSING_PUNCTUATION = frozenset(("-", "--", "---", "–", "—", "."))
# Lowercase tokens for numeric and date columns. The additional words can be real levels of a category.
NUMERIC_MISSING_TOKENS = frozenset(
    {token.lower() for token in MISSING_TOKENS}
    | MISSING_PUNCTUATION
    | {"none", "nil", "missing", "unknown", "n.a.", "-nan", "/", "？", "无", "缺失", "未知"}
)


@dataclass(frozen=True, kw_only=True)
class ColumnFormat:
    """How one column was interpreted, whether an option, the file or inference determined it.

    Attributes
    ----------
    missing_tokens : tuple of str or None
        The tokens that replaced the reader's default tokens for a missing value; None for the defaults.
    missing_codes : tuple of str
        Further values that mean missing in this column. Numeric tokens and codes match by value.
    level_by_spelling : mapping
        Each cell text that was rewritten, with its level, or with None if it was read as missing.
    match_case : bool
        Category values that differ only in case are distinct.
    decimal_separator, date_order : str or None
        None if nothing determined it.
    century_start : int or None
        The first of the 100 years that a two-digit year can mean.
    unit : {"date", "duration", "time_of_day"} or None
        A time column held only dates, or a numeric column is durations or times of day in seconds.
    is_ordered : bool
        The file declares the levels to be ordered. A schema keeps this in ``Column.is_ordered``.
    """

    missing_tokens: tuple[str, ...] | None = None
    missing_codes: tuple[str, ...] = ()
    level_by_spelling: Mapping[str, str | None] = field(default_factory=dict, hash=False)
    match_case: bool = False
    decimal_separator: DecimalSeparator | None = None
    date_order: DateOrder | None = None
    century_start: int | None = None
    unit: Unit | None = None
    is_ordered: bool = False
