// A row's missing cells under a whitening W. The values that make the whitened row shortest are
// their conditional means, and its length is then the Mahalanobis distance of the present cells.
#pragma once

#include <Eigen/QR>
#include <vector>

#include "filterl2/types.hpp"

namespace filterl2 {

class MissingCellSolver {
 public:
  /// `whitening` must outlive the solver.
  explicit MissingCellSolver(const Matrix& whitening) : whitening_(whitening) {}

  /// Selects the columns for which `is_missing` holds, and returns them.
  template <class IsMissing>
  const std::vector<Index>& select_columns(IsMissing is_missing) {
    columns_.clear();
    for (Index j = 0; j < whitening_.rows(); ++j) {
      if (is_missing(j)) columns_.push_back(j);
    }
    if (!columns_.empty()) {
      basis_ = whitening_(columns_, Eigen::indexing::all).transpose();
      decomposition_.compute(basis_);
    }
    return columns_;
  }

  /// Shortens the whitened row, and returns what that subtracts from its missing cells.
  Vector complete_row(Vector& whitened) const {
    Vector changes = decomposition_.solve(whitened);
    whitened.noalias() -= basis_ * changes;
    return changes;
  }

  /// The covariance of the missing cells, given the present ones.
  [[nodiscard]] Matrix compute_covariance() const {
    const Index count = std::ssize(columns_);
    const Matrix root =
        decomposition_.matrixQR().topRows(count).triangularView<Eigen::Upper>().solve(
            Matrix::Identity(count, count));
    return root.lazyProduct(root.transpose());
  }

 private:
  const Matrix& whitening_;
  std::vector<Index> columns_;
  Matrix basis_;
  Eigen::HouseholderQR<Matrix> decomposition_;
};

}  // namespace filterl2
