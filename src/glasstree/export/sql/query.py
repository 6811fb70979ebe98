"""The entry point of the SQL export: validate the names, and select the form of the query."""

from collections.abc import Sequence

from glasstree.errors import InputError
from glasstree.export.flattening import has_fractional_routing
from glasstree.export.naming import list_output_names, list_used_features
from glasstree.export.sql.array_query import build_array_query
from glasstree.export.sql.case_query import build_case_query
from glasstree.export.sql.dialects import Dialect, get_dialect
from glasstree.export.sql.recursive_query import build_recursive_query
from glasstree.export.sql.specification import QuerySpecification
from glasstree.formatting import format_count
from glasstree.model.levels import drop_unused_levels
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.model.portable import apply_float32_bounds

# The most columns that a subquery has besides the features or outputs and the kept columns.
AUXILIARY_COLUMN_COUNT = 4


def export_sql(
    model: ModelLike,
    dialect: str = "sqlite",
    table: str | Sequence[str] = "data",
    *,
    keep: str | Sequence[str] = (),
    rule: bool = False,
) -> str:
    """Return one ``SELECT`` statement that scores the rows of ``table``.

    Its columns are those in ``keep``, then ``prediction``, then ``p_<class>`` for each class.
    Every name is quoted, so pass it exactly as the database stores it.

    Parameters
    ----------
    model : Model or fitted estimator
    dialect : {"sqlite", "duckdb", "postgresql", "mysql", "spark"}
    table : str or sequence of str
        "name" or "schema.name". If a part contains a dot, pass the list of parts.
    keep : str or sequence of str
        Columns of ``table`` to copy to the result, such as an identifier.
    rule : bool
        Add a last column ``rule``: the rule number that ``glasstree predict --rule`` gives.
    """
    model = apply_float32_bounds(drop_unused_levels(get_model(model)))
    sql_dialect = get_dialect(dialect)
    kept_names = [keep] if isinstance(keep, str) else list(keep)
    output_names = [*list_output_names(model), *(["rule"] if rule else [])]
    _check_columns(model, sql_dialect, kept_names, output_names)
    table_name_parts = table.split(".") if isinstance(table, str) else table
    specification = QuerySpecification(
        model,
        sql_dialect,
        table_name=".".join(map(sql_dialect.quote_identifier, table_name_parts)),
        kept_names=[sql_dialect.quote_identifier(name) for name in kept_names],
        output_names=[sql_dialect.quote_identifier(name) for name in output_names],
        has_rule=rule,
    )
    if not has_fractional_routing(model) and model.tree.leaf_count <= sql_dialect.max_case_leaves:
        return build_case_query(specification) + "\n"
    build_query = build_array_query if sql_dialect.traversal == "arrays" else build_recursive_query
    return build_query(specification) + "\n"


def _check_columns(model: Model, dialect: Dialect, kept_names: list[str], output_names: list[str]) -> None:
    """Raise an ``InputError`` if the query's columns would be ambiguous or exceed the database's limits."""
    if duplicate_names := set(kept_names) & set(output_names):
        raise InputError(f"The query creates its own column {min(duplicate_names)!r}. Remove it from keep.")
    schema = model.schema
    used_features = list_used_features(model)
    dialect.check_distinct_names(
        schema.inputs[schema.features[feature].input_index].name for feature in used_features
    )
    dialect.check_output_names(output_names)
    column_count = len(kept_names) + max(len(used_features), len(output_names)) + AUXILIARY_COLUMN_COUNT
    if column_count > dialect.max_columns:
        raise InputError(
            f"The query needs {format_count(column_count)} columns, which exceeds {dialect.name}'s limit of "
            f"{format_count(dialect.max_columns)}. "
            "Use a smaller tree or fewer classes, or export it as Python."
        )
