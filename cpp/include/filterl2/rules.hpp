// Row weights and outlier scores as functions of a row, which any backend can evaluate.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "filterl2/types.hpp"

namespace filterl2 {

struct ColumnStatistics;

/// y = (x - origin) * scale. Products of y neither cancel nor overflow.
struct AffineTransform {
  Vector origin;
  double scale = 1;
  /// d x d, or empty. It replaces y by whitening' * y. On a filled backend, a row's missing cells
  /// then take the values that make y shortest, and each adds 1 to |y|^2. Every backend supports it
  /// in RowScores, and the dense one in any transform.
  Matrix whitening;

  bool operator==(const AffineTransform& other) const {
    return origin == other.origin && scale == other.scale &&
           whitening.size() == other.whitening.size() && whitening == other.whitening;
  }
};

/// Maps a row to these scores, of which the unused ones are 0:
///   kNorm                 |y|
///   kScaledNorm           |y * column_factors|
///   kMeanDistance         |y - mean|
///   kFirstProjection + j  y . directions_j - centers_j, times the leave-one-out factor
/// That factor is clamp(1 - w * leverage_factors_j * r_j, 0, 1). Here w is the row's current
/// weight, or 1 under a whitening, and r_j is |y - mean|^2 less its parts along the directions
/// before j.
struct RowScores {
  static constexpr Index kNorm = 0;
  static constexpr Index kScaledNorm = 1;
  static constexpr Index kMeanDistance = 2;
  static constexpr Index kFirstProjection = 3;

  AffineTransform transform;
  Vector column_factors;    // d, or empty
  Matrix directions;        // d x k
  Vector centers;           // k, or empty for zeros
  Vector mean;              // d, or empty
  Vector mean_projections;  // k: directions' * mean; needed with leverage_factors
  Vector leverage_factors;  // k, or empty for a factor of 1
  /// d, or empty. On a filled backend, each missing cell j adds missing_scales_j^2 to the square of
  /// kNorm, and (missing_scales_j * column_factors_j)^2 to that of kScaledNorm.
  Vector missing_scales;
  /// Supplies both norms for points that have lost the columns, as a Gram embedding has.
  std::shared_ptr<const ColumnStatistics> precomputed_norms;

  [[nodiscard]] Index get_count() const { return kFirstProjection + directions.cols(); }

  /// Keeps the projections and the mean distance as they are, when `shift` is added to each y.
  void add_origin_shift(const Vector& shift) {
    const Vector projected = directions.transpose() * shift;
    centers = centers.size() > 0 ? centers + projected : projected;
    if (mean.size() > 0) mean += shift;
    if (mean_projections.size() > 0) mean_projections += projected;
  }
};

/// Multiplies a row's weight by `factor` if any score s is outside [low_s, high_s] or, where a
/// bound is finite, NaN. A row's margin is 0 at `center` and 1 at a bound.
struct Threshold {
  Threshold() = default;
  explicit Threshold(Index score_count)
      : low(Vector::Constant(score_count, -kInfinity)),
        center(Vector::Zero(score_count)),
        high(Vector::Constant(score_count, kInfinity)) {}

  Vector low;
  Vector center;
  Vector high;
  double factor = 0;
};

/// Multiplies a row's weight by max(1 - tau, 0) once for each step. With the k projections p, the
/// tau of step i is the squared norm of entries [i k, (i + 1) k) of forms' * p - offsets.
struct Downweight {
  Matrix forms;  // k x (k * step count)
  Vector offsets;
};

struct WeightRule {
  RowScores scores;
  std::variant<Threshold, Downweight> action;
  /// Also multiplies the weights, if not empty. For the points of a Gram embedding only.
  Vector row_factors;

  /// Whether each row keeps all of its weight or none.
  [[nodiscard]] bool is_binary() const {
    const auto* const threshold = std::get_if<Threshold>(&action);
    return threshold != nullptr && threshold->factor == 0 && row_factors.size() == 0;
  }
};

/// Applied in order, to weights that start as the sample weights. Rules are immutable, so a cache
/// may compare them by address.
using Rules = std::vector<std::shared_ptr<const WeightRule>>;

/// Maps a row into (0, 1] by 1/2 + z / (2 + 2 |z|), where z = max_s (log q_s - centers_s) /
/// scales_s. q = forms' * u + 1e-12, and u holds the squares of the scores from kMeanDistance on.
struct OutlierScorer {
  RowScores scores;
  Matrix forms;
  Vector centers;
  Vector scales;
};

}  // namespace filterl2
