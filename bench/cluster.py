"""robust_mean on two local Dask workers: time, traffic, and data larger than their memory."""

from common import header, ms, problem, row, seconds, shape  # isort: skip

import pickle
import tempfile
import time
from unittest import mock

import dask.array as da
import numpy as np
from distributed import Client

import filterl2
from filterl2._backends import dask as dask_backend

MEMORY_LIMIT = 500_000_000  # for each worker, in the on-disk run
CHUNK = 250_000


def cluster(**options: object) -> Client:
    return Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, **options
    )


def traffic(X: da.Array) -> tuple[int, int, int]:
    """Rounds of communication, bytes of arguments for one block, and bytes back to the driver."""
    rounds, sent, received = 0, 0, 0

    def apply(function: object, *inputs: object, real=dask_backend.map_parts):
        nonlocal sent
        sent += len(pickle.dumps(function[0] if isinstance(function, list) else function))
        return real(function, *inputs)

    def compute(parts: object, real=dask_backend.compute_parts):
        nonlocal rounds, received
        values = real(parts)
        rounds, received = rounds + 1, received + len(pickle.dumps(values))
        return values

    with mock.patch.multiple(dask_backend, map_parts=apply, compute_parts=compute):
        filterl2.robust_mean(X)
    return rounds, sent, received


def persisted() -> None:
    header(
        "Input", "Outliers", "In memory, ms", "Cluster, ms", "Rounds", "To a block", "To the driver"
    )
    for n, kind in [(10**6, "one cluster"), (10**7, "one cluster"), (10**7, "geometric")]:
        case = problem(n, 64, "float32", kind)
        # Starting a cluster sets OMP_NUM_THREADS=1 in this process, so the count is given.
        local = seconds(lambda X=case.X: filterl2.robust_mean(X, n_threads=2), 2)
        with cluster() as client:
            blocks = [client.scatter(block, hash=False) for block in np.split(case.X, 8)]
            X = da.concatenate(
                [da.from_delayed(b, (n // 8, 64), np.float32) for b in blocks]
            ).persist()
            case.check(filterl2.robust_mean(X), 0.01)
            remote = seconds(lambda X=X: filterl2.robust_mean(X), 2)
            rounds, sent, received = traffic(X)
        sizes = (f"{size / 1e3:,.0f} kB" for size in (sent, received))
        row(shape(n, 64), kind, ms(local), f"{ms(remote)} ({remote / local:.1f}x)", rounds, *sizes)


def on_disk() -> None:
    rows = round(4 * 2 * MEMORY_LIMIT / (64 * 4) / CHUNK + 0.5) * CHUNK
    with tempfile.TemporaryDirectory() as directory:
        written = (
            da.random.default_rng(0)
            .standard_normal((rows, 64), chunks=(CHUNK, -1))
            .astype(np.float32)
        )
        written[: rows // 10] += 3
        written.to_zarr(directory)
        with cluster(memory_limit=MEMORY_LIMIT):
            start = time.perf_counter()
            mean = filterl2.robust_mean(da.from_zarr(directory))
            elapsed = time.perf_counter() - start
    print(
        f"\n{written.nbytes / 1e9:.1f} GB of Zarr, workers held to {2 * MEMORY_LIMIT / 1e9:.1f}"
        f" GB in all: {elapsed:.0f} s, error {np.linalg.norm(mean):.4f}"
    )


if __name__ == "__main__":
    persisted()
    on_disk()
