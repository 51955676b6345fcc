#include "linalg/dense_eigensolver.hpp"

#include <Eigen/Eigenvalues>
#include <algorithm>
#include <cmath>

#include "kernels/matrix_products.hpp"
#include "kernels/simd.hpp"

namespace filterl2 {

Spectrum solve_directly(const Matrix& matrix, Index count, bool needs_vectors) {
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(
      matrix, needs_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  count = std::min(count, matrix.rows());
  const Vector values = solver.eigenvalues().tail(count).reverse().cwiseMax(0.0);
  if (!needs_vectors) return {values};
  return {values, solver.eigenvectors().rightCols(count).rowwise().reverse(), values[0], true};
}

// Repeated squaring of A, normalized to trace 1, converges to vv' for the top eigenvector v. Each
// trace(A^m)^(1/m) bounds the top eigenvalue from above. Nothing depends on a start vector.
Spectrum solve_by_squaring(const Matrix& matrix) {
  constexpr int kMaxSquaringCount = 24;  // eigenvalues that are still mixed agree to seven digits
  constexpr double kTraceTolerance = 1e-7;  // the squaring that measures it squares it too
  const Index size = matrix.rows();
  RowMatrix<double> power = RowMatrix<double>::Zero(size, simd::pad_count<double>(size));
  power.leftCols(size) = matrix.transpose();
  RowMatrix<double> next(size, power.cols());
  double log_upper_bound = 0;
  for (int squarings = 1; squarings <= kMaxSquaringCount; ++squarings) {
    next.setZero();
    add_product(as_strided_block(power), as_panel(power, size), as_panel(next, size),
                Triangle::kBoth);
    const double trace = next.diagonal().sum();
    if (trace == 0) return {Vector::Zero(1), Matrix::Identity(size, 1), 0, true};
    power = next * (1 / trace);
    log_upper_bound += std::ldexp(std::log(trace), -squarings);
    if (std::abs(trace - 1) < kTraceTolerance) break;
  }
  Index pivot = 0;
  power.diagonal().maxCoeff(&pivot);
  const Vector vector = power.row(pivot).head(size).normalized();
  const double value = std::max(0.0, vector.dot(matrix.lazyProduct(vector)));
  return {Vector::Constant(1, value), vector, std::max(value, std::exp(log_upper_bound)), true};
}

}  // namespace filterl2
