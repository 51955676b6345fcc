// What the steps of a method share: the data, its subsample, and the reference weights.
#pragma once

#include <optional>

#include "methods/column_profile.hpp"
#include "methods/parameters.hpp"
#include "methods/subsample.hpp"
#include "spectral/moment_estimator.hpp"

namespace filterl2 {

class FilterContext {
 public:
  /// `embedding` is null unless `backend` holds its points. Call `set_base_rules` next.
  FilterContext(Backend& backend, const GramEmbedding* embedding, const Options& options);

  /// Gives the rows these `norms` about the origin, and each direction at least `min_scale`, in
  /// place of all that depends on the columns. `options.sample_size` must cover every row.
  void ignore_columns(const Vector& norms, double min_scale);
  /// Makes the weights under `rules`, which keep `kept_fraction`, those that count as all of the
  /// weight. Draws the subsample under them, and profiles its columns.
  void set_base_rules(Rules rules, double kept_fraction);
  /// Redraws the subsample at its maximum size, unless it has that size or is complete.
  bool enlarge_sample();

  /// Profiles the columns of the subsample under `weights`.
  [[nodiscard]] ColumnProfile profile_columns(const Vector& weights, double eps) const;
  /// The rows drawn depend on the seed and on every sum computed so far.
  Subsample draw_sample(Index size) {
    if (isotropic_profile_) size = sample_size_;  // its norms are indexed by row
    return {backend_, base_rules_, size, estimator_.get_random()};
  }

  /// In the transform of `profile`, which is by default that of the base weights.
  Estimate estimate(const Rules& rules, const EigenOptions& options = {kRank},
                    const ColumnProfile* profile = nullptr);
  /// For each row of `sample`, the fraction of each direction's square in the cells that it has.
  /// Empty if no cell is missing.
  [[nodiscard]] Matrix compute_coverages(const Subsample& sample, const Matrix& directions) const;
  /// The factors of RowScores that subtract a row's own contribution from the top `rank`
  /// eigenvectors, for scores in a transform with `scale`.
  [[nodiscard]] Vector compute_leverage_factors(const Estimate& estimate, Index rank,
                                                double scale) const;
  /// The fraction of the base weight that is removed.
  [[nodiscard]] double get_removed(const Estimate& estimate) const {
    return 1 - estimate.totals.kept / get_base_weight(estimate);
  }
  [[nodiscard]] double get_base_weight(const Estimate& estimate) const {
    return estimate.totals.finite * base_fraction_;
  }
  /// For eigenvectors that decide weights. A subsample's own error is larger than 1e-2.
  EigenOptions get_converged_options() {
    return {kRank, Accuracy::kConverged, kInfinity, get_sample().is_complete() ? 0 : 1e-2};
  }

  [[nodiscard]] bool is_adversarial() const { return options_.attacker_fraction.has_value(); }
  /// The maximum fraction of the weight in one row.
  [[nodiscard]] double get_max_row_fraction() const {
    const Subsample& sample = sample_.value();
    return sample.get_weights().maxCoeff() * sample.get_row_count() / sample.get_source_row_count();
  }
  /// The fraction of the attackers beyond the first.
  [[nodiscard]] double get_colluder_fraction() const {
    const double count =
        options_.attacker_fraction.value_or(0) * sample_.value().get_source_row_count();
    return 1 - 1 / std::max(count, 1.0);
  }
  [[nodiscard]] bool has_gaps() const {
    return (embedding_ != nullptr ? embedding_->get_source() : backend_).get_info().is_filled;
  }
  [[nodiscard]] bool is_embedded() const { return embedding_ != nullptr; }
  [[nodiscard]] const GramEmbedding* get_embedding() const { return embedding_; }
  [[nodiscard]] Backend& get_backend() const { return backend_; }
  [[nodiscard]] const Rules& get_base_rules() const { return base_rules_; }
  [[nodiscard]] const ColumnProfile& get_profile() const { return profile_.value(); }
  [[nodiscard]] const CopyCounts& get_copy_counts() const { return copy_counts_; }
  MomentEstimator& get_estimator() { return estimator_; }
  [[nodiscard]] Index get_sample_size() const { return sample_size_; }
  Subsample& get_sample() { return sample_.value(); }

 private:
  bool exclude_nonfinite_rows();

  Backend& backend_;
  const GramEmbedding* embedding_;  // null if the method does not use the source's columns
  const Options& options_;
  Index sample_size_;
  MomentEstimator estimator_;
  Rules base_rules_;
  double base_fraction_ = 1;
  std::optional<Subsample> sample_;
  std::optional<ColumnProfile> profile_;
  std::optional<ColumnProfile> isotropic_profile_;
  CopyCounts copy_counts_{1, 1};
};

}  // namespace filterl2
