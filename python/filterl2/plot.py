"""A picture of what a filter did."""

import math
from typing import Any

import numpy as np

from ._column_statistics import find_largest
from ._errors import require_extra
from ._explain import explain_rows, format_cell
from ._filtered_data import FilteredData
from ._inputs.axes import Axis
from ._label_text import get_prefix
from ._plot_direction import project_rows
from ._result import FilterResult
from ._row_readers import MAX_COORDINATE
from ._types import Array, Floats

with require_extra("plot", "filterl2.plot"):
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    from ._plot_bars import BAR_COUNT, Bar, draw_bars, fit_label, measure_width

__all__ = ["diagnose"]

_KEPT_COLOR, _REMOVED_COLOR = "#2b7bba", "#e0602a"
_BINS = 60
_LOG_TICKS = 7
_MARKER_HEIGHT = 0.86
#: When removed rows lie this many times farther out than kept ones, the axis turns logarithmic.
_MAX_LINEAR_RATIO = 12
#: Maximum widths in points, at this figure size: of a column name, of a row label, and of that
#: label together with its cell.
_COLUMN_WIDTH, _LABEL_WIDTH, _ROW_WIDTH = 135, 120, 312
#: A column that contributes less to the direction, relative to the first, is not listed.
_MIN_CONTRIBUTION = 1e-3


def diagnose(X: Any, result: FilterResult, *, sample_weight: Any = None, axis: Axis = 0) -> Figure:
    """Plot the rows along the direction that exposes the outliers, and name rows and columns.

    The panels are the rows' histogram, the variance by round, the columns that dominate the
    direction, the columns whose means moved most, and the highest-scoring rows. If no finite row
    was removed, the direction is the widest one.

    Parameters
    ----------
    X : array-like
        The data that ``result`` came from. Dask and GPU data is copied into host memory.
    result : FilterResult
        From `filterl2.robust_filter` or `filterl2.filter_l2`.
    sample_weight, axis
        As they were given to the filter.

    Returns
    -------
    matplotlib.figure.Figure
    """
    data = FilteredData(X, result, sample_weight, axis)
    coordinates, unit, contributions = project_rows(data)
    is_drawn = ~np.isnan(coordinates)
    coordinates, outliers = coordinates[is_drawn], data.outliers[is_drawn]
    weights = data.sample_weight[is_drawn] / (data.sample_weight[is_drawn].sum() or 1)
    plain_mean = float(weights @ coordinates)
    plain_std = min(math.sqrt(weights @ (coordinates - plain_mean) ** 2) * unit, MAX_COORDINATE)

    figure = pyplot.figure(figsize=(11, 6), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=(1.7, 1))
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    histogram, rounds = top.subplots(1, 2, width_ratios=(2.3, 1))
    direction, shifts, rows = bottom.subplots(1, 3, width_ratios=(1, 1, 1.6))
    _draw_histogram(histogram, coordinates, outliers, plain_mean, int((~is_drawn).sum()))
    histogram.set_xlabel("distance from the robust mean" + (f" / {unit:.0e}" if unit != 1 else ""))
    _draw_rounds(rounds, result, plain_std**2)
    _draw_direction(direction, data, contributions, _get_color(outliers.any()))
    _draw_shifts(shifts, data)
    _draw_top_rows(rows, data)
    return figure


def _get_color(is_removed: object) -> str:
    return _REMOVED_COLOR if is_removed else _KEPT_COLOR


def _fit_column_name(name: object, max_points: float, suffix: str = "") -> str:
    return fit_label(name, max_points, get_prefix(name, "column") + "{}" + suffix)


def _make_column_bars(data: FilteredData, values: Floats, spec: str, color: str) -> list[Bar]:
    """The columns with the largest `values`, which are printed with the format `spec`."""
    bars = []
    for index in find_largest(values, BAR_COUNT).tolist():
        name = _fit_column_name(data.get_column_name(index), _COLUMN_WIDTH)
        bars.append(Bar(name, float(values[index]), format(values[index], spec), color))
    return bars


def _draw_direction(axes: Axes, data: FilteredData, contributions: Floats, color: str) -> None:
    contributions = contributions * (contributions >= _MIN_CONTRIBUTION * contributions.max())
    bars = _make_column_bars(data, contributions, ".2%", color)
    draw_bars(axes, "Columns in that direction", bars, "no column varies")


def _draw_shifts(axes: Axes, data: FilteredData) -> None:
    bars = _make_column_bars(data, data.statistics.shifts, "+.3g", _REMOVED_COLOR)
    title = "Mean shift in standard errors"
    if not bars:
        bars = _make_column_bars(data, data.statistics.std, ".3g", _KEPT_COLOR)
        title = "No shift; standard deviations"
    draw_bars(axes, title, bars, "no column varies")


def _draw_top_rows(axes: Axes, data: FilteredData) -> None:
    rows = find_largest(data.scores, BAR_COUNT)
    bars = []
    for index, row in zip(rows, explain_rows(data, rows, 1), strict=True):
        label = fit_label(row.label, _LABEL_WIDTH, get_prefix(row.label, "row") + "{}")
        text, deviation = "no column deviates", 0.0
        if row.columns:
            (cell,) = row.columns
            text = _fit_column_name(cell.name, _ROW_WIDTH - measure_width(label), format_cell(cell))
            deviation = cell.deviation
        bars.append(Bar(label, deviation, text, _get_color(data.outliers[index])))
    draw_bars(axes, "Highest-scoring rows, and their most deviant cell", bars, "every score is 0")


def _draw_histogram(
    axes: Axes, coordinates: Floats, outliers: Array, plain_mean: float, omitted_count: int
) -> None:
    max_kept = float(np.abs(coordinates[~outliers]).max(initial=0))
    low, high = float(coordinates.min(initial=0)), float(coordinates.max(initial=0))
    max_kept = max_kept or max(-low, high) or 1.0
    if max(-low, high) > _MAX_LINEAR_RATIO * max_kept:
        axes.set_xscale(
            "symlog",
            linthresh=max_kept,
            linscale=max(1, math.log10(max(-low, high) / max_kept) / 4),
        )
        axes.locator_params("x", numticks=_LOG_TICKS)
    scale = axes.xaxis.get_transform()
    ends = scale.transform(np.array([low - max_kept / 20, high + max_kept / 20]))
    edges = scale.inverted().transform(np.linspace(ends[0], ends[1], _BINS + 1))
    edges[0], edges[-1] = min(edges[0], low), max(edges[-1], high)

    max_count = 1
    for name, rows, color in (
        ("kept", ~outliers, _KEPT_COLOR),
        ("removed", outliers, _REMOVED_COLOR),
    ):
        counts, _ = np.histogram(coordinates[rows], edges)
        axes.stairs(
            counts, edges, fill=True, color=color, alpha=0.75, label=f"{name} ({rows.sum():,})"
        )
        max_count = max(max_count, int(counts.max()))
    axes.axvline(0, ymax=_MARKER_HEIGHT, color="black", label="robust mean")
    axes.axvline(
        plain_mean,
        ymax=_MARKER_HEIGHT,
        color="black",
        linestyle=":",
        label="plain mean",
    )
    # A log scale shows one removed row beside a million kept ones. The top is left for the legend.
    axes.set(ylim=(0.6, 2 * max_count**1.25), yscale="log", ylabel="rows")
    title = "Rows along the direction that exposes the outliers"
    if not outliers.any():
        title = "Rows along the widest direction"
    axes.set_title(title + (f" ({omitted_count:,} infinite or empty)" if omitted_count else ""))
    axes.legend(ncols=4, loc="upper center", frameon=False, columnspacing=1)


def _draw_rounds(axes: Axes, result: FilterResult, variance_of_all: float) -> None:
    rounds = [entry.n_iter for entry in result.history]
    values = [min(entry.top_eigenvalue, MAX_COORDINATE**2) for entry in result.history]
    if rounds[0] > 0:  # the first rows went before any spectrum was measured
        before = max(variance_of_all, values[0])
        axes.plot([0, rounds[0]], [before, values[0]], ":", color=_KEPT_COLOR)
        axes.plot(0, before, "^", color=_KEPT_COLOR, label="at least")
        axes.legend(frameon=False)
        values_shown = [before, *values]
    else:
        values_shown = values
    axes.plot(rounds, values, "o-", color=_KEPT_COLOR, markersize=5)
    if 0 < 20 * min(values_shown) < max(values_shown):
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, 1.15 * max(values_shown) or 1)
    axes.set(title="Largest variance λ", xlabel="round", xlim=(-0.5, rounds[-1] + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
