// The backend for data in memory, which it reads in place one tile at a time.
#pragma once

#include <optional>

#include "backends/dense_data.hpp"
#include "backends/weight_cache.hpp"
#include "filterl2/filterl2.hpp"
#include "util/parallel_reduce.hpp"

namespace filterl2 {

class DenseBackend final : public Backend {
 public:
  /// `caches_norms` spends a value for each row to make `compute_max_score` skip most rows.
  DenseBackend(Problem problem, const ExecutionOptions& execution, bool caches_norms = false);

  [[nodiscard]] BackendInfo get_info() const override;
  std::unique_ptr<Backend> fill_missing(const Vector& fill) override;
  Moments compute_moments(const Rules& rules, const MomentRequest& request) override;
  Histograms compute_score_histograms(const Rules& rules, const RowScores& scores,
                                      const HistogramRequest& request) override;
  double compute_max_score(const Rules& rules, const AffineTransform& transform,
                           const Vector& direction, double center) override;
  double compute_max_abs(const Rules& rules, const Vector& origin) override;
  Draw draw_subsample(const Rules& rules, const Vector& levels) override;
  Vector get_sample_weights() override;
  RowValues evaluate_rows(const Rules& rules, const RowScores& scores) override;
  ColumnStatistics describe_columns(const ColumnRequest& request) override;
  Matrix sum_present_cells(const Matrix& values) override;
  Matrix compute_gram(Index origin, const Vector& scales) override;
  Vector compute_row_max_abs(Index origin) override;
  Matrix combine_rows(Index origin, const Matrix& coefficients) override;
  Vector sum_present_weights(const Vector& weights) override;

  /// The weight cache then shares the array that `write_row_outputs` will get for the weights.
  void share_weight_output(double* weights) { cache_.set_buffer(weights); }
  /// Makes these rows count as having no cell.
  void set_empty_rows(Eigen::ArrayX<bool> is_empty);
  Vector compute_kept(const Rules& rules);
  /// Writes the kept fractions and, if there is a `scorer`, its scores plus 1 for outliers.
  void write_row_outputs(const Rules& rules, const std::optional<OutlierScorer>& scorer,
                         RowOutputs outputs);
  /// Writes the mean under `weights`, which have a positive sum and skip rows that are not finite.
  template <class Out>
  void write_mean(const Vector& weights, Out* mean);
  /// Each row's greatest margin under the binary rules, or twice the
  /// fraction that it loses to the others if that is greater. So it exceeds 1 for outliers.
  Vector compute_margins(const Rules& rules);

 private:
  /// Calls `function` with a value of the compute dtype.
  template <class Function>
  auto dispatch(Function function) {
    return problem_.view.is_float32() ? function(0.0F) : function(0.0);
  }
  /// As RowPass::reduce, with a tile's scores as the last argument of `visit`.
  template <class MakePart, class Visit, class Merge>
  void reduce_scores(const Rules&, const RowScores&, MakePart make_part, Visit visit, Merge merge);
  template <class Visit>
  void visit_scores(const Rules& rules, const RowScores& scores, Visit visit);
  template <class Out>
  void write_combinations(Index origin, const Matrix& coefficients, Out* out);

  DenseData problem_;
  ParallelExecutor executor_;
  WeightCache cache_;
  // The squared norms in norm_transform_, as float so that they cost 4 bytes a row.
  Eigen::VectorXf squared_norms_;
  std::optional<AffineTransform> norm_transform_;
  std::optional<Eigen::ArrayX<bool>> found_empty_rows_;  // kept between calls of fill_missing
  Vector sample_weights_;  // what `problem_` points to, in a subsample
};

}  // namespace filterl2
