"""The backend for arrays on a GPU. Only summaries and per-row scores of a subsample leave it.

Blocks are widened to float64 before any product, so TF32 and autocast cannot change the result.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from .._types import Floats, Record
from . import array_api_kernels as kernels
from .device_matrix import DeviceMatrix
from .protocol import MIN_KEPT_FRACTION, merge_column_statistics

#: Sorting a block of columns holds about this many times as many copies as a product.
_SORT_COPY_COUNT = 4


class _Block(NamedTuple):
    y: Any
    is_finite: Any
    given_weights: Any  #: 0 for rows that have no cell
    sample_weights: Any  #: 0 for rows that are not finite
    kept: Any
    is_present: Any  #: for each cell, or None unless the backend is filled


class ArrayApiBackend:
    """`sample_weights` is None or on the device."""

    def __init__(
        self,
        matrix: DeviceMatrix,
        sample_weights: Any = None,
        on_pass: Callable[[], object] = lambda: None,
    ) -> None:
        self._matrix = matrix
        self._xp = matrix.xp
        self._is_weighted = sample_weights is not None
        self._ones = self._xp.broadcast_to(matrix.make_zeros(1) + 1, (matrix.row_count,))
        self._sample_weights = self._ones if sample_weights is None else sample_weights
        self._on_pass = on_pass
        self._fill: Any = None  # halves, on the device
        self._cached_rules: list[Record] = []
        self._cached_kept = self._ones

    def get_info(self) -> Record:
        return {
            "row_count": self._matrix.row_count,
            "column_count": self._matrix.column_count,
            "is_weighted": self._is_weighted,
            "has_pass_latency": True,
            "is_filled": self._fill is not None,
        }

    def fill_missing(self, fill: Floats) -> "ArrayApiBackend":
        weights = self._sample_weights if self._is_weighted else None
        filled = ArrayApiBackend(self._matrix, weights, self._on_pass)
        filled._fill = self._matrix.to_device(fill / 2)
        return filled

    def compute_moments(self, rules: list[Record], request: Record) -> Record:
        xp, matrix, request = self._xp, self._matrix, self._matrix.to_device(request)
        needs_scatter, vectors = request["needs_scatter"], request["vectors"]
        column_count = matrix.column_count
        scalars, max_norms, total = (matrix.make_zeros(size) for size in (5, 2, column_count))
        product = matrix.make_zeros(
            column_count, column_count if needs_scatter else vectors.shape[1]
        )
        present_weights = matrix.make_zeros(0 if self._fill is None else column_count)
        for y, _, given, w, kept, is_present in self._iterate_rows(rules, request["transform"]):
            if is_present is not None:
                present_weights += (w * kept) @ xp.astype(is_present, xp.float64)
            roots = xp.sqrt(w * kept)
            y = xp.where(roots[:, None] > 0, y, 0)
            if request["column_factors"].shape[0]:
                norms = [kernels.compute_norms(z) for z in (y, y * request["column_factors"])]
                maxima = xp.max(xp.stack(norms), axis=1)
                max_norms = xp.maximum(max_norms, xp.where(xp.isnan(maxima), math.inf, maxima))
            y *= roots[:, None]
            terms = (given - w, w, w * xp.ceil(kept), w * kept, kernels.compute_norms(y) ** 2)
            scalars += xp.sum(xp.stack(terms), axis=1)
            total += roots @ y
            if product.shape[1]:
                product += y.T @ (y if needs_scatter else y @ vectors)
        *totals, sum_of_squares = matrix.to_host(scalars)
        return {
            "totals": dict(zip(("nonfinite", "finite", "surviving", "kept"), totals, strict=True)),
            "sum_of_squares": sum_of_squares,
            **matrix.to_host({"sum": total, "product": product, "max_norms": max_norms}),
            "present_weights": matrix.to_host(present_weights),
        }

    def compute_score_histograms(
        self, rules: list[Record], scores: Record, request: Record
    ) -> Record:
        request = self._matrix.to_device(request)
        total = sum(
            kernels.compute_histograms(request, values, block.sample_weights, block.kept)
            for block, values in self._iterate_scores(rules, scores)
        )
        weights, counts = self._matrix.to_host(total)
        return {"weights": weights.T, "counts": counts.T}

    def compute_max_score(
        self, rules: list[Record], transform: Record, direction: Floats, center: float
    ) -> float:
        column = self._matrix.to_device(direction[:, None])
        return self._compute_max(rules, transform, lambda y: y @ column - center)

    def compute_max_abs(self, rules: list[Record], origin: Floats) -> float:
        return self._compute_max(rules, {"origin": origin, "scale": 0.5}, lambda y: y)

    def draw_subsample(self, rules: list[Record], levels: Floats) -> Record:
        xp, matrix, weights = self._xp, self._matrix, self._sample_weights
        if rules:
            blocks = self._iterate_rows(rules, rules[-1]["scores"]["transform"])
            weights = weights * xp.concat([block.kept for block in blocks])
        cumulative = xp.cumulative_sum(weights)
        total = float(cumulative[-1])
        positions = matrix.to_device((levels * total).clip(0, np.nextafter(total, 0)))
        indices, counts = np.unique(
            matrix.to_host(xp.searchsorted(cumulative, positions, side="right")), return_counts=True
        )
        rows = matrix.to_device(indices)
        subsample = ArrayApiBackend(matrix.select_rows(rows), xp.take(self._sample_weights, rows))
        subsample._fill = self._fill
        return {
            "backend": subsample,
            "multiplicities": counts,
            "total_weight": total,
            "positive_row_count": int(xp.count_nonzero(weights)),
        }

    def get_sample_weights(self) -> Floats:
        weights: Floats = self._matrix.to_host(self._sample_weights)
        return weights

    def evaluate_rows(self, rules: list[Record], scores: Record) -> Record:
        parts = [
            (block.sample_weights, block.kept, values)
            for block, values in self._iterate_scores(rules, scores)
        ]
        columns = (self._matrix.to_host(self._xp.concat(part)) for part in zip(*parts, strict=True))
        return dict(zip(("sample_weights", "kept", "scores"), columns, strict=True))

    def compute_row_outputs(self, rules: list[Record], scorer: Record | None) -> Record:
        """As the dense backend's, but on the device."""
        xp = self._xp
        if scorer is None:
            transform = {"origin": np.zeros(self._matrix.column_count), "scale": 1}
            blocks = self._iterate_rows(rules, transform)
            kept = [_replace_empty_rows(block, block.kept, 1) for block in blocks]
            return {"row_weights": xp.concat(kept)}
        model, kept, scores = self._matrix.to_device(scorer), [], []
        for block, values in self._iterate_scores(rules, scorer["scores"]):
            part = kernels.compute_outlier_scores(model, values) + (block.kept < MIN_KEPT_FRACTION)
            kept.append(_replace_empty_rows(block, block.kept, 1))
            scores.append(_replace_empty_rows(block, xp.where(block.is_finite, part, math.inf), 0))
        return {"row_weights": xp.concat(kept), "row_scores": xp.concat(scores)}

    def describe_columns(self, request: Record) -> Record:
        matrix, request, parts = self._matrix, self._matrix.to_device(request), []
        rng = np.random.default_rng(0)
        has_cells, start = self._fill is None, 0
        for block in matrix.iterate_columns(_SORT_COPY_COUNT):
            columns = slice(start, start := start + block.shape[1])
            halves, is_present = self._fill_block(block, columns)
            fill = None if self._fill is None else self._fill[columns]
            if is_present is not None:
                has_cells |= matrix.to_host(self._xp.any(is_present, axis=1))
            coefficients = matrix.to_device(rng.uniform(1, 2, halves.shape[1]))
            part = kernels.describe_columns(request, halves, coefficients, is_present, fill)
            parts.append(matrix.to_host(part))
        self._on_pass()
        statistics = merge_column_statistics(parts)
        statistics["norms"][np.logical_not(has_cells)] = np.inf
        return statistics

    def sum_present_cells(self, values: Floats) -> Floats:
        xp, factors = self._xp, self._matrix.to_device(values)
        blocks = self._matrix.iterate_rows()
        parts = [xp.astype(~xp.isnan(halves), xp.float64) @ factors for _, halves in blocks]
        sums: Floats = self._matrix.to_host(xp.concat(parts))
        return sums

    def compute_gram(self, origin: int, scales: Floats) -> Floats:
        matrix = self._matrix
        total, factors = matrix.make_zeros(len(scales), len(scales)), matrix.to_device(scales)
        for z, _ in self._iterate_columns(origin):
            if (scales != 1).any():
                z *= factors[:, None]
            total += z @ z.T
        gram: Floats = matrix.to_host(total)
        gram[scales == 0] = gram[:, scales == 0] = 0
        return gram

    def compute_row_max_abs(self, origin: int) -> Floats:
        xp = self._xp
        maxima = xp.stack([xp.max(xp.abs(z), axis=1) for z, _ in self._iterate_columns(origin)])
        max_abs: Floats = self._matrix.to_host(xp.max(maxima, axis=0))
        return np.where(np.isnan(max_abs), np.inf, max_abs)

    def combine_rows(self, origin: int, coefficients: Floats) -> Floats:
        blocks = self.iterate_combinations(origin, coefficients)
        return np.concatenate([self._matrix.to_host(block) for block in blocks])

    def iterate_combinations(self, origin: int, coefficients: Floats) -> Iterator[Any]:
        """The rows of the result of `combine_rows`, in blocks on the device."""
        indices = np.flatnonzero(coefficients.any(axis=1))
        rows, factors, sums = map(
            self._matrix.to_device, (indices, coefficients[indices], coefficients.sum(0).round())
        )
        for z, origin_halves in self._iterate_columns(origin):
            yield 2 * (origin_halves[:, None] * sums + self._xp.take(z, rows, axis=0).T @ factors)

    def _iterate_rows(self, rules: list[Record], transform: Record) -> Iterator[_Block]:
        xp, matrix, cached_rules = self._xp, self._matrix, self._cached_rules
        is_prefix = list(map(id, cached_rules)) == list(map(id, rules[: len(cached_rules)]))
        initial_kept = self._cached_kept if is_prefix else self._ones
        pending = [matrix.to_device(rule) for rule in rules[len(cached_rules) * is_prefix :]]
        transform, parts = matrix.to_device(transform), []
        for rows, block in matrix.iterate_rows():
            halves, is_present = self._fill_block(block, slice(None))
            is_finite = xp.all(xp.isfinite(halves), axis=1)
            given = self._sample_weights[rows]
            if is_present is not None:
                has_cells = xp.any(is_present, axis=1)
                is_finite, given = is_finite & has_cells, given * has_cells
            w, kept = given * is_finite, initial_kept[rows] * is_finite
            for rule in pending:
                y = _apply_transform(rule["scores"]["transform"], halves, is_present)
                scores = kernels.evaluate_scores(rule["scores"], y, w * kept, is_present)
                kept = kernels.apply_action(rule["action"], scores, kept)
            if pending:
                parts.append(kept)
            y = _apply_transform(transform, halves, is_present)
            yield _Block(y, is_finite, given, w, kept, is_present)
        if pending:
            self._cached_rules, self._cached_kept = list(rules), xp.concat(parts)
        self._on_pass()

    def _fill_block(self, halves: Any, columns: slice) -> tuple[Any, Any]:
        """`halves` with its missing cells filled, and which cells are present."""
        if self._fill is None:
            return halves, None
        is_present = ~self._xp.isnan(halves)
        return self._xp.where(is_present, halves, self._fill[columns]), is_present

    def _iterate_scores(self, rules: list[Record], scores: Record) -> Iterator[tuple[_Block, Any]]:
        definition = self._matrix.to_device(scores)
        for block in self._iterate_rows(rules, scores["transform"]):
            weights = block.sample_weights * block.kept
            yield block, kernels.evaluate_scores(definition, block.y, weights, block.is_present)

    def _compute_max(
        self, rules: list[Record], transform: Record, compute_values: Callable[[Any], Any]
    ) -> float:
        xp = self._xp
        maxima = [
            xp.max(xp.where((w * kept)[:, None] > 0, xp.abs(compute_values(y)), 0))
            for y, _, _, w, kept, _ in self._iterate_rows(rules, transform)
        ]
        return float(xp.max(xp.stack(maxima)))

    def _iterate_columns(self, origin: int) -> Iterator[tuple[Any, Any]]:
        """Each block of x / 2 - x_origin / 2, and of x_origin / 2."""
        for z in self._matrix.iterate_columns():
            halves = self._xp.asarray(z[origin], copy=True) if origin >= 0 else 0
            z -= halves
            yield z, halves
        self._on_pass()


def _replace_empty_rows(block: _Block, values: Any, value: float) -> Any:
    if block.is_present is None:
        return values
    xp = array_namespace(values)
    return xp.where(xp.any(block.is_present, axis=1), values, value)


def _apply_transform(transform: Record, halves: Any, is_present: Any) -> Any:
    y = halves - transform["origin"] / 2
    y *= 2 * transform["scale"]
    if not kernels.has_field(transform, "whitening"):
        return y
    if is_present is not None and not array_namespace(y).all(is_present):
        raise ValueError(
            "metric='mahalanobis' does not take missing cells on a GPU; copy X to the host first"
        )
    return y @ transform["whitening"]
