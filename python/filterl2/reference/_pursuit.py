"""Finds directions in which most whitened rows vary far less than all of them do."""

from statistics import NormalDist

import numpy as np

from .._types import Floats
from ._gaussian import count_rows
from ._statistics import TINY, WEIGHT_TOLERANCE
from .default_filter import PARAMETERS

START_COUNT, POWER_STEP_COUNT, SEARCH_STEP_COUNT, REFINEMENT_STEP_COUNT = 16, 4, 6, 4


def find_narrow_cores(
    points: Floats, weights: Floats, core_radius: float
) -> tuple[Floats, Floats, Floats]:
    """Unit vectors, with the center and the scale of the core along each. `weights` sum to 1."""
    half, weighted = START_COUNT // 2, points.T * weights
    directions = starts = _select_starts(points, weights)
    # FastICA steps: an even contrast finds a cluster on one side, and an odd one on both.
    for _ in range(SEARCH_STEP_COUNT):
        u = points @ directions
        k = 1 / (1 + u * u / 4)
        values = np.c_[k[:, :half], (u * k * k)[:, half:]]
        slopes = np.c_[(-u * k * k / 2)[:, :half], (k * k * (1 - u * u * k))[:, half:]]
        directions = _normalize(weighted @ values - directions * (weights @ slopes))
    directions[:, 1] = starts[:, 0]  # those steps are unstable beside a large, tight cluster
    # Regressing on the rows outside the core gives the direction that best separates them.
    for _ in range(REFINEMENT_STEP_COUNT):
        centers, scales = _find_cores(u := points @ directions, weights)
        ratios = ((u - centers) / (core_radius * scales + TINY)).clip(-1, 1)
        directions = _normalize(weighted @ ((u - centers) * (1 - (1 - ratios**2) ** 2)))
    centers, scales = _find_cores(u := points @ directions, weights)
    # What the rows lack of a unit variance is noise that the covariance adds to each of them.
    return directions, centers, np.sqrt(scales**2 + (1 - weights @ u**2).clip(0))


def _select_starts(points: Floats, weights: Floats) -> Floats:
    """The skewness vector, rows of every length, and those rows turned towards extreme kurtosis."""
    half, norms = START_COUNT // 2, np.linalg.norm(points, axis=1)
    kurtotic = rows = points[np.argsort(norms)[np.arange(half) * (len(norms) - 1) // (half - 1)]].T
    weighted = points.T * weights * (norms - weights @ norms)
    for _ in range(POWER_STEP_COUNT):
        kurtotic = _normalize(weighted @ (points @ kurtotic))
    return _normalize(np.c_[weighted.sum(axis=1), rows[:, 1:], kurtotic])


def _find_cores(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The midpoint and normalized length of each column's shortest interval with most weight."""
    cores, fraction = [], 1 - PARAMETERS.breakdown
    weights = count_rows(weights) / count_rows(weights).sum()
    for column in values.T:
        order = np.argsort(column)
        ordered, totals = column[order], np.cumsum(weights[order])
        ends = np.searchsorted(totals, totals - weights[order] + fraction - WEIGHT_TOLERANCE)
        ends = ends[ends < len(column)]
        start = (ordered[ends] - ordered[: len(ends)]).argmin()
        cores.append((ordered[start], ordered[ends[start]]))
    low, high = np.transpose(cores)
    return (low + high) / 2, (high - low) / 2 / NormalDist().inv_cdf((1 + fraction) / 2)


def _normalize(vectors: Floats) -> Floats:
    result: Floats = vectors / (np.linalg.norm(vectors, axis=0) + TINY)
    return result
