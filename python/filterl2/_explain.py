"""Why rows were flagged, and what their removal did to each column's mean."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ._column_statistics import find_largest
from ._filtered_data import FilteredData, get_column_name
from ._inputs.axes import Axis
from ._label_text import format_label, get_prefix
from ._result import FilterResult
from ._types import Array, Floats

#: A row lists columns until they hold this fraction of its squared deviations,
_TARGET_FRACTION = 0.9
#: and then those beyond this many standard deviations, so that one sentinel cannot hide another.
_MIN_EXTREME_DEVIATION = 5.0
#: Exceeds the width of the range of the logarithms of float64.
_LOG_RANGE = 2000.0
_REPR_ROW_COUNT, _REPR_COLUMN_COUNT = 5, 3


class ColumnDeviation(NamedTuple):
    """One cell of a flagged row."""

    name: Any  #: a frame's column label, else the index, as a tuple if a row has several axes
    value: float
    deviation: float  #: from the kept rows' mean, in their standard deviations


class RowExplanation(NamedTuple):
    """A row, and the columns in which it deviates most."""

    label: Any  #: the pandas index label, else `position`
    position: int | tuple[int, ...]  #: a tuple if `axis` names several axes
    score: float
    columns: tuple[ColumnDeviation, ...]  #: by decreasing magnitude of the deviation
    explained_fraction: float  #: of the row's sum of squared deviations that `columns` hold


@dataclass(frozen=True, eq=False, repr=False)
class OutlierExplanation:
    """The columns behind each flagged row, and each column's shift.

    Attributes
    ----------
    rows
        One entry for each flagged row, by decreasing score, with the fields ``label``,
        ``position``, ``score``, ``columns`` and ``explained_fraction``. Each of its ``columns``
        has a ``name``, a ``value`` and a ``deviation`` in the kept rows' standard deviations.
        A low ``explained_fraction`` means that the deviation is spread over many more columns.
    shifts
        The robust mean less the plain mean, in standard errors of the robust mean. It is shaped
        like the mean: a Series for a pandas frame, and otherwise NumPy float64.
    column_names
        A frame's column labels, or None for other input.
    row_count
        The number of rows of ``X``.
    """

    rows: tuple[RowExplanation, ...]
    shifts: Any
    column_names: tuple[Any, ...] | None
    row_count: int

    def to_records(self) -> list[dict[str, Any]]:
        """One dict for each listed cell, as ``pandas.DataFrame`` takes them."""
        return [
            {"row": row.label, "column": name, "value": value, "deviation": deviation}
            for row in self.rows
            for name, value, deviation in row.columns
        ]

    def __repr__(self) -> str:
        lines = [f"OutlierExplanation: {len(self.rows):,} of {self.row_count:,} rows flagged"]
        lines += [_format_row(row) for row in self.rows[:_REPR_ROW_COUNT]]
        if len(self.rows) > _REPR_ROW_COUNT:
            lines.append(f"  ... and {len(self.rows) - _REPR_ROW_COUNT:,} more")
        shape, shifts = np.shape(self.shifts), np.ravel(self.shifts)
        largest = [
            f"{_format_name(get_column_name(i, self.column_names, shape))} ({shifts[i]:+.3g})"
            for i in find_largest(shifts, _REPR_COLUMN_COUNT)
        ]
        if largest:
            lines.append("  largest shifts in standard errors: " + ", ".join(largest))
        return "\n".join(lines)


def explain_outliers(
    X: Any,
    result: FilterResult,
    *,
    sample_weight: Any = None,
    axis: Axis = 0,
    max_columns: int = 5,
) -> OutlierExplanation:
    """Name the columns in which each flagged row deviates, and measure each column's shift.

    Missing cells are skipped one by one. A deviation is infinite for an infinite value, and for
    any other value than the constant in a column where the kept rows are constant.

    Parameters
    ----------
    X : array-like
        The data that ``result`` came from. Dask and GPU data is copied into host memory.
    result : FilterResult
        From `filterl2.robust_filter` or `filterl2.filter_l2`.
    sample_weight, axis
        As they were given to the filter.
    max_columns : int
        The maximum number of columns listed for each row.

    Returns
    -------
    OutlierExplanation

    Examples
    --------
    >>> import numpy as np, filterl2
    >>> X = np.random.default_rng(0).normal(size=(500, 4))
    >>> X[7, 2] = 999
    >>> (row,) = filterl2.explain_outliers(X, filterl2.robust_filter(X)).rows
    >>> row.label, row.columns[0].name, row.columns[0].value
    (7, 2, 999.0)
    """
    if isinstance(max_columns, bool) or not isinstance(max_columns, Integral):
        raise TypeError(f"max_columns must be an integer; got {type(max_columns).__name__}")
    if max_columns < 1:
        raise ValueError(f"max_columns must be at least 1; got {max_columns}")
    data = FilteredData(X, result, sample_weight, axis)
    rows = explain_rows(data, np.flatnonzero(data.outliers), int(max_columns))
    shifts = data.wrap_columns(data.statistics.shifts, "shifts")
    return OutlierExplanation(rows, shifts, data.column_names, data.reader.row_count)


def explain_rows(data: FilteredData, rows: Array, max_columns: int) -> tuple[RowExplanation, ...]:
    """The listed rows, by decreasing score."""
    statistics = data.statistics
    max_columns = min(max_columns, data.reader.column_count)
    zero_deviations = statistics.compute_deviations(np.zeros(len(statistics.mean)), slice(None))
    explanations = {}
    with np.errstate(all="ignore"):
        for block in data.reader.iterate_cells(rows, zero_deviations, max_columns):
            deviations = statistics.compute_deviations(block.values, block.columns)
            offsets = block.values - np.nan_to_num(statistics.mean)[block.columns]
            ranked = _rank_cells(deviations, offsets, block.columns, max_columns)
            counts, fractions = _count_listed_cells(deviations, ranked, block.omitted_squares)
            columns, values, listed_deviations = (
                np.take_along_axis(array, ranked, 1).tolist()
                for array in (block.columns, block.values, deviations)
            )
            labels, positions = data.get_row_labels(block.rows), data.get_positions(block.rows)
            for i, row in enumerate(block.rows.tolist()):
                names = map(data.get_column_name, columns[i][: counts[i]])
                cells = tuple(map(ColumnDeviation, names, values[i], listed_deviations[i]))
                explanations[row] = RowExplanation(
                    labels[i], positions[i], float(data.scores[row]), cells, float(fractions[i])
                )
    order = rows[np.argsort(-data.scores[rows], kind="stable")]
    return tuple(explanations[row] for row in order.tolist())


def _rank_cells(deviations: Floats, offsets: Floats, columns: Array, count: int) -> Array:
    """The indices of each row's `count` largest deviations. Offsets order the infinite ones."""
    is_infinite = np.isinf(deviations)
    keys = np.log(np.abs(np.where(is_infinite, offsets, deviations))) + _LOG_RANGE * is_infinite
    largest = np.argpartition(-keys, count - 1, axis=1)[:, :count]  # NaN sorts last
    order = np.lexsort([np.take_along_axis(key, largest, 1) for key in (columns, -keys)])
    return np.take_along_axis(largest, order, 1)


def _count_listed_cells(
    deviations: Floats, ranked: Array, omitted_squares: Floats
) -> tuple[Array, Floats]:
    """How many of `ranked` each row lists, and their fraction of its squared deviations."""
    magnitudes: Floats = np.where(np.isnan(deviations), 0.0, np.abs(deviations))
    largest = np.take_along_axis(magnitudes, ranked, 1)
    scale = np.where(largest[:, :1] > 0, largest[:, :1], 1)
    squares = np.nan_to_num((magnitudes / scale) ** 2, nan=1)  # inf / inf
    totals = squares.sum(axis=1) + np.nan_to_num(omitted_squares / scale[:, 0] ** 2)
    fractions = np.nan_to_num(np.take_along_axis(squares, ranked, 1) / totals[:, None])
    is_needed = fractions.cumsum(axis=1) - fractions < _TARGET_FRACTION
    is_listed = (largest > 0) & (is_needed | (largest >= _MIN_EXTREME_DEVIATION))
    return is_listed.sum(axis=1), (fractions * is_listed).sum(axis=1).clip(max=1)


def format_cell(cell: ColumnDeviation) -> str:
    """The text that follows the column's name."""
    return f" = {cell.value:.5g} ({cell.deviation:+.3g} sd)"


def _format_name(name: object) -> str:
    return get_prefix(name, "column") + format_label(name)


def _format_row(row: RowExplanation) -> str:
    cells = [
        _format_name(cell.name) + format_cell(cell) for cell in row.columns[:_REPR_COLUMN_COUNT]
    ]
    if cells and row.explained_fraction < 0.5:
        cells.append("spread over many columns")
    elif len(row.columns) > _REPR_COLUMN_COUNT:
        cells.append("...")
    return f"  row {format_label(row.label)}: {', '.join(cells) or 'no column deviates'}"
