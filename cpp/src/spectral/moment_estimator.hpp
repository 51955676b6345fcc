// The mean and the top eigenpairs of the covariance, under any rules.
#pragma once

#include <optional>
#include <vector>

#include "filterl2/backend.hpp"
#include "filterl2/result.hpp"
#include "linalg/lanczos.hpp"
#include "util/precision.hpp"
#include "util/random.hpp"

namespace filterl2 {

enum class Accuracy : std::uint8_t {
  kRough,      // a few digits, or a fixed number of Lanczos steps
  kBounded,    // decides `sigma_limit`; converged over it, and tightly bounded under it
  kConverged,  // every eigenpair meets the tolerance
};

struct EigenOptions {
  Index count = 1;
  Accuracy accuracy = Accuracy::kRough;
  double sigma_limit = kInfinity;  // in the units of the data
  double tolerance = 0;            // raised to what the compute dtype can reach
};

/// Vectors and variances are in the coordinates of `transform`.
struct Estimate {
  AffineTransform transform;
  double unit = 1;  // the length in the backend's coordinates of a unit length in the data
  WeightTotals totals;
  Eigen::Array2d max_norms;
  Vector mean;
  Vector present_fractions;  // of the kept weight, if the backend is filled
  double trace = 0;
  Spectrum spectrum;

  [[nodiscard]] double get_removed() const {
    return std::max(1 - totals.kept / totals.finite, 0.0);
  }
  [[nodiscard]] double to_sigma(double variance) const {
    return std::sqrt(variance) / transform.scale / unit;
  }
  [[nodiscard]] double get_top_sigma() const { return to_sigma(spectrum.values[0]); }
  [[nodiscard]] Vector get_mean(const AffineTransform& target) const {
    const Vector half = transform.origin / 2 - target.origin / 2 + mean / 2 / transform.scale;
    return half * (2 * target.scale);
  }
};

class MomentEstimator {
 public:
  MomentEstimator(Backend& backend, const Options& options, double unit);

  /// The result is in `norms.transform`, unless that would lose precision. Its max_norms need
  /// `norms.column_factors`. If the rules remove every row, the trace is 0.
  Estimate estimate(const Rules& rules, const RowScores& norms, const EigenOptions& options);
  /// One pass, which throws NonFiniteError if such rows are forbidden or too many.
  Moments compute_moments(const Rules& rules, const MomentRequest& request);

  /// The last measurement of each prefix of `rules` that has one.
  [[nodiscard]] std::vector<Round> get_history(const Rules& rules) const;
  /// Its draws depend on every moment computed so far, so the seed alone does not predict them.
  Random& get_random() { return random_; }
  /// `values` must depend on every row.
  void add_entropy(const Vector& values) {
    random_.add_entropy(values);
    has_entropy_ = true;
  }

 private:
  struct Measurement {
    Rules::value_type last_rule;
    Round round;
  };

  void compute_stable_moments(const Rules& rules, MomentRequest request);
  bool update_transform(const Rules& rules, AffineTransform& transform);
  Spectrum solve_covariance(const EigenOptions& options);
  Spectrum solve_matrix_free(const Rules& rules, LanczosStart start, const EigenOptions& options);
  LanczosStart draw_start(const EigenOptions& options);
  [[nodiscard]] double get_slack() const;
  [[nodiscard]] LanczosOptions get_lanczos_options(const EigenOptions& options) const;
  [[nodiscard]] Matrix center_product(const Matrix& product, const Matrix& vectors) const;

  Backend& backend_;
  BackendInfo info_;
  Precision precision_;
  bool forbid_nonfinite_;
  bool uses_covariance_;
  Random random_;
  bool has_entropy_ = false;
  std::vector<Measurement> measurements_;

  // The last call.
  std::optional<Rules> rules_;
  EigenOptions options_;
  Matrix product_;
  Estimate estimate_;
};

}  // namespace filterl2
