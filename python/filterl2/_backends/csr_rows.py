"""Norms and products of centered sparse rows, without a dense copy and without cancellation.

Centering turns a column's implicit zeros into one value, its *default*. Adding every default to a
row and subtracting those of its stored cells would cancel in a column with a large offset. So the
columns are ranked by the magnitude of their defaults, and a row adds only those from its first
implicit cell on. None of them then exceeds an entry that the row really has.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._types import Array, Floats

_MAX_FLOAT = np.finfo(np.float64).max


def replace_values(matrix: csr_array, values: Array) -> csr_array:
    """A matrix that shares the indices of `matrix`."""
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def select_cells(matrix: csr_array, cells: Array) -> csr_array:
    """A 1 in each of `cells`, which are ascending indices into `matrix.data`."""
    indptr = cells.searchsorted(matrix.indptr).astype(matrix.indptr.dtype)
    return csr_array((np.ones(len(cells)), matrix.indices[cells], indptr), shape=matrix.shape)


def _sum_row_squares(matrix: csr_array) -> Floats:
    sums = np.zeros(matrix.shape[0])
    is_stored = matrix.indptr[1:] > matrix.indptr[:-1]
    sums[is_stored] = np.add.reduceat(matrix.data**2, matrix.indptr[:-1][is_stored])
    return sums


def _find_first_unused(ranks: Array, counts: Array) -> Array:
    """For each run of `counts` entries of `ranks`, the least rank that it lacks."""
    # That is at most the run's count, so count + 1 flags suffice for each run.
    offsets = np.cumsum(counts + 1) - (counts + 1)
    is_unused = np.ones(len(ranks) + len(counts), bool)
    is_unused[(offsets.repeat(counts) + ranks)[ranks < counts.repeat(counts)]] = False
    positions = np.flatnonzero(is_unused)
    first_ranks: Array = positions[positions.searchsorted(offsets)] - offsets
    return first_ranks.astype(ranks.dtype)


class _Ranking(NamedTuple):
    columns: Array  #: those with a nonzero default, by descending magnitude
    starts: Array  #: for each row, the rank of its first implicit cell, or len(columns)
    cells: Array  #: the stored cells of those columns
    overlaps: csr_array  #: in each of these, its default if it is after the start, or else 0


class CenteredRows:
    """Rows y that have the values of `stored` in its cells, and `defaults` in all others."""

    def __init__(self, stored: csr_array, defaults: Floats) -> None:
        self._stored = stored
        self._defaults = defaults
        self._has_defaults = bool(defaults.any())

    @classmethod
    def from_transform(cls, matrix: csr_array, origin: Floats, scale: Any) -> "CenteredRows":
        """(x - origin) * scale, where `scale` is a number or has one for each column."""
        if not origin.any() and np.all(scale == 1):
            return cls(matrix, origin)
        values = matrix.data / 2
        if origin.any():
            values -= (origin / 2).take(matrix.indices)
        values *= 2 * (scale.take(matrix.indices) if np.ndim(scale) else scale)
        # A weight of 0 cancels a finite value only. The square of the limit still overflows.
        np.clip(values, -_MAX_FLOAT, _MAX_FLOAT, out=values)
        return cls(replace_values(matrix, values), (-origin * scale).clip(-_MAX_FLOAT, _MAX_FLOAT))

    def scale_columns(self, factors: Floats) -> "CenteredRows":
        values = factors.take(self._stored.indices)
        values *= self._stored.data
        return CenteredRows(replace_values(self._stored, values), self._defaults * factors)

    def subtract_row(self, row: Floats) -> "CenteredRows":
        values = (-row).take(self._stored.indices)
        values += self._stored.data
        return CenteredRows(replace_values(self._stored, values), self._defaults - row)

    @cached_property
    def squared_norms(self) -> Floats:
        squares = _sum_row_squares(self._stored)
        if self._has_defaults:
            added = self._sum_from_starts(self._defaults[self._ranking.columns] ** 2)
            subtracted = _sum_row_squares(self._ranking.overlaps)
            squares += np.where(added < np.inf, added - subtracted, np.inf)
        return squares

    def multiply(self, vectors: Floats) -> Floats:
        """y @ vectors, for a matrix of vectors."""
        product: Floats = self._sparse_term @ vectors
        if self._has_defaults:
            columns = self._ranking.columns
            product += self._sum_from_starts(self._defaults[columns, None] * vectors[columns])
        return product

    def multiply_transposed(self, coefficients: Floats) -> Floats:
        """y.T @ coefficients, for a matrix of coefficients."""
        product: Floats = self._sparse_term.T @ coefficients
        if self._has_defaults:
            columns = self._ranking.columns
            product[columns] += self._defaults[columns, None] * self._sum_by_rank(coefficients)
        return product

    def compute_scatter(self, weights: Floats) -> Floats:
        """The sum of weights * y y'."""
        term = self._sparse_term
        weighted = replace_values(term, term.data * weights.repeat(np.diff(term.indptr)))
        scatter: Floats = (term.T @ weighted).toarray()
        if self._has_defaults:
            columns = self._ranking.columns
            defaults, ranks = self._defaults[columns, None], np.arange(len(columns))
            cross = defaults * self._sum_by_rank(weighted)
            scatter[columns] += cross
            scatter[:, columns] += cross.T
            pair_weights = self._sum_by_rank(weights)[np.minimum.outer(ranks, ranks)]
            scatter[np.ix_(columns, columns)] += defaults * pair_weights * defaults.T
        return scatter

    def compute_max_abs(self, is_selected: Array) -> float:
        """The maximum absolute entry of the selected rows."""
        values = self._stored.data[is_selected.repeat(np.diff(self._stored.indptr))]
        max_abs = np.abs(values).max(initial=0)
        if self._has_defaults:
            columns, starts, *_ = self._ranking
            implicit_columns = columns[starts[is_selected].min(initial=len(columns)) :]
            max_abs = np.abs(self._defaults[implicit_columns]).max(initial=max_abs)
        return float(max_abs)

    @cached_property
    def _ranking(self) -> _Ranking:
        columns = np.flatnonzero(self._defaults)
        columns = columns[np.argsort(-np.abs(self._defaults[columns]))]
        column_ranks = np.zeros(len(self._defaults), self._stored.indices.dtype)
        column_ranks[columns] = np.arange(len(columns))
        cells = np.flatnonzero((self._defaults != 0).take(self._stored.indices))
        overlaps = select_cells(self._stored, cells)
        ranks, cell_counts = column_ranks.take(overlaps.indices), np.diff(overlaps.indptr)
        starts = _find_first_unused(ranks, cell_counts)
        overlaps.data = self._defaults.take(overlaps.indices)
        overlaps.data[ranks < starts.repeat(cell_counts)] = 0
        return _Ranking(columns, starts, cells, overlaps)

    @cached_property
    def _sparse_term(self) -> csr_array:
        """y less each row's defaults from its start on."""
        if not self._has_defaults:
            return self._stored
        values = self._stored.data.copy()
        values[self._ranking.cells] -= self._ranking.overlaps.data
        return replace_values(self._stored, values.clip(-_MAX_FLOAT, _MAX_FLOAT, out=values))

    def _sum_from_starts(self, terms: Floats) -> Floats:
        """For each row, the sum of `terms`, which are in the order of rank, from its start on."""
        sums = np.cumulative_sum(terms[::-1], axis=0, include_initial=True)[::-1]
        return sums[self._ranking.starts]

    def _sum_by_rank(self, values: Any) -> Floats:
        """For each rank, the sum of `values` over the rows that start at or before it."""
        columns, starts, *_ = self._ranking
        row_count = len(starts)
        groups = csr_array(
            (np.ones(row_count), starts, np.arange(row_count + 1)), (row_count, len(columns) + 1)
        )
        sums = groups.T @ values
        return np.cumsum((sums if isinstance(sums, np.ndarray) else sums.toarray())[:-1], axis=0)
