"""The three calls that filter one data set."""

from typing import Any, Literal

from . import _validation
from ._driver import run_method
from ._inputs.axes import Axis, is_caused_by_no_rows, solve_along_axes, solve_no_rows
from ._inputs.select import select_input
from ._result import FilterResult, to_result
from ._types import Options, OutputLevel

NanPolicy = Literal["omit", "raise"]
MetricName = Literal["euclidean", "mahalanobis"]


def robust_mean(
    X: Any,
    *,
    axis: Axis = 0,
    metric: MetricName = "euclidean",
    eps: float | None = None,
    sigma: float | None = None,
    sample_weight: Any = None,
    nan_policy: NanPolicy = "omit",
    n_threads: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Any:
    """The mean of the rows of ``X``, without those that are wrong or hostile.

    Parameters
    ----------
    X : array-like
        An array, a list of vectors, a data frame, a tensor, a sparse matrix or a Dask collection.
        It is never changed, and is read in place where its strides allow.
    axis : int, tuple of int or None, default=0
        The axes along which the rows run; None means all. The other axes are the columns, and are
        filtered jointly: a row is kept or removed as a whole.
    metric : {"euclidean", "mahalanobis"}, default="euclidean"
        "euclidean" measures rows in the units of ``X``, and has a proven error bound.
        "mahalanobis" measures them against the kept rows' covariance, so that neither units nor
        correlations hide an outlier. It takes at most 2,048 columns.
    eps : float, optional
        An upper bound on the outliers' fraction of the weight, in [0, 0.5). With it, the first
        priority is the least worst-case error, and at most ``2 * eps`` is removed. Without it, the
        first priority is that clean data keeps its mean, and the guarantee covers 10% of outliers.
    sigma : float, optional
        An upper bound on the inliers' sample standard deviation in every direction. It tightens
        the guarantee. It is refused with ``metric="mahalanobis"``.
    sample_weight : array-like, optional
        One non-negative weight for each row, in the shape of ``X`` along ``axis``.
    nan_policy : {"omit", "raise"}, default="omit"
        "omit" skips missing cells (NaN, masked values, NA and nulls) one by one, and gives a row
        with inf weight 0. "raise" refuses both with `ValueError`.
    n_threads : int, optional
        By default, as many as the CPU affinity, container quota and ``OMP_NUM_THREADS`` allow.
        The result does not depend on it.
    seed : int, default=0
        For the subsample of a large input, and the start of the eigensolver.
    progress : bool, default=False
        Whether to show a tqdm bar.

    Returns
    -------
    mean : ndarray, scalar, Series or tensor
        Shaped like ``np.mean(X, axis)``. It is NaN for a column with no data, and if there are
        no rows.

    Raises
    ------
    FilterError
        If the data contradicts ``sigma``.

    Warns
    -----
    UserWarning
        If over ``2 * eps`` of the weight is distant from the rest.

    Examples
    --------
    >>> import numpy as np, filterl2
    >>> X = np.random.default_rng(0).normal(size=(1000, 50))
    >>> X[:100] += 3
    >>> np.allclose(filterl2.robust_mean(X), X[100:].mean(axis=0))
    True
    """
    options = _validation.make_options(eps, sigma, nan_policy, seed, OutputLevel.MEAN, metric)
    if type(axis) is not int or axis != 0:
        return compute_mean(X, axis, options, sample_weight, n_threads, progress)
    try:  # inlined, since the calls of the general path are a noticeable part of a small problem
        return run_method(select_input(X), options, sample_weight, n_threads, progress)["mean"]
    except ValueError as error:
        if not is_caused_by_no_rows(error, X):
            raise
    return solve_no_rows(X, sample_weight, is_mean_only=True)


def robust_filter(
    X: Any,
    *,
    axis: Axis = 0,
    metric: MetricName = "euclidean",
    eps: float | None = None,
    sigma: float | None = None,
    sample_weight: Any = None,
    nan_policy: NanPolicy = "omit",
    n_threads: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> FilterResult:
    """As `robust_mean`, but with the weights, outliers and scores of the rows too.

    Parameters
    ----------
    X, axis, metric, eps, sigma, sample_weight, nan_policy, n_threads, seed, progress
        As for `robust_mean`.

    Returns
    -------
    FilterResult
        With the same ``mean`` as `robust_mean`.

    Raises
    ------
    FilterError
        If the data contradicts ``sigma``.

    Examples
    --------
    >>> import numpy as np, filterl2
    >>> X = np.random.default_rng(0).normal(size=(1000, 50))
    >>> X[:3] += 30
    >>> np.flatnonzero(filterl2.robust_filter(X).outliers)
    array([0, 1, 2])
    """
    options = _validation.make_options(eps, sigma, nan_policy, seed, OutputLevel.SCORES, metric)
    return _filter_rows(X, axis, options, sample_weight, n_threads, progress)


def filter_l2(
    X: Any,
    sigma: float,
    *,
    threshold: float = 20.0,
    eps: float = 9 / 19,
    sample_weight: Any = None,
    nan_policy: NanPolicy = "omit",
    n_threads: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> FilterResult:
    """Algorithm 1: downweight rows until no variance exceeds ``threshold * sigma**2``.

    Parameters
    ----------
    X : array-like of shape (n, ...)
        Rows along axis 0: an array, a list of vectors, a data frame, a tensor or a Dask
        collection. It is read in place and never changed.
    sigma : float
        An upper bound on the inliers' sample standard deviation in every direction. For unit
        Gaussians that is about ``1 + sqrt(d / n)``, not 1.
    threshold : float, default=20.0
        The guarantee needs at least ``2 * (1 - eps) / (1 - 2 * eps)``.
    eps : float, default=9/19
        An upper bound on the outliers' fraction of the weight.
    sample_weight, nan_policy, n_threads, seed, progress
        As for `robust_mean`.

    Returns
    -------
    FilterResult
        Its ``scores`` rank rows by their distance from the mean.

    Raises
    ------
    FilterError
        If reaching the threshold would remove more than ``2 * eps`` of the weight.

    Examples
    --------
    >>> import filterl2
    >>> result = filterl2.filter_l2([-1, 1] * 11 + [100, 1e12], sigma=1)
    >>> result.outliers[-3:]
    array([False,  True,  True])
    """
    options = _validation.make_algorithm1_options(eps, sigma, threshold, nan_policy, seed)
    return _filter_rows(X, 0, options, sample_weight, n_threads, progress)


def compute_mean(
    X: Any, axis: Axis, options: Options, sample_weight: Any, n_threads: Any, progress: bool
) -> Any:
    """`robust_mean` with validated `options`."""

    def solve(rows: Any, weights: Any) -> Any:
        return run_method(select_input(rows), options, weights, n_threads, progress)["mean"]

    return solve_along_axes(solve, X, axis, sample_weight, is_mean_only=True)


def _filter_rows(
    X: Any, axis: Axis, options: Options, sample_weight: Any, n_threads: Any, progress: bool
) -> FilterResult:
    def solve(rows: Any, weights: Any) -> FilterResult:
        return to_result(run_method(select_input(rows), options, weights, n_threads, progress))

    result: FilterResult = solve_along_axes(solve, X, axis, sample_weight, is_mean_only=False)
    return result
