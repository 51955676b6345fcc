"""robust_mean on random shapes and at the boundaries of its solver strategies, to find its worst.

Usage: python bench/sweep.py [shapes] [cliffs] [peers]. All three by default.
"""

from common import header, ms, problem, row, seconds, shape  # isort: skip

import sys
from functools import partial
from importlib.util import find_spec, module_from_spec

import numpy as np
from numpy_filter import fastest

import filterl2

SHAPE_COUNT = 40
MIN_ROW_COUNT, MIN_COLUMN_COUNT, MAX_BYTE_COUNT = 20, 2, 1e9


def draw_shapes() -> list[tuple[int, int, str]]:
    """Sizes are evenly spaced in their logarithm, and the aspect ratio and dtype are random."""
    rng, shapes = np.random.default_rng(0), []
    for byte_count in np.geomspace(
        8 * MIN_ROW_COUNT * MIN_COLUMN_COUNT, MAX_BYTE_COUNT, SHAPE_COUNT
    ):
        dtype = str(rng.choice(["float64", "float32"]))
        growth = byte_count / np.dtype(dtype).itemsize / MIN_ROW_COUNT / MIN_COLUMN_COUNT
        factor = growth ** rng.random()
        shapes.append(
            (round(MIN_ROW_COUNT * factor), round(MIN_COLUMN_COUNT * growth / factor), dtype)
        )
    return shapes


def measure_speedups(n: int, d: int, dtype: str, contamination: str) -> tuple[float, float]:
    """Over the NumPy filter and over np.median."""
    case = problem(n, d, dtype, contamination)
    case.check(filterl2.robust_mean(case.X), 0.25)
    duration = seconds(partial(filterl2.robust_mean, case.X), 0.1)
    return fastest(case, 0.1)[0] / duration, seconds(partial(np.median, case.X, 0), 0.1) / duration


def shapes() -> None:
    """Speed-ups over the NumPy filter and over np.median."""
    header("Input", "Clean", "Over np.median", "One cluster", "Over np.median")
    speedups = []
    for spec in draw_shapes():
        speedups.append([*measure_speedups(*spec, "none"), *measure_speedups(*spec, "one cluster")])
        row(shape(*spec), *(f"{speedup:.1f}x" for speedup in speedups[-1]))
    row("Geometric mean", *(f"{mean:.1f}x" for mean in np.exp(np.log(speedups).mean(axis=0))))
    row("Shapes under 1x", *np.less(speedups, 1).sum(axis=0))


def cliffs() -> None:
    """Time for each value, just before and just after each change of solver strategy."""
    header("Change", "Before", "After", "Ratio of time per value")
    for name, *shapes in [
        ("direct solver to Lanczos", (2_000, 40), (2_000, 41)),
        ("covariance to matrix-free", (50_000, 192), (50_000, 193)),
        ("covariance to matrix-free", (100, 100), (100, 101)),
        ("matrix-free to Gram", (30, 127), (30, 128)),
        ("matrix-free to Gram", (200, 2_499), (200, 2_500)),
        ("matrix-free to Gram", (640, 25_599), (640, 25_600)),
        ("Gram to matrix-free", (1_280, 110_000), (1_281, 110_000)),
    ]:
        before, after = (
            seconds(lambda X=X: filterl2.robust_mean(X)) / X.size
            for X in (problem(n, d, "float32").X for n, d in shapes)
        )
        row(name, shape(*shapes[0]), shape(*shapes[1]), f"{after / before:.2f}")


def peers() -> None:
    """Milliseconds and error in sigmas. Needs scikit-learn and ByzFL."""
    # An empty package in its place skips ByzFL's own imports, which need torchvision.
    sys.modules["byzfl"] = module_from_spec(find_spec("byzfl"))
    from byzfl.aggregators.aggregators import CAF
    from sklearn.covariance import MinCovDet

    header("Input", "robust_mean", "ByzFL CAF", "MinCovDet")
    for n, d in [(100, 8), (2_000, 50), (20_000, 100), (50, 100_000)]:
        case = problem(n, d)
        calls = [filterl2.robust_mean, CAF(n // 10)]
        if d < n <= 2_000:  # it takes minutes beyond this
            calls.append(lambda X: MinCovDet(random_state=0).fit(X).location_)
        found = [
            f"{ms(seconds(lambda c=c, X=case.X: c(X)))} ({case.error(c(case.X)):.3f})"
            for c in calls
        ]
        row(shape(n, d), *found, *["-"] * (3 - len(found)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shapes, cliffs, peers)}
    for name in sys.argv[1:] or parts:
        parts[name]()
