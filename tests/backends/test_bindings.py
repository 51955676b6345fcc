"""The extension validates every shape, dtype and index that Python gives it."""

from types import SimpleNamespace

import numpy as np
import pytest

from filterl2 import _dispatch
from filterl2._types import SolverStrategy

X = np.random.default_rng(0).normal(size=(50, 3))
PROBLEM = {"blocks": [X]}
TRANSFORM = {"origin": np.zeros(3), "scale": 1}
SCORES = {"transform": TRANSFORM, "directions": np.eye(3)[:, :2]}
THRESHOLD = {"low": -np.ones(5), "center": np.zeros(5), "high": np.ones(5)}
UNALIGNED = np.zeros(401, np.uint8)[1:].view(float)

INVALID_PROBLEMS = {
    "no blocks": ({"blocks": []}, "at least one row and column"),
    "no rows": ({"blocks": [X[:0]]}, "at least one row and column"),
    "no columns": ({"blocks": [X[:, :0]]}, "at least one row and column"),
    "blocks as a generator": ({"blocks": iter([X])}, "must be a list"),
    "a block as a tuple": ({"blocks": [((1.0, 2.0),)]}, "must be a NumPy array"),
    "1-D block": ({"blocks": [X[0]]}, "shape of a block has size 1"),
    "unequal blocks": ({"blocks": [X[:9], X]}, "size 50; expected 9"),
    "complex block": ({"blocks": [X + 0j]}, "dtype complex128"),
    "short row": ({"blocks": [[X[0], X[1, :2]]]}, "size 2; expected 3"),
    "strided row": ({"blocks": [[X[0], X[1, ::-1]]]}, "contiguous"),
    "rows of two dtypes": ({"blocks": [[X[0], np.ones(3, np.int8)]]}, "one dtype"),
    "short weights": ({"sample_weight": np.ones(49)}, "sample_weight has size 49"),
    "float32 weights": ({"sample_weight": np.ones(50, np.float32)}, "array of float64"),
    "unaligned weights": ({"sample_weight": UNALIGNED}, "aligned"),
    "NaN weights": ({"sample_weight": np.full(50, np.nan)}, r"in \[0, 1\]"),
    "misspelled field": ({"weights": None}, "unknown field"),
}


@pytest.mark.parametrize("name", INVALID_PROBLEMS)
def test_invalid_problems(name):
    fields, message = INVALID_PROBLEMS[name]
    for call in (
        lambda: _dispatch.core.fit_problem(PROBLEM | fields, {}, 1, None),
        lambda: _dispatch.core.fit_problems([PROBLEM | fields], {}, 1, None),
        lambda: _dispatch.core.DenseBackend(PROBLEM | fields),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def fit_groups(order, row_counts, **options):
    return _dispatch.core.fit_groups(PROBLEM, order, row_counts, options, 1, None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda core: core.fit_problem(PROBLEM, {"eps": np.nan}, 1, None), "eps"),
        (lambda core: core.fit_problem(PROBLEM, {"epsilon": 0}, 1, None), "unknown field"),
        (lambda core: core.fit_problem(PROBLEM, {"threshold": 20}, 1, None), "needs eps and sigma"),
        (lambda core: core.fit_problem(PROBLEM, {"output_level": 9}, 1, None), "out of range"),
        (lambda core: core.fit_problem(PROBLEM, {}, 0, None), "thread_count"),
        (lambda core: core.fit_problems([], {}, 1, None), "empty"),
        (lambda core: core.fit_problems([{"blocks": [X[:, :1]]}, PROBLEM], {}, 1, None), "size 3"),
        (lambda core: core.DenseBackend(PROBLEM).fill_missing(np.zeros(1)), "fill has size 1"),
        (lambda core: core.DenseBackend(PROBLEM).sum_present_cells(np.ones((3, 1))), "filled"),
        (lambda core: fit_groups(np.arange(49), [50]), "at most the size of order"),
        (lambda core: fit_groups(np.arange(50) + 1, [50]), "row indices"),
        (lambda core: fit_groups(np.arange(50) - 1, [50]), "row indices"),
        (lambda core: fit_groups(np.arange(50), [30, 30]), "row_counts"),
        (lambda core: fit_groups(np.arange(50), [-1, 51]), "row_counts"),
        (lambda core: core.solve_by_squaring(X[:4]), "shape"),
        (lambda core: core.solve_by_squaring(np.eye(41)), "size limit"),
        (lambda core: core.solve_by_lanczos(np.eye(3), 0, 1, 2, 0), "count"),
        (lambda core: core.sort_columns(X[:, :1].copy(), np.ones(3)), "weights has size 3"),
        (lambda core: core.multiply(X, X, False, False), "inner dimension"),
    ],
)
def test_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(_dispatch.core)


def make_rules(action=THRESHOLD, **scores):
    return [{"scores": SCORES | scores, "action": action}]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (make_rules(transform={"origin": np.zeros(2)}), "origin has size 2"),
        (make_rules(directions=np.eye(2)), "directions has shape"),
        (make_rules(column_factors=np.ones(9)), "column_factors has size 9"),
        (make_rules(mean=np.ones(9)), "mean has size 9"),
        (make_rules(centers=np.ones(1)), "centers has size 1"),
        (make_rules(leverage_factors=np.ones(2)), "centers has size 0"),
        (make_rules(THRESHOLD | {"low": np.empty(0)}), "low has size 0"),
        (make_rules(THRESHOLD | {"high": np.ones(1)}), "high has size 1"),
        (make_rules(THRESHOLD | {"factor": 2}), "factor must be"),
        (make_rules({"forms": np.eye(2), "offsets": np.ones(3)}), "offsets must"),
        (make_rules({"forms": np.eye(4), "offsets": np.ones(4)}), "forms has shape"),
    ],
)
def test_invalid_rules(rules, message):
    with pytest.raises(ValueError, match=message):
        _dispatch.core.DenseBackend(PROBLEM).compute_margins(rules)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("compute_moments", [[], {}], "origin has size 0"),
        ("compute_moments", [[], {"transform": TRANSFORM, "vectors": X}], "vectors has shape"),
        ("compute_score_histograms", [[], SCORES, {}], "centers has size 0"),
        ("compute_max_score", [[], TRANSFORM, np.ones(2), 0], "direction has size 2"),
        ("compute_max_abs", [[], np.ones(1)], "origin has size 1"),
        ("draw_subsample", [[], np.array([np.nan])], "levels"),
        ("draw_subsample", [[], np.array([0.2, 0.1])], "ascending"),
        ("describe_columns", [{"weights": np.ones(9)}], "weights has size 9"),
        ("compute_gram", [50, np.ones(50)], "origin"),
        ("compute_gram", [0, np.ones(3)], "scales has size 3"),
        ("compute_row_max_abs", [-2], "origin"),
        ("combine_rows", [0, np.ones((200, 1))], "coefficients has shape"),
        ("compute_row_outputs", [[], {"scores": SCORES}], "forms has shape"),
    ],
)
def test_invalid_backend_arguments(method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(_dispatch.core.DenseBackend(PROBLEM), method)(*arguments)


def shorten(name):
    return lambda fields: fields | {name: fields[name][:-1]}


@pytest.mark.parametrize(
    ("method", "corrupt", "message"),
    [
        ("get_info", lambda info: info | {"row_count": 0}, "at least one row"),
        ("compute_moments", lambda fields: fields | {"totals": {"kept": np.nan}}, "finite"),
        ("compute_moments", shorten("sum"), "sum has size 2"),
        ("compute_moments", shorten("product"), "product has shape"),
        ("compute_score_histograms", shorten("counts"), "counts has shape"),
        ("draw_subsample", shorten("multiplicities"), "multiplicities has size"),
        ("get_sample_weights", lambda weights: weights[:5], "sample_weights has size 5"),
        ("evaluate_rows", shorten("scores"), "scores has shape"),
        ("evaluate_rows", shorten("kept"), "kept has size"),
        ("describe_columns", shorten("steps"), "column statistic has size 2"),
        ("describe_columns", shorten("norms"), "norms has shape"),
        ("compute_gram", lambda gram: gram[:3, :3], r"shape \(3, 3\); expected \(50, 50\)"),
    ],
)
def test_invalid_results_from_a_python_backend(method, corrupt, message):
    is_sampled = method in ("compute_score_histograms", "draw_subsample")
    rows = np.random.default_rng(0).standard_cauchy((9000, 3)) if is_sampled else X
    dense = _dispatch.core.DenseBackend({"blocks": [rows]})
    methods = {name: getattr(dense, name) for name in dir(dense) if not name.startswith("_")}
    methods[method] = lambda *arguments: corrupt(getattr(dense, method)(*arguments))
    options = {"strategy": SolverStrategy.GRAM} if method == "compute_gram" else {}
    with pytest.raises(ValueError, match=message):
        _dispatch.core.fit_backend(SimpleNamespace(**methods), options)
