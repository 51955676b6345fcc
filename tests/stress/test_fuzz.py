"""Random awkward inputs through every call. FILTERL2_FUZZ_CASES sets how many."""

import contextlib
import os
import time

import numpy as np
import pytest
from data import INLIER_KINDS, compute_moments, make_inliers
from theory import compute_safe_threshold

import filterl2

CASE_COUNT = int(os.environ.get("FILTERL2_FUZZ_CASES", "3000"))
PART_COUNT = 10

pytestmark = pytest.mark.filterwarnings("ignore:.*the data contradicts eps")


def draw_rows(rng):
    n = int(rng.choice([1, 2, 3, 5, 8, 13, 30, 100, 300, 9000], p=[0.05] * 3 + [0.14] * 6 + [0.01]))
    d = int(
        rng.choice([1, 2, 3, 8, 17, 33, 70, 400, 1100], p=[0.16] * 5 + [0.08, 0.06, 0.03, 0.03])
    )
    d = min(d, 70) if n > 300 else d
    X = make_inliers(rng.choice(INLIER_KINDS), rng, n, d)
    with np.errstate(all="ignore"):
        for _ in range(rng.integers(4)):
            rows = rng.random(n) < rng.choice([0.02, 0.1, 0.3, 0.5, 0.9])
            match rng.integers(9):
                case 0:
                    X[rows] += 10 ** rng.uniform(0, 6) * rng.standard_normal(d)
                case 1:
                    X[rows] *= 10 ** rng.uniform(0, rng.choice([3, 30, 300]), (rows.sum(), 1))
                case 2:
                    X[rows] = X[0]
                case 3:
                    X[rows, rng.integers(d)] = rng.choice([np.nan, np.inf, 0, 999, -1.7e308, 3e38])
                case 4:
                    X = np.round(X)
                case 5:
                    X *= 10 ** (rng.uniform(-1, 1) * rng.choice([5, 38, 320]))
                case 6:
                    X *= 10 ** (rng.uniform(-1, 1, d) * rng.choice([3, 30, 200]))
                case 7:
                    X += 10 ** rng.uniform(0, 17)
                case 8:
                    X /= rng.standard_normal((n, 1))
        X = X.astype(rng.choice(["f8", "f8", "f8", "f4", "f4", "f2", "i8", "u1", ">f8"]))
    return [X, np.asfortranarray(X), X[::-1], X.repeat(2, 1)[:, ::2]][rng.integers(4)]


def draw_options(rng, X):
    options = {"seed": int(rng.integers(100))}
    if rng.random() < 0.4:
        options["eps"] = rng.choice([0, 0.01, 0.1, 0.25, 0.45, 0.499])
    if rng.random() < 0.25:
        weights = rng.random(len(X)) ** rng.choice([1, 10, 100]) * (rng.random(len(X)) < 0.9)
        options["sample_weight"] = weights * 10 ** rng.uniform(-100, 100)
    if rng.random() < 0.05:
        options["nan_policy"] = "raise"
    return options


def check_result(X, result, options, max_sigma=np.inf):
    """Recomputes the mean and the top eigenvalue from the weights."""
    precision = 1e-4 if X.dtype.kind == "f" and X.itemsize < 8 else 1e-9
    tiny = 1e-37 if precision > 1e-9 else 1e-306
    assert ((result.weights >= 0) & (result.weights <= 1)).all()
    assert not np.isnan(result.scores).any()
    given = np.asarray(options.get("sample_weight", np.ones(len(X))))
    given = given / given.max() * ~np.isinf(X).any(axis=1) * ~np.isnan(X).all(axis=1)
    if np.isnan(X[given > 0]).any() or not given.any():
        noise = tiny + precision * result._sigma_upper_bound
        return check_present_means(X, result.mean, given * result.weights, precision, noise)
    mean, spread = compute_moments(X, given * result.weights)
    assert np.isfinite(result.mean).all()
    # A value is known only to its last digit, and so is any spread about a mean of that size.
    noise = np.abs(mean).max() * precision / 100 + tiny
    assert np.abs(result.mean - mean).max() <= 100 * precision * spread + noise
    assert result.removed == pytest.approx(1 - given @ result.weights / given.sum(), abs=1e-9)
    assert spread <= min(result._sigma_upper_bound, max_sigma) * 1.01 + noise


def check_present_means(X, means, weights, precision, noise):
    for column, actual in zip(X.T, means, strict=True):
        present_weights = weights * ~np.isnan(column)
        if not present_weights.any():
            assert np.isnan(actual)
            continue
        if present_weights.sum() < 1e-9 * weights.sum():  # it then takes its fill value
            continue
        mean, spread = compute_moments(column, present_weights)
        assert abs(actual - mean[0]) <= 100 * precision * spread + abs(mean[0]) * precision + noise


def get_expected_error(X, options, is_aggregate):
    """The message of the error that the arguments themselves call for, or None."""
    weights = options.get("sample_weight", np.ones(len(X)))
    if not weights.any():
        return "all zero"
    is_finite = np.isfinite(X).all(axis=1)
    finite_weight, nonfinite_weight = weights[is_finite].sum(), weights[~is_finite].sum()
    if is_aggregate:
        return None if finite_weight else "no valid client"
    if nonfinite_weight and options.get("nan_policy") == "raise":
        return "nan_policy='omit'"
    has_inf = np.isinf(X).any(axis=1)
    inf_weight, rest = weights[has_inf].sum(), weights[~has_inf & ~np.isnan(X).all(axis=1)].sum()
    return "half of the weight" if inf_weight and inf_weight >= rest else None


def check_sigma_error(X, sigma, eps, threshold, options):
    """The rows nearest the median are one choice of inliers, so they must violate sigma."""
    if threshold < compute_safe_threshold(eps) or np.isnan(X).any():
        return  # the guarantee does not apply, or is for the filled data
    is_finite = np.isfinite(X).all(axis=1)
    halves = X[is_finite].astype(float) / 2
    weights = options.get("sample_weight", np.ones(len(X)))[is_finite]
    weights = weights / weights.max()
    order = np.argsort(np.abs(halves - np.median(halves / 2, axis=0) * 2).max(axis=1))
    is_inlier = np.cumsum(weights[order]) - weights[order] < (1 - eps) * weights.sum() * (1 + 1e-9)
    assert 2 * compute_moments(halves[order], weights[order] * is_inlier)[1] >= 0.99 * sigma


def run_case(seed, calls):
    rng = np.random.default_rng(seed)
    X = draw_rows(rng)
    options = draw_options(rng, X)
    finite = X[np.isfinite(X).all(axis=1)][: 1 + len(X) // 2]
    sigma = min(compute_moments(finite)[1] * 10 ** rng.uniform(-1, 1), 1e308) if len(finite) else 1
    kind = rng.integers(6)
    if kind == 3 and calls is filterl2 and np.isinf(X).any():  # aggregate keeps shared infinities
        is_repeated = np.isinf(X) & (np.isinf(X).sum(axis=0) > 1)
        is_dominant = np.isinf(X) & ("sample_weight" in options)
        X = np.where(is_repeated | is_dominant, np.nan, X).astype(X.dtype)
    message = get_expected_error(X, options, kind == 3 and calls is filterl2)
    try:
        with pytest.raises(ValueError, match=message) if message else contextlib.nullcontext():
            run_call(kind, calls, X, sigma, options)
    except filterl2.FilterError:
        assert kind < 2
        eps = options.get("eps", 0.45 if kind else 9 / 19)
        check_sigma_error(X, sigma, eps, np.inf if kind else 20.001, options)


def run_call(kind, calls, X, sigma, options):
    match kind:
        case 0:
            check_result(X, calls.filter_l2(X, sigma, **options), options, sigma * 20**0.5)
        case 1:
            eps = options.get("eps", 0.45)
            limit = sigma * float(2 * (1 - eps) / (1 - 2 * eps)) ** 0.5
            check_result(X, calls.robust_filter(X, sigma=sigma, **options), options, limit)
        case 2 if calls is filterl2:
            single = filterl2.robust_mean(X, **options)
            grouped = filterl2.robust_group_means(X, [0] * len(X), **options)[1]
            np.testing.assert_array_equal(grouped[0], single)
            options["sample_weight"] = [options.get("sample_weight")]
            np.testing.assert_array_equal(filterl2.robust_mean_batch([X], **options)[0], single)
        case 3 if calls is filterl2:
            options.pop("nan_policy", None)
            update = filterl2.aggregate([[row[:1], row[1:]] for row in X], **options)
            assert all(
                np.isfinite(layer).all() and layer.dtype.name == X.dtype.name for layer in update
            )
        case _:
            result = calls.robust_filter(X, **options)
            check_result(X, result, options)
            assert result.removed <= min(2 * options.get("eps", 0.45), 0.5) + 1e-9


def run_cases(seeds, calls, seconds):
    for seed in seeds:
        start = time.process_time()
        try:
            run_case(seed, calls)
        except BaseException as error:
            error.add_note(f"in case {seed}")
            raise
        assert time.process_time() - start < seconds, f"case {seed} was slow"


@pytest.mark.parametrize("part", range(PART_COUNT))
def test_in_memory(part):
    run_cases(range(part, CASE_COUNT, PART_COUNT), filterl2, 60)


@pytest.mark.parametrize("part", range(2))
def test_the_mahalanobis_metric(part):
    for seed in range(part, CASE_COUNT // 5, 2):
        rng = np.random.default_rng(seed)
        X = draw_rows(rng)[:, :70]
        options = draw_options(rng, X)
        if get_expected_error(X, options, False) is None:
            result = filterl2.robust_filter(X, metric="mahalanobis", **options)
            check_result(X, result, options)
            assert result.removed <= min(2 * options.get("eps", 0.45), 0.5) + 1e-9, seed


def test_every_backend(backend):
    few_rows = (
        s for s in range(CASE_COUNT // 50) if len(draw_rows(np.random.default_rng(s))) <= 300
    )
    run_cases(few_rows, backend, 60)
