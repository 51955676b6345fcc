"""The reference's public calls: each validates its arguments and runs a method."""

from typing import Any

import numpy as np

from .. import _validation
from .._inputs.axes import Axis, solve_along_axes
from .._result import FilterResult
from .._types import Floats, Options
from . import mahalanobis
from ._missing_cells import fit_filled
from ._problem import Problem
from ._scores import compute_outlier_scores
from ._statistics import HUGE, TINY, compute_spectrum
from .algorithm1 import run_algorithm1
from .default_filter import select_weights


def robust_mean(
    X: Any,
    *,
    axis: Axis = 0,
    metric: str = "euclidean",
    eps: float | None = None,
    sigma: float | None = None,
    sample_weight: Any = None,
    nan_policy: str = "omit",
    seed: int = 0,
) -> Any:
    """As `filterl2.robust_mean`, on a float64 copy of ``X``. ``seed`` has no effect."""
    options = _validation.make_options(eps, sigma, nan_policy, seed, metric=metric)

    def solve(rows: Any, row_weights: Any) -> Any:
        problem = Problem(rows, row_weights, options)
        return problem.compute_mean(_run_default_method(problem, options)[-1])

    return solve_along_axes(solve, X, axis, sample_weight, is_mean_only=True)


def robust_filter(
    X: Any,
    *,
    axis: Axis = 0,
    metric: str = "euclidean",
    eps: float | None = None,
    sigma: float | None = None,
    sample_weight: Any = None,
    nan_policy: str = "omit",
    seed: int = 0,
) -> FilterResult:
    """As `filterl2.robust_filter`, on a float64 copy of ``X``. ``seed`` has no effect."""
    options = _validation.make_options(eps, sigma, nan_policy, seed, metric=metric)

    def solve(rows: Any, row_weights: Any) -> FilterResult:
        problem = Problem(rows, row_weights, options)
        iterates = _run_default_method(problem, options)
        if "metric" in options:
            scores = mahalanobis.compute_outlier_scores(problem, iterates[-1])
        else:
            scores = compute_outlier_scores(problem.rows, problem.weights * iterates[-1])
        return problem.build_result(iterates, scores)

    result: FilterResult = solve_along_axes(solve, X, axis, sample_weight, is_mean_only=False)
    return result


def _run_default_method(problem: Problem, options: Options) -> list[Floats]:
    if "metric" in options:
        return mahalanobis.select_whitened_weights(problem, options)
    return fit_filled(problem, lambda one: select_weights(one, options))


def filter_l2(
    X: Any,
    sigma: float,
    *,
    threshold: float = 20.0,
    eps: float = 9 / 19,
    sample_weight: Any = None,
    nan_policy: str = "omit",
) -> FilterResult:
    """As `filterl2.filter_l2`, on a float64 copy of ``X``."""
    options = _validation.make_algorithm1_options(eps, sigma, threshold, nan_policy, 0)

    def solve(rows: Any, row_weights: Any) -> FilterResult:
        problem = Problem(rows, row_weights, options)
        iterates = fit_filled(
            problem,
            lambda one: run_algorithm1(one, options["sigma"], options["threshold"], options["eps"]),
        )
        weights = problem.weights * iterates[-1]
        with np.errstate(all="ignore"):
            mean = compute_spectrum(problem.rows, weights).mean
            distances = np.hypot.reduce(problem.rows - mean, axis=1, initial=0)
            radius = np.hypot.reduce(distances * np.sqrt(weights / weights.sum())) + TINY
            return problem.build_result(
                iterates, np.log((distances / radius).clip(0, HUGE) ** 2 + 1e-12)
            )

    result: FilterResult = solve_along_axes(solve, X, 0, sample_weight, is_mean_only=False)
    return result
