"""The statements of docs/proofs.md about Algorithm 1, on seeded random problems."""

import dataclasses

import numpy as np
import pytest
from data import compute_moments, draw_unit_vector, mix_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from theory import compute_safe_threshold

import filterl2
from filterl2 import reference


@st.composite
def problems(draw, max_fraction=0.45):
    """Inliers of any shape, and outliers at any distances."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, d = draw(st.integers(10, 150)), draw(st.integers(1, 20))
    count = max(1, int(n * draw(st.floats(0.01, max_fraction))))
    inliers = rng.standard_t(draw(st.sampled_from([1, 2, 5, 50])), (n - count, d))
    inliers = np.abs(inliers) if draw(st.booleans()) else inliers
    mean, sigma = compute_moments(inliers)
    directions = np.array([draw_unit_vector(rng, d) for _ in range(draw(st.integers(1, 6)))])
    nearest, range_ = 10 ** draw(st.floats(0, 2.5)), 10 ** draw(st.sampled_from([0, 0.3, 2, 6]))
    distances = sigma * nearest * range_ ** rng.random((count, 1))
    bad = mean + distances * directions[np.arange(count) % len(directions)]
    return mix_rows(
        rng, inliers, bad + draw(st.sampled_from([0, 1])) * rng.standard_normal((count, d))
    )


def assert_invariants(data, weights):
    lost = 1 - weights
    assert lost[~data.is_outlier].sum() <= lost[data.is_outlier].sum() + 1e-9
    eps = data.is_outlier.mean()
    total_variation = (
        np.abs(weights / weights.sum() - ~data.is_outlier / (~data.is_outlier).sum()).sum() / 2
    )
    assert total_variation <= eps / (1 - eps) + 1e-9


@settings(max_examples=60)
@given(problems())
def test_inliers_lose_less_than_outliers_at_every_step(dense_backend, data):
    threshold = compute_safe_threshold(data.is_outlier.mean())
    final = dense_backend.filter_l2(data.X, data.sigma, threshold=threshold)
    # Stopping just above each variance in the history replays the steps before it.
    for entry in final.history[:12]:
        stop = max(threshold, 1.01 * entry.top_eigenvalue / data.sigma**2)
        assert_invariants(data, dense_backend.filter_l2(data.X, data.sigma, threshold=stop).weights)
    assert_invariants(data, final.weights)


@pytest.mark.parametrize("filter_l2", [filterl2.filter_l2, reference.filter_l2])
@settings(max_examples=100)
@given(problems())
def test_algorithm_1_meets_its_threshold_and_its_bound(filter_l2, data):
    eps = data.is_outlier.mean()
    result = filter_l2(data.X, data.sigma, threshold=compute_safe_threshold(eps), eps=eps)
    assert (
        compute_moments(data.X, result.weights)[1] ** 2
        <= compute_safe_threshold(eps) * data.sigma**2 * 1.000001
    )
    assert result.removed <= 2 * eps
    assert (
        data.compute_error(result.mean) * data.sigma
        <= result.error_bound(data.sigma, eps) * 1.000001
    )


@pytest.mark.filterwarnings("ignore:the data contradicts eps")
@settings(max_examples=200)
@given(problems(), st.integers(0, 2**32))
def test_the_error_bound_holds_for_any_weights(data, seed):
    rng = np.random.default_rng(seed)
    weights = 1 - rng.random(len(data.X)) * (rng.random(len(data.X)) < rng.random())
    unfiltered = filterl2.robust_filter(data.X, sigma=1e150, eps=0, sample_weight=weights)
    result = dataclasses.replace(unfiltered, removed=1 - weights.mean())
    bound = result.error_bound(data.sigma, data.is_outlier.mean())
    assert data.compute_error(result.mean) * data.sigma <= bound


@settings(max_examples=40)
@given(problems(max_fraction=0.3), st.integers(0, 2**32))
def test_algorithm_1_follows_shift_rotation_scale_and_order(dense_backend, data, seed):
    rng = np.random.default_rng(seed)
    n, d = data.X.shape
    rotation = np.linalg.qr(rng.standard_normal((d, d)))[0]
    shift, scale, order = 10 * rng.standard_normal(d), 10 ** rng.uniform(-3, 3), rng.permutation(n)
    plain = dense_backend.filter_l2(data.X, data.sigma)
    moved = dense_backend.filter_l2(scale * (data.X[order] + shift) @ rotation, scale * data.sigma)
    np.testing.assert_allclose(moved.weights, plain.weights[order], atol=1e-5)
    np.testing.assert_allclose(
        moved.mean / scale @ rotation.T - shift, plain.mean, atol=1e-3 * data.sigma
    )
