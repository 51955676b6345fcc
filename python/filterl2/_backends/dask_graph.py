"""Runs one function over every block of a Dask collection, with one graph layer for each step."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array
import dask.threaded
import numpy as np
from dask.array.core import Array
from dask.bag import Bag
from dask.base import collections_to_expr
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

_FAN_IN = 16


class _Values(Bag):
    # A bag's own default starts processes for each pass, and pickles every block to them.
    __dask_scheduler__ = staticmethod(dask.threaded.get)
    # Its optimizer rewrites every task, which breaks a shuffle on a cluster.
    __dask_optimize__ = staticmethod(Delayed.__dask_optimize__)


class Parts(NamedTuple):
    """One lazy value for each block, and the collections whose graphs make them."""

    keys: list[Any]
    owners: list[Any]

    @classmethod
    def from_array(cls, array: Array) -> "Parts":
        # Optimizing would drop a persisted array's futures.
        blocks = array.to_delayed(optimize_graph=False).ravel().tolist()
        return cls([block.key for block in blocks], blocks[:1])

    @classmethod
    def from_frames(cls, *frames: Any) -> list["Parts"]:
        """Optimized together, so that they share any shuffle. That may merge partitions."""
        plan = collections_to_expr(frames).optimize()
        name = _make_name()
        graph = HighLevelGraph.from_collections(name, plan.__dask_graph__())
        return [cls(keys, [Delayed(keys[0], graph, layer=name)]) for keys in plan.__dask_keys__()]

    def select(self, indices: Sequence[int]) -> "Parts":
        return Parts([self.keys[index] for index in indices], self.owners)


def to_graph_array(array: Any) -> Array:
    """With ``array.query-planning`` an array is an expression, which lacks much of the API."""
    if isinstance(array, Array):
        return array
    plan = array.optimize()
    name, *_ = next(flatten(plan.__dask_keys__()))
    return Array(dict(plan.__dask_graph__()), name, plan.chunks, meta=plan._meta)


def to_public_array(array: Any) -> Any:
    """The inverse of `to_graph_array`: an array of the class that ``dask.array`` exports."""
    if isinstance(array, dask.array.Array):
        return array
    from dask.array._array_expr._collection import from_graph

    return from_graph(
        dict(array.dask), array._meta, array.chunks, array.__dask_keys__(), array.name
    )


def to_array(parts: Parts, lengths: Sequence[float]) -> Array:
    """The float vector whose chunks are the values that `map_parts` has made."""
    (owner,) = parts.owners
    return Array(owner.dask, owner.name, (tuple(lengths),), meta=np.empty(0))


def map_parts(
    function: Callable[..., Any] | Sequence[Callable[..., Any]], *inputs: Parts | None
) -> Parts:
    """``function(*values)`` for each block, or each block's own function. None stays None."""
    count = next(len(parts.keys) for parts in inputs if parts is not None)
    functions = function if isinstance(function, Sequence) else [function] * count
    keys = ([None] * count if parts is None else parts.keys for parts in inputs)
    tasks = [
        (one, *(None if key is None else TaskRef(key) for key in block))
        for one, *block in zip(functions, *keys, strict=True)
    ]
    return _add_layer(
        tasks, [owner for parts in inputs if parts is not None for owner in parts.owners]
    )


def reduce_parts(combine: Callable[[Any, Any], Any], parts: Parts) -> Parts:
    """Combines the values into one, on the workers and in a fixed order."""
    while len(parts.keys) > 1:
        groups = (parts.keys[i : i + _FAN_IN] for i in range(0, len(parts.keys), _FAN_IN))
        parts = _add_layer(
            [(partial(reduce, combine), List(*map(TaskRef, group))) for group in groups],
            parts.owners,
        )
    return parts


def compute_parts(parts: Parts) -> list[Any]:
    """Brings the values to the driver."""
    return list(map_parts(_wrap_in_list, parts).owners[0].compute())


def persist_parts(*parts_list: Parts) -> list[Parts]:
    """Computes values together, and leaves them where they were made."""
    bags = dask.persist(*(parts.owners[0] for parts in parts_list))
    return [Parts(parts.keys, [bag]) for parts, bag in zip(parts_list, bags, strict=True)]


def _wrap_in_list(value: Any) -> list[Any]:
    return [value]


def _make_name() -> str:
    return f"filterl2-{uuid.uuid4().hex}"


def _add_layer(tasks: list[Any], owners: list[Any]) -> Parts:
    name = _make_name()
    layer = {(name, block): Task((name, block), *task) for block, task in enumerate(tasks)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=owners)
    return Parts(list(layer), [_Values(graph, name, len(tasks))])
