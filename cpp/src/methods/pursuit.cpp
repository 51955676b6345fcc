// Whitened rows have unit variance in every direction, so outliers that inflate one show only in
// that the other rows are then narrow along it. Directions are rows here, and so are the columns.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/matrix_products.hpp"
#include "kernels/quantiles.hpp"
#include "methods/mahalanobis.hpp"

namespace filterl2 {
namespace {

constexpr Index kStartCount = 16;
constexpr Index kHalf = kStartCount / 2;
constexpr int kPowerStepCount = 4;
constexpr int kSearchStepCount = 6;
constexpr int kRefinementStepCount = 4;
constexpr float kMaxCoordinate = 1e6;  // only a row of negligible weight can exceed it

static_assert(kParameters.breakdown == 0.45, "update the normal quantile below");
constexpr double kCoreWidth = 2 * 0.7554150263604693;

using Floats = RowMatrix<float>;
using FloatArray = Eigen::Array<float, 1, Eigen::Dynamic>;

class Pursuit {
 public:
  Pursuit(const Matrix& points, const Vector& weights)
      : count_(points.rows()),
        columns_(Floats::Zero(points.cols(), simd::pad_count<float>(count_))),
        weights_(FloatArray::Zero(columns_.cols())),
        quantiles_(count_rows(weights)) {
    columns_.leftCols(count_) =
        points.transpose().cast<float>().cwiseMin(kMaxCoordinate).cwiseMax(-kMaxCoordinate);
    weights_.head(count_) = weights.cast<float>();
  }

  /// The skewness vector, rows of every length, and those rows turned towards extreme kurtosis.
  Floats select_starts() {
    FloatArray norms = FloatArray::Zero(weights_.size());
    for (const auto& column : columns_.rowwise()) norms += column.array().square();
    norms = norms.sqrt();
    std::vector<Index> order(count_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Index row) { return norms[row]; });
    Floats rows(kHalf, columns_.rows());
    for (Index i = 0; i < kHalf; ++i)
      rows.row(i) = columns_.col(order[i * (count_ - 1) / (kHalf - 1)]).normalized();

    const FloatArray excess = norms - (norms * weights_).sum();
    Floats kurtotic = rows;
    for (int step = 0; step < kPowerStepCount; ++step) {
      project(kurtotic).array().rowwise() *= excess;
      kurtotic = normalize_rows(sum_points());
    }
    values_ = excess;
    Floats starts(kStartCount, columns_.rows());
    starts << normalize_rows(sum_points()), rows.bottomRows(kHalf - 1), kurtotic;
    return starts;
  }

  /// A FastICA step: an even contrast finds a cluster on one side, and an odd one on both.
  Floats search(const Floats& directions) {
    Eigen::VectorXf slopes(kStartCount);
    project(directions);
    FloatArray k;
    for (Index i = 0; i < kStartCount; ++i) {
      auto u = values_.row(i).array();
      k = (1 + u.square() * 0.25F).inverse();
      if (i < kHalf) {
        slopes[i] = (weights_ * u * k.square()).sum() / -2;
        u = k;
      } else {
        slopes[i] = (weights_ * k.square() * (1 - u.square() * k)).sum();
        u *= k.square();
      }
    }
    return normalize_rows(sum_points() - slopes.asDiagonal() * directions);
  }

  /// Regressing on the rows outside the core gives the direction that best separates them.
  Floats refine(const Floats& directions) {
    const Cores cores = find_cores(directions);
    for (Index i = 0; i < kStartCount; ++i) {
      auto u = values_.row(i).array();
      const double radius = kMahalanobisParameters.pursuit_radius * cores.scales[i];
      u -= static_cast<float>(cores.centers[i]);
      u *= 1 -
           (1 - (u * static_cast<float>(1 / std::max(radius, 1e-9))).square().min(1.0F)).square();
    }
    return normalize_rows(sum_points());
  }

  /// The midpoint and normalized length of the shortest interval with most of the weight.
  Cores find_cores(const Floats& directions) {
    constexpr Index kLaneCount = Quantiles<float>::kLaneCount;
    Cores cores{directions.transpose().cast<double>(), Vector(kStartCount), Vector(kStartCount)};
    transposed_ = project(directions).transpose();
    for (Index first = 0; first < kStartCount; first += kLaneCount) {
      quantiles_.sort_rows(&transposed_(0, first), kStartCount);
      const auto [lows, lengths] = quantiles_.find_shortest_intervals(1 - kParameters.breakdown);
      cores.centers.segment<kLaneCount>(first) = (lows + lengths / 2).cast<double>();
      cores.scales.segment<kLaneCount>(first) = lengths.cast<double>() / kCoreWidth;
    }
    return cores;
  }

  /// Along each direction of the last projection.
  [[nodiscard]] Eigen::ArrayXd compute_mean_squares() const {
    return (values_.array().square().rowwise() * weights_).cast<double>().rowwise().sum();
  }

 private:
  static Floats normalize_rows(Floats vectors) {
    for (auto vector : vectors.rowwise()) vector.normalize();
    return vectors;
  }

  Floats& project(const Floats& directions) {
    values_.setZero(directions.rows(), columns_.cols());
    add_product(as_strided_block(directions), as_panel(columns_, count_), as_panel(values_, count_),
                Triangle::kBoth);
    return values_;
  }

  /// The points times their weights and each row of values_.
  Floats sum_points() {
    values_.array().rowwise() *= weights_;
    Floats sums = Floats::Zero(values_.rows(), columns_.rows());
    add_dots(as_panel(values_, count_), as_panel(columns_, count_), as_panel(sums, sums.cols()),
             Triangle::kBoth);
    return sums;
  }

  Index count_;
  Floats columns_;
  FloatArray weights_;
  Quantiles<float> quantiles_;
  Floats values_;  // a row for each direction
  Floats transposed_;
};

}  // namespace

Cores find_narrow_cores(const Matrix& points, const Vector& weights) {
  Pursuit pursuit(points, weights);
  const Floats starts = pursuit.select_starts();
  Floats directions = starts;
  for (int step = 0; step < kSearchStepCount; ++step) directions = pursuit.search(directions);
  directions.row(1) = starts.row(0);  // those steps are unstable beside a large, tight cluster
  for (int step = 0; step < kRefinementStepCount; ++step) directions = pursuit.refine(directions);
  Cores cores = pursuit.find_cores(directions);
  // What the rows lack of a unit variance is noise that the covariance adds to each of them.
  cores.scales =
      (cores.scales.array().square() + (1 - pursuit.compute_mean_squares()).max(0.0)).sqrt();
  return cores;
}

}  // namespace filterl2
