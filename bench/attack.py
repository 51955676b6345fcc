"""Searches for the outliers that move robust_mean most, on a grid of row counts and fractions.

Usage: python bench/attack.py [--reference] [--trials N] [--seed N]. Exits 1 if it finds a cliff:
neighbouring cells whose worst errors per unit of outlier fraction differ over MAX_JUMP times.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the cells run in parallel

import argparse
import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from common import header, row

import filterl2

INLIER_KINDS = ("tall", "wide", "discrete", "sparse")
ROW_COUNTS = (10, 14, 20, 30, 50, 100, 200, 600, 2000)
MAX_WIDE_ROW_COUNT = 200  # the reference takes seconds for each call on more
FRACTIONS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3)
MAX_JUMP = 2.0
DIRECTIONS = ("random", "axis", "diagonal", "widest", "narrowest")
BOUNDS = {
    "distance": (1, 100),  # of each cluster's mean, in sigmas
    "spread": (0.01, 3),  # along the cluster's direction, relative to its distance
    "skew": (0.01, 3),  # of a lognormal distribution along that direction
    "noise": (0.01, 3),  # in other directions, relative to the inliers'
    "cluster_count": (1, 30),  # in orthogonal directions
    "decoy_fraction": (0.01, 0.9),  # of the outliers, which try to mask the others
    "decoy_distance": (1, 1e4),  # in sigmas, along another direction
}

type Attack = tuple[str, dict[str, float]]


class Cell(NamedTuple):
    kind: str
    row_count: int
    fraction: float
    is_eps_given: bool

    @property
    def outlier_count(self) -> int:
        return math.floor(self.fraction * self.row_count + 1e-9)


def make_inliers(kind: str, row_count: int, inlier_count: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    match kind:
        case "tall":
            return rng.standard_normal((inlier_count, 5))
        case "wide":  # variances 1, 1/2, 1/3, ... as in embeddings
            scales = np.arange(1, max(2 * row_count, 100) + 1) ** -0.5
            return rng.standard_normal((inlier_count, len(scales))) * scales
        case "discrete":
            return rng.poisson([0.3, 0.5, 1, 1, 2, 2], (inlier_count, 6)).astype(float)
    values = rng.standard_normal((inlier_count, 2, 24))  # a tenth of the cells are not zero
    return (values[:, 0] > 1.28) * np.exp(0.5 * values[:, 1])


class Experiment:
    """One draw of inliers, for an attacker who sees them and every result."""

    def __init__(self, cell: Cell, robust_mean: Callable[..., np.ndarray], seed: int) -> None:
        count = cell.outlier_count
        self.robust_mean = partial(robust_mean, eps=cell.fraction if cell.is_eps_given else None)
        self.inliers = make_inliers(cell.kind, cell.row_count, cell.row_count - count, seed)
        self.mean = self.inliers.mean(axis=0)
        _, singular_values, vectors = np.linalg.svd(self.inliers - self.mean)
        self.sigma = singular_values[0] / math.sqrt(len(self.inliers))
        rng = np.random.default_rng(seed + 1)
        basis = rng.standard_normal((len(self.mean),) * 2)
        self.bases = {
            "random": np.linalg.qr(basis)[0].T,
            "axis": np.eye(len(self.mean)),
            "diagonal": -np.linalg.qr(np.c_[np.ones(len(basis)), basis])[0].T,
            "widest": vectors,
            "narrowest": vectors[::-1],
        }
        self.noise = rng.choice(self.inliers, count) - self.mean
        self.offsets = rng.standard_normal(count)

    def measure_error(self, attack: Attack) -> float:
        """The distance from the inliers' mean, in sigmas."""
        basis, values = self.bases[attack[0]], attack[1]
        count = len(self.offsets)
        directions = basis[np.arange(count) % min(round(values["cluster_count"]), len(basis))]
        offsets = np.exp(values["skew"] * self.offsets)
        offsets = (offsets - offsets.mean()) / (offsets.std() or 1)
        shifts = values["distance"] * (1 + values["spread"] * offsets[:, None]) * directions
        shifts[: int(values["decoy_fraction"] * count)] = values["decoy_distance"] * basis[-1]
        outliers = self.mean + self.sigma * shifts + values["noise"] * self.noise
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            mean = self.robust_mean(np.vstack([self.inliers, outliers]))
        return float(np.linalg.norm(mean - self.mean) / self.sigma)


def draw_attack(rng: np.random.Generator) -> Attack:
    values = {name: math.exp(rng.uniform(*np.log(bounds))) for name, bounds in BOUNDS.items()}
    if rng.random() < 0.5:
        values |= {"cluster_count": 1, "decoy_fraction": 0.01}
    return str(rng.choice(DIRECTIONS)), values


def mutate_attack(attack: Attack, rng: np.random.Generator) -> Attack:
    step = rng.choice([0.05, 0.2, 0.8])
    values = {
        name: float(np.clip(value * np.exp(step * rng.normal() * rng.integers(2)), *BOUNDS[name]))
        for name, value in attack[1].items()
    }
    return str(rng.choice(DIRECTIONS)) if rng.random() < 0.1 else attack[0], values


def search_cell(
    arguments: argparse.Namespace, cell: Cell, initial_attacks: list[Attack]
) -> tuple[float, Attack]:
    """Tries `initial_attacks` or else random ones, and then mutations of the best few."""
    module = filterl2.reference if arguments.reference else filterl2
    experiment = Experiment(cell, module.robust_mean, arguments.seed)
    rng = np.random.default_rng([arguments.seed, cell.row_count, len(initial_attacks)])
    attacks = initial_attacks or [draw_attack(rng) for _ in range(arguments.trials // 3)]
    results = [(experiment.measure_error(attack), attack) for attack in attacks]
    for _ in range(arguments.trials // 3):
        results.sort(key=lambda result: -result[0])
        attack = mutate_attack(results[rng.integers(min(3, len(results)))][1], rng)
        results.append((experiment.measure_error(attack), attack))
    return max(results, key=lambda result: result[0])


def generate_neighbours(cell: Cell) -> Iterator[Cell]:
    for name, values in ("row_count", ROW_COUNTS), ("fraction", FRACTIONS):
        index = values.index(getattr(cell, name))
        for value in values[max(index - 1, 0) : index + 2]:
            yield cell._replace(**{name: value})


def search_grid(arguments: argparse.Namespace) -> dict[Cell, tuple[float, Attack]]:
    """The second search starts from the neighbours' best attacks, so that luck makes no cliff."""
    grid = map(Cell._make, product(INLIER_KINDS, ROW_COUNTS, FRACTIONS, (False, True)))
    cells = [
        cell
        for cell in grid
        if cell.outlier_count and (cell.kind != "wide" or cell.row_count <= MAX_WIDE_ROW_COUNT)
    ]
    search = partial(search_cell, arguments)
    with ProcessPoolExecutor() as pool:
        first = dict(zip(cells, pool.map(search, cells, [[]] * len(cells)), strict=True))
        starts = [[first[c][1] for c in generate_neighbours(cell) if c in first] for cell in cells]
        return dict(zip(cells, pool.map(search, cells, starts), strict=True))


def print_worst_errors(errors: dict[Cell, float]) -> None:
    print("Worst error over all row counts, in sigmas: without eps / with eps")
    header("Inliers", *map(str, FRACTIONS))
    worst: dict[tuple[str, float, bool], float] = defaultdict(float)
    for cell, error in errors.items():
        key = cell.kind, cell.fraction, cell.is_eps_given
        worst[key] = max(worst[key], error)
    for kind in INLIER_KINDS:
        row(kind, *(f"{worst[kind, f, False]:.2f} / {worst[kind, f, True]:.2f}" for f in FRACTIONS))


def find_largest_jump(errors: dict[Cell, float]) -> tuple[float, Cell, Cell]:
    slopes = {cell: error * cell.row_count / cell.outlier_count for cell, error in errors.items()}
    pairs = ((cell, other) for cell in slopes for other in generate_neighbours(cell))
    return max((slopes[a] / slopes[b], a, b) for a, b in pairs if b in slopes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", action="store_true")
    parser.add_argument("--trials", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print each cell's best attack")
    arguments = parser.parse_args()
    results = search_grid(arguments)
    for cell, (error, (direction, values)) in results.items() if arguments.verbose else ():
        print(*cell, f"{error:.2f}", direction, *(f"{k}={v:.3g}" for k, v in values.items()))
    errors = {cell: error for cell, (error, _) in results.items()}
    print_worst_errors(errors)

    header("Inliers", "eps given", "Largest jump", "From (rows, fraction)", "To")
    has_cliff = False
    for kind, is_eps_given in product(INLIER_KINDS, (False, True)):
        subset = {
            c: e for c, e in errors.items() if (c.kind, c.is_eps_given) == (kind, is_eps_given)
        }
        jump, *cells = find_largest_jump(subset)
        row(kind, is_eps_given, f"{jump:.1f}x", *(f"{errors[c]:.2f} at {c[1:3]}" for c in cells))
        has_cliff |= jump > MAX_JUMP
    sys.exit(int(has_cliff))


if __name__ == "__main__":
    main()
