// Each hand-written kernel beside the library call that it replaces. Prints a Markdown table.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "kernels/matrix_products.hpp"
#include "kernels/quantiles.hpp"
#include "linalg/lanczos.hpp"
#include "util/random.hpp"

namespace {

using namespace filterl2;

/// The least time of several calls, in microseconds.
template <class Function>
double measure_time(Function function) {
  using Clock = std::chrono::steady_clock;
  double min_time = kInfinity;
  for (const auto end = Clock::now() + std::chrono::milliseconds(200); Clock::now() < end;) {
    const auto start = Clock::now();
    function();
    min_time = std::min(min_time, std::chrono::duration<double>(Clock::now() - start).count());
  }
  return min_time * 1e6;
}

template <class Kernel, class Library>
void compare(const char* name, const char* library_name, Kernel kernel, Library library) {
  const double time = measure_time(kernel);
  std::printf("| %s | %.1f | %s | %.1fx |\n", name, time, library_name,
              measure_time(library) / time);
}

RowMatrix<float> draw_rows(Index row_count, Index column_count) {
  return Random(0).draw_matrix(row_count, column_count).cast<float>();
}

Matrix draw_covariance(Index size) {
  Matrix rows = Random(0).draw_matrix(4 * size, size);
  rows.col(0) *= 3;
  return rows.transpose() * rows / rows.squaredNorm();
}

}  // namespace

int main() {
  std::puts("| Kernel | µs | Replaces | Speed-up |\n| --- | --- | --- | --- |");
  const RowMatrix<float> values = draw_rows(1000, 64);
  Quantiles<float> quantiles(Vector::Ones(values.rows()));
  compare(
      "Sort 64 columns of 1,000", "`std::sort`",
      [&] {
        for (Index j = 0; j < 64; j += quantiles.kLaneCount) quantiles.sort_rows(&values(0, j), 64);
      },
      [&] {
        Eigen::MatrixXf columns = values;
        for (auto column : columns.colwise()) std::sort(column.begin(), column.end());
      });

  const RowMatrix<float> tile = draw_rows(96, 768);
  const RowMatrix<float> vectors = draw_rows(8, 768);
  RowMatrix<float> out = RowMatrix<float>::Zero(8, 96);
  compare(
      "Project 96 × 768 on 8 vectors", "Eigen's product",
      [&] {
        add_dots(as_panel(vectors, 768), as_panel(tile, 768), as_panel(out, 96), Triangle::kBoth);
      },
      [&] { out.noalias() += vectors * tile.transpose(); });

  const RowMatrix<float> narrow = draw_rows(192, 32);
  out.setZero(32, 32);
  compare(
      "Scatter matrix of 192 × 32", "Eigen's `rankUpdate`",
      [&] {
        add_product({narrow.data(), 32, 1, 32}, as_panel(narrow, 32), as_panel(out, 32),
                    Triangle::kUpper);
      },
      [&] { out.selfadjointView<Eigen::Upper>().rankUpdate(narrow.transpose()); });

  Matrix covariance = draw_covariance(32);
  const auto solve_with_eigen = [&] { solve_directly(covariance, 1); };
  compare(
      "Top eigenpair of 32 × 32, by squaring", "Eigen's eigensolver",
      [&] { solve_by_squaring(covariance); }, solve_with_eigen);

  covariance = draw_covariance(200);
  const auto apply = [&](const Matrix& block) -> Matrix { return covariance * block; };
  const Matrix start = Random(1).draw_matrix(200, 1);
  const LanczosOptions options{1, 6, kInfinity, 1.001, 1e-8, true};
  compare(
      "Top eigenpair of 200 × 200, by Lanczos", "Eigen's eigensolver",
      [&] { solve_by_lanczos(apply, {start, 1, apply(start)}, options); }, solve_with_eigen);
}
