// The two matrix products that every pass is made of. Eigen's own would first repack each tile,
// which costs as much as the product itself when the other operand is a few directions.
#pragma once

#include <cstdint>

#include "filterl2/types.hpp"

namespace filterl2 {

struct PrefetchCursor;

/// A row-major block whose rows are padded with zeros to whole packets.
template <class T>
struct Panel {
  T* data;
  Index row_count;
  Index column_count;
  Index stride;

  [[nodiscard]] T* row(Index row) const { return data + row * stride; }
};

/// A block that is read one value at a time, so any strides will do.
template <class T>
struct StridedBlock {
  const T* data;
  Index row_count;
  Index row_stride;
  Index column_stride;
};

template <class T>
Panel<T> as_panel(const RowMatrix<T>& matrix, Index column_count) {
  // Kernels take inputs and outputs as the same type, and write only to the last.
  return {const_cast<T*>(matrix.data()), matrix.rows(), column_count, matrix.cols()};
}

template <class T>
StridedBlock<T> as_strided_block(const RowMatrix<T>& matrix) {
  return {matrix.data(), matrix.rows(), matrix.cols(), 1};
}

/// A symmetric product needs only the entries with column >= row. It may write others too.
enum class Triangle : std::uint8_t { kBoth, kUpper };

/// out += a b', by dot products along the rows. `b` is read once, so it should be the larger.
template <class T>
void add_dots(Panel<T> a, Panel<T> b, Panel<T> out, Triangle triangle,
              PrefetchCursor* cursor = nullptr);

/// out += a b, by scaling and summing the rows of b.
template <class T>
void add_product(StridedBlock<T> a, Panel<T> b, Panel<T> out, Triangle triangle,
                 PrefetchCursor* cursor = nullptr);

}  // namespace filterl2
