"""Fixtures that run one test on every backend and every instruction set."""

import os

import numpy as np
import pytest
from calls import BACKENDS, DENSE_BACKENDS, BackendCalls
from hypothesis import HealthCheck, settings

import filterl2
from filterl2 import _dispatch, reference
from filterl2._inputs import select, tensors

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["MPLBACKEND"] = "Agg"
os.environ["SCIPY_ARRAY_API"] = "1"  # or scikit-learn skips one of its checks

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=BACKENDS)
def backend(request):
    if not request.param.startswith("dask"):
        yield BackendCalls(request.param)
        return
    import dask

    with dask.config.set(scheduler="sync"):
        yield BackendCalls(request.param)


@pytest.fixture(params=DENSE_BACKENDS)
def dense_backend(request):
    return BackendCalls(request.param)


@pytest.fixture(params=[filterl2, reference], ids=["compiled", "reference"])
def implementation(request):
    return request.param


@pytest.fixture
def tensors_on_device(monkeypatch):
    """Makes the public calls treat CPU tensors as they treat GPU tensors."""
    monkeypatch.setattr(select, "is_on_device", tensors.is_tensor)


@pytest.fixture(params=_dispatch.get_available_instruction_sets())
def isa(request, monkeypatch):
    monkeypatch.setattr(_dispatch, "core", _dispatch.load_core(request.param))
    return request.param


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param
