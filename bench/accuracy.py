"""The mean experiment of "Being Robust (in High Dimensions) Can Be Practical".

Inliers are unit Gaussians about the all-ones vector. Half of the outliers are uniform on {0, 1}^d,
and half sit at (12, -2, 0, ..., 0). There are 10 d / 0.1^2 rows. Draws docs/figures/accuracy.png.
"""

from common import FIGURES, header, row  # isort: skip

import matplotlib.pyplot as plt
import numpy as np

import filterl2

DIMENSIONS = (100, 150, 200, 250, 300, 350, 400)
SHARES = (0.02, 0.05, 0.1, 0.15, 0.2)
TARGET = 0.01


def geometric_median(X: np.ndarray) -> np.ndarray:
    """By Weiszfeld's iteration."""
    centre, squares = X.mean(axis=0), np.einsum("ij,ij->i", X, X)
    for _ in range(30):
        pull = 1 / np.sqrt(squares - 2 * (X @ centre) + centre @ centre)
        centre = pull @ X / pull.sum()
    return centre


def excess_errors(d: int, eps: float) -> dict[str, float]:
    """Each method's distance from the true mean, less that of the inliers' own mean."""
    rng = np.random.default_rng(d)
    n = 1000 * d
    half = round(eps * n / 2)
    X = rng.standard_normal((n, d), np.float32) + 1
    X[:half] = rng.integers(0, 2, (half, d))
    X[half : 2 * half] = np.r_[12, -2, np.zeros(d - 2)]
    estimates = {
        "mean": X.mean(axis=0, dtype=float),
        "coordinate median": np.median(X, axis=0),
        "geometric median": geometric_median(X),
        "Algorithm 1": filterl2.filter_l2(X, sigma=1.04).mean,
        "robust_mean": filterl2.robust_mean(X),
    }
    floor = np.linalg.norm(X[2 * half :].mean(axis=0, dtype=float) - 1)
    return {name: float(np.linalg.norm(mean - 1) - floor) for name, mean in estimates.items()}


def main() -> None:
    by_dimension = {d: excess_errors(d, 0.1) for d in DIMENSIONS}
    by_share = {eps: excess_errors(DIMENSIONS[0], eps) for eps in SHARES}
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    titles = ("d, at eps = 0.1", f"eps, at d = {DIMENSIONS[0]}")
    for axes, title, results in zip(panels, titles, (by_dimension, by_share), strict=True):
        names = list(next(iter(results.values())))
        header(title, *names)
        for setting, errors in results.items():
            row(setting, *(f"{error:.4f}" for error in errors.values()))
        for name, marker in zip(names, "s^vxo", strict=True):
            axes.plot(list(results), [e[name] for e in results.values()], f"-{marker}", label=name)
        axes.set_xlabel(title)
    panels[0].set_ylabel("excess error")
    figure.legend(
        *panels[0].get_legend_handles_labels(), ncols=5, loc="outside upper center", frameon=False
    )
    figure.savefig(FIGURES / "accuracy.png", dpi=100)
    if max(errors["robust_mean"] for errors in by_dimension.values()) >= TARGET:
        raise SystemExit(f"robust_mean's excess error reached {TARGET}")


if __name__ == "__main__":
    main()
