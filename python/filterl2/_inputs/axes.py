"""Maps the axes that a call names to rows, of which there may be none, and its results back."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import _validation
from .._result import make_empty_result
from .._types import Array
from . import select, tensors
from .arrays import check_row_shapes, is_frame, to_table
from .labels import align_labels, align_like, attach_labels, is_dask_frame, is_pandas

type Axis = int | tuple[int, ...] | None
#: Takes data with rows along axis 0, and their sample weights. Returns a mean or a `FilterResult`.
type Solver = Callable[[Any, Any], Any]

_ROW_FIELDS = ("weights", "outliers", "scores")


def solve_along_axes(
    solve: Solver, X: Any, axis: Axis, sample_weight: Any, *, is_mean_only: bool
) -> Any:
    """The result of `solve` when the rows of `X` run along `axis`."""
    if type(axis) is int and axis == 0:
        return _solve_rows(solve, X, sample_weight, is_mean_only)
    array = to_array(X)
    axes = normalize_axis(axis, len(get_shape(array)))
    if axes == (0,):
        return _solve_rows(solve, X, sample_weight, is_mean_only)
    layout = RowLayout(array, axes)
    result = _solve_rows(solve, layout.rows, layout.flatten_weights(sample_weight), is_mean_only)
    if is_mean_only:
        return layout.restore_mean(result)
    fields = {name: layout.restore_rows(getattr(result, name), name) for name in _ROW_FIELDS}
    return replace(result, mean=layout.restore_mean(result.mean), **fields)


def select_nonempty_input(X: Any) -> select.Input | None:
    """As `select_input`, but None if `X` has columns and no rows."""
    try:
        return select.select_input(X)
    except ValueError as error:
        if is_caused_by_no_rows(error, X):
            return None
        raise


def is_caused_by_no_rows(error: ValueError, X: Any) -> bool:
    """The row count is not tested in advance, since that of a Dask frame costs a pass."""
    if not str(error).startswith("X is empty"):  # from check_shape, for no rows or no columns
        return False
    return 0 not in get_shape(to_array(X))[1:]


def solve_no_rows(X: Any, sample_weight: Any, *, is_mean_only: bool) -> Any:
    """A NaN mean, or a `FilterResult` that holds it."""
    if sample_weight is not None:
        _validation.validate_sample_weight(sample_weight, 0)
    mean = make_nan_mean(X)
    if is_mean_only:
        return mean
    weights, scores = (wrap_rows_like(X, np.empty(0), name) for name in ("weights", "scores"))
    return make_empty_result(mean, weights, scores)


def make_nan_mean(X: Any) -> Any:
    """NaN in the shape, dtype and container of a mean of the rows of `X`."""
    X = X._meta if is_dask_frame(X) else to_array(X)
    row_shape = get_shape(X)[1:]
    if is_frame(X):
        mean = np.full(row_shape, np.nan, np.float32 if _is_float32_frame(X) else np.float64)
        return attach_labels(mean, X.axes[1:]) if is_pandas(X) else mean[()]
    if tensors.is_tensor(X):
        if not tensors.is_dense_real(X):
            raise TypeError(f"X must hold real numbers, but has dtype {X.dtype}")
        return X.new_full(row_shape, math.nan, dtype=tensors.promote_dtypes([X.dtype]))
    is_float32 = to_table(np.zeros(1, X.dtype)).is_float32()  # this validates the dtype too
    mean = np.full(row_shape, np.nan, np.float32 if is_float32 else np.float64)
    return to_device_of(mean, X) if select.is_on_device(X) else mean[()]


def wrap_rows_like(X: Any, values: Array, name: str) -> Any:
    """`values`, one for each row of `X`, in the container and on the device of `X`."""
    if is_dask_frame(X):
        return sys.modules["dask.dataframe"].from_pandas(wrap_rows_like(X._meta, values, name))
    if select.is_dask(X):
        return sys.modules["dask.array"].from_array(values)
    if is_pandas(X):
        return attach_labels(values, X.axes[:1], name)
    like = X[0] if isinstance(X, list | tuple) and X else X
    is_foreign = tensors.is_tensor(like) or select.is_on_device(like)
    return to_device_of(values, like) if is_foreign else values


def to_device_of(values: Array, like: Any) -> Any:
    """`like` is a tensor or a GPU array. A CPU tensor must not need the extra ``gpu``."""
    if tensors.is_tensor(like):
        return tensors.from_numpy(values).to(like.device)
    from . import device

    return device.to_device_of(values, like)


class RowLayout:
    """`rows` is `X` with `axes` merged into axis 0, and a view where the strides allow."""

    def __init__(self, X: Any, axes: tuple[int, ...]) -> None:
        self._labels: Sequence[Any] | None = None
        if is_dask_frame(X):
            X, self._labels = _read_dask_frame(X, axes)
        elif is_frame(X):
            X, self._labels = _read_frame(X), X.axes if is_pandas(X) else None
        elif select.is_dask(X) and any(map(math.isnan, X.shape)):
            X = X.copy().compute_chunk_sizes()
        self._axes = axes
        self._column_axes = tuple(axis for axis in range(X.ndim) if axis not in axes)
        self._shape = tuple(X.shape[axis] for axis in axes)
        #: Indices into `axes`, from the axis that varies slowest in `rows` to the fastest.
        self._order = _find_merge_order(X, axes)
        if select.is_sparse(X):
            if X.ndim != 2 or len(axes) != 1:
                raise ValueError(f"axis must be 0 or 1 for a sparse matrix X; got {axes}")
            self.rows = X.T
            return
        moved = _transpose(X, (*(axes[index] for index in self._order), *self._column_axes))
        self.rows = _reshape(moved, (math.prod(self._shape), *moved.shape[len(axes) :]))

    def flatten_weights(self, sample_weight: Any) -> Any:
        if sample_weight is None:
            return None
        weights = sample_weight
        if self._labels and getattr(weights, "ndim", None) == len(self._axes):
            for index, axis in enumerate(self._axes):
                weights = align_labels(weights, self._labels[axis], "sample_weight", index)
        if is_dask_frame(weights):
            weights = weights.to_dask_array(lengths=True)
        elif select.is_dask(weights):
            weights = weights.copy().compute_chunk_sizes() if math.isnan(weights.size) else weights
        elif not (tensors.is_tensor(weights) or select.is_on_device(weights)):
            weights = weights if np.ma.isMA(weights) else np.asarray(weights)
        if tuple(weights.shape) != self._shape:
            raise ValueError(
                f"sample_weight must have the shape of X along axis {self._axes}, which is "
                f"{self._shape}; got {tuple(weights.shape)}"
            )
        return _reshape(_transpose(weights, self._order), (math.prod(self._shape),))

    def restore_mean(self, mean: Any) -> Any:
        if self._labels is None:
            return mean
        return attach_labels(mean, [self._labels[axis] for axis in self._column_axes])

    def restore_rows(self, values: Any, name: str) -> Any:
        values = _reshape(values, tuple(self._shape[index] for index in self._order))
        values = _transpose(values, tuple(np.argsort(self._order).tolist()))
        if self._labels is None or select.is_dask(values):
            return values
        return attach_labels(values, [self._labels[axis] for axis in self._axes], name)


def _solve_rows(solve: Solver, X: Any, sample_weight: Any, is_mean_only: bool) -> Any:
    try:
        return solve(X, sample_weight)
    except ValueError as error:
        if not is_caused_by_no_rows(error, X):
            raise
    return solve_no_rows(X, sample_weight, is_mean_only=is_mean_only)


def normalize_axis(axis: Any, ndim: int) -> tuple[int, ...]:
    """Sorted and not negative. The error types are those of ``np.mean``."""
    if axis is None:
        return tuple(range(ndim))
    given = axis if isinstance(axis, tuple) else (axis,)
    if any(isinstance(item, bool) or not isinstance(item, Integral) for item in given):
        raise TypeError(f"axis must be an integer, a tuple of integers or None; got {axis!r}")
    axes = sorted(normalize_axis_index(item, ndim) for item in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"duplicate value in 'axis': {axis!r}")
    return tuple(axes)


def to_array(X: Any) -> Any:
    """`X` as an object with a shape. Only a list is copied."""
    if isinstance(X, list | tuple):
        return _stack_rows(X)
    if tensors.is_tensor(X):
        if X.layout is not sys.modules["torch"].strided:
            raise TypeError("X is a sparse tensor; pass X.to_dense()")
        return X.detach()
    if np.ma.isMA(X) or is_frame(X) or select.is_sparse(X) or select.is_on_device(X):
        return X
    if is_dask_frame(X) or (select.is_dask(X) and hasattr(X, "__array__")):
        return X
    if not hasattr(X, "__array__") and not isinstance(X, Sequence):
        select.select_input(X)  # raises the TypeError of the default axis
    return np.asarray(X)


def _stack_rows(rows: Sequence[Any]) -> Any:
    if rows and all(map(tensors.is_tensor, rows)):
        check_row_shapes(rows)
        dtype = tensors.promote_dtypes(row.dtype for row in rows)
        parts = [row.detach() if row.is_complex() else row.detach().to(dtype) for row in rows]
        return sys.modules["torch"].stack(parts)
    if rows and select.is_on_device(rows[0]):
        from .device import stack_on_device

        check_row_shapes(rows)
        return stack_on_device(list(rows))
    if rows and is_pandas(rows[0]):
        rows = [align_like(row, rows[0], f"row {i} of X", "row 0") for i, row in enumerate(rows)]
    try:
        return np.ma.stack(rows) if any(map(np.ma.isMA, rows)) else np.asarray(rows)
    except ValueError as error:
        raise ValueError("X is ragged: give every row the same length") from error


def get_shape(X: Any) -> tuple[Any, ...]:
    """The row count of a Dask frame is NaN, as for an array with unknown chunk sizes."""
    if is_dask_frame(X):
        return (math.nan, *X._meta.shape[1:])
    return tuple((_wrap_frame(X) if is_frame(X) and not is_pandas(X) else X).shape)


def _wrap_frame(X: Any) -> Any:
    """A Polars or Arrow table in narwhals."""
    from .dataframes import drop_stored_index  # isort: skip (its error names the missing extra)
    import narwhals as nw

    frame = nw.from_native(drop_stored_index(X), allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame; pass X.collect()")
    return frame


def _is_float32_frame(X: Any) -> bool:
    """From the dtypes alone, since a frame with no rows cannot be read."""
    if is_pandas(X):
        dtypes = X.dtypes if X.ndim == 2 else [X.dtype]
        return all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes)
    frame = _wrap_frame(X)
    dtypes = frame.schema.dtypes() if len(frame.shape) == 2 else [frame.dtype]
    return all(str(dtype) in ("Float16", "Float32") for dtype in dtypes)


def _read_frame(X: Any) -> Array:
    """The values of a frame or series. They are a view of a pandas frame with one block."""
    shape = get_shape(X)
    if 0 in shape:
        return np.empty(shape)
    if is_pandas(X) and X.ndim == 2:
        dtype, *others = set(X.dtypes)
        if not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return np.asarray(X)
    table = to_table(X)
    dtype = np.float32 if table.is_float32() else np.float64
    return np.hstack(table.blocks, dtype=dtype, casting="unsafe").reshape(shape)


def _read_dask_frame(X: Any, axes: tuple[int, ...]) -> tuple[Any, Sequence[Any] | None]:
    """A Dask array, and the labels of its axes if the mean has labels."""
    dtype = np.float32 if to_table(X._meta_nonempty).is_float32() else np.float64
    labels = None
    if 0 not in axes:
        # The frame's rows become columns, so a shuffle must not reorder them between passes.
        X = X.persist()
        labels = [X.index.compute(), *X._meta.axes[1:]]
    return X.astype(dtype).to_dask_array(lengths=True), labels


def _find_merge_order(X: Any, axes: tuple[int, ...]) -> tuple[int, ...]:
    """An order of `axes` in which they merge without a copy, or else their own."""
    identity = tuple(range(len(axes)))
    strides = X.stride() if tensors.is_tensor(X) else getattr(X, "strides", None)
    if strides is None:
        return identity
    order = tuple(sorted(identity, key=lambda index: -abs(strides[axes[index]])))
    merged = [axes[index] for index in order if X.shape[axes[index]] > 1]
    is_view = all(strides[a] == strides[b] * X.shape[b] for a, b in pairwise(merged))
    return order if is_view else identity


def _transpose(array: Any, axes: tuple[int, ...]) -> Any:
    if axes == tuple(range(array.ndim)):
        return array
    return array.permute(axes) if tensors.is_tensor(array) else array.transpose(axes)


def _reshape(array: Any, shape: tuple[int, ...]) -> Any:
    if tuple(array.shape) == shape:
        return array
    if 0 in shape and select.is_dask(array):  # Dask cannot plan the chunks of an empty array
        return sys.modules["dask.array"].zeros(shape, dtype=array.dtype)
    return array.reshape(shape)
