import pickle
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest
from data import compute_top_sigma, draw_unit_vector, make_contaminated, make_inliers
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import filterl2
from filterl2.sklearn import FilterL2

NO_QUOTA = "it wants some of three clean blobs flagged, and FilterL2 has no quota of outliers"
EXPECTED_FAILURES = {
    "check_outliers_train": NO_QUOTA,
    "check_outliers_fit_predict": NO_QUOTA,
}


@parametrize_with_checks(
    [FilterL2(), FilterL2(metric="mahalanobis")], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("n", "d"), [(100, 2), (2000, 30), (50_000, 5), (200, 3000)])
def test_clean_rows_are_not_flagged(n, d):
    X = make_contaminated(n + 2000, d, fraction=0).X
    estimator = FilterL2().fit(X[:n])
    assert (~estimator.support_).mean() < 0.005
    assert (estimator.predict(X[n:]) == -1).mean() < 0.005


@pytest.mark.parametrize(("d", "distance", "spread"), [(5, 30, 1), (100, 8, 0.3), (2000, 10, 1)])
def test_new_rows_are_judged_as_the_training_rows_were(d, distance, spread):
    X, bad = make_contaminated(600, d, distances=(distance,), spread=spread)
    estimator = FilterL2()
    labels = estimator.fit_predict(X[:300])
    assert (estimator.support_ == ~bad[:300]).all()
    assert ((labels == 1) == estimator.support_).all()
    assert ((estimator.predict(X[300:]) == -1) == bad[300:]).all()
    scores = estimator.score_samples(X)
    assert scores[bad].max() < scores[~bad].min()
    np.testing.assert_allclose(estimator.decision_function(X), scores - estimator.offset_)


@pytest.mark.parametrize("eps", [None, 0.2])
@pytest.mark.parametrize("shape", [(200, 6), (9000, 4), (60, 400), (40, 3000)])
@pytest.mark.parametrize("kind", ["gaussian", "skewed", "counts"])
def test_the_estimator_decides_as_robust_filter_does(kind, shape, eps):
    rng = np.random.default_rng(0)
    X = make_inliers(kind, rng, *shape)
    X[: len(X) // 6] += 5 * compute_top_sigma(X) * draw_unit_vector(rng, shape[1])
    X[-1, 0] = 1e5
    estimator, result = FilterL2(eps=eps).fit(X), filterl2.robust_filter(X, eps=eps)
    np.testing.assert_array_equal(estimator.weights_, result.weights)
    np.testing.assert_array_equal(estimator.location_, result.mean)
    assert result.outliers.any()
    np.testing.assert_array_equal(estimator.predict(X) == -1, result.outliers)


@pytest.mark.parametrize("shape", [(1000, 20), (300, 400), (100, 1100)])
def test_a_heavy_training_row_does_not_hide_new_outliers(shape):
    X, is_outlier = make_contaminated(2 * shape[0], shape[1], distances=(9,))
    weights = np.r_[np.ones(shape[0] - 1), 20]
    weights[-1] = 1 if is_outlier[shape[0] - 1] else 20
    estimator = FilterL2().fit(X[: shape[0]], sample_weight=weights)
    assert ((estimator.predict(X) == -1) == is_outlier).mean() > 0.99


def test_attributes_are_the_filters():
    X = make_contaminated(300, 4).X
    X[0, 0] = np.inf
    weights = np.random.default_rng(0).random(300)
    estimator = FilterL2().fit(X, sample_weight=weights)
    result = filterl2.robust_filter(X, sample_weight=weights)
    assert (estimator.location_ == result.mean).all()
    assert (estimator.weights_ == result.weights).all()
    expected = np.cov(X[1:].T, aweights=(weights * result.weights)[1:], bias=True)
    np.testing.assert_allclose(estimator.covariance_, expected)
    assert estimator.predict(X[:1]) == -1


def test_pipeline_clone_and_pickle():
    data = make_contaminated(5000, 6)
    frame = pd.DataFrame(data.X, columns=list("abcdef"))
    pipeline = clone(make_pipeline(StandardScaler(), FilterL2(eps=0.1))).fit(frame)
    stored = pickle.dumps(pipeline)
    assert len(stored) < data.X.nbytes / 2
    restored = pickle.loads(stored)
    assert ((restored.predict(frame) == -1) == data.is_outlier).all()
    assert (restored[-1].covariance_ == pipeline[-1].covariance_).all()


def people(rng, n):
    return pd.DataFrame({"age": rng.integers(18, 80, n), "income": rng.lognormal(10, 0.5, n)})


def test_a_new_row_that_is_odd_in_a_small_column():
    rng = np.random.default_rng(0)
    estimator = FilterL2().fit(people(rng, 2000))
    assert estimator.predict(pd.DataFrame({"age": [800], "income": [2e4]})) == -1
    assert (estimator.predict(people(rng, 5000)) == -1).mean() < 0.005


def test_frames_are_read_as_by_robust_mean():
    frame = people(np.random.default_rng(0), 200).astype({"age": "Int64"})
    frame.loc[3, "age"] = pd.NA
    estimator = FilterL2().fit(frame)
    np.testing.assert_array_equal(estimator.location_, filterl2.robust_mean(frame).to_numpy())
    expected = np.cov(frame["income"], aweights=estimator.weights_, ddof=0)
    np.testing.assert_allclose(estimator.covariance_[1, 1], expected)
    assert estimator.feature_names_in_.tolist() == ["age", "income"]
    with pytest.raises(ValueError, match="column 'age'"):
        FilterL2(nan_policy="raise").fit(frame)
    for value in ("text", pd.Timestamp(0)):
        with pytest.raises(TypeError, match="column 'more'"):
            FilterL2().fit(frame.assign(more=value))


@pytest.mark.parametrize("failure", [{"sample_weight": [1]}, {"sample_weight": np.zeros(4)}])
def test_a_failed_fit_leaves_the_estimator_unchanged(failure):
    X, other = make_contaminated(200, 3).X, np.ones((4, 5000), np.float32)
    fitted, unfitted = FilterL2().fit(X), FilterL2()
    expected = fitted.score_samples(X)
    for estimator in (fitted, unfitted):
        with pytest.raises(ValueError, match="sample_weight"):
            estimator.fit(other, **failure)
    np.testing.assert_array_equal(fitted.score_samples(X), expected)
    with pytest.raises(ValueError, match="expecting 3 features"):
        fitted.predict(other)
    with pytest.raises(NotFittedError):
        unfitted.predict(other)
    assert not hasattr(unfitted, "covariance_")


@pytest.mark.parametrize("scale", [1, 1e-12, 1e12])
@pytest.mark.parametrize("shape", [(300, 5), (400, 350), (20, 300), (1, 3)])
def test_fit_keeps_the_covariance_and_no_training_rows(shape, scale, dtype):
    rng = np.random.default_rng(0)
    X = ((make_contaminated(*shape).X * np.geomspace(1, 1e3, shape[1]) + 50) * scale).astype(dtype)
    weights = rng.uniform(0.5, 1, len(X))
    estimator = FilterL2().fit(X, sample_weight=weights)
    expected = np.atleast_2d(
        np.cov(X, rowvar=False, aweights=weights * estimator.weights_, bias=True)
    )
    stored, rows = pickle.dumps(estimator), X.copy()
    reference = weakref.ref(X)
    X *= 10
    del X
    assert reference() is None
    deviations = np.sqrt(expected.diagonal()) + 1e-5 * scale
    tolerance = 1e-4 if dtype == np.float32 else 1e-10
    for covariance in (estimator.covariance_, pickle.loads(stored).covariance_):
        assert np.abs((covariance - expected) / np.outer(deviations, deviations)).max() < tolerance
    assert len(rows) == 1 or not any(row.tobytes() in stored for row in rows)


def test_the_low_rank_factor_does_not_hold_centered_rows():
    X = np.random.default_rng(0).normal(size=(20, 300))
    factor = FilterL2().fit(X)._covariance.factor
    assert np.abs(np.corrcoef(factor[1:], X - X.mean(axis=0))[:19, 19:]).max() < 0.9


def test_reprs_and_pickles_do_not_build_a_wide_covariance():
    estimator = FilterL2().fit(make_contaminated(10, 3000).X)
    estimator._repr_html_()  # its first call imports modules
    tracemalloc.start()
    assert "location_" in estimator._repr_html_()
    assert "location_" in dir(pickle.loads(pickle.dumps(estimator)))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 3000**2


def test_refitting_on_an_array_forgets_the_column_names():
    X = np.random.default_rng(0).normal(size=(50, 3))
    estimator = FilterL2().fit(pd.DataFrame(X, columns=list("abc"))).fit(X[:, :2])
    assert estimator.n_features_in_ == 2
    assert not hasattr(estimator, "feature_names_in_")
