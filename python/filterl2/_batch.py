"""Many problems in one call. Those in host memory are solved in parallel inside the core."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from . import _dispatch, _validation
from ._driver import translate_error
from ._errors import warn_eps_too_low
from ._inputs.arrays import FLOAT_TYPES, to_table
from ._inputs.axes import make_nan_mean, select_nonempty_input
from ._inputs.labels import is_pandas
from ._inputs.table import Table
from ._inputs.tensors import is_tensor
from ._mean import NanPolicy, compute_mean
from ._progress import show_progress
from ._types import Options, Progress, Record


def robust_mean_batch(
    problems: Any,
    *,
    eps: float | None = None,
    sigma: float | None = None,
    sample_weight: Any = None,
    nan_policy: NanPolicy = "omit",
    n_threads: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Any:
    """`robust_mean` of each problem, stacked.

    Parameters
    ----------
    problems : array-like of shape (b, n, ...), or list
        The problems of a list may differ in ``n``. Dask and GPU problems are solved one by one.
    sample_weight : sequence, optional
        One set of weights, or None, for each problem.
    eps, sigma, nan_policy, n_threads, seed, progress
        As for `robust_mean`.

    Returns
    -------
    means : ndarray, DataFrame or tensor
        One mean for each problem. It is NaN for a problem with no rows.

    Raises
    ------
    FilterError
        If a problem contradicts ``sigma``. Any error names the first problem that fails.

    Examples
    --------
    >>> import numpy as np, filterl2
    >>> filterl2.robust_mean_batch(np.ones((500, 100, 8))).shape
    (500, 8)
    """
    options = _validation.make_options(eps, sigma, nan_policy, seed)
    indices: Sequence[int]  # of the problems that have rows
    if (
        type(problems) is np.ndarray
        and problems.ndim == 3
        and problems.size
        and problems.dtype.type in FLOAT_TYPES
        and sample_weight is None
    ):
        # Validating each problem in Python would take a tenth as long as solving it.
        like, size, indices = to_table(problems[0]), problems.size, range(len(problems))
        records = [{"blocks": [X]} for X in problems]
    else:
        problems, weights = _list_problems(problems, sample_weight)
        inputs = map_named(_get_name, select_nonempty_input, problems)
        indices = [index for index, data in enumerate(inputs) if data is not None]
        tables = [data for data in inputs if isinstance(data, Table)]
        if not tables or len(tables) < len(indices):
            return _run_each(problems, weights, options, n_threads, progress)
        to_record = partial(_to_problem, tables[0], indices[0])
        records = list(filter(None, map_named(_get_name, to_record, problems, inputs, weights)))
        like, size = tables[0].promote(tables), sum(table.get_size() for table in tables)
    means = run_batch(
        partial(_dispatch.core.fit_problems, records),
        lambda index: _get_name(indices[index]),
        lambda index: to_table(problems[indices[index]]).find_nonfinite_columns(),
        size,
        options,
        n_threads,
        progress,
    )["means"]
    if len(indices) < len(problems):
        solved, means = means, np.full((len(problems), means.shape[1]), np.nan, means.dtype)
        means[indices] = solved
    return like.wrap_means(means)


def _get_name(index: int) -> str:
    return f"problem {index}"


def _list_problems(problems: Any, sample_weight: Any) -> tuple[list[Any], list[Any]]:
    if not isinstance(problems, Iterable):
        raise TypeError(f"problems must be an array or a list; got {type(problems).__name__}")
    if not (problems := list(problems)):
        raise ValueError("problems is empty; it needs at least one problem")
    weights = [None] * len(problems) if sample_weight is None else list(sample_weight)
    if len(weights) != len(problems):
        raise ValueError(
            f"sample_weight must have one entry for each of the {len(problems)} problems; "
            f"got {len(weights)}"
        )
    return problems, weights


def map_named[T](
    get_name: Callable[[int], str], function: Callable[..., T], *arguments: Iterable[Any]
) -> list[T]:
    """`map`, with the name of the item that fails before its error message."""
    results: list[T] = []
    try:
        for item in zip(*arguments, strict=True):
            results.append(function(*item))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{get_name(len(results))}: {error}") from None
    return results


def _to_problem(
    first: Table, first_index: int, X: Any, table: Table | None, sample_weight: Any
) -> Record | None:
    """None if `X` has no rows, in which case `table` is None too."""
    if table is not None:
        if not table.has_same_columns(first):
            raise _make_columns_error(first_index)
        return table.to_problem(table.normalize_sample_weight(sample_weight))
    if sample_weight is not None:
        _validation.validate_sample_weight(sample_weight, 0)
    if not _is_empty_list(X):
        mean, expected = make_nan_mean(X), first.wrap_means(np.zeros(math.prod(first.row_shape)))
        is_labelled = is_pandas(mean) and is_pandas(expected)
        if mean.shape != expected.shape or (is_labelled and not mean.index.equals(expected.index)):
            raise _make_columns_error(first_index)
    return None


def run_batch(
    fit: Callable[[Options, int, Progress | None], Record],
    get_name: Callable[[int], str],
    find_nonfinite_columns: Callable[[int], list[Any]],
    size: int,
    options: Options,
    n_threads: Any,
    progress: bool,
) -> Record:
    """Calls the core's batch function `fit`, and names the problem in its errors and warnings."""
    thread_count = _validation.resolve_thread_count(n_threads, 0, size)
    try:
        with show_progress(size) if progress else nullcontext() as report:
            result = fit(options, thread_count, report)
    except _dispatch.core.CoreError as failure:
        index = failure.args[0]["index"]
        error = translate_error(failure, options, partial(find_nonfinite_columns, index))
        raise type(error)(f"{get_name(index)}: {error}") from None
    fractions = result["distant_fractions"]
    for index in np.flatnonzero(fractions)[:1].tolist():
        warn_eps_too_low(options, fractions[index], f"{get_name(index)}: ")
    return result


def _run_each(
    problems: list[Any], weights: list[Any], options: Options, n_threads: Any, progress: bool
) -> Any:
    """Solves each problem where it is stored, and stacks the means."""
    means: dict[int, Any] = {}

    def add_mean(index: int, X: Any, sample_weight: Any) -> None:
        mean = compute_mean(X, 0, options, sample_weight, n_threads, progress)
        if not _is_empty_list(X):
            means[index] = mean
            first_index = next(iter(means))
            if _get_columns(mean) != _get_columns(means[first_index]):
                raise _make_columns_error(first_index)

    indices = range(len(problems))
    map_named(_get_name, add_mean, indices, problems, weights)
    nan_mean = next(iter(means.values()), 0) * math.nan
    return stack_means([means.get(index, nan_mean) for index in indices])


def stack_means(means: list[Any]) -> Any:
    if is_pandas(means[0]):
        return sys.modules["pandas"].DataFrame(means)
    return (sys.modules["torch"] if is_tensor(means[0]) else np).stack(means)


def _is_empty_list(X: Any) -> bool:
    """An empty list has no row shape of its own, so it takes that of the other problems."""
    return isinstance(X, list | tuple) and not X


def _make_columns_error(first_index: int) -> ValueError:
    return ValueError(f"its columns differ from those of {_get_name(first_index)}")


def _get_columns(mean: Any) -> Any:
    return list(mean.index) if is_pandas(mean) else tuple(mean.shape)
