"""A progress bar that counts passes over the data, since their number is not known in advance."""

from collections.abc import Iterator
from contextlib import contextmanager

from ._errors import require_extra
from ._types import Progress


@contextmanager
def show_progress(pass_size: int) -> Iterator[Progress]:
    with require_extra("progress", "progress=True"):
        from tqdm.auto import tqdm
    with tqdm(desc="filterl2", bar_format="{desc}: {n:.1f} passes [{elapsed}]") as bar:
        yield lambda value_count: bar.update(value_count / pass_size)
