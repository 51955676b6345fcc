"""Test accuracy under each rule's worst attack, on the task of examples/federated_digits.py."""

from common import header, row  # isort: skip

import runpy
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import trim_mean

import filterl2

EXAMPLE = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "federated_digits.py"))


def compute_geometric_median(X: np.ndarray, attacker_count: int) -> np.ndarray:
    center = np.median(X, axis=0)
    for _ in range(15):
        distances = np.linalg.norm(X - center, axis=1)
        center = np.average(X, axis=0, weights=1 / distances.clip(1e-9))
    return center


def compute_multi_krum(X: np.ndarray, attacker_count: int) -> np.ndarray:
    distances = np.sort(cdist(X, X, "sqeuclidean"), axis=1)
    ranking = distances[:, : len(X) - attacker_count - 1].sum(axis=1).argsort()
    return X[ranking[:-attacker_count]].mean(axis=0)


def compute_caf(X: np.ndarray, attacker_count: int) -> np.ndarray:
    """Algorithm 1 until twice the attackers' weight is gone, and its iterate of least variance.

    Eigenvectors are exact here, where ByzFL takes one power iteration.
    """
    centered = (X - X[-1]).astype(float)
    gram, kept = centered @ centered.T, np.ones(len(X))
    min_variance, best = np.inf, kept
    while kept.sum() > len(X) - 2 * attacker_count:
        weights = kept / kept.sum()
        centering = np.eye(len(X)) - weights
        products = centering @ gram @ centering.T * np.sqrt(weights)
        variances, vectors = np.linalg.eigh(np.sqrt(weights)[:, None] * products)
        if variances[-1] < min_variance:
            min_variance, best = variances[-1], kept
        scores = (products @ vectors[:, -1]) ** 2 * (kept > 0)
        kept = kept * (1 - scores / scores.max())
    return np.average(X, axis=0, weights=best).astype(X.dtype)


RULES = {
    "`aggregate`": EXAMPLE["RULES"]["filterl2"],
    "`aggregate`, given ε": lambda X, count: filterl2.aggregate(list(X), count / len(X)),
    "CAF, given ε": compute_caf,
    "Multi-Krum, given ε": compute_multi_krum,
    "Trimmed mean, given ε": lambda X, count: trim_mean(X, count / len(X)),
    "Geometric median": compute_geometric_median,
    "Median": EXAMPLE["RULES"]["median"],
    "Mean": EXAMPLE["RULES"]["mean"],
}
#: Each has 20% attackers, but the last.
SETTINGS = {
    "10 clients": EXAMPLE["Setting"](10, 2),
    "20 clients": EXAMPLE["Setting"](20, 4),
    "50 clients": EXAMPLE["Setting"](50, 10),
    "20, noisy attackers": EXAMPLE["Setting"](20, 4, noise=1),
    "20, 30% attackers": EXAMPLE["Setting"](20, 6),
}

if __name__ == "__main__":
    measure_accuracy, (no_attack, *attacks) = EXAMPLE["measure_accuracy"], EXAMPLE["ATTACKS"]
    header("Rule", "20, no attack", *SETTINGS)
    for name, rule in RULES.items():
        worst_cases = [
            min((measure_accuracy(rule, attack, setting), attack) for attack in attacks)
            for setting in SETTINGS.values()
        ]
        clean = measure_accuracy(rule, no_attack, SETTINGS["20 clients"])
        row(name, f"{clean:.0f}", *(f"{value:.0f} ({attack})" for value, attack in worst_cases))
