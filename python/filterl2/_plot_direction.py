"""The direction along which `plot.diagnose` draws the rows."""

import math
from typing import NamedTuple

import numpy as np

from ._filtered_data import FilteredData
from ._row_readers import MAX_COORDINATE, Offsets
from ._types import Array, Floats

#: Values of kept rows, and of removed ones, that the direction is estimated from.
_SAMPLE_VALUES = 1 << 21
_POWER_STEPS = 30
#: Data whose scale is above this, or below its inverse, is drawn in units of a power of ten.
_MAX_SCALE = 1e30


class Projection(NamedTuple):
    coordinates: Floats  #: of each row, in multiples of `unit`; NaN with inf or with no data
    unit: float
    contributions: Floats  #: each column's fraction of the sampled rows' squared coordinates


def project_rows(data: FilteredData) -> Projection:
    """Along the direction that separates the removed rows, or else along the widest one."""
    std = np.nan_to_num(data.statistics.std)
    scale = float(std.max()) or 1.0
    unit = 1.0 if 1 / _MAX_SCALE < scale < _MAX_SCALE else 10.0 ** math.floor(math.log10(scale))
    with np.errstate(all="ignore"):
        kept = _sample_offsets(data, ~data.outliers & (data.sample_weight > 0), unit)
        removed = _sample_offsets(data, data.outliers, unit)
        if removed.is_finite.any():
            units = np.where(std > 0, std / scale, 1.0).clip(1 / _MAX_SCALE)
            direction, contributions = _find_separating_direction(kept, removed, units)
        else:
            units = np.ones(len(std))
            direction, contributions = _compute_top_direction(kept, kept.is_finite * 1.0, units)
            direction *= np.sign(direction[contributions.argmax()])
        rows = np.arange(data.reader.row_count)
        coordinates = [
            np.where(offsets.is_finite, offsets.project(direction), np.nan)
            for offsets in data.reader.iterate_offsets(rows, data.statistics.mean, unit)
        ]
    clipped = np.concatenate(coordinates).clip(-MAX_COORDINATE, MAX_COORDINATE)
    return Projection(clipped, unit, contributions)


def _sample_offsets(data: FilteredData, is_selected: Array, unit: float) -> Offsets:
    rows, column_count = np.flatnonzero(is_selected), data.reader.column_count
    if not len(rows):
        return Offsets(np.empty((0, column_count)), np.zeros(column_count), np.empty(0, bool))
    sample_size = min(len(rows), max(8, _SAMPLE_VALUES // data.reader.get_mean_row_size()))
    sample = np.sort(np.random.default_rng(0).choice(rows, sample_size, replace=False))
    return data.reader.read_offsets(sample, data.statistics.mean, unit)


def _compute_top_direction(
    offsets: Offsets, row_scales: Floats, units: Floats
) -> tuple[Floats, Floats]:
    """The top singular vector of the scaled rows, by power iteration, and its squared entries.

    The vector is mapped back to the units of `offsets`, and normalized.
    """
    coefficients = np.random.default_rng(0).random(len(row_scales))
    for _ in range(_POWER_STEPS):
        vector = _normalize_vector(offsets.combine_rows(coefficients * row_scales) / units)
        coefficients = offsets.project(vector / units) * row_scales
    return _normalize_vector(vector / units), vector**2


def _find_separating_direction(
    kept: Offsets, removed: Offsets, column_units: Floats
) -> tuple[Floats, Floats]:
    candidates = []
    # Outliers may hide in a column of small units, so try each column at its own scale as well.
    for units in (np.ones(len(column_units)), column_units):
        # Rows of one length, so that the direction suits most of them and not the longest.
        bounds = removed.compute_row_bounds(units)
        row_scales = np.where(removed.is_finite & (bounds > 1 / MAX_COORDINATE), 1 / bounds, 0)
        direction, contributions = _compute_top_direction(removed, row_scales, units)
        coordinates = removed.project(direction)[removed.is_finite]
        max_kept = np.abs(kept.project(direction)[kept.is_finite]).max(initial=0)
        sign = math.copysign(1, np.median(coordinates))
        candidates.append(
            (np.mean(np.abs(coordinates) > max_kept), sign * direction, contributions)
        )
    return max(candidates, key=lambda candidate: candidate[0])[1:]  # the first, in a tie


def _normalize_vector(vector: Floats) -> Floats:
    vector = vector / (np.abs(vector).max() or 1)
    return np.asarray(vector / (np.linalg.norm(vector) or 1))
