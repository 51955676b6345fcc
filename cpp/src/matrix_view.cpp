#include "filterl2/matrix_view.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/simd.hpp"

namespace filterl2 {
namespace {

constexpr Index kPrefetchColumnCount = 4;

/// Calls `visit` with a value of the C++ type that `dtype` names.
template <class Visit>
void dispatch_dtype(DType dtype, Visit visit) {
  // clang-format off
  switch (dtype) {
    case DType::kFloat16: return visit(Eigen::half{});
    case DType::kBfloat16: return visit(Eigen::bfloat16{});
    case DType::kFloat32: return visit(float{});
    case DType::kFloat64: return visit(double{});
    case DType::kLongDouble: return visit(0.0L);
    case DType::kInt8: return visit(std::int8_t{});
    case DType::kInt16: return visit(std::int16_t{});
    case DType::kInt32: return visit(std::int32_t{});
    case DType::kInt64: return visit(std::int64_t{});
    case DType::kUint8: return visit(std::uint8_t{});
    case DType::kUint16: return visit(std::uint16_t{});
    case DType::kUint32: return visit(std::uint32_t{});
    case DType::kUint64: return visit(std::uint64_t{});
  }
  // clang-format on
}

template <class Stored>
Stored read_value(const std::byte* address, bool is_byte_swapped) {
  std::array<std::byte, sizeof(Stored)> bytes;
  std::memcpy(bytes.data(), address, sizeof(Stored));
  if (is_byte_swapped) std::reverse(bytes.begin(), bytes.end());
  Stored value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof(Stored));
  return value;
}

/// Converts `count` values that are `stride` bytes apart.
template <class Stored, class T>
void convert_values(const std::byte* start, Index stride, bool is_byte_swapped, Index count,
                    T* out) {
  const auto convert = [&](Index step, bool swap) {
    for (Index i = 0; i < count; ++i) {
      out[i] = static_cast<T>(read_value<Stored>(start + i * step, swap));
    }
  };
  if (is_byte_swapped) return convert(stride, true);
  if (stride != sizeof(Stored)) return convert(stride, false);
  if constexpr (std::is_same_v<Stored, Eigen::half>) {  // compilers do not vectorize this one
    if (reinterpret_cast<std::uintptr_t>(start) % sizeof(Stored) == 0) {
      const Eigen::Map<const RowVector<Stored>> run(reinterpret_cast<const Stored*>(start), count);
      Eigen::Map<RowVector<T>>(out, count) = run.template cast<T>();
      return;
    }
  }
  convert(sizeof(Stored), false);
}

/// Widens `block` by the single column `next` if that continues it, as the columns of a data frame
/// that was made from one array do.
bool merge_blocks(ColumnBlock& block, const ColumnBlock& next) {
  if (next.width != 1 || block.data == nullptr || next.data == nullptr ||
      next.dtype != block.dtype || next.is_byte_swapped != block.is_byte_swapped ||
      next.row_stride != block.row_stride) {
    return false;
  }
  const auto offset = static_cast<Index>(reinterpret_cast<std::uintptr_t>(next.data) -
                                         reinterpret_cast<std::uintptr_t>(block.data));
  if (block.width == 1) block.column_stride = offset;
  if (offset != block.width * block.column_stride) return false;
  ++block.width;
  return true;
}

}  // namespace

MatrixView::MatrixView(Index row_count, std::vector<ColumnBlock> blocks) : row_count_(row_count) {
  for (ColumnBlock& block : blocks) {
    if (block.width == 0 || (!blocks_.empty() && merge_blocks(blocks_.back(), block))) continue;
    block.has_aligned_row_starts =
        !block.row_starts.empty() && std::ranges::all_of(block.row_starts, [&](auto* start) {
          return reinterpret_cast<std::uintptr_t>(start) %
                     std::max<Index>(block.column_stride, 1) ==
                 0;
        });
    blocks_.push_back(std::move(block));
  }
  block_starts_.reserve(blocks_.size() + 1);
  block_starts_.push_back(0);
  for (const ColumnBlock& block : blocks_) {
    block_starts_.push_back(block_starts_.back() + block.width);
    is_float32_ = is_float32_ && block.dtype <= DType::kFloat32;
    const bool is_column_major =
        block.width == 1 || std::abs(block.row_stride) < std::abs(block.column_stride);
    is_column_major_ = is_column_major_ && is_column_major && block.row_starts.empty();
  }
}

MatrixView MatrixView::select_rows(std::vector<Index> indices) const {
  if (selection_) {
    for (Index& row : indices) row = (*selection_)[row];
  }
  MatrixView selected = *this;
  selected.row_count_ = std::ssize(indices);
  selected.selection_ = std::make_shared<const std::vector<Index>>(std::move(indices));
  return selected;
}

template <class T>
void MatrixView::read_rows(RowRange rows, Index column, Index width, T* out, Index stride) const {
  for (std::size_t index = find_block(column); width > 0; ++index) {
    const ColumnBlock& block = blocks_[index];
    const Index count = std::min(width, block_starts_[index + 1] - column);
    const Index offset = (column - block_starts_[index]) * block.column_stride;
    dispatch_dtype(block.dtype, [&](auto stored) {
      for (Index i = 0; i < rows.count; ++i) {
        convert_values<decltype(stored)>(get_row_start(block, rows[i]) + offset,
                                         block.column_stride, block.is_byte_swapped, count,
                                         out + i * stride);
      }
    });
    column += count;
    out += count;
    width -= count;
  }
}

template <class T>
void MatrixView::read_column(RowRange rows, Index column, T* out) const {
  const std::size_t index = find_block(column);
  const ColumnBlock& block = blocks_[index];
  const Index offset = (column - block_starts_[index]) * block.column_stride;
  dispatch_dtype(block.dtype, [&](auto stored) {
    using Stored = decltype(stored);
    if (rows.indices == nullptr && selection_ == nullptr && block.row_starts.empty()) {
      return convert_values<Stored>(get_row_start(block, rows.first) + offset, block.row_stride,
                                    block.is_byte_swapped, rows.count, out);
    }
    // The hardware prefetcher cannot predict these rows of the next columns.
    const Index next_column = std::min(column + kPrefetchColumnCount, get_column_count() - 1);
    const ColumnBlock& next_block = blocks_[find_block(next_column)];
    const Index next_offset =
        (next_column - block_starts_[find_block(next_column)]) * next_block.column_stride;
    const auto source_rows = to_source_rows(rows);
    if (source_rows && is_column_major_ && !block.is_byte_swapped) {  // the same, without branches
      const Index* const indices = source_rows->indices + source_rows->first;
      const std::byte* const start = block.data + offset;
      const std::byte* const next_start = next_block.data + next_offset;
      const Index stride = block.row_stride;
      const Index next_stride = next_block.row_stride;
      for (Index i = 0, count = rows.count; i < count; ++i) {
        simd::prefetch(next_start + indices[i] * next_stride);
        out[i] = static_cast<T>(read_value<Stored>(start + indices[i] * stride, false));
      }
      return;
    }
    for (Index i = 0; i < rows.count; ++i) {
      simd::prefetch(get_row_start(next_block, rows[i]) + next_offset);
      const std::byte* value = get_row_start(block, rows[i]) + offset;
      out[i] = static_cast<T>(read_value<Stored>(value, block.is_byte_swapped));
    }
  });
}

void MatrixView::append_ranges(RowRange rows, Index column, Index width,
                               std::vector<ByteRange>& ranges) const {
  const auto append = [&](const std::byte* start, Index size) {
    const auto begin = reinterpret_cast<std::uintptr_t>(start);
    ranges.push_back({begin, begin + size});
  };
  for (std::size_t index = find_block(column); width > 0; ++index) {
    const ColumnBlock& block = blocks_[index];
    const Index count = std::min(width, block_starts_[index + 1] - column);
    const Index offset = (column - block_starts_[index]) * block.column_stride;
    Index size = 0;
    dispatch_dtype(block.dtype, [&](auto stored) { size = sizeof(stored); });
    const bool is_strided = !selection_ && block.row_starts.empty();
    const std::byte* const start = get_row_start(block, rows.first) + offset;
    if (is_strided && block.row_stride == size) {
      for (Index j = 0; j < count && rows.count * size >= kMinColumnRangeBytes; ++j)
        append(start + j * block.column_stride, rows.count * size);
    } else if (is_strided && block.column_stride == size && block.row_stride == count * size) {
      append(start, rows.count * count * size);
    } else if (block.column_stride == size) {
      for (Index i = 0; i < rows.count; ++i)
        append(get_row_start(block, rows[i]) + offset, count * size);
    }
    column += count;
    width -= count;
  }
}

bool MatrixView::is_row_finite(Index row, bool ignores_nan) const {
  Vector values(get_column_count());
  read_rows(RowRange{row, 1}, 0, values.size(), values.data(), 0);
  return ignores_nan ? !values.array().isInf().any() : values.allFinite();
}

bool MatrixView::starts_with_nan() const {
  constexpr Index kValueCount = 128;
  std::array<double, kValueCount> values{};
  const Index width = std::min(get_column_count(), kValueCount);
  read_rows({0, std::min(row_count_, kValueCount / width)}, 0, width, values.data(), width);
  return std::ranges::any_of(values, [](double value) { return std::isnan(value); });
}

Eigen::ArrayX<bool> MatrixView::find_empty_rows() const {
  constexpr Index kChunkSize = 256;
  Eigen::ArrayX<bool> is_empty = Eigen::ArrayX<bool>::Zero(row_count_);
  std::array<Index, kChunkSize> rows;
  std::array<double, kChunkSize> values;
  for (Index first = 0; first < row_count_; first += kChunkSize) {
    // Each column is read only for the rows that have had no value so far.
    RowRange range{first, std::min(kChunkSize, row_count_ - first)};
    for (Index column = 0; column < get_column_count() && range.count > 0; ++column) {
      read_column(range, column, values.data());
      Index count = 0;
      for (Index i = 0; i < range.count; ++i) {
        rows[count] = range[i];
        count += std::isnan(values[i]) ? 1 : 0;
      }
      range = {0, count, rows.data()};
    }
    for (Index i = 0; i < range.count; ++i) is_empty[range[i]] = true;
  }
  return is_empty;
}

template void MatrixView::read_rows(RowRange, Index, Index, float*, Index) const;
template void MatrixView::read_rows(RowRange, Index, Index, double*, Index) const;
template void MatrixView::read_column(RowRange, Index, float*) const;
template void MatrixView::read_column(RowRange, Index, double*) const;

}  // namespace filterl2
