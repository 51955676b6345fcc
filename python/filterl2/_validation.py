"""Validates every argument but the data."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from ._config import get_default_thread_count
from ._inputs.tensors import is_tensor
from ._types import Floats, Metric, Options, OutputLevel

#: Below this cost the core stays serial, so the default thread count is not looked up.
_MIN_PARALLEL_COST = 1 << 16
#: A row, or a value in a batch of small problems, costs about as much as reading this many values.
_ROW_COST = 16


def validate_float(name: str, value: Any, low: float, high: float, meaning: str) -> float:
    """`value` as a float in [low, high)."""
    if type(value) is not float:
        if getattr(value, "shape", None) == ():
            value = value.item()
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, {meaning}; got {value!r}")
    if not low <= float(value) < high:
        raise ValueError(f"{name} must be in [{low:g}, {high:g}), {meaning}; got {value!r}")
    return float(value)


def validate_eps(eps: Any) -> float:
    return validate_float("eps", eps, 0, 0.5, "a bound on the outliers' fraction of the weight")


def validate_sigma(sigma: Any) -> float:
    return validate_float("sigma", sigma, 0, math.inf, "a bound on the inliers' standard deviation")


def make_options(
    eps: Any,
    sigma: Any,
    nan_policy: Any,
    seed: Any,
    output_level: int = OutputLevel.MEAN,
    metric: Any = "euclidean",
) -> Options:
    """Defaults are left out, since each field costs time in a small call."""
    if not isinstance(nan_policy, str) or nan_policy not in ("omit", "raise"):
        raise ValueError(f"nan_policy must be 'omit' or 'raise'; got {nan_policy!r}")
    if not isinstance(metric, str) or metric not in ("euclidean", "mahalanobis"):
        raise ValueError(f"metric must be 'euclidean' or 'mahalanobis'; got {metric!r}")
    options: Options = {}
    if metric == "mahalanobis":
        if sigma is not None:
            raise ValueError(
                "sigma does not apply to metric='mahalanobis', which measures rows against their "
                f"own covariance; omit sigma={sigma!r}, or use metric='euclidean'"
            )
        options["metric"] = Metric.MAHALANOBIS
    if eps is not None:
        options["eps"] = validate_eps(eps)
    if sigma is not None:
        options["sigma"] = validate_sigma(sigma)
    if nan_policy == "raise":
        options["forbid_nonfinite"] = True
    if seed := _validate_integer("seed", seed, 0) % 2**64:
        options["seed"] = seed
    if output_level:
        options["output_level"] = output_level
    return options


def make_algorithm1_options(
    eps: Any, sigma: Any, threshold: Any, nan_policy: Any, seed: Any
) -> Options:
    options = make_options(None, None, nan_policy, seed, OutputLevel.SCORES)
    options["eps"], options["sigma"] = validate_eps(eps), validate_sigma(sigma)
    meaning = "the multiple of sigma**2 to stop at"
    options["threshold"] = validate_float("threshold", threshold, 1, math.inf, meaning)
    return options


def resolve_thread_count(n_threads: Any, value_count: int, row_count: int = 0) -> int:
    if n_threads is not None:
        return min(_validate_integer("n_threads", n_threads, 1), 1024)
    is_small = value_count + _ROW_COST * row_count < _MIN_PARALLEL_COST
    return 1 if is_small else get_default_thread_count()


def _validate_integer(name: str, value: Any, minimum: int) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}; got {value!r}")
    return int(value)


def validate_sample_weight(sample_weight: Any, row_count: int) -> Floats:
    """One finite, non-negative float for each row."""
    if is_tensor(sample_weight):
        sample_weight = sample_weight.detach().double().cpu()
    elif hasattr(sample_weight, "__cuda_array_interface__"):
        sample_weight = sample_weight.get()
    if np.ma.is_masked(sample_weight):
        raise ValueError("sample_weight has masked entries; give those rows weight 0")
    given = np.asarray(sample_weight)
    if given.dtype.kind not in "biuf":
        raise TypeError(f"sample_weight must hold real numbers, none missing; got {given.dtype}")
    check_weight_shape(given.shape, row_count)
    weights = given.astype(np.float64, copy=False)
    if row_count and not (weights.min() >= 0 and weights.max() < math.inf):
        row = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[0]
        raise ValueError(
            f"sample_weight must be finite and not negative; entry {row} is {weights[row]}"
        )
    return weights


def check_weight_shape(shape: tuple[int, ...], row_count: int) -> None:
    if shape != (row_count,):
        raise ValueError(
            f"sample_weight must have one entry for each row, so shape ({row_count},); got {shape}"
        )


def check_max_weight(max_weight: float) -> None:
    if max_weight == 0:
        raise ValueError("sample_weight is all zero; give at least one row a positive weight")


def normalize_sample_weight(sample_weight: Any, row_count: int) -> Floats | None:
    """Validated weights, scaled into [0, 1]."""
    if sample_weight is None:
        return None
    weights = validate_sample_weight(sample_weight, row_count)
    check_max_weight(max_weight := float(weights.max()))
    return weights / max_weight
