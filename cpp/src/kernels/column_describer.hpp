#pragma once

#include "kernels/matrix_products.hpp"
#include "kernels/quantiles.hpp"
#include "util/random.hpp"

namespace filterl2 {

/// One task's part of ColumnStatistics.
struct ColumnTotals {
  Eigen::Array<double, Eigen::Dynamic, 3> rows;  // the squares of both norms, and the fingerprint
  double max_step = 0;
  double max_tail_scale = 0;
};

/// Computes ColumnStatistics tile by tile.
template <class T>
class ColumnDescriber {
 public:
  /// Writes each column's entries of `statistics`, if the request needs them.
  ColumnDescriber(const ColumnRequest& request, const Vector& fill, ColumnStatistics& statistics)
      : request_(request), fill_(fill), statistics_(statistics), quantiles_(request.weights) {}

  /// `halves` holds x / 2. `presence` is null, or has its layout and is 0 where a cell is missing.
  void add_tile(const Panel<T> halves, const T* presence, Index first_column,
                ColumnTotals& totals) {
    const Index padded_width = simd::pad_count<T>(halves.column_count);
    terms_.setZero(4, padded_width);
    for (Index j = 0; j < halves.column_count; j += kLaneCount) {
      if (presence != nullptr) {
        quantiles_.sort_present_rows(halves.data + j, presence + j, halves.stride);
      } else {
        quantiles_.sort_rows(halves.data + j, halves.stride);
      }
      describe_lanes(j, std::min(kLaneCount, halves.column_count - j), first_column + j, totals);
      if (presence != nullptr) describe_clipped_cells(halves, presence, j, first_column + j);
    }
    const auto scale = simd::broadcast(static_cast<T>(2 * request_.scale));
    for (Index row = 0; row < halves.row_count; ++row) {
      auto norm = simd::broadcast(T{0});
      auto scaled_norm = norm;
      auto fingerprint = norm;
      for (Index j = 0; j < padded_width; j += kLaneCount) {
        const auto offset = simd::psub(simd::load(halves.row(row) + j), simd::load(&terms_(0, j)));
        const auto plain = simd::pmul(offset, scale);
        const auto scaled = simd::pmul(offset, simd::load(&terms_(1, j)));
        norm = simd::pmadd(plain, plain, norm);
        scaled_norm = simd::pmadd(scaled, scaled, scaled_norm);
        fingerprint = simd::pmadd(scaled, simd::load(&terms_(2, j)), fingerprint);
      }
      for (Index j = 0; presence != nullptr && j < padded_width; j += kLaneCount) {
        const auto absence =
            simd::psub(simd::broadcast(T{1}), simd::load(presence + row * halves.stride + j));
        const auto offset = simd::pmul(absence, simd::load(&terms_(3, j)));
        const auto plain = simd::pmul(offset, scale);
        const auto scaled = simd::pmul(offset, simd::load(&terms_(1, j)));
        norm = simd::pmadd(plain, plain, norm);
        scaled_norm = simd::pmadd(scaled, scaled, scaled_norm);
      }
      totals.rows(row, 0) += simd::predux(norm);
      totals.rows(row, 1) += simd::predux(scaled_norm);
      totals.rows(row, 2) += simd::predux(fingerprint);
    }
  }

 private:
  static constexpr Index kLaneCount = Quantiles<T>::kLaneCount;

  void describe_lanes(Index offset, Index lane_count, Index first_column, ColumnTotals& totals) {
    constexpr double kMaxFactor = std::numeric_limits<T>::max() / 2;
    const ScaleOptions& options = request_.scale_options;
    const double level = 1 - options.step_level / 2;
    const double eps = request_.eps;
    T* const medians = &terms_(0, offset);
    std::array<double, kLaneCount> short_sides;
    for (Index lane = 0; lane < lane_count; ++lane) {
      medians[lane] = quantiles_.get_median(lane);
      short_sides[lane] = std::min(quantiles_.get_quantile(lane, level) - medians[lane],
                                   medians[lane] - quantiles_.get_upper_quantile(lane, level));
    }
    quantiles_.fold(medians);
    for (Index lane = 0; lane < lane_count; ++lane) {
      const auto [mad, step, scale, tied] = quantiles_.estimate_scale(lane, 0, options);
      // A column whose short side ends near one MAD is skewed, and has a long tail on the other.
      double tail_scale = std::min(options.max_scale_growth * step,
                                   quantiles_.get_quantile(lane, 1 - eps) / options.tail_quantile);
      if (short_sides[lane] > mad)
        tail_scale = std::min(tail_scale, mad * (mad / (short_sides[lane] - mad)));
      // Outliers at the median can shrink the MAD, but this quantile far less.
      const double min_scale = quantiles_.get_quantile(lane, std::min(0.5 + eps, 1 - eps));
      const double divisor = std::max({scale, min_scale, tail_scale});
      const bool is_known = mad > 0 || 1 - tied >= request_.min_untied_fraction;
      const double factor = divisor > 0 && is_known ? std::min(1 / divisor, kMaxFactor) : 0;
      const Index column = first_column + lane;
      terms_(1, offset + lane) = static_cast<T>(factor);
      terms_(2, offset + lane) = static_cast<T>(1 + Random(column).draw_uniform());

      const double unit = 2 * request_.scale;
      totals.max_step = std::max(totals.max_step, step * unit);
      totals.max_tail_scale = std::max(totals.max_tail_scale, tail_scale * unit);
      if (!request_.needs_columns) continue;
      statistics_.medians[column] = 2.0 * medians[lane];
      statistics_.factors[column] = std::min(factor / unit, kMaxFactor);
      statistics_.steps[column] = step * unit;
      statistics_.tail_scales[column] = tail_scale * unit;
    }
  }

  void describe_clipped_cells(const Panel<T> halves, const T* presence, Index offset,
                              Index first_column) {
    using Lanes = Eigen::Array<T, 1, kLaneCount>;
    constexpr T kRadius = ColumnStatistics::kClipRadius;
    const Lanes medians = Lanes::Map(&terms_(0, offset));
    const Lanes factors = Lanes::Map(&terms_(1, offset));
    const double max_weight = request_.weights.maxCoeff();
    Lanes totals = Lanes::Zero();
    Lanes sums = totals;
    Lanes squares = totals;
    for (Index row = 0; row < halves.row_count; ++row) {
      if (request_.weights[row] == 0) continue;
      const Lanes offsets = (Lanes::Map(halves.row(row) + offset) - medians)
                                .min(std::numeric_limits<T>::max())
                                .max(std::numeric_limits<T>::lowest());
      const Lanes z = (offsets * factors).min(kRadius).max(-kRadius);
      const Lanes weights = Lanes::Map(presence + row * halves.stride + offset) *
                            static_cast<T>(request_.weights[row] / max_weight);
      totals += weights;
      sums += weights * z;
      squares += weights * z * z;
    }
    for (Index lane = 0; lane < std::min(kLaneCount, halves.column_count - offset); ++lane) {
      const Index column = first_column + lane;
      const double unit = factors[lane] > 0 && totals[lane] > 0 ? 1.0 / factors[lane] : 0;
      const double total = std::max<double>(totals[lane], kTiny);
      // The fill value's own offset is already in the norms.
      const double fill =
          std::min(std::abs(fill_[column] / 2 - medians[lane]) * factors[lane], double{kRadius});
      const double scale = unit * std::sqrt(std::max(squares[lane] / total - square(fill), 0.0));
      terms_(3, offset + lane) =
          static_cast<T>(std::min<double>(scale, std::numeric_limits<T>::max()));
      if (!request_.needs_columns) continue;
      statistics_.clipped_means[column] = 2 * (medians[lane] + unit * (sums[lane] / total));
      statistics_.missing_scales[column] = 2 * request_.scale * scale;
    }
  }

  const ColumnRequest& request_;
  const Vector& fill_;
  ColumnStatistics& statistics_;
  Quantiles<T> quantiles_;
  // For each column of the tile: median, factor, fingerprint coefficient, missing scale.
  RowMatrix<T> terms_;
};

}  // namespace filterl2
