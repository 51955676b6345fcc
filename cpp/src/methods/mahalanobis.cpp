#include "methods/mahalanobis.hpp"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <numeric>

namespace filterl2 {
namespace {

constexpr int kMaxRoundCount = 8;
constexpr double kMaxVarianceChange = 0.02;  // in any direction, at which the rounds end
constexpr double kMinMissedLeverage = 0.4;   // a distant group has 1 less its fraction
constexpr double kMaxStartValue = 1e3;  // in column scales; each round resolves about that range
constexpr double kMinCoreScale = 1e-3;  // the next round resolves a narrower core
constexpr double kMaxOverlap = 0.5;     // of a direction with those already stretched

/// The default method on points in memory. With `norms`, it does not depend on their axes.
FilteredPoints filter_points(const BackendFactory& make_backend, const Matrix& points,
                             const Vector& weights, Options options, const Vector& norms = {}) {
  options.sample_size = points.rows();
  const Vector sample_weights = weights / weights.maxCoeff();
  const std::unique_ptr<Backend> raw = make_backend(points, sample_weights);
  const auto filled = points.hasNaN() ? raw->fill_missing(Vector::Zero(points.cols())) : nullptr;
  Backend& backend = filled ? *filled : *raw;
  FilterContext context(backend, nullptr, options);
  if (norms.size() > 0) context.ignore_columns(norms, kParameters.core_radius);
  context.set_base_rules({}, 1);
  FitResult result = run_default_method(context, options);
  Vector kept = result.rules.empty()
                    ? Vector::Ones(points.rows())
                    : backend.evaluate_rows(result.rules, make_empty_scores(backend)).kept;
  return {std::move(result), std::move(kept)};
}

/// Whitens by `model`, and then stretches each core that is narrower than chance to unit scale.
/// Returns no value if there is none.
std::optional<Coordinates> stretch_cores(const Gaussian& model, const Matrix& points,
                                         const Vector& weights, double row_count) {
  // Some half of any rows is narrow along a direction that was chosen for it.
  const auto column_count = static_cast<double>(points.cols());
  if (row_count <= 2 * column_count) return std::nullopt;
  const double max_scale =
      (1 - std::sqrt(2 * column_count / row_count)) *
      std::pow(kMahalanobisParameters.pursuit_level, 1 / (row_count / 2 - column_count));
  std::vector<Index> rows;
  for (Index row = 0; row < weights.size(); ++row) {
    if (weights[row] > 0) rows.push_back(row);
  }
  const Cores cores = find_narrow_cores(points(rows, Eigen::indexing::all), weights(rows));

  std::vector<Index> order(cores.scales.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Index i) { return cores.scales[i]; });
  std::vector<Index> selected;
  Matrix directions(points.cols(), 0);
  for (const Index i : order) {
    if (!(cores.scales[i] < max_scale)) break;
    if ((directions.transpose() * cores.directions.col(i)).norm() >= kMaxOverlap) continue;
    selected.push_back(i);
    directions = cores.directions(Eigen::indexing::all, selected);
  }
  if (selected.empty()) return std::nullopt;
  const Vector gains = cores.scales(selected).array().max(kMinCoreScale).inverse() - 1;
  const Vector shift =
      directions * Matrix(directions.transpose() * directions).llt().solve(cores.centers(selected));
  return Coordinates{
      model.mean + model.root * shift,
      model.whitening + model.whitening * directions * gains.asDiagonal() * directions.transpose()};
}

/// Filters every row afresh, in the coordinates of `model`, which is that of `weights`.
Decision filter_whitened(const BackendFactory& make_backend, const ScaledSample& sample,
                         const Gaussian& model, const Vector& weights, const Options& options,
                         double source_row_count) {
  Coordinates coordinates{model.mean, model.whitening};
  WhitenedRows rows = sample.whiten_rows(model.mean, model.whitening);
  const Eigen::ArrayXd squares = rows.points.rowwise().squaredNorm();
  const double rank = weights.dot(rows.squared_norms);
  const double row_count = count_rows(weights).sum();
  const auto stretched = stretch_cores(model, rows.points, weights, row_count);
  if (stretched) coordinates = *stretched;
  // The tie cap of the default method needs a majority of equal rows at the origin.
  const Vector is_tied = (sample.get_rows().array() == 0).rowwise().all().cast<double>();
  const bool has_tied_majority = sample.get_weights().dot(is_tied) >= 0.5;
  if (has_tied_majority) coordinates.center.setZero();
  coordinates.center = sample.round_point(coordinates.center);
  if (stretched || has_tied_majority)
    rows = sample.whiten_rows(coordinates.center, coordinates.whitening);

  // Each row moves to its distance from the other rows, which is what it would have as a new row.
  const auto p = weights.array();
  const Vector factors =
      ((1 - p) * (1 - p - (1 - model.shrinkage) * p * squares)).max(1e-12).rsqrt();
  const Vector distances = rows.squared_norms.cwiseSqrt().cwiseProduct(factors);
  const Options inner{.eps = options.eps, .seed = options.seed};
  FilteredPoints filtered = filter_points(make_backend, factors.asDiagonal() * rows.points,
                                          sample.get_weights(), inner, distances);
  const double limit =
      estimate_distance_limit(distances, sample.get_weights().cwiseProduct(filtered.kept), rank,
                              row_count / (1 - model.shrinkage), source_row_count);
  filtered.kept = (distances.array() <= limit).select(filtered.kept, 0);
  return {std::move(coordinates), std::move(filtered), limit,
          sample.get_weights().array() * squares};
}

Vector select_inliers(const FilteredPoints& filtered) { return filtered.kept.array().round(); }

}  // namespace

FitResult run_mahalanobis_method(FilterContext& context, const Options& options,
                                 const BackendFactory& make_backend) {
  const ScaledSample sample(context, options.eps.value_or(0));
  const Vector& weights = sample.get_weights();
  const double source_row_count =
      context.get_sample().get_source_row_count() / context.get_copy_counts().source;
  Gaussian model;
  const auto run_rounds = [&](Vector is_inlier) {
    for (int round = 1;; ++round) {
      const Vector inlier_weights = weights.cwiseProduct(is_inlier) / weights.dot(is_inlier);
      model = sample.fit_gaussian(inlier_weights, std::move(model),
                                  count_rows(inlier_weights).sum(), true);
      Decision decision =
          filter_whitened(make_backend, sample, model, inlier_weights, options, source_row_count);
      // Only the first round restores rows to the covariance, so the rounds cannot cycle.
      Vector next = select_inliers(decision.filtered);
      if (round > 1) next.array() *= is_inlier.array();
      if (round == kMaxRoundCount || weights.dot(next) < 0.5 ||
          decision.leverages.dot((next - is_inlier).cwiseAbs()) < kMaxVarianceChange) {
        return decision;
      }
      is_inlier = std::move(next);
    }
  };
  // This start depends on the axes. So it is used only for rows that are too distant to whiten,
  // and for a group that has a direction's variance and that the rounds miss without it.
  Vector start = select_inliers(
      filter_points(make_backend, sample.get_rows(), weights, {.seed = options.seed}));
  if (weights.dot(start) < 0.5) start.setOnes();
  Decision decision = run_rounds(
      (sample.get_rows().array().abs() > kMaxStartValue).rowwise().any().select(start, 1.0));
  const Vector missed = (select_inliers(decision.filtered) - start).cwiseMax(0);
  if (decision.leverages.dot(missed) >= kMinMissedLeverage) {
    model = {};
    decision = run_rounds(start);
  }

  const double budget = std::min(2 * options.eps.value_or(0.5), 0.5);
  FitResult result = lift_decision(context, sample, std::move(decision), budget);
  if (options.output_level >= OutputLevel::kModel)
    describe_kept_rows(context, sample, std::move(model), options.output_level, result);
  return result;
}

}  // namespace filterl2
