"""Changes of the input that must not change the default method's decision."""

import numpy as np
import pytest
from data import INLIER_KINDS, compute_moments, draw_unit_vector, make_inliers

pytestmark = [
    pytest.mark.parametrize("eps", [None, 0.2]),
    pytest.mark.parametrize("shape", [(80, 3), (30, 60)]),
    pytest.mark.parametrize("kind", INLIER_KINDS),
    pytest.mark.filterwarnings("ignore:the data contradicts eps"),
]


def make_rows(kind, shape):
    rng = np.random.default_rng(len(kind))
    X = make_inliers(kind, rng, *shape)
    X[: len(X) // 8] += rng.uniform(3, 9) * compute_moments(X)[1] * draw_unit_vector(rng, shape[1])
    return X


def assert_same_weights(kind, result, expected):
    # Equally common categories give repeated eigenvalues, whose eigenvectors are arbitrary.
    np.testing.assert_allclose(result, expected, atol=0.02 if kind == "one-hot" else 1e-6)


@pytest.mark.parametrize(
    "transform",
    [
        lambda X: 0.73 * X + 3.3,
        lambda X: -X,
        lambda X: X * 1e-290,
        lambda X: X / np.abs(X).max() * 1.7e308,
        lambda X: X[:, ::-1],
        lambda X: np.c_[X, np.full(len(X), 1e9)],
    ],
    ids=["affine", "negated", "tiny", "huge", "column order", "constant column"],
)
def test_transformed_columns(implementation, kind, shape, eps, transform):
    X = make_rows(kind, shape)
    result = implementation.robust_filter(transform(X), eps=eps)
    assert_same_weights(kind, result.weights, implementation.robust_filter(X, eps=eps).weights)


@pytest.mark.parametrize("copy_count", [1, 20])
def test_reordered_and_repeated_rows(implementation, kind, shape, eps, copy_count):
    X = make_rows(kind, shape)
    order = np.random.default_rng(0).permutation(np.tile(np.arange(len(X)), copy_count))
    result = implementation.robust_filter(X[order], eps=eps, seed=7)
    assert_same_weights(
        kind, result.weights, implementation.robust_filter(X, eps=eps).weights[order]
    )


def test_non_finite_and_zero_weight_rows_are_ignored(implementation, kind, shape, eps):
    X = make_rows(kind, shape)
    extra = np.array([np.nan, np.inf, 1e300, -5])[:, None] * np.ones(shape[1])
    weights = np.r_[np.full(len(X), 3), 1, 1, 0, 0]
    result = implementation.robust_filter(np.vstack([X, extra]), eps=eps, sample_weight=weights)
    expected = implementation.robust_filter(X, eps=eps)
    assert_same_weights(kind, result.weights[: len(X)], expected.weights)
    np.testing.assert_allclose(result.mean, expected.mean, atol=1e-3 if kind == "one-hot" else 1e-6)
    np.testing.assert_allclose(
        result.scores[: len(X)], expected.scores, atol=0.02 if kind == "one-hot" else 1e-5
    )
    assert result.scores[-4:-2].tolist() == [0, np.inf]
    assert np.isfinite(result.scores[-2:]).all()
