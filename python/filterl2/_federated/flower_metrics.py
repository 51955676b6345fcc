"""Aggregates the metrics of Flower replies, which may be malformed or not finite."""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from flwr.app import MetricRecord, RecordDict
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from .._types import Floats
from .votes import find_most_common


def get_metrics(record: RecordDict) -> dict[str, Any]:
    return dict(next(iter(record.metric_records.values()), {}))


def aggregate_metrics(
    records: list[RecordDict],
    counts: Floats,
    weighting_key: str,
    callback: Callable[[list[RecordDict], str], MetricRecord],
) -> MetricRecord:
    """A user's `callback` gets the original records. The default is applied metric by metric."""
    if callback is not aggregate_metricrecords:
        consistent = _select_consistent_records(records, weighting_key)
        return callback(consistent, weighting_key) if consistent else MetricRecord()
    metrics, result = list(map(get_metrics, records)), MetricRecord()
    key_counts = Counter(key for one in metrics for key in one if key != weighting_key)
    for key, key_count in key_counts.items():
        shapes = {
            i: np.shape(one[key]) for i, one in enumerate(metrics) if _is_finite(one.get(key))
        }
        if shapes and 2 * key_count >= sum(map(bool, metrics)):
            indices = _select_most_common(shapes)
            values = np.array([metrics[index][key] for index in indices], float)
            result[key] = (counts[indices] / counts[indices].sum() @ values).tolist()
    return result


def _select_consistent_records(records: list[RecordDict], weighting_key: str) -> list[RecordDict]:
    """Those with one metric record of the most common form, as FedAvg promises its callbacks."""
    forms = {}
    for index, record in enumerate(records):
        metrics = get_metrics(record)
        count = metrics.get(weighting_key, 0)
        has_valid_count = not isinstance(count, list) and 0 <= count <= sys.float_info.max
        if (
            len(record.metric_records) == 1
            and has_valid_count
            and all(map(_fits_float, metrics.values()))
        ):
            kinds = frozenset((key, isinstance(value, list)) for key, value in metrics.items())
            forms[index] = *record.metric_records, kinds
    return [records[index] for index in _select_most_common(forms)] if forms else []


def _select_most_common(forms: dict[int, Any]) -> list[int]:
    most_common, _ = find_most_common(forms.values(), [1] * len(forms))
    return [index for index, form in forms.items() if form == most_common]


def _fits_float(metric: float | list[float]) -> bool:
    """Whether a float can hold it, if only as NaN or inf."""
    values = metric if isinstance(metric, list) else [metric]
    return all(isinstance(value, float) or _is_finite(value) for value in values)


def _is_finite(metric: float | list[float] | None) -> bool:
    """Python's integers can be too large for a float without being infinite."""
    values = metric if isinstance(metric, list) else [metric]
    return all(value is not None and abs(value) <= sys.float_info.max for value in values)
