"""The HTTP service: scoring, a review queue, monitoring and retraining, backed by one database.

Importing this package raises ``InputError`` if a dependency of the ``service`` extra is not installed.
"""

from importlib.util import find_spec

from glasstree.errors import InputError

_REQUIRED_MODULES = ("alembic", "litestar", "prometheus_client", "psycopg", "sqlalchemy", "uvicorn")

if _missing_modules := [name for name in _REQUIRED_MODULES if find_spec(name) is None]:
    raise InputError(
        f"The service requires modules that are not installed: {', '.join(_missing_modules)}. "
        'In a clone of glasstree, run: pip install ".[service]"'
    )
