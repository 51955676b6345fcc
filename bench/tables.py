"""The cost of missing cells, and groups beside pandas."""

from common import header, ms, problem, row, seconds, shape  # isort: skip

from functools import partial

import numpy as np
import pandas as pd

import filterl2

SHAPES = [
    (100, 8, "float64"),
    (2000, 50, "float64"),
    (20_000, 100, "float64"),
    (2_000_000, 8, "float64"),
    (50_000, 768, "float32"),
    (50, 200_000, "float32"),
]
CONTAMINATIONS = ("none", "one cluster")


def measure_missing_cells(spec: tuple[int, int, str], contamination: str) -> str:
    X = problem(*spec, contamination).X
    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    times = [seconds(partial(filterl2.robust_mean, values)) for values in (X, incomplete)]
    return f"{ms(times[0])}, {ms(times[1])} ({times[1] / times[0]:.1f})"


if __name__ == "__main__":
    header("Shape", "Clean", "10% outliers")
    for spec in SHAPES:
        row(shape(*spec), *(measure_missing_cells(spec, kind) for kind in CONTAMINATIONS))

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1_000_000, 8)), columns=list("abcdefgh"))
    frame["group"] = rng.permutation(len(frame)) % 10_000
    header("10,000 groups of 100 rows and 8 columns", "ms")
    row("`robust_group_means`", ms(seconds(partial(filterl2.robust_group_means, frame, "group"))))
    row("`robust_group_filter`", ms(seconds(partial(filterl2.robust_group_filter, frame, "group"))))
    row("pandas' `groupby().median()`", ms(seconds(lambda: frame.groupby("group").median())))
