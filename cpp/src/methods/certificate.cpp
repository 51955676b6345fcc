#include <algorithm>
#include <cmath>

#include "kernels/quantiles.hpp"
#include "methods/methods.hpp"

namespace filterl2 {
namespace {

constexpr Index kMaxCertificateValueCount = Index{1} << 24;

/// The least variance of any `fraction` of the weight in lane 0, whose median is `median`.
double compute_min_variance(const Quantiles<double>& sorted, double median, double fraction) {
  constexpr double kMaxOffset = 1e140;  // clamping only lowers variances
  const Index count = sorted.get_count();
  const auto get_terms = [&](Index rank) {
    const double offset = std::clamp(sorted.get_value(0, rank) - median, -kMaxOffset, kMaxOffset);
    return Eigen::Array2d(offset, square(offset));
  };
  // Running sums start at the median, so that distant values never cancel against near ones.
  Vector levels(count + 1);
  for (Index i = 0; i <= count; ++i) levels[i] = sorted.get_weight_below(0, i);
  Eigen::Array2Xd sums(2, count + 1);
  const Index middle = sorted.find_rank(0, 0.5);
  sums.col(middle).setZero();
  for (Index i = middle; i < count; ++i) {
    sums.col(i + 1) = sums.col(i) + (levels[i + 1] - levels[i]) * get_terms(i);
  }
  for (Index i = middle; i-- > 0;) {
    sums.col(i) = sums.col(i + 1) - (levels[i + 1] - levels[i]) * get_terms(i);
  }
  const auto interpolate = [&](double level, double rounding) -> Eigen::Array2d {
    const Index rank = sorted.find_rank(0, level + rounding);
    const Index nearer = rank < middle ? rank + 1 : rank;
    return sums.col(nearer) + (level - levels[nearer]) * get_terms(rank);
  };
  // The minimum is at a window with one end between two rows.
  double min_variance = kInfinity;
  const auto visit_window = [&](double start) {
    const Eigen::Array2d moments =
        (interpolate(start + fraction, -kWeightTolerance) - interpolate(start, kWeightTolerance)) /
        fraction;
    min_variance = std::min(min_variance, moments[1] - square(moments[0]));
  };
  for (Index i = 0; i <= count && levels[i] <= 1 - fraction; ++i) visit_window(levels[i]);
  for (Index i = count; i >= 0 && levels[i] >= fraction; --i) visit_window(levels[i] - fraction);
  return min_variance < kInfinity ? std::max(min_variance, 0.0) : 0;
}

/// A lower bound on sigma from the trace. In wide data the top eigenvector can be one row's own,
/// along which the other rows do not vary.
double compute_min_sigma(FilterContext& context, const Estimate& estimate, double eps) {
  const Subsample& sample = context.get_sample();
  const ColumnProfile& profile = context.get_profile();
  if (context.has_gaps()) return 0;  // outliers can set what a missing cell adds to a norm
  Quantiles<double> sorted(sample.get_weights());
  sorted.sort_columns(profile.get_statistics().norms.col(RowScores::kNorm));
  const double fraction = 1 - eps - sample.get_slack();
  double sum = 0;
  for (Index i = 0; sorted.get_weight_below(0, i) < fraction - kWeightTolerance; ++i) {
    const double end = std::min(sorted.get_weight_below(0, i + 1), fraction);
    sum += (end - sorted.get_weight_below(0, i)) * square(std::min(sorted.get_value(0, i), 1e140));
  }
  // The inliers' mean square norm is at most this many traces. See docs/proofs.md.
  const double threshold = compute_safe_threshold(eps);
  const bool has_distances = context.is_adversarial() && context.is_embedded();
  const double trace_count = has_distances ? square(1 + std::sqrt(threshold)) : 1 + threshold;
  return std::sqrt(sum / (1 - eps) / trace_count / sample.get_source_row_count()) /
         profile.get_norms().transform.scale / estimate.unit;
}

/// The square root of K.
double compute_certificate_factor(double eps) {
  const double loss_ratio = (1 - 2 * eps) / std::max(2 * eps, 1 - 2 * eps);
  const double reachable = (1 + 1 / loss_ratio) * (1 - eps) * (1 + compute_safe_threshold(eps));
  return std::sqrt(kParameters.certificate_factor * reachable / (1 - std::min(2 * eps, 0.5)));
}

/// Along the top eigenvector.
struct Certificate {
  double median;
  double max_sigma;  // the square root of K times a lower bound on sigma^2
};

/// `coverages` are empty, or weight each row by the cells that it has.
Certificate compute_certificate(Subsample& sample, const Rules& rules, const Estimate& estimate,
                                double eps, const Matrix& coverages = {}) {
  const RowScores scores{estimate.transform, {}, estimate.spectrum.vectors.col(0)};
  const SampleValues values = sample.evaluate_rows(rules, scores);
  if (sample.get_row_count() == 0) return {0, 0};
  Vector weights = sample.get_weights();
  double slack = sample.get_slack();
  if (coverages.size() > 0) {
    weights.array() *= coverages.array();
    slack = std::min(slack / std::sqrt(std::max(weights.sum(), kTiny)), (1 - eps) / 2);
  }
  Quantiles<double> sorted(weights);
  sorted.sort_columns(values.scores.rightCols(1));
  const double median = sorted.get_median(0);
  const double fraction = 1 - eps - slack;
  const double lower_bound = compute_min_variance(sorted, median, fraction) * fraction / (1 - eps);
  return {median, compute_certificate_factor(eps) * estimate.to_sigma(lower_bound)};
}

/// Whether a weaker bound than that of `compute_certificate` suffices, which needs no sort. Any
/// 1 - eps of the weight has some on both sides of an interval about the mean.
bool is_certified_by_counts(Subsample& sample, const Rules& rules, const Estimate& estimate,
                            double eps) {
  const auto direction = estimate.spectrum.vectors.col(0);
  const SampleValues values = sample.evaluate_rows(rules, {estimate.transform, {}, direction});
  const auto offsets = values.scores.rightCols<1>().array() - direction.dot(estimate.mean);
  const double radius = std::sqrt(estimate.spectrum.values[0]) / 2;
  const Vector& weights = sample.get_weights();
  const double side = std::min(weights.dot((offsets > radius).cast<double>().matrix()),
                               weights.dot((offsets < -radius).cast<double>().matrix()));
  const double lower_bound = 2 * (side - eps - sample.get_slack()) * square(radius) / (1 - eps);
  return estimate.spectrum.upper_bound < square(compute_certificate_factor(eps)) * lower_bound;
}

}  // namespace

Rules certify_variance(FilterContext& context, const Rules& rules, double eps, double budget) {
  Estimate estimate = context.estimate(rules);
  Subsample sample = context.draw_sample(kInitialSampleSize);
  const auto is_in_budget = [&](double removed) { return removed <= budget + kWeightTolerance; };
  const auto get_upper_bound = [&] { return estimate.to_sigma(estimate.spectrum.upper_bound); };
  if (is_in_budget(context.get_removed(estimate)) &&
      (is_certified_by_counts(sample, rules, estimate, eps) ||
       get_upper_bound() <= compute_certificate(sample, rules, estimate, eps).max_sigma)) {
    return rules;
  }

  const double trace_limit =
      compute_certificate_factor(eps) * compute_min_sigma(context, estimate, eps);
  // The slack of a small sample is too coarse a reason to remove weight.
  sample = context.draw_sample(std::max(context.get_sample_size(),
                                        std::clamp(kMaxCertificateValueCount / estimate.mean.size(),
                                                   kMaxSampleSize, 16 * kMaxSampleSize)));
  Rules best = context.get_base_rules();
  double best_sigma = kInfinity;
  double best_upper_bound = kInfinity;
  for (Rules iterate : {rules, context.get_base_rules()}) {  // only the second run is proven
    for (double removed = 0; is_in_budget(removed);) {
      estimate = context.estimate(iterate, {1, Accuracy::kConverged});
      if (removed = context.get_removed(estimate); !is_in_budget(removed)) break;
      if (estimate.get_top_sigma() < best_sigma) {
        best = iterate;
        best_sigma = estimate.get_top_sigma();
        best_upper_bound = get_upper_bound();
      }
      const auto [median, max_sigma] =
          compute_certificate(sample, iterate, estimate, eps,
                              context.compute_coverages(sample, estimate.spectrum.vectors.col(0)));
      if (best_upper_bound <= std::max(max_sigma, trace_limit)) return best;
      removed += (1 - removed) *
                 append_downweighting_step(context.get_backend(), estimate, median, iterate);
    }
  }
  return best;
}

}  // namespace filterl2
