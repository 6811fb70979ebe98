"""Conversion of data frames, arrays, records and files to numeric columns described by a schema."""
