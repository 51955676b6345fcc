"""Filter an array on disk with a cluster of worker processes. Needs zarr."""

import tempfile

import dask.array as da
import numpy as np
from distributed import Client

import filterl2

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        Client(n_workers=2, host="127.0.0.1", dashboard_address=None),
    ):
        # The last of ten chunks is corrupt, as if one day's export had gone wrong.
        written = da.random.default_rng(0).normal(size=(500_000, 32), chunks=(50_000, -1))
        written[450_000:] += 2
        written.to_zarr(directory)

        X = da.from_zarr(directory)
        result = filterl2.robust_filter(X)
        print("plain mean is off by ", np.linalg.norm(X.mean(axis=0).compute()).round(3))
        print("robust mean is off by", np.linalg.norm(result.mean).round(3))
        print("outliers by chunk:", result.outliers.reshape(10, -1).sum(axis=1).compute())
