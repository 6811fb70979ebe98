"""Generate the part of an exported module that reads its inputs under the model's input contract."""

import re
from inspect import getsource, signature

from glasstree.export.naming import make_variable_names
from glasstree.export.python import runtime
from glasstree.model.model import Model
from glasstree.model.portable import get_zone_policy, list_missing_numbers
from glasstree.table import category_matching, column_format, encoding
from glasstree.table.schema import Column, ColumnKind

_READER_BY_KIND: dict[ColumnKind, type] = {
    "number": runtime.NumberReader,
    "time": runtime.TimeReader,
    "category": runtime.LevelReader,
}


def format_feature_expression(model: Model, feature: int, variable_name: str) -> str:
    """Return the expression that reads one feature from ``record``."""
    expression = f"{variable_name.upper()}.read_value(record)"
    is_hour_of_day = model.schema.features[feature].is_hour_of_day
    return f"{runtime.compute_hour_of_day.__name__}({expression})" if is_hour_of_day else expression


def generate_readers(model: Model) -> list[str]:
    """Return the top-level definitions that ``format_feature_expression`` refers to."""
    schema = model.schema
    variable_names = make_variable_names(model)
    columns = {
        name: schema.inputs[schema.features[index].input_index] for index, name in variable_names.items()
    }
    kinds = {column.kind for column in columns.values()}
    sections = [getsource(runtime.is_missing)]
    if kinds - {"category"}:
        sections += [_format_token_set("NUMERIC_MISSING_TOKENS"), getsource(runtime.NumberReader)]
    if "time" in kinds:
        limit_names = ("MIN_COMPACT_DATE", "MAX_COMPACT_DATE", "MAX_SECONDS")
        sections.append("\n".join(f"{name} = {getattr(encoding, name)}" for name in limit_names))
        sections.append(getsource(runtime.TimeReader))
    if any(schema.features[index].is_hour_of_day for index in variable_names):
        sections.append(getsource(runtime.compute_hour_of_day))
    if "category" in kinds:
        sections.append("\n".join(map(_format_token_set, ("MISSING_TOKENS", "MISSING_PUNCTUATION"))))
        sections += [_get_matching_source(), getsource(runtime.LevelReader)]
    sections.append(
        "\n".join(f"{name.upper()} = {_format_reader(column)}" for name, column in columns.items())
    )
    return sections


def _get_matching_source() -> str:
    """Return the model's own module for matching categories, in ASCII and without glasstree's imports."""
    source = re.sub(r"^from glasstree.*\n+", "", getsource(category_matching), flags=re.MULTILINE)
    return source.encode("ascii", "backslashreplace").decode()


def _format_token_set(name: str) -> str:
    return f"{name} = frozenset({sorted(getattr(column_format, name))!a})"


def _format_reader(column: Column) -> str:
    """Return the call that constructs the column's reader, without the arguments that have their default."""
    reader_type = _READER_BY_KIND[column.kind]
    parameters = {**signature(runtime.NumberReader).parameters, **signature(reader_type).parameters}
    arguments = [
        f"{name}={value!a}"
        for name, value in _get_reader_options(column).items()
        if value != parameters[name].default
    ]
    return f"{reader_type.__name__}({', '.join([ascii(column.name), *arguments])})"


def _get_reader_options(column: Column) -> dict[str, object]:
    conventions = column.format
    if column.is_categorical:
        spellings = {text: column.code_by_spelling.get(text) for text in conventions.level_by_spelling}
        return {
            "levels": column.levels,
            "code_by_spelling": {text: code for text, code in spellings.items() if code is not None} or None,
            "rejects_numbers": column.has_only_text_levels,
            "match_case": conventions.match_case,
            "missing_tokens": conventions.missing_tokens,
            "missing_codes": conventions.missing_codes,
        }
    options: dict[str, object] = {
        "missing": (*list_missing_numbers(column), *sorted(column.missing_texts)),
        "has_default_tokens": conventions.missing_tokens is None,
    }
    if column.kind == "time":
        return options | {
            "zone_policy": get_zone_policy(column),
            "date_order": conventions.date_order,
            "century_start": conventions.century_start,
        }
    return options | {
        "decimal_separator": conventions.decimal_separator or ".",
        "is_duration": column.unit is not None,
    }
