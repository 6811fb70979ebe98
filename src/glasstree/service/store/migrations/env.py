"""Alembic's entry point. ``Store`` passes in a connection that already holds the write lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="glasstree_version")
context.run_migrations()
