"""The default method in whitened coordinates, in plain NumPy. docs/algorithm.md states it."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from .._errors import warn_eps_too_low
from .._types import Floats, Options
from ._gaussian import Gaussian, ScaledRows, count_rows
from ._problem import Problem
from ._pursuit import find_narrow_cores
from ._statistics import TINY, WEIGHT_TOLERANCE, compute_quantile
from .default_filter import PARAMETERS, select_weights


@dataclass(frozen=True)
class MahalanobisParameters:
    rows_per_column: float = 2  # correlations shrink with fewer rows than this times d + 1
    pursuit_radius: float = 3  # of a core, in its scales
    pursuit_level: float = 1e-3  # roughly the chance that few Gaussian rows have a narrow core
    limit_evidence: float = 2  # log likelihood ratio of the distance limit, over log(n)
    spread_error: float = 2  # chance spread of the log distances, times sqrt(n)


MAHALANOBIS_PARAMETERS = MahalanobisParameters()
# Numerical resolution.
MAX_ROUND_COUNT, MAX_VARIANCE_CHANGE, MIN_MISSED_LEVERAGE = 8, 0.02, 0.4
MAX_START_VALUE, MIN_CORE_SCALE, MAX_OVERLAP = 1e3, 1e-3, 0.5


@np.errstate(all="ignore")
def select_whitened_weights(problem: Problem, options: Options) -> list[Floats]:
    """The method: returns `kept` at the start and, if that differs, at the end."""
    sample = ScaledRows(problem, options.get("eps"), MAHALANOBIS_PARAMETERS.rows_per_column)
    weights = sample.weights
    # This start depends on the axes. So it is used only for rows that are too distant to whiten,
    # and for a group that has a direction's variance and that the rounds miss without it.
    start = select_weights(problem.replace_rows(sample.rows, weights), {})[-1] >= 0.5
    start |= weights @ start < 0.5
    is_distant = ~start & (abs(sample.rows) > MAX_START_VALUE).any(axis=1)
    kept, distances, limit, leverages = run_rounds(problem, sample, ~is_distant, options)
    if leverages[(kept >= 0.5) & (distances <= limit) & ~start].sum() >= MIN_MISSED_LEVERAGE:
        kept, distances, limit, _ = run_rounds(problem, sample, start, options)

    budget, initial_limit, growth = min(2 * options.get("eps", 0.5), 0.5), limit, 1.1
    distant_fraction = 1 - weights @ (kept * (distances <= limit))
    while 1 - weights @ (kept * (distances <= limit)) > budget + WEIGHT_TOLERANCE:
        limit, growth = limit * growth, growth * growth
    if budget < 0.5 and limit > math.sqrt(PARAMETERS.certificate_factor) * initial_limit:
        warn_eps_too_low(options, distant_fraction, stacklevel=3)
    kept = (kept * (distances <= limit))[sample.indices]
    return [np.ones(len(kept)), kept][: 1 + (problem.weights @ (1 - kept) > 0)]


def run_rounds(
    problem: Problem, sample: ScaledRows, is_inlier: Any, options: Options
) -> tuple[Floats, Floats, float, Floats]:
    """Filters every row afresh in the coordinates of the inliers, until those are stable. Returns
    the filter's `kept`, the distances and their limit, and the rows' leverages."""
    weights, model = sample.weights, None
    for index in range(MAX_ROUND_COUNT):
        inlier_weights = weights * is_inlier / (weights @ is_inlier)
        row_count = count_rows(inlier_weights).sum()
        model = sample.fit_gaussian(inlier_weights, model, row_count, adds_steps=True)
        points, distances, squares, rank = compute_points(sample, model, weights, inlier_weights)
        profile = np.c_[distances, np.sign(distances)], np.array([PARAMETERS.core_radius, 0])
        kept = select_weights(problem.replace_rows(points, weights, profile), options)[-1]
        limit = estimate_distance_limit(
            distances,
            weights * kept,
            rank,
            row_count / (1 - model.shrinkage),
            int((weights > 0).sum()),
        )
        # Only the first round restores rows to the covariance, so the rounds cannot cycle.
        is_next = (kept >= 0.5) & (distances <= limit) & (is_inlier | (index == 0))
        change = (weights * squares)[is_next != is_inlier].sum()
        if change < MAX_VARIANCE_CHANGE or weights @ is_next < 0.5:
            break
        is_inlier = is_next
    return kept, distances, limit, weights * squares


def compute_points(
    sample: ScaledRows, model: Gaussian, weights: Floats, p: Floats
) -> tuple[Floats, Floats, Floats, float]:
    """The points to filter and their distances, then the squared norms and the effective rank under
    `model`, which is that of the weights `p`."""
    points, squared_norms = sample.whiten_rows(model.mean, model.compute_whitening())
    squares, rank = (points**2).sum(axis=1), float(p @ squared_norms)
    center, whitening = stretch_cores(model, points, p, count_rows(p).sum())
    # The tie cap of the default method needs a majority of equal rows at the origin.
    if weights @ (sample.rows == 0).all(axis=1) >= 0.5:
        center = np.zeros_like(center)
    points, squared_norms = sample.whiten_rows(center, whitening)
    # Each row moves to its distance from the other rows, which is what it would have as a new row.
    factors = ((1 - p) * (1 - p - (1 - model.shrinkage) * p * squares)).clip(1e-12) ** -0.5
    return points * factors[:, None], np.sqrt(squared_norms) * factors, squares, rank


def stretch_cores(
    model: Gaussian, points: Floats, weights: Floats, row_count: float
) -> tuple[Floats, Floats]:
    """The center and whitening of `model`, with each core that is narrower than chance stretched to
    unit scale."""
    p, size, whitening = MAHALANOBIS_PARAMETERS, points.shape[1], model.compute_whitening()
    if row_count <= 2 * size:
        return model.mean, whitening
    # Some half of any rows is narrow along a direction that was chosen for it.
    max_scale = 1 - math.sqrt(2 * size / row_count)
    max_scale *= p.pursuit_level ** (1 / (row_count / 2 - size))
    is_used, selected = weights > 0, list[int]()
    vectors, centers, scales = find_narrow_cores(
        points[is_used], weights[is_used], p.pursuit_radius
    )
    for index in np.argsort(scales, kind="stable"):
        overlap = np.linalg.norm(vectors[:, index] @ vectors[:, selected])
        if scales[index] < max_scale and overlap < MAX_OVERLAP:
            selected.append(index)
    vectors, gains = vectors[:, selected], 1 / scales[selected].clip(MIN_CORE_SCALE) - 1
    shift = vectors @ np.linalg.solve(vectors.T @ vectors, centers[selected])
    return model.mean + model.root @ shift, whitening + whitening @ vectors * gains @ vectors.T


def estimate_distance_limit(
    distances: Floats, weights: Floats, rank: float, row_count: float, count: int
) -> float:
    """The distance that none of `count` inliers is expected to exceed. The covariance has the
    effective `rank`, and rests on `row_count` rows."""
    p, level = MAHALANOBIS_PARAMETERS, 1 - PARAMETERS.default_eps
    # A new Gaussian row's squared distance is a multiple of an F variable. These are the shapes of
    # its beta distribution, less 1/3 as in Peizer and Pratt.
    a, b = (max(value, 1) / 2 - 1 / 3 for value in (rank, row_count - 1 - rank))
    logs = np.geomspace(1e-4, 200, 10_000)
    evidences = (a + b) * np.log((a * np.exp(logs) + b) / (a + b)) - a * logs
    targets = NormalDist().inv_cdf(level) ** 2 / 2, math.log(count) + p.limit_evidence
    log_upper, log_limit = np.interp(targets, evidences, logs / 2)
    gaussian_limit = math.sqrt(a / b * row_count) * math.exp(log_limit)
    # Log distances that spread more widely than Gaussian ones extend the limit in proportion.
    median, upper = (compute_quantile(distances, weights, q) + TINY for q in (0.5, level))
    spread = max(np.log(upper / median) / log_upper - p.spread_error / row_count**0.5, 1)
    limit = upper * np.exp(min(spread * (log_limit - log_upper), 100))
    return float(
        limit.clip(gaussian_limit, PARAMETERS.max_scale_growth * max(gaussian_limit, median))
    )


@np.errstate(all="ignore")
def compute_outlier_scores(problem: Problem, kept: Floats) -> Floats:
    """The logarithm of each row's squared distance from the kept rows, for each column."""
    sample = ScaledRows(problem, None, MAHALANOBIS_PARAMETERS.rows_per_column)
    weights = problem.weights * kept / (problem.weights @ kept)
    merged = np.bincount(sample.indices, weights).astype(np.float64)
    model = sample.fit_gaussian(merged, None, int((weights > 0).sum()), adds_steps=False)
    squares = sample.whiten_rows(model.mean, model.compute_whitening())[1][sample.indices]
    return np.log(squares / len(model.mean) + 1e-12)
