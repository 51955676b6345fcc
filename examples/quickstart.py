"""The mean handwritten digit, when a tenth of the scans come from a faulty scanner."""

import time

import numpy as np
from sklearn.datasets import load_digits

import filterl2

rng = np.random.default_rng(0)
digits = load_digits().data  # 1,797 images of 8 x 8 pixels, each from 0 to 16
truth = digits.mean(axis=0)
sigma = np.sqrt(np.linalg.eigvalsh(np.cov(digits.T))[-1])

# Faulty scans are washed out, and brighter than any ink.
faulty = 0.5 * digits[rng.integers(len(digits), size=200)] + rng.normal(35, 2, (200, 64))
X = np.vstack([digits, faulty])
is_faulty = np.arange(len(X)) >= len(digits)

methods = {
    "robust_mean(X)": lambda: filterl2.robust_mean(X),
    "filter_l2(X, sigma)": lambda: filterl2.filter_l2(X, sigma).mean,
    "np.median": lambda: np.median(X, axis=0),
    "np.mean": lambda: X.mean(axis=0),
}
print(f"{'method':22}{'error':>8}{'time':>11}")
for name, method in methods.items():
    start = time.perf_counter()
    estimate = method()
    elapsed = time.perf_counter() - start
    print(f"{name:22}{np.linalg.norm(estimate - truth):8.3f}{elapsed * 1e3:8.2f} ms")

result = filterl2.robust_filter(X)
print(
    f"\nCaught {result.outliers[is_faulty].sum()} of {is_faulty.sum()} faulty rows, "
    f"and {result.outliers[~is_faulty].sum()} of {len(digits)} good ones."
)
print(result)
