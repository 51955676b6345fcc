"""Maps the data of a call to the input class for where it is stored."""

import sys
from typing import Any, Protocol

import numpy as np

from .._types import Options, Progress, Record
from .arrays import to_table
from .tensors import is_tensor


class Input(Protocol):
    def get_size(self) -> int:
        """The units that one pass reports to a progress bar."""

    def fit(
        self, options: Options, sample_weight: Any, n_threads: Any, progress: Progress | None
    ) -> Record:
        """The core's ``FitResult``, with its mean and per-row arrays in the form of the input."""

    def find_nonfinite_columns(self) -> list[Any]: ...


def select_input(X: Any) -> Input:
    if type(X) is not np.ndarray:
        if is_dask(X):
            from .dask import DaskInput

            return DaskInput(X)
        if is_sparse(X):
            from .sparse import SparseInput

            return SparseInput.from_array(X)
        if is_on_device(X[0] if isinstance(X, list | tuple) and X else X):
            from .device import DeviceInput

            return DeviceInput.from_rows(X)
    return to_table(X)


def require_host_memory(X: Any, caller: str) -> None:
    if is_dask(X):
        raise TypeError(f"{caller} does not take a Dask collection; pass X.compute()")
    if is_on_device(X[0] if isinstance(X, list | tuple) and X else X):
        raise TypeError(f"{caller} does not take an array on a GPU; copy X to the host first")


def is_dask(value: object) -> bool:
    return hasattr(value, "__dask_graph__") and type(value).__module__.startswith("dask")


def is_sparse(value: object) -> bool:
    """Whether `value` is a SciPy sparse array or matrix. It does not import SciPy."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(value))


def is_on_device(value: object) -> bool:
    """Whether `value` is an array that the host cannot read in place."""
    if is_tensor(value):
        return not value.is_cpu  # type: ignore[attr-defined]
    return hasattr(value, "__cuda_array_interface__")
