"""The covariance that whitens rows. Here a missing cell is NaN."""

from typing import Any, NamedTuple

import numpy as np

from .._types import Floats
from ._problem import Problem
from ._statistics import HUGE, compute_quantile, weight_cells
from .default_filter import PARAMETERS, estimate_column_scales

MIN_VARIANCE_RATIO, MAX_EM_STEP_COUNT, EM_TOLERANCE = 1e-14, 50, 0.01


class Gaussian(NamedTuple):
    mean: Floats
    root: Floats  #: the Cholesky factor of the covariance
    shrinkage: float  #: the fraction of each correlation that was removed

    def compute_whitening(self) -> Floats:
        return np.linalg.inv(self.root).T


def count_rows(weights: Floats) -> Floats:
    """How much each row counts as evidence: a heavy row is still one observation."""
    counts: Floats = (weights / weights.sum() * np.count_nonzero(weights)).clip(0, 1)
    return counts


class ScaledRows:
    """The distinct rows of a problem, over the column scales. Its row i is row ``indices[i]``."""

    def __init__(self, problem: Problem, eps: float | None, rows_per_column: float) -> None:
        rows = np.where(problem.present, problem.rows, np.inf)
        rows, self.indices = np.unique(rows + 0.0, return_inverse=True, axis=0)
        self.weights: Floats = np.bincount(self.indices, problem.weights).astype(np.float64)
        self._full_rank_count = rows_per_column * (rows.shape[1] + 1)
        weights = weight_cells(self.weights, present := np.isfinite(rows))
        column_eps = PARAMETERS.default_eps if eps is None else eps
        column_eps = max(column_eps, 1 / np.count_nonzero(self.weights))
        steps, _, divisors = estimate_column_scales(np.where(present, rows, 0), weights, column_eps)
        units = np.minimum(divisors, PARAMETERS.max_scale_growth * steps)
        units = np.where(units > 0, units, np.where(problem.median == 0, 1, abs(problem.median)))
        self.rows = np.where(present, (rows / units).clip(-HUGE, HUGE), np.nan)
        # The rounding of a stored value, and that of whitening it in the compute dtype.
        self._noise = (problem.epsilon * (2 * abs(problem.median / units).clip(0, HUGE) + 16)) ** 2
        eps = max(eps or 0, 1 / np.count_nonzero(problem.weights))
        self._steps = np.array([_estimate_step(x, self.weights, eps) for x in self.rows.T])

    def fit_gaussian(
        self, weights: Floats, start: Gaussian | None, row_count: float, adds_steps: bool
    ) -> Gaussian:
        """With gaps, it takes EM steps from `start`. `weights` sum to 1."""
        size = self.rows.shape[1]
        model = start or Gaussian(np.zeros(size), np.eye(size), 0)
        shrinkage = max(1 - row_count / self._full_rank_count, 0)
        for _ in range(MAX_EM_STEP_COUNT):
            offsets, covariance = self._complete_rows(
                model.mean, model.compute_whitening(), weights
            )
            offsets -= (offset := weights @ offsets)
            covariance += (offsets.T * weights) @ offsets
            variances = covariance.diagonal() + self._noise + adds_steps * self._steps**2
            root = _factor(covariance * (1 - shrinkage), variances)
            growth = np.log(root.diagonal() / model.root.diagonal()).sum()
            model = Gaussian(model.mean + offset, root, shrinkage)
            if abs(growth) < EM_TOLERANCE or not np.isnan(self.rows).any():
                break
        return model

    def whiten_rows(self, center: Floats, whitening: Floats) -> tuple[Floats, Floats]:
        """The points, and their squared norms plus 1 for each missing cell."""
        points = self._complete_rows(center, whitening, np.zeros(len(self.rows)))[0] @ whitening
        return points, (points**2).sum(axis=1) + np.isnan(self.rows).sum(axis=1)

    def _complete_rows(self, center: Floats, whitening: Floats, weights: Floats) -> tuple[Any, Any]:
        """Offsets with missing cells at their conditional means, and those cells' covariance."""
        is_missing, covariance = np.isnan(self.rows), np.zeros_like(whitening)
        offsets = np.where(is_missing, 0, self.rows - center)
        for row in np.flatnonzero(is_missing.any(axis=1)):
            columns = np.flatnonzero(is_missing[row])
            inverse = np.linalg.pinv(whitening[columns])
            offsets[row, columns] = -offsets[row] @ whitening @ inverse
            covariance[np.ix_(columns, columns)] += weights[row] * inverse.T @ inverse
        return offsets, covariance


def _estimate_step(values: Floats, weights: Floats, eps: float) -> float:
    """A column's typical deviation from its median, in proportion to how many of its values tie."""
    is_used, p = ~np.isnan(values) & (weights > 0), PARAMETERS
    values, weights = values[is_used], weights[is_used] / weights[is_used].sum()
    tied = weights @ (values == 0)
    if tied < 0.5 and (values == 0).sum() < 2:
        return 0
    levels = (min(tied + (1 - tied) * level, 1 - eps) for level in (0.5, p.default_eps))
    median, step = (compute_quantile(abs(values), weights, level) for level in levels)
    deviation = float(min(median, p.max_scale_growth * step))
    if tied >= 0.5:
        return deviation
    # A minority can tie in a column that is otherwise continuous, and has values near the median.
    fraction = (np.unique_counts(values).counts.max() - 1) / len(values)
    return float(min(deviation * min(2 * fraction, 1), abs(values[values != 0]).min()))


def _factor(covariance: Floats, variances: Floats, ratio: float = MIN_VARIANCE_RATIO) -> Floats:
    np.fill_diagonal(covariance, variances + ratio * variances.clip(1))
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        return _factor(covariance, variances, 16 * ratio)
