"""Chooses the compiled module for this CPU. Use it as ``_dispatch.core``, so tests can swap it."""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING


def load_core(instruction_set: str) -> ModuleType:
    return import_module(f"{__package__}._core_{instruction_set}")


def get_available_instruction_sets() -> list[str]:
    """The instruction sets that were built and that this CPU can run, best last."""
    runnable = load_core("baseline").get_runnable_instruction_sets()
    return [name for name in runnable if find_spec(f"{__package__}._core_{name}")]


def _select_core() -> ModuleType:
    names = get_available_instruction_sets()
    requested = os.environ.get("FILTERL2_ISA") or names[-1]
    if requested not in names:
        raise ImportError(f"FILTERL2_ISA is {requested!r}, but this machine can run only {names}")
    return load_core(requested)


if TYPE_CHECKING:
    from . import _core

    core = _core
else:

    def __getattr__(name: str) -> ModuleType:
        """Load the extension on first use, so that `filterl2.reference` runs without it."""
        if name != "core":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault("core", _select_core())
