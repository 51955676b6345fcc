#include <array>
#include <cmath>
#include <cstdio>

#include "filterl2/errors.hpp"
#include "methods/methods.hpp"

namespace filterl2 {
namespace {

[[noreturn]] void throw_variance_error(double top_sigma, double sigma, double threshold,
                                       double eps) {
  std::array<char, 400> text{};
  std::snprintf(text.data(), text.size(),
                "the data contradicts sigma=%.6g with eps=%.4g: the variance in one direction is "
                "still %.6g (standard deviation %.6g), over %.4g * sigma**2, and lowering it would "
                "remove more weight than eps allows. Raise sigma, which bounds the inliers' sample "
                "standard deviation, or call robust_mean(X) without it",
                sigma, eps, square(top_sigma), top_sigma, threshold);
  throw FilterError(text.data());
}

}  // namespace

Rules run_algorithm1(FilterContext& context, double sigma, double threshold, double eps) {
  MomentEstimator& estimator = context.get_estimator();
  const EigenOptions options{1, Accuracy::kBounded, sigma * std::sqrt(threshold)};
  Rules rules;
  Estimate estimate =
      estimator.estimate(rules, {context.get_profile().get_norms().transform}, options);
  while (estimate.get_top_sigma() > options.sigma_limit) {
    const double top_sigma = estimate.get_top_sigma();
    const double center = estimate.mean.dot(estimate.spectrum.vectors.col(0));
    append_downweighting_step(context.get_backend(), estimate, center, rules);
    estimate = estimator.estimate(rules, {estimate.transform}, options);
    // One point has no variance, but unless it is most of the data that proves nothing.
    const WeightTotals& totals = estimate.totals;
    const bool is_collapsed = estimate.trace == 0 && totals.surviving < (1 - eps) * totals.finite;
    // Inliers lose no more than outliers do, so valid steps never remove more than 2 eps.
    if (estimate.get_removed() > 2 * eps || is_collapsed) {
      throw_variance_error(top_sigma, sigma, threshold, eps);
    }
  }
  return rules;
}

double append_downweighting_step(Backend& backend, const Estimate& estimate, double center,
                                 Rules& rules) {
  const Vector direction = estimate.spectrum.vectors.col(0);
  // The row at the maximum must reach weight 0, however a later pass rounds its projection.
  const double margin = 1 - 32 * Precision(backend.get_info().is_float32).epsilon;
  const double max_score =
      margin * backend.compute_max_score(rules, estimate.transform, direction, center);
  const Downweight step{Matrix::Constant(1, 1, 1 / max_score),
                        Vector::Constant(1, center / max_score)};
  rules.push_back(
      std::make_shared<const WeightRule>(RowScores{estimate.transform, {}, direction}, step));
  const double mean_tau =
      estimate.spectrum.values[0] + square(estimate.mean.dot(direction) - center);
  return mean_tau / square(max_score);
}

}  // namespace filterl2
