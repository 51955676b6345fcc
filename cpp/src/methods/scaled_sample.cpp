#include "methods/scaled_sample.hpp"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <string_view>
#include <unordered_map>

#include "kernels/missing_cell_solver.hpp"
#include "kernels/quantiles.hpp"

namespace filterl2 {
namespace {

constexpr double kMaxValue = 1e100;          // its square is finite even after whitening
constexpr double kMinVarianceRatio = 1e-14;  // to a column's variance; less is rounding error
constexpr int kMaxEmStepCount = 50;
constexpr double kEmTolerance = 0.01;  // on the logarithm of the volume

/// Calls `visit(row, solver, columns)` for each row of `rows` that has NaN in some columns.
template <class Visit>
void visit_gaps(const Matrix& rows, const Matrix& whitening, Visit visit) {
  MissingCellSolver solver(whitening);
  for (Index i = 0; i < rows.rows(); ++i) {
    const auto& columns = solver.select_columns([&](Index j) { return std::isnan(rows(i, j)); });
    if (!columns.empty()) visit(i, solver, columns);
  }
}

/// A missing cell is at the center.
Matrix center_rows(const Matrix& rows, const Vector& center) {
  return (rows.rowwise() - center.transpose()).unaryExpr([](double x) { return x == x ? x : 0; });
}

/// The largest fraction of the values, NaN aside, that repeat one other.
double compute_tied_fraction(const Eigen::ArrayXd& values) {
  std::unordered_map<double, double> counts;
  double max_count = 1;
  for (const double value : values) {
    if (!std::isnan(value)) max_count = std::max(max_count, ++counts[value]);
  }
  return (max_count - 1) / static_cast<double>(values.size() - values.isNaN().count());
}

}  // namespace

ScaledSample::ScaledSample(FilterContext& context, double eps)
    : transform_(context.get_profile().get_norms().transform),
      precision_(context.get_backend().get_info().is_float32),
      has_gaps_(context.has_gaps()) {
  Subsample& sample = context.get_sample();
  const Index column_count = transform_.origin.size();
  const Matrix identity = Matrix::Identity(column_count, column_count);
  SampleValues values = sample.evaluate_rows({}, {{transform_.origin, 0.5}, {}, identity});
  RowMatrix<double> halves = values.scores.rightCols(column_count).array() + 0.0;  // no -0
  values.scores = {};
  if (has_gaps_) {
    const Matrix presence = sample.get_backend().sum_present_cells(identity);
    halves = (presence.array() > 0).select(halves, std::nan(""));
  }
  merge_copies(halves, values);
  // Any other scale of the profile suits the largest column, and the least may have underflowed.
  if (transform_.scale == 1) {
    scale_columns(context.get_profile().get_statistics(), 1);
  } else {
    const ColumnRequest request{sample.get_weights(), kParameters.default_eps, kScaleOptions, 0.5};
    scale_columns(sample.get_backend().describe_columns(request), request.scale);
  }
  const double one_row = 1 / sample.get_row_count();
  steps_ = Vector::NullaryExpr(
      column_count, [&](Index column) { return estimate_step(column, std::max(eps, one_row)); });
}

void ScaledSample::merge_copies(const RowMatrix<double>& halves, const SampleValues& values) {
  std::unordered_map<std::string_view, Index> indices(halves.rows());
  std::vector<Index> first_copies;
  indices_.assign(halves.rows(), -1);
  for (Index row = 0; row < halves.rows(); ++row) {
    if (values.weights[row] == 0) continue;
    const std::string_view bytes(reinterpret_cast<const char*>(halves.row(row).data()),
                                 halves.cols() * sizeof(double));
    const auto [entry, is_new] = indices.emplace(bytes, std::ssize(first_copies));
    if (is_new) first_copies.push_back(row);
    indices_[row] = entry->second;
  }
  rows_ = halves(first_copies, Eigen::indexing::all);
  weights_ = sum_copies(values.weights);
}

Vector ScaledSample::sum_copies(const Vector& values) const {
  Vector sums = Vector::Zero(rows_.rows());
  for (Index row = 0; row < values.size(); ++row) {
    if (indices_[row] >= 0) sums[indices_[row]] += values[row];
  }
  return sums;
}

/// `columns` are in a transform with `scale`, and rows_ in one with 1/2.
void ScaledSample::scale_columns(const ColumnStatistics& columns, double scale) {
  units_.resize(rows_.cols());
  for (Index j = 0; j < rows_.cols(); ++j) {
    auto values = rows_.col(j).array();
    // A column without a scale is nearly constant, and any of its magnitudes will do.
    units_[j] =
        columns.factors[j] == 0
            ? values.isNaN().select(0, values.abs()).maxCoeff()
            : std::min(1 / columns.factors[j], kParameters.max_scale_growth * columns.steps[j]) /
                  (2 * scale);
    units_[j] = std::min(units_[j], 1 / kTiny);
    if (units_[j] == 0) units_[j] = std::abs(transform_.origin[j]) / 2;
    if (units_[j] == 0) continue;
    values = values.unaryExpr(
        [&](double value) { return std::clamp(value / units_[j], -kMaxValue, kMaxValue); });
  }
  // Midway between the units, both the rows and their whitening are in range.
  const auto has_unit = units_.array() > 0;
  transform_.scale =
      precision_.compute_scale(std::sqrt(has_unit.select(units_, units_.maxCoeff()).minCoeff()) *
                               std::sqrt(units_.maxCoeff()));
  units_ = has_unit.select(units_ * (2 * transform_.scale), 1.0);
}

/// A column's typical deviation from its median, in proportion to how many of its values tie. That
/// is a step of a discrete column, and 0 for a continuous one. The largest `eps` cannot set it.
double ScaledSample::estimate_step(Index column, double eps) const {
  const auto values = rows_.col(column).array();
  const Vector weights = values.isNaN().select(0, weights_);
  const double tied = (values == 0).select(weights, 0).sum() / std::max(weights.sum(), kTiny);
  if (tied < 0.5 && (values == 0).count() < 2) return 0;
  Quantiles<double> deviations(weights);
  deviations.sort_columns(values.abs().matrix());
  const auto get_untied_quantile = [&](double level) {
    return deviations.get_quantile(0, std::min(tied + (1 - tied) * level, 1 - eps));
  };
  const double deviation =
      std::min(get_untied_quantile(0.5),
               kParameters.max_scale_growth * get_untied_quantile(kParameters.default_eps));
  if (tied >= 0.5) return deviation;
  // A minority can tie in a column that is otherwise continuous, and has values near the median.
  const double min_deviation = (values.abs() > 0).select(values.abs(), kInfinity).minCoeff();
  return std::min(deviation * std::min(2 * compute_tied_fraction(values), 1.0), min_deviation);
}

Gaussian ScaledSample::fit_gaussian(const Vector& weights, Gaussian start, double row_count,
                                    bool adds_steps) const {
  const Index column_count = rows_.cols();
  if (start.mean.size() == 0) {
    const Matrix identity = Matrix::Identity(column_count, column_count);
    start = {Vector::Zero(column_count), identity, 0, identity, identity};
  }
  for (int step = 1;; ++step) {
    Matrix offsets = center_rows(rows_, start.mean);
    Matrix covariance = Matrix::Zero(column_count, column_count);
    if (has_gaps_) {
      const Matrix points = offsets * start.whitening;
      visit_gaps(rows_, start.whitening, [&](Index row, const auto& solver, const auto& columns) {
        Vector point = points.row(row);
        offsets(row, columns) = -solver.complete_row(point).transpose();
        covariance(columns, columns) += weights[row] * solver.compute_covariance();
      });
    }
    const Vector offset = offsets.transpose() * weights;
    offsets = weights.cwiseSqrt().asDiagonal() * (offsets.rowwise() - offset.transpose());
    covariance.selfadjointView<Eigen::Lower>().rankUpdate(offsets.transpose());
    Gaussian next = regularize(start.mean + offset, covariance.selfadjointView<Eigen::Lower>(),
                               row_count, adds_steps);
    const double growth =
        (next.root.diagonal().array() / start.root.diagonal().array()).log().sum();
    if (!has_gaps_ || step == kMaxEmStepCount || std::abs(growth) < kEmTolerance) return next;
    start = std::move(next);
  }
}

Gaussian ScaledSample::regularize(Vector mean, Matrix covariance, double row_count,
                                  bool adds_steps) const {
  const Index size = mean.size();
  const double full_rank_count =
      kMahalanobisParameters.rows_per_column * static_cast<double>(size + 1);
  const double shrinkage = std::max(1 - row_count / full_rank_count, 0.0);
  const Eigen::ArrayXd variances = covariance.diagonal();
  // The rounding of a stored value, and that of whitening it in the compute dtype.
  const Eigen::ArrayXd magnitudes =
      (transform_.origin.array().abs() * transform_.scale / units_.array()).min(kMaxValue);
  const Eigen::ArrayXd noise = (precision_.epsilon * (2 * magnitudes + 16)).square() +
                               (adds_steps ? 1.0 : 0.0) * steps_.array().square();
  covariance *= 1 - shrinkage;
  Eigen::LLT<Matrix> cholesky;
  for (double ratio = kMinVarianceRatio;; ratio *= 16) {
    covariance.diagonal() = variances + noise + ratio * variances.max(1.0);
    if (cholesky.compute(covariance).info() == Eigen::Success) break;
  }
  return {std::move(mean), std::move(covariance), shrinkage, cholesky.matrixL(),
          cholesky.matrixU().solve(Matrix::Identity(size, size))};
}

WhitenedRows ScaledSample::whiten_rows(const Vector& center, const Matrix& whitening) const {
  WhitenedRows result{center_rows(rows_, center) * whitening, Vector::Zero(rows_.rows())};
  if (has_gaps_) {
    visit_gaps(rows_, whitening, [&](Index row, const auto& solver, const auto& columns) {
      Vector point = result.points.row(row);
      solver.complete_row(point);
      result.points.row(row) = point;
      result.squared_norms[row] = static_cast<double>(columns.size());
    });
  }
  for (const auto& column : result.points.colwise()) result.squared_norms += column.cwiseAbs2();
  return result;
}

Vector ScaledSample::lift_point(const Vector& point) const {
  const Vector half = 0.5 * point.cwiseProduct(units_) / transform_.scale;
  return precision_.round(transform_.origin + half + half);
}

Vector ScaledSample::round_point(const Vector& point) const {
  const Vector half = lift_point(point) / 2 - transform_.origin / 2;
  return (half * (2 * transform_.scale)).cwiseQuotient(units_);
}

AffineTransform ScaledSample::lift_transform(const Vector& center, const Matrix& whitening) const {
  return {lift_point(center), transform_.scale, units_.cwiseInverse().asDiagonal() * whitening};
}

Matrix ScaledSample::lift_covariance(const Matrix& covariance) const {
  const Matrix lifted = Matrix(units_.asDiagonal() * covariance * units_.asDiagonal()) /
                        transform_.scale / transform_.scale;
  return lifted.selfadjointView<Eigen::Lower>();
}

}  // namespace filterl2
