"""Exceptions, and the messages that more than one module raises."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ._types import Options

_MAX_NAME_COUNT = 10


class FilterError(ValueError):
    """The data contradicts ``sigma`` or ``eps``."""

    __module__ = "filterl2"


class NonFiniteError(ValueError):
    """NaN and inf are forbidden, or rows with inf hold at least half of the weight."""


def make_nonfinite_error(columns: Sequence[object], is_forbidden: bool) -> NonFiniteError:
    names = ", ".join(map(repr, columns[:_MAX_NAME_COUNT]))
    if len(columns) > _MAX_NAME_COUNT:
        names += f" and {len(columns) - _MAX_NAME_COUNT} more"
    subject = f"NaN, inf or missing values in column{'s' * (len(columns) != 1)} {names}"
    if is_forbidden:
        return NonFiniteError(f"X has {subject}. Pass nan_policy='omit' to skip them")
    return NonFiniteError(
        f"rows that hold half of the weight of X or more have inf. X has {subject}. "
        "Replace inf by NaN to skip those cells, or drop the rows yourself"
    )


def warn_eps_too_low(
    options: Options, distant_fraction: float, prefix: str = "", stacklevel: int = 2
) -> None:
    warnings.warn(
        f"{prefix}the data contradicts eps={options['eps']:g}: {distant_fraction:.1%} of the "
        "weight is distant, and at most 2 * eps is removed",
        skip_file_prefixes=(os.path.dirname(__file__) + os.sep,),
        stacklevel=stacklevel,
    )


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Make a failed import name the extra that provides it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}: install filterl2 with the extra [{extra}]",
            name=error.name,
        ) from error
