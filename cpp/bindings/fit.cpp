// For data in memory the GIL is released, which is safe because the core reads only buffers that
// the arguments keep alive, and writes only arrays that nothing else refers to.
#include <algorithm>
#include <numeric>

#include "backends/dense_backend.hpp"
#include "module.hpp"
#include "problem.hpp"
#include "python_backend.hpp"

namespace filterl2::bindings {
namespace {

/// Calls `fill(data)` on a new array, without the GIL.
template <class Fill>
py::array fill_new_array(bool is_float32, const std::vector<Index>& shape, Fill fill) {
  const auto make_array = [&]<class T>(T) -> py::array {
    py::array_t<T> array(shape);
    T* const data = array.mutable_data();
    {
      const py::gil_scoped_release release;
      fill(data);
    }
    return array;
  };
  return is_float32 ? make_array(0.0F) : make_array(0.0);
}

/// Adds the arrays that the output level needs to `fields`.
RowOutputs add_row_outputs(py::dict& fields, const Options& options, Index row_count) {
  const auto add_array = [&](const char* name) {
    py::array_t<double> array(row_count);
    fields[name] = array;
    return array.mutable_data();
  };
  return {options.output_level >= OutputLevel::kWeights ? add_array("row_weights") : nullptr,
          options.output_level == OutputLevel::kScores ? add_array("row_scores") : nullptr};
}

/// A FitResult with its mean in the compute dtype, and only the fields that the level needs.
py::dict fit_problem(const py::dict& problem_fields, py::handle option_fields, Index thread_count,
                     py::handle progress) {
  const Problem problem = to_problem(problem_fields);
  const Options options = to_options(option_fields);
  const ExecutionOptions execution = to_execution_options(thread_count, progress);
  py::dict fields;
  const RowOutputs outputs = add_row_outputs(fields, options, problem.view.get_row_count());
  FitResult result;
  fields["mean"] =
      fill_new_array(problem.view.is_float32(), {problem.view.get_column_count()},
                     [&](auto* mean) { result = fit(problem, options, execution, mean, outputs); });
  fields["distant_fraction"] = result.distant_fraction;
  if (options.output_level == OutputLevel::kMean) return fields;
  if (options.output_level == OutputLevel::kModel) {
    fields["fill"] = to_python(result.fill);
    fields["covariance"] = to_python(result.covariance);
    fields["whitening"] = to_python(result.whitening);
  }
  visit_fields(result, [&]<class Field>(py::handle name, const Field& field) {
    constexpr bool kIsModel =
        std::is_same_v<Field, Rules> || std::is_same_v<Field, std::optional<WeightRule>>;
    constexpr bool kIsSummary =
        std::is_arithmetic_v<Field> || std::is_same_v<Field, std::vector<Round>>;
    if (kIsSummary || (kIsModel && options.output_level == OutputLevel::kModel))
      fields[name] = to_python(field);
  });
  return fields;
}

py::object fit_backend(const py::object& object, py::handle options) {
  PythonBackend backend(object);
  return to_python(fit(backend, to_options(options), to_execution_options(1, py::none())));
}

py::object embed_problem(const py::dict& fields, std::uint64_t seed, Index thread_count) {
  DenseBackend backend(to_problem(fields), to_execution_options(thread_count, py::none()));
  return to_python([&] {
    const py::gil_scoped_release release;
    return embed_rows(backend, seed);
  }());
}

py::object embed_backend(const py::object& object, std::uint64_t seed) {
  PythonBackend backend(object);
  return to_python(embed_rows(backend, seed));
}

/// The mean under the sample weights, which must be 0 for rows that are not finite.
py::array average_problem(const py::dict& fields, Index thread_count) {
  DenseBackend backend(to_problem(fields), to_execution_options(thread_count, py::none()));
  const BackendInfo info = backend.get_info();
  return fill_new_array(info.is_float32, {info.column_count}, [&](auto* mean) {
    backend.write_mean(backend.get_sample_weights(), mean);
  });
}

py::dict run_batch(const std::vector<Index>& row_counts, Index column_count, bool is_float32,
                   const std::function<Problem(Index)>& get_problem, py::handle option_fields,
                   Index thread_count, py::handle progress) {
  const Options options = to_options(option_fields);
  py::dict fields;
  const RowOutputs outputs =
      add_row_outputs(fields, options, std::reduce(row_counts.begin(), row_counts.end()));
  const ExecutionOptions execution = to_execution_options(thread_count, progress);
  Vector fractions;
  fields["means"] =
      fill_new_array(is_float32, {std::ssize(row_counts), column_count}, [&](auto* data) {
        fractions =
            fit_batch(row_counts, column_count, get_problem, options, execution, data, outputs);
      });
  fields["distant_fractions"] = std::move(fractions);
  return fields;
}

py::dict fit_problems(const py::list& list, py::handle options, Index thread_count,
                      py::handle progress) {
  require(!list.empty(), "problems must not be empty");
  std::vector<Problem> problems;
  std::vector<Index> row_counts;
  bool is_float32 = true;
  for (const py::handle fields : list) {
    if (!py::isinstance<py::dict>(fields)) throw py::type_error("a problem must be a dict");
    const MatrixView& view = problems.emplace_back(to_problem(fields.cast<py::dict>())).view;
    check_size("a row", view.get_column_count(), problems.front().view.get_column_count());
    row_counts.push_back(view.get_row_count());
    is_float32 = is_float32 && view.is_float32();
  }
  return run_batch(
      row_counts, problems.front().view.get_column_count(), is_float32,
      [&](Index index) { return problems[index]; }, options, thread_count, progress);
}

/// `order` lists rows group by group. Per-row outputs are in that order.
py::dict fit_groups(const py::dict& fields, const py::array& order,
                    const std::vector<Index>& row_counts, py::handle options, Index thread_count,
                    py::handle progress) {
  const Problem problem = to_problem(fields);
  const Index row_count = problem.view.get_row_count();
  const Index size = order.size();
  const auto* const rows = get_vector_data<Index>("order", order, size);
  require(std::all_of(rows, rows + size, [&](Index row) { return row >= 0 && row < row_count; }),
          "order must hold row indices");
  std::vector<Index> starts{0};
  for (const Index count : row_counts) {
    require(count > 0 && count <= size - starts.back(),
            "row_counts must be positive, with a sum of at most the size of order");
    starts.push_back(starts.back() + count);
  }
  Vector weights(problem.sample_weight != nullptr ? size : 0);
  for (Index i = 0; i < weights.size(); ++i) weights[i] = problem.sample_weight[rows[i]];
  const auto get_problem = [&](Index group) -> Problem {
    return {problem.view.select_rows({rows + starts[group], rows + starts[group + 1]}),
            weights.size() > 0 ? &weights[starts[group]] : nullptr};
  };
  return run_batch(row_counts, problem.view.get_column_count(), problem.view.is_float32(),
                   get_problem, options, thread_count, progress);
}

}  // namespace

void bind_fit(py::module_& module) {
  module.def("fit_problem", &fit_problem);
  module.def("fit_backend", &fit_backend);
  module.def("fit_problems", &fit_problems);
  module.def("fit_groups", &fit_groups);
  module.def("embed_problem", &embed_problem);
  module.def("embed_backend", &embed_backend);
  module.def("average_problem", &average_problem);
}

}  // namespace filterl2::bindings
