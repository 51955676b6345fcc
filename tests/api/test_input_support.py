"""Which call takes which input. No call copies Dask or GPU data to the host unasked."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from data import make_contaminated

import filterl2
from filterl2._inputs import tensors
from filterl2.sklearn import FilterL2

X = make_contaminated(120, 4).X
LABELS = np.arange(120) // 60
WEIGHTS = np.random.default_rng(0).uniform(0.5, 1, 120)
EXPECTED = filterl2.robust_group_means(X, LABELS, sample_weight=WEIGHTS)[1]


def test_batches_and_groups_stay_on_the_device(tensors_on_device, monkeypatch):
    monkeypatch.delattr(tensors, "to_numpy")
    rows = torch.from_numpy(X)
    batch = filterl2.robust_mean_batch(rows.reshape(2, 60, 4), sample_weight=WEIGHTS.reshape(2, 60))
    _, groups = filterl2.robust_group_means(rows, LABELS, sample_weight=WEIGHTS)
    torch.testing.assert_close(batch, torch.from_numpy(EXPECTED))
    torch.testing.assert_close(groups, batch)


def test_a_batch_of_dask_collections_is_solved_one_by_one():
    weights = WEIGHTS.reshape(2, 60)
    stack = da.from_array(X.reshape(2, 60, 4), (1, 25, 4))
    np.testing.assert_allclose(filterl2.robust_mean_batch(stack, sample_weight=weights), EXPECTED)
    frames = [
        dd.from_pandas(pd.DataFrame(part, columns=list("abcd")), 2) for part in np.split(X, 2)
    ]
    means = filterl2.robust_mean_batch(frames, sample_weight=weights)
    pd.testing.assert_frame_equal(means, pd.DataFrame(EXPECTED, columns=list("abcd")))
    with pytest.raises(ValueError, match="problem 1: its columns differ"):
        filterl2.robust_mean_batch([frames[0], frames[1].rename(columns={"a": "z"})])


@pytest.mark.parametrize("collection", [da.from_array(X), dd.from_pandas(pd.DataFrame(X))])
@pytest.mark.parametrize("call", [lambda X: filterl2.robust_group_means(X, LABELS), FilterL2().fit])
def test_a_dask_collection_is_refused_instead_of_loaded(call, collection):
    with pytest.raises(TypeError, match=r"does not take a Dask collection; pass X\.compute"):
        call(collection)


def test_the_estimator_refuses_an_array_on_a_gpu(tensors_on_device):
    with pytest.raises(TypeError, match="does not take an array on a GPU"):
        FilterL2().fit(torch.from_numpy(X))


def test_a_batch_warns_with_the_name_of_the_problem():
    problems = [X, make_contaminated(120, 4, 0.4).X]
    with pytest.warns(UserWarning, match=r"^problem 1: the data contradicts eps=0\.1"):
        filterl2.robust_mean_batch(problems, eps=0.1)


def test_the_mahalanobis_metric_refuses_gaps_on_a_gpu(tensors_on_device):
    rows = torch.from_numpy(np.where(X > 1, np.nan, X))
    with pytest.raises(ValueError, match="does not take missing cells on a GPU"):
        filterl2.robust_mean(rows, metric="mahalanobis")
