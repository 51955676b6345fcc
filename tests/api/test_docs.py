"""The code in the docs, docstrings and examples runs."""

import doctest
import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize(
    "module", ["_mean", "_batch", "_groups", "_explain", "_federated.aggregate", "sklearn"]
)
def test_docstrings(module):
    failed, tried = doctest.testmod(importlib.import_module(f"filterl2.{module}"))
    assert tried > 0 == failed


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("quickstart", "Caught 200 of 200 faulty rows, and 0 of"),
        ("mislabelled_digits", "0       15     15               0"),
        ("diagnose", "wrote diagnose.png"),
        ("dask_zarr", " 0 50000]"),
    ],
)
def test_examples(name, expected, tmp_path):
    command = [sys.executable, ROOT / "examples" / f"{name}.py"]
    assert expected in subprocess.check_output(command, cwd=tmp_path, text=True)


@pytest.mark.heavy
def test_federated_training_withstands_each_attack():
    example = runpy.run_path(str(ROOT / "examples" / "federated_digits.py"))
    rules, setting = example["RULES"], example["Setting"]()
    for attack in example["ATTACKS"]:
        ours, median = (
            example["measure_accuracy"](rules[name], attack, setting)
            for name in ("filterl2", "median")
        )
        assert ours > max(median, 80)
