"""A Flower strategy that filters clients' updates."""

import io
from collections.abc import Hashable, Iterable
from functools import lru_cache
from logging import INFO, WARNING
from typing import Any

import numpy as np

from ._errors import require_extra
from ._federated.aggregate import aggregate_updates, make_client_options
from ._federated.client_validation import NoValidClientError
from ._federated.layer_means import Sites
from ._federated.sample_counts import sanitize_counts
from ._types import Array, Floats

with require_extra("flower", "filterl2.flower"):
    from flwr.app import Array as FlowerArray
    from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
    from flwr.common import log
    from flwr.serverapp import Grid
    from flwr.serverapp.strategy import FedAvg

    from ._federated.flower_metrics import aggregate_metrics, get_metrics

__all__ = ["FedFilterL2"]

_MAX_HEADER_LENGTH = 4096


class FedFilterL2(FedAvg):
    """FedAvg over the clients that `filterl2.aggregate` keeps.

    Clients have equal weight in the filter. The kept clients are then averaged by their reported
    example counts, clipped so that an inflated count gains little. A round's metrics include
    ``"node-ids"``, ``"node-weights"``, ``"node-shares"``, ``"num-dropped"`` and
    ``"dropped-node-ids"``, and the log says why each node was dropped.

    Parameters
    ----------
    eps : float, optional
        An upper bound on the fraction of clients that are hostile. By default, 30% may be.
    n_threads, seed
        As for `filterl2.robust_mean`.
    **kwargs
        As for ``FedAvg``.
    """

    def __init__(
        self,
        *,
        eps: float | None = None,
        n_threads: int | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._options = make_client_options(eps, seed)
        self._n_threads = n_threads
        self._model: dict[Hashable, Array] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Record the model, whose keys and shapes every reply must have."""
        layers = {key: _view_array(array) for key, array in arrays.items()}
        self._model = {
            key: layer.astype(layer.dtype.newbyteorder("="), copy=False)
            for key, layer in layers.items()
        }
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Average the valid replies. If there are none, the model stays as it is."""
        valid_replies, _ = self._check_and_log_replies(replies, is_train=True, validate=False)
        if not valid_replies:
            return None, None
        records = [reply.content for reply in valid_replies]
        nodes = [reply.metadata.src_node_id for reply in valid_replies]
        counts = self._read_counts(records)
        sites = Sites(counts, False, self._model)
        arrays, metrics = None, MetricRecord()
        try:
            update, report = aggregate_updates(
                list(map(_decode_reply, records)), self._options, self._n_threads, sites
            )
        except NoValidClientError as error:
            dropped, weights, shares = error.dropped, np.zeros(len(nodes)), np.zeros(len(nodes))
        else:
            dropped, weights, shares = report.dropped, report.weights, report.shares
            arrays = ArrayRecord(
                {str(key): FlowerArray(update[key]) for key in self._model or update}
            )
            kept = [index for index in range(len(records)) if index not in dropped]
            metrics = aggregate_metrics(
                [records[index] for index in kept],
                counts[kept],
                self.weighted_by_key,
                self.train_metrics_aggr_fn,
            )
        for index, reason in dropped.items():
            log(INFO, "\t> Dropped node %d: %s", nodes[index], reason)
        return arrays, MetricRecord(
            {
                **(metrics or {}),
                "node-ids": nodes,
                "node-weights": weights.tolist(),
                "node-shares": shares.tolist(),
                "num-dropped": len(dropped),
                "dropped-node-ids": [nodes[index] for index in dropped],
            }
        )

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """As FedAvg's, but a malformed reply or a false size cannot stop the run."""
        valid_replies, _ = self._check_and_log_replies(replies, is_train=False, validate=False)
        if not valid_replies:
            return None
        records = [reply.content for reply in valid_replies]
        return aggregate_metrics(
            records, self._read_counts(records), self.weighted_by_key, self.evaluate_metrics_aggr_fn
        )

    def _read_counts(self, records: list[RecordDict]) -> Floats:
        values = [get_metrics(record).get(self.weighted_by_key) for record in records]
        if 2 * values.count(None) >= len(values):
            log(
                WARNING,
                "weighted_by_key=%r is missing from the metrics of %d of %d replies, so all "
                "clients have equal weight. The replies have the keys %r",
                self.weighted_by_key,
                values.count(None),
                len(values),
                sorted({key[:100] for record in records for key in get_metrics(record)})[:10],
            )
        return sanitize_counts(values, self._options)


def _decode_reply(content: RecordDict) -> dict[str, Array] | ValueError:
    """A reply's arrays, or why they cannot be read."""
    if len(content.array_records) != 1:
        return ValueError(f"it has {len(content.array_records)} array records, not 1")
    (record,) = content.array_records.values()
    try:
        return {key: _view_array(array) for key, array in record.items()}
    except Exception as error:  # the bytes are untrusted, and NumPy's parser fails in many ways
        return ValueError(f"an array cannot be decoded ({type(error).__name__})")


def _view_array(array: FlowerArray) -> Array:
    """As ``array.numpy()``, without the copy, and without allocating what the header declares."""
    width = 2 if array.data[6] == 1 else 4  # of the header's length, by the format's version
    start = 8 + width + int.from_bytes(array.data[8 : 8 + width], "little")
    shape, fortran, dtype = _read_header(array.data[: min(start, _MAX_HEADER_LENGTH)])
    return np.frombuffer(array.data, dtype, offset=start).reshape(
        shape, order="F" if fortran else "C"
    )


@lru_cache(maxsize=1024)  # every client sends the same few headers, and parsing one is slow
def _read_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    stream, npy = io.BytesIO(header), np.lib.format
    major, _ = npy.read_magic(stream)
    return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(stream)
