"""SciPy sparse input gives the results of its dense copy, without making one."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from backends import test_contract
from backends.test_contract import assert_close, generate_calls, make_scores
from numpy_backend import NumpyBackend

import filterl2
from filterl2._backends.array_api_kernels import describe_columns
from filterl2._backends.csr import CsrBackend

GRAM_OPERATIONS = ("compute_gram", "compute_row_max_abs", "combine_rows")
FORMATS = ("csr", "csc", "coo", "bsr", "lil", "dok", "dia")


def make_data(row_count=400, column_count=30):
    """The first 5% of the rows are outliers."""
    rng = np.random.default_rng(0)
    X = rng.random((row_count, column_count)) * (rng.random((row_count, column_count)) < 0.2)
    X[: row_count // 20, :10] += 5
    return X


def assert_matches_dense(X, call=filterl2.robust_filter, **options):
    result, expected = call(sp.csr_array(X), **options), call(X, **options)
    np.testing.assert_allclose(result.weights, expected.weights, atol=1e-3)
    if X.shape[1] <= 40:  # beyond that, scores use rough eigenvectors from a random start
        np.testing.assert_allclose(result.scores, expected.scores, atol=0.02)
    with np.errstate(all="ignore"):
        spreads = np.ptp(np.nan_to_num(X[expected.weights > 0.5]), axis=0)
    np.testing.assert_array_equal(np.isnan(result.mean), np.isnan(expected.mean))
    assert not (np.abs(result.mean - expected.mean) > 1e-4 * spreads.max()).any()
    return result


@pytest.mark.parametrize("is_filled", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("density", [0.1, 0.8])
def test_operations_match_numpy(density, is_weighted, is_filled, monkeypatch):
    def make_sparse_scores(*arguments, **options):
        """Most origins are near 0, or the rules would remove every row."""
        scores = make_scores(*arguments, **options)
        origin = scores["transform"]["origin"]
        origin[2:8] -= 3
        origin[8:] = 0
        return scores

    monkeypatch.setattr(test_contract, "make_scores", make_sparse_scores)
    rng = np.random.default_rng(0)
    X = (3 + rng.standard_t(3, (400, 12))) * (rng.random((400, 12)) < density)
    X[:, 1], X[:, 3], X[:, 4] = rng.poisson(0.5, 400), 0, rng.normal(size=400)
    X[5, 0], X[300, 2], X[200], X[7] = np.nan, np.inf, X[100], 0
    if is_filled:
        X[rng.random(X.shape) < 0.1] = X[9] = np.nan
    weights = rng.integers(0, 5, 400) / 4 if is_weighted else None
    oracle, backend = NumpyBackend(X, weights), CsrBackend(sp.csr_array(X), weights)
    if is_filled:
        fill = rng.integers(-2, 3, 12) / 3.1
        oracle, backend = oracle.fill_missing(fill), backend.fill_missing(fill)
    assert backend.get_info()["is_filled"] == is_filled
    calls = [call for call in generate_calls(rng, oracle) if call[0] not in GRAM_OPERATIONS]
    for index in rng.permutation(len(calls)):
        method, *arguments = calls[index]
        with np.errstate(all="ignore"):
            result = getattr(backend, method)(*arguments)
            assert_close(result, getattr(oracle, method)(*arguments), 1e-12)
        if method == "describe_columns":
            assert not np.isfinite(result["norms"][300]).any()
            rows = np.where(oracle.present, oracle.X, 99)[oracle.is_finite][
                :, result["factors"] > 0
            ]
            fingerprints = result["fingerprints"][oracle.is_finite]
            assert len(set(fingerprints)) == len(np.unique(rows, axis=0))


@pytest.mark.parametrize("is_filled", [False, True])
def test_column_statistics_match_the_array_api_kernel(is_filled):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 20)).round(1) * (rng.random((200, 20)) < np.linspace(0, 1, 20))
    weights, is_present = rng.integers(0, 3, 200) / 2, rng.random(X.shape) >= 0.2 * is_filled
    is_present[weights > 0, 5] = not is_filled
    backend = CsrBackend(sp.csr_array(np.where(is_present, X, np.nan)))
    if is_filled:
        backend = backend.fill_missing(np.full(20, 0.25))
    options = {"step_level": 0.1, "max_scale_growth": 10, "tail_quantile": 1.645}
    request = {"weights": weights, "eps": 0.1, "scale_options": options}
    request |= {"scale": 4.0, "needs_columns": True}
    halves = np.where(is_present, X, 0.25) / 2
    with np.errstate(all="ignore"):
        result = backend.describe_columns(request)
        expected = describe_columns(request, halves, 1, is_present if is_filled else None, 0.125)
    assert result.keys() == expected.keys()
    assert ("missing_scales" in result) == is_filled
    del expected["fingerprints"]
    assert_close(result, expected, 1e-12)


def test_centering_does_not_cancel_in_columns_that_only_the_weighted_rows_store():
    X, weights = make_data(), (np.arange(400) < 40) * 1.0
    X[:40, :3] += [1e12, -1e9, 1e6]
    X[1] = X[0]
    scores = make_scores(np.random.default_rng(0), 30, 2)
    scores["transform"] = {"origin": X[0], "scale": 1.0}
    oracle, backend = NumpyBackend(X, weights), CsrBackend(sp.csr_array(X), weights)
    values = backend.evaluate_rows([], scores)["scores"]
    assert not values[:2, :2].any()
    assert_close(values[:40], oracle.evaluate_rows([], scores)["scores"][:40], 1e-13)
    for needs_scatter in (False, True):
        request = {"needs_scatter": needs_scatter, "vectors": scores["directions"], **scores}
        expected = oracle.compute_moments([], request)
        assert_close(backend.compute_moments([], request), expected, 1e-13)


@pytest.mark.parametrize("shape", [(400, 30), (400, 500), (3000, 20)])
@pytest.mark.parametrize("options", [{}, {"eps": 0.1}, {"sigma": 1.0}])
def test_results_match_dense(shape, options):
    result = assert_matches_dense(make_data(*shape), **options)
    assert result.outliers[: shape[0] // 20].all()


def test_algorithm1_and_sample_weights_match_dense():
    assert_matches_dense(make_data(), filterl2.filter_l2, sigma=0.4)
    assert_matches_dense(make_data(), sample_weight=np.arange(400) % 3)


@pytest.mark.parametrize("column_count", [30, 500])
@pytest.mark.parametrize(
    "case", ["offset", "huge", "tiny", "huge outlier", "huge constant", "inf", "ties", "zeros"]
)
def test_extreme_values_match_dense(case, column_count):
    X = make_data(column_count=column_count)
    match case:
        case "offset":
            X[:, 12] += 1e11
        case "huge" | "tiny":
            X *= 1e300 if case == "huge" else 1e-300
        case "huge outlier":
            X[50, 3], X[51, 3] = 1.7e308, -1e300
        case "huge constant":
            X[:, 12] = 1e300
        case "inf":
            X[50, 3], X[51, 4] = np.inf, -np.inf
        case "ties":
            X[100:] = np.arange(column_count) % 3 * 0.7
        case "zeros":
            X[:] = 0
    assert_matches_dense(X)


@pytest.mark.parametrize("shape", [(400, 30), (400, 500), (3000, 20)])
def test_stored_nan_is_a_missing_cell(shape):
    X = make_data(*shape)
    X[np.random.default_rng(1).random(shape) < 0.05] = X[70] = X[:, 15] = np.nan
    X[80, 2] = np.inf
    result = assert_matches_dense(X)
    assert np.flatnonzero(np.isnan(result.mean)).tolist() == [15]
    assert (result.weights[70], result.scores[70], result.scores[80]) == (1, 0, np.inf)


def test_nan_policy_names_the_columns():
    X = make_data()
    X[3, 7], X[4, 9] = np.nan, np.inf
    with pytest.raises(ValueError, match="columns 7, 9"):
        filterl2.robust_mean(sp.csr_array(X), nan_policy="raise")


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_read_and_left_unchanged(name, kind):
    dense = make_data(60, 12)
    X = getattr(sp, f"{name}_{kind}")(dense)
    before = pickle.dumps(X)
    mean = filterl2.robust_mean(X)
    assert type(mean) is np.ndarray
    np.testing.assert_allclose(mean, filterl2.robust_mean(dense))
    assert pickle.dumps(X) == before


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, np.float64, np.longdouble])
@pytest.mark.parametrize("name", ["csr", "csc", "coo"])
def test_duplicates_unsorted_indices_and_explicit_zeros(name, dtype):
    rng = np.random.default_rng(0)
    values, indices = rng.integers(0, 3, 400).astype(dtype), rng.integers(0, 40, 400)
    if name == "coo":
        X = sp.coo_array((values, (indices, indices[::-1])), shape=(40, 40))
    else:
        X = getattr(sp, f"{name}_array")((values, indices, np.arange(41) * 10), shape=(40, 40))
    before = pickle.dumps(X)
    mean = filterl2.robust_mean(X)
    assert pickle.dumps(X) == before
    assert mean.dtype == (np.float32 if dtype == np.float32 else np.float64)
    np.testing.assert_allclose(mean, filterl2.robust_mean(X.toarray().astype(float)), rtol=1e-6)


@pytest.mark.parametrize(
    ("convert", "shape"),
    [(sp.csr_array, (600,)), (sp.dok_array, (600,)), (sp.coo_array, (100, 2, 3))],
)
def test_the_mean_has_the_shape_of_a_row(convert, shape):
    X = make_data(100, 6).reshape(shape)
    mean, expected = filterl2.robust_mean(convert(X)), filterl2.robust_mean(X)
    assert (type(mean), mean.shape) == (type(expected), expected.shape)
    np.testing.assert_allclose(mean, expected)


def test_batches_and_groups_match_dense():
    X, labels = make_data(), np.arange(400) % 2
    means = filterl2.robust_mean_batch([sp.csr_array(X[::2]), sp.coo_matrix(X[1::2])])
    np.testing.assert_allclose(means, filterl2.robust_group_means(X, labels)[1])
    np.testing.assert_allclose(filterl2.robust_group_means(sp.csc_array(X), labels)[1], means)


def test_invalid_input_is_rejected():
    with pytest.raises(TypeError, match="real numbers"):
        filterl2.robust_mean(sp.eye_array(3, dtype=complex))
    with pytest.raises(ValueError, match="empty"):
        filterl2.robust_mean(sp.csr_array((3, 0)))
    with pytest.raises(ValueError, match="indices"):
        filterl2.robust_mean(sp.csr_array(([1.0], [7], [0, 1]), shape=(1, 3)))


def test_memory_follows_the_nonzeros():
    X = sp.random_array((5000, 5000), density=0.001, rng=0, format="csr")
    X = sp.hstack([X, np.full((5000, 1), 1e9)])
    tracemalloc.start()
    try:
        filterl2.robust_filter(X)
        peak_size = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_size < 0.1 * 8 * 5000**2


def test_columns_that_the_subsample_barely_has_make_no_outliers():
    X = sp.random_array((40_000, 10_000), density=0.001, rng=0, format="csr")
    assert filterl2.robust_filter(X).removed == 0


@pytest.mark.parametrize("gap", [0, np.nan])
def test_the_mahalanobis_metric_gives_the_dense_result(gap):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 6)) * (rng.random((400, 6)) < 0.7)
    X[:, 1] = 2 * X[:, 0] + 0.01 * X[:, 1]
    X[:5, 1] += 1
    X[::7, 3] = gap
    result, expected = (
        filterl2.robust_filter(rows, metric="mahalanobis") for rows in (sp.csr_array(X), X)
    )
    assert result.outliers[:5].all()
    np.testing.assert_allclose(result.scores, expected.scores)
    np.testing.assert_allclose(result.mean, expected.mean)
