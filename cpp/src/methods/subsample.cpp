#include "methods/subsample.hpp"

#include <cmath>

namespace filterl2 {
namespace {

/// One level in each of `size` strata. With equal weights no two select the same row.
Vector draw_levels(Index row_count, Index size, bool is_weighted, Random& random) {
  const double stratum_size = static_cast<double>(row_count) / static_cast<double>(size);
  Vector levels(size);
  for (Index i = 0; i < size; ++i) {
    double start = static_cast<double>(i) * stratum_size;
    double end = static_cast<double>(i + 1) * stratum_size;
    if (!is_weighted) start = std::round(start), end = std::round(end);
    const double position = start + random.draw_uniform() * (end - start);
    levels[i] = is_weighted ? position : std::floor(position) + 0.5;
  }
  return (levels / static_cast<double>(row_count)).cwiseMin(1 - 0x1p-53);
}

}  // namespace

Subsample::Subsample(Backend& source, const Rules& rules, Index max_size, Random& random)
    : source_(&source), initial_rule_count_(rules.size()) {
  const BackendInfo info = source.get_info();
  if (info.row_count > max_size) {
    const bool is_weighted = info.is_weighted || !rules.empty();
    draw_ =
        source.draw_subsample(rules, draw_levels(info.row_count, max_size, is_weighted, random));
    slack_ = std::sqrt(std::log(2e6) / 2 / static_cast<double>(max_size));
  }
  weights_ = is_complete() ? source.get_sample_weights() : draw_.multiplicities;
  if (!rules.empty()) {
    initial_kept_ = get_backend().evaluate_rows(rules, make_empty_scores(source)).kept;
    if (is_complete()) weights_.array() *= initial_kept_.array();
    initial_kept_ = initial_kept_.cwiseMax(kTiny);
  }
  weights_ /= std::max(weights_.sum(), kTiny);
}

SampleValues Subsample::evaluate_rows(const Rules& rules, const RowScores& scores) {
  RowValues values = get_backend().evaluate_rows(rules, scores);
  if ((values.sample_weights.array() == 0 && weights_.array() > 0).any()) {
    weights_ = (values.sample_weights.array() > 0).select(weights_, 0);
    weights_ /= std::max(weights_.sum(), kTiny);
  }
  values.sample_weights.array() *= values.kept.array();
  if (initial_kept_.size() > 0) values.kept.array() /= initial_kept_.array();
  Vector weights = weights_.cwiseProduct(values.kept);
  return {std::move(values.kept), std::move(weights), std::move(values.sample_weights),
          std::move(values.scores)};
}

SampleValues Subsample::evaluate_weights(const Rules& rules) {
  if (rules.size() == initial_rule_count_) return {Vector::Ones(weights_.size()), weights_};
  return evaluate_rows(rules, {rules.back()->scores.transform});
}

}  // namespace filterl2
