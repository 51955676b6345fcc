"""Ranks rows by how outlying they are. It does not affect the weights."""

import numpy as np

from .._types import Floats
from ._statistics import compute_median, compute_spectrum, standardize
from .default_filter import PARAMETERS, compute_spectral_scores, estimate_scales

SCORE_RANK = 32


@np.errstate(all="ignore")
def compute_outlier_scores(rows: Floats, weights: Floats) -> Floats:
    """The larger of the standardized log Mahalanobis and quantum entropy scores."""
    mean, deviations, directions = compute_spectrum(rows, weights, SCORE_RANK)
    centered, column_count = standardize(rows - mean, deviations), rows.shape[1]
    projections, variances = centered @ directions, standardize(deviations, deviations) ** 2
    residuals = ((centered - projections @ directions.T) ** 2).sum(axis=1)
    rest = weights @ residuals / weights.sum()  # the other eigenvalues count as their mean
    ridge = PARAMETERS.score_ridge * max(variances.sum() + rest, 1) / column_count
    rest /= max(column_count - len(variances), 1)
    mahalanobis = projections**2 @ (1 / (variances + ridge)) + residuals / (rest + ridge)
    entropy = compute_spectral_scores(projections, deviations) + residuals
    scores = np.log(np.c_[mahalanobis, entropy] + 1e-12)
    scores -= compute_median(scores, weights)
    scales = estimate_scales(scores, weights / weights.sum(), 0)[1] + 1e-6
    return np.asarray((scores / scales).max(axis=1))
