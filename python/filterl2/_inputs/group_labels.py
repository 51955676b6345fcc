"""Sorts rows into groups by their labels, which may be columns of a data frame."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._types import Array
from . import tensors
from .arrays import is_frame
from .labels import is_pandas


class Groups(NamedTuple):
    labels: Array  #: distinct and sorted; tuples, for more than one label column
    order: Array  #: the indices of the rows that have a label, group by group
    row_counts: Array


def split_label_columns(X: Any, labels: Any) -> tuple[Any, list[Any], list[Any] | None]:
    """`X` without the columns that `labels` names, those columns, and their names.

    If `labels` holds a label for each row, it is the only column, and the names are None.
    """
    columns = _get_column_names(X)
    if columns is None:
        if isinstance(labels, str) and type(X).__name__ != "LazyFrame":  # which has its own error
            raise TypeError(f"labels must be an array unless X is a data frame; got {labels!r}")
        return X, [labels], None
    names = _to_column_names(labels, columns, len(X))
    if names is None:
        return X, [labels], None
    for name in names:
        if name not in columns:
            raise ValueError(
                "labels must name columns of X or have one entry for each row; "
                f"X has no column {name!r}"
            )
        if columns.count(name) > 1 or names.count(name) > 1:
            raise ValueError(f"labels must name distinct columns; {name!r} is duplicated")
    if len(names) == len(columns):
        raise ValueError("labels names every column of X, so no column is left to average")
    if is_pandas(X):
        values = X.drop(columns=names)
    else:
        values = X.drop_columns(names) if hasattr(X, "drop_columns") else X.drop(names)
    return values, [X[name] for name in names], names


def sort_groups(columns: Sequence[Any], row_count: int) -> Groups:
    """The groups of rows that agree in all `columns`. A row with a missing label is in none."""
    parts = [_sort_column(column, row_count) for column in columns]
    if len(parts) == 1:
        return parts[0]
    codes = np.full((len(parts), row_count), -1)
    for code, part in zip(codes, parts, strict=True):
        code[part.order] = np.arange(len(part.labels)).repeat(part.row_counts)
    rows = np.flatnonzero((codes >= 0).all(axis=0))
    order = rows[np.lexsort(codes[::-1, rows])]
    starts = np.flatnonzero(np.diff(codes[:, order], prepend=-1).any(axis=0))
    levels = [part.labels[code[order[starts]]] for code, part in zip(codes, parts, strict=True)]
    # tolist() would turn nanosecond timestamps into integers.
    items = [list(level) if level.dtype.kind in "mM" else level.tolist() for level in levels]
    labels = np.fromiter(zip(*items, strict=True), object, len(starts))
    return Groups(labels, order, np.diff(starts, append=len(order)))


def make_group_index(labels: Array, names: list[Any] | None) -> Any:
    """The index that ``groupby`` gives to the groups' labels."""
    pandas = sys.modules["pandas"]
    if names is not None and len(names) > 1:
        return pandas.MultiIndex.from_tuples(labels.tolist(), names=names)
    return pandas.Index(labels, name=names[0] if names else None)


def _get_column_names(X: Any) -> list[Any] | None:
    """None unless `X` is a data frame in memory."""
    if not is_frame(X) or type(X).__name__ == "LazyFrame":
        return None
    if is_pandas(X):
        return list(X.columns) if X.ndim == 2 else None
    names = X.column_names if hasattr(X, "column_names") else getattr(X, "columns", None)
    return None if names is None else list(names)


def _to_column_names(labels: Any, columns: list[Any], row_count: int) -> list[Any] | None:
    """None if `labels` holds a label for each row instead."""
    if np.isscalar(labels):
        return [labels]
    if not isinstance(labels, list | tuple) or not labels:
        return None
    if len(labels) > len(columns) and len(labels) == row_count:
        return None
    if not all(isinstance(label, Hashable) and not _is_missing(label) for label in labels):
        return None
    if isinstance(labels, tuple):  # as in pandas, a tuple is one name
        return [labels] if labels in columns else None
    if len(labels) != row_count:
        return labels if len(labels) <= len(columns) else None
    # Both readings fit. As in pandas, names take precedence, but only where they are valid.
    is_valid = len(set(labels)) == len(labels) < len(columns) and set(labels) <= set(columns)
    return labels if is_valid else None


def _sort_column(labels: Any, row_count: int) -> Groups:
    given, is_null = _read_labels(labels)
    shape = given.shape if is_null is None else is_null.shape
    if shape != (row_count,):
        raise ValueError(
            f"labels must have one entry for each row, so shape ({row_count},); got {shape}"
        )
    rows = None if is_null is None or not is_null.any() else np.flatnonzero(~is_null)
    keys = _encode_objects(given) if given.dtype == object else given
    if given.dtype.kind in "OfcmM":
        is_present = keys >= 0 if given.dtype == object else keys == keys
        if not is_present.all():
            given, keys = given[is_present], keys[is_present]
            rows = np.flatnonzero(is_present) if rows is None else rows[is_present]
    if not len(keys):
        return Groups(given, np.empty(0, np.intp), np.empty(0, np.intp))
    if keys.dtype.kind in "iu" and int(keys.max()) - int(keys.min()) < 2**16:
        keys = keys.astype(np.uint16) - keys.min().astype(np.uint16)  # NumPy radix-sorts these
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    row_counts = np.diff(starts, append=len(order))
    return Groups(given[order[starts]], order if rows is None else rows[order], row_counts)


def _read_labels(labels: Any) -> tuple[Array, Array | None]:
    """The labels that are not null, and the null mask if their container has one.

    Nulls are dropped before the conversion, which would otherwise round integers to floats.
    """
    if tensors.is_tensor(labels):
        return tensors.to_numpy(labels), None
    if hasattr(labels, "__cuda_array_interface__"):
        return labels.get(), None
    if np.ma.isMA(labels):
        return labels.compressed(), np.ma.getmaskarray(labels)
    library = type(labels).__module__.partition(".")[0]
    if library == "pandas" and labels.ndim == 1 and getattr(labels, "nlevels", 1) == 1:
        is_null = np.asarray(labels.isna())
        return np.asarray(labels[~is_null] if is_null.any() else labels), is_null
    if library in ("polars", "pyarrow") and hasattr(labels, "is_null"):
        present = labels.drop_nulls() if library == "polars" else labels.drop_null()
        return np.asarray(present), np.asarray(labels.is_null())
    given = np.asarray(labels)
    # NumPy would turn the numbers and NaN in a list of strings into strings.
    is_text_list = isinstance(labels, list | tuple) and given.dtype.kind == "U"
    if is_text_list and not all(isinstance(label, str) for label in labels):
        return np.array(labels, object), None
    return given.astype(object) if hasattr(given.dtype, "na_object") else given, None


def _encode_objects(labels: Array) -> Array:
    """The rank of each label, or -1 if it is missing. Only the distinct objects are sorted."""
    try:
        codes = dict.fromkeys(set(labels), -1)
        present = sorted(label for label in codes if not _is_missing(label))
    except TypeError:
        raise TypeError("labels must be all numbers or all strings") from None
    codes.update((label, code) for code, label in enumerate(present))
    return np.fromiter(map(codes.__getitem__, labels), np.intp, len(labels))


def _is_missing(label: Any) -> bool:
    return label is None or type(label).__name__ == "NAType" or bool(label != label)
