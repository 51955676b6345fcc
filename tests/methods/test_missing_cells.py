"""Missing cells are skipped one by one, on every backend and in the reference."""

import warnings

import numpy as np
import pytest

import filterl2
from filterl2 import reference
from filterl2.sklearn import FilterL2


def remove_cells(X, fraction, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < fraction, np.nan, X)


def compute_present_mean(X, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    X, weights = X[weights > 0], weights[weights > 0]
    with np.errstate(invalid="ignore"):
        return weights @ np.nan_to_num(X) / (weights @ ~np.isnan(X))


def make_rows(row_count, column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count))


def make_block_missing(row_count, fraction):
    """Twenty correlated, skewed columns in large units, which `fraction` of the rows lack."""
    rng = np.random.default_rng(0)
    X = make_rows(row_count, 30)
    X[:, :20] = 1e4 + 100 * (X[:, 29:] + 0.3 * rng.gamma(2, size=(row_count, 20)))
    X[rng.random(row_count) < fraction, :20] = np.nan
    return X


@pytest.mark.parametrize("is_weighted", [False, True])
def test_outliers_are_removed_and_gaps_are_skipped(backend, dtype, is_weighted):
    X = make_rows(300, 40)
    X[:20] += 5
    X = remove_cells(X, 0.1).astype(dtype)
    X[30], X[31, 0], X[:, 7] = np.nan, np.inf, np.nan
    weights = np.random.default_rng(2).uniform(0.5, 1, 300) if is_weighted else np.ones(300)
    result = backend.robust_filter(X, sample_weight=weights if is_weighted else None)
    assert np.flatnonzero(result.outliers).tolist() == [*range(20), 31]
    assert (result.weights[30], result.scores[30], result.scores[31]) == (1, 0, np.inf)
    expected = compute_present_mean(X, result.weights * weights)
    np.testing.assert_allclose(result.mean, expected, atol=1e-5 if dtype == np.float32 else 1e-12)
    np.testing.assert_allclose(
        result.weights, reference.robust_filter(X, sample_weight=weights).weights
    )


def test_algorithm1_skips_missing_cells(backend):
    X = make_rows(200, 6)
    X[:10] += 1e3
    X = remove_cells(X, 0.1)
    result = backend.filter_l2(X, 1.3)
    np.testing.assert_allclose(result.mean, compute_present_mean(X, result.weights), atol=1e-9)
    np.testing.assert_allclose(result.mean, compute_present_mean(X[10:]), atol=0.1)


def test_no_data_gives_nan(backend):
    result = backend.robust_filter(np.full((5, 3), np.nan))
    assert np.isnan(result.mean).all()
    assert not result.outliers.any()


@pytest.mark.parametrize("row_count", [1000, 20_000])
@pytest.mark.parametrize("fraction", [0.05, 0.4, 0.8, 0.95])
@pytest.mark.parametrize("pattern", ["scattered", "block"])
def test_gaps_make_no_outliers(implementation, pattern, fraction, row_count):
    X = make_block_missing(row_count, fraction)
    if pattern == "scattered":
        X = remove_cells(make_rows(row_count, 30), fraction)
        X[:50] = make_rows(50, 30, 3)  # a few complete rows among those with gaps
    result = implementation.robust_filter(X)
    assert result.outliers.mean() < 0.005
    assert np.abs((result.mean - compute_present_mean(X)) / np.nanstd(X, axis=0)).max() < 0.05


@pytest.mark.parametrize("fraction", [0.4, 0.95])
def test_eps_spares_the_rows_that_have_a_rare_column(implementation, fraction):
    X = make_block_missing(4000, fraction)
    errors = implementation.robust_mean(X, eps=0.1) - compute_present_mean(X)
    assert np.abs(errors / np.nanstd(X, axis=0)).max() < 0.15


def test_rows_that_lack_many_skewed_columns_are_kept(implementation):
    X = (np.random.default_rng(0).random((600, 400)) < 0.3) * 1.0
    X[:100, 20:] = np.nan
    assert not implementation.robust_filter(X).outliers.any()


@pytest.mark.parametrize("fraction", [0.5, 0.8, 0.97])
@pytest.mark.parametrize("distance", [3, 10, 1e30])
def test_outliers_cannot_hide_behind_gaps(implementation, fraction, distance):
    X = make_rows(2000, 50)
    X[:100] = remove_cells(X[:100] + distance, fraction)
    error = np.linalg.norm(implementation.robust_mean(X) - X[100:].mean(axis=0))
    assert error < 0.1


@pytest.mark.parametrize("fraction", [0.9, 0.998])
def test_outliers_in_a_rare_column_are_removed(dense_backend, fraction):
    row_count = 400 if dense_backend.name == "gram" else 100_000
    X = make_rows(row_count, 3) * [1, 1, 1e3] + [0, 0, 1e6]
    present_count = max(int(row_count * (1 - fraction)), 40)
    X[present_count:, 2], X[: present_count // 10, 2] = np.nan, 1e9
    expected = compute_present_mean(X[present_count // 10 :])
    np.testing.assert_allclose(dense_backend.robust_mean(X)[2], expected[2], atol=20)


@pytest.mark.parametrize("missing_count", [10, 5000])
def test_rows_without_cells_change_nothing(implementation, missing_count):
    values = np.r_[make_rows(200, 1)[:, 0], np.full(40, 50)]
    padded = np.r_[np.full(missing_count, np.nan), values]
    assert implementation.robust_mean(padded) == pytest.approx(implementation.robust_mean(values))


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_decision_is_invariant(scale):
    X = make_block_missing(500, 0.3)
    X[:30] += 3000
    order = np.random.default_rng(0).permutation(500)
    outliers = filterl2.robust_filter(scale * (X[order, ::-1] + 7)).outliers
    np.testing.assert_array_equal(outliers, order < 30)


@pytest.mark.parametrize("shape", [(400, 5), (30, 2000)])
def test_estimator_accepts_gaps(shape):
    X = make_rows(*shape)
    X[:3] += 30
    for training_rows in (X, remove_cells(X, 0.2)):
        with warnings.catch_warnings(action="error"):
            estimator = FilterL2().fit(training_rows)
        labels = estimator.predict(remove_cells(X, 0.2))
        assert np.flatnonzero(labels < 0).tolist() == [0, 1, 2]
        variances = np.nanvar(training_rows[3:], axis=0)
        np.testing.assert_allclose(estimator.covariance_.diagonal(), variances, rtol=1e-6)


def test_row_of_weight_zero_is_not_an_outlier_for_its_gaps(backend):
    X = make_rows(300, 5)
    X[200, 1] = np.nan
    assert not backend.robust_filter(X, sample_weight=np.arange(300) != 200).outliers.any()


DISTRIBUTIONS = {
    "binary": lambda rng, shape: rng.random(shape) < 0.5,
    "rare events": lambda rng, shape: rng.random(shape) < 0.1,
    "uniform": lambda rng, shape: rng.random(shape),
    "counts": lambda rng, shape: rng.poisson(1, shape),
    "zero-inflated": lambda rng, shape: rng.exponential(size=shape) * (rng.random(shape) < 0.3),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("complete_count", [100, 800])
@pytest.mark.parametrize("column_count", [30, 200])
def test_gaps_make_no_outliers_in_any_distribution(
    implementation, name, complete_count, column_count
):
    X = DISTRIBUTIONS[name](np.random.default_rng(0), (1000, column_count)) * 1.0
    X[complete_count:, 3:] = np.nan
    assert implementation.robust_filter(X).outliers.sum() <= 3


def test_tied_majority_with_gaps_keeps_its_rare_events(implementation):
    X = remove_cells((np.random.default_rng(0).random((2000, 3)) < 0.02) * 1.0, 0.3)
    np.testing.assert_allclose(implementation.robust_mean(X), compute_present_mean(X))


def test_weights_that_underflow_float32_do_not_crash():
    X = np.float32([[1, 2], [3, 4], [np.nan, np.nan]])
    assert filterl2.robust_mean(X, sample_weight=[1e-50, 1e-50, 1]).shape == (2,)


def test_error_bound_grows_with_the_gaps(implementation):
    X = make_rows(4000, 100)
    X[:360] += 2
    X = remove_cells(X, 0.95)
    result = implementation.robust_filter(X, eps=0.1)
    assert np.linalg.norm(result.mean - compute_present_mean(X[360:])) < result.error_bound(
        1.2, 0.1
    )
