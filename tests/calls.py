"""Runs the public calls on a chosen backend and solver strategy."""

import re

import numpy as np

from filterl2 import _validation
from filterl2._driver import run_method
from filterl2._inputs import select
from filterl2._result import to_result
from filterl2._types import OutputLevel, SolverStrategy

DENSE_BACKENDS = ["covariance", "matrix_free", "gram"]
BACKENDS = [f"{kind}{name}" for kind in ("", "dask_", "device_") for name in DENSE_BACKENDS]


class BackendCalls:
    """The public calls on one backend and solver strategy, with NumPy in and out."""

    def __init__(self, name):
        self.name = name
        self._strategy = getattr(SolverStrategy, re.sub("dask_|device_", "", name).upper())

    def make_input(self, X):
        X = np.asanyarray(X)
        if self.name.startswith("dask"):
            import dask.array as da

            X = da.from_array(X, chunks=tuple(max(1, -(-size // 3)) for size in X.shape))
        elif self.name.startswith("device"):
            import torch

            from filterl2._inputs.device import DeviceInput

            return DeviceInput.from_rows(torch.from_numpy(X.astype(X.dtype.newbyteorder("="))))
        return select.select_input(X)

    def robust_mean(self, X, **arguments):
        return self._run_default(X, OutputLevel.MEAN, **arguments)["mean"]

    def robust_filter(self, X, **arguments):
        return to_result(self._run_default(X, OutputLevel.SCORES, **arguments))

    def filter_l2(self, X, sigma, threshold=20, eps=9 / 19, nan_policy="omit", seed=0, **rest):
        options = _validation.make_algorithm1_options(eps, sigma, threshold, nan_policy, seed)
        return to_result(self._run(X, options, **rest))

    def _run_default(
        self, X, level, eps=None, sigma=None, nan_policy="omit", seed=0, metric="euclidean", **rest
    ):
        options = _validation.make_options(eps, sigma, nan_policy, seed, level, metric)
        return self._run(X, options, **rest)

    def _run(self, X, options, **rest):
        result = run_method(self.make_input(X), options | {"strategy": self._strategy}, **rest)
        names = result.keys() & {"mean", "row_weights", "row_scores"}
        return result | {name: np.asarray(result[name]) for name in names}
