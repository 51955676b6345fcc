"""The backend for Dask collections. Workers run the compiled dense backend on each block.

Workers keep no state, so a lost worker or a shuffle that reorders rows needs no recovery.
"""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._inputs.arrays import to_table
from .._types import Array, Floats, Record
from .dask_graph import Parts, compute_parts, map_parts, persist_parts, reduce_parts
from .dense import make_dense_backend
from .protocol import merge_column_statistics, split_levels

type _WeightFunction = Callable[[Any, Floats | None], Floats]


def call_block(
    fill: Floats | None, method: str, arguments: tuple[Any, ...], block: Any, weights: Any = None
) -> Any:
    """Calls a method of the dense backend on one block."""
    problem = to_table(block).to_problem(None if weights is None else np.ascontiguousarray(weights))
    return getattr(make_dense_backend(problem, fill), method)(*arguments)


class DaskBackend:
    """`row_blocks` hold whole rows. `get_column_blocks` is None for a data frame."""

    def __init__(
        self,
        row_blocks: Parts,
        weights: Parts | None,
        lengths: list[int],
        like: Record,
        get_column_blocks: Callable[[], Parts] | None,
        on_pass: Callable[[], object],
    ) -> None:
        self._row_blocks = row_blocks
        self._weights = weights
        self._lengths = lengths
        self._get_column_blocks = get_column_blocks
        self._on_pass = on_pass
        self.fill: Floats | None = None
        self._dtype = np.float32 if like["is_float32"] else np.float64
        self._info = like | {
            "row_count": sum(lengths),
            "is_weighted": weights is not None,
            "supports_gram": get_column_blocks is not None,
            "has_pass_latency": True,
        }

    def get_info(self) -> Record:
        return self._info | {"is_filled": self.fill is not None}

    def fill_missing(self, fill: Floats) -> "DaskBackend":
        filled = copy.copy(self)
        filled.fill = fill
        return filled

    def map_rows(self, method: str, *arguments: Any) -> Parts:
        """The lazy result of a method of the dense backend on each block of rows."""
        return map_parts(
            partial(call_block, self.fill, method, arguments), self._row_blocks, self._weights
        )

    def compute_moments(self, rules: list[Record], request: Record) -> Record:
        return self._reduce(_add_records, self.map_rows("compute_moments", rules, request))

    def compute_score_histograms(
        self, rules: list[Record], scores: Record, request: Record
    ) -> Record:
        parts = self.map_rows("compute_score_histograms", rules, scores, request)
        return self._reduce(_add_records, parts)

    def compute_max_score(
        self, rules: list[Record], transform: Record, direction: Floats, center: float
    ) -> float:
        parts = self.map_rows("compute_max_score", rules, transform, direction, center)
        return self._reduce(max, parts)

    def compute_max_abs(self, rules: list[Record], origin: Floats) -> float:
        return self._reduce(max, self.map_rows("compute_max_abs", rules, origin))

    def draw_subsample(self, rules: list[Record], levels: Floats) -> Record:
        compute_weights = partial(_compute_weights, self.fill, rules)
        totals = np.array([self._lengths] * 2, float).T
        if is_weighted := bool(rules) or self._weights is not None:
            tasks = map_parts(
                partial(_sum_weights, compute_weights), self._row_blocks, self._weights
            )
            totals = np.array(compute_parts(tasks))
        draws = {
            block: partial(
                _draw_rows, compute_weights if is_weighted else None, positions, self._dtype
            )
            for block, positions in split_levels(levels, totals[:, 0])
        }
        weights = None if self._weights is None else self._weights.select(list(draws))
        parts = map_parts(list(draws.values()), self._row_blocks.select(list(draws)), weights)
        rows, sample_weights, counts = map(np.concatenate, zip(*compute_parts(parts), strict=True))
        return {
            "backend": make_dense_backend(
                {"blocks": [rows], "sample_weight": sample_weights}, self.fill
            ),
            "multiplicities": counts,
            "total_weight": totals[:, 0].sum(),
            "positive_row_count": totals[:, 1].sum(),
        }

    def get_sample_weights(self) -> Floats:
        weights = self._ordered_blocks[1]
        if weights is None:
            return np.ones(sum(self._lengths))
        return np.concatenate(compute_parts(weights))

    def evaluate_rows(self, rules: list[Record], scores: Record) -> Record:
        evaluate = partial(call_block, self.fill, "evaluate_rows", (rules, scores))
        parts = compute_parts(map_parts(evaluate, *self._ordered_blocks))
        self._on_pass()
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def describe_columns(self, request: Record) -> Record:
        parts = compute_parts(self._map_columns("describe_columns", request))
        self._on_pass()
        return merge_column_statistics(parts)

    def sum_present_cells(self, values: Floats) -> Floats:
        sum_cells = partial(call_block, self.fill, "sum_present_cells", (values,))
        return np.concatenate(compute_parts(map_parts(sum_cells, self._ordered_blocks[0])))

    def compute_gram(self, origin: int, scales: Floats) -> Floats:
        return self._reduce(_add_records, self._map_columns("compute_gram", origin, scales))

    def compute_row_max_abs(self, origin: int) -> Floats:
        parts = self._map_columns("compute_row_max_abs", origin)
        max_abs: Floats = self._reduce(np.maximum, parts)
        return max_abs

    def combine_rows(self, origin: int, coefficients: Floats) -> Floats:
        parts = compute_parts(self._map_columns("combine_rows", origin, coefficients))
        self._on_pass()
        return np.concatenate(parts)

    @cached_property
    def _ordered_blocks(self) -> tuple[Parts, Parts | None]:
        """Rows and weights in one order for every call. A frame's shuffle would vary it."""
        if self._get_column_blocks is not None:
            return self._row_blocks, self._weights
        rows = map_parts(partial(_read_rows, None, self._dtype), self._row_blocks)
        if self._weights is None:
            return persist_parts(rows)[0], None
        rows, weights = persist_parts(rows, map_parts(np.asarray, self._weights))
        return rows, weights

    def _map_columns(self, method: str, *arguments: Any) -> Parts:
        # Only whole rows show which of them have no cell.
        if self._get_column_blocks is None or self.fill is not None:
            rows = map_parts(partial(_read_rows, None, self._dtype), self._ordered_blocks[0])
            blocks = reduce_parts(partial(np.append, axis=0), rows)
        else:
            blocks = self._get_column_blocks()
        return map_parts(partial(call_block, self.fill, method, arguments), blocks)

    def _reduce[T](self, combine: Callable[[T, T], T], parts: Parts) -> T:
        result: T = compute_parts(reduce_parts(combine, parts))[0]
        self._on_pass()
        return result


def _add_records[T](left: T, right: T) -> T:
    def add(name: str, first: Any, second: Any) -> Any:
        if isinstance(first, dict):
            return {key: add(key, first[key], second[key]) for key in first}
        return np.maximum(first, second) if name == "max_norms" else first + second

    with np.errstate(over="ignore", invalid="ignore"):  # the core detects that, and rescales
        total: T = add("", left, right)
    return total


def _compute_weights(
    fill: Floats | None, rules: list[Record], block: Any, weights: Floats | None
) -> Floats:
    kept: Floats = np.ones(len(block))
    if rules:
        scores = {"transform": rules[-1]["scores"]["transform"]}
        kept = call_block(fill, "evaluate_rows", (rules, scores), block, weights)["kept"]
    return kept if weights is None else kept * weights


def _sum_weights(
    compute_weights: _WeightFunction, block: Any, weights: Floats | None
) -> tuple[float, int]:
    current = compute_weights(block, weights)
    return current.sum(), int(np.count_nonzero(current))


def _read_rows(indices: Array | None, dtype: type, block: Any) -> Array:
    rows = to_table(block).iterate_rows(np.arange(len(block)) if indices is None else indices)
    return np.vstack(list(rows), dtype=dtype)


def _draw_rows(
    compute_weights: _WeightFunction | None,
    positions: Floats,
    dtype: type,
    block: Any,
    weights: Floats | None,
) -> tuple[Array, Floats, Array]:
    """The distinct rows at `positions`, their sample weights, and their multiplicities."""
    indices = positions.astype(np.intp).clip(0, len(block) - 1)
    if compute_weights is not None:
        cumulative = np.cumsum(compute_weights(block, weights))
        last = np.nextafter(cumulative[-1], 0)
        indices = np.searchsorted(cumulative, positions.clip(0, last), side="right")
    indices, counts = np.unique(indices, return_counts=True)
    sample_weights = np.ones(len(indices)) if weights is None else weights[indices]
    return _read_rows(indices, dtype, block), sample_weights, counts
