"""The robust mean of model updates, for federated learning."""

import copy
import math
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast, overload

import numpy as np

from .. import _validation
from .._backends.protocol import MIN_KEPT_FRACTION
from .._inputs.labels import align_labels, is_pandas
from .._types import Floats, Options, OutputLevel
from . import buffers
from .client_validation import (
    Layers,
    NoValidClientError,
    describe_nonfinite,
    is_float,
    select_valid_clients,
)
from .layer_means import LayerMeans, NonFiniteClientsError, Sites, average_layers
from .layers import cast_like, compute_lower_median
from .votes import find_most_common


@dataclass(frozen=True, eq=False)
class AggregateReport:
    """Which clients `aggregate` used.

    Attributes
    ----------
    weights
        The fraction of each client's update that was kept, in [0, 1].
    dropped
        The reason for each client that kept less than half, by its index.
    shares
        `weights` times ``sample_weight``, scaled to sum to 1.
    """

    weights: Floats
    dropped: dict[int, str]
    shares: Floats


@overload
def aggregate(
    updates: Sequence[Any],
    eps: float | None = None,
    sample_weight: Any = None,
    *,
    return_report: Literal[False] = False,
    n_threads: int | None = None,
    seed: int = 0,
) -> Any: ...
@overload
def aggregate(
    updates: Sequence[Any],
    eps: float | None = None,
    sample_weight: Any = None,
    *,
    return_report: Literal[True],
    n_threads: int | None = None,
    seed: int = 0,
) -> tuple[Any, AggregateReport]: ...
def aggregate(
    updates: Sequence[Any],
    eps: float | None = None,
    sample_weight: Any = None,
    *,
    return_report: bool = False,
    n_threads: int | None = None,
    seed: int = 0,
) -> Any:
    """The robust mean of clients' updates, with all layers filtered together.

    A client whose keys or shapes differ from most clients', or that has NaN or an inf that most do
    not share, is dropped. Integer and boolean arrays take the kept clients' median. Neither they
    nor running statistics hide an outlier.

    Parameters
    ----------
    updates : sequence
        One state dict, or one list of arrays, for each client. Arrays are NumPy, torch or CuPy.
    eps : float, optional
        An upper bound on the hostile clients' fraction of the weight. Unless it is zero, it allows
        for at least one client. By default, 30% of the clients may be hostile.
    sample_weight : array-like, optional
        A weight for each client. It is trusted, so do not take it from the clients.
    return_report : bool, default=False
        Whether to return an `AggregateReport` too.
    n_threads, seed
        As for `robust_mean`.

    Returns
    -------
    update : dict or list
        With the structure and the most common dtypes of the clients' updates.
    report : AggregateReport
        Only if ``return_report`` is true.

    Raises
    ------
    ValueError
        If every client is dropped.

    Examples
    --------
    >>> import numpy as np, filterl2
    >>> updates = [{"w": np.full(3, value)} for value in (1.0, 2.0, 3.0, np.nan)]
    >>> update, report = filterl2.aggregate(updates, return_report=True)
    >>> update, report.dropped
    ({'w': array([2., 2., 2.])}, {3: "'w' has NaN or inf"})
    """
    if isinstance(updates, Mapping):
        raise TypeError("updates must be a list with one update for each client; got a mapping")
    if is_pandas(updates):
        index = cast("Any", updates).index
        sample_weight = align_labels(sample_weight, index, "sample_weight", target="updates")
    updates = list(updates)
    if not updates:
        raise ValueError("updates is empty; it needs at least one client")
    weights = _validation.normalize_sample_weight(sample_weight, len(updates))
    sites = Sites(np.ones(len(updates)) if weights is None else weights, True, {})
    update, report = aggregate_updates(updates, make_client_options(eps, seed), n_threads, sites)
    return (update, report) if return_report else update


def make_client_options(eps: float | None, seed: int) -> Options:
    return _validation.make_options(eps, None, "omit", seed, OutputLevel.WEIGHTS)


def aggregate_updates(
    updates: list[Any], options: Options, n_threads: int | None, sites: Sites
) -> tuple[Any, AggregateReport]:
    _validation.resolve_thread_count(n_threads, 0)
    absent, votes = ValueError("its sample_weight is zero"), sites.get_votes()
    updates = [one if vote else absent for one, vote in zip(updates, votes, strict=True)]
    clients, dropped = select_valid_clients(updates, sites.model, votes)
    infinities: dict[Hashable, buffers.Infinities] = {}
    try:
        result = _average_clients(clients, options, sites, n_threads)
    except NonFiniteClientsError:  # a round goes on while any client is valid
        if sites.model:
            infinities = _find_shared_infinities([sites.model], np.ones(1))
            sites = replace(sites, model=_clear_infinities(sites.model, infinities))
        elif len(clients) > 1:
            infinities = _find_shared_infinities(list(clients.values()), votes[list(clients)])
        for index in list(clients):
            clients[index] = _clear_infinities(clients[index], infinities)
            if reason := describe_nonfinite(clients[index], infinities):
                dropped[index] = reason
                del clients[index]
        if not clients:
            raise NoValidClientError(dropped) from None
        result = _average_clients(clients, options, sites, n_threads)

    kept, shares = np.zeros((2, len(updates)))
    kept[list(clients)], shares[list(clients)] = result.kept, result.shares
    for index, is_finite in zip(clients, result.is_finite, strict=True):
        if kept[index] < MIN_KEPT_FRACTION:
            reason = None if is_finite else describe_nonfinite(clients[index])
            dropped[index] = reason or "an outlier among the updates"
    means = result.means | {
        key: buffers.restore_infinities(result.means[key], one) for key, one in infinities.items()
    }
    trusted = {index: layers for index, layers in clients.items() if index not in dropped}
    report = AggregateReport(kept, dict(sorted(dropped.items())), shares)
    return _build_update(means, trusted, updates, votes[list(trusted)]), report


def _average_clients(
    clients: dict[int, Layers], options: Options, sites: Sites, n_threads: int | None
) -> LayerMeans:
    layers = {
        key: [client[key] for client in clients.values()]
        for key, array in next(iter(clients.values())).items()
        if is_float(array.dtype) and math.prod(array.shape)
    }
    sites = replace(sites, sizes=sites.sizes[list(clients)])
    if not layers:
        ones = np.ones(len(clients))
        return LayerMeans({}, ones, ones / len(ones), ones > 0)
    return average_layers(layers, options, sites, n_threads)


def _find_shared_infinities(
    clients: list[Layers], votes: Floats
) -> dict[Hashable, buffers.Infinities]:
    sizes = {key: math.prod(one.shape) for key, one in clients[0].items() if is_float(one.dtype)}
    shared = {
        key: buffers.find_shared_infinities([c[key] for c in clients], votes) for key in sizes
    }
    infinities = {key: one for key, one in shared.items() if one}
    is_diverged = sum(len(indices) for indices, _ in infinities.values()) == sum(sizes.values())
    return {} if is_diverged else infinities


def _clear_infinities(layers: Layers, infinities: dict[Hashable, buffers.Infinities]) -> Layers:
    return layers | {
        key: buffers.clear_infinities(layers[key], one) for key, one in infinities.items()
    }


def _build_update(
    means: Layers, trusted: dict[int, Layers], updates: list[Any], votes: Floats
) -> Any:
    """In the most common form, so that no single client sets the container or its key order."""
    forms: dict[int, Hashable] = {
        index: (
            type(updates[index]),
            tuple(layers),
            repr(getattr(updates[index], "_metadata", None)),
        )
        for index, layers in trusted.items()
    }
    most_common, _ = find_most_common(forms.values(), votes)
    first = next(index for index, form in forms.items() if form == most_common)
    layers = {
        key: cast_like(
            means[key]
            if key in means
            else compute_lower_median([one[key] for one in trusted.values()], votes),
            array,
        )
        for key, array in trusted[first].items()
    }
    like = updates[first]
    if isinstance(like, OrderedDict):
        state_dict = OrderedDict(layers)
        if hasattr(like, "_metadata"):  # torch keeps each module's version there
            vars(state_dict)["_metadata"] = copy.deepcopy(like._metadata)
        return state_dict
    if isinstance(like, list | tuple):
        return (tuple if isinstance(like, tuple) else list)(layers.values())
    return layers if isinstance(like, Mapping) else layers[0]
