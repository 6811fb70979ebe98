"""Parsing of Weka's ARFF format, with Weka's own rules for tokens."""

import datetime as dt
import re
from typing import NamedTuple

import polars as pl

from glasstree.errors import InputError
from glasstree.table.files import limits
from glasstree.table.files.datetimes import convert_datetime_column
from glasstree.table.files.numbers import convert_numeric_column
from glasstree.table.files.raw_table import RawTable, ReadContext

WEIGHT_COLUMN = "instance weight"

# A quoted string, a brace, a comment or a word. Commas and whitespace both separate tokens.
_TOKEN_PATTERN = re.compile(r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|[{}'"]|%.*|[^\x00-\x20,{}%'"]+""")
_CHARACTER_BY_ESCAPE = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC_TYPES = ("numeric", "real", "integer")
# The fields of Java's SimpleDateFormat, longest first, and the strptime directive for each.
_JAVA_DATE_FIELDS = "yyy+ yy y MMMM+ MMM M+ d+ D+ EEEE+ E+ H+ h+ m+ s+ S+ a+ [XZ]+ z+"
_STRPTIME_DIRECTIVES = "YyYBbmdjAaHIMSfpzZ"


class _Attribute(NamedTuple):
    type: str  # In lowercase; "{" for a nominal attribute.
    arguments: list[str]  # The levels, or a date format.


def read_arff(data: bytes, context: ReadContext) -> RawTable:
    """Parse UTF-8 ``data`` into typed columns. A nominal attribute becomes an Enum in declared order."""
    attributes: dict[str, _Attribute] = {}
    rows: dict[int, list[str]] = {}
    sparse_defaults: list[str] = []
    is_in_header = True
    for line_number, line in enumerate(data.splitlines(), start=1):
        tokens = [token for token in _TOKEN_PATTERN.findall(line.decode()) if token[0] != "%"]
        try:
            if tokens and not is_in_header:
                limits.check_shape(context.source_name, len(rows), len(attributes))
                rows[line_number] = _parse_row(tokens, sparse_defaults)
            elif tokens and tokens[0].lower() == "@data":
                is_in_header = False
            elif tokens and tokens[0].lower() != "@relation":
                attributes |= _parse_attribute(tokens, attributes)
                sparse_defaults.append(tokens[3] if tokens[2] == "{" else "0")
        except ValueError as error:
            raise InputError(
                f"Cannot read {context.format_location(line_number)} as ARFF: {error}."
            ) from None

    limits.check_column_names(context.source_name, attributes)
    table = RawTable(context, pl.DataFrame(), pl.Series(list(rows), dtype=pl.Int64), has_declared_types=True)
    if any(row[-1] != "1" for row in rows.values()):
        attributes[WEIGHT_COLUMN] = _Attribute("numeric", [])
        table.weight_column = WEIGHT_COLUMN
        context.notes.append(f"Read the instance weights as the column {WEIGHT_COLUMN!r}.")
    table.decimal_point_columns = frozenset(attributes)
    columns = map(pl.Series, attributes, zip(*rows.values(), strict=True), strict=False)
    table.frame = pl.DataFrame(
        _convert_attribute(column, attributes[column.name], table) for column in columns
    )
    return table


def _remove_quotes(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda match: _CHARACTER_BY_ESCAPE.get(match[1], match[1]), token[1:-1])


def _parse_attribute(tokens: list[str], earlier_attributes: dict[str, _Attribute]) -> dict[str, _Attribute]:
    """Parse a declaration. Like Weka, this ignores what follows a numeric type, such as the range [0,9]."""
    keyword, name, type, *arguments = [*map(_remove_quotes, tokens), *[""] * (3 - len(tokens))]
    type = type.lower().partition("[")[0]
    if keyword.lower() != "@attribute" or type not in ("{", "string", "date", *_NUMERIC_TYPES):
        raise ValueError("expected @attribute, a name, and then numeric, string, date or {a, b}")
    if name in (*earlier_attributes, WEIGHT_COLUMN):
        raise ValueError(f"the attribute name {name!r} is already in use")
    if type == "{" and "}" not in tokens:
        raise ValueError("the list of values has no closing brace")
    return {name: _Attribute(type, arguments[: tokens.index("}") - 3] if type == "{" else arguments)}


def _parse_row(tokens: list[str], sparse_defaults: list[str]) -> list[str]:
    """Return a token for each attribute of a dense or sparse row, and then its weight."""
    if "'" in tokens or '"' in tokens:
        raise ValueError("a quotation mark is never closed")
    weight = "1"
    if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
        tokens, weight = tokens[:-3], tokens[-2]
    if tokens[0] == "{":
        pairs, tokens = tokens[1:-1], sparse_defaults.copy()
        if len(pairs) % 2 or not all(index.isdigit() and int(index) < len(tokens) for index in pairs[::2]):
            raise ValueError("expected pairs of an attribute index and a value")
        for index, token in zip(pairs[::2], pairs[1::2], strict=True):
            tokens[int(index)] = token
    if len(tokens) != len(sparse_defaults):
        raise ValueError(f"expected {len(sparse_defaults)} values, not {len(tokens)}")
    return [*tokens, weight]


def _convert_attribute(tokens: pl.Series, attribute: _Attribute, table: RawTable) -> pl.Series:
    quoted_tokens = tokens.filter(tokens.str.contains("^['\"]")).unique()
    column = tokens.replace({token: _remove_quotes(token) for token in quoted_tokens} | {"?": None})
    if attribute.type == "{":
        if (is_undeclared := ~column.is_in(attribute.arguments)).any():
            raise table.make_cell_error(column, is_undeclared, "", "Declare it in the @attribute line.")
        return column.cast(pl.Enum(dict.fromkeys(attribute.arguments).keys()))
    if attribute.type == "date" and attribute.arguments:
        column = _put_year_first(column, attribute.arguments[0], table)
    if attribute.type == "date":
        return convert_datetime_column(column, table)
    return column if attribute.type == "string" else convert_numeric_column(column, table)


def _put_year_first(column: pl.Series, java_format: str, table: RawTable) -> pl.Series:
    """Rewrite dates from a Java ``SimpleDateFormat`` to the unambiguous form 24年01月31."""
    field_pattern = "|".join(f"({field})" for field in _JAVA_DATE_FIELDS.split()) + "|'[^']*'"
    input_format = re.sub(
        field_pattern,
        lambda match: f"%{_STRPTIME_DIRECTIVES[match.lastindex - 1]}" if match.lastindex else match[0][1:-1],
        java_format,
    )
    output_format = ("%y" if "%y" in input_format else "%Y") + "年%m月%d"
    output_format += " %H:%M:%S.%f%z" if "%H" in input_format or "%I" in input_format else ""
    texts = {}
    for text in column.drop_nulls().unique(maintain_order=True):
        try:
            texts[text] = dt.datetime.strptime(text, input_format).strftime(output_format)
        except ValueError, re.PatternError:
            problem = f"which does not match the date format {java_format!r}"
            raise table.make_cell_error(column, column == text, problem, "Correct one of them.") from None
    return column.replace(texts)
