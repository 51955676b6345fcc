"""Test accuracy when 2 of 20 sites are ten times as large, and each site trains one epoch."""

from common import header, row  # isort: skip

import logging
import os
import runpy
from pathlib import Path
from types import SimpleNamespace

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.supercore.task_identity import TaskIdentity

APP_PATH = Path(__file__).parent.parent / "examples" / "flower_app" / "digits_app.py"
APP = SimpleNamespace(**runpy.run_path(str(APP_PATH)))
ROUND_COUNT, SMALL_SIZE, LARGE_SIZE, LARGE_SITE_COUNT = 20, 32, 320, 2
#: The factor on an attacker's update, and its size.
ATTACKS = {
    "No attack": (1, SMALL_SIZE),
    "4 small attackers": (APP.ATTACK_FACTOR, SMALL_SIZE),
    "4 large attackers": (APP.ATTACK_FACTOR, LARGE_SIZE),
}


def draw_partitions(attacker_size: int, seed: int) -> list[np.ndarray]:
    """Only the large sites, which come last, have the digit 9."""
    labels, partitions = APP.load_images()[1].numpy(), []
    rng = np.random.default_rng(seed)
    for index in range(APP.CLIENT_COUNT):
        if index >= APP.CLIENT_COUNT - LARGE_SITE_COUNT:
            partitions.append(rng.integers(APP.TEST_IMAGE_COUNT, len(labels), LARGE_SIZE))
            continue
        indices = APP.draw_partition(seed * APP.CLIENT_COUNT + index, 10_000)
        size = attacker_size if index < APP.ATTACKER_COUNT else SMALL_SIZE
        partitions.append(indices[labels[indices] != 9][:size])
    return partitions


def train_model(name: str, factor: float, attacker_size: int, seed: int) -> tuple[float, float]:
    """The test accuracy, and the large sites' mean weight if the strategy reports it."""
    torch.manual_seed(seed)
    strategy, partitions = APP.STRATEGIES[name](), draw_partitions(attacker_size, seed)
    grid = SimpleNamespace(get_node_ids=lambda: range(APP.CLIENT_COUNT))
    arrays, weights = ArrayRecord(APP.make_model().state_dict()), []
    for server_round in range(1, ROUND_COUNT + 1):
        messages = strategy.configure_train(server_round, arrays, ConfigRecord(), grid)
        replies = [
            Message(
                APP.train_client(arrays, indices, factor if index < APP.ATTACKER_COUNT else 1),
                reply_to=message,
            )
            for index, (indices, message) in enumerate(zip(partitions, messages, strict=True))
        ]
        arrays, metrics = strategy.aggregate_train(server_round, replies)
        weights += metrics.get("node-weights", [np.nan])[-LARGE_SITE_COUNT:]
    return APP.measure_accuracy(arrays), float(np.mean(weights))


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    header("Strategy", *ATTACKS)
    for name in APP.STRATEGIES:
        results = [
            np.mean([train_model(name, *attack, seed) for seed in range(3)], axis=0)
            for attack in ATTACKS.values()
        ]
        row(name, *(f"{accuracy:.1f}" for accuracy, _ in results))
        if name == "FedFilterL2":
            row("Its weight for the large sites", *(f"{weight:.2f}" for _, weight in results))
