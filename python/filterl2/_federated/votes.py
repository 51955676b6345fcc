"""What most of the clients' weight agrees on."""

from collections import defaultdict
from collections.abc import Hashable, Iterable


def find_most_common[T: Hashable](values: Iterable[T], votes: Iterable[float]) -> tuple[T, float]:
    """The value with the most votes, or the first such, and its fraction of all votes."""
    totals: dict[T, float] = defaultdict(float)
    for value, vote in zip(values, votes, strict=True):
        totals[value] += vote
    winner = max(totals, key=totals.__getitem__)
    return winner, totals[winner] / sum(totals.values())
