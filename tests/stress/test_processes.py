"""Threads, child processes, interrupts and tight limits."""

import multiprocessing
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import psutil
import pytest
from data import make_contaminated

import filterl2

X = make_contaminated(60_000, 12).X
EXPECTED = filterl2.robust_mean(X, n_threads=4)


def run(code):
    program = "import numpy as np, filterl2; filterl2.robust_mean([0])\n" + textwrap.dedent(code)
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_eight_python_threads():
    with ThreadPoolExecutor(8) as pool:
        means = list(pool.map(lambda _: filterl2.robust_mean(X, n_threads=3), range(32)))
    assert (np.array(means) == EXPECTED).all()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        mean = pool.apply_async(filterl2.robust_mean, (X,), {"n_threads": 4}).get(120)
        assert (mean == EXPECTED).all()
        with pytest.raises(filterl2.FilterError):
            pool.apply_async(filterl2.filter_l2, ([-10, 10], 1)).get(120)


def test_joblib_workers():
    means = joblib.Parallel(2)(joblib.delayed(filterl2.robust_mean)(X) for _ in range(4))
    assert (np.array(means) == EXPECTED).all()


#: Each call would take many seconds. A row repeated by strides needs no memory.
LONG_CALLS = {
    "covariance": "filterl2.robust_mean(repeated(30_000_000, 300))",
    "matrix-free": "filterl2.robust_mean(repeated(30_000_000, 2000))",
    "gram": "filterl2.robust_mean(repeated(1000, 30_000_000))",
    "batch": "filterl2.robust_mean_batch([rng.random((3000, 300))] * 30_000)",
    "many rounds": "filterl2.filter_l2(rng.random((9000, 9)) ** -40, 0, eps=0.499)",
    "dask": "filterl2.robust_mean(da.random.random((10**8, 100), chunks=(10**5, -1)))",
    "device": "filterl2.robust_mean(torch.rand(1, 300).expand(3_000_000, 300))",
}
PREPARATIONS = {
    "dask": "import dask.array as da",
    "device": "import torch; filterl2._inputs.select.is_on_device = torch.is_tensor",
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call(name):
    delay = run(f"""
        import os, signal, threading, time
        {PREPARATIONS.get(name, "")}
        rng = np.random.default_rng(0)
        def repeated(n, d):
            values = rng.random(n + d, np.float32)
            return np.lib.stride_tricks.as_strided(values, (n, d), (4, 4))
        def interrupt():
            global sent
            sent = time.monotonic()
            os.kill(os.getpid(), signal.SIGINT)
        threading.Timer(1, interrupt).start()
        try:
            {LONG_CALLS[name]}
        except KeyboardInterrupt:
            print(time.monotonic() - sent)
        """)
    # Far under the call's own length, with room for a busy machine.
    assert float(delay) < 5


def test_progress_is_shown_and_may_raise(backend, capsys, monkeypatch):
    from tqdm.auto import tqdm

    rows = X[:300] if backend.name.endswith("gram") else X
    rows = np.tile(rows, 100) if backend.name.endswith("gram") else rows
    expected = backend.robust_mean(rows)
    assert (backend.robust_mean(rows, progress=True) == expected).all()
    assert float(capsys.readouterr().err.split("filterl2: ")[-1].split()[0]) >= 1
    monkeypatch.setattr(tqdm, "update", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        backend.robust_mean(rows, progress=True, n_threads=3)


@pytest.mark.heavy
def test_a_million_small_calls_leave_memory_flat():
    small = X[:10, :2].copy()

    def resident_after(calls):
        for _ in range(calls):
            filterl2.robust_mean(small)
        for _ in range(calls // 50):
            filterl2.robust_filter(small)
        return psutil.Process().memory_info().rss

    before = resident_after(10_000)
    assert resident_after(1_000_000) - before < 2**21


@pytest.mark.heavy
def test_more_than_two_billion_values():
    values = np.random.default_rng(0).integers(0, 9, 2**26 + 32, np.uint8)
    values[-1] = 255  # only the last row holds it
    rows = np.lib.stride_tricks.sliding_window_view(values, 33)
    assert rows.size > 2**31
    mean = filterl2.robust_mean(rows)
    assert mean[0] == pytest.approx(values[: 2**26 - 1].mean(), rel=1e-12)


CAP = """
    import resource, psutil
    def cap(extra, kind=resource.RLIMIT_AS):
        used = psutil.Process().memory_info()
        now = used.vms if kind == resource.RLIMIT_AS else used.data
        resource.setrlimit(kind, (now + extra, resource.RLIM_INFINITY))
"""


@pytest.mark.heavy
def test_a_job_that_cannot_fit_raises_memory_error():
    assert "refused" in run(
        CAP
        + """
    X = np.broadcast_to(np.float32(1), (5000, 10**8))
    cap(2**30)
    try:
        filterl2.robust_mean(X)
    except MemoryError:
        print("refused")
    """
    )


@pytest.mark.heavy
def test_threads_that_cannot_start_are_done_without():
    assert "True" in run(
        CAP
        + """
    X = np.random.default_rng(0).random((300_000, 8))
    expected = filterl2.robust_mean(X, n_threads=1)
    cap(6 * 2**20)
    print((filterl2.robust_mean(X, n_threads=8) == expected).all())
    """
    )


@pytest.mark.heavy
def test_any_address_space_limit_gives_the_mean_or_memory_error():
    exit_codes = run(
        CAP
        + """
    import os
    X = np.random.default_rng(0).random((12_000, 200))
    for extra_bytes in range(2**22, 80 * 2**20, 2**17):
        if (process_id := os.fork()) == 0:
            cap(extra_bytes)
            try:
                mean = filterl2.robust_mean(X, n_threads=8)
            except MemoryError:
                os._exit(10)
            os._exit(0 if abs(mean - 0.5).max() < 0.02 else 1)
        print(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]))
    """
    )
    assert set(exit_codes.split()) == {"0", "10"}


@pytest.mark.heavy
def test_a_mapped_file_larger_than_the_memory_allowed(tmp_path):
    path = tmp_path / "rows.npy"
    np.save(path, np.tile(X.astype(np.float32), (80, 1)))
    assert path.stat().st_size > 3 * 2**26
    mean = run(
        CAP
        + f"""
    cap(2**26, resource.RLIMIT_DATA)
    print(*filterl2.robust_mean(np.load({str(path)!r}, mmap_mode="r"), n_threads=2))
    """
    )
    np.testing.assert_allclose(np.array(mean.split(), float), EXPECTED, atol=1e-4)
