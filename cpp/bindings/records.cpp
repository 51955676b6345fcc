#include "records.hpp"

namespace filterl2::bindings {
namespace {

void validate_transform(const AffineTransform& transform, Index column_count) {
  check_size("origin", transform.origin.size(), column_count);
  const Index size = transform.whitening.size() > 0 ? column_count : 0;
  check_shape("whitening", transform.whitening, size, size);
}

void validate_row_scores(const RowScores& scores, Index column_count) {
  const Index rank = scores.directions.cols();
  validate_transform(scores.transform, column_count);
  check_directions("directions", scores.directions, column_count);
  check_optional_size("column_factors", scores.column_factors.size(), column_count);
  check_optional_size("missing_scales", scores.missing_scales.size(), column_count);
  check_optional_size("mean", scores.mean.size(), column_count);
  check_optional_size("centers", scores.centers.size(), rank);
  if (scores.leverage_factors.size() == 0) return;
  check_size("leverage_factors", scores.leverage_factors.size(), rank);
  check_size("centers", scores.centers.size(), rank);
  check_size("mean_projections", scores.mean_projections.size(), rank);
}

}  // namespace

Options to_options(py::handle value) {
  const auto options = from_python<Options>(value);
  require(options.eps.value_or(0) >= 0 && options.eps.value_or(0) < 0.5, "eps must be in [0, 0.5)");
  require(options.sigma.value_or(0) >= 0, "sigma must not be negative or NaN");
  require(!options.threshold || (*options.threshold >= 1 && options.eps && options.sigma),
          "threshold must be at least 1, and needs eps and sigma");
  require(options.output_level <= OutputLevel::kScores && options.strategy <= SolverStrategy::kGram,
          "output_level or strategy is out of range");
  require(options.attacker_fraction.value_or(0) >= 0,
          "attacker_fraction must not be negative or NaN");
  require(!(options.threshold || options.attacker_fraction) ||
              options.output_level != OutputLevel::kModel,
          "output_level MODEL needs the default method, without attacker_fraction");
  require(options.metric == Metric::kEuclidean || (options.metric == Metric::kMahalanobis &&
                                                   !options.sigma && !options.attacker_fraction),
          "metric must be EUCLIDEAN, or MAHALANOBIS without sigma and attacker_fraction");
  return options;
}

AffineTransform to_transform(py::handle value, Index column_count) {
  auto transform = from_python<AffineTransform>(value);
  validate_transform(transform, column_count);
  return transform;
}

MomentRequest to_moment_request(py::handle value, Index column_count) {
  auto request = from_python<MomentRequest>(value);
  validate_transform(request.transform, column_count);
  check_directions("vectors", request.vectors, column_count);
  check_optional_size("column_factors", request.column_factors.size(), column_count);
  return request;
}

RowScores to_row_scores(py::handle value, Index column_count) {
  auto scores = from_python<RowScores>(value);
  validate_row_scores(scores, column_count);
  return scores;
}

WeightRule to_rule(py::handle value, Index column_count) {
  auto rule = from_python<WeightRule>(value);
  validate_row_scores(rule.scores, column_count);
  if (const auto* const threshold = std::get_if<Threshold>(&rule.action)) {
    check_size("low", threshold->low.size(), rule.scores.get_count());
    check_size("center", threshold->center.size(), rule.scores.get_count());
    check_size("high", threshold->high.size(), rule.scores.get_count());
    require(threshold->factor >= 0 && threshold->factor <= 1, "factor must be in [0, 1]");
    return rule;
  }
  const auto& [forms, offsets] = std::get<Downweight>(rule.action);
  const Index rank = rule.scores.directions.cols();
  require(rank > 0 && offsets.size() % rank == 0,
          "offsets must have a value for each direction in each step");
  check_shape("forms", forms, rank, offsets.size());
  return rule;
}

OutlierScorer to_scorer(py::handle value, Index column_count) {
  auto scorer = from_python<OutlierScorer>(value);
  validate_row_scores(scorer.scores, column_count);
  check_shape("forms", scorer.forms, scorer.scores.directions.cols() + 1, scorer.centers.size());
  check_size("scales", scorer.scales.size(), scorer.centers.size());
  return scorer;
}

}  // namespace filterl2::bindings
