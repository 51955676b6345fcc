"""Each interface beside robust_mean on the same numbers, and FedFilterL2 beside Flower's own."""

from common import extra_memory, header, ms, problem, row, seconds, shape  # isort: skip

import logging
import os
from collections.abc import Callable
from functools import partial
from timeit import timeit

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedMedian, MultiKrum
from flwr.supercore.task_identity import TaskIdentity

import filterl2
from filterl2.flower import FedFilterL2
from filterl2.sklearn import FilterL2

LAYERS = 20
Calls = dict[str, Callable[[], object]]


def flower_replies(X: np.ndarray) -> list[Message]:
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    return [
        Message(
            RecordDict(
                {
                    "arrays": ArrayRecord(np.array_split(values, LAYERS)),
                    "metrics": MetricRecord({"num-examples": 100}),
                }
            ),
            reply_to=Message(RecordDict(), node, "train"),
        )
        for node, values in enumerate(X, start=2)
    ]


def table_calls(X: np.ndarray) -> Calls:
    columns = {f"c{j}": np.ascontiguousarray(column) for j, column in enumerate(X.T)}
    forms = {
        "Fortran order": np.asfortranarray(X),
        "torch": torch.from_numpy(X),
        "pandas": pd.DataFrame(columns),
        "Polars": pl.DataFrame(columns),
        "Arrow": pa.table(columns),
    }
    calls: Calls = {k: lambda form=form: filterl2.robust_mean(form) for k, form in forms.items()}
    return calls | {
        "robust_filter": lambda: filterl2.robust_filter(X),
        "FilterL2.fit": lambda: FilterL2().fit(X),
    }


def update_calls(X: np.ndarray) -> Calls:
    vectors = [values.copy() for values in X]
    arrays = [np.array_split(values, LAYERS) for values in vectors]
    dicts = [{str(k): torch.from_numpy(layer) for k, layer in enumerate(one)} for one in arrays]
    replies = flower_replies(X)
    return {
        "list of vectors": lambda: filterl2.robust_mean(vectors),
        "aggregate, NumPy": lambda: filterl2.aggregate(arrays),
        "aggregate, torch": lambda: filterl2.aggregate(dicts),
        "FedFilterL2": lambda: FedFilterL2().aggregate_train(1, replies),
    }


def compare(make_calls: Callable[[np.ndarray], Calls], *specs: tuple[int, int, str]) -> None:
    """Milliseconds, and the multiple of robust_mean on a C-order array."""
    columns = []
    for spec in specs:
        X = problem(*spec).X
        calls = {"robust_mean": lambda X=X: filterl2.robust_mean(X)} | make_calls(X)
        times = {name: seconds(call) for name, call in calls.items()}
        columns.append({k: f"{ms(t)} ({t / times['robust_mean']:.2f})" for k, t in times.items()})
    header("Interface", *(shape(*spec) for spec in specs))
    for name in columns[0]:
        row(name, *(column[name] for column in columns))


def strategies() -> None:
    X = problem(50, 1_000_000, "float32").X
    header("Strategy", "ms", "Extra memory, in clients")
    krum = MultiKrum(num_malicious_nodes=5, num_nodes_to_select=45)
    for strategy in (FedFilterL2(), FedMedian(), krum):
        # FedMedian empties its replies, so each round gets its own.
        rounds = [partial(strategy.aggregate_train, 1, flower_replies(X)) for _ in range(4)]
        times = [timeit(one, number=1) for one in rounds[:3]]
        row(type(strategy).__name__, ms(min(times)), f"{extra_memory(rounds[3]) / X[0].nbytes:.1f}")


def make_resnet18_state_dict() -> dict[str, torch.Tensor]:
    """Random values in the shapes of ResNet-18, with running statistics that vary far more."""
    kernels, input_width = [(64, 3, 7, 7)], 64
    for width in (64, 128, 256, 512):
        kernels += [(width, input_width, 3, 3), *[(width, width, 3, 3)] * 3]
        kernels += [(width, input_width, 1, 1)] * (width != input_width)
        input_width = width
    state = {"fc.weight": torch.randn(1000, 512) / 1000, "fc.bias": torch.randn(1000) / 1000}
    for index, kernel in enumerate(kernels):
        state[f"{index}.kernel"] = torch.randn(kernel) / 1000
        for name, value in torch.nn.BatchNorm2d(kernel[0]).state_dict().items():
            noise = torch.randn(value.shape) / (10 if "running" in name else 1000)
            state[f"{index}.{name}"] = value + noise.to(value.dtype)
    return state


def compare_state_dicts() -> None:
    updates = [make_resnet18_state_dict() for _ in range(50)]

    def sum_in_place(pairs: list[tuple[str, torch.Tensor]]) -> None:
        totals = {key: torch.zeros(value.shape) for key, value in updates[0].items()}
        for key, value in pairs:
            totals[key].add_(value, alpha=1 / len(updates))

    by_client = [item for update in updates for item in update.items()]
    by_layer = [(key, update[key]) for key in updates[0] for update in updates]
    calls: Calls = {
        "`aggregate`": partial(filterl2.aggregate, updates),
        "In-place weighted sum, client by client": partial(sum_in_place, by_client),
        "The same, layer by layer": partial(sum_in_place, by_layer),
    }
    client_bytes = sum(value.nbytes for value in updates[0].values())
    header("50 ResNet-18 state dicts", "ms", "Extra memory, in clients")
    for name, call in calls.items():
        row(name, ms(seconds(call)), f"{extra_memory(call) / client_bytes:.1f}")


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    compare(table_calls, (100, 8, "float64"), (2_000_000, 32, "float64"), (100_000, 768, "float32"))
    compare(update_calls, (10, 1_000, "float32"), (50, 1_000_000, "float32"))
    strategies()
    compare_state_dicts()
