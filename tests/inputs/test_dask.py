import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from data import make_contaminated
from distributed import Client, LocalCluster

import filterl2
from filterl2._backends.dask import DaskBackend

DATA = make_contaminated(20_000, 10, distances=(20, 50))
EXPECTED = filterl2.robust_filter(DATA.X)


@pytest.fixture
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("chunks", [-1, (777, 3), ((0, 1, 0, 19_999, 0), (10,)), (400, -1)])
def test_any_chunks(chunks):
    X = da.from_array(DATA.X, chunks)
    result = filterl2.robust_filter(X)
    assert dask.is_dask_collection(result.weights)
    np.testing.assert_allclose(result.mean, EXPECTED.mean, atol=1e-12)
    np.testing.assert_allclose(result.scores.compute(), EXPECTED.scores, atol=0.05)
    assert len(X[result.outliers].compute()) == EXPECTED.outliers.sum()


def test_without_a_client_blocks_stay_in_this_process():
    seen = []
    X = da.from_array(DATA.X, (5000, -1)).map_blocks(lambda b: seen.append(b) or b, meta=DATA.X)
    filterl2.robust_mean(X)
    assert len(seen) >= 4


def test_unknown_chunk_sizes_and_lazy_weights():
    is_selected = np.arange(20_000) % 6000 < 2500
    weights = np.random.default_rng(0).random(20_000)
    lazy = da.from_array(is_selected, 1000)
    X = da.from_array(DATA.X, (1000, 5))[lazy]
    result = filterl2.robust_filter(X, sample_weight=da.from_array(weights, 1000)[lazy])
    expected = filterl2.robust_filter(DATA.X[is_selected], sample_weight=weights[is_selected])
    np.testing.assert_allclose(result.mean, expected.mean, atol=1e-12)
    assert len(X[result.outliers].compute()) == expected.outliers.sum()
    assert np.isnan(X.shape[0])


def test_outliers_that_fill_whole_partitions():
    X = da.from_array(DATA.X[np.argsort(DATA.is_outlier)], (500, -1))
    assert DATA.compute_error(filterl2.robust_mean(X)) < 0.005


def test_a_data_frame_keeps_its_labels():
    frame = pd.DataFrame(DATA.X, np.arange(20_000) * 2, list("abcdefghij")).astype({"a": "Float64"})
    frame.iloc[5, 0] = pd.NA
    lazy = dd.from_pandas(frame, npartitions=8)
    lazy, frame = lazy[lazy.index.to_series() >= 6000], frame.loc[6000:]  # empties a partition
    result = filterl2.robust_filter(lazy, sample_weight=lazy["b"] * 0 + 1)
    expected = filterl2.robust_filter(frame)
    pd.testing.assert_series_equal(result.mean, expected.mean)
    pd.testing.assert_series_equal(result.outliers.compute(), expected.outliers)
    assert len(lazy[~result.outliers].compute()) == (~expected.outliers).sum()
    assert filterl2.robust_mean(lazy["c"]) == pytest.approx(
        filterl2.robust_mean(frame["c"]), abs=0.02
    )
    with pytest.raises(TypeError, match="column 'note'"):
        filterl2.robust_mean(lazy.assign(note="text"))


def table_on_disk(directory, kind):
    frame = pd.DataFrame(DATA.X, columns=list("abcdefghij"))
    frame = frame.assign(key=np.arange(20_000) * 7919 % 500, good=~DATA.is_outlier)
    getattr(dd.from_pandas(frame, npartitions=8), f"to_{kind}")(directory / kind, **WRITE[kind])
    return getattr(dd, f"read_{kind}")(directory / kind / "*"), frame


WRITE = {"parquet": {}, "csv": {"index": False}}
REORDER = {
    "as read": lambda table: table,
    "set_index": lambda table: table.set_index("key"),
    "shuffle": lambda table: table.shuffle("key"),
    "merge": lambda table: table.merge(
        table[["key"]].drop_duplicates(split_out=3), on="key", broadcast=False
    ),
}


@pytest.mark.heavy
@pytest.mark.parametrize("kind", WRITE)
@pytest.mark.parametrize("reorder", REORDER)
def test_frames_that_dask_rewrites(tmp_path, kind, reorder):
    table, frame = table_on_disk(tmp_path, kind)
    table = REORDER[reorder](table)
    few = filterl2.robust_mean(table[["a", "b"]], eps=0)  # Dask merges narrow Parquet partitions
    np.testing.assert_allclose(few, frame[["a", "b"]].mean())

    X = table[list("abcdefghij")]
    result = filterl2.robust_filter(X)
    assert DATA.compute_error(result.mean.to_numpy()) < 0.005
    np.testing.assert_allclose(X[~result.outliers].compute().mean(), result.mean, atol=1e-12)
    weighted = filterl2.robust_mean(X, sample_weight=table["good"])
    np.testing.assert_allclose(weighted, DATA.X[~DATA.is_outlier].mean(axis=0), atol=1e-12)


def test_blocks_whose_rows_change_order_between_passes():
    rng = np.random.default_rng(0)
    X = da.from_array(DATA.X, (5000, -1)).map_blocks(lambda b: rng.permutation(b), meta=DATA.X)
    expected = filterl2.filter_l2(DATA.X, 1.1, threshold=3)
    assert expected.n_iter > 1
    np.testing.assert_allclose(filterl2.filter_l2(X, 1.1, threshold=3).mean, expected.mean, 1e-6)


@pytest.mark.heavy
def test_shuffled_frames_on_a_cluster(client, tmp_path):
    table, _ = table_on_disk(tmp_path, "parquet")
    for reorder in ("set_index", "merge"):
        X = REORDER[reorder](table)[list("abcdefghij")]
        result = filterl2.robust_filter(X)
        assert DATA.compute_error(result.mean.to_numpy()) < 0.005
        np.testing.assert_allclose(X[~result.outliers].compute().mean(), result.mean, atol=1e-12)


def test_masked_blocks():
    X = np.ma.masked_greater(np.r_[np.arange(9), 99], 50)
    assert filterl2.robust_mean(da.from_array(X, 4)) == 4


def test_persisted_data_on_a_cluster(client):
    array = da.from_array(DATA.X, (6000, -1)).persist()
    frame = dd.from_pandas(pd.DataFrame(DATA.X), npartitions=3).persist()
    results = [filterl2.robust_filter(X) for X in (array, frame)]
    del array, frame
    for result in results:
        np.testing.assert_allclose(result.mean, EXPECTED.mean, atol=1e-12)
        assert (result.outliers.compute() == EXPECTED.outliers).all()


def test_a_cluster_survives_losing_a_worker(client, monkeypatch):
    X = da.from_array(DATA.X, (2500, -1))
    wide = make_contaminated(30, 5000)
    assert wide.compute_error(filterl2.robust_mean(da.from_array(wide.X, (7, 900)))) < 1e-9
    np.testing.assert_allclose(filterl2.robust_mean(X), EXPECTED.mean, atol=1e-12)
    undisturbed = filterl2.filter_l2(X, 1.1)

    results = []

    def compute_then_kill(backend, *arguments, compute=DaskBackend.compute_moments):
        results.append(compute(backend, *arguments))
        if len(results) == 1:
            psutil.Process(min(client.run(lambda: psutil.Process().pid).values())).kill()
        return results[-1]

    monkeypatch.setattr(DaskBackend, "compute_moments", compute_then_kill)
    result = filterl2.filter_l2(X, 1.1, threshold=20)
    assert len(results) >= 2
    assert (result.mean == undisturbed.mean).all()
    assert (result.weights.compute() == undisturbed.weights.compute()).all()
