"""Weights for clients, from points whose distances are those between their updates."""

import math

import numpy as np

from .._driver import run_method
from .._inputs.arrays import to_table
from .._types import Array, Floats, Options, SolverStrategy

#: The most clients whose pairwise distances are computed.
MAX_EMBEDDED_CLIENT_COUNT = 1280
_DEFAULT_ATTACKER_PERCENT = 30
_MAX_EPS = 0.45


def count_default_attackers(client_count: int) -> int:
    return client_count * _DEFAULT_ATTACKER_PERCENT // 100


@np.errstate(all="ignore")
def compute_shortening_factors(updates: Array, sizes: Floats) -> Floats:
    """What to divide each update by.

    In one epoch, a site of k times the median size takes k times the steps. So its update is
    shortened by up to k, to no less than the median length.
    """
    lengths = np.hypot.reduce(updates, axis=1, initial=0, dtype=float)
    if not 0 < (median_length := np.sort(lengths)[len(updates) // 2]) < math.inf:
        return np.ones(len(updates))
    factors: Floats = np.fmin(lengths / median_length, sizes / np.median(sizes)).clip(1)
    return factors


def filter_clients(
    points: Array, options: Options, weights: Floats, n_threads: int | None, has_path: bool = True
) -> Floats:
    """What the default method's adversarial setting keeps of each client, relative to the most."""
    options, weights = _cap_dominant_weight(_allow_one_client(options, weights), weights)
    fraction = options.get("eps", count_default_attackers(len(points)) / len(points))
    options = options | {"attacker_fraction": fraction * has_path}
    if len(points) <= MAX_EMBEDDED_CLIENT_COUNT:
        options["strategy"] = SolverStrategy.GRAM
    kept: Floats = run_method(to_table(points), options, weights, n_threads)["row_weights"]
    return kept / float(kept.max())


def _allow_one_client(options: Options, weights: Floats) -> Options:
    """Raises a positive `eps` to one client's maximum fraction of the weight, if under a half."""
    if not options.get("eps") or len(weights) < 3:
        return options
    fractions = weights / weights.sum()
    return options | {"eps": float(fractions[fractions < 0.5].max(initial=options["eps"]))}


def _cap_dominant_weight(options: Options, weights: Floats) -> tuple[Options, Floats]:
    """One client with most of the weight has no variance, and would make all others outliers."""
    rest = np.sort(weights)[:-1]
    capped = weights.clip(None, rest.max(initial=rest.sum() / 2) or None)
    if "eps" not in options:
        return options, capped
    eps = options["eps"] * float(weights.sum() / capped.sum())
    return (options | {"eps": eps}, capped) if eps < _MAX_EPS else (options, weights)
