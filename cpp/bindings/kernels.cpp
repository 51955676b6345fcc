// The hand-written kernels and the parameters, which only the tests access directly.
#include "cpu.hpp"
#include "kernels/matrix_products.hpp"
#include "kernels/quantiles.hpp"
#include "linalg/lanczos.hpp"
#include "methods/parameters.hpp"
#include "module.hpp"
#include "records.hpp"
#include "util/random.hpp"

namespace filterl2::bindings {
namespace {

py::dict to_dict(const Spectrum& spectrum) {
  return py::dict(py::arg("values") = to_python(spectrum.values),
                  py::arg("vectors") = to_python(spectrum.vectors),
                  py::arg("upper_bound") = spectrum.upper_bound);
}

void check_square(const Matrix& matrix, Index max_size) {
  require(matrix.size() > 0 && matrix.rows() <= max_size && matrix.allFinite(),
          "matrix must be finite, not empty, and within the solver's size limit");
  check_shape("matrix", matrix, matrix.rows(), matrix.rows());
}

py::dict run_lanczos(const Matrix& matrix, Index count, Index block_size, double slack,
                     std::uint64_t seed) {
  constexpr Index kMaxSize = 4096;
  check_square(matrix, kMaxSize);
  require(std::min(count, block_size) >= 1 && block_size <= kMaxSize,
          "count or block_size is out of range");
  const auto apply = [&](const Matrix& vectors) -> Matrix { return matrix * vectors; };
  const Matrix vectors = Random(seed).draw_matrix(matrix.rows(), block_size);
  return to_dict(
      solve_by_lanczos(apply, {vectors, block_size, apply(vectors)}, {count, 1, kInfinity, slack}));
}

template <class T>
RowMatrix<T> pad_columns(const RowMatrix<T>& matrix) {
  RowMatrix<T> padded = RowMatrix<T>::Zero(matrix.rows(), simd::pad_count<T>(matrix.cols()));
  padded.leftCols(matrix.cols()) = matrix;
  return padded;
}

/// Each column's values and their cumulative weights, in order.
template <class T>
py::dict sort_columns(const RowMatrix<T>& values, const Vector& weights) {
  require(values.size() > 0 && values.cols() <= Quantiles<T>::kLaneCount,
          "values must be 1 to lane_count columns");
  check_size("weights", weights.size(), values.rows());
  const RowMatrix<T> padded = pad_columns(values);
  Quantiles<T> sorted(weights);
  sorted.sort_rows(padded.data(), padded.cols());
  const auto collect = [&](auto get) {
    return Matrix(Matrix::NullaryExpr(sorted.get_count(), values.cols(), get));
  };
  return py::dict(
      py::arg("values") =
          collect([&](Index rank, Index lane) -> double { return sorted.get_value(lane, rank); }),
      py::arg("weights") =
          collect([&](Index rank, Index lane) { return sorted.get_weight_below(lane, rank + 1); }));
}

/// a b by `add_product`, or a b' by `add_dots`.
template <class T>
RowMatrix<T> multiply(const RowMatrix<T>& a, const RowMatrix<T>& b, bool uses_dots, bool is_upper) {
  check_size("the inner dimension of b", uses_dots ? b.cols() : b.rows(), a.cols());
  const Index width = uses_dots ? b.rows() : b.cols();
  require(!is_upper || width == a.rows(), "a triangular product must be square");
  const RowMatrix<T> left = pad_columns(a);
  const RowMatrix<T> right = pad_columns(b);
  RowMatrix<T> out = RowMatrix<T>::Zero(a.rows(), simd::pad_count<T>(width));
  const Triangle triangle = is_upper ? Triangle::kUpper : Triangle::kBoth;
  if (uses_dots) {
    add_dots(as_panel(left, a.cols()), as_panel(right, b.cols()), as_panel(out, width), triangle);
  } else {
    add_product(as_strided_block(left), as_panel(right, width), as_panel(out, width), triangle);
  }
  return out.leftCols(width);
}

py::dict get_parameters() {
  py::dict fields;
#define FIELD(name) fields[#name] = kParameters.name
  FIELD(default_eps), FIELD(breakdown), FIELD(tail_index), FIELD(tail_offset), FIELD(core_radius);
  FIELD(min_evidence), FIELD(full_evidence), FIELD(min_scale_ratio), FIELD(max_scale_growth);
  FIELD(scaled_norm_floor), FIELD(path_budget), FIELD(removal_penalty), FIELD(spectral_exponent);
  FIELD(certificate_factor), FIELD(score_ridge);
#undef FIELD
  return fields;
}

}  // namespace

void bind_kernels(py::module_& module) {
  module.def("solve_by_lanczos", &run_lanczos);
  module.def("solve_by_squaring", [](const Matrix& matrix) {
    check_square(matrix, kMaxSquaringSize);
    return to_dict(solve_by_squaring(matrix));
  });
  module.def("sort_columns", &sort_columns<float>, py::arg().noconvert(), py::arg());
  module.def("sort_columns", &sort_columns<double>);
  module.def("multiply", &multiply<float>, py::arg().noconvert(), py::arg(), py::arg(), py::arg());
  module.def("multiply", &multiply<double>);
  module.def("get_parameters", &get_parameters);
  module.def("select_instruction_sets",
             [](std::uint32_t leaf1_ecx, std::uint32_t leaf7_ebx, std::uint32_t xcr0) {
               return select_instruction_sets({leaf1_ecx, leaf7_ebx, xcr0});
             });
}

}  // namespace filterl2::bindings
