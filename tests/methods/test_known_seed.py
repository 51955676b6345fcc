"""An attacker who knows the seed cannot choose the subsample or the Lanczos start vectors."""

import numpy as np
import pytest
from data import ContaminatedData

import filterl2
from filterl2 import _dispatch


def record_calls(X, method):
    """The last argument of each call of `method` that the default method makes."""
    arguments = []

    class Recorder:
        def __init__(self, backend):
            self.backend = backend

        def __getattr__(self, name):
            def call(*values):
                arguments.extend(values[-1:] if name == method else ())
                result = getattr(self.backend, name)(*values)
                return Recorder(result) if name == "fill_missing" else result

            return call

    _dispatch.core.fit_backend(Recorder(_dispatch.core.DenseBackend({"blocks": [X]})), {})
    return arguments


@pytest.mark.parametrize("eps", [None, 0.1])
@pytest.mark.parametrize(
    ("shift", "spread"), [(1, 1e-3), (10, 1), (16, 0), (1e3, 1e3), (np.nan, 0)]
)
@pytest.mark.parametrize("column_count", [1, 20])
def test_corrupting_the_sampled_rows_gains_nothing(column_count, shift, spread, eps):
    inliers = np.random.default_rng(0).normal(size=(100_000, column_count))
    X = inliers
    for _ in range(3):  # each attempt targets the rows that the previous one sampled
        is_outlier = np.zeros(len(X), bool)
        is_outlier[(np.concatenate(record_calls(X, "draw_subsample")[:2]) * len(X)).astype(int)] = (
            True
        )
        X = np.where(is_outlier[:, None], shift / np.sqrt(column_count) + spread * inliers, inliers)
        assert (
            ContaminatedData(X, is_outlier).compute_error(filterl2.robust_mean(X, eps=eps)) < 0.11
        )


def test_lanczos_start_vectors_depend_on_every_row():
    """Otherwise outliers could lie in a direction that is orthogonal to them."""

    def record_first_vectors(X):
        requests = record_calls(X, "compute_moments")
        return next(request["vectors"] for request in requests if request["vectors"].size)

    X = np.random.default_rng(0).normal(size=(300, 400))
    expected = record_first_vectors(X)
    assert (record_first_vectors(X) == expected).all()
    X[123, 45] += 1e-6
    assert abs(np.corrcoef(record_first_vectors(X).ravel(), expected.ravel())[0, 1]) < 0.1
