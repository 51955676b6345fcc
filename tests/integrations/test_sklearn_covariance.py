"""FilterL2 in place of MinCovDet and EllipticEnvelope."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import EmpiricalCovariance
from sklearn.linear_model import LinearRegression

from filterl2.sklearn import FilterL2

METRICS = ["euclidean", "mahalanobis"]


def make_rows(n, d, distance=8):
    """The first tenth is a tight cluster at that Mahalanobis distance."""
    rng = default_rng(0)
    Z = rng.normal(size=(n, d))
    Z[: n // 10] = 0.1 * Z[: n // 10] + distance * np.eye(d)[0]
    return Z @ rng.normal(size=(d, d))


@pytest.mark.parametrize(("n", "d"), [(1000, 5), (9000, 20)])
def test_the_covariance_is_that_of_the_inliers_in_every_direction(n, d, dtype):
    X = make_rows(n, d).astype(dtype)
    estimator = FilterL2(metric="mahalanobis").fit(X)
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(X[n // 10 :].T, ddof=0)))
    assert_allclose(whitening @ estimator.covariance_ @ whitening.T, np.eye(d), atol=1e-3)


@pytest.mark.parametrize("metric", METRICS)
def test_precision_and_distances_are_those_of_scikit_learn(metric):
    X = make_rows(500, 4, 1000)
    estimator, expected = FilterL2(metric=metric).fit(X), EmpiricalCovariance().fit(X[50:])
    assert_allclose(estimator.precision_, expected.precision_, rtol=1e-7)
    assert_allclose(estimator.mahalanobis(X), expected.mahalanobis(X), rtol=1e-7)
    assert estimator.mahalanobis([[0, np.inf, 0, 0]]) == np.inf


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", [(200, 6), (10, 30)])
def test_precision_inverts_a_singular_covariance_on_its_range(metric, shape):
    X = default_rng(0).normal(size=shape)
    estimator = FilterL2(metric=metric).fit(np.c_[X, X[:, 0] - X[:, 1], np.ones(len(X))])
    covariance = estimator.covariance_
    assert_allclose(covariance @ estimator.precision_ @ covariance, covariance, atol=0.05)


def test_a_few_categories_keep_their_exact_covariance():
    X = np.eye(4)[default_rng(0).integers(0, 4, 5000)]
    covariance = FilterL2(metric="mahalanobis").fit(X).covariance_
    assert_allclose(covariance, np.cov(X.T, ddof=0), atol=1e-9)


def test_one_gap_leaves_the_covariance_that_of_all_rows():
    X = default_rng(0).normal(size=(30_000, 5))
    expected = np.cov(X.T, ddof=0)
    X[0, 0] = np.nan
    assert_allclose(FilterL2(metric="mahalanobis").fit(X).covariance_, expected, atol=2e-3)


def test_gaps_bias_neither_the_covariance_nor_the_distances():
    X = default_rng(0).multivariate_normal([0, 0], [[1, 0.99], [0.99, 1]], 2000)
    X[::3, 1] = np.nan
    estimator = FilterL2(metric="mahalanobis").fit(X)
    assert np.linalg.eigvalsh(estimator.covariance_) == pytest.approx([0.01, 1.99], rel=0.1)
    assert estimator.mahalanobis([[2, np.nan]]) == pytest.approx(4 + 1, rel=0.1)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n", [60, 20_000])
def test_predict_gives_the_training_rows_their_fitted_labels(metric, n):
    X = default_rng(0).standard_t(2.5, (n, 3))
    estimator = pickle.loads(pickle.dumps(FilterL2(metric=metric).fit(X)))
    assert_array_equal(estimator.predict(X) == 1, estimator.support_)


def test_sample_weights_do_not_change_a_rows_label_after_the_fit():
    for rng in map(default_rng, range(30)):
        X = rng.lognormal(size=(30, 20))
        estimator = FilterL2(metric="mahalanobis", eps=0.1).fit(
            X, sample_weight=rng.random(30) ** 10
        )
        assert_array_equal(estimator.predict(X) == 1, estimator.support_)


@pytest.mark.parametrize(("n", "d"), [(30, 8), (1000, 5), (30, 50)])
@pytest.mark.parametrize("distance", [2, 4, 40, 1000])
def test_a_row_has_one_label_whether_it_is_fitted_or_new(n, d, distance):
    X = default_rng(0).normal(size=(n, d))
    X[0] = distance / np.sqrt(d)
    is_kept = FilterL2(metric="mahalanobis").fit(X).support_[0]
    assert is_kept == (FilterL2(metric="mahalanobis").fit(X[1:]).predict(X[:1]) == 1)
    assert is_kept == (distance < 10)


def test_a_pipeline_drops_outliers_before_its_model():
    # Not in the test extra: its latest release would hold scikit-learn under 1.10.
    make_pipeline = pytest.importorskip("imblearn.pipeline").make_pipeline
    X = make_rows(1000, 3)
    y = np.where(np.arange(1000) < 100, 0, X @ [1, 2, 3])
    pipeline = make_pipeline(FilterL2(metric="mahalanobis"), LinearRegression()).fit(X, y)
    assert_allclose(pipeline[-1].coef_, [1, 2, 3])
    assert pipeline.predict(X).shape == (1000,)


def test_fit_resample_keeps_the_containers_and_checks_the_lengths():
    frame = pd.DataFrame(make_rows(300, 3), index=np.arange(300) * 2, columns=list("abc"))
    X, y = FilterL2(metric="mahalanobis").fit_resample(frame, list(range(300)))
    pd.testing.assert_frame_equal(X, frame.iloc[30:])
    assert y == list(range(30, 300))
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        FilterL2().fit_resample(frame, [0, 1])
