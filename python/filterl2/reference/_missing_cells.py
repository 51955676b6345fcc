"""Chooses the values that missing cells read as while a method runs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._types import Floats
from ._problem import Problem
from ._statistics import clip_cells, compute_spectrum, weight_cells
from .default_filter import estimate_column_scales

#: Standard deviations by which fill values may misplace a row, and the most fits that correct them.
_MAX_FILL_ERROR, _MAX_FIT_COUNT = 2, 4


def fit_filled(problem: Problem, method: Callable[[Problem], list[Floats]]) -> list[Floats]:
    """Runs `method`, and again from new fill values if they misplace a row."""
    if problem.present.all():
        return method(problem)
    _fill_skewed_columns(problem)
    for _ in range(_MAX_FIT_COUNT - 1):
        iterates = method(problem)
        if not _update_fill(problem, iterates[-1]):
            return iterates
    return method(problem)


@np.errstate(all="ignore")
def _fill_skewed_columns(problem: Problem) -> None:
    """The medians keep ties, but those of many skewed columns are far from every row."""
    weights = weight_cells(problem.weights, problem.present)
    steps, _, divisors = estimate_column_scales(problem.rows, weights, 0)
    means, _ = clip_cells(problem.rows, weights, divisors)
    if np.hypot.reduce(means, initial=0) > steps.max():
        problem.rows = np.where(problem.present, problem.rows, means)


@np.errstate(all="ignore")
def _update_fill(problem: Problem, kept: Floats) -> bool:
    means = problem.compute_present_means(kept)
    rows = np.where(problem.present | np.isnan(means), problem.rows, means)
    errors: Any = np.hypot.reduce(rows - problem.rows, axis=1, initial=0)
    sigma = compute_spectrum(problem.rows, problem.weights * kept).deviations[0]
    if is_distant := bool(errors[problem.weights > 0].max() > _MAX_FILL_ERROR * sigma):
        problem.rows = rows
    return is_distant
