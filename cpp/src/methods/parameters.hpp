#pragma once

#include <algorithm>

#include "filterl2/backend.hpp"

namespace filterl2 {

/// Every statistical parameter of the default method, as in filterl2.reference. Distances are in
/// robust standard deviations of a score.
struct Parameters {
  double default_eps = 0.1;        // outlier fraction that is guaranteed against without eps
  double breakdown = 0.45;         // largest fraction that the tail test removes
  double tail_index = 2.3;         // inliers beyond t are at most c * (t + tail_offset)^-tail_index
  double tail_offset = 1.9;        // distance over which that tail is still nearly flat
  double core_radius = 1.3;        // distance within which no row is tested
  double min_evidence = 2.4;       // log likelihood ratio above which a tail loses weight
  double full_evidence = 0.52;     // further log likelihood ratio per row at which it loses all
  double min_scale_ratio = 0.6;    // least scale of a direction, relative to the largest
  double max_scale_growth = 10.0;  // most that ties or skew raise a scale above the step
  double scaled_norm_floor = 4.0;  // least scale of the column-scaled norm, in its medians
  double path_budget = 1.1;        // the filter path removes up to this multiple of remaining eps
  double removal_penalty = 1.5;    // the path minimizes variance / kept_fraction^removal_penalty
  double spectral_exponent = 4.0;  // an eigenvector counts exp(this * variance / top variance)
  double certificate_factor = 6.0;  // certified variance, relative to what the fallback can reach
  double score_ridge = 0.1;  // added to each variance in outlier scores, relative to their mean
};

inline constexpr Parameters kParameters;

/// What the adversarial setting changes or adds.
struct AdversarialParameters {
  double min_norm_scale = 0.05;   // least scale of the norm, relative to its median
  double duplicate_radius = 0.9;  // of a row's neighborhood, in median distances between rows
  double removal_penalty = 0.5;   // replaces that of Parameters
  double selection_exponent = 3;  // iterates up to the best count objective^-this in the selection
};

inline constexpr AdversarialParameters kAdversarialParameters;

/// What Metric::kMahalanobis adds.
struct MahalanobisParameters {
  double rows_per_column = 2;   // correlations shrink with fewer rows than this times d + 1
  double pursuit_radius = 3;    // of a core, in its scales
  double pursuit_level = 1e-3;  // roughly the chance that few Gaussian rows have a narrow core
  double limit_evidence = 2;    // log likelihood ratio of the distance limit, over log(n)
  double spread_error = 2;      // chance spread of the log distances, times sqrt(n)
};

inline constexpr MahalanobisParameters kMahalanobisParameters;

// Numerical resolution.
/// A direction that rows cover at least this much, on average, counts as complete.
inline constexpr double kFullCoverage = 1 - kParameters.default_eps;
inline constexpr Index kRank = 8;
inline constexpr Index kScoreRank = 32;
inline constexpr Index kPathStepCount = 8;
inline constexpr Index kOriginSampleSize = 15;  // a poor origin costs Algorithm 1 only one pass
inline constexpr double kMinUntiedCount = 10;   // sampled values that give a sparse column a scale
inline constexpr Index kInitialSampleSize = 2048;
inline constexpr Index kMaxSampleSize = 8192;

/// Of the subsample whose covariance whitens the rows: enough for each column, within 128 MB.
constexpr Index compute_whitening_sample_size(Index column_count) {
  return std::max(std::min(128 * column_count, (Index{1} << 24) / column_count), Index{4096});
}

static_assert(kParameters.default_eps == 0.1, "update the normal quantile below");
inline constexpr ScaleOptions kScaleOptions{kParameters.default_eps, kParameters.max_scale_growth,
                                            1.6448536269514715};

/// C(eps): Algorithm 1 removes more outlier weight than inlier weight above C sigma^2.
constexpr double compute_safe_threshold(double eps) { return 2 * (1 - eps) / (1 - 2 * eps); }

}  // namespace filterl2
