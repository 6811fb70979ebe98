"""Reading of CSV, Parquet, xlsx, ARFF, SAS, SPSS and Stata files into typed Polars frames.

A file passes through three stages, which ``reader`` connects:

1. ``source`` yields its bytes, decompressed and decoded.
2. One of the ``*_format`` modules parses them into a ``RawTable``. For CSV and xlsx, ``header`` finds the
   column names and ``row_filters`` drops the rows that are not data.
   ``csv_dtypes`` selects the CSV columns that are parsed directly as numbers.
3. ``type_inference`` converts each column with ``numbers``, ``datetimes`` or ``categories``.
"""

from glasstree.table.files.options import ReadOptions
from glasstree.table.files.reader import (
    ReadingWarning,
    TableFile,
    convert_text_column,
    read_batches,
    read_file,
    read_table,
)

__all__ = [
    "ReadOptions",
    "ReadingWarning",
    "TableFile",
    "convert_text_column",
    "read_batches",
    "read_file",
    "read_table",
]
