"""The subquery that converts a table's columns to the model's features, under the input contract."""

from collections.abc import Mapping

from glasstree.export.naming import make_variable_names
from glasstree.export.sql.categories import format_level_lookup, list_level_literals
from glasstree.export.sql.dialects import Dialect
from glasstree.export.sql.specification import QuerySpecification
from glasstree.export.sql.syntax import format_case, format_coalesce, format_conditional, format_select
from glasstree.model.model import Model
from glasstree.model.portable import get_zone_policy, list_missing_numbers
from glasstree.table.column_format import NUMERIC_MISSING_TOKENS
from glasstree.table.encoding import MAX_COMPACT_DATE, MAX_SECONDS, MIN_COMPACT_DATE
from glasstree.table.schema import Column

# The others would make the query fail in a database whose encoding lacks them.
_DEFAULT_MISSING_TOKENS = sorted(filter(str.isascii, NUMERIC_MISSING_TOKENS))
_EXPECTED_TIME_BY_POLICY = {
    "required": "a time with a time zone",
    "forbidden": "a time without a time zone",
    "optional": "a time",
}


def build_feature_query(
    specification: QuerySpecification, extra_columns: Mapping[str, str], *, use_level_codes: bool
) -> str:
    """Return a ``SELECT`` of the used features, named by ``make_variable_names``. NULL means missing.

    Parameters
    ----------
    extra_columns : mapping
        Further expressions to select, by alias. The table has the alias ``t``.
    use_level_codes : bool
        If True, a categorical feature is its level code, or NULL if it is unseen. If False, it is one of
        ``list_level_literals``, or else NULL or other text.
    """
    model, dialect = specification.model, specification.dialect
    input_columns = [f"{expression} AS {alias}" for alias, expression in extra_columns.items()]
    derived_values = {}
    for index, name in make_variable_names(model).items():
        feature = model.schema.features[index]
        column = model.schema.inputs[feature.input_index]
        # The name is qualified, because SQLite treats an unknown bare quoted name as a string literal.
        reference = f"t.{dialect.quote_identifier(column.name)}"
        derived_values[name] = dialect.extract_hour_of_day(name) if feature.is_hour_of_day else name
        if column.is_categorical:
            expression = _read_category(column, reference, dialect, use_level_codes)
        else:
            if column.kind == "time":
                expression = _read_time(column, reference, dialect)
            else:
                expression = _read_number(column, reference, dialect, _is_indicator(model, index))
            if codes := ", ".join(map(dialect.format_float, list_missing_numbers(column))):
                derived_values[name] = format_conditional(
                    [(f"{name} IN ({codes})", "NULL")], derived_values[name]
                )
        input_columns.append(f"{expression} AS {name}")
    from_clause = f"FROM {specification.table_name} AS t{dialect.optimization_fence}"
    input_query = format_select(input_columns or ["1 AS one"], from_clause)
    if all(name == value for name, value in derived_values.items()):
        return input_query

    # These expressions repeat their argument, so they go in an outer query.
    columns = [name if name == value else f"{value} AS {name}" for name, value in derived_values.items()]
    return format_select([*extra_columns, *columns], f"FROM ({input_query}) AS t{dialect.optimization_fence}")


def _is_indicator(model: Model, feature: int) -> bool:
    """Return whether the tree only tells 0 from 1 in this feature, so that its column may be boolean."""
    conditions = model.tree.conditions
    is_used = (conditions.feature == feature).repeat(conditions.start[1:] - conditions.start[:-1])
    thresholds = set(conditions.thresholds[is_used].tolist()) - {float("inf")}
    return len(thresholds) <= 1 and all(0 <= threshold < 1 for threshold in thresholds)


def _read_category(column: Column, reference: str, dialect: Dialect, use_level_codes: bool) -> str:
    level = format_level_lookup(column, reference, dialect)
    if not use_level_codes:
        return level
    literals = list_level_literals(column, dialect)
    return format_case(level, {literal: str(code) for code, literal in enumerate(literals)})


def _read_number(column: Column, reference: str, dialect: Dialect, may_be_boolean: bool) -> str:
    text = f"trim({dialect.read_text(reference)})"
    number_text, is_number = text, dialect.is_number_text(text)
    if column.format.decimal_separator == ",":  # A point may then separate thousands, so it is rejected.
        number_text = f"replace({text}, ',', '.')"
        is_number = f"{dialect.is_number_text(number_text)} AND NOT {dialect.contains_character(text, '.')}"
    is_duration = column.unit is not None
    other_text = dialect.reject_value(reference, "a duration" if is_duration else "a number")
    if is_duration:
        other_text = format_coalesce(dialect.read_duration(reference), other_text)
    from_text = format_conditional(
        [*_list_missing_token_arms(column, text, dialect), (is_number, dialect.cast_to_double(number_text))],
        other_text,
    )
    is_text = dialect.is_duration(reference) if is_duration else dialect.has_text_type(reference)
    read_value = dialect.read_any_number if is_duration or may_be_boolean else dialect.read_number
    return dialect.replace_nan(format_conditional([(is_text, from_text)], read_value(reference)))


def _read_time(column: Column, reference: str, dialect: Dialect) -> str:
    zone_policy = get_zone_policy(column)
    text = f"trim({dialect.read_text(reference)})"
    rejection = dialect.reject_value(reference, _EXPECTED_TIME_BY_POLICY[zone_policy])
    arms = _list_missing_token_arms(column, text, dialect) if dialect.has_text_times else []
    if dialect.accepts_seconds:
        seconds = dialect.cast_to_double(reference)
        is_not_date = f"{seconds} NOT BETWEEN {MIN_COMPACT_DATE} AND {MAX_COMPACT_DATE}"
        is_plausible = f"{is_not_date} AND abs({seconds}) < {MAX_SECONDS:g}"
        arms.append((dialect.is_number_text(text), format_conditional([(is_plausible, seconds)], rejection)))
    return format_conditional(arms, format_coalesce(dialect.read_seconds(reference, zone_policy), rejection))


def _list_missing_token_arms(column: Column, text: str, dialect: Dialect) -> list[tuple[str, str]]:
    """Return the (predicate, result) pairs that give NULL if ``text`` is empty or a missing-value token."""
    tokens_by_operand = {text: ["", *sorted(column.missing_texts)]}
    if column.format.missing_tokens is None:
        tokens_by_operand[f"lower({text})"] = _DEFAULT_MISSING_TOKENS
    return [
        (f"{dialect.make_binary(operand)} IN ({', '.join(map(dialect.quote_string, tokens))})", "NULL")
        for operand, tokens in tokens_by_operand.items()
    ]
