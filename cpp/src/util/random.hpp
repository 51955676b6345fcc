#pragma once

#include <bit>
#include <cstdint>

#include "filterl2/types.hpp"

namespace filterl2 {

/// SplitMix64. Unlike <random>, it is free to seed and draws the same numbers on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// Uniform on [0, 1).
  double draw_uniform() { return static_cast<double>(draw_bits() >> 11U) * 0x1p-53; }

  /// Independent entries, uniform on [-1/2, 1/2).
  Matrix draw_matrix(Index row_count, Index column_count) {
    Matrix entries(row_count, column_count);
    for (double& entry : entries.reshaped()) entry = draw_uniform() - 0.5;
    return entries;
  }

  std::uint64_t draw_bits() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31U);
  }

  /// Hashes `values` into the state, so that later draws depend on each of their bits.
  void add_entropy(const Vector& values) {
    for (const double value : values) state_ = draw_bits() ^ std::bit_cast<std::uint64_t>(value);
  }

 private:
  std::uint64_t state_;
};

}  // namespace filterl2
