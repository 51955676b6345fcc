"""explain_outliers names the columns behind each flagged row, and measures each column's shift."""

import dataclasses
import doctest
import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse

import filterl2
from filterl2 import _explain, _row_readers, explain_outliers
from filterl2._inputs import table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def make_result(X, flagged_count, weights=None):
    """A result that flags the first rows, with decreasing scores, whatever `X` holds."""
    row_count = X.shape[0]
    if weights is None:
        weights = (np.arange(row_count) >= flagged_count) * 1.0
    return dataclasses.replace(
        filterl2.robust_filter([1.0, 2.0]),
        mean=np.zeros(X.shape[1:]),
        weights=weights,
        outliers=weights < 0.5,
        scores=np.linspace(1, 0, row_count) + (weights < 0.5),
    )


def get_names(row):
    return [cell.name for cell in row.columns]


def assert_same_explanation(actual, expected):
    np.testing.assert_allclose(np.ravel(actual.shifts), np.ravel(expected.shifts), atol=1e-7)
    for row, expected_row in zip(actual.rows, expected.rows, strict=True):
        np.testing.assert_allclose(row.columns, expected_row.columns, rtol=1e-7)
        assert row.explained_fraction == pytest.approx(expected_row.explained_fraction)


def test_docstring_example():
    failed, tried = doctest.testmod(_explain)
    assert tried > 0 == failed


def test_sentinel_in_small_unit_column_is_named():
    X = pd.DataFrame(make_normal(500, 3) * [1e5, 1, 1e3], columns=["income", "rating", "rent"])
    X.index = [f"id{i}" for i in range(500)]
    X.iloc[:10, 1] = 99
    result = filterl2.robust_filter(X)
    explanation = explain_outliers(X, result)
    assert {row.label for row in explanation.rows} == set(X.index[:10])
    assert all(get_names(row) == ["rating"] for row in explanation.rows)
    assert explanation.shifts.abs().idxmax() == "rating"
    assert pd.DataFrame(explanation.to_records())["value"].tolist() == [99] * 10
    reversed_explanation = explain_outliers(X.iloc[::-1, ::-1], result)
    assert {row.label for row in reversed_explanation.rows} == set(X.index[:10])
    pd.testing.assert_series_equal(reversed_explanation.shifts[::-1], explanation.shifts)


def test_values_match_numpy_with_missing_cells_and_weights(monkeypatch):
    monkeypatch.setattr(table, "_SCAN_SIZE", 64)
    rng = np.random.default_rng(1)
    X = make_normal(200, 6) + 1e6
    X[:10, 2] += 30
    X[rng.random(X.shape) < 0.1] = np.nan
    sample_weight, weights = rng.integers(0, 4, 200), rng.uniform(0.6, 1, 200)
    weights[:10] = 0
    original = X.copy()
    explanation = explain_outliers(X, make_result(X, 10, weights), sample_weight=sample_weight)

    masked = np.ma.masked_invalid(X)
    kept = (weights * sample_weight)[:, None] * ~masked.mask
    mean = np.ma.average(masked, 0, kept)
    std = np.sqrt(np.ma.average((masked - mean) ** 2, 0, kept))
    standard_error = std / np.sqrt(kept.sum(0) ** 2 / (kept**2).sum(0))
    expected = (mean - np.ma.average(masked, 0, sample_weight)) / standard_error
    np.testing.assert_allclose(explanation.shifts, expected, atol=1e-6)
    assert [row.position for row in explanation.rows] == list(range(10))
    for row in explanation.rows:
        deviations = ((masked[row.position] - mean) / std).filled(0)
        names = get_names(row)
        assert names == np.argsort(-np.abs(deviations))[: len(names)].tolist()
        np.testing.assert_allclose([c.deviation for c in row.columns], deviations[names], atol=1e-6)
        fraction = (deviations[names] ** 2).sum() / (deviations**2).sum()
        assert row.explained_fraction == pytest.approx(fraction)
    np.testing.assert_array_equal(X, original)


def test_shift_over_many_columns_has_low_explained_fraction():
    X = make_normal(1000, 100)
    X[:50] += 1
    explanation = explain_outliers(X, make_result(X, 50), max_columns=4)
    assert all(len(row.columns) == 4 and row.explained_fraction < 0.4 for row in explanation.rows)
    assert "spread over many columns" in repr(explanation)
    assert np.median(explanation.shifts) < -1


def test_infinite_deviations_rank_first_and_hide_no_sentinel():
    X = make_normal(100, 6)
    X[:, :2], X[:, 5] = 0.1, np.nan
    X[0, 1:5] = 0.2, 999, -np.inf, 1e9
    X[1, 5] = 3  # the kept rows have no data to compare it with
    explanation = explain_outliers(X, make_result(X, 2))
    first, second = explanation.rows
    assert get_names(first) == [3, 1, 4, 2]
    assert [cell.deviation for cell in first.columns[:2]] == [-np.inf, np.inf]
    assert first.explained_fraction == 1
    assert 5 not in get_names(second)
    np.testing.assert_array_equal(explanation.shifts[[0, 1, 3, 5]], [0, -np.inf, np.inf, np.nan])


@pytest.mark.parametrize("scale", [1e-300, 1e300, 1.7e307])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_explanation_is_scale_invariant(scale, convert):
    X = make_normal(100, 3) - 5
    X[:3, 1] = 10
    expected, actual = (explain_outliers(convert(X * s), make_result(X, 3)) for s in (1, scale))
    np.testing.assert_allclose(actual.shifts, expected.shifts)
    assert actual.rows[0].columns[0].deviation == pytest.approx(expected.rows[0].columns[0][2])


def test_huge_outlier_has_finite_deviation():
    X = make_normal(100, 3)
    X[0, 1] = 1e300
    explanation = explain_outliers(X, filterl2.robust_filter(X))
    assert explanation.rows[0].columns[0].deviation == pytest.approx(1e300 / X[1:, 1].std())
    assert np.isfinite(explanation.shifts).all()


def test_clean_data_has_no_rows_and_zero_shifts():
    X = make_normal(100, 3)
    explanation = explain_outliers(X, make_result(X, 0))
    assert not explanation.shifts.any()
    assert repr(explanation) == "OutlierExplanation: 0 of 100 rows flagged"


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        pl.DataFrame,
        lambda X: torch.tensor(X, dtype=torch.bfloat16, requires_grad=True),
        lambda X: da.from_array(X, chunks=100),
        sparse.coo_matrix,
    ],
    ids=["list", "polars", "tensor", "dask", "sparse"],
)
def test_input_types(convert):
    X = make_normal(200, 4)
    X[7, 2] = 1024
    data = convert(X)
    explanation = explain_outliers(data, filterl2.robust_filter(data))
    (row,) = explanation.rows
    name = "column_2" if convert is pl.DataFrame else 2
    assert (row.label, row.columns[0][:2]) == (7, (name, 1024))
    assert type(explanation.shifts) is np.ndarray


@pytest.mark.parametrize(
    ("convert", "name"),
    [
        (np.asarray, 0),
        (pd.Series, 0),
        (lambda x: pd.Series(x, name="x"), "x"),
        (sparse.coo_array, 0),
    ],
)
def test_single_column(convert, name):
    X = convert(np.append(make_normal(99), 1e3))
    explanation = explain_outliers(X, filterl2.robust_filter(X))
    assert get_names(explanation.rows[0]) == [name]
    assert np.ndim(explanation.shifts) == 0
    assert "= 1000" in repr(explanation)


@pytest.mark.parametrize(
    ("axis", "position", "name"),
    [(0, 5, (7, 2, 1)), (-3, 7, (5, 2, 1)), ((0, 1), (5, 7), (2, 1)), ((0, 2), (5, 2), (7, 1))],
)
@pytest.mark.parametrize("order", "CF")
def test_axis_gives_index_tuples(axis, position, name, order):
    X = make_normal(30, 20, 3, 2).copy(order)
    X[5, 7, 2, 1] = 1e4
    result = filterl2.robust_filter(X, axis=axis)
    sample_weight = np.ones(result.weights.shape)
    explanation = explain_outliers(X, result, axis=axis, sample_weight=sample_weight)
    assert (explanation.rows[0].label, get_names(explanation.rows[0])) == (position, [name])
    assert explanation.shifts.shape == result.mean.shape


@pytest.mark.parametrize("convert", [pd.DataFrame, sparse.csr_array])
def test_axis_1_swaps_rows_and_columns(convert):
    X = make_normal(4, 200)
    X[2, 7] = 1e4
    X = convert(X)
    (row,) = explain_outliers(X, filterl2.robust_filter(X, axis=1), axis=1).rows
    assert (row.label, get_names(row)) == (7, [2])


def test_axis_none_labels_a_frames_cells():
    X = pd.DataFrame(make_normal(100, 2), range(100, 200), ["a", "b"])
    X.loc[107, "b"] = 1e4
    (row,) = explain_outliers(X, filterl2.robust_filter(X, axis=None), axis=None).rows
    assert (row.label, row.position) == ((107, "b"), (7, 1))


@pytest.mark.parametrize("density", [0.02, 0.3, 1])
def test_sparse_matches_dense(density, monkeypatch):
    monkeypatch.setattr(_row_readers, "_BLOCK_SIZE", 256)
    rng = np.random.default_rng(2)
    X = make_normal(300, 40) * (rng.random((300, 40)) < density)
    X[:, 0], X[:, 1], X[:, 2] = 1, 1e4 + rng.normal(size=300), 0
    X[rng.random(X.shape) < 0.01] = np.nan
    X[0], X[1, 1], X[2, 5], X[3, 2] = 0, 0, np.inf, 4  # an implicit zero can be the cause
    matrix, sample_weight = sparse.csr_array(X), rng.random(300)
    actual, expected = (
        explain_outliers(data, make_result(X, 30), sample_weight=sample_weight)
        for data in (matrix, X)
    )
    assert_same_explanation(actual, expected)
    assert actual.rows[1].columns[0][:2] == (1, 0)
    np.testing.assert_array_equal(matrix.toarray(), X)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_memory_is_bounded(is_sparse, monkeypatch):
    monkeypatch.setattr(table, "_SCAN_SIZE", 1 << 12)
    X = sparse.random_array((20_000, 20_000), density=1e-4, rng=0, format="csr")
    X = X if is_sparse else make_normal(2000, 1000)
    result = make_result(X, 200)
    tracemalloc.start()
    try:
        explain_outliers(X, result)
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()


def test_explanation_is_frozen_and_picklable_with_bounded_repr():
    X = pd.DataFrame(make_normal(500, 50), columns=[f"a\n\x1b{'x' * 999}{i}" for i in range(50)])
    X.index = [f"{{}}\r{'y' * 999}{i}" for i in range(500)]
    explanation = explain_outliers(X, make_result(X, 100))
    text = repr(explanation)
    assert len(text) < 1500
    assert [line.isprintable() for line in text.splitlines()] == [True] * 8
    assert repr(pickle.loads(pickle.dumps(explanation))) == text
    with pytest.raises(dataclasses.FrozenInstanceError):
        explanation.rows = ()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"X": np.eye(4)}, ValueError, "result is for 5 rows of 3 values, but X has 4 rows of 4"),
        ({"axis": 1}, ValueError, "pass the X and axis"),
        ({"axis": 2}, ValueError, "axis"),
        ({"result": np.zeros(3)}, TypeError, "result must be a FilterResult"),
        ({"sample_weight": [1, 2]}, ValueError, "sample_weight"),
        ({"max_columns": 0}, ValueError, "max_columns must be at least 1"),
        ({"max_columns": 1.5}, TypeError, "max_columns must be an integer"),
    ],
)
def test_invalid_arguments_raise(arguments, error, message):
    X = make_normal(5, 3)
    with pytest.raises(error, match=message):
        explain_outliers(**{"X": X, "result": make_result(X, 1)} | arguments)
