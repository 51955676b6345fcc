"""The default method as `aggregate` runs it."""

import numpy as np
import pytest

import filterl2


def make_clients(count, seed=0, column_count=400):
    """Clients in five clusters, as a skewed label distribution gives."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(5, column_count))
    return centers[np.arange(count) % 5] + rng.normal(size=(count, column_count))


def get_weights(X, eps=None):
    return filterl2.aggregate(list(X), eps, return_report=True)[1].weights


@pytest.mark.parametrize("count", [5, 10, 50, 500])
def test_identically_distributed_clients_keep_their_mean(count):
    X = np.random.default_rng(count).normal(size=(count, 3000))
    np.testing.assert_allclose(filterl2.aggregate(list(X)), X.mean(axis=0), atol=1e-12)


@pytest.mark.parametrize("noise", [0, 0.1, 1])
@pytest.mark.parametrize(
    "count",
    [5, 10, 50, *(pytest.param(count, marks=pytest.mark.heavy) for count in (500, 1500))],
)
def test_error_is_bounded_at_every_distance(count, noise):
    X, attacker_count = make_clients(count), count * 3 // 10
    honest = X[attacker_count:]
    mean = honest.mean(axis=0)
    sigma = np.linalg.norm(honest - mean, 2) / np.sqrt(len(honest))
    offsets = noise * np.random.default_rng(1).normal(size=(attacker_count, 400))
    for distance in (0.5, 1, 2, 3, 5, 8, 30, 1e30):
        X[:attacker_count] = mean + offsets + distance * sigma / 20
        assert np.linalg.norm(filterl2.aggregate(list(X)) - mean) < 1.2 * sigma


@pytest.mark.parametrize("noise", [0, 0.01])
def test_near_duplicates_count_as_about_one_client(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 3000))
    X[:6] = X[0] + noise * rng.normal(size=(6, 3000))
    weights = get_weights(X)
    assert weights[:6].sum() < 1.01
    assert weights[6:].min() > 0.9


@pytest.mark.parametrize("eps", [0, 0.1, 0.2, None])
def test_removal_stays_within_the_budget(eps):
    weights = get_weights(make_clients(40) * np.geomspace(1, 3, 40)[:, None], eps)
    assert 1 - weights.mean() <= (0.5 if eps is None else 2 * eps) + 1e-9


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_weights_are_invariant(scale):
    X = make_clients(23)
    X[:5] = X[:5].mean(axis=0) + 0.5 * X[:5]
    expected, order = get_weights(X), np.random.default_rng(0).permutation(23)
    assert expected.min() < 0.9
    np.testing.assert_allclose(
        get_weights(scale * (X[order, ::-1] + 9)), expected[order], atol=1e-3
    )
