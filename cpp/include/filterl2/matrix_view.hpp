// A read-only view of the caller's data, in any dtype and layout.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "filterl2/types.hpp"

namespace filterl2 {

enum class DType : std::uint8_t {
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kLongDouble,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
};

template <class T>
inline constexpr DType kDTypeOf = std::is_same_v<T, float> ? DType::kFloat32 : DType::kFloat64;

/// Adjacent columns of one dtype: an array, a column of a data frame, or a layer of a model.
struct ColumnBlock {
  const std::byte* data = nullptr;
  Index width = 0;
  Index row_stride = 0;     // in bytes, of any sign and alignment
  Index column_stride = 0;  // likewise
  DType dtype = DType::kFloat64;
  bool is_byte_swapped = false;
  std::vector<const std::byte*> row_starts;  // replaces `data` when rows are separate arrays
  bool has_aligned_row_starts = false;       // set by MatrixView
};

/// `count` rows from `first` on. If `indices` is not null, those are positions in it.
struct RowRange {
  Index first = 0;
  Index count = 0;
  const Index* indices = nullptr;

  Index operator[](Index position) const {
    return indices != nullptr ? indices[first + position] : first + position;
  }
};

/// Addresses.
struct ByteRange {
  std::uintptr_t begin;
  std::uintptr_t end;
};

class MatrixView {
 public:
  /// `append_ranges` leaves out shorter parts of columns.
  static constexpr Index kMinColumnRangeBytes = 256;

  MatrixView(Index row_count, std::vector<ColumnBlock> blocks);

  /// A view of a dense Eigen matrix of float or double, which must outlive it.
  template <class Dense>
  static MatrixView from_eigen(const Dense& matrix) {
    using Scalar = typename Dense::Scalar;
    static_assert(std::is_same_v<Scalar, float> || std::is_same_v<Scalar, double>);
    constexpr Index kSize = sizeof(Scalar);
    return {matrix.rows(),
            {{reinterpret_cast<const std::byte*>(matrix.data()), matrix.cols(),
              matrix.rowStride() * kSize, matrix.colStride() * kSize, kDTypeOf<Scalar>}}};
  }

  [[nodiscard]] MatrixView select_rows(std::vector<Index> indices) const;

  [[nodiscard]] Index get_row_count() const { return row_count_; }
  [[nodiscard]] Index get_column_count() const { return block_starts_.back(); }
  /// Whether float32 holds every value exactly, and so is the compute dtype.
  [[nodiscard]] bool is_float32() const { return is_float32_; }
  /// Whether the stride within a column is less than the stride within a row.
  [[nodiscard]] bool is_column_major() const { return is_column_major_; }

  /// Copies `width` columns from `column` on into the rows of `out`, which are `stride` apart.
  template <class T>
  void read_rows(RowRange rows, Index column, Index width, T* out, Index stride) const;

  /// The start and the row stride of some columns if they are contiguous T, and otherwise null.
  /// Index the rows with `to_source_rows`.
  template <class T>
  [[nodiscard]] std::pair<const T*, Index> find_rows(Index column, Index width) const {
    const std::size_t index = find_block(column);
    const ColumnBlock& block = blocks_[index];
    if (block.column_stride != sizeof(T) || column + width > block_starts_[index + 1]) return {};
    return {find_values<T>(index, column), block.row_stride / Index{sizeof(T)}};
  }

  /// If each row of some columns is a separate array of T, a function from a row to its start.
  template <class T>
  [[nodiscard]] auto find_separate_rows(Index column, Index width) const {
    const std::size_t index = find_block(column);
    const ColumnBlock& block = blocks_[index];
    const auto find_row = [this, &block, offset = column - block_starts_[index]](Index row) {
      return reinterpret_cast<const T*>(get_row_start(block, row)) + offset;
    };
    const bool is_readable = block.has_aligned_row_starts && block.dtype == kDTypeOf<T> &&
                             !block.is_byte_swapped && block.column_stride == sizeof(T) &&
                             column + width <= block_starts_[index + 1];
    return is_readable ? std::optional(find_row) : std::nullopt;
  }

  /// The same rows in the underlying arrays, unless that would need a new list of indices.
  [[nodiscard]] std::optional<RowRange> to_source_rows(RowRange rows) const {
    if (!selection_) return rows;
    if (rows.indices != nullptr) return std::nullopt;
    return RowRange{rows.first, rows.count, selection_->data()};
  }

  /// Part of a column if it is contiguous T, and otherwise null.
  template <class T>
  [[nodiscard]] const T* find_column(RowRange rows, Index column) const {
    const std::size_t index = find_block(column);
    if (rows.indices != nullptr || selection_ || blocks_[index].row_stride != sizeof(T))
      return nullptr;
    const T* const start = find_values<T>(index, column);
    return start != nullptr ? start + rows.first : nullptr;
  }

  /// The same in place if possible, and otherwise copied to `buffer`.
  template <class T>
  [[nodiscard]] const T* get_column(RowRange rows, Index column, T* buffer) const {
    if (const T* const start = find_column<T>(rows, column)) return start;
    read_column(rows, column, buffer);
    return buffer;
  }

  /// Appends ranges, none empty, that hold those cells of adjacent `rows` which are contiguous.
  void append_ranges(RowRange rows, Index column, Index width,
                     std::vector<ByteRange>& ranges) const;

  [[nodiscard]] bool is_row_finite(Index row, bool ignores_nan) const;
  /// Whether any of the first few values is NaN.
  [[nodiscard]] bool starts_with_nan() const;
  /// For each row, whether every value is NaN.
  [[nodiscard]] Eigen::ArrayX<bool> find_empty_rows() const;

 private:
  template <class T>
  void read_column(RowRange rows, Index column, T* out) const;

  /// The first value of a column if its block is an array of aligned T, and otherwise null.
  template <class T>
  [[nodiscard]] const T* find_values(std::size_t index, Index column) const {
    const ColumnBlock& block = blocks_[index];
    if (block.dtype != kDTypeOf<T> || block.is_byte_swapped || block.data == nullptr) {
      return nullptr;
    }
    const std::byte* start = block.data + (column - block_starts_[index]) * block.column_stride;
    const auto offsets =
        reinterpret_cast<std::uintptr_t>(start) | static_cast<std::uintptr_t>(block.row_stride);
    return offsets % sizeof(T) == 0 ? reinterpret_cast<const T*>(start) : nullptr;
  }

  [[nodiscard]] std::size_t find_block(Index column) const {
    if (blocks_.size() == 1) return 0;
    return std::ranges::upper_bound(block_starts_, column) - block_starts_.begin() - 1;
  }

  [[nodiscard]] const std::byte* get_row_start(const ColumnBlock& block, Index row) const {
    if (selection_) row = (*selection_)[row];
    return block.row_starts.empty() ? block.data + row * block.row_stride : block.row_starts[row];
  }

  Index row_count_;
  std::vector<ColumnBlock> blocks_;
  std::vector<Index> block_starts_;  // each block's first column, then the column count
  std::shared_ptr<const std::vector<Index>> selection_;
  bool is_float32_ = true;
  bool is_column_major_ = true;
};

}  // namespace filterl2
