"""Dask collections whose blocks differ from what they declare, and other kinds of collection."""

import os
import subprocess
import sys

import dask
import dask.array as da
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from data import make_contaminated

import filterl2

DATA = make_contaminated(600, 3)
FRAME = pd.DataFrame(DATA.X + 10 * np.arange(3), columns=list("abc"))


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((200, 5000), -1), ((200, 5000), (50, 1000)), ((600, 8), (200, -1)), ((600, 8), (200, 4))],
)
@pytest.mark.parametrize(
    "resize",
    [
        lambda block: block[:3],
        lambda block: block[:, :2],
        lambda block: np.tile(block, (2, 1)),
        lambda block: np.tile(block, 2),
        np.ravel,
    ],
)
def test_a_block_of_another_shape_is_refused(shape, chunks, resize):
    X = da.from_array(np.ones(shape), chunks).map_blocks(resize, meta=np.empty((0, 0)))
    with pytest.raises(ValueError, match="but its chunks declare"):
        filterl2.robust_mean(X)


def test_a_weight_block_of_another_shape_is_refused():
    weights = da.ones(600, chunks=200).map_blocks(lambda block: block[:3], dtype=float)
    with pytest.raises(ValueError, match=r"shape \(3,\), but its chunks declare \(200,\)"):
        filterl2.robust_mean(da.from_array(DATA.X, 200), sample_weight=weights)


@pytest.mark.parametrize("shape", [(600, 3), (30, 2000)])
@pytest.mark.parametrize(("actual", "declared"), [("f4", "f8"), ("f8", "f4"), ("f4", "i8")])
def test_blocks_are_read_in_the_declared_precision(shape, actual, declared):
    X = (make_contaminated(*shape).X * 1e30).astype(actual)
    mean = filterl2.robust_mean(da.from_array(X, 200).map_blocks(np.copy, dtype=declared))
    expected = filterl2.robust_mean(X.astype("f4" if declared == "f4" else "f8"))
    np.testing.assert_allclose(mean, expected, atol=1e25, strict=True)


def read_partitions(directory, second_columns):
    FRAME[:300].to_csv(directory / "0.csv", index=False)
    FRAME[300:].assign(z=0.0)[second_columns].to_csv(directory / "1.csv", index=False)
    return dd.read_csv(directory / "*.csv")


def test_partitions_are_aligned_by_column_name(tmp_path):
    result = filterl2.robust_filter(read_partitions(tmp_path, list("cba")))
    pd.testing.assert_series_equal(result.mean, FRAME[~DATA.is_outlier].mean())
    assert result.outliers.compute().tolist() == DATA.is_outlier.tolist()
    assert (result.scores.compute() > 1).tolist() == DATA.is_outlier.tolist()


@pytest.mark.parametrize(
    ("columns", "message"), [("ab", "'c' is missing"), ("abcz", "'z' is extra")]
)
def test_a_partition_with_other_columns_is_refused(columns, message):
    parts = [dask.delayed(part) for part in (FRAME, FRAME.assign(z=0.0)[list(columns)])]
    with pytest.raises(ValueError, match=message):
        filterl2.robust_mean(dd.from_delayed(parts, meta=FRAME, verify_meta=False))


@pytest.mark.parametrize(
    "X", [dask.bag.from_sequence([1.0, 2.0]), dask.delayed(np.ones)(3)], ids=["Bag", "Delayed"]
)
def test_other_collections_are_refused(X):
    with pytest.raises(TypeError, match="must be a Dask array or data frame"):
        filterl2.robust_mean(X)


def test_arrays_with_query_planning():
    program = """
import dask.array as da, numpy as np, filterl2
rng = np.random.default_rng(0)
for shape in (600, 4), (30, 2000):
    X, weights = rng.normal(size=shape), rng.uniform(0.5, 1, shape[0])
    X[:3] += 50
    expected = filterl2.robust_filter(X, sample_weight=weights)
    lazy = da.from_array(X - 1, chunks=(shape[0] // 3, shape[1] // 2)) + 1
    for given in weights, da.from_array(weights, chunks=7):
        result = filterl2.robust_filter(lazy, sample_weight=given)
        np.testing.assert_allclose(result.mean, expected.mean, atol=1e-12)
        np.testing.assert_array_equal(result.outliers.compute(), expected.outliers)
        print(result.outliers.sum().compute())
"""
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["3"] * 4
