"""The same numbers in any form give the same answer, and are never changed."""

import collections
import tracemalloc

import numpy as np
import pytest
from data import make_contaminated

import filterl2

X = np.round(make_contaminated(210, 21, distances=(12,)).X * 2 + 60).clip(0, 127)


def unaligned(X):
    copy = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    copy[...] = X
    return copy


def in_records(X):
    records = np.zeros(len(X), [("tag", "i1"), ("row", X.dtype, X.shape[1:])])
    records["row"] = X
    return records["row"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "odd strides": lambda X: X.repeat(3, 0).repeat(2, 1)[::3, ::2],
    "odd fortran strides": lambda X: np.asfortranarray(X.repeat(3, 0))[::3],
    "unaligned": unaligned,
    "records": in_records,
    "swapped": lambda X: X.astype(X.dtype.newbyteorder()),
}
TYPES = ["f2", "f4", "f8", "g", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_types(isa, dense_backend, layout):
    for code in TYPES:
        given = LAYOUTS[layout](X.astype(code))
        given.flags.writeable = False
        clean = X.astype("f4" if code in ("f2", "f4") else "f8")
        mean = dense_backend.robust_mean(given)
        assert mean.dtype == clean.dtype
        assert (mean == dense_backend.robust_mean(clean)).all()
        assert (given == X).all()


@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, list, tuple, collections.deque, lambda X: X.astype(object)]
)
@pytest.mark.parametrize("d", [3, 300])
def test_sequences(form, d):
    X = make_contaminated(50, d).X
    assert (filterl2.robust_mean(form(X)) == filterl2.robust_mean(X)).all()


def test_booleans_give_float64():
    flags = np.random.default_rng(0).random((200, 5)) < 0.3
    mean = filterl2.robust_mean(flags)
    assert mean.dtype == np.float64
    np.testing.assert_allclose(mean, flags.mean(axis=0))


def test_one_column_gives_a_scalar(dtype):
    mean = filterl2.robust_mean(np.array([1, 2, 3, 4, 5, 1e6], dtype))
    assert type(mean) is dtype
    assert mean == 3


@pytest.mark.parametrize(
    "layout",
    [
        np.asarray,
        np.asfortranarray,
        lambda X: np.pad(X, 1)[1:-1, 1:-1, 1:-1, 1:-1],
        lambda X: X.swapaxes(1, 3).copy().swapaxes(1, 3),
    ],
)
def test_a_stack_of_images_gives_an_image(dense_backend, layout):
    flat = make_contaminated(80, 60).X
    mean = dense_backend.robust_mean(layout(flat.reshape(80, 4, 5, 3)))
    assert (mean == dense_backend.robust_mean(flat).reshape(4, 5, 3)).all()


def test_images_on_every_backend(backend):
    data = make_contaminated(40, 24)
    mean = backend.robust_mean(data.X.reshape(40, 4, 6))
    np.testing.assert_allclose(mean, data.inlier_mean.reshape(4, 6), atol=1e-12)


@pytest.mark.parametrize("hidden", [0, 1e300, np.nan])
@pytest.mark.parametrize("form", [lambda X: X, list, lambda X: X.astype(object)])
def test_masked_values_are_never_used(dense_backend, hidden, form):
    values = make_contaminated(60, 4).X
    mask = np.zeros(values.shape, bool)
    mask[::6, 1] = True
    expected = dense_backend.robust_mean(np.where(mask, np.nan, values))
    result = filterl2.robust_filter(form(np.ma.array(np.where(mask, hidden, values), mask=mask)))
    np.testing.assert_allclose(result.mean, expected, atol=1e-12)


def test_none_is_missing():
    assert filterl2.robust_mean([[1, 2], [None, 6], [3, 4]]).tolist() == pytest.approx([2, 4])


def test_a_memory_mapped_file(tmp_path):
    data = make_contaminated(5000, 8)
    np.save(tmp_path / "rows.npy", data.X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert (filterl2.robust_mean(mapped) == filterl2.robust_mean(data.X)).all()


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        list,
        lambda X: X[::-1, ::2],
        lambda X: X.astype("f2"),
        lambda X: X.reshape(400, 50, 50)[:, 1:, 1:],
    ],
)
def test_numpy_makes_no_copy(form):
    given = form(make_contaminated(400, 2500).X)
    tracemalloc.start()
    filterl2.robust_filter(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000
