#pragma once

#include "filterl2/backend.hpp"
#include "kernels/row_scores.hpp"
#include "kernels/tile_loader.hpp"

namespace filterl2 {

/// Evaluates RowScores on tiles that were loaded with their transform.
template <class T>
class ScoreEvaluator {
 public:
  /// `definition` must outlive the evaluator. Unless `needs_norm`, that score is 0.
  explicit ScoreEvaluator(const RowScores& definition, bool needs_norm = true)
      : definition_(definition),
        directions_(stack_directions(definition)),
        column_factors_(definition.column_factors),
        missing_squares_(stack_missing_squares(definition)),
        mean_square_(definition.mean.squaredNorm()),
        needs_norm_(needs_norm || definition.missing_scales.size() > 0) {}

  /// `weights` are w c. Unused norms are set to 0.
  void evaluate(Tile<T>& tile, RowRange rows, const ConstVectorRef& weights,
                Eigen::Ref<Matrix> scores) const {
    const T* const squares = tile.get_squares();
    scores.leftCols(RowScores::kFirstProjection).setZero();
    if (definition_.precomputed_norms) {
      scores.leftCols(2) = definition_.precomputed_norms->norms.middleRows(rows.first, rows.count);
    } else if (needs_norm_) {
      write_roots(squares, rows.count, scores.col(RowScores::kNorm).data());
    }
    if (definition_.column_factors.size() > 0) {
      write_roots(tile.compute_scaled_squares(column_factors_.values.data()), rows.count,
                  scores.col(RowScores::kScaledNorm).data());
    }
    if (missing_squares_.get_count() > 0 && tile.get_presence().data != nullptr)
      add_missing_squares(tile, scores);
    if (directions_.get_count() == 0) return;
    const Panel<T> projections = tile.project(directions_);
    const Index rank = definition_.directions.cols();
    for (Index j = 0; j < rank; ++j) {
      std::copy_n(projections.row(j), rows.count,
                  scores.col(RowScores::kFirstProjection + j).data());
    }
    if (definition_.mean.size() > 0) {
      double* const distances = scores.col(RowScores::kMeanDistance).data();
      const T* const products = projections.row(rank);
      for (Index i = 0; i < rows.count; ++i) {
        const double value = squares[i] - 2.0 * products[i] + mean_square_;
        distances[i] = std::sqrt(value < 0 ? 0 : value);
      }
    }
    center_projections(definition_, weights, scores);
  }

 private:
  static Matrix stack_directions(const RowScores& definition) {
    const Index rank = definition.directions.cols();
    Matrix stacked(definition.transform.origin.size(), rank + (definition.mean.size() > 0 ? 1 : 0));
    if (rank > 0) stacked.leftCols(rank) = definition.directions;
    if (definition.mean.size() > 0) stacked.col(rank) = definition.mean;
    return stacked;
  }

  static Matrix stack_missing_squares(const RowScores& definition) {
    const Vector& scales = definition.missing_scales;
    const Vector& factors = definition.column_factors;
    if (scales.size() == 0) return {};
    Matrix stacked(scales.size(), factors.size() > 0 ? 2 : 1);
    stacked.col(0) = scales;
    if (factors.size() > 0) stacked.col(1) = scales.cwiseProduct(factors);
    return stacked.cwiseAbs2().cwiseMin(std::numeric_limits<T>::max());
  }

  void add_missing_squares(Tile<T>& tile, Eigen::Ref<Matrix> scores) const {
    const Panel<T> sums = tile.project_missing(missing_squares_);
    for (Index s = 0; s < sums.row_count; ++s) {
      for (Index i = 0; i < scores.rows(); ++i)
        scores(i, s) = std::sqrt(square(scores(i, s)) + sums.row(s)[i]);
    }
  }

  // Not Eigen's sqrt, which is approximate for float and turns inf into NaN.
  static void write_roots(const T* squares, Index count, double* roots) {
    for (Index i = 0; i < count; ++i) roots[i] = std::sqrt(squares[i]);
  }

  const RowScores& definition_;
  PackedDirections<T> directions_;
  PackedDirections<T> column_factors_;
  PackedDirections<T> missing_squares_;
  double mean_square_;
  bool needs_norm_;
};

}  // namespace filterl2
