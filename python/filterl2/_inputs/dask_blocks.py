"""Holds Dask blocks to what their collection declares, which Dask itself never verifies."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from .._backends.dask_graph import Parts, compute_parts, map_parts, to_array, to_graph_array
from .arrays import to_table
from .labels import align_labels, is_dask_frame, is_pandas


def conform_array(X: Any, is_float32: bool) -> Any:
    """`X`, with each block checked against its chunk sizes and read in the declared precision."""
    X = to_graph_array(X)
    return X.map_blocks(partial(_conform_block, X.chunks, is_float32), meta=X._meta)


def conform_partition(
    meta: Any, is_float32: bool, partition: Any, drop_extra_columns: bool = False
) -> Any:
    """`partition`, with the column order and the precision of the frame that `meta` describes."""
    if not is_pandas(partition) or partition.ndim != meta.ndim:
        raise ValueError(
            f"a partition of X is a {type(partition).__name__}; expected {type(meta).__name__}"
        )
    if partition.ndim == 2:
        if drop_extra_columns:
            partition = partition.loc[:, partition.columns.isin(meta.columns)]
        partition = align_labels(partition, meta.columns, "a partition", axis=1)
    return _cast_precision(partition, is_float32)


def load_frame_blocks(
    X: Any, conform: Callable[[Any], Any], sample_weight: Any
) -> tuple[Parts, list[int], Any]:
    """The partitions of `X`, their lengths, and `sample_weight` in the order of their rows."""
    if is_dask_frame(sample_weight):
        blocks, weights = Parts.from_frames(X, sample_weight)
        if len(blocks.keys) == len(weights.keys):
            lengths = compute_parts(map_parts(_get_matched_length, blocks, weights))
            if None not in lengths:
                aligned = map_parts(_align_weights, blocks, weights)
                return map_parts(conform, blocks), lengths, to_array(aligned, lengths)
        sample_weight = sample_weight.compute()  # its labels are in other partitions than X's
    (blocks,) = Parts.from_frames(X)
    if not is_pandas(sample_weight):
        return map_parts(conform, blocks), compute_parts(map_parts(len, blocks)), sample_weight
    indexes = compute_parts(map_parts(attrgetter("index"), blocks))
    lengths = [len(index) for index in indexes]
    series = align_labels(sample_weight, indexes[0].append(indexes[1:]), "sample_weight")
    # Aligned again in each pass, since a shuffle can reorder the rows of a partition.
    tasks = [
        partial(_align_weights, weights=series.iloc[end - length : end])
        for length, end in zip(lengths, np.cumsum(lengths), strict=True)
    ]
    return map_parts(conform, blocks), lengths, to_array(map_parts(tasks, blocks), lengths)


def _conform_block(
    chunks: tuple[tuple[int, ...], ...], is_float32: bool, block: Any, block_id: Any = None
) -> Any:
    expected = tuple(sizes[index] for sizes, index in zip(chunks, block_id, strict=True))
    if np.shape(block) != expected:
        raise ValueError(
            f"block {block_id} of a Dask array has shape {np.shape(block)}, but its chunks declare "
            f"{expected}; pass the true chunks to map_blocks, or call compute_chunk_sizes()"
        )
    return _cast_precision(block, is_float32)


def _cast_precision(block: Any, is_float32: bool) -> Any:
    """Every block must compute in one precision, since they share an origin and a scale."""
    if (
        0 in block.shape
        or to_table(block.iloc[:1] if is_pandas(block) else block[:1]).is_float32() == is_float32
    ):
        return block
    return block.astype(np.float32 if is_float32 else np.float64)


def _get_matched_length(partition: Any, weights: Any) -> int | None:
    """The length of `partition`, or None if `weights` does not hold the same labels."""
    index = partition.index
    is_matched = len(index) == len(weights) and index.isin(weights.index).all()
    return len(index) if is_matched else None


def _align_weights(partition: Any, weights: Any) -> Any:
    return np.asarray(align_labels(weights, partition.index, "sample_weight"))
