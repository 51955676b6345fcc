"""The default method in plain NumPy. docs/algorithm.md states it; docs/proofs.md proves it.

`weights` are sample weights that sum to 1, and `kept` is the fraction of each row that remains.
`rows` have their missing cells filled, and `present` is false there.
"""

import math
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from .._errors import warn_eps_too_low
from .._types import Floats, Options
from ._problem import Problem
from ._statistics import (
    HUGE,
    MAD_TO_SIGMA,
    TINY,
    WEIGHT_TOLERANCE,
    clip_cells,
    compute_median,
    compute_min_deviation,
    compute_min_norm,
    compute_quantile,
    compute_spectrum,
    standardize,
    weight_cells,
)
from .algorithm1 import downweight_rows, run_algorithm1


@dataclass(frozen=True)
class Parameters:
    """Every statistical parameter. Distances are in robust standard deviations of a score."""

    default_eps: float = 0.1  # outlier fraction that is guaranteed against without eps
    breakdown: float = 0.45  # largest fraction that the tail test removes
    tail_index: float = 2.3  # inliers beyond t are at most c * (t + tail_offset)**-tail_index
    tail_offset: float = 1.9  # distance over which that tail is still nearly flat
    core_radius: float = 1.3  # distance within which no row is tested
    min_evidence: float = 2.4  # log likelihood ratio above which a tail loses weight
    full_evidence: float = 0.52  # further log likelihood ratio per row at which it loses all
    min_scale_ratio: float = 0.6  # least scale of a direction, relative to the largest
    max_scale_growth: float = 10.0  # most that ties or skew raise a scale above the step
    scaled_norm_floor: float = 4.0  # least scale of the column-scaled norm, in its medians
    path_budget: float = 1.1  # the filter path removes up to this multiple of the remaining eps
    removal_penalty: float = 1.5  # the path minimizes variance / kept_fraction**removal_penalty
    spectral_exponent: float = 4.0  # an eigenvector counts exp(this * variance / top variance)
    certificate_factor: float = 6.0  # certified variance, relative to what the fallback can reach
    score_ridge: float = 0.1  # added to each variance in `scores`, relative to their mean


PARAMETERS = Parameters()
# Numerical resolution.
RANK, BIN_WIDTH, MAX_BIN, PATH_STEP_COUNT = 8, 0.1, 128, 8


@np.errstate(all="ignore")
def select_weights(problem: Problem, options: Options) -> list[Floats]:
    """The method: returns `kept` at the start and after each round."""
    rows, weights, breakdown = problem.rows, problem.weights, PARAMETERS.breakdown
    eps, sigma = options.get("eps"), options.get("sigma")
    assumed_eps = PARAMETERS.default_eps if eps is None else eps
    budget = 0.5 if eps is None else min(2 * eps, 0.5)
    is_tied = ~rows.any(axis=1)
    tied_weight, untied_weight = weights @ is_tied, weights @ ~is_tied
    if eps is None and 0 < untied_weight < breakdown:  # rows at the median say nothing of scale
        weights = weights / np.where(is_tied, tied_weight, untied_weight)
        weights *= np.where(is_tied, 1 - breakdown, breakdown)

    *_, unrestricted = iterates = remove_tails(problem, weights, assumed_eps, breakdown)
    if is_over_budget := weights @ (1 - unrestricted) > budget + WEIGHT_TOLERANCE:
        iterates = remove_tails(problem, weights, assumed_eps, assumed_eps)
    if eps is not None:
        removed = weights @ (1 - iterates[-1])
        path_budget = min(PARAMETERS.path_budget * (eps - removed), budget - removed)
        iterates.append(follow_filter_path(problem, weights, iterates[-1], path_budget))

    if sigma is None:
        iterates.append(certify_variance(problem, weights, iterates[-1], assumed_eps, budget))
    else:
        max_eps = breakdown if eps is None else eps
        threshold = 2 * (1 - max_eps) / (1 - 2 * max_eps)
        deviation = compute_spectrum(rows, problem.weights * iterates[-1]).deviations[0]
        if deviation * problem.unit > sigma * math.sqrt(threshold):
            iterates = run_algorithm1(problem, sigma, threshold, max_eps)

    if is_over_budget:
        reached = compute_spectrum(rows, weights * iterates[-1]).deviations[0]
        reachable = compute_spectrum(rows, weights * unrestricted).deviations[0]
        if reached > math.sqrt(PARAMETERS.certificate_factor) * reachable:
            warn_eps_too_low(options, weights @ (1 - unrestricted), stacklevel=3)
    return [k for i, k in enumerate(iterates) if i == 0 or (k != iterates[i - 1]).any()]


def remove_tails(problem: Problem, weights: Floats, eps: float, budget: float) -> list[Floats]:
    """Removes tails that are denser than an inlier tail can be, until none or a partial one."""
    # Neither copies of every row nor a large sample weight add evidence.
    rows, present, row_count = problem.rows, problem.present, np.count_nonzero(weights)
    copy_count = row_count / len({row.tobytes() for row in rows[weights > 0] + 0.0})
    counts = np.minimum(weights * row_count, 1) / copy_count
    iterates, tail_weight, profile = [kept := np.ones(len(rows))], 1.0, (rows, rows)
    while True:
        current, removed = weights * kept, weights @ (1 - kept)
        state = present, current / current.sum(), max(eps - removed, 0)
        totals = current, counts * kept, budget - removed
        spectral = project_leave_one_out(rows, state[1], copy_count)
        # Quantiles tolerate a change of default_eps, so the last profile may end the test.
        is_similar = tail_weight <= PARAMETERS.default_eps + WEIGHT_TOLERANCE
        if is_similar and not find_tail(compute_positions(*state, *profile, *spectral), *totals)[0]:
            return iterates
        column_eps = max(state[2], copy_count / sum(current > 0))
        profile = problem.profile or describe_columns(rows, *state[:2], column_eps)
        # A tail of the plain norm needs no projections if it is distant against the other rows.
        test = partial(compute_positions, *state, *profile, rows[:, :0], rows[:0].T)
        min_scale = compute_median(profile[0][:, 0], current) * math.sqrt(copy_count / row_count)
        strength, is_in_tail, is_separated = find_tail(test(min_scale)[:, :1], *totals)
        if is_separated:
            max_scale = compute_spectrum(rows, current * ~is_in_tail).deviations[0]
            _, is_confirmed, is_separated = find_tail(test(max_scale)[:, :1], *totals)
        if not is_separated or current @ (is_confirmed != is_in_tail) > WEIGHT_TOLERANCE:
            positions = compute_positions(*state, *profile, *spectral)
            strength, is_in_tail, _ = find_tail(positions, *totals)
        iterates.append(kept := kept * (1 - strength * is_in_tail))
        tail_weight = current @ is_in_tail
        if strength < 1:
            return iterates


def estimate_scales(values: Floats, weights: Floats, eps: float) -> tuple[Floats, Floats]:
    """Each centered column's step and scale: its normalized MAD, unless many values tie at that."""
    deviations, p = np.abs(values), PARAMETERS
    is_tied = np.isclose(deviations, compute_quantile(deviations, weights, 0.5), 1e-6, 0)
    tied = (weights.T * is_tied.T).sum(axis=1)
    steps, scales = (
        MAD_TO_SIGMA * compute_quantile(deviations, weights, level.clip(0.5, 1 - eps))
        for level in (tied + (1 - tied) * p.default_eps, (1 + tied) / 2)
    )
    return steps, np.minimum(scales, p.max_scale_growth * steps)


def estimate_column_scales(offsets: Floats, weights: Floats, eps: float) -> tuple[Any, Any, Any]:
    """Each centered column's step, tail scale, and divisor in the scaled norm."""
    p, deviations, level = PARAMETERS, np.abs(offsets), 1 - PARAMETERS.default_eps / 2
    steps, scales = estimate_scales(offsets, weights, 0)
    # A column whose short side ends near one MAD is skewed, and has a long tail on the other side.
    mad = compute_quantile(deviations, weights, 0.5)
    short_side = np.minimum(*(compute_quantile(x, weights, level) for x in (offsets, -offsets)))
    predicted = np.fmin(mad / (short_side / mad - 1).clip(0), p.max_scale_growth * steps)
    observed = compute_quantile(deviations, weights, 1 - eps) / NormalDist().inv_cdf(level)
    # Outliers at the median can shrink the MAD, but this quantile far less.
    scales = np.maximum(scales, compute_quantile(deviations, weights, min(0.5 + eps, 1 - eps)))
    return steps, (tails := np.minimum(observed, predicted)), np.maximum(scales, tails)


def describe_columns(rows: Floats, present: Any, weights: Floats, eps: float) -> tuple[Any, Any]:
    """Each row's plain and column-scaled norm, and each column's step and tail scale."""
    rows = rows - compute_median(rows, weights := weight_cells(weights, present))
    steps, tails, divisors = estimate_column_scales(rows, weights, eps)
    # A missing cell counts as an average one.
    rows = np.where(present, rows, np.maximum(abs(rows), clip_cells(rows, weights, divisors)[1]))
    scaled = np.where(divisors > 0, rows / divisors, 0).clip(-HUGE, HUGE)
    return np.hypot.reduce([rows, scaled], axis=2, initial=0).T, np.array([steps, tails])


def compute_positions(
    present: Any,
    weights: Floats,
    eps: float,
    norms: Floats,
    floors: Floats,
    projections: Floats,
    vectors: Floats,
    max_scale: float = 0,
) -> Floats:
    """Log distances beyond the core in two norms, and along each of `vectors` in both signs."""
    p, scores, max_tail = PARAMETERS, np.c_[norms, projections], floors[1].max()
    medians = compute_median(scores, weights)
    _, scales = estimate_scales(scores - medians, weights, eps)
    # Rows that lack a direction's cells sit at its center, and say nothing about its scale.
    if (is_partial := weights @ (coverages := present @ vectors**2) < 1 - p.default_eps).any():
        covered = weight_cells(weights, coverages)
        floor = estimate_scales(projections - compute_median(projections, covered), covered, eps)[1]
        scales[2:] = np.maximum(scales[2:], is_partial * floor)
    # Floors: a distance that is small against other directions or a column's step is no gap.
    steps, tails = (np.linalg.norm(vectors.T * f, np.inf if f.ndim else 2, axis=1) for f in floors)
    own_scale = medians[0] * math.sqrt(weights.max() / 2) * bool(len(steps))  # of one row alone
    max_scale = scales[2:].max(initial=max(max_scale, own_scale))
    second = compute_spectrum(projections, weights, 2).deviations[1] if len(steps) > 1 else 0
    norm_floor = np.hypot(medians[0], p.core_radius * max(max_scale, max_tail)) - medians[0]
    steps = steps.clip(max(p.min_scale_ratio * max_scale, p.core_radius * second))
    scales = np.maximum(scales, np.r_[norm_floor, p.scaled_norm_floor * max(medians[1], 1), steps])
    offsets = p.tail_offset * np.maximum(scales := scales + TINY, np.r_[max_tail, 0, tails])
    distances = np.array([scores - medians, medians - scores]).clip(0)
    upper, lower = np.log((distances + offsets) / (p.core_radius * scales + offsets))
    return np.hstack([upper, lower[:, 2:]])


def project_leave_one_out(
    rows: Floats, weights: Floats, copy_count: float
) -> tuple[Floats, Floats]:
    """Projections on the top eigenvectors, less each row's own contribution to them."""
    mean, deviations, directions = compute_spectrum(rows, weights, RANK)
    centered = standardize(rows - mean, deviations)
    squares = (centered @ directions) ** 2
    residuals = (centered**2).sum(axis=1, keepdims=True) - squares.cumsum(axis=1) + squares
    leverages = residuals / (standardize(deviations, deviations) ** 2 + 1e-12)
    projections = rows @ directions
    projections -= compute_median(projections, weights)
    return projections * (1 - copy_count * weights[:, None] * leverages).clip(0, 1), directions


def find_tail(
    positions: Floats, weights: Floats, counts: Floats, budget: float
) -> tuple[float, Any, bool]:
    """The fraction to remove of the tail that most exceeds the inlier bound, its rows, and whether
    that is 1 with the edge in a wide gap. Under the bound, adjacent windows have `odds`."""
    p, bins = PARAMETERS, (positions / BIN_WIDTH + 1).clip(0, MAX_BIN).astype(int).T
    size = max(bins.max(), 2) + 1
    # [score, j] is the total beyond edge j. Edge 0 is the core radius.
    tail_weights, tail_counts = (
        np.array([np.bincount(row, values, size + 2)[:0:-1].cumsum()[::-1] for row in bins])
        for values in (weights, counts)
    )
    start, split = np.triu_indices(size, 2)
    inner = tail_counts[:, start] - tail_counts[:, split]
    outer = tail_counts[:, split] - tail_counts[:, np.minimum(2 * split - start, size)]
    first_edge = (tail_weights > budget + WEIGHT_TOLERANCE).sum(axis=1, keepdims=True)
    is_candidate = (outer > 0) & (split >= first_edge)
    outer, odds = outer.clip(1), np.exp(-p.tail_index * BIN_WIDTH * (split - start))
    expected_inner = (inner + outer) / (1 + odds)
    evidence = outer * np.log(outer / (odds * expected_inner)) - p.min_evidence
    evidence += inner * np.log(np.where(inner > 0, inner / expected_inner, 1))
    strengths = (evidence / (p.full_evidence * outer)).clip(0, 1)
    strengths *= is_candidate & (outer > odds * inner)
    priorities = np.where(strengths == 1, 1 + evidence, strengths)
    score, pair = np.unravel_index(priorities.argmax(), priorities.shape)
    edge = max((start[pair] + split[pair]) // 2, first_edge[score, 0])
    strength = float(strengths[score, pair])
    is_separated = edge >= 3 and tail_counts[score, edge - 1] == tail_counts[score, edge + 1]
    return strength, bins[score] > edge, strength == 1 and bool(is_separated)


def follow_filter_path(problem: Problem, weights: Floats, kept: Floats, budget: float) -> Floats:
    """Downweights in the top subspace until `budget` is spent, and selects the best iterate."""
    mean, deviations, directions = compute_spectrum(problem.rows, weights * kept, RANK)
    projected = standardize((problem.rows - mean) @ directions, deviations)
    coverage = weights @ problem.present @ directions[:, 0] ** 2 / weights.sum()
    budget *= min(coverage / (1 - PARAMETERS.default_eps), 1)
    min_weight, candidates = weights @ kept - budget, []
    for _ in range(2 * PATH_STEP_COUNT):
        _, deviations, directions = compute_spectrum(projected, weights * kept, RANK)
        objective = deviations[0] ** 2 / (weights @ kept) ** PARAMETERS.removal_penalty
        candidates.append((objective, kept))
        step = min(budget / PATH_STEP_COUNT, weights @ kept - min_weight)
        if step <= WEIGHT_TOLERANCE or objective == 0:
            break
        offsets = projected @ directions - compute_median(projected @ directions, weights * kept)
        scores = compute_spectral_scores(offsets, deviations)
        kept = kept * (1 - step * scores / (weights * kept @ scores)).clip(0)
    return min(candidates, key=lambda candidate: candidate[0])[1]


def compute_spectral_scores(projections: Floats, deviations: Floats) -> Floats:
    """Quantum entropy scores: squared projections, weighted towards the top eigenvectors."""
    ratios = standardize(deviations, deviations) ** 2
    scores: Floats = projections**2 @ np.exp(PARAMETERS.spectral_exponent * ratios)
    return scores


def certify_variance(
    problem: Problem, weights: Floats, kept: Floats, eps: float, budget: float
) -> Floats:
    """Returns `kept` if its variance is provably at most K sigma**2, and else weights that are."""
    loss_ratio = (1 - 2 * eps) / max(2 * eps, 1 - 2 * eps)
    reachable = (1 + 1 / loss_ratio) * (1 - eps) * (3 - 4 * eps) / (1 - 2 * eps)
    factor = math.sqrt(PARAMETERS.certificate_factor * reachable / (1 - min(2 * eps, 0.5)))
    trace_bound = compute_min_norm(problem.rows, weights, 1 - eps) * math.sqrt(
        (1 - 2 * eps) / (3 - 4 * eps)
    )
    best_deviation, best, min_sigma = math.inf, kept, trace_bound / np.count_nonzero(weights) ** 0.5
    min_sigma *= problem.present.all()
    for iterate in (kept, np.ones(len(kept))):  # only the steps from full weights are proven
        while weights @ (1 - iterate) <= budget + WEIGHT_TOLERANCE:
            _, (deviation,), directions = compute_spectrum(problem.rows, weights * iterate)
            if deviation < best_deviation:
                best_deviation, best = deviation, iterate
            covered = weight_cells(weights, problem.present @ directions**2)[:, 0]
            offsets = problem.rows @ directions[:, 0]
            offsets -= compute_median(offsets, covered)
            if best_deviation <= factor * max(
                compute_min_deviation(offsets, covered, 1 - eps), min_sigma
            ):
                return best
            iterate = downweight_rows(weights, iterate, offsets)
    return best
