"""Instruction sets, thread counts, and what importing the package does."""

import ast
import os
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

import pytest
from data import make_contaminated

import filterl2
from filterl2 import _config, _dispatch
from filterl2._backends.protocol import Backend


def run(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )


def test_the_environment_chooses_the_instruction_set(isa):
    shown = run("import filterl2; filterl2.show_config()", FILTERL2_ISA=isa, OMP_NUM_THREADS="1")
    assert f"instruction set: {isa} " in shown.stdout
    assert "threads: 1" in shown.stdout


def test_an_unknown_instruction_set_is_refused():
    assert (
        "FILTERL2_ISA is 'mmx'"
        in run("import filterl2; filterl2.robust_mean([1])", FILTERL2_ISA="mmx").stderr
    )


#: Bits of CPUID leaf 1 ECX, leaf 7 EBX and XCR0, from Intel's manual.
AVX2_BITS = {
    "fma": (0, 12),
    "osxsave": (0, 27),
    "avx": (0, 28),
    "f16c": (0, 29),
    "avx2": (1, 5),
    "bmi2": (1, 8),
    "ymm": (2, 2),
}
AVX512_BITS = {
    "f": (1, 16),
    "dq": (1, 17),
    "cd": (1, 28),
    "bw": (1, 30),
    "vl": (1, 31),
    "zmm": (2, 6),
}


@pytest.mark.parametrize("absent", [None, *AVX2_BITS, *AVX512_BITS])
def test_an_instruction_set_needs_each_cpu_feature(absent):
    registers = [2**32 - 1] * 3
    if absent:
        index, bit = (AVX2_BITS | AVX512_BITS)[absent]
        registers[index] -= 1 << bit
    expected = "baseline" if absent in AVX2_BITS else "avx2" if absent else "avx512"
    assert _dispatch.core.select_instruction_sets(*registers)[-1] == expected


@pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded build"
)
def test_the_extension_leaves_the_gil_disabled(isa):
    code = "import filterl2, sys; filterl2.robust_mean([1]); print(sys._is_gil_enabled())"
    assert run(code, FILTERL2_ISA=isa).stdout.strip() == "False"


def test_the_version_is_read_on_first_use():
    code = "import filterl2, sys; print('importlib.metadata' in sys.modules, filterl2.__version__)"
    assert run(code).stdout.split() == ["False", version("filterl2")]


def test_importing_loads_no_integration():
    loaded = set(run("import filterl2, sys; print(*sys.modules)").stdout.split())
    assert "filterl2" in loaded
    assert not loaded & {"dask", "flwr", "matplotlib", "narwhals", "sklearn", "torch", "tqdm"}


def test_a_missing_extra_is_named():
    code = "import sys, filterl2; sys.modules['sklearn'] = None; filterl2.sklearn"
    assert "install filterl2 with the extra [sklearn]" in run(code).stderr


def test_the_stub_matches_the_module(isa):
    stub = ast.parse((Path(filterl2.__file__).parent / "_core.pyi").read_text())

    def get_declared_names(body):
        names = (
            getattr(node, "name", None) or getattr(getattr(node, "target", None), "id", "_")
            for node in body
            if not isinstance(node, ast.TypeAlias)
        )
        return {name for name in names if not name.startswith("_")}

    def get_public_names(value):
        return {name for name in dir(value) if not name.startswith("_")}

    assert get_declared_names(stub.body) == get_public_names(_dispatch.core)
    (backend,) = (node for node in stub.body if getattr(node, "name", "") == "DenseBackend")
    assert get_declared_names(backend.body) == get_public_names(_dispatch.core.DenseBackend)
    assert get_public_names(Backend) < get_public_names(_dispatch.core.DenseBackend)
    assert (Path(filterl2.__file__).parent / "py.typed").exists()


@pytest.mark.parametrize(("n", "d"), [(150_000, 9), (4000, 500), (40, 60_000)])
def test_any_thread_count_gives_the_same_bits(isa, dtype, n, d):
    X = make_contaminated(n, d, distances=(6, 50), dtype=dtype).X
    sigma = 1.1 + (d / n) ** 0.5 * 1.1
    for call in (
        filterl2.robust_filter,
        lambda X, **options: filterl2.filter_l2(X, sigma, **options),
    ):
        first, *others = (call(X, n_threads=threads) for threads in (1, 2, 7))
        for other in others:
            for name in ("mean", "weights", "scores"):
                assert (getattr(other, name) == getattr(first, name)).all()


@pytest.mark.parametrize(
    ("group", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/my job/b", {"my job/cpu.max": "300000 100000"}, 3),
        (
            "5:cpuset:/other\n4:cpu,cpuacct:/my job\n3:memory:/other",
            {
                "cpu/other/cpu.cfs_quota_us": "100000",
                "cpu/other/cpu.cfs_period_us": "100000",
                "cpu/my job/cpu.cfs_quota_us": "400000",
                "cpu/my job/cpu.cfs_period_us": "100000",
            },
            4,
        ),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        (
            "4:cpu,cpuacct:/x",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        (
            "4:cpu,cpuacct:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
            None,
        ),
    ],
)
def test_container_quotas(tmp_path, group, files, expected):
    contents = {"proc/self/cgroup": group} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert _config.read_cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("asked", "quota", "expected"), [("", None, 8), ("3,2", None, 3), ("99", 5, 5), ("x", None, 8)]
)
def test_the_default_thread_count_is_the_tightest_limit(monkeypatch, asked, quota, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setattr(_config, "read_cpu_quota", lambda: quota)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert _config.get_default_thread_count() == expected
