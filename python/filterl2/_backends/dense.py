"""The compiled backend for rows in host memory."""

from typing import Any

from .. import _dispatch
from .._types import Floats, Record


def make_dense_backend(problem: Record, fill: Floats | None, thread_count: int = 1) -> Any:
    backend = _dispatch.core.DenseBackend(problem, thread_count)
    return backend if fill is None else backend.fill_missing(fill)
