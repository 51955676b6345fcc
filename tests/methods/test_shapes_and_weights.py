"""The compiled default method on large inputs, on every backend, and with sample weights."""

import numpy as np
import pytest
from data import (
    INLIER_KINDS,
    ContaminatedData,
    compute_moments,
    draw_unit_vector,
    make_contaminated,
    make_inliers,
    mix_rows,
)

import filterl2


@pytest.fixture(params=range(3))
def seed(request):
    return request.param


@pytest.mark.parametrize(("n", "d"), [(3000, 6), (2000, 60), (300, 600), (30_000, 12)])
@pytest.mark.parametrize("kind", [kind for kind in INLIER_KINDS if kind != "clusters"])
def test_clean_data_gives_its_mean(seed, kind, n, d):
    data = ContaminatedData(
        make_inliers(kind, np.random.default_rng(seed), n, d), np.zeros(n, bool)
    )
    # Dropping one long row of a few hundred moves the mean by about 1 / sqrt(n).
    assert data.compute_error(filterl2.robust_mean(data.X)) < (3 / np.sqrt(n) if n < 1000 else 0.03)


@pytest.mark.parametrize("distance", [8, 30, 1e6])
@pytest.mark.parametrize("kind", INLIER_KINDS)
def test_a_tenth_of_outliers_among_any_inliers(seed, kind, distance):
    rng = np.random.default_rng(seed)
    inliers = make_inliers(kind, rng, 2700, 40)
    bad = inliers[:300] + distance * compute_moments(inliers)[1] * draw_unit_vector(rng, 40)
    data = mix_rows(rng, inliers, bad)
    assert data.compute_error(filterl2.robust_mean(data.X)) < 0.05


@pytest.mark.parametrize(
    ("n", "d"),
    [(10, 1), (10, 5), (10, 100_000), (100, 1), (200, 2000), (1_000_000, 1), (200_000, 20)],
)
def test_any_shape(seed, n, d):
    data = make_contaminated(n, d, distances=(25,), dtype=np.float32, seed=seed)
    assert (filterl2.robust_filter(data.X).outliers == data.is_outlier).all()


def test_outliers_with_ordinary_norms_and_coordinates(seed, backend):
    rng = np.random.default_rng(seed)
    signs = rng.choice([-1.0, 1.0], 50)
    data = mix_rows(
        rng, rng.standard_normal((540, 50)), 0.95 * signs + 0.3 * rng.standard_normal((60, 50))
    )
    assert data.compute_error(backend.robust_mean(data.X)) < 0.02


@pytest.mark.parametrize("distances", [(30,), (1e4,), (50, 70, 1e3), np.geomspace(30, 1e9, 40)])
@pytest.mark.parametrize("spread", [0, 1])
def test_distant_outliers_up_to_45_percent(seed, backend, distances, spread):
    data = make_contaminated(400, 10, 0.45, distances, spread=spread, seed=seed)
    result = backend.robust_filter(data.X)
    assert (result.outliers == data.is_outlier).all()
    assert (result.weights[~data.is_outlier] == 1).all()


@pytest.mark.parametrize("n", [1000, 50_000])
def test_rounds_do_not_grow_with_rows_or_distances(seed, n):
    rng = np.random.default_rng(seed)
    ladder = np.geomspace(10, 1e30, n // 10)[:, None] * draw_unit_vector(rng, 16)
    data = mix_rows(rng, rng.standard_normal((n, 16)), ladder)
    result = filterl2.robust_filter(data.X)
    assert result.n_iter <= 4
    assert data.compute_error(result.mean) < 0.02


def test_one_outlier_among_a_million(seed):
    X = np.random.default_rng(seed).standard_normal(1_000_000)
    X[123_456] = 30
    assert np.flatnonzero(filterl2.robust_filter(X).outliers).tolist() == [123_456]


@pytest.mark.parametrize("n", [100, 20_000])
def test_a_sentinel_in_a_small_column(seed, n):
    rng = np.random.default_rng(seed)
    age, income = rng.integers(18, 80, n), np.round(np.exp(rng.normal(10.5, 0.5, n)))
    X = np.c_[age, income, rng.random(n) < 0.4, np.zeros(n)]
    X[: n // 20, 0] = 999
    np.testing.assert_allclose(filterl2.robust_mean(X), X[n // 20 :].mean(axis=0), rtol=0.005)


def test_a_binary_column_beside_tiny_ones(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.random(500) < 0.3, 1e-3 * rng.standard_normal((500, 3))]
    assert filterl2.robust_filter(X).removed == 0


@pytest.mark.parametrize("n", [3000, 50_000, 400_000])
def test_a_subsample_does_not_remove_a_category_of_14_percent(seed, n):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.permutation(n) < 0.14 * n, rng.normal(0, 0.01, n)]
    assert filterl2.robust_mean(X)[0] == pytest.approx(0.14, abs=0.002)


def test_many_inlier_clusters_stay(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((3000, 30)) + 3 * rng.standard_normal((12, 30))[np.arange(3000) % 12]
    assert filterl2.robust_filter(X).removed < 0.01


@pytest.mark.parametrize("eps", [0.1, 0.2])
def test_overstating_eps_costs_little(seed, eps):
    data = make_contaminated(4000, 50, distances=(5,), seed=seed)
    assert data.compute_error(filterl2.robust_mean(data.X, eps=eps)) < 0.02


def test_eps_and_sigma_remove_a_large_group(seed):
    data = make_contaminated(2000, 10, 0.3, (7,), seed=seed)
    assert data.compute_error(filterl2.robust_mean(data.X, eps=0.3)) < 0.02
    assert data.compute_error(filterl2.robust_mean(data.X, sigma=data.sigma)) < 0.5


@pytest.mark.filterwarnings("ignore:the data contradicts eps")
def test_eps_limits_what_is_removed(seed):
    data = make_contaminated(1000, 5, 0.3, seed=seed)
    assert filterl2.robust_filter(data.X, eps=0.05).removed <= 0.1
    np.testing.assert_allclose(filterl2.robust_mean(data.X, eps=0), data.X.mean(axis=0))


@pytest.mark.parametrize("n", [60, 600])
def test_sample_weights_count_as_rows(seed, backend, n):
    data = make_contaminated(
        n, 6, 0.6, (60,), seed=seed
    )  # the outliers are most of the rows, but little of the weight
    weights = np.random.default_rng(seed).uniform(1, 3, n) * np.where(data.is_outlier, 1e200, 2e201)
    result = backend.robust_filter(data.X, sample_weight=weights)
    assert (result.outliers == data.is_outlier).all()
    np.testing.assert_allclose(
        result.mean, compute_moments(data.X, weights * ~data.is_outlier)[0], atol=1e-9
    )
    assert result.removed == pytest.approx(weights[data.is_outlier].sum() / weights.sum())


def test_zero_weight_rows_are_ignored(seed, backend):
    X = make_contaminated(100, 3, fraction=0, seed=seed).X
    X[:60] = np.repeat([1e300, np.nan, 50], 20)[:, None]
    mean = backend.robust_mean(X, sample_weight=np.arange(100) >= 60)
    np.testing.assert_allclose(mean, X[60:].mean(axis=0))


@pytest.mark.parametrize(("n", "d"), [(10, 30), (100, 8), (50, 2000)])
def test_very_unequal_weights_on_clean_data(n, d):
    rngs = list(map(np.random.default_rng, range(50)))
    results = [
        filterl2.robust_filter(rng.standard_normal((n, d)), sample_weight=rng.lognormal(0, 2, n))
        for rng in rngs
    ]
    assert np.mean([result.removed for result in results]) < 0.005


def test_one_heavy_outlier(seed, backend):
    X = make_contaminated(30, 5, fraction=0, seed=seed).X
    X[0] += 500
    result = backend.robust_filter(X, sample_weight=[15] + [1] * 29)
    assert np.flatnonzero(result.outliers).tolist() == [0]


def standardize(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


FEW_LEVELS = {
    "geometric": lambda rng, shape: rng.geometric(0.4, shape),
    "poisson": lambda rng, shape: rng.poisson(1.5, shape),
    "standardized counts": lambda rng, shape: standardize(rng.poisson(1.5, shape)),
    "ratings": lambda rng, shape: rng.choice(5, shape, p=[0.1, 0.04, 0.08, 0.2, 0.58]) + 1,
    "prices": lambda rng, shape: 2.5 * rng.geometric(0.4, shape) - 0.01,
}


@pytest.mark.parametrize("shape", [(500, 1), (5000, 2), (50_000, 3), (2000, 5)])
@pytest.mark.parametrize("kind", FEW_LEVELS)
def test_skewed_columns_in_few_dimensions_give_their_mean(seed, kind, shape):
    data = ContaminatedData(
        FEW_LEVELS[kind](np.random.default_rng(seed), shape), np.zeros(shape[0], bool)
    )
    assert data.compute_error(filterl2.robust_mean(data.X)) < 0.02


def test_the_filled_rows_of_sparse_data_are_not_a_group(seed):
    rng = np.random.default_rng(seed)
    X = (rng.random((5000, 1)) < 0.2) * rng.lognormal(0, 0.5, (5000, 1)) * rng.poisson(3, (5000, 8))
    assert ContaminatedData(X, np.zeros(5000, bool)).compute_error(filterl2.robust_mean(X)) < 0.03


@pytest.mark.parametrize("n", [15, 25])
def test_one_outlier_among_a_few_values(seed, n):
    rows = np.random.default_rng(seed).standard_normal((100, n))
    rows[:, 0] = 20
    assert np.mean([filterl2.robust_filter(values).outliers[0] for values in rows]) >= 0.95


@pytest.mark.parametrize("fraction", [0.1, 0.2, 0.3])
@pytest.mark.parametrize("n", [300, 5000])
def test_a_sentinel_in_many_rows(fraction, n, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.integers(18, 80, n), rng.lognormal(10.5, 0.5, n)]
    bad = rng.permutation(n) < fraction * n
    X[bad, 0] = 999
    mean = filterl2.robust_mean(X)
    np.testing.assert_allclose(mean, X[~bad].mean(axis=0), rtol=0.005)


def test_several_clusters_that_add_up_to_40_percent(seed):
    data = make_contaminated(4000, 30, 0.4, [15] * 5, seed=seed)
    assert data.compute_error(filterl2.robust_mean(data.X)) < 0.02


@pytest.mark.parametrize(("fraction", "distance"), [(0.1, 10), (0.4, 50), (0.4, 1000)])
def test_outliers_among_rows_that_are_mostly_empty(seed, fraction, distance):
    rng = np.random.default_rng(seed)
    inliers = (rng.random((3000, 50)) < 0.01) * rng.standard_normal((3000, 50))
    noise = 0.04 * rng.standard_normal((round(3000 * fraction / (1 - fraction)), 50))
    data = mix_rows(
        rng, inliers, compute_moments(inliers)[1] * (distance * draw_unit_vector(rng, 50) + noise)
    )
    assert data.compute_error(filterl2.robust_mean(data.X)) < 0.05


def test_heavy_rows_that_have_their_own_eigenvector_are_kept(implementation):
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((40, 20_000)), rng.lognormal(size=40)
    assert implementation.robust_filter(X, sample_weight=weights).removed == 0
