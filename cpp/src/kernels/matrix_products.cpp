#include "kernels/matrix_products.hpp"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "kernels/prefetcher.hpp"
#include "kernels/simd.hpp"

namespace filterl2 {
namespace {

// Accumulators for one block of the result, sized to fill the vector registers.
constexpr int kDotRowCount = 4;
constexpr int kDotColumnCount = simd::kHas32Registers ? 6 : 3;
constexpr int kProductRowCount = simd::kHas32Registers ? 8 : 4;
constexpr int kProductPacketCount = 3;

template <int kCount>
using Constant = std::integral_constant<int, kCount>;

/// Covers [start, end) with `block(Constant<size>, offset)` calls of size kMaxSize or less.
template <int kMaxSize, class Block>
EIGEN_ALWAYS_INLINE void for_each_block(Index start, Index end, Block block) {
  for (; start + kMaxSize <= end; start += kMaxSize) block(Constant<kMaxSize>{}, start);
  if constexpr (kMaxSize > 1) for_each_block<(kMaxSize + 1) / 2>(start, end, block);
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops a packet's attributes
template <int kRowCount, int kColumnCount, bool kPrefetches, class T>
EIGEN_DONT_INLINE void add_dot_block(const Panel<T>& a, Index row, const Panel<T>& b, Index col,
                                     const Panel<T>& out, PrefetchCursor* shared_cursor) {
  constexpr int kWidth = simd::kWidth<T>;
  simd::Packet<T> sums[kRowCount][kColumnCount];
  FILTERL2_UNROLL for (int i = 0; i < kRowCount; ++i) {
    FILTERL2_UNROLL for (int j = 0; j < kColumnCount; ++j) sums[i][j] = simd::broadcast(T{0});
  }
  PrefetchCursor cursor = kPrefetches ? *shared_cursor : PrefetchCursor{};
  for (Index k = 0; k < a.column_count; k += kWidth) {
    if (kPrefetches) cursor.advance();
    simd::Packet<T> right[kColumnCount];
    FILTERL2_UNROLL for (int j = 0; j < kColumnCount; ++j) right[j] =
        simd::load(b.row(col + j) + k);
    FILTERL2_UNROLL for (int i = 0; i < kRowCount; ++i) {
      const auto left = simd::load(a.row(row + i) + k);
      FILTERL2_UNROLL for (int j = 0; j < kColumnCount; ++j) {
        sums[i][j] = simd::pmadd(left, right[j], sums[i][j]);
      }
    }
  }
  cursor.iteration_count += ceil_div(a.column_count, kWidth);
  if (kPrefetches) *shared_cursor = cursor;
  constexpr int kCount = kRowCount * kColumnCount;
  T totals[simd::pad_count<T>(kCount)];
  FILTERL2_UNROLL for (int first = 0; first < kCount; first += kWidth) {
    simd::Packets<T> block;
    FILTERL2_UNROLL for (int lane = 0; lane < kWidth; ++lane) {
      const int k = std::min(first + lane, kCount - 1);
      block.packet[lane] = sums[k / kColumnCount][k % kColumnCount];
    }
    simd::store(totals + first, simd::sum_each<T>(block));
  }
  FILTERL2_UNROLL for (int i = 0; i < kRowCount; ++i) {
    FILTERL2_UNROLL for (int j = 0; j < kColumnCount; ++j) out.row(row + i)[col + j] +=
        totals[i * kColumnCount + j];
  }
}

template <int kRowCount, int kPacketCount, bool kPrefetches, class T>
EIGEN_DONT_INLINE void add_product_block(const StridedBlock<T> a, Index row, const Panel<T> b,
                                         Index col, const Panel<T> out,
                                         PrefetchCursor* shared_cursor) {
  constexpr Index kWidth = simd::kWidth<T>;
  // With few sums each would wait for itself, so alternate rows of b then go to separate sums.
  // It must not depend on kPacketCount, or a row's projection would depend on its index in the
  // tile.
  constexpr int kAccumulatorSetCount = kRowCount == 1 ? 2 : 1;
  simd::Packet<T> sums[kAccumulatorSetCount][kRowCount][kPacketCount];
  FILTERL2_UNROLL for (int set = 0; set < kAccumulatorSetCount; ++set) {
    FILTERL2_UNROLL for (int i = 0; i < kRowCount; ++i) {
      FILTERL2_UNROLL for (int j = 0; j < kPacketCount; ++j) sums[set][i][j] =
          simd::broadcast(T{0});
    }
  }
  PrefetchCursor cursor = kPrefetches ? *shared_cursor : PrefetchCursor{};
  for (Index first = 0; first < b.row_count; first += kAccumulatorSetCount) {
    FILTERL2_UNROLL for (int set = 0; set < kAccumulatorSetCount; ++set) {
      const Index k = first + set;
      if (set > 0 && k >= b.row_count) break;
      if (kPrefetches) cursor.advance();
      const T* factors = a.data + row * a.row_stride + k * a.column_stride;
      simd::Packet<T> right[kPacketCount];
      FILTERL2_UNROLL for (int j = 0; j < kPacketCount; ++j) {
        right[j] = simd::load(b.row(k) + col + j * kWidth);
      }
      FILTERL2_UNROLL for (int i = 0; i < kRowCount; ++i) {
        const auto left = simd::broadcast(factors[i * a.row_stride]);
        FILTERL2_UNROLL for (int j = 0; j < kPacketCount; ++j) {
          sums[set][i][j] = simd::pmadd(left, right[j], sums[set][i][j]);
        }
      }
    }
  }
  cursor.iteration_count += b.row_count;
  if (kPrefetches) *shared_cursor = cursor;
  FILTERL2_UNROLL for (int set = 0; set < kAccumulatorSetCount; ++set) {
    FILTERL2_UNROLL for (int i = 0; i < kRowCount; ++i) {
      FILTERL2_UNROLL for (int j = 0; j < kPacketCount; ++j) {
        T* address = out.row(row + i) + col + j * kWidth;
        simd::store(address, simd::padd(simd::load(address), sums[set][i][j]));
      }
    }
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

template <class T>
void add_dots(Panel<T> a, Panel<T> b, Panel<T> out, Triangle triangle, PrefetchCursor* cursor) {
  const auto add_block = [&]<int kRowCount, int kColumnCount>(Constant<kRowCount>, Index row,
                                                              Constant<kColumnCount>, Index col) {
    (cursor ? add_dot_block<kRowCount, kColumnCount, true, T>
            : add_dot_block<kRowCount, kColumnCount, false, T>)(a, row, b, col, out, cursor);
  };
  if (a.row_count == 1) {  // one packet of results at a time
    return for_each_block<std::min<int>(simd::kWidth<T>, 8)>(
        0, b.row_count, [&](auto count, Index col) { add_block(Constant<1>{}, 0, count, col); });
  }
  for_each_block<kDotColumnCount>(0, b.row_count, [&](auto column_count, Index col) {
    for_each_block<kDotRowCount>(
        0, triangle == Triangle::kUpper ? col + column_count : a.row_count,
        [&](auto row_count, Index row) { add_block(row_count, row, column_count, col); });
  });
}

template <class T>
void add_product(StridedBlock<T> a, Panel<T> b, Panel<T> out, Triangle triangle,
                 PrefetchCursor* cursor) {
  constexpr Index kWidth = simd::kWidth<T>;
  const Index packets = ceil_div(b.column_count, kWidth);
  for_each_block<kProductRowCount>(0, a.row_count, [&](auto row_count, Index row) {
    const Index first = triangle == Triangle::kUpper ? row / kWidth : 0;
    const auto add_block = [&](auto count, Index packet) {
      constexpr int kRowCount = decltype(row_count)::value;
      constexpr int kCount = decltype(count)::value;
      (cursor ? add_product_block<kRowCount, kCount, true, T>
              : add_product_block<kRowCount, kCount, false, T>)(a, row, b, packet * kWidth, out,
                                                                cursor);
    };
    // A block of few sums waits for itself, so few rows get wider blocks, and 4 is split as 2 + 2.
    constexpr int kPacketCount = decltype(row_count)::value > 2 ? kProductPacketCount : 4;
    const Index split =
        kPacketCount == 3 && (packets - first) % 3 == 1 ? std::max(first, packets - 4) : packets;
    for_each_block<kPacketCount>(first, split, add_block);
    for_each_block<2>(split, packets, add_block);
  });
}

template void add_dots(Panel<float>, Panel<float>, Panel<float>, Triangle, PrefetchCursor*);
template void add_dots(Panel<double>, Panel<double>, Panel<double>, Triangle, PrefetchCursor*);
template void add_product(StridedBlock<float>, Panel<float>, Panel<float>, Triangle,
                          PrefetchCursor*);
template void add_product(StridedBlock<double>, Panel<double>, Panel<double>, Triangle,
                          PrefetchCursor*);

}  // namespace filterl2
