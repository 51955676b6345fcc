"""A scikit-learn estimator of location that also detects outliers."""

from typing import Any, Self

import numpy as np

from . import _format1, _validation
from ._backends.dense import make_dense_backend
from ._backends.protocol import MIN_KEPT_FRACTION, NORM
from ._covariance import (
    LowRankCovariance,
    compute_covariance,
    compute_inverse_root,
    compute_low_rank_covariance,
)
from ._driver import run_method
from ._errors import make_nonfinite_error, require_extra
from ._inputs.arrays import is_frame, to_table
from ._inputs.select import require_host_memory
from ._inputs.table import Table
from ._types import Array, Floats, OutputLevel, Record

with require_extra("sklearn", "filterl2.sklearn"):
    from sklearn.base import BaseEstimator, OutlierMixin
    from sklearn.utils import _safe_indexing, check_consistent_length
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["FilterL2"]

_format1.register_modules()  # a pickle imports this module before it names the others


class FilterL2(OutlierMixin, BaseEstimator):
    """`filterl2.robust_filter` as an estimator.

    A new row is an outlier if the fitted rules would remove most of its weight, or if it is well
    outside the rows that were kept.

    Parameters
    ----------
    metric : {"euclidean", "mahalanobis"}, default="euclidean"
        As for `filterl2.robust_mean`. With "mahalanobis" it stands in for ``MinCovDet`` and
        ``EllipticEnvelope``.
    eps : float, optional
        An upper bound on the outliers' fraction of the weight, in [0, 0.5).
    sigma : float, optional
        An upper bound on the inliers' sample standard deviation in every direction. It is refused
        with ``metric="mahalanobis"``.
    nan_policy : {"omit", "raise"}, default="omit"
        "omit" skips missing cells, and makes a row with inf an outlier. "raise" refuses both.
    n_threads : int, optional
        As for `filterl2.robust_mean`.
    seed : int, default=0
        As for `filterl2.robust_mean`.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The robust mean.
    weights_ : ndarray of shape (n_samples,)
        The fraction of each training row that was kept.
    support_ : ndarray of shape (n_samples,)
        True for the training rows that are not outliers.
    covariance_ : ndarray of shape (n_features, n_features)
        The covariance of the kept rows, with ``ddof=0``. With "mahalanobis" it is shrunk as far
        as it needs to have an inverse. With "euclidean" and fewer rows than columns, each access
        computes it from a low-rank factor.
    precision_ : ndarray of shape (n_features, n_features)
        The inverse of ``covariance_`` on its range. Each access computes it.
    offset_ : float
        ``decision_function`` is ``score_samples`` less this.

    Examples
    --------
    >>> import numpy as np
    >>> from filterl2.sklearn import FilterL2
    >>> X = np.random.default_rng(0).normal(size=(500, 4))
    >>> FilterL2().fit(X).predict([[0, 1, 0, 1], [0, 30, 0, 0]])
    array([ 1, -1])
    """

    def __init__(
        self,
        *,
        metric: str = "euclidean",
        eps: float | None = None,
        sigma: float | None = None,
        nan_policy: str = "omit",
        n_threads: int | None = None,
        seed: int = 0,
    ) -> None:
        self.metric = metric
        self.eps = eps
        self.sigma = sigma
        self.nan_policy = nan_policy
        self.n_threads = n_threads
        self.seed = seed

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Filter the rows of ``X``. ``y`` is ignored. If it raises, the estimator is unchanged."""
        previous_state = dict(vars(self))
        try:
            self._fit(X, sample_weight)
        except BaseException:
            self.__dict__ = previous_state  # validate_data has already set n_features_in_
            raise
        return self

    def _fit(self, X: Any, sample_weight: Any) -> None:
        options = _validation.make_options(
            self.eps, self.sigma, self.nan_policy, self.seed, OutputLevel.MODEL, self.metric
        )
        table = self._validate_table(X, reset=True)
        weights = table.normalize_sample_weight(sample_weight)
        result = run_method(table, options, weights, self.n_threads)
        if result["envelope"] is None and result["whitening"] is None:
            raise ValueError("X has no value that is not missing")
        self.location_ = np.array(result["mean"])
        # New rows can have gaps where the training rows had none.
        self._fill: Floats | None = (
            result["fill"] if len(result["fill"]) else self.location_.astype(np.float64)
        )
        self.weights_ = kept = result["row_weights"]
        self.support_ = kept >= MIN_KEPT_FRACTION
        self.offset_ = -1.0
        self._whitening: Record | None = result["whitening"]
        self._rules: list[Record] = result["rules"]
        if self._whitening is None:
            self._rules.append(result["envelope"])
        if weights is not None and self._whitening is None:
            # A new row has weight 1, which must stand for a typical one.
            for rule in self._rules:
                rule["scores"]["leverage_factors"] *= np.median(weights[weights > 0])
        self._covariance: Floats | LowRankCovariance = result["covariance"]
        if self._whitening is None:
            has_gaps = len(result["fill"]) > 0
            self._widen_envelope(table, has_gaps)
            self._fit_covariance(table, kept if weights is None else kept * weights, has_gaps)

    def fit_resample(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Any, Any]:
        """Fit, and return ``X`` and ``y`` without the outliers, as an imbalanced-learn sampler."""
        check_consistent_length(X, y)
        indices = np.flatnonzero(self.fit(X, sample_weight=sample_weight).support_)
        return _safe_indexing(X, indices), None if y is None else _safe_indexing(y, indices)

    def _widen_envelope(self, table: Table, has_gaps: bool) -> None:
        """It comes from a subsample, and must also hold the other rows that were kept."""
        envelope = self._rules[-1]
        margins = self._make_backend(table, has_gaps).compute_margins([envelope])
        factor = 1.001 * margins.max(where=self.support_ & np.isfinite(margins), initial=0)
        if factor > 1:
            bounds, center = envelope["action"], envelope["action"]["center"]
            widened = {name: center + factor * (bounds[name] - center) for name in ("low", "high")}
            self._rules[-1] = envelope | {"action": bounds | widened}

    def _fit_covariance(self, table: Table, weights: Floats, has_gaps: bool) -> None:
        mean = np.nan_to_num(self.location_)
        if table.row_count < len(self.location_):
            self._covariance = compute_low_rank_covariance(table, weights, mean)
        else:
            thread_count = _validation.resolve_thread_count(self.n_threads, table.get_size())
            transform = self._rules[-1]["scores"]["transform"] | {"origin": mean}
            self._covariance = compute_covariance(table, weights, transform, thread_count, has_gaps)

    # Not properties, which dir() and the HTML repr would evaluate: on wide data they are huge.
    def __getattr__(self, name: str) -> Floats:
        if name not in ("covariance_", "precision_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        check_is_fitted(self)
        if name == "precision_":
            root = self._compute_inverse_root()
            return np.asarray(root @ root.T)
        covariance = self._covariance
        if isinstance(covariance, LowRankCovariance):
            return covariance.compute_matrix()
        return covariance

    def _compute_inverse_root(self) -> Floats:
        if self._whitening is None:
            return compute_inverse_root(self._covariance, self.location_.dtype)
        root: Floats = self._whitening["whitening"] * self._whitening["scale"]
        return root

    @np.errstate(over="ignore", invalid="ignore")
    def mahalanobis(self, X: Any) -> Floats:
        """Each row's squared distance from ``location_`` under ``precision_``.

        With "mahalanobis", it is that of the present cells plus 1 for each missing one. With
        "euclidean", a missing cell is at the mean. It is infinite for a row with inf.
        """
        check_is_fitted(self)
        if self._whitening is None:
            table, root = self._validate_table(X, reset=False), self._compute_inverse_root()
            blocks = table.iterate_rows(np.arange(table.row_count))
            offsets = (rows - self.location_ for rows in blocks)
            distances = np.concatenate(
                [np.linalg.norm(np.where(np.isnan(y), 0, y) @ root, axis=1) for y in offsets]
            )
        else:
            backend = self._make_backend(self._convert_new_rows(X))
            values = backend.evaluate_rows([], {"transform": self._whitening})
            distances = values["scores"][:, NORM]
        return np.where(np.isnan(distances), np.inf, distances**2)

    def score_samples(self, X: Any) -> Floats:
        """Higher is more normal: 0 at the center, and -1 at the nearest threshold."""
        check_is_fitted(self)
        margins: Floats = self._make_backend(self._convert_new_rows(X)).compute_margins(self._rules)
        return -margins

    def decision_function(self, X: Any) -> Floats:
        """Negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """1 for inliers and -1 for outliers."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    @np.errstate(over="ignore")
    def _convert_new_rows(self, X: Any) -> Table:
        table = self._validate_table(X, reset=False)
        table.blocks = [np.asarray(block, self.location_.dtype) for block in table.blocks]
        return table

    def _make_backend(self, table: Table, has_gaps: bool = True) -> Any:
        thread_count = _validation.resolve_thread_count(self.n_threads, table.get_size())
        return make_dense_backend(
            table.to_problem(), self._fill if has_gaps else None, thread_count
        )

    def _validate_table(self, X: Any, reset: bool) -> Table:
        requires_finite = self.nan_policy == "raise"
        require_host_memory(X, "FilterL2")
        if is_frame(X) and len(getattr(X, "shape", ())) == 2:
            from ._inputs.dataframes import drop_stored_index

            X = drop_stored_index(X)
            table = to_table(validate_data(self, X, reset=reset, skip_check_array=True))
            if requires_finite and (columns := table.find_nonfinite_columns()):
                raise make_nonfinite_error(columns, True)
            return table
        if np.ma.is_masked(X):
            X = X.astype(np.result_type(X.dtype, np.float32)).filled(np.nan)
        return to_table(validate_data(self, X, reset=reset, ensure_all_finite=requires_finite))

    def __setstate__(self, state: dict[str, Any]) -> None:
        training_data = _format1.migrate_state(state)
        super().__setstate__(state)
        if training_data is not None:
            self._fit_covariance(*training_data, False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.nan_policy != "raise"
        return tags
