"""Views between torch tensors and NumPy arrays. Only users import torch."""

import sys
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from .._types import Array

#: NumPy has no bfloat16, so the core takes it as two raw bytes.
BFLOAT16 = np.dtype("V2")


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_dense_real(tensor: Any) -> bool:
    dense = tensor.layout is sys.modules["torch"].strided and not tensor.is_nested
    is_float8 = tensor.dtype.is_floating_point and tensor.dtype.itemsize == 1
    return dense and not (tensor.dtype.is_complex or tensor.is_quantized or is_float8)


def to_numpy(tensor: Any) -> Array:
    """A view of a CPU tensor, or a copy of any other."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided:
        raise TypeError("X is a sparse tensor; pass X.to_dense()")
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.detach().view(torch.int16).numpy(force=True)).view(BFLOAT16)
    view: Array = tensor.numpy(
        force=tensor.requires_grad or not tensor.is_cpu or tensor.is_neg() or tensor.is_conj()
    )
    return view


def promote_dtypes(dtypes: Iterable[Any]) -> Any:
    """The dtype of a mean of tensors. Integers count as float64, as they do in arrays."""
    torch = sys.modules["torch"]
    floats = {dtype if dtype.is_floating_point else torch.float64 for dtype in dtypes}
    return reduce(torch.promote_types, floats)


def from_numpy(values: Any, dtype: Any = None) -> Any:
    """A tensor that shares `values`, unless it must be cast to `dtype`."""
    tensor = sys.modules["torch"].from_numpy(np.asarray(values))
    return tensor if dtype is None else tensor.to(dtype)
