// The top eigenpairs of a positive semi-definite operator whose trace is at most 1.
#pragma once

#include <functional>

#include "linalg/dense_eigensolver.hpp"

namespace filterl2 {

/// If the top Ritz value exceeds `limit`, Lanczos stops once it has converged. Otherwise it stops
/// once the upper bound is under `limit` and `slack`, and it has converged if that is required.
struct LanczosOptions {
  Index count = 1;  // eigenpairs to resolve; at least half a block is returned
  Index min_step_count = 1;
  double limit = kInfinity;
  double slack = kInfinity;  // the upper bound over the top Ritz value
  double tolerance = 0;      // each residual over the top Ritz value, at convergence
  bool requires_convergence = false;
};

/// The first block. The upper bound fails with probability under 1e-9 over its last
/// `random_count` columns, whose entries are uniform on [-1/2, 1/2).
struct LanczosStart {
  Matrix vectors;
  Index random_count;
  Matrix product;  // the operator times `vectors`
};

using Operator = std::function<Matrix(const Matrix&)>;

/// Block Lanczos with full reorthogonalization.
Spectrum solve_by_lanczos(const Operator& apply, const LanczosStart& start,
                          const LanczosOptions& options);

}  // namespace filterl2
