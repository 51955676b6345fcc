"""Reads arrays on a device as blocks of a matrix, and moves records to and from that device."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, to_device

#: A block is this fraction of the input. Its float64 copies then stay under a fifth of the input.
_BLOCK_FRACTION = 1 / 96
_MIN_BLOCK_SIZE = 1 << 16
_MAX_BLOCK_SIZE = 1 << 26

#: Adjacent columns: an array with rows along axis 0, or a list with one array for each row.
type Layer = Any


class DeviceMatrix:
    """Blocks are float64 copies of x / 2, whose differences cannot overflow."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        first = layers[0][0]
        self.xp = array_namespace(first)
        self.row_count = len(layers[0])
        self.column_count = sum(math.prod(layer[0].shape) for layer in layers)
        self._device = device(first)
        self._layers = layers
        size = self.row_count * self.column_count * min(first.dtype.itemsize, 4) / 4
        self._block_size = int(min(max(size * _BLOCK_FRACTION, _MIN_BLOCK_SIZE), _MAX_BLOCK_SIZE))

    def to_device(self, value: Any) -> Any:
        """A copy of the arrays in `value`, which may be a record."""
        if isinstance(value, dict):
            return {name: self.to_device(field) for name, field in value.items()}
        if isinstance(value, np.ndarray):
            return self.xp.asarray(np.array(value, order="C"), device=self._device)
        return value

    def to_host(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.to_host(field) for name, field in value.items()}
        return np.asarray(to_device(value, "cpu"))[()]

    def make_zeros(self, *shape: int) -> Any:
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self._device)

    def select_rows(self, indices: Any) -> "DeviceMatrix":
        """`indices` are on the device."""
        return DeviceMatrix(
            [
                [layer[index] for index in self.to_host(indices)]
                if isinstance(layer, list)
                else self.xp.take(layer, indices, axis=0)
                for layer in self._layers
            ]
        )

    def iterate_rows(self) -> Iterator[tuple[slice, Any]]:
        step = max(1, self._block_size // self.column_count)
        for first in range(0, self.row_count, step):
            rows = slice(first, first + step)
            parts = [self._halve(layer[rows]) for layer in self._layers]
            yield rows, parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=1)

    def iterate_columns(self, copy_count: int = 1) -> Iterator[Any]:
        """The caller holds about `copy_count` times as many copies of a block as usual."""
        step = max(1, self._block_size // copy_count // self.row_count)
        for layer in self._layers:
            if isinstance(layer, list):
                rows = [self.xp.reshape(row, (-1,)) for row in layer]
                for first in range(0, rows[0].shape[0], step):
                    yield self._halve([row[first : first + step] for row in rows])
                continue
            array = layer[:, None] if layer.ndim == 1 else layer
            width = max(1, step // math.prod(array.shape[2:]))
            for first in range(0, array.shape[1], width):
                yield self._halve(array[:, first : first + width])

    def _halve(self, rows: Layer) -> Any:
        xp = self.xp
        array = xp.stack(rows) if isinstance(rows, list) else rows
        halves = xp.astype(xp.reshape(array, (array.shape[0], -1)), xp.float64)
        halves *= 0.5
        return halves
