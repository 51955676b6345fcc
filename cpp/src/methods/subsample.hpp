#pragma once

#include "filterl2/backend.hpp"
#include "util/random.hpp"

namespace filterl2 {

struct SampleValues {
  Vector kept;         // relative to the rules under which the sample was drawn
  Vector weights;      // the current fraction of the total weight that each row stands for
  Vector row_weights;  // w c, for the leave-one-out factor
  Matrix scores;
};

/// The rows that quantiles come from: all of them, or a stratified sample by weight.
class Subsample {
 public:
  Subsample(Backend& source, const Rules& rules, Index max_size, Random& random);

  /// `rules` must start with those of the constructor. Also excludes rows that are not finite.
  SampleValues evaluate_rows(const Rules& rules, const RowScores& scores);
  /// The same without scores.
  SampleValues evaluate_weights(const Rules& rules);

  [[nodiscard]] bool is_complete() const { return draw_.backend == nullptr; }
  [[nodiscard]] Backend& get_backend() const { return is_complete() ? *source_ : *draw_.backend; }
  /// They sum to 1, unless no row is finite.
  [[nodiscard]] const Vector& get_weights() const { return weights_; }
  [[nodiscard]] double get_row_count() const {
    return static_cast<double>((weights_.array() > 0).count());
  }
  [[nodiscard]] double get_source_row_count() const {
    return is_complete() ? get_row_count() : draw_.positive_row_count;
  }
  /// The inverse of the mean positive w c in the source. Not for a complete sample.
  [[nodiscard]] double get_count_factor() const {
    return draw_.positive_row_count / draw_.total_weight;
  }
  /// Fractions of the sample are within this of the source's, except with probability 1e-6 (DKW).
  [[nodiscard]] double get_slack() const { return slack_; }

  /// The outliers' fraction of the sample may exceed `eps` by three standard errors.
  [[nodiscard]] double widen_eps(double eps) const {
    eps = std::max(eps, 0.0);
    return is_complete() ? eps
                         : std::min(eps + 3 * std::sqrt(eps / draw_.multiplicities.sum()), 0.5);
  }

 private:
  Backend* source_;
  Draw draw_;
  Vector weights_;
  std::size_t initial_rule_count_;
  Vector initial_kept_;  // empty for ones
  double slack_ = 0;
};

}  // namespace filterl2
