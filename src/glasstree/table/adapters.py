"""Uniform access to the columns of NumPy, SciPy, pandas, Polars, Arrow and Dask data.

Only NumPy is imported. An object can belong to one of the other libraries only if the caller has already
imported it, so they are looked up in ``sys.modules``. For that reason their objects are typed ``Any`` in the
private functions, and by protocols in the public aliases.
"""

import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.formatting import format_count
from glasstree.table.fork_safety import check_polars_usable
from glasstree.table.time_zones import get_time_zone_name

MAX_SPARSE_VALUES = 500_000_000  # 4 GB as a dense float64 array.

_MISSING_CODE = -1
_MIN_INEXACT_INTEGER = 2.0**53  # From this magnitude on, distinct integers can round to the same float64.
_NUMERIC_DTYPE_KINDS = "fiu"


class FactorizedColumn(NamedTuple):
    """A column stored as its distinct values and one index into them per row, as ``pandas.factorize`` gives.

    Attributes
    ----------
    codes : int[row_count]
        Indices into ``values``; -1 is a missing value.
    values : list
        The distinct values. They may include missing values, such as None, and values that no row has.
    has_declared_levels : bool
        ``values`` comes from the column's data type (a pandas categorical, a Polars Enum or an Arrow
        dictionary), so its order is meaningful.
    needs_type_inference : bool
        The column holds Python objects, so only ``values`` can show whether it is categorical.
    is_text : bool
        The column's data type is a plain string type, so it may hold numbers or dates.
    is_ordered : bool
        The data type declares that ``values`` ascend.
    """

    codes: IntArray
    values: list[Any]
    has_declared_levels: bool = False
    needs_type_inference: bool = False
    is_text: bool = False
    is_ordered: bool = False


class TimestampColumn(NamedTuple):
    """A date or datetime column as seconds since 1970, with NaN for a missing value."""

    seconds: FloatArray
    time_zone: str | None = None


class DurationArray(np.ndarray[Any, np.dtype[np.float64]]):
    """Durations in seconds. Its type tells schema inference the unit; otherwise it is any numeric array."""


RawColumn = Array | FactorizedColumn | TimestampColumn
"""A column extracted from any library and not yet encoded under a schema. An array is numeric."""


class FrameAdapter(NamedTuple):
    """A library-independent view of a table. A column is converted only when it is requested.

    Attributes
    ----------
    names : list of str or None
        None if the columns have no names, as in an array.
    get_column : callable
        Returns the column at an index.
    matrix : array[row_count, column_count] or None
        The entire table, if it is a single numeric array.
    has_integer_labels : bool
        The columns are labeled by integers, as pandas labels them by default. Label 3 has the name ``x3``.
    """

    names: list[str] | None
    row_count: int
    column_count: int
    get_column: Callable[[int], RawColumn]
    matrix: Array | None = None
    has_integer_labels: bool = False


class SupportsArray(Protocol):
    """A NumPy array or an object that converts to one, such as a pandas, Polars, Arrow or Dask series."""

    def __array__(self) -> Array: ...


class DataFrameLike(Protocol):
    """A pandas, Polars (eager or lazy) or Dask data frame, or an Arrow table or record batch."""

    @property
    def columns(self) -> object: ...


class SparseMatrixLike(Protocol):
    """A SciPy sparse array or matrix."""

    def toarray(self) -> Array: ...


type ColumnLike = SupportsArray | Sequence[object] | FactorizedColumn | TimestampColumn
"""One value per row, as in ``y``: a 1-D array, a series or a sequence."""

type WeightsLike = ColumnLike | float
"""``sample_weight``: one weight per row, or a single weight for all rows."""

type Record = Mapping[str, Any]
"""The values of one row by input name."""

type TableLike = (
    SupportsArray
    | DataFrameLike
    | SparseMatrixLike
    | Mapping[str, ColumnLike]
    | Sequence[Record | ColumnLike]
    | FrameAdapter
)
"""``X``: a 2-D array, a data frame, a sparse matrix, a dict of columns, or a sequence of rows or records."""

type RecordLike = Record | ColumnLike | TableLike
"""One row: a record, a series or sequence of its values, or a table with a single row."""


def is_instance_of(value: object, module_name: str, *class_names: str) -> bool:
    """Return whether ``value`` is an instance of one of the named classes, without importing their module."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in class_names))


def adapt_frame(X: TableLike) -> FrameAdapter:
    """Wrap ``X`` in a ``FrameAdapter``. A Polars LazyFrame is collected; Dask input raises InputError."""
    if isinstance(X, FrameAdapter):
        return X
    if isinstance(X, np.ndarray):
        return _adapt_matrix(X)
    if is_instance_of(X, "pandas", "DataFrame"):
        return _adapt_pandas_frame(X)
    if is_instance_of(X, "polars", "DataFrame", "LazyFrame"):
        return _adapt_polars_frame(X)
    if is_instance_of(X, "pyarrow", "Table", "RecordBatch"):
        return _adapt_arrow_table(X)
    if is_instance_of(X, "scipy.sparse", "sparray", "spmatrix"):
        return _adapt_sparse_matrix(X)
    if isinstance(X, Mapping):
        return _adapt_column_mapping(X)
    if isinstance(X, Sequence) and X and isinstance(X[0], Mapping):
        return _adapt_records(X)
    if is_dask_collection(X):
        raise InputError(
            "This needs its rows in memory; on Dask, only CART and the self-tuning tree can be fitted, and "
            "models can predict. Call compute() on the frame, or on a sample of it."
        )
    return _adapt_matrix(_convert_to_array(X))


def adapt_column(values: ColumnLike) -> RawColumn:
    """Convert a series, a 1-D array or a sequence to a ``RawColumn``. Numeric arrays are not copied."""
    if isinstance(values, FactorizedColumn | TimestampColumn):
        return values
    if is_instance_of(values, "pandas", "Series", "Index", "Categorical"):
        return _adapt_pandas_column(values)
    if is_instance_of(values, "polars", "Series"):
        return _adapt_polars_column(values)
    if is_instance_of(values, "pyarrow", "Array", "ChunkedArray"):
        return _adapt_arrow_column(values)
    array = _convert_to_array(values)
    if array.ndim != 1:
        raise InputError(f"Expected a 1d array with one value per row, got shape {array.shape}.")
    return _adapt_numpy_column(array)


def warn_if_misaligned(X: object, **values_by_name: object) -> None:
    """Warn about each pandas argument that has the index labels of ``X`` in another order."""
    if not is_instance_of(X, "pandas", "DataFrame"):
        return
    for name, values in values_by_name.items():
        if is_instance_of(values, "pandas", "Series", "DataFrame") and _is_index_permuted(X, values):
            warnings.warn(
                f"X and {name} have the same index labels in different orders. Rows are paired by position, "
                f"not by label. To pair them by label, pass {name}.loc[X.index]; otherwise pass "
                f"{name}.to_numpy().",
                skip_file_prefixes=(str(Path(__file__).parents[1]),),
            )


def _is_index_permuted(first: Any, second: Any) -> bool:
    if len(first) != len(second) or first.index.equals(second.index):
        return False
    return bool(first.index.isin(second.index).all() and second.index.isin(first.index).all())


# NumPy, SciPy and built-in containers


def _convert_to_array(values: object) -> Array:
    """Convert ``values`` like ``np.asarray``, with masked entries as missing values and mixed types kept."""
    if "numpy.ma" in sys.modules and isinstance(values, np.ma.MaskedArray):  # Importing it is slow.
        fill_value: Any = np.nan if values.dtype.kind in _NUMERIC_DTYPE_KINDS else None
        return np.where(np.ma.getmaskarray(values), fill_value, values.data)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(
            "The rows have different lengths. Give every row a value for each column."
        ) from error
    if array.dtype.kind in "US" and isinstance(values, Sequence):
        # NumPy converts the numbers to strings when a list mixes the two.
        return np.array(values, dtype=object)
    return array


def _adapt_matrix(X: Array) -> FrameAdapter:
    if X.ndim != 2:
        raise InputError(
            f"Expected a 2D array of rows by columns, got {X.ndim}D. Reshape your data with "
            "reshape(-1, 1) if it is one column or reshape(1, -1) if it is one row. A list of rows works too."
        )
    matrix = _convert_to_array(X)
    row_count, column_count = matrix.shape
    if matrix.dtype.kind in _NUMERIC_DTYPE_KINDS and matrix.dtype != np.float16:
        return FrameAdapter(None, row_count, column_count, lambda index: matrix[:, index], matrix=matrix)
    return FrameAdapter(None, row_count, column_count, lambda index: _adapt_numpy_column(matrix[:, index]))


def _adapt_sparse_matrix(X: Any) -> FrameAdapter:
    if np.prod(X.shape, dtype=float) > MAX_SPARSE_VALUES:
        raise InputError(
            f"Sparse input is converted to a dense array, and its shape {X.shape} is past the limit of "
            f"{format_count(MAX_SPARSE_VALUES)} values. Replace one-hot columns by one categorical column, "
            "or select fewer columns."
        )
    return _adapt_matrix(X.toarray().astype(np.float32 if X.dtype == np.float32 else np.float64, copy=False))


def _adapt_records(records: Sequence[Any]) -> FrameAdapter:
    """Use the union of the records' keys as columns. A key that a record lacks is a missing value."""
    names = dict.fromkeys(name for record in records for name in record)
    return _adapt_column_mapping({name: [record.get(name) for record in records] for name in names})


def _adapt_column_mapping(column_by_name: Mapping[Any, Any]) -> FrameAdapter:
    columns = list(column_by_name.values())
    if any(np.ndim(column) != 1 for column in columns) or len(set(map(len, columns))) != 1:
        raise InputError(
            "A dict must hold columns of one length. Put a single record in a list, or pass it to "
            "Model.predict_one."
        )
    names = [str(name) for name in column_by_name]
    return FrameAdapter(names, len(columns[0]), len(columns), lambda index: adapt_column(columns[index]))


def _adapt_numpy_column(values: Array, time_zone: str | None = None) -> RawColumn:
    one_second = np.timedelta64(1, "s")
    match values.dtype.kind:
        case "f" if values.dtype == np.float16:  # Like a float32, it stands for its shortest decimal.
            distinct_values, codes = np.unique(values, return_inverse=True)
            return distinct_values.astype(str).astype(np.float64)[codes]
        case "f" | "i" | "u":
            return values
        case "b":
            return FactorizedColumn(values.view(np.int8), [False, True])
        case "M":  # datetime64
            seconds = (values.astype("datetime64[us]") - np.datetime64(0, "us")) / one_second
            return TimestampColumn(seconds, time_zone)
        case "m":  # timedelta64
            return np.asarray(values / one_second).view(DurationArray)
        case "c":
            raise InputError("Complex data not supported. Pass the real and imaginary parts as two columns.")
        case _:
            return _factorize_objects(values.tolist())


def _factorize_objects(values: Iterable[Hashable]) -> FactorizedColumn:
    code_by_value: dict[Hashable, int] = {}
    try:
        codes = np.array([code_by_value.setdefault(value, len(code_by_value)) for value in values], np.int32)
    except TypeError as error:
        # scikit-learn's estimator checks require this exception type and wording.
        raise TypeError(f"Each argument must be a string, a number, a boolean or a time: {error}.") from error
    return _wrap_objects(codes, list(code_by_value))


def _wrap_objects(codes: IntArray, values: list[Any]) -> FactorizedColumn:
    # A missing value is None, a NaN or pandas.NA.
    types = {type(value) for value in values if not (isinstance(value, float) and value != value)}
    types -= {type(None), type(getattr(sys.modules.get("pandas"), "NA", None))}
    is_text = bool(types) and all(issubclass(value_type, str) for value_type in types)
    return FactorizedColumn(codes, values, needs_type_inference=True, is_text=is_text)


def _preserve_large_integers(converted: Array, get_exact_values: Callable[[], list[Any]]) -> RawColumn:
    """Return ``converted``, an integer column as a NumPy array, unless the conversion may have rounded it.

    Integers with missing values convert to floats, which would merge distinct long identifiers.
    """
    may_be_rounded = converted.dtype.kind == "f" and (np.abs(converted) >= _MIN_INEXACT_INTEGER).any()
    return _factorize_objects(get_exact_values()) if may_be_rounded else converted


# pandas


def _adapt_pandas_frame(frame: Any) -> FrameAdapter:
    labels = list(frame.columns)
    has_integer_labels = all(isinstance(label, int | np.integer) for label in labels)
    names = [f"x{label}" if has_integer_labels else str(label) for label in labels]
    columns = [column for _, column in frame.items()]
    return FrameAdapter(
        names,
        len(frame),
        len(columns),
        lambda index: adapt_column(columns[index]),
        has_integer_labels=has_integer_labels,
    )


def _adapt_pandas_column(series: Any) -> RawColumn:
    dtype = series.dtype
    if dtype.name == "category":
        categorical = getattr(series, "array", series)
        levels = _convert_index_to_list(dtype.categories)
        return FactorizedColumn(
            categorical.codes, levels, has_declared_levels=True, is_ordered=bool(dtype.ordered)
        )
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _adapt_numpy_column(series.to_numpy())
    if isinstance(dtype, sys.modules["pandas"].ArrowDtype):
        return _adapt_arrow_column(sys.modules["pyarrow"].array(series))
    if dtype.kind in _NUMERIC_DTYPE_KINDS:  # A nullable extension type, such as Int64.
        float_dtype = np.float32 if dtype.name == "Float32" else np.float64
        values: Array = series.to_numpy(float_dtype, na_value=np.nan) if series.hasnans else series.to_numpy()
        return values if dtype.kind == "f" else _preserve_large_integers(values, series.tolist)
    if dtype.kind == "M":  # A datetime with a time zone.
        return _adapt_numpy_column(series.to_numpy("datetime64[us]"), get_time_zone_name(dtype.tz))
    codes, distinct_values = series.factorize()
    if dtype.name in ("str", "string", "boolean"):
        return FactorizedColumn(
            codes, _convert_index_to_list(distinct_values), is_text=dtype.name != "boolean"
        )
    return _wrap_objects(codes, _convert_index_to_list(distinct_values))


def _convert_index_to_list(index: Any) -> list[Any]:
    """Return ``index.tolist()``. For Arrow-backed strings, Arrow's own conversion is several times faster."""
    if getattr(index.dtype, "storage", None) == "pyarrow":
        values: list[Any] = sys.modules["pyarrow"].array(index.array).to_pylist()
    else:
        values = index.tolist()
    return values


# Polars


def _adapt_polars_frame(frame: Any) -> FrameAdapter:
    if is_instance_of(frame, "polars", "LazyFrame"):
        check_polars_usable()
        frame = frame.collect()
    return FrameAdapter(
        frame.columns, frame.height, frame.width, lambda index: adapt_column(frame.to_series(index))
    )


def _adapt_polars_column(series: Any) -> RawColumn:
    pl = sys.modules["polars"]
    dtype = series.dtype
    if dtype.is_decimal():  # The cast through String rounds correctly; the direct cast does not.
        return _adapt_numpy_column(series.cast(pl.String).cast(pl.Float64).to_numpy())
    if dtype.is_integer():
        return _preserve_large_integers(series.to_numpy(), series.to_list)
    if dtype.is_numeric() or dtype in (pl.Date, pl.Datetime, pl.Duration):
        return _adapt_numpy_column(series.to_numpy(), getattr(dtype, "time_zone", None))
    check_polars_usable()  # The conversions above do not use its threads.
    if dtype == pl.Boolean:
        return FactorizedColumn(series.cast(pl.Int8).fill_null(_MISSING_CODE).to_numpy(), [False, True])
    if dtype in (pl.String, pl.Categorical):
        series = series.cast(pl.Enum(series.unique().drop_nulls().cast(pl.String).sort()))
    if isinstance(series.dtype, pl.Enum):
        codes = series.to_physical()
        if codes.has_nulls():
            codes = codes.cast(pl.Int32).fill_null(_MISSING_CODE)
        levels = series.dtype.categories.to_list()
        return FactorizedColumn(
            codes.to_numpy(), levels, has_declared_levels=dtype == pl.Enum, is_text=dtype == pl.String
        )
    return _factorize_objects(series.to_list())


# Arrow


def _adapt_arrow_table(table: Any) -> FrameAdapter:
    return FrameAdapter(
        table.column_names, table.num_rows, table.num_columns, lambda index: adapt_column(table.column(index))
    )


def _adapt_arrow_column(array: Any) -> RawColumn:
    pa = sys.modules["pyarrow"]
    if pa.types.is_integer(array.type):
        return _preserve_large_integers(array.to_numpy(zero_copy_only=False), array.to_pylist)
    if getattr(array.type, "extension_name", None) == "pandas.period":
        return _adapt_pandas_column(array.to_pandas())
    is_dictionary = pa.types.is_dictionary(array.type)
    is_string = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
    if not (is_dictionary or is_string):
        return _adapt_numpy_column(array.to_numpy(zero_copy_only=False), getattr(array.type, "tz", None))
    if is_string:
        array = array.dictionary_encode()
    if isinstance(array, pa.ChunkedArray):
        array = array.unify_dictionaries().combine_chunks()
    codes = array.indices.cast("int32").fill_null(_MISSING_CODE).to_numpy()
    return FactorizedColumn(
        codes,
        array.dictionary.to_pylist(),
        has_declared_levels=is_dictionary,
        is_text=is_string,
        is_ordered=is_dictionary and array.type.ordered,
    )


# Dask


def is_dask_collection(X: object) -> bool:
    """Return whether ``X`` is a Dask collection, which ``np.asarray`` would load entirely into memory."""
    return type(X).__module__.startswith("dask.")


def check_dask_frame(X: object) -> None:
    """Raise InputError unless the Dask collection ``X`` is a data frame."""
    if not hasattr(X, "columns") or getattr(X, "ndim", None) != 2:
        raise InputError(
            f"X is a Dask {type(X).__name__}, but a tree needs a Dask data frame. Convert it with "
            "to_frame or dask.dataframe.from_dask_array."
        )


def map_partitions(
    X: TableLike, function: Callable[[TableLike], Array], dtype: DTypeLike, names: str | Sequence[Hashable]
) -> Array:
    """Apply ``function`` lazily to each partition of the Dask data frame ``X``.

    ``function`` returns one value, or one row of values, of type ``dtype`` for each input row. The result is
    a Dask series if ``names`` is a string, and otherwise a Dask data frame with those columns. It is
    annotated as an array because the prediction methods return it instead of one.
    """
    check_dask_frame(X)
    dask_frame: Any = X
    empty_partition = dask_frame._meta
    function(empty_partition)  # Reports an absent column now, not when the result is computed.
    partition_function = _PartitionFunction(function, np.dtype(dtype), names)
    result: Array = dask_frame.map_partitions(
        partition_function, meta=partition_function(empty_partition), enforce_metadata=False
    )
    return result


@dataclass(frozen=True)
class _PartitionFunction:
    """A picklable wrapper that returns the result of ``function`` as pandas data with the input's index."""

    function: Callable[[TableLike], Array]
    dtype: np.dtype[Any]
    names: str | Sequence[Hashable]

    def __call__(self, partition: Any) -> Any:
        import pandas as pd

        values = self.function(partition) if len(partition) else None
        if isinstance(self.names, str):
            return pd.Series(values, index=partition.index, dtype=self.dtype, name=self.names)
        return pd.DataFrame(values, index=partition.index, columns=list(self.names), dtype=self.dtype)
