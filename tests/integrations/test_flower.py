"""Whole rounds through the strategy's start(), with clients in this process."""

import logging

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from filterl2.flower import FedFilterL2

COUNT = 10
UPDATES = 1 + 0.01 * np.random.default_rng(0).standard_normal((COUNT, 2000)).astype(np.float32)


@pytest.fixture(autouse=True)
def _identity(monkeypatch):
    """Flower makes messages only inside a task."""
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)


def content(weights, examples=100, loss=0.5):
    arrays = ArrayRecord({"w": Array(weights), "steps": Array(np.array([7]))})
    return RecordDict(
        {"arrays": arrays, "metrics": MetricRecord({"num-examples": examples, "loss": loss})}
    )


class Clients:
    """The part of a Grid that strategies use."""

    def __init__(self, replies):
        self.replies = replies

    def get_node_ids(self):
        return range(100, 100 + len(self.replies))

    def send_and_receive(self, messages, timeout=None):
        return [Message(self.replies[m.metadata.dst_node_id - 100], reply_to=m) for m in messages]

    def push_messages(self, messages):
        for index, message in enumerate(messages):
            vars(message.metadata)["_message_id"] = str(index)
        self.pending = self.send_and_receive(messages)
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids):
        return self.pending


def run(replies, start=None, round_count=2, **options):
    start = content(np.zeros(2000, np.float32) if start is None else start)["arrays"]
    result = FedFilterL2(**options).start(Clients(replies), start, num_rounds=round_count)
    return (result.arrays or start)["w"].numpy(), result


def without(record, key):
    del record[key]
    return record


def with_bytes(record, data):
    record["arrays"]["w"] = Array("float32", (2000,), "numpy.ndarray", data)
    return record


BAD = {
    "sign flip": lambda: content(-UPDATES[0], 10**12),
    "nan": lambda: content(UPDATES[0] * np.nan, loss=np.nan),
    "huge metric": lambda: content(-UPDATES[0], loss=10**400),
    "empty record": lambda: RecordDict({"arrays": ArrayRecord()}),
    "shape": lambda: content(UPDATES[0, :5]),
    "dtype": lambda: content(UPDATES[0].astype(int)),
    "no arrays": lambda: without(content(UPDATES[0]), "arrays"),
    "empty": RecordDict,
    "garbage": lambda: with_bytes(content(UPDATES[0]), b"not an array"),
    "truncated": lambda: with_bytes(content(UPDATES[0]), Array(UPDATES[0]).data[:-8]),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_client_is_dropped_and_reported(kind):
    weights, result = run([BAD[kind](), *map(content, UPDATES[1:])])
    np.testing.assert_allclose(weights, UPDATES[1:].mean(axis=0), rtol=1e-6, strict=True)
    np.testing.assert_array_equal(result.arrays["steps"].numpy(), [7], strict=True)
    metrics = result.train_metrics_clientapp[2]
    assert (metrics["num-dropped"], metrics["dropped-node-ids"]) == (1, [100])
    assert metrics["loss"] == pytest.approx(0.5)
    assert result.evaluate_metrics_clientapp[2]["loss"] == pytest.approx(0.5)


def test_a_client_that_fails():
    weights, _ = run([Error(1, "out of memory"), *map(content, UPDATES[1:])])
    np.testing.assert_allclose(weights, UPDATES[1:].mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize(
    ("claim", "counts_as"),
    [
        (-5, 0),
        (0, 0),
        (np.nan, 0),
        ([1, 2], 0),
        (400, 400),
        (5000, 700),
        (10**400, 100),
        (np.inf, 100),
    ],
)
def test_a_false_size_buys_little(claim, counts_as):
    weights, _ = run([content(UPDATES[0], claim), *map(content, UPDATES[1:])])
    expected = np.average(UPDATES, axis=0, weights=[counts_as] + [100] * 9)
    np.testing.assert_allclose(weights, expected, atol=2e-4)


def test_honest_sites_of_very_different_sizes_are_weighted():
    sizes = [10, 20, 50, 100, 300, 1000, 2000, 5000, 8000, 12_000]
    weights, _ = run(list(map(content, UPDATES, sizes)), eps=0.2)
    np.testing.assert_allclose(weights, np.average(UPDATES, axis=0, weights=sizes), atol=5e-4)


def test_every_client_reports_zero_examples():
    weights, result = run([content(update, 0) for update in UPDATES])
    np.testing.assert_allclose(weights, UPDATES.mean(axis=0), rtol=1e-6)
    assert result.evaluate_metrics_clientapp[1]["loss"] == pytest.approx(0.5)


def test_with_no_sound_client_the_model_stays():
    weights, result = run([BAD["nan"](), BAD["garbage"]()])
    assert not weights.any()
    assert result.train_metrics_clientapp[1]["num-dropped"] == 2


def test_a_majority_cannot_change_a_shape():
    for _ in range(5):  # Flower shuffles the clients
        weights, _ = run([BAD["shape"](), BAD["shape"](), content(UPDATES[1])])
        assert (weights == UPDATES[1]).all()


@pytest.mark.parametrize("reordered_count", [1, COUNT])
def test_layers_keep_the_order_that_was_sent(reordered_count):
    replies = list(map(content, UPDATES))
    for reply in replies[:reordered_count]:
        reply["arrays"] = ArrayRecord(dict(reversed(list(reply["arrays"].items()))))
    weights, result = run(replies)
    assert list(result.arrays) == ["w", "steps"]
    np.testing.assert_allclose(weights, UPDATES.mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize("valid_count", [0, 1])
def test_replies_cannot_replace_the_structure(valid_count):
    other = RecordDict({"arrays": ArrayRecord({"x": Array(np.zeros(3))})})
    weights, result = run([other, other, *map(content, UPDATES[:valid_count])], eps=0.2)
    assert "x" not in result.arrays
    assert (weights == valid_count * UPDATES[0]).all()
    assert result.train_metrics_clientapp[1]["num-dropped"] == 2


def test_floats_are_cast_to_the_dtype_that_was_sent():
    weights, result = run([content(np.full(2000, 1e300)), *map(content, UPDATES.astype(float))])
    np.testing.assert_allclose(weights, UPDATES.mean(axis=0), rtol=1e-6, strict=True)
    assert result.train_metrics_clientapp[1]["dropped-node-ids"] == [100]


def test_metrics_are_weighted_by_whole_sizes():
    sizes, losses = [50] * 9 + [5000], [1.0] * 9 + [0.1]
    _, result = run(list(map(content, UPDATES, sizes, losses)))
    for metrics in (result.train_metrics_clientapp, result.evaluate_metrics_clientapp):
        assert metrics[1]["loss"] == pytest.approx(np.average(losses, weights=sizes))


def test_a_metric_that_is_nan_everywhere_leaves_the_others():
    replies = list(map(content, UPDATES))
    for reply in replies:
        reply["metrics"]["auc"] = np.nan
    assert dict(run(replies)[1].evaluate_metrics_clientapp[1]) == {"loss": pytest.approx(0.5)}


def test_nan_metric_is_averaged_over_the_clients_that_have_it():
    replies = list(map(content, UPDATES, [100] * COUNT, [1.4] * 4 + [1.0] * 6))
    for index, reply in enumerate(replies):
        reply["metrics"]["auc"] = np.nan if index < 4 else 0.9
    replies[0]["metrics"]["injected"] = 1.0
    metrics = dict(run(replies)[1].evaluate_metrics_clientapp[1])
    assert metrics == pytest.approx({"loss": 1.16, "auc": 0.9})


def test_callback_receives_the_original_records_of_kept_clients():
    received = []

    def record_arguments(records, weighting_key):
        received.append((records, weighting_key))
        return MetricRecord({"count": len(records)})

    replies = [BAD["sign flip"](), without(content(UPDATES[1]), "metrics")]
    replies += [content(update, loss=[1.0] * i) for i, update in enumerate(UPDATES[2:])]
    _, result = run(replies, train_metrics_aggr_fn=record_arguments)
    records, weighting_key = received[0]
    assert sorted(map(id, records)) == sorted(map(id, replies[2:]))
    assert weighting_key == "num-examples"
    assert result.train_metrics_clientapp[1]["count"] == 8


def test_misspelled_weighting_key_is_logged(caplog):
    with caplog.at_level(logging.WARNING, "flwr"):
        weights, _ = run(list(map(content, UPDATES)), weighted_by_key="num_examples")
    assert "weighted_by_key='num_examples' is missing from the metrics of 10 of 10" in caplog.text
    assert "'num-examples'" in caplog.text
    np.testing.assert_allclose(weights, UPDATES.mean(axis=0), rtol=1e-6)


def get_by_node(result, name):
    metrics = result.train_metrics_clientapp[1]
    return np.array(metrics[name])[np.argsort(metrics["node-ids"])]


def test_metrics_show_each_weight_and_share():
    sizes = [100] * 9 + [200]
    _, result = run(list(map(content, [-UPDATES[0], *UPDATES[1:]], sizes, [99.0] + [0.5] * 9)))
    assert get_by_node(result, "node-weights").tolist() == [0] + [1] * 9
    np.testing.assert_allclose(get_by_node(result, "node-shares"), [0] + [0.1] * 8 + [0.2], 1e-3)
    assert result.train_metrics_clientapp[1]["loss"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("factor", "size", "is_kept"), [(10, 1000, True), (10, 100, False), (-10, 1000, False)]
)
def test_long_update_needs_a_matching_size(factor, size, is_kept):
    start = np.full(2000, 7, np.float32)
    replies = [content(start + factor * UPDATES[0], size), *map(content, start + UPDATES[1:])]
    weights, result = run(replies, start, round_count=1)
    assert get_by_node(result, "node-weights")[0] == is_kept
    assert get_by_node(result, "node-shares")[0] == pytest.approx(7 / 16 * is_kept)
    assert (weights - start).mean() == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("eps", [None, 0.3])
def test_false_size_with_a_long_update_stays_within_the_honest_spread(eps):
    replies = [content(900 * update, 90_000) for update in UPDATES[:3]]
    weights, result = run([*replies, *map(content, UPDATES[3:])], round_count=1, eps=eps)
    sigma = np.linalg.norm(UPDATES[3:] - UPDATES[3:].mean(axis=0), 2) / np.sqrt(7)
    assert np.linalg.norm(weights - UPDATES[3:].mean(axis=0)) < 1.5 * sigma
    assert get_by_node(result, "node-shares")[:3].sum() <= 9 / 16 + 1e-9


@pytest.mark.parametrize("loss", [[1.0], 10**400])
def test_malformed_metric_does_not_reach_a_callback(loss):
    def average_losses(records, weighting_key):
        return MetricRecord({"loss": sum(one["metrics"]["loss"] / 9 for one in records)})

    replies = [content(UPDATES[0], loss=loss), *map(content, UPDATES[1:])]
    _, result = run(replies, evaluate_metrics_aggr_fn=average_losses)
    assert result.evaluate_metrics_clientapp[1]["loss"] == pytest.approx(0.5)


def test_mask_of_the_model_is_kept_and_cannot_be_changed():
    start = np.zeros(2000, np.float32)
    start[:5] = -np.inf
    updates = start + UPDATES
    updates[0, 0], updates[1, 9] = 1, -np.inf
    weights, result = run(list(map(content, updates, range(100, 110))), start)
    assert sorted(result.train_metrics_clientapp[1]["dropped-node-ids"]) == [100, 101]
    expected = np.average(updates[2:], axis=0, weights=range(102, 110))
    np.testing.assert_allclose(weights, expected, atol=2e-4)


def test_clients_that_all_overflow_leave_the_model_unchanged():
    assert not run([content(np.full(2000, np.inf, np.float32))] * 3)[0].any()


def test_initial_model_of_nan_is_replaced():
    sizes = range(100, 110)
    weights, _ = run(list(map(content, UPDATES, sizes)), np.full(2000, np.nan, np.float32), 1)
    np.testing.assert_allclose(weights, np.average(UPDATES, axis=0, weights=sizes), rtol=1e-6)
