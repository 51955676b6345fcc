"""Data in host memory, as blocks of columns that the core reads in place."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _dispatch, _validation
from .._types import Array, Floats, Options, Progress, Record

#: Adjacent columns: a 2-D array, or one contiguous array for each row.
type ColumnBlock = Array | list[Array]

_SCAN_SIZE = 1 << 20


class Table:
    """Rows of numbers. Subclasses return results in the form of other inputs than arrays."""

    __slots__ = ("blocks", "row_count", "row_shape")

    def __init__(self, blocks: list[ColumnBlock], row_count: int, row_shape: tuple[int, ...]):
        self.blocks = blocks
        self.row_count = row_count
        self.row_shape = row_shape

    def get_size(self) -> int:
        return self.row_count * math.prod(self.row_shape)

    def is_float32(self) -> bool:
        """Whether the core computes in float32."""
        dtypes = (block[0].dtype for block in self.blocks)
        return all(dtype.kind in "fV" and dtype.itemsize <= 4 for dtype in dtypes)

    def fit(
        self, options: Options, sample_weight: Any, n_threads: Any, progress: Progress | None
    ) -> Record:
        problem = self.to_problem(self.normalize_sample_weight(sample_weight))
        thread_count = _validation.resolve_thread_count(n_threads, self.get_size(), self.row_count)
        result = _dispatch.core.fit_problem(problem, options, thread_count, progress)
        result["mean"] = self.wrap_means(result["mean"])
        if "row_scores" in result:
            result["row_weights"] = self.wrap_rows(result["row_weights"], "weights")
            result["row_scores"] = self.wrap_rows(result["row_scores"], "scores")
        return result

    def embed_rows(self, seed: int, n_threads: Any) -> Record:
        """The core's ``Embedding``."""
        thread_count = _validation.resolve_thread_count(n_threads, self.get_size())
        return _dispatch.core.embed_problem(self.to_problem(), seed, thread_count)

    def compute_mean(self, weights: Floats, n_threads: Any) -> Array:
        """`weights` are in [0, 1], and 0 for rows that are not finite."""
        thread_count = _validation.resolve_thread_count(n_threads, self.get_size())
        return _dispatch.core.average_problem(self.to_problem(weights), thread_count)

    def to_problem(self, weights: Floats | None = None) -> Record:
        problem: Record = {"blocks": self.blocks}
        if weights is not None:
            problem["sample_weight"] = weights
        return problem

    def normalize_sample_weight(self, sample_weight: Any) -> Floats | None:
        """Validated weights in [0, 1], in the order of the rows."""
        if sample_weight is None:
            return None
        aligned = self.align(sample_weight, "sample_weight")
        return _validation.normalize_sample_weight(aligned, self.row_count)

    def align(self, values: Any, name: str) -> Any:
        """The argument `name`, which has one value for each row, in the order of the rows."""
        return values

    def wrap_means(self, flat: Array, labels: Any = None) -> Any:
        """A mean, or a stack of means, in the form of the input."""
        if len(self.row_shape) == 1:
            return flat
        return flat.reshape(flat.shape[:-1] + self.row_shape)[()]

    def wrap_rows(self, values: Array, name: str) -> Any:
        return values

    def has_same_columns(self, other: "Table") -> bool:
        return self.row_shape == other.row_shape

    def promote(self, others: Sequence["Table"]) -> "Table":
        """A table whose `wrap_means` suits the results of `others` too."""
        return self

    def get_column_names(self, is_selected: NDArray[np.bool_]) -> list[Any]:
        return list(np.flatnonzero(is_selected).tolist())

    def iterate_rows(self, indices: Array) -> Iterator[Floats]:
        """The listed rows as float64, a few at a time, with NaN for missing values."""
        step = max(1, _SCAN_SIZE // math.prod(self.row_shape))
        for first in range(0, len(indices), step):
            part = indices[first : first + step]
            yield np.hstack([_read_rows(block, part) for block in self.blocks])

    def compute_nonfinite_mask(self, indices: Array | None = None) -> NDArray[np.bool_]:
        """Whether each column has NaN, inf or a missing value."""
        is_nonfinite = np.zeros(math.prod(self.row_shape), bool)
        for rows in self.iterate_rows(np.arange(self.row_count) if indices is None else indices):
            is_nonfinite |= ~np.isfinite(rows).all(axis=0)
        return is_nonfinite

    def find_nonfinite_columns(self, indices: Array | None = None) -> list[Any]:
        return self.get_column_names(self.compute_nonfinite_mask(indices))


def widen_bfloat16(array: Array) -> Array:
    """bfloat16 as float32, and any other dtype as it is."""
    if array.dtype.kind != "V" or array.dtype.itemsize != 2:
        return array
    return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def _read_rows(block: ColumnBlock, indices: Array) -> Floats:
    rows = np.array([block[i].ravel() for i in indices]) if type(block) is list else block[indices]
    with np.errstate(over="ignore"):
        return widen_bfloat16(rows).astype(np.float64)
