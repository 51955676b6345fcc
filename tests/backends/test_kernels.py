"""The hand-written eigensolvers, sort and products, against NumPy."""

import numpy as np
import pytest

from filterl2 import _dispatch

SPECTRA = {
    "separated": lambda d: 1 / np.arange(1, d + 1),
    "clustered": lambda d: np.r_[1 + 1e-4 * np.arange(5)[::-1], np.linspace(0.9, 0, d - 5)],
    "repeated": lambda d: np.r_[np.ones(3), np.full(d - 3, 0.5)],
    "flat": np.ones,
    "rank one": lambda d: np.r_[1, np.zeros(d - 1)],
    "steep": lambda d: 0.1 ** np.arange(d),
}


def solve(name, *arguments):
    spectrum = getattr(_dispatch.core, f"solve_by_{name}")(*arguments)
    return spectrum["values"], spectrum["vectors"], spectrum["upper_bound"]


def make_matrix(values, seed):
    basis = np.linalg.qr(np.random.default_rng(seed).standard_normal((len(values),) * 2))[0]
    return (basis * values / values.sum()) @ basis.T


@pytest.mark.parametrize("block", [1, 8])
@pytest.mark.parametrize("d", [6, 45, 200])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_top_eigenpair(isa, spectrum, d, block):
    matrix = make_matrix(SPECTRA[spectrum](d), seed=d)
    top = np.linalg.eigh(matrix)[0][-1]
    values, vectors, upper_bound = solve("lanczos", matrix, 1, block, 1 + 1e-5, 0)
    assert values[0] == pytest.approx(top, rel=1e-6)
    assert top * (1 - 1e-12) <= upper_bound <= top * (1 + 2e-5)
    assert np.linalg.norm(matrix @ vectors[:, 0] - top * vectors[:, 0]) < 1e-4 * top
    assert np.linalg.norm(vectors[:, 0]) == pytest.approx(1)


@pytest.mark.parametrize("block", [1, 8])
def test_upper_bound_holds_when_stopping_early(block):
    matrix = make_matrix(np.r_[2.2, np.random.default_rng(0).random(299)], seed=0)
    top = np.linalg.eigh(matrix)[0][-1]
    for seed in range(100):
        values, _, upper_bound = solve("lanczos", matrix, 1, block, 2.0, seed)
        assert values[0] <= top * (1 + 1e-12) <= upper_bound * (1 + 2e-12) <= 2.001 * values[0]


def test_several_vectors_are_orthonormal_and_have_their_variances():
    matrix = make_matrix(SPECTRA["separated"](120), seed=0)
    values, vectors, _ = solve("lanczos", matrix, 10, 8, 1.001, 0)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(10), atol=1e-10)
    np.testing.assert_allclose(vectors.T @ matrix @ vectors, np.diag(values), atol=1e-3 * values[0])


@pytest.mark.parametrize("d", [6, 17, 40])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_top_eigenpair_by_squaring(isa, spectrum, d):
    matrix = make_matrix(SPECTRA[spectrum](d), seed=d)
    top = np.linalg.eigh(matrix)[0][-1]
    values, vectors, upper_bound = solve("squaring", matrix)
    assert values[0] == pytest.approx(top, rel=1e-12)
    assert top * (1 - 1e-12) <= upper_bound <= top * (1 + 1e-6)
    assert np.linalg.norm(matrix @ vectors - values * vectors) < 1e-12


@pytest.mark.parametrize("is_weighted", [False, True])
def test_sorting_any_length_with_ties_and_infinities(isa, dtype, is_weighted):
    rng = np.random.default_rng(0)
    for length in [*range(1, 140), 511, 513, 1000, 4096]:
        values = rng.choice([-np.inf, np.inf, *rng.normal(size=length)], (length, 2)).astype(dtype)
        weights = np.r_[
            1, rng.integers(0, 3 + length % 4 if is_weighted else 2, length - 1)
        ].astype(float)
        result = _dispatch.core.sort_columns(values, weights)
        # A row is listed once, or once for each multiple of the least weight.
        is_repeated = len(result["values"]) > np.count_nonzero(weights)
        rows = values.repeat(weights.astype(int) if is_repeated else weights > 0, axis=0)
        np.testing.assert_array_equal(result["values"], np.sort(rows, axis=0))
        for lane, column in enumerate(values.T):
            distinct = np.unique(column[weights > 0])
            ranks = np.searchsorted(result["values"][:, lane], distinct, side="right") - 1
            expected = (column <= distinct[:, None]) @ weights / weights.sum()
            np.testing.assert_allclose(result["weights"][ranks, lane], expected)


@pytest.mark.parametrize("uses_dots", [False, True])
@pytest.mark.parametrize("is_upper", [False, True])
def test_products_of_any_shape(isa, dtype, uses_dots, is_upper):
    rng = np.random.default_rng(0)
    for height, depth, width in rng.integers(1, 70, (200, 3)):
        a = rng.integers(-9, 9, (height, depth)).astype(dtype)
        b = rng.integers(-9, 9, (depth, height if is_upper else width)).astype(dtype)
        result = _dispatch.core.multiply(a, b.T.copy() if uses_dots else b, uses_dots, is_upper)
        select = np.triu if is_upper else np.asarray
        np.testing.assert_array_equal(select(result), select(a @ b), strict=True)
