"""The compiled filters beside tuned NumPy, the reference, np.mean and np.median.

Usage: python bench/core.py. Prints the tables of docs/performance.md and draws its plot.
"""

from common import FIGURES, extra_memory, header, ms, problem, row, seconds, shape  # isort: skip

import matplotlib.pyplot as plt
import numpy as np
from numpy_filter import fastest, numpy_filter

import filterl2

SHAPES = [
    (100, 8, "float64"),
    (2_000, 50, "float64"),
    (10_000_000, 1, "float64"),
    (2_000_000, 20, "float64"),
    (500_000, 128, "float32"),
    (100_000, 1_024, "float32"),
    (4_000, 3_000, "float32"),
    (50, 1_000_000, "float32"),
]
MAX_REFERENCE_WORK = 1e9  # its SVD takes tens of seconds beyond this


def compare(n: int, d: int, dtype: str) -> tuple[dict[str, float], dict[str, float]]:
    """Each method's time, and its extra memory over the size of the input."""
    case = problem(n, d, dtype)
    X, sigma = case.X, case.sigma
    baseline, solver = fastest(case)
    calls = {
        "robust_mean": lambda: filterl2.robust_mean(X),
        "filter_l2": lambda: filterl2.filter_l2(X, sigma).mean,
        "NumPy filter": lambda: numpy_filter(X, sigma, solver),
        "np.median": lambda: np.median(X, axis=0),
        "np.mean": lambda: X.mean(axis=0),
    }
    if n * d * min(n, d) <= MAX_REFERENCE_WORK:
        calls["reference"] = lambda: filterl2.reference.filter_l2(X, sigma).mean
    case.check(calls["robust_mean"](), 0.01)
    case.check(calls["filter_l2"](), case.error(calls["NumPy filter"]()) + 0.01)
    times = {k: baseline if k == "NumPy filter" else seconds(call) for k, call in calls.items()}
    return times, {name: extra_memory(calls[name]) / X.nbytes for name in list(calls)[:3]}


def small_calls() -> None:
    """NumPy needs a round for each cluster, so the ratio depends on how many there are."""
    header(
        "Clusters in each of 10,000 problems", "robust_mean_batch, ms", "NumPy loop, ms", "Speed-up"
    )
    rng = np.random.default_rng(0)
    for clusters in (1, 3):
        stack = rng.standard_normal((10_000, 100, 8))
        for cluster in range(clusters):
            ways = rng.standard_normal((10_000, 1, 8))
            stack[:, cluster:9:clusters] += 60 * ways / np.linalg.norm(ways, axis=2, keepdims=True)
        errors = filterl2.robust_mean_batch(stack) - stack[:, 9:].mean(axis=1)
        if np.linalg.norm(errors, axis=1).mean() > 0.01:
            raise SystemExit("robust_mean_batch is inaccurate")
        batch = seconds(lambda stack=stack: filterl2.robust_mean_batch(stack))
        loop = seconds(lambda stack=stack: [numpy_filter(X, 1.3) for X in stack])
        row(clusters, ms(batch), ms(loop), f"{loop / batch:.1f}x")


def growth() -> None:
    header("From", "To", "Time", "Extra memory")
    for small, large in [((10**6, 32), (10**7, 32)), ((200, 10**6), (200, 10**7))]:
        times = []
        for n, d in (small, large):
            X = problem(n, d, "float32").X
            times.append(seconds(lambda X=X: filterl2.robust_mean(X), 3))
        memory = extra_memory(lambda X=X: filterl2.robust_mean(X)) / X.nbytes
        row(shape(*small), shape(*large), f"{times[1] / times[0]:.1f}x", f"{memory:.1%}")
        del X


def draw(results: dict[str, dict[str, float]]) -> None:
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    styles = {"robust_mean": "o", "filter_l2": "s", "np.median": "^", "NumPy filter": "D"}
    for name, marker in styles.items():
        axes.plot(
            [t[name] / t["np.mean"] for t in results.values()], list(results), marker, label=name
        )
    axes.set(xscale="log", xlabel="time, in multiples of np.mean")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(ncols=4, loc="outside upper right", frameon=False)
    figure.savefig(FIGURES / "speed.png", dpi=100)


def main() -> None:
    results = {shape(*spec): compare(*spec) for spec in SHAPES}
    names = ["robust_mean", "filter_l2", "NumPy filter", "np.median", "reference"]
    header("Input", "`np.mean`", *names, "Speed-up")
    for label, (times, _) in results.items():
        unit = times["np.mean"]
        cells = (f"{ms(times[k])} ({times[k] / unit:.1f})" if k in times else "-" for k in names)
        gains = (times["NumPy filter"] / times[k] for k in names[:2])
        row(label, ms(unit), *cells, " / ".join(f"{gain:.1f}x" for gain in gains))
    header("Input", *names[:3])
    for label, (_, memory) in list(results.items())[2:]:
        row(label, *(f"{share:.1%}" for share in memory.values()))
    draw({label: times for label, (times, _) in results.items()})
    small_calls()
    growth()


if __name__ == "__main__":
    main()
