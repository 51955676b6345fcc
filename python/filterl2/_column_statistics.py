"""Each column's moments over the kept rows, and how far the removal moved its mean."""

from typing import Any, NamedTuple

import numpy as np

from ._row_readers import RowReader
from ._types import Array, Floats


class ColumnStatistics(NamedTuple):
    """Each field is NaN for a column in which the kept rows have no data."""

    mean: Floats
    std: Floats
    shifts: Floats  #: the kept mean less the plain mean, in standard errors

    def compute_deviations(self, values: Floats, columns: Any) -> Floats:
        """`values` in standard deviations from the mean. NaN stays NaN, and inf stays inf."""
        deviations = _compute_z_scores(values, self.mean[columns], self.std[columns])
        return np.where(np.isinf(values), values, deviations)


def compute_column_statistics(
    reader: RowReader, sample_weight: Floats, kept_fractions: Floats
) -> ColumnStatistics:
    weights = sample_weight * kept_fractions
    with np.errstate(all="ignore"):
        mean, scale = _compute_mean(reader, weights)
        total, squared_total, squares = reader.sum_cells(
            (weights, lambda values, columns: 1.0),
            (weights**2, lambda values, columns: 1.0),
            (
                weights,
                lambda values, columns: _standardize(values, mean[columns], scale[columns]) ** 2,
            ),
        )
        std = scale * np.sqrt(squares / total)
        is_unchanged = np.array_equal(weights, sample_weight)
        plain_mean = mean if is_unchanged else _compute_mean(reader, sample_weight)[0]
        # total**2 / squared_total is Kish's effective sample size.
        shifts = _compute_z_scores(mean, plain_mean, std * (np.sqrt(squared_total) / total))
    return ColumnStatistics(mean, std, shifts)


def find_largest(values: Floats, count: int) -> Array:
    """The indices of at most `count` values, by decreasing magnitude, without zeros and NaN."""
    indices = np.flatnonzero(np.abs(values) > 0)
    return np.asarray(indices[np.argsort(-np.abs(values[indices]), kind="stable")[:count]])


def _compute_mean(reader: RowReader, weights: Floats) -> tuple[Floats, Floats]:
    """Each column's mean, and a scale at which its sums neither overflow nor underflow."""
    low, high = reader.compute_range(np.flatnonzero(weights))
    # An origin inside the range makes the mean of a constant column exact.
    origin = np.clip(0, low, high)
    scale = np.maximum(high - origin, origin - low)
    scale[scale == 0] = 1
    total, offsets = reader.sum_cells(
        (weights, lambda values, columns: 1.0),
        (weights, lambda values, columns: (values - origin[columns]) / scale[columns]),
    )
    mean = origin + scale * (offsets / total)
    return np.select([high == np.inf, low == -np.inf], [high, low], mean), scale


def _standardize(values: Floats, origin: Floats, scale: Floats) -> Floats:
    """``(values - origin) / scale``. The halves keep the difference from overflowing."""
    return (values / 2 - origin / 2) / scale * 2


def _compute_z_scores(values: Floats, origin: Floats, scale: Floats) -> Floats:
    """As `_standardize`, but 0 for equal values even where `scale` is 0."""
    with np.errstate(all="ignore"):
        return np.where(values == origin, 0.0, _standardize(values, origin, scale))
