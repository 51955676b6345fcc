"""What a filter returns."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ._backends.protocol import MIN_KEPT_FRACTION
from ._types import Record
from ._validation import validate_eps, validate_sigma


class Round(NamedTuple):
    """The kept rows at one measurement of their spectrum."""

    n_iter: int  #: rounds that had changed the weights by then
    removed: float
    top_eigenvalue: float


@dataclass(frozen=True, eq=False, repr=False)
class FilterResult:
    """A robust mean, and the weights that give it.

    Attributes
    ----------
    mean
        The mean of ``X`` under ``weights`` times ``sample_weight``, column by column over the
        cells that are present.
    weights
        The fraction of each row that was kept, in [0, 1]. Like ``outliers`` and ``scores``, it
        has the shape of ``X`` along ``axis``.
    outliers
        True for rows that kept less than half of their weight, or that hold inf.
    scores
        Higher is more outlying: in [0, 1], plus 1 for outliers, and infinite for rows
        that hold inf.
    removed
        The fraction of the weight that was removed, among the rows without inf.
    top_eigenvalue
        The kept rows' variance along their top eigenvector, in the units of ``X``.
    n_iter
        The number of rounds that changed the weights.
    history
        Each measurement of the spectrum, in order.
    """

    mean: Any
    weights: Any
    outliers: Any
    scores: Any
    removed: float
    top_eigenvalue: float
    n_iter: int
    history: tuple[Round, ...]
    _sigma_upper_bound: float = field(repr=False)
    _min_present_fraction: float = field(default=1.0, repr=False)

    def error_bound(self, sigma: float, eps: float) -> float:
        """An upper bound on the distance from ``mean`` to the inliers' mean.

        Parameters
        ----------
        sigma : float
            An upper bound on the inliers' standard deviation in every direction.
        eps : float
            An upper bound on the outliers' fraction of the weight.

        Returns
        -------
        float
            Infinite if ``eps + removed`` is at least 1. With missing cells it is an estimate: the
            bound for the filled data, over the rarest column's fraction of the kept weight.
        """
        sigma, eps = validate_sigma(sigma), validate_eps(eps)
        removed = max(self.removed, 0)  # a pickle of version 0.1.0 can hold -2e-16
        overlap = 1 - eps - removed
        if overlap <= 0:
            return math.inf
        spread = sigma * math.sqrt(removed) + self._sigma_upper_bound * math.sqrt(eps)
        return spread / math.sqrt(overlap) / self._min_present_fraction

    def __repr__(self) -> str:
        return (
            f"FilterResult(mean of shape {tuple(np.shape(self.mean))}, removed={self.removed:.2%}, "
            f"top_eigenvalue={self.top_eigenvalue:.4g}, n_iter={self.n_iter})"
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_sigma_ceiling" in state:  # format 1
            state["_sigma_upper_bound"] = state.pop("_sigma_ceiling")
        vars(self).update(state)


@dataclass(frozen=True, eq=False, repr=False)
class GroupFilterResult:
    """The robust mean of each group, and the weights that give it.

    A row with a missing label, or in a group whose sample weights are all zero, is left out: it has
    weight 0 and score NaN, and is not an outlier.

    Attributes
    ----------
    labels
        The distinct labels, sorted.
    means
        One mean for each label.
    weights, outliers, scores
        As in `FilterResult`, for each row within its own group, in the order of ``X``.
    """

    labels: Any
    means: Any
    weights: Any
    outliers: Any
    scores: Any

    def __repr__(self) -> str:
        return (
            f"GroupFilterResult(means of shape {tuple(self.means.shape)}, "
            f"{int(self.outliers.sum())} outliers in {len(self.outliers)} rows)"
        )


def make_empty_result(mean: Any, weights: Any, scores: Any) -> FilterResult:
    """For input with no rows, whose variance is undefined."""
    history = [{"rule_count": 0, "removed": 0.0, "top_sigma": math.nan}]
    fields = {"mean": mean, "row_weights": weights, "row_scores": scores, "history": history}
    return to_result(fields | {"removed": 0.0, "sigma_upper_bound": math.nan})


def to_result(fields: Record) -> FilterResult:
    """From the core's ``FitResult``."""
    outliers = fields["row_weights"] < MIN_KEPT_FRACTION
    if hasattr(outliers, "to_frame"):  # a labelled series
        outliers = outliers.rename("outliers")
    history = [  # a float power would raise on overflow
        Round(entry["rule_count"], entry["removed"], entry["top_sigma"] * entry["top_sigma"])
        for entry in fields["history"]
    ]
    return FilterResult(
        fields["mean"],
        fields["row_weights"],
        outliers,
        fields["row_scores"],
        fields["removed"],
        history[-1].top_eigenvalue,
        history[-1].n_iter,
        tuple(history),
        fields["sigma_upper_bound"],
        fields.get("min_present_fraction", 1.0),
    )
