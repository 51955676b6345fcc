"""Dask arrays and data frames. Per-row results stay lazy."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from .. import _dispatch, _validation
from .._errors import require_extra
from .._types import Array, Floats, Options, Progress, Record
from .arrays import check_shape, to_table
from .labels import is_dask_frame

with require_extra("dask", "a Dask collection"):
    import dask.array as da
    from dask import is_dask_collection

    from .._backends.dask import DaskBackend, call_block
    from .._backends.dask_graph import (
        Parts,
        compute_parts,
        map_parts,
        persist_parts,
        reduce_parts,
        to_array,
        to_public_array,
    )
    from .dask_blocks import conform_array, conform_partition, load_frame_blocks

_ROW_OUTPUTS = {"row_weights": "weights", "row_scores": "scores"}


class DaskInput:
    def __init__(self, X: Any) -> None:
        self._X = X
        if is_dask_frame(X):
            self.like = to_table(X._meta_nonempty)
            self._conform = partial(conform_partition, X._meta, self.like.is_float32())
        elif isinstance(X, da.Array):
            self._array = X.copy().compute_chunk_sizes() if any(map(math.isnan, X.shape)) else X
            shape = self._array.shape
            check_shape(shape)
            self.like = to_table(np.broadcast_to(np.zeros((), X.dtype), (1, *shape[1:])))
            self._array = conform_array(self._array, self.like.is_float32())
        else:
            raise TypeError(
                f"X must be a Dask array or data frame; got {type(X).__name__}. Convert it first"
            )

    def get_size(self) -> int:
        return 1

    def fit(
        self, options: Options, sample_weight: Any, n_threads: Any, progress: Progress | None
    ) -> Record:
        backend = self.make_backend(
            sample_weight, partial(progress, 1) if progress else _do_nothing
        )
        result = _dispatch.core.fit_backend(backend, options)
        mean, kept = result["mean"], result["row_weights"]
        if len(result["fill"]):
            backend = backend.fill_missing(result["fill"])
        if len(kept):  # the Gram strategy leaves the mean to its caller
            current = kept * backend.get_sample_weights()
            mean = backend.combine_rows(int(current.argmax()), current[:, None] / current.sum())
            result |= {key: da.from_array(result[key]) for key in _ROW_OUTPUTS}
        elif result["scorer"] is not None:
            arguments = result["rules"], result["scorer"]
            outputs = backend.map_rows("compute_row_outputs", *arguments)
            result |= (
                self._map_frame(backend.fill, arguments)
                if is_dask_frame(self._X)
                else self._wrap(outputs)
            )
        dtype = np.float32 if self.like.is_float32() else np.float64
        return result | {"mean": self.like.wrap_means(mean.ravel().astype(dtype))}

    def make_backend(self, sample_weight: Any, on_pass: Callable[[], object]) -> DaskBackend:
        get_column_blocks = None
        if is_dask_frame(self._X):
            blocks, lengths, sample_weight = load_frame_blocks(
                self._X, self._conform, sample_weight
            )
            check_shape((sum(lengths), *self.like.row_shape))
        else:
            array = self._array
            by_rows = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
            blocks, lengths = Parts.from_array(by_rows), list(by_rows.chunks[0])
            chunks = {axis: "auto" if axis == 1 else -1 for axis in range(array.ndim)}
            get_column_blocks = cache(lambda: Parts.from_array(array.rechunk(chunks)))
        self._lengths = lengths
        self._blocks = blocks.select([index for index, length in enumerate(lengths) if length])
        lengths = [length for length in lengths if length]
        weights = None if sample_weight is None else _split_weights(sample_weight, lengths)
        like = {
            "column_count": math.prod(self.like.row_shape),
            "is_float32": self.like.is_float32(),
        }
        return DaskBackend(self._blocks, weights, lengths, like, get_column_blocks, on_pass)

    def find_nonfinite_columns(self) -> list[Any]:
        masks = map_parts(_compute_nonfinite_mask, self._blocks)
        return self.like.get_column_names(compute_parts(reduce_parts(np.logical_or, masks))[0])

    def _wrap(self, outputs: Parts) -> Record:
        keys = iter(outputs.keys)
        outputs = Parts([next(keys) if size else None for size in self._lengths], outputs.owners)
        # Chunk sizes that were unknown stay so, or the result could not index X.
        chunks = self._X.chunks[0] if self._X.numblocks[0] == len(self._lengths) else self._lengths
        return {
            key: to_public_array(to_array(map_parts(partial(_get_output, key), outputs), chunks))
            for key in _ROW_OUTPUTS
        }

    def _map_frame(self, fill: Floats | None, arguments: tuple[Any, ...]) -> Record:
        # Only what is mapped from X itself stays aligned with it, however Dask rewrites the two.
        # Dask may then apply it before set_index, where the index is still an extra column.
        conform = partial(self._conform, drop_extra_columns=True)
        tasks = {
            key: partial(_compute_series, key, fill, arguments, conform) for key in _ROW_OUTPUTS
        }
        X = self._X
        return {key: X.map_partitions(task, meta=task(X._meta)) for key, task in tasks.items()}


def _do_nothing() -> None:
    pass


def _split_weights(sample_weight: Any, lengths: Sequence[int]) -> Parts:
    """Validated weights in [0, 1], in blocks of `lengths`."""
    row_count = sum(lengths)
    if hasattr(sample_weight, "to_dask_array"):
        sample_weight = sample_weight.to_dask_array()
    is_lazy = is_dask_collection(sample_weight)
    if not is_lazy:
        sample_weight = da.from_array(_validation.validate_sample_weight(sample_weight, row_count))
    elif math.isnan(sample_weight.size):
        sample_weight = sample_weight.copy().compute_chunk_sizes()
    _validation.check_weight_shape(sample_weight.shape, row_count)
    blocks = Parts.from_array(conform_array(sample_weight, False).rechunk((tuple(lengths),)))
    weights = map_parts(_validate_weight_block, blocks)
    (max_weight,) = compute_parts(reduce_parts(max, map_parts(np.max, weights)))
    _validation.check_max_weight(max_weight)
    weights = map_parts(partial(_divide_block, max_weight), weights)
    # Lazy weights are computed with their rows in each pass, in case a shuffle reorders both.
    return weights if is_lazy else persist_parts(weights)[0]


def _validate_weight_block(block: Array) -> Floats:
    return _validation.validate_sample_weight(block, len(block))


def _divide_block(divisor: float, block: Floats) -> Floats:
    return block / divisor


def _get_output(key: str, outputs: Record | None) -> Any:
    return np.empty(0) if outputs is None else outputs[key]


def _compute_series(
    key: str,
    fill: Floats | None,
    arguments: tuple[Any, ...],
    conform: Callable[[Any], Any],
    partition: Any,
) -> Any:
    import pandas as pd

    outputs = (
        call_block(fill, "compute_row_outputs", arguments, conform(partition))
        if len(partition)
        else None
    )
    return pd.Series(_get_output(key, outputs), partition.index, name=_ROW_OUTPUTS[key])


def _compute_nonfinite_mask(block: Any) -> Array:
    return to_table(block).compute_nonfinite_mask()
