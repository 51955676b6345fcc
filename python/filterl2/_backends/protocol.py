"""The `Backend` of cpp/include/filterl2/backend.hpp, which documents each method and record."""

from collections.abc import Iterator
from typing import Final, Protocol

import numpy as np

from .._types import Floats, Record

# The columns of a matrix of row scores.
NORM: Final = 0
SCALED_NORM: Final = 1
MEAN_DISTANCE: Final = 2
FIRST_PROJECTION: Final = 3

BIN_WIDTH: Final = 0.1
MAX_BIN: Final = 128
CLIP_RADIUS: Final = 4
#: A row that keeps less of its weight than this is an outlier.
MIN_KEPT_FRACTION: Final = 0.5


class Backend(Protocol):
    """Each method is a pure function of the data and its arguments. Arrays are on the host."""

    def get_info(self) -> Record: ...
    def fill_missing(self, fill: Floats, /) -> "Backend": ...
    def compute_moments(self, rules: list[Record], request: Record, /) -> Record: ...
    def compute_score_histograms(
        self, rules: list[Record], scores: Record, request: Record, /
    ) -> Record: ...
    def compute_max_score(
        self, rules: list[Record], transform: Record, direction: Floats, center: float, /
    ) -> float: ...
    def compute_max_abs(self, rules: list[Record], origin: Floats, /) -> float: ...
    def draw_subsample(self, rules: list[Record], levels: Floats, /) -> Record: ...
    def get_sample_weights(self) -> Floats: ...
    def evaluate_rows(self, rules: list[Record], scores: Record, /) -> Record: ...
    def describe_columns(self, request: Record, /) -> Record: ...
    def sum_present_cells(self, values: Floats, /) -> Floats: ...
    def compute_gram(self, origin: int, scales: Floats, /) -> Floats: ...
    def compute_row_max_abs(self, origin: int, /) -> Floats: ...
    def combine_rows(self, origin: int, coefficients: Floats, /) -> Floats: ...


def split_levels(levels: Floats, block_weights: Floats) -> Iterator[tuple[int, Floats]]:
    """Each block that `levels` fall in, and their positions in its own cumulative weight."""
    blocks = np.flatnonzero(block_weights)
    starts = np.r_[0, np.cumsum(block_weights[blocks])[:-1]]
    positions = levels * block_weights.sum()
    parts = np.split(positions, np.searchsorted(positions, starts[1:]))
    for block, part, start in zip(blocks.tolist(), parts, starts, strict=True):
        if len(part):
            yield block, part - start


def merge_column_statistics(parts: list[Record]) -> Record:
    """The ``ColumnStatistics`` of adjacent blocks of columns, as one."""
    vectors = parts[0].keys() - {"max_step", "max_tail_scale", "norms", "fingerprints"}
    # Each block has the same coefficients, so equal values in two blocks need different ones here.
    coefficients = np.random.default_rng(0).uniform(1, 2, len(parts))
    with np.errstate(all="ignore"):
        return {
            **{name: np.concatenate([part[name] for part in parts]) for name in vectors},
            **{name: max(part[name] for part in parts) for name in ("max_step", "max_tail_scale")},
            "norms": np.hypot.reduce([part["norms"] for part in parts]),
            "fingerprints": sum(
                coefficient * part["fingerprints"]
                for coefficient, part in zip(coefficients, parts, strict=True)
            ),
        }
