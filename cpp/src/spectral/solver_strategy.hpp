// Selects a solver strategy by its products per value: d / 2 for the covariance, n / 2 for the Gram
// matrix, and about 160 for matrix-free Lanczos, which also stores dozens of vectors of length d.
#pragma once

#include <algorithm>

#include "filterl2/backend.hpp"

namespace filterl2 {

inline bool should_use_gram(const BackendInfo& info, SolverStrategy requested) {
  if (info.is_filled && !info.supports_gram) return false;
  if (requested != SolverStrategy::kAuto) return requested == SolverStrategy::kGram;
  constexpr Index kMaxRowCount = 1280;
  const Index n = info.row_count;
  if (!info.supports_gram || n > kMaxRowCount) return false;
  // Rounds on the embedding are serial and cost about n^3, against n d for each pass they save.
  const Index min_column_count = info.has_pass_latency ? (n > kMaxRowCount / 2 ? 65536 : 1024)
                                                       : std::max<Index>(n * n / 16, 128);
  return info.column_count >= std::max(min_column_count, 4 * n);
}

/// kCovariance or kMatrixFree, for the data or for its Gram embedding.
inline SolverStrategy select_row_strategy(const BackendInfo& info, SolverStrategy requested) {
  if (requested == SolverStrategy::kCovariance || requested == SolverStrategy::kMatrixFree) {
    return requested;
  }
  const Index max_column_count =
      info.has_pass_latency ? 1024 : std::clamp<Index>(info.row_count, 64, 192);
  return info.column_count <= max_column_count ? SolverStrategy::kCovariance
                                               : SolverStrategy::kMatrixFree;
}

}  // namespace filterl2
