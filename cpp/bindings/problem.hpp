// Views of NumPy arrays, which the caller keeps alive. Invalid ones raise TypeError or ValueError.
#pragma once

#include <pybind11/numpy.h>

#include "records.hpp"

namespace filterl2::bindings {

/// From a dict with the fields of Problem, but "blocks" in place of "view". Each block is a 2-D
/// array, or a list with one contiguous vector for each row.
Problem to_problem(const py::dict& fields);

/// While the GIL is released, checks for Ctrl-C and calls `progress(value_count)`. `progress` may
/// be None, and must outlive the result.
ExecutionOptions to_execution_options(Index thread_count, py::handle progress);

/// `value` itself. A conversion would return a temporary that a view could outlive.
py::array borrow_array(const char* name, py::handle value);

/// The data of a contiguous array of `size` values of T, or null for None.
template <class T>
const T* get_vector_data(const char* name, py::handle value, Index size) {
  if (value.is_none()) return nullptr;
  const py::array array = borrow_array(name, value);
  if (!py::array_t<T, py::array::c_style>::check_(array) ||
      reinterpret_cast<std::uintptr_t>(array.data()) % alignof(T) != 0) {
    throw py::type_error(std::string(name) + " must be a contiguous, aligned array of " +
                         py::str(py::dtype::of<T>()).cast<std::string>());
  }
  check_size(name, array.size(), size);
  return static_cast<const T*>(array.data());
}

}  // namespace filterl2::bindings
