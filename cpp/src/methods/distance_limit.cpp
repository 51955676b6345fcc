// The squared Mahalanobis distance of a new Gaussian row is a multiple of an F variable.
#include <algorithm>
#include <cmath>

#include "kernels/quantiles.hpp"
#include "methods/mahalanobis.hpp"

namespace filterl2 {
namespace {

static_assert(kParameters.default_eps == 0.1, "update the normal quantile below");
constexpr double kUpperQuantileEvidence = square(1.2815515655446004) / 2;

/// The log distance, over the median one, whose log likelihood ratio against that is `evidence`.
/// `a` and `b` are the shapes of the beta distribution, less 1/3 as in Peizer and Pratt.
double compute_log_distance(double evidence, double a, double b) {
  double low = 0;
  double high = 200;
  for (int step = 0; step < 40; ++step) {
    const double t = (low + high) / 2;
    ((a + b) * std::log((a * std::exp(t) + b) / (a + b)) - a * t < evidence ? low : high) = t;
  }
  return low / 2;
}

}  // namespace

double estimate_distance_limit(const Vector& distances, const Vector& weights, double rank,
                               double row_count, double source_row_count) {
  constexpr const MahalanobisParameters& p = kMahalanobisParameters;
  const double a = std::max(rank, 1.0) / 2 - 1.0 / 3;
  const double b = std::max(row_count - 1 - rank, 1.0) / 2 - 1.0 / 3;
  const double log_upper = compute_log_distance(kUpperQuantileEvidence, a, b);
  const double log_limit =
      compute_log_distance(std::log(source_row_count) + p.limit_evidence, a, b);
  const double gaussian_limit = std::sqrt(a / b * row_count) * std::exp(log_limit);

  // Log distances that spread more widely than Gaussian ones extend the limit in proportion.
  Quantiles<double> sorted(weights);
  sorted.sort_columns(distances);
  const double upper = sorted.get_quantile(0, 1 - kParameters.default_eps);
  const double median = sorted.get_quantile(0, 0.5);
  const double log_ratio = std::log((upper + kTiny) / (median + kTiny));
  const double spread =
      std::max(log_ratio / log_upper - p.spread_error / std::sqrt(row_count), 1.0);
  return std::clamp(upper * std::exp(std::min(spread * (log_limit - log_upper), 100.0)),
                    gaussian_limit,
                    kParameters.max_scale_growth * std::max(gaussian_limit, median));
}

}  // namespace filterl2
