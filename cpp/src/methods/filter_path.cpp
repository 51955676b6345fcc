#include <algorithm>
#include <cmath>

#include "methods/methods.hpp"
#include "methods/score_statistics.hpp"

namespace filterl2 {
namespace {

// Converged eigenvectors are not expected to change the objective by more than this factor.
constexpr double kObjectiveSafetyFactor = 1.03;

struct Path {
  WeightRule rule;    // the steps up to the best iterate
  double best_ratio;  // the least objective after any step, over the initial one
};

/// A fractional step count: the mean over the iterates up to the best, weighted by their
/// objectives. Unlike the best one's, it leaves out most of a long run of steps that gain little.
double average_step_counts(const Eigen::ArrayXd& objectives) {
  const Index best = objectives.size() - 1;
  if (objectives[best] == 0) return static_cast<double>(best);
  const Eigen::ArrayXd weights =
      (objectives[best] / objectives).pow(kAdversarialParameters.selection_exponent);
  return (weights * Eigen::ArrayXd::LinSpaced(best + 1, 0, static_cast<double>(best))).sum() /
         weights.sum();
}

/// Takes steps on the subsample's projections, each along its quantum entropy score.
Path trace_path(FilterContext& context, const Rules& rules, const Estimate& estimate,
                double budget) {
  const bool is_adversarial = context.is_adversarial();
  const double penalty =
      is_adversarial ? kAdversarialParameters.removal_penalty : kParameters.removal_penalty;
  const Index rank = std::min(kRank, estimate.spectrum.values.size());
  RowScores definition{estimate.transform, {}, estimate.spectrum.vectors.leftCols(rank)};
  if (is_adversarial) {
    // At equal variance, k rows in one direction move the mean further than one row does. So a
    // row keeps only 1 / k of its own contribution to an eigenvector.
    definition.mean = estimate.mean;
    definition.centers = definition.directions.transpose() * estimate.mean;
    definition.mean_projections = definition.centers;
    definition.leverage_factors =
        context.get_colluder_fraction() *
        context.compute_leverage_factors(estimate, rank, estimate.transform.scale);
  }
  SampleValues values = context.get_sample().evaluate_rows(rules, definition);
  Vector& weights = values.weights;
  const Matrix projections =
      (weights.array() > 0).replicate(1, rank).select(values.scores.rightCols(rank), 0);
  double min_variance = 0;
  if (is_adversarial) {  // the variance that one typical row of maximum weight gives alone
    Quantiles<double> distances(weights);
    distances.sort_columns(values.scores.col(RowScores::kMeanDistance));
    min_variance = square(distances.get_median(0)) * context.get_max_row_fraction();
  }
  const double min_weight = weights.sum() - budget;
  Downweight steps{Matrix(rank, 2 * kPathStepCount * rank), Vector(2 * kPathStepCount * rank)};
  Vector objectives = Vector::Constant(2 * kPathStepCount, kInfinity);
  for (Index i = 0; i < objectives.size() && weights.sum() > 0; ++i) {
    const Spectrum spectrum = compute_deviations(projections, weights, true);
    const auto deviations = spectrum.values.array();
    objectives[i] =
        std::max(square(deviations[0]), min_variance) / std::pow(weights.sum(), penalty);
    const double step_weight = std::min(budget / kPathStepCount, weights.sum() - min_weight);
    if (step_weight <= kWeightTolerance || square(deviations[0]) <= min_variance) break;

    const Vector roots =
        (kParameters.spectral_exponent / 2 * (deviations / deviations[0]).square()).exp();
    const Matrix forms = spectrum.vectors * roots.asDiagonal();
    const Matrix rotated = projections * forms;
    Quantiles<double> quantiles(weights);
    const Vector centers = is_adversarial ? Vector(rotated.transpose() * weights / weights.sum())
                                          : summarize_scores(quantiles, rotated).medians;
    const Vector scores = (rotated.rowwise() - centers.transpose()).rowwise().squaredNorm();
    const double factor = step_weight / weights.dot(scores);
    weights.array() *= (1 - factor * scores.array()).max(0.0);
    steps.forms.middleCols(i * rank, rank) = std::sqrt(factor) * forms;
    steps.offsets.segment(i * rank, rank) = std::sqrt(factor) * centers;
  }
  Index best = 0;
  objectives.minCoeff(&best);
  if (is_adversarial && best > 0) {
    const double step_count = average_step_counts(objectives.head(best + 1));
    best = std::clamp<Index>(static_cast<Index>(std::ceil(step_count)), 1, best);
    const double root = std::sqrt(step_count - static_cast<double>(best - 1));
    steps.forms.middleCols((best - 1) * rank, rank) *= root;
    steps.offsets.segment((best - 1) * rank, rank) *= root;
  }
  return {
      {definition, Downweight{steps.forms.leftCols(best * rank), steps.offsets.head(best * rank)}},
      objectives.tail(objectives.size() - 1).minCoeff() / objectives[0]};
}

}  // namespace

Rules follow_filter_path(FilterContext& context, Rules rules, double budget) {
  if (budget / kPathStepCount <= kWeightTolerance) return rules;
  const Estimate estimate = context.estimate(rules);
  // Outliers are at most eps of the rows that have the top direction's cells.
  const Subsample& sample = context.get_sample();
  const Matrix coverages = context.compute_coverages(sample, estimate.spectrum.vectors.col(0));
  if (coverages.size() > 0)
    budget *= std::min(sample.get_weights().dot(coverages.col(0)) / kFullCoverage, 1.0);
  Path path = trace_path(context, rules, estimate, budget);
  if (path.best_ratio < kObjectiveSafetyFactor &&
      (context.enlarge_sample() || !estimate.spectrum.is_converged)) {
    path = trace_path(context, rules, context.estimate(rules, context.get_converged_options()),
                      budget);
  }
  if (path.best_ratio < 1)
    rules.push_back(std::make_shared<const WeightRule>(std::move(path.rule)));
  return rules;
}

}  // namespace filterl2
