"""Column reductions and row samples of dense and sparse data, without a dense copy of either."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ._inputs.table import Table
from ._types import Array, Floats

#: Maps cells to the terms of a sum. The second argument indexes a per-column array to match them.
type CellFunction = Callable[[Floats, Any], Floats | float]

_BLOCK_SIZE = 1 << 20
#: Plotting libraries square and sum coordinates, so these must stay well inside the range.
MAX_COORDINATE = 1e100


class CellBlock(NamedTuple):
    """The cells of some rows that can have the largest deviations."""

    rows: Array
    values: Floats  #: one row for each of `rows`, padded with NaN
    columns: Array  #: the column of each value
    omitted_squares: Floats  #: the sum of squared deviations of each row's other cells


class Offsets(NamedTuple):
    """Rows less the mean, as ``matrix - center`` so that a sparse matrix stays sparse.

    A missing cell has offset 0.
    """

    matrix: Any
    center: Floats
    is_finite: Array  #: whether each row has a cell that is present, and none that is infinite

    def project(self, direction: Floats) -> Floats:
        return np.asarray(self.matrix @ direction - self.center @ direction)

    def combine_rows(self, coefficients: Floats) -> Floats:
        return np.asarray(self.matrix.T @ coefficients - coefficients.sum() * self.center)

    def compute_row_bounds(self, units: Floats) -> Floats:
        """An upper bound on each row's L1 norm, with each column divided by its unit."""
        return np.asarray(abs(self.matrix) @ (1 / units) + np.abs(self.center) @ (1 / units))


class DenseReader:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.row_count, self.column_count = table.row_count, math.prod(table.row_shape)

    def get_mean_row_size(self) -> int:
        return self.column_count

    def compute_range(self, rows: Array) -> tuple[Floats, Floats]:
        """Each column's minimum and maximum over `rows`, or NaN if it has no data."""
        low, high = np.full((2, self.column_count), np.nan)
        for _, block in self._iterate_blocks(rows):
            low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
        return low, high

    def sum_cells(self, *terms: tuple[Floats, CellFunction]) -> Floats:
        """For each pair of row weights and a function, each column's sum over its present cells.

        Only the rows with a positive weight in the first pair are read.
        """
        sums = np.zeros((len(terms), self.column_count))
        for rows, block in self._iterate_blocks(np.flatnonzero(terms[0][0])):
            is_missing = np.isnan(block)
            for total, (weights, function) in zip(sums, terms, strict=True):
                total += weights[rows] @ np.where(is_missing, 0.0, function(block, slice(None)))
        return sums

    def iterate_cells(
        self, rows: Array, zero_deviations: Floats, max_columns: int
    ) -> Iterator[CellBlock]:
        for part, block in self._iterate_blocks(rows):
            columns = np.broadcast_to(np.arange(self.column_count), block.shape)
            yield CellBlock(part, block, columns, np.zeros(len(part)))

    def iterate_offsets(self, rows: Array, mean: Floats, unit: float) -> Iterator[Offsets]:
        for _, block in self._iterate_blocks(rows):
            is_finite = ~(np.isinf(block).any(axis=1) | np.isnan(block).all(axis=1))
            yield Offsets(_clip_coordinates((block - mean) / unit), np.zeros(len(mean)), is_finite)

    def read_offsets(self, rows: Array, mean: Floats, unit: float) -> Offsets:
        matrices, centers, masks = zip(*self.iterate_offsets(rows, mean, unit), strict=True)
        return Offsets(np.vstack(matrices), centers[0], np.concatenate(masks))

    def _iterate_blocks(self, rows: Array) -> Iterator[tuple[Array, Floats]]:
        first = 0
        for block in self.table.iterate_rows(rows):
            yield rows[first : first + len(block)], block
            first += len(block)


class SparseReader:
    """The methods of `DenseReader`, in time proportional to the number of stored cells."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix  # canonical CSR, float64
        self.row_count, self.column_count = matrix.shape

    def get_mean_row_size(self) -> int:
        return int(self.matrix.nnz // self.row_count + 1)

    def compute_range(self, rows: Array) -> tuple[Floats, Floats]:
        low, high = np.full((2, self.column_count), np.nan)
        stored_counts = np.zeros(self.column_count, np.int64)
        for _, block in self._iterate_blocks(rows):
            np.fmin.at(low, block.indices, block.data)
            np.fmax.at(high, block.indices, block.data)
            stored_counts += np.bincount(block.indices, minlength=self.column_count)
        zeros = np.where(stored_counts < len(rows), 0, np.nan)
        return np.fmin(low, zeros), np.fmax(high, zeros)

    def sum_cells(self, *terms: tuple[Floats, CellFunction]) -> Floats:
        rows, size = np.flatnonzero(terms[0][0]), self.column_count
        sums, stored_weights = np.zeros((2, len(terms), size))
        stored_counts = np.zeros(size, np.int64)
        for part, block in self._iterate_blocks(rows):
            columns, is_missing = block.indices, np.isnan(block.data)
            stored_counts += np.bincount(columns, minlength=size)
            for index, (weights, function) in enumerate(terms):
                cell_weights = np.repeat(weights[part], np.diff(block.indptr))
                values = np.where(is_missing, 0.0, function(block.data, columns))
                sums[index] += np.bincount(columns, cell_weights * values, size)
                stored_weights[index] += np.bincount(columns, cell_weights, size)
        # The counts are exact, whereas the weight of no zeros could round to a positive number.
        has_zeros = np.flatnonzero(stored_counts < len(rows))
        for index, (weights, function) in enumerate(terms):
            zero_weights = (weights[rows].sum() - stored_weights[index, has_zeros]).clip(0)
            sums[index, has_zeros] += zero_weights * function(np.zeros(len(has_zeros)), has_zeros)
        return np.asarray(sums)

    def iterate_cells(
        self, rows: Array, zero_deviations: Floats, max_columns: int
    ) -> Iterator[CellBlock]:
        """Each row's stored cells, and at least `max_columns` of its most deviant zeros."""
        squares = np.nan_to_num(zero_deviations**2, posinf=np.inf)
        order = np.argsort(-squares, kind="stable")
        ranks = np.argsort(order)
        # Rows of similar length share a block, so that padding at most doubles it.
        widths = 1 << np.frexp(np.diff(self.matrix.indptr)[rows])[1].astype(np.int64)
        for width in np.unique(widths).tolist():
            zero_count = min(width + max_columns, self.column_count)
            other_squares = np.where(ranks < zero_count, 0, squares)
            step = max(1, _BLOCK_SIZE // (width + zero_count))
            group = rows[widths == width]
            for first in range(0, len(group), step):
                part = group[first : first + step]
                block = self.matrix[part]
                cell_rows = np.repeat(np.arange(len(part)), np.diff(block.indptr))
                slots = zero_count + np.arange(block.nnz) - block.indptr[cell_rows]
                values = np.full((len(part), zero_count + width), np.nan)
                columns = np.zeros(values.shape, np.int64)
                values[:, :zero_count], columns[:, :zero_count] = 0, order[:zero_count]
                values[cell_rows, slots], columns[cell_rows, slots] = block.data, block.indices
                is_duplicate = ranks[block.indices] < zero_count
                values[cell_rows[is_duplicate], ranks[block.indices[is_duplicate]]] = np.nan
                stored_squares = np.bincount(cell_rows, other_squares[block.indices], len(part))
                omitted_squares = np.fmax(other_squares.sum() - stored_squares, 0)
                yield CellBlock(part, values, columns, omitted_squares)

    def iterate_offsets(self, rows: Array, mean: Floats, unit: float) -> Iterator[Offsets]:
        for part in self._split_rows(rows):
            yield self.read_offsets(part, mean, unit)

    def read_offsets(self, rows: Array, mean: Floats, unit: float) -> Offsets:
        block = self.matrix[rows]  # a copy
        cell_rows = np.repeat(np.arange(len(rows)), np.diff(block.indptr))
        is_missing = np.isnan(block.data)
        is_finite = np.bincount(cell_rows[is_missing], minlength=len(rows)) < self.column_count
        is_finite[cell_rows[np.isinf(block.data)]] = False
        block.data = _clip_coordinates(np.where(is_missing, mean[block.indices], block.data) / unit)
        return Offsets(block, _clip_coordinates(mean / unit), is_finite)

    def _split_rows(self, rows: Array) -> list[Array]:
        block_indices = np.cumsum(np.diff(self.matrix.indptr)[rows]) // _BLOCK_SIZE
        return np.split(rows, np.flatnonzero(np.diff(block_indices)) + 1) if len(rows) else []

    def _iterate_blocks(self, rows: Array) -> Iterator[tuple[Array, Any]]:
        return ((part, self.matrix[part]) for part in self._split_rows(rows))


type RowReader = DenseReader | SparseReader


def _clip_coordinates(values: Floats) -> Floats:
    return np.nan_to_num(values.clip(-MAX_COORDINATE, MAX_COORDINATE), copy=False)
