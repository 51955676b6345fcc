#include "problem.hpp"

#include <bit>
#include <chrono>

#include "util/parallel_reduce.hpp"

namespace filterl2::bindings {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};  // rare enough not to contend for the GIL
constexpr int kFirstUserDType = 256;                    // NPY_USERDEF

DType to_dtype(const py::dtype& dtype) {
  const auto size = static_cast<std::size_t>(dtype.itemsize());
  // Other libraries register dtypes of any kind and size, such as a float of one byte.
  const bool is_builtin = dtype.num() < kFirstUserDType;
  const char kind = dtype.kind();
  const auto select_size = [&](DType smallest) {
    return static_cast<DType>(static_cast<int>(smallest) + std::countr_zero(size));
  };
  if (kind == 'V' && size == 2) return DType::kBfloat16;  // NumPy has none, so it is raw bytes
  if (is_builtin && kind == 'f') {
    if (size > sizeof(double)) return DType::kLongDouble;
    return size == 2 ? DType::kFloat16 : size == 4 ? DType::kFloat32 : DType::kFloat64;
  }
  if (is_builtin && kind == 'i') return select_size(DType::kInt8);
  if (is_builtin && (kind == 'u' || kind == 'b')) return select_size(DType::kUint8);
  throw py::type_error("the core cannot read dtype " + py::str(dtype).cast<std::string>());
}

const std::byte* get_bytes(const py::array& array) {
  return static_cast<const std::byte*>(array.data());
}

MatrixView to_view(py::handle blocks) {
  constexpr char kForeignOrder = std::endian::native == std::endian::little ? '>' : '<';
  // Converting another iterable would make arrays that nothing keeps alive.
  if (!py::isinstance<py::list>(blocks)) throw py::type_error("blocks must be a list");
  std::vector<ColumnBlock> views;
  Index view_row_count = 0;
  for (const py::handle block : py::reinterpret_borrow<py::list>(blocks)) {
    const bool is_row_list = py::isinstance<py::list>(block);
    const py::array first = borrow_array("a block", is_row_list ? block[py::int_(0)] : block);
    const py::dtype dtype = first.dtype();
    ColumnBlock& view = views.emplace_back();
    view.dtype = to_dtype(dtype);
    view.is_byte_swapped = dtype.byteorder() == kForeignOrder;
    Index row_count = 0;
    if (is_row_list) {
      for (const py::handle item : block) {
        const py::array row = borrow_array("a row", item);
        check_size("a row", row.size(), first.size());
        require((row.flags() & py::array::c_style) != 0 && row.dtype().equal(dtype),
                "the rows of a block must be contiguous and have one dtype");
        view.row_starts.push_back(get_bytes(row));
      }
      row_count = std::ssize(view.row_starts);
      view.width = first.size();
      view.column_stride = dtype.itemsize();
    } else {
      check_size("the shape of a block", first.ndim(), 2);
      row_count = first.shape(0);
      view.data = get_bytes(first);
      view.width = first.shape(1);
      view.row_stride = first.strides(0);
      view.column_stride = view.width == 1 ? dtype.itemsize() : first.strides(1);
    }
    if (views.size() == 1) view_row_count = row_count;
    check_size("axis 0 of a block", row_count, view_row_count);
  }
  MatrixView matrix(view_row_count, std::move(views));
  require(matrix.get_row_count() > 0 && matrix.get_column_count() > 0,
          "blocks must have at least one row and column");
  return matrix;
}

}  // namespace

py::array borrow_array(const char* name, py::handle value) {
  if (!py::isinstance<py::array>(value)) {
    throw py::type_error(std::string(name) + " must be a NumPy array");
  }
  return py::reinterpret_borrow<py::array>(value);
}

Problem to_problem(const py::dict& fields) {
  Problem problem{to_view(fields["blocks"])};
  const Index row_count = problem.view.get_row_count();
  for (const auto& [key, value] : fields) {
    const auto name = key.cast<std::string_view>();
    if (name == "sample_weight") {
      problem.sample_weight = get_vector_data<double>("sample_weight", value, row_count);
    } else {
      require(name == "blocks", "a problem has an unknown field");
    }
  }
  if (problem.sample_weight != nullptr)
    check_unit_interval("sample_weight", Vector::Map(problem.sample_weight, row_count));
  return problem;
}

ExecutionOptions to_execution_options(Index thread_count, py::handle progress) {
  using Clock = std::chrono::steady_clock;
  require(thread_count >= 1, "thread_count must be at least 1");
  thread_local const bool can_throw = initialize_exception_state();
  static_cast<void>(can_throw);
  const auto check_signals = [] {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  };
  if (!progress.is_none()) {  // report every task, so that the last count is complete
    return {thread_count, [=](Index value_count) {
              const py::gil_scoped_acquire acquire;
              check_signals();
              progress(value_count);
            }};
  }
  return {thread_count,
          [=, unchecked_count = Index{0}, last = Clock::time_point{}](Index value_count) mutable {
            unchecked_count += value_count + kValuesPerThread / 64;  // many tiny passes add up too
            if (unchecked_count < kValuesPerThread) return;  // small calls never read the clock
            unchecked_count = 0;
            if (Clock::now() - last < kPollInterval) return;
            const py::gil_scoped_acquire acquire;
            check_signals();
            last = Clock::now();
          }};
}

}  // namespace filterl2::bindings
