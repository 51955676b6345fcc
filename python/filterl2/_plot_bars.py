"""A ranked list as a panel of bars, with text that is fitted to the panel."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from ._label_text import format_label

BAR_COUNT = 6
_FONT_SIZE = 9
_LABEL_LENGTHS = range(3, 65)
_MARGIN = 0.015


class Bar(NamedTuple):
    name: str  #: left-aligned
    value: float  #: its magnitude is the length
    text: str  #: right-aligned
    color: str


def draw_bars(axes: Axes, title: str, bars: Sequence[Bar], empty_text: str) -> None:
    """`fit_label` keeps the two texts of a bar from overlapping."""
    axes.set(title=title, xlim=(0, 1), ylim=(BAR_COUNT - 0.4, -0.6), xticks=[], yticks=[])
    if not bars:
        axes.text(0.5, 0.5, empty_text, ha="center", va="center", transform=axes.transAxes)
        return
    magnitudes = [abs(bar.value) for bar in bars]
    scale = max(filter(math.isfinite, magnitudes), default=0) or 1
    max_length = 0.8 if math.inf in magnitudes else 1  # an infinite bar is the longest
    lengths = [min(1, max_length * (magnitude / scale)) for magnitude in magnitudes]
    axes.barh(range(len(bars)), lengths, color=[bar.color for bar in bars], alpha=0.3)
    for y, bar in enumerate(bars):
        for x, text, alignment in ((_MARGIN, bar.name, "left"), (1 - _MARGIN, bar.text, "right")):
            # Users' labels are never markup, whatever rcParams say.
            axes.text(
                x, y, text, ha=alignment, va="center", size=_FONT_SIZE,
                parse_math=False, usetex=False, in_layout=False,
            )  # fmt: skip


def fit_label(label: object, max_points: float, template: str = "{}") -> str:
    """`template` with `label`, which is truncated until the text is at most `max_points` wide."""
    texts = [template.format(format_label(label, length)) for length in _LABEL_LENGTHS]
    return texts[max(0, bisect_right(texts, max_points, key=measure_width) - 1)]


def measure_width(text: str) -> float:
    """In points."""
    font = FontProperties(size=_FONT_SIZE)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
