"""`robust_group_means` and `robust_group_filter`."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from data import make_contaminated

import filterl2

FRAME = pd.DataFrame(
    {
        "city": ["b", "a", None, "b", "a", "a"],
        "x": [1.0, 2, 3, 5, 8, 4],
        "year": [1, 2, 1, 1, 1, 2],
        "y": [0.0, 1, 2, 3, 4, 5],
    },
    index=list("uvwxyz"),
)
LARGE = 2**60 + 1  # float64 would round it


@pytest.mark.parametrize(
    "names",
    [
        np.array([-3, 0, 9]),
        np.array([-(2**60), 5, 2**60]),
        np.array(["a", "b", "ç"]),
        np.array(["a", "b", "c"], object),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_groups_equal_single_calls(names, order):
    rng = np.random.default_rng(0)
    X = np.ma.array(make_contaminated(900, 5).X.copy(order), mask=rng.random((900, 5)) < 0.01)
    labels, weights = names[rng.integers(0, 3, 900)], rng.random(900)
    distinct, means = filterl2.robust_group_means(X, labels, sample_weight=weights)
    result = filterl2.robust_group_filter(X, labels, sample_weight=weights)
    assert distinct.tolist() == result.labels.tolist() == names.tolist()
    np.testing.assert_array_equal(result.means, means)
    for name, mean in zip(names, means, strict=True):
        rows = labels == name
        expected = filterl2.robust_filter(X[rows], sample_weight=weights[rows])
        np.testing.assert_array_equal(mean, expected.mean)
        for field in ("weights", "outliers", "scores"):
            np.testing.assert_array_equal(getattr(result, field)[rows], getattr(expected, field))


def check_rows_left_out(convert):
    labels = np.arange(300.0) % 3
    X = np.random.default_rng(0).normal(size=(300, 4)) + 30 * labels[:, None]
    labels[0], labels[2] = 2, np.nan
    weights = np.where(labels == 1, 0, 1e-3)
    result = filterl2.robust_group_filter(convert(X), labels, sample_weight=weights)
    is_left_out = np.isnan(labels) | (labels == 1)
    assert np.flatnonzero(np.asarray(result.outliers)).tolist() == [0]
    np.testing.assert_array_equal(np.isnan(np.asarray(result.scores)), is_left_out)
    assert not np.asarray(result.weights)[is_left_out].any()
    expected = [X[3::3].mean(axis=0), [np.nan] * 4, X[5::3].mean(axis=0)]
    np.testing.assert_allclose(np.asarray(result.means), expected)
    means = filterl2.robust_group_means(convert(X), labels, sample_weight=weights)[1]
    np.testing.assert_allclose(np.asarray(means), expected)
    means = filterl2.robust_group_filter(convert(X), labels, sample_weight=0 * weights).means
    np.testing.assert_array_equal(np.asarray(means), np.full((3, 4), np.nan), strict=True)
    return result


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, torch.from_numpy])
def test_rows_without_a_label_or_a_weighted_group_are_left_out(convert):
    check_rows_left_out(convert)


def test_sparse_groups():
    check_rows_left_out(scipy.sparse.csr_array)


def test_groups_on_a_device(tensors_on_device):
    assert check_rows_left_out(torch.from_numpy).outliers.dtype == torch.bool


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["b", None, "a", "b"], ["a", "b"]),
        (["b", np.nan, "a", "b"], ["a", "b"]),
        (["b", pd.NA, "a", "b"], ["a", "b"]),
        (["b", pd.NaT, "a", "b"], ["a", "b"]),
        ([2, np.nan, 1, 2], [1, 2]),
        (np.array([2, "NaT", 1, 2], "m8[ns]"), [1, 2]),
        (np.array(["b", None, "a", "b"], np.dtypes.StringDType(na_object=None)), ["a", "b"]),
        (np.ma.masked_equal([2, 0, 1, 2], 0), [1, 2]),
        (pd.Series(["b", None, "a", "b"]), ["a", "b"]),
        (pd.Categorical(["b", None, "a", "b"]), ["a", "b"]),
        (pd.array([LARGE, None, 1, LARGE], "Int64"), [1, LARGE]),
        (pl.Series([LARGE, None, 1, LARGE]), [1, LARGE]),
        (pl.Series(["b", None, "a", "b"], dtype=pl.Categorical), ["a", "b"]),
        (pa.array([LARGE, None, 1, LARGE]), [1, LARGE]),
        (pa.chunked_array([["b", None], ["a", "b"]]).dictionary_encode(), ["a", "b"]),
    ],
)
def test_missing_labels(labels, expected):
    distinct, means = filterl2.robust_group_means([1, 99, 7, 3], labels)
    assert distinct.tolist() == expected
    assert means.tolist() == [7, 2]


@pytest.mark.parametrize("names", ["city", ["city"], ["city", "year"], ["year", "city"]])
def test_column_names_as_in_pandas(names):
    frame = FRAME.copy()
    result = filterl2.robust_group_filter(frame, names)
    expected = FRAME.groupby(names).mean()
    pd.testing.assert_frame_equal(result.means, expected)
    assert result.labels.tolist() == expected.index.tolist()
    pd.testing.assert_series_equal(result.weights, FRAME["city"].notna().rename("weights") * 1.0)
    pd.testing.assert_frame_equal(frame, FRAME)


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas]
)
@pytest.mark.parametrize("names", ["city", ["city", "year"]])
def test_column_names_of_other_frames(convert, names):
    labels, means = filterl2.robust_group_means(convert(FRAME), names)
    expected = FRAME.groupby(names).mean()
    assert labels.tolist() == expected.index.tolist()
    np.testing.assert_allclose(means, expected.to_numpy(), strict=True)


def test_row_labels_may_equal_column_names():
    frame = pd.DataFrame(np.eye(3))
    assert filterl2.robust_group_means(frame, [0, 1, 1])[1].shape == (2, 3)
    assert filterl2.robust_group_means(frame, [0, 1, 2])[1].shape == (3, 3)


def test_a_group_with_no_data_gives_nan():
    _, means = filterl2.robust_group_means([[1, 2], [np.nan, np.nan], [3, np.nan]], list("abc"))
    np.testing.assert_array_equal(means, [[1, 2], [np.nan, np.nan], [3, np.nan]])


@pytest.mark.parametrize("names", ["city", ["city", "year"]])
@pytest.mark.parametrize("frame", [FRAME[:0], FRAME[2:3]], ids=["no rows", "no labels"])
def test_no_groups(frame, names):
    result = filterl2.robust_group_filter(frame, names, sample_weight=np.ones(len(frame)))
    assert result.means.shape == frame.groupby(names).mean().shape
    assert result.outliers.index.equals(frame.index)
    assert len(result.labels) == result.outliers.sum() == 0


def test_the_result_is_frozen_and_can_be_pickled():
    result = pickle.loads(pickle.dumps(filterl2.robust_group_filter(FRAME, "city")))
    assert repr(result) == "GroupFilterResult(means of shape (2, 3), 0 outliers in 6 rows)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.means = None


def test_a_failing_group_is_named():
    X = [[1, 2], [3, np.inf], [np.inf, 4], [5, 6], [7, 8]]
    with pytest.raises(ValueError, match=r"^group 'b': .*column 1\b"):
        filterl2.robust_group_means(X, list("abaac"), sample_weight=[0, 1, 0, 0, 1])


@pytest.mark.parametrize(
    ("X", "labels", "error", "message"),
    [
        ([1, 2, 3], [1, 2], ValueError, "one entry for each row"),
        ([1, 2, 3], [1, "a", 2], TypeError, "all numbers or all strings"),
        ([1, 2, 3], "city", TypeError, "unless X is a data frame"),
        (FRAME, "town", ValueError, "no column 'town'"),
        (FRAME, ["city", "town"], ValueError, "no column 'town'"),
        (FRAME, ["city", "city"], ValueError, "'city' is duplicated"),
        (FRAME, list(FRAME), ValueError, "no column is left"),
    ],
)
def test_bad_labels(X, labels, error, message):
    with pytest.raises(error, match=f"^labels .*{message}"):
        filterl2.robust_group_means(X, labels)
