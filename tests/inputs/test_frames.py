import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from data import make_contaminated

import filterl2

DATA = make_contaminated(200, 3)
LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("make", LIBRARIES)
def test_a_frame_gives_the_answer_for_its_numbers(make, dtype):
    X = DATA.X.astype(dtype)
    mean = filterl2.robust_mean(make(dict(zip("abc", X.T, strict=True))))
    np.testing.assert_array_equal(np.asarray(mean), filterl2.robust_mean(X), strict=True)


@pytest.mark.parametrize(
    "columns", [["a", "<b>", "$c$"], [5, 5, 0], pd.MultiIndex.from_product([["x"], [1, 2, 3]])]
)
def test_pandas_keeps_its_labels(columns):
    frame = pd.DataFrame(DATA.X, [f"row {i}" for i in range(200)], columns, copy=False)
    result = filterl2.robust_filter(frame)
    pd.testing.assert_series_equal(result.mean, frame[~result.outliers].mean())
    for name in ("weights", "outliers", "scores"):
        assert getattr(result, name).index.equals(frame.index)
        assert getattr(result, name).name == name


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(
            {"a": [1, None, 3, 5, 7], "b": [True, True, None, False, True]}
        ).convert_dtypes(),
        pd.DataFrame({"a": [1, None, 3, 5, 7], "b": [1.0, 1, None, 0, 1]}).convert_dtypes(
            dtype_backend="pyarrow"
        ),
        pd.DataFrame({"a": [1, pd.NA, 3, 5, 7], "b": [Decimal(1), 1, None, 0, 1]}, dtype=object),
        pd.DataFrame({"a": [1, None, 3, 5, 7], "b": [1, 1, None, 0, 1]}, dtype="Float32"),
        pd.DataFrame({"a": [1, None, 3, 5, 7], "b": [1, 1, None, 0, 1]}, dtype="Sparse[float]"),
        pl.DataFrame({"a": [1, None, 3, 5, 7], "b": [True, True, None, False, True]}),
        pa.table({"a": pa.chunked_array([[1, None], [3, 5, 7]]), "b": [1.0, 1, None, 0, 1]}),
    ],
)
def test_nulls_are_skipped(frame):
    np.testing.assert_allclose(np.asarray(filterl2.robust_mean(frame)), [4, 3 / 4], rtol=1e-6)
    with pytest.raises(ValueError, match="columns 'a', 'b'"):
        filterl2.robust_mean(frame, nan_policy="raise")


@pytest.mark.parametrize("make", LIBRARIES)
@pytest.mark.parametrize(
    "values", [["x", "y"], ["1", "2"], [datetime.datetime(2020, 1, 1)] * 2, [[1], [2]]]
)
def test_a_column_that_is_not_numbers_is_named(make, values):
    with pytest.raises((TypeError, ValueError), match="column 'odd' of X"):
        filterl2.robust_mean(make({"fine": [1, 2], "odd": values}))


@pytest.mark.parametrize(
    "make", [pd.Series, pl.Series, lambda v: pa.chunked_array([v]), pa.array, pd.Index]
)
def test_one_column_gives_a_scalar(make):
    assert filterl2.robust_mean(make([1, None, 2, 3])) == 2


def test_groups_are_labelled():
    frame = pd.DataFrame(DATA.X, columns=list("abc"))
    labels = pd.Series(["u", "v"] * 100, dtype="category")
    _, means = filterl2.robust_group_means(frame, labels, sample_weight=pd.Series(np.ones(200)))
    pd.testing.assert_series_equal(
        means.loc["v"], filterl2.robust_mean(frame[1::2]), check_names=False
    )


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pl.LazyFrame({"a": [1]}), "collect"),
        (pd.DataFrame(index=[0, 1]), "empty"),
    ],
)
def test_what_cannot_be_read_says_why(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        filterl2.robust_mean(X)


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pa.RecordBatch.from_pandas])
@pytest.mark.parametrize("index", [None, ["id"], ["id", "city"]])
def test_a_stored_pandas_index_is_not_a_column(convert, index):
    frame = pd.DataFrame(DATA.X, columns=list("abc"))
    frame = (
        frame.assign(id=np.arange(200) ** 2, city="x").set_index(index)[list("abc")]
        if index
        else frame[frame.a > -1]
    )
    expected = filterl2.robust_mean(frame).to_numpy()
    np.testing.assert_allclose(filterl2.robust_mean(convert(frame)), expected, strict=True)
    np.testing.assert_allclose(
        filterl2.sklearn.FilterL2().fit(convert(frame)).location_, expected, strict=True
    )


@pytest.mark.parametrize("null", [None, pd.NA, np.nan])
def test_an_object_column_may_start_with_nulls(null):
    assert filterl2.robust_mean(pd.Series([null] * 150 + [1.0, 2] * 100, dtype=object)) == 1.5


@pytest.mark.parametrize("nulls", [[], [None]])
@pytest.mark.parametrize("dtype", [pl.Int8, pl.Int16, pl.UInt16, pl.Int64, pl.Int128, pl.UInt128])
def test_polars_integers_give_float64(dtype, nulls):
    frame = pl.DataFrame({"a": pl.Series([1, 1, 2, *nulls], dtype=dtype)})
    np.testing.assert_allclose(filterl2.robust_mean(frame), [4 / 3], rtol=1e-14, strict=True)
