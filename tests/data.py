"""Data with a known answer, and checks that use NumPy alone."""

from typing import NamedTuple

import numpy as np

#: A column with mean 0 and standard deviation 1.
PLUS_MINUS = [-1.0, 1.0] * 11


class ContaminatedData(NamedTuple):
    X: np.ndarray
    is_outlier: np.ndarray

    @property
    def inlier_mean(self):
        return self.X[~self.is_outlier].mean(axis=0, dtype=float)

    @property
    def sigma(self):
        return compute_top_sigma(self.X[~self.is_outlier])

    def compute_error(self, mean):
        """In multiples of the inliers' largest standard deviation."""
        return np.linalg.norm(np.asarray(mean) - self.inlier_mean) / self.sigma


def compute_moments(X, weights=None):
    """The mean and the largest standard deviation of weighted rows."""
    X = np.asarray(X, float).reshape(len(X), -1)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights)
    X, probabilities = X[weights > 0], weights[weights > 0] / weights.sum()
    origin = X[probabilities.argmax()]
    halves = X / 2 - origin / 2
    shift = probabilities @ halves
    scaled = (halves - shift) * np.sqrt(probabilities)[:, None]
    unit = float(np.abs(scaled).max()) or 1.0
    return origin + shift + shift, 2 * unit * float(np.linalg.norm(scaled / unit, 2))


def compute_top_sigma(X):
    return compute_moments(X)[1]


def draw_unit_vector(rng, d):
    vector = rng.standard_normal(d)
    return vector / np.linalg.norm(vector)


def mix_rows(rng, inliers, outliers, dtype=float):
    order = rng.permutation(len(inliers) + len(outliers))
    return ContaminatedData(
        np.vstack([inliers, outliers]).astype(dtype)[order], order >= len(inliers)
    )


def make_contaminated(n, d, fraction=0.1, distances=(40,), seed=0, dtype=float, spread=1.0):
    """Gaussian rows, with a fraction moved into one cluster for each distance, in sigmas."""
    rng = np.random.default_rng(seed)
    count = round(fraction * n)
    inliers = rng.standard_normal((n - count, d))
    outliers = spread * rng.standard_normal((count, d))
    sigma = 1 + np.sqrt(d / len(inliers))
    for cluster, distance in enumerate(distances):
        outliers[cluster :: len(distances)] += distance * sigma * draw_unit_vector(rng, d)
    return mix_rows(rng, inliers, outliers, dtype)


def make_inliers(kind, rng, n, d):
    """Clean rows of many kinds."""
    z = rng.standard_normal((n, d))
    match kind:
        case "gaussian":
            return z + 5
        case "embedding":
            rows = z / np.sqrt(np.arange(1, d + 1)) + 0.3
            return rows / np.linalg.norm(rows, axis=1, keepdims=True)
        case "heavy":
            return z / np.sqrt(rng.chisquare(5, (n, 1)) / 5)
        case "skewed":
            return np.exp(0.7 * z)
        case "uniform":
            return rng.random((n, d))
        case "clusters":
            return z + 5 / np.sqrt(d) * rng.standard_normal((4, d))[rng.integers(0, 4, n)]
        case "binary":
            return (rng.random((n, d)) < rng.uniform(0.03, 0.5, d)).astype(float)
        case "counts":
            return rng.poisson(rng.uniform(0.5, 6, d), (n, d)).astype(float)
        case "one-hot":
            chances = 1 / np.arange(1, d + 1)
            return np.eye(d)[rng.choice(d, n, p=chances / chances.sum())]
        case "mostly zero":
            return (rng.random((n, d)) < 0.08) * np.exp(0.5 * z)
    raise ValueError(kind)


INLIER_KINDS = [
    "gaussian",
    "embedding",
    "heavy",
    "skewed",
    "uniform",
    "clusters",
    "binary",
    "counts",
    "one-hot",
    "mostly zero",
]
