"""The backend for a SciPy CSR matrix. A pass takes time and memory in proportion to its non-zeros.

A stored NaN is a missing cell, and an implicit zero is present.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from .._types import Floats, Record
from . import array_api_kernels as kernels
from . import csr_columns
from .csr_rows import CenteredRows, replace_values, select_cells
from .dense import make_dense_backend
from .protocol import FIRST_PROJECTION, MEAN_DISTANCE, MIN_KEPT_FRACTION, NORM, SCALED_NORM

#: Rows whose scores are processed at a time, so that the temporaries stay in the CPU cache.
_BLOCK_ROW_COUNT = 1 << 12
_BLOCK_VALUE_COUNT = 1 << 20


class CsrBackend:
    """`matrix` is float64 and canonical, and stores no zeros. It is never changed.

    It lacks the operations of the Gram strategy, since a matrix-free pass is already cheap.
    """

    def __init__(
        self,
        matrix: csr_array,
        sample_weights: Floats | None = None,
        on_pass: Callable[[], object] = lambda: None,
        fill: Floats | None = None,
    ) -> None:
        row_count, column_count = matrix.shape
        self._source = self._matrix = matrix
        self._sample_weights = sample_weights
        self._on_pass = on_pass
        self._fill = fill
        self._missing: csr_array | None = None
        self._is_empty = np.zeros(row_count, bool)
        if fill is not None:
            is_missing = np.isnan(matrix.data)
            self._missing = select_cells(matrix, np.flatnonzero(is_missing))
            self._is_empty = np.diff(self._missing.indptr) == column_count
            self._matrix = replace_values(matrix, matrix.data.copy())
            self._matrix.data[is_missing] = fill[self._missing.indices]
        self._is_finite = np.ones(row_count, bool)
        if (is_nonfinite := ~np.isfinite(self._matrix.data)).any():
            nonfinite = select_cells(matrix, np.flatnonzero(is_nonfinite))
            self._is_finite = np.diff(nonfinite.indptr) == 0
            # These rows have weight 0, which cancels any finite value in a product.
            self._matrix = replace_values(matrix, np.where(is_nonfinite, 1, self._matrix.data))
        self._initial_kept = (self._is_finite & ~self._is_empty).astype(np.float64)
        self._weights = self.get_sample_weights() * self._initial_kept
        self._cached_rules: list[Record] = []
        self._cached_kept = self._initial_kept
        self._cached_rows: _TransformedRows | None = None

    def get_info(self) -> Record:
        return {
            "row_count": self._matrix.shape[0],
            "column_count": self._matrix.shape[1],
            "is_weighted": self._sample_weights is not None,
            "supports_gram": False,
            "is_filled": self._fill is not None,
        }

    def fill_missing(self, fill: Floats) -> "CsrBackend":
        return CsrBackend(self._source, self._sample_weights, self._on_pass, np.array(fill))

    def compute_moments(self, rules: list[Record], request: Record) -> Record:
        kept = self._compute_kept(rules)
        weights = self._weights * kept
        rows, is_used = self._transform_rows(request["transform"]), weights > 0
        y, vectors = rows.y, request["vectors"]
        if request["needs_scatter"]:
            product = y.compute_scatter(weights)
        elif vectors.shape[1]:
            coefficients = y.multiply(vectors)
            coefficients[~is_used] = 0  # they may have overflowed
            coefficients *= weights[:, None]
            product = y.multiply_transposed(coefficients)
        else:
            product = np.zeros((self._matrix.shape[1], 0))
        max_squares = np.zeros(2)
        if kernels.has_field(request, "column_factors"):
            squares = (y.squared_norms, rows.compute_scaled_squares(request["column_factors"]))
            max_squares = np.max(squares, axis=1, initial=0, where=is_used)
        moments = {
            "totals": {
                "nonfinite": self.get_sample_weights()[~self._is_finite].sum(),
                "finite": self._weights.sum(),
                "surviving": self._weights[kept > 0].sum(),
                "kept": weights.sum(),
            },
            "sum_of_squares": (weights * y.squared_norms)[is_used].sum(),
            "sum": y.multiply_transposed(weights[:, None])[:, 0],
            "product": product,
            "max_norms": np.sqrt(max_squares),
        }
        if self._missing is not None:
            moments["present_weights"] = csr_columns.sum_implicit_weights(self._missing, weights)
        self._on_pass()
        return moments

    def compute_score_histograms(
        self, rules: list[Record], scores: Record, request: Record
    ) -> Record:
        kept = self._compute_kept(rules)
        weights, counts = np.sum(
            [
                kernels.compute_histograms(request, values, self._weights[block], kept[block])
                for block, values in self._iterate_scores(scores, kept)
            ],
            axis=0,
        )
        self._on_pass()
        return {"weights": weights.T, "counts": counts.T}

    def compute_max_score(
        self, rules: list[Record], transform: Record, direction: Floats, center: float
    ) -> float:
        is_used = self._weights * self._compute_kept(rules) > 0
        projections = self._transform_rows(transform).y.multiply(direction[:, None])[is_used]
        self._on_pass()
        return float(np.abs(projections - center).max(initial=0))

    def compute_max_abs(self, rules: list[Record], origin: Floats) -> float:
        is_used = self._weights * self._compute_kept(rules) > 0
        self._on_pass()
        return CenteredRows.from_transform(self._matrix, origin, 0.5).compute_max_abs(is_used)

    def draw_subsample(self, rules: list[Record], levels: Floats) -> Record:
        sample_weights = self.get_sample_weights()
        weights = self._weights * self._compute_kept(rules) if rules else sample_weights
        cumulative = np.cumsum(weights)
        total = float(cumulative[-1])
        positions = (levels * total).clip(0, np.nextafter(total, 0))
        rows, counts = np.unique(cumulative.searchsorted(positions, "right"), return_counts=True)
        return {
            "backend": CsrBackend(self._source[rows], sample_weights[rows], fill=self._fill),
            "multiplicities": counts,
            "total_weight": total,
            "positive_row_count": np.count_nonzero(weights),
        }

    def get_sample_weights(self) -> Floats:
        weights = self._sample_weights
        return np.ones(self._matrix.shape[0]) if weights is None else weights

    def evaluate_rows(self, rules: list[Record], scores: Record) -> Record:
        kept = self._compute_kept(rules)
        values = np.concatenate([values for _, values in self._iterate_scores(scores, kept)])
        return {"sample_weights": self._weights, "kept": kept, "scores": values}

    def compute_row_outputs(self, rules: list[Record], scorer: Record | None) -> Record:
        """As the dense backend's."""
        kept = self._compute_kept(rules)
        outputs = {"row_weights": np.where(self._is_empty, 1, kept)}
        if scorer is not None:
            blocks = self._iterate_scores(scorer["scores"], kept)
            scores = np.concatenate([kernels.compute_outlier_scores(scorer, s) for _, s in blocks])
            scores += kept < MIN_KEPT_FRACTION
            scores[~self._is_finite] = np.inf
            scores[self._is_empty] = 0
            outputs["row_scores"] = scores
        return outputs

    def describe_columns(self, request: Record) -> Record:
        statistics = csr_columns.describe_columns(request, self._matrix, self._missing, self._fill)
        statistics["norms"][self._initial_kept == 0] = np.inf
        self._on_pass()
        return statistics

    def sum_present_cells(self, values: Floats) -> Floats:
        sums = np.tile(values.sum(axis=0), (self._matrix.shape[0], 1))
        if self._missing is not None:
            sums -= self._missing @ values
            sums[self._is_empty] = 0
        return sums.clip(0)  # rounding

    def _compute_kept(self, rules: list[Record]) -> Floats:
        cached_count = len(self._cached_rules)
        is_prefix = list(map(id, self._cached_rules)) == list(map(id, rules[:cached_count]))
        kept = self._cached_kept if is_prefix else self._initial_kept
        for rule in rules[cached_count * is_prefix :]:
            blocks = self._iterate_scores(rule["scores"], kept)
            kept = np.concatenate(
                [
                    kernels.apply_action(rule["action"], values, kept[rows])
                    for rows, values in blocks
                ]
            )
            self._cached_rules, self._cached_kept = list(rules), kept
        return kept

    def _transform_rows(self, transform: Record) -> "_TransformedRows":
        if self._cached_rows is None or not self._cached_rows.has_transform(transform):
            self._cached_rows = _TransformedRows(self._matrix, transform)
        return self._cached_rows

    def _iterate_scores(self, definition: Record, kept: Floats) -> Iterator[tuple[slice, Floats]]:
        if kernels.has_field(definition["transform"], "whitening"):
            yield from self._iterate_whitened_scores(definition)
            return
        rows, weights = self._transform_rows(definition["transform"]), self._weights * kept
        norms = self._compute_norms(definition, rows)
        has_directions = kernels.has_field(definition, "directions")
        raw = rows.y.multiply(definition["directions"]) if has_directions else norms[:, :0]
        for first in range(0, len(kept), _BLOCK_ROW_COUNT):
            block = slice(first, first + _BLOCK_ROW_COUNT)
            yield (
                block,
                kernels.append_projections(definition, norms[block], raw[block], weights[block]),
            )

    def _iterate_whitened_scores(self, definition: Record) -> Iterator[tuple[slice, Floats]]:
        """Whitened rows are dense, so the dense backend evaluates them a block at a time."""
        step = max(_BLOCK_VALUE_COUNT // self._matrix.shape[1], 1)
        for first in range(0, self._matrix.shape[0], step):
            block = slice(first, first + step)
            problem = {"blocks": [self._source[block].toarray()]}
            backend = make_dense_backend(problem, self._fill)
            yield block, backend.evaluate_rows([], definition)["scores"]

    def _compute_norms(self, definition: Record, rows: "_TransformedRows") -> Floats:
        squares, factors = np.zeros((self._matrix.shape[0], FIRST_PROJECTION)), 0
        squares[:, NORM] = rows.y.squared_norms
        if kernels.has_field(definition, "column_factors"):
            factors = definition["column_factors"]
            squares[:, SCALED_NORM] = rows.compute_scaled_squares(factors)
        if kernels.has_field(definition, "mean"):
            squares[:, MEAN_DISTANCE] = rows.y.subtract_row(definition["mean"]).squared_norms
        if self._missing is not None and kernels.has_field(definition, "missing_scales"):
            scales = definition["missing_scales"]
            squares[:, NORM] += self._missing @ scales**2
            squares[:, SCALED_NORM] += self._missing @ (scales * factors) ** 2
        return np.sqrt(squares)


class _TransformedRows:
    """Caches what consecutive passes share: y, and its norms under the last column factors."""

    def __init__(self, matrix: csr_array, transform: Record) -> None:
        self._matrix = matrix
        self._origin, self._scale = np.array(transform["origin"]), transform["scale"]
        self._factors = self._scaled_squares = np.empty(0)

    @cached_property
    def y(self) -> CenteredRows:
        """It is lazy so that the previous transform's copy is freed first."""
        return CenteredRows.from_transform(self._matrix, self._origin, self._scale)

    def has_transform(self, transform: Record) -> bool:
        origin, scale = transform["origin"], transform["scale"]
        return scale == self._scale and np.array_equal(origin, self._origin)

    def compute_scaled_squares(self, factors: Floats) -> Floats:
        if not np.array_equal(factors, self._factors):
            self._scaled_squares = self.y.scale_columns(factors).squared_norms
            self._factors = np.array(factors)
        return self._scaled_squares
