"""The mean of high-dimensional data when some rows are wrong or hostile."""

from importlib import import_module
from typing import Any

from . import reference
from ._batch import robust_mean_batch
from ._config import get_version as _get_version
from ._config import show_config
from ._errors import FilterError
from ._explain import OutlierExplanation, explain_outliers
from ._federated.aggregate import AggregateReport, aggregate
from ._groups import robust_group_filter, robust_group_means
from ._mean import filter_l2, robust_filter, robust_mean
from ._result import FilterResult, GroupFilterResult, Round

__version__: str

__all__ = [
    "AggregateReport",
    "FilterError",
    "FilterResult",
    "GroupFilterResult",
    "OutlierExplanation",
    "Round",
    "__version__",
    "aggregate",
    "explain_outliers",
    "filter_l2",
    "reference",
    "robust_filter",
    "robust_group_filter",
    "robust_group_means",
    "robust_mean",
    "robust_mean_batch",
    "show_config",
]


def __getattr__(name: str) -> Any:
    """Import an integration, or read the version, when it is first used."""
    if name == "__version__":
        return _get_version()
    if name in ("flower", "plot", "sklearn"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
