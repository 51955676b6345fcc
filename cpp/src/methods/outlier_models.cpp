#include <algorithm>
#include <cmath>

#include "methods/methods.hpp"
#include "methods/score_statistics.hpp"

namespace filterl2 {
namespace {

constexpr double kMinEnvelopeWidth = 6;        // standard deviations; Gaussian rows stay inside
constexpr double kEnvelopeSafetyFactor = 1.5;  // times the distance of the outermost kept row
constexpr double kMinEnvelopeVariance = 1e-4;  // of the top one; less may be rounding error
constexpr double kMinVariance = 1e-280;        // in place of 0, with a finite inverse

}  // namespace

OutlierScorer make_distance_scorer(const Estimate& estimate) {
  return {{.transform = estimate.transform, .mean = estimate.mean},
          Matrix::Constant(1, 1, 1 / std::max(estimate.trace, kMinVariance)),
          Vector::Zero(1),
          Vector::Ones(1)};
}

OutlierScorer make_spectral_scorer(FilterContext& context, const Rules& rules, Index column_count) {
  const Estimate estimate = context.estimate(rules, {kScoreRank, Accuracy::kBounded});
  const Matrix& directions = estimate.spectrum.vectors;
  const Index rank = directions.cols();
  const double top = std::max(estimate.spectrum.values[0], kMinVariance);
  const Eigen::ArrayXd variances = estimate.spectrum.values / top;
  const double ridge = kParameters.score_ridge * std::max(estimate.trace / top, 1.0) /
                       static_cast<double>(column_count);
  // The other eigenvalues count as their mean.
  const double residual = std::max(estimate.trace / top - variances.sum(), 0.0) /
                          static_cast<double>(std::max<Index>(column_count - rank, 1));
  OutlierScorer scorer{
      {estimate.transform, {}, directions, directions.transpose() * estimate.mean, estimate.mean},
      Matrix(rank + 1, 2)};
  scorer.forms.col(0) << 1 / (residual + ridge), 1 / (variances + ridge) - 1 / (residual + ridge);
  scorer.forms.col(1) << 1, (kParameters.spectral_exponent * variances).exp() - 1;
  scorer.forms /= top;

  const SampleValues values = context.get_sample().evaluate_rows(rules, scorer.scores);
  Quantiles<double> quantiles(values.weights);
  const auto [medians, scales] =
      summarize_scores(quantiles, compute_log_forms(scorer.forms, values.scores), 0);
  scorer.centers = medians;
  scorer.scales = scales.array() + 1e-6;
  return scorer;
}

WeightRule make_envelope(FilterContext& context, const Rules& rules) {
  const Estimate estimate = context.estimate(rules);
  const Index rank = std::min(kRank, estimate.spectrum.values.size());
  RowScores scores = context.get_profile().get_norms();
  scores.directions = estimate.spectrum.vectors.leftCols(rank);
  scores.mean = estimate.get_mean(scores.transform);
  scores.centers = scores.directions.transpose() * scores.mean;
  const SampleValues values = context.get_sample().evaluate_rows(rules, scores);
  const auto is_kept =
      (values.kept.array() >= 0.5 && values.weights.array() > 0).replicate(1, scores.get_count());
  const Vector maxima = is_kept.select(values.scores.cwiseAbs(), 0).colwise().maxCoeff();

  const double scale_ratio = scores.transform.scale / estimate.transform.scale;
  const auto variances = estimate.spectrum.values.head(rank);
  const Eigen::ArrayXd deviations =
      (variances.cwiseMax(kMinEnvelopeVariance * variances[0]).cwiseSqrt() * scale_ratio)
          .cwiseMax(kTiny);
  const double width =
      std::max(kMinEnvelopeWidth,
               kEnvelopeSafetyFactor * (maxima.tail(rank).array() / deviations).maxCoeff());
  Threshold threshold(scores.get_count());
  threshold.high.tail(rank) = width * deviations;
  threshold.low.tail(rank) = -width * deviations;
  threshold.high[RowScores::kScaledNorm] =
      kEnvelopeSafetyFactor * maxima[RowScores::kScaledNorm] + kMinEnvelopeWidth;
  const double radius = std::sqrt(estimate.trace) * scale_ratio;
  threshold.center[RowScores::kMeanDistance] = radius;
  threshold.high[RowScores::kMeanDistance] =
      radius + std::max(kMinEnvelopeWidth * deviations[0],
                        kEnvelopeSafetyFactor * (maxima[RowScores::kMeanDistance] - radius));
  return {std::move(scores), std::move(threshold)};
}

}  // namespace filterl2
