// A few rows of a view, converted and transformed in cache. No pass copies more than this.
#pragma once

#include "filterl2/matrix_view.hpp"
#include "filterl2/rules.hpp"
#include "kernels/matrix_products.hpp"
#include "kernels/prefetcher.hpp"
#include "kernels/simd.hpp"

namespace filterl2 {

/// A transform as y = (x / 2 + shift) * factor. Halving first keeps the difference finite.
template <class T>
struct PackedTransform {
  explicit PackedTransform(Index column_count)
      : terms(RowMatrix<T>::Zero(2, simd::pad_count<T>(column_count))) {}
  /// `transform` must outlive this.
  explicit PackedTransform(const AffineTransform& transform)
      : PackedTransform(transform.origin.size()) {
    terms.row(0).head(transform.origin.size()) = (-0.5 * transform.origin).template cast<T>();
    terms.row(1).head(transform.origin.size()).setConstant(static_cast<T>(2 * transform.scale));
    if (transform.whitening.size() == 0) return;
    whitening = &transform.whitening;
    packed_whitening.setZero(whitening->rows(), terms.cols());
    packed_whitening.leftCols(whitening->cols()) = whitening->template cast<T>();
  }

  /// NaN then loads as these values of x. Call it after the other terms are set.
  void set_fill(const Eigen::Ref<const Vector>& fill) {
    const Index width = fill.size();
    fills.setZero(terms.cols());
    fills.head(width) = (fill.transpose().template cast<T>() / 2 + terms.row(0).head(width))
                            .cwiseProduct(terms.row(1).head(width));
  }

  [[nodiscard]] const T* get_shifts() const { return terms.row(0).data(); }
  [[nodiscard]] const T* get_factors() const { return terms.row(1).data(); }

  RowMatrix<T> terms;
  RowVector<T> fills;  // y for a missing cell; empty unless they are filled
  const Matrix* whitening = nullptr;
  RowMatrix<T> packed_whitening;
};

/// Directions as the rows of a panel.
template <class T>
struct PackedDirections {
  explicit PackedDirections(const Eigen::Ref<const Matrix>& directions);

  [[nodiscard]] Index get_count() const { return values.rows(); }

  RowMatrix<T> values;
};

/// What the packets of a tile run along. Short rows would leave most lanes idle.
enum class TileLayout : std::uint8_t { kRows, kColumns };

/// In either layout, a quantity with a value for each row of the tile is a row of a panel.
template <class T>
class Tile {
 public:
  Tile(const MatrixView& view, Index max_row_count, Index max_column_count, TileLayout layout);

  /// Loads `width` columns from `column` on, as Y. `transform` covers only those columns.
  void load(RowRange rows, Index column, Index width, const PackedTransform<T>& transform);
  /// Makes the products from now on request these cells from memory, if the view is large.
  void prefetch(RowRange rows, Index column, Index width) {
    if (view_->get_row_count() * view_->get_column_count() >= kMinPrefetchedValueCount)
      prefetcher_.start(*view_, rows, column, width);
  }
  /// For other products of the panel.
  PrefetchCursor* get_cursor() { return prefetcher_.get_cursor(); }
  /// directions * Y'. Valid until the next call.
  Panel<T> project(const PackedDirections<T>& directions) { return project(directions, panel_); }
  /// The same for Y or its presence.
  Panel<T> project(const PackedDirections<T>& directions, Panel<T> values);
  /// The sum of each direction's entries at a row's missing cells. Valid until the next call.
  Panel<T> project_missing(const PackedDirections<T>& directions);
  /// |y * factors|^2 for each row. `factors` is padded. Valid until the next call.
  const T* compute_scaled_squares(const T* factors);
  /// With TileLayout::kColumns, `factors` is padded. A factor of 0 clears its row even of NaN.
  void scale_rows(const T* factors);
  /// out += weights * Y.
  void add_weighted(Panel<T> weights, Panel<T> out) { add_weighted(weights, panel_, out); }
  void add_weighted(Panel<T> weights, Panel<T> values, Panel<T> out);
  /// out += Y'Y, in the upper triangle.
  void add_scatter(Panel<T> out);

  [[nodiscard]] T get_value(Index row, Index column) const {
    return is_transposed_ ? panel_.row(column)[row] : panel_.row(row)[column];
  }
  /// Y, or Y' with TileLayout::kColumns.
  [[nodiscard]] Panel<T> get_panel() const { return panel_; }
  /// 1 for a present cell and 0 for a missing one, in the layout of the panel. Its data is null
  /// unless the transform has fills.
  [[nodiscard]] Panel<T> get_presence() const {
    return {const_cast<T*>(presence_.data()), panel_.row_count, panel_.column_count, panel_.stride};
  }
  /// |y|^2 for each row, as it was loaded.
  [[nodiscard]] const T* get_squares() const { return squares_.data(); }

 private:
  void load_rows(RowRange rows, Index column, const PackedTransform<T>& transform);
  void load_columns(RowRange rows, Index column, const PackedTransform<T>& transform);
  void fill_missing(const T* fills);
  void whiten(const PackedTransform<T>& transform);

  const MatrixView* view_;
  bool is_transposed_;
  Prefetcher prefetcher_;
  RowMatrix<T> values_;
  RowMatrix<T> whitened_;  // swapped with values_
  RowMatrix<T> presence_;
  RowVector<T> squares_;
  RowVector<T> scaled_squares_;
  RowMatrix<T> projections_;
  RowMatrix<T> converted_;  // the input of a transpose
  Panel<T> panel_;
};

}  // namespace filterl2
