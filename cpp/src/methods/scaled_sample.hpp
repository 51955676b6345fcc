#pragma once

#include "methods/filter_context.hpp"

namespace filterl2 {

/// A mean and a covariance, in the coordinates of a ScaledSample.
struct Gaussian {
  Vector mean;
  Matrix covariance;
  double shrinkage = 0;  // the fraction of each correlation that was removed
  Matrix root;           // lower triangular, with root * root' = covariance
  Matrix whitening;      // the inverse of root'
};

/// How much each row counts as evidence: a heavy row is still one observation.
inline Vector count_rows(const Vector& weights) {
  return (weights * (static_cast<double>((weights.array() > 0).count()) / weights.sum()))
      .cwiseMin(1);
}

struct WhitenedRows {
  Matrix points;
  Vector squared_norms;  // plus 1 for each missing cell
};

/// A copy of the subsample's distinct rows of positive weight, less the column medians and over the
/// column scales. Missing cells are NaN.
class ScaledSample {
 public:
  ScaledSample(FilterContext& context, double eps);

  [[nodiscard]] const Matrix& get_rows() const { return rows_; }
  /// They sum to 1.
  [[nodiscard]] const Vector& get_weights() const { return weights_; }
  /// For each row, the sum over its copies of `values`, which are for the rows of the subsample.
  [[nodiscard]] Vector sum_copies(const Vector& values) const;
  [[nodiscard]] bool has_gaps() const { return has_gaps_; }

  /// The moments under `weights`, which sum to 1. With gaps, it takes EM steps from `start`, which
  /// may be empty. The other arguments are those of `regularize`.
  [[nodiscard]] Gaussian fit_gaussian(const Vector& weights, Gaussian start, double row_count,
                                      bool adds_steps) const;
  /// Shrinks `covariance`, that of `row_count` rows, so that it has an inverse. `adds_steps` widens
  /// each column whose values tie, so that no step is a gap.
  [[nodiscard]] Gaussian regularize(Vector mean, Matrix covariance, double row_count,
                                    bool adds_steps) const;
  [[nodiscard]] WhitenedRows whiten_rows(const Vector& center, const Matrix& whitening) const;

  /// The nearest point that the source's compute dtype can hold.
  [[nodiscard]] Vector round_point(const Vector& point) const;
  /// The transform that does to the source's rows what `whiten_rows` does to these.
  [[nodiscard]] AffineTransform lift_transform(const Vector& center, const Matrix& whitening) const;
  /// In the units of the source.
  [[nodiscard]] Matrix lift_covariance(const Matrix& covariance) const;

 private:
  void merge_copies(const RowMatrix<double>& halves, const SampleValues& values);
  void scale_columns(const ColumnStatistics& columns, double scale);
  [[nodiscard]] double estimate_step(Index column, double eps) const;
  [[nodiscard]] Vector lift_point(const Vector& point) const;

  AffineTransform transform_;
  Precision precision_;
  std::vector<Index> indices_;  // in rows_ of each row of the subsample, or -1
  Vector weights_;
  Vector units_;  // of each column, after transform_
  Matrix rows_;
  bool has_gaps_;
  Vector steps_;
};

}  // namespace filterl2
