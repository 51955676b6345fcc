"""The default method's results, scores and warning, and the size of its reference."""

import dataclasses
import inspect
import subprocess
import sys
import warnings

import numpy as np
import pytest
from data import INLIER_KINDS, compute_moments, make_contaminated, make_inliers

from filterl2 import _dispatch
from filterl2.reference import default_filter


def test_the_reference_runs_without_the_extension():
    program = """
import sys
sys.modules.update({f"filterl2._core_{name}": None for name in ("baseline", "avx2", "avx512")})
from filterl2 import reference
print(reference.robust_filter([1, 2, 3, 4, 1e9]).mean, reference.filter_l2([1, 2], 1).mean)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "2.5 1.5\n"


def test_the_core_has_the_parameters_of_the_reference():
    assert _dispatch.core.get_parameters() == dataclasses.asdict(default_filter.PARAMETERS)


def test_the_method_stays_small():
    assert len(inspect.getsource(default_filter).splitlines()) <= 300
    assert len(dataclasses.fields(default_filter.Parameters)) <= 15


@pytest.mark.parametrize("eps", [None, 0.2])
def test_the_result_describes_its_weights(implementation, eps):
    X = make_contaminated(400, 6, 0.15, (3, 50)).X
    X.flags.writeable = False
    weights = np.random.default_rng(0).uniform(0.5, 1, 400)
    result = implementation.robust_filter(X, eps=eps, sample_weight=weights)
    mean, deviation = compute_moments(X, weights * result.weights)
    np.testing.assert_allclose(result.mean, mean, atol=1e-12)
    np.testing.assert_array_equal(
        result.mean, implementation.robust_mean(X, eps=eps, sample_weight=weights)
    )
    assert result.top_eigenvalue == pytest.approx(deviation**2)
    assert result.removed == pytest.approx(1 - np.average(result.weights, weights=weights))
    assert ((result.scores > 1) == result.outliers).all()
    assert result.history[-1] == (result.n_iter, result.removed, result.top_eigenvalue)
    assert (np.diff(result.history, axis=0)[:, :2] > 0).all()


@pytest.mark.parametrize("eps", [None, 0, 0.3])
@pytest.mark.parametrize("X", [[5.0], [5.0] * 7, [[1.0, 2.0]] * 2, [[0.0, 1.0], [2.0, 3.0]]])
def test_one_or_two_distinct_rows(implementation, X, eps):
    result = implementation.robust_filter(X, eps=eps)
    np.testing.assert_allclose(result.mean, np.mean(X, axis=0))
    assert ((result.scores > 0) & (result.scores < 1)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 0.5}, "eps must be in"),
        ({"sigma": -1}, "sigma must be in"),
        ({"seed": -1}, "seed must be"),
        ({"sample_weight": [1, 1]}, "one entry for each row"),
        ({"nan_policy": "raise"}, "column 0"),
    ],
)
def test_invalid_arguments(implementation, options, message):
    for call in (implementation.robust_mean, implementation.robust_filter):
        with pytest.raises(ValueError, match=message):
            call([1, 2, np.nan], **options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(1000, 50), (150, 300)])
def test_scores_rank_rows_that_are_near_the_mean_but_off_its_subspace(implementation, seed, shape):
    """As off-topic text is: such rows are too near to remove, and nearer than most inliers."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape) / np.arange(1, shape[1] + 1)
    X[:5] = 0.7 * rng.normal(size=(5, shape[1])) / np.sqrt(shape[1])
    result = implementation.robust_filter(X)
    assert not result.outliers.any()
    assert result.scores[:5].min() > np.quantile(result.scores[5:], 0.9)


@pytest.mark.parametrize("name", ["robust_mean", "robust_filter"])
@pytest.mark.parametrize("eps", [0, 0.1])
def test_a_warning_when_the_data_contradicts_eps(implementation, name, eps):
    with pytest.warns(UserWarning, match=rf"contradicts eps={eps}: 33\.3% of the weight") as record:
        getattr(implementation, name)(make_contaminated(300, 5, 1 / 3, (20,)).X, eps=eps)
    assert [warning.filename for warning in record] == [__file__]


@pytest.mark.parametrize("kind", INLIER_KINDS)
def test_no_warning_when_eps_holds(implementation, kind):
    X = make_inliers(kind, np.random.default_rng(0), 500, 10)
    X[:50] += 1000
    with warnings.catch_warnings(action="error"):
        assert implementation.robust_filter(X, eps=0.1).outliers[:50].all()
