"""Train trees on tables that are partitioned over a Dask cluster.

Importing this package raises ``InputError`` if the ``dask`` extra is not installed.
"""

from importlib.util import find_spec

from glasstree.errors import InputError

_REQUIRED_MODULES = ("dask", "distributed", "pandas", "pyarrow")

if _missing_modules := [name for name in _REQUIRED_MODULES if find_spec(name) is None]:
    raise InputError(
        f"Training on a cluster requires {', '.join(_missing_modules)}. "
        'In a clone of glasstree, run: pip install ".[dask]"'
    )
