"""The pipeline from a table to a finished model."""
