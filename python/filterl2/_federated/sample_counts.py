"""Bounds the example counts that clients report, since a Byzantine client can inflate its own."""

import math
from collections.abc import Sequence

import numpy as np

from .._types import Floats, Options
from .client_weights import count_default_attackers

#: On average, the counts that may be false are clipped at this multiple of the next largest.
_COUNT_CLIP_FACTOR = 3
#: Beyond this multiple a count is replaced by the median count.
_COUNT_REJECT_FACTOR = 1000
#: A count that is not positive matters only if no kept client has a positive one.
_MIN_COUNT_FACTOR = 1e-30


def sanitize_counts(values: Sequence[object], options: Options) -> Floats:
    """The counts with invalid ones replaced."""
    counts = np.array(
        [min(v, 1e100) if isinstance(v, int | float) and v > 0 else 0 for v in values], float
    )
    positive = np.sort(counts[counts > 0])[::-1]
    if 2 * len(positive) <= len(counts):  # the clients with a count could all be Byzantine
        return np.ones(len(counts))
    honest_count = positive[min(_count_suspects(len(counts), options), len(positive) // 2)]
    counts[counts > _COUNT_REJECT_FACTOR * honest_count] = positive[len(positive) // 2]
    return counts.clip(_MIN_COUNT_FACTOR * honest_count, None)


def clip_counts(counts: Floats, options: Options) -> Floats:
    """Clips at the highest level at which the k largest counts, which may all be false, sum to at
    most 3 k times the next one. So a few large sites count for more than many false claims do."""
    descending = np.sort(counts)[::-1]
    valid_count = int((counts > _MIN_COUNT_FACTOR * descending[0]).sum())
    k = min(_count_suspects(len(counts), options), valid_count // 2)
    if k == 0:
        return counts
    suspects, max_total = descending[:k], _COUNT_CLIP_FACTOR * k * descending[k]
    # Entry i is the level that gives `max_total` if it clips exactly the i + 1 largest.
    unclipped_totals = np.r_[np.cumsum(suspects[:0:-1])[::-1], 0]
    return counts.clip(None, ((max_total - unclipped_totals) / np.arange(1, k + 1)).max())


def _count_suspects(client_count: int, options: Options) -> int:
    if "eps" in options:
        return math.ceil(options["eps"] * client_count)
    return max(count_default_attackers(client_count), 1)
