// Weighted order statistics, for one packet's width of columns at a time. Each column is a lane.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "filterl2/backend.hpp"
#include "kernels/simd.hpp"
#include "kernels/sorting_network.hpp"

namespace filterl2 {

/// Fractions of the weight that differ by less than this are equal but for rounding.
inline constexpr double kWeightTolerance = 1e-10;
inline constexpr double kMadToSigma = 1.482602218505602;

struct RobustScale {
  double mad;
  double step;   // the normalized MAD, or a low quantile of the deviations that do not tie at it
  double scale;  // the normalized MAD, or the median of those deviations
  double tied;   // the fraction of the deviations that tie at the MAD
};

template <class T>
class Quantiles {
 public:
  static constexpr Index kLaneCount = simd::kWidth<T>;
  using Lanes = Eigen::Array<T, kLaneCount, 1>;

  /// Rows of weight 0 are ignored, unless all are.
  explicit Quantiles(const Vector& weights) {
    rows_.reserve(weights.size());
    for (Index row = 0; row < weights.size(); ++row) {
      if (weights[row] > 0) rows_.push_back(row);
    }
    const bool is_all_zero = rows_.empty();
    for (Index row = 0; is_all_zero && row < weights.size(); ++row) rows_.push_back(row);
    const bool has_equal_weights =
        is_all_zero || (weights.array() == weights.maxCoeff()).count() == std::ssize(rows_) ||
        repeat_rows(weights);
    count_ = std::ssize(rows_);
    equal_weight_ = 1 / static_cast<double>(count_);
    keys_.resize(std::bit_ceil(rows_.size()), kLaneCount);
    if (has_equal_weights) return;
    weights_ = weights(rows_) / weights.sum();
    payloads_.setZero(keys_.rows(), kLaneCount);
    cumulative_weights_.resize(count_, kLaneCount);
  }

  /// Sorts kLaneCount values from each row of a panel.
  void sort_rows(const T* values, Index stride) {
    for (Index i = 0; i < count_; ++i)
      simd::store(&keys_(i, 0), simd::load(values + rows_[i] * stride));
    sort_keys();
  }

  /// As `sort_rows`, but ignores values that are not finite, or where `presence` is 0.
  void sort_present_rows(const T* values, const T* presence, Index stride) {
    const auto infinity = simd::broadcast(T(kInfinity));
    auto counts = simd::broadcast(T{0});
    for (Index i = 0; i < count_; ++i) {
      const auto value = simd::load(values + rows_[i] * stride);
      const auto is_present = simd::load(presence + rows_[i] * stride);
      const auto is_used = simd::pand(simd::pcmp_lt(simd::pabs(value), infinity),
                                      simd::pcmp_lt(simd::broadcast(T{0}), is_present));
      simd::store(&keys_(i, 0), simd::pselect(is_used, value, infinity));
      counts = simd::padd(counts, simd::pand(is_used, is_present));
    }
    sort_keys();
    std::array<T, kLaneCount> ends;
    simd::store(ends.data(), counts);
    for (Index lane = 0; lane < kLaneCount; ++lane) {
      const Index end = std::min(static_cast<Index>(ends[lane]), count_);
      if (const T fill = values[rows_[0] * stride + lane]; end == 0)
        keys_.col(lane).head(count_).setConstant(std::isfinite(fill) ? fill : 0);
      totals_[lane] = end == 0 ? 1 : get_weight_below(lane, end);
    }
  }

  /// Sorts up to kLaneCount columns times `factor`, with NaN as inf.
  void sort_columns(const Eigen::Ref<const Matrix>& columns, double factor = 1) {
    if (columns.cols() < kLaneCount) keys_.topRows(count_).setZero();
    for (Index lane = 0; lane < columns.cols(); ++lane) {
      const double* const values = columns.col(lane).data();
      for (Index i = 0; i < count_; ++i)
        keys_(i, lane) = static_cast<T>(std::min(kInfinity, values[rows_[i]] * factor));
    }
    sort_keys();
  }

  /// Replaces the values by their sorted absolute deviations from kLaneCount `centers`.
  void fold(const T* centers) {
    const auto center = simd::load(centers);
    for (Index i = 0; i < count_; ++i) {
      simd::store(&keys_(i, 0), simd::pabs(simd::psub(simd::load(&keys_(i, 0)), center)));
    }
    merge_bitonic_lanes(get_packets());
    accumulate_weights();
  }

  /// The least value with at least `level` of the weight at or below it.
  [[nodiscard]] T get_quantile(Index lane, double level) const {
    return keys_(find_rank(lane, level - kWeightTolerance), lane);
  }

  /// The greatest value with at least `level` of the weight at or above it.
  [[nodiscard]] T get_upper_quantile(Index lane, double level) const {
    return keys_(find_rank(lane, 1 - level + kWeightTolerance), lane);
  }

  [[nodiscard]] T get_median(Index lane) const {
    return get_quantile(lane, 0.5) / 2 + get_upper_quantile(lane, 0.5) / 2;
  }

  /// Call after `fold`. No quantile above 1 - eps is used, since outliers could set it.
  [[nodiscard]] RobustScale estimate_scale(Index lane, double eps,
                                           const ScaleOptions& options) const {
    constexpr double kTieTolerance = 1e-6;
    Index first = find_rank(lane, 0.5 - kWeightTolerance);
    Index end = first + 1;
    const double mad = keys_(first, lane);
    while (first > 0 && keys_(first - 1, lane) >= mad * (1 - kTieTolerance)) --first;
    while (end < count_ && keys_(end, lane) <= mad * (1 + kTieTolerance)) ++end;
    const double tied =
        (get_weight_below(lane, end) - get_weight_below(lane, first)) / totals_[lane];
    const auto get_deviation = [&](double level) {
      return kMadToSigma * get_quantile(lane, std::min(std::max(level, 0.5), 1 - eps));
    };
    const double step = get_deviation(tied + (1 - tied) * options.step_level);
    return {mad, step, std::min(get_deviation((1 + tied) / 2), options.max_scale_growth * step),
            tied};
  }

  /// The start and the length of each lane's shortest interval with `fraction` of the weight.
  [[nodiscard]] std::array<Lanes, 2> find_shortest_intervals(double fraction) const {
    Lanes lows = Lanes::Zero();
    Lanes lengths = Lanes::Constant(T(kInfinity));
    std::array<Index, kLaneCount> lasts{};
    lasts.fill(weights_.size() > 0 ? 0 : find_rank(0, fraction - kWeightTolerance));
    for (Index first = 0; first < count_; ++first) {
      Lanes highs;
      if (weights_.size() == 0) {
        if (first + lasts[0] == count_) break;
        highs = keys_.row(first + lasts[0]);
      }
      for (Index lane = 0; lane < kLaneCount && weights_.size() > 0; ++lane) {
        const double level = get_weight_below(lane, first) + fraction - kWeightTolerance;
        Index& last = lasts[lane];
        while (last < count_ && cumulative_weights_(last, lane) < level) ++last;
        highs[lane] = last < count_ ? keys_(last, lane) : T(kInfinity);
      }
      const auto low = simd::load(&keys_(first, 0));
      const auto length = simd::psub(simd::load(highs.data()), low);
      const auto is_shorter = simd::pcmp_lt(length, simd::load(lengths.data()));
      simd::store(lows.data(), simd::pselect(is_shorter, low, simd::load(lows.data())));
      simd::store(lengths.data(), simd::pmin(length, simd::load(lengths.data())));
    }
    return {lows, lengths};
  }

  [[nodiscard]] Index get_count() const { return count_; }
  [[nodiscard]] T get_value(Index lane, Index rank) const { return keys_(rank, lane); }

  /// The fraction of the weight in the ranks below `rank`.
  [[nodiscard]] double get_weight_below(Index lane, Index rank) const {
    if (weights_.size() == 0) return static_cast<double>(rank) * equal_weight_;
    return rank == 0 ? 0 : cumulative_weights_(rank - 1, lane);
  }

  /// The first rank whose cumulative weight reaches `level`.
  [[nodiscard]] Index find_rank(Index lane, double level) const {
    level *= totals_[lane];
    if (weights_.size() == 0) {
      const double rank = level * static_cast<double>(count_);
      return rank > 0 ? static_cast<Index>(std::min(rank, static_cast<double>(count_ - 1))) : 0;
    }
    Index first = 0;
    for (Index length = count_; length > 1; length -= length / 2) {  // without branches
      first += cumulative_weights_(first + length / 2 - 1, lane) < level ? length / 2 : 0;
    }
    return first;
  }

 private:
  template <class Scalar>
  using Packets = Eigen::Matrix<Scalar, Eigen::Dynamic, kLaneCount,
                                kLaneCount == 1 ? Eigen::ColMajor : Eigen::RowMajor>;

  /// If the weights are small multiples of one, as in a sample by weight, lists each row that many
  /// times. Sorting twice as many values is faster than moving their weights with them.
  bool repeat_rows(const Vector& weights) {
    const Eigen::ArrayXd ratios = weights(rows_) / weights(rows_).minCoeff();
    const Eigen::ArrayXd counts = ratios.rint();
    if (!(counts.sum() <= 2 * static_cast<double>(counts.size()) &&
          (ratios - counts).abs().maxCoeff() < 1e-13))
      return false;
    for (Index i = 0; i < counts.size(); ++i)
      rows_.resize(rows_.size() + static_cast<Index>(counts[i]) - 1, Index{rows_[i]});
    return true;
  }

  PacketArray<T> get_packets() {
    return {keys_.data(), weights_.size() > 0 ? payloads_.data() : nullptr, count_};
  }

  void sort_keys() {
    keys_.bottomRows(keys_.rows() - count_).setConstant(T(kInfinity));
    for (Index i = 0; i < weights_.size(); ++i) payloads_.row(i).setConstant(static_cast<T>(i));
    sort_lanes(get_packets());
    accumulate_weights();
  }

  void accumulate_weights() {
    Eigen::Array<double, 1, kLaneCount> totals = Eigen::Array<double, 1, kLaneCount>::Zero();
    for (Index i = 0; i < weights_.size(); ++i) {
      for (Index lane = 0; lane < kLaneCount; ++lane) {
        totals[lane] += weights_[static_cast<Index>(payloads_(i, lane))];
      }
      cumulative_weights_.row(i) = totals;
    }
  }

  std::vector<Index> rows_;
  Index count_;
  double equal_weight_;
  Eigen::Array<double, kLaneCount, 1> totals_ =
      Eigen::Array<double, kLaneCount, 1>::Ones();  // of present values
  Packets<T> keys_;
  Vector weights_;       // normalized; empty if they are equal
  Packets<T> payloads_;  // indices into weights_
  Packets<double> cumulative_weights_;
};

}  // namespace filterl2
