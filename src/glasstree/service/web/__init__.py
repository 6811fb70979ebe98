"""The HTTP API and the HTML pages, as a Litestar application.

Clients depend on the routes, parameter names, JSON keys, schema names and operation ids, so each is declared
explicitly (``name=``, ``__schema_name__``, ``operation_id=``) and none is derived from a Python name.
"""
