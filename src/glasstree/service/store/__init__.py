"""The service's persistent state, on SQLite or PostgreSQL, and every operation that modifies it.

External names do not depend on Python names. ``tables.py`` declares each SQL column name, each ``Struct``
field declares its JSON key with ``field(name=...)``, and ``__schema_name__`` declares a ``Struct``'s name in
the OpenAPI document. Changing one of those strings breaks existing databases or HTTP clients.
"""
