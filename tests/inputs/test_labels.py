"""Labelled input is matched by label in every call."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import filterl2
from filterl2.sklearn import FilterL2

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.random((60, 3)), np.arange(60) * 2, list("abc"))
WEIGHTS = FRAME["a"] + 0.1
EXPECTED = np.average(FRAME, axis=0, weights=WEIGHTS)


def to_dask(data, partition_count=4):
    return dd.from_pandas(data, npartitions=partition_count, sort=False)


CALLS = {
    "robust_mean": lambda w: filterl2.robust_mean(FRAME, sample_weight=w),
    "filter_l2": lambda w: filterl2.filter_l2(FRAME, 1, sample_weight=w).mean,
    "reference": lambda w: filterl2.reference.filter_l2(FRAME, 1, sample_weight=w).mean,
    "batch": lambda w: filterl2.robust_mean_batch([FRAME], sample_weight=[w]).iloc[0],
    "groups": lambda w: filterl2.robust_group_means(FRAME, [0] * 60, sample_weight=w)[1].iloc[0],
    "estimator": lambda w: FilterL2().fit(FRAME, sample_weight=w).location_,
    "aggregate": lambda w: filterl2.aggregate(
        pd.Series(list(FRAME.to_numpy()), FRAME.index), sample_weight=w
    ),
    "Dask X": lambda w: filterl2.robust_mean(to_dask(FRAME), sample_weight=w),
    "shuffled Dask X": lambda w: filterl2.robust_mean(to_dask(FRAME).shuffle("b"), sample_weight=w),
    "Dask weights": lambda w: filterl2.robust_mean(FRAME, sample_weight=to_dask(w)),
    "Dask both": lambda w: filterl2.robust_mean(to_dask(FRAME), sample_weight=to_dask(w)),
    "Dask one partition": lambda w: filterl2.robust_mean(
        to_dask(FRAME, 1), sample_weight=to_dask(w, 1)
    ),
    "Dask other partitions": lambda w: filterl2.robust_mean(
        to_dask(FRAME), sample_weight=to_dask(w, 3)
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_weights_are_aligned_by_index(name):
    expected = CALLS[name](WEIGHTS.to_numpy()) if name == "aggregate" else EXPECTED
    np.testing.assert_allclose(CALLS[name](WEIGHTS.sample(frac=1, random_state=0)), expected)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (WEIGHTS.rename({4: 5}), "4 is missing"),
        (WEIGHTS.drop(4), "4 is missing"),
        (pd.concat([WEIGHTS, pd.Series([1.0], [7])]), "7 is extra"),
        (WEIGHTS.rename({4: 2}), "duplicates"),
    ],
)
def test_weights_with_other_labels_are_refused(name, weights, message):
    with pytest.raises(ValueError, match=f"index labels of sample_weight .*{message}"):
        CALLS[name](weights)


@pytest.mark.parametrize("convert", [lambda data: data, to_dask])
def test_identical_indexes_may_hold_duplicates(convert):
    index = np.arange(60) % 7
    mean = filterl2.robust_mean(
        convert(FRAME.set_axis(index)), sample_weight=WEIGHTS.set_axis(index)
    )
    np.testing.assert_allclose(mean, EXPECTED)


@pytest.mark.parametrize("convert", [lambda data: data, to_dask])
def test_group_labels_are_aligned_by_index(convert):
    labels = (FRAME["a"] > 0.5).astype(int).rename(None)
    _, means = filterl2.robust_group_means(FRAME, convert(labels[::-1]))
    pd.testing.assert_frame_equal(means, FRAME.groupby(labels).mean())
    with pytest.raises(ValueError, match="index labels of labels"):
        filterl2.robust_group_means(FRAME, labels.reset_index(drop=True))


def test_a_list_of_series_is_aligned_with_its_first_row():
    rows = [row if label % 4 == 0 else row[::-1] for label, row in FRAME.iterrows()]
    np.testing.assert_allclose(filterl2.robust_mean(rows), FRAME.mean())
    with pytest.raises(ValueError, match=r"row 1 of X .*'a' is missing"):
        filterl2.robust_mean([rows[0], rows[1].rename({"a": "z"})])


def test_diagnose_aligns_the_result_with_x():
    frame = FRAME.assign(c=FRAME["c"] + 100 * (np.arange(60) < 5))
    result = filterl2.robust_filter(frame)
    figures = [filterl2.plot.diagnose(X, result) for X in (frame, frame.iloc[::-1, ::-1])]
    first, second = (np.abs(figure.axes[0].dataLim.intervalx).max() for figure in figures)
    assert first == pytest.approx(second, rel=0.01)
