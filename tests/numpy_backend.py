"""Each backend operation in plain NumPy, written from the comments of backend.hpp and rules.hpp."""

import numpy as np

from filterl2.reference import default_filter
from filterl2.reference._statistics import compute_median, weight_cells


class NumpyBackend:
    def __init__(self, X, sample_weights, fill=None):
        self.source, self.fill = X, fill
        self.present = ~np.isnan(X) | (fill is None)
        self.X = np.where(self.present, X, 0 if fill is None else fill).astype(float)
        self.has_cells = self.present.any(axis=1)
        self.is_finite = np.isfinite(self.X).all(axis=1) & self.has_cells
        self.given = np.ones(len(X)) if sample_weights is None else sample_weights
        self.w = self.given * self.is_finite

    def fill_missing(self, fill):
        return NumpyBackend(self.source, self.given, fill)

    def sum_present_cells(self, values):
        return self.present @ values

    def transform(self, transform):
        y = (self.X - transform["origin"]) * transform["scale"]
        if transform.get("whitening", np.empty(0)).size:
            y = y @ transform["whitening"]
        return np.where(self.is_finite[:, None], y, 0)

    def compute_scores(self, definition, weights):
        y = self.transform(definition["transform"])
        scores = np.zeros((len(y), 3 + definition["directions"].shape[1]))
        scales = definition.get("missing_scales", np.empty(0))
        cells = np.hypot(y, ~self.present * scales) if scales.size else y
        scores[:, 0] = np.linalg.norm(cells, axis=1)
        if definition["column_factors"].size:
            scores[:, 1] = np.linalg.norm(cells * definition["column_factors"], axis=1)
        residuals = y - definition["mean"] if definition["mean"].size else 0 * y
        scores[:, 2] = np.linalg.norm(residuals, axis=1)
        for j, direction in enumerate(definition["directions"].T):
            scores[:, 3 + j] = y @ direction - definition["centers"][j : j + 1].sum()
            if definition["leverage_factors"].size:
                leverages = definition["leverage_factors"][j] * (residuals**2).sum(axis=1)
                scores[:, 3 + j] *= np.clip(1 - weights * leverages, 0, 1)
                residuals -= np.outer(residuals @ direction, direction)
        return scores

    def compute_kept(self, rules):
        kept = self.is_finite * 1.0
        for rule in rules:
            scores, action = self.compute_scores(rule["scores"], self.w * kept), rule["action"]
            if "forms" in action:
                terms = scores[:, 3:] @ action["forms"] - action["offsets"]
                for step in np.split(terms, terms.shape[1] // len(action["forms"]), axis=1):
                    kept *= (1 - (step**2).sum(axis=1)).clip(0)
            else:
                is_outside = ((scores < action["low"]) | (scores > action["high"])).any(axis=1)
                kept[is_outside] *= action["factor"]
        return kept

    def compute_moments(self, rules, request):
        y, kept = self.transform(request["transform"]), self.compute_kept(rules)
        weights = self.w * kept
        scatter = y.T * weights @ y
        max_norms = np.zeros(2)
        if request["column_factors"].size:
            norms = np.linalg.norm([y, y * request["column_factors"]], axis=2)
            max_norms = norms[:, weights > 0].max(axis=1)
        return {
            "totals": {
                "nonfinite": self.given[~self.is_finite & self.has_cells].sum(),
                "finite": self.w.sum(),
                "surviving": self.w[kept > 0].sum(),
                "kept": weights.sum(),
            },
            "sum_of_squares": scatter.trace(),
            "sum": weights @ y,
            "product": scatter if request["needs_scatter"] else scatter @ request["vectors"],
            "max_norms": max_norms,
            **({} if self.fill is None else {"present_weights": weights @ self.present}),
        }

    def compute_score_histograms(self, rules, scores, request):
        kept = self.compute_kept(rules)
        offsets = self.compute_scores(scores, self.w * kept) - request["centers"]
        ratios = (np.abs(offsets) + request["offsets"]) / (request["radii"] + request["offsets"])
        bins = np.floor(1 + np.log(ratios.clip(1e-9)) / 0.1).clip(0, 128).astype(int)
        columns = np.arange(bins.shape[1]) + bins.shape[1] * (offsets < 0)
        result = {}
        counts = np.minimum(self.w * request["count_factor"], 1)
        for name, values in {"weights": self.w, "counts": counts}.items():
            result[name] = np.zeros((129, 2 * bins.shape[1]))
            np.add.at(result[name], (bins, columns), (values * kept)[:, None] * (bins > 0))
        return result

    def compute_max_score(self, rules, transform, direction, center):
        rows = self.transform(transform)[self.w * self.compute_kept(rules) > 0]
        return np.abs(rows @ direction - center).max()

    def compute_max_abs(self, rules, origin):
        return np.abs(self.X / 2 - origin / 2)[self.w * self.compute_kept(rules) > 0].max()

    def draw_subsample(self, rules, levels):
        weights = self.w * self.compute_kept(rules) if rules else self.given
        rows = np.searchsorted(np.cumsum(weights), levels * weights.sum(), side="right")
        rows, counts = np.unique(rows, return_counts=True)
        return {
            "backend": NumpyBackend(self.source[rows], self.given[rows], self.fill),
            "multiplicities": counts,
            "total_weight": weights.sum(),
            "positive_row_count": np.count_nonzero(weights),
        }

    def get_sample_weights(self):
        return self.given

    def evaluate_rows(self, rules, scores):
        kept = self.compute_kept(rules)
        values = self.compute_scores(scores, self.w * kept)
        values[~self.is_finite] = np.nan
        return {"sample_weights": self.w, "kept": kept, "scores": values}

    def describe_columns(self, request):
        weights, scale = request["weights"] / request["weights"].sum(), request["scale"]
        with np.errstate(all="ignore"):
            norms, floors = default_filter.describe_columns(
                self.X * scale, self.present, weights, request["eps"]
            )
        norms[~self.is_finite] = np.nan
        return {
            "medians": compute_median(self.X, weight_cells(weights, self.present)),
            "steps": floors[0],
            "tail_scales": floors[1],
            "max_step": floors[0].max(),
            "max_tail_scale": floors[1].max(),
            "norms": norms,
        }

    def compute_gram(self, origin, scales):
        z = np.where(scales[:, None] == 0, 0, (self.X - self.X[origin]) / 2) * scales[:, None]
        return z @ z.T

    def compute_row_max_abs(self, origin):
        z = (self.X - (self.X[origin] if origin >= 0 else 0)) / 2
        return np.where(self.is_finite, np.abs(z).max(axis=1), np.inf)

    def combine_rows(self, origin, coefficients):
        return self.X[self.is_finite].T @ coefficients[self.is_finite]
