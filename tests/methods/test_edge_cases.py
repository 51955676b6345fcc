"""Inputs that break the obvious implementation, on every backend."""

import numpy as np
import pytest
from data import PLUS_MINUS, compute_moments, make_contaminated

import filterl2
from filterl2 import FilterError, reference


def run_both_methods(backend, X, sigma):
    return backend.filter_l2(X, sigma), backend.robust_filter(X)


@pytest.mark.parametrize("distance", [1e3, 1e12, 1e30, 1e160, 1e300, -1.7e308])
def test_outliers_of_any_size(backend, distance):
    X = np.array([*PLUS_MINUS, 100, distance])[:, None]
    for result in (*run_both_methods(backend, X, 1), reference.filter_l2(X, 1)):
        assert result.outliers.tolist() == [False] * 22 + [True] * 2
        assert abs(result.mean[0]) < 0.01
        assert result.n_iter <= 3


@pytest.mark.parametrize("factor", [1e-300, 1e-170, 1e170, 1e300])
def test_data_of_any_size(backend, factor):
    data = make_contaminated(100, 4)
    for scaled, plain in zip(
        run_both_methods(backend, data.X * factor, data.sigma * factor),
        run_both_methods(backend, data.X, data.sigma),
        strict=True,
    ):
        np.testing.assert_allclose(scaled.weights, plain.weights, atol=1e-6)
        np.testing.assert_allclose(scaled.mean / factor, plain.mean, atol=1e-6)
        bound = scaled.error_bound(data.sigma * factor, 0.1) / factor
        assert bound == pytest.approx(plain.error_bound(data.sigma, 0.1), rel=0.01)


@pytest.mark.parametrize("row", [0, 31])
def test_float32_near_overflow(backend, row):
    X = make_contaminated(60, 5, fraction=0, dtype=np.float32).X
    X[row] = [3e38, -3e38, 1e38, 1e38, 1e38]
    for result in run_both_methods(backend, X, 2):
        assert np.flatnonzero(result.outliers).tolist() == [row]
        np.testing.assert_allclose(result.mean, np.delete(X, row, 0).mean(axis=0), atol=1e-3)


@pytest.mark.parametrize(("offset", "dtype"), [(1e9, np.float64), (1e4, np.float32)])
def test_clean_data_far_from_zero(backend, offset, dtype):
    X = (make_contaminated(300, 6, fraction=0).X + offset).astype(dtype)
    for result in run_both_methods(backend, X, 1.3):
        assert result.removed == 0
        np.testing.assert_allclose(
            result.mean, X.mean(axis=0, dtype=float), rtol=np.finfo(dtype).eps * 4
        )
        assert result.top_eigenvalue == pytest.approx(compute_moments(X)[1] ** 2, rel=1e-3)


def test_long_float32_sums():
    X = np.random.default_rng(0).standard_normal((3_000_000, 2), np.float32) + np.float32(1e4)
    np.testing.assert_allclose(filterl2.robust_mean(X), X.mean(axis=0, dtype=float), rtol=1e-7)


def test_model_weights_that_differ_in_the_fourth_digit(backend):
    data = make_contaminated(30, 1030, distances=(12,))
    X = (np.random.default_rng(1).standard_normal(1030) + 1e-4 * data.X).astype(np.float32)
    assert (backend.robust_filter(X).outliers == data.is_outlier).all()
    single, double = (backend.filter_l2(x, 5e-4, threshold=4) for x in (X, X.astype(float)))
    assert (single.outliers == data.is_outlier).all()
    assert (double.outliers == data.is_outlier).all()


@pytest.mark.parametrize(
    ("X", "sigma"),
    [
        ([-10, 10], 1),
        ([0.1, 20.3], 1),
        ([0, 50, 120], 1),
        (make_contaminated(40, 5, fraction=0).X, 1e-3),
        (make_contaminated(20, 500, fraction=0).X, 1),
    ],
)
def test_a_sigma_that_the_data_contradicts(backend, X, sigma):
    for call in (
        backend.filter_l2,
        reference.filter_l2,
        lambda X, s: backend.robust_mean(X, sigma=s),
    ):
        with pytest.raises(FilterError, match=r"variance in one direction is still \d"):
            call(np.array(X, float), sigma)


def test_directions_orthogonal_to_ones_and_to_each_other(backend):
    X = make_contaminated(200, 40, fraction=0).X
    X[:10] += 90 * np.tile([1, -1], 20) / np.sqrt(40)
    X[10:20] += 50 * np.tile([1, 1, -1, -1], 10) / np.sqrt(40)
    for result in run_both_methods(backend, X, 1.5):
        assert np.flatnonzero(result.outliers).tolist() == list(range(20))


def test_a_repeated_top_eigenvalue(backend):
    inliers = np.tile(np.vstack([np.eye(4), -np.eye(4)]), (10, 1)) * 2
    X = np.vstack([inliers, 25 * inliers[:8]])
    for result in run_both_methods(backend, X, 1):
        assert compute_moments(X, result.weights)[1] ** 2 <= 20
        assert np.linalg.norm(result.mean) <= result.error_bound(1, 1 / 11)


SMALL = {
    "one row": np.array([[1.5, -2.0, 3.0]]),
    "two rows": np.array([[1.0, 2.0], [2.0, 4.5]]),
    "zeros": np.zeros((3, 2)),
    "identical rows": np.tile([0.1, 1e9, -7.0], (40, 1)),
    "one column": np.linspace(0, 1, 9)[:, None],
    "square": make_contaminated(12, 12, fraction=0).X,
    "constant columns": np.c_[
        np.full(50, 3.3), make_contaminated(50, 2, fraction=0).X, np.zeros(50)
    ],
    "duplicated rows": np.repeat(make_contaminated(10, 3, fraction=0).X, 3, axis=0),
}


@pytest.mark.parametrize("name", SMALL)
def test_small_clean_inputs_give_their_mean(backend, name):
    for result in run_both_methods(backend, SMALL[name], 2):
        np.testing.assert_allclose(result.mean, SMALL[name].mean(axis=0), atol=1e-12)
        assert not result.outliers.any()
        assert np.isfinite(result.scores).all()


@pytest.mark.parametrize("others", [[1.5, 2.0, 9.25], [4, 6, 7], [6, 6, 6]])
def test_values_near_a_tied_majority_are_kept(backend, others):
    X = np.array([5.0] * 7 + others)
    assert backend.robust_mean(X) == pytest.approx(X.mean())


def test_one_value_among_identical_rows_is_removed_only_with_eps(backend):
    X = np.full((20, 3), 0.37)
    X[4] = 1e6
    assert (backend.robust_mean(X, eps=0.05) == 0.37).all()
    np.testing.assert_allclose(backend.robust_mean(X), X.mean(axis=0))


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_rows_that_are_not_finite_are_left_out(backend, value):
    data = make_contaminated(150, 4)
    is_nonfinite = np.arange(200) % 4 == 0
    X = np.zeros((200, 4))
    X[~is_nonfinite], X[is_nonfinite, 2] = data.X, value
    for result, expected in zip(
        run_both_methods(backend, X, 1.3), run_both_methods(backend, data.X, 1.3), strict=True
    ):
        np.testing.assert_allclose(result.mean, expected.mean, atol=1e-7)
        assert result.removed == pytest.approx(expected.removed)
        assert (result.weights[is_nonfinite] == 0).all()
        assert result.outliers[is_nonfinite].all()
        assert (result.scores[is_nonfinite] == np.inf).all()
    with pytest.raises(ValueError, match=r"column 2\. Pass nan_policy='omit'"):
        backend.robust_mean(X, nan_policy="raise")


@pytest.mark.parametrize("shape", [(1000, 3), (100_000, 3), (200, 1100)])
def test_huge_outliers_do_not_make_sparse_inliers_look_tied(dtype, shape):
    for seed in range(20 if shape[0] > 1000 else 2):
        rng = np.random.default_rng(seed)
        X, rows = np.zeros(shape, dtype), rng.permutation(shape[0])
        X[rows[:60]] = rng.normal(size=(60, shape[1]))
        X[rows[60:66]] = np.finfo(dtype).max / 2
        assert np.abs(filterl2.robust_mean(X)).max() < 0.5


def test_one_nan_that_no_sample_meets():
    X = make_contaminated(100_000, 3, fraction=0).X
    X[54_321, 1] = np.nan
    np.testing.assert_allclose(filterl2.robust_mean(X), np.nanmean(X, axis=0))
    with pytest.raises(ValueError, match="column 1"):
        filterl2.robust_mean(X, nan_policy="raise")


def test_eleven_values_three_of_them_nan(backend):
    X = np.array([1, np.nan, 2, 3, np.nan, 4, 5, 6, np.nan, 7, 8])
    assert backend.robust_mean(X) == pytest.approx(4.5)


@pytest.mark.parametrize("nonfinite_count", [10, 20])
def test_half_the_weight_not_finite(backend, nonfinite_count):
    X = make_contaminated(20, 5, fraction=0).X
    X[:5, 1], X[5:nonfinite_count, 3] = -np.inf, np.inf
    for call in (backend.robust_mean, lambda X: backend.filter_l2(X, 2)):
        with pytest.raises(ValueError, match=r"half of the weight.* columns 1, 3\."):
            call(X)


@pytest.mark.parametrize(("n", "d"), [(30, 30), (60, 30), (30, 60)])
def test_nearly_square_clean_data(backend, n, d):
    for seed in range(5):
        data = make_contaminated(n, d, fraction=0, seed=seed)
        assert data.compute_error(backend.robust_mean(data.X)) < 0.15


@pytest.mark.parametrize("off", [3, 8, 100])
def test_the_point_off_a_line_scores_highest(backend, off):
    X = np.outer(np.arange(11.0), [1, 2])
    X[5] += off * np.array([2, -1])
    assert backend.robust_filter(X).scores.argmax() == 5


def test_three_percent_of_outliers_flags_three_percent(backend):
    data = make_contaminated(300, 10, fraction=0.03)
    result = backend.robust_filter(data.X)
    assert (result.outliers == data.is_outlier).all()
    assert result.scores[data.is_outlier].min() > 1 > result.scores[~data.is_outlier].max()
