"""Both compiled methods against the NumPy reference."""

import numpy as np
import pytest
from calls import BACKENDS
from data import (
    INLIER_KINDS,
    compute_moments,
    compute_top_sigma,
    draw_unit_vector,
    make_contaminated,
    make_inliers,
)

import filterl2
from filterl2 import reference

pytestmark = pytest.mark.filterwarnings("ignore:the data contradicts eps")

#: Equally common categories give repeated eigenvalues, whose eigenvectors are arbitrary.
KINDS = [kind for kind in INLIER_KINDS if kind != "one-hot"]


def assert_same(result, expected, dtype, score_tolerance=0):
    tolerance = 2e-3 if dtype == np.float32 else 1e-6
    assert result.n_iter == expected.n_iter
    np.testing.assert_allclose(result.weights, expected.weights, atol=tolerance)
    np.testing.assert_allclose(result.scores, expected.scores, atol=max(tolerance, score_tolerance))
    sigma = np.sqrt(expected.top_eigenvalue)
    assert np.linalg.norm(result.mean - expected.mean) <= 10 * tolerance * sigma
    assert result.removed == pytest.approx(expected.removed, abs=tolerance)
    assert result.top_eigenvalue == pytest.approx(expected.top_eigenvalue, rel=2e-3)


def make_rows(kind, shape, fraction, distance, dtype=float):
    rng = np.random.default_rng([*shape, len(kind), distance])
    X = make_inliers(kind, rng, *shape)
    X[: int(fraction * len(X))] += distance * compute_top_sigma(X) * draw_unit_vector(rng, shape[1])
    return X.astype(dtype)


@pytest.mark.parametrize("shape", [(60, 1), (120, 3), (300, 17), (150, 70), (48, 200)])
def test_algorithm1_on_every_instruction_set(isa, dense_backend, dtype, shape):
    data = make_contaminated(*shape, distances=(30, 60, 100), dtype=dtype)
    result = dense_backend.filter_l2(data.X, data.sigma)
    assert result.n_iter > 0
    assert_same(result, reference.filter_l2(data.X, data.sigma), dtype)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_algorithm1_on_every_backend(backend, dtype, is_weighted):
    data = make_contaminated(200, 12, distances=(20, 45), dtype=dtype, seed=1)
    data.X[[7, 9], 3] = np.nan
    weights = np.random.default_rng(0).integers(0, 5, 200) if is_weighted else None
    options = {"threshold": 5, "eps": 0.2, "sample_weight": weights}
    result = backend.filter_l2(data.X, 1.5, **options)
    assert_same(result, reference.filter_l2(data.X, 1.5, **options), dtype)
    assert [entry.n_iter for entry in result.history] == list(range(result.n_iter + 1))


@pytest.mark.parametrize(("n", "d"), [(30_000, 20), (3_000, 400), (64, 40_000)])
def test_algorithm1_on_inputs_that_take_many_tasks(n, d):
    data = make_contaminated(n, d, distances=(30, 70))
    sigma = 1.05 + np.sqrt(d / n / 0.9)
    result, expected = filterl2.filter_l2(data.X, sigma), reference.filter_l2(data.X, sigma)
    assert result.n_iter == expected.n_iter
    np.testing.assert_allclose(result.weights, expected.weights, atol=1e-6)
    true_sigma = compute_moments(data.X, result.weights)[1]
    assert 0.95 * true_sigma <= np.sqrt(result.top_eigenvalue) <= true_sigma * (1 + 1e-9)
    assert result.error_bound(sigma, 0.1) >= expected.error_bound(sigma, 0.1) * (1 - 1e-6)


@pytest.mark.parametrize("shape", [(25, 2), (200, 12), (30, 150)])
@pytest.mark.parametrize("kind", KINDS)
def test_default_method_on_every_instruction_set(isa, dense_backend, dtype, kind, shape):
    # In wide data, Mahalanobis distances are nearly equal, which amplifies rounding.
    score_tolerance = 0.05 if dtype == np.float32 else 1e-4
    for fraction, distance, eps in [(0, 0, None), (0.1, 4, 0.1), (0.2, 6, None), (0.3, 40, 0.4)]:
        X = make_rows(kind, shape, fraction, distance, dtype)
        expected = reference.robust_filter(X, eps=eps)
        assert_same(dense_backend.robust_filter(X, eps=eps), expected, dtype, score_tolerance)


@pytest.mark.parametrize("eps", [None, 0.25])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("kind", ["skewed", "counts", "mostly zero"])
def test_default_method_on_every_backend(backend, dtype, kind, is_weighted, eps):
    X = make_rows(kind, (150, 5), 0.15, 5, dtype)
    X[:3] *= 100
    X[77, 3] = np.nan
    weights = np.random.default_rng(0).integers(0, 5, 150) if is_weighted else None
    result = backend.robust_filter(X, eps=eps, sample_weight=weights)
    assert result.n_iter > 0
    assert_same(result, reference.robust_filter(X, eps=eps, sample_weight=weights), dtype)


@pytest.mark.parametrize("kind", INLIER_KINDS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_default_method_on_a_subsample(kind, is_weighted):
    weights = np.random.default_rng(0).lognormal(0, 0.7, 12_000) if is_weighted else None
    for fraction, distance, eps in [(0, 0, None), (0, 0, 0.1), (0.1, 8, None), (0.3, 40, 0.3)]:
        X = make_rows(kind, (12_000, 10), fraction, distance)
        options = {"eps": eps, "sample_weight": weights}
        difference = filterl2.robust_mean(X, **options) - reference.robust_mean(X, **options)
        sigma = compute_top_sigma(X[int(fraction * len(X)) :])
        # The filter path selects among nearly equal objectives, so sampling can move it by a step.
        assert np.linalg.norm(difference) < (0.05 if eps and not fraction else 0.02) * sigma


@pytest.mark.parametrize("eps", [None, 0.2])
@pytest.mark.parametrize(
    "backend", [name for name in BACKENDS if "gram" not in name], indirect=True
)
def test_default_method_on_a_subsample_of_every_backend(backend, dtype, eps):
    data = make_contaminated(9000, 6, 0.1, (4, 9, 300), dtype=dtype)
    difference = backend.robust_mean(data.X, eps=eps) - reference.robust_mean(data.X, eps=eps)
    assert np.linalg.norm(difference) < 0.02 * data.sigma
