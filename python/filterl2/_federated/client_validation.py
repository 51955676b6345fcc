"""Parses clients' updates, and rejects those that are malformed or differ in structure."""

from collections.abc import Container, Hashable, Mapping
from functools import cache
from typing import Any

import numpy as np

from .._inputs import select, tensors
from .._inputs.arrays import is_real
from .._types import Floats
from .layers import cast_like
from .votes import find_most_common


class NoValidClientError(ValueError):
    """Every client was dropped, for the reasons in `dropped`."""

    def __init__(self, dropped: dict[int, str]) -> None:
        super().__init__(dropped)
        self.dropped = dropped

    def __str__(self) -> str:
        index = min(self.dropped)
        return (
            f"updates has no valid client with sample_weight > 0 ({len(self.dropped)} rejected); "
            f"updates[{index}]: {self.dropped[index]}"
        )


#: What clients must agree on about one array: its shape, its dtype unless that is floating, and
#: whether it is on a device.
type LayerType = tuple[tuple[int, ...], Any, bool]
type Layers = dict[Hashable, Any]


@cache  # converting a dtype to text is slow
def is_float(dtype: Any) -> bool:
    return "float" in str(dtype)


def _get_structure(layers: Layers) -> frozenset[tuple[Hashable, LayerType]]:
    return frozenset(
        (
            key,
            (
                array.shape,
                "floating" if is_float(array.dtype) else array.dtype,
                type(array) is not np.ndarray and select.is_on_device(array),
            ),
        )
        for key, array in layers.items()
    )


def _parse_update(update: Any) -> Layers:
    if isinstance(update, ValueError):  # the caller has already ruled it out
        raise update
    if isinstance(update, Mapping):
        items = list(update.items())
    elif isinstance(update, list | tuple):
        items = list(enumerate(update))
    elif hasattr(update, "shape"):
        items = [(0, update)]
    else:
        raise TypeError(f"it is a {type(update).__name__}, not a state dict or a list of arrays")
    if not items:
        raise ValueError("it has no arrays")
    return {key: _validate_array(key, array) for key, array in items}


def _validate_array(key: Hashable, array: Any) -> Any:
    if type(array) is np.ndarray:
        is_valid = is_real(array.dtype)
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
    elif tensors.is_tensor(array):
        is_valid = tensors.is_dense_real(array)
    elif select.is_on_device(array):
        is_valid = is_real(array.dtype)
    elif np.ma.is_masked(array):
        raise ValueError(f"{key!r} has masked values")
    else:
        return _validate_array(key, np.asarray(array))
    if not is_valid:
        raise TypeError(f"{key!r} is not a dense array of real numbers")
    return array


def select_valid_clients(
    updates: list[Any], model: Layers, votes: Floats
) -> tuple[dict[int, Layers], dict[int, str]]:
    """The clients with the structure of `model`, and why the others are not valid.

    Floats are cast to the dtypes of `model`. If that is empty, the clients' votes decide.
    """
    clients, dropped = {}, {}
    for index, update in enumerate(updates):
        try:
            clients[index] = _parse_update(update)
        except (TypeError, ValueError, RuntimeError) as error:  # torch raises the last
            dropped[index] = str(error)
    if not clients:
        raise NoValidClientError(dropped)
    structures = {index: _get_structure(layers) for index, layers in clients.items()}
    structure_to_match = (
        _get_structure(model) or find_most_common(structures.values(), votes[list(clients)])[0]
    )
    for index, structure in structures.items():
        if structure != structure_to_match:
            dropped[index] = _describe_difference(dict(structure), dict(structure_to_match))
            del clients[index]
    if not clients:
        raise NoValidClientError(dropped)
    for key in next(iter(clients.values())):
        _unify_dtypes(list(clients.values()), key, model.get(key), votes[list(clients)])
    return clients, dropped


def _unify_dtypes(clients: list[Layers], key: Hashable, like: Any, votes: Floats) -> None:
    """Without `like`, the median precision counts, so that a minority cannot lower it."""
    if like is None:
        dtypes = [layers[key].dtype for layers in clients]
        if len(set(dtypes)) == 1:
            return
        order = sorted(range(len(dtypes)), key=lambda i: (dtypes[i].itemsize, str(dtypes[i])))
        like = clients[order[np.searchsorted(votes[order].cumsum(), votes.sum() / 2, "right")]][key]
    for layers in clients:
        if layers[key].dtype != like.dtype:
            layers[key] = cast_like(layers[key], like)


def _describe_difference(
    actual: dict[Hashable, LayerType], expected: dict[Hashable, LayerType]
) -> str:
    key = min((k for k in actual | expected if actual.get(k) != expected.get(k)), key=repr)
    if key not in actual:
        return f"{key!r} is missing"
    if key not in expected:
        return f"{key!r} is an extra key"
    (shape, dtype, _), (expected_shape, expected_dtype, _) = actual[key], expected[key]
    if shape != expected_shape:
        return f"{key!r} has shape {tuple(shape)}, not {tuple(expected_shape)}"
    if str(dtype) != str(expected_dtype):
        return f"{key!r} has dtype {dtype}, not {expected_dtype}"
    return f"{key!r} is on another device"


def describe_nonfinite(layers: Layers, mask_keys: Container[Hashable] = ()) -> str | None:
    """`mask_keys` are the layers that had shared infinities."""
    for key, array in layers.items():
        if not (array.isfinite() if tensors.is_tensor(array) else np.isfinite(array)).all():
            fault = "NaN or other infinities than the model" if key in mask_keys else "NaN or inf"
            return f"{key!r} has {fault}"
    return None
