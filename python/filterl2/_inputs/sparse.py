"""SciPy sparse arrays and matrices. Results are NumPy arrays."""

import math
from functools import partial
from typing import Any, Self, cast

import numpy as np

from .. import _dispatch, _validation
from .._errors import require_extra
from .._types import Array, Options, OutputLevel, Progress, Record
from .arrays import check_shape, is_real, make_dtype_error

with require_extra("sparse", "a sparse matrix"):
    from scipy.sparse import csr_array

    from .._backends.csr import CsrBackend
    from .._backends.csr_rows import replace_values


class SparseInput:
    """`matrix` is as `CsrBackend` requires. The mean has `row_shape` and `dtype`."""

    def __init__(self, matrix: csr_array, row_shape: tuple[int, ...], dtype: Any) -> None:
        self.matrix = matrix
        self.row_count: int = matrix.shape[0]
        self.row_shape = row_shape
        self._dtype = dtype

    @classmethod
    def from_array(cls, X: Any) -> Self:
        if not is_real(X.dtype):
            raise make_dtype_error(X.dtype, X.dtype.kind == "c")
        check_shape(X.shape)
        dtype = np.float32 if X.dtype == np.float32 else np.float64
        return cls(_to_canonical_csr(X), X.shape[1:], dtype)

    def get_size(self) -> int:
        return 1

    def fit(
        self, options: Options, sample_weight: Any, n_threads: Any, progress: Progress | None
    ) -> Record:
        weights = _validation.normalize_sample_weight(sample_weight, self.row_count)
        on_pass = partial(progress, 1) if progress else lambda: None
        backend = CsrBackend(self.matrix, weights, on_pass)
        with np.errstate(all="ignore"):
            # The cast is for the Gram operations, which `get_info` tells the core not to call.
            result = _dispatch.core.fit_backend(cast("Any", backend), options)
            if options.get("output_level", OutputLevel.MEAN) >= OutputLevel.WEIGHTS:
                if len(result.get("fill", ())):
                    backend = backend.fill_missing(result["fill"])
                result |= backend.compute_row_outputs(result["rules"], result["scorer"])
        return result | {"mean": result["mean"].astype(self._dtype).reshape(self.row_shape)[()]}

    def find_nonfinite_columns(self) -> list[Any]:
        return list(np.unique(self.matrix.indices[~np.isfinite(self.matrix.data)]).tolist())

    def select_rows(self, indices: Array) -> "SparseInput":
        return SparseInput(self.matrix[indices], self.row_shape, self._dtype)


def _to_canonical_csr(X: Any) -> csr_array:
    """It shares the arrays of `X` that need no change."""
    if X.ndim != 2:
        X = X.tocoo().reshape((X.shape[0], math.prod(X.shape[1:])))
    X = X.tocsr()
    # A new object, since even a check of the format caches flags on it.
    matrix = replace_values(X, X.data)
    matrix.check_format()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()  # in the dtype of X, as toarray does
    with np.errstate(over="ignore"):
        matrix = replace_values(matrix, matrix.data.astype(np.float64, copy=False))
    if not matrix.data.all():
        matrix = matrix.copy()
        matrix.eliminate_zeros()
    return matrix
