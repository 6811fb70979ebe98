"""The SQL dialects. To add one, subclass ``Dialect``, list it here and in the command's ``--dialect``."""

from glasstree.errors import make_unknown_name_error
from glasstree.export.sql.dialects.base import Dialect
from glasstree.export.sql.dialects.duckdb import DuckDB
from glasstree.export.sql.dialects.mysql import MySQL
from glasstree.export.sql.dialects.postgresql import PostgreSQL
from glasstree.export.sql.dialects.spark import Spark
from glasstree.export.sql.dialects.sqlite import SQLite

__all__ = ["DIALECTS", "Dialect", "get_dialect"]

DIALECTS: dict[str, Dialect] = {
    "sqlite": SQLite(),
    "duckdb": DuckDB(),
    "postgresql": PostgreSQL(),
    "mysql": MySQL(),
    "spark": Spark(),
}
_DIALECT_ALIASES = {"postgres": "postgresql", "mariadb": "mysql"}


def get_dialect(name: str) -> Dialect:
    """Return the dialect with this name or alias, in any letter case."""
    key = str(name).lower()
    key = _DIALECT_ALIASES.get(key, key)
    if key not in DIALECTS:
        raise make_unknown_name_error("SQL dialect", name, DIALECTS)
    return DIALECTS[key]
