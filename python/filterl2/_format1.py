"""Migrates the state of a `FilterL2` that version 0.1.0 pickled."""

import sys
from typing import Any, NamedTuple

import numpy as np

from ._backends.protocol import FIRST_PROJECTION, SCALED_NORM
from ._inputs import table
from ._types import Floats, Record


# The pickles name these classes, and fill the tuples by position.
class Frame(NamedTuple):
    origin: Floats
    scale: Floats


class Fence(NamedTuple):
    frame: Frame
    max_norm: float
    center_norm: float
    directions: Floats
    low: Floats
    center: Floats
    high: Floats
    max_score: float


class Table:
    strips: list[table.ColumnBlock]
    rows: int
    shape: tuple[int, ...]


FrameTable = Table


def register_modules() -> None:
    """Make the modules that the pickles name resolve to this one."""
    for name in ("_seam", "_table", "_frames"):
        sys.modules[f"{__package__}.{name}"] = sys.modules[__name__]


def migrate_state(state: dict[str, Any]) -> tuple[table.Table, Floats] | None:
    """Updates `state`. Returns the training rows and their weights, if it holds them."""
    state.setdefault("metric", "euclidean")
    if (thresholds := state.pop("_fences", None)) is None:
        return None
    state["_whitening"] = None
    state["_fill"] = None  # it goes on rejecting rows with NaN
    state["_rules"] = [_convert_threshold(threshold) for threshold in thresholds]
    if type(state["_covariance"]) is not tuple:
        return None
    stored, weights = state.pop("_covariance")
    return table.Table(stored.strips, stored.rows, stored.shape), weights


def _convert_threshold(stored: Fence) -> Record:
    scale = float(stored.frame.scale.max())
    factors = stored.frame.scale / scale
    bounds = {"low": -np.inf, "center": 0.0, "high": np.inf}
    action = {
        name: np.r_[np.full(FIRST_PROJECTION, default), getattr(stored, name)]
        for name, default in bounds.items()
    }
    action["center"][SCALED_NORM] = stored.center_norm
    action["high"][SCALED_NORM] = stored.max_norm
    scores = {
        "transform": {"origin": stored.frame.origin, "scale": scale},
        "column_factors": factors,
    }
    if stored.directions.size:
        scores["directions"] = stored.directions * factors[:, None]
    return {"scores": scores, "action": action}
