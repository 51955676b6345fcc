// The top eigenpairs of a small positive semi-definite matrix with trace 1.
#pragma once

#include "filterl2/types.hpp"

namespace filterl2 {

struct Spectrum {
  Vector values;           // descending; unless converged, they may be too low
  Matrix vectors;          // orthonormal columns
  double upper_bound = 0;  // on the top eigenvalue
  bool is_converged = false;
};

/// By Eigen's QR algorithm. It reads the lower triangle, and allows any trace.
Spectrum solve_directly(const Matrix& matrix, Index count, bool needs_vectors = true);

inline constexpr Index kMaxSquaringSize = 40;  // beyond this, Lanczos is faster
/// The top eigenpair only.
Spectrum solve_by_squaring(const Matrix& matrix);

}  // namespace filterl2
