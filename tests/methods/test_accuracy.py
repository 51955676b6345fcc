"""The default method keeps the mean of clean data, and removes outliers, on several seeds."""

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


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def measure_clean_error(implementation, X, **options):
    return ContaminatedData(X, np.zeros(len(X), bool)).compute_error(
        implementation.robust_mean(X, **options)
    )


@pytest.mark.parametrize("shape", [(2000, 8), (300, 40)])
@pytest.mark.parametrize("kind", INLIER_KINDS)
def test_clean_data_keeps_its_mean(implementation, rng, kind, shape):
    assert measure_clean_error(implementation, make_inliers(kind, rng, *shape)) < 0.1


@pytest.mark.parametrize("nonzero_fraction", [0.05, 0.3, 0.45, 0.5, 0.55, 0.7])
@pytest.mark.parametrize("column_count", [1, 4])
def test_zero_inflated_rows_keep_their_mean(implementation, rng, nonzero_fraction, column_count):
    X = rng.gamma(0.8, 8, (1000, column_count)) * (rng.random((1000, 1)) < nonzero_fraction)
    assert measure_clean_error(implementation, X) < 0.05


def test_small_zero_inflated_groups_keep_their_mean(implementation, rng):
    groups = (rng.random((100, 30)) < 0.15) * rng.gamma(0.8, 8, (100, 30))
    means = [implementation.robust_mean(group) for group in groups]
    assert np.mean(means) == pytest.approx(groups.mean(), rel=0.15)


@pytest.mark.parametrize("transform", [lambda x: x, np.log1p, lambda x: 255 * (x > 0)])
def test_counts_and_masks_are_kept_in_any_units(implementation, rng, transform):
    assert implementation.robust_filter(transform(rng.poisson(0.3, 2000))).removed < 0.005


def test_one_skewed_column_loses_only_its_extreme_tail(implementation, rng):
    X = np.c_[rng.lognormal(3, 2, 1000), rng.normal(45, 15, 1000), rng.integers(1, 8, (1000, 5))]
    assert implementation.robust_filter(X).removed < 0.06


@pytest.mark.parametrize("is_eps_given", [False, True])
@pytest.mark.parametrize("fraction", [0.05, 0.25, 0.4])
@pytest.mark.parametrize("kind", ["gaussian", "embedding", "binary", "counts"])
@pytest.mark.parametrize("spacing", [np.linspace, np.geomspace])
def test_distant_outliers_are_removed(implementation, rng, kind, fraction, spacing, is_eps_given):
    count = round(1000 * fraction)
    inliers = make_inliers(kind, rng, 1000 - count, 30)
    distances = compute_moments(inliers)[1] * spacing(10, 300, count)[:, None]
    data = mix_rows(rng, inliers, inliers[:count] + distances * draw_unit_vector(rng, 30))
    assert (
        data.compute_error(
            implementation.robust_mean(data.X, eps=fraction if is_eps_given else None)
        )
        < 0.05
    )


@pytest.mark.parametrize(
    ("fraction", "is_eps_given", "max_error"),
    [(0.1, False, 0.45), (0.2, False, 0.85), (0.1, True, 0.3), (0.2, True, 0.5), (0.3, True, 0.9)],
)
def test_one_cluster_at_any_distance(implementation, rng, fraction, is_eps_given, max_error):
    seed = rng.integers(2**32)
    for distance in (1.5, 2, 3, 4, 5.5, 7, 10):
        data = make_contaminated(600, 20, fraction, (distance,), seed)
        mean = implementation.robust_mean(data.X, eps=fraction if is_eps_given else None)
        assert data.compute_error(mean) < max_error


def test_outliers_in_a_constant_column(implementation, rng):
    outliers = np.c_[rng.normal(size=(400, 8)), [1e6, 2e6] * 200]
    data = mix_rows(rng, np.c_[rng.normal(size=(1600, 8)), np.zeros(1600)], outliers)
    assert data.compute_error(implementation.robust_mean(data.X, eps=0.2)) < 0.01


def test_four_colluders_among_twenty_rows(implementation, rng):
    data = make_contaminated(20, 2000, 0.2, (12,), rng.integers(2**32))
    assert (implementation.robust_filter(data.X, eps=0.2).outliers == data.is_outlier).all()


def test_large_outliers_do_not_mask_smaller_ones(implementation, rng):
    X = rng.normal(size=(40, 500)) * 1e-4
    X[:10] *= 1e7
    X[10:14] += 0.02
    assert implementation.robust_filter(X, eps=0.35).outliers.tolist() == [True] * 14 + [False] * 26


@pytest.mark.parametrize("shape", [(300, 2), (60, 500)])
@pytest.mark.parametrize("fraction", [0.02, 0.3])
def test_a_sentinel_in_a_column_of_small_units(implementation, rng, shape, fraction):
    X = rng.normal(size=shape) * np.geomspace(1e-2, 1e5, shape[1])
    count = round(fraction * len(X))
    X[:count, 0] = -999
    assert np.flatnonzero(implementation.robust_filter(X).outliers).tolist() == list(range(count))


@pytest.mark.parametrize("row_count", [3, 4, 7, 1000])
def test_one_distant_row(implementation, rng, row_count):
    X = rng.normal(size=(row_count, 4))
    X[0] += 100
    assert np.flatnonzero(implementation.robust_filter(X).outliers).tolist() == [0]


@pytest.mark.parametrize(
    "counts", [(110, 445, 445, 0), (80, 686, 200, 34), (15, 935, 50, 0), (60, 893, 47, 0)]
)
def test_a_sentinel_in_a_binary_or_count_column(implementation, counts):
    x = np.repeat([999, 0, 1, 2], counts)
    assert implementation.robust_mean(x) == pytest.approx(x[x < 999].mean())
    X = np.c_[x, np.random.default_rng(0).normal(5e4, 1e4, 1000)]
    assert implementation.robust_mean(X, eps=counts[0] / 1000)[0] == pytest.approx(
        x[x < 999].mean()
    )


@pytest.mark.parametrize("fraction", [0.15, 0.3])
def test_a_binary_column_beside_a_narrow_one_is_kept(implementation, rng, fraction):
    X = np.c_[np.arange(1000) < 1000 * fraction, rng.normal(0, 0.01, 1000)]
    assert implementation.robust_mean(X)[0] == pytest.approx(fraction, abs=0.002)


def test_a_zero_inflated_column_beside_a_narrow_one_is_kept(implementation, rng):
    X = np.c_[rng.gamma(3, 10, 1000) * (rng.random(1000) < 0.3), rng.normal(size=1000)]
    assert measure_clean_error(implementation, X) < 0.02


def test_a_tied_cluster_of_nearly_half_the_rows(implementation):
    x = np.repeat([9, 0, 1], [400, 420, 180])
    assert implementation.robust_mean(x, eps=0.4) == pytest.approx(0.3, abs=0.15)


@pytest.mark.parametrize("x", [[1, 2, 1e9], [1, 2, 2, 3, 1e9]])
def test_one_distant_value_among_few(implementation, x):
    assert implementation.robust_mean(x) == pytest.approx(np.mean(x[:-1]))


def test_a_dominant_weight_does_not_shield_an_outlier(implementation, rng):
    X = rng.normal(size=(10, 200))
    X[0] += 1e4
    assert implementation.robust_filter(X, sample_weight=[30, 56] + [1.75] * 8).outliers[0]


def test_subnormal_sample_weights(implementation):
    mean = implementation.robust_mean([[3, 5], [3, 3], [5, 2]], sample_weight=[1, 1e-310, 1e-310])
    assert mean.tolist() == [3, 5]


def test_outliers_at_the_median_cannot_shrink_the_column_scales(implementation, rng):
    inliers = rng.poisson([0.3, 0.5, 1, 1, 2, 2], (420, 6))
    outliers = inliers.mean(axis=0) + 0.01 * rng.normal(size=(180, 6))
    outliers[:, -1] += 6.5
    data = mix_rows(rng, inliers, outliers)
    assert data.compute_error(implementation.robust_mean(data.X, eps=0.3)) < 0.3
