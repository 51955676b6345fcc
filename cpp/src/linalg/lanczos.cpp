#include "linalg/lanczos.hpp"

#include <Eigen/Cholesky>
#include <Eigen/QR>
#include <algorithm>
#include <cmath>
#include <numbers>

namespace filterl2 {
namespace {

constexpr double kFailureProbability = 1e-9;
constexpr double kMinResidual = 1e-13;   // a shorter one is rounding error
constexpr double kMinPowerValue = 1e-6;  // of the top value; A v is otherwise mostly rounding error
constexpr Index kMaxBasisSize = 256;     // bounds memory; the upper bound is still valid there
// Over the limit any direction makes a valid step, so a clustered top is not worth resolving.
constexpr Index kMaxBasisSizeOverLimit = 96;

/// An orthonormal basis Q of the Krylov space, with T = Q'AQ and the residual R = AQ - QT,
/// of which only the last block is not zero.
class KrylovSpace {
 public:
  explicit KrylovSpace(const LanczosStart& start)
      : basis_(start.vectors.rows(), 4 * start.vectors.cols()) {
    append_vectors(start.vectors);
    // Q = vectors * C^+ for C = Q' vectors, so AQ needs no further product.
    const Matrix coordinates = get_basis().transpose() * start.vectors;
    append_product(start.product * coordinates.completeOrthogonalDecomposition().pseudoInverse());
  }

  /// Appends the residual and applies the operator to it. False if the space is invariant.
  bool extend(const Operator& apply) {
    const Index added_count = append_vectors(residual_);
    if (added_count > 0) append_product(apply(get_basis().rightCols(added_count)));
    return added_count > 0;
  }

  [[nodiscard]] Matrix::ConstColsBlockXpr get_basis() const { return basis_.leftCols(size_); }
  [[nodiscard]] const Matrix& get_projected() const { return projected_; }
  [[nodiscard]] const Matrix& get_residual() const { return residual_; }
  [[nodiscard]] Index get_size() const { return size_; }

 private:
  Index append_vectors(Matrix block) {
    const Index old_size = size_;
    const Index max_size = std::min(basis_.rows(), old_size + block.cols());
    if (max_size > basis_.cols()) basis_.conservativeResize(Eigen::NoChange, 2 * max_size);
    if (old_size > 0) block.noalias() -= get_basis() * (get_basis().transpose() * block).eval();
    for (Index j = 0; j < block.cols() && size_ < max_size; ++j) {
      auto vector = block.col(j);
      const double length = vector.norm();
      remove_span(vector, old_size);
      // After heavy cancellation, the remainder is no longer orthogonal to the basis.
      if (vector.norm() < 0.1 * length) remove_span(vector, 0);
      if (vector.norm() > kMinResidual) basis_.col(size_++) = vector.normalized();
    }
    return size_ - old_size;
  }

  void append_product(Matrix product) {
    residual_ = std::move(product);
    const Matrix overlap = get_basis().transpose() * residual_;
    residual_.noalias() -= get_basis() * overlap;
    projected_.conservativeResize(size_, size_);
    projected_.rightCols(overlap.cols()) = overlap;
    projected_.bottomRows(overlap.cols()) = overlap.transpose();
  }

  void remove_span(Eigen::Ref<Vector> vector, Index first) const {
    if (first == size_) return;
    const auto span = basis_.middleCols(first, size_ - first);
    vector.noalias() -= span * (span.transpose() * vector).eval();
  }

  Matrix basis_;
  Matrix projected_;
  Matrix residual_;
  Index size_ = 0;
};

/// |G'v| exceeds this for a fixed unit v, except with kFailureProbability, when G has
/// `random_count` columns from the unit cube: no section of that cube has volume above sqrt(2).
double compute_min_overlap(Index random_count) {
  const double half = 0.5 * static_cast<double>(random_count);
  const double unit_ball = std::pow(std::numbers::pi, half) / std::tgamma(half + 1);
  return std::pow(kFailureProbability / unit_ball, 0.5 / half) / std::numbers::sqrt2;
}

/// An eigenvector v with eigenvalue t has v'Q = v'R (t - T)^-1, so |G'v| <= |R (t - T)^-1 Q'G|.
/// Where that is too small for a random G, there is no eigenvalue. Searches down from the trace.
double find_upper_bound(const Spectrum& ritz, const Matrix& residual_gram, const Matrix& random) {
  const double top = ritz.values[0];
  const double min_square = square(compute_min_overlap(random.cols()));
  const Matrix last = ritz.vectors.bottomRows(residual_gram.rows());
  const Matrix first = ritz.vectors.topRows(random.rows()).transpose() * random;
  double upper_bound = std::max(1.0, top);
  Matrix scaled;
  Matrix overlap;
  while (upper_bound > top * (1 + 1e-6)) {
    const double trial = top + (upper_bound > 1.01 * top ? 0.7 : 0.1) * (upper_bound - top);
    scaled = (trial - ritz.values.array()).inverse().matrix().asDiagonal() * first;
    overlap = last.lazyProduct(scaled);
    if (!(residual_gram.lazyProduct(overlap).cwiseProduct(overlap).sum() < min_square)) break;
    upper_bound = trial;
  }
  return upper_bound;
}

}  // namespace

Spectrum solve_by_lanczos(const Operator& apply, const LanczosStart& start,
                          const LanczosOptions& options) {
  KrylovSpace space(start);
  const Matrix random = space.get_basis().transpose() * start.vectors.rightCols(start.random_count);
  Spectrum ritz;
  for (Index step = 1, next_check = options.min_step_count;; ++step) {
    const Index size = space.get_size();
    if (step >= next_check || size >= kMaxBasisSize) {
      // A check costs size^3, so checks become rarer.
      next_check = step + 1 + (start.vectors.cols() == 1 || size > 48 ? step / 2 : 0);
      ritz = solve_directly(space.get_projected(), size);
      const double top = ritz.values[0];
      const bool is_over_limit = top > options.limit;
      const Matrix residual_gram = space.get_residual().transpose() * space.get_residual();
      ritz.upper_bound = is_over_limit ? 1 : find_upper_bound(ritz, residual_gram, random);
      const Matrix last =
          ritz.vectors.bottomLeftCorner(residual_gram.rows(), std::min(options.count, size));
      ritz.is_converged = (residual_gram * last).cwiseProduct(last).colwise().sum().maxCoeff() <=
                          square(options.tolerance * top);
      const bool is_bounded =
          ritz.upper_bound <= options.limit && !(ritz.upper_bound > options.slack * top);
      const bool is_done = is_over_limit
                               ? ritz.is_converged || size >= kMaxBasisSizeOverLimit
                               : is_bounded && (ritz.is_converged || !options.requires_convergence);
      if (is_done || size >= kMaxBasisSize) break;
    }
    if (!space.extend(apply)) {
      // An invariant subspace that contains a random vector contains the top eigenvector.
      ritz = solve_directly(space.get_projected(), size);
      break;
    }
  }
  const Index count =
      std::min(std::max(options.count, start.vectors.cols() / 2), ritz.values.size());
  const Vector values = ritz.values.head(count);
  // The residuals give A v = v value + r without another product, and that is a better direction.
  const Vector factors =
      (values.array() > kMinPowerValue * values[0]).select(values.cwiseInverse(), 0);
  const Matrix& residual = space.get_residual();
  Matrix vectors = space.get_basis() * ritz.vectors.leftCols(count);
  vectors.noalias() +=
      residual * (ritz.vectors.bottomLeftCorner(residual.cols(), count) * factors.asDiagonal());
  Eigen::LLT<Matrix>(vectors.transpose() * vectors)
      .matrixU()
      .solveInPlace<Eigen::OnTheRight>(vectors);
  return {values, std::move(vectors), ritz.upper_bound, ritz.is_converged};
}

}  // namespace filterl2
