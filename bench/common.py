"""Timing and test problems for the benchmarks. Import this before NumPy."""

import os

# These hold NumPy to an older BLAS kernel, which would flatter us.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import ctypes
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

FIGURES = Path(__file__).resolve().parent.parent / "docs" / "figures"
CONTAMINATIONS = ("none", "one cluster", "20 directions", "geometric", "decaying spectrum")


class Problem(NamedTuple):
    X: np.ndarray
    sigma: float
    truth: np.ndarray

    def error(self, mean: np.ndarray) -> float:
        """From the inliers' mean, in sigmas."""
        return float(np.linalg.norm(np.asarray(mean) - self.truth)) / self.sigma

    def check(self, mean: np.ndarray, allowed: float) -> None:
        if not self.error(mean) <= allowed:
            raise SystemExit(f"on {self.X.shape} the error is {self.error(mean):.3g} sigma")


def problem(n: int, d: int, dtype: str = "float64", contamination: str = "one cluster") -> Problem:
    """Gaussian rows, with a tenth of them moved."""
    rng = np.random.default_rng(n + d)
    X = rng.standard_normal((n, d), dtype=np.float64 if dtype == "float64" else np.float32)
    sigma = 1.02 + float(np.sqrt(d / (0.9 * n)))
    if contamination == "decaying spectrum":
        X /= np.sqrt(np.arange(1, d + 1, dtype=X.dtype))
        sigma = 1.05 + float(np.sqrt(np.log(d + 1) / n))
    X = X.astype(dtype, copy=False)
    bad = rng.permutation(n)[: 0 if contamination == "none" else n // 10]
    good = np.ones(n, bool)
    good[bad] = False
    truth = X.mean(axis=0, dtype=float, where=good[:, None])

    clusters = 20 if contamination == "20 directions" else 1
    for cluster in range(clusters):
        rows = bad[cluster::clusters]
        distance = {"20 directions": 100.0, "decaying spectrum": 20.0}.get(contamination, 30.0)
        if contamination == "geometric":
            distance = np.geomspace(10, 1e4, len(rows))[:, None]
        way = rng.standard_normal(d)
        X[rows] += (distance * sigma / np.linalg.norm(way) * way).astype(dtype)
    return Problem(X, sigma, truth)


def seconds(call: Callable[[], object], budget: float = 0.6) -> float:
    """The median of five timings, or one timing of a slow call."""
    time.sleep(0.12)  # BLAS threads spin for a while after their last call
    timings = []
    while len(timings) < 5 and (not timings or timings[0] < 2 * budget):
        calls, start = 0, time.perf_counter()
        while (spent := time.perf_counter() - start) < budget / 10:
            call()
            calls += 1
        timings.append(spent / calls)
    return float(np.median(timings))


def extra_memory(call: Callable[[], object]) -> int:
    """The bytes by which a call raises the peak resident size. Linux only."""

    def status(field: str) -> int:
        lines = Path("/proc/self/status").read_text().splitlines()
        return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))

    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    call()
    return status("VmHWM") - before


def row(*cells: object) -> None:
    """Print one line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def shape(n: int, d: int, dtype: str = "") -> str:
    return f"{n:,} × {d:,} {dtype}".strip()  # noqa: RUF001


def ms(duration: float) -> str:
    return f"{duration * 1e3:,.0f}" if duration >= 0.1 else f"{duration * 1e3:.3g}"
