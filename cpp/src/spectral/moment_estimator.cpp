#include "spectral/moment_estimator.hpp"

#include <algorithm>
#include <cmath>

#include "filterl2/errors.hpp"
#include "spectral/solver_strategy.hpp"

namespace filterl2 {
namespace {

constexpr Index kBlockSize = 8;            // as many products as hide behind reading the rows
constexpr Index kRoughStepCount = 3;       // resolves eigenvalues that are well above the rest
constexpr Index kMaxDirectSize = 128;      // beyond this, Lanczos converges sooner
constexpr Index kMaxRoughDirectSize = 40;  // beyond this, a rough Lanczos run is faster
constexpr double kMaxMeanSquare = 64;      // |mean|^2 / trace at which centering loses two digits
constexpr int kMaxTransformCount = 64;     // each gains at least seven digits, of 600 at most
constexpr double kMaxCheapPassSize = 1e6;  // in values; more passes then tighten the upper bound
constexpr double kCostlyPassSlack = 1.5;

}  // namespace

MomentEstimator::MomentEstimator(Backend& backend, const Options& options, double unit)
    : backend_(backend),
      info_(backend.get_info()),
      precision_(info_.is_float32),
      forbid_nonfinite_(options.forbid_nonfinite),
      uses_covariance_(select_row_strategy(info_, options.strategy) == SolverStrategy::kCovariance),
      random_(options.seed) {
  estimate_.unit = unit;
}

Estimate MomentEstimator::estimate(const Rules& rules, const RowScores& norms,
                                   const EigenOptions& options) {
  const bool has_moments = rules_ == rules;
  const bool is_bounded =
      has_moments && options.accuracy == Accuracy::kBounded && options.sigma_limit == kInfinity &&
      options.count == 1 &&
      estimate_.spectrum.upper_bound <= get_slack() * estimate_.spectrum.values[0];
  const bool is_accurate =
      options.accuracy == Accuracy::kRough || is_bounded ||
      (estimate_.spectrum.is_converged && options_.tolerance <= options.tolerance &&
       (options.count > 1 ||
        estimate_.spectrum.upper_bound <= 1.01 * estimate_.spectrum.values[0]));
  if (has_moments && options.count <= options_.count && is_accurate) return estimate_;

  // The first Lanczos product shares its pass with the mean, except in the very first: its start
  // vectors must depend on the data, or an attacker who knows the seed could be orthogonal to them.
  LanczosStart start{};
  if (!has_moments) {
    if (!uses_covariance_ && has_entropy_) start = draw_start(options);
    compute_stable_moments(
        rules, {norms.transform, uses_covariance_, start.vectors, norms.column_factors});
  }
  Spectrum spectrum{Vector::Zero(1), Matrix::Identity(info_.column_count, 1), 0, true};
  if (estimate_.trace > 0) {
    spectrum = uses_covariance_ ? solve_covariance(options)
                                : solve_matrix_free(rules, std::move(start), options);
  }
  spectrum.values *= estimate_.trace;
  spectrum.upper_bound *= estimate_.trace;
  estimate_.spectrum = std::move(spectrum);
  rules_ = rules;
  options_ = options;
  measurements_.push_back(
      {rules.empty() ? nullptr : rules.back(),
       {std::ssize(rules), estimate_.get_removed(), estimate_.get_top_sigma()}});
  return estimate_;
}

std::vector<Round> MomentEstimator::get_history(const Rules& rules) const {
  std::vector<Round> history;
  for (const auto& [last_rule, round] : measurements_) {
    const Index count = round.rule_count;
    if (count > std::ssize(rules) || (count > 0 && rules[count - 1] != last_rule)) continue;
    while (!history.empty() && history.back().rule_count >= count) history.pop_back();
    history.push_back(round);
  }
  return history;
}

Moments MomentEstimator::compute_moments(const Rules& rules, const MomentRequest& request) {
  Moments moments = backend_.compute_moments(rules, request);
  const WeightTotals& totals = moments.totals;
  if (totals.nonfinite >= totals.finite || (forbid_nonfinite_ && totals.nonfinite > 0)) {
    throw NonFiniteError();
  }
  add_entropy(moments.sum);
  add_entropy(Vector::Constant(1, moments.sum_of_squares));
  return moments;
}

void MomentEstimator::compute_stable_moments(const Rules& rules, MomentRequest request) {
  for (int attempt = 1;; ++attempt) {
    Moments moments = compute_moments(rules, request);
    const double weight = std::max(moments.totals.kept, kTiny);
    estimate_.transform = request.transform;
    estimate_.totals = moments.totals;
    // They are comparable with the caller's norms only in its transform.
    estimate_.max_norms = attempt == 1 ? moments.max_norms : Eigen::Array2d::Constant(kInfinity);
    estimate_.mean = moments.sum / weight;
    estimate_.present_fractions = moments.present_weights / weight;
    estimate_.trace = moments.sum_of_squares / weight;
    product_ = std::move(moments.product);
    const bool is_stable =
        attempt == kMaxTransformCount || !update_transform(rules, request.transform);
    estimate_.trace = std::max(0.0, estimate_.trace - estimate_.mean.squaredNorm());
    if (is_stable) return;
  }
}

/// Rescales if the mean square is out of range, or else recenters if the mean dominates it.
bool MomentEstimator::update_transform(const Rules& rules, AffineTransform& transform) {
  const double mean_square = estimate_.trace;
  if (!precision_.is_in_range(mean_square)) {
    const double max_abs = backend_.compute_max_abs(rules, transform.origin);
    const double scale = precision_.compute_scale(max_abs, precision_.target_max_abs);
    if (max_abs > 0 && std::exchange(transform.scale, scale) != scale) return true;
  }
  const double offset = estimate_.mean.squaredNorm();
  if (offset <= kMaxMeanSquare * (mean_square - offset)) return false;
  const Vector half = 0.5 * estimate_.mean / transform.scale;
  const Vector origin = precision_.round(transform.origin + half + half);
  return std::exchange(transform.origin, origin) != origin;
}

/// The covariance over its trace, times `vectors`, from the scatter matrix times `vectors`.
Matrix MomentEstimator::center_product(const Matrix& product, const Matrix& vectors) const {
  Matrix result = product * (1 / estimate_.totals.kept / estimate_.trace);
  result.noalias() -= estimate_.mean * (estimate_.mean.transpose() * vectors / estimate_.trace);
  return result;
}

LanczosStart MomentEstimator::draw_start(const EigenOptions& options) {
  // Products with an explicit matrix gain nothing from a block, unless several pairs are needed.
  const Index block_size =
      options.count == 1 && uses_covariance_ ? 1 : std::max(kBlockSize, options.count / 2);
  const Matrix& previous = estimate_.spectrum.vectors;
  const Index warm_count = options.count == 1 ? std::min(previous.cols(), block_size / 2) : 0;
  LanczosStart start{random_.draw_matrix(info_.column_count, block_size), block_size - warm_count};
  if (warm_count > 0) start.vectors.leftCols(warm_count) = previous.leftCols(warm_count);
  return start;
}

/// The most by which a bounded estimate's upper bound exceeds its top eigenvalue.
double MomentEstimator::get_slack() const {
  const auto pass_size =
      static_cast<double>(info_.row_count) * static_cast<double>(info_.column_count);
  return uses_covariance_ ? 1.001 : pass_size < kMaxCheapPassSize ? 1.01 : kCostlyPassSlack;
}

LanczosOptions MomentEstimator::get_lanczos_options(const EigenOptions& options) const {
  LanczosOptions lanczos{options.count, options.count > 1 ? kRoughStepCount : 1};
  lanczos.tolerance = std::max(options.tolerance, !info_.is_float32                         ? 1e-8
                                                  : options.count == 1 && !uses_covariance_ ? 2e-3
                                                                                            : 1e-5);
  if (options.count > kBlockSize) ++lanczos.min_step_count;
  lanczos.requires_convergence = options.accuracy == Accuracy::kConverged;
  // A wide block meets a loose bound in a step or two more, but a tight one only in a huge basis.
  if (options.accuracy == Accuracy::kBounded && get_slack() == kCostlyPassSlack)
    lanczos.slack = kCostlyPassSlack;
  if (options.accuracy == Accuracy::kRough || options.count > 1) return lanczos;
  const double limit = options.sigma_limit * estimate_.unit * estimate_.transform.scale;
  lanczos.limit = square(limit) / estimate_.trace;
  lanczos.slack = get_slack();
  lanczos.min_step_count = uses_covariance_ ? 6 : 1;
  return lanczos;
}

Spectrum MomentEstimator::solve_covariance(const EigenOptions& options) {
  const Index size = info_.column_count;
  Matrix covariance = product_ / estimate_.totals.kept;
  covariance.noalias() -= estimate_.mean.lazyProduct(estimate_.mean.transpose());
  covariance /= estimate_.trace;
  if (options.count == 1 && size <= kMaxSquaringSize) return solve_by_squaring(covariance);
  const bool is_rough = options.accuracy == Accuracy::kRough && options.count <= kBlockSize;
  if (options.count > 1 && size <= (is_rough ? kMaxRoughDirectSize : kMaxDirectSize)) {
    return solve_directly(covariance, options.count);
  }
  const auto apply = [&](const Matrix& vectors) -> Matrix { return covariance * vectors; };
  LanczosStart start = draw_start(options);
  start.product = apply(start.vectors);
  return solve_by_lanczos(apply, start, get_lanczos_options(options));
}

Spectrum MomentEstimator::solve_matrix_free(const Rules& rules, LanczosStart start,
                                            const EigenOptions& options) {
  const auto apply = [&](const Matrix& vectors) {
    const Moments moments = backend_.compute_moments(rules, {estimate_.transform, false, vectors});
    return center_product(moments.product, vectors);
  };
  if (start.vectors.size() > 0) {
    start.product = center_product(product_, start.vectors);
  } else {
    start = draw_start(options);
    start.product = apply(start.vectors);
  }
  return solve_by_lanczos(apply, start, get_lanczos_options(options));
}

}  // namespace filterl2
