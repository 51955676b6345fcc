"""The covariance of weighted rows, in a form that no longer refers to them."""

import math
from typing import Any, NamedTuple

import numpy as np

from ._backends.dense import make_dense_backend
from ._inputs.table import Table
from ._types import Array, Floats, Record


class LowRankCovariance(NamedTuple):
    """The matrix ``factor.T @ factor``. Rows of `factor` are scaled eigenvectors, not data."""

    factor: Array

    def compute_matrix(self) -> Floats:
        factor = self.factor.astype(np.float64, copy=False)
        matrix: Floats = factor.T @ factor
        return matrix


def compute_inverse_root(covariance: Floats | LowRankCovariance, dtype: np.dtype[Any]) -> Floats:
    """W for which W @ W.T inverts the covariance on its range, at the precision of `dtype`."""
    if isinstance(covariance, LowRankCovariance):
        lengths: Any = np.hypot.reduce(covariance.factor, axis=1, dtype=np.float64, initial=0)
        is_used = lengths > math.sqrt(len(lengths) * np.finfo(dtype).eps) * lengths.max()
        root: Floats = covariance.factor[is_used].T / lengths[is_used] / lengths[is_used]
        return root
    # As correlations, so that a column in small units is not taken for rounding error.
    scales = np.sqrt(covariance.diagonal().clip(0))
    scales[scales == 0] = np.inf
    variances, vectors = np.linalg.eigh(covariance / scales / scales[:, None])
    is_used = variances > 8 * np.finfo(dtype).eps * variances[-1]
    return np.asarray(vectors[:, is_used] / np.sqrt(variances[is_used]) / scales[:, None])


def compute_covariance(
    table: Table, weights: Floats, transform: Record, thread_count: int, has_gaps: bool
) -> Floats:
    """One compiled pass. Under `transform`, the weighted rows must be near 0 and in range."""
    fill = transform["origin"] if has_gaps else None
    backend = make_dense_backend(table.to_problem(weights), fill, thread_count)
    moments = backend.compute_moments([], {"transform": transform, "needs_scatter": True})
    mean = moments["sum"] / moments["totals"]["kept"]
    scaled = moments["product"] / moments["totals"]["kept"] - np.outer(mean, mean)
    with np.errstate(all="ignore"):
        if has_gaps:
            roots = np.sqrt(moments["present_weights"] / moments["totals"]["kept"])
            scaled /= np.outer(roots, roots)
        covariance: Floats = scaled / transform["scale"] / transform["scale"]
    return covariance


def compute_low_rank_covariance(table: Table, weights: Floats, mean: Array) -> LowRankCovariance:
    """For fewer rows than columns. The factor has the dtype of `mean`."""
    indices = np.flatnonzero(weights)
    probabilities = weights[indices] / weights.sum()
    rows = np.vstack(list(table.iterate_rows(indices)))
    rows /= 2  # differences of halves cannot overflow
    rows -= mean / 2
    is_missing = np.isnan(rows)
    rows[is_missing] = 0
    rows -= probabilities @ rows
    if is_missing.any():
        rows /= np.sqrt(probabilities @ ~is_missing).clip(1e-150)
    scale = max(rows.max(), -rows.min()) or 1.0
    rows /= scale
    rows *= np.sqrt(probabilities)[:, None]
    rotation = np.linalg.eigh(rows @ rows.T)[1]
    with np.errstate(over="ignore"):
        factor = (rotation.T * scale * 2) @ rows
        return LowRankCovariance(factor.astype(mean.dtype, copy=False))
