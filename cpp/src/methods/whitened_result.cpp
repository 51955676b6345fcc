// Turns the last round of the Mahalanobis method into a result for the source.
#include "kernels/quantiles.hpp"
#include "methods/mahalanobis.hpp"

namespace filterl2 {
namespace {

/// The rule on the source's rows that does what `rule` does on points in `transform`.
Rules::value_type lift_rule(WeightRule rule, const AffineTransform& transform,
                            double typical_weight) {
  RowScores& scores = rule.scores;
  const Vector shift = scores.transform.origin * scores.transform.scale;
  const double scale = scores.transform.scale;
  scores.transform = transform;
  scores.transform.whitening *= scale;
  scores.precomputed_norms = nullptr;
  scores.leverage_factors *= typical_weight;
  if (scores.directions.cols() > 0) scores.add_origin_shift(shift);
  return std::make_shared<const WeightRule>(std::move(rule));
}

Rules::value_type make_distance_rule(const AffineTransform& transform, double limit) {
  Threshold threshold(RowScores::kFirstProjection);
  threshold.high[RowScores::kNorm] = limit;
  return std::make_shared<const WeightRule>(RowScores{transform}, threshold);
}

}  // namespace

FitResult lift_decision(FilterContext& context, const ScaledSample& sample, Decision decision,
                        double budget) {
  const AffineTransform transform =
      sample.lift_transform(decision.coordinates.center, decision.coordinates.whitening);
  FitResult result = std::move(decision.filtered.result);
  Rules& rules = result.rules;
  Quantiles<double> sorted(Vector::Ones(sample.get_weights().size()));
  sorted.sort_columns(sample.get_weights() / sample.get_weights().maxCoeff());
  for (auto& rule : rules) rule = lift_rule(*rule, transform, sorted.get_median(0));
  const auto get_removed = [&] { return context.estimate(rules, {1}).get_removed(); };
  double limit = decision.distance_limit;
  rules.push_back(make_distance_rule(transform, limit));
  const double distant_fraction = get_removed();
  if (distant_fraction <= budget + kWeightTolerance) return result;

  do {
    rules.pop_back();
  } while (get_removed() > budget + kWeightTolerance);
  rules.emplace_back();
  double growth = 1.1;
  do {
    rules.back() = make_distance_rule(transform, limit *= growth);
    growth *= growth;
  } while (get_removed() > budget + kWeightTolerance);
  if (budget < 0.5 && square(limit / decision.distance_limit) > kParameters.certificate_factor)
    result.distant_fraction = distant_fraction;
  return result;
}

void describe_kept_rows(FilterContext& context, const ScaledSample& sample, Gaussian model,
                        OutputLevel level, FitResult& result) {
  Vector weights = context.get_sample().evaluate_weights(result.rules).weights;
  // Copies count here, so that a table of a few categories keeps its exact covariance.
  const auto row_count = static_cast<double>((weights.array() > 0).count());
  weights = sample.sum_copies(weights / weights.sum());
  model = sample.fit_gaussian(weights, std::move(model), row_count, false);
  if (level == OutputLevel::kScores) {
    const Vector zeros = Vector::Zero(model.mean.size());
    result.scorer =
        make_distance_scorer({.transform = sample.lift_transform(model.mean, model.whitening),
                              .mean = zeros,
                              .trace = static_cast<double>(zeros.size())});
    return;
  }
  if (!context.get_sample().is_complete()) {
    // Whitened rows keep their digits in every direction, even in float32.
    const Vector center = sample.round_point(model.mean);
    const Moments moments = context.get_backend().compute_moments(
        result.rules, {sample.lift_transform(center, model.whitening), true});
    const Vector mean = moments.sum / moments.totals.kept;
    Matrix scatter = moments.product / moments.totals.kept - mean * mean.transpose();
    if (sample.has_gaps()) {  // conditional means lack as much variance as they do in the subsample
      const Matrix points = sample.whiten_rows(model.mean, model.whitening).points;
      scatter -= points.transpose() * (weights.asDiagonal() * points).eval();
      scatter.diagonal().array() += 1;
    }
    model = sample.regularize(center + model.root * mean,
                              model.root * scatter * model.root.transpose(), row_count, false);
  }
  result.covariance = sample.lift_covariance(model.covariance);
  result.whitening = sample.lift_transform(model.mean, model.whitening);
}

}  // namespace filterl2
