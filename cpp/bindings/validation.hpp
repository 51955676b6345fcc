// Checks on what Python passes to the core, which trusts every shape and index that it is given.
#pragma once

#include <stdexcept>
#include <string>

#include "filterl2/types.hpp"

namespace filterl2::bindings {

/// Raises ValueError in Python unless `condition` holds.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

inline void check_size(const char* name, Index size, Index expected) {
  if (size == expected) return;
  throw std::invalid_argument(std::string(name) + " has size " + std::to_string(size) +
                              "; expected " + std::to_string(expected));
}

template <class Dense>
void check_shape(const char* name, const Dense& matrix, Index row_count, Index column_count) {
  if (matrix.rows() == row_count && matrix.cols() == column_count) return;
  const auto format_shape = [](Index height, Index width) {
    return "(" + std::to_string(height) + ", " + std::to_string(width) + ")";
  };
  throw std::invalid_argument(std::string(name) + " has shape " +
                              format_shape(matrix.rows(), matrix.cols()) + "; expected " +
                              format_shape(row_count, column_count));
}

inline void check_optional_size(const char* name, Index size, Index expected) {
  if (size > 0) check_size(name, size, expected);
}

/// `directions` has a vector in each column, and may have none.
inline void check_directions(const char* name, const Matrix& directions, Index column_count) {
  if (directions.cols() > 0) check_shape(name, directions, column_count, directions.cols());
}

/// Rejects NaN too.
template <class Dense>
void check_unit_interval(const char* name, const Dense& values) {
  const double* const data = values.data();
  Index valid_count = 0;
  for (Index i = 0; i < values.size(); ++i) {
    valid_count += static_cast<int>(data[i] >= 0) & static_cast<int>(data[i] <= 1);
  }
  if (valid_count < values.size()) {
    throw std::invalid_argument(std::string(name) + " must be in [0, 1]");
  }
}

}  // namespace filterl2::bindings
