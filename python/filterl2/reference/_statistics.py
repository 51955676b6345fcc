"""Weighted statistics. Weights need not sum to 1, and a row of weight 0 has no effect."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from .._backends.protocol import CLIP_RADIUS
from .._types import Floats

#: Sums of weights that differ by less than this fraction are equal but for rounding.
WEIGHT_TOLERANCE = 1e-10
#: Guards against division by zero, and against squares that overflow.
TINY, HUGE = math.ulp(0), 1e100
MAD_TO_SIGMA = 1 / NormalDist().inv_cdf(0.75)


class Spectrum(NamedTuple):
    mean: Floats
    deviations: (
        Floats  #: descending standard deviations, which stay in range where variances do not
    )
    directions: Floats  #: the eigenvectors, as columns


def compute_quantile(values: Floats, weights: Floats, level: Any) -> Any:
    """The least value of each column with at least `level` of the weight at or below it.

    `weights` has an entry for each row, or for each cell.
    """
    is_used = weights.reshape(len(weights), -1).any(axis=1)
    values, weights = values[is_used], weights[is_used]
    order = np.argsort(values, axis=0)
    totals = np.cumsum(
        weights[order] if weights.ndim == 1 else np.take_along_axis(weights, order, 0), 0
    )
    index = np.minimum((totals < (level - WEIGHT_TOLERANCE) * totals[-1]).sum(0), len(values) - 1)
    return np.take_along_axis(values, np.take_along_axis(order, index[None], axis=0), axis=0)[0]


def weight_cells(weights: Floats, coverages: Any) -> Floats:
    """Each column's weights times its `coverages`, with a sum of 1. If all are 0, `weights`."""
    cell_weights = weights[:, None] * np.where(weights @ coverages > 0, coverages, 1)
    result: Floats = cell_weights / cell_weights.sum(axis=0)
    return result


def clip_cells(offsets: Floats, weights: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and root mean square, with its cells clipped at CLIP_RADIUS `scales`."""
    z = np.where(scales > 0, offsets / scales, 0).clip(-CLIP_RADIUS, CLIP_RADIUS)
    return scales * (weights * z).sum(axis=0), scales * np.sqrt((weights * z**2).sum(axis=0))


def compute_median(values: Floats, weights: Floats) -> Any:
    """The midpoint of the lower and upper medians, so that negating `values` negates it."""
    return (compute_quantile(values, weights, 0.5) - compute_quantile(-values, weights, 0.5)) / 2


def compute_min_deviation(offsets: Floats, weights: Floats, fraction: float) -> float:
    """The least standard deviation of any `fraction` of the weight, which sums to 1."""
    unit = compute_quantile(np.abs(offsets), weights, fraction) + TINY
    order = np.argsort(offsets)
    values = (offsets[order] / unit).clip(-100, 100)  # avoids cancellation, and lowers variances
    total, *sums = (np.r_[0, np.cumsum(weights[order] * values**power)] for power in range(3))
    starts = np.r_[total, total - fraction].clip(0, 1 - fraction)
    mean, mean_square = (
        (np.interp(starts + fraction, total, sum_) - np.interp(starts, total, sum_)) / fraction
        for sum_ in sums
    )
    return float(unit * math.sqrt(max((mean_square - mean**2).min(), 0)))


def compute_min_norm(rows: Floats, weights: Floats, fraction: float) -> float:
    """The least root mean square norm of any `fraction` of the weight, which sums to 1."""
    norms: Any = np.hypot.reduce(rows, axis=1, initial=0)
    order = np.argsort(norms)
    parts = np.diff(np.cumsum(weights[order]).clip(None, fraction - WEIGHT_TOLERANCE), prepend=0)
    return float(np.hypot.reduce(norms[order] * np.sqrt(parts / fraction)))


def compute_spectrum(rows: Floats, weights: Floats, rank: int | None = 1) -> Spectrum:
    """The mean and the top `rank` eigenpairs of the covariance."""
    rows, probabilities = rows[weights > 0], weights[weights > 0] / weights.sum()
    origin = rows[probabilities.argmax()]  # equal rows then have a variance of exactly 0
    offset = probabilities @ (rows - origin)
    scaled = (rows - origin - offset) * np.sqrt(probabilities)[:, None]
    unit = np.abs(scaled).max() or 1.0
    scaled /= unit
    is_wide = len(scaled) < scaled.shape[1]
    variances, vectors = np.linalg.eigh(scaled @ scaled.T if is_wide else scaled.T @ scaled)
    variances, vectors = variances[::-1][:rank], vectors[:, ::-1][:, :rank]
    if is_wide:
        vectors = np.linalg.qr(scaled.T @ vectors)[0]
    return Spectrum(origin + offset, unit * np.sqrt(variances.clip(0)), vectors)


def standardize(values: Floats, deviations: Floats) -> Floats:
    """`values` in units of the first of `deviations`, clipped so that squares stay finite."""
    result: Floats = (values / (deviations[0] + TINY)).clip(-HUGE, HUGE)
    return result
