import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
from data import make_contaminated

import filterl2


def singles(problems, **options):
    return np.array([filterl2.robust_mean(X, **options) for X in problems])


def test_a_stack_equals_single_calls(isa, dtype):
    stack = np.array([make_contaminated(100, 8, seed=seed, dtype=dtype).X for seed in range(300)])
    np.testing.assert_array_equal(
        filterl2.robust_mean_batch(stack, n_threads=3), singles(stack), strict=True
    )


def test_problems_of_any_size_equal_single_calls():
    problems = [make_contaminated(n, 30, seed=n).X for n in (1, 40, 90_000, 7, 500)]
    options = {"eps": 0.2, "seed": 5}
    assert (filterl2.robust_mean_batch(problems, **options) == singles(problems, **options)).all()


def test_weights_and_scalars():
    means = filterl2.robust_mean_batch([[1, 3], [2, 4, 6]], sample_weight=[[3, 1], None])
    assert means.tolist() == [1.5, 4]


@pytest.mark.parametrize(
    ("corrupt", "error", "message"),
    [
        (lambda X: X * np.inf, ValueError, "half of the weight"),
        (lambda X: X * 1e3, filterl2.FilterError, "contradicts sigma"),
        (lambda X: X[:, :0], ValueError, "empty"),
        (lambda X: X[:0, :2], ValueError, "columns differ"),
        (lambda X: X[:, :2], ValueError, "columns differ"),
        (lambda X: X.astype(str), TypeError, "text"),
    ],
)
def test_the_first_failure_is_named(corrupt, error, message):
    problems = [make_contaminated(100, 8, seed=seed).X for seed in range(400)]
    for index in (217, 390):
        problems[index] = corrupt(problems[index])
    with pytest.raises(error, match=f"^problem 217: .*{message}"):
        filterl2.robust_mean_batch(problems, sigma=2, n_threads=4)


def test_no_problems():
    with pytest.raises(ValueError, match="problems is empty"):
        filterl2.robust_mean_batch([])


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, pd.DataFrame, da.from_array])
def test_a_problem_with_no_rows_gives_nan(convert):
    X = np.array([[1.0, 2], [3, 6]])
    means = filterl2.robust_mean_batch([convert(X[:0]), convert(X), []])
    np.testing.assert_array_equal(means, [[np.nan] * 2, [2, 4], [np.nan] * 2])
    assert type(means) is type(filterl2.robust_mean_batch([convert(X)]))


def test_no_problem_has_rows():
    means = filterl2.robust_mean_batch(np.empty((2, 0, 3), np.float32))
    np.testing.assert_array_equal(means, np.full((2, 3), np.nan, np.float32), strict=True)
    np.testing.assert_array_equal(filterl2.robust_mean_batch([[], []]), [np.nan] * 2)


def test_a_failure_after_an_empty_problem_has_its_own_index():
    with pytest.raises(filterl2.FilterError, match=r"^problem 2: "):
        filterl2.robust_mean_batch([[], [1, 1], [-99, 99]], sigma=1)
