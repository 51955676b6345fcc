"""The robust means of a model's floating layers, from two passes over them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _dispatch
from .._types import Array, Floats, Options
from . import buffers
from .client_weights import (
    MAX_EMBEDDED_CLIENT_COUNT,
    compute_shortening_factors,
    filter_clients,
)
from .layers import Layer, stack_columns, to_input, to_readable
from .sample_counts import clip_counts


@dataclass(frozen=True)
class Sites:
    """What the caller knows of the clients."""

    sizes: Floats
    #: If false, sizes are clipped, and count in the mean but not in the filter.
    is_trusted: bool
    #: The model that the clients started from, or empty. Updates must have its structure.
    model: dict[Hashable, Any]

    def get_votes(self) -> Floats:
        return self.sizes if self.is_trusted else np.ones(len(self.sizes))


@dataclass(frozen=True)
class LayerMeans:
    means: dict[Hashable, Any]  #: flat
    kept: Floats
    shares: Floats
    is_finite: Array


class NonFiniteClientsError(Exception):
    """Clients with NaN or inf are too many for the core."""


def average_layers(
    layers: dict[Hashable, Layer], options: Options, sites: Sites, n_threads: int | None
) -> LayerMeans:
    """Filters all layers together, and then each buffer alone in its own units."""
    votes, client_count = sites.get_votes(), len(sites.sizes)
    is_shortening = bool(sites.model) and bool(np.ptp(sites.sizes))
    layers = {  # the model is an extra row
        key: to_readable([*layer, sites.model[key]] if is_shortening else layer)
        for key, layer in layers.items()
    }
    parts = _embed_layers(layers, options, n_threads)
    widths = {key: math.prod(layer[0].shape) for key, layer in layers.items()}
    scales = buffers.compute_buffer_scales(layers, parts, widths)
    points = np.hstack([parts[key] * scales[key] if key in scales else parts[key] for key in parts])
    is_finite = np.isfinite(points[:client_count]).all(axis=1)
    if 2 * min(is_finite.mean(), np.average(is_finite, weights=votes)) <= 1:
        raise NonFiniteClientsError

    factors = np.ones(client_count)
    if is_shortening and np.isfinite(points[-1]).all():
        factors = compute_shortening_factors(updates := points[:-1] - points[-1], sites.sizes)
        points = updates / factors[:, None]
    kept = filter_clients(points[:client_count], options, votes, n_threads)
    sizes = sites.sizes if sites.is_trusted else clip_counts(sites.sizes, options)

    means = {}
    for key, layer in layers.items():
        weights = kept * sizes
        if key in scales:
            # The filter path would trim honest running statistics, which do not steer training.
            has_path = not buffers.is_minor_vector(layer, sum(widths.values()))
            part = np.where(is_finite[:, None], parts[key][:client_count], np.nan)
            part_kept = filter_clients(part, options, votes, n_threads, has_path)
            weights = sizes * (np.minimum(kept, part_kept) if kept @ part_kept else part_kept)
        coefficients = (weights := weights / weights.sum()) / (1 if key in scales else factors)
        if is_shortening:
            coefficients = np.r_[coefficients, max((weights - coefficients).sum(), 0)]
        mean = to_input(layer).compute_mean(coefficients / coefficients.max(), n_threads)
        means[key] = buffers.keep_positive(mean, layer[:client_count], weights, votes)
    return LayerMeans(means, kept, kept * sizes / (kept @ sizes), is_finite)


def _embed_layers(
    layers: dict[Hashable, Layer], options: Options, n_threads: int | None
) -> dict[Hashable, Array]:
    """For each layer, points in few dimensions with its rows' distances, all in one unit."""

    def embed_layer(layer: Layer) -> tuple[Array, float]:
        if len(layer) > MAX_EMBEDDED_CLIENT_COUNT + 1:
            return stack_columns(layer), 1
        if math.prod(layer[0].shape) <= len(layer):
            return stack_columns(layer).astype(np.float64), 1
        embedding = to_input(layer).embed_rows(options.get("seed", 0), n_threads)
        return embedding["points"], embedding["unit"]

    try:
        embeddings = {key: embed_layer(layer) for key, layer in layers.items()}
    except _dispatch.core.CoreError:
        raise NonFiniteClientsError from None
    min_unit = min(unit for _, unit in embeddings.values())
    return {key: points * (min_unit / unit) for key, (points, unit) in embeddings.items()}
