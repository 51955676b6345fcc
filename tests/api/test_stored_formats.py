"""Pickles from each released format load, and give the outputs that the release gave."""

import pickle
from pathlib import Path

import numpy as np
import pytest

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def load_fixture(name):
    with np.load(FORMAT_1 / "expected.npz") as file:
        prefix = f"{name}."
        expected = {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}
    return pickle.loads((FORMAT_1 / f"{name}.pickle").read_bytes()), expected


@pytest.mark.parametrize("name", ["result", "result_algorithm1", "result_weighted"])
def test_results(name):
    result, expected = load_fixture(name)
    error_bound = expected.pop("error_bound", None)
    for field, value in expected.items():
        np.testing.assert_array_equal(getattr(result, field), value)
    if error_bound is None:  # the release raised, since it had stored a negative `removed`
        assert result.removed < 0 < result.error_bound(1.3, 0.1) < 1
    else:
        assert result.error_bound(1.3, 0.1) == error_bound


@pytest.mark.parametrize("name", ["tall", "mixed_units", "wide"])
def test_estimators(name):
    loaded, expected = load_fixture(f"estimator_{name}")
    queries = expected["queries"]
    for estimator in (loaded, pickle.loads(pickle.dumps(loaded))):
        for field in ("location_", "weights_", "support_", "offset_"):
            np.testing.assert_array_equal(getattr(estimator, field), expected[field], strict=True)
        np.testing.assert_allclose(estimator.covariance_, expected["covariance_"], atol=1e-12)
        np.testing.assert_allclose(
            estimator.score_samples(queries), expected["score_samples"], 1e-5
        )
        np.testing.assert_array_equal(estimator.predict(queries), expected["predict"])


def test_saving_a_wide_estimator_again_drops_its_training_rows():
    estimator, _ = load_fixture("estimator_wide")
    assert b"filterl2._table" in (FORMAT_1 / "estimator_wide.pickle").read_bytes()
    assert b"filterl2._table" not in pickle.dumps(estimator)
