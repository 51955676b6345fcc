"""``axis``, and input with no rows."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch

import filterl2
from filterl2 import _mean

SHAPE = (6, 7, 5)
FRAME = pd.DataFrame(
    np.random.default_rng(0).normal(size=(4, 60)) + 50 * (np.arange(60) == 2),
    list("wxyz"),
    [f"c{index}" for index in range(60)],
)
CONVERTERS = {
    "array": np.asarray,
    "Fortran": np.asfortranarray,
    "masked": np.ma.array,
    "nested list": np.ndarray.tolist,
    "list of arrays": list,
    "tensor": lambda X: torch.tensor(np.asfortranarray(X), requires_grad=True),
    "list of tensors": lambda X: list(torch.from_numpy(X)),
    "Dask": lambda X: da.from_array(X, 4),
}


def make_case(axis):
    """X with one distant row, its sample weights, and the result for the same rows in 2-D."""
    rng = np.random.default_rng(0)
    axes = sorted(np.arange(3)[list(axis) if isinstance(axis, tuple) else axis].ravel().tolist())
    X = rng.normal(size=SHAPE)
    moved = np.moveaxis(X, axes, range(len(axes)))
    moved[(3, 1, 2)[: len(axes)]] += 1000
    weights = rng.uniform(0.5, 1, moved.shape[: len(axes)])
    rows = moved.reshape(weights.size, -1)
    return X, weights, filterl2.robust_filter(rows, sample_weight=weights.ravel())


def check_axis(module, convert, axis):
    X, weights, expected = make_case(axis)
    result = module.robust_filter(convert(X), axis=axis, sample_weight=weights)
    assert result.mean.shape == np.mean(X, axis).shape
    np.testing.assert_allclose(np.ravel(np.asarray(result.mean)), expected.mean, atol=1e-9)
    assert expected.outliers.sum() == 1
    for name in ("weights", "outliers"):
        values = getattr(expected, name).reshape(weights.shape)
        np.testing.assert_allclose(np.asarray(getattr(result, name)), values, strict=True)
    assert np.asarray(result.scores).argmax() == expected.outliers.argmax()
    assert result.scores.shape == weights.shape
    mean = module.robust_mean(convert(X), axis=axis, sample_weight=weights)
    np.testing.assert_allclose(np.asarray(mean), np.asarray(result.mean), atol=1e-9)
    return result


@pytest.mark.parametrize("axis", [1, -1, -3, (0, 1), (2, 0), None])
@pytest.mark.parametrize("name", CONVERTERS)
def test_named_axes_are_the_rows(name, axis):
    result = check_axis(filterl2, CONVERTERS[name], axis)
    assert isinstance(result.outliers, da.Array) == (name == "Dask")
    assert isinstance(result.outliers, torch.Tensor) == ("tensor" in name)


@pytest.mark.parametrize("axis", [1, (2, 0), None])
def test_axis_in_the_reference(axis):
    check_axis(filterl2.reference, np.asarray, axis)


@pytest.mark.parametrize("axis", [1, (2, 0), None])
def test_axis_on_a_device(tensors_on_device, axis):
    assert isinstance(check_axis(filterl2, CONVERTERS["tensor"], axis).scores, torch.Tensor)


def test_three_row_axes_in_any_memory_order():
    X, weights, expected = make_case(None)
    X = X.transpose(1, 2, 0).copy().transpose(2, 0, 1)
    result = filterl2.robust_filter(X, axis=None, sample_weight=weights)
    np.testing.assert_array_equal(result.outliers, expected.outliers.reshape(SHAPE))
    np.testing.assert_allclose(result.mean, expected.mean[0])


def test_no_axes_is_one_row():
    result = filterl2.robust_filter(np.eye(2), axis=())
    np.testing.assert_array_equal(result.mean, np.eye(2))
    assert result.weights.shape == ()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("axis", [1, 2, (0, 1), (1, 2), None])
def test_no_copy_where_the_strides_allow(monkeypatch, order, axis):
    X, tables, select_input = np.ones(SHAPE, order=order), [], _mean.select_input

    def record_input(rows):
        tables.append(select_input(rows))
        return tables[-1]

    monkeypatch.setattr(_mean, "select_input", record_input)
    filterl2.robust_mean(X, axis=axis)
    assert all(np.shares_memory(block, X) for block in tables[0].blocks)


def test_masked_cells_follow_their_axes():
    X = np.ma.masked_equal([[1.0, 3, -9, 2], [5, 7, 6, 6]], -9)
    np.testing.assert_allclose(filterl2.robust_mean(X, axis=1), [2, 6])


@pytest.mark.parametrize("axis", [2, -3, (0, 2), (1, -1), 1.0, 0.0, False, [0], "a", (0, None)])
def test_bad_axis_raises_as_in_numpy(axis):
    with pytest.raises((TypeError, ValueError)) as expected:
        np.mean(np.eye(3), axis)
    with pytest.raises(expected.type, match="axis"):
        filterl2.robust_mean(np.eye(3), axis=axis)


@pytest.mark.parametrize("shape", [(42,), (7, 6)])
def test_sample_weight_needs_the_shape_of_the_axes(shape):
    with pytest.raises(ValueError, match=r"^sample_weight must have the shape .*\(6, 7\)"):
        filterl2.robust_mean(np.ones(SHAPE), axis=(1, 0), sample_weight=np.ones(shape))


@pytest.mark.parametrize("frame", [FRAME, FRAME.astype({"c0": "Float64"})])
def test_pandas_columns_as_rows(frame):
    weights = pd.Series(np.linspace(0.5, 1, 60), FRAME.columns)
    result = filterl2.robust_filter(frame, axis=1, sample_weight=weights[::-1])
    assert result.outliers[result.outliers].index.tolist() == ["c2"]
    kept = weights.drop("c2")
    pd.testing.assert_series_equal(result.mean, FRAME[kept.index] @ kept / kept.sum())


def test_pandas_cells_as_rows():
    result = filterl2.robust_filter(FRAME, axis=None)
    pd.testing.assert_frame_equal(result.outliers, FRAME > 25)
    assert result.mean == pytest.approx(FRAME.drop(columns="c2").mean(axis=None))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, scipy.sparse.csr_array])
def test_unlabelled_columns_as_rows(convert):
    mean = filterl2.robust_mean(convert(FRAME), axis=1)
    np.testing.assert_allclose(mean, FRAME.drop(columns="c2").mean(axis=1).to_numpy(), strict=True)


def test_dask_frame_columns_as_rows():
    result = filterl2.robust_filter(dd.from_pandas(FRAME, 2), axis=1)
    expected = FRAME.drop(columns="c2").mean(axis=1)
    pd.testing.assert_series_equal(result.mean, expected, check_index_type=False)
    assert np.flatnonzero(result.outliers.compute()).tolist() == [2]


def test_dask_chunks_of_unknown_size():
    X, weights, expected = make_case((0, 1))
    selection = da.ones(6, dtype=bool, chunks=4)
    X, weights = da.from_array(X, 4)[selection], da.from_array(weights, 4)[selection]
    mean = filterl2.robust_mean(X, axis=(0, 1), sample_weight=weights)
    np.testing.assert_allclose(mean, expected.mean)


def test_a_sparse_matrix_needs_one_axis():
    with pytest.raises(ValueError, match="axis must be 0 or 1"):
        filterl2.robust_mean(scipy.sparse.eye_array(3), axis=None)


@pytest.mark.parametrize("dims", ["b", ("a", "b"), ("a", "b", "c")])
def test_xarray_reduce(dims):
    xarray = pytest.importorskip("xarray")
    array = xarray.DataArray(np.random.default_rng(0).random(SHAPE), dims=("a", "b", "c"))
    xarray.testing.assert_allclose(array.reduce(filterl2.robust_mean, dims), array.mean(dims))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.ma.array,
        torch.from_numpy,
        da.from_array,
        pd.DataFrame,
        pl.DataFrame,
        scipy.sparse.csr_array,
        lambda X: pa.Table.from_pandas(pd.DataFrame(X)),
        lambda X: dd.from_pandas(pd.DataFrame(X)),
    ],
)
def test_no_rows_gives_nan_in_the_usual_form(convert, dtype):
    X = np.ones((2, 3), dtype)
    result, usual = (filterl2.robust_filter(convert(rows)) for rows in (X[:0], X))
    np.testing.assert_array_equal(np.asarray(result.mean), np.full(3, np.nan, dtype), strict=True)
    for name in ("mean", "weights", "outliers", "scores"):
        assert type(getattr(result, name)) is type(getattr(usual, name))
        assert getattr(result, name).dtype == getattr(usual, name).dtype
    assert len(result.outliers) == result.removed == result.n_iter == 0


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, da.from_array])
def test_no_rows_along_other_axes(implementation, convert):
    X = convert(np.empty((2, 0, 3)))
    result = implementation.robust_filter(X, axis=(0, 1), sample_weight=np.empty((2, 0)))
    assert np.isnan(np.asarray(result.mean)).tolist() == [True] * 3
    assert result.scores.shape == (2, 0)
    with pytest.raises(ValueError, match="X is empty"):
        implementation.robust_mean(X, axis=2)


def test_an_empty_list_gives_nan(implementation):
    assert np.isnan(implementation.robust_mean([]))
    assert np.isnan(implementation.filter_l2([], 1).mean)
    with pytest.raises(ValueError, match="sample_weight must have one entry"):
        implementation.robust_mean([], sample_weight=[1])


def test_resampling_with_an_empty_bin():
    series = pd.Series([1.0, 3, 5], pd.to_datetime(["2024-01-05", "2024-01-20", "2024-03-05"]))
    for data in (series, series.to_frame("a").assign(b=1)):
        bins = data.resample("MS")
        assert bins.agg(filterl2.robust_mean).equals(bins.mean())
