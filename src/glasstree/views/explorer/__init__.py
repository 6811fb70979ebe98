"""The explorer: a self-contained HTML page to pan, zoom and collapse a tree, and to trace a record."""
