"""The calls that filter each group of rows by itself."""

import math
from functools import partial
from typing import Any

import numpy as np

from . import _dispatch, _validation
from ._backends.protocol import MIN_KEPT_FRACTION
from ._batch import map_named, run_batch, stack_means
from ._driver import run_method
from ._inputs.axes import make_nan_mean, select_nonempty_input, wrap_rows_like
from ._inputs.group_labels import make_group_index, sort_groups, split_label_columns
from ._inputs.labels import attach_labels, is_pandas
from ._inputs.select import is_dask
from ._inputs.table import Table
from ._mean import NanPolicy
from ._result import GroupFilterResult
from ._types import Array, Floats, Options, OutputLevel, Record

_ROW_OUTPUTS = ("row_weights", "row_scores")


def robust_group_means(
    X: Any,
    labels: Any,
    *,
    eps: float | None = None,
    sigma: float | None = None,
    sample_weight: Any = None,
    nan_policy: NanPolicy = "omit",
    n_threads: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> tuple[Array, Any]:
    """`robust_mean` of the rows under each label.

    Parameters
    ----------
    X : array-like of shape (n, ...)
        As for `robust_mean`, but not a Dask collection.
    labels : array-like of shape (n,), column name, or list of column names
        A number or a string for each row. If ``X`` is a data frame, it may name the columns that
        hold the labels, and those are not averaged. A row with a missing label is left out.
    eps, sigma, sample_weight, nan_policy, n_threads, seed, progress
        As for `robust_mean`.

    Returns
    -------
    labels : ndarray
        The distinct labels, sorted. They are tuples if ``labels`` names more than one column.
    means : ndarray, DataFrame or tensor
        One mean for each of them. It is NaN for a group with no data or no positive weight.

    Raises
    ------
    FilterError
        If a group contradicts ``sigma``. Any error names the first group that fails.

    Examples
    --------
    >>> import filterl2
    >>> filterl2.robust_group_means([1.0, 5.0, 3.0, 7.0], ["b", "a", "b", "a"])
    (array(['a', 'b'], dtype='<U1'), array([6., 2.]))
    """
    options = _validation.make_options(eps, sigma, nan_policy, seed)
    groups = _GroupedRows(X, labels, sample_weight, "robust_group_means")
    return groups.labels, groups.fit(options, n_threads, progress)["means"]


def robust_group_filter(
    X: Any,
    labels: Any,
    *,
    eps: float | None = None,
    sigma: float | None = None,
    sample_weight: Any = None,
    nan_policy: NanPolicy = "omit",
    n_threads: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> GroupFilterResult:
    """`robust_filter` of the rows under each label, which finds mislabelled rows in each class.

    Parameters
    ----------
    X, labels
        As for `robust_group_means`.
    eps, sigma, sample_weight, nan_policy, n_threads, seed, progress
        As for `robust_mean`.

    Returns
    -------
    GroupFilterResult
        With the same ``labels`` and ``means`` as `robust_group_means`.

    Raises
    ------
    FilterError
        If a group contradicts ``sigma``. Any error names the first group that fails.

    Examples
    --------
    >>> import numpy as np, filterl2
    >>> labels = np.arange(600) % 2
    >>> X = np.random.default_rng(0).normal(size=(600, 20)) + 5 * labels[:, None]
    >>> labels[:3] = 1 - labels[:3]
    >>> np.flatnonzero(filterl2.robust_group_filter(X, labels).outliers)
    array([0, 1, 2])
    """
    options = _validation.make_options(eps, sigma, nan_policy, seed, OutputLevel.SCORES)
    groups = _GroupedRows(X, labels, sample_weight, "robust_group_filter")
    result = groups.fit(options, n_threads, progress)
    weights, scores = result["row_weights"], result["row_scores"]
    return GroupFilterResult(
        groups.labels,
        result["means"],
        groups.scatter_rows(weights, 0.0, "weights"),
        groups.scatter_rows([part < MIN_KEPT_FRACTION for part in weights], False, "outliers"),
        groups.scatter_rows(scores, math.nan, "scores"),
    )


class _GroupedRows:
    """The rows of ``X`` by group. Only the groups with a positive sample weight are solved."""

    def __init__(self, X: Any, labels: Any, sample_weight: Any, caller: str) -> None:
        if is_dask(X):
            raise TypeError(f"{caller} does not take a Dask collection; pass X.compute()")
        self._X, columns, self._column_names = split_label_columns(X, labels)
        data: Any = select_nonempty_input(self._X)
        self._data, self._row_count = data, 0 if data is None else data.row_count
        if isinstance(self._data, Table):
            columns = [self._data.align(column, "labels") for column in columns]
            sample_weight = self._data.align(sample_weight, "sample_weight")
        self.labels, self._order, self._row_counts = sort_groups(columns, self._row_count)
        self._solved_groups = np.arange(len(self.labels))
        self._weights: Floats | None = None
        if sample_weight is not None:
            self._set_weights(_validation.validate_sample_weight(sample_weight, self._row_count))

    def fit(self, options: Options, n_threads: Any, progress: bool) -> Record:
        """``means`` for all labels, and the arguments of `scatter_rows` if `options` asks."""
        if isinstance(self._data, Table):
            return self._fit_in_core(self._data, options, n_threads, progress)
        return self._fit_each(options, n_threads, progress)

    def scatter_rows(self, parts: list[Any], fill_value: float, name: str) -> Any:
        """The concatenated `parts` in the order of ``X``, with `fill_value` for rows left out."""
        values = np.full(self._row_count, fill_value)
        is_table = isinstance(self._data, Table)
        if not is_table:  # the parts stay on their device
            values = wrap_rows_like(self._X, values, name)
        start = 0
        for part in parts:
            values[self._order[start : start + len(part)]] = part
            start += len(part)
        return self._data.wrap_rows(values, name) if is_table else values

    def _set_weights(self, weights: Floats) -> None:
        """Scales each group's maximum to 1, and drops the groups whose maximum is 0."""
        starts = self._row_counts.cumsum() - self._row_counts
        max_weights = np.maximum.reduceat(weights[self._order], starts)
        is_solved = max_weights > 0
        if not is_solved.all():
            self._order = self._order[is_solved.repeat(self._row_counts)]
            self._row_counts, max_weights = self._row_counts[is_solved], max_weights[is_solved]
            self._solved_groups = np.flatnonzero(is_solved)
        self._weights = np.zeros(self._row_count)
        self._weights[self._order] = weights[self._order] / max_weights.repeat(self._row_counts)

    def _fit_in_core(
        self, table: Table, options: Options, n_threads: Any, progress: bool
    ) -> Record:
        column_count = math.prod(table.row_shape)
        dtype = np.float32 if table.is_float32() else np.float64
        means = np.full((len(self.labels), column_count), np.nan, dtype)
        result: Record = {}
        if len(self._order):
            problem = table.to_problem(self._weights)
            result = run_batch(
                partial(_dispatch.core.fit_groups, problem, self._order, self._row_counts.tolist()),
                self._get_name,
                lambda index: table.find_nonfinite_columns(self._split_order()[index]),
                len(self._order) * column_count,
                options,
                n_threads,
                progress,
            )
            means[self._solved_groups] = result["means"]
        parts = {key: [result[key]] if key in result else [] for key in _ROW_OUTPUTS}
        return parts | {"means": table.wrap_means(means, self._make_index())}

    def _fit_each(self, options: Options, n_threads: Any, progress: bool) -> Record:
        """Solves each group where it is stored."""

        def fit_group(rows: Array) -> Record:
            weights = None if self._weights is None else self._weights[rows]
            result = run_method(self._data.select_rows(rows), options, weights, n_threads, progress)
            return {key: result[key] for key in ("mean", *_ROW_OUTPUTS)}  # frees the fitted model

        results = map_named(self._get_name, fit_group, self._split_order())
        nan_mean = results[0]["mean"] * math.nan if results else make_nan_mean(self._X)
        means = [nan_mean] * max(len(self.labels), 1)  # an empty stack needs a row's shape too
        for group, result in zip(self._solved_groups, results, strict=True):
            means[group] = result["mean"]
        stack = stack_means(means)[: len(self.labels)]
        if is_pandas(self._X):
            stack = attach_labels(np.asarray(stack), [self._make_index(), *self._X.axes[1:]])
        parts = {key: [result[key] for result in results] for key in _ROW_OUTPUTS}
        return parts | {"means": stack}

    def _split_order(self) -> list[Array]:
        return np.split(self._order, self._row_counts.cumsum())[:-1]

    def _make_index(self) -> Any:
        return make_group_index(self.labels, self._column_names) if is_pandas(self._X) else None

    def _get_name(self, index: int) -> str:
        return f"group {self.labels[self._solved_groups[index : index + 1]].tolist()[0]!r}"
