#include "kernels/tile_loader.hpp"

#include <algorithm>
#include <array>

#include "kernels/missing_cell_solver.hpp"

namespace filterl2 {
namespace {

/// Rows whose stride is a multiple of this many bytes compete for the same cache sets.
constexpr Index kAliasingStride = 512;
constexpr Index kMinInterleavedRowBytes = 2048;
constexpr Index kLookaheadColumnCount = 24;  // covers the latency of memory

template <class T>
Index compute_stride(Index column_count) {
  const Index stride = simd::pad_count<T>(column_count);
  return stride * Index{sizeof(T)} % kAliasingStride == 0 ? stride + 16 : stride;
}

/// Writes `kRowCount` rows from `first` on as y, and their squared lengths. `from(i)` may be row i
/// of `to`. `kPacketCount` is the number of whole packets in a row, or -1 if it is large: a narrow
/// row's loop costs more than its arithmetic unless it is unrolled.
template <int kPacketCount, int kRowCount, class T, class From>
EIGEN_ALWAYS_INLINE void transform_row_group(From from, Index first, const T* shift,
                                             const T* factor, const Panel<T> to, T* squares) {
  constexpr Index kWidth = simd::kWidth<T>;
  const Index packet_end =
      kPacketCount >= 0 ? kPacketCount * kWidth : to.column_count / kWidth * kWidth;
  const Index remainder = to.column_count - packet_end;
  const auto half = simd::broadcast(T{0.5});
  std::array<const T*, kRowCount> raw;
  simd::Packets<T, kRowCount> even;  // two sums, so that neither waits for the other
  simd::Packets<T, kRowCount> odd;
  FILTERL2_UNROLL for (int i = 0; i < kRowCount; ++i) {
    raw[i] = from(first + i);
    even.packet[i] = odd.packet[i] = simd::broadcast(T{0});
  }
  const auto transform_packets = [&](Index j, simd::Packets<T, kRowCount>& sums, auto load) {
    const auto shifts = simd::load(shift + j);
    const auto factors = simd::load(factor + j);
    FILTERL2_UNROLL for (int i = 0; i < kRowCount; ++i) {
      const auto y = simd::pmul(simd::pmadd(load(raw[i] + j), half, shifts), factors);
      simd::store(to.row(first + i) + j, y);
      sums.packet[i] = simd::pmadd(y, y, sums.packet[i]);
    }
  };
  const auto load = [](const T* values) { return simd::load(values); };
  Index j = 0;
  for (; j + 2 * kWidth <= packet_end; j += 2 * kWidth) {
    transform_packets(j, even, load);
    transform_packets(j + kWidth, odd, load);
  }
  if (j < packet_end) transform_packets(j, even, load);
  if (remainder > 0) {
    transform_packets(packet_end, odd,
                      [remainder](const T* values) { return simd::load_first(values, remainder); });
  }
  FILTERL2_UNROLL for (int i = 0; i < kRowCount; ++i) squares[first + i] =
      simd::predux(simd::padd(even.packet[i], odd.packet[i]));
}

template <int kPacketCount, class T, class From>
void transform_rows(From from, const PackedTransform<T>& transform, const Panel<T> to, T* squares) {
  const T* const shift = transform.get_shifts();
  const T* const factor = transform.get_factors();
  Index i = 0;
  if constexpr (kPacketCount < 0) {
    // A core reads several pages at once almost twice as fast as one.
    const bool is_long = to.column_count * Index{sizeof(T)} >= kMinInterleavedRowBytes;
    for (; is_long && i + 4 <= to.row_count; i += 4)
      transform_row_group<-1, 4>(from, i, shift, factor, to, squares);
  }
  for (; i < to.row_count; ++i)
    transform_row_group<kPacketCount, 1>(from, i, shift, factor, to, squares);
}

template <class T, class From>
void transform_rows(From from, const PackedTransform<T>& transform, const Panel<T> to, T* squares) {
  // clang-format off
  switch (to.column_count / simd::kWidth<T>) {
    case 1: return transform_rows<1>(from, transform, to, squares);
    case 2: return transform_rows<2>(from, transform, to, squares);
    case 3: return transform_rows<3>(from, transform, to, squares);
    case 4: return transform_rows<4>(from, transform, to, squares);
    default: return transform_rows<-1>(from, transform, to, squares);
  }
  // clang-format on
}

/// Writes one column as y, and adds to the rows' squared lengths.
template <class T>
void transform_column(const T* raw, Index count, T shift, T factor, T* to, T* squares) {
  constexpr Index kWidth = simd::kWidth<T>;
  const auto half = simd::broadcast(T{0.5});
  const auto shifts = simd::broadcast(shift);
  const auto factors = simd::broadcast(factor);
  const auto transform_packet = [&](const simd::Packet<T>& x) {
    return simd::pmul(simd::pmadd(x, half, shifts), factors);
  };
  const auto store_packet = [&](Index i, const simd::Packet<T>& y) {
    simd::store(to + i, y);
    simd::store(squares + i, simd::pmadd(y, y, simd::load(squares + i)));
  };
  Index i = 0;
  for (; i + kWidth <= count; i += kWidth) store_packet(i, transform_packet(simd::load(raw + i)));
  if (i < count)
    store_packet(
        i, simd::keep_first<T>(transform_packet(simd::load_first(raw + i, count - i)), count - i));
}

/// Transposes a packet's width of runs, each of `to.row_count` values, into the columns from
/// `column`. Writes whole packets, and up to a packet's width of rows too many.
template <class T, class From>
EIGEN_ALWAYS_INLINE void transpose_runs(From from, const Panel<T> to, Index column) {
  constexpr Index kWidth = simd::kWidth<T>;
  // The compiler drops the shuffles for rows that are not stored.
  const auto block = [&](Index row, Index stored, auto load) {
    simd::Packets<T> packets;
    FILTERL2_UNROLL for (Index lane = 0; lane < kWidth; ++lane) packets.packet[lane] =
        load(from(lane) + row);
    simd::transpose<T>(packets);
    FILTERL2_UNROLL for (Index lane = 0; lane < stored; ++lane) {
      simd::store(to.row(row + lane) + column, packets.packet[lane]);
    }
  };
  Index row = 0;
  for (; row + kWidth <= to.row_count; row += kWidth) block(row, kWidth, simd::load<T>);
  const Index remainder = to.row_count - row;
  const auto load_remainder = [remainder](const T* values) {
    return simd::load_first(values, remainder);
  };
  if (remainder > kWidth / 2) return block(row, kWidth, load_remainder);
  if (remainder > 0) block(row, kWidth / 2, load_remainder);
}

}  // namespace

template <class T>
PackedDirections<T>::PackedDirections(const Eigen::Ref<const Matrix>& directions)
    : values(RowMatrix<T>::Zero(directions.cols(), compute_stride<T>(directions.rows()))) {
  values.leftCols(directions.rows()) = directions.transpose().template cast<T>();
}

template <class T>
Tile<T>::Tile(const MatrixView& view, Index max_row_count, Index max_column_count,
              TileLayout layout)
    : view_(&view),
      is_transposed_(layout == TileLayout::kColumns),
      values_(simd::pad_count<T>(is_transposed_ ? max_column_count : max_row_count),
              compute_stride<T>(is_transposed_ ? max_row_count : max_column_count)),
      squares_(simd::pad_count<T>(max_row_count)),
      panel_(as_panel(values_, 0)) {}

template <class T>
void Tile<T>::load(RowRange rows, Index column, Index width, const PackedTransform<T>& transform) {
  panel_.row_count = is_transposed_ ? width : rows.count;
  panel_.column_count = is_transposed_ ? rows.count : width;
  if (is_transposed_) {
    load_columns(rows, column, transform);
  } else {
    load_rows(rows, column, transform);
  }
  if (transform.fills.size() > 0) fill_missing(transform.fills.data());
  if (transform.whitening != nullptr) whiten(transform);
}

template <class T>
void Tile<T>::whiten(const PackedTransform<T>& transform) {
  const RowMatrix<T>& whitening = transform.packed_whitening;
  const Index width = whitening.rows();
  whitened_.setZero(values_.rows(), values_.cols());
  whitened_.swap(values_);
  const Panel<T> raw = panel_;
  panel_.data = values_.data();
  if (is_transposed_) {
    add_product(StridedBlock<T>{whitening.data(), width, 1, whitening.cols()}, raw, panel_,
                Triangle::kBoth, get_cursor());
  } else {
    add_product(StridedBlock<T>{raw.data, raw.row_count, raw.stride, 1}, as_panel(whitening, width),
                panel_, Triangle::kBoth, get_cursor());
  }
  const Index row_count = is_transposed_ ? raw.column_count : raw.row_count;
  const Index row_stride = is_transposed_ ? 1 : raw.stride;
  const Index column_stride = is_transposed_ ? raw.stride : 1;
  const RowVector<T> ones = RowVector<T>::Ones(whitening.cols());
  std::copy_n(compute_scaled_squares(ones.data()), row_count, squares_.data());
  if (transform.fills.size() == 0) return;

  MissingCellSolver solver(*transform.whitening);
  for (Index i = 0; i < row_count; ++i) {
    const T* const presence = presence_.data() + i * row_stride;
    const auto& columns =
        solver.select_columns([&](Index j) { return presence[j * column_stride] == 0; });
    if (columns.empty()) continue;
    Eigen::Map<Eigen::VectorX<T>, 0, Eigen::InnerStride<>> values(
        panel_.data + i * row_stride, width, Eigen::InnerStride<>(column_stride));
    Vector point = values.template cast<double>();
    solver.complete_row(point);
    values = point.cast<T>();
    squares_[i] = static_cast<T>(point.squaredNorm() + static_cast<double>(columns.size()));
  }
}

template <class T>
void Tile<T>::fill_missing(const T* fills) {
  constexpr Index kWidth = simd::kWidth<T>;
  presence_.resize(values_.rows(), values_.cols());
  const Panel<T> panel = panel_;
  T* const presence = presence_.data();
  T* const squares = squares_.data();
  const auto ones = simd::broadcast(T{1});
  const auto add_filled_square = [=](Index index, const simd::Packet<T>& fill,
                                     const simd::Packet<T>& sum) {
    const auto raw = simd::load(panel.data + index);
    const auto is_present = simd::pcmp_eq(raw, raw);
    const auto y = simd::pselect(is_present, raw, fill);
    simd::store(panel.data + index, y);
    simd::store(presence + index, simd::pand(is_present, ones));
    return simd::pmadd(y, y, sum);
  };
  if (is_transposed_) {
    squares_.setZero();
    for (Index j = 0; j < panel.row_count; ++j) {
      const auto fill = simd::broadcast(fills[j]);
      for (Index i = 0; i < panel.column_count; i += kWidth)
        simd::store(squares + i,
                    add_filled_square(j * panel.stride + i, fill, simd::load(squares + i)));
    }
    return;
  }
  for (Index i = 0; i < panel.row_count; ++i) {
    auto sum = simd::broadcast(T{0});
    auto other_sum = sum;  // so that no sum waits for the last
    for (Index j = 0; j < panel.column_count; j += kWidth) {
      sum = add_filled_square(i * panel.stride + j, simd::load(fills + j), sum);
      std::swap(sum, other_sum);
    }
    squares[i] = simd::predux(simd::padd(sum, other_sum));
  }
}

template <class T>
void Tile<T>::load_rows(RowRange rows, Index column, const PackedTransform<T>& transform) {
  constexpr Index kWidth = simd::kWidth<T>;
  const Index width = panel_.column_count;
  if (const auto find_row = view_->find_separate_rows<T>(column, width)) {
    const auto from = [&](Index i) { return (*find_row)(rows[i]); };
    return transform_rows<-1>(from, transform, panel_, squares_.data());
  }
  auto [start, stride] = view_->find_rows<T>(column, width);
  if (const auto source_rows = view_->to_source_rows(rows); start != nullptr && source_rows) {
    rows = *source_rows;
  } else {
    if (view_->is_column_major()) {
      converted_.resize(kWidth, values_.rows());
      const bool looks_ahead = prefetcher_.get_cursor() != nullptr &&
                               rows.count * Index{sizeof(T)} < MatrixView::kMinColumnRangeBytes;
      for (Index j = 0; j < width; j += kWidth) {
        for (Index k = j + kLookaheadColumnCount;
             looks_ahead && k < std::min(j + kLookaheadColumnCount + kWidth, width); ++k) {
          const T* const run = view_->find_column<T>(rows, column + k);
          for (Index i = 0; run != nullptr && i < rows.count + kLineBytes / Index{sizeof(T)};
               i += kLineBytes / Index{sizeof(T)})
            simd::prefetch(run + std::min(i, rows.count - 1));
        }
        std::array<const T*, kWidth> runs;
        for (Index lane = 0; lane < kWidth; ++lane) {
          runs[lane] = j + lane < width
                           ? view_->get_column(rows, column + j + lane, &converted_(lane, 0))
                           : runs[0];
        }
        transpose_runs([&](Index lane) { return runs[lane]; }, panel_, j);
      }
    } else {
      view_->read_rows(rows, column, width, panel_.data, panel_.stride);
    }
    start = panel_.data;
    stride = panel_.stride;
    rows = {0, rows.count};
  }
  const auto from = [start = start, stride = stride, rows](Index i) {
    return start + rows[i] * stride;
  };
  transform_rows(from, transform, panel_, squares_.data());
}

template <class T>
void Tile<T>::load_columns(RowRange rows, Index column, const PackedTransform<T>& transform) {
  constexpr Index kWidth = simd::kWidth<T>;
  const Panel<T> panel = panel_;
  const Index width = panel.row_count;
  const bool needs_transpose = !view_->is_column_major();
  if (needs_transpose) {
    auto [start, stride] = view_->find_rows<T>(column, width);
    if (const auto source_rows = view_->to_source_rows(rows); start != nullptr && source_rows) {
      rows = *source_rows;
    } else {
      converted_.resize(squares_.size(), width);
      view_->read_rows(rows, column, width, converted_.data(), width);
      start = converted_.data();
      stride = width;
      rows = {0, rows.count};
    }
    for (Index i = 0; i < rows.count; i += kWidth) {
      std::array<const T*, kWidth> runs;
      for (Index lane = 0; lane < kWidth; ++lane) {
        runs[lane] = start + rows[std::min(i + lane, rows.count - 1)] * stride;
      }
      transpose_runs([&](Index lane) { return runs[lane]; }, panel, i);
    }
  }
  squares_.setZero();
  for (Index j = 0; j < width; ++j) {
    T* const to = panel.row(j);
    transform_column(needs_transpose ? to : view_->get_column(rows, column + j, to), rows.count,
                     transform.get_shifts()[j], transform.get_factors()[j], to, squares_.data());
  }
}

template <class T>
Panel<T> Tile<T>::project(const PackedDirections<T>& directions, Panel<T> values) {
  projections_.setZero(directions.get_count(), compute_stride<T>(squares_.size()));
  const Panel<T> out =
      as_panel(projections_, is_transposed_ ? panel_.column_count : panel_.row_count);
  if (is_transposed_) {
    add_product(as_strided_block(directions.values), values, out, Triangle::kBoth, get_cursor());
  } else {
    add_dots(as_panel(directions.values, panel_.column_count), values, out, Triangle::kBoth,
             get_cursor());
  }
  return out;
}

template <class T>
Panel<T> Tile<T>::project_missing(const PackedDirections<T>& directions) {
  // Subtracting the present cells' sum from the total would leave a complete row its rounding.
  auto presence =
      presence_.topLeftCorner(panel_.row_count, simd::pad_count<T>(panel_.column_count)).array();
  presence = 1 - presence;
  const Panel<T> sums = project(directions, get_presence());
  presence = 1 - presence;
  return sums;
}

template <class T>
const T* Tile<T>::compute_scaled_squares(const T* factors) {
  const Panel<T> panel = panel_;
  scaled_squares_.resize(squares_.size());
  T* const out = scaled_squares_.data();
  const auto add_square = [](auto value, auto factor, auto sum) {
    const auto scaled = simd::pmul(value, factor);
    return simd::pmadd(scaled, scaled, sum);
  };
  if (is_transposed_) {
    for (Index i = 0; i < panel.column_count; i += simd::kWidth<T>) {
      auto sum = simd::broadcast(T{0});
      for (Index j = 0; j < panel.row_count; ++j) {
        sum = add_square(simd::load(panel.row(j) + i), simd::broadcast(factors[j]), sum);
      }
      simd::store(out + i, sum);
    }
    return out;
  }
  for (Index i = 0; i < panel.row_count; ++i) {
    auto sum = simd::broadcast(T{0});
    for (Index j = 0; j < panel.column_count; j += simd::kWidth<T>) {
      sum = add_square(simd::load(panel.row(i) + j), simd::load(factors + j), sum);
    }
    out[i] = simd::predux(sum);
  }
  return out;
}

template <class T>
void Tile<T>::scale_rows(const T* factors) {
  const Panel<T> panel = panel_;
  const auto scale = [panel](Index line, auto factors_at) {
    T* const values = panel.row(line);
    for (Index k = 0; k < panel.column_count; k += simd::kWidth<T>) {
      simd::store(values + k, simd::multiply_or_zero<T>(simd::load(values + k), factors_at(k)));
    }
  };
  if (is_transposed_) {
    for (Index j = 0; j < panel.row_count; ++j)
      scale(j, [factors](Index k) { return simd::load(factors + k); });
    return;
  }
  for (Index i = 0; i < panel.row_count; ++i) {
    if (factors[i] != 1) scale(i, [factor = simd::broadcast(factors[i])](Index) { return factor; });
  }
}

template <class T>
void Tile<T>::add_weighted(Panel<T> weights, Panel<T> values, Panel<T> out) {
  if (is_transposed_) return add_dots(weights, values, out, Triangle::kBoth, get_cursor());
  const StridedBlock<T> factors{weights.data, weights.row_count, weights.stride, 1};
  add_product(factors, values, out, Triangle::kBoth, get_cursor());
}

template <class T>
void Tile<T>::add_scatter(Panel<T> out) {
  if (is_transposed_) return add_dots(panel_, panel_, out, Triangle::kUpper, get_cursor());
  const StridedBlock<T> transposed{panel_.data, panel_.column_count, 1, panel_.stride};
  add_product(transposed, panel_, out, Triangle::kUpper, get_cursor());
}

template struct PackedDirections<float>;
template struct PackedDirections<double>;
template class Tile<float>;
template class Tile<double>;

}  // namespace filterl2
