"""One layer of every client, as a list of NumPy, torch or CuPy arrays of one shape and dtype."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._inputs import select, tensors
from .._inputs.table import Table, widen_bfloat16
from .._types import Array, Floats

if TYPE_CHECKING:
    from .._inputs.device import DeviceInput

type Layer = list[Any]


def to_host(array: Any) -> Array:
    """A NumPy array, which is a view unless `array` is on a device."""
    if type(array) is np.ndarray:
        return array
    return tensors.to_numpy(array) if tensors.is_tensor(array) else np.asarray(array.get())


def to_readable(layer: Layer) -> Layer:
    """Arrays that a backend reads in place."""
    if select.is_on_device(layer[0]):
        return layer
    return [np.asarray(to_host(array), order="C") for array in layer]


def to_input(layer: Layer) -> "Table | DeviceInput":
    """A matrix with a row for each client, from a readable layer."""
    row_shape = (math.prod(layer[0].shape),)
    if select.is_on_device(layer[0]):
        from .._inputs.device import DeviceInput

        return DeviceInput.from_layer(layer, row_shape)
    return Table([layer], len(layer), row_shape)


def stack_columns(layer: Layer, step: int = 1) -> Array:
    """A host copy of every `step`th value of a readable layer, with a row for each client."""
    rows = [array.reshape(-1)[::step] for array in layer]
    if select.is_on_device(layer[0]):
        from .._inputs.device import stack_on_device

        values = widen_bfloat16(to_host(stack_on_device(rows)))
    else:
        values = widen_bfloat16(np.array(rows))
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


def compute_lower_median(layer: Layer, votes: Floats) -> Array:
    """Flat, and one of the values given."""
    values = np.array([to_host(array).ravel() for array in layer])
    if not values.size:
        return values.ravel()
    order = np.argsort(values, axis=0)
    ranks = (2 * np.cumsum(votes[order], axis=0) < votes.sum()).sum(axis=0, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, ranks, axis=0), axis=0).ravel()


def cast_like(values: Any, like: Any) -> Any:
    """`values` with the type, shape, dtype and device of `like`. Overflow gives inf."""
    if tensors.is_tensor(like):
        if isinstance(values, np.ndarray):
            values = (
                tensors.from_numpy(np.require(widen_bfloat16(values), None, ["C", "W"]))
                if values.size
                else like.detach().clone()
            )
        return values.to(like.device, like.dtype).reshape(like.shape)
    if select.is_on_device(like):
        from .._inputs.device import to_device_of

        values = to_device_of(values, like)
    elif tensors.is_tensor(values):
        values = widen_bfloat16(to_host(values))
    with np.errstate(over="ignore"):
        return values.astype(like.dtype, copy=False).reshape(like.shape)
