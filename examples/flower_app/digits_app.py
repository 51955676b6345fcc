"""A Flower app: 20 clients train a network with BatchNorm, and 4 send -3 times their update.

Each SuperNode needs a ``partition-id`` in its node config. bench/flower_runtime.py runs it.
"""

from functools import cache

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg, MultiKrum
from torch import nn

from filterl2.flower import FedFilterL2

CLIENT_COUNT, ATTACKER_COUNT, ATTACK_FACTOR = 20, 4, -3
BATCH_SIZE, TEST_IMAGE_COUNT = 16, 450
OPTIONS = {
    "fraction_evaluate": 0,
    "min_train_nodes": CLIENT_COUNT,
    "min_available_nodes": CLIENT_COUNT,
}
STRATEGIES = {
    "FedFilterL2": lambda: FedFilterL2(**OPTIONS),
    "MultiKrum": lambda: MultiKrum(
        num_malicious_nodes=ATTACKER_COUNT,
        num_nodes_to_select=CLIENT_COUNT - ATTACKER_COUNT,
        **OPTIONS,
    ),
    "FedAvg": lambda: FedAvg(**OPTIONS),
}

client_app = ClientApp()
server_app = ServerApp()


@cache
def load_images() -> tuple[torch.Tensor, torch.Tensor]:
    """Shuffled. The first TEST_IMAGE_COUNT are the test set."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return torch.tensor(images[order] / 16).float(), torch.tensor(labels[order])


def make_model(arrays: ArrayRecord | None = None) -> nn.Module:
    model = nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10))
    if arrays is not None:
        model.load_state_dict(arrays.to_torch_state_dict())
    return model


def draw_partition(partition_id: int, size: int) -> np.ndarray:
    """Indices of training images, with a skewed distribution of labels."""
    rng = np.random.default_rng(partition_id)
    prior = rng.dirichlet(np.full(10, 0.5))[load_images()[1][TEST_IMAGE_COUNT:]]
    return TEST_IMAGE_COUNT + rng.choice(len(prior), size, p=prior / prior.sum())


def train_client(arrays: ArrayRecord, indices: np.ndarray, factor: float) -> RecordDict:
    """One epoch. The reply has `factor` times the update of every floating array."""
    model, (images, labels) = make_model(arrays), load_images()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.tensor(indices).split(BATCH_SIZE):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    state, start = model.state_dict(), arrays.to_torch_state_dict()
    for key, value in state.items():
        if value.is_floating_point():
            state[key] = start[key].lerp(value, factor)
    metrics = MetricRecord({"num-examples": len(indices)})
    return RecordDict({"arrays": ArrayRecord(state), "metrics": metrics})


def measure_accuracy(arrays: ArrayRecord) -> float:
    images, labels = (values[:TEST_IMAGE_COUNT] for values in load_images())
    return 100 * (make_model(arrays).eval()(images).argmax(1) == labels).float().mean().item()


@client_app.train()
def train_partition(message: Message, context: Context) -> Message:
    partition_id = int(context.node_config["partition-id"])
    factor = ATTACK_FACTOR if partition_id < ATTACKER_COUNT else 1
    indices = draw_partition(partition_id, 256)
    return Message(train_client(message.content["arrays"], indices, factor), reply_to=message)


@server_app.main()
def run_strategy(grid: Grid, context: Context) -> None:
    torch.manual_seed(0)
    name, round_count = context.run_config["strategy"], int(context.run_config["round-count"])
    result = STRATEGIES[name]().start(grid, ArrayRecord(make_model().state_dict()), round_count)
    print(f"{name}: test accuracy {measure_accuracy(result.arrays):.1f}", flush=True)
