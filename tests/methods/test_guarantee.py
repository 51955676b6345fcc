"""The guarantee of docs/proofs.md, on seeded adversarial problems."""

import numpy as np
import pytest
from calls import DENSE_BACKENDS, BackendCalls
from data import INLIER_KINDS, compute_moments, draw_unit_vector, make_inliers, mix_rows
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from theory import compute_certified_factor, compute_safe_threshold

from filterl2 import FilterError, reference
from filterl2.reference import default_filter
from filterl2.reference._problem import Problem
from filterl2.reference._statistics import compute_min_deviation


@st.composite
def problems(draw, max_fraction=0.45):
    """Few or many rows, tall or wide, with constant columns, and outliers at several magnitudes."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    row_count = draw(st.sampled_from([3, 5, 10, 11, 20, 40, 150]))
    column_count = draw(st.sampled_from([1, 2, 5, 20, 200]))
    outlier_count = int(row_count * draw(st.floats(max_fraction / 4, max_fraction)))
    inliers = make_inliers(
        draw(st.sampled_from(INLIER_KINDS)), rng, row_count - outlier_count, column_count
    )
    inliers = np.c_[np.zeros((len(inliers), draw(st.integers(0, 2)))), inliers]
    mean, sigma = compute_moments(inliers)
    assume(sigma > 0)
    directions = np.eye(len(mean))[: draw(st.integers(1, 3))]
    if draw(st.booleans()):
        directions = np.array(
            [draw_unit_vector(rng, len(mean)) for _ in range(draw(st.integers(1, 20)))]
        )
    nearest = draw(st.floats(0, 3))
    exponents = rng.uniform(
        nearest, nearest + draw(st.sampled_from([0, 0.5, 3, 20, 200])), outlier_count
    )
    exponents = exponents.round() if draw(st.booleans()) else exponents
    shifts = (
        sigma * 10 ** exponents[:, None] * directions[np.arange(outlier_count) % len(directions)]
    )
    origins = rng.choice(inliers, outlier_count) if draw(st.booleans()) else mean
    return mix_rows(rng, inliers, origins + shifts)


def assert_guarantee(data, result, eps, max_removed, max_variance_ratio):
    mean, deviation = compute_moments(data.X, result.weights)
    np.testing.assert_allclose(result.mean, mean, atol=1e-7 * data.sigma, rtol=1e-9)
    assert result.removed == pytest.approx(1 - result.weights.mean(), abs=1e-12)
    assert result.removed <= max_removed + 1e-9
    assert deviation <= np.sqrt(max_variance_ratio) * data.sigma * (1 + 1e-6)
    assert data.compute_error(mean) <= result.error_bound(data.sigma, eps) / data.sigma + 1e-7


@pytest.fixture(params=["reference", "certificate alone", "covariance", "matrix_free", "gram"])
def method(request, monkeypatch):
    if request.param == "certificate alone":  # the proof does not use the other steps
        monkeypatch.setattr(default_filter, "remove_tails", lambda _, w, *rest: [np.ones(len(w))])
        monkeypatch.setattr(default_filter, "follow_filter_path", lambda _, w, kept, b: kept)
    return BackendCalls(request.param) if request.param in DENSE_BACKENDS else reference


pytestmark = pytest.mark.filterwarnings("ignore:the data contradicts eps")


@settings(max_examples=250)
@given(problems(), st.floats(0, 0.04))
def test_with_eps(method, data, excess):
    eps = data.is_outlier.mean() + excess
    result = method.robust_filter(data.X, eps=eps)
    assert_guarantee(data, result, eps, min(2 * eps, 0.5), compute_certified_factor(eps))


@settings(max_examples=250)
@given(problems(max_fraction=0.1))
def test_without_arguments(method, data):
    is_tied = (np.median(data.X, axis=0) == data.X).all(axis=1)
    assume(is_tied.mean() <= 0.55)
    assert_guarantee(data, method.robust_filter(data.X), 0.1, 0.5, compute_certified_factor(0.1))


@settings(max_examples=100)
@given(problems(max_fraction=0.2), st.integers(2, 20))
def test_with_a_tied_majority(implementation, data, tie_ratio):
    """Outliers are at most a fifth of the untied rows, and sigma is measured from the tie."""
    tie = data.inlier_mean + data.sigma
    X = np.vstack([data.X, np.tile(tie, (tie_ratio * len(data.X), 1))])
    result = implementation.robust_filter(X)
    assert (result.weights[len(data.X) :] == 1).all()
    sigma = np.linalg.norm(data.X[~data.is_outlier] - tie, 2) / np.sqrt((~data.is_outlier).sum())
    assert (
        compute_moments(X, result.weights)[1]
        <= np.sqrt(compute_certified_factor(0.1) / 0.55) * sigma
    )


@pytest.mark.parametrize("is_eps_given", [False, True])
@settings(max_examples=100)
@given(problems())
def test_with_sigma(implementation, is_eps_given, data):
    eps = data.is_outlier.mean() if is_eps_given else 0.45
    sigma = data.sigma * (1 + 1e-9)
    result = implementation.robust_filter(data.X, eps=eps if is_eps_given else None, sigma=sigma)
    assert_guarantee(data, result, eps, 2 * eps, compute_safe_threshold(eps))


def test_data_that_contradicts_sigma_is_refused(implementation):
    with pytest.raises(FilterError, match=r"contradicts sigma=0\.01"):
        implementation.robust_mean(
            np.random.default_rng(0).normal(size=(200, 3)), sigma=0.01, eps=0.1
        )


@settings(max_examples=100)
@given(problems(), st.integers(0, 2**32))
def test_with_sample_weights(implementation, data, seed):
    weights = np.random.default_rng(seed).lognormal(0, 1, len(data.X))
    eps = weights @ data.is_outlier / weights.sum()
    assume(eps < 0.45)
    result = implementation.robust_filter(data.X, eps=eps, sample_weight=weights)
    sigma = compute_moments(data.X, weights * ~data.is_outlier)[1]
    assert result.removed <= min(2 * eps, 0.5) + 1e-9
    assert (
        compute_moments(data.X, weights * result.weights)[1]
        <= np.sqrt(compute_certified_factor(eps)) * sigma
    )


def test_the_fallback_restarts_when_the_heuristics_spent_the_budget_on_inliers():
    X = np.random.default_rng(0).normal(size=(100, 3))
    X[:10] += 1e6
    kept, problem = np.r_[np.ones(80), np.zeros(20)], Problem(X, None, {})
    result = default_filter.certify_variance(problem, problem.weights, kept, eps=0.1, budget=0.2)
    assert result[:10].max() < 1e-9 < 0.99 < result[10:].min()


@pytest.mark.parametrize("seed", range(20))
def test_the_least_deviation_is_that_of_the_best_window(seed):
    rng = np.random.default_rng(seed)
    values = np.sort(rng.standard_t(3, 40))
    values[:4], values[-3:] = -1e200, 1e100
    expected = min(values[start : start + 30].std() for start in range(4, 8))
    result = compute_min_deviation(rng.permutation(values), np.full(40, 1 / 40), 0.75)
    assert result == pytest.approx(expected, rel=1e-9)
