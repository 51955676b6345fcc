#pragma once

#include <algorithm>
#include <cmath>

#include "filterl2/types.hpp"

namespace filterl2 {

/// The limits of a backend's compute dtype.
struct Precision {
  explicit Precision(bool uses_float32)
      : is_float32(uses_float32),
        epsilon(is_float32 ? 0x1p-23 : 0x1p-52),
        min_square(is_float32 ? 0x1p-60 : 0x1p-400),
        max_square(is_float32 ? 0x1p+110 : 0x1p+600),
        target_max_abs(is_float32 ? 0x1p+36 : 0x1p+200) {}

  /// The representable power of two that takes `length` nearest to `target`.
  [[nodiscard]] double compute_scale(double length, double target = 1) const {
    if (!(length > 0)) return 1;
    const int max_exponent = is_float32 ? 125 : 1021;
    const int exponent = std::ilogb(target) - std::ilogb(std::min(length, 0x1p1023));
    return std::ldexp(1.0, std::clamp(exponent, -max_exponent, max_exponent));
  }

  [[nodiscard]] bool is_in_range(double sum_of_squares) const {
    return sum_of_squares > min_square && sum_of_squares < max_square;
  }

  [[nodiscard]] Vector round(const Vector& values) const {
    return is_float32 ? Vector(values.cast<float>().cast<double>()) : values;
  }

  bool is_float32;
  double epsilon;
  double min_square;  // sums of squares between these two neither underflow nor overflow
  double max_square;
  double target_max_abs;  // large, so that rows of small weight do not underflow
};

}  // namespace filterl2
