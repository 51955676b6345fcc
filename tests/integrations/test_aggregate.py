from collections import OrderedDict

import numpy as np
import pytest
import torch

import filterl2

SHAPES = {"conv": (8, 3, 5, 5), "fc": (40, 30), "bias": (40,), "scale": ()}


def clients(count=12, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [
        {
            key: np.asarray(1 + 0.01 * rng.standard_normal(shape), dtype)
            for key, shape in SHAPES.items()
        }
        | {"steps": np.array(2**60 + index)}
        for index in range(count)
    ]


def assert_mean_of(update, sound, weights=None):
    assert list(update) == list(sound[0])
    for key in SHAPES:
        expected = np.average(
            [np.asarray(one[key], float) for one in sound], axis=0, weights=weights
        )
        np.testing.assert_allclose(np.asarray(update[key]), expected, rtol=1e-6)
        assert update[key].dtype == sound[0][key].dtype
        assert update[key].shape == SHAPES[key]


@pytest.fixture(params=["numpy", "torch", "device"])
def convert(request):
    if request.param == "device":
        request.getfixturevalue("tensors_on_device")
    if request.param == "numpy":
        return lambda update: update

    def to_torch(update):
        if not isinstance(update, dict):
            return update
        return {k: torch.from_numpy(v) if v.dtype.kind != "U" else v for k, v in update.items()}

    return to_torch


CORRUPTIONS = {
    "'fc' has NaN or inf": lambda one: one | {"fc": one["fc"] * np.float32("nan")},
    "'bias' has NaN or inf": lambda one: one | {"bias": one["bias"] * np.float32("inf")},
    "'fc' has shape (30, 40), not (40, 30)": lambda one: one | {"fc": one["fc"].T},
    "'bias' is missing": lambda one: {k: v for k, v in one.items() if k != "bias"},
    "'more' is an extra key": lambda one: one | {"more": np.ones(2)},
    "'fc' has dtype": lambda one: one | {"fc": one["fc"].astype(int)},
    "'fc' is not a dense array of real numbers": lambda one: one | {"fc": np.array("text")},
    "it is a NoneType": lambda one: None,
    "an outlier": lambda one: one | {"conv": one["conv"] * np.float32(3e38 / 2)},
}


@pytest.mark.parametrize("index", [0, 7])
@pytest.mark.parametrize("reason", CORRUPTIONS)
def test_one_bad_client_is_dropped_with_its_reason(convert, reason, index):
    updates = clients()
    updates[index] = CORRUPTIONS[reason](updates[index])
    updates = list(map(convert, updates))
    update, report = filterl2.aggregate(updates, return_report=True)
    assert_mean_of(update, updates[:index] + updates[index + 1 :])
    assert list(report.dropped) == [index]
    assert report.dropped[index].startswith(reason)
    assert report.weights.tolist() == [i != index for i in range(12)]


def test_layers_are_filtered_together(convert):
    # In any one layer these clients are within the honest spread.
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 400, 10))
    X[:5] = 0.7 * X[:5] + 0.7 * rng.choice([-1, 1], (400, 10))
    _, report = filterl2.aggregate([convert(dict(enumerate(x))) for x in X], return_report=True)
    assert list(report.dropped) == [0, 1, 2, 3, 4]


def test_integers_stay_exact_and_have_no_say(convert):
    updates = clients(11)
    updates[3]["steps"] = np.array(-(2**63))
    update, report = filterl2.aggregate(list(map(convert, updates)), return_report=True)
    assert not report.dropped
    assert int(update["steps"]) == 2**60 + 5


def test_sample_weights(convert):
    updates = list(map(convert, clients()))
    weights = np.arange(1, 13)
    assert_mean_of(filterl2.aggregate(updates, 0.2, weights), updates, weights)


def test_key_order_does_not_matter():
    updates = clients()
    shuffled = [*(dict(reversed(one.items())) for one in updates[:3]), *updates[3:]]
    assert_mean_of(filterl2.aggregate(shuffled), updates)


@pytest.mark.parametrize("kind", [list, tuple])
def test_lists_of_arrays_keep_every_dtype(kind):
    def update(value):
        return kind(
            [
                np.full(3, value, "f4"),
                np.full(2, value, "f2"),
                np.full(2, value),
                np.zeros(0),
                np.array([True]),
            ]
        )

    result = filterl2.aggregate([update(1), update(2), update(3)])
    assert type(result) is kind
    for found, expected in zip(result, update(2), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("device", [False, True])
def test_a_real_state_dict(request, dtype, device):
    if device:
        request.getfixturevalue("tensors_on_device")
    torch.manual_seed(0)

    def model():
        return torch.nn.Sequential(torch.nn.Linear(50, 40), torch.nn.BatchNorm1d(40)).to(dtype)

    updates = [model().state_dict(keep_vars=True) for _ in range(10)]
    updates[2]["0.weight"] = updates[2]["0.weight"] * 100
    update = filterl2.aggregate(updates)
    assert type(update) is OrderedDict
    assert [v.dtype for v in update.values()] == [v.dtype for v in updates[0].values()]
    model().load_state_dict(update)
    expected = torch.stack([one["0.weight"] for one in updates[:2] + updates[3:]]).float().mean(0)
    torch.testing.assert_close(update["0.weight"], expected.to(dtype), atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("size", [20, 5000])
@pytest.mark.parametrize(("honest", "hostile"), [(2, 1), (3, 1), (3, 2), (4, 3)])
def test_a_handful_of_clients(size, honest, hostile):
    updates = 1 + 0.1 * np.random.default_rng(0).standard_normal((honest + hostile, size))
    assert not filterl2.aggregate(list(updates), return_report=True)[1].dropped
    updates[honest:] *= -1
    update, report = filterl2.aggregate(list(updates), return_report=True)
    assert not report.weights[honest:].any()
    np.testing.assert_allclose(update, updates[:honest].mean(axis=0), atol=0.02)


def test_one_sound_client_of_two_is_enough():
    assert filterl2.aggregate([[np.array([np.nan])], [np.array([3.0])]])[0] == 3


def test_identical_clients_outvote_the_rest():
    assert (filterl2.aggregate([np.zeros(5)] * 7 + [np.ones(5)] * 3) == 0).all()


@pytest.mark.parametrize(
    ("updates", "message"),
    [([], "empty"), ([[np.array([np.nan])]], "updates\\[0\\]: 0 has NaN"), (["a"], "it is a str")],
)
def test_no_valid_client(updates, message):
    with pytest.raises(ValueError, match=message):
        filterl2.aggregate(updates)


def test_empty_updates_cannot_win_the_vote():
    updates = clients(2)
    assert_mean_of(filterl2.aggregate([{}, {}, {}, *updates]), updates)


def test_clients_of_no_weight_have_no_say():
    updates = clients(2)
    absent = [updates[0] | {"steps": np.array(0)}] * 3 + [{"other": np.ones(2)}] * 6
    update, report = filterl2.aggregate(
        updates + absent, sample_weight=[1, 1] + [0] * 9, return_report=True
    )
    assert_mean_of(update, updates)
    assert update["steps"] == 2**60
    assert report.dropped == dict.fromkeys(range(2, 11), "its sample_weight is zero")


def test_a_small_eps_still_allows_for_one_client():
    updates = clients(8)
    updates[0]["fc"] *= 1000
    assert_mean_of(filterl2.aggregate(updates, eps=0.05), updates[1:])


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_tensors_that_numpy_cannot_read():
    ragged = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    for odd in (ragged, [torch.ones(1, requires_grad=True)]):
        assert filterl2.aggregate([{"w": odd}, {"w": torch.ones(1)}])["w"] == 1


def test_one_client_cannot_set_the_key_order_or_the_container():
    layers = [np.zeros(2), np.ones(2)]
    assert list(
        filterl2.aggregate(
            [{"b": layers[1], "a": layers[0]}] + [dict(zip("ab", layers, strict=True))] * 4
        )
    ) == ["a", "b"]
    update = filterl2.aggregate([{1: layers[1], 0: layers[0]}] + [layers] * 4)
    assert isinstance(update, list)
    np.testing.assert_array_equal(update, layers)


def test_state_dict_metadata_is_a_copy_of_the_most_common():
    updates = [torch.nn.BatchNorm1d(3).state_dict() for _ in range(3)]
    updates[0]._metadata = {"": {"version": 99}}
    metadata = filterl2.aggregate(updates)._metadata
    assert metadata == updates[1]._metadata
    assert metadata[""] is not updates[1]._metadata[""]


@pytest.mark.parametrize("minority", [np.float16, np.float64])
def test_float_dtypes_may_differ(convert, minority):
    updates = clients(dtype=minority)[:5] + clients()[5:]
    update, report = filterl2.aggregate(list(map(convert, updates)), return_report=True)
    assert not report.dropped
    assert np.asarray(update["fc"]).dtype == np.float32
    np.testing.assert_allclose(update["fc"], np.mean([one["fc"] for one in updates], 0), 1e-6)


def test_arrays_and_bfloat16_tensors_may_be_mixed():
    arrays, tensors = [np.full(4, 2, np.float32)] * 2, [torch.full((4,), 2.0).bfloat16()] * 3
    assert filterl2.aggregate(arrays + tensors).tolist() == [2] * 4
    assert filterl2.aggregate(arrays * 2 + tensors).tolist() == [2] * 4


def test_shared_infinities_are_kept(convert):
    updates = clients()
    for one in updates:
        one["fc"][0, :2] = -np.inf, np.inf
    updates[1]["fc"][0, 0], updates[2]["fc"][1, 1], updates[3]["fc"][0, 1] = 1, np.inf, -np.inf
    updates = list(map(convert, updates))
    update, report = filterl2.aggregate(updates, return_report=True)
    assert report.dropped == dict.fromkeys(
        [1, 2, 3], "'fc' has NaN or other infinities than the model"
    )
    assert_mean_of(update, updates[:1] + updates[4:])
    assert updates[0]["fc"][0, 0] == -np.inf


def make_batch_norm_clients(count=40, width=32):
    rng = np.random.default_rng(0)
    step = rng.normal(size=2000)
    return [
        {"w": 1e-3 * (step + rng.normal(size=2000)), "var": rng.lognormal(0, 0.5, width)}
        for _ in range(count)
    ]


@pytest.mark.parametrize("eps", [None, 0.1])
def test_buffers_neither_hide_nor_cause_outliers(convert, eps):
    updates = make_batch_norm_clients()
    for one in updates[:4]:
        one["w"] *= -2
    updates[9]["var"] *= 30
    update, report = filterl2.aggregate(list(map(convert, updates)), eps, return_report=True)
    assert list(report.dropped) == [0, 1, 2, 3]
    np.testing.assert_allclose(
        update["w"], np.mean([one["w"] for one in updates[4:]], 0), atol=1e-5
    )


@pytest.mark.parametrize("value", [-1e6, -10, 10, 1e3, 1e30])
def test_attack_on_a_buffer_alone_is_bounded(convert, value):
    updates = make_batch_norm_clients()
    for one in updates[:12]:
        one["var"][:] = value
    update = filterl2.aggregate(list(map(convert, updates)))
    np.testing.assert_allclose(update["var"], np.mean([one["var"] for one in updates[12:]], 0), 0.1)


@pytest.mark.parametrize("width", [512, 4096])
def test_running_variance_stays_positive(convert, width):
    updates = make_batch_norm_clients(width=width)
    for one in updates:
        one["var"][:2] *= 1e-3, 0
    for one in updates[:12]:
        one["var"][:2] = -0.3
    variances = filterl2.aggregate(list(map(convert, updates)))["var"]
    assert variances[0] > 2e-4
    assert variances[1] == 0


@pytest.mark.parametrize("case", ["large buffer", "sparse weights", "few varying entries"])
def test_buffer_of_any_form_does_not_hide_attackers(case):
    updates = make_batch_norm_clients(20, 32 if case == "sparse weights" else 2048)
    for index, one in enumerate(updates):
        one["w"] *= -20 if index < 4 else 1
        if case == "sparse weights":
            one["w"] = np.c_[np.zeros((200, 999)), one["w"][:200]].ravel()
        elif case == "few varying entries":
            one["var"][np.setdiff1d(np.arange(2048), [5, 77, 300])] = 1
    assert list(filterl2.aggregate(updates, return_report=True)[1].dropped) == [0, 1, 2, 3]


@pytest.mark.parametrize("count", [5, 10, 100])
@pytest.mark.parametrize("kind", ["one heavy", "lognormal"])
def test_sample_weights_make_no_outliers_in_a_large_model(count, kind):
    rng = np.random.default_rng(count)
    weights = rng.lognormal(size=count) if kind == "lognormal" else np.r_[3, np.ones(count - 1)]
    X = rng.standard_normal((count, 50_000), np.float32)
    _, report = filterl2.aggregate(list(X), None, weights, return_report=True)
    np.testing.assert_allclose(report.shares, weights / weights.sum())


def test_slightly_noisier_client_is_kept():
    X = np.random.default_rng(0).standard_normal((20, 50_000), np.float32)
    X[0] *= 1.3
    assert filterl2.aggregate(list(X), return_report=True)[1].weights.min() == 1


@pytest.mark.parametrize(
    "change",
    [
        {"fc": np.full((40, 30), np.inf, np.float32)},
        {"fc": np.ones(3, np.float32)},
        {"steps": np.array(0)},
    ],
)
def test_votes_follow_sample_weight(change):
    updates = clients(10)
    updates[4:] = [one | change for one in updates[4:]]
    update = filterl2.aggregate(updates, 0.2, [20] * 4 + [1] * 6)
    np.testing.assert_allclose(update["fc"], np.ones((40, 30)), atol=0.05)
    assert update["steps"] >= 2**60


def test_minority_cannot_lower_the_precision():
    dtypes = ["f2"] * 4 + ["f4"] * 3 + ["f8"] * 3
    update = filterl2.aggregate([np.full(3, 1 if d == "f2" else 1e5, d) for d in dtypes], 0.4)
    np.testing.assert_array_equal(update, np.full(3, 1e5, "f4"), strict=True)


def test_one_byte_floats_are_rejected():
    with pytest.raises(ValueError, match="not a dense array of real numbers"):
        filterl2.aggregate([torch.zeros(3, dtype=torch.float8_e4m3fn)] * 2)


@pytest.mark.parametrize("eps", [None, 0.1])
def test_dominant_sample_weight_does_not_drop_the_rest(eps):
    updates, weights = clients(5), [10, 1, 1, 1, 1]
    assert_mean_of(filterl2.aggregate(updates, eps, weights), updates, weights)


def test_light_majority_cannot_outvote_trusted_weight():
    updates = clients(14)
    for one in updates[4:]:
        one["fc"] += 5
    assert_mean_of(filterl2.aggregate(updates, 0.2, [20] * 4 + [1] * 10), updates[:4])


def test_eps_allows_for_the_maximum_client_weight():
    updates = clients(10)
    updates[0]["fc"] += 1e6
    assert_mean_of(filterl2.aggregate(updates, 0.1, [3] + [1] * 9), updates[1:])


def test_clients_that_are_entirely_infinite_are_not_a_mask():
    with pytest.raises(ValueError, match="has NaN or inf"):
        filterl2.aggregate([np.full(4, np.inf)] * 3)
