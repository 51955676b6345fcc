#pragma once

#include <stdexcept>
#include <string>

#include "filterl2/types.hpp"

namespace filterl2 {

/// The data contradicts sigma or eps.
struct FilterError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// NaN and inf are forbidden, or rows with inf hold at least half of the weight.
struct NonFiniteError : std::runtime_error {
  NonFiniteError() : std::runtime_error("too many rows contain NaN or inf") {}
};

/// One problem of a batch failed. The cause is the nested exception.
struct BatchError : std::runtime_error {
  explicit BatchError(Index problem_index)
      : std::runtime_error("problem " + std::to_string(problem_index) + " failed"),
        index(problem_index) {}
  Index index;
};

}  // namespace filterl2
