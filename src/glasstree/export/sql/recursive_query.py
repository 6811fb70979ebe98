"""Score with a recursive query, for a tree with fractional routing or too many leaves for a ``CASE``.

The query is a chain of common table expressions (CTEs), shown here with their aliases:

    glasstree_rows         r  each row's id, kept columns and features
    glasstree_transitions  t  the tree as a state machine (see ``transitions``)
    glasstree_leaves       l  each leaf's rule number and values p0, p1, ...
    glasstree_visits       v  every state that a row reaches, and its fraction there (recursive)
    glasstree_terms        n  the values of each leaf that a row reaches, weighted by that fraction
    glasstree_averages     a  the sum of each row's terms
    glasstree_scores       a  the same, with what the decision rule needs

It does the model's own arithmetic in the same order, so a probability that is exactly on the decision
threshold gets the same label.
"""

from collections.abc import Iterable, Sequence

from glasstree.errors import InputError
from glasstree.export.naming import make_variable_names
from glasstree.export.sql.decision import build_decision_sql
from glasstree.export.sql.dialects import Dialect
from glasstree.export.sql.dialects.base import ConstantRow
from glasstree.export.sql.feature_query import build_feature_query
from glasstree.export.sql.specification import QuerySpecification
from glasstree.export.sql.syntax import format_case, format_select
from glasstree.export.sql.transitions import (
    TAKES_TRANSITION,
    TRANSITION_FRACTION,
    TransitionRow,
    count_max_steps,
    iterate_transition_rows,
)
from glasstree.formatting import format_count
from glasstree.model.predictor import FRACTION_TOLERANCE

# PostgreSQL raises an error if a product underflows, so the query drops row fractions up to this.
MIN_FRACTION = "1e-150"
_LEAF_ORDER = "PARTITION BY id ORDER BY state"


def build_recursive_query(specification: QuerySpecification) -> str:
    model, dialect = specification.model, specification.dialect
    if (step_count := count_max_steps(model)) >= dialect.max_recursion_depth:
        raise InputError(
            f"This tree needs {format_count(step_count)} levels of recursion, and {dialect.name} stops at "
            f"{format_count(int(dialect.max_recursion_depth))}. Limit max_depth, or export it as Python."
        )
    kept_aliases = list(specification.kept_columns)
    # A CTE that cannot be materialized is evaluated at each use, and gives its rows new ids. The
    # kept columns then travel with the visits, instead of being joined by id at the end.
    carried_aliases = [] if dialect.materialized_keyword else kept_aliases
    extra_columns = {"id": dialect.row_id_expression, **specification.kept_columns}
    feature_query = build_feature_query(specification, extra_columns, use_level_codes=True)
    decision = build_decision_sql(model, dialect, specification.value_names)
    scores_query = format_select(["a.*", *decision.extra_columns], "FROM glasstree_averages AS a")
    ctes = [
        f"glasstree_rows AS {dialect.materialized_keyword}({feature_query})",
        _build_constant_cte(
            dialect, "glasstree_transitions", TransitionRow._fields, 3, iterate_transition_rows(model)
        ),
        _build_leaves_cte(specification),
        _build_visits_cte(specification, carried_aliases),
        _build_terms_cte(specification, carried_aliases),
        *_build_average_ctes(specification, carried_aliases),
        f"glasstree_scores AS {dialect.materialized_keyword}({scores_query})",
    ]

    results = [*kept_aliases, *decision.label_expressions, *specification.value_names]
    if specification.has_rule:
        results.append("rule_number")
    from_clause = "FROM glasstree_scores AS a"
    if kept_aliases != carried_aliases:
        from_clause += " JOIN glasstree_rows AS r ON r.id = a.id"
    final_query = format_select(specification.name_results(results), f"{from_clause}\nORDER BY a.id")
    return "WITH RECURSIVE\n" + ",\n".join(ctes) + "\n" + final_query


def _build_constant_cte(
    dialect: Dialect, cte_name: str, names: Sequence[str], integer_count: int, rows: Iterable[ConstantRow]
) -> str:
    table = dialect.format_constant_table(rows, integer_count)
    return f"{cte_name} ({', '.join(names)}) AS {dialect.materialized_keyword}({table})"


def _build_leaves_cte(specification: QuerySpecification) -> str:
    tree = specification.model.tree
    leaves = zip(tree.is_leaf.nonzero()[0].tolist(), tree.value[tree.is_leaf].tolist(), strict=True)
    rows = ([leaf, rule_number, *values] for rule_number, (leaf, values) in enumerate(leaves, 1))
    names = ["state", "rule_number", *specification.value_names]
    return _build_constant_cte(specification.dialect, "glasstree_leaves", names, 2, rows)


def _build_visits_cte(specification: QuerySpecification, carried_aliases: list[str]) -> str:
    """Return the CTE of every state that each row reaches, with its fraction and the value to examine."""
    model, dialect = specification.model, specification.dialect
    variable_names = make_variable_names(model)
    copied_names = [*variable_names.values(), *carried_aliases]
    root_value = dialect.cast_to_double(variable_names[int(model.tree.feature[0])])
    initial_columns = ["id", "0", dialect.cast_to_double("1"), root_value, *copied_names]
    references = {str(feature): f"v.{name}" for feature, name in variable_names.items()}
    recursive_columns = [
        "v.id",
        "t.next_state",
        f"v.fraction * {TRANSITION_FRACTION}",
        dialect.cast_to_double(format_case("t.next_feature", references)),
        *(f"v.{name}" for name in copied_names),
    ]
    from_clause = f"""FROM glasstree_visits AS v {dialect.lookup_join} glasstree_transitions AS t
WHERE t.state = v.state AND v.fraction > {MIN_FRACTION} AND {TAKES_TRANSITION}"""
    return f"""glasstree_visits (id, state, fraction, x, {", ".join(copied_names)}) AS (
SELECT {", ".join(initial_columns)} FROM glasstree_rows
UNION ALL
{format_select(recursive_columns, from_clause)})"""


def _build_terms_cte(specification: QuerySpecification, carried_aliases: list[str]) -> str:
    """With ``has_rule``, a term has its leaf's rule number if no other leaf has more of the row."""
    columns = ["v.id", "v.state", *carried_aliases]
    columns += [f"v.fraction * l.{name} AS {name}" for name in specification.value_names]
    if specification.has_rule:
        is_dominant = f"v.fraction >= max(v.fraction) OVER (PARTITION BY v.id) - {FRACTION_TOLERANCE}"
        columns.append(f"CASE WHEN {is_dominant} THEN l.rule_number END AS rule_number")
    join = specification.dialect.lookup_join
    from_clause = f"FROM glasstree_visits AS v {join} glasstree_leaves AS l WHERE l.state = v.state"
    return f"glasstree_terms AS ({format_select(columns, from_clause)})"


def _build_average_ctes(specification: QuerySpecification, carried_aliases: list[str]) -> list[str]:
    """Return the CTEs up to glasstree_averages, which adds each row's terms in leaf order."""
    value_names = specification.value_names
    rule_names = ["rule_number"] if specification.has_rule else []
    is_last = f"lead(id) OVER ({_LEAF_ORDER}) IS NULL AS is_last"
    match specification.dialect.summation:
        case "aggregate":
            columns = [f"sum({name} ORDER BY state) AS {name}" for name in value_names]
            columns += [f"min({name}) AS {name}" for name in rule_names]
            query = format_select(["id", *columns], "FROM glasstree_terms GROUP BY id")
            return [f"glasstree_averages AS ({query})"]
        case "window":  # Running sums, of which the last is the total.
            window = f"OVER ({_LEAF_ORDER} ROWS UNBOUNDED PRECEDING)"
            columns = [f"sum({name}) {window} AS {name}" for name in value_names]
            columns += [f"min({name}) {window} AS {name}" for name in rule_names]
            query = format_select(["id", *carried_aliases, is_last, *columns], "FROM glasstree_terms")
            ctes = [f"glasstree_sums AS ({query})"]
        case "recursion":  # Number each row's terms, and add them one at a time.
            term_number = f"row_number() OVER ({_LEAF_ORDER}) AS term_number"
            numbered_query = format_select(
                ["id", term_number, is_last, *value_names, *rule_names], "FROM glasstree_terms"
            )
            columns = [f"s.{name} + n.{name}" for name in value_names]
            columns += [f"coalesce(s.{name}, n.{name})" for name in rule_names]
            next_query = format_select(
                ["n.id", "n.term_number", "n.is_last", *columns],
                "FROM glasstree_sums AS s CROSS JOIN glasstree_numbered_terms AS n "
                "WHERE n.id = s.id AND n.term_number = s.term_number + 1",
            )
            first_query = "SELECT * FROM glasstree_numbered_terms WHERE term_number = 1"
            ctes = [
                f"glasstree_numbered_terms AS MATERIALIZED ({numbered_query})",
                f"glasstree_sums AS ({first_query}\nUNION ALL\n{next_query})",
            ]
    return [*ctes, "glasstree_averages AS (SELECT * FROM glasstree_sums WHERE is_last)"]
