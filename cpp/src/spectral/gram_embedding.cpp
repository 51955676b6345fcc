#include "spectral/gram_embedding.hpp"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>

#include "filterl2/errors.hpp"
#include "util/precision.hpp"

namespace filterl2 {
namespace {

// An origin this many times as far from most rows as the best row is loses too many digits.
constexpr double kMaxOriginDistanceRatio = 16;
constexpr double kTieMargin = 1e-10;  // selects the upper median, however weights are rounded
constexpr int kMaxOriginCount = 64;   // each gains at least three digits, of 600 at most

}  // namespace

GramEmbedding::GramEmbedding(Backend& source, std::uint64_t seed)
    : source_(source), random_(seed), sample_weights_(source.get_sample_weights()) {
  is_finite_.setConstant(sample_weights_.size(), true);
  origin_ = draw_row();
  measure_rows();
  for (int count = 1; count < kMaxOriginCount; ++count) {
    const Index central_row = find_central_row();
    if (std::exchange(origin_, central_row) == central_row) break;
    measure_rows();
  }
  // Rounding leaves the matrix slightly indefinite when rows are dependent. The jitter that
  // corrects this moves each point by a tiny fraction of its own length.
  Eigen::LLT<Matrix> cholesky;
  double jitter = Precision(source.get_info().is_float32).epsilon;
  do {
    cosines_.diagonal().setConstant(1 + jitter);
    cholesky.compute(cosines_);
    jitter *= 4;
  } while (cholesky.info() != Eigen::Success);
  cholesky_factor_ = cholesky.matrixL();
  points_ = is_finite_.select(lengths_, std::nan("")).matrix().asDiagonal() * cholesky_factor_;
}

Index GramEmbedding::draw_row() {
  const Vector weights = is_finite_.select(sample_weights_, 0);
  if (weights.sum() == 0) throw NonFiniteError();
  double position = random_.draw_uniform() * weights.sum();
  Index drawn_row = 0;
  for (Index row = 0; row < weights.size() && position >= 0; ++row) {
    if (weights[row] > 0) drawn_row = row;
    position -= weights[row];
  }
  return drawn_row;
}

/// One pass if every length is in range. Otherwise each row gets its own scale.
void GramEmbedding::measure_rows() {
  const Precision precision(source_.get_info().is_float32);
  Vector scales = is_finite_.cast<double>();
  Matrix gram = source_.compute_gram(origin_, scales);
  const Eigen::ArrayX<bool> is_in_range =
      gram.diagonal().unaryExpr([&](double value) { return precision.is_in_range(value); });
  const bool is_origin_finite = gram(origin_, origin_) == 0;
  // Any other row that is out of range is not finite, too long, too short, or equal to the origin.
  if (is_in_range.count() + 1 < is_finite_.count() || !is_origin_finite) {
    const Vector max_abs = source_.compute_row_max_abs(is_origin_finite ? origin_ : -1);
    is_finite_ = is_finite_ && max_abs.array().isFinite();
    if (!is_origin_finite) {
      is_finite_[origin_] = false;
      origin_ = draw_row();
      return measure_rows();
    }
    bool is_rescaled = false;
    for (Index row = 0; row < scales.size(); ++row) {
      if (!is_finite_[row] || max_abs[row] == 0) {
        scales[row] = 0;
        gram.row(row).setZero();
        gram.col(row).setZero();
      } else if (!is_in_range[row]) {
        scales[row] = precision.compute_scale(max_abs[row]);
        is_rescaled = true;
      }
    }
    if (is_rescaled) gram = source_.compute_gram(origin_, scales);
  }
  const Vector roots = gram.diagonal().cwiseSqrt();
  const Vector inverse_roots = (roots.array() > 0).select(roots.cwiseInverse(), 0.0);
  cosines_ = inverse_roots.asDiagonal() * gram * inverse_roots.asDiagonal();
  // Lengths near the top of the range need a margin for their sums.
  unit_ = (scales.array() > 0 && scales.array() < 0x1p-960).any() ? 0x1p-64 : 1;
  lengths_ = (scales.array() > 0).select(roots.array() * unit_ / scales.array(), 0);
}

double GramEmbedding::compute_distance(Index from, Index to) const {
  const auto [shorter, longer] = std::minmax(lengths_[from], lengths_[to]);
  if (from == to || longer == 0) return 0;
  const double ratio = shorter / longer;
  return longer * std::sqrt(std::max(1 + ratio * (ratio - 2 * cosines_(to, from)), 0.0));
}

Vector GramEmbedding::compute_median_distances(const Vector& weights) const {
  return Vector::NullaryExpr(lengths_.size(), [&](Index row) {
    return is_finite_[row] ? compute_median_distance(row, weights) : kInfinity;
  });
}

double GramEmbedding::compute_median_distance(Index from, const Vector& weights) const {
  std::vector<std::pair<double, double>> distances(lengths_.size());
  double remaining_weight = 0;
  for (Index row = 0; row < lengths_.size(); ++row) {
    const double weight = is_finite_[row] ? weights[row] : 0;
    distances[row] = {compute_distance(from, row), weight};
    remaining_weight += weight * (0.5 + kTieMargin);
  }
  std::ranges::sort(distances);
  for (const auto& [distance, weight] : distances) {
    remaining_weight -= weight;
    if (remaining_weight < 0) return distance;
  }
  return distances.back().first;
}

/// A row near most others if the origin is far from them, and otherwise the origin. The random
/// candidates depend on the data, so the seed alone does not predict them.
Index GramEmbedding::find_central_row() {
  constexpr int kCandidateCount = 24;  // all miss the majority less than once in ten million
  random_.add_entropy(lengths_);
  Index best_row = origin_;
  double best_distance =
      compute_median_distance(origin_, sample_weights_) / kMaxOriginDistanceRatio;
  for (int candidate = 0; candidate < kCandidateCount; ++candidate) {
    const Index row = draw_row();
    if (const double distance = compute_median_distance(row, sample_weights_);
        distance < best_distance) {
      best_distance = distance;
      best_row = row;
    }
  }
  return best_row;
}

// With points = diag(lengths) L, a vector v is points' * a for a = diag(1 / lengths) L^-T v.
Matrix GramEmbedding::lift_vectors(const Matrix& vectors) const {
  const Vector factors = (lengths_.array() > 0).select(get_unit() / lengths_.array(), 0);
  Matrix coefficients = factors.asDiagonal() *
                        cholesky_factor_.transpose().triangularView<Eigen::Upper>().solve(vectors);
  coefficients.row(origin_) = -coefficients.colwise().sum();
  return source_.combine_rows(origin_, coefficients);
}

WeightRule GramEmbedding::lift_rule(WeightRule rule) const {
  RowScores& scores = rule.scores;
  const Index count = scores.directions.cols();
  const bool has_mean = scores.mean.size() > 0;
  Matrix vectors = Matrix::Zero(lengths_.size(), count + 2);
  if (count > 0) vectors.leftCols(count) = scores.directions;
  if (has_mean) vectors.col(count) = scores.mean;
  vectors.col(count + 1) = scores.transform.origin / get_unit();
  const Matrix lifted = lift_vectors(vectors);
  const Vector origin =
      source_.combine_rows(origin_, Vector::Unit(lengths_.size(), origin_)) + lifted.col(count + 1);

  // The norms are measured from the column medians, so the other scores move to that origin.
  const auto statistics = std::exchange(scores.precomputed_norms, nullptr);
  scores.transform = {
      statistics ? statistics->medians : Precision(source_.get_info().is_float32).round(origin),
      scores.transform.scale * get_unit()};
  if (statistics) {
    scores.column_factors = statistics->factors;
    scores.missing_scales = statistics->missing_scales;
  }
  const Vector shift = (origin - scores.transform.origin) * scores.transform.scale;
  scores.directions = lifted.leftCols(count);
  if (has_mean) scores.mean = lifted.col(count);
  scores.add_origin_shift(shift);
  return rule;
}

}  // namespace filterl2
