"""``describe_columns`` for a CSR matrix. A column's implicit zeros are one cell of their weight."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csc_array, csr_array

from .._types import Array, Floats, Record
from . import array_api_kernels as kernels
from .csr_rows import CenteredRows, replace_values

#: The cells that are sorted at a time.
_BLOCK_SIZE = 1 << 18


def describe_columns(
    request: Record, matrix: csr_array, missing: csr_array | None, fill: Floats | None
) -> Record:
    """If `matrix` is filled, `missing` has a 1 in each missing cell. Only those may store a 0."""
    columns = _estimate_scales(request, matrix, missing, fill)
    origin, scale, factors = 2 * columns.medians, request["scale"], columns.factors
    plain = CenteredRows.from_transform(matrix, origin, scale)
    scaled = CenteredRows.from_transform(matrix, origin, factors / 2)
    squares = np.column_stack([plain.squared_norms, scaled.squared_norms])
    scales = None if fill is None else columns.compute_missing_scales(fill / 2)
    if missing is not None and scales is not None:
        squares += missing @ np.column_stack([scales * (2 * scale), scales * factors]) ** 2
    norms = np.sqrt(squares)
    coefficients = np.random.default_rng(0).uniform(1, 2, (matrix.shape[1], 1))
    return kernels.make_column_statistics(request, columns, scales) | {
        "norms": norms,
        "fingerprints": scaled.multiply(coefficients)[:, 0] + norms[:, 1],
    }


def sum_implicit_weights(matrix: csr_array, weights: Floats) -> Floats:
    """Each column's sum of `weights` over the rows that do not store it; exactly 0 for none."""
    terms = np.column_stack([weights, weights > 0])
    sums, counts = (terms.sum(axis=0) - replace_values(matrix, np.ones(matrix.nnz)).T @ terms).T
    implicit_weights: Floats = np.where(counts > 0, sums.clip(0), 0)
    return implicit_weights


def _estimate_scales(
    request: Record, matrix: csr_array, missing: csr_array | None, fill: Floats | None
) -> kernels.ColumnScales:
    weights = request["weights"]
    zero_weights = sum_implicit_weights(matrix, weights)
    # Subtraction drops the cells that become 0, which are the missing ones.
    by_column = (matrix if missing is None else matrix - matrix.multiply(missing)).tocsc()
    scales = np.zeros((len(kernels.ColumnScales._fields), matrix.shape[1]))
    for columns, halves, cell_weights in _iterate_blocks(by_column, weights, zero_weights):
        scales[:, columns] = kernels.estimate_column_scales(request, halves, cell_weights)
    result = kernels.ColumnScales(*scales)
    if missing is not None and fill is not None:
        is_empty = sum_implicit_weights(missing, weights) == 0
        scales[:, is_empty] = 0
        result.medians[is_empty] = result.clipped_means[is_empty] = fill[is_empty] / 2
    return result


def _iterate_blocks(
    matrix: csc_array, weights: Floats, zero_weights: Floats
) -> Iterator[tuple[Array, Floats, Floats]]:
    """Columns, their values / 2, and the weights of those. It skips columns that store no cell.

    A block's columns have about as many cells, so padding with weight 0 at most doubles them.
    """
    cell_counts = np.diff(matrix.indptr)
    exponents = np.frexp(cell_counts)[1]
    for exponent in np.unique(exponents[cell_counts > 0]).tolist():
        similar = np.flatnonzero(exponents == exponent)
        step = max(1, _BLOCK_SIZE >> exponent)
        for first in range(0, len(similar), step):
            columns = similar[first : first + step]
            positions = np.arange(cell_counts[columns].max() + 1)[:, None]
            is_stored = positions < cell_counts[columns]
            cells = np.where(is_stored, matrix.indptr[columns] + positions, 0)
            cell_weights = np.where(is_stored, weights[matrix.indices[cells]], 0)
            cell_weights[-1] = zero_weights[columns]
            yield columns, np.where(is_stored, matrix.data[cells] / 2, 0), cell_weights
