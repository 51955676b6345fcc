"""Bad input gets an error that names the argument and the cause."""

import numpy as np
import pytest

import filterl2

X = np.arange(12.0).reshape(6, 2)
CALLS = [
    filterl2.robust_mean,
    filterl2.robust_filter,
    lambda X, sigma=10, **options: filterl2.filter_l2(X, sigma, **options),
]


@pytest.mark.parametrize("call", [*CALLS, lambda X: filterl2.reference.filter_l2(X, 1)])
@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ([[], []], ValueError, "X is empty"),
        (np.empty((0, 0)), ValueError, "X is empty"),
        (np.empty((3, 0)), ValueError, "X is empty"),
        (3.0, TypeError, "X must be an array"),
        (np.float64(3), ValueError, "X is a single value"),
        ([[1, 2], [3]], ValueError, "X is ragged"),
        ([np.ones(2), np.ones(3)], ValueError, r"row 1 has shape \(3,\)"),
        (X * 1j, TypeError, "real and imaginary"),
        ([["1", "2"]], TypeError, "X holds text"),
        (np.array([1, "2"], object), TypeError, "X holds text"),
        (np.array(["2020-01-01"], "M8[D]"), TypeError, "X must hold real numbers"),
        ([10**400, 1], ValueError, "too large for float64"),
        ({"a": 1}, TypeError, "got dict"),
        (None, TypeError, "got NoneType"),
    ],
)
def test_bad_data(call, bad, error, message):
    with pytest.raises(error, match=message):
        call(bad)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("eps", -0.1, ValueError),
        ("eps", 0.5, ValueError),
        ("eps", np.nan, ValueError),
        ("eps", "0.1", TypeError),
        ("sigma", -1, ValueError),
        ("sigma", np.inf, ValueError),
        ("sigma", [1, 2], TypeError),
        ("nan_policy", "propagate", ValueError),
        ("n_threads", 0, ValueError),
        ("n_threads", 1.5, TypeError),
        ("seed", -1, ValueError),
        ("seed", None, TypeError),
    ],
)
def test_bad_options(call, name, value, error):
    with pytest.raises(error, match=f"^{name} must"):
        call(X, **{name: value})


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, -1, 1, 1, 1], "not negative; entry 2"),
        ([np.nan] * 6, "finite"),
        ([np.inf] * 6, "finite"),
        ([0] * 6, "all zero"),
        ([1, 2], "one entry for each row"),
        (["1"] * 6, "real numbers"),
    ],
)
def test_bad_weights(backend, weights, message):
    with pytest.raises((TypeError, ValueError), match=f"^sample_weight.*{message}"):
        backend.robust_mean(X, sample_weight=weights)


@pytest.mark.parametrize(
    ("bad", "message"), [(np.empty((2, 0)), "X is empty"), (X * 1j, "imaginary")]
)
def test_bad_data_on_every_backend(backend, bad, message):
    with pytest.raises((TypeError, ValueError), match=message):
        backend.robust_mean(bad)


def test_numpy_scalars_are_good_options():
    options = {"eps": np.float32(0.25), "sigma": np.array(9), "seed": np.int8(3)}
    assert filterl2.robust_mean(X, **options).tolist() == [5, 6]


def test_filter_error_is_a_value_error():
    with pytest.raises(ValueError, match="contradicts sigma=1 "):
        filterl2.filter_l2([-10, 10], 1)
