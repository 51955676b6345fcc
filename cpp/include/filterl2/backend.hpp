// The interface between the methods and the data. Below, w is a row's sample weight in [0, 1], and
// c is the fraction of it that the rules keep. A row with NaN or inf has w = c = 0.
//
// `fill_missing` gives a *filled* backend, where NaN is a missing cell that reads as its column's
// fill value. There only inf makes a row non-finite. A row with no cell at all has w = c = 0 too,
// but does not count in WeightTotals::nonfinite, and its outputs are weight 1 and score 0.
#pragma once

#include <memory>

#include "filterl2/options.hpp"
#include "filterl2/rules.hpp"

namespace filterl2 {

struct BackendInfo {
  Index row_count = 0;
  Index column_count = 0;
  bool is_float32 = false;  // the compute dtype
  bool is_weighted = false;
  bool supports_gram = true;
  bool has_pass_latency = false;  // one large product is then cheaper than several small ones
  bool is_filled = false;
};

struct MomentRequest {
  AffineTransform transform;
  bool needs_scatter = false;
  Matrix vectors;         // d x k; ignored if needs_scatter
  Vector column_factors;  // if not empty, selects Moments::max_norms
};

struct WeightTotals {
  double nonfinite = 0;  // sum of the sample weights of rows with NaN or inf
  double finite = 0;     // sum of w
  double surviving = 0;  // sum of w where c > 0
  double kept = 0;       // sum of w c
};

struct Moments {
  WeightTotals totals;
  double sum_of_squares = 0;  // sum of w c |y|^2; not finite if it overflows
  Vector sum;                 // sum of w c y
  Matrix product;             // S = sum of w c y y', or S * vectors
  Eigen::Array2d max_norms = Eigen::Array2d::Zero();  // kNorm and kScaledNorm, where w c > 0
  Vector present_weights;  // if filled: each column's sum of w c where its cell is present
};

/// Score s of a row is at the distance t = |s - centers_s|, and in the bin
/// floor(1 + log((t + offsets_s) / (radii_s + offsets_s)) / kBinWidth), clamped to kMaxBin.
/// Bin 0, inside the radius, is not counted. NaN is in the upper kMaxBin.
struct HistogramRequest {
  static constexpr double kBinWidth = 0.1;
  static constexpr Index kMaxBin = 128;

  Vector centers;
  Vector offsets;
  Vector radii;
  double count_factor = 1;
};

/// A row for each bin. Column s is the upper side of score s; the lower sides follow.
struct Histograms {
  Matrix weights;  // sums of w c
  Matrix counts;   // sums of min(w * count_factor, 1) c
};

struct RowValues {
  Vector sample_weights;  // w
  Vector kept;            // c
  Matrix scores;          // a row for each row
};

/// The rules for a robust scale where values tie. See docs/algorithm.md.
struct ScaleOptions {
  double step_level = 0;        // the quantile of the untied deviations that is the step
  double max_scale_growth = 1;  // the maximum scale, in steps
  double tail_quantile = 1;     // the standard normal quantile at 1 - step_level / 2
};

struct ColumnRequest {
  Vector weights;  // one for each row
  double eps = 0;
  ScaleOptions scale_options;
  double scale = 1;           // of the transform, whose origin is the column medians
  bool needs_columns = true;  // if false, the vectors of length d stay empty
  /// A column with a MAD of 0 has factor 0, if less than this fraction is untied.
  double min_untied_fraction = 0;
};

struct ColumnStatistics {
  Vector medians;  // in the units of x; the rest is in those of y
  Vector factors;  // 1 / max(robust scale, tail scale), or 0 for a constant column
  Vector steps;
  Vector tail_scales;
  // If filled, every statistic is that of the present cells, and a column with none of positive
  // weight is its fill value. These two clip each cell at kClipRadius / factor from the median.
  static constexpr double kClipRadius = 4;
  Vector clipped_means;  // in the units of x
  /// With these in RowScores, a missing cell adds as much to a squared norm as a present one does
  /// on average. `norms` include them.
  Vector missing_scales;
  double max_step = 0;
  double max_tail_scale = 0;
  Matrix norms;         // n x 2: kNorm and kScaledNorm; not finite if the row is not
  Vector fingerprints;  // equal for equal rows, and otherwise almost surely not
};

class Backend;

struct Draw {
  std::unique_ptr<Backend> backend;  // the distinct rows drawn, with their sample weights
  Vector multiplicities;
  double total_weight = 0;        // sum of w c over all rows
  double positive_row_count = 0;  // rows with w c > 0
};

/// Every method is a pure function of the data and its arguments, so calls may come in any order.
/// They are not const because a backend may cache the weights of a prefix of the rules.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  [[nodiscard]] virtual BackendInfo get_info() const = 0;

  /// The same data with a fill value for each column. Its subsamples are filled too.
  virtual std::unique_ptr<Backend> fill_missing(const Vector& fill) = 0;

  // One pass each. The size of the result does not depend on the row count.

  virtual Moments compute_moments(const Rules& rules, const MomentRequest& request) = 0;
  virtual Histograms compute_score_histograms(const Rules& rules, const RowScores& scores,
                                              const HistogramRequest& request) = 0;
  /// The maximum of |y . direction - center| where w c > 0.
  virtual double compute_max_score(const Rules& rules, const AffineTransform& transform,
                                   const Vector& direction, double center) = 0;
  /// The maximum absolute entry of x / 2 - origin / 2 where w c > 0.
  virtual double compute_max_abs(const Rules& rules, const Vector& origin) = 0;
  /// The rows at ascending `levels` in [0, 1) of the cumulative w c. With no rules, it reads no
  /// data, and rows with NaN or inf keep their sample weight. This backend must outlive the result.
  virtual Draw draw_subsample(const Rules& rules, const Vector& levels) = 0;

  // For few rows: a subsample, or wide data.

  virtual Vector get_sample_weights() = 0;
  virtual RowValues evaluate_rows(const Rules& rules, const RowScores& scores) = 0;
  /// Statistics are unspecified if a row with positive weight in `request` is not finite.
  virtual ColumnStatistics describe_columns(const ColumnRequest& request) = 0;
  /// If filled: for each row, the sum of the rows of the d x k `values` whose cells it has.
  virtual Matrix sum_present_cells(const Matrix& values) = 0;

  // For wide data. Here z_i = x_i / 2 - x_origin / 2, which cannot overflow.

  /// The dot products of the rows z_i * scales_i. A row with scale 0 is all zeros.
  virtual Matrix compute_gram(Index origin, const Vector& scales) = 0;
  /// The maximum absolute entry of each z_i, or inf if x_i is not finite. Origin -1 is zeros.
  virtual Vector compute_row_max_abs(Index origin) = 0;
  /// X' * coefficients, summed as offsets from x_origin. Each column of `coefficients` sums to
  /// 0 or 1. A row whose coefficients are 0 is skipped.
  virtual Matrix combine_rows(Index origin, const Matrix& coefficients) = 0;
  /// If filled: each column's sum of `weights` where its cell is present. A filled backend that
  /// lacks it does not support the Gram strategy.
  virtual Vector sum_present_weights(const Vector& weights) = 0;
};

/// For evaluating rules alone.
inline RowScores make_empty_scores(const Backend& backend) {
  return {{Vector::Zero(backend.get_info().column_count), 1}};
}

}  // namespace filterl2
