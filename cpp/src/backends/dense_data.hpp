#pragma once

#include "filterl2/filterl2.hpp"

namespace filterl2 {

/// What the passes of a dense backend read.
struct DenseData : Problem {
  Vector fill;                     // empty unless NaN is a missing cell
  Eigen::ArrayX<bool> empty_rows;  // true for a row with no cell; empty if there is none

  [[nodiscard]] bool is_filled() const { return fill.size() > 0; }
  [[nodiscard]] bool is_empty(Index row) const { return empty_rows.size() > 0 && empty_rows[row]; }

  /// `width` values of a row from `column` on, with its missing cells filled.
  template <class T>
  void read_row(Index row, Index column, Index width, T* out) const {
    view.read_rows({row, 1}, column, width, out, 0);
    if (!is_filled()) return;
    auto values = Eigen::ArrayX<T>::Map(out, width);
    values = values.isNaN().select(fill.segment(column, width).array().template cast<T>(), values);
  }
};

}  // namespace filterl2
