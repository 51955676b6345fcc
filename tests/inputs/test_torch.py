import numpy as np
import pytest
import torch
from data import make_contaminated

import filterl2

DATA = make_contaminated(60, 300)


@pytest.fixture(params=["host", "device"])
def _place(request):
    if request.param == "device":
        request.getfixturevalue("tensors_on_device")


@pytest.mark.usefixtures("_place")
@pytest.mark.parametrize("form", [lambda X: X, list, lambda X: X.T.contiguous().T])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_a_tensor_in_gives_a_tensor_out(form, dtype):
    X = torch.tensor(DATA.X, dtype=dtype, requires_grad=True)
    before = X.detach().clone()
    result = filterl2.robust_filter(form(X))
    assert result.outliers.tolist() == DATA.is_outlier.tolist()
    torch.testing.assert_close(result.mean, before[~result.outliers].double().mean(0).to(dtype))
    assert torch.equal(X, before)


@pytest.mark.usefixtures("_place")
def test_integer_tensors_and_tensor_weights():
    mean = filterl2.robust_mean(torch.tensor([1, 2]), sample_weight=torch.tensor([1.0, 1.0]))
    torch.testing.assert_close(mean, torch.tensor(1.5, dtype=torch.float64))


def test_batches_and_groups():
    X = torch.tensor(DATA.X)
    expected = torch.stack([filterl2.robust_mean(X[:30]), filterl2.robust_mean(X[30:])])
    assert torch.equal(filterl2.robust_mean_batch(X.reshape(2, 30, -1)), expected)
    assert torch.equal(filterl2.robust_group_means(X, torch.arange(60) // 30)[1], expected)


@pytest.mark.usefixtures("tensors_on_device")
@pytest.mark.parametrize(("n", "d"), [(40_000, 20), (40, 20_000), (600, 1500)])
def test_many_blocks_on_a_device_under_reduced_precision(n, d):
    data = make_contaminated(n, d, distances=(15, 40), dtype=np.float32)
    with torch.autocast("cpu", torch.bfloat16):
        result = filterl2.robust_filter(torch.from_numpy(data.X))
    assert result.outliers.tolist() == data.is_outlier.tolist()
    assert data.compute_error(result.mean) < 1e-5


def test_a_sparse_tensor_is_refused():
    with pytest.raises(TypeError, match="to_dense"):
        filterl2.robust_mean(torch.eye(3).to_sparse())


@pytest.mark.usefixtures("_place")
@pytest.mark.parametrize("length", [2, 3000])
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (torch.float16, torch.float32, torch.float32),
        (torch.float16, torch.bfloat16, torch.float32),
        (torch.float16, torch.int64, torch.float64),
        (torch.int8, torch.float32, torch.float64),
    ],
)
def test_a_list_of_tensors_promotes_its_dtypes(length, first, second, expected):
    rows = [torch.zeros(length, dtype=first), torch.full((length,), 2**20, dtype=second)]
    mean = torch.full((length,), 2**19, dtype=expected)
    torch.testing.assert_close(filterl2.robust_mean(rows), mean)
    means = filterl2.robust_mean_batch([row[None] for row in rows])
    torch.testing.assert_close(means[1], 2 * mean)
