"""Algorithm 1 in plain NumPy. docs/algorithm.md states it; docs/proofs.md proves it."""

import math

import numpy as np

from .._errors import FilterError
from .._types import Floats
from ._problem import Problem
from ._statistics import compute_spectrum


def run_algorithm1(problem: Problem, sigma: float, threshold: float, eps: float) -> list[Floats]:
    """The kept fraction of each row, at the start and after each step."""
    rows, weights = problem.rows, problem.weights
    iterates = [kept := np.ones(len(rows))]
    while True:
        mean, (deviation,), directions = compute_spectrum(rows, weights * kept)
        deviation = float(deviation) * problem.unit
        if deviation <= sigma * math.sqrt(threshold):
            return iterates
        iterates.append(kept := downweight_rows(weights, kept, (rows - mean) @ directions[:, 0]))
        survivors = rows[weights * kept > 0]
        is_collapsed = (survivors == survivors[:1]).all() and weights[kept > 0].sum() < 1 - eps
        if weights @ (1 - kept) > 2 * eps or is_collapsed:
            raise FilterError(
                f"the data contradicts sigma={sigma:g} with eps={eps:.4g}: the variance in one "
                f"direction is still {deviation * deviation:g}, over {threshold:g} * sigma**2"
            )


def downweight_rows(weights: Floats, kept: Floats, offsets: Floats) -> Floats:
    """Multiplies `kept` by 1 - tau / tau_max, where tau is the square of `offsets`."""
    max_offset = np.abs(offsets[weights * kept > 0]).max()
    result: Floats = kept * (1 - (offsets.clip(-max_offset, max_offset) / max_offset) ** 2)
    return result
