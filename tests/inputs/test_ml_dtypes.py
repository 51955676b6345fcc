"""Dtypes that another library registers with NumPy."""

import ml_dtypes
import numpy as np
import pytest

import filterl2
from filterl2 import _dispatch


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn", "int4"])
@pytest.mark.parametrize(
    "call",
    [
        filterl2.robust_mean,
        lambda X: filterl2.robust_mean(list(X)),
        lambda X: filterl2.robust_mean_batch(X[None]),
        lambda X: filterl2.robust_group_means(X, np.arange(len(X)) % 2),
        lambda X: _dispatch.core.fit_problem({"blocks": [X]}, {}, 1, None),
    ],
)
def test_one_byte_dtypes_are_refused(call, name):
    with pytest.raises(TypeError, match=name):
        call(np.ones((8, 300), getattr(ml_dtypes, name)))


def test_bfloat16_is_read():
    X = np.arange(12.0).reshape(4, 3)
    assert filterl2.robust_mean(X.astype(ml_dtypes.bfloat16)).tolist() == X.mean(axis=0).tolist()
