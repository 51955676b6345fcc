#pragma once

#include "methods/filter_context.hpp"
#include "methods/score_statistics.hpp"

namespace filterl2 {

/// The rows of one histogram column beyond the start of bin `edge` + 1.
struct Tail {
  double strength = 0;  // the fraction of their weight to remove
  Index column = 0;
  Index edge = 0;
  double weight = 0;
  bool is_separated = false;            // whether the edge is in a gap, well beyond the core
  double max_log_likelihood_ratio = 0;  // over every tail within the budget
};

/// The tail with at most `budget` of weight that most exceeds the bound on inlier tails.
Tail find_tail(const Histograms& histograms, double budget);

/// The scores of one round of the tail test, calibrated on the subsample.
class TailScores {
 public:
  TailScores(FilterContext& context, ColumnProfile profile, Rules rules, double eps);

  /// Tests only the plain norm, given the largest scale of any projection or a lower bound on it.
  void set_max_scale(std::optional<double> max_scale);
  /// Tests both norms, and leave-one-out projections on the eigenvectors of `estimate`.
  void set_spectrum(const Estimate& estimate, bool uses_column_floors);

  /// Weights are fractions of the base weight, and counts are of distinct rows.
  [[nodiscard]] Histograms compute_sample_histograms() const;
  /// The same over every row of the source, in one pass.
  [[nodiscard]] Histograms compute_source_histograms(const Estimate& estimate) const;
  /// Whether either norm has a maximum well beyond that in the subsample.
  [[nodiscard]] bool has_unsampled_tail(const Estimate& estimate) const;

  [[nodiscard]] Rules::value_type make_rule(const Tail& tail) const;
  [[nodiscard]] const ColumnProfile& get_profile() const { return profile_; }

 private:
  void summarize_norms();
  void calibrate(const ScoreSummary& projections, double max_scale, bool uses_column_floors);

  FilterContext& context_;
  ColumnProfile profile_;
  Rules rules_;
  double eps_;
  RowScores definition_;
  SampleValues values_;
  ScoreSummary norms_;
  HistogramRequest request_;
};

}  // namespace filterl2
