"""robust_mean on a large CSR matrix, against one rough singular vector of the centered matrix."""

from common import extra_memory, header, ms, row, seconds, shape  # isort: skip

from functools import partial

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, svds

import filterl2

ROW_COUNT, COLUMN_COUNT, NONZERO_COUNT = 200_000, 50_000, 4_000_000
CASES = ("uniform", "one cluster", "word counts")


def make_matrix(case: str) -> scipy.sparse.csr_array:
    """With "one cluster", 5% of the rows have 3 added to the same ten columns."""
    rng = np.random.default_rng(0)
    rows = rng.integers(ROW_COUNT, size=NONZERO_COUNT, dtype=np.int32)
    columns = rng.integers(COLUMN_COUNT, size=NONZERO_COUNT, dtype=np.int32)
    values = rng.random(NONZERO_COUNT)
    if case == "one cluster":
        cells = np.arange(ROW_COUNT // 20 * 10)
        rows[cells], columns[cells], values[cells] = cells // 10, cells % 10, values[cells] + 3
    elif case == "word counts":  # Zipf's law
        columns = (COLUMN_COUNT ** rng.random(NONZERO_COUNT)).astype(np.int32) - 1
        values[:] = 1
    return scipy.sparse.csr_array((values, (rows, columns)), shape=(ROW_COUNT, COLUMN_COUNT))


def run_svds(X: scipy.sparse.csr_array) -> None:
    mean = X.mean(axis=0)
    operator = LinearOperator(
        X.shape,
        matvec=lambda v: X @ v.ravel() - mean @ v.ravel(),
        rmatvec=lambda u: X.T @ u.ravel() - mean * u.sum(),
        dtype=X.dtype,
    )
    svds(operator, k=1, tol=0.1, rng=0)


def main() -> None:
    print(f"{shape(ROW_COUNT, COLUMN_COUNT)}, about {NONZERO_COUNT:,} non-zeros")
    header("Data", "robust_mean, ms", "svds, ms", "Ratio", "Extra memory, MB")
    for case in CASES:
        X = make_matrix(case)
        call = partial(filterl2.robust_mean, X)
        memory = extra_memory(call)
        duration, baseline = seconds(call), seconds(partial(run_svds, X))
        row(case, ms(duration), ms(baseline), f"{duration / baseline:.1f}", f"{memory / 1e6:.0f}")


if __name__ == "__main__":
    main()
