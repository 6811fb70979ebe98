"""``ReadOptions``, which overrides the reader's automatic detection, and its stored forms."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self, cast

from glasstree.errors import InputError
from glasstree.table.column_format import ColumnFormat, DateOrder, DecimalSeparator
from glasstree.translation import ENGLISH, translate, use_language


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Options for reading a file. None means that the reader detects the value.

    Row numbers count from 1, as an editor or a spreadsheet shows them.

    Parameters
    ----------
    encoding : str
        The name of a Python codec, such as ``gb18030`` or ``cp1252``. A byte-order mark takes precedence.
    separator : str
        The CSV delimiter: one ASCII character, or ``tab``.
    decimal : {".", ","}
        The decimal separator. The other character is then the thousands separator.
    sheet : str or int
        The name of a worksheet, or its number counted from 1.
    header_row : int
        The row that holds the column names, or 0 if there is none.
    first_row, last_row : int
        The first and last rows of data. Setting them disables the detection of a row of units, and of totals
        and footnotes, respectively.
    keep_empty_rows : bool
        Read an empty row between data rows as a row of missing values, instead of skipping it.
    missing : sequence of str
        Replaces the default tokens for a missing value. An empty cell is always missing.
    column_missing : mapping of str to sequence
        Further codes for a missing value, by column: ``{"mass": [0]}``, or ``["mass=0"]`` as in the flag.
    date_order : {"dmy", "mdy", "ymd"}
        The order of day, month and year in dates such as 01/02/03.
    century_start : int
        The first of the 100 years that a two-digit year can mean: with 1930, 29 is 2029 and 30 is 1930.
    categories, numbers : sequence of str
        Columns to read as categorical or numeric, without type inference.
    match_case : bool
        Do not merge category values that differ only in case, character width, typographic quotes and
        dashes, or a trailing period.
    """

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: DecimalSeparator | None = None
    sheet: str | int | None = None
    header_row: int | None = None
    first_row: int | None = None
    last_row: int | None = None
    keep_empty_rows: bool = False
    missing: Sequence[str] | None = None
    column_missing: Mapping[str, Any] | Sequence[str] = field(default=(), hash=False)
    date_order: DateOrder | None = None
    century_start: int | None = None
    categories: Sequence[str] = ()
    numbers: Sequence[str] = ()
    match_case: bool = False

    def __post_init__(self) -> None:
        for name in ("missing", "categories", "numbers"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _convert_to_strings(value))
        self.get_missing_codes()  # Validates them.
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")

        if self.separator is not None and not re.fullmatch(r'(?!["\r\n])[\0-\x7f]', self.separator):
            raise self._make_option_error("separator", "one ASCII character, such as ';', or 'tab'")
        if self.decimal not in (None, ".", ","):
            raise self._make_option_error("decimal", "'.' or ','")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise self._make_option_error("date_order", "'dmy', 'mdy' or 'ymd'")
        self._check_integer("century_start", "a year", minimum=1000)
        self._check_integer("header_row", "a row number", minimum=0)
        self._check_integer("first_row", "a row number", minimum=(self.header_row or 0) + 1)
        self._check_integer("last_row", "a row number", minimum=self.first_row or 1)

    def get_missing_codes(self) -> dict[str, tuple[str, ...]]:
        """Return ``column_missing``, in either of its forms, as strings by column name."""
        if isinstance(self.column_missing, Mapping):
            return {name: _convert_to_strings(codes) for name, codes in self.column_missing.items()}
        codes_by_name: dict[str, tuple[str, ...]] = {}
        for assignment in _convert_to_strings(self.column_missing):
            name, _, codes = assignment.partition("=")
            if not (name and codes):
                raise self._make_option_error("column_missing", "a column and its codes, such as mass=0,-1")
            codes_by_name[name] = (*codes_by_name.get(name, ()), *map(str.strip, codes.split(",")))
        return codes_by_name

    def build_column_format(self) -> ColumnFormat:
        """Return the format that these options give every column."""
        return ColumnFormat(
            missing_tokens=None if self.missing is None else tuple(self.missing),
            match_case=self.match_case,
            decimal_separator=self.decimal,
            date_order=self.date_order,
            century_start=self.century_start,
        )

    @classmethod
    def from_stored(cls, stored_options: Mapping[str, Any]) -> Self:
        """Build options from the result of ``to_stored``, such as a retraining schedule holds."""
        return cls(**stored_options)

    def to_stored(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, in the form that their flags take."""
        assignments = tuple(f"{name}={','.join(codes)}" for name, codes in self.get_missing_codes().items())
        values = asdict(self) | {"column_missing": assignments}
        return {
            name: values[name] for name, default in asdict(ReadOptions()).items() if values[name] != default
        }

    def _check_integer(self, name: str, description: str, minimum: int) -> None:
        value = getattr(self, name)
        if value is not None and (not isinstance(value, int) or value < minimum):
            raise self._make_option_error(name, f"{description}, at least {minimum}")

    def _make_option_error(self, name: str, expected: str) -> InputError:
        """Unlike the errors of ``parameter_checks``, this names the flag as well as the keyword."""
        return InputError(f"{format_option_hint(name)} must be {expected}, not {getattr(self, name)!r}.")


def format_option_hint(name: str, value: object = None) -> str:
    """Format an option for a message in both of its forms: ``--header-row 0 (in Python, header_row=0)``.

    None omits the value, and True formats a switch. For a list, the flag shows the first item.
    """
    flag = "--" + name.replace("_", "-")
    if value is None:
        return _join_option_forms(flag, f"{name}=")
    if value is True:
        return _join_option_forms(flag, f"{name}=True")
    flag_value = value[0] if isinstance(value, list) else value
    return _join_option_forms(f"{flag} {flag_value!r}", f"{name}={value!r}")


format_stored_option_hint = use_language(ENGLISH)(format_option_hint)  # For ``format_message``.


def format_column_missing_hint(name: str, code: object) -> str:
    return _join_option_forms(f"--column-missing {f'{name}={code}'!r}", f"column_missing={ {name: [code]}!r}")


def _join_option_forms(flag: str, keyword: str) -> str:
    return translate("{flag} (in Python, {keyword})", flag=flag, keyword=keyword)


def _convert_to_strings(values: object) -> tuple[str, ...]:
    """Convert a single value, or a sequence of values, to a tuple of strings."""
    is_sequence = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(map(str, cast(Iterable[object], values) if is_sequence else [values]))
