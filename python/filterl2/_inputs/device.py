"""torch tensors on a GPU, and CuPy arrays. Results stay on the device."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from .. import _dispatch, _validation
from .._errors import require_extra
from .._types import Floats, Options, OutputLevel, Progress, Record
from .arrays import check_row_shapes, check_shape, make_dtype_error
from .tensors import is_tensor

with require_extra("gpu", "an array on a GPU"):
    from array_api_compat import array_namespace, device

    from .._backends.array_api import ArrayApiBackend
    from .._backends.device_matrix import DeviceMatrix, Layer


_ROW_OUTPUTS = ("row_weights", "row_scores")


class DeviceInput:
    """The mean has `row_shape` and `dtype`."""

    def __init__(self, layers: Sequence[Layer], row_shape: tuple[int, ...], dtype: Any) -> None:
        self.matrix = DeviceMatrix([_detach(layer) for layer in layers])
        self.row_count = self.matrix.row_count
        self.row_shape = row_shape
        self._dtype = dtype

    @classmethod
    def from_rows(cls, X: Any) -> Self:
        is_list = isinstance(X, list | tuple)
        if is_list:
            check_row_shapes(X)
        shape = (len(X), *X[0].shape) if is_list else tuple(X.shape)
        check_shape(shape)
        xp = array_namespace(X[0])
        dtypes = {row.dtype for row in X} if is_list else {X.dtype}
        for dtype in dtypes:
            if not xp.isdtype(dtype, ("real floating", "integral", "bool")):
                raise make_dtype_error(dtype, xp.isdtype(dtype, "complex floating"))
        dtype = xp.result_type(
            *(d if xp.isdtype(d, "real floating") else xp.float64 for d in dtypes)
        )
        if is_list:
            X = [xp.astype(row, dtype, copy=False) for row in X] if len(dtypes) > 1 else list(X)
        return cls([X], shape[1:], dtype)

    @classmethod
    def from_layer(cls, layer: list[Any], row_shape: tuple[int, ...]) -> Self:
        xp = array_namespace(layer[0])
        return cls([layer], row_shape, xp.float64 if layer[0].dtype == xp.float64 else xp.float32)

    def get_size(self) -> int:
        return 1

    def fit(
        self, options: Options, sample_weight: Any, n_threads: Any, progress: Progress | None
    ) -> Record:
        matrix, xp = self.matrix, self.matrix.xp
        weights = _validation.normalize_sample_weight(sample_weight, matrix.row_count)
        on_pass = partial(progress, 1) if progress else lambda: None
        backend = ArrayApiBackend(matrix, matrix.to_device(weights), on_pass)
        with np.errstate(all="ignore"):
            result = _dispatch.core.fit_backend(backend, options)
            kept = result["row_weights"]
            if len(kept):  # the Gram strategy leaves the mean to its caller
                mean = self.compute_mean(kept if weights is None else kept * weights, n_threads)
                result |= {name: matrix.to_device(result[name]) for name in _ROW_OUTPUTS}
            else:
                mean = xp.astype(matrix.to_device(result["mean"]), self._dtype)
                if options.get("output_level", OutputLevel.MEAN) >= OutputLevel.WEIGHTS:
                    backend = (
                        backend.fill_missing(result["fill"]) if len(result["fill"]) else backend
                    )
                    result |= backend.compute_row_outputs(result["rules"], result["scorer"])
        return result | {"mean": xp.reshape(mean, self.row_shape)}

    def embed_rows(self, seed: int, n_threads: Any) -> Record:
        """The core's ``Embedding``."""
        with np.errstate(all="ignore"):
            return _dispatch.core.embed_backend(ArrayApiBackend(self.matrix), seed)

    def compute_mean(self, weights: Floats, n_threads: Any) -> Any:
        """Flat. `weights` are 0 for rows that are not finite."""
        xp, coefficients = self.matrix.xp, weights[:, None] / weights.sum()
        blocks = ArrayApiBackend(self.matrix).iterate_combinations(
            int(weights.argmax()), coefficients
        )
        return xp.concat([xp.astype(block[:, 0], self._dtype) for block in blocks])

    def find_nonfinite_columns(self) -> list[Any]:
        xp, blocks = self.matrix.xp, self.matrix.iterate_columns()
        is_finite = xp.concat([xp.all(xp.isfinite(block), axis=0) for block in blocks])
        return list(np.flatnonzero(~self.matrix.to_host(is_finite)).tolist())

    def select_rows(self, indices: Any) -> "DeviceInput":
        selected = copy.copy(self)
        selected.matrix = self.matrix.select_rows(self.matrix.to_device(indices))
        selected.row_count = selected.matrix.row_count
        return selected


def to_device_of(values: Any, like: Any) -> Any:
    return array_namespace(like).asarray(values, device=device(like))


def stack_on_device(rows: list[Any]) -> Any:
    return array_namespace(rows[0]).stack(_detach(rows))


def _detach(layer: Layer) -> Layer:
    if isinstance(layer, list):
        return [_detach(row) for row in layer]
    return layer.detach() if is_tensor(layer) else layer
