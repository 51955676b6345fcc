"""metric="mahalanobis" beside scikit-learn's MinCovDet and statsmodels' CovDetMCD.

Needs statsmodels. A peer is stopped after --timeout seconds, and then skipped on larger inputs.
"""

from common import header, ms, row, shape  # isort: skip

import argparse
import multiprocessing
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.covariance import MinCovDet
from statsmodels.robust.covariance import CovDetMCD

from filterl2.sklearn import FilterL2

SHAPES = [(50, 3), (2_000, 10), (20_000, 30), (1_000_000, 100)]
KINDS = ("clean", "skewed", "contaminated")
type Moments = tuple[np.ndarray, np.ndarray]


def get_moments(estimator: Any) -> Moments:
    return estimator.location_, estimator.covariance_


def fit_det_mcd(X: np.ndarray) -> Moments:
    result = CovDetMCD(X).fit((sum(X.shape) + 1) // 2)
    return result.mean, result.cov


ESTIMATORS: dict[str, Callable[[np.ndarray], Moments]] = {
    "FilterL2": lambda X: get_moments(FilterL2(metric="mahalanobis").fit(X)),
    "MinCovDet": lambda X: get_moments(MinCovDet(random_state=0).fit(X)),
    "CovDetMCD": fit_det_mcd,
}


def make_rows(n: int, d: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Randomly mixed columns, and the inliers among those rows."""
    rng = np.random.default_rng(n + d)
    Z = rng.lognormal(size=(n, d)) if kind == "skewed" else rng.normal(size=(n, d))
    outlier_count = n // 10 if kind == "contaminated" else 0
    Z[:outlier_count] = 0.1 * Z[:outlier_count] + 8 * np.eye(d)[0]
    X = Z @ rng.normal(size=(d, d))
    return X, X[outlier_count:]


def measure_fit(name: str, n: int, d: int, kind: str) -> str:
    """Milliseconds, the mean's Mahalanobis error, and the worst factor on any variance."""
    warnings.simplefilter("ignore")
    X, inliers = make_rows(n, d, kind)
    durations: list[float] = []
    while len(durations) < 5 and sum(durations) < 2:
        start = time.perf_counter()
        mean, covariance = ESTIMATORS[name](X)
        durations.append(time.perf_counter() - start)
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(inliers.T, ddof=0)))
    error = np.linalg.norm(whitening @ (mean - inliers.mean(axis=0)))
    ratios = np.linalg.eigvalsh(whitening @ covariance @ whitening.T)
    return f"{ms(np.median(durations))}, {error:.2f}, {max(ratios[-1], 1 / ratios[0]):.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=60)
    timeout = parser.parse_args().timeout
    timed_out: set[str] = set()
    header("Input", *ESTIMATORS)
    for n, d in SHAPES:
        for kind in KINDS:
            cells = dict.fromkeys(ESTIMATORS, f"Over {timeout:g} s")
            for name in cells.keys() - timed_out:
                with multiprocessing.Pool(1) as pool:
                    try:
                        cells[name] = pool.apply_async(measure_fit, (name, n, d, kind)).get(timeout)
                    except multiprocessing.TimeoutError:
                        timed_out.add(name)
            row(f"{shape(n, d)} {kind}", *cells.values())
