"""Lists the cases of a grid on which the compiled default method differs from the reference.

Up to 2,048 rows that means any weight by over 1e-6, and beyond it the mean by over 0.02 sigma.
"""

import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
from common import header, row, shape

import filterl2

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from data import INLIER_KINDS, compute_top_sigma, draw_unit_vector, make_inliers

COMPLETE_SHAPES = [(20, 2), (100, 8), (300, 24), (60, 200), (40, 1100), (200, 500)]
SAMPLED_SHAPES = [(3000, 10), (20_000, 6), (20_000, 30)]
#: The outliers' fraction, and their distance in sigmas.
CONTAMINATIONS = [(0, 3), *itertools.product((0.1, 0.3), (3, 6, 40))]


def compare_methods(shapes: list[tuple[int, int]], is_sampled: bool) -> None:
    header("Input", "Inliers", "Outliers", "eps", "Difference of the means, in sigmas")
    cases = list(itertools.product(shapes, INLIER_KINDS, CONTAMINATIONS, (False, True)))
    difference_count = 0
    for (n, d), kind, (fraction, distance), has_eps in cases:
        rng = np.random.default_rng([n, d, int(10 * fraction), distance])
        X = make_inliers(kind, rng, n, d)
        sigma = compute_top_sigma(X) or 1
        X[: int(fraction * n)] += distance * sigma * draw_unit_vector(rng, d)
        eps = (fraction or 0.1) if has_eps else None
        result = filterl2.robust_filter(X, eps=eps)
        expected = filterl2.reference.robust_filter(X, eps=eps)
        error = np.linalg.norm(result.mean - expected.mean) / sigma
        if error > 0.02 if is_sampled else np.abs(result.weights - expected.weights).max() > 1e-6:
            difference_count += 1
            row(shape(n, d), kind, f"{fraction:.0%} at {distance}", eps, f"{error:.3f}")
    print(f"\n{difference_count} of {len(cases)} cases differ")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "the data contradicts eps")
    compare_methods(COMPLETE_SHAPES, is_sampled=False)
    compare_methods(SAMPLED_SHAPES, is_sampled=True)
