"""The array API's copy of cpp/src/kernels. Records have their arrays on the device."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

from array_api_compat import array_namespace

from .._types import Record
from .protocol import BIN_WIDTH, CLIP_RADIUS, FIRST_PROJECTION, MAX_BIN, MEAN_DISTANCE

_WEIGHT_TOLERANCE = 1e-10
_TIE_TOLERANCE = 1e-6
_MAD_TO_SIGMA = 1 / NormalDist().inv_cdf(0.75)


def compute_norms(rows: Any) -> Any:
    return array_namespace(rows).linalg.vector_norm(rows, axis=1)


def add_missing_cells(norms: Any, is_present: Any, missing_scales: Any) -> Any:
    """Each missing cell adds the square of its column's scale to that of its row's norm."""
    xp = array_namespace(norms)
    return xp.hypot(norms, compute_norms(xp.where(is_present, 0, missing_scales)))


def has_field(definition: Record, name: str) -> bool:
    return name in definition and 0 not in definition[name].shape


def evaluate_scores(definition: Record, y: Any, weights: Any, is_present: Any = None) -> Any:
    """With the mask `is_present`, `y` is filled."""
    xp = array_namespace(y)
    has_missing = is_present is not None and has_field(definition, "missing_scales")
    norms = compute_norms(y)
    scaled_norms = distances = xp.zeros_like(norms)
    if has_missing:
        norms = add_missing_cells(norms, is_present, definition["missing_scales"])
    if has_field(definition, "column_factors"):
        factors = definition["column_factors"]
        scaled_norms = compute_norms(y * factors)
        if has_missing:
            scales = definition["missing_scales"] * factors
            scaled_norms = add_missing_cells(scaled_norms, is_present, scales)
    if has_field(definition, "mean"):
        distances = compute_norms(y - definition["mean"])
    scores = xp.stack([norms, scaled_norms, distances], axis=1)
    if not has_field(definition, "directions"):
        return scores
    return append_projections(definition, scores, y @ definition["directions"], weights)


def append_projections(definition: Record, norms: Any, raw: Any, weights: Any) -> Any:
    """All scores, from the three `norms` and `raw`, which is y times the directions."""
    xp = array_namespace(raw)
    projections = raw - definition["centers"] if has_field(definition, "centers") else raw
    if has_field(definition, "leverage_factors"):
        squares = (raw - definition["mean_projections"]) ** 2
        earlier = xp.cumulative_sum(squares, axis=1, include_initial=True)[:, :-1]
        residuals = norms[:, MEAN_DISTANCE, None] ** 2 - earlier
        leverages = definition["leverage_factors"] * residuals
        if not has_field(definition["transform"], "whitening"):
            leverages = weights[:, None] * leverages
        projections = projections * (1 - xp.where(leverages > 0, xp.clip(leverages, 0, 1), 0))
    return xp.concat([norms, projections], axis=1)


def apply_action(action: Record, scores: Any, kept: Any) -> Any:
    xp = array_namespace(scores)
    if "forms" in action:
        terms = (scores[:, FIRST_PROJECTION:] @ action["forms"] - action["offsets"]) ** 2
        taus = xp.sum(xp.reshape(terms, (terms.shape[0], -1, action["forms"].shape[0])), axis=2)
        return kept * xp.prod(xp.where(taus < 1, 1 - taus, 0), axis=1)
    low, high = action["low"], action["high"]
    is_inside = ((low <= scores) & (scores <= high)) | ((low == -math.inf) & (high == math.inf))
    return xp.where(xp.all(is_inside, axis=1), kept, kept * action["factor"])


def compute_histograms(request: Record, scores: Any, sample_weights: Any, kept: Any) -> Any:
    """The weights and the counts, each with a row for each column of ``Histograms``."""
    xp = array_namespace(scores)
    offsets, radii = scores - request["centers"], request["radii"]
    ratios = (xp.abs(offsets) + request["offsets"]) / (radii + request["offsets"])
    bins = xp.clip(xp.where(xp.isnan(ratios), MAX_BIN, xp.log(ratios) / BIN_WIDTH + 1), 1, MAX_BIN)
    is_counted = ~(xp.abs(offsets) < radii) & (radii < math.inf)
    score_count = scores.shape[1]
    columns = xp.cumulative_sum(xp.ones_like(radii)) - 1 + score_count * (offsets < 0)
    indices = xp.astype(columns * (MAX_BIN + 1) + xp.floor(bins), xp.int64)[is_counted]
    counts = xp.clip(sample_weights * request["count_factor"], 0, 1)
    totals = [
        xp.bincount(
            indices,
            weights=xp.broadcast_to((values * kept)[:, None], scores.shape)[is_counted],
            minlength=2 * score_count * (MAX_BIN + 1),
        )
        for values in (sample_weights, counts)
    ]
    return xp.reshape(xp.astype(xp.stack(totals), xp.float64), (2, 2 * score_count, MAX_BIN + 1))


def compute_outlier_scores(scorer: Record, scores: Any) -> Any:
    xp = array_namespace(scores)
    values = scores[:, MEAN_DISTANCE:] ** 2 @ scorer["forms"]
    values = xp.log(xp.where(values < 1e300, xp.clip(values, 0, None), 1e300) + 1e-12)
    largest = xp.max((values - scorer["centers"]) / scorer["scales"], axis=1)
    return 0.5 + largest / (2 + 2 * xp.abs(largest))


class _Quantiles:
    """Of each column, under weights for each row or each cell that sum to 1."""

    def __init__(self, values: Any, weights: Any) -> None:
        self.xp = xp = array_namespace(values)
        order = xp.argsort(values, axis=0)
        self.values = xp.take_along_axis(values, order, axis=0)
        self.weights = (
            weights[order] if weights.ndim == 1 else xp.take_along_axis(weights, order, axis=0)
        )
        self._cumulative = xp.cumulative_sum(self.weights, axis=0)

    def get_lower(self, level: Any) -> Any:
        ranks = self.xp.count_nonzero(self._cumulative[:-1] < level - _WEIGHT_TOLERANCE, axis=0)
        return self.xp.take_along_axis(self.values, ranks[None], axis=0)[0]

    def get_upper(self, level: float) -> Any:
        return self.get_lower(1 - level + 2 * _WEIGHT_TOLERANCE)


class ColumnScales(NamedTuple):
    """A vector of each statistic, in the units of x / 2."""

    medians: Any
    factors: Any
    steps: Any
    tail_scales: Any
    clipped_means: Any
    clipped_norms: Any  #: the root mean square offset from the median

    def compute_missing_scales(self, fill_halves: Any) -> Any:
        xp = array_namespace(self.medians)
        offsets = xp.minimum(xp.abs(fill_halves - self.medians), self.clipped_norms)
        return xp.sqrt(self.clipped_norms - offsets) * xp.sqrt(self.clipped_norms + offsets)


def estimate_column_scales(request: Record, halves: Any, weights: Any) -> ColumnScales:
    """`weights` has a positive entry for each row, or a non-negative one for each cell."""
    xp = array_namespace(halves)
    options, eps = request["scale_options"], request["eps"]
    level, growth = 1 - options["step_level"] / 2, options["max_scale_growth"]
    totals = xp.sum(weights, axis=0)
    probabilities = weights / xp.where(totals > 0, totals, 1)
    if weights.ndim == 2:
        # Cells of weight 0 sort last, past every quantile. A column of only those keeps its fill.
        halves = xp.where((weights > 0) | (totals == 0), halves, math.inf)
    values = _Quantiles(halves, probabilities)
    medians = values.get_lower(0.5) / 2 + values.get_upper(0.5) / 2
    short_sides = xp.minimum(values.get_lower(level) - medians, medians - values.get_upper(level))
    deviations = _Quantiles(xp.abs(halves - medians), probabilities)
    mads = deviations.get_lower(0.5)
    is_tied = xp.abs(deviations.values - mads) <= _TIE_TOLERANCE * mads
    tied = xp.sum(deviations.weights * is_tied, axis=0)
    step_levels = xp.clip(tied + (1 - tied) * options["step_level"], 0.5, 1)
    steps = _MAD_TO_SIGMA * deviations.get_lower(step_levels)
    scales = xp.minimum(_MAD_TO_SIGMA * deviations.get_lower((1 + tied) / 2), growth * steps)
    tails = xp.minimum(growth * steps, deviations.get_lower(1 - eps) / options["tail_quantile"])
    predicted = xp.minimum(tails, mads * (mads / (short_sides - mads)))
    tails = xp.where(short_sides > mads, predicted, tails)
    min_scales = deviations.get_lower(min(0.5 + eps, 1 - eps))
    divisors = xp.maximum(xp.maximum(scales, min_scales), tails)
    is_known = (mads > 0) | (1 - tied >= request.get("min_untied_fraction", 0))
    factors = xp.where((divisors > 0) & is_known, xp.clip(1 / divisors, 0, 1e307), 0)
    z = xp.clip(
        xp.where(factors > 0, (values.values - medians) * factors, 0), -CLIP_RADIUS, CLIP_RADIUS
    )
    units = xp.where(factors > 0, 1 / factors, 0)
    means = medians + units * xp.sum(values.weights * z, axis=0)
    norms = units * xp.sqrt(xp.sum(values.weights * z**2, axis=0))
    return ColumnScales(medians, factors, steps, tails, means, norms)


def make_column_statistics(request: Record, columns: ColumnScales, missing_scales: Any) -> Record:
    """``ColumnStatistics`` without its per-row fields. `missing_scales` is None unless filled."""
    xp = array_namespace(columns.medians)
    unit, end = 2 * request["scale"], None if request["needs_columns"] else 0
    statistics = {
        "medians": 2 * columns.medians[:end],
        "factors": xp.clip(columns.factors[:end] / unit, 0, 1e307),
        "steps": columns.steps[:end] * unit,
        "tail_scales": columns.tail_scales[:end] * unit,
        "max_step": xp.max(columns.steps) * unit,
        "max_tail_scale": xp.max(columns.tail_scales) * unit,
    }
    if missing_scales is not None:
        statistics["clipped_means"] = 2 * columns.clipped_means[:end]
        statistics["missing_scales"] = missing_scales[:end] * unit
    return statistics


def describe_columns(
    request: Record, halves: Any, coefficients: Any, is_present: Any = None, fill_halves: Any = None
) -> Record:
    """`halves` holds x / 2, filled if `is_present` is given. `coefficients` are those of the
    fingerprints."""
    xp = array_namespace(halves)
    is_used = request["weights"] > 0
    weights = request["weights"][is_used]
    if is_present is not None:
        weights = xp.where(is_present[is_used], weights[:, None], 0)
    columns = estimate_column_scales(request, halves[is_used], weights)
    unit, offsets = 2 * request["scale"], halves - columns.medians
    scaled = offsets * columns.factors
    norms, scaled_norms = compute_norms(offsets * unit), compute_norms(scaled)
    scales = None if is_present is None else columns.compute_missing_scales(fill_halves)
    if scales is not None:
        norms = add_missing_cells(norms, is_present, scales * unit)
        scaled_norms = add_missing_cells(scaled_norms, is_present, scales * columns.factors)
    return make_column_statistics(request, columns, scales) | {
        "norms": xp.stack([norms, scaled_norms], axis=1),
        "fingerprints": xp.sum(scaled * coefficients, axis=1) + scaled_norms,
    }
