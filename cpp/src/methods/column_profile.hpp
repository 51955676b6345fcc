#pragma once

#include "filterl2/backend.hpp"
#include "spectral/gram_embedding.hpp"

namespace filterl2 {

/// The robust location and scales of the columns, and the two norms that they define.
class ColumnProfile {
 public:
  /// With an `embedding`, the columns are those of its source, and `rows` is not read.
  /// If it also `ignores_columns`, a row's norm is its median distance to the rows, and costs no
  /// pass.
  ColumnProfile(Backend& rows, const GramEmbedding* embedding, ColumnRequest request,
                bool ignores_columns);
  /// For rows whose axes are arbitrary. `step` is that of every direction.
  ColumnProfile(const Vector& norms, Index column_count, double step);

  [[nodiscard]] const RowScores& get_norms() const { return norms_; }
  [[nodiscard]] const ColumnStatistics& get_statistics() const { return *statistics_; }

  /// For each direction, the largest step (column 0) and tail scale (column 1) that any one column
  /// contributes along it. Values under `min_floor` may be returned as 0.
  [[nodiscard]] Matrix compute_floors(const Matrix& directions, double min_floor) const;

 private:
  const GramEmbedding* embedding_ = nullptr;
  ColumnRequest request_;
  std::shared_ptr<const ColumnStatistics> statistics_;
  RowScores norms_;
};

/// The mean number of copies of a distinct row, in a sample and in its source.
struct CopyCounts {
  double sample;
  double source;
};

CopyCounts estimate_copy_counts(const Vector& fingerprints, const Vector& weights,
                                double source_row_count);

}  // namespace filterl2
