"""Converts any input to float64 rows for the reference methods, and their weights to a result."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .._backends.protocol import MIN_KEPT_FRACTION
from .._errors import make_nonfinite_error
from .._inputs.arrays import to_table
from .._result import FilterResult, to_result
from .._types import Floats, Options
from ._statistics import compute_median, compute_spectrum, weight_cells

#: Values under 2**960 leave room for any sum or norm of them.
_MAX_EXPONENT = 960


class Problem:
    """The rows of ``X`` that have cells and no inf, less their medians and divided by `unit`."""

    #: If the axes are arbitrary, replaces the result of `describe_columns`, with one floor of each
    #: kind for every direction.
    profile: tuple[Floats, Floats] | None = None

    def __init__(self, X: Any, sample_weight: Any, options: Options) -> None:
        self._table = table = to_table(X)
        values = np.vstack(list(table.iterate_rows(np.arange(table.row_count))))
        weights = table.normalize_sample_weight(sample_weight)
        weights = np.ones(table.row_count) if weights is None else weights
        if "forbid_nonfinite" in options and not np.isfinite(values[weights > 0]).all():
            raise make_nonfinite_error(table.find_nonfinite_columns(), True)
        self._is_empty, has_inf = np.isnan(values).all(axis=1), np.isinf(values).any(axis=1)
        self._is_used = is_used = ~(self._is_empty | has_inf)
        if weights[has_inf].sum() >= weights[is_used].sum() and weights[has_inf].any():
            raise make_nonfinite_error(table.find_nonfinite_columns(), False)
        values, weights = values[is_used], weights[is_used]
        if not weights.any():  # one row without cells stands in for the data
            values, weights = np.full((1, values.shape[1]), np.nan), np.ones(1)
            is_used[:] = False
        self.weights: Floats = weights / weights.sum()
        self.present = ~np.isnan(values)
        values[~self.present] = 0
        self.unit = math.ldexp(1, max(math.frexp(np.abs(values).max())[1] - _MAX_EXPONENT, 0))
        cell_weights = weight_cells(self.weights, self.present)
        self.median = compute_median(values / self.unit, cell_weights)
        self.rows: Floats = np.where(self.present, values / self.unit - self.median, 0)
        self.epsilon = float(np.finfo(np.float32 if table.is_float32() else np.float64).eps)

    def replace_rows(
        self, rows: Floats, weights: Floats, profile: tuple[Floats, Floats] | None = None
    ) -> Self:
        """A problem with other rows, in which NaN is a missing cell."""
        other = copy.copy(self)
        other.weights, other.present, other.profile = weights, ~np.isnan(rows), profile
        other.rows = np.where(other.present, rows, 0)
        return other

    def compute_mean(self, kept: Floats) -> Any:
        """In the form of the input."""
        mean = (self.median + self.compute_present_means(kept)) * self.unit
        return self._table.wrap_means(mean)

    @np.errstate(invalid="ignore")
    def compute_present_means(self, kept: Floats) -> Floats:
        weights = self.weights * kept / (self.weights @ kept)
        means: Floats = weights @ (self.rows * self.present) / (weights @ self.present)
        return means

    def build_result(self, iterates: Sequence[Floats], scores: Floats) -> FilterResult:
        """`iterates` holds the kept fraction of each row, at the start and after each round.

        `scores` may be any real numbers, and are mapped into (0, 1).
        """
        history = []
        for index, kept in enumerate(iterates):
            deviation = float(compute_spectrum(self.rows, self.weights * kept).deviations[0])
            removed, top_sigma = float(self.weights @ (1 - kept)), deviation * self.unit
            history.append({"rule_count": index, "removed": removed, "top_sigma": top_sigma})
        scores = 0.5 + scores / (2 + 2 * np.abs(scores)) + (kept < MIN_KEPT_FRACTION)
        fractions = self.weights * kept @ self.present / (self.weights @ kept)
        fields = {
            "mean": self.compute_mean(kept),
            "row_weights": self._expand(kept, 0, 1, "weights"),
            "row_scores": self._expand(scores, np.inf, 0, "scores"),
        }
        fields |= {"removed": removed, "history": history, "sigma_upper_bound": top_sigma}
        return to_result(fields | {"min_present_fraction": fractions[fractions > 0].min(initial=1)})

    def _expand(self, values: Floats, inf_value: float, empty_value: float, name: str) -> Any:
        expanded = np.where(self._is_empty, float(empty_value), inf_value)
        expanded[self._is_used] = values
        return self._table.wrap_rows(expanded, name)
