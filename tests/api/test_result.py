import dataclasses
import pickle

import numpy as np
import pytest
from data import compute_moments, make_contaminated

import filterl2
from filterl2 import _dispatch
from filterl2._types import OutputLevel

DATA = make_contaminated(300, 8, distances=(6, 50))


@pytest.fixture
def result():
    return filterl2.robust_filter(DATA.X)


def test_it_can_be_checked_from_its_weights(backend):
    result = backend.robust_filter(DATA.X)
    mean, spread = compute_moments(DATA.X, result.weights)
    np.testing.assert_allclose(result.mean, mean, atol=1e-12)
    np.testing.assert_allclose(backend.robust_mean(DATA.X), mean, atol=1e-12)
    assert result.top_eigenvalue == pytest.approx(spread**2, rel=1e-6)
    assert result.removed == pytest.approx(1 - result.weights.mean())
    assert result.history[-1] == (result.n_iter, result.removed, result.top_eigenvalue)


def test_it_is_frozen(result):
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.mean = 0


def test_it_pickles(result):
    copy = pickle.loads(pickle.dumps(result))
    assert (copy.weights == result.weights).all()
    assert copy.error_bound(1, 0.1) == result.error_bound(1, 0.1)


def test_its_repr_is_one_line(result):
    assert repr(result).startswith("FilterResult(mean of shape (8,), removed=10.00%, top_eig")
    assert len(repr(result)) < 100


def test_the_bound_is_the_formula(result):
    expected = (2 * np.sqrt(0.1) + np.sqrt(result.top_eigenvalue * 0.2)) / np.sqrt(0.7)
    assert result.error_bound(2, 0.2) == pytest.approx(expected, rel=1e-3)
    assert dataclasses.replace(result, removed=0.6).error_bound(2, 0.45) == np.inf
    with pytest.raises(ValueError, match="eps must"):
        result.error_bound(1, 0.7)


@pytest.mark.parametrize("nan_row_count", [0, 2])
def test_weighted_clean_data_has_nothing_removed(backend, nan_row_count):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.random((101, 8))
        X[:nan_row_count] = np.nan
        result = backend.robust_filter(X, sample_weight=rng.uniform(0.2, 1, 101))
        assert (result.removed, result.n_iter) == (0, 0)
        assert result.error_bound(sigma=1, eps=0.1) > 0


def test_the_address_of_the_weights_does_not_change_the_result(isa):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(700, 8)), rng.random(700)
    X[:20] += 30
    options = {"output_level": OutputLevel.SCORES}
    results = set()
    for offset in range(8):
        problem = {"blocks": [X], "sample_weight": np.r_[np.zeros(offset), weights][offset:]}
        result = _dispatch.core.fit_problem(problem, options, 1, None)
        results.add((result["mean"].tobytes(), result["removed"], len(result["history"])))
    assert len(results) == 1
