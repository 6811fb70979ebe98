"""SQL syntax that every dialect shares."""

from collections.abc import Iterable, Mapping


def format_select(columns: Iterable[str], trailing_clauses: str) -> str:
    """Return a ``SELECT`` with one column per line.

    Callers must not re-indent the result, because a quoted name or level may contain line breaks.
    """
    return "SELECT\n" + ",\n".join(f"  {column}" for column in columns) + f"\n{trailing_clauses}"


def format_case(operand: str, results: Mapping[str, str]) -> str:
    """Return a ``CASE`` that maps each key of ``results`` to its value, and any other operand to NULL."""
    arms = " ".join(f"WHEN {key} THEN {result}" for key, result in results.items())
    return f"CASE {operand} {arms} END" if arms else "NULL"


def format_conditional(arms: Iterable[tuple[str, str]], default: str) -> str:
    """Return a ``CASE`` whose value is the result of the first (predicate, result) that holds."""
    text = " ".join(f"WHEN {predicate} THEN {result}" for predicate, result in arms)
    return f"CASE {text} ELSE {default} END" if text else default


def format_coalesce(*expressions: str) -> str:
    """Return an expression whose value is the first of ``expressions`` that is not NULL."""
    arguments = [expression for expression in expressions if expression != "NULL"] or ["NULL"]
    return f"coalesce({', '.join(arguments)})" if len(arguments) > 1 else arguments[0]
