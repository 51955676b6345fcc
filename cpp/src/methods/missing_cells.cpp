#include <algorithm>
#include <cmath>

#include "filterl2/errors.hpp"
#include "methods/methods.hpp"
#include "util/precision.hpp"

namespace filterl2 {
namespace {

constexpr double kMinCellCount = 256;  // of each column, in a subsample
constexpr Index kMaxSampleValueCount = Index{1} << 22;
constexpr double kMaxFillError = 2;  // of a row, in standard deviations; a gap would need more
constexpr double kMinPresentFraction = 1e-10;  // dividing by less would leave only rounding
constexpr int kMaxFitCount = 4;

/// The rows that give every column enough cells, as far as memory allows.
Index compute_sample_size(const Moments& moments, const BackendInfo& info) {
  const auto weights = moments.present_weights.array();
  // With sample weights, the rows that have no cell are not known, and count as none.
  const double total =
      info.is_weighted ? moments.totals.finite : static_cast<double>(info.row_count);
  const double min_fraction = (weights > 0).select(weights, kInfinity).minCoeff() / total;
  const Index max_size = std::max(kMaxSampleValueCount / weights.size(), kMaxSampleSize);
  return static_cast<Index>(std::clamp(kMinCellCount / min_fraction, double{kInitialSampleSize},
                                       static_cast<double>(max_size)));
}

Vector estimate_fill(const Subsample& sample) {
  const ColumnStatistics columns =
      sample.get_backend().describe_columns({sample.get_weights(), 0, kScaleOptions});
  // The medians keep ties, but those of many skewed columns are far from every row.
  const bool is_skewed = (columns.clipped_means - columns.medians).stableNorm() > columns.max_step;
  return is_skewed && columns.clipped_means.allFinite() ? columns.clipped_means : columns.medians;
}

Moments sum_cells(Backend& filled) {
  return filled.compute_moments({}, {make_empty_scores(filled).transform});
}

/// The first fill values. If the data needs a subsample, sets its size and seed in `options`.
Vector select_fill(Backend& backend, Options& options) {
  const BackendInfo info = backend.get_info();
  const std::unique_ptr<Backend> filled = backend.fill_missing(Vector::Zero(info.column_count));
  Random random(options.seed);
  if (info.row_count <= kInitialSampleSize)
    return estimate_fill({*filled, {}, info.row_count, random});

  const Moments moments = sum_cells(*filled);
  random.add_entropy(moments.sum);
  options.seed = random.draw_bits();
  options.sample_size = compute_sample_size(moments, info);
  const Subsample sample(*filled, {}, *options.sample_size, random);
  Vector fill = estimate_fill(sample);
  if (sample.is_complete() || (fill.array() != 0).all()) return fill;
  // A column that the subsample lacks takes its mean.
  const Eigen::ArrayXd means = moments.sum.array() / moments.present_weights.array();
  const Vector sampled_weights = sum_cells(sample.get_backend()).present_weights;
  return (sampled_weights.array() == 0 && means.isFinite()).select(means, fill);
}

/// Whether moving the fill values by `changes` would move any row by over kMaxFillError.
bool is_fill_distant(Backend& filled, const Vector& changes, double sigma) {
  if (changes.stableNorm() <= kMaxFillError * sigma) return false;
  const Vector errors = (changes.cwiseAbs() / std::max(sigma, kTiny)).cwiseMin(1e9);
  if (filled.get_info().row_count <= kInitialSampleSize) {  // few rows may be very long
    Matrix values(errors.size(), 2);
    values << errors.cwiseAbs2(), Vector::Ones(errors.size());
    const Eigen::ArrayXXd sums = filled.sum_present_cells(values);
    return (sums.col(1) > 0 && errors.squaredNorm() - sums.col(0) > square(kMaxFillError)).any();
  }
  const RowScores scores{.transform = {Vector::Zero(changes.size()), 0}, .missing_scales = errors};
  const Vector ones = Vector::Ones(scores.get_count());
  return filled.compute_score_histograms({}, scores, {0 * ones, ones, kMaxFillError * ones})
             .weights.col(RowScores::kNorm)
             .sum() > 0;
}

/// Takes the fill values back out of the mean of the filled data.
Vector compute_present_means(const FitResult& result, const Vector& fill,
                             const Precision& precision) {
  return Vector::NullaryExpr(fill.size(), [&](Index column) {
    const double fraction = result.present_fractions[column];
    if (fraction >= 1 - 64 * precision.epsilon) return result.mean[column];  // 1 but for rounding
    if (fraction < kMinPresentFraction) return fraction > 0 ? fill[column] : std::nan("");
    const double half = (result.mean[column] / 2 - fill[column] / 2) / fraction;
    return fill[column] + half + half;
  });
}

FitResult make_empty_result(const std::shared_ptr<Backend>& filled) {
  const Index column_count = filled->get_info().column_count;
  const Vector zeros = Vector::Zero(column_count);
  return {.mean = Vector::Constant(column_count, std::nan("")),
          .fill = zeros,
          .filled_backend = filled,
          .history = {{0, 0, 0}},
          .scorer = make_distance_scorer({.transform = {zeros}, .mean = zeros})};
}

}  // namespace

FitResult fit_missing_cells(Backend& backend, Options options, const FitFunction& fit_filled) {
  const BackendInfo info = backend.get_info();
  const Precision precision(info.is_float32);
  Vector fill = select_fill(backend, options);
  // Rows with many gaps sit at the fill values, so those must be near the kept rows' mean.
  for (int count = 1;; ++count) {
    fill = precision.round(fill);
    const std::shared_ptr<Backend> filled = backend.fill_missing(fill);
    FitResult result;
    try {
      result = fit_filled(*filled, options);
    } catch (const NonFiniteError&) {
      if (sum_cells(*filled).totals.nonfinite > 0) throw;
      return make_empty_result(filled);
    }
    const auto has_cells = result.present_fractions.array() > 0;
    result.mean = compute_present_means(result, fill, precision);
    result.fill = fill;
    result.filled_backend = filled;
    result.min_present_fraction = has_cells.select(result.present_fractions.array(), 1).minCoeff();
    const Vector changes = has_cells.select(result.mean - fill, 0);
    if (count == kMaxFitCount || !is_fill_distant(*filled, changes, result.top_sigma))
      return result;
    fill = has_cells.select(result.mean, fill);
  }
}

}  // namespace filterl2
