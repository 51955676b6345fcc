"""pandas, Polars and Arrow tables, through narwhals."""

from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from .._errors import require_extra
from .._types import Array
from .arrays import check_shape, convert_objects
from .labels import align_labels, is_pandas
from .table import ColumnBlock, Table

with require_extra("frames", "a data frame"):
    import narwhals as nw


class FrameTable(Table):
    """Each column is read in place. pandas gets labelled results, and the others arrays."""

    __slots__ = ("index", "names")

    def __init__(self, X: Any) -> None:
        self.index = X.index if is_pandas(X) else None
        if self.index is not None:
            check_shape(X.shape)
            self.names = X.columns if X.ndim == 2 else [X.name]
            blocks = _read_pandas_frame(X) if X.ndim == 2 else [_read_pandas_column(X.name, X)]
        else:
            X = nw.from_native(drop_stored_index(X), allow_series=True)
            if isinstance(X, nw.LazyFrame):
                raise TypeError("X is a lazy frame; pass X.collect()")
            check_shape(X.shape)
            columns = [X] if isinstance(X, nw.Series) else list(X.iter_columns())
            self.names = [column.name for column in columns]
            blocks = [_read_column(column.name, column) for column in columns]
        super().__init__(blocks, X.shape[0], tuple(X.shape[1:]))

    def wrap_means(self, flat: Array, labels: Any = None) -> Any:
        if self.index is None or (flat.ndim == 1 and not self.row_shape):
            return super().wrap_means(flat)
        pandas = nw.dependencies.get_pandas()
        if flat.ndim == 1:
            return pandas.Series(flat, self.names)
        if self.row_shape:
            return pandas.DataFrame(flat, labels, self.names)
        return pandas.Series(flat[:, 0], labels)

    def has_same_columns(self, other: Table) -> bool:
        if isinstance(other, FrameTable) and self.row_shape:
            return list(self.names) == list(other.names)
        return super().has_same_columns(other)

    def align(self, values: Any, name: str) -> Any:
        return values if self.index is None else align_labels(values, self.index, name)

    def wrap_rows(self, values: Array, name: str) -> Any:
        if self.index is None:
            return values
        return nw.dependencies.get_pandas().Series(values, self.index, name=name, copy=False)

    def get_column_names(self, is_selected: Array) -> list[Any]:
        return list(compress(self.names, is_selected))


def drop_stored_index(X: Any) -> Any:
    """An Arrow table without the columns that hold a pandas index. Other input is unchanged."""
    arrow = nw.dependencies.get_pyarrow()
    if arrow is None or not isinstance(X, arrow.Table | arrow.RecordBatch):
        return X
    index_columns = (X.schema.pandas_metadata or {}).get("index_columns", [])
    return arrow.table(X).drop_columns([name for name in X.column_names if name in index_columns])


def _read_pandas_frame(X: Any) -> list[ColumnBlock]:
    # Extracting a column costs as much as filtering a small table, so one array is read as it is.
    with suppress(ValueError):
        if X.shape[1] > 1 and (values := X.__array__(copy=False)).dtype.kind in "biuf":
            return [values]
    # Not through narwhals, which refuses a frame with repeated labels.
    return [_read_pandas_column(*item) for item in X.items()]


def _read_pandas_column(name: object, column: Any) -> ColumnBlock:
    dtype = column.dtype
    if dtype == np.object_:  # narwhals would infer a type from the first values alone
        return convert_objects(column.to_numpy(), f"column {name!r} of X")[:, None]
    if dtype.kind not in "biuf":
        return _read_column(name, nw.from_native(column, series_only=True))
    if isinstance(dtype, np.dtype):
        return np.asarray(column.to_numpy())[:, None]
    is_float32 = getattr(dtype, "numpy_dtype", None) == np.float32
    return np.asarray(column.to_numpy("f4" if is_float32 else "f8", na_value=np.nan))[:, None]


def _read_column(name: object, column: "nw.Series[Any]") -> ColumnBlock:
    dtype, subject = column.dtype, f"column {name!r} of X"
    if dtype in (nw.Array, nw.List):
        raise TypeError(f"{subject} holds lists; stack them into a 2-D array first")
    is_readable = dtype.is_numeric() or dtype in (nw.Boolean, nw.Object)
    if not is_readable and column.null_count() < len(column):
        raise TypeError(f"{subject} has dtype {dtype}; drop it or convert it to numbers")
    # NumPy has no 128-bit integers, and Polars converts small integers with nulls to float32.
    is_polars_integer = column.implementation.is_polars() and dtype.is_integer()
    if is_polars_integer and (dtype in (nw.Int128, nw.UInt128) or column.null_count()):
        column = column.cast(nw.Float64)
    values = column.to_numpy()
    if values.dtype.kind not in "biuf":  # decimals, or booleans with nulls
        values = convert_objects(np.fromiter(column.to_list(), object), subject)
    return values[:, None]
