from itertools import combinations

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
from data import make_contaminated
from matplotlib import pyplot
from scipy import sparse

import filterl2


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def draw(X, **options):
    figure = filterl2.plot.diagnose(X, filterl2.robust_filter(X, **options), **options)
    figure.canvas.draw()
    rows = figure.axes[0]
    (kept, edges, _), (removed, _, _) = (patch.get_data() for patch in rows.patches)
    return rows, kept, removed, edges


def get_panel_texts(histogram):
    """The texts of the direction, shift and row panels. Names and values alternate."""
    panels = histogram.get_figure(root=True).axes[2:]
    return [[text.get_text() for text in panel.texts] for panel in panels]


@pytest.mark.parametrize(
    "form", [np.asarray, pd.DataFrame, torch.tensor, da.from_array, sparse.csr_array]
)
@pytest.mark.parametrize("distance", [8, 1e9])
def test_kept_and_removed_rows_are_drawn_apart(form, distance):
    _, kept, removed, _ = draw(form(make_contaminated(1000, 20, distances=(distance,)).X))
    assert (kept.sum(), removed.sum()) == (900, 100)
    assert np.flatnonzero(kept).max() < np.flatnonzero(removed).min()
    assert np.count_nonzero(kept) > 10


def test_a_sentinel_in_a_small_column_is_exposed():
    X = make_contaminated(1000, 3, fraction=0).X * [1, 1e5, 1e3]
    X[:50, 0] = 30
    _, kept, removed, _ = draw(X)
    assert np.flatnonzero(kept).max() < np.flatnonzero(removed).min()


def test_a_million_clean_rows_make_few_artists():
    rows, kept, removed, _ = draw(make_contaminated(1_000_000, 2, fraction=0).X)
    assert (kept.sum(), removed.sum()) == (1_000_000, 0)
    assert len(rows.get_children()) < 30


@pytest.mark.parametrize("X", [np.zeros((3, 2)), [1.0], [1, 2, np.nan, 3], [1, 2, 3, 4, 5, 1e300]])
def test_degenerate_data(X):
    _, kept, removed, _ = draw(X)
    assert kept.sum() + removed.sum() == np.isfinite(X).reshape(len(X), -1).all(axis=1).sum()


def test_a_result_for_other_data_is_refused():
    with pytest.raises(ValueError, match="result is for 5 rows"):
        filterl2.plot.diagnose(np.eye(4), filterl2.robust_filter(np.eye(5)))


def test_columns_and_rows_are_named():
    values = make_contaminated(1000, 3, fraction=0).X * [1e5, 1, 1e3]
    X = pd.DataFrame(values, [f"id{i}" for i in range(1000)], ["income", "rating", "rent"])
    X.loc["id7", "rating"] = 999
    direction, shifts, rows = get_panel_texts(draw(X)[0])
    assert (direction[0], shifts[0], rows[0]) == ("rating", "rating", "id7")
    assert rows[1].startswith("rating = 999 (+")


@pytest.mark.parametrize("has_inf", [False, True])
def test_widest_direction_is_named_if_no_finite_row_is_removed(has_inf):
    X = make_contaminated(1000, 3, fraction=0).X * [1, 5, 1]
    X[3, 2] = np.inf if has_inf else 0
    histogram, _, removed, _ = draw(X)
    direction, shifts, rows = get_panel_texts(histogram)
    assert not removed.any()
    assert "widest" in histogram.get_title()
    assert (direction[0], shifts[0]) == ("column 1", "column 2" if has_inf else "column 1")
    assert len(rows) == 12
    assert (rows[:2] == ["row 3", "column 2 = inf (+inf sd)"]) == has_inf


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_with_missing_cells_are_drawn(form):
    X = make_contaminated(1000, 20, distances=(50,)).X
    X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    X[:, 4] = np.nan
    _, kept, removed, _ = draw(form(X))
    assert (kept.sum(), removed.sum()) == (900, 100)
    assert np.flatnonzero(kept).max() < np.flatnonzero(removed).min()


@pytest.mark.filterwarnings("error")
def test_data_with_no_present_cell_draws_empty_panels():
    histogram, kept, removed, _ = draw(np.full((5, 2), np.nan))
    assert kept.sum() + removed.sum() == 0
    assert "5 infinite or empty" in histogram.get_title()


def test_axis_and_sample_weight():
    X = np.random.default_rng(0).normal(size=(20, 4, 30))
    X[5, 2, 7] = 999
    histogram, kept, removed, _ = draw(X, axis=(0, 2), sample_weight=np.ones((20, 30)))
    direction, _, rows = get_panel_texts(histogram)
    assert (kept.sum(), removed.sum(), direction[0], rows[0]) == (599, 1, "column 2", "row (5, 7)")


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_scales_are_drawn_in_powers_of_ten(scale):
    histogram, kept, removed, _ = draw(make_contaminated(1000, 20, distances=(8,)).X * scale)
    assert np.flatnonzero(kept).max() < np.flatnonzero(removed).min()
    assert " / 1e" in histogram.get_xlabel()


def test_labels_are_plain_text_and_do_not_overlap():
    columns = [r"$\invalid{$", "a\nb", *(f"{'W' * 200}{i}" for i in range(6))]
    index = [f"${'M' * 200}^^${i}" for i in range(500)]
    X = pd.DataFrame(make_contaminated(500, 8, fraction=0).X, index, columns)
    X.iloc[:8] -= np.eye(8) * 1.2345e123
    histogram, *_ = draw(X)
    for panel in histogram.get_figure(root=True).axes[2:]:
        assert not any(text.get_parse_math() or "\n" in text.get_text() for text in panel.texts)
        boxes = [text.get_window_extent() for text in panel.texts]
        assert all(panel.bbox.containsx(box.x0) and panel.bbox.containsx(box.x1) for box in boxes)
        assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
