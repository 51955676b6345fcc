"""metric="mahalanobis", in the core and in the reference."""

import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal

import filterl2
from filterl2 import reference

METRIC = {"metric": "mahalanobis"}
KINDS = ["tight", "shifted", "symmetric", "radial"]


def make_white_rows(kind, n, d, fraction=0.1, distance=10.0):
    """The first rows are the outliers."""
    Z, count = default_rng(n + d).normal(size=(n, d)), int(fraction * n)
    Z[:count] *= {"tight": 0.1, "radial": distance / 2}.get(kind, 1)
    Z[:count, 0] += distance * {"symmetric": (-1) ** np.arange(count), "radial": 0}.get(kind, 1)
    return Z, np.arange(n) < count


def make_mixing(d, condition=1e3):
    left, right = np.linalg.qr(default_rng(d).normal(size=(2, d, d)))[0]
    return left * np.geomspace(1, condition, d) @ right


def make_correlated_rows(n, d):
    rng = default_rng(0)
    return rng.normal(size=(n, 1)) + 0.1 * rng.normal(size=(n, d))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fraction", [0.02, 0.1, 0.25])
def test_outliers_hidden_by_a_mixing_are_removed(implementation, kind, fraction):
    Z, is_outlier = make_white_rows(kind, 600, 12, fraction)
    result = implementation.robust_filter(Z @ make_mixing(12), **METRIC)
    assert_array_equal(result.outliers, is_outlier)
    assert result.scores[is_outlier].min() > 1 > result.scores[~is_outlier].max()


@pytest.mark.parametrize("kind", [*KINDS, "skewed"])
@pytest.mark.parametrize("eps", [None, 0.15])
def test_the_mean_is_affine_equivariant(kind, eps):
    Z = make_white_rows(kind, 800, 6, distance=0 if kind == "skewed" else 7)[0]
    Z = np.exp(Z) if kind == "skewed" else Z
    mixing = make_mixing(6) * np.geomspace(1e-9, 1e9, 6)
    expected = filterl2.robust_filter(Z, eps=eps, **METRIC)
    result = filterl2.robust_filter(((Z + 5) @ mixing)[::-1], eps=eps, **METRIC)
    assert_array_equal(result.outliers[::-1], expected.outliers)
    assert_allclose(np.linalg.solve(mixing.T, result.mean) - 5, expected.mean, atol=1e-3)


@pytest.mark.parametrize("magnitude", [1e3, 1e12, 1e30])
@pytest.mark.parametrize("kind", KINDS)
def test_distant_outliers_are_removed_up_to_the_breakdown_point(kind, magnitude, dtype):
    Z, is_outlier = make_white_rows(kind, 500, 20, 0.4, magnitude)
    X = (Z @ make_mixing(20, 30)).astype(dtype)
    assert_array_equal(filterl2.robust_filter(X, **METRIC).outliers, is_outlier)


@pytest.mark.parametrize("scale", [1e-300, 1e-30, 1e30, 1e290])
def test_a_common_scale_changes_no_weight(scale):
    Z, is_outlier = make_white_rows("tight", 300, 4)
    result = filterl2.robust_filter(Z @ make_mixing(4) * scale, **METRIC)
    assert_array_equal(result.outliers, is_outlier)


@pytest.mark.parametrize("count", [20, 400])
@pytest.mark.parametrize("gap_fraction", [0, 0.15])
def test_outliers_of_every_magnitude_are_removed(implementation, dtype, count, gap_fraction):
    X = default_rng(0).normal(size=(1000, 5)).astype(dtype)
    X[:count, 0] = np.geomspace(1e3, np.finfo(dtype).max / 100, count)
    X[:, 1:][default_rng(1).random((1000, 4)) < gap_fraction] = np.nan
    assert_array_equal(implementation.robust_filter(X, **METRIC).outliers, np.arange(1000) < count)


def test_columns_of_extreme_units_are_whitened(dtype):
    unit = np.finfo(dtype).max ** 0.65
    X = default_rng(0).normal(size=(500, 3)) * [1 / unit, unit, 1]
    X[:3] += np.diag([20 / unit, 20 * unit, 20])
    result = filterl2.robust_filter(X.astype(dtype), **METRIC)
    assert np.flatnonzero(result.outliers).tolist() == [0, 1, 2]


@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_a_sentinel_does_not_set_the_step_of_a_column_of_counts(implementation, rate):
    rng = default_rng(0)
    X = np.c_[rng.normal(size=(1000, 3)), rng.poisson(rate, 1000)]
    X[:150, 3] = 9999
    assert_array_equal(implementation.robust_filter(X, **METRIC).outliers, np.arange(1000) < 150)


def test_a_heavy_row_does_not_hide_a_broken_correlation(implementation):
    X = make_correlated_rows(1000, 5)
    X[1:21, 0] += 1.5
    result = implementation.robust_filter(X, sample_weight=np.r_[500, np.ones(999)], **METRIC)
    assert np.flatnonzero(result.outliers).tolist() == list(range(1, 21))


CLEAN_DATA = {
    "lognormal": lambda rng: rng.lognormal(size=(1500, 5)),
    "student": lambda rng: rng.standard_t(3, (1500, 5)),
    "counts": lambda rng: rng.poisson(2, (1500, 5)),
    "dummies": lambda rng: np.c_[rng.normal(size=1500), rng.random((1500, 3)) < [0.01, 0.1, 0.3]],
    "one-hot": lambda rng: np.eye(8)[rng.choice(8, 1500, p=np.arange(1, 9) / 36)],
    "rare ones": lambda rng: rng.random((1500, 1)) < 0.03,
    "ratings": lambda rng: rng.choice(5, (1500, 3), p=[0.05, 0.05, 0.1, 0.2, 0.6]),
    "Zipf copies": lambda rng: rng.normal(size=(1000, 8))[rng.zipf(1.5, 1000) % 1000],
    "repeated rows": lambda rng: rng.normal(size=(20, 5)).repeat(50, axis=0),
    "wide": lambda rng: rng.normal(size=(20, 60)),
    "square": lambda rng: rng.normal(size=(41, 40)),
}


@pytest.mark.parametrize("kind", CLEAN_DATA)
def test_clean_data_keeps_its_mean(implementation, kind):
    X = CLEAN_DATA[kind](default_rng(0)).astype(float)
    errors = (implementation.robust_mean(X, **METRIC) - X.mean(axis=0)) / X.std(axis=0)
    assert np.abs(errors).max() < 0.04


@pytest.mark.parametrize("shape", [(12, 2), (20, 5), (100, 25), (500, 1)])
def test_few_gaussian_rows_are_flagged(shape):
    results = [
        filterl2.robust_filter(X, **METRIC) for X in default_rng(0).normal(size=(40, *shape))
    ]
    assert np.mean([result.outliers for result in results]) < 0.01


@pytest.mark.parametrize("shape", [(200, 4), (31, 30), (15, 60)])
def test_a_singular_covariance_still_shows_an_outlier(implementation, shape, dtype):
    Z = default_rng(0).normal(size=shape)
    Z[0] += 50
    X = np.c_[Z, Z[:, 0], Z[:, 0] + Z[:, 1], np.full(len(Z), 7), np.zeros(len(Z))].astype(dtype)
    assert np.flatnonzero(implementation.robust_filter(X, **METRIC).outliers).tolist() == [0]


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (2, 1), (2, 5), (3, 2)])
def test_very_few_rows_give_their_mean(implementation, shape):
    X = default_rng(0).normal(size=shape)
    assert_allclose(implementation.robust_mean(X, **METRIC), X.mean(axis=0))


@pytest.mark.parametrize("n", [300, 4500])
def test_every_backend_finds_the_same_outliers(backend, n):
    Z, is_outlier = make_white_rows("tight", n, 5, distance=14)
    X = Z @ make_mixing(5)
    result = backend.robust_filter(X, **METRIC)
    assert_array_equal(result.outliers, is_outlier)
    assert_allclose(result.mean, X[~is_outlier].mean(axis=0), atol=1e-9)


@pytest.mark.parametrize("d", [3, 24])
@pytest.mark.parametrize("order", "CF")
def test_rows_with_gaps_are_judged_on_their_present_cells(isa, dtype, d, order):
    X = make_correlated_rows(600, d)
    X[:6, 0] += 3
    X[:, 2:][default_rng(1).random((600, d - 2)) < 0.2] = np.nan
    X[-1, 0] = np.inf
    X = np.asarray(X, dtype, order)
    result, expected = (calls.robust_filter(X, **METRIC) for calls in (filterl2, reference))
    assert np.flatnonzero(result.outliers).tolist() == [0, 1, 2, 3, 4, 5, 599]
    assert_allclose(result.mean, np.nanmean(X[6:-1], axis=0), atol=1e-5)
    assert_allclose(result.scores, expected.scores, atol=0.01)


def test_the_few_complete_rows_are_not_outliers():
    X = make_correlated_rows(1000, 12)
    X[150:, 2:] = np.nan
    assert filterl2.robust_filter(X, **METRIC).removed < 0.005


@pytest.mark.parametrize("eps", [None, 0.2])
@pytest.mark.parametrize("kind", KINDS)
def test_the_core_agrees_with_the_reference(kind, eps):
    X = make_white_rows(kind, 400, 7)[0] @ make_mixing(7)
    arguments = METRIC | {"eps": eps, "sample_weight": default_rng(0).integers(0, 4, 400)}
    result, expected = (calls.robust_filter(X, **arguments) for calls in (filterl2, reference))
    is_used = arguments["sample_weight"] > 0
    assert_allclose(result.weights[is_used], expected.weights[is_used], atol=1e-6)
    assert_allclose(result.scores[is_used], expected.scores[is_used], atol=1e-6)
    assert result.top_eigenvalue == pytest.approx(expected.top_eigenvalue)


@pytest.mark.parametrize("n", [400, 6000])
@pytest.mark.parametrize("eps", [0, 0.02])
def test_eps_bounds_the_removed_weight(implementation, n, eps):
    X = make_white_rows("shifted", n, 3, 0.1, 100)[0]
    with pytest.warns(UserWarning, match="the data contradicts eps"):
        result = implementation.robust_filter(X, eps=eps, **METRIC)
    assert result.removed <= 2 * eps + 1e-9


def test_outliers_outside_the_subsample_are_removed():
    X = make_correlated_rows(60_000, 4)
    X[[7, 30_001], 1] += 2
    assert np.flatnonzero(filterl2.robust_filter(X, **METRIC).outliers).tolist() == [7, 30_001]


def test_clean_data_takes_no_round(implementation):
    result = implementation.robust_filter(default_rng(0).normal(size=(200, 3)), **METRIC)
    assert (result.n_iter, result.removed) == (0, 0)


def test_invalid_arguments_are_refused(implementation):
    with pytest.raises(ValueError, match="sigma does not apply to metric='mahalanobis'"):
        implementation.robust_mean(np.eye(3), sigma=1, **METRIC)
    with pytest.raises(ValueError, match="metric must be 'euclidean' or 'mahalanobis'; got 'l1'"):
        implementation.robust_filter(np.eye(3), metric="l1")


def test_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="at most 2048 columns, but X has 100000"):
        filterl2.robust_mean(np.zeros((3, 100_000)), **METRIC)
