"""Type aliases, and the records of cpp/include/filterl2/options.hpp and result.hpp."""

from collections.abc import Callable
from typing import Any, Final, TypedDict

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.float64]
#: A C++ struct as a dict with the same field names. The headers document each field.
type Record = dict[str, Any]
#: Called with the number of values that have been read since the last call.
type Progress = Callable[[int], object]


# Plain integers, since enum members cost a noticeable part of a small call.
class OutputLevel:
    MEAN: Final = 0
    WEIGHTS: Final = 1
    MODEL: Final = 2
    SCORES: Final = 3


class Metric:
    EUCLIDEAN: Final = 0
    MAHALANOBIS: Final = 1


class SolverStrategy:
    AUTO: Final = 0
    COVARIANCE: Final = 1
    MATRIX_FREE: Final = 2
    GRAM: Final = 3


class Options(TypedDict, total=False):
    eps: float
    sigma: float
    threshold: float
    metric: int
    forbid_nonfinite: bool
    attacker_fraction: float
    output_level: int
    strategy: int
    seed: int
