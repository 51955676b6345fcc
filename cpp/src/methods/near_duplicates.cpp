#include <algorithm>

#include "kernels/quantiles.hpp"
#include "methods/methods.hpp"

namespace filterl2 {
namespace {

constexpr int kMaxRadiusStepCount = 12;
constexpr double kRadiusStepFactor = 0.8;

}  // namespace

Rules discount_near_duplicates(FilterContext& context, Rules rules, double budget) {
  if (budget <= kWeightTolerance) return rules;
  const GramEmbedding& embedding = *context.get_embedding();
  const SampleValues values = context.get_sample().evaluate_weights(rules);
  Quantiles<double> quantiles(values.weights);
  const auto compute_median = [&](const Vector& column) {
    quantiles.sort_columns(column);
    return quantiles.get_median(0);
  };
  const Index count = values.weights.size();
  const Eigen::ArrayXXd distances = Eigen::ArrayXXd::NullaryExpr(
      count, count, [&](Index i, Index j) { return embedding.compute_distance(i, j); });
  const Vector counts = (values.weights.array() > 0).select(values.kept, 0);
  // A row's density is its number of neighbors, itself included, under a biweight kernel.
  const auto compute_losses = [&](double radius) -> Vector {
    const Eigen::ArrayXXd ratios = (distances / std::max(radius, kTiny)).min(1.0);
    const Vector densities = (1 - ratios.square()).square().matrix() * counts;
    const double max_density = compute_median(densities);
    return (densities.array() > max_density).select(1 - max_density / densities.array(), 0);
  };
  double radius = kAdversarialParameters.duplicate_radius *
                  compute_median(embedding.compute_median_distances(values.weights));
  Vector losses = compute_losses(radius);
  // A smaller radius spends a small budget on the closest rows.
  for (int step = 0; step < kMaxRadiusStepCount && losses.dot(values.weights) > budget; ++step)
    losses = compute_losses(radius *= kRadiusStepFactor);
  const double removed = losses.dot(values.weights);
  if (removed <= kWeightTolerance) return rules;
  const RowScores scores{context.get_profile().get_norms().transform};
  rules.push_back(std::make_shared<const WeightRule>(
      scores, Threshold(scores.get_count()), 1 - std::min(budget / removed, 1.0) * losses.array()));
  return rules;
}

}  // namespace filterl2
