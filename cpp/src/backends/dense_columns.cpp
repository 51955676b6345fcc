// The operations of DenseBackend that pass over blocks of columns.
#include <algorithm>
#include <cmath>

#include "backends/dense_backend.hpp"
#include "kernels/column_describer.hpp"
#include "kernels/tile_loader.hpp"

namespace filterl2 {
namespace {

constexpr Index kMinProductWidth = 256;  // dot products must outweigh their final sums
constexpr Index kMinSortWidth = 32;      // whole cache lines
constexpr Index kTilesPerTask = 8;

/// A parallel pass over all rows, one block of columns at a time.
template <class T>
class ColumnPass {
 public:
  /// Tiles hold x / 2 - x_origin / 2, where origin -1 is zeros. A task of `tiles_per_task` tiles
  /// must be enough work to pay for merging its part.
  ColumnPass(const DenseData& data, const ParallelExecutor& executor, Index origin, Index min_width,
             Index tiles_per_task)
      : data_(data),
        view_(data.view),
        executor_(executor),
        origin_(origin),
        tiles_per_task_(tiles_per_task) {
    const Index fitting_width = kTileBytes / (view_.get_row_count() * Index{sizeof(T)}) / 16 * 16;
    width_ = std::min(std::clamp(fitting_width, min_width, kMaxWidth), view_.get_column_count());
  }

  /// Calls `visit(part, tile, first_column)` for each tile of a task, then `merge(part)`. Each
  /// thread calls its own `make_visit()`.
  template <class MakePart, class MakeVisit, class Merge>
  void reduce(MakePart make_part, MakeVisit make_visit, Merge merge) const {
    const Index row_count = view_.get_row_count();
    const Index task_width = tiles_per_task_ * width_;
    const auto make_worker = [&] {
      return [&, tile = Tile<T>(view_, row_count, width_, TileLayout::kRows),
              transform = PackedTransform<T>(width_), visit = make_visit()](Index task) mutable {
        auto part = make_part();
        const Index end = std::min(view_.get_column_count(), (task + 1) * task_width);
        for (Index column = task * task_width; column < end; column += width_) {
          const Index width = std::min(width_, end - column);
          transform.terms.setZero();
          if (origin_ >= 0) data_.read_row(origin_, column, width, transform.terms.data());
          transform.terms.row(0) *= T{-0.5};
          transform.terms.row(1).head(width).setOnes();
          if (data_.is_filled()) transform.set_fill(data_.fill.segment(column, width));
          tile.load({0, row_count}, column, width, transform);
          tile.prefetch({0, row_count}, column + width, std::min(width_, end - column - width));
          visit(part, tile, column);
        }
        return part;
      };
    };
    executor_.reduce(ceil_div(view_.get_column_count(), task_width),
                     kCostPerValue * row_count * view_.get_column_count(), make_worker, merge);
  }

 private:
  static constexpr Index kTileBytes = Index{384} << 10;  // most of the L2 cache
  static constexpr Index kCostPerValue = 4;  // in plain reads, for a sort or a Gram product
  static constexpr Index kMaxWidth = 2048;

  const DenseData& data_;
  const MatrixView& view_;
  const ParallelExecutor& executor_;
  Index origin_;
  Index tiles_per_task_;
  Index width_;
};

}  // namespace

ColumnStatistics DenseBackend::describe_columns(const ColumnRequest& request) {
  const Index row_count = problem_.view.get_row_count();
  const Index size = request.needs_columns ? problem_.view.get_column_count() : 0;
  const Index filled_size = problem_.is_filled() ? size : 0;
  ColumnStatistics statistics{Vector(size), Vector(size),        Vector(size),
                              Vector(size), Vector(filled_size), Vector(filled_size)};
  const auto make_totals = [&] { return ColumnTotals{Eigen::ArrayX3d::Zero(row_count, 3)}; };
  Eigen::ArrayX3d rows = make_totals().rows;
  dispatch([&]<class T>(T) {
    const auto make_visit = [&] {
      return [describer = ColumnDescriber<T>(request, problem_.fill, statistics)](
                 ColumnTotals& part, Tile<T>& tile, Index column) mutable {
        describer.add_tile(tile.get_panel(), tile.get_presence().data, column, part);
      };
    };
    ColumnPass<T>(problem_, executor_, -1, kMinSortWidth, 1)
        .reduce(make_totals, make_visit, [&](const ColumnTotals& part) {
          rows += part.rows;
          statistics.max_step = std::max(statistics.max_step, part.max_step);
          statistics.max_tail_scale = std::max(statistics.max_tail_scale, part.max_tail_scale);
        });
  });
  statistics.norms = rows.leftCols(2).sqrt();
  statistics.fingerprints = rows.col(2) + statistics.norms.col(1).array();
  for (Index row = 0; row < row_count; ++row) {
    if (problem_.is_empty(row)) statistics.norms.row(row).setConstant(kInfinity);
  }
  return statistics;
}

Matrix DenseBackend::sum_present_cells(const Matrix& values) {
  const Index row_count = problem_.view.get_row_count();
  Matrix total = Matrix::Zero(row_count, values.cols());
  dispatch([&]<class T>(T) {
    const auto visit = [&](Matrix& part, Tile<T>& tile, Index column) {
      const Panel<T> presence = tile.get_presence();
      const Panel<T> sums = tile.project(
          PackedDirections<T>(values.middleRows(column, presence.column_count)), presence);
      for (Index k = 0; k < values.cols(); ++k)
        part.col(k) += Eigen::VectorX<T>::Map(sums.row(k), row_count).template cast<double>();
    };
    ColumnPass<T>(problem_, executor_, -1, kMinSortWidth, kTilesPerTask)
        .reduce([&] { return Matrix::Zero(row_count, values.cols()).eval(); },
                [&] { return visit; }, [&](const Matrix& part) { total += part; });
  });
  return total;
}

Vector DenseBackend::sum_present_weights(const Vector& weights) {
  Vector totals(problem_.view.get_column_count());
  dispatch([&]<class T>(T) {
    const RowMatrix<T> factors = weights.transpose().cast<T>();
    auto visit = [&, sums = RowMatrix<T>()](bool, Tile<T>& tile, Index column) mutable {
      const Index width = tile.get_panel().column_count;
      sums.setZero(1, simd::pad_count<T>(width));
      tile.add_weighted(as_panel(factors, factors.cols()), tile.get_presence(),
                        as_panel(sums, width));
      totals.segment(column, width) = sums.row(0).head(width).template cast<double>();
    };
    ColumnPass<T>(problem_, executor_, -1, kMinSortWidth, kTilesPerTask)
        .reduce([] { return true; }, [&] { return visit; }, [](bool) {});
  });
  return totals;
}

Matrix DenseBackend::compute_gram(Index origin, const Vector& scales) {
  const Index row_count = problem_.view.get_row_count();
  RowMatrix<double> total = RowMatrix<double>::Zero(row_count, row_count);
  dispatch([&]<class T>(T) {
    const Eigen::ArrayX<T> factors = scales.cast<T>();
    const auto visit = [&](RowMatrix<T>& part, Tile<T>& tile, Index) {
      tile.scale_rows(factors.data());
      add_dots(tile.get_panel(), tile.get_panel(), as_panel(part, row_count), Triangle::kUpper,
               tile.get_cursor());
    };
    ColumnPass<T>(problem_, executor_, origin, kMinProductWidth, kTilesPerTask)
        .reduce([&] { return RowMatrix<T>::Zero(row_count, row_count).eval(); },
                [&] { return visit; },
                [&](const RowMatrix<T>& part) { total += part.template cast<double>(); });
  });
  for (Index row = 0; row < row_count; ++row) {
    if (problem_.is_empty(row) && scales[row] != 0) total(row, row) = std::nan("");
  }
  return total.selfadjointView<Eigen::Upper>();
}

Vector DenseBackend::compute_row_max_abs(Index origin) {
  const Index row_count = problem_.view.get_row_count();
  Vector max_abs = Vector::Zero(row_count);
  dispatch([&]<class T>(T) {
    const auto visit = [&](Vector& part, Tile<T>& tile, Index) {
      const Panel<T> panel = tile.get_panel();
      for (Index i = 0; i < row_count; ++i) {
        const auto row = RowVector<T>::Map(panel.row(i), panel.column_count);
        const bool is_finite =
            !problem_.is_empty(i) && (std::isfinite(tile.get_squares()[i]) || row.allFinite());
        part[i] = is_finite ? std::max<double>(part[i], row.cwiseAbs().maxCoeff()) : kInfinity;
      }
    };
    ColumnPass<T>(problem_, executor_, origin, kMinProductWidth, kTilesPerTask)
        .reduce([&] { return Vector::Zero(row_count).eval(); }, [&] { return visit; },
                [&](const Vector& part) { max_abs = max_abs.cwiseMax(part); });
  });
  return max_abs;
}

/// `out` has the layout of a d x k Matrix.
template <class Out>
void DenseBackend::write_combinations(Index origin, const Matrix& coefficients, Out* out) {
  const MatrixView& view = problem_.view;
  // Rounding in these sums would be multiplied by the origin, so equal rows would not be exact.
  const Vector sums = coefficients.colwise().sum().array().round();
  dispatch([&]<class T>(T) {
    const RowMatrix<T> factors = coefficients.transpose().cast<T>();
    const Eigen::ArrayX<T> is_used = (coefficients.array() != 0).rowwise().any().cast<T>();
    auto visit = [&, products = RowMatrix<T>(), origin_values = Vector()](bool, Tile<T>& tile,
                                                                          Index column) mutable {
      const Index width = tile.get_panel().column_count;
      tile.scale_rows(is_used.data());
      products.setZero(factors.rows(), simd::pad_count<T>(width));
      add_product(as_strided_block(factors), tile.get_panel(), as_panel(products, width),
                  Triangle::kBoth, tile.get_cursor());
      origin_values.resize(width);
      problem_.read_row(origin, column, width, origin_values.data());
      for (Index k = 0; k < factors.rows(); ++k) {
        Out* const values = out + k * view.get_column_count() + column;
        const T* const halves = products.row(k).data();
        for (Index j = 0; j < width; ++j)
          values[j] = static_cast<Out>(sums[k] * origin_values[j] + halves[j] + halves[j]);
      }
    };
    ColumnPass<T>(problem_, executor_, origin, kMinSortWidth, kTilesPerTask)
        .reduce([] { return true; }, [&] { return visit; }, [](bool) {});
  });
}

Matrix DenseBackend::combine_rows(Index origin, const Matrix& coefficients) {
  Matrix combinations(problem_.view.get_column_count(), coefficients.cols());
  write_combinations(origin, coefficients, combinations.data());
  return combinations;
}

template <class Out>
void DenseBackend::write_mean(const Vector& weights, Out* mean) {
  Index origin = 0;
  weights.maxCoeff(&origin);
  write_combinations(origin, weights / weights.sum(), mean);
}

template void DenseBackend::write_mean(const Vector&, float*);
template void DenseBackend::write_mean(const Vector&, double*);

}  // namespace filterl2
