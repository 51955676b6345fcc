"""The one path of every public call: runs the method on an input, and reports failures."""

from collections.abc import Callable
from typing import Any

from . import _dispatch
from ._errors import FilterError, make_nonfinite_error, warn_eps_too_low
from ._inputs.select import Input
from ._progress import show_progress
from ._types import Options, Record


def run_method(
    data: Input,
    options: Options,
    sample_weight: Any = None,
    n_threads: Any = None,
    progress: bool = False,
) -> Record:
    """The core's ``FitResult``, with its mean and per-row arrays in the form of the input."""
    try:
        if progress:
            with show_progress(data.get_size()) as report:
                result = data.fit(options, sample_weight, n_threads, report)
        else:  # entering a context is a tenth of a small call
            result = data.fit(options, sample_weight, n_threads, None)
    except _dispatch.core.CoreError as error:
        raise translate_error(error, options, data.find_nonfinite_columns) from None
    if result["distant_fraction"]:
        warn_eps_too_low(options, result["distant_fraction"])
    return result


def translate_error(
    error: Exception, options: Options, find_nonfinite_columns: Callable[[], list[Any]]
) -> ValueError:
    """The error that users see in place of the core's."""
    (fields,) = error.args
    if fields.get("is_nonfinite"):
        return make_nonfinite_error(find_nonfinite_columns(), "forbid_nonfinite" in options)
    return FilterError(fields["message"])
