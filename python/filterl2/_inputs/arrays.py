"""Converts arrays, tensors and lists in host memory to tables, without a copy where it can."""

import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, cast

import numpy as np

from .._types import Array, Floats
from . import tensors
from .labels import align_like, is_pandas
from .table import Table, widen_bfloat16

#: Shorter rows are cheaper to copy into one array than to read in place.
_MIN_IN_PLACE_ROW_SIZE = 256
#: The value of ``dtype.isbuiltin`` for a dtype that another library has registered.
_USER_DEFINED = 2
FLOAT_TYPES = (np.float64, np.float32, np.float16)


class _TensorTable(Table):
    __slots__ = ("dtype",)

    def __init__(self, table: Table, dtypes: Iterable[Any]) -> None:
        super().__init__(table.blocks, table.row_count, table.row_shape)
        self.dtype = tensors.promote_dtypes(dtypes)

    def promote(self, others: Sequence[Table]) -> Table:
        if all(isinstance(other, _TensorTable) for other in others):
            return _TensorTable(self, (cast("_TensorTable", other).dtype for other in others))
        return Table(self.blocks, self.row_count, self.row_shape)

    def wrap_means(self, flat: Array, labels: Any = None) -> Any:
        return tensors.from_numpy(super().wrap_means(flat), self.dtype)

    def wrap_rows(self, values: Array, name: str) -> Any:
        return tensors.from_numpy(values)


def to_table(X: Any) -> Table:
    """A view of any data in memory."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.type in FLOAT_TYPES and X.size:
        return Table([X], len(X), X.shape[1:])
    if tensors.is_tensor(X):
        return _TensorTable(_convert_array(tensors.to_numpy(X)), [X.dtype])
    if is_frame(X):
        from .dataframes import FrameTable

        return FrameTable(X)
    if hasattr(X, "toarray"):
        raise TypeError("X is a sparse matrix; pass X.toarray()")
    if isinstance(X, list | tuple) and X:
        if all(map(tensors.is_tensor, X)):
            table = _convert_rows([tensors.to_numpy(row) for row in X])
            return _TensorTable(table, (row.dtype for row in X))
        kinds = set(map(type, X))
        if kinds == {np.ndarray}:
            return _convert_rows(X)
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            X = np.ma.stack(X)
        elif is_pandas(X[0]):
            X = [align_like(row, X[0], f"row {i} of X", "row 0") for i, row in enumerate(X)]
    if isinstance(X, np.ma.MaskedArray):
        return _convert_array(_replace_masked(X))
    if not hasattr(X, "__array__") and not isinstance(X, Sequence):
        raise TypeError(
            f"X must be an array, a data frame or a list of rows; got {type(X).__name__}"
        )
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError("X is ragged: give every row the same length") from error
    return _convert_array(array)


def is_frame(X: Any) -> bool:
    return any(
        kind.__name__
        in ("DataFrame", "LazyFrame", "Series", "Table", "RecordBatch", "ChunkedArray")
        and kind.__module__.startswith(("pandas", "polars", "pyarrow"))
        for kind in type(X).__mro__
    )


def check_shape(shape: tuple[int, ...]) -> None:
    if not shape:
        raise ValueError("X is a single value; it needs an axis of rows")
    if 0 in shape:
        raise ValueError(f"X is empty, with shape {shape}; it needs at least one row and column")


def make_dtype_error(dtype: object, is_complex: bool) -> TypeError:
    remedy = "pass the real and imaginary parts as columns" if is_complex else "convert it first"
    return TypeError(f"X must hold real numbers, but has dtype {dtype}; {remedy}")


def is_real(dtype: np.dtype[Any]) -> bool:
    if dtype.kind in "biuf":  # other libraries register such kinds too, as for float8
        return dtype.isbuiltin != _USER_DEFINED
    return dtype == tensors.BFLOAT16 or dtype.name == "bfloat16"


def _replace_masked(X: "np.ma.MaskedArray[Any, Any]") -> Array:
    """A copy with NaN for masked values, or a view if there are none."""
    values = np.asarray(X.data)
    if not np.ma.is_masked(X) or not (is_real(X.dtype) or X.dtype == object):
        return values
    return np.where(X.mask, np.nan, widen_bfloat16(values))


def _convert_array(array: Array) -> Table:
    if array.dtype == object and array.ndim:
        array = convert_objects(array, "X")
    if array.dtype.kind in "SUT":
        raise TypeError("X holds text; convert it to numbers first")
    if not is_real(array.dtype):
        raise make_dtype_error(array.dtype, array.dtype.kind == "c")
    check_shape(array.shape)
    return Table(list(_split_blocks(array)), len(array), array.shape[1:])


def _split_blocks(array: Array) -> Iterator[Array]:
    """2-D views that together flatten the trailing axes, so that nothing is copied."""
    axes = [axis for axis in zip(array.shape[1:], array.strides[1:], strict=True) if axis[0] > 1]
    if all(axes[i][1] == math.prod(axes[i + 1]) for i in range(len(axes) - 1)):
        yield array.reshape(len(array), -1)
    else:
        for index in range(array.shape[1]):
            yield from _split_blocks(array[:, index])


def check_row_shapes(rows: Sequence[Any]) -> None:
    for index, row in enumerate(rows):
        if row.shape != rows[0].shape:
            raise ValueError(
                f"X is ragged: row {index} has shape {tuple(row.shape)}, "
                f"and row 0 has {tuple(rows[0].shape)}"
            )


def _convert_rows(rows: Sequence[Array]) -> Table:
    check_row_shapes(rows)
    first = rows[0]
    dtypes = {row.dtype for row in rows}
    if first.size < _MIN_IN_PLACE_ROW_SIZE or len(dtypes) > 1 or not is_real(first.dtype):
        stacked = np.array([widen_bfloat16(row) for row in rows] if len(dtypes) > 1 else rows)
        return _convert_array(stacked)
    return Table([[np.ascontiguousarray(row) for row in rows]], len(rows), first.shape)


def convert_objects(array: Array, name: str) -> Floats:
    """Python numbers as float64. None and pandas' NA become NaN."""

    def convert(value: Any) -> float:
        if isinstance(value, Real | Decimal | np.bool_):
            try:
                return float(value)
            except OverflowError:
                raise ValueError(f"{name} holds a number too large for float64") from None
        if value is None or type(value).__name__ == "NAType":
            return math.nan
        if isinstance(value, list | tuple | np.ndarray):
            raise ValueError(f"{name} is ragged or nested: give every row the same length")
        kind = "text" if isinstance(value, str | bytes) else type(value).__name__
        raise TypeError(f"{name} holds {kind}; convert it to numbers first")

    return np.fromiter(map(convert, array.flat), np.float64, array.size).reshape(array.shape)
