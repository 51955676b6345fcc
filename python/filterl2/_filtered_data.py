"""A filter's input and result in host memory, matched row by row, with the input's labels."""

import math
from typing import Any

import numpy as np

from ._column_statistics import compute_column_statistics
from ._inputs.arrays import is_frame, to_table
from ._inputs.axes import Axis, RowLayout, get_shape, normalize_axis, to_array
from ._inputs.labels import align_labels, attach_labels, is_pandas
from ._inputs.select import is_dask, is_on_device, is_sparse
from ._inputs.tensors import is_tensor
from ._result import FilterResult
from ._row_readers import DenseReader, RowReader, SparseReader
from ._types import Array, Floats
from ._validation import normalize_sample_weight


class FilteredData:
    """Per-row and per-column arrays are flat, and in the order of `reader`."""

    def __init__(self, X: Any, result: FilterResult, sample_weight: Any, axis: Axis) -> None:
        if not isinstance(result, FilterResult):
            raise TypeError(
                "result must be a FilterResult, from robust_filter or filter_l2; "
                f"got {type(result).__name__}"
            )
        X, sample_weight = _copy_to_host(X), _copy_to_host(sample_weight)
        # Stacking a list of rows would copy it, and the default axis does not need that.
        is_default_axis = type(axis) is int and axis == 0
        X = X if is_default_axis else to_array(X)
        axes = (0,) if is_default_axis else normalize_axis(axis, len(get_shape(X)))
        layout = None if axes == (0,) else RowLayout(X, axes)
        self.reader, self._columns_shape, self.column_names = _make_reader(
            layout.rows if layout else X
        )
        #: The pandas indexes of the axes of the rows, and of the other axis.
        self._row_labels: list[Any] = []
        self._column_labels: list[Any] = []
        for index, labels in enumerate(X.axes if is_pandas(X) else ()):
            (self._row_labels if index in axes else self._column_labels).append(labels)
        if self._column_labels:
            self.column_names = tuple(self._column_labels[0])

        # Axes may merge in any order, so each row of `reader` records its flat index in a result.
        rows = np.arange(self.reader.row_count)
        restored = np.asarray(layout.restore_rows(rows, "rows")) if layout else rows
        self._rows_shape, self._flat_indices = restored.shape, np.argsort(restored, axis=None)

        self._check_result(result)
        self.outliers = self._read_rows(result.outliers, "result.outliers")
        self.scores: Floats = self._read_rows(result.scores, "result.scores").astype(np.float64)
        if layout:
            sample_weight = layout.flatten_weights(sample_weight)
        else:
            sample_weight = self._align_rows(sample_weight, "sample_weight")
        weights = normalize_sample_weight(sample_weight, len(rows))
        self.sample_weight: Floats = np.ones(len(rows)) if weights is None else weights
        self.statistics = compute_column_statistics(
            self.reader, self.sample_weight, self._read_rows(result.weights, "result.weights")
        )

    def get_positions(self, rows: Array) -> list[Any]:
        """The index of each of `rows` in a result's per-row arrays."""
        return _zip_axes([indices.tolist() for indices in self._unravel_rows(rows)])

    def get_row_labels(self, rows: Array) -> list[Any]:
        if not self._row_labels:
            return self.get_positions(rows)
        pairs = zip(self._row_labels, self._unravel_rows(rows), strict=True)
        return _zip_axes([list(labels[indices]) for labels, indices in pairs])

    def get_column_name(self, index: int) -> Any:
        return get_column_name(index, self.column_names, self._columns_shape)

    def wrap_columns(self, values: Floats, name: str) -> Any:
        """One value for each column, shaped and labelled like the mean."""
        if self._column_labels:
            return attach_labels(values, self._column_labels, name)
        return values.reshape(self._columns_shape)[()]

    def _unravel_rows(self, rows: Array) -> tuple[Array, ...]:
        return np.unravel_index(self._flat_indices[rows], self._rows_shape or (1,))

    def _align_rows(self, values: Any, name: str) -> Any:
        for axis, labels in enumerate(self._row_labels):
            values = align_labels(values, labels, name, axis)
        return values

    def _read_rows(self, values: Any, name: str) -> Array:
        aligned = np.asarray(self._align_rows(_copy_to_host(values), name))
        return np.asarray(aligned.ravel()[self._flat_indices])

    def _check_result(self, result: FilterResult) -> None:
        rows_shape = tuple(np.shape(_copy_to_host(result.outliers)))
        columns_shape = tuple(np.shape(result.mean))
        if (rows_shape, math.prod(columns_shape)) != (self._rows_shape, self.reader.column_count):
            raise ValueError(
                f"result is for {_describe_shape(rows_shape, columns_shape)}, but X has "
                f"{_describe_shape(self._rows_shape, self._columns_shape)}; "
                "pass the X and axis that the filter was given"
            )
        for labels in self._column_labels:  # raises if they differ
            align_labels(result.mean, labels, "result.mean", target="the columns of X")


def get_column_name(index: int, names: tuple[Any, ...] | None, shape: tuple[int, ...]) -> Any:
    """A frame's column label, or else the index in a row of `shape`."""
    if names is not None and (shape or names[0] is not None):  # a Series may have no name
        return names[index]
    return tuple(map(int, np.unravel_index(index, shape))) if len(shape) > 1 else int(index)


def _make_reader(X: Any) -> tuple[RowReader, tuple[int, ...], tuple[Any, ...] | None]:
    """A reader of the rows along axis 0, the shape of a row, and a frame's column names."""
    if is_sparse(X):
        from ._inputs.sparse import SparseInput

        sparse = SparseInput.from_array(X)
        return SparseReader(sparse.matrix), sparse.row_shape, None
    table = to_table(X)
    reader = DenseReader(table)
    is_selected = np.ones(reader.column_count, bool)
    return (
        reader,
        table.row_shape,
        tuple(table.get_column_names(is_selected)) if is_frame(X) else None,
    )


def _zip_axes(coordinates: list[list[Any]]) -> list[Any]:
    return coordinates[0] if len(coordinates) == 1 else list(zip(*coordinates, strict=True))


def _describe_shape(rows_shape: tuple[int, ...], columns_shape: tuple[int, ...]) -> str:
    return f"{' x '.join(map(str, rows_shape)) or 1} rows of {math.prod(columns_shape)} values"


def _copy_to_host(value: Any) -> Any:
    if is_dask(value):
        value = value.compute()
    if is_tensor(value):
        return value.detach().cpu()
    if isinstance(value, list | tuple) and value and is_on_device(value[0]):
        return [_copy_to_host(row) for row in value]
    return value.get() if hasattr(value, "__cuda_array_interface__") else value
