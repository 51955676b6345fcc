"""Layers that are not in the units of the parameters. Lists have no names, so values decide."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from .._inputs.table import widen_bfloat16
from .._types import Array, Floats
from .layers import Layer, cast_like, stack_columns, to_host
from .votes import find_most_common

#: A layer is a buffer if its values vary this many times as much as is typical in the model.
#: Weight matrices differ widely among themselves, and running statistics are vectors.
_MAX_VECTOR_RATIO, _MAX_MATRIX_RATIO = 3, 30
#: Parameters are at least this fraction of the values that vary, and one statistic is less.
_MINOR_FRACTION = 0.1
_MAX_STATISTIC_SIZE = 1 << 16
_SAMPLED_COLUMN_COUNT = 64

#: The flat indices and the values of a layer's infinities.
type Infinities = tuple[Array, Array]


def _is_vector(layer: Layer) -> bool:
    return math.prod(layer[0].shape) == int(max(layer[0].shape, default=1))


def is_minor_vector(layer: Layer, model_width: int) -> bool:
    return _is_vector(layer) and math.prod(layer[0].shape) < _MINOR_FRACTION * model_width


def compute_buffer_scales(
    layers: dict[Hashable, Layer], points: dict[Hashable, Array], widths: dict[Hashable, int]
) -> dict[Hashable, float]:
    """A factor under 1 for each buffer, with which it neither hides outliers nor causes them.

    It is the square of what would bring the buffer down to the limit. So a layer near the limit
    counts in full, and one far beyond it counts only where a client's values are extreme.
    """
    if len(layers) == 1:
        return {}
    spreads = {key: _compute_spread(points[key]) / math.sqrt(widths[key]) for key in layers}
    keys = sorted((key for key in layers if 0 < spreads[key] < math.inf), key=spreads.__getitem__)
    if not keys:
        return {}
    totals = np.cumsum([widths[key] for key in keys])
    typical = spreads[keys[np.searchsorted(totals, _MINOR_FRACTION * totals[-1])]]
    limits = {k: _MAX_VECTOR_RATIO if _is_vector(layers[k]) else _MAX_MATRIX_RATIO for k in keys}
    ratios = {key: typical / spreads[key] * limits[key] for key in keys}
    return {key: ratio**2 for key, ratio in ratios.items() if ratio < 1}


@np.errstate(all="ignore")
def _compute_spread(points: Array) -> float:
    """The median distance from the medians, or NaN if that is 0. NaN sorts last."""
    middle = len(points) // 2
    offsets = np.abs(points - np.sort(points.T)[:, middle])
    unit = float(np.sort(offsets.max(axis=1))[middle])
    return unit * math.sqrt(np.sort(np.square(offsets / unit).sum(axis=1))[middle])


def keep_positive(mean: Any, layer: Layer, weights: Floats, votes: Floats) -> Any:
    """If most clients' vectors have no negative entry, negative ones can at most halve the mean.

    Attackers can stay within the norm of a running variance and still make one entry negative.
    """
    size = math.prod(layer[0].shape)
    if not (_is_vector(layer) and 1 < size <= _MAX_STATISTIC_SIZE):
        return mean
    for step in sorted({size // _SAMPLED_COLUMN_COUNT + 1, 1}, reverse=True):  # a sample first
        values = stack_columns(layer, step)
        if 2 * (votes @ (values >= 0).all(axis=1)) <= votes.sum():
            return mean
    if not (values < 0).any():
        return mean
    is_used = weights > 0
    return np.maximum(to_host(mean), weights[is_used] @ values[is_used].clip(0) / 2)


def find_shared_infinities(layer: Layer, votes: Floats) -> Infinities | None:
    """The infinities that most clients have alike, as in an attention mask."""

    def find_infinities(array: Any) -> tuple[bytes, bytes]:
        values = widen_bfloat16(to_host(array)).ravel()
        is_infinite = np.isinf(values)
        return np.packbits(is_infinite).tobytes(), (values[is_infinite] > 0).tobytes()

    (mask, signs), fraction = find_most_common(map(find_infinities, layer), votes)
    if not signs or fraction <= 0.5:
        return None
    indices = np.flatnonzero(np.unpackbits(np.frombuffer(mask, np.uint8)))
    return indices, np.where(np.frombuffer(signs, bool), np.inf, -np.inf)


def clear_infinities(array: Any, infinities: Infinities) -> Any:
    """A copy with zeros for `infinities`, and NaN where `array` lacks one."""
    indices, expected = infinities
    values = widen_bfloat16(to_host(array)).flatten()
    values[indices] = np.where(values[indices] == expected, 0, np.nan)
    return cast_like(values, array)


def restore_infinities(mean: Any, infinities: Infinities) -> Array:
    values = to_host(mean)
    values[infinities[0]] = infinities[1]
    return values
