"""Matches pandas objects by label, since their positions need not agree."""

import sys
from collections.abc import Sequence
from typing import Any


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def is_dask_frame(value: object) -> bool:
    """Whether `value` is a Dask data frame or series."""
    return type(value).__module__.startswith("dask.dataframe")


def align_labels(values: Any, labels: Any, name: str, axis: int = 0, target: str = "X") -> Any:
    """`values` in the order of the pandas index `labels`. Unlabelled values are unchanged."""
    if is_dask_frame(values):
        values = values.compute()
    if not is_pandas(values) or values.axes[axis].equals(labels):
        return values
    given = values.axes[axis]
    subject = f"the {'column' if axis else 'index'} labels of {name}"
    remedy = "" if axis else "; use .to_numpy() to match by position"
    if not (given.is_unique and labels.is_unique):
        raise ValueError(f"{subject} differ from those of {target}, with duplicates{remedy}")
    indices = given.get_indexer(labels)
    if len(given) != len(labels) or (indices < 0).any():
        missing = labels[indices < 0]
        kind, unmatched = (
            ("missing", missing) if len(missing) else ("extra", given[~given.isin(labels)])
        )
        raise ValueError(
            f"{subject} differ from those of {target}: {unmatched[:1].tolist()[0]!r} is {kind}"
            + remedy
        )
    return values.take(indices, axis=axis)


def align_like(values: Any, like: Any, name: str, target: str) -> Any:
    """`values` with every axis in the order of the pandas object `like`."""
    if is_pandas(values) and values.ndim == like.ndim:
        for axis, labels in enumerate(like.axes):
            values = align_labels(values, labels, name, axis, target)
    return values


def attach_labels(values: Any, labels: Sequence[Any], name: str | None = None) -> Any:
    """A scalar, a Series or a DataFrame, for zero, one or two pandas indexes in `labels`."""
    pandas = sys.modules["pandas"]
    if len(labels) == 2:
        return pandas.DataFrame(values, *labels, copy=False)
    return pandas.Series(values, labels[0], name=name, copy=False) if labels else values[()]
