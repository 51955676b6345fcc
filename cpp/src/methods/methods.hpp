// docs/algorithm.md states both methods, and filterl2.reference mirrors them.
#pragma once

#include "methods/filter_context.hpp"

namespace filterl2 {

/// A backend that reads points and their sample weights in place.
using BackendFactory = std::function<std::unique_ptr<Backend>(const Matrix&, const Vector&)>;

/// Runs the method that `options` selects. `embedding` is null unless `backend` holds its points.
/// Only Metric::kMahalanobis needs `make_backend`.
FitResult run_method(Backend& backend, const GramEmbedding* embedding, const Options& options,
                     const BackendFactory& make_backend = {});

using FitFunction = std::function<FitResult(Backend&, const Options&)>;
/// Fits the data with its missing cells filled, and averages each column over its present cells.
/// `fit_filled` must set `mean` and `present_fractions`.
FitResult fit_missing_cells(Backend& backend, Options options, const FitFunction& fit_filled);

/// FilterL2, from the sample weights. Throws FilterError if the data contradicts sigma or eps.
Rules run_algorithm1(FilterContext& context, double sigma, double threshold, double eps);
/// Appends c <- c (1 - tau / tau_max), where tau is the squared distance from `center` along the
/// top eigenvector. Returns the fraction of the current weight that this removes.
double append_downweighting_step(Backend& backend, const Estimate& estimate, double center,
                                 Rules& rules);

/// Sets `rules`, `distant_fraction`, and the covariance or the scorer if the output level has one.
FitResult run_mahalanobis_method(FilterContext& context, const Options& options,
                                 const BackendFactory& make_backend);

/// Sets `rules` and `distant_fraction`.
FitResult run_default_method(FilterContext& context, const Options& options);

// Its steps. Fractions are of the context's base weight, and `rules` start with its base rules.

/// Removes tails that are denser than an inlier tail can be, until none or a partial one.
Rules remove_tails(FilterContext& context, double eps, double budget);
/// Divides each weight by its row's density over the median one. The context must be embedded.
Rules discount_near_duplicates(FilterContext& context, Rules rules, double budget);
/// Downweights in the top subspace until `budget` is spent, and selects the best iterate.
Rules follow_filter_path(FilterContext& context, Rules rules, double budget);
/// Returns `rules` if their variance is provably at most K sigma^2, and else rules for which it is.
Rules certify_variance(FilterContext& context, const Rules& rules, double eps, double budget);

// Models of the rows that `rules` keep, which rank those rows and classify new ones.

/// The distance from the mean, relative to its root mean square.
OutlierScorer make_distance_scorer(const Estimate& estimate);
/// The larger of the standardized log Mahalanobis and quantum entropy scores.
OutlierScorer make_spectral_scorer(FilterContext& context, const Rules& rules, Index column_count);
/// Bounds on both norms and the top projections that the kept rows are well inside.
WeightRule make_envelope(FilterContext& context, const Rules& rules);

}  // namespace filterl2
