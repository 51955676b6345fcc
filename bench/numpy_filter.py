"""Algorithm 1 in NumPy and SciPy, tuned for speed: the baseline for every benchmark."""

import time
from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse.linalg
from common import Problem, seconds

Solver = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[float, np.ndarray]]


def by_lapack(X: np.ndarray, shares: np.ndarray, mean: np.ndarray) -> tuple[float, np.ndarray]:
    scaled = X - mean
    scaled *= np.sqrt(shares)[:, None]
    wide = X.shape[0] < X.shape[1]
    product = scaled @ scaled.T if wide else scaled.T @ scaled
    top = [len(product) - 1] * 2
    (value,), vector = scipy.linalg.eigh(product, subset_by_index=top, check_finite=False)
    return value, vector[:, 0] @ scaled if wide else vector[:, 0]


def by_arpack(X: np.ndarray, shares: np.ndarray, mean: np.ndarray) -> tuple[float, np.ndarray]:
    d = X.shape[1]
    covariance = scipy.sparse.linalg.LinearOperator(
        (d, d), lambda v: ((X @ v - mean @ v) * shares) @ X, dtype=X.dtype
    )
    start = np.random.default_rng(0).normal(size=d).astype(X.dtype)
    (value,), vector = scipy.sparse.linalg.eigsh(covariance, 1, v0=start, ncv=min(d, 10), tol=0.01)
    return value, vector[:, 0]


def numpy_filter(
    X: np.ndarray, sigma: float, solver: Solver = by_lapack, timeout_seconds: float = np.inf
) -> np.ndarray:
    """Stops after `timeout_seconds`, which makes its time a lower bound."""
    X = X.astype(np.promote_types(X.dtype, np.float32), copy=False)  # BLAS has no float16
    weights = np.ones(len(X), X.dtype)
    start = time.perf_counter()
    while True:
        shares = weights / weights.sum()
        mean = shares @ X
        variance, direction = solver(X, shares, mean)
        if variance <= 20 * sigma**2 or time.perf_counter() - start > timeout_seconds:
            return mean
        scores = (X @ direction - mean @ direction) ** 2 * (weights > 0)
        weights *= 1 - scores / scores.max()


def fastest(
    problem: Problem, budget: float = 0.6, timeout_seconds: float = np.inf
) -> tuple[float, Solver]:
    """The time of the quicker solver, and that solver. One that is sure to lose is not tried."""
    solvers = [by_lapack] * (min(problem.X.shape) <= 300) + [by_arpack] * (problem.X.shape[1] > 2)
    timings = [
        seconds(lambda s=s: numpy_filter(problem.X, problem.sigma, s, timeout_seconds), budget)
        for s in solvers
    ]
    return min(timings), solvers[int(np.argmin(timings))]
