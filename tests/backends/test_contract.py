"""Every operation of every backend equals NumPy's, whatever was called before it."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from numpy_backend import NumpyBackend

from filterl2 import _dispatch
from filterl2._backends.array_api import ArrayApiBackend
from filterl2._backends.device_matrix import DeviceMatrix
from filterl2._inputs.dask import DaskInput

EMPTY = np.empty(0)


def make_array_api_backend(layers, weights):
    matrix = DeviceMatrix(layers)
    return ArrayApiBackend(matrix, matrix.to_device(weights), lambda: None)


def split_layers(X):
    return [list(torch.from_numpy(part)) for part in np.array_split(X, 2, axis=1)]


MAKE_BACKEND = {
    "dense": lambda X, w: _dispatch.core.DenseBackend({"blocks": [X], "sample_weight": w}, 2),
    "dense by columns": lambda X, w: _dispatch.core.DenseBackend(
        {"blocks": [np.asfortranarray(X)], "sample_weight": w}
    ),
    "dask array": lambda X, w: DaskInput(da.from_array(X, (170, 2))).make_backend(w, lambda: None),
    "dask frame": lambda X, w: DaskInput(dd.from_pandas(pd.DataFrame(X), 3)).make_backend(
        w, lambda: None
    ),
    "array API": lambda X, w: make_array_api_backend([torch.from_numpy(X)], w),
    "array API layers": lambda X, w: make_array_api_backend(split_layers(X), w),
}


def make_scores(rng, column_count, rank, has_leverage=False):
    directions = np.linalg.qr(rng.normal(size=(column_count, column_count)))[0][:, :rank]
    mean = rng.normal(size=column_count) / 4
    return {
        "transform": {"origin": rng.integers(-8, 8, column_count) / 8 + 3, "scale": 0.5},
        "column_factors": rng.uniform(0.5, 2, column_count),
        "missing_scales": rng.uniform(0.2, 1, column_count),
        "directions": directions,
        "centers": rng.normal(size=rank) / 4,
        "mean": mean,
        "mean_projections": mean @ directions,
        "leverage_factors": rng.uniform(0, 0.2, rank) / column_count if has_leverage else EMPTY,
    }


def make_rule_lists(rng, column_count):
    """Lists that extend, shorten and branch from each other, as a cache must allow."""

    def make_threshold(index, bound, factor, has_leverage=False):
        high = np.where(np.arange(5) == index, bound, np.inf)
        action = {"low": -high, "center": np.zeros(5), "high": high, "factor": factor}
        return {"scores": make_scores(rng, column_count, 2, has_leverage), "action": action}

    norm = make_threshold(0, 1.2 * np.sqrt(column_count), 0)
    scaled_norm = make_threshold(1, np.sqrt(column_count), 0.25)
    projection = make_threshold(4, 0.8, 0, has_leverage=True)
    action = {"forms": rng.normal(size=(2, 6)) / 3, "offsets": rng.normal(size=6) / 5}
    steps = {"scores": make_scores(rng, column_count, 2), "action": action}
    return [[], [norm], [norm, projection], [norm, steps], [steps, scaled_norm, projection]]


def generate_calls(rng, oracle):
    row_count, column_count = oracle.X.shape
    for rules in make_rule_lists(rng, column_count):
        scores = make_scores(rng, column_count, 3, has_leverage=True)
        transform, factors = scores["transform"], scores["column_factors"]
        for needs_scatter, rank, column_factors in [
            (True, 0, EMPTY),
            (False, 2, factors),
            (False, 0, EMPTY),
        ]:
            request = {"transform": transform, "needs_scatter": needs_scatter}
            request |= {"vectors": scores["directions"][:, :rank], "column_factors": column_factors}
            yield "compute_moments", rules, request
        request = {name: rng.uniform(0.1, 0.9, 6) for name in ("centers", "offsets", "radii")}
        request["radii"][2] = np.inf
        yield "compute_score_histograms", rules, scores, request | {"count_factor": 1.5}
        yield "compute_max_score", rules, transform, scores["directions"][:, 0].copy(), 0.3
        yield "compute_max_abs", rules, transform["origin"]
        yield "draw_subsample", rules, np.sort(rng.random(200))
        yield "evaluate_rows", rules, scores
    yield ("get_sample_weights",)
    options = {"step_level": 0.1, "max_scale_growth": 10, "tail_quantile": 1.6448536269514715}
    request = {"weights": oracle.w, "eps": 0.2, "scale_options": options}
    yield "describe_columns", request | {"scale": 4.0, "needs_columns": True}
    if oracle.fill is not None:
        yield "sum_present_cells", rng.random((column_count, 2))
        return
    yield "compute_gram", 1, rng.choice([0, 0.5, 1], row_count) * oracle.is_finite
    yield "compute_row_max_abs", 1
    yield "compute_row_max_abs", -1
    coefficients = rng.random((row_count, 2)) * oracle.is_finite[:, None]
    coefficients /= coefficients.sum(axis=0)
    yield "combine_rows", 1, coefficients @ [[1, 1], [0, -1]]


def assert_close(result, expected, tolerance):
    """NaN in `expected` marks the unspecified values of a row that is not finite."""
    if isinstance(expected, dict):
        for name in expected:
            assert_close(result[name], expected[name], tolerance)
    elif isinstance(expected, NumpyBackend):
        scores = make_scores(np.random.default_rng(0), expected.X.shape[1], 2)
        assert_close(
            result.evaluate_rows([], scores), expected.evaluate_rows([], scores), tolerance
        )
    else:
        assert np.shape(result) == np.shape(expected)
        scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
        result = np.where(np.isnan(expected), np.nan, result)
        np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize(("is_weighted", "is_filled"), [(0, 0), (1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("column_count", [3, 21])
@pytest.mark.parametrize("name", MAKE_BACKEND)
def test_operations_in_shuffled_order(isa, dtype, name, column_count, is_weighted, is_filled):
    rng = np.random.default_rng(column_count)
    X = (3 + rng.standard_t(3, (400, column_count))).astype(dtype)
    X[:, 1] = rng.poisson(0.5, 400) + 3
    X[:, 2] = 3 + rng.normal(size=400) * (rng.random(400) < 0.3)  # tied, with two tails
    X[5, 0], X[300, 2], X[200] = np.nan, np.inf, X[100]
    if is_filled:
        X[rng.random(X.shape) < 0.2] = X[9] = np.nan
    weights = rng.integers(0, 5, 400) / 4 if is_weighted else None
    oracle, backend = NumpyBackend(X, weights), MAKE_BACKEND[name](X, weights)
    if is_filled:
        fill = 3 + rng.integers(-4, 4, column_count) / 16
        oracle, backend = oracle.fill_missing(fill), backend.fill_missing(fill)
    info = backend.get_info()
    assert (info["row_count"], info["column_count"], info["is_weighted"]) == (*X.shape, is_weighted)
    calls = list(generate_calls(rng, oracle))
    with dask.config.set(scheduler="sync"):
        for index in rng.permutation(len(calls)):
            method, *arguments = calls[index]
            result = getattr(backend, method)(*arguments)
            expected = getattr(oracle, method)(*arguments)
            assert_close(result, expected, 2e-5 if dtype == np.float32 else 1e-12)
            if method == "describe_columns":
                assert not np.isfinite(result["norms"][~oracle.is_finite]).all(axis=1).any()
                y = (oracle.X - result["medians"]) * 4
                if is_filled:
                    y = np.hypot(y, ~oracle.present * result["missing_scales"])
                y *= result["factors"]
                assert_close(np.linalg.norm(y, axis=1), expected["norms"][:, 1], 1e-5)
                keys = result["fingerprints"][oracle.is_finite]
                assert len(set(keys)) == len(np.unique(oracle.X[oracle.is_finite], axis=0))
