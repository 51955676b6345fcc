// Wide data. Moments depend only on the distances between rows, so n rows of any length can be
// replaced by n points in n dimensions that have the same Gram matrix.
#pragma once

#include "filterl2/backend.hpp"
#include "util/random.hpp"

namespace filterl2 {

class GramEmbedding {
 public:
  /// `source` must outlive the embedding.
  GramEmbedding(Backend& source, std::uint64_t seed);

  [[nodiscard]] Backend& get_source() const { return source_; }
  /// A row of the source that is not finite is a row of NaN.
  [[nodiscard]] const RowMatrix<double>& get_points() const { return points_; }
  [[nodiscard]] const Vector& get_sample_weights() const { return sample_weights_; }
  /// The length among the points of a unit length in the source.
  [[nodiscard]] double get_unit() const { return unit_ / 2; }

  /// Between the points of two finite rows.
  [[nodiscard]] double compute_distance(Index from, Index to) const;
  /// Each point's weighted median distance to all points, or inf if its row is not finite.
  [[nodiscard]] Vector compute_median_distances(const Vector& weights) const;

  /// The vectors of the same length in the source's columns.
  [[nodiscard]] Matrix lift_vectors(const Matrix& vectors) const;
  /// The rule on the source's rows that does what `rule` does on the points.
  [[nodiscard]] WeightRule lift_rule(WeightRule rule) const;

 private:
  Index draw_row();
  void measure_rows();
  [[nodiscard]] double compute_median_distance(Index from, const Vector& weights) const;
  Index find_central_row();

  Backend& source_;
  Random random_;
  Vector sample_weights_;
  Eigen::ArrayX<bool> is_finite_;
  Index origin_ = 0;
  // The Gram matrix of z_i * unit_ as lengths and cosines, which keeps rows of any size in range.
  double unit_ = 1;
  Vector lengths_;
  Matrix cosines_;
  Matrix cholesky_factor_;  // of cosines_
  RowMatrix<double> points_;
};

}  // namespace filterl2
